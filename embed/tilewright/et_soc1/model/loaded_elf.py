"""An ELF as the chip loads it, with the instructions that unicorn must leave to the model."""

import functools
import io

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from tilewright.et_soc1.chip import RESET_ADDRESS

from .decode import Instruction, decode, is_jump, length
from .report import Breach

_NOP = {2: b"\x01\x00", 4: b"\x13\x00\x00\x00"}


class LoadedElf:
    """With a `buffer`, as the vendor's `loadCode` copies it there. Without, as a reset finds it."""

    def __init__(self, elf: bytes, buffer: int | None) -> None:
        self.image, code_size, self.address, self.entry = _load(elf, buffer)
        self.instructions: dict[int, Instruction] = {}
        self.ordinals: dict[int, int] = {}  # address: the number of instructions before it
        self.after_jumps: set[int] = set()
        self.run_from = functools.cache(self._run_from)
        address = self.address
        while (start := address - self.address) < code_size:
            size = length(self.image[start])
            word = int.from_bytes(self.image[start : start + size], "little")
            self.ordinals[address] = len(self.ordinals)
            if instruction := decode(word):
                self.instructions[address] = instruction
                self.image[start : start + size] = _NOP[size]
            address += size
            if is_jump(word):
                self.after_jumps.add(address)
        self.ordinals[address] = len(self.ordinals)
        # Entering Python is what costs time, so the model takes a whole run of its instructions at once.
        following = {address + length(each.word) for address, each in self.instructions.items()}
        self.inside_runs = following & self.instructions.keys()

    def _run_from(self, address: int) -> list[list[Instruction]]:
        """The model's instructions from `address` on, with independent packed multiply-adds grouped."""
        groups: list[list[Instruction]] = []
        while instruction := self.instructions.get(address):
            if groups and all(_independent(earlier, instruction) for earlier in groups[-1]):
                groups[-1].append(instruction)
            else:
                groups.append([instruction])
            address += length(instruction.word)
        return groups


def _independent(earlier: Instruction, later: Instruction) -> bool:
    return earlier.name == later.name == "fmadd.ps" and earlier.rd not in (later.rd, *later.reads)


def _load(elf: bytes, buffer: int | None) -> tuple[bytearray, int, int, int]:
    """The one segment, the size of the code that it starts with, its address, and the entry point."""
    try:
        file = ELFFile(io.BytesIO(elf))
        segments, sections = list(file.iter_segments()), list(file.iter_sections())
    except ELFError as error:
        raise Breach("ELF", str(error)) from None
    if [segment["p_type"] for segment in segments] != ["PT_LOAD"]:
        raise Breach("ELF", "it must have one segment")
    segment, linked_at = segments[0], segments[0]["p_paddr"]
    code = [section for section in sections if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR]
    if [section["sh_addr"] for section in code] != [linked_at]:
        raise Breach("ELF", "it must start with its one section of code")
    if any(section["sh_type"] == "SHT_RELA" and section["sh_size"] for section in sections):
        raise Breach("ELF", "it has relocations, and the model applies none")
    image = bytearray(segment.data().ljust(segment["p_memsz"], b"\0"))
    if buffer is not None:
        address = buffer + segment["p_offset"]
        return image, code[0]["sh_size"], address, address + file["e_entry"] - linked_at
    if linked_at != RESET_ADDRESS:
        raise Breach("ELF", f"its segment must be loaded at {RESET_ADDRESS:#x}")
    return image, code[0]["sh_size"], RESET_ADDRESS, RESET_ADDRESS
