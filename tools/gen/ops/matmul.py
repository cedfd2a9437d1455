"""Kernels that cover a block of a product with tiles, from strided or packed operands."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tools.gen.skeletons import scalable, units, vector
from tools.gen.source import Source
from tools.spec import names
from tools.spec.model import Group, Product, Project, Request, Tile

from . import Operation

# The values of K0 that packing has vector code for.
PACKED_DEPTHS = (1, 2, 4, 8)


def has_kernels(product: Product) -> bool:
    """A kernel narrows its sums in the epilogue, and addresses whole bytes."""
    return product.out == product.sum and min(product.lhs.bits, product.rhs.bits) >= 8


def _plan(skeleton: Callable[[Group, list[Request], list[Request]], Source], group: Group) -> Source:
    """For mmt4d too. Each of its tiles comes with the kernel of the same shape, around the same K loop."""
    packed = [request for request in group.requests if request.op == "mmt4d"]
    # A matmul does better to convert as it packs than to use a costly atom.
    on_vectors = packed if group.isa.kind == "vector" else []
    costly = [each for each in on_vectors if vector.atom_for(group, each).source.options.get("costly")]
    wanted = [each for each in group.requests if each not in costly and has_kernels(group.product)]
    kernels = {each.shape: replace(each, op="matmul") for each in wanted}
    return skeleton(group, packed, list(kernels.values()))


def _selector(project: Project, product: Product, tiles: Sequence[Tile]) -> Source:
    # A stable sort: among equals, the order of the spec decides.
    ranked = sorted((tile for tile in tiles if tile.product == product), key=lambda tile: tile.precedence)
    packed = [tile for tile in ranked if tile.op == "mmt4d"]
    # By the features that they need. Among those of the fastest set, the planner's ranking decides.
    kernels: dict[tuple[str, ...], list[Tile]] = {}
    for tile in ranked:
        if tile.op == "matmul":
            kernels.setdefault(tile.isa.features, []).append(tile)
    context = {
        "product": product,
        "tiles": packed,
        "kernels": kernels,
        "core": project.core,
        "cpu_mask": project.tile_mask,
    }
    among = [tile for tile in ranked if tile.op in ("mmt4d", "matmul")]
    return Source(f"select_{product.name}.c", "select.c.j2", context, follows=among)


def _sources(project: Project, tiles: Sequence[Tile]) -> Iterator[Source]:
    yield from (_selector(project, product, tiles) for product in project.products.values())
    for source in project.elements.values():
        for packed in (source, *(project.elements[name] for name in source.exact)):
            if packed.bits >= 8:
                name = names.packer(source, packed)
                # A step of a row is at most one 64-bit unit.
                depths = [k0 for k0 in PACKED_DEPTHS if k0 * packed.bits <= 64]
                context = {"name": name, "source": source, "packed": packed, "depths": depths}
                yield Source(f"{name.removeprefix('tw_')}.c", "panels.c.j2", context)


_SKELETONS = {"vector": vector.plan, "scalable": scalable.plan, "outer": units.outer, "matrix": units.matrix}
OPERATION = Operation(
    planners={kind: functools.partial(_plan, skeleton) for kind, skeleton in _SKELETONS.items()},
    sources=_sources,
    header="ops/matmul.h.j2",
)
