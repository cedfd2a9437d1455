"""tw.pack_rhs."""

import os
import pickle
import subprocess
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
    operand,
    operands,
    plans,
    reference,
    running_as,
)
from tilewright.ops.dense import packed_rhs


@pytest.mark.parametrize(
    "types",
    [
        pytest.param(t, marks=() if t in ("f32f32f32", "s8s8s32") else pytest.mark.slow)
        for t in host_products()
    ],
)
def test_every_type_and_any_rows(types):
    a, b = operands(types, 37, 150, 1101)
    weights = tw.pack_rhs(b, lhs_dtype=a.dtype)
    assert_same(weights.unpack(), b)
    for rows in (1, 2, 8, 37):
        with plans() as seen:
            assert_same(tw.matmul(guarded(a[:rows]), weights), reference(a[:rows], b))
        assert not seen[0].packs_rhs or (rows > 8 and seen[0].choice.kernel.rhs.size > b.itemsize)


@pytest.mark.parametrize(
    ("types", "cpu"),
    [("f32f16f32", "haswell"), ("f16f16f32", "haswell"), ("s8s8s32", "x86-64"), ("f32bf16f32", "cortex-a76")],
)
def test_many_rows_widen_the_panels_a_block_at_a_time(types, cpu):
    if cpu not in lesser_cpus():
        pytest.skip(f"this CPU cannot run the code of {cpu}")
    # Several blocks each way, and edges in all three sizes.
    a, b = operands(types, 301, 531, 1101)
    with running_as(cpu), plans(item=(100, 300)) as seen:
        weights = tw.pack_rhs(b, lhs_dtype=a.dtype)
        assert weights._panels.dtype == b.dtype
        for rows in (1, 301):
            assert_same(tw.matmul(a[:rows], weights), reference(a[:rows], b))
    sizes = [(plan.choice.kernel.rhs.size, plan.packs_rhs) for plan in seen]
    assert sizes == [(b.itemsize, False), (2 * b.itemsize, True)]


@pytest.mark.parametrize(
    "types", ["f32f32f32", *(pytest.param(t, marks=pytest.mark.slow) for t in ("f32f16f32", "s8s8s32"))]
)
def test_few_columns_take_the_kernels_of_weights_that_are_not_packed(types):
    for n, k in ((1, 3), (1, 500), (3, 500), (7, 500)):
        a, b = operands(types, 300, n, k)
        weights = pickle.loads(pickle.dumps(tw.pack_rhs(b, lhs_dtype=a.dtype)))
        assert_same(weights.unpack(), b)
        with plans() as seen:
            for rows in (1, 300):
                assert_same(tw.matmul(guarded(a[:rows]), weights), reference(a[:rows], b))
        if n <= 3 and k > 3:
            assert seen[1].choice.kernel.along_k and not seen[1].packs_rhs
        assert seen[0].choice.strategy != "prepacked" or seen[0].choice.kernel.tile.needs_rhs_panels


def test_vectors_batches_and_epilogues():
    b, bias = operand((20, 33), np.float32), operand(33, np.float32)
    weights = tw.pack_rhs(b)
    for shape in ((20,), (0, 20), (3, 5, 20)):
        for seed in range(2):
            a = operand(shape, np.float32, seed)
            assert_same(tw.matmul(a, weights, bias=bias), a @ b + bias)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1)])
def test_empty_and_tiny_weights(shape):
    a, b = operands("f32f32f32", 4, shape[1], shape[0])
    assert_same(tw.matmul(a, pickle.loads(pickle.dumps(tw.pack_rhs(b)))), a @ b)


def test_weights_are_a_copy_and_do_not_share_calls():
    a, b = operands("f32f32f32", 4, 32, 8)
    first, expected = tw.pack_rhs(b), a @ b
    b += 1
    second = tw.pack_rhs(b)
    for _ in range(2):
        assert_same(tw.matmul(a, first), expected)
        assert_same(tw.matmul(a, second), a @ b)


def test_format_version_1_from_another_cpu():
    # A 3×3 matrix in panels of 2 columns, with 2 steps of 2, widened to int16.
    panels = [1, 4, 2, 5, 7, 0, 8, 0, 3, 6, 0, 0, -9, 0, 0, 0]
    stored = (
        b"ctilewright.packed\nPackedRhs\n)\x81"
        + pickle.dumps(
            {
                "version": 1,
                "shape": (3, 3),
                "dtype": "int8",
                "lhs_dtype": "uint8",
                "layout": ("int16", 2, 2, 2, 2),
                "panels": np.array(panels, "<i2").tobytes(),
            },
            protocol=3,
        )[2:-1]
        + b"b."
    )
    product = tw.matmul(np.eye(3, dtype=np.uint8), pickle.loads(stored))
    assert_same(product, np.array([[1, 2, 3], [4, 5, 6], [7, 8, -9]], np.int32))


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(packed_rhs, "FORMAT_VERSION", 99)
        stored = pickle.dumps(tw.pack_rhs(np.ones((2, 2), np.float32)))
    with pytest.raises(ValueError, match="format version 99"):
        pickle.loads(stored)


@pytest.mark.parametrize("change", [{"shape": (6, 40)}, {"shape": (5, 400)}, {"dtype": "float16x"}])
def test_a_pickle_whose_panels_cannot_hold_its_matrix_is_refused(change):
    packed = tw.pack_rhs(np.ones((5, 40), np.float32))
    with pytest.raises(ValueError, match=r"cannot hold|no type"):
        packed.__setstate__(packed.__getstate__() | change)


def test_bad_arguments():
    with pytest.raises(ValueError, match="only a matrix"):
        tw.pack_rhs(np.ones(3, np.float32))
    with pytest.raises(TypeError, match="cannot multiply float64 by float32"):
        tw.pack_rhs(np.ones((3, 3), np.float32), lhs_dtype=np.float64)
    with pytest.raises(TypeError, match="packed with lhs_dtype=float32"):
        tw.matmul(np.ones((3, 3)), tw.pack_rhs(np.ones((3, 3), np.float32)))


def test_bfloat16_weights_load_in_a_process_that_has_not_met_the_type():
    stored = pickle.dumps(tw.pack_rhs(np.full((2, 2), 1.5, ml_dtypes.bfloat16)))
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).unpack().sum())"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert float(subprocess.check_output([sys.executable, "-c", script], input=stored, env=environment)) == 6
