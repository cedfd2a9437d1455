"""The C functions that `tilewright compile` makes, run natively or under QEMU."""

import functools
import itertools

import numpy as np
import pytest

from compiled import Compiled, expected, foreign_targets, source, stored
from products import operand
from tilewright.aot.interface import Options
from tilewright.library import GENERIC, library_for
from tilewright.machine.target import Target
from tilewright.ops.dense.emitter import BAD_SIZE, NO_SCRATCH
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.operation import Sizes

slow = pytest.mark.slow
# Tiny, skinny, and past every block, with edges.
SHAPES = [
    *((1, 1, 1), (5, 3, 2), (64, 64, 64), (37, 45, 29), (1, 530, 300), (5, 2100, 70), (300, 1, 130)),
    *((70, 300, 1100), (20, 17, 4500), (0, 5, 3), (4, 0, 3), (7, 9, 0)),
]
# Either side of the rows at which strategies and blocks change, with a rhs past L1 and one past L2.
STRATEGY_SHAPES = [(m, *rhs) for m in (2, 3, 8, 9, 32, 33, 65, 257) for rhs in ((130, 140), (520, 530))]
FEW_SHAPES = [(1, 70, 300), (37, 45, 29), (9, 1, 33), (20, 140, 1100), (3, 4, 0)]


@functools.cache
def dynamic():
    return Compiled(source())


def sizes_of(shape):
    return dict(zip("MNK", shape, strict=True))


def test_dynamic_sizes():
    compiled = dynamic()
    compiled.check(*SHAPES, *STRATEGY_SHAPES)
    assert compiled.linked.tiles
    assert all(library_for(compiled.target).tiles[name].isa != GENERIC for name in compiled.linked.tiles)


@pytest.mark.parametrize(
    ("types", "n", "target"),
    [
        ("f32 f32 f32", 4, Target(cpu="haswell")),
        ("f32 f32 f32", 3, Target("arm_64")),
        pytest.param("i8 i8 i32", 2, Target(cpu="haswell"), marks=slow),
        pytest.param("f32 f32 f32", 4, Target("arm_64", portable=True), marks=slow),
    ],
)
def test_narrow_weights_are_packed_as_a_dot_kernel_reads_them(types, n, target):
    compiled = Compiled(source("matmul", types, N=n, K=768), target)
    case = compiled.source.emitter.baseline
    assert case.kernel.along_k and case.planner.plan(Sizes(150, n, 768)).packs_rhs
    compiled.check(*((m, n, 768) for m in (1, 2, 9, 150)), cpu_data=np.zeros(8, np.uint64))


def test_small_skinny_and_large_sizes_get_plans_of_their_own():
    """Only a large one packs, and so misses its scratch memory."""
    compiled, calls = dynamic(), []
    for shape in ((16, 16, 16), (1, 12, 700), (700, 1, 700), (300, 700, 700)):
        sizes = sizes_of(shape)
        calls.append(("", sizes | compiled.arrays(sizes) | {"scratch": 0}))
    assert [status & 0xFF for status in compiled.run(*calls)] == [0, 0, 0, NO_SCRATCH]
    assert compiled.run(("_scratch_size", calls[0][1]), ("_scratch_size", calls[1][1])) == [0, 0]


@slow
def test_tiles_that_prefetch_their_steps_and_those_that_do_not():
    """Intel's cores have both. These tiles run on any CPU with AVX2."""
    compiled = Compiled(source(), Target(cpu="alderlake", features=["-avxvnni", "-gfni"]))
    planner = compiled.source.emitter.baseline.planner
    shapes = [(16, 16, 16), (2, 520, 530), (8, 520, 530), (257, 520, 530)]
    assert ["steps" in planner.plan(Sizes(*shape)).choice.prefetch for shape in shapes] == [0, 0, 1, 1]
    assert "prefetcht0" in compiled.linked.assembly
    compiled.check(*shapes, *STRATEGY_SHAPES)


