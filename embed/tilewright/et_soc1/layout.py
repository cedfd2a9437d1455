"""How a product's operands and arguments lie in memory.

header.py runs these formulas on C expressions, to write the host's functions. So they only add, multiply,
divide and compare numbers that are not negative, and never branch on a size or an index.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .chip import LINE
from .tiles import ChipTile

# An integer, an array of them, or a C expression.
Number = Any

_ARGUMENTS_VERSION = 1


def round_up(value: Number, multiple: int) -> Number:
    return (value + (multiple - 1)) // multiple * multiple


@dataclass(frozen=True)
class PaddedMatrix:
    """With `interleaved` rows, each row of memory holds that many, element by element."""

    dtype: np.dtype
    shape: tuple[Number, Number]
    padded: tuple[Number, Number]
    interleaved: int = 1

    @property
    def stride(self) -> Number:
        """In bytes, as `size` is."""
        return round_up(self.padded[1] * (self.interleaved * self.dtype.itemsize), LINE)

    @property
    def size(self) -> Number:
        return self.size_with(self.stride)

    def size_with(self, stride: Number) -> Number:
        return self.padded[0] // self.interleaved * stride

    def index(self, row: Number, column: Number, stride: Number) -> Number:
        """Where an element lies, counted in elements."""
        group = self.interleaved
        return row // group * (stride // self.dtype.itemsize) + column * group + row % group

    def _indices(self) -> np.ndarray:
        rows, columns = map(np.arange, self.shape)
        return np.asarray(self.index(rows[:, None], columns, self.stride))

    def pack(self, matrix: np.ndarray) -> bytes:
        elements = np.zeros(self.size // self.dtype.itemsize, self.dtype)
        elements[self._indices()] = matrix
        return elements.tobytes()

    def unpack(self, content: bytes) -> np.ndarray:
        return np.asarray(np.frombuffer(content, self.dtype)[self._indices()])

    def __str__(self) -> str:
        rows = f"{self.padded[0] // self.interleaved} rows of {self.stride} bytes"
        return f"{rows}, each with {self.interleaved} rows interleaved" if self.interleaved > 1 else rows


class PaddedProduct:
    """The matrices of an M×N×K product, in whole tiles. K has at least one block, which clears the sums."""

    def __init__(self, tile: ChipTile, m: Number, n: Number, k: Number, accumulates: bool) -> None:
        self.sizes = m, n, k
        self.padded = rows, columns, depth = tuple(map(round_up, (m, n, k + (k < 1)), tile.shape))
        self.matrices = {
            "lhs": PaddedMatrix(tile.dtype("lhs"), (m, k), (rows, depth)),
            "rhs": PaddedMatrix(tile.dtype("rhs"), (k, n), (depth, columns), tile.interleaved_rows),
            "out": PaddedMatrix(tile.dtype("out"), (m, n), (rows, columns)),
        }
        if accumulates:
            self.matrices["acc"] = self.matrices["out"]

    def arguments(self, **addresses: int) -> dict[str, Number]:
        """The members of `tw_et_soc1_arguments` in arch/et_soc1/arguments.h, in order."""
        return {
            "version": _ARGUMENTS_VERSION,
            **dict(zip("mnk", self.sizes, strict=True)),
            **{name: addresses.get(name, 0) for name in ("lhs", "rhs", "out", "acc")},
            **{f"{name}_stride": self.matrices[name].stride for name in ("lhs", "rhs", "out")},
        }
