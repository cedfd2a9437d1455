"""tw.matmul follows NumPy's rules for shapes, strides and outputs."""

import numpy as np
import pytest
import scipy.sparse

import tilewright as tw
from guarded import guarded, misaligned
from products import assert_same, host_products, operand, operands, plans, reference
from tilewright.library import GENERIC
from tilewright.ops import native_matmul
from tilewright.ops.dense.planning import host_planner
from tilewright.ops.operation import Layout, Sizes

F32 = np.float32
OTHER_FLOATS = [("f64", "f64"), ("f16", "f32"), ("bf16", "f32")]


def test_agrees_with_float64_on_real_numbers():
    random = np.random.default_rng(0)
    a, b = random.standard_normal((130, 700), F32), random.standard_normal((700, 150), F32)
    np.testing.assert_allclose(tw.matmul(a, b), a.astype(np.float64) @ b, atol=3e-4)


def test_sizes_around_the_tile_at_guard_pages():
    with plans() as seen:
        tw.matmul(*operands("f32f32f32", 60, 64, 8))
    kernel = seen[0].choice.kernel
    m0, n0, _ = kernel.shape
    assert kernel.tile.isa != GENERIC
    for m in (0, 1, 2, 3, m0 - 1, m0, m0 + 1, 2 * m0 + 1):
        for n in (0, 1, 2, n0 - 1, n0, n0 + 1, 2 * n0 - 1):
            for k, at in ((0, "end"), (1, "start"), (5, "end"), (33, "end")):
                a, b = (guarded(x, at=at) for x in operands("f32f32f32", m, n, k))
                out = guarded(np.full((m, n), np.nan, F32), at=at)
                assert tw.matmul(a, b, out=out) is out
                assert_same(out, reference(a, b))


@pytest.mark.parametrize(
    "types",
    [pytest.param(x, marks=[pytest.mark.slow] * bool(at % 3)) for at, x in enumerate(host_products())],
)
def test_every_type(types):
    a, b = operands(types, 37, 150, 301)
    assert_same(tw.matmul(a, b), reference(a, b))


def read_only(array):
    array.flags.writeable = False
    return array


VIEWS = {
    "transposed": np.asfortranarray,
    "sliced": lambda x: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, ::3],
    "upside down": lambda x: x[::-1].copy()[::-1],
    "mirrored": lambda x: x[:, ::-1].copy()[:, ::-1],
    "misaligned": misaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}
INPUT_VIEWS = VIEWS | {"broadcast": lambda x: np.broadcast_to(x[:1], x.shape), "read-only": read_only}


@pytest.mark.parametrize("view", INPUT_VIEWS)
def test_operands_of_any_layout(view):
    a, b = map(INPUT_VIEWS[view], operands("f32f32f32", 45, 131, 150))
    acc = INPUT_VIEWS[view](operand((45, 131), F32))
    for _ in range(2):
        assert_same(tw.matmul(a, b, acc=acc), reference(a, b) + acc)


@pytest.mark.parametrize("view", VIEWS)
def test_outputs_of_any_layout(view):
    a, b = operands("f32f32f32", 45, 131, 150)
    for _ in range(2):
        out = VIEWS[view](np.full((45, 131), np.nan, F32))
        tw.matmul(a, b, out=out)
        np.testing.assert_array_equal(out, reference(a, b))


@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [
        ((7,), (7,)),
        ((7,), (7, 5)),
        ((5, 7), (7,)),
        ((7,), (3, 7, 5)),
        ((3, 5, 7), (7,)),
        ((3, 5, 7), (7, 20)),
        ((3, 1, 7), (7, 20)),
        ((5, 7), (3, 7, 20)),
        ((2, 1, 5, 7), (3, 7, 20)),
        ((2, 3, 5, 7), (2, 3, 7, 20)),
        ((0, 5, 7), (7, 20)),
    ],
)
def test_vectors_and_batches(lhs, rhs):
    for seed in range(2):
        a, b = operand(lhs, F32, seed), operand(rhs, F32, seed + 2)
        assert_same(tw.matmul(a, b), a @ b)
        acc = operand((a @ b).shape, F32)
        assert_same(tw.matmul(a, b, acc=acc), a @ b + acc)


def test_a_transposed_matrix_times_a_vector_is_read_along_its_rows():
    with plans() as seen:
        for seed in range(2):
            a, b, acc = (operand(shape, F32, seed) for shape in ((90, 300), 90, 300))
            assert_same(tw.matmul(a.T, b, acc=acc, clamp=(-9, 9)), np.clip(a.T @ b + acc, -9, 9))
    assert [plan.packs_lhs for plan in seen] == [False]
    assert_same(tw.matmul(a.T, b, bias=[2]), a.T @ b + 2)
    assert_same(tw.matmul(a.T, b, out=np.empty(600, F32)[::2]), a.T @ b)


def test_out_may_overlap_any_input_even_after_a_call_where_it_did_not():
    for overlapped in ("a", "b", "acc"):
        memory = {name: operand((71, 70), F32, seed) for seed, name in enumerate(("a", "b", "acc"))}
        a, b, acc = (array[:70] for array in memory.values())
        for shift in (1, 0):
            expected = reference(a, b) + acc
            assert_same(tw.matmul(a, b, acc=acc, out=np.empty((70, 70), F32)), expected)
            assert_same(tw.matmul(a, b, acc=acc, out=memory[overlapped][shift : 70 + shift]), expected)
            for seed, array in enumerate(memory.values()):
                array[...] = operand(array.shape, F32, seed)


