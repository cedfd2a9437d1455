"""Fused attention kernels, on the f32 atoms of dense products. Their loops are C, in ukernels/attention/.

A tile is written once, for any type of operands and mask. Those are constants, which fold when it is linked.
"""

from collections.abc import Iterator, Sequence

from tools.gen.skeletons.vector_atom import VectorAtom
from tools.gen.source import Source
from tools.spec import declarations
from tools.spec.model import Atom, Group, Project, Request, Tile

from . import Operation

_TYPES = "f32f32f32"
_IN_C = declarations.constants([declarations.text_of("attention/problem.h")])
_MOST_TILES = _IN_C["TW_MOST_ATTENTION_TILES"]
# As attention/along_rows.h has it.
_EDGE_HEIGHT = 4
# Transposes work on blocks of 4×4, and the scratch memory is laid out in cache lines.
_LANES = (4, 8, 16)


def _atom(group: Group) -> Atom:
    request = group.requests[0]
    if group.product.name != _TYPES:
        raise request.misfit(f"attention widens its operands; use the types {_TYPES}")
    for atom in group.atoms:
        if atom.shape.m == atom.shape.k == 1 and atom.shape.n in _LANES:
            return atom
    raise request.misfit(f"{group.isa.name} has no atom of one row and 4, 8 or 16 lanes")


def _tile(group: Group, request: Request, atom: Atom) -> Tile:
    (m, n, k), lanes = request.shape, atom.shape.n
    if k not in (1, lanes):
        raise request.misfit(f"use a K0 of 1 for vectors along the rows, or of {lanes} along the depth")
    if k == 1 and n % lanes:
        raise request.misfit(f"{n} rows are not whole vectors; use a multiple of {lanes}")
    if k == 1 and m < _EDGE_HEIGHT:
        raise request.misfit(f"a tile along the rows takes {_EDGE_HEIGHT} keys or more")
    if k > 1 and (m not in (1, 2, 4) or n not in (1, 2, 4, 8) or m * n < 4):
        raise request.misfit(
            "a tile along the depth has 1, 2 or 4 rows, 1, 2, 4 or 8 keys, and 4 sums or more"
        )
    # The members of a tw_attention_tile.
    rows, keys = (n, m) if k == 1 else (m, n)
    details = {"rows": rows, "keys": keys, "lanes": lanes, "along_depth": int(k > 1)}
    across = n // lanes if k == 1 else m
    return group.tile(request, (keys + 1) * across + 1 + atom.temporaries, atom, details=details)


def _plan(group: Group) -> Source:
    atom = _atom(group)
    if len(group.requests) > _MOST_TILES:
        raise group.requests[-1].misfit(
            f"{group.isa.name} has over {_MOST_TILES} attention tiles; list fewer"
        )
    tiles = [_tile(group, request, atom) for request in group.requests]
    return Source.of_tiles(group, "ops/attention.c.j2", tiles, atom=VectorAtom(group, atom))


def _ranked(tiles: Sequence[Tile]) -> list[list[Tile]]:
    """The tiles of each instruction set, from the fastest. A set needs one along the depth to serve."""
    by_isa: dict[str, list[Tile]] = {}
    for tile in tiles:
        if tile.op == "attention":
            by_isa.setdefault(tile.isa.name, []).append(tile)
    complete = [each for each in by_isa.values() if any(tile.details["along_depth"] for tile in each)]
    return sorted(complete, key=lambda each: each[0].precedence)


def _sources(project: Project, tiles: Sequence[Tile]) -> Iterator[Source]:
    context = {
        "ranked": _ranked(tiles),
        "core": project.core,
        "cpu_mask": project.tile_mask,
    }
    own = [tile for tile in tiles if tile.op == "attention"]
    yield Source("select_attention.c", "ops/select_attention.c.j2", context, follows=own)


def _manifest(project: Project, tiles: Sequence[Tile]) -> dict[str, object]:
    return {"ranked": [[tile.name for tile in each] for each in _ranked(tiles)]}


OPERATION = Operation({"vector": _plan}, _sources, "ops/attention.h.j2", _manifest, "_attention")
