"""tw.quantize_rhs, and tw.matmul on what it returns."""

import itertools
import pickle
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import tilewright as tw
from checkouts import ROOT
from guarded import guarded
from interrupts import ctrl_c_soon
from products import assert_same, environment, plans
from quantized_reference import assert_product, decode, exact_operands, product_bound, weight_bound
from tilewright.library import library_for
from tilewright.ops import native_matmul
from tilewright.ops.operation import Sizes
from tilewright.ops.quantized import codec
from tilewright.ops.quantized.formats import formats
from tilewright.ops.quantized.planning import QuantizedPlanner

each_width = pytest.mark.parametrize("bits", [4, 8])
each_activation = pytest.mark.parametrize("activations", ["f32", "s8"])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def exact(m, n, k, **options):
    a, b = exact_operands(m, n, k, options.get("bits", 4))
    return a, b, tw.quantize_rhs(b, **options)


@each_width
@settings(max_examples=60)
@given(st.data(), st.sampled_from([32, 64, 96, 1024]))
def test_weights_keep_their_bound_and_their_layout(bits, data, block):
    shape = data.draw(st.tuples(st.integers(0, 130), st.integers(0, 35)))
    limit = data.draw(st.sampled_from([2.0**-130, 1.0, 2.0**126 * 1.999755859375]))
    b = data.draw(arrays(np.float32, shape, elements=st.floats(-limit, limit, width=32)))
    q = tw.quantize_rhs(b, bits=bits, block=block)
    assert_same(q.dequantize(), decode(q.tobytes(), shape, bits, block))
    assert np.all(np.abs(q.dequantize().astype(np.float64) - b) <= weight_bound(b, bits, block))


@each_width
def test_the_bound_on_weights_is_nearly_reached(bits):
    b = np.random.default_rng(0).uniform(-1, 1, (256, 512)).astype(np.float32)
    errors = np.abs(tw.quantize_rhs(b, bits=bits).dequantize() - b)
    assert 0.97 < (errors / weight_bound(b, bits, 32)).max() <= 1


@each_width
@each_activation
@pytest.mark.parametrize("m", [1, 29])
def test_products_keep_their_bound(bits, activations, m):
    # Outliers, and sizes that differ widely from group to group.
    a = normal(m, 333) ** 3 * np.float32(10) ** np.linspace(-20, 20, 333, dtype=np.float32)[::-1]
    q = tw.quantize_rhs(normal(333, 50), bits=bits, activations=activations)
    for lhs in (a, normal(m, 333), normal(m, 333) * np.float32(1e-30)):
        errors = np.abs(tw.matmul(lhs, q) - lhs.astype(np.float64) @ q.dequantize())
        assert np.all(errors <= product_bound(lhs, q.dequantize(), activations))


def test_the_bound_on_activations_is_nearly_reached():
    a = np.full((1, 32), 0.499, np.float32)
    a[0, 0], b = 127, np.ones((32, 1), np.float32)
    error = np.abs(tw.matmul(a, tw.quantize_rhs(b, activations="s8")) - a @ b)
    assert 0.95 < error / product_bound(a, b, "s8") <= 1