@pytest.mark.parametrize("count", [2, 7])
def test_workgroups_share_the_result(count):
    compiled = dynamic()
    compiled.check((200, 30, 40), (700, 20, 900), (30, 700, 90), (1, 1, 5), count=count)
    sizes = sizes_of((700, 20, 900))
    case = sizes | compiled.arrays(sizes)
    scratch = np.zeros(compiled.source.most_scratch, np.uint8)
    compiled.run(("_dispatch", case | {"scratch": scratch, "id": 0, "count": count}))
    assert 0.5 / count < np.isfinite(case["result"]).mean() < 1.5 / count


@pytest.mark.parametrize("shape", [(37, 53, 1000), (5, 300, 2100), (70, 3, 500), (1, 77, 333)])
def test_an_elements_bits_depend_neither_on_its_place_nor_on_the_workgroups(shape):
    (m, n, k), compiled, values = shape, dynamic(), set()
    row, column = np.random.default_rng(0).standard_normal((2, k), np.float32)
    for count in (1, 5):
        case = sizes_of(shape) | compiled.arrays(sizes_of(shape))
        case |= {
            "lhs": np.tile(row, (m, 1)),
            "rhs": np.tile(column[:, None], n),
            "acc": np.ones((m, n), np.float32),
        }
        compiled.compute(case, count=count)
        values.update(case["result"].flat)
    assert [*values] == [pytest.approx(row @ column + 1, abs=1e-3)]


def test_many_workgroups_get_blocks_and_not_thin_strips():
    compiled, sizes = dynamic(), sizes_of((1100, 1030, 3))
    case = sizes | compiled.arrays(sizes) | {"scratch": np.zeros(compiled.source.most_scratch, np.uint8)}
    compiled.run(("_dispatch", case | {"id": 0, "count": 32}))
    rows, columns = (np.isnan(edge).argmax() for edge in (case["result"][:, 0], case["result"][0]))
    assert 100 < rows < 600 and 100 < columns < 600
    compiled.compute(case, count=12)
    np.testing.assert_array_equal(case["result"], expected(compiled.interface.function, case))


def test_scratch_for_some_sizes_is_enough_for_smaller_ones():
    compiled, shapes = (
        dynamic(),
        list(itertools.product((1, 12, 13, 5000), (1, 33, 200, 5000), (9, 300, 5000))),
    )
    needs = dict(zip(shapes, compiled.run(*(("_scratch_size", sizes_of(s)) for s in shapes)), strict=True))
    assert min(needs.values()) < max(needs.values()) == compiled.source.most_scratch
    for small, large in itertools.product(shapes, repeat=2):
        assert needs[small] <= needs[large] or np.greater(small, large).any()


@slow
def test_one_row_or_column_by_a_transposed_rhs_needs_no_scratch():
    compiled = Compiled(source("matmul_transpose_b"))
    shapes = [(1, 999, 999), (999, 1, 999), (999, 999, 999)]
    assert [size > 0 for size in compiled.run(*(("_scratch_size", sizes_of(s)) for s in shapes))] == [0, 0, 1]


def test_bad_arguments_are_refused_and_nothing_is_written():
    compiled, sizes = dynamic(), sizes_of((300, 300, 200))
    case = sizes | compiled.arrays(sizes) | {"scratch": 0}
    case["result"].flags.writeable = False
    calls = [("", case | {axis: -1}) for axis in "MNK"]
    calls += [("_dispatch", case | {"id": 0, "count": 0}), ("_dispatch", case | {"id": -1, "count": 2})]
    assert [status & 0xFF for status in compiled.run(*calls, ("", case))] == [BAD_SIZE] * 5 + [NO_SCRATCH]


def test_integer_sums_that_could_wrap_are_not_stored_as_floats():
    compiled = Compiled(source(types="i8 i8 i32", fill=0, M=1, N=1), options=Options(out_type="f64"))
    lowest, results = np.full(1 << 17, -128, np.int8), {k: np.zeros(1) for k in (131071, 131072)}
    scratch = np.zeros(compiled.source.most_scratch + 1, np.uint8)
    case = {"lhs": lowest, "rhs": lowest, "acc": np.zeros(1, np.int32), "scratch": scratch}
    statuses = compiled.run(*(("", case | {"K": k, "result": out}) for k, out in results.items()))
    assert [status & 0xFF for status in statuses] == [0, BAD_SIZE]
    assert [out[0] for out in results.values()] == [131071 * 128**2, 0]


