"""python -m tools.harness.table: writes docs/tiles.md from the libraries that were built."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import yaml

from tilewright.library import Tile, library_for
from tilewright.machine import architectures
from tilewright.machine.target import Target
from tilewright.support.files import write_whole
from tools.paths import ROOT

from . import final, loops, machines
from .batch import Batch, batches_of, least_target

PAGE = ROOT / "docs/tiles.md"
_SETTINGS = yaml.safe_load(Path(__file__).with_name("table.yaml").read_bytes())
_REFERENCE = _SETTINGS["reference_cpu"]


class _TileRow(NamedTuple):
    cells: tuple[str, str, str]  # The instruction set, the types and the tiles.
    verified: str


def _shape(tile: Tile) -> str:
    if tile.shape is None:
        return "any"
    m, n, k = tile.shape
    return f"{m}x{'N' if tile.any_width else n}x{k}"


def _page() -> Any:
    text = Path(__file__).with_name("tiles.md.j2").read_text("utf-8")
    template = jinja2.Template(text, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
    return template.make_module({"cpu": _REFERENCE, "mca": loops.MCA, "machines": machines.described()})


def _verified(tile: Tile, arch: str) -> str:
    if arch not in machines.described():
        runners = _SETTINGS["other_runners"].get(arch, {})
        runner = runners.get(tile.op, runners.get("all"))
        return f"{machines.EMULATED}, in {runner}" if runner else "compiled only"
    target = Target(arch, features=tile.features)
    elsewhere = machines.how_elsewhere(target, tile.instruction)
    return f"{machines.NATIVE} ({elsewhere})" if machines.has(Target(cpu=_REFERENCE), target) else elsewhere


def _listed(shapes_by_op: dict[str, list[str]]) -> str:
    """Operations that have the same shapes share an entry."""
    ops = collections.defaultdict(list)
    for op, shapes in sorted(shapes_by_op.items()):
        ops[", ".join(shapes)].append(f"`{op}`")
    return "; ".join(f"{', '.join(names)} {shapes}" for shapes, names in ops.items())


def _tile_rows(arch: str) -> list[_TileRow]:
    """Types that have the same tiles share a row."""
    by_types: dict[tuple[str, str, str], dict[str, list[str]]] = collections.defaultdict(dict)
    for tile in library_for(Target(arch)).tiles.values():
        if not tile.derived:
            by_types[tile.isa, _verified(tile, arch), tile.types].setdefault(tile.op, []).append(_shape(tile))
    rows = collections.defaultdict(list)
    for (isa, verified, types), ops in sorted(by_types.items()):
        rows[isa, _listed(ops), verified].append(types)
    return [_TileRow((isa, ", ".join(types), tiles), way) for (isa, tiles, way), types in rows.items()]


def _loops(arch: str) -> Iterator[tuple[Tile, tuple[object, ...]]]:
    for whole in batches_of(Target(arch), _SETTINGS["loops_of"]):
        listed = tuple(tile for tile in whole.tiles if tile.instruction and not tile.derived)
        if not listed or machines.has(Target(cpu=_REFERENCE), whole.target):
            continue
        # The host's own triple would change the code from one machine to the next.
        target = least_target(Target(arch, triple=whole.target._facts["output_triple"]), listed[0].features)
        for tile, loop in final.inner_loops(Batch(target, listed)).items():
            assert loop, f"no loop of {tile.name} holds its instruction"
            estimate = loops.cycles(loop, target)
            cycles = f"{estimate[1]:.0f} on {estimate[0]}" if estimate else "no model"
            yield tile, (_shape(tile), f"`{tile.instruction}`", loop.multiplies, loop.loads, cycles)


def _loop_rows(arch: str) -> list[tuple[object, ...]]:
    """Types that have the same loop share a row."""
    rows = collections.defaultdict(list)
    for tile, cells in sorted(_loops(arch), key=lambda each: (each[0].isa, each[0].types)):
        rows[tile.isa, cells].append(tile.types)
    return [(isa, ", ".join(types), *cells) for (isa, cells), types in rows.items()]


def tiles_section() -> str:
    rows = {arch: _tile_rows(arch) for arch in architectures.names()}
    everywhere = set.intersection(*({row.cells for row in own} for own in rows.values()))
    tiles = _page().tiles(rows, sorted(everywhere))
    return str(
        tiles + _page().formats(library_for(Target(cpu=_REFERENCE)).operations["quantized"]["formats"])
    )


def loops_section() -> str:
    return str(_page().loops({arch: _loop_rows(arch) for arch in sorted(machines.described())}))


if __name__ == "__main__":
    write_whole(PAGE, tiles_section() + loops_section())