@each_activation
@pytest.mark.parametrize(("m", "n", "k"), [(1, 33, 100_000), (300, 17, 5000), (130, 9000, 1900), (20, 5, 0)])
def test_sizes_past_every_block(activations, m, n, k):
    a, b = exact_operands(m, min(n, 100), k, 4)
    result = tw.matmul(
        guarded(a), tw.quantize_rhs(np.tile(b, -(-n // 100)), activations=activations), threads=1
    )
    assert_product(result[:, -100:], a, b)
    assert_same(result, np.tile(result[:, :100], -(-n // 100)))


@pytest.mark.parametrize(
    ("bits", "activations"),
    [
        (4, "f32"),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in [(8, "f32"), (4, "s8"), (8, "s8")]),
    ],
)
def test_a_sum_grows_past_2_to_the_24(bits, activations):
    k = 17_000_000
    q = tw.quantize_rhs(np.broadcast_to(np.float32(1), (k, 1)), bits=bits, activations=activations)
    for m in (1, 13):
        assert tw.matmul(np.broadcast_to(np.ones(k, np.float32), (m, k)), q).tolist() == [[k]] * m


@each_activation
@pytest.mark.parametrize("m", [1, 13])
def test_small_terms_count_after_a_large_one(activations, m):
    a = np.ones((m, 100_000), np.float32)
    a[:, :32] = 2.0**25
    q = tw.quantize_rhs(np.ones((100_000, 1)), activations=activations)
    assert np.all(np.abs(tw.matmul(a, q) - (2.0**30 + 100_000)) < 5000)


@each_width
@each_activation
@pytest.mark.parametrize("m", [1, 2, 13])
@pytest.mark.parametrize(("a_size", "b_size"), [(2e36, 1e-3), (1e-3, 2e36), (1e-39, 1e30), (1e30, 1e-36)])
def test_extreme_operands_with_an_ordinary_product(bits, activations, m, a_size, b_size):
    random = np.random.default_rng(0)
    a = (random.uniform(0.5, 1, (m, 333)) * a_size).astype(np.float32)
    q = tw.quantize_rhs(random.uniform(0.5, 1, (333, 37)) * b_size, bits=bits, activations=activations)
    expected = a.astype(np.float64) @ q.dequantize()
    np.testing.assert_allclose(tw.matmul(a, q), expected, rtol=1e-5 if activations == "f32" else 1e-2)


def test_an_overflow_changes_no_other_element():
    a, b = normal(2, 70), normal(70, 20)
    a[0, 5], b[:, 3] = 1e37, 0
    b[5, 3], b[5, 4] = 1e-3, 1e30
    q = tw.quantize_rhs(b, bits=8)
    result = tw.matmul(a, q)
    assert result[0, 4] == np.inf and result[0, 3] == a[0, 5] * q.dequantize()[5, 3]
    assert_same(result[1], tw.matmul(a[[1, 1]], q)[1])


@each_activation
@pytest.mark.parametrize(("m", "n", "k"), [(2, 53, 1000), (37, 53, 1000), (15, 70, 40_001)])
def test_equal_rows_by_equal_columns_give_one_value(activations, m, n, k):
    q = tw.quantize_rhs(normal(k, 1).repeat(n, axis=1), activations=activations)
    a = normal(1, k).repeat(m, axis=0)
    assert len(np.unique([tw.matmul(a, q, threads=threads) for threads in (1, 3)])) == 1


@each_activation
@pytest.mark.parametrize("m", [1, 15])
def test_short_work_items_change_no_bit(activations, m):
    a, b = exact_operands(m, 70, 70_001, 4)
    whole, in_parts = (tw.quantize_rhs(b, block=96, activations=activations) for _ in range(2))
    expected = tw.matmul(a, whole)
    assert_product(expected, a, b)
    with plans(item=(1, 1)) as seen:
        assert_same(tw.matmul(a, in_parts, threads=2), expected)
    assert seen[0].items > 1


@pytest.mark.parametrize(
    ("k", "n", "weight"), [(1 << 22, 1, 1), (4096, 2000, 2e36)], ids=["deep", "overflowing"]
)
def test_ctrl_c_is_seen_within_a_work_item(k, n, weight):
    q = tw.quantize_rhs(np.broadcast_to(np.float32(weight), (k, n)), activations="s8")
    a, out = np.broadcast_to(np.float32(1e-3), (2000, k)), np.zeros((2000, n), np.float32)
    with plans(item=out.shape):
        tw.matmul(np.zeros((13, k), np.float32), q, out=out[:13], threads=1)
        with ctrl_c_soon():
            tw.matmul(a, q, out=out, threads=1)
    assert not 0 < out[-1, -1] < np.inf


@pytest.mark.parametrize("shape", [(10**8, 1, 2), (30_000, 30_000, 30_000), (10**5, 10**5, 0)])
def test_work_items_are_short_whatever_the_shape(shape):
    planner = QuantizedPlanner.of(formats(library_for(tw.Target.host()))["TW4"], "s8", tw.Target.host())
    blocks = native_matmul.plan(planner, Sizes(*shape)).blocks
    m, n, k = blocks["item_m"], blocks["item_n"], shape[2]
    assert m * max(k, 32) < 3e8 and m * n < 1e8 and m * n * k < 2e10


@pytest.mark.parametrize(("m", "n"), [(0, 5), (5, 0)])
def test_empty_results(m, n):
    assert tw.matmul(np.zeros((m, 7), np.float32), tw.quantize_rhs(np.zeros((7, n)))).shape == (m, n)


@each_activation
def test_shapes_and_strides_of_a(activations):
    a, b, q = exact(60, 21, 70, activations=activations)
    batch = a.reshape(2, 2, 15, 70)
    views = [a[3], a[::-2], np.asfortranarray(a), a.repeat(2, axis=1)[:, ::2], a.astype(">f4"), batch]
    for view in [*views, batch[:, :, :14], batch.swapaxes(0, 1), np.broadcast_to(a[5], (20, 70))]:
        assert_product(tw.matmul(view, q), view, b)


def test_any_layout_and_real_type_of_b():
    b = np.random.default_rng(0).integers(-100, 100, (70, 40)).astype(np.float32)
    forms = [np.asfortranarray(b), b[::-1, ::-1].copy()[::-1, ::-1], guarded(b), guarded(b, at="start")]
    forms += [b.tolist(), *(b.astype(dtype) for dtype in ("f8", "f2", ">f4", "i1", ml_dtypes.bfloat16))]
    expected = tw.quantize_rhs(b)
    with mock.patch.object(codec, "_STRIP", 1):
        assert {tw.quantize_rhs(form).tobytes() for form in forms} == {expected.tobytes()}
        assert_same(expected.dequantize(), decode(expected.tobytes(), b.shape, 4, 32))


def test_acc_and_out():
    a, b, q = exact(20, 37, 3000, activations="s8")
    out, acc = guarded(np.full((20, 37), np.nan, np.float32)), normal(20, 37) * 1e5
    assert tw.matmul(a, q, out=out) is out
    assert_product(out, a, b)
    plain = out.copy()
    out[...] = acc
    assert_same(tw.matmul(a, q, acc=out, out=out), plain + acc)
    assert_same(tw.matmul(a, q, acc=acc[0]), plain + acc[0])
    shared = a.copy()
    assert_same(tw.matmul(shared, q, out=shared[:, :37]), plain)


@pytest.mark.parametrize(("m", "dtype"), [(1, ml_dtypes.bfloat16), (20, np.int8)])
def test_the_epilogue(m, dtype):
    a, q = normal(m, 3000), tw.quantize_rhs(normal(3000, 1000))
    bias, scale = normal(1000), 2 ** np.round(normal(1000))
    value = np.clip((tw.matmul(a, q) + bias) * scale + 3, -100, 90)
    result = tw.matmul(
        a, q, bias=bias, scale=scale, zero_point=3, clamp=(-100, 90), out_dtype=dtype, threads=3
    )
    assert_same(result, (np.rint(value) if dtype == np.int8 else value).astype(dtype))


@each_activation
@pytest.mark.parametrize("shape", [(1, 1500, 2100), (61, 300, 2100), (500, 20, 2100)])
def test_threads_change_no_bit(activations, shape):
    m, n, k = shape
    a, q = normal(m, k), tw.quantize_rhs(normal(k, n), activations=activations)
    with plans() as seen:
        first, *others = (tw.matmul(a, q, threads=threads) for threads in (1, 2, 7))
    assert [min(plan.threads, 2) for plan in seen] == [1, 2, 2]
    for other in others:
        assert_same(other, first)


@each_activation
@pytest.mark.parametrize("m", [1, 20])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_in_a_stay_in_their_row(activations, m, value):
    a, b, q = exact(m, 40, 70, activations=activations)
    a[-1, 69] = value
    result = tw.matmul(a, q)
    assert_product(result[:-1], a[:-1], b)
    with np.errstate(invalid="ignore"):
        assert_same(
            result[-1], a[-1, 69] * b[69] if activations == "f32" else np.full(40, np.nan, np.float32)
        )


@each_activation
def test_zeros_give_zeros(activations):
    ones, zeros = np.ones((40, 40), np.float32), np.zeros((40, 40), np.float32)
    assert_same(tw.matmul(zeros, tw.quantize_rhs(ones, activations=activations)), zeros)
    assert_same(tw.matmul(ones, tw.quantize_rhs(zeros, activations=activations)), zeros)


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf, 2.0**127, 1e300])
def test_a_weight_that_no_scale_covers_is_named(value):
    b = np.ones((50, 40))
    b[33, 21] = value
    with mock.patch.object(codec, "_STRIP", 1), pytest.raises(ValueError, match=r"b\[33, 21\] is .*finite"):
        tw.quantize_rhs(b)


@pytest.mark.parametrize(
    ("b", "options", "error", "message"),
    [
        ([[1]], {"bits": 3}, ValueError, "bits must be 4 or 8, not 3"),
        ([[1]], {"activations": "int8"}, ValueError, "activations must be 'f32' or 's8'"),
        ([[1]], {"block": 16}, ValueError, "multiple of 32"),
        ([[1]], {"block": 0}, ValueError, "multiple of 32"),
        ([[1]], {"block": 1 << 64}, ValueError, "multiple of 32"),
        ([[1]], {"block": 32.0}, TypeError, "block must be an integer"),
        ([1], {}, ValueError, "only a matrix"),
        ([[1j]], {}, TypeError, "complex"),
    ],
)
def test_bad_arguments(b, options, error, message):
    with pytest.raises(error, match=message):
        tw.quantize_rhs(b, **options)


def test_a_must_suit_the_weights():
    q = tw.quantize_rhs(normal(40, 8))
    with pytest.raises(TypeError, match="a is float64"):
        tw.matmul(np.ones((2, 40)), q)
    with pytest.raises(ValueError, match="a has 41 columns and b has 40 rows"):
        tw.matmul(normal(2, 41), q)


def test_a_repeated_call_is_replayed_on_its_own_operands():
    a, b, q = exact(1, 40, 70)
    other = tw.quantize_rhs(-b)
    with plans() as seen:
        tw.matmul(a, q)
        assert_product(tw.matmul(2 * a, q), 2 * a, b)
        assert_product(tw.matmul(a, other), a, -b)
    assert len(seen) == 1


def test_the_host_runs_its_own_tiles():
    host = tw.Target.host()
    library = library_for(host)
    for format, activations in itertools.product(formats(library).values(), ["f32", "s8"]):
        planner = QuantizedPlanner.of(format, activations, host)
        own = any(tile.features and tile.runs_on(host) for tile in library.tiles_of(planner.product.name))
        one, many = (native_matmul.plan(planner, Sizes(m, 64, 64)).choice.kernel.tile for m in (1, 128))
        assert bool(one.features) == bool(many.features) == own
        assert one.shape[0] == 1 < many.shape[0]


def test_pickled_weights_work_on_a_lesser_cpu():
    a, b, q = exact(1, 40, 70, bits=8, block=64, activations="s8")
    tw.matmul(a, q)
    with environment(TILEWRIGHT_CPU=tw.Target(tw.Target.host().arch).cpu):
        copy = pickle.loads(pickle.dumps(q))
        assert (copy.shape, copy.bits, copy.block, copy.activations) == ((70, 40), 8, 64, "s8")
        assert copy.tobytes() == q.tobytes()
        assert_product(tw.matmul(a, copy), a, b)


def test_version_1_still_loads():
    q = pickle.loads((ROOT / "tests/data/quantized_v1.pickle").read_bytes())
    rows, columns = np.indices((70, 19))
    b = (((rows * (columns + 1)) % 16 - 8) * 2.0 ** (columns % 3 - rows // 64)).astype(np.float32)
    assert_same(q.dequantize(), b)
    assert_product(tw.matmul(np.ones((1, 70), np.float32), q), np.ones((1, 70)), b)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "format version 2"),
        ({"panels": bytes(100)}, "damaged"),
        ({"shape": (4000, 8)}, "damaged"),
        ({"shape": (1 << 64 | 40, 8)}, "damaged"),
        ({"shape": (40, -8)}, "damaged"),
        ({"bits": 8}, "damaged"),
    ],
)
def test_other_stored_weights_are_refused(change, message):
    q = tw.quantize_rhs(normal(40, 8))
    with pytest.raises(ValueError, match=message):
        type(q).__new__(type(q)).__setstate__(q.__getstate__() | change)
