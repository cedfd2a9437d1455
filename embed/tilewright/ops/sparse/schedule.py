"""Chooses a product's method and register blocking, and prints its function."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .groups import Grouper
from .limits import MAX_ENTRIES
from .looped import Looped, by_height
from .passes import Pass, split
from .product import SLICE, Operands, SparseProduct, Strides
from .strips import Nest, nests
from .terms import single, summed
from .unrolled import Unrolled
from .writer import Writer

MAX_UNROLLED = 1536  # arithmetic and stores; this bounds the time to compile
MAX_STACK_BYTES = 32 << 10
_MAX_PASS = 640  # a longer loop falls out of the decoded-instruction cache when the core is shared
_DOUBLING_SIZE = 4000  # a layout with this much code wins only if it is twice as fast as a tiny one
_NEAR_BYTES = 24 << 10  # the inputs' share of the nearest cache
_SWEEP_BYTES = 8 << 10  # of a long row, that one group of outputs covers before the next group starts
_LEAST_WIDTH = 4  # a strip of this many vectors is tried even if its inputs do not fit in that cache
_WORTH_PACKING = 16  # how often an input must be read, on average, to be worth a copy
_HEIGHTS = (1, 2, 3, 4, 5, 6, 7, 9, 12, 21)
_MAX_WIDTH = 12
_LOAD_PRICES = (0.7, 0)  # in multiplications: what each search for sums takes a load to cost
_MAX_SUBSETS = 15  # each is a loop; four rows have no more, and taller groups must be alike
_MAX_TRANSPOSED = 1 << 16
# In multiply-adds and stores. Ctrl-C is seen only between slices of a tensor, which are made of whole blocks.
_SLICE_WORK = 1 << 23
_MAX_BLOCK_WORK = 1 << 24  # on vectors
_MAX_TRANSPOSED_WORK = 1 << 26  # such a product has one slice


def choose_method(product: SparseProduct) -> str:
    """What "auto" stands for: dense, if there are no zeros or if storing them fills the vectors."""
    if product.method != "auto":
        return product.method
    if _can_transpose(product):
        vectors = len(product.columns) * -(-len(_span(product)) // product.unit.lanes)
        if vectors * 1.5 < product.entries:
            return "dense"
    return "dense" if 0 < product.entries == product.dense_entries else "sparse"


def _is_transposed(product: SparseProduct) -> bool:
    return choose_method(product) == "dense" and _can_transpose(product)


def work(product: SparseProduct) -> int:
    """The multiply-adds and stores for one tensor."""
    entries = product.dense_entries if choose_method(product) == "dense" else product.entries
    return product.outer * product.runs * (entries + len(product.rows))


def slices(product: SparseProduct) -> int:
    """How many calls a tensor should take, to be shared between threads and to be interrupted."""
    return 1 if _is_transposed(product) else max(1, work(product) // _SLICE_WORK)


def function(name: str, product: SparseProduct) -> str:
    """An LLVM module that defines `name(x, y)`, or `name(x, y, values)` if they are not baked."""
    operands = Operands("%x", "%y", "%values")
    pointers = [f"ptr {operand}" for operand in (operands[:2] if product.baked else operands)]
    writer = Writer(name, [*pointers, f"i64 {SLICE}"] if product.slices > 1 else pointers, product)
    if not _is_transposed(product):
        _write(writer, product.filled() if choose_method(product) == "dense" else product, operands)
    elif product.method == "dense" or product.entries == len(product.columns) * len(_span(product)):
        _write_transposed(writer, product, operands)
    else:
        _write_transposed_if_finite(writer, product, operands)
    writer.do("ret void")
    return str(writer.module)


def _write(writer: Writer, product: SparseProduct, operands: Operands) -> None:
    if product.rows:
        layout(product.flattened()).write(writer, operands)


def layout(product: SparseProduct) -> Unrolled | Looped:
    grouper = Grouper(product)
    found: list[Unrolled | Looped] = [
        *_unrolled_layouts(product, grouper),
        *_looped_layouts(product, grouper),
    ]
    return min(found, key=lambda each: each.cost() * (1 + each.size / _DOUBLING_SIZE))


def _strips(product: SparseProduct, sweeps: bool) -> Iterator[tuple[int, list[Nest]]]:
    """The nests of each useful width. Every group reads a block again, so it should stay in the cache."""
    for width in range(1, _MAX_WIDTH + 1):
        row_bytes = width * product.unit.lanes * product.values.itemsize
        fitting = _NEAR_BYTES // (row_bytes * max(1, len(product.columns)))
        if not product.is_wide and not fitting and width > _LEAST_WIDTH:
            return
        # Long rows are better streamed whole than kept near.
        sweep = _SWEEP_BYTES // row_bytes if product.is_wide else fitting
        sweep = min(sweep, _MAX_BLOCK_WORK // (width * (product.entries + len(product.rows))))
        found = nests(product, width, max(1, sweep) if sweeps else 1)
        if width == max(len(nest.vectors) for nest in found):
            yield width, found


def _unrolled_layouts(product: SparseProduct, grouper: Grouper) -> Iterator[Unrolled]:
    strips = list(_strips(product, sweeps=True))
    for height in sorted({min(height, len(product.rows)) for height in _HEIGHTS}):
        for passes, keeps_inputs in _ways(product, grouper.groups(height)):
            for width, found in strips if passes else ():
                each = Unrolled(product, found, passes, keeps_inputs)
                if each.size <= MAX_UNROLLED and all(
                    each.spare_registers(one, width) >= 1 and one.size * width <= _MAX_PASS for one in passes
                ):
                    yield each


def _ways(product: SparseProduct, row_groups: list[list[int]]) -> Iterator[tuple[list[Pass], bool]]:
    """The passes of each way to unroll these groups, and whether the inputs stay in registers."""
    if product.entries > MAX_UNROLLED:
        # Only a regular pattern fits, and the first few groups give any other away.
        yield split(product, ([single(product, group)] for group in row_groups), MAX_UNROLLED), False
        return
    is_small = product.entries + len(product.rows) <= _MAX_PASS
    forms = [[single(product, group) for group in row_groups]]
    # With two entries a row or fewer, the stores set the speed, and a sum only delays them.
    tries_sums = product.baked and 2 * len(product.rows) < product.entries
    for price in _LOAD_PRICES if tries_sums else ():
        left_alone = set().union(*product.parted_equals(row_groups))
        if (form := [summed(product, group, price, left_alone) for group in row_groups]) not in forms:
            forms.append(form)
    for groups in forms:
        yield split(product, [[group] for group in groups], MAX_UNROLLED), False
        if is_small:
            together = split(product, [groups], MAX_UNROLLED)
            yield together, True
            if len(groups) > 1:
                yield together, False


def _looped_layouts(product: SparseProduct, grouper: Grouper) -> Iterator[Looped]:
    # Inputs that are read many times are worth a copy; others are best streamed.
    packs = product.is_wide and product.entries >= _WORTH_PACKING * len(product.columns)
    column_bytes = len(product.columns) * product.unit.lanes * product.values.itemsize
    packs = packs and 2 * column_bytes <= MAX_STACK_BYTES
    strips = list(_strips(product, sweeps=product.is_wide and not packs))
    for height in (1, 2, 3, 4, 6, 8):
        sets = by_height(product, grouper.groups(height))
        if any(len(alike.subsets) > _MAX_SUBSETS for alike in sets):
            return
        for width, found in strips:
            fits = height * width + min(height, width) + 1 <= product.unit.registers
            if fits and not (packs and width * column_bytes > MAX_STACK_BYTES):
                yield Looped(product, found, sets, packs)


def _span(product: SparseProduct) -> range:
    reached = [output for output, row in product.rows.items() if row]
    return range(min(reached), max(reached) + 1)


def _can_transpose(product: SparseProduct) -> bool:
    """Whether vectors can lie along the outputs, there being only one run to put in them."""
    outer, columns = product.outer, product.columns
    if not (product.baked and product.y.mode == 1 and 0 < outer * len(columns) <= _MAX_TRANSPOSED):
        return False
    stored = len(columns) * len(_span(product))
    is_short = outer * (stored + len(product.rows) + columns[-1] - columns[0]) <= _MAX_TRANSPOSED_WORK
    return is_short and stored <= MAX_ENTRIES and outer * product.x.outer < 1 << 31


def _write_transposed_if_finite(writer: Writer, product: SparseProduct, operands: Operands) -> None:
    """A stored zero changes no sum unless it meets an infinity or a NaN. Such an x skips the zeros."""
    first, step, rows = product.columns[0], product.x.mode, product.outer
    length = product.columns[-1] + 1 - first
    if product.x.outer == length * step:
        rows, length = 1, rows * length
    lanes, start = product.unit.lanes if step == 1 else 1, writer.at(operands.x, first, step)
    finite = writer.apply(lanes, "are_finite", start, rows, product.x.outer, length, step)
    with writer.when(finite):
        _write_transposed(writer, product, operands)
    with writer.when(writer.value(f"xor i1 {finite}, true")):
        # Single rows sum in the order of the columns, as the dense code does, so the bits agree.
        sets = by_height(product, [[output] for output in product.rows])
        Looped(product, nests(product, _LEAST_WIDTH, 1), sets).write(writer, operands)


def _write_transposed(writer: Writer, product: SparseProduct, operands: Operands) -> None:
    """Swaps the roles: x becomes a full matrix of run-time values, and the matrix a dense tensor."""
    outputs, columns = _span(product), product.columns
    places = {column: place for place, column in enumerate(columns)}
    stride = len(outputs) + -len(outputs) % product.unit.fitting(min(len(outputs), product.unit.lanes))
    tensor = np.zeros((len(columns), stride), product.values.dtype)
    for output, row in product.rows.items():
        for column, index in row.items():
            tensor[places[column], output - outputs.start] = product.values[index]
    rows = {
        outer: {place: outer * product.x.outer + column * product.x.mode for column, place in places.items()}
        for outer in range(product.outer)
    }
    swapped = replace(
        product,
        rows=rows,
        baked=False,
        outer=1,
        runs=len(outputs),
        x=Strides(stride, 0),
        y=Strides(product.y.outer, 0),
    )
    table = writer.hidden(writer.constants(tensor.ravel()))
    layout(swapped).write(writer, Operands(table, writer.at(operands.y, outputs.start), operands.x))
    empty = {output: row for output, row in product.rows.items() if not row}
    _write(writer, replace(product, rows=empty), operands)
