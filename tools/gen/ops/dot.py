"""Kernels whose vectors run along K, for operands that are both contiguous in K: `a @ b.T`, and vectors.

They use the one-row atoms of the other kernels, with a different part of the row in each lane.
"""

import math
from typing import NamedTuple

from tools.gen.skeletons.vector_atom import VectorAtom
from tools.gen.source import Source
from tools.spec.model import Group, Request, Tile

from . import Operation, matmul

# Each multiply of a small tile needs two loads, so this many sums hide its latency.
_SUMS_IN_FLIGHT = 4


class _Kernel(NamedTuple):
    tile: Tile
    atom: VectorAtom
    # The vectors of K in one turn of the loop, each with sums of its own.
    chains: int
    # How many accumulators have their lanes added up together, into one vector.
    sums_at_once: int


def _kernel(group: Group, request: Request) -> _Kernel:
    m, n, k = request.shape
    by_depth = {atom.shape.n * atom.shape.k: atom for atom in group.atoms if atom.shape.m == 1}
    if not by_depth or not matmul.has_kernels(group.product):
        raise request.misfit(f"{group.isa.name} has no {group.product.name} atom that a dot tile can use")
    if k not in by_depth:
        depths = " or ".join(map(str, sorted(by_depth)))
        raise request.misfit(f"the K0 of a dot tile is one whole vector; use {depths}")
    atom = VectorAtom(group, by_depth[k])
    if n & (n - 1):
        raise request.misfit("the N0 of a dot tile is a power of two")
    # An atom that offsets rhs gets one more column, of zeros, whose sums are what the offset added.
    columns = n + 1 if atom.offsets_rhs else n
    registers = m * columns + min(m, columns) + 1 + atom.source.temporaries
    tile = group.tile(request, registers, atom.source, epilogue_lanes=min(n, atom.lanes))
    return _Kernel(tile, atom, max(_SUMS_IN_FLIGHT // (m * columns), 1), math.gcd(m * n, atom.lanes))


def _plan(group: Group) -> Source:
    kernels = [_kernel(group, request) for request in group.requests]
    return Source.of_tiles(group, "ops/dot.c.j2", [each.tile for each in kernels], kernels=kernels)


OPERATION = Operation({"vector": _plan}, suffix="_dot")
