"""The variants for products with a short side, and the ways around an awkward layout."""

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from guarded import guarded
from products import assert_same, environment, lesser_cpus, operand, plans
from tilewright.library import library_for
from tilewright.machine import cores
from tilewright.ops import native_matmul
from tilewright.ops.dense import planning
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.operation import Sizes

F32 = np.float32
HOST = tw.Target.host()
LIBRARY = library_for(HOST)


def has(plan, bit):
    return bool(plan.variant & LIBRARY.constants[bit])


@pytest.fixture
def streaming_core(monkeypatch, request):
    """Any host takes the streaming kernels, and for small weights."""
    caches = {"l1_kib": 2, "l2_kib": getattr(request, "param", 8), "l3_kib": 32768}
    core = cores.host_core().changed({"prefetches_steps": 0, **caches})
    monkeypatch.setattr(planning, "host_core", lambda: core)
    # SVE's tiles have none.
    with environment(**{"TILEWRIGHT_CPU": "cortex-a76"} if "sve" in HOST.features else {}):
        yield


@pytest.mark.parametrize("m", [1, 5, *(pytest.param(m, marks=pytest.mark.slow) for m in (2, 3, 4, 8, 13))])
def test_few_rows_take_a_streaming_kernel(streaming_core, m):
    # Passes that are whole, left over and spread; strips; and an edge of each width.
    for n, k in ((200, 64), (203, 131), (1100, 77), (65, 1001), (70, 2301)):
        a, b, acc = (guarded(operand(shape, F32)) for shape in ((m, k), (k, n), (m, n)))
        with plans() as seen:
            assert_same(tw.matmul(a, b, acc=acc), a @ b + acc)
        assert has(seen[0], "TW_STREAMING_KERNEL") and seen[0].choice.kernel.tile.streaming_kernel
        assert seen[0].blocks["spreads_passes"] or m > 2


@pytest.mark.parametrize("streaming_core", [512], indirect=True)
@pytest.mark.parametrize("m", [1, 5])
def test_streamed_bits_do_not_depend_on_where_rhs_starts(streaming_core, m):
    random, (k, n) = np.random.default_rng(0), (301, 2128)
    a, b = random.standard_normal((m, k), F32), random.standard_normal((k, n), F32)
    found = []
    for spare in (0, 1, 4, 7, 8, 15):
        shifted = guarded(np.append(b, np.full(spare, np.nan, F32)))[: k * n].reshape(k, n)
        with plans() as seen:
            found.append(tw.matmul(a, shifted))
        assert_same(found[-1], found[0])
    tile = seen[0].choice.kernel.tile
    assert has(seen[0], "TW_STREAMING_KERNEL") and (seen[0].blocks["pass_steps"] > tile.pass_steps) == (m > 2)
    np.testing.assert_allclose(found[0], a.astype(float) @ b, atol=1e-3)


@pytest.mark.slow
def test_streamed_sums_wait_for_more_of_k_and_pass_through_the_epilogue_once(streaming_core):
    a, b, bias = operand((2, 70_001), F32), operand((70_001, 70), F32), operand(70, F32)
    with plans() as seen:
        found = tw.matmul(a, b, bias=bias, clamp=(0, None), out_dtype=ml_dtypes.bfloat16)
    assert has(seen[0], "TW_STREAMING_KERNEL") and seen[0].blocks["sums_offset"] > 0
    assert_same(found, np.maximum(a @ b + bias, 0).astype(ml_dtypes.bfloat16))


def test_streamed_bits_depend_on_neither_the_place_nor_the_threads(streaming_core):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((1, 999), F32), random.standard_normal((999, 1), F32).repeat(1003, 1)
    with plans(item=(1, 100)) as seen:
        shared = tw.matmul(a, b, threads=2)
    assert has(seen[0], "TW_STREAMING_KERNEL")
    assert len(np.unique([shared, tw.matmul(a, b, threads=1)])) == 1


@pytest.mark.parametrize(
    "dtype", [F32, *(pytest.param(t, marks=pytest.mark.slow) for t in ("f8", "f2", "i1"))]
)
def test_a_vector_is_read_in_place_at_any_depth(dtype):
    exact = np.int32 if dtype == "i1" else np.result_type(dtype, F32)
    for m, k in ((1, 70), (1, 20_011), (37, 65), (300, 1), (301, 3), (303, 7), (150, 17)):
        a, v = guarded(operand((m, k), dtype)), guarded(operand(k, dtype))
        with plans() as seen:
            assert_same(tw.matmul(a, v), a.astype(exact) @ v.astype(exact))
        assert k < 64 or (seen[0].choice.kernel.along_k and not seen[0].packs_rhs)


@pytest.mark.parametrize("dtype", [F32, *(pytest.param(t, marks=pytest.mark.slow) for t in ("f8", "f2"))])
def test_short_rows_by_a_vector_take_nothing_from_their_neighbours(dtype):
    random = np.random.default_rng(0)
    for m, k in ((40, 2), (128, 3), (200, 2), (201, 3), (207, 7)):
        a, v = random.standard_normal((1, k)).repeat(m, 0).astype(dtype), operand(k, dtype)
        a[::3] = random.choice([np.nan, np.inf], a[::3].shape)
        found = tw.matmul(guarded(a), guarded(v))
        assert not np.isfinite(found[::3]).any()
        (value,) = np.unique(np.delete(found, np.s_[::3]))
        assert value == pytest.approx(a[1].astype(float) @ v.astype(float), abs=0.01)


