"""tw_gemm, called through ctypes."""

import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import exported
import tilewright as tw
from compiled import command
from exported import BAD_ARGUMENT, BAD_SIZE, BAD_TYPE, BAD_WEIGHTS, DONE, LIBRARY, NO_SCRATCH
from guarded import guarded, laid_out
from products import (
    assert_same,
    dense_kinds,
    operand,
    operands,
    pick,
    plans,
    random_operands,
    random_sizes,
    reference,
)
from tilewright.bench import blas, c_library
from tilewright.bench.c_library import arguments_for
from tilewright.integrations.c_library import gemm, gemm_plans
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.operation import Layout, Sizes

F32, U8 = LIBRARY.products["f32f32f32"], LIBRARY.products["u8s8s32"]


@pytest.fixture(scope="module")
def library():
    return c_library.load(exported.exported(exported.SMALL))


def stored_as(name):
    return LIBRARY.elements[name].code << LIBRARY.output_shift


def tile_of_large_products(product):
    summing = LIBRARY.products[product.lhs.name + product.rhs.name + product.sum.name]
    return DensePlanner.of(summing, tw.Target.host()).plan(Sizes(4096, 4096, 4096)).choice.kernel.tile


def check_every_shape(library, product, rounds, seed):
    random = np.random.default_rng(seed)
    checked = exported.check_random_products(library, product, exported.SHAPES * rounds, random)
    assert tile_of_large_products(product) in {tile for tile, _ in checked}


