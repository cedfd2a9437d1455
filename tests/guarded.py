"""Guards that end a process: inaccessible pages beside its arrays, and caps on its memory and time."""

import ctypes
import mmap
import resource

import numpy as np

_libc = ctypes.CDLL(None)


def guarded(values, *, at="end"):
    """A contiguous copy of `values` whose `at`, "start" or "end", is against a guard page."""
    values = np.asarray(values)
    page = mmap.PAGESIZE
    size = -(-values.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for offset in (0, page + size):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(page), 0) == 0
    start = page if at == "start" else page + size - values.nbytes
    array = np.ndarray(values.shape, values.dtype, memory, start)
    array[...] = values
    return array


def under_caps(memory=1 << 30):
    """For a child's `preexec_fn`."""
    resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
