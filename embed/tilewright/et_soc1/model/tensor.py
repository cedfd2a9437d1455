"""The tensor unit: its scratchpad, and the load, multiply and store commands."""

import numpy as np

from tilewright.et_soc1.chip import LINE

from .arithmetic import NEGATIVE_ZERO, Bits, add_to_nearest, add_toward_zero, widen, widen_halves
from .decode import field
from .memory import Port, refuse_dirty
from .report import Breach, Counts

_SCRATCHPAD_LINES = 48
_ADDRESS = (1 << 48) - 1
_F32, _F16, _INT8 = 0, 1, 3
_ELEMENTS_IN_A_LANE = {_F32: 1, _F16: 2, _INT8: 4}
_INTERLEAVED_ROWS = {0: 1, 1: 4, 2: 2}  # by a load's mode


def _unknown(command: str, word: int) -> Breach:
    return Breach("unknown instruction", f"the model does not know this form of {command}: {word:#018x}")


def _scratchpad_lines(start: int, count: int) -> list[int]:
    return [(start + line) % _SCRATCHPAD_LINES for line in range(count)]


class TensorUnit:
    def __init__(self, registers: Bits, port: Port, counts: Counts) -> None:
        self._registers, self._port, self._counts = registers, port, counts
        self._cache_control = 0
        self._scratchpad = np.zeros((_SCRATCHPAD_LINES, 16), np.uint32)
        self._ten_b: Bits | None = None
        self._ten_c: Bits | None = None

    def control_cache(self, value: int) -> None:
        if value not in (1, 3):
            raise _unknown("mcache_control", value)
        if self._cache_control == 0 and value == 3:
            return  # the chip ignores it: L1 must be split first
        refuse_dirty("mcache_control discards L1", self._port.dirty)
        self._cache_control = value

    def _require_scratchpad(self) -> None:
        if self._cache_control != 3:
            raise Breach("tensor error", "the scratchpad is off: write 1, then 3, to mcache_control")

    def load(self, word: int, x31: int) -> None:
        mode, streams, count = field(word, 61, 59), field(word, 52, 52), field(word, 3, 0) + 1
        if field(word, 63, 53 if streams else 62) or field(word, 51, 48) or mode not in _INTERLEAVED_ROWS:
            raise _unknown("tensor_load", word)
        self._require_scratchpad()
        group = _INTERLEAVED_ROWS[mode]
        size = LINE // group
        address, stride = (word & _ADDRESS) // size * size, (x31 & _ADDRESS) // LINE * LINE
        rows, sources = self._port.direct(address, stride, count * group, size, writing=False)
        content = rows.reshape(count, group, 16, 4 // group).swapaxes(1, 2).copy().reshape(count, LINE)
        self._counts.bytes_moved += content.size
        if streams:
            self._port.ordering.stream(sources)
            self._ten_b = content.view(np.uint32)
        else:
            lines = _scratchpad_lines(field(word, 58, 53), count)
            self._port.ordering.load(lines, x31 & 1, sources)
            self._scratchpad[lines] = content.view(np.uint32)

    def multiply(self, word: int) -> None:
        kind, overwrites, streams = field(word, 3, 1), bool(word & 1), bool(field(word, 20, 20))
        columns, rows = 4 * (field(word, 56, 55) + 1), field(word, 54, 51) + 1
        steps, offset = field(word, 50, 47) + 1, field(word, 46, 43)
        if kind not in _ELEMENTS_IN_A_LANE or word & ~0x01FF_F800_00F3_F3FF or offset + steps > 16:
            raise _unknown("tensor_fma", word)
        self._require_scratchpad()
        ten_b, self._ten_b = self._ten_b, None
        if (0 if ten_b is None else len(ten_b)) != (steps if streams else 0):
            raise Breach("tensor error", "this multiply and the TenB load before it do not pair")
        a_lines = _scratchpad_lines(field(word, 9, 4), rows)
        b_lines = [] if streams else _scratchpad_lines(field(word, 17, 12), steps)
        delivers = kind != _INT8 or bool(field(word, 23, 23))
        self._port.ordering.multiply(a_lines + b_lines, streams, delivers)

        a = self._scratchpad[a_lines, offset : offset + steps]
        b = (self._scratchpad[b_lines] if ten_b is None else ten_b)[:, :columns]
        c = self._registers.reshape(16, 16)[:rows, :columns]
        if kind == _INT8:
            total = self._add_int8(a, b, overwrites, field(word, 21, 21), field(word, 22, 22))
            if delivers:
                c[:], self._ten_c = total, None
        else:
            c[:] = (_sum_f32 if kind == _F32 else _sum_f16)(a, b, None if overwrites else c)
        self._counts.fmas += rows * steps * -(-columns // 8)
        self._counts.flops += 2 * rows * columns * steps * _ELEMENTS_IN_A_LANE[kind]

    def _add_int8(self, a: Bits, b: Bits, overwrites: bool, a_unsigned: int, b_unsigned: int) -> Bits:
        if self._ten_c is None:
            if not overwrites:
                raise Breach("tensor error", "TenC is undefined: the first int8 multiply must overwrite it")
            self._ten_c = np.zeros((16, 16), np.uint32)
        a_bytes = a.copy()[..., None].view(np.uint8 if a_unsigned else np.int8)
        b_bytes = b.copy()[..., None].view(np.uint8 if b_unsigned else np.int8)
        product = np.einsum("ikg,kjg->ij", a_bytes, b_bytes, dtype=np.int32).view(np.uint32)
        total = self._ten_c[: len(a), : b.shape[1]]
        total[:] = product if overwrites else total + product
        return total

    def store(self, word: int, x31: int) -> None:
        if field(word, 56, 55) != 3 or field(word, 50, 48) or field(word, 3, 0):
            raise _unknown("tensor_store", word)
        count, step, first = field(word, 54, 51) + 1, field(word, 63, 62) + 1, field(word, 61, 57)
        address, stride = (word & _ADDRESS) // LINE * LINE, x31 & _ADDRESS
        if stride % LINE or (stride == 0 and count > 1):
            raise Breach("cache lines", f"the rows of a tensor store are {stride} bytes apart")
        rows, lines = self._port.direct(address, stride, count, LINE, writing=True)
        registers = (first + step * np.arange(2 * count)) % 32
        rows[:] = self._registers[registers].view(np.uint8).reshape(count, LINE)
        self._port.ordering.store(lines)
        self._counts.bytes_moved += rows.size


def _sum_f32(a: Bits, b: Bits, c: Bits | None) -> Bits:
    products = widen(a).T[:, :, None] * widen(b)[:, None, :]
    # The unit skips a step whose factor is +0, so that 0 * inf adds nothing.
    skipped = (a == 0).T[:, :, None] | (b == 0)[:, None, :]
    if c is None:
        c, skipped[0] = np.full(products.shape[1:], NEGATIVE_ZERO), False
    for product, skip in zip(products, skipped, strict=True):
        c = np.where(skip, c, add_to_nearest(product, widen(c)))
    return c


def _sum_f16(a: Bits, b: Bits, c: Bits | None) -> Bits:
    products = np.einsum("ikg,kjg->kij", widen_halves(a), widen_halves(b))
    if c is None:
        c = np.full(products.shape[1:], NEGATIVE_ZERO)
    for product in products:
        c = add_toward_zero(product, widen(c))
    return c
