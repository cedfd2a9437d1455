"""tw.conv2d and tw.pack_filter. test_conv_entry_points.py has the same loops on other CPUs."""

import contextlib
import pickle
import tracemalloc
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from convolutions import CORNER_CASES, SAME, Layer, random_layer, reference
from guarded import guarded
from interrupts import ctrl_c_soon
from products import assert_same, host_products, lesser_cpus, operand, running_as
from step_lists import applied, assert_close, requantized
from tilewright.ops.conv2d import call, native_call
from tilewright.runtime.dtypes import dtype_of

# Most tests use this filter, and so share their compiled code.
LAYER = Layer((2, 9, 14, 64), (3, 3, 64, 32), padding=SAME)
X, W = LAYER.operands()
SUMS = reference(X, W, **LAYER.options).astype(np.float32)


def check(layer, x_dtype=np.float32, w_dtype=None, *, packs=False, at="end", **more):
    x, w = (guarded(each, at=at) for each in layer.operands(x_dtype, w_dtype))
    given = tw.pack_filter(w, layer.groups, input_dtype=x.dtype) if packs else w
    found, wanted = tw.conv2d(x, given, **layer.options, **more), reference(x, w, **layer.options, **more)
    wanted = wanted.astype(np.int64) if found.dtype.kind == "i" else wanted
    np.testing.assert_array_equal(found, wanted.astype(found.dtype), str(layer), strict=True)


def test_a_layer_runs_without_python():
    packed = tw.pack_filter(W)
    with mock.patch.object(call, "_convert_and_convolve", None):
        assert_same(tw.conv2d(X, packed, padding=1), SUMS)
        assert_same(tw.conv2d(X, W, stride=(1, 1), padding=(1, (1, 1)), threads=2), SUMS)
    assert_same(tw.conv2d(X.astype(">f4"), packed, padding=[np.array([1, 1]), 1], dilation=[1, 1]), SUMS)


@pytest.mark.slow
def test_random_windows():
    random = np.random.default_rng(0)
    for number in range(150):
        check(random_layer(random, filters=[32]), packs=True, at=("start", "end")[number % 2])


@pytest.mark.slow
def test_corner_cases():
    for number, layer in enumerate(CORNER_CASES):
        check(layer, packs=number % 2)


@pytest.mark.slow
@pytest.mark.parametrize("types", host_products())
def test_every_product(types):
    product = host_products()[types]
    dtypes = dtype_of(product.lhs), dtype_of(product.rhs)
    more = {"padding_value": 77} if product.sum.kind != "float" else {}
    check(Layer((1, 9, 8, 14), (3, 2, 7, 38), (1, 2), SAME), *dtypes, packs=len(types) % 2, **more)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", lesser_cpus()[::2])
def test_older_cpus_and_their_cores(cpu):
    with running_as(cpu), contextlib.ExitStack() as stack:
        native_call.forget_calls()
        stack.callback(native_call.forget_calls)
        check(LAYER, packs=True)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float16, marks=pytest.mark.slow)])
def test_an_image_in_three_planes(dtype):
    for width in (3, 4, 11):
        x, w = Layer((1, 5, width, 3), (3, 3, 3, 32), padding=SAME).operands(dtype)
        planes = guarded(np.ascontiguousarray(x.transpose(0, 3, 1, 2)), at="end").transpose(0, 2, 3, 1)
        found = tw.conv2d(planes, tw.pack_filter(w), padding=1)
        assert_same(found, reference(x, w, padding=SAME).astype(np.float32))


