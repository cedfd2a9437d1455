"""tw.matmul against the installed peers."""

import argparse
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import threadpoolctl
from tqdm import tqdm

from tilewright.compiler import outputs
from tilewright.machine import host
from tilewright.machine.target import Target
from tilewright.ops.dense import cases, tile_speed
from tilewright.ops.dense.cases import Case
from tilewright.ops.dense.packed_rhs import pack_rhs
from tilewright.ops.matmul_call import matmul
from tilewright.runtime import native_loops
from tilewright.support.files import write_whole
from tilewright.support.report import table, text
from tilewright.support.timing import take_turns

from . import chart, compiled_calls, figures, instructions, layers, options, peers, summary
from .contest import require_right
from .summary import FUSED, IN_F32, MEMORY, OURS, PEAK, UNPACKED, Result
from .work import STREAMS, Peer, Sample, Way, Work, copy, empty

Peers = Mapping[str, Peer]
_LEGEND = (
    "* is inexact, and (brackets) mark a fallback, at under half of NumPy's speed in f32. Neither counts."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    cases.add_arguments(parser, [])
    parser.set_defaults(seconds=0.15)
    add("--peer", action="append", help="only these peers")
    options.add_threads(parser)
    options.add_json(parser)
    add("--chart", type=Path, metavar="FILE", help="draw them: .svg or .png; needs the `plot` extra")


class _Entry(NamedTuple):
    name: str
    way: Way
    # In one call.
    operations: int
    is_right: bool = True


class _Race:
    """Contenders that take turns at one piece of work."""

    def __init__(self, work: Work, repeats: int = 1) -> None:
        self.work, self._operations = work, repeats * work.case.operations
        self.entries: list[_Entry] = []

    def enter(self, name: str, ways: Iterable[Way], agrees: Callable[[Way], bool]) -> None:
        for way in ways:
            is_right = agrees(way)
            if name in summary.OUR_WAYS:
                require_right(is_right, OURS, f"{self.work.case} {self.work.case.types}")
            self.entries.append(_Entry(name, way, self._operations, is_right))

    def gauge(self, name: str, way: Way, operations: int = 0) -> None:
        self.entries.append(_Entry(name, way, operations or self._operations))

    def run(self, seconds: float) -> tuple[dict[str, float], dict[str, float]]:
        """The speed of each contender's best way: among the right ones, and among the wrong."""
        entries = dict(enumerate(self.entries))
        times = take_turns(
            {number: each.way for number, each in entries.items()},
            seconds=seconds * len({each.name for each in self.entries}) / len(entries),
            threaded=self.work.threads > 1,
            gauges=[number for number, each in entries.items() if each.name in summary.GAUGES],
        )
        right: dict[str, float] = {}
        wrong: dict[str, float] = {}
        for number, each in entries.items():
            speeds = right if each.is_right else wrong
            speeds[each.name] = max(speeds.get(each.name, 0), each.operations / times[number] / 1e9)
        return right, wrong


def _enter_products(race: _Race, others: Peers) -> None:
    case, a, b, out, threads = race.work
    agrees, rhs = Sample(race.work).agrees, pack_rhs(b, lhs_dtype=a.dtype) if case.prepacked else b
    race.enter(OURS, [lambda: matmul(a, rhs, out=out, threads=threads)], agrees)
    if case.prepacked:
        race.enter(UNPACKED, [lambda: matmul(a, b, out=out, threads=threads)], agrees)
    if case.group == "classic":
        bias = np.ones(case.n, out.dtype)
        fused = [lambda: matmul(a, rhs, out=out, bias=bias, clamp=(0, 6), threads=threads)]
        race.enter(FUSED, fused, lambda way: agrees(way, lambda sums: np.clip(sums + 1, 0, 6)))
    for name, peer in others.items():
        race.enter(name, peer(race.work), agrees)


def _enter_layers(race: _Race, others: Peers) -> None:
    layer = layers.Layer(race.work)
    race.enter(OURS, layers.ours(layer), layer.agrees)
    for name, peer in layers.PEERS.items():
        if name in others:
            race.enter(name, peer(layer), layer.agrees)


def _add_gauges(race: _Race) -> None:
    case, a, b, out, threads = race.work
    if not case.is_blas:
        threadpoolctl.threadpool_limits(threads, "blas")
        floats = (copy(np.ones(each.shape, np.float32)) for each in (a, b, out))
        race.gauge(IN_F32, functools.partial(np.matmul, *floats))
    if threads > 1:
        return
    for streams in () if case.compute_bound else STREAMS:
        race.gauge(MEMORY, native_loops.reader(a.nbytes + b.nbytes + out.nbytes, streams))
    if peak := tile_speed.peak(tile_speed.fastest_tiles(case.types)):
        race.gauge(PEAK, *peak)


def _natively(work: Work, others: Peers, seconds: float) -> dict[str, float]:
    if not others or work.threads > 1 or not compiled_calls.suits(work.case):
        return {}
    race, agrees = _Race(work, compiled_calls.repeats(work.case)), Sample(work).agrees
    for name, contender in {OURS: compiled_calls.ours, **others}.items():
        race.enter(name, contender(work), agrees)
    return race.run(seconds)[0]


def measure(case: Case, from_python: Peers, native: Peers, threads: int, seconds: float) -> Result:
    race = _Race(Work(case, *case.arrays(empty), threads))
    (_enter_layers if case.requantized else _enter_products)(race, from_python)
    _add_gauges(race)
    return Result(case, *race.run(seconds), _natively(race.work, native, seconds))


def _chosen_peers(names: list[str] | None) -> list[Peers]:
    """Those to call from Python, and those to call natively."""
    unheld = instructions.hold_peers()
    both = peers.installed(), compiled_calls.installed()
    known = dict.fromkeys(name for found in both for name in found if name not in unheld)
    if unheld:
        print(f"{' and '.join(unheld)} are left out, as nothing holds them to AVX2.")
    chosen = options.chosen_peers(names, known)
    return [{name: peer for name, peer in found.items() if name in chosen} for found in both]


def _cell(result: Result, name: str) -> str | None:
    """A peer's exact speed, and its inexact one if that is higher."""
    exact, inexact = result.speeds.get(name, 0), result.inexact.get(name, 0)
    marked = ((exact, ""), (inexact if inexact > exact else 0, "*"))
    forms = ((speed, "({}{})" if result.is_fallback(speed) else "{}{}", mark) for speed, mark in marked)
    return " ".join(form.format(text(speed), mark) for speed, form, mark in forms if speed) or None


def _tables(results: Sequence[Result], from_python: Peers, native: Peers) -> Iterator[str]:
    extras = [name for name in (UNPACKED, MEMORY, PEAK) if any(name in each.speeds for each in results)]
    rows = [
        [
            *_label(each.case),
            each.speeds[OURS],
            *(_cell(each, name) for name in from_python),
            *map(each.speeds.get, extras),
            each.ratio(),
        ]
        for each in results
    ]
    yield table(["from Python", "types", OURS, *from_python, *extras, "ratio"], rows)
    if not all(each.case.is_blas for each in results):
        yield _LEGEND
    if compiled := [each for each in results if each.native]:
        rows = [
            [*_label(each.case), *map(each.native.get, [OURS, *native]), each.native_ratio()]
            for each in compiled
        ]
        yield table(["natively", "types", OURS, *native, "ratio"], rows)
    yield table(["from Python, to the best peer", *summary.HEADER], summary.rows(results))
    if compiled:
        yield table(["natively, to the best peer", *summary.HEADER], summary.native_rows(compiled))


def _label(case: Case) -> tuple[str, str]:
    return f"{case.group} {case}", case.types


def run(arguments: argparse.Namespace) -> None:
    threads, (from_python, native) = options.threads(arguments), _chosen_peers(arguments.peer)
    if arguments.json:
        outputs.check_place(arguments.json)
    if arguments.chart:
        figures.check(arguments.chart)
    chosen = tqdm(cases.chosen(arguments), unit="shape", leave=False, disable=None)
    results = [measure(case, from_python, native, threads, arguments.seconds) for case in chosen]
    print(f"GFLOP/s or GOP/s on {host.cpu_name()}, for {Target.host().cpu}, on {threads} thread(s)\n")
    print(*_tables(results, from_python, native), sep="\n\n")
    if arguments.json:
        report = {"cpu": host.cpu_name(), "threads": threads, "results": [asdict(each) for each in results]}
        write_whole(arguments.json, json.dumps(report, indent=1))
    if arguments.chart:
        chart.draw(results, f"{host.cpu_name()}, {threads} thread(s)", arguments.chart)
