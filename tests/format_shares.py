"""Deals the formats of weights out to a batch's tiles."""

import zlib
from dataclasses import replace

from tilewright import Target
from tilewright.library import GENERIC


def _share_of_formats(batch, tile, complete):
    """Each takes a compile. An instruction set deals them out to its tiles, and every tile gets at least one.

    The portable tiles are the same C everywhere, so only the host's get them all, unless `complete`.
    """
    family = [each for each in batch.tiles if each.types == tile.types]
    turn = family.index(tile) + zlib.crc32(f"{batch.target.library_name} {tile.isa}".encode())
    if not complete and tile.isa == GENERIC and batch.target.arch != Target.host().arch:
        return tile.formats[turn % len(tile.formats) :][:1]
    return tile.formats[turn % len(family) :: len(family)] or tile.formats[:1]


def with_shares_of_formats(batch, *, complete=False):
    shares = (tile.formats and _share_of_formats(batch, tile, complete) for tile in batch.tiles)
    return batch.only([replace(tile, formats=next(shares)) for tile in batch.tiles])
