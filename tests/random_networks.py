"""Random functions of several linalg operations, with the results that NumPy gives them.

All values are small integers, so that every sum is exact in any order.
"""

import itertools
import math
import re
from random import Random
from typing import NamedTuple

import numpy as np

_MOST_ELEMENTS, _MOST_RANK = 20_000, 5
_JOINS = {
    "f32": {"addf": np.add, "subf": np.subtract, "mulf": np.multiply, "maximumf": np.maximum},
    "i32": {"addi": np.add, "subi": np.subtract, "muli": np.multiply, "maxsi": np.maximum},
}


class Size(NamedTuple):
    number: int
    # Of the index that holds it, if it is dynamic.
    name: str = ""

    def __str__(self) -> str:
        return self.name or str(self.number)


class Tensor(NamedTuple):
    name: str
    shape: tuple[Size, ...]
    element: str
    values: np.ndarray

    @property
    def type(self) -> str:
        return _type(self.shape, self.element)


def _type(shape, element) -> str:
    return f"tensor<{'x'.join([*('?' if size.name else str(size) for size in shape), element])}>"


def _joined(items) -> str:
    return ", ".join(map(str, items))


def _listed(tensors) -> str:
    return f"{_joined(each.name for each in tensors)} : {_joined(each.type for each in tensors)}"


