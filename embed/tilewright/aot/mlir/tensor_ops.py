"""The tensor dialect. Most of its operations only change indices."""

import itertools
from collections.abc import Callable, Sequence

from tilewright.aot.graph import indices
from tilewright.aot.graph.indices import Shape
from tilewright.aot.graph.scalars import all_of, any_of, apply, are_within, compare, select
from tilewright.aot.graph.tensors import Padding, Tensor, is_plain_load
from tilewright.aot.graph.terms import FALSE, TRUE, Term, constant, free, parts, type_of
from tilewright.support.errors import InputError

from .builder import written_out
from .grammar import Op
from .values import Type, Values, type_from, undefined

# Gives what an operation's region yields for these arguments.
RegionReader = Callable[[Op, Sequence[Term]], list[Term]]

_MOST_ELEMENTS = 64


def _result(op: Op) -> tuple[tuple[int | None, ...], Type]:
    found = type_from(op.result_types[0])
    if found.shape is None:
        raise InputError(f"{op.name} gives a tensor, not {op.result_types[0]}")
    return found.shape, found


def _dim(op: Op, values: Values) -> Tensor:
    shape, axis = values.tensor(op.operands[0]).shape, values.scalar(op.operands[1])
    if not isinstance(axis, int) or not 0 <= axis < len(shape):
        raise InputError(f"tensor.dim needs a constant axis below {len(shape)}")
    return Tensor((), written_out(shape[axis]))


def _empty(op: Op, values: Values) -> Tensor:
    (declared, kind), builder = _result(op), values.builder
    if declared.count(None) != len(op.operands):
        raise InputError(f"tensor.empty needs {declared.count(None)} sizes, one for each '?'")
    sizes = map(builder.size, values.indices(op.operands))
    message = "this tensor.empty is read, and it holds no values; give it a linalg.fill"
    element = undefined(kind.element, builder.origin.line, message)
    return Tensor(tuple(next(sizes) if size is None else size for size in declared), element)


def _from_elements(op: Op, values: Values) -> Tensor:
    (declared, kind), elements = _result(op), [*map(values.scalar, op.operands)]
    shape = tuple(size or 0 for size in declared)
    fits = indices.multiply(*shape) == len(elements) and all(type_of(x) == kind.element for x in elements)
    if not fits or not 0 < len(elements) <= _MOST_ELEMENTS:
        raise InputError(
            f"tensor.from_elements needs one {kind.element} for each of up to {_MOST_ELEMENTS} elements"
        )
    flat, element = indices.linearize(indices.loops_over(shape), shape), elements[0]
    for place, other in enumerate(elements[1:], 1):
        element = select(compare("eq", flat, place), other, element)
    return Tensor(shape, element)


def _groups(op: Op, narrow: int, wide: int) -> list[list[int]]:
    groups: list[list[int]] = op.details["groups"]
    in_order = not narrow or [*itertools.chain(*groups)] == [*range(wide)]
    if len(groups) != narrow or not all(groups) or not in_order:
        raise InputError(f"{op.name} needs {narrow} groups that list {wide} axes in order")
    return groups


def _reshaped(op: Op, values: Values, source: Tensor, shape: Shape) -> Tensor:
    counts = indices.multiply(*source.shape), indices.multiply(*shape)
    values.builder.require_equal(*counts, f"the shapes of {op.name} disagree: the number of elements")
    view = source.reshaped(shape)
    return values.builder.tensor(*view) if is_plain_load(view.element) else view


def _collapse(op: Op, values: Values) -> Tensor:
    source = values.tensor(op.operands[0])
    groups = _groups(op, len(_result(op)[0]), len(source.shape))
    return _reshaped(
        op, values, source, tuple(indices.multiply(*(source.shape[x] for x in each)) for each in groups)
    )


def _expand(op: Op, values: Values) -> Tensor:
    source, (declared, _), builder = values.tensor(op.operands[0]), _result(op), values.builder
    groups = _groups(op, len(source.shape), len(declared))
    if "shape" not in op.details and None in declared:
        raise InputError("tensor.expand_shape needs an output_shape")
    shape = tuple(map(builder.size, values.indices(op.details.get("shape", declared), len(declared))))
    for axis, (size, group) in enumerate(zip(source.shape, groups, strict=True)):
        whole = indices.multiply(*(shape[each] for each in group))
        builder.require_equal(size, whole, f"the shapes of {op.name} disagree: axis {axis}")
    return _reshaped(op, values, source, shape)


def _reshape(op: Op, values: Values) -> Tensor:
    (source, sizes), (declared, _) = map(values.tensor, op.operands), _result(op)
    if sizes.shape != (len(declared),) or not sizes.type.startswith("i"):
        raise InputError(f"tensor.reshape needs a shape of {len(declared)} integers")
    given = (apply("extsi", sizes.at([axis]), to="i64") for axis in range(len(declared)))
    shape = tuple(
        values.builder.size(x) if size is None else size for x, size in zip(given, declared, strict=True)
    )
    return _reshaped(op, values, source, shape)


def _extract(op: Op, values: Values) -> Tensor:
    source = values.tensor(op.operands[0])
    places = values.indices(op.details["places"], len(source.shape))
    is_inside = are_within(places, source.shape)
    if is_inside == FALSE or (
        all(each.op == "symbol" for each in free(is_inside)) and not parts("loop", *places)
    ):
        values.builder.require(is_inside, "tensor.extract reads outside its tensor")
        is_inside = TRUE
    # What MLIR leaves undefined must still read no memory but the tensor's.
    return Tensor((), select(is_inside, source.at(places, is_inside), constant(source.type, 0)))