@pytest.mark.parametrize(
    ("op", "types", "fill", "shape"),
    [
        ("matmul", "f32 f32 f32", "0.0", (7, 19, 5)),
        ("matmul", "i8 i8 i32", -7, (33, 70, 21)),
        ("matmul", "f16 f16 f16", None, (9, 20, 30)),
        ("batch_matmul", "f32 f32 f32", None, (3, 7, 19, 5)),
        ("matvec", "f32 f32 f32", "0.0", (23, 41)),
        ("mmt4d", "f32 f32 f32", None, (2, 3, 5, 8, 8, 1)),
        pytest.param("vecmat", "f32 f32 f32", None, (23, 41), marks=slow),
        pytest.param("matmul", "f32 f32 f32", None, (150, 300, 700), marks=slow),
        pytest.param("mmt4d", "i8 i8 i32", 9, (2, 3, 5, 8, 8, 2), marks=slow),
        pytest.param("mmt4d", "bf16 bf16 bf16", "0.0", (2, 1, 3, 3, 5, 2), marks=slow),
    ],
)
def test_static_sizes(op, types, fill, shape):
    axes = {"batch_matmul": "B M N K", "matvec": "M K", "vecmat": "N K", "mmt4d": "M N K M0 N0 K0"}
    static = dict(zip(axes.get(op, "M N K").split(), shape, strict=True))
    compiled = Compiled(source(op, types, fill=fill, **static))
    assert not compiled.interface.sizes()
    compiled.check(shape)
    compiled.check(shape, count=3)


@slow
@pytest.mark.parametrize(
    "types",
    [
        *("f64 f64 f64", "f16 f16 f32", "f16 f16 f16", "bf16 bf16 f32", "bf16 bf16 bf16", "f16 f32 f32"),
        *("i8 i8 i32", "ui8 i8 i32", "ui8 ui8 i32", "i8 ui8 i32", "i16 i16 i32", "i16 i8 i32"),
        *("i8 i4 i32", "i16 ui4 i32"),
    ],
)
def test_every_type(types):
    Compiled(source("matmul", types)).check(*SHAPES)


@slow
@pytest.mark.parametrize(
    ("op", "types", "fill", "shapes"),
    [
        ("matmul_transpose_a", "f32 f32 f32", None, SHAPES),
        ("matmul_transpose_b", "f32 f32 f32", "2.5", SHAPES),
        ("matmul_transpose_b", "i8 i8 i32", 0, SHAPES),
        ("batch_matmul", "f16 f16 f16", None, [(3, 5, 7, 9), (0, 2, 2, 2), (2, 600, 150, 40)]),
        ("batch_matmul_transpose_b", "f32 f32 f32", None, [(5, 9, 33, 20), (2, 1, 200, 300), (0, 1, 1, 1)]),
        ("matvec", "i8 i8 i32", None, [(1, 1), (70, 3001), (0, 4), (4, 0)]),
        ("vecmat", "f32 f32 f32", "0.0", [(1, 1), (700, 301), (0, 4), (4, 0)]),
        ("mmt4d", "f32 f32 f32", "0.0", [(2, 3, 4, 8, 8, 1), (2, 1, 3, 3, 5, 2), (2, 2, 0, 8, 8, 1)]),
    ],
)
def test_every_operation(op, types, fill, shapes):
    compiled = Compiled(source(op, types, fill=fill))
    compiled.check(*shapes)
    compiled.check(*shapes[:3], count=2)


