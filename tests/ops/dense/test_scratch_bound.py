"""`tw_dense_scratch_bound` against the plans that it promises to cover, for every core of every library."""

import ctypes
import dataclasses
import itertools
import random

import pytest

import tilewright as tw
from tilewright.compiler import jit
from tilewright.library import library_for
from tilewright.machine import architectures
from tilewright.ops import native_matmul
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.operation import Layout, Sizes
from tilewright.runtime.native import Struct

# The product, and the type of its output.
TYPES = [("f32f32f32", "f32"), ("f64f64f64", "f64"), ("bf16bf16f32", "bf16"), ("s8s8s32", "s8")]
LAYOUTS = [*itertools.product((Layout.ROWS, Layout.COLUMNS), (Layout.ROWS, Layout.COLUMNS, Layout.PANELS))]


def bound(planner, sizes, lhs=Layout.ROWS, rhs=Layout.ROWS, keeps_k=False):
    request = Struct.of("tw_request", planner.request(sizes, lhs, rhs, 1, False))
    function = jit.specialised(tw.Target.host(), "tw_dense_scratch_bound")
    return function(request.ctypes.data, ctypes.addressof(planner.native_facts), keeps_k)


def size_up_to(most, draw):
    """Often the most itself, or beside a power of two."""
    near_a_power = (1 << draw.randrange(most.bit_length())) + draw.randint(-1, 1)
    return max(min(draw.choice([most, near_a_power, round(most ** draw.random())]), most), 1)


def check(target, trials):
    library, draw = library_for(target), random.Random(target.cpu)
    for types, out in TYPES:
        every = DensePlanner.of(library.products[types], target, library.elements[out])
        for kernel in every.kernels:
            planner = every.only(kernel)
            for _ in range(trials):
                lhs, rhs = draw.choice(LAYOUTS)
                if kernel.along_k and rhs == Layout.PANELS:
                    continue
                most = Sizes(*(size_up_to(1 << draw.choice([6, 10, 17]), draw) for _ in "mnk"))
                sizes = Sizes(*(size_up_to(size, draw) for size in most[:3]))
                if keeps_k := draw.random() < 0.3:
                    sizes = sizes._replace(k=most.k)
                plan = native_matmul.plan(planner, sizes, lhs, rhs, threads=draw.choice([1, 7]))
                enough, more = (bound(planner, each, lhs, rhs, keeps_k) for each in (sizes, most))
                assert plan.scratch <= enough <= more, (target.cpu, kernel.tile.name, lhs, rhs, sizes, most)


@pytest.mark.parametrize("trials", [2, pytest.param(25, marks=pytest.mark.slow)])
@pytest.mark.parametrize("arch", ["x86_64", "arm_64", "riscv_64"])
def test_the_bound_covers_every_plan_for_smaller_sizes(arch, trials):
    if arch not in architectures.names():
        pytest.skip(f"the library for {arch} is not built")
    baseline = tw.Target(arch)
    check(baseline._with(baseline._facts["cpu_data"]), trials)
    for cpu in baseline._facts["cores"].keys() - {"generic"}:
        check(tw.Target(arch, cpu=cpu), trials)


def test_the_bound_is_near_what_plans_take():
    host = tw.Target.host()
    every = DensePlanner.of(library_for(host).products["f32f32f32"], host)
    large = every.plan(Sizes(1024, 1024, 1024))
    planner = every.only(large.choice.kernel)
    assert large.scratch <= bound(planner, Sizes(1024, 1024, 1024)) < 3 * large.scratch
    assert bound(planner, Sizes(10**6, 64, 64)) == 0
    assert bound(planner, Sizes(8, 10**6, 10**6)) <= planner.core.values["l2_kib"] << 9


def narrowing_planner(**values):
    host = tw.Target.host()
    library = library_for(host)
    every = DensePlanner.of(library.products["f32f32f32"], host, library.elements["f16"])
    alone = every.only(every.plan(Sizes(1024, 1024, 1024)).choice.kernel)
    return dataclasses.replace(alone, core=alone.core.changed(values))


@pytest.mark.parametrize(
    ("values", "sizes", "rhs"),
    [
        ({"l1_kib": 2}, Sizes(1, 64, 1000), Layout.PANELS),
        (
            {"l2_kib": 1, "blocks.medium_lhs_transposed_rhs.kc_bytes": 1024},
            Sizes(256, 8, 300),
            Layout.COLUMNS,
        ),
    ],
)
def test_the_bound_holds_for_cores_with_tiny_caches(values, sizes, rhs):
    planner = narrowing_planner(**values)
    plan = native_matmul.plan(planner, sizes, rhs=rhs)
    assert plan.blocks["sums_offset"] >= 0
    assert plan.scratch <= bound(planner, sizes, rhs=rhs)


def test_one_row_needs_little_room_for_its_sums():
    planner = narrowing_planner()
    assert bound(planner, Sizes(1, 10**6, 10**6)) < (planner.core.values["l2_kib"] << 9) + (128 << 10)