def test_any_number_of_threads_gives_the_same_bits():
    random = np.random.default_rng(0)
    for m, n, k in ((301, 403, 1100), (3, 3000, 700), (3000, 1, 900)):
        a, b = random.standard_normal((m, k), F32), random.standard_normal((k, n), F32)
        with plans() as seen:
            results = [tw.matmul(a, b, threads=threads) for threads in (1, 2, 5)]
        assert seen[0].threads == 1 < seen[1].threads < seen[2].threads
        assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()


@pytest.mark.parametrize(
    "types",
    ["f32f32f32", *(pytest.param(f"{t}{t}{s}", marks=pytest.mark.slow) for t, s in OTHER_FLOATS)],
)
@pytest.mark.parametrize(
    ("m", "n", "k"), [(37, 53, 1000), (1, 1003, 300), (7, 150, 40), (2, 64, 700), (61, 3, 999)]
)
def test_the_bits_of_an_element_do_not_depend_on_its_place(types, m, n, k):
    random, dtype = np.random.default_rng(k), operands(types, 1, 1, 1)[0].dtype
    for _ in range(4):
        row, column = random.standard_normal((2, k)).astype(dtype)
        a, b = np.tile(row, (m, 1)), np.tile(column[:, None], (1, n))
        for rhs in (b, np.asfortranarray(b), tw.pack_rhs(b)):
            (value,) = np.unique(tw.matmul(a, rhs))
            assert value == pytest.approx(reference(row, column), abs=1e-3)


def test_small_work_stays_on_one_thread():
    with plans() as seen:
        tw.matmul(*operands("f32f32f32", 32, 32, 32), threads=8)
    assert seen[0].threads == 1


@pytest.mark.parametrize(
    ("sizes", "lhs", "nanoseconds"),
    [
        (Sizes(10**8, 1, 2), Layout.ROWS, 1e9),
        (Sizes(1, 1, 1, 10**8), Layout.ROWS, 1e9),
        (Sizes(30_000, 30_000, 1), Layout.ROWS, 1e9),
        (Sizes(10**6, 1, 200), Layout.STRIDED, 1e9),
        (Sizes(10**5, 10**5, 10**5), Layout.ROWS, 1e13),
    ],
)
def test_work_items_are_short_enough_for_ctrl_c(sizes, lhs, nanoseconds):
    """`nanoseconds` is about what one fast core needs for the whole."""
    product = host_products()["f32f32f32"]
    plan = native_matmul.plan(host_planner(product, product.sum), sizes, lhs)
    assert nanoseconds / plan.items < 1e8


def test_large_shapes_share_their_code():
    with plans() as seen:
        for size in (700, 701, 817, 1024):
            tw.matmul(*operands("f32f32f32", size, size + 1, size + 2))
    assert len({plan.variant for plan in seen}) == 1


A, B = np.ones((2, 3), F32), np.ones((3, 4), F32)


@pytest.mark.parametrize(
    ("a", "b", "options", "error", "words"),
    [
        (A, A, {}, ValueError, "a has 3 columns and b has 2 rows"),
        (A, F32(1), {}, ValueError, "not scalars"),
        (np.ones((2, 2, 3), F32), np.ones((3, 3, 4), F32), {}, ValueError, "do not broadcast"),
        (A, B.astype(np.float64), {}, TypeError, "cannot multiply float32 by float64"),
        (A.astype(np.complex64), B, {}, TypeError, "complex64"),
        (A.astype(object), B, {}, TypeError, "object"),
        (np.ma.array(A), B, {}, TypeError, "masked"),
        (A, B, {"out": np.ones((2, 5), F32)}, ValueError, r"out has shape \(2, 5\)"),
        (A, B, {"out": read_only(np.ones((2, 4), F32))}, ValueError, "read-only"),
        (A, B, {"out": [[0] * 4] * 2}, TypeError, "must be an array"),
        (A, B, {"out": np.ones((2, 4), F32), "out_dtype": np.float16}, TypeError, "out_dtype is float16"),
        (A, B, {"out_dtype": np.int64}, TypeError, "cannot store"),
        (A, B, {"acc": np.ones((3, 4), F32)}, ValueError, "acc has shape"),
        (A, B, {"bias": np.ones(3, F32)}, ValueError, "each of 4 columns"),
        (A, B, {"clamp": (1, 0)}, ValueError, "low bound is above"),
        (A, B, {"clamp": 1}, TypeError, "pair"),
        (A, B, {"clamp": np.arange(3)}, TypeError, "pair"),
        (
            A,
            B,
            {"zero_point": np.arange(4)},
            TypeError,
            r"zero_point must be a number, not an array of shape \(4,\)",
        ),
        (A, B, {"bias": np.ones((2, 1, 4), F32)}, ValueError, "each of 4 columns"),
        (A, B, {"bias": np.ones((4, 1), F32)}, ValueError, "each of 4 columns"),
        (A, B, {"threads": 0}, ValueError, "1 or more"),
        (A, B, {"threads": 1.5}, TypeError, "threads must be a whole number"),
    ],
)
def test_bad_arguments(a, b, options, error, words):
    with pytest.raises(error, match=words):
        tw.matmul(a, b, **options)


@pytest.mark.parametrize("name", ["a", "b", "acc", "out", "bias", "scale"])
def test_another_kind_of_matrix_in_the_wrong_place_is_named(name):
    given = {"a": A, "b": B}
    with pytest.raises(TypeError, match=f"{name} is a SciPy sparse matrix"):
        tw.matmul(**given | {name: scipy.sparse.csr_array(B)})
    for weights in (tw.pack_rhs(B), tw.quantize_rhs(B)) if name != "b" else ():
        with pytest.raises(TypeError, match=f"{name} is <(packed|quantized) rhs 3x4.*only be the b of"):
            tw.matmul(**given | {name: weights})
