"""Keeps what was made from weights for as long as they live and do not change.

Version counters miss writes through `.data` and `.numpy()`, and inference tensors have none. So a weight's
storage gets a mark, which PyTorch takes off before any write. Memory that others can write without asking
PyTorch is compared with a copy in each call.
"""

import ctypes
import functools
import logging
import operator
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

from torch import Tensor, UntypedStorage

from . import holders, mapped_files, storages
from .holders import Holders, storage_id
from .mapped_files import FileMark
from .storages import Mark

_log = logging.getLogger("tilewright.torch")
_version = operator.attrgetter("_version")
_compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.pythonapi)
)


@dataclass
class _Made:
    value: Any
    # Which of its tensors have version counters, and what those said. A write that another thread began
    # before the marks were set leaves them on, but it is counted when it ends.
    is_counted: list[bool]
    versions: list[int]
    marks: list[Mark | FileMark]
    is_forgotten: bool = False

    def has_versions_of(self, tensors: Sequence[Tensor]) -> bool:
        return self.versions == [*map(_version, compress(tensors, self.is_counted))]


_made: dict[Hashable, _Made] = {}


@dataclass(eq=False)
class _Watch:
    """Of one storage."""

    # Of what was made from it.
    keys: set[Hashable] = field(default_factory=set)
    mark: Mark = field(default_factory=Mark)
    # Of the file that it is mapped from, if any.
    file: FileMark | None = None
    # How many checks in a row found the mark gone and the version counter unchanged, and its last value.
    doubts: int = 0
    version: int | None = None
    # What it held, if it has no mark or keeps losing it.
    copy: UntypedStorage | None = None
    # Its `holders.counts` when it was last found unfit for a mark.
    refused_at: tuple[int, int] | None = None
    # Other tensors on it, such as those of a `state_dict`.
    sharers: list[weakref.ref[Tensor]] = field(default_factory=list)

    def forget(self) -> None:
        while self.keys:
            if made := _made.pop(self.keys.pop(), None):
                made.is_forgotten = True

    def check(self, tensor: Tensor, others: Holders) -> None:
        """Forgets what was made from the storage if that may have changed, and watches it from now on."""
        if self.mark and (self.file is None or self.file):
            return
        storage, version = tensor.untyped_storage(), 0 if tensor.is_inference() else tensor._version
        self.doubts, self.version = self.doubts + 1 if version == self.version else 0, version
        # Other threads trust a mark without the lock, so what is stale goes before the mark comes back.
        if self.copy is None or not _is_equal(self.copy, storage):
            self.forget()
            self.copy = None
        counts = holders.counts(tensor)
        is_fit = counts != self.refused_at
        self.file = (
            mapped_files.mark_at(storage.data_ptr()) if is_fit and storages.is_slice(storage) else None
        )
        is_fit = is_fit and (self.file is not None or storages.has_own_memory(storage))
        is_fit = is_fit and not others.may_include_array(tensor, self.sharers)
        # Whatever keeps taking pointers may only read through them, and to compare is quicker than to pack.
        if is_fit and self.doubts < 2:
            self.copy = None
        elif self.copy is None:
            self.copy = UntypedStorage(storage.nbytes(), device="cpu").copy_(storage)
        if is_fit:
            self.mark, self.refused_at = storages.mark(storage), None
        else:
            self.mark, self.refused_at = Mark(), counts
            _warn_of_comparing()


_watches: dict[int, _Watch] = {}
_lock = threading.RLock()


def _unlock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock)


def _watch_of(tensor: Tensor) -> _Watch:
    number = storage_id(tensor)
    if number not in _watches:
        _watches[number] = _Watch()
        weakref.finalize(tensor.untyped_storage(), lambda: _watches.pop(number).forget()).atexit = False
    return _watches[number]


def _is_equal(first: UntypedStorage, second: UntypedStorage) -> bool:
    size = first.nbytes()
    return size == second.nbytes() and not _compare(first.data_ptr(), second.data_ptr(), size)


@functools.cache
def _warn_of_comparing() -> None:
    _log.warning(
        "tilewright compares some weights with a copy in each call, which is slow. They are in shared or "
        "foreign memory, or an array is a view of them."
    )


def made_from(
    tensors: Sequence[Tensor],
    recipe: Hashable,
    make: Callable[[Sequence[Tensor]], Any],
    has_fixed_shapes: bool = False,
    borrowed: int = 0,
) -> Any:
    """`make(tensors)`, or what it gave for the same recipe and the same values in the same memory.

    `has_fixed_shapes` promises that the recipe always comes with the same shapes, strides and types.
    `borrowed` is how many references PyTorch's dispatcher has to each tensor.
    """
    shapes = () if has_fixed_shapes else ((each.shape, each.stride(), each.dtype) for each in tensors)
    key = recipe, *map(storage_id, tensors), *map(Tensor.storage_offset, tensors), *shapes
    made = _made.get(key)
    if made and all(made.marks) and not made.is_forgotten and made.has_versions_of(tensors):
        return made.value
    with _lock:
        watches, others = {_watch_of(tensor): tensor for tensor in tensors}, Holders(tensors, borrowed)
        for watch, tensor in watches.items():
            watch.check(tensor, others)
        files = {watch.file for watch in watches if watch.file is not None}
        made = _made.get(key)
        marks: list[Mark | FileMark] = [*(watch.mark for watch in watches), *files]
        if not made or not made.has_versions_of(tensors):
            is_counted = [not each.is_inference() for each in tensors]
            versions = [*map(_version, compress(tensors, is_counted))]
            _made[key] = made = _Made(make(tensors), is_counted, versions, marks)
            for watch in watches:
                watch.keys = {each for each in watch.keys if each in _made} | {key}
        made.marks = marks
        return made.value
