"""Layers on the unblocked loops of small cores, under QEMU, and the same layers on the host's loops."""

import itertools

import numpy as np
import pytest

import convolutions
from networks import Object, Writer
from tilewright.aot.network.unblocked_code import UnblockedCode
from tilewright.machine import architectures
from tilewright.machine.target import Target

slow = pytest.mark.slow


def target_for(cpu):
    arch = "riscv_32" if cpu == "generic-rv32" else "arm_m"
    if arch not in architectures.names():
        pytest.skip(f"the library for {arch} is not built")
    return Target(arch, cpu=cpu)


def whole_bytes(writer, shape):
    return writer.random.integers(-128, 128, shape, np.int8)


def convolution(writer, image, filter, padding=(0, 0), dynamic=(), **window):
    x = writer.argument(image, "i8", dynamic, whole_bytes(writer, image))
    x = writer.pad(x, [(0, 0), padding, padding, (0, 0)], -7) if any(padding) else x
    return writer.bias(
        writer.conv(x, writer.constant(filter, "i8", whole_bytes(writer, filter)), "i32", **window)
    )


def test_blocked_loops_have_scratch_memory_for_a_negative_padding_value():
    writer = Writer()
    x = writer.pad(writer.argument((1, 16, 16, 4), "i32"), [(0, 0), (0, 1), (0, 1), (0, 0)], -7)
    result = writer.conv(x, writer.constant((3, 3, 4, 16), "i32"), stride=2)
    Object(writer.text(result)).check(writer, result)


def product(writer, m, k, n, dynamic=(), letters="mk,kn->mn"):
    shape = (m, k) if letters[0] == "m" else (k, m)
    x = writer.argument(shape, "i8", dynamic, whole_bytes(writer, shape))
    w = writer.constant((k, n), "i8", whole_bytes(writer, (k, n)))
    return writer.bias(writer.contract(letters, x, w, "i32"))


def grouped(writer):
    """Two filters for each channel."""
    x = writer.pad(writer.argument((2, 4, 5, 3), "i8"), [(0, 0), (1, 1), (1, 1), (0, 0)], 5)
    w = writer.constant((3, 2, 3, 2), "i8")
    op, sizes = writer.windows("depthwise_conv_2d_nhwc_hwcm", x, (3, 2))
    array = convolutions.reference(x.array, w.array.reshape(3, 2, 1, 6), groups=3)
    return writer.structured(op, [x, w], array.reshape(*array.shape[:3], 3, 2), "i32", [*sizes, 3, 2], 0)


def planar(writer, element, total):
    x = writer.transpose(writer.argument((1, 3, 5, 6), element), (0, 2, 3, 1))
    x = writer.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)])
    return writer.conv(x, writer.constant((2, 3, 3, 9), element), total)


LAYERS = {
    "edges and a dynamic batch": lambda w: convolution(w, (3, 7, 6, 3), (3, 3, 3, 7), (1, 1), [0], stride=2),
    "dilated, any size": lambda w: convolution(w, (1, 5, 7, 18), (2, 3, 18, 4), (2, 1), [1, 2], dilation=2),
    "pointwise": lambda w: convolution(w, (2, 3, 3, 16), (1, 1, 16, 5)),
    "grouped": grouped,
    "planar": lambda w: planar(w, "i8", "i32"),
    "planar floats": lambda w: planar(w, "f32", "f32"),
    "depthwise edges": lambda w: convolution(w, (2, 6, 9, 19), (3, 3, 19), (0, 1), [0], stride=2),
    "depthwise, dilated": lambda w: convolution(w, (1, 7, 8, 16), (2, 3, 16), (2, 2), stride=2, dilation=2),
    "depthwise, sparse": lambda w: convolution(w, (1, 9, 11, 16), (2, 2, 16), (1, 0), stride=3),
    "depthwise, narrow": lambda w: convolution(w, (1, 4, 4, 3), (3, 3, 3), (1, 1)),
    "one row": lambda w: product(w, 1, 48, 10),
    "any rows, and part of a step": lambda w: product(w, 7, 37, 5, [0]),
    "transposed": lambda w: product(w, 5, 16, 8, letters="km,kn->mn"),
}


@slow
@pytest.mark.parametrize(
    ("name", "cpu"), [*zip(LAYERS, itertools.cycle(["cortex-m4", "cortex-m55", "generic-rv32"]))]
)
def test_layers_emulated(name, cpu):
    writer = Writer()
    result = LAYERS[name](writer)
    compiled = Object(writer.text(result), target_for(cpu))
    (call,) = compiled.source.calls
    assert isinstance(call.tiled, UnblockedCode) and compiled.linked.tiles == (
        call.tiled.kernels[0].tile.name,
    )
    assert (call.tiled.kernels[0].tile.op == "depthwise") == name.startswith("depthwise")
    compiled.check(writer, result)
    compiled.check(writer, result, count=3)
