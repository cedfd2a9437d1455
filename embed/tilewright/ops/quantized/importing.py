"""`import_rhs`: weights that were quantised elsewhere, rearranged and never rounded."""

import enum
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.runtime import arrays, dtypes
from tilewright.runtime.native import Array
from tilewright.support.names import look_up

from . import codec
from .formats import Format, checked_block
from .quantized_rhs import QuantizedRhs, host_formats


def _from_file(data: Array, format: Format, activations: str) -> QuantizedRhs:
    if data.dtype != np.uint8:
        raise TypeError(f"data is {data.dtype}; pass the bytes of a {format.name} tensor, as uint8")
    if data.ndim != 2 or data.shape[1] % format.file_bytes:
        raise ValueError(
            f"data has shape {data.shape}; a {format.name} matrix is N rows, "
            f"each a multiple of {format.file_bytes} bytes"
        )
    shape = data.shape[1] // format.file_bytes * format.block, len(data)
    return QuantizedRhs(codec.from_file(data, shape, format), shape, format, activations, format.block)


def _as_float32(name: str, value: Any) -> Array:
    given = arrays.as_array(name, value)
    if not dtypes.is_real(given.dtype):
        raise TypeError(f"{name} is {given.dtype}; it must hold real numbers")
    with np.errstate(all="ignore"):
        single = given.astype(np.float32, copy=False)
        wrong = ~np.isfinite(single) | (single.astype(given.dtype, copy=False) != given)
    if wrong.any():
        index = tuple(np.argwhere(wrong)[0].tolist())
        raise ValueError(f"{name}{list(index) or ''} is {given[index]}, which is no finite float32")
    return single


def _inferred_block(k: int, count: int, multiple: int) -> int:
    """Blocks divide K evenly, or else are a power of two with a shorter one at the end."""
    if count <= 1:
        return 2 * multiple * max(-(-k // (2 * multiple)), 1)
    sizes = {k // count if k % count == 0 else 0, 1 << (-(-k // count) - 1).bit_length()}
    fitting = sorted(size for size in sizes if size and size % multiple == 0 and -(-k // size) == count)
    if len(fitting) != 1:
        cause = f"could be blocks of {fitting[0]} or {fitting[1]}" if fitting else "are no usual blocks"
        raise ValueError(f"{count} rows of scales for K = {k} {cause}; pass block=, a multiple of {multiple}")
    return fitting[0]


def _check_codes(codes: Array, bits: int) -> None:
    if not np.can_cast(codes.dtype, np.int64, "same_kind"):
        raise TypeError(f"data is {codes.dtype}; codes are integers, one to an element")
    if codes.ndim != 2:
        raise ValueError(f"data has shape {codes.shape}; codes are a K×N matrix")
    if codes.size and not 0 <= int(codes.min()) <= int(codes.max()) < 1 << bits:
        row, column = np.unravel_index(codes.argmin() if codes.min() < 0 else codes.argmax(), codes.shape)
        raise ValueError(
            f"data[{row}, {column}] is {codes[row, column]}; codes are from 0 to {(1 << bits) - 1}, "
            "one to an element"
        )


def _from_codes(
    codes: Array,
    formats: Sequence[Format],
    scales: Any,
    zero_points: Any,
    block: int | None,
    activations: str,
) -> QuantizedRhs:
    """In the smallest of the `formats` that loses nothing."""
    bits, multiple = formats[0].bits, math.gcd(*(each.group for each in formats))
    _check_codes(codes, bits)
    if scales is None:
        raise ValueError("plain codes need scales=, of shape [blocks, N]")
    (k, n), factors = codes.shape, _as_float32("scales", scales)
    zeros = _as_float32("zero_points", 1 << bits - 1 if zero_points is None else zero_points)
    if factors.ndim != 2 or factors.shape[1] != n:
        raise ValueError(f"scales has shape {factors.shape}; it must be [blocks, {n}]")
    if zeros.shape not in ((), factors.shape):
        raise ValueError(f"zero_points has shape {zeros.shape}, and scales has {factors.shape}")
    block = checked_block(_inferred_block(k, len(factors), multiple) if block is None else block, multiple)
    if len(factors) != -(-k // block):
        raise ValueError(
            f"scales has {len(factors)} rows, and K = {k} has {-(-k // block)} blocks of {block}"
        )
    fitting = [each for each in formats if block % each.group == 0 and activations in each.products]
    for format in sorted(fitting, key=lambda each: (each.header_bytes, -each.group)):
        panels = codec.from_codes(codes, factors, np.broadcast_to(zeros, factors.shape), format, block)
        if panels is not None:
            return QuantizedRhs(panels, (k, n), format, activations, block)
    raise ValueError(f"{formats[0].name} cannot hold these scales and zero points exactly; use 'u{bits}'")


def import_rhs(
    data: Any,
    format: str | enum.Enum,
    *,
    activations: str = "f32",
    scales: Any = None,
    zero_points: Any = None,
    block: int | None = None,
) -> QuantizedRhs:
    """Copy quantised weights into the layout that `matmul` takes as `b`. No weight is rounded.

    `data` is a GGUF tensor as the gguf package gives it, N rows of bytes, and `format` is its type or that
    type's name. With "u4" or "u8" it is K×N codes, and a weight is `(code - zero point) * scale`. `scales`
    and `zero_points` are then [blocks, N]; by default a zero point is the middle code.
    """
    name = format.name if isinstance(format, enum.Enum) else format
    if not isinstance(name, str):
        raise TypeError(f"format must be a name, not {format!r}")
    known = {each.name: [each] for each in host_formats()}
    for each in host_formats():
        if not each.block:
            known.setdefault(f"u{each.bits}", []).append(each)
    first, *others = known[look_up("format", name.strip(), known)]
    first.product(activations)
    array = arrays.as_array("data", data)
    if not first.block:
        return _from_codes(array, [first, *others], scales, zero_points, block, activations)
    if scales is not None or zero_points is not None or block not in (None, first.block):
        raise ValueError(f"{first.name} has its own blocks and scales; pass only its bytes")
    return _from_file(array, first, activations)