@pytest.mark.parametrize("product", [F32, U8], ids=lambda product: product.name)
def test_random_products(library, product):
    check_every_shape(library, product, 5, seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", LIBRARY.products)
def test_every_type(name):
    library = c_library.load(exported.exported(exported.EVERY_TYPE))
    check_every_shape(library, LIBRARY.products[name], 7, seed=1)


@pytest.mark.slow
def test_differential_products(fuzz):
    library = c_library.load(exported.exported(exported.EVERY_TYPE))

    def check(seed):
        random = np.random.default_rng(seed)
        product, shapes = pick(random, LIBRARY.products.values()), [random_sizes(random) for _ in range(8)]
        return (kinds for _, kinds in exported.check_random_products(library, product, shapes, random))

    fuzz("C library", check, seeded=4)


def reaching(monkeypatch, shapes, rhs):
    """Has the exporter choose its variants as usual, but compile only those that these products reach."""
    sample = Counter((Sizes(*shape), Layout.ROWS, rhs) for shape in shapes)

    def choose(wanted, most, library):
        wanted = list(wanted)
        chosen = gemm_plans.choose(wanted, most, library)
        for reach, _ in wanted:
            monkeypatch.setattr(reach, "_sample", lambda: sample)
        return chosen & {variant for reach, epilogue in wanted for variant in reach.variants(epilogue)}

    monkeypatch.setattr(gemm, "choose", choose)


@pytest.mark.slow
def test_with_all_variants_the_tiles_and_the_bits_are_those_of_matmul(monkeypatch):
    shapes = [(512, 512, 512), (1, 1024, 1024), (8, 8, 8), (1000, 3, 256), (4, 2048, 384), (48, 24, 64)]
    reaching(monkeypatch, shapes, Layout.ROWS)
    library = c_library.load(exported.exported("--cpu host --types f64f64f64"))
    random, tiles = np.random.default_rng(0), set()
    for m, n, k in shapes:
        a, b, out = random.random((m, k)), random.random((k, n)), np.empty((m, n))
        given = arguments_for(LIBRARY.products["f64f64f64"].code, a, b, out)
        with plans() as seen:
            expected = tw.matmul(a, b)
        assert library.tw_gemm(given) == DONE
        assert library.tw_gemm_tile(given).decode() == seen[-1].choice.kernel.tile.name
        assert_same(out, expected)
        tiles.add(library.tw_gemm_tile(given))
    assert len(tiles) > 1


@pytest.mark.slow
def test_narrow_weights_take_the_tiles_of_matmul(monkeypatch):
    reaching(monkeypatch, [(1, 1024, 512), (1000, 1024, 512)], Layout.PANELS)
    library = c_library.load(exported.exported("--cpu host --types f16f16f32 --variants 20"))
    for m in (1, 1000):
        (a, b), out = operands("f16f16f32", m, 1024, 512), np.empty((m, 1024), np.float32)
        exported.pack(library, given := arguments_for(LIBRARY.products["f16f16f32"].code, a, b, out), b)
        with plans() as seen:
            expected = tw.matmul(a, tw.pack_rhs(b))
        assert library.tw_gemm(given) == DONE
        assert library.tw_gemm_tile(given).decode() == seen[-1].choice.kernel.tile.name
        assert_same(out, expected)


@pytest.mark.parametrize("layout", ["rows", "columns", "strided"])
@pytest.mark.parametrize("shape", [(9, 13, 5), (300, 1, 40), (3, 9000, 20), (2100, 150, 1100)], ids=str)
@pytest.mark.parametrize(
    "options", [exported.SMALL, pytest.param(exported.FUSED, marks=pytest.mark.slow)], ids=["staged", "fused"]
)
def test_a_quantised_layer(options, shape, layout):
    library = c_library.load(exported.exported(options))
    (a, b), random, n = operands(U8.name, *shape), np.random.default_rng(0), shape[1]
    steps = {
        "bias": random.integers(-9999, 9999, n, np.int32),
        "scale": np.float32(2) ** random.integers(-13, -9, n, np.int8),
        **{name: np.float32([value]) for name, value in {"zero_point": 3, "low": -20, "high": 90}.items()},
    }
    steps = {name: guarded(values) for name, values in steps.items()}
    out = laid_out(np.zeros(shape[:2], np.int8), layout)
    assert exported.in_parts(library, arguments_for(U8.code | stored_as("s8"), a, b, out, **steps), 2) == DONE
    real = (reference(a, b) + steps["bias"]).astype(np.float32) * steps["scale"] + 3
    assert_same(out, np.rint(real.clip(-20, 90)).astype(np.int8))


@pytest.mark.slow
def test_a_fused_epilogue_needs_no_stage():
    (a, b), out = operands(U8.name, 2000, 512, 256), np.empty((2000, 512), np.int8)
    given = arguments_for(
        U8.code | stored_as("s8"), a, b, out, **dict.fromkeys(LIBRARY.flagged, np.zeros(512, np.float32))
    )
    libraries = (c_library.load(exported.exported(each)) for each in (exported.FUSED, exported.SMALL))
    fused, staged = (library.tw_gemm_scratch_size(given, 1) for library in libraries)
    assert fused + (256 << 10) < staged


def test_broadcast_operands_and_a_narrower_output(library):
    a, b = operands(F32.name, 70, 50, 30)
    a, addend = (
        np.broadcast_to(a[:1], (3, 70, 30)),
        np.broadcast_to(b[0, :, None].repeat(2, 0)[:70], (3, 70, 50)),
    )
    out = np.empty((3, 70, 50), np.float16)
    assert library.tw_gemm(arguments_for(F32.code | stored_as("f16"), a, b, out, addend)) == DONE
    assert_same(out, (a @ b + addend).astype(np.float16))


@pytest.mark.parametrize("steps", [{}, {"low": np.float32([-np.inf])}], ids=["in place", "staged"])
def test_any_threads_and_several_callers_give_the_same_bits(library, steps):
    random = np.random.default_rng(0)
    a, b = random.random((301, 700), np.float32), random.random((700, 1203), np.float32)

    def multiply(threads):
        given = arguments_for(F32.code, a, b, out := np.empty((301, 1203), np.float32), **steps)
        given.threads = abs(threads)
        assert (
            library.tw_gemm(given) if threads > 0 else exported.in_parts(library, given, -threads)
        ) == DONE
        return out

    with ThreadPoolExecutor(4) as callers:
        first, *others = callers.map(multiply, [1, 2, 3, 5, -1, -2, -7, 2])
    np.testing.assert_allclose(first, a @ b, rtol=1e-4)
    for other in others:
        assert_same(other, first)


def test_each_part_does_some_of_the_product(library):
    given = arguments_for(
        F32.code, *operands(F32.name, 300, 300, 300), out := np.empty((300, 300), np.float32)
    )
    scratch = np.empty(4 << 20, np.uint8)
    for id in range(3):
        out.fill(np.nan)
        assert library.tw_gemm_part(given, id, 3, scratch.ctypes.data, scratch.size) == DONE
        assert 0.1 < np.isfinite(out).mean() < 0.6


BAD = {
    "a negative size": (BAD_SIZE, lambda given: setattr(given, "k", -1)),
    "a huge size": (BAD_SIZE, lambda given: setattr(given, "m", 2**63 - 1)),
    "a huge stride": (BAD_SIZE, lambda given: setattr(given.rhs, "row_stride", -(2**63))),
    "a type that was left out": (
        BAD_TYPE,
        lambda given: setattr(given, "flags", LIBRARY.products["s8s8s32"].code),
    ),
    "no type": (BAD_TYPE, lambda given: setattr(given, "flags", 0)),
    "another function's flag": (BAD_TYPE, lambda given: setattr(given, "flags", F32.code | 0x100)),
    "false precision": (BAD_TYPE, lambda given: setattr(given, "flags", F32.code | stored_as("f64"))),
    "no lhs": (BAD_ARGUMENT, lambda given: setattr(given.lhs, "data", None)),
    "no bias": (
        BAD_ARGUMENT,
        lambda given: setattr(given, "flags", F32.code | LIBRARY.flagged["bias"]["flag"]),
    ),
    "negative threads": (BAD_ARGUMENT, lambda given: setattr(given, "threads", -1)),
    "no column stride": (BAD_ARGUMENT, lambda given: setattr(given.out, "column_stride", 0)),
    "rows that overlap": (BAD_ARGUMENT, lambda given: setattr(given.out, "row_stride", 99)),
    "lhs as the output": (BAD_ARGUMENT, lambda given: setattr(given, "lhs", given.out)),
    "the output's transpose as the addend": (
        BAD_ARGUMENT,
        lambda given: setattr(given, "addend", c_library.Matrix(given.out.data, 1, 100)),
    ),
    "a matrix as weights": (BAD_WEIGHTS, lambda given: setattr(given, "weights", given.rhs.data)),
}


@pytest.mark.parametrize("fault", BAD)
def test_bad_arguments_are_refused_and_nothing_is_written(library, fault):
    given = arguments_for(
        F32.code, *operands(F32.name, 100, 100, 100), out := np.full((100, 100), 7, np.float32)
    )
    status, spoil = BAD[fault]
    spoil(given)
    assert library.tw_gemm(given) == library.tw_gemm_part(given, 0, 1, None, 0) == status
    assert (library.tw_gemm_tile(given), library.tw_gemm_scratch_size(given, 1)) == (None, 0)
    assert library.tw_status_text(status) != b"unknown status"
    assert (out == 7).all()


@pytest.mark.parametrize("shape", [(500, 1100, 1000), (260, 2500, 2000)], ids=str)
def test_a_stage_beside_a_lhs_that_stays_packed_keeps_to_the_limit(library, shape):
    a, b = operands(F32.name, *shape)
    out = laid_out(np.full(shape[:2], np.nan, np.float32), "strided")
    given = arguments_for(F32.code, laid_out(a, "columns"), b, out)
    assert exported.in_parts(library, given, 1) == DONE
    assert_same(out, reference(a, b))
    assert a.nbytes < library.tw_gemm_scratch_size(given, 1) <= 4 << 20


@pytest.mark.parametrize("shape", [(9, 13, 5), (300, 1, 40), (300, 3, 40), (70, 150, 1100)], ids=str)
@pytest.mark.parametrize("others", [(), ("addend",), ("low",), ("scale",), ("addend", "low")], ids=str)
def test_a_bias(library, shape, others):
    (a, b), (m, n, _) = operands(F32.name, *shape), shape
    addend, (bias, scale) = operands(F32.name, m, 1, n)[0], operands(F32.name, 2, 1, n)[0]
    extras = {"addend": addend, "low": np.float32([0]), "scale": scale}
    expected = (reference(a, b) + bias + addend * ("addend" in others)) * (scale if "scale" in others else 1)
    for lhs, layout in itertools.product(["rows", "columns"], repeat=2):
        out = laid_out(np.full((m, n), np.nan, np.float32), layout)
        steps = {name: extras[name] for name in others} | {"bias": guarded(bias)}
        assert library.tw_gemm(arguments_for(F32.code, laid_out(a, lhs), b, out, **steps)) == DONE
        assert_same(out, expected.clip(0 if "low" in others else None).astype(np.float32))


def test_bad_parts_scratch_weights_and_depths_are_refused(library):
    (a, b), out = operands(F32.name, 300, 300, 300), np.full((300, 300), 7, np.float32)
    given, room = arguments_for(F32.code, a, b, out), np.empty(4 << 20, np.uint8)
    needed, address = library.tw_gemm_scratch_size(given, 1), room.ctypes.data
    for scratch in ((None, needed), (address, needed - 1)):
        assert library.tw_gemm_part(given, 0, 1, *scratch) == NO_SCRATCH
    for part in ((-1, 2), (2, 2), (0, 0)):
        assert library.tw_gemm_part(given, *part, address, needed) == BAD_ARGUMENT
    assert library.tw_gemm(None) == library.tw_set_threads(-1) == BAD_ARGUMENT

    size = library.tw_gemm_weights_size(F32.code, 300, 300)
    assert library.tw_gemm_pack_weights(F32.code, 300, 300, given.rhs, address, size - 1) == BAD_SIZE
    exported.pack(library, given, b)
    for member, wrong in {"k": 299, "n": 299, "flags": U8.code}.items():
        other = type(given).from_buffer_copy(given)
        setattr(other, member, wrong)
        assert library.tw_gemm(other) == BAD_WEIGHTS

    # Such sums could wrap.
    deep = operands(U8.name, 1, 1, 70000)
    assert library.tw_gemm(arguments_for(U8.code | stored_as("f32"), *deep, out[:1, :1])) == BAD_SIZE
    assert (out == 7).all()


def check_blas(library, a, b, start, orders, alpha, beta):
    """`orders` has "C" or "F" for each matrix."""
    real, shape = np.ctypeslib.as_ctypes_type(a.dtype), (*start.shape, len(b))
    routine = library.cblas_sgemm if a.dtype == np.float32 else library.cblas_dgemm
    # What must not be read is NaN.
    values = (a if alpha else a * np.nan, b, start if beta else start * np.nan)
    arrays, matrices = [], []
    for each, order in zip(values, orders, strict=True):
        stored = each if order == "C" else each.T
        wide = guarded(np.pad(stored, ((0, 0), (3, 0)), constant_values=9))
        arrays.append(wide if order == "C" else wide.T)
        matrices.append((c_library.c_void_p(wide[:, 3:].ctypes.data), wide.shape[1]))
    layout = blas.ROW_MAJOR if orders[2] == "C" else blas.COLUMN_MAJOR
    transposes = (blas.PLAIN if each == orders[2] else blas.TRANSPOSED for each in orders[:2])
    routine(layout, *transposes, *shape, real(alpha), *matrices[0], *matrices[1], real(beta), *matrices[2])
    padding = ((0, 0), (3, 0)) if orders[2] == "C" else ((3, 0), (0, 0))
    assert_same(arrays[2], np.pad(alpha * (a @ b) + beta * start, padding, constant_values=9))


FACTORS = [(1, 0), (1, 1), (-1, 1), (0.5, 0), (1, -2), (0, 3), (0, 0)]


@pytest.fixture
def with_threads(library):
    library.tw_set_threads(3)
    yield library
    library.tw_set_threads(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(270, 330, 1100), (1, 500, 90), (500, 1, 90), (300, 7, 90)], ids=str)
