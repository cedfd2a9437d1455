"""`tw.matmul(..., epilogue=[...])`. The sums are exact, so only the steps round."""

import sys

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from guarded import guarded
from products import (
    assert_same,
    host_products,
    lesser_cpus,
    no_python,
    operand,
    operands,
    plans,
    reference,
    running_as,
)
from step_lists import MEANINGS, applied, assert_close
from tilewright.library import library_for

F32 = np.float32
LIBRARY = library_for(tw.Target.host())
slow = pytest.mark.slow


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(F32)


def of_each_kind(m, n):
    """An operand for all, for each column, row and element. Each ends at a guard page."""
    row, column, element = (guarded(normal(*shape), at="end") for shape in ((m, 1), (n,), (m, n)))
    return [("multiply", 1 / 64), ("add", column), "silu", ("multiply", element), ("add", row), "gelu"]


def test_the_codes_of_steps_never_change():
    assert {name: LIBRARY.steps[name]["code"] for name in MEANINGS} == dict(
        zip(MEANINGS, range(1, 16), strict=True)
    )
    assert LIBRARY.steps.keys() == MEANINGS.keys()


def test_operands_of_each_kind_need_no_python():
    a, b = operands("f32f32f32", 37, 53, 70)
    steps = of_each_kind(37, 53)
    with plans() as seen, no_python():
        result = tw.matmul(a, b, epilogue=steps)
    assert_close(result, applied(reference(a, b), steps))
    assert seen[0].choice.kernel.tile.op == "matmul" and seen[0].choice.kernel.tile.types == "f32f32f32"


@slow
@pytest.mark.parametrize("dtype", [F32, np.float64])
@pytest.mark.parametrize("name", [name for name in MEANINGS if "requantize" not in name])
def test_each_step(name, dtype):
    x = np.linspace(-9, 9, 1001, dtype=dtype)
    given = {"add": [x[::-1]], "multiply": [x[::-1]], "clamp": [-2, x / 2 + 3], "leaky_relu": [0.25]}
    steps = [(name, *given.get(name, ()))]
    assert_close(tw.matmul(np.ones(1, dtype), x[None], epilogue=steps), applied(x, steps), dtype)


@slow
@pytest.mark.parametrize(
    ("sizes", "order", "packs"),
    [
        ((300, 200, 1100), "CC", False),
        ((130, 100, 2100), "CC", True),
        ((1, 3000, 700), "CC", False),
        ((5, 2100, 600), "CC", False),
        ((3, 70, 500), "CF", False),
        ((700, 1, 20), "CC", False),
        ((600, 3, 40), "CC", False),
        ((200, 5, 90), "FC", False),
        ((9, 20, 0), "CC", False),
    ],
)
def test_every_strategy_finds_its_place_in_the_operands(sizes, order, packs):
    a, b = (np.asarray(x, order=each) for x, each in zip(operands("f32f32f32", *sizes), order, strict=True))
    steps, rhs = of_each_kind(*sizes[:2]), tw.pack_rhs(b) if packs else b
    result = tw.matmul(a, rhs, epilogue=steps, threads=1)
    assert_close(result, applied(reference(a, b), steps))
    with plans(item=(20, 40)):
        assert_same(tw.matmul(a, rhs, epilogue=steps, threads=2), result)


@slow
@pytest.mark.parametrize("cpu", lesser_cpus())
def test_older_cpus(cpu):
    a, b = operands("f32f32f32", 21, 37, 30)
    steps = of_each_kind(21, 37)
    with running_as(cpu), plans() as seen:
        assert_close(tw.matmul(a, b, epilogue=steps), applied(reference(a, b), steps))
        assert seen[0].choice.kernel.tile.runs_on(tw.Target.host())


@slow
def test_operands_broadcast_over_any_batch_with_any_strides():
    random, shape = np.random.default_rng(0), (2, 3, 4, 7, 19)
    for _ in range(150):
        a, b = (
            operand((*np.where(random.random(3) < share, shape[:3], 1), *matrix), F32)
            for share, matrix in ((1, (7, 5)), (0.4, (5, 19)))
        )
        extents = np.where(random.random(5) < 0.6, shape, 1)[random.integers(5) :]
        order, steps = random.permutation(len(extents)), random.choice([1, 1, 1, -1, 2], len(extents))
        whole = normal(*(extents * abs(steps))[order]).transpose(np.argsort(order))
        term = whole[tuple(slice(None, None, step) for step in steps)]
        out = np.empty(shape, F32, order=random.choice(["C", "C", "F"]))
        with no_python():
            tw.matmul(a, b, epilogue=[("add", term)], out=out)
        assert_same(out, reference(a, b) + term)


