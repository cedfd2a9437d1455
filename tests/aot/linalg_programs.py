"""Small programs in linalg, in forms that exporters other than PyTorch's write, or that people do."""

import re
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from networks import typed
from sampled_sizes import SAMPLES, shape_of
from tilewright.aot.graph.primitives import numpy_type


class Value(NamedTuple):
    name: str
    # Such as Mx16xf32. A capital letter is a dynamic size.
    spec: str

    @property
    def element(self) -> str:
        return self.spec.rpartition("x")[2]

    @property
    def type(self) -> str:
        return f"tensor<{re.sub('[A-Z]', '?', self.spec)}>"


class Function:
    def __init__(self, name: str, write: Callable[["Function"], Value | Sequence[Value]]) -> None:
        self.name, self._arguments, self._lines = name, [], []
        self.samples: list[list[np.ndarray]] = [[] for _ in SAMPLES]
        self._random = np.random.default_rng(zlib.crc32(name.encode()))
        results = write(self)
        self.results = [results] if isinstance(results, Value) else list(results)

    def _draw(self, spec: str, sample: int) -> np.ndarray:
        shape, element = shape_of(spec, sample)
        if element.startswith("i"):
            return np.asarray(self._random.integers(-128, 128, shape)).astype(numpy_type(element))
        return np.asarray(self._random.standard_normal(shape)).astype(numpy_type(element))

    def emit(self, operation: str, spec: str = "") -> Value:
        """`$type` stands for the type of the result."""
        value = Value(f"%v{len(self._lines)}", spec)
        self._lines.append(f"  {value.name} = {operation.replace('$type', value.type)}")
        return value

    def input(self, spec: str, values: np.ndarray | None = None) -> Value:
        for sample, arrays in enumerate(self.samples):
            arrays.append(self._draw(spec, sample) if values is None else values)
        self._arguments.append(Value(f"%arg{len(self._arguments)}", spec))
        return self._arguments[-1]

    def weight(self, spec: str) -> Value:
        return self.emit(f'arith.constant dense<"0x{self._draw(spec, 0).tobytes().hex()}"> : $type', spec)

    def size(self, letter: str) -> str:
        owner = next(each for each in self._arguments if letter in each.spec)
        axis = self.emit(f"arith.constant {owner.spec.split('x').index(letter)} : index")
        return self.emit(f"tensor.dim {owner.name}, {axis.name} : {owner.type}").name

    def empty(self, spec: str) -> Value:
        sizes = ", ".join(map(self.size, re.findall("[A-Z]", spec)))
        return self.emit(f"tensor.empty({sizes}) : $type", spec)

    def scalar(self, number: object, element: str) -> str:
        return self.emit(f"arith.constant {number} : {element}").name

    def filled(self, spec: str, number: object = None) -> Value:
        out = self.empty(spec)
        start = self.scalar(number or ("0" if "i" in out.element else "0.0"), out.element)
        return self.emit(f"linalg.fill ins({start} : {out.element}) outs({typed([out])}) -> $type", spec)

    def named(self, operation: str, inputs: Sequence[Value], out: Value | str, *zero_points: int) -> Value:
        """Given only its spec, the output starts as zeros."""
        out = self.filled(out) if isinstance(out, str) else out
        scalars = "".join(f", {self.scalar(each, 'i32')}" for each in zero_points)
        operands = typed(inputs).replace(" :", f"{scalars} :") + ", i32" * len(zero_points)
        return self.emit(f"linalg.{operation} ins({operands}) outs({typed([out])}) -> $type", out.spec)

    def moved(self, operation: str, x: Value, spec: str, axes: Sequence[int]) -> Value:
        """By linalg.transpose or linalg.broadcast."""
        key = "permutation" if operation == "transpose" else "dimensions"
        operands = f"ins({typed([x])}) outs({typed([self.empty(spec)])})"
        return self.emit(f"linalg.{operation} {operands} {key} = {list(axes)}", spec)

    def padded(self, x: Value, low: list[int], high: list[int], spec: str, number: object = "0.0") -> Value:
        indices = ", ".join(f"%i{axis}: index" for axis in range(len(low)))
        body = f"^bb0({indices}): tensor.yield {self.scalar(number, x.element)} : {x.element}"
        return self.emit(f"tensor.pad {x.name} low{low} high{high} {{ {body} }} : {x.type} to $type", spec)

    def generic(self, axes: str, inputs: Sequence[Value], out: Value | str, *body: str) -> Value:
        """`axes` is like `m k, k n -> m n`. The body reads %a, %b and so on, and %out, and sets %r."""
        out = self.filled(out) if isinstance(out, str) else out
        operands = [each.split() for each in re.split(",|->", axes) if each or inputs]
        loops = sorted(set(re.findall("[a-z]+", axes)))
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>" for each in operands)
        kinds = ", ".join('"parallel"' if loop in operands[-1] else '"reduction"' for loop in loops)
        scalars = "".join(f"%{name}: {each.element}, " for name, each in zip("abcd", inputs, strict=False))
        head = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
        head += f" ins({typed(inputs)})" * bool(inputs) + f" outs({typed([out])}) {{"
        lines = [head, f"^bb0({scalars}%out: {out.element}):", *body, f"linalg.yield %r : {out.element}"]
        return self.emit("\n    ".join(lines) + "\n  } -> $type", out.spec)

    def __str__(self) -> str:
        arguments = ", ".join(f"{each.name}: {each.type}" for each in self._arguments)
        head = f"func.func @{self.name}({arguments}) -> ({', '.join(each.type for each in self.results)}) {{"
        return "\n".join([head, *self._lines, f"  return {typed(self.results)}", "}\n"])