def test_blas_on_blocks_and_threads(with_threads, dtype, shape):
    a, b = (each.astype(dtype) for each in operands(F32.name, *shape))
    for orders, factors in zip([*itertools.product("CF", repeat=3)] * 2, itertools.cycle(FACTORS)):
        check_blas(with_threads, a, b, operand(shape[:2], dtype), orders, *factors)


@pytest.mark.slow
def test_differential_blas(fuzz, with_threads):
    def check(seed):
        random = np.random.default_rng(seed)
        product, sizes = LIBRARY.products[pick(random, ["f32f32f32", "f64f64f64"])], random_sizes(random)
        (a, b), orders = random_operands(product, random, *sizes), random.choice(["C", "F"], 3)
        check_blas(with_threads, a, b, operand(sizes[:2], a.dtype, seed), orders, *pick(random, FACTORS))
        yield dense_kinds(product.name)

    fuzz("BLAS", check, seeded=20)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--prepacked", "--epilogue"]], ids=str)
def test_the_benchmark(capsys, options):
    folder = exported.exported(exported.EVERY_TYPE)
    status, out, _ = command(
        capsys, "bench", "c_library", folder, "--shape", "40x130x90", "--seconds", "0", *options
    )
    assert status == 0 and "40x130x90" in out and float(out.split()[-1]) > 0