@pytest.mark.parametrize("dtype", [F32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_a_vector_by_short_rows_keeps_their_columns_apart(dtype):
    for k, n in ((32, 2), (33, 3), (1001, 3), (70_001, 3)):
        v, b = operand(k, dtype), operand((k, n), dtype)
        b[:, 0] = np.nan
        found = tw.matmul(guarded(v), guarded(b))
        assert np.isnan(found[0])
        assert_same(found[1:], v @ b[:, 1:])


def test_a_strided_row_is_packed_for_a_dot_kernel():
    v, b = operand(3002, F32)[::2], operand((90, 1501), F32).T
    with plans() as seen:
        assert_same(tw.matmul(v, b), v @ b)
    assert seen[0].choice.kernel.along_k and seen[0].packs_lhs and not seen[0].packs_rhs


@pytest.mark.parametrize(
    ("lhs", "rhs", "bit"),
    [
        ((50, 1, 3), (50, 3, 1), "TW_ONE_TILE"),
        ((1001, 9), (9, 11), "TW_NARROW"),
        pytest.param((50, 3, 9), (50, 9, 3), "TW_ONE_BLOCK", marks=pytest.mark.slow),
    ],
)
def test_many_small_tiles_get_code_of_their_own(lhs, rhs, bit):
    a, b, bias = guarded(operand(lhs, F32, 1)), guarded(operand(rhs, F32, 2)), guarded(operand(rhs[-1], F32))
    acc = guarded(operand((a @ b).shape, F32))
    expected = a @ b + acc + bias
    with plans() as seen:
        assert_same(tw.matmul(a, b, acc=acc, out=acc, bias=bias), expected)
    assert has(seen[0], bit)


@pytest.mark.parametrize(("m", "k"), [(70, 300), pytest.param(700, 1500, marks=pytest.mark.slow)])
def test_a_transposed_lhs_is_packed_once(m, k):
    a, b = operand((k, m), F32).T, operand((k, 1100), F32)
    for threads in (1, 2):
        with plans() as seen:
            assert_same(tw.matmul(a, b, threads=threads), a @ b)
        assert seen[0].blocks["keeps_lhs"] and seen[0].blocks["nc"] < 1100 and seen[0].scratch <= 4 << 20


@pytest.mark.parametrize("n", [1, 3])
def test_a_transposed_matrix_by_few_columns_is_read_along_its_memory(n):
    a, b, acc = operand((50, 301), F32).T, operand((50, n), F32), operand((301, n), F32)
    steps = {"bias": [3], "scale": [2]} if n == 1 else {}
    with plans() as seen:
        found = tw.matmul(a, b, acc=acc, **steps)
    assert_same(found, (a @ b + acc + 3) * 2 if steps else a @ b + acc)
    assert found.flags.c_contiguous and seen[0].blocks["item_n"] == 301


@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_bias_does_not_keep_a_product_from_being_transposed(batch):
    a, b, bias = operand((*batch, 13, 301), F32).mT, operand((13, 4), F32), guarded(operand(4, F32))
    out = guarded(np.full((*batch, 4, 301), np.nan, F32)).mT
    with plans() as seen:
        assert_same(tw.matmul(a, b, bias=bias, out=out, clamp=(0, None)), np.maximum(a @ b + bias, 0))
    assert seen[0].blocks["item_n"] == 301
    acc = operand(out.shape, F32)
    assert_same(
        tw.matmul(a, b, bias=bias, acc=acc, out=out, clamp=(0, None)), np.maximum(a @ b + acc + bias, 0)
    )


def test_a_fortran_batch_is_taken_in_the_order_of_its_memory():
    a, b = operand((5, 6, 4, 3, 2), F32).T, operand((3, 1, 5, 7), F32)
    acc = operand((2, 1, 4, 6, 7), F32)
    assert_same(tw.matmul(a, b, acc=acc), a @ b + acc)
    out = np.empty((7, 6, 4, 3, 2), F32).T
    assert_same(tw.matmul(a, b, out=out), a @ b)


@pytest.mark.parametrize("dtype", [F32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_a_strided_dot_is_read_in_place(dtype):
    a, b = (guarded(operand(40_001, dtype, seed))[::2] for seed in (1, 2))
    with plans() as seen:
        assert_same(tw.matmul(a, b), a @ b)
    assert HOST.arch != "x86_64" or (seen[0].choice.kernel.shape == (1, 1, 1) and not seen[0].packs_rhs)


@pytest.mark.parametrize("dtype", [F32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_a_result_is_copied_to_a_fortran_out(dtype):
    for m, n in ((4, 4), (5, 7), (67, 9), (130, 131), (3, 70)):
        a, b, bias = operand((m, 2), dtype), operand((2, n), dtype), operand(n, dtype)
        out = guarded(np.full((n, m), np.nan, dtype)).T
        assert_same(tw.matmul(a, b, bias=bias, out=out), a @ b + bias)


@pytest.mark.parametrize("n", [512, 1024, 1536, 3000])
def test_two_threads_get_even_shares_of_the_columns(n):
    planner = DensePlanner.of(LIBRARY.products["f32f32f32"], HOST)
    plan = native_matmul.plan(planner, Sizes(512, n, 1024), threads=2)
    item_n, n0 = plan.blocks["item_n"], plan.choice.kernel.shape[1]
    assert plan.blocks["item_m"] >= 512
    assert -(-plan.items // 2) * item_n <= 1.04 * n / 2 + n0


def test_a_lesser_cpu_keeps_the_real_core():
    real = cores.host_core()
    for cpu in lesser_cpus():
        with environment(TILEWRIGHT_CPU=cpu):
            assert tw.Target.host().cpu == cpu and cores.host_core() == real
