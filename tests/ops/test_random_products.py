"""tw.matmul against NumPy, over shapes, strides, types, epilogues, CPUs and tuned choices."""

import contextlib
import dataclasses
import functools
import itertools
import random
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import tilewright as tw
from guarded import LAYOUTS as PLAIN_LAYOUTS
from guarded import guarded, laid_out, random_layout
from products import (
    assert_same,
    dense_kinds,
    host_products,
    lesser_cpus,
    operand,
    pick,
    plans,
    random_operands,
    random_sizes,
    reference,
    running_as,
)
from step_lists import RandomList, assert_applied, products_for_lists
from tilewright.ops import tuning
from tilewright.ops.operation import Layout
from tilewright.ops.planner import PREFETCHES, Choice, Tuned, strategies
from tilewright.runtime import dtypes

# Each puts an end of the array against a guard page.
LAYOUTS = {name: functools.partial(laid_out, layout=name) for name in PLAIN_LAYOUTS} | {
    "rows, from a page's start": lambda x: guarded(x, at="start"),
    "subclass": lambda x: guarded(x).view(np.recarray),
}
# The batch axes of a and of b.
BATCHES = [
    *[((), ())] * 4,
    ((3,), (3,)),
    ((3,), ()),
    ((), (3,)),
    ((2, 3), (2, 3)),
    ((2, 1), (3,)),
    ((2, 1, 3), (2, 1, 1)),
]
extents = st.just(1) | st.integers(0, 9) | st.integers(10, 70) | st.integers(71, 330)


def any_choice(draw):
    """Stands in for a tuning file that says anything at all."""

    def tuned(planner):
        # The planner takes the first that is legal.
        every = list(itertools.product(planner.kernels, strategies(planner.library)))
        random.Random(order).shuffle(every)
        entries = [
            Tuned(Choice(*pair, kc, nc, prefetch), lhs, rhs, [range(1, 1 << 30)] * 3)
            for pair, lhs, rhs in itertools.product(every, Layout, Layout)
        ]
        return dataclasses.replace(planner, tuned=entries)

    order, kc, nc = (draw(st.integers(1, most)) for most in (1000, 200, 200))
    prefetch = tuple(name for name in PREFETCHES if draw(st.booleans()))
    return mock.patch.object(tuning, "tuned", tuned)


def with_epilogue(a, b, steps, dtype, acc_layout):
    """The options for these steps, and what they make of the product."""
    sums = reference(a, b)
    options, columns, sum_dtype = {}, sums.shape[-1], sums.dtype
    if sum_dtype.kind == "i" and ("scale" in steps or "float" in (dtype or "")):
        # Only an unscaled integer result may wrap.
        sums = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)
    if "acc" in steps:
        shape = {"one row": sums.shape[-1:], "one column": (sums.shape[-2], 1), "a number": ()}.get(
            acc_layout
        )
        acc = operand(sums.shape if shape is None else shape, sum_dtype, 3)
        options["acc"] = LAYOUTS[acc_layout](acc) if shape is None else guarded(acc)[()]
        sums = sums + options["acc"]
    if "bias" in steps:
        # A quantised layer's bias has to leave room for its sums.
        is_quantised = sum_dtype.kind == "i" and "scale" in steps
        options["bias"] = guarded(
            operand(columns, np.int16 if is_quantised else sum_dtype, 4).astype(sum_dtype)
        )
        sums = sums + options["bias"]
    if "scale" in steps:
        sums = sums.astype(np.float32) if sums.dtype.kind == "i" else sums
        # Powers of two, so that a fused multiply and add rounds as separate ones do.
        options["scale"] = guarded(np.exp2(-np.arange(columns) % 11 - 10).astype(sums.dtype))
        sums = sums * options["scale"]
    if "zero_point" in steps:
        options["zero_point"] = 3
        sums = sums + 3
    if "clamp" in steps:
        options["clamp"] = (-20, 300)
        sums = sums.clip(-20, 300)
    if dtype is None or (dtype != "float32" and sums.dtype == np.float64):
        return options, sums
    if "int" in dtype:
        sums = np.rint(sums).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif sums.dtype.kind == "i":
        dtype = "float32"
    with np.errstate(over="ignore"):
        return options, sums.astype(dtypes.named(dtype))