@slow
@pytest.mark.parametrize(
    "shapes", [((6, 9), (9,)), ((9,), (9, 6)), ((9,), (9,)), ((6, 1, 9), (9,)), ((0, 9), (9, 4))]
)
def test_vectors_and_empty_results(shapes):
    a, b = (operand(shape, F32) for shape in shapes)
    term = normal(*np.shape(a @ b))
    assert_same(tw.matmul(a, b, epilogue=[("add", term)]), a @ b + term)


@slow
def test_out_may_be_an_operand():
    a, b = operands("f32f32f32", 40, 40, 3000)
    residual = operand((40, 40), F32)
    expected = reference(a, b) + residual
    assert_same(tw.matmul(a, b, epilogue=[("add", residual)], out=residual), expected)


@slow
def test_the_list_follows_the_flagged_steps_and_precedes_the_conversion():
    a, b = operands("f16f16f32", 13, 20, 1500)
    bias, residual = operand(20, F32), operand((13, 20), np.float16)
    steps = [("add", residual), "relu", ("multiply", -0.5)]
    with no_python():
        result = tw.matmul(
            a, b, acc=1, bias=bias, scale=2, clamp=(-90, 90), epilogue=steps, out_dtype=np.float16
        )
    assert_same(result, applied(np.clip((reference(a, b) + 1 + bias) * 2, -90, 90), steps).astype(np.float16))


@slow
@pytest.mark.parametrize("dtype", ["float64", "int64", "int8", "uint16", "bool", ">f4", ml_dtypes.bfloat16])
def test_operands_of_other_types(dtype):
    a, b = operands("f32f32f32", 5, 11, 3)
    term = abs(operand((5, 11), F32)).astype(dtype)
    assert_same(tw.matmul(a, b, epilogue=[("add", term)]), reference(a, b) + term.astype(F32))


@slow
def test_tensors_lists_defaults_and_other_letter_case():
    torch = pytest.importorskip("torch")
    a, b = operands("f32f32f32", 5, 3, 9)
    steps = [["Add", [1, 2, 3]], "leaky_relu", ("clamp", None, 7), ("multiply", torch.full((5, 1), 2.0))]
    expected = np.minimum(applied(reference(a, b) + np.arange(1, 4), ["leaky_relu"]), 7) * 2
    assert_close(tw.matmul(a, b, epilogue=steps), expected)


@slow
def test_the_longest_list_of_tensors_that_need_copies():
    torch = pytest.importorskip("torch")
    a, b = operands("f32f32f32", 90, 90, 4)
    bounds = [
        torch.from_numpy(operand((90, 90), F32, seed) + sign * 9).T for seed, sign in enumerate((-1, 1))
    ]
    steps = [("clamp", *bounds)] * LIBRARY.constants["TW_MOST_STEPS"]
    counts = [*map(sys.getrefcount, bounds)]
    assert_same(tw.matmul(a, b, epilogue=steps), np.clip(reference(a, b), *(each.numpy() for each in bounds)))
    assert [*map(sys.getrefcount, bounds)] == counts


@slow
def test_nan_passes_through_every_step():
    steps = [name for name in MEANINGS if not LIBRARY.steps[name]["operands"]] + [
        "leaky_relu",
        ("clamp", 0, 1),
    ]
    assert np.isnan(tw.matmul(np.full((1, 1), np.nan, F32), np.ones((1, 3), F32), epilogue=steps)).all()


@slow
@pytest.mark.parametrize(("types", "name"), [("s8s8s32", "requantize"), ("u8s8s32", "requantize_once")])
def test_a_layer_in_integers_alone(types, name):
    a, b = operands(types, 23, 45, 300)
    random = np.random.default_rng(0)
    bias, multiplier, shift = (
        random.integers(*ends, 45) for ends in ((-9999, 9999), (1 << 30, 1 << 31), (-12, -8))
    )
    steps = [(name, multiplier, shift), ("add", -5), ("clamp", -100, 120)]
    with no_python():
        result = tw.matmul(a, b, bias=bias, epilogue=steps, out_dtype=np.int8)
    assert_same(result, applied(reference(a, b) + bias, steps).astype(np.int8))
    assert len(np.unique(result)) > 100


@slow
def test_integer_sums_become_floats_when_a_step_or_an_operand_needs_that():
    a, b = operands("s8s8s32", 9, 21, 40)
    sums, residual = reference(a, b), operand((9, 21), np.int8)
    assert_same(tw.matmul(a, b, epilogue=["relu", ("clamp", None, 999)]), np.clip(sums, 0, 999))
    for steps in ([("add", residual), ("multiply", 2.0**-16), ("add", residual)], ["relu", "tanh"]):
        assert_close(tw.matmul(a, b, epilogue=steps), applied(sums, steps))
    assert_close(tw.matmul(a, b, scale=2.0**-16, epilogue=["gelu"]), applied(sums / 2**16, ["gelu"]))