@pytest.mark.parametrize(
    ("cpu", "n0", "isa"),
    [("neoverse-n1", 8, "neon"), ("neoverse-v1", 8, "fp16fml"), ("neoverse-n1", 24, GENERIC)],
)
def test_an_f16_mmt4d_sums_in_f32_where_the_cpu_could_sum_in_f16(cpu, n0, isa):
    compiled = Compiled(source("mmt4d", "f16 f16 f16", fill="0.0", M0=8, N0=n0, K0=1), Target(cpu=cpu))
    assert [library_for(compiled.target).tiles[name].isa for name in compiled.linked.tiles] == [isa]
    assert bool(compiled.module.notes) == (isa == GENERIC)
    sizes = {"M": 1, "N": 1, "K": 4096}
    case = sizes | compiled.arrays(sizes)
    case |= {side: np.ones_like(case[side]) for side in ("lhs", "rhs")}
    compiled.compute(case)
    assert (case["result"] == 4096).all()


def test_static_weights_packed_once_with_an_epilogue_and_row_strides():
    options = Options(steps=("high", "bias", "scale"), out_type="s8", prepacked=True, strided=True)
    compiled = Compiled(source("matmul", "i8 i8 i32", fill=0, N=45, K=2101), options=options)
    rhs = operand((2101, 45), np.int8)
    packed = np.zeros(compiled.run(("_packed_rhs_size", {}))[0], np.uint8)
    compiled.run(("_pack_rhs", {"rhs": rhs, "packed_rhs": packed}))
    bias, scale = operand(45, np.int16).astype(np.int32), np.full(45, 2.0**-12, np.float32)
    for m in (1, 29):
        lhs, result = operand((m, 2110), np.int8), np.full((m, 50), 99, np.int8)
        compiled.compute(
            {"lhs": lhs, "packed_rhs": packed, "result": result, "M": m, "lhs_stride": 2110}
            | {"result_stride": 50, "bias": bias, "scale": scale, "high": np.array([70], np.float32)}
        )
        sums = lhs[:, :2101].astype(np.int64) @ rhs.astype(np.int64) + bias
        np.testing.assert_array_equal(result[:, :45], np.clip(np.rint(sums * 2.0**-12), -128, 70))
        assert (result[:, 45:] == 99).all()


@slow
def test_a_batch_of_transposed_weights_is_packed():
    compiled = Compiled(source("batch_matmul_transpose_b", "f16 f16 f32"), options=Options(prepacked=True))
    for shape in [(3, 20, 37, 11), (2, 1, 100, 700), (1, 2, 3, 0)]:
        sizes = dict(zip("BMNK", shape, strict=True))
        case = sizes | compiled.arrays(sizes)
        case["packed_rhs"] = np.zeros(compiled.run(("_packed_rhs_size", case))[0], np.uint8)
        compiled.run(("_pack_rhs", case))
        compiled.compute(case)
        wanted = expected(compiled.interface.function, case)
        np.testing.assert_array_equal(case["result"], stored(wanted, case["result"].dtype))


@slow
@pytest.mark.parametrize("types", ["f32 f32 f32", "i8 i8 i32"])
def test_a_portable_function_follows_cpu_data(types):
    host = Target.host()
    compiled = Compiled(source("matmul", types, M=23, N=70, K=150), Target(host.arch, portable=True))
    assert {case.kernel.tile.name for case in compiled.source.emitter.cases} == set(compiled.linked.tiles)
    chosen = DensePlanner.of(compiled.interface.product, Target(host.arch)._with(host.features))
    assert chosen.plan(Sizes(23, 70, 150)).choice.kernel.tile.name in compiled.linked.tiles
    for word in (0, host.cpu_data):
        compiled.check((23, 70, 150), cpu_data=np.array([word, *[0] * 7], np.uint64))


@slow
@pytest.mark.parametrize("types", ["f32 f32 f32", "i8 i8 i32"])
@pytest.mark.parametrize(
    "target", list(foreign_targets()), ids=lambda target: f"{target.library_name}-{target.cpu_data:x}"
)
def test_every_architecture(target, types):
    Compiled(source("matmul", types), target).check(*FEW_SHAPES)
