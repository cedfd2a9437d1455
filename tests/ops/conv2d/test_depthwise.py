"""Depthwise layers, through tw.conv2d and the C entry points. tests/ukernels/test_tiles.py runs each tile."""

import ml_dtypes
import numpy as np
import pytest

import convolutions
import tilewright as tw
from availability import unless_unavailable
from compiled import command
from convolutions import SAME, Layer, depthwise, random_depthwise, reference
from entry_points import Caller
from guarded import guarded
from interrupts import ctrl_c_soon
from products import assert_same, operand
from step_lists import applied, assert_close
from tilewright.compiler.linker import Linked
from tools import harness
from tools.harness import Call

HOST = tw.Target.host()


# Most tests use this layer, and so share their compiled code.
LAYER = depthwise((2, 9, 14, 43))
X, W = LAYER.operands()
SUMS = reference(X, W, **LAYER.options).astype(np.float32)
CORNER_CASES = [
    LAYER,
    depthwise((1, 15, 15, 32), stride=(2, 2)),
    # Several blocks of pixels, and of channels.
    depthwise((1, 2, 300, 16)),
    depthwise((1, 3, 3, 1027)),
    depthwise((1, 1, 1, 16)),
    depthwise((1, 0, 2, 16), padding=((2, 2), (1, 1))),
    depthwise((0, 4, 4, 16)),
    depthwise((1, 36, 35, 3), (35, 33)),
    depthwise((2, 5, 6, 20), (1, 1), padding=((0, 0), (0, 0))),
    depthwise((1, 9, 30, 20), (7, 7), padding=((3, 3), (3, 3))),
]


def check(layer, x_dtype=np.float32, w_dtype=None, at="end", **more):
    x, w = (guarded(each, at=at) for each in layer.operands(x_dtype, w_dtype))
    found = tw.conv2d(x, w, **layer.options, **more)
    assert_same(found, reference(x, w, **layer.options, **more).astype(found.dtype))


def explained(capsys, *arguments):
    status, out, _ = command(capsys, "explain", "conv2d", *arguments)
    assert status == 0
    return dict(line.split(": ", 1) for line in out.splitlines() if ": " in line)


def test_any_size_between_guard_pages():
    for number, (width, channels) in enumerate([(7, 32), (14, 33), (20, 63), (13, 96), (294, 32), (7, 1056)]):
        check(depthwise((2, 3, width, channels)), at=("start", "end")[number % 2])


def test_the_depthwise_tiles_run_it():
    """Dense tiles leave out the taps that fall on padding, and these multiply them."""
    w = W.copy()
    w[0, 0, 0, 5] = np.inf
    found = tw.conv2d(np.abs(X) + 1, tw.pack_filter(w, 43), padding=1)
    assert np.isnan(found[:, 0, :, 5]).all() and np.isposinf(found[:, 1:, 1:, 5]).all()
    assert np.isfinite(np.delete(found, 5, 3)).all()


def test_any_strides():
    planes, oihw = (
        np.ascontiguousarray(X.transpose(0, 3, 1, 2)),
        np.ascontiguousarray(W.transpose(3, 2, 0, 1)),
    )
    assert_same(tw.conv2d(planes.transpose(0, 2, 3, 1), oihw.transpose(2, 3, 1, 0), **LAYER.options), SUMS)
    for x in X[::-1, ::-1], X[:, :, ::-1, ::-1], np.broadcast_to(X[:1, :1, :1, :1], X.shape):
        w = W[::-1, ::-1]
        assert_same(tw.conv2d(x, w, **LAYER.options), reference(x, w, **LAYER.options).astype(np.float32))
    wide = np.full((2, 11, 15, 70), np.nan, np.float32)
    assert_same(tw.conv2d(X, W, **LAYER.options, out=wide[::-1, 1:10, 14:0:-1, 3:46]), SUMS)
    assert np.isnan(wide).sum() == wide.size - SUMS.size


def test_steps_find_their_operands_in_every_work_item():
    layer = depthwise((2, 40, 292, 43))
    x, w = layer.operands()
    residual, bias = operand(x.shape, np.float32, 4), operand(43, np.float32, 5)
    wanted = applied(reference(x, w, **layer.options) + bias, steps := [("add", residual), "relu"])
    assert_close(tw.conv2d(x, w, **layer.options, bias=bias, epilogue=steps, threads=3), wanted)


def test_a_quantised_layer():
    layer = depthwise((1, 14, 28, 40), stride=(2, 2))
    (x, w), bias = layer.operands(np.int8), operand(40, np.int16).astype(np.int32)
    scale = np.random.default_rng(0).uniform(0.001, 0.01, 40).astype(np.float32)
    steps = {"bias": bias, "scale": scale, "zero_point": -9, "clamp": (-100, 300)}
    found = tw.conv2d(x, w, **layer.options, padding_value=-77, **steps, out_dtype=np.int8)
    sums = (reference(x, w, **layer.options, padding_value=-77) + bias).astype(np.float32)
    assert_same(found, np.clip(np.rint(sums * scale - np.float32(9)), -100, 127).astype(np.int8))