def test_any_strides():
    packed, planes = tw.pack_filter(W), np.ascontiguousarray(X.transpose(0, 3, 1, 2))
    assert_same(tw.conv2d(planes.transpose(0, 2, 3, 1), packed, padding=1), SUMS)
    for order in (3, 2, 0, 1), (2, 1, 3, 0):
        laid_out = np.ascontiguousarray(W.transpose(order)).transpose(np.argsort(order))
        assert_same(tw.conv2d(X, laid_out, padding=1), SUMS)
    for view in (
        X[::-1, ::-1],
        X[:, :, ::-1, ::-1],
        X[:, ::2, 1::3],
        np.broadcast_to(X[:1, :1, :, :1], X.shape),
    ):
        assert_same(tw.conv2d(view, packed, padding=1), reference(view, W, padding=SAME).astype(np.float32))
    assert_same(
        tw.conv2d(X, W[::-1, ::-1, :, ::-1], padding=1),
        tw.conv2d(X, W[::-1, ::-1].copy(), padding=1)[..., ::-1],
    )


def test_out_may_have_any_strides_and_overlap_an_input():
    packed, wide = tw.pack_filter(W), np.full((2, 11, 15, 70), np.nan, np.float32)
    for place in np.s_[:, 1:10, :14, 3:35], np.s_[::-1, 9:0:-1, 14:0:-1, :64:2]:
        wide[...], out = np.nan, wide[place]
        assert tw.conv2d(X, packed, padding=1, out=out) is out
        assert_same(out, SUMS)
        assert np.isnan(wide).sum() == wide.size - SUMS.size
    x = X.copy()
    assert_same(tw.conv2d(x, packed, padding=1, out=x[..., 16:48]), SUMS)
    memory = np.zeros(W.size, np.float32)
    memory[:] = W.ravel()
    assert_same(
        tw.conv2d(X, memory.reshape(W.shape), padding=1, out=memory[: SUMS.size].reshape(SUMS.shape)), SUMS
    )


@pytest.mark.slow
def test_pytorch_tensors_in_nchw():
    torch = pytest.importorskip("torch")
    x, w, bias = torch.randn(2, 12, 11, 9), torch.randn(8, 6, 3, 2), torch.randn(8)
    options = {"stride": (2, 1), "padding": (2, 1), "dilation": (1, 3), "groups": 2}
    wanted = torch.nn.functional.conv2d(x, w, bias, **options)
    out = torch.empty_like(wanted)
    tw.conv2d(x.permute(0, 2, 3, 1), w.permute(2, 3, 1, 0), bias=bias, out=out.permute(0, 2, 3, 1), **options)
    torch.testing.assert_close(out, wanted, rtol=1e-5, atol=1e-4)


def test_steps_find_their_operands_at_every_pixel():
    """Lines of pixels also run down the image, and the residual is the output."""
    residual, bias, by_row = (
        operand(SUMS.shape, np.float32, 4),
        operand(32, np.float32, 5),
        operand((9, 1, 1), np.float32),
    )
    wanted = applied(SUMS + bias, [("add", residual), "relu", ("multiply", by_row)])
    steps = [("add", residual), "relu", ("multiply", by_row)]
    assert_close(tw.conv2d(X, tw.pack_filter(W), padding=1, bias=bias, epilogue=steps, out=residual), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 5, 7, 32), (3, 1, 1, 32), (5, 7, 1), (7, 32)])
def test_steps_of_a_pointwise_layer(shape):
    x, w = Layer((3, 5, 7, 8), (1, 1, 8, 32)).operands()
    steps = [("add", operand(shape, np.float32, 4))]
    assert_close(tw.conv2d(x, w, epilogue=steps), applied(reference(x, w), steps))


@pytest.mark.slow
def test_a_quantised_layer():
    """The filter is deep enough for sums to wait in scratch memory, and was packed for another input."""
    layer = Layer((1, 7, 7, 1100), (3, 3, 1100, 32), padding=SAME)
    (x, w), bias = layer.operands(np.uint8, np.int8), operand(32, np.int16).astype(np.int32)
    multipliers = np.random.default_rng(0).integers(1 << 30, 1 << 31, 32).astype(np.int32)
    steps = [("requantize", multipliers, -14), ("add", 3)]
    found = tw.conv2d(
        x, tw.pack_filter(w), padding=1, padding_value=131, bias=bias, epilogue=steps, out_dtype=np.int8
    )
    sums = reference(x, w, padding=SAME, padding_value=131) + bias
    assert_same(found, np.clip(requantized(sums, multipliers, -14) + 3, -128, 127).astype(np.int8))


