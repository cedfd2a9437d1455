"""The chip's dimensions, and where a bare-metal program finds things in its memory."""

from tilewright.support.errors import InputError

LINE = 64  # bytes, of a cache
SHIRES, MINIONS_IN_A_SHIRE = 32, 32  # that kernels may use
MINIONS = SHIRES * MINIONS_IN_A_SHIRE

RESET_ADDRESS = 0x80_0000_1000
OPERANDS_ADDRESS = 0x81_0000_0000
OPERAND_SPACING = 16 << 20
ARGUMENTS_ADDRESS = 0x81_7FFF_F000
STACKS_ADDRESS, STACK = 0x81_8000_0000, 4096


def checked_shires(mask: int) -> int:
    if not 0 < mask < 1 << SHIRES:
        raise InputError(f"a mask of shires must be from 0x1 to {(1 << SHIRES) - 1:#x}")
    return mask
