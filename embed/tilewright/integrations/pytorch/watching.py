"""Keeps what was made from weights for as long as they live and do not change.

Version counters miss writes through `.data` and `.numpy()`, and inference tensors have none. So a weight's
storage is marked copy-on-write, with no second owner. PyTorch takes that mark off, and copies nothing, when
anything asks for a pointer that it could write through. Memory that cannot be marked, or that others can
write without asking, is compared with a copy in each call.
"""

import ctypes
import functools
import logging
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, UntypedStorage

_log = logging.getLogger("tilewright.torch")
_is_marked = torch._C._is_cow_tensor  # type: ignore[attr-defined]
_storage_id = torch._C._storage_id  # type: ignore[attr-defined]
_compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.pythonapi)
)


@dataclass(eq=False)
class _Watch:
    """Of one storage."""

    keys: set[Hashable] = field(default_factory=set)
    # The tensor's version when its storage was marked.
    version: int | None = None
    # Something took a pointer with no write that PyTorch counts, and may have kept it.
    was_exported: bool = False
    # How often that has happened.
    exports: int = 0
    # What the storage held, if it has no mark or keeps losing it.
    copy: UntypedStorage | None = None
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
        watch.mapping = other = _copy(storage)
        storage._swap_data_ptr_(other)  # type: ignore[attr-defined]
    watch.refuses_mark = not _try_marking(tensor)
    return not watch.refuses_mark


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _copy(storage: UntypedStorage) -> UntypedStorage:
    return UntypedStorage(storage.nbytes(), device="cpu").copy_(storage)


def _is_equal(first: UntypedStorage, second: UntypedStorage) -> bool:
    size = first.nbytes()
    return size == second.nbytes() and not _compare(first.data_ptr(), second.data_ptr(), size)


@functools.cache
def _warn_of_comparing() -> None:
    _log.warning(
        "tilewright compares some weights with a copy in each call, which is slow. They are in shared or "
        "foreign memory, or an array or a state_dict also holds their memory."
    )


def _check(tensor: Tensor, watch: _Watch) -> None:
    """Forgets what was made from its storage if that may have changed, and watches it from now on."""
    if watch.version is not None:
        if _is_marked(tensor):
            return
        watch.was_exported, watch.version = _version(tensor) == watch.version, None
        watch.exports += watch.was_exported
    storage = tensor.untyped_storage()
    # Other threads trust a mark without the lock, so what is stale goes before the mark comes back.
    if watch.copy is None or not _is_equal(watch.copy, storage):
        watch.forget()
        # Whatever keeps taking pointers may only read through them, and to compare is quicker than to pack.
        watch.copy = _copy(storage) if watch.exports > 1 else None
    if _mark(tensor, watch):
        watch.version = _version(tensor)
        if watch.exports <= 1:
            watch.copy = None
    else:
        _warn_of_comparing()
        if watch.copy is None:
            watch.copy = _copy(storage)


def made_from(
    tensors: Sequence[Tensor],
    recipe: Hashable,
    make: Callable[[Sequence[Tensor]], Any],
    has_fixed_shapes: bool = False,
) -> Any:
    """`make(tensors)`, or what it gave for the same recipe and the same values in the same memory.

    `has_fixed_shapes` promises that the recipe always comes with the same shapes, strides and types.
    """
    shapes = () if has_fixed_shapes else ((each.shape, each.stride(), each.dtype) for each in tensors)
    key = recipe, *map(_storage_id, tensors), *map(Tensor.storage_offset, tensors), *shapes
    if all(map(_is_marked, tensors)) and (made := _made.get(key)) is not None:
        return made
    with _lock:
        watches = {_watch_of(tensor): tensor for tensor in tensors}
        for watch, tensor in watches.items():
            _check(tensor, watch)
        if (made := _made.get(key)) is None:
            _made[key] = made = make(tensors)
            for watch in watches:
                watch.keys = {each for each in watch.keys if each in _made} | {key}
        return made
