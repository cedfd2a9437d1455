"""What Python's interface does not show of a `c10::StorageImpl`: who owns its memory, and its write hook.

Before PyTorch gives out a pointer that could be written through, it calls the storage's hook
(`MaterializeFn`) and then clears it. So a hook that does nothing is a mark that lasts until the next write.
PyTorch's own use of the hook, copy-on-write, would not do: a resize or a write from a parallel loop then
fails an assertion.
"""

import ctypes
import functools

import torch
from torch import UntypedStorage

# True for as long as nothing has asked to write. It may be read only while its storage lives.
Mark = ctypes.c_void_p

# Any C function will do that has no effect and needs no GIL.
_DO_NOTHING = ctypes.cast(ctypes.pythonapi.Py_IsInitialized, ctypes.c_void_p).value


class _Fields(ctypes.Structure):
    """As in c10/core/StorageImpl.h."""

    _fields_ = (
        ("header", ctypes.c_uint64 * 2),
        ("data", ctypes.c_size_t),
        # A `std::unique_ptr`: a context and its deleter, in an order that depends on the C++ library.
        ("owner", ctypes.c_size_t * 2),
        ("device", ctypes.c_uint16),
        ("size", ctypes.c_int64),
        ("flags", ctypes.c_bool * 3),
        ("looks_at_hook", ctypes.c_bool),
        ("more_flags", ctypes.c_bool * 3),
        ("hook", ctypes.c_size_t),
    )


def _fields(storage: UntypedStorage) -> _Fields:
    return _Fields.from_address(storage._cdata)


@functools.cache
def _has_known_layout() -> bool:
    """Watches PyTorch set and clear a hook of its own."""
    probe = torch.empty(24, dtype=torch.uint8, device="cpu")
    fields = _fields(probe.untyped_storage())
    torch._lazy_clone(probe)
    was_set = fields.hook != 0 and fields.looks_at_hook
    wanted = probe.data_ptr(), 24, 0, False
    return was_set and (fields.data, fields.size, fields.hook, fields.looks_at_hook) == wanted


@functools.cache
def _deleter_of_slices() -> int:
    whole = UntypedStorage(8, device="cpu")
    part = whole[:4]
    return next(word for word in _fields(part).owner if word != whole._cdata)  # type: ignore[no-any-return]


def has_own_memory(storage: UntypedStorage) -> bool:
    """From PyTorch's allocator, and not NumPy's or shared with another process."""
    return _has_known_layout() and _fields(storage).data in _fields(storage).owner


def is_slice(storage: UntypedStorage) -> bool:
    """Of another storage. safetensors and `torch.load(mmap=True)` give out slices of a mapped file."""
    return _has_known_layout() and _deleter_of_slices() in _fields(storage).owner


def mark(storage: UntypedStorage) -> Mark:
    """Only for one that has its own memory or is a slice."""
    storage.data_ptr()  # runs any hook that is there
    fields = _fields(storage)
    fields.hook, fields.looks_at_hook = _DO_NOTHING, True
    return Mark.from_buffer(fields, _Fields.hook.offset)
