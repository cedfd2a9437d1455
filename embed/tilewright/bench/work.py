"""One product that the contenders are given, and the check of their results."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tilewright.ops.dense.cases import Case
from tilewright.runtime import native
from tilewright.runtime.native import Array

# Where glibc puts a large array. A small one starts at any multiple of this, which would add to the noise.
PAST_CACHE_LINE = 16
_CHECKED_ROWS, _CHECKED_COLUMNS = 8, 257
# The memory limit is the best rate of reading from so many places at once.
STREAMS = (1, 4, 8)


class Work(NamedTuple):
    case: Case
    a: Array
    b: Array
    out: Array
    threads: int


# Writes `out`, or returns the result.
Way = Callable[[], Any]
# Yields every way in which a library can do the work.
Peer = Callable[[Work], Iterator[Way]]


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], offset: int = PAST_CACHE_LINE) -> Array:
    """An array that starts so many bytes into a cache line. By default, that is where NumPy's do."""
    size = offset + math.prod(shape) * dtype.itemsize
    return native.aligned_empty((size,), np.dtype(np.uint8))[offset:].view(dtype).reshape(shape)


def copy(array: Array) -> Array:
    result = empty(array.shape, array.dtype)
    result[...] = array
    return result


def flip_sign_bit(array: Array) -> Array:
    """An int8 as the uint8 that is 128 more, or the other way."""
    return copy((array.view(np.uint8) ^ 128).view(np.uint8 if array.dtype == np.int8 else np.int8))


class Sample:
    """Some of a product's elements, as exact integers or in float64."""

    def __init__(self, work: Work) -> None:
        self._work, case = work, work.case
        self.rows = np.unique(np.linspace(0, case.m - 1, _CHECKED_ROWS).astype(int))
        self.columns = np.unique(np.linspace(0, case.n - 1, _CHECKED_COLUMNS).astype(int))
        wide = np.int64 if work.out.dtype.kind == "i" else np.float64
        self.sums: Array = work.a[..., self.rows, :].astype(wide) @ work.b[..., self.columns].astype(wide)

    def of(self, result: Array) -> Array:
        return result[..., self.rows, :][..., self.columns]

    def agrees(self, way: Way, finish: Callable[[Array], Array] = np.asarray) -> bool:
        out = self._work.out
        out.fill(-1 if out.dtype.kind == "i" else np.nan)
        returned = way()
        result: Any = out if returned is None else returned
        result = result.to_host() if hasattr(result, "to_host") else result
        # PyTorch rounds the sums of 16-bit floats to 16 bits.
        rounded = str(result.dtype).endswith("float16")
        found = self.of(np.asarray(result.float() if rounded else result))
        if out.dtype.kind == "i":
            return np.array_equal(found, finish(self.sums).astype(out.dtype))
        tolerance = (2**-7 if rounded else 64 * float(np.finfo(out.dtype).eps)) * self._work.case.k**0.5
        return bool(np.all(np.abs(found - finish(self.sums)) <= tolerance))
