"""Times every legal shape of an instruction set on this CPU, and writes the best into a spec."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilewright.compiler import outputs
from tilewright.library import Tile, library_for
from tilewright.machine.target import Target
from tilewright.ops.dense.tile_speed import OP, Speed, measure
from tilewright.support import files
from tilewright.support.report import table
from tools.engine.options import Options
from tools.errors import BuildError, suggest
from tools.gen import generate
from tools.spec.model import Group, Shape
from tools.spec.specs import Catalog

from . import workshop

# Rates this close are the same but for noise.
_TIE = 0.98
_FINALISTS = 6


def _spec(arch: str, group: Group, shapes: Sequence[Shape]) -> str:
    tiles = ", ".join(map(str, shapes))
    return f"op: {OP}\narch: {arch}\nisa: {group.isa.name}\ntypes: {group.product.name}\ntiles: [{tiles}]\n"


def _group(catalog: Catalog, arch: str, isa: str, types: str) -> Group:
    if isa not in (sets := catalog.instruction_sets(arch)):
        raise BuildError(f"--isa: {isa} is not an instruction set of {arch}; {suggest(isa, sets)}")
    chosen = catalog.instruction_set(arch, isa)
    computed = {name for atom in chosen.atoms for name in atom.types} & set(catalog.products)
    if types not in computed:
        raise BuildError(f"--types: {isa} has no {OP} atom for {types}; {suggest(types, computed)}")
    return Group(chosen, catalog.products[types], ())


def _best(tiles: list[Tile]) -> Shape:
    shapes = {tile: Shape(*tile.shape) for tile in tiles if tile.shape}
    best: dict[Tile, Speed] = {}
    # Every shape gets two rounds, so that a busy moment does not put the best one out.
    for count in (len(tiles), len(tiles), _FINALISTS):
        best |= {tile: max(speed, best.get(tile, speed)) for tile, speed in measure(tiles[:count]).items()}
        tiles = sorted(tiles, key=lambda tile: -best[tile].rate)
    rows = [[shapes[tile], tile.registers, best[tile].rate, best[tile].share] for tile in tiles]
    print(table(["tile", "registers", "GOP/s", "of peak"], rows))
    # These operands lie in L1. Beyond it, the tile that loads least for each multiply does best.
    equals = [shapes[tile] for tile in tiles if best[tile].rate >= _TIE * best[tiles[0]].rate]
    return max(equals, key=lambda shape: (shape.m * shape.n / (shape.m + shape.n), shape.n))


def _listed(catalog: Catalog, file: Path, arch: str, group: Group) -> dict[Shape, str]:
    """The group's shapes that would be duplicates in `file`, and where each is now."""
    alike = [spec for spec in catalog.specs if catalog.is_in_tree(spec.path) == catalog.is_in_tree(file)]
    same = [each.requests for each in catalog.groups(arch, alike) if each.name == group.name]
    return {request.shape: request.place for requests in same for request in requests if request.op == OP}


def run(isa: str, types: str, output: Path, given: Mapping[str, str]) -> None:
    if outputs.form(output, ".yaml") not in (".yaml", ".yml") or output.is_dir():
        raise BuildError(f"{output}: name a file that ends in .yaml")
    has_specs = output.exists() and not files.is_stream(output)
    options = Options({**given, "arch": ""})
    catalog = Catalog([*options.specs, output.resolve()]) if has_specs else options.catalog
    (arch,) = options.architectures
    group = _group(catalog, arch, isa, types)
    # Also finds any fault in the specs before time goes into the search.
    catalog.project(arch)
    if not (shapes := list(dict.fromkeys(generate.legal_shapes(group, OP)))):
        raise BuildError(f"--isa: {isa} has no {OP} tiles for {types}")
    with tempfile.TemporaryDirectory() as folder:
        candidates = Path(folder, "candidates.yaml")
        listed = _listed(options.catalog, candidates, arch, group)
        unlisted = [shape for shape in shapes if shape not in listed]
        candidates.write_text(_spec(arch, group, unlisted) if unlisted else "")
        workshop.use_build(given, candidates, [arch], isas=isa, types=types)
    host = Target.host()
    if lacking := sorted(set(group.isa.features) - host.features):
        raise BuildError(f"--isa: this CPU lacks {', '.join(lacking)}, and an emulator's speed says nothing")
    built = library_for(host).tiles_of(types, OP)
    tiles = [tile for tile in built if tile.isa == isa and tile.shape in shapes]
    print(f"{len(tiles)} shapes of {isa} {types} on {host.cpu}, one thread, operands in L1")
    try:
        best = _best(tiles)
    except RuntimeError as wrong_result:
        raise BuildError(f"--isa: {wrong_result}; correct its atom in {group.isa.origin}") from None
    if place := _listed(catalog, output.resolve(), arch, group).get(best):
        print(f"The best is {best}, which {place} lists already.")
        return
    earlier = output.read_bytes().rstrip() + b"\n---\n" if has_specs else b""
    spec = f"# The fastest on {host.cpu}.\n{_spec(arch, group, [best])}"
    files.destination(output).parent.mkdir(parents=True, exist_ok=True)
    files.write_whole(output, earlier + spec.encode())
    print(f"The best is {best}, now in {output}.")