def _placed(
    source: Tensor, offsets: Sequence[Term], shape: Shape, around: Term, steps: Sequence[Term] = ()
) -> Term:
    """An element of a tensor that holds `source` at these offsets."""
    places, conditions = [], []
    for axis, (loop, size) in enumerate(zip(indices.loops_over(shape), source.shape, strict=True)):
        distance, step = indices.subtract(loop, offsets[axis]), steps[axis] if steps else 1
        places.append(indices.floor_divide(distance, step))
        conditions.append(compare("eq", indices.multiply(places[-1], step), distance))
        if size != shape[axis]:
            conditions.append(are_within(places[-1:], [size]))
    is_inside = all_of(conditions)
    return select(is_inside, source.at(places, is_inside), around)


def pad(op: Op, values: Values, read_region: RegionReader) -> Tensor:
    source, builder = values.tensor(op.operands[0]), values.builder
    low, high = (values.indices(op.details[side], len(source.shape)) for side in ("low", "high"))
    builder.require(
        all_of(compare("sge", x, 0) for x in (*low, *high)), "tensor.pad is given a negative padding"
    )
    widths = zip(source.shape, low, high, strict=True)
    shape = tuple(
        size if (a, b) == (0, 0) else builder.size(indices.add(a, size, b)) for size, a, b in widths
    )
    yielded = read_region(op, indices.loops_over(shape))
    if [*map(type_of, yielded)] != [source.type]:
        raise InputError(f"tensor.pad must yield one {source.type}")
    if shape == source.shape:
        return source
    return builder.node(
        shape, [_placed(source, low, shape, yielded[0])], padding=Padding(source, (*low,), *yielded)
    )


def _window(
    op: Op, values: Values, whole: Tensor, part_type: Type
) -> tuple[list[Term], Shape, list[Term], Shape]:
    """A slice's offsets, sizes and steps, and its shape without the 1s that its type leaves out."""
    offsets, sizes, steps = (
        values.indices(op.details[x], len(whole.shape)) for x in ("offsets", "sizes", "steps")
    )
    shape = tuple(map(values.builder.size, sizes))
    lasts = (
        indices.add(x, indices.multiply(indices.subtract(n, 1), s))
        for x, n, s in zip(offsets, sizes, steps, strict=True)
    )
    is_inside = all_of([are_within(offsets, whole.shape), are_within(lasts, whole.shape)])
    is_empty = any_of(compare("eq", each, 0) for each in sizes)
    values.builder.require(any_of([is_empty, is_inside]), f"{op.name} reaches outside its tensor")
    kept: list[Term] = []
    declared = part_type.shape or ()
    for written, size in zip(op.details["sizes"], shape, strict=True):
        if written != 1 or declared[len(kept) : len(kept) + 1] == (1,):
            kept.append(size)
    return offsets, shape, steps, tuple(kept)


def _extract_slice(op: Op, values: Values) -> Tensor:
    source = values.tensor(op.operands[0])
    offsets, shape, steps, kept = _window(op, values, source, _result(op)[1])
    places = map(indices.add, offsets, map(indices.multiply, indices.loops_over(shape), steps))
    return Tensor(shape, source.at([*places])).reshaped(kept)


def _insert_slice(op: Op, values: Values) -> Tensor:
    part, whole = map(values.tensor, op.operands)
    offsets, shape, steps, kept = _window(op, values, whole, type_from(op.operands[0].type))
    if (len(kept), part.type) != (len(part.shape), whole.type):
        raise InputError("tensor.insert_slice needs a tensor of its sizes and its type")
    is_forward = all_of(compare("sgt", step, 0) for step in steps)
    values.builder.require(is_forward, "tensor.insert_slice takes only positive steps")
    for axis, sizes in enumerate(zip(kept, part.shape, strict=True)):
        values.builder.require_equal(*sizes, f"the shapes of {op.name} disagree: axis {axis}")
    # Exporters join tensors by inserting each into an empty one.
    around = constant(whole.type, 0) if parts("undefined", whole.element) else whole.element
    return values.builder.tensor(
        whole.shape, _placed(part.reshaped(shape), offsets, whole.shape, around, steps)
    )


def _concat(op: Op, values: Values) -> Tensor:
    pieces, axis, builder = [*map(values.tensor, op.operands)], op.details["axis"], values.builder
    if len({(len(each.shape), each.type) for each in pieces}) != 1 or not 0 <= axis < len(pieces[0].shape):
        raise InputError(f"tensor.concat needs tensors of one rank and type that have an axis {axis}")
    ends: list[Term] = [0, *itertools.accumulate((each.shape[axis] for each in pieces), indices.add)]
    shape = (*pieces[0].shape[:axis], builder.size(ends[-1]), *pieces[0].shape[axis + 1 :])
    element = constant(pieces[0].type, 0)
    for piece, start in zip(pieces, ends, strict=False):
        for other, sizes in enumerate(zip(shape, piece.shape, strict=True)):
            if other != axis:
                builder.require_equal(*sizes, f"the operands of {op.name} disagree: axis {other}")
        element = _placed(piece, [start if each == axis else 0 for each in range(len(shape))], shape, element)
    return builder.tensor(shape, element)


READERS: dict[str, Callable[[Op, Values], Tensor]] = {
    "tensor.dim": _dim,
    "tensor.empty": _empty,
    "tensor.from_elements": _from_elements,
    "tensor.cast": lambda op, values: values.tensor(op.operands[0]),
    "tensor.collapse_shape": _collapse,
    "tensor.expand_shape": _expand,
    "tensor.reshape": _reshape,
    "tensor.extract": _extract,
    "tensor.extract_slice": _extract_slice,
    "tensor.insert_slice": _insert_slice,
    "tensor.concat": _concat,
}
