"""Checks and times the tiles of one spec, and shows their inner loops."""

import itertools
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tilewright.library import Tile, library_for
from tilewright.machine.target import Target
from tilewright.support.errors import InputError
from tilewright.support.report import table
from tools import harness
from tools.engine.options import Options
from tools.engine.verdicts import FAILED, NOT_RUN, Verdict
from tools.errors import BuildError
from tools.gen import generate
from tools.harness import final, loops, machines
from tools.paths import shown
from tools.spec import repeats
from tools.spec.documents import Document
from tools.spec.machines import check_names
from tools.spec.model import Group
from tools.spec.specs import Catalog

from . import workshop

_HEADER = ["tile", "checked", "registers", "multiplies", "loads", "spills", "GOP/s", "of peak"]
_COMPILED = "compiled only"
_FIX_OR_ACCEPT = "To check only that the tiles compile, pass --compile-only"


def _estimated_share(loop: loops.Loop, tile: Tile, target: Target) -> str | None:
    """An emulator's speed says nothing of a chip's: llvm-mca compares the loop with its multiplies alone."""
    alone = loop.with_only(tile.instruction or "")
    with suppress(machines.Unavailable):
        if (whole := loops.cycles(loop, target)) and (least := loops.cycles(alone, target)):
            return f"~{least[1] / whole[1]:.0%} on {whole[0]}"
    return None


def _judge(batch: harness.Batch, compile_only: bool) -> dict[str, Verdict]:
    if not compile_only:
        return batch.judge()
    found = batch.judge(lambda each: each.linked.object)
    return {name: Verdict(_COMPILED) if each.passed else each for name, each in found.items()}


def _way(verdict: Verdict) -> str:
    return verdict.how if verdict.passed else verdict.how.upper()


def _complaint(verdict: Verdict) -> str:
    return f"{_way(verdict)}: {verdict.cause}" + (f". {_FIX_OR_ACCEPT}" if verdict.how == NOT_RUN else "")


def _inner_loop(batch: harness.Batch, tile: Tile) -> loops.Loop | None:
    """None too if the tile does not link, which its verdict has said."""
    # The loop that is shown is that of the first format, so the others need no second compile.
    first = replace(tile, formats=tile.formats[:1])
    with suppress(harness.Failure, InputError):
        return final.inner_loops(batch.only([first])).get(first)
    return None


def _rows(batch: harness.Batch, found: Mapping[str, Verdict], assembly: bool) -> list[list[object]]:
    listed = [tile for tile in batch.tiles if not tile.derived]
    native = [tile for tile in listed if found[tile.name].how == machines.NATIVE]
    speeds = batch.operation.measure(native) if native else {}
    rows: list[list[object]] = []
    for tile in listed:
        verdict, loop, rate, share = found[tile.name], _inner_loop(batch, tile), None, None
        if speed := speeds.get(tile):
            rate, share = speed.rate, speed.share
        elif loop and verdict.how != FAILED:
            share = _estimated_share(loop, tile, batch.target)
        counts = (loop.multiplies, loop.loads, loop.spills) if loop else (None, None, None)
        rows.append([tile.name, _way(verdict), tile.registers, *counts, rate, share])
        if loop and assembly:
            print(f"{tile.name}, inner loop:", *loop.instructions, sep="\n    ", end="\n\n")
    return rows


def _check_library(
    baseline: Target, groups: list[Group], assembly: bool, compile_only: bool
) -> list[Verdict]:
    # Not by their names, which other specs can change.
    own = (tile for group in groups for source in generate.tile_sources(group) for tile in source.tiles)
    planned = {(tile.op, tile.isa.name, tile.product.name, tile.shape) for tile in own}
    every_tile = library_for(baseline).tiles.values()
    tiles = [tile for tile in every_tile if (tile.op, tile.isa, tile.types, tile.shape) in planned]
    rows: list[list[object]] = []
    found: dict[str, Verdict] = {}
    products = dict.fromkeys(tile.types for tile in tiles)
    for whole, types in itertools.product(harness.batches_of(baseline), products):
        if chosen := [tile for tile in whole.tiles if tile.types == types and tile in tiles]:
            found |= _judge(batch := whole.only(chosen), compile_only)
            rows += _rows(batch, found, assembly)
    print(f"{baseline.library_name}: {len(tiles)} tiles, with those derived from these")
    complaints = dict.fromkeys(_complaint(each) for each in found.values() if not each.passed)
    print(table(_HEADER, rows), *complaints, sep="\n")
    return list(found.values())


def run(file: Path, given: Mapping[str, str], *, assembly: bool, compile_only: bool) -> bool:
    """Whether every tile ran and passed, or with `compile_only`, compiled."""
    if not file.is_file():
        raise BuildError(f"{file}: no such file")
    options = Options(given)
    catalog = Catalog([*options.specs, file.resolve()])
    machines.use(catalog)
    specs = [spec for spec in catalog.specs if spec.path == file.resolve()]
    if not specs:
        raise BuildError(f"{file}: lists no tiles; name a spec")
    by_arch: dict[str, list[Document]] = {}
    for spec in specs:
        by_arch.setdefault(catalog.arch_of(spec) or options.architectures[0], []).append(spec)
    # Reports a misspelt name with its line, before it would reach the build as an option.
    groups = {arch: catalog.groups(arch, its_specs) for arch, its_specs in by_arch.items()}
    sys.stderr.writelines(f"{note}\n" for note in repeats.notes(catalog, groups, specs))
    # If any can run, those that cannot are reported beside them.
    if not compile_only and catalog.machines.keys().isdisjoint(groups):
        arch = next(iter(groups))
        missing = shown(catalog.arch_file(arch).with_name("machine.yaml"))
        raise BuildError(f"{missing}: no such file, so nothing says how to run {arch}. {_FIX_OR_ACCEPT}")
    libraries = {name: (arch, abi) for arch in groups for abi, name in catalog.libraries(arch).items()}
    isas = ",".join(spec.value["isa"] for spec in specs)
    types = ",".join(types for spec in specs for types in spec.value["types"])
    workshop.use_build(given, file.resolve(), libraries, isas=isas, types=types)
    baselines = [Target(arch, abi=abi) for arch, abi in libraries.values()]
    found: list[Verdict] = []
    for baseline in baselines:
        for path in catalog.machine_files(baseline.arch):
            check_names(path, baseline._facts)
        found += _check_library(baseline, groups[baseline.arch], assembly, compile_only)
    if not found:
        raise BuildError(f"{file}: none of its tiles is in a library, so nothing was checked")
    return all(each.passed for each in found)
