"""Runs harts one after another on unicorn, which carries out the base integer instructions."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import unicorn
from unicorn.riscv_const import UC_RISCV_REG_PC, UC_RISCV_REG_X0

from .decode import length
from .hart import Hart
from .loaded_elf import LoadedElf
from .memory import Memory
from .pages import PAGE, map_regions
from .report import Breach, Counts
from .start import RESET, Start

INSTRUCTION_LIMIT = 10**7
_GARBAGE = 0xA5  # in each byte of the registers and the stacks


class Machine:
    """One launch of `elf`, with `data` (address: content) as the rest of its memory."""

    def __init__(self, elf: bytes, data: Mapping[int, bytes], start: Start = RESET) -> None:
        self.counts = Counts()
        self._start = start
        self._program = program = LoadedElf(elf, start.code_buffer)
        self._cpu = cpu = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV64)
        contents = [(program.address, bytes(program.image)), *data.items(), *start.data.items()]
        places = [range(address, address + len(content)) for address, content in contents]
        self._stacks, *regions = map_regions(cpu, [start.stacks, *places])
        self._memory = Memory(read_only=places[0])
        for (address, content), region in zip(contents, regions, strict=True):
            if content:
                region[:] = np.frombuffer(content, np.uint8)
                self._memory.regions[address] = region
        for register in range(1, 32):
            cpu.reg_write(UC_RISCV_REG_X0 + register, int.from_bytes([_GARBAGE] * 8, "little"))
        self._first_state = cpu.context_save()

    def read(self, address: int, size: int) -> bytes:
        return self._memory.view(address, size).tobytes() if size else b""

    def run(self, harts: Iterable[int], limit: int = INSTRUCTION_LIMIT) -> None:
        """Run each hart to its end, or fail once it has executed `limit` instructions."""
        self._limit = limit
        # Ctrl-C on the way into a hook would be dropped, and the hook with it. It never hits another thread.
        with ThreadPoolExecutor(1) as thread:
            try:
                thread.submit(self._run_harts, harts).result()
            finally:
                self._limit = -1

    def _run_harts(self, harts: Iterable[int]) -> None:
        cpu = self._cpu
        hooks = [
            cpu.hook_add(unicorn.UC_HOOK_BLOCK, self._enter_block),
            cpu.hook_add(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, self._access),
        ]
        for address in self._program.instructions.keys() - self._program.inside_runs:
            hooks.append(cpu.hook_add(unicorn.UC_HOOK_CODE, self._enter_run, begin=address, end=address))
        try:
            with np.errstate(all="ignore"):
                for identity in harts:
                    self._run_hart(identity)
        except Breach as breach:
            raise Breach(breach.rule, f"hart {identity} at {self._address:#x}: {breach.cause}") from None
        finally:
            for hook in hooks:
                cpu.hook_del(hook)
            cpu.ctl_flush_tb()

    def _run_hart(self, identity: int) -> None:
        self._cpu.context_restore(self._first_state)
        self._hart = Hart(identity, self._cpu, self._memory, self.counts, self._start)
        self._address = self._block_end = self._program.entry
        self._executed = 0  # instructions, to the end of the current block
        # Of all the stacks, a hart finds only its own, so that an overflow is a fault.
        stack = self._start.stack(identity)
        self._memory.regions[stack.start] = self._stacks[stack.start - self._start.stacks.start :][
            : len(stack)
        ]
        self._memory.regions[stack.start][:] = _GARBAGE
        try:
            self._cpu.emu_start(self._program.entry, 2**64 - PAGE)
        except unicorn.UcError as error:
            self._address = int(self._cpu.reg_read(UC_RISCV_REG_PC))
            trapped = error.errno in (unicorn.UC_ERR_EXCEPTION, unicorn.UC_ERR_INSN_INVALID)
            raise Breach("unknown instruction" if trapped else "memory fault", str(error)) from None
        finally:
            del self._memory.regions[stack.start]
        self._hart.finish()
        self.counts.instructions += self._position(self._address) + 1

    def _position(self, address: int) -> int:
        ordinals = self._program.ordinals
        return self._executed - ordinals[self._block_end] + ordinals[address]

    def _enter_block(self, cpu: unicorn.Uc, address: int, size: int, _: None) -> None:
        if self._hart.halted:
            cpu.emu_stop()
            return
        program = self._program
        jumped = address != self._block_end or self._block_end in program.after_jumps
        if jumped:
            self._hart.erratum.last_jump = self._executed - 1
        self._address, self._block_end = address, address + size
        if address not in program.ordinals or self._block_end not in program.ordinals:
            raise Breach("memory fault", "the hart has left the program's code")
        if self._executed > self._limit:
            raise Breach("limit", f"the hart has not ended after {self._limit} instructions")
        self._executed += program.ordinals[self._block_end] - program.ordinals[address]
        if jumped and address in program.inside_runs:
            self._enter_run(cpu, address, size, None)

    def _enter_run(self, cpu: unicorn.Uc, address: int, size: int, _: None) -> None:
        hart, position = self._hart, self._position(address)
        for group in self._program.run_from(address):
            for instruction in group:
                self._address = address
                if instruction.reads or instruction.writes:
                    hart.check(instruction, position)
                address += length(instruction.word)
                position += 1
            hart.execute(group)
            if hart.halted:
                cpu.emu_stop()
                return

    def _access(self, cpu: unicorn.Uc, kind: int, address: int, size: int, value: int, _: None) -> None:
        self._address = int(cpu.reg_read(UC_RISCV_REG_PC))
        self._hart.port.cached(address, size, writing=kind == unicorn.UC_MEM_WRITE)
