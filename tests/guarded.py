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


def misaligned(array):
    copy = np.ndarray(array.shape, array.dtype, np.empty(array.nbytes + 1, np.uint8), 1)
    copy[...] = array
    return copy


LAYOUTS = ["rows", "columns", "padded", "strided", "reversed", "rows reversed", "axes reversed"]


def laid_out(values, layout, at="end"):
    """A copy against a guard page, of two axes or more. Any gaps hold ones."""
    match layout:
        case "rows":
            return guarded(values, at=at)
        case "columns":
            return guarded(values.swapaxes(-1, -2), at=at).swapaxes(-1, -2)
        case "padded":
            gaps = np.ones_like(values, shape=(*values.shape[:-1], 3))
            return guarded(np.concatenate([gaps, values], -1), at=at)[..., 3:]
        case "strided":
            wide = np.ones((*values.shape[:-1], max(2 * values.shape[-1] - 1, 0)), values.dtype)
            wide[..., ::2] = values
            return guarded(wide, at=at)[..., ::2]
        case "reversed":
            return guarded(values[..., ::-1, ::-1], at=at)[..., ::-1, ::-1]
        case "rows reversed":
            return guarded(values[..., ::-1, :], at=at)[..., ::-1, :]
        case "axes reversed":
            return guarded(values.T, at=at).T
    raise ValueError(f"unknown layout {layout!r}")


def random_layout(random):
    """A function that lays values out. Rows are the likeliest, since most plans read them in place."""
    layout, at = random.choice([*LAYOUTS, *["rows"] * 4, "columns"]), random.choice(["start", "end"])
    return lambda values: laid_out(values, layout, at)


def under_caps(memory=1 << 30):
    """For a child's `preexec_fn`."""
    resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