@slow
def test_a_float_result_promises_sums_that_have_not_wrapped():
    a = np.full((2, 8), 30000, np.int16)
    steps = [("multiply", 1e-9), "silu"]
    expected = applied(np.full((2, 2), 8 * 30000**2), steps)
    assert_close(tw.matmul(a, a.T, epilogue=steps), expected)
    assert_close(tw.matmul(a, a.T, epilogue=steps, out_dtype=np.float64), expected, np.float64)


@slow
def test_integer_steps_wrap_and_are_refused_on_sums_that_could():
    a, steps = np.full((2, 3), 100, np.int8), [("multiply", 1 << 20)]
    assert (tw.matmul(a, a.T, epilogue=steps, out_dtype=F32) == (30000 << 20) % 2**32).all()
    with pytest.raises(ValueError, match="could overflow the int32 of the step multiply"):
        tw.matmul(a, a.T, acc=np.array([[0], [2**31 - 1]]), epilogue=steps, out_dtype=F32)


@slow
@pytest.mark.parametrize("unbounded", [(), (None,), (np.inf,), (np.float32("inf"),)], ids=str)
def test_defaults_need_no_python_and_leave_integers_as_they_are(unbounded):
    a, b = operand((2, 3, 5, 9), np.int8), operand((3, 9, 21), np.int8)
    steps = [("add", 2**24 + 1), ("clamp", 2**24, *unbounded)]
    expected = np.maximum(reference(a, b) + 2**24 + 1, 2**24)
    with no_python():
        assert_same(tw.matmul(a, b, epilogue=steps), expected)
    assert_same(tw.matmul(a, b, epilogue=[steps[0], (np.str_("clamp"), *steps[1][1:])]), expected)


@slow
@pytest.mark.parametrize("rows", [1, 70])
@pytest.mark.parametrize("activations", ["f32", "s8"])
def test_quantised_weights(activations, rows):
    a, weights = normal(2, rows, 128), tw.quantize_rhs(normal(128, 50), bits=4, activations=activations)
    steps = [*of_each_kind(rows, 50), ("add", normal(2, 1, 50))]
    assert_close(tw.matmul(a, weights, epilogue=steps), applied(tw.matmul(a, weights), steps))


@slow
@pytest.mark.parametrize("types", host_products())
def test_every_product(types):
    a, b = operands(types, 7, 19, 5)
    term = operand((7, 19), np.int8)
    expected = np.maximum(reference(a, b) + term, 0)
    assert_same(tw.matmul(a, b, epilogue=[("add", term), "relu"]), expected)


@pytest.mark.parametrize(
    ("types", "steps", "error", "message"),
    [
        ("f32f32f32", "relu", TypeError, "must be a list of steps"),
        ("f32f32f32", ("add", np.ones(4)), TypeError, "add was given 0 operands"),
        ("f32f32f32", [np.ones(4)], TypeError, "starts with its name"),
        ("f32f32f32", [()], TypeError, "starts with its name"),
        ("f32f32f32", ["gelou"], ValueError, "unknown epilogue step 'gelou'.*gelu"),
        ("f32f32f32", [("bias", 1)], ValueError, "bias comes before the list"),
        ("f32f32f32", [("relu", 1)], TypeError, "given 1 operands; write epilogue=.'relu'"),
        ("f32f32f32", [("add", 1, 2, 3, 4)], TypeError, r"write epilogue=\[\('add', term\)\]"),
        ("f32f32f32", [("add", None)], TypeError, "the term of the step add is None"),
        ("f32f32f32", [("add", "one")], TypeError, "must hold real numbers"),
        ("f32f32f32", [("add", np.ones(4, complex))], TypeError, "must hold real numbers"),
        (
            "f32f32f32",
            [("add", np.ones(3))],
            ValueError,
            r"shape \(3,\), which does not broadcast to \(3, 4\)",
        ),
        ("f32f32f32", [("add", np.ones((2, 3, 4), F32))], ValueError, "does not broadcast"),
        ("f32f32f32", ["relu"] * 17, ValueError, "can list 16 steps, not 17"),
        ("f32f32f32", [("requantize", 1, 1)], ValueError, "takes integers, and not float32 values"),
        ("s8s8s32", [("requantize", 0.5, 1)], ValueError, "takes integers, and not a float operand"),
        ("s8s8s32", [("add", 1 << 40)], ValueError, "int32 sums cannot hold"),
        ("s8s8s32", [("add", np.full(4, 1 << 40))], ValueError, "int32 cannot hold"),
    ],
)
def test_a_bad_list_is_refused_with_nothing_written(types, steps, error, message):
    a, b = operands(types, 3, 4, 5)
    out = np.full((3, 4), 7, reference(a, b).dtype)
    with pytest.raises(error, match=message):
        tw.matmul(a, b, epilogue=steps, out=out)
    assert (out == 7).all()
