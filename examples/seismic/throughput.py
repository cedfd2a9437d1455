"""The solver's speed for each simulation: fused, alone, and as plain C loops."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from tqdm import tqdm

from tilewright.support.report import table
from tilewright.support.timing import take_turns

from . import native, plain, plane_wave, scheme
from .box import periodic_cube
from .mesh import Mesh
from .solver import Solver


def _speeds(mesh: Mesh, order: int, runs: int, dtype: str) -> dict[str, float]:
    """Thousands of element updates a second, summed over the runs."""
    initial = plane_wave.initial_state(mesh, order, np.arange(runs) / runs)
    solvers = {
        f"{language}{kind}": Solver(mesh, plane_wave.medium, order, count, dtype=dtype, compiler=compiler)
        for language, compiler in (("", native.compile_passes), ("C ", plain.compile_passes))
        for kind, count in (("fused", runs), ("unfused", 1))
    }
    calls = {name: partial(solver.step, solver.longest_step) for name, solver in solvers.items()}
    for name, solver in solvers.items():
        solver.state[...] = initial[..., : solver.state.shape[-1]]
        calls[name]()
        expected = solvers["fused"].state[..., : solver.state.shape[-1]]
        np.testing.assert_allclose(solver.state, expected, rtol=0, atol=1e-4, equal_nan=False)
    return {
        name: len(mesh) * solvers[name].state.shape[-1] / seconds / 1e3
        for name, seconds in take_turns(calls, seconds=0.25).items()
    }


def report(orders: Iterable[int], cells: int, runs: int, dtype: str) -> None:
    mesh = periodic_cube(cells, shuffle=True)
    print(f"Thousands of element updates a second, over all runs: {len(mesh)} elements, {dtype}, one thread")
    print(
        f"Fused means {runs} runs. C is the same scheme as plain loops, built with {' '.join(plain.FLAGS)}."
    )
    rows = []
    for order in tqdm(orders, unit="order", leave=False, disable=None):
        fused, unfused, *in_c = speeds = _speeds(mesh, order, runs, dtype).values()
        ratios = fused / unfused, fused / max(in_c)
        rows.append((order, *map(round, speeds), *ratios, fused * scheme.flops(order) / 1e6))
    header = ["order", "fused", "unfused", "C fused", "C unfused", "fused/unfused", "fused/best C", "GFLOP/s"]
    print(table(header, rows))
