"""Straight-line code for a small or regular pattern: one multiply-add for each term, output and vector."""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.compiler.ir import Value

from .cost import cycles, distance, stall
from .passes import Indices, Pass, offsets
from .product import PADDING, Operands, SparseProduct
from .strips import Nest, Strip, each_block
from .terms import Term
from .writer import Register, Writer

_REACH = 128  # bytes that the shortest address offset spans, either way
_SLACK = 8  # one register in this many is left to LLVM's scheduler, which otherwise spills
_PASS_CYCLES = 3
_RELOAD_CYCLES = 0.2  # for a group that loads its outputs right after the stores of the last
_LOOKUP_CYCLES = 2  # to read an index, make an address of it, and often spill that


class Place(NamedTuple):
    """An index that is the sum of one that all of a part's outputs or inputs share, and its own."""

    shared: Value
    own: Value

    def address(self, writer: Writer, pointer: str, stride: int = 1) -> str:
        return writer.at(writer.at(pointer, self.shared, stride), self.own, stride)


def _places(writer: Writer, indices: Indices, part: Value) -> list[Place]:
    """Row `part` of `indices`. Only what differs between rows is read from a table."""
    if not indices.size:
        return []
    table, varies = offsets(indices)
    read = iter(writer.row_of(table[:, varies], part))
    shared, *own = (
        next(read) if vary else fixed for fixed, vary in zip(table[0].tolist(), varies, strict=True)
    )
    return [Place(shared, each) for each in own]


@dataclass(frozen=True)
class Unrolled:
    product: SparseProduct
    nests: list[Nest]
    passes: list[Pass]
    keeps_inputs: bool  # whether a strip's inputs stay in registers from group to group

    @property
    def size(self) -> int:
        """The arithmetic and stores in the code."""
        return sum(each.size for each in self.passes) * sum(len(nest.vectors) for nest in self.nests)

    def spare_registers(self, each: Pass, width: int) -> int:
        """Those left for values, after accumulators, inputs and their sum."""
        inputs = each.inputs.shape[1] if self.keeps_inputs else 1
        inputs += 1 if each.additions else 0
        registers = self.product.unit.registers
        return registers - registers // _SLACK - width * (max(map(len, each.pattern)) + inputs)

    def _held(self, each: Pass, width: int) -> list[tuple[int, int]]:
        """The values that stay in registers. If not all can, the others take turns in one."""
        spare = self.spare_registers(each, width)
        return each.uses if len(each.uses) <= spare else each.uses[: max(0, spare - 1)]

    def cost(self) -> float:
        return sum(each.parts * self._cycles(nest, each) for nest in self.nests for each in self.passes)

    def _cycles(self, nest: Nest, each: Pass) -> float:
        product, width = self.product, len(nest.vectors)
        held, entries, outputs = self._held(each, width), len(each.value_of), each.outputs.shape[1]
        vectors = each.inputs.shape[1] if self.keeps_inputs else each.reads
        vectors += outputs if product.accumulate else 0
        far = distance(product, each.inputs.shape[1] + outputs)
        size = nest.vectors[0].elements * product.values.itemsize
        trip = cycles(
            multiplies=entries * width,
            loads=vectors * width * far,
            scalars=entries - sum(count for _, count in held),
            vector_bytes=size,
            stores=outputs * width * far,
            chain=each.chain * product.unit.latency,
            groups=len(each.pattern),
            additions=each.additions * width,
        )
        if not product.is_wide:
            trip += sum(stall(len(group) * width, size) for group in each.pattern)
            trip += _RELOAD_CYCLES * len(each.pattern) if product.accumulate else 0
        return nest.trips * trip + nest.blocks * (
            len(held) / 2 + _LOOKUP_CYCLES * each.lookups + _PASS_CYCLES
        )

    def write(self, writer: Writer, operands: Operands) -> None:
        for nest in self.nests:
            with each_block(writer, self.product, nest, operands) as first:
                for each in self.passes:
                    with writer.repeat(each.parts) as part:
                        self._write_pass(first, each, part, self._values(writer, each, part, operands.values))

    def _values(self, writer: Writer, each: Pass, part: Value, given: str) -> list[str]:
        """The address of each of a part's distinct values."""
        if not self.product.baked:
            stored = each.values[0] != PADDING
            places = iter(_places(writer, each.values[:, stored], part))
            return [
                next(places).address(writer, given) if known else writer.constants([0]) for known in stored
            ]
        count = each.values.shape[1]
        if not count:
            return []
        middle = min(count - 1, _REACH // self.product.values.itemsize)
        table = writer.at(writer.constants(self.product.padded_values[each.values].ravel()), middle)
        start = writer.hidden(writer.at(table, part, count))
        return [writer.at(start, column - middle) for column in range(count)]

    def _write_pass(self, first: Strip, each: Pass, part: Value, values: list[str]) -> None:
        writer, product = first.writer, self.product
        held = {
            column: first.compute("broadcast", values[column])
            for column, count in self._held(each, len(first.vectors))
            if count > 1 or first.length != 1
        }
        outputs, inputs = iter(_places(writer, each.outputs, part)), _places(writer, each.inputs, part)
        value_of = iter(each.value_of)
        loaded: dict[int, list[Register]] = {}
        with first.sweep() as strip:
            for group in each.pattern:
                ys = [next(outputs).address(writer, strip.y, product.y.mode) for _ in group]
                rows = [{term: next(value_of) for term in row} for row in group]
                totals = [strip.begin(y, is_empty=not row) for y, row in zip(ys, rows, strict=True)]
                for term in sorted(set().union(*group)):
                    vectors = self._term(strip, term, inputs, loaded)
                    for row, row_totals in zip(rows, totals, strict=True):
                        if term in row:
                            value = held.get(row[term]) or strip.compute("broadcast", values[row[term]])
                            for total, vector in zip(row_totals, vectors, strict=True):
                                writer.apply(strip.lanes, "multiply_add", total, value, vector)
                for row_totals, y in zip(totals, ys, strict=True):
                    strip.finish(row_totals, y)
                if not self.keeps_inputs:
                    loaded.clear()

    def _term(
        self, strip: Strip, term: Term, inputs: list[Place], loaded: dict[int, list[Register]]
    ) -> list[Register]:
        """The term's value in each vector. `loaded` holds the inputs that are in registers."""

        def read(number: int, keeps: bool) -> list[Register]:
            if keeps and number in loaded:
                return loaded[number]
            x = inputs[number].address(strip.writer, strip.x, self.product.x.mode)
            vectors = [strip.load(x, each.x, each.elements, not self.keeps_inputs) for each in strip.vectors]
            return loaded.setdefault(number, vectors) if keeps else vectors

        (first, _), *others = term
        sums = read(first, keeps=True)
        for number, sign in others:
            pairs = zip(sums, read(number, self.keeps_inputs), strict=True)
            sums = [strip.compute("add" if sign > 0 else "subtract", *pair) for pair in pairs]
        return sums
