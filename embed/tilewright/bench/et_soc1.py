"""The ET-SoC-1's ladder: counts from the model, and the roofline bound that follows. Nothing is timed."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tilewright.et_soc1 import program
from tilewright.et_soc1.chip import LINE, MINIONS, MINIONS_IN_A_SHIRE
from tilewright.et_soc1.launch import Launch
from tilewright.et_soc1.tiles import ChipTile, every_tile
from tilewright.machine.target import Target
from tilewright.support.report import table

from . import figures

SIZE = 512
GIGAHERTZ = 0.65
FLOPS_A_CYCLE = 16
# An assumption: each of a shire's four cache banks hands one line a cycle to its 32 minions.
BYTES_A_CYCLE = 4 * LINE / MINIONS_IN_A_SHIRE
# GFLOP/s of hand-written f32 kernels on A0 silicon, from "zero to matmul with the ET-SoC-1", FOSDEM 2026.
PUBLISHED = {"scalar": 13.1, "packed 2x16": 1640, "packed 4x32": 2940, "tensor": 7050, "pipelined": 10250}
_MEASURED_TYPES = "f32f32f32"
_TITLE = f"ET-SoC-1, f32, {SIZE}×{SIZE}×{SIZE}. Our kernels were counted in a model, not run on silicon."


class Rung(NamedTuple):
    name: str
    types: str
    instructions_per_fma: float
    bytes_per_flop: float
    multiply_waits: int  # on one hart
    bound: float | None = None  # GFLOP/s, where the unit's rate is known
    published: float | None = None

    def row(self) -> list[object]:
        ratios = (f"{ratio:.3f}" for ratio in (self.instructions_per_fma, self.bytes_per_flop))
        bound = self.bound and round(self.bound)
        return [self.name, self.types, *ratios, self.multiply_waits, bound, self.published]


def count(tile: ChipTile) -> Rung:
    """Runs hart 0 of a launch on the whole chip. At this size, every hart's share is the same work."""
    launch = Launch(tile, (SIZE, SIZE, SIZE), accumulates=False, workers=tile.most_workers)
    elf = program.bare_metal(tile, program.link_dispatch(tile, accumulates=False).object, launch.workers)
    lhs, rhs = np.random.default_rng(0).integers(-9, 9, (2, SIZE, SIZE))
    result, counts = launch.simulate(elf, launch.images({"lhs": lhs, "rhs": rhs}), harts=[0])
    rows, columns = tile.shape[:2]
    is_right = np.array_equal(result[:rows, :columns], lhs[:rows] @ rhs[:, :columns])
    if not is_right or counts.flops * launch.workers != 2 * SIZE**3:
        raise RuntimeError(f"{tile.name} did not compute its share")
    # In a cycle, a minion issues one instruction, does one FMA and moves so many bytes, at best all at once.
    cycles = max(counts.instructions, counts.fmas, counts.bytes_moved / BYTES_A_CYCLE)
    name = tile.isa if tile.uses_unit or columns == 1 else f"{tile.isa} {rows}x{columns}"
    ratios = counts.instructions / counts.fmas, counts.bytes_moved / counts.flops
    rung = Rung(name, tile.types, *ratios, counts.multiply_waits)
    if tile.types != _MEASURED_TYPES:
        return rung
    return rung._replace(bound=MINIONS * GIGAHERTZ * counts.flops / cycles, published=PUBLISHED.get(name))


def _draw(rungs: list[Rung], roofline: Any, ladder: Any) -> None:
    intensities = np.geomspace(0.15, 16, 200)
    roof = MINIONS * GIGAHERTZ * np.minimum(FLOPS_A_CYCLE, BYTES_A_CYCLE * intensities)
    roofline.loglog(
        intensities, roof, color="gray", label=f"Peak, and {BYTES_A_CYCLE:g} bytes a cycle (assumed)"
    )
    roofline.set(xlabel="Flops per byte moved", ylabel="GFLOP/s")
    series = {
        "Bound for our kernel": ([rung.bound or np.nan for rung in rungs], "_", -0.2),
        "Published, hand-written": ([rung.published or np.nan for rung in rungs], "o", 0.2),
    }
    places = np.array([1 / rung.bytes_per_flop for rung in rungs])
    for label, (values, marker, shift) in series.items():
        roofline.plot(
            places, values, marker, markersize=16 if marker == "_" else 5, markeredgewidth=2, label=label
        )
        ladder.bar_label(ladder.bar(np.arange(len(rungs)) + shift, values, 0.4), fmt="%.0f", fontsize=7)
    for rung, place, height in zip(rungs, places, series["Published, hand-written"][0], strict=True):
        roofline.annotate(rung.name, (place, height), (10, -7), textcoords="offset points", fontsize=8)
    roofline.legend(loc="lower right")
    ladder.set_xticks(range(len(rungs)), [rung.name.replace(" ", "\n") for rung in rungs], fontsize=9)
    ladder.set_ylabel("GFLOP/s")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the f32 steps in a .svg or .png")


def run(arguments: argparse.Namespace) -> None:
    if arguments.plot:
        figures.check(arguments.plot)
    rungs = [count(tile) for tile in reversed(every_tile(Target("et_soc1")))]
    header = ["Step", "Types", "Instructions per FMA", "Bytes per flop", "Waits", "Bound", "Published"]
    print(table(header, (rung.row() for rung in rungs)))
    print("Counts are from a model. The bound and the published measurements are in GFLOP/s.")
    if arguments.plot:
        with figures.drawing(arguments.plot, _TITLE, 4.2) as figure:
            _draw([rung for rung in rungs if rung.bound], *figure.subplots(1, 2))
