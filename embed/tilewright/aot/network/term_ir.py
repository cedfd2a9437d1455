"""Writes terms as LLVM IR, on vectors that run along one loop."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.aot.graph import indices, primitives
from tilewright.aot.graph.definitions import in_primitives
from tilewright.aot.graph.primitives import CASTS, PREDICATES, PRIMITIVES, is_narrow_float
from tilewright.aot.graph.tensors import offset_of, with_loads
from tilewright.aot.graph.terms import (
    INDEX,
    TRUE,
    Expr,
    Term,
    bits_of,
    bytes_of,
    free,
    is_float,
    post_order,
    variable,
)
from tilewright.compiler.ir import Body, real
from tilewright.support.errors import InputError

from .activations import ACTIVATIONS

_FLOATS = {"f32": "float", "f64": "double"}
_DIVISIONS = ("sdiv", "udiv", "srem", "urem")
# Out of range, these give poison, where we want any number.
_PARTIAL = ("shl", "ashr", "lshr", "fptosi", "fptoui")


class Value(NamedTuple):
    text: str
    # That of a term.
    type: str
    # 1 for a scalar.
    lanes: int = 1

    @property
    def kind(self) -> str:
        return kind_of(self.type, self.lanes)

    def __str__(self) -> str:
        return f"{self.kind} {self.text}"


def kind_of(type: str, lanes: int = 1) -> str:
    """Narrow floats are held as their bits."""
    scalar = _FLOATS.get(type, f"i{bits_of(type)}")
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _in_memory(type: str) -> str:
    return "i8" if bits_of(type) < 8 else type


class Writer:
    """Its code has no branches, but in `store`. `known` has the values of variables and buffers' addresses.

    A vector holds `lanes` turns of the loop `along`, from its known value on. With a `count`, only so many
    lanes are in use.
    """

    def __init__(
        self,
        body: Body,
        known: Mapping[Any, Value],
        along: Term = 0,
        lanes: int = 1,
        count: Term | None = None,
    ) -> None:
        self.body, self.known, self.lanes = body, known, lanes
        self._along = along if lanes > 1 else 0
        self._values: dict[Term, Value] = {}
        self._steps = Value(f"<{', '.join(f'i64 {each}' for each in range(lanes))}>", INDEX, lanes)
        self._count = count
        self.mask = Value("true", "i1") if count is None else self._first(self.value(count))

    def _first(self, count: Value) -> Value:
        """In 32 bits, so that the comparison is no wider than the data."""
        steps = Value(self._steps.text.replace("i64", "i32") if self.lanes > 1 else "0", "i32", self.lanes)
        return self._do("icmp slt", steps, self._cast("trunc", count, "i32"), type="i1")

    def value(self, term: Term) -> Value:
        term = with_loads(in_primitives(term), self._addressed)
        for part in post_order([term], lambda each: each in self._values or each in self.known):
            if part not in self._values:
                self._values[part] = self._written(part)
        return self._of(term)

    def word(self, term: Term) -> int | str:
        return term if isinstance(term, int) else self._cast("trunc", self.value(term), self.body.word).text

    def store(self, value: Value, address: Value, offset: Term) -> None:
        """At an offset that steps by one from lane to lane."""
        place = self._element(address, self._start_of(offset), value.type)
        value = self.spread(value, self.lanes)
        if (stored := _in_memory(value.type)) != value.type:
            value = self._cast("zext" if value.type == "i1" else "sext", value, stored)
        body, align = self.body, f"align {bytes_of(stored)}"
        if self._count is None:
            return body.do(f"store {value}, ptr {place}, {align}")
        # One lane is never stored through a mask; ukernels/vector.h says why.
        count = self.word(self._count)
        with body.when(body.compare("eq", count, 1)):
            body.do(f"store {self.lane(value, 0)}, ptr {place}, {align}")
        with body.when(body.compare("ne", count, 1)):
            body.do(f"call void @llvm.masked.store({value}, ptr {align} {place}, {self.mask})")

    def spread(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if not value.text.startswith("%"):
            return Value(f"splat ({value})", value.type, lanes)
        first = self.body.value(f"insertelement {kind_of(value.type, lanes)} poison, {value}, i32 0")
        return self._shuffled(Value(first, value.type, lanes), [0] * lanes)

    def lane(self, value: Value, number: int) -> Value:
        return (
            Value(self.body.value(f"extractelement {value}, i32 {number}"), value.type)
            if value.lanes > 1
            else value
        )

    def select(self, condition: Value, chosen: Value, other: Value) -> Value:
        lanes = max(each.lanes for each in (condition, chosen, other))
        operands = ", ".join(str(self.spread(each, lanes)) for each in (condition, chosen, other))
        return Value(self.body.value(f"select {operands}"), chosen.type, lanes)

    def _of(self, term: Term) -> Value:
        return Value(str(term), INDEX) if isinstance(term, int) else self._values[term]

    def _addressed(self, load: Expr) -> Term:
        """As a "row" if its lanes are neighbours in memory, and else as a "read" at an offset for each."""
        offset = offset_of(load)
        start, steps = indices.strides_of(offset, [self._along]) or (0, ())
        if steps == (1,) and not self._varies(start):
            return variable("row", load.type, load.data, (load.args[0], start))
        return variable("read", load.type, load.data, (load.args[0], offset))

    def _varies(self, term: Term) -> bool:
        return any(
            x == self._along or x.op == "row" or (x in self.known and self.known[x].lanes > 1)
            for x in free(term)
        )

    def _start_of(self, offset: Term) -> Value:
        start = self.value(indices.subtract(offset, self._along))
        return start if self._along == 0 else self._do("add", start, self.known[self._along])

    def _written(self, part: Expr) -> Value:
        if part in self.known:
            return self._do("add", self.known[part], self._steps) if part == self._along else self.known[part]
        args = [*map(self._of, part.args)]
        if part.op == "constant":
            return _constant(part)
        if part.op == "size":
            return args[0]
        if part.op in ("row", "read"):
            return self._load(part, *args)
        if part.op == "polynomial":
            total = self._of(0)
            for factors, number in part.data:
                product = self._of(number)
                for each in factors:
                    product = self._do("mul", self._of(each), product)
                total = self._do("add", product, total)
            return total
        if part.op == "floordivsi":
            return self._floor_divide(args[0], args[1], is_count=indices.is_nonnegative(part))
        if part.op == "select":
            return self.select(*args)
        if part.op in PREDICATES:
            return self._do(f"{part.op[-1]}cmp {part.data}", *args, type="i1")
        if part.op in CASTS:
            return self._converted(part.op, args[0], part.type)
        if part.op in ACTIVATIONS or PRIMITIVES[part.op].llvm == "step":
            return self._in_library(f"step_{part.op}", args[0], part.type)
        return self._do(PRIMITIVES[part.op].llvm, *args)

    def _do(self, instruction: str, *args: Value, type: str | None = None) -> Value:
        lanes = max(each.lanes for each in args)
        first, *others = (self.spread(each, lanes) for each in args)
        if instruction in _DIVISIONS:
            others = [self._safe_divisor(first, others[0], is_signed=instruction[0] == "s")]
        if instruction.startswith("llvm."):
            text = f"call {first.kind} @{instruction}({', '.join(map(str, (first, *others)))})"
        else:
            text = ", ".join([f"{instruction} {first}", *(each.text for each in others)])
        value = Value(self.body.value(text), type or first.type, lanes)
        # A needless freeze would hide the upper half of a product from the back end.
        is_short_shift = args[-1].text.isdigit() and int(args[-1].text) < bits_of(first.type)
        return value if is_short_shift else self._frozen(instruction, value)

    def _frozen(self, instruction: str, value: Value) -> Value:
        return value._replace(text=self.body.value(f"freeze {value}")) if instruction in _PARTIAL else value

    def _safe_divisor(self, dividend: Value, divisor: Value, is_signed: bool) -> Value:
        """1 in place of one that would trap, as may a spare lane's."""
        type = divisor.type
        traps = self._do("icmp eq", divisor, Value("0", type), type="i1")
        if is_signed:
            is_least = self._do("icmp eq", dividend, Value(str(-(1 << bits_of(type) - 1)), type), type="i1")
            negates = self._do("icmp eq", divisor, Value("-1", type), type="i1")
            traps = self._do("or", traps, self._do("and", is_least, negates))
        return self.select(traps, Value("1", type), divisor)

    def _floor_divide(self, a: Value, b: Value, is_count: bool) -> Value:
        if is_count:
            return self._do("udiv", a, b)
        zero, rest = Value("0", a.type), self._do("srem", a, b)
        differs = self._do("icmp slt", self._do("xor", rest, b), zero, type="i1")
        is_over = self._do("and", differs, self._do("icmp ne", rest, zero, type="i1"))
        return self._do("add", self._do("sdiv", a, b), self._cast("sext", is_over, a.type))

    def _cast(self, instruction: str, value: Value, type: str) -> Value:
        if kind_of(type) == kind_of(value.type):
            return value._replace(type=type)
        text = self.body.value(f"{instruction} {value} to {kind_of(type, value.lanes)}")
        return self._frozen(instruction, Value(text, type, value.lanes))

    def _converted(self, op: str, value: Value, type: str) -> Value:
        if op != "bitcast" and is_narrow_float(value.type):
            return self._in_library("load_operand", value, type)
        if op != "bitcast" and is_narrow_float(type):
            return self._in_library("narrow", value, type)
        return self._cast(CASTS[op].llvm, value, type)

    def _shuffled(self, value: Value, picks: Sequence[int]) -> Value:
        chosen = f"<{len(picks)} x i32> <{', '.join(f'i32 {each}' for each in picks)}>"
        return Value(self.body.value(f"shufflevector {value}, {value}, {chosen}"), value.type, len(picks))

    def _in_library(self, function: str, value: Value, type: str) -> Value:
        """Those functions work on memory, and on the lengths of vectors that the library's tiles have."""
        body, library = self.body, self.body.module.library
        narrow, wide = sorted((value.type, type), key=bits_of)
        if wide not in library.step_values:
            raise InputError(
                f"this library was built without {wide}, which {function.removeprefix('step_')} needs"
            )
        narrow = library.name_for(narrow)
        if narrow not in library.step_values[wide]["operands"]:
            raise InputError(f"this library has no {narrow}; a types.yaml can add it, with `mlir: {narrow}`")
        if function == "narrow" and narrow not in library.elements[wide].to:
            raise InputError(
                f"nothing can be rounded to {type}; extend it with arith.extf, and work in {wide}"
            )
        widths = library.step_values[wide]["lanes"]
        width = min((each for each in widths if each >= value.lanes), default=max(widths))
        lanes = max(width, value.lanes)
        given, result = (body.slot(f"[{lanes} x {kind_of(each)}], align 8") for each in (value.type, type))
        filled = (
            self._shuffled(value, [x % value.lanes for x in range(lanes)])
            if 1 < value.lanes < lanes
            else self.spread(value, lanes)
        )
        body.do(f"store {filled}, ptr {given}, align {bytes_of(value.type)}")
        for first in range(0, lanes, width):
            source, into = (
                body.offset(x, first * bytes_of(each)) for x, each in ((given, value.type), (result, type))
            )
            symbol, code = f"tw_{function}_{wide}x{width}", library.elements[narrow].code
            arguments = {"load_operand": (into, source, code, "false", width), "narrow": (into, source, code)}
            body.call(symbol, *arguments.get(function, (source, width, 0)))
        place = given if type == value.type else result
        return Value(
            body.value(f"load {kind_of(type, value.lanes)}, ptr {place}, align {bytes_of(type)}"),
            type,
            value.lanes,
        )

    def _element(self, address: Value, offset: Value, type: str) -> str:
        index = self._cast("trunc", offset, self.body.word)
        return self.body.value(f"getelementptr {kind_of(_in_memory(type))}, ptr {address.text}, {index}")

    def _load(self, part: Expr, condition: Value, offset: Value) -> Value:
        body, type = self.body, _in_memory(part.type)
        align = f"align {bytes_of(type)}"
        if part.op == "row":
            offset = self._do("add", offset, self.known[self._along])
        elif condition.lanes > 1:
            offset = self.spread(offset, self.lanes)
        place, lanes = (
            self._element(self.known[part.data], offset, type),
            self.lanes if part.op == "row" else offset.lanes,
        )
        kind = kind_of(type, lanes)
        if lanes == 1:
            if part.args[0] != TRUE:
                place = body.value(f"select {condition}, ptr {place}, ptr {body.module.array('i64', [0])}")
            text = f"load {kind}, ptr {place}, {align}"
        else:
            mask = self.spread(self._do("and", self.mask, condition), lanes)
            function, pointers = ("load", "ptr") if part.op == "row" else ("gather", f"<{lanes} x ptr>")
            passed = f"{pointers} {align} {place}, {mask}, {kind} zeroinitializer"
            text = f"call {kind} @llvm.masked.{function}({passed})"
        return self._cast("trunc", Value(body.value(text), type, lanes), part.type)


def _constant(part: Expr) -> Value:
    if part.type in _FLOATS:
        return Value(real(part.data), part.type)
    if is_float(part.type):
        bits = np.array(part.data, primitives.numpy_type(part.type)).view(f"i{bytes_of(part.type)}")
        return Value(str(bits), part.type)
    return Value(str(bool(part.data)).lower() if part.type == "i1" else str(part.data), part.type)
