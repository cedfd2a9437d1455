"""What follows the product: bias, scale, zero point, clamp and one conversion."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright as tw
from guarded import guarded
from products import assert_same, operand, operands, plans, reference

F32 = np.float32


def converted(values, dtype):
    """`values` as tw.matmul stores them."""
    return tw.matmul(np.ones((1, 0), F32), np.ones((0, len(values)), F32), bias=values, out_dtype=dtype)[0]


@pytest.mark.parametrize(("m", "n", "k"), [(7, 19, 5), (50, 131, 2100), (2, 1001, 300)])
def test_the_steps_apply_in_order_and_once(m, n, k):
    a, b = operands("f32f32f32", m, n, k)
    acc, bias, scale = operand((m, n), F32), guarded(operand(n, F32)), guarded(operand(n, F32, 3))
    expected = np.clip((a @ b + acc + bias) * scale + 3, -90, 70)
    assert_same(tw.matmul(a, b, acc=acc, bias=bias, scale=scale, zero_point=3, clamp=(-90, 70)), expected)


def test_out_may_be_acc_over_several_blocks_of_k():
    a, b = operands("f32f32f32", 50, 131, 2100)
    acc = operand((50, 131), F32)
    expected = np.maximum(a @ b + acc, 0)
    assert_same(tw.matmul(a, b, acc=acc, out=acc, clamp=(0, None)), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_requantisation(dtype):
    a, b = operands("u8s8s32", 30, 70, 2500)
    bias, scale = (
        operand(70, np.int16).astype(np.int32),
        (2.0 ** -np.arange(9, 15, dtype=F32)).repeat(12)[:70],
    )
    real = (reference(a, b) + bias).astype(F32) * scale + 5
    expected = np.clip(np.rint(real), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    out = guarded(np.zeros((30, 70), dtype))
    assert_same(tw.matmul(a, b, bias=bias, scale=scale, zero_point=5, out=out), expected)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_16_bit_results_round_to_nearest_even(dtype):
    every = np.arange(1 << 15, dtype=np.uint16).view(dtype).astype(F32)
    every = every[np.isfinite(every)]
    ties = every[:-1] / 2 + every[1:] / 2
    values = np.concatenate([ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf), F32([np.inf, 65520])])
    with np.errstate(over="ignore"):
        assert_same(converted(values, dtype).astype(F32), values.astype(dtype).astype(F32))
    assert np.isnan(converted(F32([np.nan]), dtype).astype(F32)).all()


def test_8_bit_results_round_to_even_and_saturate():
    values = F32([0.5, 1.5, 2.5, -0.5, -1.5, 127.5, 1e30, -np.inf, np.nan])
    assert converted(values, np.int8).tolist() == [0, 2, 2, 0, -2, 127, 127, -128, 0]


def test_clamp_keeps_nan():
    a = F32([[np.nan], [9]])
    assert_same(tw.matmul(a, F32([[1, -1]]), clamp=(0, 6)), F32([[np.nan, np.nan], [6, 0]]))


def test_a_repeated_call_sees_new_values():
    a, b = operands("f32f32f32", 7, 19, 5)
    bounds = [0, 1]
    for turn in range(3):
        bias, bounds[1] = operand(19, F32, turn), turn + 1
        for clamp in (bounds, tuple(bounds)):
            assert_same(tw.matmul(a, b, bias=bias, clamp=clamp), np.clip(a @ b + bias, *bounds))


def test_integer_sums_take_no_fractions():
    a, b = operands("s8s8s32", 2, 2, 2)
    with pytest.raises(TypeError, match="bias is float64"):
        tw.matmul(a, b, bias=[0.5, 1])
    with pytest.raises(ValueError, match="cannot hold"):
        tw.matmul(a, b, bias=[1 << 40, 1])
    with pytest.raises(ValueError, match="sums are integers"):
        tw.matmul(a, b, clamp=(0.5, 3))


def test_operands_that_need_converting_are_planned_once():
    a, b = operands("s8s8s32", 7, 19, 5)
    with plans() as seen:
        for turn in (1, 2, 3):
            bias = np.arange(19) * turn
            expected = np.clip((reference(a, b) + bias) * 0.5 * turn, 0, 999).astype(F32)
            assert_same(tw.matmul(a, b, bias=bias, scale=0.5 * turn, clamp=[0, 999], out_dtype=F32), expected)
        with pytest.raises(ValueError, match="cannot hold"):
            tw.matmul(a, b, bias=bias << 40, scale=0.5, clamp=[0, 999], out_dtype=F32)
    assert len(seen) == 1


@pytest.mark.parametrize(
    "high", [F32(2**31), np.float16(np.inf), bfloat16(2**40), 10**400], ids=lambda x: type(x).__name__
)
@pytest.mark.parametrize("types", ["s8s8s32", "f32f32f32"])
def test_a_bound_past_the_range_of_the_sums(types, high):
    a, b = operands(types, 7, 19, 5)
    assert_same(tw.matmul(a, b, clamp=(0, high)), np.maximum(reference(a, b), 0))


def test_equal_numbers_mean_the_same():
    a, b = operands("s8s8s32", 7, 19, 5)
    with plans():
        assert_same(tw.matmul(a, b, zero_point=1.0), reference(a, b) + 1)
        assert not np.signbit(tw.matmul(F32([[-1]]), F32([[1]]), clamp=(-0.0, None)))
    for wrong in (0.5, 2**31):
        with pytest.raises(ValueError, match="int32 sums cannot hold"):
            tw.matmul(a, b, zero_point=wrong)


def test_options_may_be_arrays_whose_values_change():
    a, b = operands("f32f32f32", 7, 19, 5)
    zero_point, clamp, bias = np.array(0), np.array([0, 1], F32), operand((1, 1, 19), F32)
    with plans() as seen:
        for turn in (1, 2, 2):
            zero_point[...], clamp[1] = turn, 4 * turn
            expected = np.clip((a @ b + bias[0]) * 2 + turn, 0, 4 * turn)
            for bounds in (clamp, (0, clamp[1, ...])):
                steps = {
                    "bias": bias,
                    "scale": np.full((1, 1, 1), 2),
                    "zero_point": zero_point,
                    "clamp": bounds,
                }
                assert_same(tw.matmul(a, b, **steps), expected)
    assert len(seen) == 1