@pytest.mark.slow
def test_a_deep_integer_filter_is_refused_only_for_its_values():
    x, w = np.full((1, 3, 3, 9000), 255, np.uint8), np.ones((3, 3, 9000, 2), np.int8)
    steps = {"epilogue": [("add", 1)], "out_dtype": np.float32}
    assert_same(tw.conv2d(x, w, **steps), np.full((1, 1, 1, 2), 255 * 81000 + 1, np.float32))
    with pytest.raises(ValueError, match="could overflow the int32 of the step add"):
        tw.conv2d(x, 127 * w, **steps)


@pytest.mark.slow
def test_results_that_promise_more_are_summed_in_float64():
    x = np.random.default_rng(0).standard_normal(X.shape, np.float32)
    assert_close(
        tw.conv2d(x, tw.pack_filter(W), padding=1, out_dtype=np.float64),
        reference(x, W, padding=SAME),
        np.float64,
    )
    x, w = np.zeros((1, 1, 1, 5000), np.uint8), np.full((3, 3, 5000, 2), 255, np.uint8)
    found = tw.conv2d(x, w, padding=1, padding_value=255, scale=0.5, out_dtype=np.float32)
    assert_close(found, np.full((1, 1, 1, 2), 8 * 5000 * 255 * 255 / 2))
    far = {"padding": 20_000, "stride": 20_000, "padding_value": 3, "bias": [1, 2]}
    found = tw.conv2d(np.ones((1, 5, 5, 4), np.uint8), w[:, :, :4], **far, scale=0.5, out_dtype=np.float64)
    assert_close(found[0, 1, :2], (np.array([[3], [1]]) * 36 * 255 + [1, 2]) / 2, np.float64)


@pytest.mark.parametrize(
    "layer",
    [
        Layer((1, 30, 29, 64), (3, 3, 64, 32), padding=SAME),
        pytest.param(Layer((1, 7, 7, 640), (3, 3, 640, 96), padding=SAME), marks=pytest.mark.slow),
        Layer((2, 1, 999, 128), (1, 3, 64, 64), padding=((0, 0), (1, 1))),
    ],
    ids=str,
)
def test_any_number_of_threads_gives_the_same_bits(layer):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in layer[:2])
    packed = tw.pack_filter(w, layer.groups)
    first, *others = (tw.conv2d(x, packed, **layer.options, threads=threads) for threads in (1, 2, 3, 16))
    np.testing.assert_allclose(first, reference(x, w, **layer.options), atol=1e-3)
    assert {each.tobytes() for each in others} == {first.tobytes()}


def test_a_nan_reaches_only_the_windows_that_hold_it():
    x = X.copy()
    x[0, 0, 13, 5] = x[1, 4, 0, 63] = np.nan
    found = tw.conv2d(x, tw.pack_filter(W), padding=1)
    assert_same(found, reference(x, W, padding=SAME).astype(np.float32))
    assert np.isnan(found).sum() == (4 + 6) * 32


@pytest.mark.slow
def test_there_is_no_buffer_for_the_taps():
    x, packed = np.ones((1, 64, 300, 300), np.float32).transpose(0, 2, 3, 1), tw.pack_filter(W)
    out = tw.conv2d(x, packed, padding=1)
    tracemalloc.start()
    tw.conv2d(x, packed, padding=1, out=out)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000


def test_ctrl_c_ends_a_long_layer():
    x, packed = np.broadcast_to(X[:1, :1, :1], (1, 900, 900, 64)), tw.pack_filter(np.tile(W, (4, 4, 1, 1)))
    tw.conv2d(x[:, :30, :30], packed)
    with ctrl_c_soon():
        tw.conv2d(x, packed)


