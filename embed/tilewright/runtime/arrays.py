"""From whatever users pass to arrays that the kernels can address."""

import contextlib
import itertools
import sys
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import ArrayLike

from . import dlpack, pytorch_tensors
from .native import Array

_ELEMENTS_PER_COPY = 1 << 20


class NoArray:
    """A matrix in a form that only its own products can read."""

    use = "the b of tw.matmul"


def as_array(name: str, value: Any) -> Array:
    """A view of `value`, with no copy if it has memory to share."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array; fill it first")
    if _is_tensor(value):
        return _from_dlpack(name, value)
    _refuse_other_matrices(name, value)
    return np.asarray(memoryview(value) if type(value) is bytes else value)


def _refuse_other_matrices(name: str, value: Any) -> None:
    """NumPy would wrap each of these as one object, and the error would then be about its shape."""
    if isinstance(value, NoArray):
        raise TypeError(f"{name} is {value!r}, and such weights can only be {value.use}")
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value):
        raise TypeError(
            f"{name} is a SciPy sparse matrix; call its toarray(), or multiply by it with tw.sparse_kernel"
        )


def as_view(name: str, value: Any, *, written: bool = True) -> Array:
    """A view of `value`, and never a copy."""
    if hasattr(value, "__dlpack__"):
        view = as_array(name, value)
        if written and pytorch_tensors.is_tensor(value):
            pytorch_tensors.note_write(value)
        return view
    _refuse_other_matrices(name, value)
    with contextlib.suppress(TypeError):
        if not isinstance(value, np.generic):
            return np.asarray(memoryview(value))
    raise TypeError(f"{name} must be an array, a DLPack tensor or a buffer, not {type(value).__name__}")


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def _from_dlpack(name: str, value: Any) -> Array:
    try:
        view = dlpack.view(value)
    except (BufferError, RuntimeError, ValueError) as error:
        raise TypeError(f"{name} cannot be shared through DLPack: {error}") from None
    if pytorch_tensors.is_tensor(value):
        pytorch_tensors.check_memory(name, value, *byte_bounds(view))
    return view


def is_addressable(array: Array) -> bool:
    """Kernels cannot read or write an array that is misaligned or byte-swapped."""
    return array.flags.aligned and array.dtype.isnative


def as_addressable(name: str, value: Any) -> Array:
    """`as_array`, with a copy if kernels could not read that."""
    array = as_array(name, value)
    return array if is_addressable(array) else array.astype(array.dtype.newbyteorder("="))


def broadcast_shape(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    """As `np.broadcast_shapes`, which takes only half the axes that an array may have."""
    pairs = [*itertools.zip_longest(reversed(first), reversed(second), fillvalue=1)][::-1]
    if any(one != other and 1 not in (one, other) for one, other in pairs):
        raise ValueError(f"{first} and {second} do not broadcast")
    return tuple(other if one == 1 else one for one, other in pairs)


def filled(to: Array, source: ArrayLike) -> Array:
    """Copies into `to`, with the pauses in which Python sees Ctrl-C."""
    source = np.broadcast_to(source, to.shape)
    if to.size <= _ELEMENTS_PER_COPY:
        to[...] = source
    elif len(to) == 1:
        filled(to[0], source[0])
    else:
        for half in (slice(len(to) // 2), slice(len(to) // 2, None)):
            filled(to[half], source[half])
    return to


def overlaps_itself(array: Array) -> bool:
    """Whether two elements may share memory."""
    span = array.itemsize
    for stride, extent in sorted(
        (abs(stride), extent) for stride, extent in zip(array.strides, array.shape, strict=True)
    ):
        if extent > 1 and stride < span:
            return True
        span += stride * (extent - 1)
    return False


def little_endian_bytes(array: Array) -> bytes:
    """For a pickle, so that it opens on any machine and holds nothing in another library's format."""
    return array.view(f"u{array.itemsize}").astype(f"<u{array.itemsize}", copy=False).tobytes()


def from_little_endian_bytes(data: bytes, dtype: np.dtype[Any]) -> Array:
    return np.frombuffer(data, f"<u{dtype.itemsize}").astype(f"u{dtype.itemsize}", copy=False).view(dtype)
