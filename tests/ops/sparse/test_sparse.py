"""Sparse kernels on the host, against SciPy."""

import ctypes
import gc
import io
import pickle
import weakref
import zlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import hypothesis
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from llvmlite import binding

import tilewright as tw
from guarded import guarded, misaligned
from interrupts import ctrl_c_soon
from sparse_trials import DATA, LARGE, SMALL, Trial, assert_close, needs_data, random, reference
from tilewright.compiler import jit
from tilewright.ops.sparse import schedule
from tilewright.ops.sparse.looped import Looped
from tilewright.ops.sparse.unrolled import Unrolled
from tilewright.runtime import arrays, native

WAYS = [("left", "float64"), ("right", "float32")]


def check(matrix, side="right", **options):
    """Runs a kernel against guard pages at both ends."""
    trial = Trial(matrix, side, **options)
    for at in ("start", "end"):
        values = None if trial.values is None else guarded(trial.values, at=at)
        trial.verify(trial.kernel(guarded(trial.x, at=at), out=guarded(trial.y, at=at), values=values))
    return trial.kernel


def layout_of(kernel):
    product = kernel._product.filled() if kernel.method == "dense" else kernel._product
    return schedule.layout(product.flattened())


def operators(*patterns):
    paths = sorted(path for pattern in patterns for path in DATA.glob(pattern))
    return [pytest.param(path, id=str(path.relative_to(DATA))) for path in paths]


def check_file(path, ways=WAYS):
    # SciPy cannot read one file's banner.
    matrix = scipy.io.mmread(io.StringIO(path.read_text().replace("general%", "general")))
    for side, dtype in ways:
        shape = {"runs": 4, "outer": 2} if "edge" in path.parts else {"runs": 8, "outer": 1}
        kernel = tw.sparse_kernel(path, side=side, dtype=dtype, **shape)
        x = random(kernel.x_shape, dtype)
        assert_close(kernel(x), reference(matrix, side, x))


@needs_data
@pytest.mark.parametrize("path", operators("edge/tet4_3_stiffT_1*", "edge/*_sp.mtx", "pyfr/p4/hex/m0*"))
def test_some_real_operators(path):
    check_file(path)


@needs_data
@pytest.mark.slow
@pytest.mark.parametrize("path", operators("**/*.mtx"))
def test_every_real_operator(path):
    """The files come in families of like ones, so they take turns at the two ways."""
    check_file(path, [WAYS[zlib.crc32(path.name.encode()) % 2]])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("runs", [1, 3, 4, 8, 15, 16, 17, 33, 207])
def test_any_number_of_runs(side, runs):
    check(SMALL, side, runs=runs, outer=5, padding=(runs % 2, runs % 3))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("method", ["sparse", "dense"])
@pytest.mark.parametrize("runtime_values", [False, True])
def test_large_patterns(side, method, runtime_values):
    options = {"method": method, "runtime_values": runtime_values, "accumulate": runtime_values}
    assert check(LARGE, side, runs=19, outer=4, padding=(1, 2), dtype="float64", **options).method == method


@st.composite
def products(draw):
    shape = draw(st.integers(0, 45)), draw(st.integers(0, 45))
    generator = np.random.default_rng(draw(st.integers(0, 99)))
    matrix = generator.uniform(-1, 1, shape) * (
        generator.random(shape) < draw(st.sampled_from([0, 0.05, 0.3, 0.95, 1]))
    )
    if draw(st.booleans()):
        matrix = np.round(3 * matrix) * 0.7  # values that repeat
    return {
        "matrix": matrix * (generator.random(shape[1]) < 0.9) * (generator.random((shape[0], 1)) < 0.9),
        "side": draw(st.sampled_from(["left", "right"])),
        "runs": draw(st.sampled_from([1, 1, 2, 5, 8, 16, 24, 70, 300])),
        "outer": draw(st.integers(1, 11)),
        "padding": (draw(st.integers(0, 2)), draw(st.integers(0, 2))),
        "dtype": draw(st.sampled_from(["float32", "float64"])),
        "accumulate": draw(st.booleans()),
        "runtime_values": draw(st.booleans()),
        "regroup": draw(st.booleans()),
        "method": draw(st.sampled_from(["auto", "sparse", "dense"])),
    }


