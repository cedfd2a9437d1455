"""Kernels over block-quantised weights: grids of atoms whose sums are scaled as they go down the depth.

A tile is written once, for any format. The format is a constant, which folds when the tile is linked.
docs/quantized.md has the layout, and docs/atoms.md the atoms' keys `centred`, `widen` and `widen_pairs`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace

from tools.gen import weight_layout
from tools.gen.source import Source
from tools.spec.formats import GROUP
from tools.spec.model import Atom, Format, Group, Product, Project, Request, Shape, Tile, fill

from . import Operation

# C gets these from tilewright.h, and the package from the manifest. Any tile can work in the least scratch
# memory: the first figure is for the formats that tw_quantize_rhs writes, and the second for any.
FACTS = {
    "panel": weight_layout.PANEL,
    "group": GROUP,
    "least_scratch": 40960,
    "least_imported_scratch": 1 << 18,
}
_FORMAT_SHIFT = 9
_WORD_BITS = 32


def _dense_atoms(group: Group, types: str) -> list[Atom]:
    """Those that multiply their operands as they are, and so can take decoded ones."""
    return [
        atom
        for atom in group.isa.atoms
        if types in atom.types and atom.shape.m == 1 and atom.lhs == atom.rhs == "$x"
        # The types that a snippet can name would mean others here.
        if atom.multiply and not re.search(r"\$[lr]hs\d|\b([lr]hs|sum|out)_t\b", atom.multiply)
    ]


def _code_bits(product: Product) -> range:
    least, most = product.options.get("code_bits", [product.rhs.bits] * 2)
    return range(least, most + 1)


def _served(product: Product, formats: Iterable[Format]) -> list[Format]:
    return [each for each in formats if weight_layout.code_bits(each) in _code_bits(product)]


def _borrowed_atoms(group: Group) -> Iterator[Atom]:
    """For an instruction set that lists none for the product."""
    product = group.product
    if product.lhs.kind == "float":
        yield from _dense_atoms(group, product.lhs.name * 2 + product.sum.name)
        return
    signed, unsigned = "TW_AS(int8_t, $x)", "TW_AS(uint8_t, $x)"
    for atom in _dense_atoms(group, "u8s8s32"):
        # The codes are the unsigned operand.
        exchanged = fill(atom.multiply or "", acc="$acc", lhs="$rhs", rhs="$lhs")
        yield replace(atom, multiply=exchanged, lhs=signed, rhs=unsigned)
    for atom in _dense_atoms(group, "s8s8s32"):
        # A narrower code is a signed byte as it stands.
        yield replace(atom, lhs=signed, rhs=signed, options={"centred": 8 in _code_bits(product)})


def _tile(group: Group, request: Request) -> Tile:
    (m, n, k), name, panel = request.shape, group.product.name, weight_layout.PANEL
    word = _WORD_BITS // group.product.lhs.bits
    has_own = any(name in atom.types for atom in group.isa.atoms)
    atoms = [
        each for each in (group.atoms if has_own else _borrowed_atoms(group)) if panel % each.shape.n == 0
    ]
    # The tiles of a file have vectors of one length. An atom of two rows takes two signed words of each.
    atoms = [each for each in atoms if each.shape.n == atoms[0].shape.n]
    atoms = [
        each
        for each in atoms
        if (each.shape.m, each.shape.k) == (1, word)
        or ((each.shape.m, each.shape.k) == (2, 8) and each.options.get("centred"))
    ]
    if k not in (depths := sorted({word, *(atom.shape.k for atom in atoms)})):
        fix = " or ".join(map(str, depths))
        raise request.misfit(f"a {name} tile takes whole words of lhs; use K0 = {fix}")
    if n % panel:
        raise request.misfit(f"weights lie in panels of {panel} columns; use a multiple of {panel}")
    atom = next((atom for atom in atoms if atom.shape.k == k), None)
    if atom is None:
        raise request.misfit(
            f"{group.isa.name} has no atom of this K0 for {name}; add one to {group.isa.origin}"
        )
    if m % atom.shape.m:
        raise request.misfit(f"this atom has {atom.shape.m} rows; use a multiple of that")
    # The accumulators, a row of rhs and one of lhs. Scaled sums may wait on the stack.
    # One row of integers takes its vectors of rhs one by one.
    vectors = n // atom.shape.n
    registers = m * vectors + (1 if m == 1 and k > 1 else vectors) + 1 + atom.temporaries
    formats = tuple(each.name for each in _served(group.product, group.formats))
    return group.tile(request, registers, atom, epilogue_lanes=atom.shape.n, formats=formats)


def _is_crowded(tile: Tile, shape: Shape) -> bool:
    """Whether the integer sums take most registers. The float sums then stay in memory."""
    return 3 * shape.m * shape.n // tile.atom.shape.n > tile.isa.registers


def _plan(group: Group) -> Source:
    """A product runs on the lowest tile that covers its rows.

    The tallest takes any number of rows, so it `stages`: it decodes the weights once, into scratch memory.
    """
    tiles = [_tile(group, request) for request in group.requests]
    tallest = max(tile.shape.m for tile in tiles)
    return Source.of_tiles(group, "ops/quantized.c.j2", tiles, tallest=tallest, is_crowded=_is_crowded)


def _ranked(product: Product, tiles: Sequence[Tile]) -> list[list[Tile]]:
    """The tiles of each instruction set, lowest first. The fastest set comes first."""
    by_isa: dict[str, list[Tile]] = {}
    for tile in sorted((tile for tile in tiles if tile.product == product), key=lambda tile: tile.shape):
        by_isa.setdefault(tile.isa.name, []).append(tile)
    return sorted(by_isa.values(), key=lambda tiles: tiles[-1].precedence)


def _products(project: Project) -> dict[str, list[Product]]:
    """Those that serve each format: one for each type of activations that the build has."""
    found: dict[str, dict[str, Product]] = {each.name: {} for each in project.formats}
    for product in project.own_products["quantized"].values():
        for each in _served(product, project.formats):
            found[each.name].setdefault(product.lhs.name, product)
    return {name: list(by_lhs.values()) for name, by_lhs in found.items()}


def _sources(project: Project, tiles: Sequence[Tile]) -> Iterator[Source]:
    context = {
        "formats": project.formats,
        "layout": weight_layout,
        "products": _products(project),
        "ranked": {each: _ranked(each, tiles) for each in project.own_products["quantized"].values()},
        "cpu_mask": project.tile_mask,
    }
    for name in ("formats.h", "formats.c"):
        yield Source(name, f"ops/{name}.j2", context)
    own = [tile for tile in tiles if tile.op == "quantized"]
    yield Source("select_quantized.c", "ops/select_quantized.c.j2", context, follows=own)


def _manifest(project: Project, tiles: Sequence[Tile]) -> dict[str, object]:
    ranked = {
        name: [[tile.name for tile in each] for each in _ranked(product, tiles)]
        for name, product in project.own_products["quantized"].items()
    }
    products = _products(project)
    formats = {
        each.name: {
            **{key: getattr(each, key) for key in ("code", "block", "group", "ggml", "quantize", "meaning")},
            "fields": each.fields,
            "table": each.table,
            "parts": {name: asdict(replace(part, place="")) for name, part in each.parts.items()},
            "flag": each.code << _FORMAT_SHIFT,
            "header_bytes": weight_layout.members(each)["header_bytes"],
            "products": {product.lhs.name: product.name for product in products[each.name]},
        }
        for each in project.formats
    }
    return {**FACTS, "ranked": ranked, "formats": formats, "format_mask": 0x7F << _FORMAT_SHIFT}


OPERATION = Operation({"vector": _plan}, _sources, "ops/quantized.h.j2", _manifest, "_quantized")
