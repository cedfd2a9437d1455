"""A result of a wider type than the sums gets what that type promises."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright as tw
from products import assert_same, operand, operands, plans

F32, F64 = np.float32, np.float64


def exact(a, b):
    return a.astype(np.int64) @ b.astype(np.int64)


@pytest.mark.parametrize("dtype", [F32, F64])
def test_integer_sums_do_not_wrap_on_their_way_to_a_float(dtype):
    three = np.full(3, 32767, np.int16)
    assert tw.matmul(three, three, out_dtype=dtype) == dtype(3 * 32767**2)
    a, b = operands("s16s16s32", 5, 21, 40)
    out = np.empty((5, 21), dtype)
    # The same call first runs on values that cannot wrap.
    for lhs in (a >> 12, a, a >> 12):
        for rhs in (b, tw.pack_rhs(b)):
            assert_same(tw.matmul(lhs, rhs, out=out), exact(lhs, b).astype(dtype))


def test_int32_wraps_as_numpy_does_but_not_on_its_way_to_a_float():
    a, b = operands("s32s32s32", 5, 21, 40)
    assert_same(tw.matmul(a, b), a @ b)
    for lhs, rhs in ((a >> 12, b >> 12), (a >> 20, b >> 20)):
        assert_same(tw.matmul(lhs, rhs, out_dtype=F64), exact(lhs, rhs).astype(F64))
    # Its magnitude is no int32, and must not cancel the others'.
    least = np.array([-(2**31), 2**31 - 1, 1], np.int32)
    assert tw.matmul(least, np.array([-1, 1, 1], np.int32), out_dtype=F64) == 2**32


def test_a_long_k_of_8_bit_integers():
    a = np.full(140_000, -128, np.int8)
    assert tw.matmul(a, a, out_dtype=F64) == 140_000 << 14


@pytest.mark.parametrize("name", ["acc", "bias", "zero_point"])
def test_what_is_added_does_not_wrap_either(name):
    a, b = operands("s8s8s32", 5, 21, 40)
    for value in (0, 2**31 - 1):
        addend = value if name == "zero_point" else np.full(21, value, np.int32)
        assert_same(tw.matmul(a, b, out_dtype=F64, **{name: addend}), (exact(a, b) + value).astype(F64))


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        ((5, 40), (40, 21)),
        *(
            pytest.param(*shapes, marks=pytest.mark.slow)
            for shapes in [((40,), (2, 40, 21)), ((2, 5, 40), (40,)), ((40,), (40,))]
        ),
    ],
)
def test_scaled_sums_do_not_wrap(lhs, rhs):
    a, b = operand(lhs, np.int16, 1), operand(rhs, np.int16, 2)
    scaled = (exact(a, b) + 7).astype(F32) * F32(2**-26) + F32(3)
    steps = {"bias": 7, "scale": 2**-26, "zero_point": 3}
    assert_same(tw.matmul(a, b, **steps, out_dtype=F32), scaled)
    assert_same(
        tw.matmul(a, b, **steps, out_dtype=np.int8), np.clip(np.rint(scaled), -128, 127).astype(np.int8)
    )
    assert_same(tw.matmul(a, b, scale=0.1, out_dtype=F64), exact(a, b) * 0.1)


def test_sums_that_cannot_wrap_stay_integers_and_are_planned_once():
    a, b = operands("s16s16s32", 5, 21, 40)
    with plans() as seen:
        for turn in (8, 9):
            assert_same(tw.matmul(a >> turn, b, scale=2, out_dtype=F32), exact(a >> turn, b).astype(F32) * 2)
    assert [plan.choice.kernel.tile.types for plan in seen] == ["s16s16s32"]


@pytest.mark.parametrize("dtype", [F32, np.float16, bfloat16])
def test_a_float64_result_has_its_precision(dtype):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(dtype) for shape in ((5, 400), (400, 21)))
    acc, bias = random.standard_normal((2, 5, 21)) * 1e8
    expected = (a.astype(F64) @ b.astype(F64) + acc + bias[0]) * 0.1
    for rhs in (b, tw.pack_rhs(b), b):
        out = acc.copy()
        assert tw.matmul(a, rhs, acc=out, out=out, bias=bias[0], scale=0.1) is out
        np.testing.assert_allclose(out, expected, rtol=1e-12)


def test_a_float64_result_has_its_range():
    a = np.full((2, 32), 1e30, F32)
    for rhs in (a.T, tw.quantize_rhs(a.T)):
        np.testing.assert_allclose(tw.matmul(a, rhs, out_dtype=F64), 32e60, rtol=1e-2)


@pytest.mark.parametrize("dtype", [F64, np.int64, np.int32])
def test_an_acc_is_not_rounded_to_the_type_of_the_sums(dtype):
    a, b = np.zeros((2, 3), F32), np.ones((3, 4), F32)
    acc = np.full((2, 4), 100_000_001, dtype)
    for given in (acc, acc[0, 0]):
        with pytest.raises(ValueError, match="acc has values that float32 cannot hold; convert it, or ask"):
            tw.matmul(a, b, acc=given)
    assert_same(tw.matmul(a, b, acc=acc, out_dtype=F64), acc.astype(F64))
    assert_same(tw.matmul(a, b, acc=acc - 1), np.full((2, 4), 1e8, F32))
    assert_same(tw.matmul(a, b, acc=0.1), np.full((2, 4), 0.1, F32))
