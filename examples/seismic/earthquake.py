"""The command for LOH.1: its seismograms, their picture, and their misfit to a reference."""

import argparse
import os
import time
from pathlib import Path

import numpy as np

from tilewright.support import files

from . import command, loh1, plots, points, scheme, seismogram
from .ranks import Ranks
from .solver import ORDERS, Solver


def add_options(parser: argparse.ArgumentParser) -> None:
    add, positive = parser.add_argument, command.positive(float)
    add("--seismogram", type=Path, metavar="FILE", help="for the trace, if not seismogram.txt by the plots")
    add("--reference", type=Path, metavar="FILE", help="the published solution, or another run's seismogram")
    add("--order", type=int, choices=ORDERS, default=4, help="of convergence")
    add("--spacing", type=positive, default=1.0, help="of the mesh near the source and the receiver, in km")
    add("--deviation", type=positive, default=0.3, help="of the moment rate, in seconds")
    parser.set_defaults(runs=8, time=9.0)


def _destinations(arguments: argparse.Namespace) -> list[Path]:
    """Each run's file. A fault is found now, and not after minutes of work."""
    arguments.output.mkdir(parents=True, exist_ok=True)
    paths = [arguments.seismogram or arguments.output / "seismogram.txt"]
    paths += [arguments.output / f"run_{run}.txt" for run in range(1, arguments.runs)]
    places = [files.destination(path) for path in (*paths, arguments.output / "seismogram.png")]
    if places[0] in places[1:]:
        raise ValueError(f"{paths[0]}: another result has this name; choose another --seismogram")
    if arguments.reference and files.destination(arguments.reference) in places:
        raise ValueError(f"{arguments.reference}: a result would replace this reference; move it first")
    for place in places[files.is_stream(paths[0]) :]:
        if place.is_dir() or not os.access(place.parent, os.W_OK):
            raise ValueError(f"{place}: cannot be written; name a file in a folder that exists")
    return paths


def run(arguments: argparse.Namespace, ranks: Ranks) -> None:
    order, runs, is_writer = arguments.order, arguments.runs, ranks.rank == 0
    paths, reference = [], None
    if is_writer:
        paths = _destinations(arguments)
        if arguments.reference:
            reference = seismogram.read_reference(arguments.reference, arguments.time, arguments.deviation)

    mesh = loh1.mesh(arguments.spacing, ranks)
    solver = Solver(mesh, loh1.medium, order, runs, dtype=arguments.dtype, threads=arguments.threads)
    steps = solver.steps_for(arguments.time)
    times = np.linspace(0, arguments.time, steps + 1)
    title = f"LOH.1 at order {order}: {mesh.total_elements} elements, {runs} fused runs in {arguments.dtype}"
    print(f"{title}, {steps} steps, {ranks.size} rank(s) of {arguments.threads} thread(s)", flush=True)
    with command.progress_bar(ranks, "LOH.1") as bar:
        bar.total, start = steps, time.perf_counter()
        sources = loh1.sources(runs, arguments.deviation)
        (velocities,) = points.record(solver, sources, [loh1.RECEIVER], times, bar.update)
        seconds = time.perf_counter() - start
    speed = scheme.flops(order) * mesh.total_elements * steps * runs / seconds / 1e9
    print(f"the steps took {seconds:.1f} s, at {speed:.1f} non-zero GFLOP/s")
    if not is_writer:
        return

    traces = loh1.TO_COMPONENTS @ velocities
    for run, path in enumerate(paths):
        seismogram.write(path, times, traces[..., run])
    print(f"wrote {paths[0]}" + (f", and the other runs in {arguments.output}" if runs > 1 else ""))
    expected = reference(times) if reference else None
    command.save({"seismogram.png": plots.seismograms(times, traces, expected, title)}, arguments.output)
    if expected is not None:
        print(f"relative L2 misfits up to t = {arguments.time:g} s:")
        for component, misfit in seismogram.misfits(traces[..., 0], expected).items():
            print(f"  {component:10} {100 * misfit:.3g}%")