def check_random_products(number, count):
    checked = []

    @settings(max_examples=count)
    @hypothesis.seed(number)
    @given(products())
    def each(product):
        check(**product)
        checked.append(["sparse"])

    each()
    return checked


def test_a_few_random_products():
    assert check_random_products(0, 15)


@pytest.mark.slow
def test_differential_products(fuzz):
    fuzz("Python", lambda number: check_random_products(number + 1, 45))


@pytest.mark.parametrize("options", [{}, {"runtime_values": True, "accumulate": True}])
def test_parts_that_look_alike_share_their_code(options):
    blocks = scipy.sparse.block_diag(list(random((150, 4, 4)))).tocsr()
    shuffled = blocks[:, np.arange(600).reshape(4, 150).T.ravel().argsort()]
    layout = layout_of(check(shuffled, "left", outer=1, runs=2200, **options))
    assert isinstance(layout, Unrolled) and len(layout.passes) <= 4


@pytest.mark.parametrize(("size", "runs"), [(6, 16), (16, 5)])
def test_values_of_one_size_share_a_multiplication(size, runs):
    signs = np.random.default_rng(0).choice([-1, 1], size)
    halves = np.random.default_rng(1).integers(-9, 10, (size // 2, size)).repeat(2, axis=0)
    matrix = signs[:, None] * halves * 0.3
    for kernel in (check(matrix, runs=runs, regroup=True), check(4 * matrix, runs=runs)):
        passes = layout_of(kernel).passes
        assert sum(each.parts * len(each.value_of) for each in passes) < 0.7 * np.count_nonzero(matrix)
    assert not any(each.additions for each in layout_of(check(matrix[:6], runtime_values=True)).passes)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [0.25, 1])
def test_sharing_overflows_only_if_asked_to(dtype, size):
    matrix = np.array([[1, -1, 1, -1, 1, 1], [1, -1, -1, 1, 1, -1], [1, -1, 1, 1, -1, 1]]) * size
    x = np.full((9, 3, 16), np.finfo(dtype).max * (0.6 if size < 1 else 0.3), dtype)
    np.testing.assert_allclose(tw.sparse_kernel(matrix, dtype=dtype)(x), reference(matrix, "right", x), 1e-6)
    assert np.isfinite(tw.sparse_kernel(matrix, dtype=dtype, regroup=True)(x)).all() == (size == 1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"side": "left", "runtime_values": True},
        {"runs": 1},
        {"runs": 1, "x_stride": 70, "dtype": "float64", "accumulate": True},
        {"runs": 1, "side": "left", "outer": 1, "x_stride": 3},
    ],
)
def test_the_defaults_multiply_no_absent_entry(options):
    dense, side = random((64, 64), "float64"), options.get("side", "right")
    dense[5, 63] = dense[63, 5] = dense[:, 9] = 0
    matrix = scipy.sparse.csr_array(dense)
    matrix[63, 63] = 0  # stored, so it does meet the infinity
    kernel = tw.sparse_kernel(matrix, **options)
    x = random(kernel.x_shape, kernel.dtype)
    finite = kernel(x)
    used = x[:, :64] if side == "right" else x[:, : kernel.y_shape[1]]
    used[-1, -1, 0] = np.inf
    y, expected = kernel(x), reference(matrix, side, used)
    assert np.isnan(expected).sum() == 1
    assert_close(y, expected)
    np.testing.assert_array_equal(y[np.isfinite(y)], finite[np.isfinite(y)])


