"""The 256-bit f registers, and the scalar and packed instructions on them."""

from collections.abc import Sequence

import numpy as np

from .arithmetic import Bits, add_to_nearest, widen
from .decode import Instruction
from .erratum import Write
from .memory import Port
from .report import Counts

# By a mask: whether each lane takes part, and the first lane and the length of each access to memory.
_LANES = [np.array([mask >> lane & 1 for lane in range(8)], bool) for mask in range(256)]
_ACCESSES = [[(0, 8)] if lanes.all() else [(lane, 1) for lane in range(8) if lanes[lane]] for lanes in _LANES]
_SCALAR = ("flw", "fsw", "fmv.w.x", "fmadd.s")  # they use lane 0, and zero the others of their result
_GARBAGE = 0x7FBA_DBAD  # a NaN, so that a sum which nobody has cleared shows


class VectorUnit:
    def __init__(self, port: Port, counts: Counts) -> None:
        self._port, self._counts = port, counts
        self.registers = np.full((32, 8), _GARBAGE, np.uint32)
        self.m0 = 0

    def _mask(self, name: str) -> int:
        return self.m0 if name.endswith(".ps") else 1 if name in _SCALAR else 0xFF

    def move(self, instruction: Instruction, rs1: int) -> None:
        """A load, a store or a broadcast, given the value of its integer register."""
        mask, address = self._mask(instruction.name), rs1 + instruction.offset
        register = self.registers[instruction.rd if instruction.writes else instruction.rs2]
        if instruction.writes is Write.MOVE:
            register[_LANES[mask]] = rs1 & 0xFFFF_FFFF
        elif instruction.name == "fbc.ps" and mask:
            register[_LANES[mask]] = self._words(address, 1, writing=False)
        elif instruction.writes:
            for lane, count in _ACCESSES[mask]:
                register[lane : lane + count] = self._words(address + 4 * lane, count, writing=False)
        else:
            for lane, count in _ACCESSES[mask]:
                self._words(address + 4 * lane, count, writing=True)[:] = register[lane : lane + count]
        if instruction.writes and instruction.name in _SCALAR:
            register[1:] = 0

    def multiply_add(self, group: Sequence[Instruction]) -> None:
        """Several at once, of which none needs another's result."""
        name, results = group[0].name, [each.rd for each in group]
        mask = self._mask(name)
        a, b, c = widen(self.registers.take([each.reads for each in group], axis=0).swapaxes(0, 1))
        others = 0 if name in _SCALAR else self.registers.take(results, axis=0)
        self.registers[results] = np.where(_LANES[mask], add_to_nearest(a * b, c), others)
        self._counts.fmas += len(group)
        self._counts.flops += 2 * len(group) * mask.bit_count()

    def _words(self, address: int, count: int, writing: bool) -> Bits:
        self._counts.bytes_moved += 4 * count
        return self._port.cached(address, 4 * count, writing).view(np.uint32)
