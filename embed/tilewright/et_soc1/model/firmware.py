"""Starts a program as the vendor's runtime and firmware do. Their own code does not run."""

import struct
from collections.abc import Mapping

from tilewright.et_soc1.chip import LINE, MINIONS, MINIONS_IN_A_SHIRE, SHIRES, checked_shires
from tilewright.support.errors import InputError

from .machine import INSTRUCTION_LIMIT, Machine
from .start import A0, A1, A2, RA, SP, Start

_HARTS_IN_A_SHIRE = 2 * MINIONS_IN_A_SHIRE
_MOST_ARGUMENT_BYTES = 128
# Hart 0 has the highest stack. The firmware keeps a frame of its own at the top of each.
_STACKS_END, _STACK, _FRAME = 0x80_0580_0000, 4160, 32
_FIRST_BUFFER = 0x80_0580_1000  # of the memory that the runtime hands out
# A kernel cannot count on these two addresses.
_ENVIRONMENT, _ARGUMENTS = 0x9000_0040, 0x80_0400_0040
_ABI_VERSION, _MEGAHERTZ = (0, 1, 0), 650


def _stack(hart: int) -> range:
    return range(_STACKS_END - (hart + 1) * _STACK, _STACKS_END - hart * _STACK)


def _registers(hart: int) -> dict[int, int]:
    return {RA: 0, SP: _stack(hart).stop - _FRAME, A0: _ARGUMENTS, A1: _ENVIRONMENT, A2: 0}


def launch(
    elf: bytes,
    arguments: bytes,
    data: Mapping[int, bytes],
    shires: int = 1,
    *,
    load_address: int = _FIRST_BUFFER,
    limit: int = INSTRUCTION_LIMIT,
) -> Machine:
    """Runs `elf` on every hart of the mask `shires`, with `data` (address: content) in memory."""
    checked_shires(shires)
    if len(arguments) > _MOST_ARGUMENT_BYTES:
        raise InputError(f"a launch carries {_MOST_ARGUMENT_BYTES} bytes of arguments, not {len(arguments)}")
    if load_address % LINE:
        raise InputError(f"the runtime loads a program at a multiple of {LINE}, not at {load_address:#x}")
    environment = struct.pack("<3H2xQI", *_ABI_VERSION, shires, _MEGAHERTZ).ljust(LINE, b"\0")
    stacks = range(_stack(2 * MINIONS - 1).start, _STACKS_END)
    start = Start(
        stacks, _stack, _registers, {_ARGUMENTS: arguments, _ENVIRONMENT: environment}, load_address
    )
    machine = Machine(elf, data, start)
    harts = range(SHIRES * _HARTS_IN_A_SHIRE)
    machine.run((hart for hart in harts if shires >> hart // _HARTS_IN_A_SHIRE & 1), limit)
    return machine
