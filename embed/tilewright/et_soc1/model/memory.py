"""The chip's memory, and the rules that follow from caches that are not coherent."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from tilewright.et_soc1.chip import LINE

from .ordering import Ordering
from .report import Breach

_SEVERAL = -1

Bytes = NDArray[np.uint8]


class Memory:
    """Regions of bytes, and who has used each line. Harts run in turn, so order proves nothing:
    a line that one hart writes may not be used by another, earlier or later."""

    def __init__(self, read_only: range) -> None:
        self._read_only = read_only
        self.regions: dict[int, Bytes] = {}
        self._reader: dict[int, int] = {}
        self._writer: dict[int, int] = {}
        self.tensor_stored: set[int] = set()

    def view(self, address: int, size: int) -> Bytes:
        for start, content in self.regions.items():
            if start <= address and address + size <= start + len(content):
                return content[address - start : address - start + size]
        raise Breach("memory fault", f"the {size} bytes at {address:#x} lie outside the data and the stack")

    def record(self, hart: int, lines: Iterable[int], writing: bool) -> None:
        for line in lines:
            if line in self.tensor_stored:
                raise Breach("cache lines", f"line {line:#x} is used again after a tensor store wrote it")
            if (writer := self._writer.get(line, hart)) != hart:
                raise Breach("cache lines", f"line {line:#x} is also written by hart {writer}")
            if writing:
                if line in self._read_only:
                    raise Breach("memory fault", f"line {line:#x} is written, and holds the program")
                if self._reader.get(line, hart) != hart:
                    raise Breach("cache lines", f"line {line:#x} is written here and read by another hart")
                self._writer[line] = hart
            elif self._reader.setdefault(line, hart) != hart:
                self._reader[line] = _SEVERAL


class Port:
    """One hart's way to memory. Every access passes the checks here."""

    def __init__(self, hart: int, memory: Memory) -> None:
        self._hart, self._memory = hart, memory
        self.ordering = Ordering()
        self.dirty: set[int] = set()  # the lines that it has written and that nobody else can see yet
        self.unfenced: set[int] = set()
        self._leaving: set[int] = set()

    def _record(self, lines: Sequence[int], writing: bool) -> None:
        self.ordering.access(lines, writing)
        self._memory.record(self._hart, lines, writing)

    def cached(self, address: int, size: int, writing: bool) -> Bytes:
        """The bytes of an ordinary or packed load or store, which stops at L1."""
        content = self._memory.view(address, size)
        lines = range(address // LINE * LINE, address + size, LINE)
        self._record(lines, writing)
        if writing:
            self.dirty.update(lines)
            self.unfenced.update(lines)
            self._leaving.difference_update(lines)
        return content

    def direct(
        self, address: int, stride: int, rows: int, size: int, writing: bool
    ) -> tuple[Bytes, list[int]]:
        """The rows of a tensor load or store, which passes L1 by, and the line that each lies in."""
        span = self._memory.view(address, stride * (rows - 1) + size)
        lines = [(address + row * stride) // LINE * LINE for row in range(rows)]
        self._record(lines, writing)
        refuse_dirty(
            f"a tensor {'store' if writing else 'load'} passes L1 by", self.dirty.intersection(lines)
        )
        if writing:
            self._memory.tensor_stored.update(lines)
        return np.ndarray((rows, size), np.uint8, span, strides=(stride, 1)), lines

    def evict(self, lines: list[int], past_the_shire: bool) -> None:
        self._record(lines, writing=False)
        for line in lines if past_the_shire else ():
            if line in self.unfenced:
                raise Breach("cache lines", f"line {line:#x} is evicted with no fence after its last store")
            self._leaving.add(line)

    def wait_for_evictions(self) -> None:
        self.dirty -= self._leaving
        self._leaving.clear()


def refuse_dirty(event: str, lines: set[int]) -> None:
    if lines:
        raise Breach("cache lines", f"{event} while line {min(lines):#x} is dirty: fence, evict and wait 6")
