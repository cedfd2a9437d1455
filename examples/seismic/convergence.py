"""The command for plane waves: errors at several orders and resolutions, and their pictures."""

import argparse
import time
from math import log

import numpy as np

from . import command, plane_wave, plots, scheme
from .box import periodic_cube
from .ranks import Ranks
from .solver import ORDERS, Solver


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--orders", type=int, nargs="+", choices=ORDERS, default=list(ORDERS), help="of convergence")
    add("--cells", type=int, nargs="+", default=[4, 8], help="along each axis of the cube")
    add("--shuffle", action="store_true", help="number each element's vertices at random")
    parser.set_defaults(runs=16, time=0.1)


def run(arguments: argparse.Namespace, ranks: Ranks) -> None:
    meshes = {
        cells: periodic_cube(cells, shuffle=arguments.shuffle, ranks=ranks)
        for cells in sorted(set(arguments.cells))
    }
    arguments.output.mkdir(parents=True, exist_ok=True)
    runs = arguments.runs
    errors: dict[int, dict[int, float]] = {}
    print("order  cells  steps   L2 error   rate  non-zero GFLOP/s")
    for order in sorted(set(arguments.orders)):
        found = errors[order] = {}
        for cells, mesh in meshes.items():
            with command.progress_bar(ranks, f"order {order}, {mesh.total_elements} elements") as bar:
                solver = Solver(
                    mesh, plane_wave.medium, order, runs, dtype=arguments.dtype, threads=arguments.threads
                )
                solver.state[...] = plane_wave.initial_state(mesh, order, np.arange(runs) / runs)
                bar.total = steps = solver.steps_for(arguments.time)
                start = time.perf_counter()
                for _ in range(steps):
                    solver.step(arguments.time / steps)
                    bar.update()
                seconds = time.perf_counter() - start
            error = plane_wave.error(mesh, order, solver.state[..., 0], arguments.time)
            coarser = max(found, default=None)
            rate = f"{log(found[coarser] / error) / log(cells / coarser):.2f}" if coarser else ""
            found[cells] = error
            speed = scheme.flops(order) * mesh.total_elements * steps * runs / seconds / 1e9
            print(f"{order:5}  {cells:5}  {steps:5}  {error:.3e}  {rate:>5}  {speed:16.1f}", flush=True)
    field = plots.wave_field(mesh, order, solver.state[..., 0], arguments.time)
    if ranks.rank == 0:
        command.save(
            {"convergence.png": plots.convergence(errors), "wave_field.png": field}, arguments.output
        )