MULTIPLY_ADD = ("%p = arith.mulf %a, %b : f32", "%r = arith.addf %out, %p : f32")
RELU = ("%zero = arith.constant 0.0 : f32", "%r = arith.maximumf %a, %zero : f32")
ADD = "%r = arith.addf %a, %b : f32"


def widening(lhs: str, rhs: str, element: str) -> list[str]:
    wide, kind = ("i32", "i") if "i" in element else ("f32", "f")
    return [
        f"%x = arith.{lhs} %a : {element} to {wide}",
        f"%y = arith.{rhs} %b : {element} to {wide}",
        f"%p = arith.mul{kind} %y, %x : {wide}",
        f"%r = arith.add{kind} %p, %out : {wide}",
    ]


def contraction(axes: str, lhs: str, rhs: str, out: str, body: Sequence[str] = MULTIPLY_ADD) -> Callable:
    """An rhs of static size is a constant."""
    return lambda f: f.generic(
        axes, [f.input(lhs), (f.weight if rhs.islower() else f.input)(rhs)], out, *body
    )


def window(name: str, strides: object = 1, dilations: object = 1, rank: int = 2) -> str:
    kind = f"tensor<{rank}xi64>"
    return f"{name} {{strides = dense<{strides}> : {kind}, dilations = dense<{dilations}> : {kind}}}"


def of_weights(operation: str, x: str, weight: str, out: str, *zero_points: int) -> Callable:
    return lambda f: f.named(operation, [f.input(x), f.weight(weight)], out, *zero_points)


def layer(f: Function, x: Value | None = None, width: int = 20) -> Value:
    x = x or f.input("5x12xf32")
    rows, depth, _ = x.spec.split("x")
    return f.named("matmul", [x, f.weight(f"{depth}x{width}xf32")], f"{rows}x{width}xf32")


def after_layer(axes: str, operands: Sequence[str], out: str, *body: str) -> Callable:
    return lambda f: f.generic(axes, [layer(f), *map(f.input, operands)], out, *body)


def nhwc_network(f: Function) -> Value:
    x = f.padded(f.input("Bx8x9x3xf32"), [0, 0, 1, 0], [0, 1, 1, 0], "Bx9x11x3xf32")
    bias = f.moved("broadcast", f.weight("6xf32"), "Bx4x5x6xf32", [0, 1, 2])
    x = f.named(window("conv_2d_nhwc_hwcf", 2), [x, f.weight("3x3x3x6xf32")], bias)
    x = f.generic("b h w c -> b h w c", [x], x.spec, *RELU)
    x = f.named(window("depthwise_conv_2d_nhwc_hwc"), [x, f.weight("2x2x6xf32")], "Bx3x4x6xf32")
    lowest = f.filled("Bx2x2x6xf32", "0xFF800000")
    x = f.named(window("pooling_nhwc_max", [1, 2]), [x, f.empty("2x2xf32")], lowest)
    return layer(
        f, f.emit(f"tensor.collapse_shape {x.name} [[0], [1, 2, 3]] : {x.type} into $type", "Bx24xf32")
    )


