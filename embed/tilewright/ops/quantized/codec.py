"""Between a matrix and its quantised bytes, through the library's own entry points."""

from collections.abc import Callable, Iterator

import numpy as np

from tilewright.compiler import jit
from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.runtime import native
from tilewright.runtime.native import Array

from .formats import Format, panel_columns

# Matrices are converted in strips of about this many elements, which bounds both the copy of one
# that has another type, and the wait for Ctrl-C.
_STRIP = 1 << 22

Shape = tuple[int, int]


def _entry(symbol: str, *constants: int) -> Callable[..., int]:
    """An entry point, compiled for these last arguments. With none, one compile serves every format."""
    return jit.specialised(Target.host(), symbol, *constants)


def panels_shape(shape: Shape, format: Format, block: int) -> Shape:
    """How many panels a K×N matrix has, and the bytes of each: -1 if it cannot have this format."""
    (k, n), panel = shape, panel_columns(library_for(Target.host()))
    return -(-n // panel), _entry("tw_quantized_size")(panel, k, block, format.flag)


def _empty(shape: Shape, format: Format, block: int) -> Array:
    return native.aligned_empty(panels_shape(shape, format, block), np.dtype(np.uint8))


def _strips(panels: Array, shape: Shape, format: Format, block: int) -> Iterator[tuple[slice, slice, int]]:
    """The rows, the columns and the address in `panels` of each strip: whole panels, or blocks of one."""
    (k, n), panel = shape, panel_columns(library_for(Target.host()))
    if not k:
        return
    width = max(_STRIP // (k * panel), 1) * panel
    height = -(-_STRIP // (panel * block)) * block
    for column in range(0, n, width):
        for row in range(0, k, height):
            start = panels[column // panel].ctypes.data + panels_shape((row, panel), format, block)[1]
            yield slice(row, min(row + height, k)), slice(column, column + width), start


def encode(matrix: Array, format: Format, block: int) -> Array:
    """The panels of a matrix of any real type, as rows of bytes."""
    k, n = matrix.shape
    panels = _empty((k, n), format, block)
    quantize = _entry("tw_quantize_rhs", next(iter(format.products.values())).code)
    for rows, columns, to in _strips(panels, (k, n), format, block):
        with np.errstate(over="ignore"):
            strip = np.require(matrix[rows, columns], np.float32, "A")
        strides = (stride // strip.itemsize for stride in strip.strides)
        if quantize(strip.ctypes.data, *strides, to, *strip.shape[::-1], block):
            row, column = np.unravel_index(np.argmax(np.abs(strip)), strip.shape)
            row, column = row + rows.start, column + columns.start
            raise ValueError(
                f"b[{row}, {column}] is {matrix[row, column]}; weights must be finite and below 2**127"
            )
    return panels


def from_file(data: Array, shape: Shape, format: Format) -> Array:
    """The panels of N rows of a file's blocks."""
    panels = _empty(shape, format, format.block)
    for rows, columns, to in _strips(panels, shape, format, format.block):
        first, end = (depth // format.block * format.file_bytes for depth in (rows.start, rows.stop))
        strip = np.ascontiguousarray(data[columns, first:end])
        depth = rows.stop - rows.start
        _entry("tw_import_rhs")(strip.ctypes.data, end - first, to, len(strip), depth, format.flag)
    return panels


def from_codes(codes: Array, scales: Array, zero_points: Array, format: Format, block: int) -> Array | None:
    """The panels of K×N codes that are in range. None unless the format holds the float32 others exactly."""
    k, n = codes.shape
    panels = _empty((k, n), format, block)
    for rows, columns, to in _strips(panels, (k, n), format, block):
        strip = codes[rows, columns].astype(np.uint8, copy=False)
        blocks = slice(rows.start // block, -(-rows.stop // block))
        reals = [np.require(each[blocks, columns], None, ["C", "A"]) for each in (scales, zero_points)]
        sources = (strip.ctypes.data, *strip.strides, *(each.ctypes.data for each in reals))
        if _entry("tw_import_codes", format.flag)(*sources, to, *strip.shape[::-1], block):
            return None
    return panels


def decode(panels: Array, shape: Shape, format: Format, block: int) -> Array:
    matrix = np.empty(shape, np.float32)
    for rows, columns, source in _strips(panels, shape, format, block):
        strip = matrix[rows, columns]
        _entry("tw_dequantize_rhs", format.flag)(
            source, strip.ctypes.data, shape[1], *strip.shape[::-1], block
        )
    return matrix
