"""What one hart does with the instructions that unicorn does not run."""

from collections.abc import Sequence

import unicorn
from unicorn.riscv_const import UC_RISCV_REG_X0

from tilewright.et_soc1.chip import LINE

from .decode import Instruction, field, is_privileged
from .erratum import Erratum
from .memory import Memory, Port, refuse_dirty
from .ordering import WAIT_CACHE, WAIT_LOADS, WAIT_MULTIPLIES, WAIT_STORES
from .report import Breach, Counts
from .start import A0, A1, A2, Start
from .tensor import TensorUnit
from .vector import VectorUnit

_CSRS = {
    0x003: "fcsr",
    0x300: "mstatus",
    0x305: "mtvec",
    0x7E0: "mcache_control",
    0x801: "tensor_fma",
    0x808: "tensor_error",
    0x830: "tensor_wait",
    0x83F: "tensor_load",
    0x87F: "tensor_store",
    0x89F: "evict_va",
    0x8D0: "validation0",
    0xCD0: "hartid",
    0xF14: "mhartid",
}
_FLOAT_STATE = 0x6000
_FAILURE = 0x50BA_D000
_RETURN_FROM_KERNEL = 8


def _csr_name(instruction: Instruction) -> str:
    number = instruction.word >> 20
    return _CSRS.get(number, f"CSR {number:#x}")


def _spelled(instruction: Instruction) -> str:
    if instruction.name in ("csrw", "csrs"):
        return _csr_name(instruction)
    return f"{instruction.word:#010x}" if instruction.name == "unknown" else instruction.name


class Hart:
    def __init__(self, identity: int, cpu: unicorn.Uc, memory: Memory, counts: Counts, start: Start) -> None:
        self.identity, self._cpu, self._counts = identity, cpu, counts
        self.port = Port(identity, memory)
        self.erratum = Erratum()
        self.halted = False
        self._vector = VectorUnit(self.port, counts)
        self._tensor = TensorUnit(self._vector.registers, self.port, counts)
        self._csrs = {"mhartid": identity, "hartid": identity, "mstatus": 0, "mtvec": 0, "tensor_error": 0}
        self._stack, self._under_firmware = start.stack(identity), start.under_firmware
        for register, value in start.registers(identity).items():
            self._set_x(register, value)
        if self._under_firmware:
            self._csrs["mstatus"], self._vector.m0 = _FLOAT_STATE, 0xFF
            self._tensor.control_cache(1)
            self._tensor.control_cache(3)

    def _x(self, register: int) -> int:
        return int(self._cpu.reg_read(UC_RISCV_REG_X0 + register)) if register else 0

    def _set_x(self, register: int, value: int) -> None:
        if register:
            self._cpu.reg_write(UC_RISCV_REG_X0 + register, value % 2**64)

    def check(self, instruction: Instruction, position: int) -> None:
        """The rules for f registers. `position` is the number of instructions executed so far."""
        self._require_float_state()
        self.port.ordering.use_registers()
        touching = instruction.name == "fmv.x.w" and instruction.rd == 0
        for register in instruction.reads:
            self.erratum.read(register, position, touching)
        if instruction.writes:
            self.erratum.unread[instruction.rd] = instruction.writes, position

    def _require_float_state(self) -> None:
        if not self._csrs["mstatus"] & _FLOAT_STATE:
            raise Breach("illegal instruction", "the vector unit is used while mstatus.FS is 0")

    def execute(self, group: Sequence[Instruction]) -> None:
        """One instruction, or several packed multiply-adds of which none needs another's result."""
        instruction, vector = group[0], self._vector
        name, rd, rs1 = instruction.name, instruction.rd, instruction.rs1
        match name:
            case "fmv.x.w":
                if rd:
                    self._set_x(rd, int(vector.registers[rs1, 0].view("i4")))
            case "fmadd.ps" | "fmadd.s":
                vector.multiply_add(group)
            case _ if instruction.reads or instruction.writes:
                vector.move(instruction, self._x(rs1))
            case "mov.m.x":
                self._require_float_state()
                vector.m0 = (self._x(rs1) | instruction.rs2 << 3 | field(instruction.word, 14, 12)) & 0xFF
            case _ if self._under_firmware and is_privileged(instruction.word):
                raise Breach("privileged instruction", f"{_spelled(instruction)} traps in user mode")
            case "ecall" if self._under_firmware:
                self._return_to_firmware()
            case "csrw" | "csrs":
                name = self._access_csr(instruction)
            case "fence":
                self.port.unfenced.clear()
            case "wfi":
                self.halted = True
            case _:
                raise Breach("unknown instruction", f"the model does not know {_spelled(instruction)}")
        self._counts.by_name[name] += len(group)

    def _return_to_firmware(self) -> None:
        call, status, abort = map(self._x, (A0, A1, A2))
        if call != _RETURN_FROM_KERNEL:
            raise Breach("unknown instruction", f"the model does not know system call {call}")
        if abort:
            raise Breach("failure", f"the kernel aborts, with {abort} in a2")
        if status >> 63:
            raise Breach("failure", f"the kernel returns the status {status - 2**64}")
        self.halted = True

    def _access_csr(self, instruction: Instruction) -> str:
        name = _csr_name(instruction)
        value = instruction.rs1 if field(instruction.word, 14, 14) else self._x(instruction.rs1)
        sets = instruction.name == "csrs"
        if sets or instruction.rd:
            if name not in self._csrs:
                raise Breach("unknown instruction", f"the model does not know how to read {name}")
            self._set_x(instruction.rd, self._csrs[name])
        if not sets or instruction.rs1:
            self._write_csr(name, value | self._csrs[name] if sets else value)
        return name

    def _write_csr(self, name: str, value: int) -> None:
        if name in ("tensor_load", "tensor_fma", "tensor_store") and self.identity % 2:
            raise Breach("illegal instruction", f"only the even hart of a minion may write {name}")
        match name:
            case "tensor_load":
                self._tensor.load(value, self._x(31))
            case "tensor_fma":
                self._require_float_state()
                self._tensor.multiply(value)
            case "tensor_store":
                self._tensor.store(value, self._x(31))
            case "tensor_wait" if value == WAIT_CACHE:
                self.port.wait_for_evictions()
            case "tensor_wait" if value in (*WAIT_LOADS, WAIT_MULTIPLIES, WAIT_STORES):
                self.port.ordering.wait(value)
                if value == WAIT_MULTIPLIES:
                    self._counts.multiply_waits += 1
            case "evict_va" if not field(value, 63, 60):
                first, stride = field(value, 47, 6) * LINE, field(self._x(31), 47, 6) * LINE
                lines = [first + line * stride for line in range(field(value, 3, 0) + 1)]
                self.port.evict(lines, past_the_shire=field(value, 59, 58) >= 2)
            case "mcache_control":
                self._tensor.control_cache(value)
            case "mstatus" | "mtvec" | "tensor_error":
                self._csrs[name] = value
            case "fcsr" if value == 0:
                self._require_float_state()
            case "validation0" if value == _FAILURE:
                raise Breach("failure", "the program reports that it failed")
            case _:
                raise Breach("unknown instruction", f"the model does not know {value:#x} in {name}")

    def finish(self) -> None:
        self.port.ordering.finish()
        # The firmware writes the caches back after a kernel.
        if not self._under_firmware:
            refuse_dirty("the hart ends", {line for line in self.port.dirty if line not in self._stack})