def padded_with_ones(f: Function) -> Value:
    x = f.padded(f.input("2x3x5x5xf32"), [0, 1, 1, 2], [0, 0, 0, 1], "2x4x6x8xf32", "1.0")
    return f.named(window("conv_2d_nchw_fchw"), [x, f.weight("5x4x3x3xf32")], "2x5x4x6xf32")


def quantized_padded(f: Function) -> Value:
    x = f.padded(f.input("Bx5x5x4xi8"), [0, 1, 1, 0], [0, 1, 1, 0], "Bx7x7x4xi8", -7)
    return f.named(window("conv_2d_nhwc_hwcf_q"), [x, f.weight("3x3x4x6xi8")], "Bx5x5x6xi32", -7, 3)


def named_elementwise(f: Function) -> Value:
    x, y = layer(f), f.input("5x20xf32")
    for name, count in {
        "sub": 2,
        "mul": 2,
        "tanh": 1,
        "max_signed": 2,
        "exp": 1,
        "add": 2,
        "negf": 1,
    }.items():
        x = f.named(f"elementwise <{name}>", [y, x][-count:], f.empty(x.spec))
    return x


def mapped_and_reduced(f: Function) -> Value:
    x, y = layer(f), f.input("5x20xf32")
    operands = f"ins({typed([x, y])}) outs({typed([f.empty(x.spec)])})"
    x = f.emit(f"linalg.map {{ arith.mulf }} {operands}", x.spec)
    operands = f"ins({typed([x])}) outs({typed([f.filled('5xf32')])})"
    return f.emit(f"linalg.reduce {{ arith.addf }} {operands} dimensions = [1]", "5xf32")


def added_to_own_input(f: Function) -> list[Value]:
    """The start of a product is also its lhs, and is read again afterwards."""
    x = layer(f, width=12)
    y = f.named("matmul", [x, f.weight("12x12xf32")], x)
    return [f.generic("m n -> m n", [y], x, "%r = arith.subf %out, %a : f32"), y]


def added_to_its_transpose(f: Function) -> Value:
    x = layer(f, f.input("20x12xf32"))
    return f.generic("m n, n m -> m n", [x, x], x.spec, ADD)


def shared_weights(f: Function) -> Value:
    w = f.weight("12x20xf32")
    x = f.named("matmul", [f.input("5x12xf32"), w], "5x20xf32")
    return f.generic("m k, n k -> m n", [x, w], "5x12xf32", *MULTIPLY_ADD)


def requantized(f: Function) -> Value:
    sums = f.named("quantized_matmul", [f.input("Mx16xi8"), f.weight("16x9xi8")], "Mx9xi32", -3, 0)
    body = [
        "%scale = arith.constant 0.00390625 : f32",
        "%low = arith.constant -128.0 : f32",
        "%high = arith.constant 127.0 : f32",
        "%biased = arith.addi %a, %b : i32",
        "%real = arith.sitofp %biased : i32 to f32",
        "%scaled = arith.mulf %real, %scale : f32",
        "%rounded = math.roundeven %scaled : f32",
        "%raised = arith.maximumf %rounded, %low : f32",
        "%clamped = arith.minimumf %raised, %high : f32",
        "%r = arith.fptosi %clamped : f32 to i8",
    ]
    codes = f.generic("m n, n -> m n", [sums, f.weight("9xi32")], "Mx9xi8", *body)
    return f.named("quantized_matmul", [codes, f.weight("9x5xi8")], "Mx5xi32", 4, -2)


CAUSAL_MASK = (
    "%row = linalg.index 0 : index",
    "%column = linalg.index 1 : index",
    "%hidden = arith.cmpi ugt, %column, %row : index",
    "%low = arith.constant -9.0 : f32",
    "%r = arith.select %hidden, %low, %a : f32",
)