def check_one_kind_of_product(data, number):
    draw = data.draw
    product = host_products()[draw(st.sampled_from(sorted(host_products())))]
    lhs_layout, acc_layout, rhs_layout, out_layout = (
        draw(st.sampled_from([*LAYOUTS, *others]))
        for others in ([], ["one row", "one column", "a number"], ["prepacked"] * 2, ["new", "acc"] * 2)
    )
    steps = draw(st.sets(st.sampled_from(["acc", "bias", "scale", "zero_point", "clamp"])))
    out_dtype = draw(st.sampled_from([None, None, None, "float32", "float16", "bfloat16", "int8", "uint8"]))
    tuned = any_choice(draw) if draw(st.booleans()) else contextlib.nullcontext()
    with running_as(draw(st.sampled_from(["", *lesser_cpus()]))), tuned, plans() as seen:
        # Compiling takes far longer than a product, so each kind gets several shapes.
        for _ in range(4):
            m, n, k = draw(extents), draw(extents), draw(extents | st.integers(1000, 2600))
            lhs_batch, rhs_batch = draw(st.sampled_from(BATCHES))
            a = operand((*lhs_batch, m, k), dtypes.dtype_of(product.lhs), number)
            b = operand(
                (k, n) if rhs_layout == "prepacked" else (*rhs_batch, k, n),
                dtypes.dtype_of(product.rhs),
                number + 1,
            )
            if a.dtype == np.int32:
                # Their sums still wrap in 32 bits, but are exact in float64.
                a, b = a >> 12, b >> 12
            options, expected = with_epilogue(a, b, steps, out_dtype, acc_layout)
            rhs = tw.pack_rhs(b, lhs_dtype=a.dtype) if rhs_layout == "prepacked" else LAYOUTS[rhs_layout](b)
            if out_layout in LAYOUTS:
                options["out"] = LAYOUTS[out_layout](np.full_like(expected, 77))
            elif (
                out_layout == "acc"
                and "acc" in steps
                and acc_layout in LAYOUTS
                and options["acc"].dtype == expected.dtype
            ):
                options["out"] = options["acc"]
            threads = draw(st.integers(1, 3))
            found = tw.matmul(
                LAYOUTS[lhs_layout](a), rhs, out_dtype=expected.dtype, threads=threads, **options
            )
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            np.testing.assert_array_equal(np.asarray(found, np.float64), expected.astype(np.float64))
            yield dense_kinds(product.name, prepacked=rhs_layout == "prepacked", batch=found.ndim > 2)
        assert all(plan.choice.kernel.tile.runs_on(tw.Target.host()) for plan in seen)


def run_examples(number, count):
    checked = []

    @settings(max_examples=count)
    @seed(number)
    @given(st.data())
    def each(data):
        checked.extend(check_one_kind_of_product(data, number))

    each()
    return checked


@pytest.mark.parametrize(("acc_layout", "out_dtype"), [("padded", None), ("rows", "float16")])
def test_a_batch_whose_addend_and_output_have_different_strides(acc_layout, out_dtype):
    a, b = operand((3, 5, 9), np.float32, 1), operand((3, 9, 7), np.float32, 2)
    options, expected = with_epilogue(a, b, {"acc"}, out_dtype, acc_layout)
    assert_same(tw.matmul(a, b, out_dtype=expected.dtype, **options), expected)


def test_a_few_kinds():
    assert run_examples(0, 3)


@pytest.mark.slow
def test_differential_products(fuzz):
    fuzz("Python", lambda number: run_examples(number + 1, 25))


@pytest.mark.slow
def test_differential_lists(fuzz):
    def check(number):
        random = np.random.default_rng(number)
        product, batch = pick(random, products_for_lists()), pick(random, [(), (), (3,), (2, 2)])
        listed, is_prepacked = RandomList(random, dtypes.dtype_of(product.sum)), random.random() < 0.4
        lhs_layout, rhs_layout = random_layout(random), random_layout(random)
        for _ in range(2):
            a, b = random_operands(product, random, *random_sizes(random, most_work=1 << 23), batch)
            steps = listed.steps(sums := reference(a, b))
            rhs = tw.pack_rhs(b, lhs_dtype=a.dtype) if is_prepacked else rhs_layout(b)
            found = tw.matmul(lhs_layout(a), rhs, epilogue=steps, threads=pick(random, [1, 2, 3]))
            assert found.dtype == listed.dtype
            assert_applied(found, sums, steps)
            yield dense_kinds(product.name, prepacked=is_prepacked, batch=batch, steps=True)

    fuzz("Python", check)
