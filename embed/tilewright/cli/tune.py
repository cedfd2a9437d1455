"""`tilewright tune`: measures blocks and tiles on this machine, and writes the tuning file."""

import argparse
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from tilewright.library import library_for
from tilewright.machine.cores import host_core
from tilewright.machine.target import Target
from tilewright.ops import tuning
from tilewright.ops.dense import cases, search
from tilewright.ops.operation import Sizes
from tilewright.ops.quantized import cases as quantized_cases
from tilewright.ops.quantized.explanation import named
from tilewright.ops.quantized.formats import Format
from tilewright.ops.quantized.search import QuantizedSearch
from tilewright.ops.search import Search
from tilewright.support import files
from tilewright.support.errors import InputError
from tilewright.support.report import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    cases.add_arguments(parser, ["classic", "bert"], quantized_cases.suite().layers)
    parser.epilog = (
        "For quantised weights, --types is as in s8:FORMAT, and the default groups are the Llamas."
    )
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="(default: the tuning file that tw.matmul reads)"
    )


def _chosen(arguments: argparse.Namespace) -> tuple[list[cases.Case], dict[cases.Case, tuple[Format, str]]]:
    """The dense products, and the quantised ones with their format and activations."""
    library = library_for(Target.host())
    kinds = {types: named(types.strip().lower(), library) for types in arguments.types or ()}
    quantized = {x: kind for kind in kinds.values() if kind for x in quantized_cases.chosen(arguments, *kind)}
    if not quantized and (models := quantized_cases.suite().layers.keys() & (arguments.group or ())):
        raise InputError(f"--group {min(models)} is for quantised weights; give --types s8:FORMAT")
    others = argparse.Namespace(**vars(arguments) | {"types": [types for types in kinds if not kinds[types]]})
    return cases.chosen(others) if others.types or not quantized else [], quantized


def run(arguments: argparse.Namespace) -> None:
    path, (dense, quantized), core = (
        arguments.output or tuning.default_path(),
        _chosen(arguments),
        host_core(),
    )
    blocks, choices, regime_rows, rows = {}, {}, [], []
    # A file is tried before the wait, and keeps each result at once. A stream gets them all at the end.
    is_stream = files.is_stream(path)
    if not is_stream:
        tuning.update(path, {}, {})
    regimes = search.by_regime(dense, core)
    for regime, members in tqdm(regimes.items(), unit="regime", leave=False, disable=None):
        blocks[regime], gain = search.blocks_for(regime, members, core, arguments.seconds)
        regime_rows.append([regime, len(members), *map(str, blocks[regime].values()), gain])
    for case in (progress := tqdm([*dense, *quantized], unit="shape", leave=False, disable=None)):
        progress.set_description(f"{case.types} {case}")
        each: Search = (
            QuantizedSearch(Sizes(case.m, case.n, case.k), *quantized[case], core, arguments.seconds)
            if case in quantized
            else search.DenseSearch(case, tuning.with_blocks(core, blocks), arguments.seconds)
        )
        choice, seconds, default_seconds = each.run(replace(each.planner, core=core))
        choices[each.key] = choice
        if not is_stream:
            tuning.update(path, blocks, choices)
        block = f"{min(choice.kc, case.k)}x{min(choice.nc, case.n)}"
        speed, gain = case.operations / seconds / 1e9, default_seconds / seconds
        label = f"{case} {case.types}" if case in quantized else str(case)
        rows.append([label, choice.kernel.tile.name, choice.strategy, block, speed, gain])
    if is_stream:
        tuning.update(path, blocks, choices)
    if regime_rows:
        print(table(["regime", "shapes", *tuning.BLOCK_LIMITS, "to the default"], regime_rows), end="\n\n")
    print(table(["shape", "tile", "strategy", "KCxNC", "GFLOP/s", "to the default"], rows))
    print(f"\nwrote {path}")
