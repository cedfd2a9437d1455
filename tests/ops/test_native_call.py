"""The native path of tw.matmul: what it takes with no Python, and that it keeps nothing for a call."""

import ctypes
import dataclasses
import gc
import itertools
import sys
import tracemalloc
from unittest import mock

import numpy as np
import pytest

import tilewright as tw
from guarded import guarded
from products import assert_same, environment, no_python, operand, operands, plans, reference
from tilewright.compiler import symbols
from tilewright.library import library_for
from tilewright.ops import native_matmul, tuning, variants
from tilewright.ops.dense.planning import host_planner
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.planner import Choice, Tuned

F32 = np.float32
slow = pytest.mark.slow


def scattered(values, random):
    """A copy against a guard page, whose axes are in any order, and some reversed or with gaps."""
    order = random.permutation(values.ndim) if random.random() < 0.5 else np.arange(values.ndim)
    steps = random.choice([1, 1, 1, 1, -1, 2], values.ndim)
    whole = np.full((np.array(values.shape, int) * abs(steps))[order], 99, values.dtype)
    view = guarded(whole, at=random.choice(["start", "end"])).transpose(np.argsort(order))
    view = view[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = values
    return view


def broadcastable(shape, random):
    return tuple(size if random.random() < 0.7 else 1 for size in shape)[random.choice([0, 0, 0, 1, 2]) :]


@pytest.fixture(params=[pytest.param(400), pytest.param(1000, marks=slow)])
def count(request):
    """The quick run has one kernel to compile."""
    tuned = tuning.tuned if request.param > 400 else lambda planner: planner.only(planner.kernels[0])
    with environment(), mock.patch.object(tuning, "tuned", tuned):
        yield request.param


def test_any_axes_and_strides_need_no_python(count):
    random = np.random.default_rng(count)
    for seed in range(count):
        m, n, k = random.choice([0, 1, 2, 5, 17], 3, p=[0.02, 0.28, 0.1, 0.3, 0.3])
        batch = random.integers(1, 4, random.integers(5))
        lhs, rhs = (
            (k,) if random.random() < 0.15 else (*broadcastable(batch, random), *each)
            for each in ((m, k), (k, n))
        )
        a, b = operand(lhs, F32, seed), operand(rhs, F32, seed + 1)
        expected, options = a @ b, {}
        if random.random() < 0.7:
            options["out"] = scattered(operand(expected.shape, F32, seed + 2), random)
        if random.random() < 0.6:
            other = scattered(operand(broadcastable(expected.shape, random), F32, seed + 3), random)
            options["acc"] = options.get("out", other) if random.random() < 0.4 else other
            expected = expected + options["acc"]
        with no_python():
            found = tw.matmul(scattered(a, random), scattered(b, random), **options)
        assert found is options["out"] if "out" in options else type(found) is type(expected)
        assert_same(found, expected)


def test_python_too_broadcasts_as_many_axes_as_an_array_has():
    a, b = operand((1,) * 60 + (2, 1, 3, 4), F32, 0), operand((3, 4, 5), F32, 1)
    assert_same(tw.matmul(a.astype(a.dtype.newbyteorder()), b), tw.matmul(a, b))
    with pytest.raises(ValueError, match="do not broadcast"):
        tw.matmul(a, b[:, None])


@pytest.mark.parametrize("item", [None, (1, 1)])
@pytest.mark.parametrize("threads", [2, 5])
def test_threads_share_all_the_batch_axes(threads, item):
    x, acc = operand((3, 40, 5, 64), F32, 1), operand((3, 5, 40, 40), F32, 2)
    a, b = x.transpose(0, 2, 1, 3), x.transpose(0, 2, 3, 1)
    expected = a @ b + acc
    with plans(item) as seen:
        assert_same(tw.matmul(a, b, acc=acc, out=acc, threads=threads), expected)
    assert [plan.threads > 1 for plan in seen] == [True]


def test_a_batch_that_shares_its_rhs_is_one_taller_product():
    a, b = operand((2, 3, 5, 7), F32, 1), operand((2, 1, 7, 9), F32, 2)
    with plans() as seen:
        assert_same(tw.matmul(a, b[0]), a @ b[0])
        assert_same(tw.matmul(a, b), a @ b)
    assert [(plan.blocks["item_batch"], plan.blocks["item_m"]) for plan in seen] == [(1, 30), (2, 15)]


def test_a_column_major_out_takes_the_transposed_product():
    a, b = map(np.asfortranarray, operands("f32f32f32", 5, 9, 7))
    out, bias = np.empty((5, 9), F32, order="F"), operand(9, F32)
    with plans() as seen:
        assert_same(tw.matmul(a, b, out=out), a @ b)
        assert_same(tw.matmul(a, b, out=out, bias=bias), a @ b + bias)
    assert [plan.blocks["item_m"] for plan in seen] == [9, 5]


def test_an_out_that_overlaps_a_step_or_itself():
    a, b = operands("f32f32f32", 40, 9, 7)
    out = operand((40, 9), F32)
    expected = a @ b + out[0]
    assert_same(tw.matmul(a, b, bias=out[0], out=out), expected)
    row = guarded(np.ones(9, F32))
    repeated = np.lib.stride_tricks.as_strided(row, (40, 9), (0, 4))
    tw.matmul(a[:1].repeat(40, 0), b, acc=repeated, out=repeated)
    assert_same(row, a[0] @ b + 1)


def test_subclasses_give_plain_arrays(tmp_path):
    a, b = operands("f32f32f32", 5, 9, 7)
    mapped, out = (np.memmap(tmp_path / name, F32, "w+", shape=(5, n)) for name, n in (("a", 7), ("out", 9)))
    mapped[...] = a
    with no_python():
        assert type(tw.matmul(mapped, b)) is np.ndarray
        assert tw.matmul(mapped, b.view(np.recarray), out=out) is out
    np.testing.assert_array_equal(out, a @ b)


@pytest.mark.parametrize("dtype", ["bfloat16", ">f4"])
def test_two_vectors_give_a_scalar_of_any_type(dtype):
    a, b = operand(7, F32, 1), operand(7, F32, 2)
    found = tw.matmul(a, b, out_dtype=dtype)
    assert (type(found), found) == (np.dtype(dtype).type, a @ b)


def test_large_results_start_on_a_cache_line():
    a, b = operands("f32f32f32", 130, 130, 2)
    results = [tw.matmul(a, b) for _ in range(8)]
    assert all(x.ctypes.data % 64 == 0 and x.flags.c_contiguous and x.flags.writeable for x in results)


def test_a_result_that_is_too_large_is_refused():
    column = np.broadcast_to(F32(1), (1 << 30, 1))
    with pytest.raises((MemoryError, ValueError)):
        tw.matmul(column, column.T)


@pytest.mark.parametrize("types", ["f32f32f32", "s8s8s32"])
def test_numbers_and_vectors_of_default_types_need_no_python(types):
    a, b = operands(types, 3, 5000, 4)
    sums, vector = reference(a, b), np.arange(10_000)[::-2]
    for kind in (int, np.int8, np.uint64, *((float, np.float16, np.float64) if sums.dtype == F32 else ())):
        steps = {"acc": kind(1), "bias": kind(2), "zero_point": kind(3), "clamp": [kind(4), kind(90)]}
        with no_python():
            assert_same(tw.matmul(a, b, **steps, threads=np.int64(1)), np.clip(sums + 6, 4, 90))
            expected = np.clip(sums + 4 + vector, 4, 90).astype(sums.dtype)
            assert_same(tw.matmul(a, b, **steps | {"bias": vector}), expected)


NUMBERS = [0.1, -0.0, 1e39, np.inf, np.nan, 2**24 + 1, 2**31, -(2**31), 2**53 + 1, 2**60 + 2**36 + 1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name", ["acc", "bias", pytest.param("zero_point", marks=slow), pytest.param("clamp", marks=slow)]
)
@pytest.mark.parametrize("types", ["f32f32f32", "s8s8s32"])
def test_native_code_takes_a_number_as_python_does(types, name):
    a, b = operands(types, 2, 2, 2)

    def outcome(lhs, value):
        try:
            return tw.matmul(lhs, b, **{name: (value, None) if name == "clamp" else value}).tobytes()
        except (TypeError, ValueError) as error:
            return repr(error)

    for number, kind in itertools.product(
        NUMBERS, (lambda x: x, lambda x: np.array(x)[()], lambda x: np.full(2, x))
    ):
        # A buffer goes through Python.
        assert outcome(a, kind(number)) == outcome(memoryview(a), kind(number))


def varied_calls(a, b, others):
    """Calls that run natively, that are converted and that are refused. Returns the objects that they use."""
    weights, out, bias, clamp = tw.pack_rhs(b), np.empty((9, 18), F32)[:, ::2], np.ones(9), [0.5, 1e3]

    def run(size):
        for lhs, rhs in ((a, b), (a, weights), (a.tolist(), b.tolist()), *others):
            tw.matmul(lhs, rhs, bias=bias, clamp=clamp)
        tw.matmul(a, b, acc=size / 7, out=out, out_dtype=F32)
        tw.matmul(a[0], b[0]), tw.matmul(np.ones((size + 2000, 9), F32), b, threads=size + 1)
        for wrong in ({"out": bias}, {"out_dtype": "nothing"}, {"out_dtype": np.int64}, {"acc": bias[1:]}):
            with pytest.raises((TypeError, ValueError)):
                tw.matmul(a, b, clamp=clamp, **wrong)

    return run, [a, b, weights, weights._native, out, bias, clamp, *clamp, a.dtype, *itertools.chain(*others)]


@pytest.mark.parametrize("with_torch", [False, pytest.param(True, marks=slow)])
def test_calls_keep_no_reference_and_no_memory(with_torch):
    a, b = operands("f32f32f32", 9, 9, 9)
    tensors = [tuple(map(pytest.importorskip("torch").tensor, (a, b)))] if with_torch else []
    run, used = varied_calls(a, b, tensors)
    used += [tensor.untyped_storage() for tensor in itertools.chain(*tensors)]

    def after(sizes):
        for size in sizes:
            run(size % 3)
            tw.matmul(np.ones((size, 9), F32), b, acc=float(size))
        gc.collect()
        # Python's cache of attributes keeps the names that it was last asked for.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return [sys.getrefcount(each) for each in used], tracemalloc.get_traced_memory()[0]

    after(range(300, 400))
    tracemalloc.start()
    try:
        (counts, memory), (later_counts, later_memory) = after(range(400, 420)), after(range(420, 720))
    finally:
        tracemalloc.stop()
    assert counts == later_counts
    assert later_memory - memory < 300 * 16


@slow
def test_pytorch_tensors_need_no_python():
    torch = pytest.importorskip("torch")
    a, b, acc, bias = (operand(shape, F32) for shape in ((2, 5, 7), (9, 7), (5, 1), 9))
    x, out = torch.tensor(a), torch.zeros(3, 9, 5)[1:].mT
    weight = torch.nn.Parameter(torch.tensor(b), requires_grad=False)
    with no_python():
        assert tw.matmul(x, weight.T, acc=torch.tensor(acc), bias=torch.tensor(bias), out=out) is out
        assert_same(tw.matmul(b, weight[0]), b @ b[0])
        assert_same(tw.matmul(x.bfloat16(), weight.bfloat16().T), a @ b.T)
    assert_same(out.numpy(), a @ b.T + acc + bias)
    assert out._version == 1
    assert tw.matmul(x[:, :0], weight.T).shape == (2, 0, 9)
    for other in (x.bool(), x.long(), x.cfloat(), x.to(torch.float8_e5m2)):
        with pytest.raises(TypeError, match=r"cannot multiply|cannot be shared"):
            tw.matmul(other, weight.T)


def test_many_shapes_share_a_few_variants():
    random = np.random.default_rng(0)
    compiled, nothing = [], ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(lambda *_: None)

    def count(source, *_):
        compiled.append(source)
        return {"workgroup": ctypes.cast(nothing, ctypes.c_void_p).value}

    with environment(), mock.patch.object(variants, "_code", count):
        for m, n, k in random.integers(1, 401, (300, 3)):
            a, b = (np.empty(shape, F32, order=random.choice([*"CCCF"])) for shape in ((m, k), (k, n)))
            tw.matmul(a, b, threads=1)
    assert 1 < len(compiled) <= 15


def test_a_runner_follows_its_own_planner():
    a, b = operands("f32f32f32", 9, 20, 30)
    product, out = library_for(tw.Target.host()).products["f32f32f32"], np.empty((9, 20), F32)
    usual = host_planner(product, product.sum)
    choice = Choice(usual.kernels[0], "packed", 16, 64)
    planner = dataclasses.replace(usual, tuned=[Tuned(choice, Layout.ROWS, Layout.ROWS, [range(1, 99)] * 3)])
    with plans() as seen:
        native_matmul.runner(planner, a, b, out)()
    assert_same(out, a @ b)
    assert seen[0].choice == choice
    assert (
        seen
        == [native_matmul.plan(planner, Sizes(9, 20, 30))]
        == [planner.plan(Sizes(9, 20, 30), is_interruptible=True)]
    )


@pytest.mark.parametrize(
    ("arch", "object_format"),
    [
        *((arch, "ELF") for arch in ("x86_64", "arm_64", "arm_32", "riscv_64")),
        ("x86_64", "MachO"),
        ("arm_64", "MachO"),
    ],
)
def test_the_runtime_of_each_host_needs_nothing_else(arch, object_format):
    code = library_for(tw.Target(arch)).runtime(object_format)
    assert code[:4] == {"ELF": b"\x7fELF", "MachO": b"\xcf\xfa\xed\xfe"}[object_format]
    assert symbols.undefined(code) == []