PROGRAMS: dict[str, Callable[[Function], Value | list[Value]]] = {
    "generic_matmul": contraction("m k, k n -> m n", "MxKxf32", "KxNxf32", "MxNxf32"),
    "generic_outer": contraction("m, n -> m n", "Mxf32", "9xf32", "Mx9xf32"),
    "generic_diagonal": contraction("k k, k n -> n", "7x7xf32", "7x9xf32", "9xf32"),
    "generic_lone_sum": contraction("m k j, k n -> m n", "5x7x3xf32", "7x9xf32", "5x9xf32"),
    "generic_s8_u8": contraction(
        "m k, k n -> m n", "Mx16xi8", "16x9xi8", "Mx9xi32", widening("extsi", "extui", "i8")
    ),
    "generic_bf16": contraction(
        "m k, n k -> m n", "Mx16xbf16", "9x16xbf16", "Mx9xf32", widening("extf", "extf", "bf16")
    ),
    "generic_subtracting": contraction(
        "m k, k n -> m n",
        "5x7xf32",
        "7x9xf32",
        "5x9xf32",
        (MULTIPLY_ADD[0], "%r = arith.subf %out, %p : f32"),
    ),
    "generic_conv": contraction(
        "b h*2+i w+j*2 c, i j c f -> b h w f", "Bx9x9x3xf32", "3x3x3x5xf32", "Bx4x5x5xf32"
    ),
    "conv_fhwc": of_weights(
        window("conv_2d_nhwc_fhwc", [1, 2], [2, 1]), "Bx8x10x3xf32", "5x3x3x3xf32", "Bx4x4x5xf32"
    ),
    "conv_nwc": of_weights(window("conv_1d_nwc_wcf", 2, rank=1), "Bx9x3xf32", "3x3x5xf32", "Bx4x5xf32"),
    "conv_3d": of_weights(
        window("conv_3d_ndhwc_dhwcf", rank=3), "1x4x4x5x3xf32", "2x2x3x3x5xf32", "1x3x3x3x5xf32"
    ),
    "conv_plain": of_weights("conv_2d", "8x9xf32", "3x2xf32", "6x8xf32"),
    "conv_cropped": of_weights(window("conv_2d_nhwc_hwcf"), "2x8x9x3xf32", "3x3x3x5xf32", "2x4x5x5xf32"),
    "conv_groups_nhwc": of_weights(
        window("conv_2d_nhwgc_gfhwc"), "Bx5x5x2x3xf32", "2x4x3x3x3xf32", "Bx3x3x2x4xf32"
    ),
    "conv_s8": of_weights(window("conv_2d_nhwc_hwcf"), "Bx5x5x4xi8", "3x3x4x6xi8", "Bx3x3x6xi32"),
    "conv_f16": of_weights(window("conv_2d_nhwc_hwcf"), "Bx5x5x4xf16", "3x3x4x6xf16", "Bx3x3x6xf32"),
    "depthwise_multiplier": of_weights(
        window("depthwise_conv_2d_nhwc_hwcm"), "Bx5x5x3xf32", "3x3x3x2xf32", "Bx3x3x3x2xf32"
    ),
    "depthwise_quantized": of_weights(
        window("depthwise_conv_2d_nhwc_hwc_q"), "Bx5x5x6xi8", "3x3x6xi8", "Bx3x3x6xi32", 5, -2
    ),
    "quantized_batch": of_weights("quantized_batch_matmul", "2xMx8xi8", "2x8x9xi8", "2xMx9xi32", 5, -2),
    "constant_lhs": lambda f: f.named("matmul", [f.weight("9x12xf32"), f.input("12xNxf32")], "9xNxf32"),
    "scalar_operand": after_layer("m n, -> m n", ["f32"], "5x20xf32", "%r = arith.subf %b, %a : f32"),
    "broadcast_result": after_layer("m n, j -> m j n", ["3xf32"], "5x3x20xf32", ADD),
    "causal_mask": after_layer("m n -> m n", [], "5x20xf32", *CAUSAL_MASK),
    "boolean_result": after_layer(
        "m n, n -> m n",
        ["20xf32"],
        "5x20xi8",
        "%less = arith.cmpf olt, %a, %b : f32",
        "%r = arith.extui %less : i1 to i8",
    ),
    **{
        write.__name__: write
        for write in (
            *(nhwc_network, padded_with_ones, quantized_padded, named_elementwise, mapped_and_reduced),
            *(added_to_own_input, added_to_its_transpose, shared_weights, requantized),
        )
    },
}
