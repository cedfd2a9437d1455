"""What holds for every plan, on every core."""

import dataclasses
import random

import pytest

import tilewright as tw
from tilewright.library import library_for
from tilewright.machine import architectures, cores, host
from tilewright.ops import native_matmul
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.quantized.formats import formats
from tilewright.ops.quantized.planning import QuantizedPlanner

MOST_SCRATCH = 4 << 20


def target_for(arch, **options):
    if arch not in architectures.names():
        pytest.skip(f"the library for {arch} is not built")
    return tw.Target(arch, **options)


def planners(target):
    library = library_for(target)
    for product in library.products.values():
        if product.out == product.sum:
            narrowed = library.elements[product.sum.to[0]] if product.sum.to else product.sum
            yield from (DensePlanner.of(product, target, out) for out in (product.sum, narrowed))
    for format in (each for each in formats(library).values() if each.quantize):
        yield from (QuantizedPlanner.of(format, activations, target) for activations in format.products)


def random_request(draw):
    """Each operand fits in the address space, as a broadcast one does at any size."""
    m, n, k = (draw.randint(1, 1 << draw.choice([1, 3, 6, 9, 12, 16, 24])) for _ in range(3))
    layouts = list(Layout)
    return Sizes(m, n, k, draw.choice([1, 1, 3, 1000])), draw.choice(layouts[:3]), draw.choice(layouts)


def ceil_div(a, b):
    return -(-a // b)


@pytest.mark.parametrize("arch", ["x86_64", "arm_64"])
def test_plans_cover_the_product_within_the_limits_and_keep_their_sums_on_any_threads(arch):
    draw = random.Random(0)
    named = [name for name in target_for(arch)._facts["cores"] if name != "generic"]
    for planner in (each for cpu in named for each in planners(tw.Target(arch, cpu=cpu))):
        for _ in range(6):
            sizes, *layouts = random_request(draw)
            threads = draw.choice([2, 3, 8, 64, 1000])
            alone, shared = (native_matmul.plan(planner, sizes, *layouts, count) for count in (1, threads))
            (m0, n0, _), blocks = shared.choice.kernel.shape, shared.blocks
            parts = map(ceil_div, sizes[:2] + sizes[3:], (blocks[f"item_{x}"] for x in ("m", "n", "batch")))
            down, across, groups = parts
            assert shared.items == down * across * groups, (planner.product.name, sizes)
            assert down == 1 or blocks["item_m"] % m0 == 0
            assert across == 1 or blocks["item_n"] % n0 == 0
            assert 1 <= shared.threads <= min(threads, shared.items)
            assert shared.scratch == alone.scratch <= MOST_SCRATCH
            assert (shared.variant, blocks["kc"]) == (alone.variant, alone.blocks["kc"])


@pytest.mark.parametrize("threads", [2, 3, 5, 8, 12, 64])
@pytest.mark.parametrize(
    "shape", [(2048, 2048, 2048), (1, 32768, 4096), (100_000, 64, 64), (64, 64, 64, 5000)]
)
def test_a_large_product_keeps_every_thread_busy(shape, threads):
    target = tw.Target.host()
    planner = DensePlanner.of(library_for(target).products["f32f32f32"], target)
    plan = native_matmul.plan(planner, Sizes(*shape), threads=threads)
    assert plan.items / (ceil_div(plan.items, threads) * threads) >= 0.7


def test_folding_gives_the_plan_that_running_does():
    draw = random.Random(1)
    for planner in planners(tw.Target.host()):
        request = random_request(draw)
        folded = planner.plan(*request, threads=4, is_interruptible=True)
        assert folded == native_matmul.plan(planner, *request, 4)


@pytest.mark.parametrize("sizes", [Sizes(1, 40_000, 10**12), Sizes(40_000, 500, 40_000, 40_000)])
def test_folding_plans_a_product_whose_estimates_reach_their_limit(sizes):
    target = tw.Target.host()
    planner = DensePlanner.of(library_for(target).products["f32f32f32"], target)
    folded = planner.plan(sizes, threads=9999, is_interruptible=True)
    assert folded == native_matmul.plan(planner, sizes, threads=9999)


def test_a_32_bit_target_plans_its_largest_operands():
    target = target_for("arm_32")
    planner = DensePlanner.of(library_for(target).products["s8s8s32"], target)
    for sizes in [Sizes(23_000, 23_000, 90_000), Sizes(1, 1, (1 << 31) - 1), Sizes(1, (1 << 29) - 1, 4)]:
        plan = planner.plan(sizes, threads=8, is_interruptible=True)
        assert 0 <= plan.scratch <= MOST_SCRATCH and plan.items >= plan.threads >= 1
        assert min(plan.blocks[name] for name in ("mc", "nc", "kc", "item_m", "item_n")) > 0


@pytest.mark.parametrize(
    ("options", "core"),
    [
        ({"cpu": "znver4"}, "znver4"),
        ({"cpu": "bdver4"}, "znver3"),
        ({"cpu": "x86-64-v4"}, "skylake-avx512"),
        ({"cpu": "x86-64-v3"}, "generic"),
        ({"portable": True}, "generic"),
    ],
)
def test_a_cpu_with_no_entry_takes_one_by_its_features(options, core):
    assert cores.core_of(target_for("x86_64", **options)).name == core


def test_only_the_hosts_core_has_the_hosts_caches(monkeypatch):
    monkeypatch.setattr(host, "cache_sizes", lambda: (0, 777 << 10, 0))
    named = cores.core_of(tw.Target.host()).values
    assert named["l2_kib"] != 777
    assert cores.host_core().values == {**named, "l2_kib": 777}


def test_a_cores_numbers_change_the_plan():
    target = target_for("x86_64", cpu="skylake-avx512")
    planner = DensePlanner.of(library_for(target).products["f32f32f32"], target)

    def plan_with(**values):
        return dataclasses.replace(planner, core=planner.core.changed(values)).plan(Sizes(1000, 1000, 1000))

    usual = plan_with()
    assert plan_with(l2_kib=4096).blocks["nc"] > usual.blocks["nc"]
    assert "steps" in usual.choice.prefetch and "steps" not in plan_with(prefetches_steps=0).choice.prefetch
    assert plan_with(pipe_bits=256).cycles > 1.8 * usual.cycles