class RandomNetwork:
    def __init__(self, seed: int) -> None:
        self.random, self._numbers = Random(seed), np.random.default_rng(seed)
        self.arguments, self._lines = [], []
        self.element = self.random.choice(["f32", "f32", "i32"])
        self._add, self._subtract, self._multiply, self._maximum = _JOINS[self.element]
        self._dynamic_share = self.random.choice([0, 0.3, 1])
        self.tensors = [self._operand([self._new_size() for _ in range(self.random.randint(2, 4))], False)]
        steps = [self._contract, self._convolve, self._elementwise] * 3 + [self._reshape, self._transpose] * 2
        steps += [self._pad, self._slice, self._reduce, self._concatenate]
        for step in self.random.choices(steps, k=self.random.randint(2, 7)):
            x = self.tensors[-1] if self.random.random() < 0.85 else self.random.choice(self.tensors)
            if x.shape and x.values.size < _MOST_ELEMENTS and np.abs(x.values).max() < 2000:
                self.tensors.append(step(x))
        self.results = [self.tensors[-1], *self.random.sample(self.tensors, self.random.random() < 0.3)]

    @property
    def text(self) -> str:
        arguments = _joined(f"{each.name}: {each.type}" for each in self.arguments)
        head = f"func.func @f({arguments}) -> ({_joined(each.type for each in self.results)}) {{"
        return "\n  ".join([head, *self._lines, f"return {_listed(self.results)}"]) + "\n}\n"

    def _emit(self, operation: str) -> str:
        self._lines.append(f"%v{len(self._lines)} = {operation}")
        return f"%v{len(self._lines) - 1}"

    def _tensor(self, operation: str, shape, values, element=None) -> Tensor:
        element = element or self.element
        name = self._emit(operation.replace("$type", _type(shape, element)))
        return Tensor(name, (*shape,), element, np.asarray(values))

    def _new_size(self) -> Size:
        return Size(self.random.choice([1, 2, 3, 4, 4, 6, 6, 7, 9, 17]))

    def _size(self, operation: str, a: Size, b: Size) -> Size:
        number = {"addi": int.__add__, "muli": int.__mul__, "floordivsi": int.__floordiv__}[operation]
        if not a.name and not b.name:
            return Size(number(a.number, b.number))
        names = (each.name or self._emit(f"arith.constant {each} : index") for each in (a, b))
        return Size(number(a.number, b.number), self._emit(f"arith.{operation} {_joined(names)} : index"))

    def _scalar(self, number: int, element=None) -> str:
        element = element or self.element
        return self._emit(f"arith.constant {float(number) if element == 'f32' else number} : {element}")

    def _operand(self, shape, may_be_constant=True, element=None) -> Tensor:
        element = element or self.element
        values = self._numbers.integers(-3, 4, [each.number for each in shape])
        if may_be_constant and not any(each.name for each in shape) and self.random.random() < 0.7:
            literal = values.astype(float if element == "f32" else int).tolist()
            return self._tensor(f"arith.constant dense<{literal}> : $type", shape, values, element)
        shape = [x._replace(name="?") if self.random.random() < self._dynamic_share / 2 else x for x in shape]
        name, kind = f"%a{len(self.arguments)}", _type(shape, element)
        for axis, size in enumerate(shape):
            if size.name:
                index = self._emit(f"arith.constant {axis} : index")
                shape[axis] = size._replace(name=self._emit(f"tensor.dim {name}, {index} : {kind}"))
        self.arguments.append(Tensor(name, (*shape,), element, values))
        return self.arguments[-1]

    def _start(self, shape) -> Tensor:
        """Zeros, another number, an operand or an earlier tensor."""
        if self.random.random() < 0.25:
            alike = [each for each in self.tensors if each.shape == (*shape,)]
            return self.random.choice(alike) if alike else self._operand(shape)
        sizes, number = _joined(each for each in shape if each.name), self.random.choice([0, 0, 2])
        values = np.full([each.number for each in shape], number)
        empty = self._tensor(f"tensor.empty({sizes}) : $type", shape, values)
        fill = f"linalg.fill ins({self._scalar(number)} : {self.element}) outs({_listed([empty])}) -> $type"
        return self._tensor(fill, shape, values)

    def _generic(self, inputs, axes, start: Tensor, values, *body: str) -> Tensor:
        """`axes` has each operand's indices. The body reads %x0, %x1 and so on, and sets %r."""
        loops = self._shuffled(sorted(set(re.findall("[a-z]", str(axes)))))
        maps = _joined(f"affine_map<({_joined(loops)}) -> ({_joined(each)})>" for each in axes)
        kinds = _joined('"parallel"' if each in axes[-1] else '"reduction"' for each in loops)
        scalars = _joined(f"%x{number}: {each.element}" for number, each in enumerate([*inputs, start]))
        lines = [
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}",
            f"ins({_listed(inputs)}) outs({_listed([start])}) {{ ^bb0({scalars}):",
            *(each if ":" in each else f"{each} : {self.element}" for each in body),
            f"linalg.yield %r : {self.element} }} -> $type",
        ]
        return self._tensor("\n    ".join(lines), start.shape, values)

    def _shuffled(self, items, chance=0.6) -> list:
        return self.random.sample([*items], len(items)) if self.random.random() < chance else [*items]

    def _sum_of_products(self, inputs, axes, start: Tensor, sums) -> Tensor:
        """`sums` gives them from the values of the factors. Integers are bytes, with zero points."""
        body, factors, arrays, inputs = [], [], [], [*inputs]
        for number, each in enumerate(inputs):
            factor, values = f"%x{number}", each.values
            if each.element == "i8":
                sign, zero_point = self.random.choice("su"), self.random.choice([0, 0, 3])
                body += [f"%w{number} = arith.ext{sign}i {factor} : i8 to i32"]
                body += [f"%f{number} = arith.subi %w{number}, {self._scalar(zero_point)}"]
                factor, values = f"%f{number}", (values & 255 if sign == "u" else values) - zero_point
            factors.append(factor)
            arrays.append(values)
        body += [f"%p = arith.{self._multiply} {_joined(self._shuffled(factors))}"]
        body += [f"%r = arith.{self._add} {_joined(self._shuffled(['%p', '%x2']))}"]
        return self._generic(inputs, axes, start, start.values + sums(*arrays), *body)

    def _narrowed(self, x: Tensor) -> Tensor:
        if self.element == "f32":
            return x
        empty = self._emit(
            f"tensor.empty({_joined(each for each in x.shape if each.name)}) : {_type(x.shape, 'i8')}"
        )
        copy = f"linalg.copy ins({_listed([x])}) outs({empty} : $type) -> $type"
        return self._tensor(copy, x.shape, x.values.astype(np.int8).astype(int), "i8")

    def _contract(self, x: Tensor) -> Tensor:
        x, own = self._narrowed(x), "abcdefgh"[: len(x.shape)]
        sizes = dict(zip(own, x.shape, strict=True)) | {each: self._new_size() for each in "yz"}
        summed = self.random.sample(own, min(len(own), self.random.choice([1, 1, 1, 2])))
        kept = [each for each in own if each not in summed]
        batch = [each for each in kept if self.random.random() < 0.2]
        columns = "yz"[: min(self.random.choice([0, 1, 1, 1, 2]), _MOST_RANK - len(kept))]
        rhs, out = (
            "".join(self._shuffled(each)) for each in ([*batch, *summed, *columns], [*kept, *columns])
        )
        weights = self._operand([*map(sizes.get, rhs)], element=x.element)
        start = self._start([*map(sizes.get, out)])
        return self._sum_of_products(
            [x, weights], [[*own], [*rhs], [*out]], start, lambda a, b: np.einsum(f"{own},{rhs}->{out}", a, b)
        )

    def _convolve(self, x: Tensor) -> Tensor:
        x, own = self._narrowed(x), "abcdefgh"[: len(x.shape)]
        sliding = self.random.sample(range(len(own)), min(len(own), self.random.choice([1, 2, 2, 2])))
        if self.random.random() < 0.6:
            x = self._pad(x, sliding + [self.random.randrange(len(own))] * (self.random.random() < 0.1))
        sizes, places, taps, windows = dict(zip(own, x.shape, strict=True)), [*own], "st"[: len(sliding)], []
        for axis, tap in zip(sliding, taps, strict=True):
            stride, dilation, skip = (
                self.random.choice(each) for each in ([1, 1, 2, 3], [1, 1, 2], [0, 0, 0, 1])
            )
            skip = min(skip, x.shape[axis].number - 1)
            count = min(self.random.choice([1, 2, 3, 3]), (x.shape[axis].number - 1 - skip) // dilation + 1)
            room = self._size("addi", x.shape[axis], Size(stride - 1 - skip - (count - 1) * dilation))
            sizes |= {tap: Size(count), own[axis]: self._size("floordivsi", room, Size(stride))}
            places[axis] = f"{own[axis]} * {stride} + {tap} * {dilation} + {skip}"
            outputs = np.arange(sizes[own[axis]].number)[:, None]
            windows.append((axis, outputs * stride + np.arange(count) * dilation + skip))
        others = [each for axis, each in enumerate(own) if axis not in sliding]
        roles = {each: self.random.choice(["batch", "group", "channel", "channel"]) for each in others}
        kept = [each for each in own if roles.get(each) != "channel"]
        filters = "z" * (len(kept) < _MOST_RANK and self.random.random() < 0.75)
        sizes["z"] = self._new_size()
        rhs = "".join(self._shuffled([*taps, *(each for each in others if roles[each] != "batch"), *filters]))
        out = "".join(self._shuffled([*kept, *filters]))

        def sums(image, weights):
            for axis, window in windows:
                image = np.moveaxis(image.take(window, axis), axis + 1, -1)
            return np.einsum(f"{own}{taps},{rhs}->{out}", image, weights)

        weights = self._operand([*map(sizes.get, rhs)], element=x.element)
        return self._sum_of_products(
            [x, weights], [places, [*rhs], [*out]], self._start([*map(sizes.get, out)]), sums
        )

    def _elementwise(self, x: Tensor) -> Tensor:
        own = "abcdefgh"[: len(x.shape)]
        sizes, out = dict(zip(own, x.shape, strict=True)), "".join(self._shuffled(own, 0.2))
        alike = [each for each in self.tensors if each.shape == x.shape]
        if self.random.random() < 0.4:
            axes, other = own, self.random.choice(alike)
        else:
            axes = "".join(self._shuffled([each for each in own if self.random.random() < 0.5], 0.3))
            other = self._operand([*map(sizes.get, axes)])
        spread = np.einsum(f"{own},{axes}->{own}", np.ones_like(x.values), other.values)
        name, join = self.random.choice([*_JOINS[self.element].items()])
        values = np.einsum(f"{own}->{out}", join(x.values, spread))
        start = self._start([*map(sizes.get, out)])
        return self._generic(
            [x, other], [[*own], [*axes], [*out]], start, values, f"%r = arith.{name} %x0, %x1"
        )

    def _reduce(self, x: Tensor) -> Tensor:
        own, axis = [*"abcdefgh"[: len(x.shape)]], self.random.randrange(len(x.shape))
        name = self.random.choice([self._add, self._maximum])
        join, start = _JOINS[self.element][name], self._start(x.shape[:axis] + x.shape[axis + 1 :])
        values = join(start.values, join.reduce(x.values, axis))
        return self._generic(
            [x], [own, own[:axis] + own[axis + 1 :]], start, values, f"%r = arith.{name} %x0, %x1"
        )

    def _transpose(self, x: Tensor) -> Tensor:
        order = self._shuffled(range(len(x.shape)), 1)
        start = self._start([x.shape[each] for each in order])
        transpose = f"linalg.transpose ins({_listed([x])}) outs({_listed([start])}) permutation = {order}"
        return self._tensor(transpose, start.shape, x.values.transpose(order))

    def _reshape(self, x: Tensor) -> Tensor:
        axis, rank = self.random.randrange(len(x.shape)), len(x.shape)
        if axis + 1 < rank and (rank == _MOST_RANK or self.random.random() < 0.6):
            shape = [*x.shape[:axis], self._size("muli", *x.shape[axis : axis + 2]), *x.shape[axis + 2 :]]
            operation, tail = "collapse", ""
        elif rank < _MOST_RANK:
            part = Size(math.gcd(x.shape[axis].number, self.random.choice([2, 3, 6])))
            pair = self._shuffled([self._size("floordivsi", x.shape[axis], part), part])
            shape = [*x.shape[:axis], *pair, *x.shape[axis + 1 :]]
            operation, tail = "expand", f"output_shape [{_joined(shape)}]"
        else:
            return x
        groups = [[each] for each in range(max(rank, len(shape)))]
        groups[axis : axis + 2] = [[axis, axis + 1]]
        values = x.values.reshape([each.number for each in shape])
        return self._tensor(
            f"tensor.{operation}_shape {x.name} {groups} {tail} : {x.type} into $type", shape, values
        )

    def _pad(self, x: Tensor, axes=None) -> Tensor:
        every, number = range(len(x.shape)), self.random.choice([0, 0, 0, -1])
        low, high = ([self.random.randint(0, 2) * (axis in (axes or every)) for axis in every] for _ in "lh")
        shape = [
            self._size("addi", size, Size(a + b)) if a + b else size
            for size, a, b in zip(x.shape, low, high, strict=True)
        ]
        body = f"^bb0({_joined(f'%i{axis}: index' for axis in every)}):"
        body += f" tensor.yield {self._scalar(number, x.element)} : {x.element}"
        values = np.pad(x.values, [*zip(low, high, strict=True)], constant_values=number)
        return self._tensor(
            f"tensor.pad {x.name} low{low} high{high} {{ {body} }} : {x.type} to $type",
            shape,
            values,
            x.element,
        )

    def _slice(self, x: Tensor) -> Tensor:
        offsets = [self.random.choice([0, 0, size.number // 2]) for size in x.shape]
        steps = [self.random.choice([1, 1, 2]) for _ in x.shape]
        shape = [
            self._size("floordivsi", self._size("addi", size, Size(step - 1 - offset)), Size(step))
            for size, offset, step in zip(x.shape, offsets, steps, strict=True)
        ]
        values = x.values[tuple(map(slice, offsets, itertools.repeat(None), steps))]
        return self._tensor(
            f"tensor.extract_slice {x.name}{offsets} [{_joined(shape)}] {steps} : {x.type} to $type",
            shape,
            values,
        )

    def _concatenate(self, x: Tensor) -> Tensor:
        other, axis = (
            self.random.choice([each for each in self.tensors if each.shape == x.shape]),
            self.random.randrange(len(x.shape)),
        )
        shape = [*x.shape[:axis], self._size("addi", x.shape[axis], x.shape[axis]), *x.shape[axis + 1 :]]
        concat = f"tensor.concat dim({axis}) {other.name}, {x.name} : ({other.type}, {x.type}) -> $type"
        return self._tensor(concat, shape, np.concatenate([other.values, x.values], axis))