@pytest.mark.parametrize(
    ("shape", "options"),
    [((14, 12), {"regroup": True}), ((90, 70), {}), ((90, 70), {"runtime_values": True, "dtype": "float64"})],
)
def test_an_elements_bits_do_not_depend_on_its_place(shape, options):
    generator = np.random.default_rng(0)
    matrix = generator.choice([0, 0, 1.1, -1.1, 1.7], shape)
    matrix[1::2] = matrix[1]
    kernel = tw.sparse_kernel(matrix, side="left", outer=3, runs=43, **options)
    y = kernel(np.broadcast_to(random((shape[1], 1, 1), kernel.dtype), kernel.x_shape))
    assert (y == y[:, :1, :1]).all() and (y[1::2] == y[1]).all()


@pytest.mark.parametrize(
    ("matrix", "options"),
    [
        (SMALL, {"side": "left", "outer": 1, "runs": 20_003, "accumulate": True}),
        (SMALL, {"outer": 5001, "runs": 3, "runtime_values": True}),
        (LARGE, {"outer": 3, "runs": 1001, "accumulate": True}),
    ],
)
def test_a_large_tensor_is_done_in_slices(monkeypatch, matrix, options):
    monkeypatch.setattr(schedule, "_SLICE_WORK", 15_000)
    with mock.patch.object(native, "builtin", wraps=native.builtin) as builtin:
        trial = Trial(matrix, **options)
        pair = trial.kernel(np.stack([trial.x] * 2), out=np.stack([trial.y] * 2), values=trial.values)
    assert builtin.call_args.args[1].members["slices"] > 2
    for y in pair:
        trial.verify(y)


def test_the_dense_method_refuses_to_store_too_many_zeros():
    with pytest.raises(ValueError, match="dense method would store 400000000 entries, past the limit"):
        tw.sparse_kernel(scipy.sparse.eye_array(20_000), method="dense")


def test_far_outputs_do_not_fill_the_gap_between_them():
    matrix = scipy.sparse.lil_array((300, 60_000))
    matrix[:, [0, -1]] = 1
    kernel = tw.sparse_kernel(matrix, runs=1, outer=1, method="dense", accumulate=True)
    assert len(kernel.bitcode) < 100_000


def test_infinite_values_are_not_shared():
    kernel = tw.sparse_kernel(np.full((2, 8), np.inf), runs=1, outer=1, method="sparse")
    assert np.isnan(kernel([[[2], [-1]]])).all()


@pytest.mark.parametrize("runs", [1000, 1024])
def test_a_wide_panel_that_is_read_often_is_copied(runs):
    matrix = scipy.sparse.vstack([LARGE] * 5)
    assert layout_of(check(matrix, "left", outer=1, runs=runs, padding=(1, 1))).packs


def test_the_lesser_cpu_that_the_environment_names(monkeypatch):
    if tw.Target.host().arch != "x86_64":
        pytest.skip("this CPU is not x86-64")
    monkeypatch.setenv("TILEWRIGHT_CPU", "x86-64")
    assert check(SMALL, runs=7).isa == "sse2"


def test_the_automatic_choice():
    nearly_full = np.ones((50, 50)) - np.eye(50)
    assert check(nearly_full).method == "sparse"
    assert tw.sparse_kernel(nearly_full + 2).method == "dense"
    assert tw.sparse_kernel(LARGE).method == "sparse"
    assert tw.sparse_kernel(LARGE, runs=1).method == "dense"
    assert tw.sparse_kernel(np.eye(50), runs=1).method == "sparse"


@pytest.mark.parametrize(("matrix", "runs"), [(SMALL, 4), (LARGE, 4), (LARGE, 1)])
def test_the_sparse_method_multiplies_no_zero(matrix, runs):
    kernel = tw.sparse_kernel(matrix, runs=runs, outer=2, method="sparse")
    x = random(kernel.x_shape)
    x[0, 0] = np.inf
    assert_close(kernel(x), reference(matrix, "right", x))


