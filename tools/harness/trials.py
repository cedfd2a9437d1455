"""One call of a tile, with what it must compute."""

from collections.abc import Callable
from typing import NamedTuple

from tilewright.library import Product

from . import values
from .program import Call, Failure
from .values import Array, Operands, Rows


class Trial(NamedTuple):
    call: Call
    product: Product
    given: Operands
    accumulate: bool
    out: Rows
    # From the rows of `out` to an M×N matrix.
    as_matrix: Callable[[Array], Array] = lambda rows: rows
    # Whether the tile may round after each product.
    rounds: bool = False

    def verify(self) -> None:
        if not self.out.gaps_are_intact():
            raise Failure(f"{self.call.label}: wrote between the rows of its output")
        found = self.as_matrix(self.out.read())
        if mistake := values.mistake(found, self.given, self.product, self.accumulate, self.rounds):
            raise Failure(f"{self.call.label}: {mistake}")


def around(extent: int) -> list[int]:
    """The sizes at which the code for a tile of this extent changes its course."""
    return sorted({1, extent - 1, extent, extent + 1, 2 * extent - 1, 2 * extent, 2 * extent + 1} - {0})
