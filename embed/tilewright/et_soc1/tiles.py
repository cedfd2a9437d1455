"""The chip's tiles, as the manifest lists them, and the choice among them."""

import math
from dataclasses import dataclass

import numpy as np

from tilewright.library import Element, Tile, library_for
from tilewright.machine.target import Target
from tilewright.runtime.dtypes import dtype_of
from tilewright.support.errors import InputError
from tilewright.support.names import spelling

from .chip import LINE, MINIONS


@dataclass(frozen=True, kw_only=True)
class ChipTile(Tile):
    shape: tuple[int, int, int]
    target: Target
    uses_unit: bool
    interleaved_rows: int

    def element(self, operand: str) -> Element:
        """Of lhs, rhs or out."""
        element: Element = getattr(library_for(self.target).products[self.types], operand)
        return element

    def dtype(self, operand: str) -> np.dtype:
        return dtype_of(self.element(operand))

    @property
    def label(self) -> str:
        return f"{self.isa}:{'x'.join(map(str, self.shape))}"

    @property
    def share_columns(self) -> int:
        """How many columns a hart takes at a time: whole tiles, and whole lines of the result."""
        return math.lcm(self.shape[1], LINE // self.dtype("out").itemsize)

    @property
    def workers_in_a_minion(self) -> int:
        return 1 if self.uses_unit else 2

    @property
    def most_workers(self) -> int:
        return MINIONS * self.workers_in_a_minion

    def answers_to(self, wanted: str) -> bool:
        shapes = ["x".join(map(str, self.shape[:count])) for count in (2, 3)]
        names = [self.name, self.isa, *shapes, *(f"{self.isa}:{shape}" for shape in shapes)]
        return spelling(wanted) in map(spelling, names)


def every_tile(target: Target) -> list[ChipTile]:
    """The best first."""
    entries = library_for(target).tiles_of(op="padded")
    tiles = [ChipTile(**vars(entry), **entry.details, target=target) for entry in entries]
    return sorted(tiles, key=lambda tile: (-tile.peak, -math.prod(tile.shape)))


def choose(target: Target, types: str, wanted: str | None = None) -> ChipTile:
    """The best tile for `types`, among those that `wanted` names: by step, shape, both or symbol."""
    tiles = every_tile(target)
    candidates = [tile for tile in tiles if tile.types == types]
    if not candidates:
        known = ", ".join(sorted({tile.types for tile in tiles}))
        raise InputError(f"{target.arch} has no tile for {types[:60]}; it has {known}")
    for tile in candidates:
        if wanted is None or tile.answers_to(wanted):
            return tile
    labels = ", ".join(tile.label for tile in candidates)
    raise InputError(f"{target.arch} has no tile {str(wanted)[:60]!r} for {types}; choose from {labels}")
