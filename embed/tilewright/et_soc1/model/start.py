"""The state in which a program's harts begin."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tilewright.et_soc1.chip import MINIONS, STACK, STACKS_ADDRESS

RA, SP, A0, A1, A2 = 1, 2, 10, 11, 12  # registers, by their names in the calling convention


@dataclass(frozen=True)
class Start:
    stacks: range  # of all harts
    stack: Callable[[int], range]  # of one
    registers: Callable[[int], Mapping[int, int]]  # of one hart, by number. The others hold garbage
    data: Mapping[int, bytes]  # that the registers point to
    code_buffer: int | None = None  # where the vendor's runtime has loaded the program

    @property
    def under_firmware(self) -> bool:
        """Then harts are in user mode, with the vector unit and the scratchpad on."""
        return self.code_buffer is not None


def _own_stack(hart: int) -> range:
    return range(STACKS_ADDRESS + hart * STACK, STACKS_ADDRESS + (hart + 1) * STACK)


RESET = Start(range(STACKS_ADDRESS, _own_stack(2 * MINIONS).start), _own_stack, lambda hart: {}, {})
