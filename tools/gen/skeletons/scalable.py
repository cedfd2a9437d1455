"""Tiles on vectors whose length only the CPU knows. A tile is covered in strips, so any N0 will do."""

from collections.abc import Iterator
from dataclasses import replace

from tools.gen.source import Source
from tools.spec.model import Group, Request, Shape, Tile

from .units import Grid, source

_MOST_VECTORS_ACROSS = 4
# The epilogues' vectors have no more lanes than this.
_MOST_LANES = 128


def _registers(grid: Grid) -> int:
    """The sums, and a vector of rhs for each column of them."""
    product, (_, n, k), bits = grid.group.product, grid.atom.shape, grid.group.isa.vector_bits
    each_sum, each_rhs = -(-n * product.sum.bits // bits), -(-n * k * product.rhs.bits // bits)
    return grid.across * (grid.down * each_sum + each_rhs) + grid.atom.temporaries


def _widest_grid(group: Group, request: Request) -> Grid:
    """Of those that fit in the registers. If none does, the narrowest."""
    atom = group.atom_for(request, lambda shape: shape._replace(m=1))
    widths = range(min(request.shape.n // atom.shape.n, _MOST_VECTORS_ACROSS), 0, -1)
    grids = [Grid(group, atom, request.shape.m, across) for across in widths]
    return next((grid for grid in grids if _registers(grid) <= group.isa.registers), grids[-1])


def _longer(tile: Tile) -> Iterator[Tile]:
    """The same grid on CPUs that promise longer vectors, so that a caller can be told to fill them."""
    isa, atom = tile.isa, tile.atom
    for feature, bits in isa.options.get("longer", {}).items():
        # A set may extend one of shorter vectors, and so inherit lengths that it has already.
        if (times := bits // isa.vector_bits) < 2:
            continue
        yield replace(
            tile,
            isa=replace(isa, features=(*isa.features, feature)),
            shape=tile.shape._replace(n=tile.shape.n * times),
            atom=replace(atom, shape=atom.shape._replace(n=atom.shape.n * times)),
            epilogue_lanes=min(tile.epilogue_lanes * times, _MOST_LANES),
            derived=True,
        )


def plan(group: Group, packed: list[Request], kernels: list[Request]) -> Source:
    roots = {request.shape: _widest_grid(group, request) for request in group.requests}
    choices: dict[Shape, list[Grid]] = {}

    def at_every_length(requests: list[Request], has_epilogue: bool) -> list[Tile]:
        tiles: dict[Shape, Tile] = {}
        for request in requests:
            root, shape = roots[request.shape], request.shape
            lanes = root.atom.shape.n if has_epilogue else 0
            tile = group.tile(
                request, _registers(root), root.atom, epilogue_lanes=lanes, needs_rhs_panels=shape.k > 1
            )
            edges = [replace(root, down=lower.m) for lower in shape.lower]
            edges += [replace(root, across=across) for across in (1, 2) if across < root.across]
            for each in (tile, *(longer for longer in _longer(tile) if longer.shape not in roots | tiles)):
                tiles[each.shape], choices[each.shape] = each, [*edges, root]
        return list(tiles.values())

    # One tile for each M0 and K0 takes the widths that no other has.
    widthless: dict[tuple[int, int], Tile] = {}
    tiles = [
        replace(tile, any_width=widthless.setdefault((tile.shape.m, tile.shape.k), tile) is tile)
        for tile in at_every_length(packed, has_epilogue=False)
    ]
    covering = at_every_length(kernels, has_epilogue=True)
    for listed in [tile for tile in tiles if not tile.derived]:
        for shape in listed.shape.lower:
            grid = replace(roots[listed.shape], down=shape.m)
            tile = replace(listed, shape=shape, registers=_registers(grid), derived=True, any_width=True)
            if widthless.setdefault((shape.m, shape.k), tile) is tile:
                tiles.append(tile)
                choices.setdefault(shape, [grid])
    return source(group, choices, tiles, covering)
