"""Point sources and receivers. Each acts on the one element that holds it, on that element's rank."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm

from . import basis
from .basis import Array
from .elastic import STRESSES, VELOCITIES
from .mesh import Mesh
from .solver import Solver


class Source(NamedTuple):
    position: Sequence[float]
    moment: Sequence[float]  # the tensor's xx, yy, zz, xy, yz and xz
    deviation: float  # in time, of the moment rate


def moment_rate(deviation: float) -> Any:
    """A Gaussian of unit area, late enough to start from rest."""
    return norm(6 * deviation, deviation)


def _locate(mesh: Mesh, order: int, position: Sequence[float]) -> tuple[int, Array] | None:
    """The element that holds a point, and its basis there, unless the element is another rank's."""
    reference, inside = mesh.reference(np.array([position]), slice(None))
    holders = [number for numbers in mesh.ranks.gather(mesh.numbers[inside]) for number in numbers]
    if not holders:
        raise ValueError(f"the point {tuple(position)} is outside the mesh")
    # A point on a face has several holders. The choice must not depend on the number of ranks.
    for element in np.flatnonzero(mesh.numbers == min(holders)):
        return int(element), basis.evaluate(order, reference[[element]])[0]
    return None


class _Sources:
    """One source for each fused run, released over steps that begin at the evenly spaced `times`."""

    def __init__(self, solver: Solver, sources: Sequence[Source], times: Array) -> None:
        self._releases: list[tuple[NDArray[Any], Array, Array]] = []
        for run, source in zip(range(solver.state.shape[-1]), sources, strict=True):
            if found := _locate(solver.mesh, solver.order, source.position):
                element, values = found
                delta = values / (basis.masses(solver.order) * solver.mesh.determinants[element])
                # A step begins with the moment of half a step on either side, or the waves would be late.
                shares = np.diff(moment_rate(source.deviation).cdf((times[:-1] + times[1:]) / 2), prepend=0)
                stresses = solver.state[element, STRESSES, :, run]
                self._releases.append((stresses, np.outer(source.moment, delta), shares))

    def release(self, step: int) -> None:
        for stresses, drop, shares in self._releases:
            stresses -= shares[step] * drop


def record(
    solver: Solver,
    sources: Sequence[Source],
    receivers: Sequence[Sequence[float]],
    times: Array,
    progress: Callable[[], object] = lambda: None,
) -> Array:
    """Runs from rest through `times`, and gives every rank the velocities [receiver, time, axis, run]."""
    releases = _Sources(solver, sources, times)
    places = [_locate(solver.mesh, solver.order, position) for position in receivers]
    velocities = np.zeros((len(receivers), len(times), 3, len(sources)))
    for step in range(len(times) - 1):
        releases.release(step)
        solver.step(times[1] - times[0])
        for trace, place in zip(velocities, places, strict=True):
            if place:
                element, values = place
                trace[step + 1] = values @ solver.state[element, VELOCITIES]
        progress()
    # Only one rank's term is not zero.
    return np.asarray(sum(solver.mesh.ranks.gather(velocities)))
