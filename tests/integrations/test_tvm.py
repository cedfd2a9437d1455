"""`tilewright.tvm`, in stock TVM."""

import re
import runpy

import numpy as np
import pytest

import tilewright as tw
from checkouts import ROOT
from compiled import command
from products import (
    assert_same,
    dense_kinds,
    host_products,
    operand,
    operands,
    pick,
    random_operands,
    random_sizes,
    reference,
)
from tilewright.library import GENERIC, library_for
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.operation import Sizes

tvm = pytest.importorskip("tvm")
from tilewright.tvm import llvm_target, register_intrinsics, schedule_matmul  # noqa: E402

EXAMPLE = ROOT / "examples" / "in_tvm.py"
slow = pytest.mark.slow


def schedule_of(m, n, k, lhs="float32", rhs="float32", sums="float32", *, batch=(), transposed=False):
    a = tvm.te.placeholder((*batch, m, k), lhs, "A")
    b = tvm.te.placeholder((*batch, n, k) if transposed else (*batch, k, n), rhs, "B")
    depth = tvm.te.reduce_axis((0, k), "k")

    def element(*index):
        *outer, i, j = index
        right = b[(*outer, j, depth) if transposed else (*outer, depth, j)]
        return tvm.te.sum(a[(*outer, i, depth)].astype(sums) * right.astype(sums), axis=depth)

    return tvm.s_tir.Schedule(tvm.te.create_prim_func([a, b, tvm.te.compute((*batch, m, n), element, "C")]))


def assert_inlined(built, tiles, target, *, whole_vectors=True):
    chosen = [library_for(target).tiles[name] for name in tiles]
    assert chosen and all(tile.isa != GENERIC and tile.runs_on(target) for tile in chosen)
    assert not re.search(r"@(tw|tilewright)_\w+\(", built.inspect_source("ll"))
    if whole_vectors:
        # The digits of x86's FMAs say only which operand they overwrite.
        assert re.search(re.sub(r"\d", r"\\d", chosen[0].instruction), built.inspect_source("asm"))


def check(schedule, tiles, a, b):
    built = tvm.tirx.build(schedule.mod, target=llvm_target())
    assert_inlined(built, tiles, tw.Target.host(), whole_vectors=min(b.shape[-2:]) > 1)
    check_result(built, a, b)


def check_result(built, a, b):
    expected = reference(a, b)
    out = tvm.runtime.tensor(np.full_like(expected, 99))
    built(tvm.runtime.tensor(a), tvm.runtime.tensor(b), out)
    assert_same(out.numpy(), expected)


@pytest.mark.parametrize("sizes", [(5, 521, 131), pytest.param((263, 521, 1031), marks=slow)], ids=str)
def test_prime_sizes_get_the_planners_tile_and_blocks(sizes):
    plan = DensePlanner.of(host_products()["f32f32f32"], tw.Target.host()).plan(Sizes(*sizes))
    assert plan.blocks["kc"] < sizes[2]
    schedule = schedule_of(*sizes)
    tiles = schedule_matmul(schedule, "C")
    assert tiles == (plan.choice.kernel.tile.name,)
    assert not plan.scratch or f"({plan.scratch + 64},)" in schedule.mod.script()
    check(schedule, tiles, *operands("f32f32f32", *sizes))


def test_the_example(capsys):
    names = runpy.run_path(str(EXAMPLE))
    assert capsys.readouterr().out.split() == ["selected", *names["tiles"]]
    assert_inlined(names["built"], names["tiles"], tw.Target.host())


@slow
@pytest.mark.parametrize("sizes", [(5, 24, 32), (300, 130, 140)], ids=["in place", "packed"])
def test_the_intrinsics_tensorize_a_schedule_of_ones_own(sizes):
    whole = [size * count for size, count in zip(sizes, (4, 2, 3), strict=True)]
    intrinsics, schedule = register_intrinsics(*sizes), schedule_of(*whole)
    plan = DensePlanner.of(host_products()["f32f32f32"], tw.Target.host()).plan(Sizes(*sizes))
    assert intrinsics.tiles == (plan.choice.kernel.tile.name,)
    block = schedule.get_sblock("C")
    loops = zip(schedule.get_loops(block), sizes, strict=True)
    (i0, i1), (j0, j1), (k0, k1) = (schedule.split(loop, [None, size]) for loop, size in loops)
    schedule.reorder(i0, j0, k0, i1, j1, k1)
    zeros = schedule.decompose_reduction(block, k0)
    schedule.tensorize(schedule.get_loops(zeros)[-2], intrinsics.init)
    schedule.tensorize(i1, intrinsics.update)
    check(schedule, intrinsics.tiles, *operands("f32f32f32", *whole))


