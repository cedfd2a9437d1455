"""Instruction words, sorted into those that unicorn runs and those that the model does."""

from dataclasses import dataclass

from .erratum import Write

_JAL, _JALR, _SYSTEM = 0x6F, 0x67, 0x73
_INTEGER_OPCODES = {0x03, 0x13, 0x17, 0x1B, 0x23, 0x33, 0x37, 0x3B, 0x63, _JALR, _JAL}
_DOUBLE_PRECISION_COMPRESSED = {(0, 1), (0, 5), (2, 1), (2, 5)}  # quadrant, funct3

# name: mask, match, the fields that name the f registers which it reads, and how it writes rd.
# A rounding field is 0 or 7: to nearest even, as the model allows no other value in fcsr.
_FORMS: list[tuple[str, int, int, tuple[str, ...], Write | None]] = [
    ("flw", 0x707F, 0x2007, (), Write.LOAD),
    ("flq2", 0x707F, 0x5007, (), Write.LOAD),
    ("flw.ps", 0x707F, 0x200B, (), Write.LOAD),
    ("fbc.ps", 0x707F, 0x000B, (), Write.LOAD),
    ("fsw", 0x707F, 0x2027, ("rs2",), None),
    ("fsq2", 0x707F, 0x5027, ("rs2",), None),
    ("fsw.ps", 0x707F, 0x600B, ("rs2",), None),
    ("fbcx.ps", 0xFFF0_707F, 0x300B, (), Write.MOVE),
    ("fmv.w.x", 0xFFF0_707F, 0xF000_0053, (), Write.MOVE),
    ("fmv.x.w", 0xFFF0_707F, 0xE000_0053, ("rs1",), None),
    ("fmadd.s", 0x0600_707F, 0x0043, ("rs1", "rs2", "rs3"), Write.ARITHMETIC),
    ("fmadd.s", 0x0600_707F, 0x7043, ("rs1", "rs2", "rs3"), Write.ARITHMETIC),
    ("fmadd.ps", 0x0600_707F, 0x005B, ("rs1", "rs2", "rs3"), Write.ARITHMETIC),
    ("fmadd.ps", 0x0600_707F, 0x705B, ("rs1", "rs2", "rs3"), Write.ARITHMETIC),
    ("mov.m.x", 0xFE00_0FFF, 0x5600_007B, (), None),  # to m0
    ("fence", 0x707F, 0x000F, (), None),
    ("ecall", 0xFFFF_FFFF, 0x0000_0073, (), None),
    ("wfi", 0xFFFF_FFFF, 0x1050_0073, (), None),
    ("csrw", 0x307F, 0x1073, (), None),  # these two with their immediate forms
    ("csrs", 0x307F, 0x2073, (), None),
]


@dataclass(frozen=True, slots=True)
class Instruction:
    """One that the model carries out itself."""

    name: str
    word: int
    rd: int = 0
    rs1: int = 0
    rs2: int = 0
    offset: int = 0
    reads: tuple[int, ...] = ()
    writes: Write | None = None


def field(word: int, high: int, low: int) -> int:
    return word >> low & (1 << high - low + 1) - 1


def length(low_byte: int) -> int:
    return 4 if low_byte & 3 == 3 else 2


def is_jump(word: int) -> bool:
    """Whether it is always taken, even if its target is the next instruction."""
    if length(word) == 4:
        return word & 0x7F in (_JAL, _JALR)
    return word & 0xE003 == 0xA001 or word & 0xE07F == 0x8002


def is_privileged(word: int) -> bool:
    """Two bits give the lowest mode that may use a CSR, and the same two that of `wfi`, `mret` and so on."""
    return word & 0x7F == _SYSTEM and field(word, 29, 28) != 0


def decode(word: int) -> Instruction | None:
    """None for RV64IMC. Unicorn would also run A and D, which the chip lacks."""
    if length(word) == 2:
        known = word != 0 and (word & 3, word >> 13) not in _DOUBLE_PRECISION_COMPRESSED
        return None if known else Instruction("unknown", word)
    if word & 0x7F in _INTEGER_OPCODES:
        return None
    for name, mask, match, reads, writes in _FORMS:
        if word & mask == match:
            rd = field(word, 11, 7)
            sources = {"rs1": field(word, 19, 15), "rs2": field(word, 24, 20), "rs3": field(word, 31, 27)}
            offset = field(word, 31, 25) << 5 | (rd if reads else sources["rs2"])  # a store's, or a load's
            registers = tuple(sources[source] for source in reads)
            signed = offset - (offset >> 11 << 12)
            return Instruction(name, word, rd, sources["rs1"], sources["rs2"], signed, registers, writes)
    return Instruction("unknown", word)