@pytest.mark.parametrize("options", [{"runs": 16}, {"runs": 1, "method": "dense"}])
def test_empty_outputs_are_zero_whatever_comes_in(options):
    kernel = tw.sparse_kernel(SMALL, **options)
    y = kernel(np.full(kernel.x_shape, np.nan, "float32"), out=np.ones(kernel.y_shape, "float32"))
    assert not y[:, 2].any() and np.isnan(y[:, [0, 1, 3]]).all()


@pytest.mark.slow
def test_code_size_is_bounded():
    def instructions(size):
        kernel = tw.sparse_kernel(scipy.sparse.random_array((size, size), density=0.1, random_state=0))
        assert isinstance(layout_of(kernel), Looped)
        return sum(not line.lstrip().startswith(".") for line in kernel.assembly.splitlines())

    assert instructions(150) < 3000 and instructions(600) < 3000
    assert isinstance(layout_of(tw.sparse_kernel(SMALL)), Unrolled)


@pytest.fixture(scope="module")
def kernel():
    return tw.sparse_kernel(SMALL, runs=4, outer=2)


def each_reference(x, matrix=SMALL):
    return np.einsum("...okr,...kn->...onr", x.astype(float), matrix)


@pytest.mark.parametrize("leading", [(), (0,), (1,), (2, 3), (150_000,)])
def test_leading_axes(kernel, leading):
    for seed in range(2):  # the second call takes the remembered path
        x = random((*leading, 2, 3, 4), seed=seed)
        assert_close(kernel(x), each_reference(x))


@pytest.mark.parametrize("leading", [(), (1,), (3,), (2, 1), (2, 3)])
def test_values_for_all_elements_or_for_each(kernel, leading):
    x, values = random((2, 3, 2, 3, 4)), random((*leading, 5), seed=1)
    matrices = np.zeros((*leading, 3, 4))
    matrices[..., SMALL != 0] = values
    for given_values in (values, values, values.tolist()):
        assert_close(kernel(x, values=given_values), each_reference(x, matrices))
    assert_close(kernel(x), each_reference(x))


def test_values_broadcast_over_as_many_axes_as_an_array_has(kernel):
    x, values = random((2, 1, 2, 3, 4)), random((3, 5), seed=1)
    y = kernel(x.reshape((1,) * 59 + x.shape), values=values)
    assert y.shape == (1,) * 59 + (2, 3, 2, 4, 4)
    assert np.array_equal(y.squeeze(), kernel(x, values=values))


def test_an_explicit_zero_takes_a_value():
    matrix = scipy.sparse.coo_array(([1.0, 0, 1], ([1, 0, 1], [0, 1, 0])))
    kernel = tw.sparse_kernel(matrix, side="left", runs=1, outer=1, runtime_values=True)
    assert kernel([[[1]], [[10]]]).ravel().tolist() == [0, 2]
    assert kernel([[[1]], [[10]]], values=[3, 5]).ravel().tolist() == [30, 5]


def stored_out_of_order():
    square = scipy.sparse.csr_array(LARGE[:9, :9])
    duplicated = ([1.0, 2, 0, 4], [1, 1, 0, 0], [0, 2, 4])
    yield from (square @ square, square.tocsc(), square.T.tocoo(), square[:8, :8].tobsr((2, 2)))
    yield from (scipy.sparse.csr_array(duplicated), scipy.sparse.csc_matrix(duplicated))


@pytest.mark.parametrize("matrix", list(stored_out_of_order()), ids=lambda matrix: matrix.format)
def test_values_in_the_order_of_another_format_are_refused(matrix):
    matrix = matrix.copy()
    kernel = tw.sparse_kernel(matrix, runs=4, outer=1, runtime_values=True)
    x = random(kernel.x_shape)
    for each in (kernel, pickle.loads(pickle.dumps(kernel))):
        with pytest.raises(
            ValueError, match=r"values must be in CSR order, .* (has duplicate|is not stored)"
        ):
            each(x, values=matrix.data.ravel())
    assert_close(kernel(x), reference(matrix, "right", x))
    advised = matrix.tocsr()
    advised.sum_duplicates()
    for form in (advised, advised.tocoo()):
        y = tw.sparse_kernel(form, runs=4, outer=1)(x, values=2 * form.data)
        assert_close(y, 2 * reference(matrix, "right", x))


