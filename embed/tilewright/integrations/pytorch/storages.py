"""What Python's interface does not show of a `c10::StorageImpl`: who owns its memory, and its write hook.

Before PyTorch gives out a pointer that could be written through, it calls the storage's hook
(`MaterializeFn`) and then clears it. So a hook that does nothing is a mark that lasts until the next write.
PyTorch's own use of the hook, copy-on-write, would not do: a resize or a write from a parallel loop then
fails an assertion.
"""

import ctypes
import functools
from pathlib import Path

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


def _is_in_private_file_mapping(address: int) -> bool:
    try:
        with Path("/proc/self/maps").open("rb") as lines:
            for line in lines:
                span, permissions, _, _, inode = line.split()[:5]
                if address < int(span.partition(b"-")[2], 16):
                    return permissions.endswith(b"p") and inode != b"0"
    except OSError:
        pass
    return False


def can_mark(storage: UntypedStorage) -> bool:
    """Whether its memory is PyTorch's alone, and not NumPy's or shared with another process."""
    if not _has_known_layout():
        return False
    fields = _fields(storage)
    if fields.data in fields.owner:
        return True
    # safetensors and `torch.load(mmap=True)` map a file as one storage, and give out slices of that.
    return _deleter_of_slices() in fields.owner and _is_in_private_file_mapping(fields.data)


def mark(storage: UntypedStorage) -> Mark:
    storage.data_ptr()  # runs any hook that is there
    fields = _fields(storage)
    fields.hook, fields.looks_at_hook = _DO_NOTHING, True
    return Mark.from_buffer(fields, _Fields.hook.offset)
