"""Loops over tables, for a large pattern: the code's size does not grow with the non-zeros.

A group of outputs stays in registers. Its inputs are sorted by which outputs they reach, and each
such subset has one loop, so no zero is multiplied. A dense matrix has a single subset.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tilewright.support import lazy

from .cost import cycles, distance
from .product import PADDING, Operands, SparseProduct
from .strips import Nest, Strip, each_block
from .writer import Register, Writer

Subset = tuple[int, ...]  # places in a group
_Reader = Callable[[], str]  # writes the reading of a table's next item
_LOOP_CYCLES = 2
# In loads. Many vectors of a NumPy array lie across two cache lines, which so short a loop cannot hide.
_SPLIT_LOAD = 2
_CACHE_LINE = 64


@dataclass(frozen=True)
class GroupSet:
    """The groups of one height, each with the inputs of each subset."""

    height: int
    subsets: list[Subset]
    groups: list[tuple[list[int], dict[Subset, list[int]]]]

    @lazy.attribute
    def inputs_by_reach(self) -> Counter[int]:
        """How many inputs reach one output of a group, how many two, and so on."""
        return Counter(
            len(subset) for _, inputs in self.groups for subset, columns in inputs.items() for _ in columns
        )


def _with_equals_apart(product: SparseProduct, row_groups: list[list[int]]) -> list[list[int]]:
    """Gives parted equal rows groups of their own, whose one subset keeps the order of the columns."""
    equals, height = product.parted_equals(row_groups), max(map(len, row_groups))
    taken = set().union(*equals)
    others = [rest for group in row_groups if (rest := [row for row in group if row not in taken])]
    return others + [rows[start : start + height] for rows in equals for start in range(0, len(rows), height)]


def by_height(product: SparseProduct, row_groups: list[list[int]]) -> list[GroupSet]:
    found = defaultdict(list)
    for group in _with_equals_apart(product, row_groups):
        reached: dict[int, Subset] = defaultdict(tuple)
        for place, row in enumerate(group):
            for column in product.rows[row]:
                reached[column] += (place,)
        inputs = defaultdict(list)
        for column in sorted(reached):
            inputs[reached[column]].append(column)
        found[len(group)].append((group, dict(inputs)))
    return [
        GroupSet(height, sorted({subset for _, inputs in groups for subset in inputs}), groups)
        for height, groups in found.items()
    ]


@dataclass(frozen=True)
class Looped:
    product: SparseProduct
    nests: list[Nest]
    sets: list[GroupSet]
    packs: bool = False

    @property
    def size(self) -> int:
        """The multiply-adds and stores in the code."""
        rows = sum(alike.height + sum(map(len, alike.subsets)) for alike in self.sets)
        return rows * sum(len(nest.vectors) for nest in self.nests)

    def cost(self) -> float:
        return sum(nest.trips * self._cycles(nest) for nest in self.nests)

    def _cycles(self, nest: Nest) -> float:
        product, width = self.product, len(nest.vectors)
        size = nest.vectors[0].elements * product.values.itemsize
        trip = functools.partial(cycles, vector_bytes=size, chain=product.unit.latency)
        total = len(product.columns) * (width * distance(product, 0) + _LOOP_CYCLES) if self.packs else 0
        for alike in self.sets:
            groups, reach = len(alike.groups), alike.inputs_by_reach
            far = distance(product, alike.height + (0 if self.packs else reach.total() // groups))
            total += groups * (alike.height * width * far + _LOOP_CYCLES * (len(alike.subsets) + 1))
            loads = width * (1 if self.packs else max(far, _SPLIT_LOAD))
            for rows, count in reach.items():
                total += count * trip(multiplies=rows * width, loads=loads, scalars=rows + 1)
        return total

    def write(self, writer: Writer, operands: Operands) -> None:
        product = self.product
        steps: list[int] = []
        order: list[int] = []
        numbers = {column: number if self.packs else column for number, column in enumerate(product.columns)}
        for alike in self.sets:
            for group, inputs in alike.groups:
                steps += group
                for subset in alike.subsets:
                    columns = inputs.get(subset, [])
                    steps += [len(columns), *map(numbers.__getitem__, columns)]
                    order += [product.rows[group[place]][column] for column in columns for place in subset]
        step_table = writer.module.array("i32", steps)
        if product.baked:
            value_table = writer.constants(product.padded_values[order])
        else:
            value_table = writer.module.array("i32", order)
        has_zeros = PADDING in order

        def next_index() -> str:
            return writer.index(writer.advance(step_cursor, "i32"))

        def next_value() -> str:
            """Its address."""
            if product.baked:
                return writer.advance(value_cursor, writer.element)
            index = writer.index(writer.advance(value_cursor, "i32"))
            given = writer.at(operands.values, index)
            if not has_zeros:
                return given
            is_padding = writer.compare("eq", index, PADDING)
            return str(writer.select(is_padding, writer.constants([0]), given, "ptr"))

        for nest in self.nests:
            with each_block(writer, product, nest, operands) as block:
                first, stride = self._packed(block) if self.packs else (block, product.x.mode)
                cursors = step_cursor, value_cursor = writer.cursor(step_table), writer.cursor(value_table)
                for alike in self.sets:
                    with writer.repeat(len(alike.groups)):
                        # Each strip reads the group's part of the tables again.
                        starts = [writer.value(f"load ptr, ptr {cursor}") for cursor in cursors]
                        with first.sweep() as strip:
                            for cursor, start in zip(cursors, starts, strict=True):
                                writer.do(f"store ptr {start}, ptr {cursor}")
                            self._write_group(strip, stride, alike, next_index, next_value)

    def _packed(self, strip: Strip) -> tuple[Strip, int]:
        """Copies a strip of every input to the stack, where they do not compete for the same cache sets."""
        product, writer = self.product, strip.writer
        start, stride = strip.vectors[0].x, sum(vector.elements for vector in strip.vectors)
        buffer = writer.slot(f"[{len(product.columns) * stride} x {writer.element}], align 64")
        with writer.repeat(len(product.columns)) as number:
            (column,) = writer.row_of(np.array(product.columns)[:, None], number)
            x, copy = writer.at(strip.x, column, product.x.mode), writer.at(buffer, number, stride)
            for offset, _, elements in strip.vectors:
                strip.store(strip.load(x, offset, elements), copy, offset - start, elements)
            self._prefetch(strip, writer.at(x, start), writes=False)
        return replace(strip, x=writer.at(buffer, -start)), stride

    def _prefetch(self, strip: Strip, row: str, writes: bool) -> None:
        """The strip after the next. Hardware does not follow so many rows at once."""
        writer, length = strip.writer, sum(vector.elements for vector in strip.vectors)
        for ahead in range(2 * length, 3 * length, _CACHE_LINE // self.product.values.itemsize):
            writer.do(
                f"call void @llvm.prefetch.p0(ptr {writer.at(row, ahead)}, i32 {writes:d}, i32 3, i32 1)"
            )

    def _write_group(
        self, strip: Strip, stride: int, alike: GroupSet, next_index: _Reader, next_value: _Reader
    ) -> None:
        writer, reached = strip.writer, set().union(*alike.subsets)
        outputs = [writer.at(strip.y, next_index(), self.product.y.mode) for _ in range(alike.height)]
        totals = [strip.begin(y, is_empty=place not in reached) for place, y in enumerate(outputs)]
        for subset in alike.subsets:
            with writer.repeat(next_index()):
                x = writer.at(strip.x, next_index(), stride)
                # The shorter side of the block waits in registers while the longer one streams past.
                factors: dict[int, Register] = {}
                inputs: dict[int, Register] = {}
                pairs = [(place, lane) for place in subset for lane in range(len(strip.vectors))]
                if len(subset) <= len(strip.vectors):
                    pairs.sort(key=lambda pair: pair[1])
                for place, lane in pairs:
                    if place not in factors:
                        factors[place] = strip.compute("broadcast", next_value())
                    if lane not in inputs:
                        inputs[lane] = strip.load(x, strip.vectors[lane].x, strip.vectors[lane].elements)
                    writer.apply(
                        strip.lanes, "multiply_add", totals[place][lane], factors[place], inputs[lane]
                    )
        for row_totals, y in zip(totals, outputs, strict=True):
            strip.finish(row_totals, y)
            if self.packs:
                self._prefetch(strip, y, writes=True)