def test_accumulating_without_out_starts_from_zero():
    kernel = tw.sparse_kernel(SMALL, runs=4, outer=2, accumulate=True)
    x = random(kernel.x_shape)
    for _ in range(3):
        assert_close(kernel(x), each_reference(x))


@pytest.mark.parametrize(
    "odd",
    [
        np.asfortranarray,
        misaligned,
        lambda a: a.astype(">f4"),
        lambda a: a.repeat(2, axis=-2)[..., ::2, :],
        lambda a: a[::-1],
    ],
)
def test_arrays_in_any_layout(kernel, odd, monkeypatch):
    monkeypatch.setattr(arrays, "_ELEMENTS_PER_COPY", 10)
    x, out = odd(random((3, 2, 3, 4))), odd(random((3, 2, 4, 4)))
    x.flags.writeable = False
    for _ in range(2):
        assert kernel(x, out=out) is out
        assert_close(out, each_reference(x))


def test_out_may_be_x():
    square = random((40, 40), "float64")
    kernel = tw.sparse_kernel(square, outer=1)
    x = random(kernel.x_shape)
    kernel(x, out=np.empty_like(x))
    expected = each_reference(x, square)
    assert_close(kernel(x, out=x), expected)


@pytest.mark.parametrize("accumulate", [False, True])
def test_ctrl_c_leaves_an_out_that_is_also_read_untouched_or_complete(accumulate, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "1")
    kernel = tw.sparse_kernel(np.ones((256, 256)), outer=1, runs=1, accumulate=accumulate, method="sparse")
    out = np.ones((8000, *kernel.y_shape), "float32")
    x = out.copy() if accumulate else out
    kernel(x[:1])
    with ctrl_c_soon():
        kernel(x, out=out)
    assert np.unique(out).tolist() in ([1], [256 + accumulate])


def test_threads_and_pickling(kernel):
    x = random(kernel.x_shape)
    kernel(x)
    copy = pickle.loads(pickle.dumps(kernel))
    with ThreadPoolExecutor(4) as pool:
        for y in pool.map(copy, [x] * 8):
            assert_close(y, each_reference(x))


def test_a_pickle_is_compiled_for_the_cpu_that_loads_it(monkeypatch):
    if tw.Target.host().arch != "x86_64":
        pytest.skip("this CPU is not x86-64")
    trial = Trial(SMALL, "left", padding=(1, 1), accumulate=True, dtype="float64")
    stored = pickle.dumps(trial.kernel)
    monkeypatch.setenv("TILEWRIGHT_CPU", "x86-64")
    copy = pickle.loads(stored)
    assert copy.isa == "sse2"
    trial.verify(copy(trial.x, out=trial.y))


def test_a_pickle_keeps_a_chosen_target():
    kernel = tw.sparse_kernel(SMALL, target=tw.Target("riscv_64", features="+v"), name="apply")
    assert pickle.loads(pickle.dumps(kernel)).bitcode == kernel.bitcode


def test_kernels_that_differ_only_in_values_stay_apart_in_the_cache():
    check(SMALL)
    check(2 * SMALL)


def test_out_may_be_a_buffer(kernel):
    x, out = random(kernel.x_shape), np.empty(kernel.y_shape, "float32")
    for _ in range(2):
        view = memoryview(out)
        assert kernel(memoryview(x), out=view) is view
    assert_close(out, each_reference(x))


def test_a_second_kernel_comes_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    check(LARGE)
    monkeypatch.setattr(schedule, "function", lambda *_, **__: pytest.fail("compiled again"))
    check(LARGE)