def test_empty_tensors():
    assert tw.conv2d(X[:0], W).shape == (0, 7, 12, 32)
    assert tw.conv2d(X, tw.pack_filter(W[..., :0])).shape == (2, 7, 12, 0)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int8])
@pytest.mark.parametrize(("shape", "groups"), [((3, 2, 5, 38), 2), ((3, 3, 1, 6), 6), ((1, 1, 0, 4), 1)])
def test_a_packed_filter_pickles(dtype, shape, groups):
    w = operand(shape, dtype)
    stored = pickle.dumps(tw.pack_filter(w, groups))
    packed = pickle.loads(stored)
    assert (packed.shape, packed.dtype, packed.groups) == (shape, dtype, groups)
    assert_same(packed.unpack(), w)
    assert b"tilewright.filters" in stored and b"numpy" not in stored


@pytest.mark.parametrize("groups", [0, 5])
def test_a_pickled_filter_with_impossible_groups_is_refused(groups):
    packed = tw.pack_filter(W)
    with pytest.raises(ValueError, match="groups"):
        packed.__setstate__(packed.__getstate__() | {"groups": groups})


def test_a_packed_filter_is_a_copy_and_names_its_tile():
    w = W.copy()
    packed = tw.pack_filter(w)
    w[...] = 0
    assert_same(tw.conv2d(X, pickle.loads(pickle.dumps(packed)), padding=1), SUMS)
    assert repr(packed).startswith("<packed filter 3x3x64x32 float32, for tw_") and "generic" not in repr(
        packed
    )
    with pytest.raises(TypeError, match=r"can only be the w of tw\.conv2d"):
        tw.matmul(X, packed)
    with pytest.raises(ValueError, match="packed with groups=1"):
        tw.conv2d(X, packed, groups=2)


@pytest.mark.parametrize(
    ("changes", "error", "complaint"),
    [
        ({"x": X[0]}, ValueError, "x has shape .* four axes"),
        ({"w": W[0]}, ValueError, "w has shape .* four axes"),
        ({"w": W[:0]}, ValueError, "no taps"),
        ({"x": X[..., :60]}, ValueError, "60 channels last, but w .* takes 64"),
        ({"groups": 2}, ValueError, "takes 2 groups of 64"),
        ({"groups": 5}, ValueError, "32 filters, which 5 groups"),
        ({"groups": 0}, ValueError, "groups must be from 1"),
        ({"stride": 0}, ValueError, "stride must be from 1"),
        ({"stride": 1.0}, TypeError, "stride takes whole numbers"),
        ({"stride": (1, 1, 1)}, ValueError, "stride must be a number or a pair"),
        ({"stride": 1 << 70}, ValueError, "stride must be from 1"),
        ({"dilation": (1, 7)}, ValueError, "the filter spans 15 columns, but x has 14"),
        ({"padding": (0, (1, -1))}, ValueError, "padding must be from 0"),
        ({"padding": "same"}, TypeError, r"or \(\(top, bottom\), \(left, right\)\), not .same."),
        ({"padding_value": 1}, ValueError, "only integers take a padding_value"),
        ({"x": X.astype("u1"), "w": W.astype("i1"), "padding_value": -1}, ValueError, "from 0 to 255"),
        ({"w": W.astype(np.int8)}, TypeError, "cannot multiply float32 by int8"),
        ({"w": tw.pack_rhs}, ValueError, "four axes"),
        ({"bias": np.ones(31, np.float32)}, ValueError, "bias has shape"),
        ({"epilogue": [("add", SUMS)]}, ValueError, "does not broadcast"),
        ({"out": SUMS.copy()}, ValueError, "out has shape"),
        ({"out_dtype": np.complex64}, TypeError, "cannot store"),
        ({"threads": 1.5}, TypeError, "threads must be a whole number"),
        ({"threads": 0}, ValueError, "threads must be 1 or more"),
    ],
)
def test_bad_arguments(changes, error, complaint):
    with pytest.raises(error, match=complaint):
        tw.conv2d(**{"x": X, "w": W} | changes)
