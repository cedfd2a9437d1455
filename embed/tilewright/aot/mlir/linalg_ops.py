"""The linalg dialect. Each operation is loops, the place of each operand in them, and a body."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import builtin

from tilewright.aot.graph import indices
from tilewright.aot.graph.scalars import any_of, apply, are_within, cast, compare, substituted
from tilewright.aot.graph.tensors import Tensor, accumulator, buffers_in
from tilewright.aot.graph.terms import INDEX, Expr, Term, constant, is_float, op_of, parts, type_of, variable
from tilewright.support.errors import InputError

from . import named, scalar_ops
from .affine_maps import results_of
from .builder import written_out
from .grammar import Op
from .literals import Literals
from .values import RANK_LIMIT, Values, type_from

# From an element of each operand, and the loops, to an element of each result.
Body = Callable[[Sequence[Term], Sequence[Term]], list[Term]]
# For each operand, its indices in terms of the axes.
Maps = list[tuple[Term, ...]]


def _axis(name: str) -> Expr:
    """A loop whose extent is not yet known."""
    return variable("axis", INDEX, name)


def _numbered(count: int) -> tuple[Term, ...]:
    return tuple(_axis(f"d{number}") for number in range(count))


class Structured:
    """One operation. `read` fills in its `maps`, and gives its results.

    One that named.py does not describe is read by the method of its name, as linalg.fill is by `_fill`.
    """

    def __init__(self, op: Op, values: Values, literals: Literals, region: Body) -> None:
        self.op, self.name, self.builder, self.literals = op, op.name, values.builder, literals
        self.attributes, self.region = dict(op.attributes), region
        self.types = [type_from(each.type) for each in op.operands]
        self.operands = [values[each] for each in op.operands]
        self.input_count = count = op.details["input_count"]
        if op.result_types != tuple(op.operand_types[count:]) or not op.results:
            outs = ", ".join(map(str, op.operand_types[count:])) or "which are missing"
            raise InputError(f"the result of {op.name} must have the type of its outs, {outs}")
        self.outputs = [*map(values.tensor, op.operands[count:])]
        self.cast = self._cast()
        self.maps: Maps = []
        # In the order of linalg.index.
        self.order: Sequence[Term] = ()

    def read(self) -> list[Tensor]:
        short = self.name.removeprefix("linalg.")
        described = named.axes_of(self.name)
        body = self._named(described) if described else getattr(self, f"_{short}", self._elementwise)()
        if unknown := [name for name in self.attributes if "." not in name]:
            raise InputError(f"the attribute {min(unknown)} of {self.name} is not supported")
        return self._computed(body)

    def sign_of(self, operand: int) -> str:
        return self.types[operand].sign or self.cast or "s"

    def _cast(self) -> str | None:
        """The sign that it gives its inputs, if it names one."""
        if "cast" not in self.attributes:
            return None
        text = str(self.attributes.pop("cast")).replace(" ", "")
        if not (match := re.fullmatch(r"#linalg\.type_fn<(cast_(un)?signed)>", text)):
            raise InputError(f"cast = {text} is not supported")
        if match[2] and self.name not in named.CASTING:
            raise InputError(
                f"{self.name} has no cast attribute, so MLIR would ignore cast_unsigned; "
                "give the inputs an unsigned type, such as ui8"
            )
        sign = "u" if match[2] else "s"
        for each in self.types[: self.input_count]:
            if each.sign not in ("", sign):
                raise InputError(f"{match[1]} contradicts {each.sign}{each.element}")
        return sign

    def _take(self, count: int) -> None:
        if self.input_count != count:
            raise InputError(f"{self.name} takes {count} in ins, not {self.input_count}")
        if len(self.outputs) != 1:
            raise InputError(f"{self.name} takes one operand in outs")

    def _given_maps(self, axes: Sequence[Term] | None = None) -> None:
        maps: Any = self.attributes.pop("indexing_maps", None)
        are_maps = isinstance(maps, builtin.ArrayAttr) and all(
            isinstance(x, builtin.AffineMapAttr) for x in maps
        )
        if not are_maps or len(maps) != len(self.operands):
            raise InputError(f"indexing_maps must be a list of {len(self.operands)} affine maps")
        self.order = _numbered(min(maps.data[0].data.num_dims, RANK_LIMIT)) if axes is None else axes
        if any((each.data.num_dims, each.data.num_symbols) != (len(self.order), 0) for each in maps):
            raise InputError(f"each map of {self.name} must take {len(self.order)} loops")
        self.maps = [results_of(each.data, self.order) for each in maps]

    def _alike(self) -> None:
        self.order = _numbered(len(self.outputs[0].shape))
        self.maps = [() if each.shape is None else (*self.order,) for each in self.types]

    def _converted(self, elements: Sequence[Term], operand: int) -> Term:
        return cast(elements[operand], self.outputs[0].type, self.sign_of(operand) == "u")

    def _steps(self, name: str, count: int) -> list[int]:
        found: Any = self.attributes.pop(name, None) if count else None
        if found is None:
            return [1] * count
        is_dense = (
            isinstance(found, builtin.ArrayAttr)
            and len(found) == 2
            and isinstance(found.data[0], builtin.IntAttr)
        )
        if not is_dense or min(steps := self.literals.integers(found.data[0].data, count)) < 1:
            raise InputError(
                f"{name} must be {count} positive numbers, such as dense<1> : vector<{count}xi64>"
            )
        return steps

    def _named(self, described: named.Named) -> Body:
        self._take(len(described.axes) - 1)
        windows = [each for each in described.axes[0] if "+" in each]
        strides, dilations = (self._steps(name, len(windows)) for name in ("strides", "dilations"))
        steps = dict(zip(windows, zip(strides, dilations, strict=True), strict=True))

        def index(axis: str) -> Term:
            return indices.add(*map(indices.multiply, map(_axis, axis.split("+")), steps.get(axis, [1])))

        self.maps = [tuple(map(index, each)) for each in described.axes]
        if self.name in named.LOOPS and "indexing_maps" in self.attributes:
            self._given_maps([*map(_axis, named.LOOPS[self.name])])
        if joins := described.joins:
            is_unsigned = joins.endswith("unsigned") or self.sign_of(0) == "u"
            return lambda x, _: [_elementwise(joins, [x[2], cast(x[0], type_of(x[2]), is_unsigned)])]
        return self._multiply_add

    def _multiply_add(self, elements: Sequence[Term], _: Sequence[Term]) -> list[Term]:
        a, b, *zero_points = (self._converted(elements, each) for each in range(self.input_count))
        if zero_points:
            a, b = _elementwise("sub", [a, zero_points[0]]), _elementwise("sub", [b, zero_points[1]])
        if type_of(a) == "i1":
            return [apply("ori", elements[-1], apply("andi", a, b))]
        return [_elementwise("add", [elements[-1], _elementwise("mul", [a, b])])]

    def _contract(self) -> Body:
        self._take(2)
        self._given_maps()
        return self._multiply_add

    def _generic(self) -> Body:
        self._given_maps()
        for ignored in ("doc", "library_call"):
            self.attributes.pop(ignored, None)
        kinds = re.findall("parallel|reduction", str(self.attributes.pop("iterator_types", "")))
        if len(kinds) != len(self.order):
            raise InputError(
                f"iterator_types must say parallel or reduction for each of {len(self.order)} loops"
            )
        return self.region

    def _elementwise(self) -> Body:
        kind = self.name.removeprefix("linalg.")
        if is_general := kind.startswith("elem"):
            given = self.attributes.pop("kind" if kind == "elementwise" else "fun", "")
            kind = re.findall(r"\w*(?=\W*$)", str(given))[0]
            if kind not in named.ELEMENTWISE:
                raise InputError(f"the kind {kind} of {self.name} is not supported")
        self._take(self.input_count or 1)
        self._given_maps() if "indexing_maps" in self.attributes else self._alike()
        if is_general and kind != "select":
            return lambda x, _: [_elementwise(kind, [self._converted(x, each) for each in range(len(x) - 1)])]
        return lambda elements, _: [_elementwise(kind, elements[:-1])]

    def _short_body(self, order: Callable[[Sequence[Term]], Sequence[Term]]) -> Body:
        """`{ arith.addf }` in place of a region."""
        name = self.op.details["body"]
        if name not in scalar_ops.FORMS:
            raise InputError(f"the operation {name[:60]} is not supported in {self.name}")
        return lambda elements, _: [scalar_ops.applied(name, order(elements), self.outputs[0].type)]

    def _map(self) -> Body:
        self._take(self.input_count)
        self._alike()
        if not self.op.regions:
            return self._short_body(lambda elements: elements[:-1])
        # Only later versions of MLIR pass the output's element too.
        count = len(self.op.regions[0].blocks[0].args)
        return lambda elements, loops: self.region(elements[:count], loops)

    def _listed_axes(self, key: str, rank: int) -> list[int]:
        axes: list[int] = self.op.details.get(key, [-1])
        if len({*axes} & {*range(rank)}) != len(axes):
            raise InputError(f"{self.name} needs {key} = [...], of different axes below {rank}")
        self.order = _numbered(rank)
        return axes

    def _without(self, axes: Sequence[int]) -> tuple[Term, ...]:
        return tuple(each for number, each in enumerate(self.order) if number not in axes)

    def _reduce(self) -> Body:
        kept = self._without(self._listed_axes("dimensions", len(self.operands[0].shape)))
        self.maps = [(*self.order,)] * self.input_count + [kept] * len(self.outputs)
        return self.region if self.op.regions else self._short_body(lambda elements: elements[::-1])

    def _broadcast(self) -> Body:
        self._take(1)
        self.maps = [
            self._without(self._listed_axes("dimensions", len(self.outputs[0].shape))),
            (*self.order,),
        ]
        return lambda elements, _: [elements[0]]

    def _transpose(self) -> Body:
        self._take(1)
        permutation = self._listed_axes("permutation", len(self.operands[0].shape))
        self.maps = [(*self.order,), tuple(self.order[each] for each in permutation)]
        return lambda elements, _: [elements[0]]

    def _copy(self) -> Body:
        self._take(1)
        self._alike()
        return lambda elements, _: [self._converted(elements, 0)]

    def _fill(self) -> Body:
        self._take(1)
        if self.operands[0].shape or self.operands[0].type != self.outputs[0].type:
            given, _ = self.op.operand_types
            raise InputError(f"{self.name} puts {given} into a tensor of {self.outputs[0].type}")
        self._alike()
        self.maps[0] = ()
        return lambda elements, _: [elements[0]]

    def _extents(self) -> dict[Term, Term]:
        found: dict[Term, Term] = {}
        for operand, places, kind in zip(self.operands, self.maps, self.op.operand_types, strict=True):
            if len(places) != len(operand.shape):
                raise InputError(f"{self.name} needs a tensor of rank {len(places)}, not {kind}")
            for place, size in zip(places, operand.shape, strict=True):
                if isinstance(place, Expr) and place.op == "axis":
                    what = f"the operands of {self.name} disagree: {place.data}"
                    self.builder.require_equal(found.setdefault(place, size), size, what)
                    found[place] = size if isinstance(size, int) else found[place]
        every = {*self.order, *parts("axis", *(place for places in self.maps for place in places))}
        if every - found.keys():
            raise InputError(f"each loop of {self.name} must be a whole axis of one of its operands")
        return found

    def _require_within(self, place: Term, size: Term) -> None:
        loops = parts("loop", place)
        if (linear := indices.strides_of(place, loops)) is None:
            raise InputError("an index in a map must be a sum of loops times numbers")
        ends, counts = [linear[0]] * 2, [*map(written_out, indices.extents(loops))]
        for step, count in zip(linear[1], counts, strict=True):
            end = indices.typical(step) > 0
            ends[end] = indices.add(ends[end], indices.multiply(step, indices.subtract(count, 1)))
        for each in loops if len(loops) > 1 else ():
            if each.data >= len(self.outputs[0].shape):
                has_taps = compare("sgt", written_out(indices.extent(each)), 0)
                self.builder.require(has_taps, f"a window of {self.name} has no taps")
        cases = [*(compare("eq", each, 0) for each in counts), are_within(ends, [written_out(size)] * 2)]
        self.builder.require(any_of(cases), f"{self.name} reaches outside an input")

    def _input(self, operand: Tensor, places: Sequence[Term], loops: dict[Term, Term]) -> Term:
        located = [substituted(each, loops) for each in places]
        for written, place, size in zip(places, located, operand.shape, strict=True):
            if op_of(written) != "axis":
                self._require_within(place, size)
        # A convolution is known by the axes of what it reads, which a view would hide.
        has_window = any(len(parts("loop", each)) > 1 for each in located)
        if has_window and self.builder.padded.isdisjoint(buffers_in(operand.element)):
            operand = self.builder.node(operand.shape, [operand.element])
        return operand.at(located)

    def _computed(self, body: Body) -> list[Tensor]:
        extents, out_maps = self._extents(), self.maps[self.input_count :]
        # A reduction may keep an axis of size 1.
        kept = [each for each in out_maps[0] if each != 0]
        is_projection = all(op_of(each) == "axis" for each in kept) and len({*kept}) == len(kept)
        if not is_projection or any(each != out_maps[0] for each in out_maps):
            raise InputError(f"the outs of {self.name} must all have one map, which only lists loops")
        shape = tuple(extents.get(each, 1) for each in out_maps[0])
        for output in self.outputs:
            for axis, sizes in enumerate(zip(shape, output.shape, strict=True)):
                self.builder.require_equal(*sizes, f"{self.name} would write part of its outs: axis {axis}")
        inner = [each for each in extents if each not in kept]
        depth, outer = tuple(extents[each] for each in inner), indices.loops_over(shape)
        loops = dict(zip([*out_maps[0], *inner], indices.loops_over(shape + depth), strict=True))
        loops.pop(0, None)

        inputs = [
            *map(functools.partial(self._input, loops=loops), self.operands[: self.input_count], self.maps)
        ]
        starts = [each.at(outer) for each in self.outputs]
        sums = [accumulator(number, each.type) for number, each in enumerate(self.outputs)]
        yielded = body([*inputs, *(sums if inner else starts)], [loops[each] for each in self.order])
        if [*map(type_of, yielded)] != [each.type for each in self.outputs]:
            raise InputError(f"{self.name} must yield {', '.join(each.type for each in self.outputs)}")
        if not inner:
            return [self.builder.tensor(shape, each) for each in yielded]
        results = []
        for number in range(len(sums)):
            # Each result has only the accumulators that it needs.
            used = [number]
            for each in used:
                used += [x.data for x in parts("accumulator", yielded[each]) if x.data not in used]
            renumbered = {sums[old]: accumulator(new, sums[old].type) for new, old in enumerate(used)}
            updates = [substituted(yielded[each], renumbered) for each in used]
            results.append(self.builder.node(shape, [starts[each] for each in used], updates, depth))
        return results


def _elementwise(kind: str, args: Sequence[Term]) -> Term:
    type = type_of(args[-1])
    if kind in ("square", "reciprocal"):
        args = [args[0] if kind == "square" else constant(type, 1), *args]
    return scalar_ops.applied(named.ELEMENTWISE[kind][0 if is_float(type) else -1], args, type)