@slow
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (1, 67, 5), (13, 1, 9), (7, 19, 1), (5, 4096, 200), (131, 1030, 2050)], ids=str
)
def test_edges_and_several_blocks(sizes):
    schedule = schedule_of(*sizes)
    check(schedule, schedule_matmul(schedule, "C"), *operands("f32f32f32", *sizes))


@slow
@pytest.mark.parametrize(
    "types", ["f64f64f64", "s8s8s32", "u8s8s32", "f16f16f32", "bf16bf16f32", "f32bf16f32", "s32s32s32"]
)
def test_other_types(types):
    product = host_products()[types]
    schedule = schedule_of(13, 35, 27, product.lhs.numpy, product.rhs.numpy, product.sum.numpy)
    check(schedule, schedule_matmul(schedule, "C"), *operands(types, 13, 35, 27))


@slow
def test_differential_products(fuzz):
    # TVM's tensors hold two 4-bit elements in a byte.
    products = [each for each in host_products().values() if each.rhs.bits >= 8]

    def check_schedule(seed):
        random = np.random.default_rng(seed)
        product, batch = pick(random, products), pick(random, [(), (), (3,), (2, 2)])
        sizes, types = random_sizes(random, least=1), (product.lhs, product.rhs, product.sum)
        schedule = schedule_of(*sizes, *(each.numpy for each in types), batch=batch)
        assert schedule_matmul(schedule, "C", parallel=bool(random.integers(2)))
        a, b = random_operands(product, random, *sizes, batch)
        b = operand((*batch, *b.shape), b.dtype, seed)
        check_result(tvm.tirx.build(schedule.mod, target=llvm_target()), a, b)
        yield dense_kinds(product.name, batch=batch)

    fuzz("TVM", check_schedule)


@slow
def test_a_batch_on_several_threads():
    schedule = schedule_of(1600, 200, 90, batch=(3,))
    tiles = schedule_matmul(schedule, schedule.get_sblock("C"), parallel=True)
    assert "T.parallel" in schedule.mod.script()
    check(schedule, tiles, operand((3, 1600, 90), np.float32), operand((3, 90, 200), np.float32))


@slow
@pytest.mark.parametrize("options", [{"cpu": "haswell"}, {"cpu": "neoverse-n1"}], ids=str)
def test_another_target_compiles_only(options):
    target, schedule = tw.Target(**options), schedule_of(13, 35, 27)
    tiles = schedule_matmul(schedule, "C", target=target)
    assert_inlined(tvm.tirx.build(schedule.mod, target=llvm_target(target)), tiles, target)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transposed": True}, r"C is not C\[i, j\] \+= A\[i, k\] \* B\[k, j\]"),
        pytest.param({"lhs": "int8", "rhs": "int8", "sums": "int16"}, "summed in int32", marks=slow),
        ({"lhs": "int64", "rhs": "int64", "sums": "int64"}, "cannot multiply int64 by int64"),
    ],
    ids=["transposed", "sums", "types"],
)
def test_a_refusal_leaves_the_schedule_as_it_was(options, message):
    schedule = schedule_of(2, 4, 3, **options)
    before = schedule.mod.script()
    with pytest.raises((ValueError, TypeError), match=message):
        schedule_matmul(schedule, "C")
    assert schedule.mod.script() == before


def test_bad_intrinsics():
    with pytest.raises(ValueError, match="not 0×4×4"):
        register_intrinsics(0, 4, 4)
    with pytest.raises(ValueError, match="cannot be portable"):
        register_intrinsics(4, 4, 4, target=tw.Target(portable=True))


@slow
def test_the_benchmark_checks_and_times_each_contender(capsys):
    status, out, _ = command(capsys, "bench", "tvm", "--shape", "8x16x8")
    shape, ours, alone, *_ = out.splitlines()[-1].split()
    assert (status, shape) == (0, "8x16x8") and float(ours) > 0 < float(alone)


@slow
def test_a_library_with_amx_asks_for_it():
    """Compiled only. test_permission.py runs the same request in a model."""
    target = tw.Target(cpu="sapphirerapids", triple="x86_64-unknown-linux-gnu")
    schedule = schedule_of(64, 64, 64, "int8", "int8", "int32")
    tiles = schedule_matmul(schedule, "C", target=target)
    built = tvm.tirx.build(schedule.mod, target=llvm_target(target))
    assert_inlined(built, tiles, target)
    assert "@syscall(i64 158, i64 4131, i64 18)" in built.inspect_source("ll")
    assert "tdpbssd" in built.inspect_source("asm")
