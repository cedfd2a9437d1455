"""The solver: sets up each element's matrices in NumPy, and steps in native code."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import ceil, factorial, prod
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilewright.runtime.native import aligned_copy

from . import elastic, native
from .basis import modes
from .mesh import Mesh

ORDERS = range(2, 7)
_COURANT = 0.5
_NUMBERS_PER_CHUNK = 200_000  # of the state: about a millisecond's work, which hides a call from Python


class Solver:
    """Advances `state[element, quantity, mode, run]`, which starts at rest.

    The runs share the mesh, the material and the step.
    """

    def __init__(
        self,
        mesh: Mesh,
        medium: elastic.Medium,
        order: int,
        runs: int,
        *,
        dtype: DTypeLike = "float32",
        threads: int = 1,
        compiler: Callable[[int, int, np.dtype[Any]], native.Passes] = native.compile_passes,
    ) -> None:
        if order not in ORDERS:
            raise ValueError(f"the order must be from {ORDERS[0]} to {ORDERS[-1]}, not {order}")
        self.mesh, self.order, dtype = mesh, order, np.dtype(dtype)
        material = medium(mesh.centres)
        crossing = np.min(mesh.insphere_diameters / material.p_speed[: len(mesh)])
        self.longest_step = _COURANT * float(min(mesh.ranks.gather(crossing))) / (2 * order - 1)

        tensor = (9, modes(order), runs)
        own_flux, neighbour_flux = elastic.flux_solvers(mesh, material)
        reals = {
            "state": np.broadcast_to(0.0, (len(mesh), *tensor)),
            "integral": np.broadcast_to(0.0, (len(mesh.centres), *tensor)),
            "star": elastic.star_matrices(mesh, material)[..., elastic.STAR_PATTERN],
            "own_flux": own_flux,
            "neighbour_flux": neighbour_flux,
            "taylor": np.zeros((order, 9)),
        }
        # Each starts on a cache line, so that no vector straddles two.
        self._arrays = {name: aligned_copy(values, dtype) for name, values in reals.items()}
        self._arrays["neighbours"] = np.array(mesh.neighbours, np.int64, order="C")
        self._arrays["contacts"] = np.array(mesh.contacts, np.int64, order="C")
        self._scratch = [
            {name: aligned_copy(np.zeros(tensor), dtype) for name in native.SCRATCH} for _ in range(threads)
        ]
        self._pointers = [
            [(self._arrays | scratch)[name].ctypes.data for name in native.POINTERS]
            for scratch in self._scratch
        ]
        self._chunk = ceil(_NUMBERS_PER_CHUNK / prod(tensor))
        self._helpers = ThreadPoolExecutor(threads)
        self._passes = compiler(order, runs, dtype)

    @property
    def state(self) -> NDArray[Any]:
        return self._arrays["state"]

    def steps_for(self, duration: float) -> int:
        """The fewest equal steps that are stable."""
        return ceil(duration / self.longest_step)

    def step(self, length: float) -> None:
        """The border goes first, so that its integrals travel while the inner elements are updated."""
        self._arrays["taylor"][...] = [[length**n / factorial(n)] for n in range(1, self.order + 1)]
        mesh, integral = self.mesh, self._arrays["integral"]
        self._sweep(self._passes.local, 0, mesh.first_inner)
        mesh.ranks.start_exchange(
            (halo.rank, integral[halo.sent], integral[halo.ghosts]) for halo in mesh.halos
        )
        self._sweep(self._passes.local, mesh.first_inner, len(mesh))
        self._sweep(self._passes.neighbour, mesh.first_inner, len(mesh))
        mesh.ranks.finish_exchange()
        self._sweep(self._passes.neighbour, 0, mesh.first_inner)

    def _sweep(self, update: Callable[..., None], start: int, stop: int) -> None:
        """Each thread takes chunks of the elements until none is left. Only this one calls MPI."""
        firsts = range(start, stop, self._chunk)
        threads = self._pointers[: max(1, len(firsts))]
        chunks: SimpleQueue[int | None] = SimpleQueue()
        for first in (*firsts, *[None] * len(threads)):
            chunks.put(first)

        def work(pointers: list[int], between: Callable[[], None] = lambda: None) -> None:
            for first in iter(chunks.get, None):
                update(*pointers, first, min(first + self._chunk, stop))
                between()

        helping = self._helpers.map(work, threads[1:])
        work(threads[0], self.mesh.ranks.poll)
        list(helping)
