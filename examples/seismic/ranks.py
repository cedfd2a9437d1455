"""The processes that share a mesh: those that `mpiexec` started, or this one alone."""

import os
import sys
from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from numpy.typing import NDArray

T = TypeVar("T")
# Where the launchers of MPICH and Open MPI say how many processes they started.
_LAUNCHED = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")


class Ranks:
    def __init__(self, communicator: Any = None) -> None:
        self._communicator = communicator
        self.rank: int = communicator.rank if communicator else 0
        self.size: int = communicator.size if communicator else 1
        self._requests: list[Any] = []

    @classmethod
    def launched(cls) -> "Ranks":
        try:
            from mpi4py import MPI

            ranks = cls(MPI.COMM_WORLD)
        except (ImportError, RuntimeError):  # the second: mpi4py is there, and no MPI library
            ranks = cls()
        if ranks.size == 1 and any(os.environ.get(name, "1") != "1" for name in _LAUNCHED):
            sys.exit('error: mpi4py is missing, or is not for this mpiexec; pip install ".[mpi]" brings both')
        return ranks

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        return list(self._communicator.allgather(value)) if self.size > 1 else [value]

    def start_exchange(self, messages: Iterable[tuple[int, NDArray[Any], NDArray[Any]]]) -> None:
        """Each message is another rank, what to send it, and where to receive from it."""
        for other, outgoing, incoming in messages:
            self._requests.append(self._communicator.Irecv(incoming, other))
            self._requests.append(self._communicator.Isend(outgoing, other))

    def poll(self) -> None:
        """Most MPI libraries move a large message only while they are being called."""
        self._requests = [request for request in self._requests if not request.Test()]

    def finish_exchange(self) -> None:
        while self._requests:
            self._requests.pop().Wait()

    def exit(self, status: int) -> NoReturn:
        """Ends the other ranks too, which would wait for this one for ever."""
        if self.size > 1:
            self._communicator.Abort(status)
        sys.exit(status)


ALONE = Ranks()