def test_what_llvm_keeps_of_a_dropped_kernel_is_freed(kernel, monkeypatch):
    x, sessions, link = random(kernel.x_shape), [], binding.JITLibraryBuilder.link
    expected = kernel(x)

    def watched_link(builder, session, name):
        sessions.append(weakref.ref(session))
        return link(builder, session, name)

    monkeypatch.setattr(binding.JITLibraryBuilder, "link", watched_link)
    for _ in range(100):
        cycle = [tw.sparse_kernel(SMALL, runs=4, outer=2)]
        cycle.append(cycle)
        cycle[0](x)
    gc.collect()
    assert len(sessions) == 100 and sessions[50]() is None
    np.testing.assert_array_equal(kernel(x), expected)


def test_kernels_link_into_one_function():
    module = binding.parse_assembly("""
        declare void @mix_modes(ptr, ptr)
        declare void @mix_quantities(ptr, ptr, ptr)
        define void @update(ptr %x, ptr %y, ptr %values) {
          %between = alloca [128 x float]
          call void @mix_modes(ptr %x, ptr %between)
          call void @mix_quantities(ptr %between, ptr %y, ptr %values)
          ret void
        }""")
    for kernel in (
        tw.sparse_kernel(SMALL, outer=2, name="mix_modes"),
        tw.sparse_kernel(np.ones((2, 2)), side="left", outer=4, runtime_values=True, name="mix_quantities"),
    ):
        module.link_in(binding.parse_bitcode(kernel.bitcode))
        module.get_function(kernel.name).linkage = "internal"
    linked = tw.link(module)
    assert linked.llvm_ir.count("define ") == 1
    code = jit.Code(linked.object, ["update"])
    x, y, values = random((2, 3, 16)), random((2, 4, 16)), random((2, 2), seed=1)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(code["update"])(
        x.ctypes.data, y.ctypes.data, values.ctypes.data
    )
    assert_close(y, reference(values, "left", reference(SMALL, "right", x)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"side": "top"}, ValueError, "side must be left or right"),
        ({"method": "fast"}, ValueError, "method must be"),
        ({"dtype": "int32"}, ValueError, "dtype must be float32 or float64"),
        ({"runs": 0}, ValueError, "runs must be at least 1"),
        ({"runs": 1.5}, TypeError, "runs must be an integer"),
        ({"runs": 1 << 62}, ValueError, "too large"),
        ({"x_stride": 2}, ValueError, "x_stride must be at least 3"),
        ({"name": "a() {"}, ValueError, "C identifier"),
        ({"name": "tw_mmt4d"}, ValueError, "C identifier"),
        ({"target": "haswell"}, TypeError, "target must be a Target"),
        ({"matrix": [[1e300]]}, ValueError, "too large for float32"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        tw.sparse_kernel(**{"matrix": SMALL} | options)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": random((2, 4, 4))}, ValueError, r"x must have the shape \(..., 2, 3, 4\)"),
        ({"x": random((2, 3, 4), "float64")}, TypeError, "x is float64"),
        ({"out": random((2, 3, 4))}, ValueError, "out must have the shape"),
        ({"out": random((2, 4, 4), "float64")}, TypeError, "out must be an array of float32"),
        ({"out": np.broadcast_to(np.float32(0), (2, 4, 4))}, ValueError, "read-only"),
        ({"values": [1, 2]}, ValueError, "values must have the shape"),
        ({"values": [1e300] * 5}, ValueError, "values holds a number that is too large for float32"),
        ({"values": [1j] * 5}, TypeError, "values is complex"),
        ({"x": random((3, 2, 3, 4)), "values": random((2, 5))}, ValueError, "leading axes"),
        ({"values": np.ones((1,) * 62 + (5,))}, ValueError, "64"),
    ],
)
def test_bad_calls(kernel, arguments, error, message):
    with pytest.raises(error, match=message):
        kernel(**{"x": random((2, 3, 4))} | arguments)
