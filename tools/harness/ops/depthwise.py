"""Tries `depthwise` kernels, inside the loops that walk a layer."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilewright.compiler.ir import Module
from tilewright.library import Tile, library_for
from tilewright.machine.target import Target
from tools.harness import values
from tools.harness.program import Call
from tools.harness.trials import Trial, around
from tools.harness.values import Array, Rows

from . import Operation

_PROBLEM = "tw_conv_problem"
_POINTERS = ("input", "filter", "out")
_SCRATCH_BYTES = 48 << 10


class _Axis(NamedTuple):
    taps: int
    stride: int = 1
    dilation: int = 1
    padding: int = 0

    def places(self, outputs: int) -> Array:
        """In the padded input, of each tap of each output."""
        return np.arange(outputs)[:, None] * self.stride + np.arange(self.taps) * self.dilation


# The function that is unrolled takes this window, and the other takes any.
_UNROLLED = _Axis(3, padding=1)
_WINDOWS = [
    (_UNROLLED, _UNROLLED),
    (_Axis(2, 2), _Axis(5, 2, padding=3)),
    (_Axis(3, 2, 2, 4), _Axis(2, 1, 3, 1)),
    (_UNROLLED, _UNROLLED),
    (_Axis(1), _Axis(1, 3)),
    (_Axis(5, 1, 2, 2), _Axis(3, 4, padding=2)),
    (_Axis(3, 2), _UNROLLED),
]


def _define(module: Module, tile: Tile) -> None:
    """All tiles share one copy of the loops, which takes longer to compile than they do."""
    word, library = module.word, module.library
    product, taps = library.products[tile.types], _UNROLLED.taps
    given = ["ptr %problem", *(f"ptr %{name}" for name in _POINTERS), "ptr %scratch", f"{word} %variant"]
    if not module.defines("walk"):
        sizes = ["%m0", "%n0", "%size", "%filter_size", "%out_size"]
        parameters = [*given, "ptr %kernel", *(f"{word} {name}" for name in sizes)]
        body = module.function("internal void @walk", parameters, "noinline")
        for name in _POINTERS:
            offset = list(library.structs[_PROBLEM]).index(name) * module.target.pointer_bits // 8
            body.do(f"store ptr %{name}, ptr {body.offset('%problem', offset)}")
        body.call("tw_depthwise_items", "%problem", 0, 1, "%scratch", "%kernel", *sizes, 0, "%variant")
        body.do("ret void")

    flags = product.sum.code << library.output_shift
    constants = [f"{word} %{name}" for name in ("taps_y", "taps_x", "step")]
    body = module.function(f"void @try_{tile.name}", ["ptr %row", "i32 %flags", *constants])
    with body.when(body.compare("ne", "%taps_y", 0)):
        body.call(tile.name, "%row", flags, taps, taps, _UNROLLED.stride)
    with body.when(body.compare("eq", "%taps_y", 0)):
        body.call(tile.name, "%row", flags, 0, 0, 0)
    body.do("ret void")

    assert tile.shape
    body = module.function(f"void @walk_{tile.name}", given)
    numbers = body.words([*tile.shape[:2], product.lhs.size, product.rhs.size, product.sum.size])
    body.do(f"call void @walk({', '.join([*given, f'ptr @try_{tile.name}', *numbers])})", "ret void")


def _trial(
    tile: Tile, target: Target, sizes: tuple[int, int, int], number: int, random: np.random.Generator
) -> Trial:
    """`sizes` are the output's height, width and channels."""
    assert tile.shape
    library, (m0, n0, _) = library_for(target), tile.shape
    product, (height, width, channels) = library.products[tile.types], sizes
    down, across = _WINDOWS[number % len(_WINDOWS)]
    ys, xs, kind = down.places(height), across.places(width), values.KINDS[number % 3]
    # The windows reach into padding on all sides.
    inputs = max(ys.max() + 1 - 2 * down.padding, 1), max(xs.max() + 1 - 2 * across.padding, 1)
    taps, is_integer = down.taps * across.taps, product.sum.kind == "integer"
    x = values.operands(random, product, channels, 0, inputs[0] * inputs[1], kind).lhs.T
    w = values.operands(random, product, 0, channels, taps, kind).rhs.T
    padding_value = int(x[0, 0]) if is_integer else 0
    padded = np.full(
        (ys.max() + down.padding + 1, xs.max() + across.padding + 1, channels), padding_value, x.dtype
    )
    padded[down.padding :][: inputs[0], across.padding :][:, : inputs[1]] = x.reshape(*inputs, channels)
    windows = padded[ys[:, None, :, None], xs[None, :, None, :]].reshape(height * width, taps, channels)

    # Every fourth has its channels outermost.
    is_planar = number % 4 == 3
    image, weights = (
        Rows(each.T if is_planar else each, element, gap=number % 2)
        for each, element in ((x, product.lhs), (w, product.rhs))
    )
    (pixel, channel), (tap, filter_channel) = (
        (each.stride_bytes, each.memory.itemsize)[:: -1 if is_planar else 1] for each in (image, weights)
    )
    out = Rows(
        values.operands(random, product, height * width, channels, 0, kind).addend, product.sum, 3, blank=True
    )
    members = {"layer.batch": 1, "layer.groups": channels, "layer.channels": 1, "layer.filters": 1}
    members |= {"layer.input_stride_channel": channel, "layer.filter_stride_filter": filter_channel}
    for name, axis, count, outputs, pixels, taps_apart, out_pixels in (
        ("y", down, inputs[0], height, inputs[1], across.taps, width),
        ("x", across, inputs[1], width, 1, 1, 1),
    ):
        facts = {**axis._asdict(), "inputs": count, "outputs": outputs, "input_stride": pixels * pixel}
        facts |= {"filter_stride": taps_apart * tap, "out_stride": out_pixels * out.stride_bytes}
        members |= {f"layer.{name}.{key}": value for key, value in facts.items()}
    members |= {"layer.padding_value": padding_value, "blocks.filters": 1, "blocks.rows": 3}
    members |= {"blocks.columns": 2 * m0, "blocks.groups": 2 * n0}
    problem = np.array(
        [members.get(name, 0) for name in library.structs[_PROBLEM]], f"i{target.pointer_bits // 8}"
    )
    constants = (
        {"TAPS_Y": down.taps, "TAPS_X": across.taps, "STEP": across.stride} if across == _UNROLLED else {}
    )
    variant = sum(value << library.constants[f"TW_{name}_SHIFT"] for name, value in constants.items())
    scratch = np.full(_SCRATCH_BYTES, 0xFF, np.uint8)

    def mistake(found: Array) -> str | None:
        """Each channel is a product of its windows by its weights."""
        for each in range(channels):
            given = values.Operands(windows[..., each], w[None, :, each], found[:, :0], kind == values.SMALL)
            if wrong := values.mistake(found[:, each, None], given, product, accumulate=False):
                return f"in channel {each}, {wrong}"
        return None

    label = f"{tile.name} on {height}x{width}x{channels} of {kind} values, {down} by {across}, {is_planar=}"
    arguments: list[int | Array] = [
        problem,
        image.read_only(),
        weights.read_only(),
        out.memory,
        scratch,
        variant,
    ]
    return Trial(
        Call(f"walk_{tile.name}", arguments, "start" if number % 5 == 4 else "end", label), out, mistake
    )


def _trials(tile: Tile, target: Target, random: np.random.Generator) -> Iterator[Trial]:
    assert tile.shape
    m0, n0, _ = tile.shape
    heights, widths = itertools.cycle([4, 1, 2]), itertools.cycle([*around(m0)[::-1], 3 * m0])
    channels = itertools.cycle([n0 + 1, *around(n0), 2 * n0 + n0 // 2])
    for number in range(2 * len(_WINDOWS)):
        yield _trial(tile, target, (next(heights), next(widths), next(channels)), number, random)


OPERATION = Operation(_define, _trials, may_spill=True)