def test_any_number_of_threads_gives_the_same_bits():
    layer, random = depthwise((1, 50, 49, 100)), np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in layer[:2])
    first, *others = (tw.conv2d(x, w, **layer.options, threads=threads) for threads in (1, 2, 3, 16))
    np.testing.assert_allclose(first, reference(x, w, **layer.options), atol=1e-5)
    assert {each.tobytes() for each in others} == {first.tobytes()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layer", "x_dtype", "w_dtype"),
    [
        (depthwise((1, 9, 20, 40), (5, 5), (2, 2)), np.float16, None),
        (depthwise((1, 9, 20, 40), dilation=(2, 3)), ml_dtypes.bfloat16, None),
        (depthwise((1, 9, 20, 40), (5, 5)), np.uint8, np.int8),
        (depthwise((1, 9, 20, 5), (2, 9)), np.uint8, None),
        (depthwise((1, 1, 50, 40), (1, 4), padding=((0, 0), (3, 0))), np.float32, None),
        # These two have no depthwise tile.
        (depthwise((1, 5, 5, 9)), np.float64, None),
        (Layer((1, 6, 5, 9), (3, 3, 1, 27), padding=SAME), np.int8, None),
    ],
    ids=lambda value: getattr(value, "__name__", None) or str(value and value.w),
)
def test_other_types_and_windows(layer, x_dtype, w_dtype):
    is_real = np.dtype(x_dtype).kind not in "iu"
    check(layer, x_dtype, w_dtype, padding_value=0 if is_real else 101)


@pytest.mark.slow
@pytest.mark.parametrize("size", [120, 300], ids=["depthwise", "dense"])
def test_a_filter_as_large_as_its_image(size):
    x, w = np.random.default_rng(0).integers(-3, 4, (2, size, size, 9)).astype(np.float32)
    assert_same(tw.conv2d(x[None], w[:, :, None], groups=9)[0, 0, 0], (x * w).sum(axis=(0, 1)))


@pytest.mark.slow
def test_ctrl_c_ends_a_long_layer():
    x, w = np.broadcast_to(np.float32(1), (1, 1000, 1000, 64)), np.ones((31, 31, 1, 64), np.float32)
    tw.conv2d(x[:, :31, :1000], w, groups=64)
    with ctrl_c_soon():
        tw.conv2d(x, w, groups=64)


def test_explain_names_the_tile(capsys):
    layer = "--groups", "96", "--padding", "1", "--cpu", "haswell"
    lines = explained(capsys, "1x14x14x96", "3x3x1x96", *layer)
    assert lines["tile"] == "tw_depthwise_tile_f32f32f32_7x8x1_x86_64_avx2, on vfmadd231ps"
    assert (lines["input"], lines["filter"]) == ("read in place", "unrolled")
    lines = explained(capsys, "1x18x18x96", "5x5x1x96", *layer, "--layout", "nchw")
    assert (
        "_4x16x1_" in lines["tile"] and "copied" in lines["input"] and lines["filter"] == "each row unrolled"
    )
    assert "tw_matmul_tile" in explained(capsys, "1x300x300x96", "300x300x1x96", *layer)["tile"]
    assert "tw_depthwise_tile" in explained(capsys, "1x99x99x96", "99x99x1x96", *layer)["tile"]


def linked_program(caller, source):
    linked = Linked(caller.compiled(source, "-emit-llvm"), caller.target, quick=True)
    return linked, harness.Program(caller.target, linked.object)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "types", "out"),
    [
        (HOST, "f32f32f32", None),
        (HOST, "s8s8s32", "f32"),
        (tw.Target("arm_32", features="neon"), "u8s8s32", None),
    ],
    ids=["host-f32", "host-s8", "arm_32"],
)
def test_the_entry_points_take_any_layer(target, types, out):
    caller, random = Caller(target), np.random.default_rng(0)
    linked, program = linked_program(caller, convolutions.source(types, out))
    assert any(name.startswith("tw_depthwise_") and "generic" not in name for name in linked.tiles)
    layers = [*CORNER_CASES, *CORNER_CASES[:4], *(random_depthwise(random) for _ in range(120))]
    unless_unavailable(convolutions.check_entry_points, caller, program.run, types, layers, out)


@pytest.mark.slow
def test_a_constant_layer_links_only_its_own_tile():
    source = """
        static const tw_conv2d_shape shape = {
            .batch = 1, .channels = 24, .filters = 24, .groups = 24,
            .y = {10, 5, 2, 1, 2, 2}, .x = {30, 5, 2, 1, 2, 2}};
        word layer(void *x, void *w, void *out, void *scratch, word size) {
          return tw_conv2d(x, w, out, &shape, TW_F32F32F32, 0, scratch, size, 0, 1, tw_cpu_data);
        }"""
    linked, program = linked_program(Caller(tw.Target("arm_64")), source)
    assert linked.tiles == ("tw_depthwise_tile_f32f32f32_7x8x1_arm_64_neon",)
    # One row of the filter: 5 taps of 7 pixels, in 2 vectors.
    assert linked.assembly.count("fmla") == 70
    layer = depthwise((1, 10, 30, 24), (5, 5), (2, 2), ((2, 2), (2, 2)))
    (x, w), out, scratch = layer.operands(), np.zeros((1, 5, 15, 24), np.float32), np.zeros(1 << 15, np.uint8)
    assert unless_unavailable(program.run, [Call("layer", [x, w, out, scratch, scratch.size])]) == [0]
    assert_same(out, reference(x, w, **layer.options).astype(np.float32))
