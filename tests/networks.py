"""Writes MLIR functions of several operations, and works out their results with NumPy as it goes.

The values are small whole numbers, so that the order of a float sum does not matter.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import convolutions
from availability import skipping_if_unavailable
from tilewright.aot import mlir
from tilewright.aot.graph.primitives import numpy_type
from tilewright.aot.interface import Options
from tilewright.aot.module import Module
from tilewright.machine.target import Target
from tilewright.ops.dense.emitter import DONE
from tools import harness


class Value(NamedTuple):
    name: str
    array: np.ndarray
    element: str
    # For each axis a number, or the name of the value that gives it.
    sizes: tuple

    @property
    def type(self):
        return f"tensor<{''.join('?x' if isinstance(x, str) else f'{x}x' for x in self.sizes)}{self.element}>"


def affine_map(rank, results):
    return f"affine_map<({', '.join(f'd{axis}' for axis in range(rank))}) -> ({', '.join(results)})>"


def identity(rank):
    return affine_map(rank, [f"d{axis}" for axis in range(rank)])


def typed(values):
    return f"{', '.join(x.name for x in values)} : {', '.join(x.type for x in values)}"


class Writer:
    def __init__(self, seed=0):
        self.random, self.lines, self.arguments = np.random.default_rng(seed), [], []
        self._numbers = itertools.count()

    def line(self, text):
        self.lines.append(f"{(name := f'%v{next(self._numbers)}')} = {text}")
        return name

    def size(self, size):
        return size if isinstance(size, str) else self.line(f"arith.constant {size} : index")

    def arithmetic(self, op, a, b):
        if isinstance(a, int) and isinstance(b, int):
            return {"addi": a + b, "muli": a * b, "floordivsi": a // (b or 1)}[op]
        return self.line(f"arith.{op} {self.size(a)}, {self.size(b)} : index")

    def _values(self, shape, element):
        return self.random.integers(-3, 4, shape).astype(numpy_type(element))

    def argument(self, shape, element="f32", dynamic=(), array=None):
        array = self._values(shape, element) if array is None else array
        sizes = tuple("?" if axis in dynamic else size for axis, size in enumerate(shape))
        self.arguments.append(value := Value(f"%x{len(self.arguments)}", array, element, sizes))
        sizes = [
            self.line(f"tensor.dim {value.name}, {self.size(axis)} : {value.type}") if size == "?" else size
            for axis, size in enumerate(sizes)
        ]
        return value._replace(sizes=tuple(sizes))

    def constant(self, shape, element="f32", array=None):
        array = self._values(shape, element) if array is None else array
        data = f'"0x{array.tobytes().hex()}"' if array.size else ""
        return self._made(array, element, shape, f"arith.constant dense<{data}> : $type")

    def _made(self, array, element, sizes, text):
        value = Value("", np.asarray(array).astype(numpy_type(element)), element, tuple(sizes))
        return value._replace(name=self.line(text.replace("$type", value.type)))

    def empty(self, shape, element, sizes):
        given = ", ".join(each for each in sizes if isinstance(each, str))
        return self._made(np.zeros(shape), element, sizes, f"tensor.empty({given}) : $type")

    def scalar(self, number, element):
        return self.line(f"arith.constant {number if element[0] == 'i' else float(number)} : {element}")

    def structured(self, op, inputs, array, element, sizes, start=None, after=" -> $type"):
        out = self.empty(np.shape(array), element, sizes)
        if start is not None:
            number = self.scalar(start, element)
            out = out._replace(
                name=self.line(f"linalg.fill ins({number} : {element}) outs({typed([out])}) -> {out.type}")
            )
        return self._made(
            array, element, sizes, f"linalg.{op} ins({typed(inputs)}) outs({typed([out])}){after}"
        )

    def generic(self, inputs, maps, body, array, element, sizes, reductions=(), start=None):
        """`body` has %a, %b and so on, and %out, and ends with %r."""
        rank = maps[0].partition("->")[0].count("d")
        kinds = ", ".join('"reduction"' if axis in reductions else '"parallel"' for axis in range(rank))
        taken = [
            *(f"%{name}: {x.element}" for name, x in zip("abc", inputs, strict=False)),
            f"%out: {element}",
        ]
        region = f" {{\n^bb0({', '.join(taken)}):\n{body}\nlinalg.yield %r : {element}\n}} -> $type"
        op = f"generic {{indexing_maps = [{', '.join(maps)}], iterator_types = [{kinds}]}}"
        return self.structured(op, inputs, array, element, sizes, start, region)

    def elementwise(self, body, array, *inputs, element=None):
        maps = [identity(inputs[0].array.ndim)] * (len(inputs) + 1)
        return self.generic(inputs, maps, body, array, element or inputs[0].element, inputs[0].sizes)

    def add(self, a, b):
        return self.elementwise(
            f"%r = arith.add{'i' if a.element[0] == 'i' else 'f'} %a, %b : {a.element}",
            a.array + b.array,
            a,
            b,
        )

    def clamp(self, x, low=0, high=6):
        ops = ("maxsi", "minsi") if x.element[0] == "i" else ("maximumf", "minimumf")
        bounds = [self.scalar(each, x.element) for each in (low, high)]
        body = f"%t = arith.{ops[0]} %a, {bounds[0]} : {x.element}\n"
        body += f"%r = arith.{ops[1]} %t, {bounds[1]} : {x.element}"
        return self.elementwise(body, np.clip(x.array, low, high), x)

    def convert(self, x, op, element):
        return self.elementwise(f"%r = arith.{op} %a : {x.element} to {element}", x.array, x, element=element)

    def broadcast(self, x, like, axes):
        """`x` has these axes of `like`."""
        added = [axis for axis in range(like.array.ndim) if axis not in axes]
        array = np.broadcast_to(np.expand_dims(x.array, added), like.array.shape)
        return self.structured("broadcast", [x], array, x.element, like.sizes, after=f" dimensions = {added}")

    def bias(self, x, axis=-1):
        axis %= x.array.ndim
        return self.add(x, self.broadcast(self.constant([x.array.shape[axis]], x.element), x, [axis]))

    def transpose(self, x, order):
        sizes = [x.sizes[axis] for axis in order]
        return self.structured(
            "transpose", [x], x.array.transpose(order), x.element, sizes, after=f" permutation = {[*order]}"
        )

    def collapse(self, x, axis):
        """Joins it with the next."""
        shape, sizes = list(x.array.shape), list(x.sizes)
        shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
        sizes[axis : axis + 2] = [self.arithmetic("muli", *sizes[axis : axis + 2])]
        text = f"tensor.collapse_shape {x.name} {_groups(len(shape), axis)} : {x.type} into $type"
        return self._made(x.array.reshape(shape), x.element, sizes, text)

    def expand(self, x, axis, inner):
        shape, sizes = list(x.array.shape), list(x.sizes)
        shape[axis : axis + 1] = shape[axis] // inner, inner
        sizes[axis : axis + 1] = self.arithmetic("floordivsi", sizes[axis], inner), inner
        listed = f"{_groups(x.array.ndim, axis)} output_shape [{', '.join(map(str, sizes))}]"
        return self._made(
            x.array.reshape(shape),
            x.element,
            sizes,
            f"tensor.expand_shape {x.name} {listed} : {x.type} into $type",
        )

    def pad(self, x, widths, number=0):
        low, high = ([each[side] for each in widths] for side in (0, 1))
        sizes = [self.arithmetic("addi", size, sum(each)) for size, each in zip(x.sizes, widths, strict=True)]
        taken = ", ".join(f"%i{axis}: index" for axis in range(len(sizes)))
        region = f"{{\n^bb0({taken}):\ntensor.yield {self.scalar(number, x.element)} : {x.element}\n}}"
        text = f"tensor.pad {x.name} low{low} high{high} {region} : {x.type} to $type"
        return self._made(np.pad(x.array, widths, constant_values=number), x.element, sizes, text)

    def slice(self, x, axis, start, count, step):
        offsets, sizes, steps = [0] * len(x.sizes), list(x.sizes), [1] * len(x.sizes)
        offsets[axis], sizes[axis], steps[axis] = start, count, step
        window = f"{offsets} [{', '.join(map(str, sizes))}] {steps}"
        text = f"tensor.extract_slice {x.name}{window} : {x.type} to $type"
        return self._made(
            x.array.take(range(start, start + count * step, step), axis), x.element, sizes, text
        )

    def concat(self, a, b, axis):
        sizes = list(a.sizes)
        sizes[axis] = self.arithmetic("addi", sizes[axis], b.sizes[axis])
        text = f"tensor.concat dim({axis}) {a.name}, {b.name} : ({a.type}, {b.type}) -> $type"
        return self._made(np.concatenate([a.array, b.array], axis), a.element, sizes, text)

    def sum(self, x, axis):
        sizes, op = x.sizes[:axis] + x.sizes[axis + 1 :], "addi" if x.element[0] == "i" else "addf"
        return self.structured(
            f"reduce {{ arith.{op} }}", [x], x.array.sum(axis), x.element, sizes, 0, f" dimensions = [{axis}]"
        )

    def contract(self, letters, a, b, element=None):
        """As `numpy.einsum` has it."""
        operands, out = letters.split("->")
        loops, element = sorted(set(operands) - {","}), element or a.element
        sizes = dict(zip(operands.replace(",", ""), a.sizes + b.sizes, strict=True))
        maps = [
            affine_map(len(loops), [f"d{loops.index(x)}" for x in each])
            for each in (*operands.split(","), out)
        ]
        array = np.einsum(letters, a.array.astype(float), b.array.astype(float))
        op = f"contract indexing_maps = [{', '.join(maps)}]"
        return self.structured(op, [a, b], array, element, [sizes[each] for each in out], 0)

    def windows(self, op, x, taps, stride=1, dilation=1):
        """The operation with its attributes, and the batch, rows and columns of its result, for NHWC."""
        strides, dilations = (np.broadcast_to(each, 2).tolist() for each in (stride, dilation))
        sizes = [
            self.arithmetic("floordivsi", self.arithmetic("addi", size, step - (count - 1) * gap - 1), step)
            for size, count, step, gap in zip(x.sizes[1:3], taps, strides, dilations, strict=True)
        ]
        attributes = (
            f"strides = dense<{strides}> : vector<2xi64>, dilations = dense<{dilations}> : vector<2xi64>"
        )
        return f"{op} {{{attributes}}}", [x.sizes[0], *sizes]

    def conv(self, x, w, element=None, stride=1, dilation=1):
        """A filter of three axes is depthwise. One of four that lacks some channels of `x` has groups."""
        element, (*taps, inputs, filters) = element or x.element, np.shape(hwcf := _with_four_axes(w.array))
        groups = x.array.shape[3] // inputs if inputs else 1
        steps = {
            name: np.broadcast_to(each, 2) for name, each in (("stride", stride), ("dilation", dilation))
        }
        array = convolutions.reference(x.array, hwcf, **steps, groups=groups)
        if groups > 1 and w.array.ndim == 4:
            op, sizes = self.windows("conv_2d_nhwgc_gfhwc", x, taps, **steps)
            by_group = groups, filters // groups
            operands = (
                self.expand(x, 3, inputs),
                self.transpose(self.expand(w, 3, by_group[1]), (3, 4, 0, 1, 2)),
            )
            array = array.reshape(*array.shape[:3], *by_group)
            return self.collapse(self.structured(op, operands, array, element, [*sizes, *by_group], 0), 3)
        name = "conv_2d_nhwc_hwcf" if w.array.ndim == 4 else "depthwise_conv_2d_nhwc_hwc"
        op, sizes = self.windows(name, x, taps, **steps)
        return self.structured(op, [x, w], array, element, [*sizes, w.sizes[-1]], 0)

    def max_pool(self, x, size=2):
        op, sizes = self.windows("pooling_nhwc_max", x, (size, size), size)
        largest = sliding_window_view(x.array, (size, size), (1, 2))[:, ::size, ::size].max((4, 5))
        window = self.empty((size, size), x.element, (size, size))
        return self.structured(op, [x, window], largest, x.element, [*sizes, x.sizes[3]], -100)

    def text(self, *results, name="f"):
        taken = ", ".join(f"{each.name}: {each.type}" for each in self.arguments)
        head = f"func.func @{name}({taken}) -> ({', '.join(each.type for each in results)}) {{"
        return "\n".join([head, *self.lines, f"return {typed(results)}", "}", ""])

    @property
    def inputs(self):
        return [each.array for each in self.arguments]


def _with_four_axes(filter):
    """A depthwise filter takes one channel at a time, if there are any."""
    *taps, channels = filter.shape
    return filter if filter.ndim == 4 else filter.reshape(*taps, min(channels, 1), channels)


def _groups(rank, axis):
    return [
        [each] if each < axis else [each + 1] if each > axis else [axis, axis + 1] for each in range(rank)
    ]


def small_cnn(writer, element="f32", total="f32", batch=2):
    """A padded convolution, a depthwise one with a residual, a pooling and a dense layer."""

    def finished(x):
        x = writer.clamp(writer.bias(x))
        return x if total == element else writer.convert(x, "trunci" if total == "i32" else "truncf", element)

    around = [(0, 0), (1, 1), (1, 1), (0, 0)]
    # From numbers of its own, so that the weights are the same at any batch.
    images = Writer(batch)._values((batch, 8, 6, 3), element)
    x = writer.pad(writer.argument(images.shape, element, [0], images), around, int(total == "i32"))
    first = finished(writer.conv(x, writer.constant((3, 3, 3, 10), element), total))
    x = finished(writer.conv(writer.pad(first, around), writer.constant((3, 3, 10), element), total))
    x = writer.transpose(writer.max_pool(writer.add(x, first)), (0, 3, 1, 2))
    x = writer.collapse(writer.collapse(x, 1), 1)
    return writer.bias(writer.contract("mk,nk->mn", x, writer.constant((37, 120), element), total))


class Object:
    """A network compiled ahead of time. Its code runs between guard pages."""

    def __init__(self, text, target=None, tile=None):
        self.target = target or Target.host()
        self.module = Module(mlir.parse(text), self.target, Options(tile=tile))
        self.source, self.linked = self.module.sources[0], self.module.link()
        self.program = harness.Program(self.target, self.linked.object)

    def call(self, suffix, values, guard="end"):
        interface = self.source.interface
        passed = [values[name] for name, _ in interface.exports[suffix]]
        with skipping_if_unavailable():
            (status,) = self.program.run([harness.Call(interface.symbol + suffix, passed, guard)])
        return status if suffix.endswith("_size") else status & 0xFFFFFFFF

    def values(self, writer, results, **more):
        """With just the scratch memory that it asks for, and results that are full of what nothing gives."""
        interface, sizes = self.source.interface, self.source.network.sizes([x.shape for x in writer.inputs])
        values = {symbol.data: size for symbol, size in sizes.items()} | more
        for name, array in zip(interface.argument_names, writer.inputs, strict=True):
            values[name] = array.copy()
            values[name].flags.writeable = False
        for name, result in zip(interface.result_names, results, strict=True):
            values[name] = (
                np.full(result.array.nbytes, 0xFF, np.uint8)
                .view(result.array.dtype)
                .reshape(result.array.shape)
            )
        return values | {"scratch": np.full(self.call("_scratch_size", values), 0xFF, np.uint8)}

    def check(self, writer, *results, count=1, **more):
        for guard in ("end", "start")[: 2 if count == 1 else 1]:
            values = self.values(writer, results, **more)
            if count == 1:
                assert self.call("", values, guard) == DONE
            for stage, id in itertools.product(range(len(self.source.calls) * (count > 1)), range(count)):
                own = np.full(self.source.own_scratch, 0xFF, np.uint8)
                assert (
                    self.call(
                        "_dispatch", values | {"own_scratch": own, "stage": stage, "id": id, "count": count}
                    )
                    == DONE
                )
            for name, result in zip(self.source.interface.result_names, results, strict=True):
                np.testing.assert_array_equal(values[name], result.array, strict=True)
