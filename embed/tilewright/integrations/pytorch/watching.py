"""Keeps what was made from weights for as long as they live and do not change.

Version counters miss writes through `.data` and `.numpy()`, and inference tensors have none. So a weight's
storage is marked copy-on-write, with no second owner. PyTorch takes that mark off, and copies nothing, when
anything asks for a pointer that it could write through. Memory that cannot be marked, or that others can
write without asking, is compared with a copy in each call.
"""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_log = logging.getLogger("tilewright.torch")
_is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]
_storage_id = torch._C._storage_id  # type: ignore[attr-defined]


@dataclass
class _Watch:
    """Of one storage."""

    keys: set[Hashable] = field(default_factory=set)
    # The tensor's version when its storage was marked.
    version: int | None = None
    # Something took a pointer with no write that PyTorch counts, and may have kept it.
    was_exported: bool = False
    # For a storage with no mark: what it held, and whether it is of a kind that takes none.
    copy: Tensor | None = None
    refuses_mark: bool = False
    # Another thread may still be reading the mapping that the weight came from.
    mapping: object = None

    def forget(self) -> None:
        while self.keys:
            _made.pop(self.keys.pop(), None)


_made: dict[Hashable, Any] = {}
_watches: dict[int, _Watch] = {}
_lock = threading.RLock()


def _unlock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock)


def _watch_of(tensor: Tensor) -> _Watch:
    number = _storage_id(tensor)
    if number not in _watches:
        _watches[number] = _Watch()
        weakref.finalize(tensor.untyped_storage(), lambda: _watches.pop(number).forget()).atexit = False
    return _watches[number]


def _is_in_private_file_mapping(address: int) -> bool:
    """As safetensors and `torch.load(mmap=True)` leave weights. No other process can write to those."""
    try:
        with Path("/proc/self/maps").open("rb") as lines:
            for line in lines:
                span, permissions, _, _, inode = line.split()[:5]
                if address < int(span.partition(b"-")[2], 16):
                    return permissions.endswith(b"p") and inode != b"0"
    except OSError:
        pass
    return False


def _has_other_holders(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()
    own = 2 if tensor._base is None else 3  # the tensor, `storage`, and a view's base
    return torch._C._storage_Use_Count(storage._cdata) > own


def _try_marking(tensor: Tensor) -> bool:
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return True


def _mark(tensor: Tensor, watch: _Watch) -> bool:
    storage = tensor.untyped_storage()
    # `numpy()` fixes a storage's size, and the array holds the storage.
    may_be_exported = watch.was_exported or not storage.resizable()
    if watch.refuses_mark or (may_be_exported and _has_other_holders(tensor)):
        return False
    watch.was_exported = False
    if _try_marking(tensor):
        return True
    if _is_in_private_file_mapping(storage.data_ptr()):
        # Only memory from PyTorch's allocator takes the mark.
        watch.mapping = other = storage.clone()
        storage._swap_data_ptr_(other)  # type: ignore[attr-defined]
    watch.refuses_mark = not _try_marking(tensor)
    return not watch.refuses_mark


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _contents(tensor: Tensor) -> Tensor:
    """The bits of its whole storage, in the widest words that fit."""
    storage = tensor.untyped_storage()
    is_even = storage.nbytes() % 8 == storage.data_ptr() % 8 == 0
    return torch.empty(0, dtype=torch.int64 if is_even else torch.uint8, device="cpu").set_(storage)


def _check(tensor: Tensor, watch: _Watch) -> None:
    """Forgets what was made from its storage if that may have changed, and watches it from now on."""
    if watch.version is not None:
        if _is_marked(tensor):
            return
        watch.was_exported, watch.version = _version(tensor) == watch.version, None
    # Other threads trust a mark without the lock, so what is stale goes before the mark comes back.
    if watch.copy is None or not torch.equal(watch.copy, _contents(tensor)):
        watch.forget()
        watch.copy = None
    if _mark(tensor, watch):
        watch.version, watch.copy = _version(tensor), None
    elif watch.copy is None:
        _log.info("a %s weight shares its memory, so each call compares it with a copy", list(tensor.shape))
        watch.copy = _contents(tensor).clone()


def made_from(tensors: Sequence[Tensor], recipe: Hashable, make: Callable[[Sequence[Tensor]], Any]) -> Any:
    """`make(tensors)`, or what it gave for the same recipe and the same values in the same memory."""
    views = ((_storage_id(t), t.storage_offset(), t.shape, t.stride(), t.dtype) for t in tensors)
    key = (recipe, *views)
    if all(map(_is_marked, tensors)) and (made := _made.get(key)) is not None:
        return made
    with _lock:
        watches = [_watch_of(tensor) for tensor in tensors]
        for tensor, watch in zip(tensors, watches, strict=True):
            _check(tensor, watch)
        if (made := _made.get(key)) is None:
            made = _made[key] = make(tensors)
            for watch in watches:
                watch.keys = {each for each in watch.keys if each in _made} | {key}
        return made
