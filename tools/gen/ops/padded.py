"""Tiles that read matrices in place and have no edges, for registers and units that LLVM does not know."""

from dataclasses import replace

from tools.gen.source import Source
from tools.spec.model import Group, Options, Request, Tile

from . import Operation

# Each row of lhs has a pointer, and the assembly statement needs nine more integer registers.
MOST_ROWS = 16
MOST_STEPS = 64


def _assembly_tile(group: Group, request: Request) -> Tile:
    (m, n, k), atom = request.shape, group.atoms[0]
    if (atom.shape.m, atom.shape.k) != (1, 1):
        raise request.misfit(f"a tile in assembly takes atoms of 1xNx1, not {atom.shape}")
    # Its K0 is the number of steps in a turn of the loop.
    atom = group.atom_for(replace(request, shape=request.shape._replace(k=1)), lambda shape: shape)
    if m > MOST_ROWS or k > MOST_STEPS:
        raise request.misfit(f"M0 can be at most {MOST_ROWS}, and K0 at most {MOST_STEPS}")
    registers = (m + 1) * (n // atom.shape.n + 1) - 1
    return group.tile(request, registers, atom, details={"uses_unit": False, "interleaved_rows": 1})


def _in_assembly(group: Group) -> Source:
    """Each tile is one statement, so that the compiler cannot move or spill its registers."""
    return Source.of_tiles(
        group, "ops/assembly.c.j2", [_assembly_tile(group, each) for each in group.requests]
    )


def _in_commands(group: Group) -> Source:
    """For a matrix unit that takes commands, and carries them out while the core goes on."""
    isa, atom, tiles = group.isa, group.atoms[0], []
    own = {**atom.options, "rhs": atom.rhs, "multiply": atom.multiply or ""}
    steps = Options(f"{isa.origin}: steps", {**isa.options["steps"], **own})
    offsets = range(0, group.product.out.bytes(atom.shape.n), isa.vector_bits // 8)
    details = {"uses_unit": True, "interleaved_rows": steps.get("interleaved_rows", 1)}
    for request in group.requests:
        if request.shape.m > atom.shape.m or request.shape[1:] != atom.shape[1:]:
            raise request.misfit(f"one command makes the tile; use {atom.shape}, or fewer rows")
        tiles.append(group.tile(request, request.shape.m * len(offsets), atom, details=details))
    return Source.of_tiles(group, "ops/commands.c.j2", tiles, steps=steps, offsets=offsets)


OPERATION = Operation({"assembly": _in_assembly, "commands": _in_commands})
