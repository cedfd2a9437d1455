"""Tiles as grids of atoms on vectors of a fixed length. docs/atoms.md explains the atoms' keys."""

import math
from dataclasses import replace
from typing import NamedTuple

from tools.gen.source import Source
from tools.spec import names
from tools.spec.model import Group, Request, Shape, Tile

from .vector_atom import VectorAtom
from .vector_grid import Grid


class Kernel(NamedTuple):
    """A tile, and the grids for its edges, smallest first."""

    tile: Tile
    lower: list[Grid]
    narrower: list[Grid]
    # For the last rows, across several panels of rhs.
    wider: list[Grid]


def atom_for(group: Group, request: Request) -> VectorAtom:
    # The sums are stored in whole vectors of one row, even if an atom has several rows.
    return VectorAtom(group, group.atom_for(request, lambda atom: Shape(1, atom.m * atom.n, atom.k)))


def plan(group: Group, packed: list[Request], kernels: list[Request]) -> Source:
    grids = {each.shape: Grid(each.shape, atom_for(group, each), is_listed=True) for each in group.requests}

    def listed(request: Request) -> Tile:
        grid = grids[request.shape]
        loop = names.peak(group.product.name, str(grid.atom.shape), group.isa.qualified_name)
        return group.tile(
            request, grid.registers, grid.atom.source, needs_rhs_panels=grid.shape.k > 1, peak_loop=loop
        )

    def edge(root: Shape, shape: Shape) -> Grid:
        return grids.setdefault(shape, Grid(shape, grids[root].atom))

    def kernel(request: Request) -> Kernel:
        shape, atom = request.shape, grids[request.shape].atom
        # Scalar sums go through the epilogue together, if there are vectors to hold them.
        vector_lanes = math.gcd(shape.n, max(group.isa.vector_bits // atom.accumulator.bits, 1))
        lanes = vector_lanes if atom.has_scalar_sum else atom.lanes
        tile = replace(listed(request), epilogue_lanes=lanes)
        if steps := grids[shape].pass_steps:
            tile = replace(tile, streaming_kernel=names.streaming(tile), pass_steps=steps)
        lower = [edge(shape, each) for each in shape.lower]
        narrower = [edge(shape, shape._replace(n=n)) for n in range(lanes, shape.n, lanes)]
        return Kernel(tile, lower, narrower, [grid.widened for grid in lower if grid.widened])

    tiles = {request.shape: listed(request) for request in packed}
    planned = [kernel(request) for request in kernels]
    for root in list(tiles.values()):
        for shape in root.shape.lower:
            registers = edge(root.shape, shape).registers
            tiles.setdefault(shape, replace(root, shape=shape, registers=registers, derived=True))
    every_tile = [*tiles.values(), *(each.tile for each in planned)]
    return Source.of_tiles(
        group, "vector.c.j2", every_tile, grids=grids, packed=tiles.values(), kernels=planned
    )
