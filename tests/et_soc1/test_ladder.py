"""Every tile in the manifest, run in the model. Nothing here runs on the chip."""

from fractions import Fraction

import numpy as np
import pytest
from chip import (
    TILES,
    assert_tile_ran,
    csr_writes,
    harts_that_stored,
    multiply,
    operands,
    reference,
    tile,
    tile_id,
)

from tilewright.et_soc1.chip import MINIONS

every_tile = pytest.mark.parametrize("chosen", TILES, ids=tile_id)
FUSED = [each for each in TILES if each.types == "f32f32f32"]


def check(chosen, sizes, workers=1, accumulates=False, **options):
    matrices = operands(chosen, sizes, accumulates)
    result, counts = multiply(chosen, matrices, workers, **options)
    np.testing.assert_array_equal(result, reference(matrices), err_msg=str(sizes))
    assert result.dtype == chosen.dtype("out")
    return counts


def test_the_ladder_is_whole():
    assert {(each.isa, each.types, each.shape[:2]) for each in TILES} >= {
        ("scalar", "f32f32f32", (1, 1)),
        ("packed", "f32f32f32", (2, 16)),
        ("packed", "f32f32f32", (4, 32)),
        *(
            (step, types, (16, 16))
            for step in ("tensor", "pipelined")
            for types in ("f32f32f32", "f16f16f32", "s8s8s32")
        ),
    }


@every_tile
@pytest.mark.parametrize("accumulates", [False, True])
def test_ragged_sizes_on_one_hart(chosen, accumulates):
    m0, n0, k0 = chosen.shape
    for sizes in [(1, 1, 1), (0, 3, 2), (3, 0, 2), (2, 3, 0), (m0 + 1, 2 * n0 + 17, 2 * k0 + 1)]:
        check(chosen, sizes, accumulates=accumulates)
    sizes = 2 * m0, n0, 3 * k0
    assert_tile_ran(chosen, check(chosen, sizes, accumulates=accumulates), sizes)


@every_tile
@pytest.mark.slow
def test_sizes_around_the_tile(chosen):
    around = [
        sorted({size - 1, size, size + 1, 2 * size - 1, 2 * size, 2 * size + 1}) for size in chosen.shape
    ]
    for axis, sizes in enumerate(around):
        for size in sizes:
            others = [size if each == axis else around[each][-1] for each in range(3)]
            check(chosen, tuple(others), accumulates=size % 2 == 0)


def working_harts(chosen, sizes, workers, **options):
    with csr_writes() as writes:
        check(chosen, sizes, workers, **options)
    return harts_that_stored(writes)


@every_tile
@pytest.mark.parametrize("workers", [32, pytest.param(1024, marks=pytest.mark.slow)])
def test_many_harts(chosen, workers):
    m0, n0, k0 = chosen.shape
    sizes = (m0 * workers // 2 + 1, max(n0, 16) + 1, k0 + 1)
    assert working_harts(chosen, sizes, workers) == set(range(0, 2 * workers, 2))


@pytest.mark.slow
def test_the_best_kernel_on_the_whole_chip():
    assert len(working_harts(tile(None), (509, 511, 17), 1024)) == 1024


@pytest.mark.slow
def test_packed_tiles_use_both_harts_of_each_minion():
    assert working_harts(tile("2x16"), (2047, 31, 3), 2048) == set(range(2048))


def test_harts_beyond_the_workers_do_nothing():
    started = [*range(8), 2 * MINIONS]
    assert working_harts(tile("tensor"), (40, 40, 5), 3, harts=started) == {0, 2, 4}


def rounded(exact):
    near = np.float32(float(exact))
    around = [near, np.nextafter(near, np.float32(np.inf)), np.nextafter(near, np.float32(-np.inf))]
    return min(around, key=lambda each: (abs(Fraction(float(each)) - exact), each.view(np.uint32) & 1))


@pytest.mark.parametrize("chosen", FUSED, ids=tile_id)
def test_f32_rounds_once_for_each_k_in_order(chosen):
    random = np.random.default_rng(0)
    lhs, rhs, acc = (random.standard_normal(shape, np.float32) for shape in [(3, 19), (19, 5), (3, 5)])
    # 1 + 2^-23 + (2^-24 - 2^-70) is just under a tie, and rounding to f64 first would make it one.
    lhs[0], acc[0, 0] = 0, 1 + 2**-23
    lhs[0, 0], rhs[0, 0] = 1 + 2**-23, (1 - 2**-23) * 2**-24
    expected = acc.copy()
    for row, column, k in np.ndindex(3, 5, 19):
        a, b, c = (Fraction(float(each)) for each in (lhs[row, k], rhs[k, column], expected[row, column]))
        expected[row, column] = rounded(a * b + c)
    assert expected[0, 0] == acc[0, 0]
    np.testing.assert_array_equal(multiply(chosen, {"lhs": lhs, "rhs": rhs, "acc": acc})[0], expected)


@pytest.mark.parametrize(
    ("step", "types", "lhs", "rhs", "bits"),
    [
        ("tensor", "f32f32f32", [1, 0], [2, np.inf], 0x40000000),
        ("tensor", "f32f32f32", [0, 1], [np.inf, 1], 0x7FC00000),
        ("2x16", "f32f32f32", [1, 0], [2, np.inf], 0x7FC00000),
        ("2x16", "f32f32f32", [1e-40], [1e30], 0),
        ("scalar", "f32f32f32", [-1e-20], [1e-20], 0x80000000),
        ("tensor", "f16f16f32", [4096, 0, 1, 1], [4096, 0, 2, 1], 0x4B800001),
        ("tensor", "s8s8s32", [-1], [-2], 2),
        ("pipelined", "s8s8s32", [-128, -128], [-128, -128], 32768),
    ],
)
def test_the_chips_arithmetic(step, types, lhs, rhs, bits):
    chosen = tile(step, types)
    result, _ = multiply(
        chosen, {"lhs": np.array([lhs], chosen.dtype("lhs")), "rhs": np.array([rhs], chosen.dtype("rhs")).T}
    )
    assert result.view(np.uint32).item() == bits


@pytest.mark.parametrize("chosen", [each for each in TILES if each.isa == "pipelined"], ids=tile_id)
def test_the_pipelined_kernel_issues_four_commands_a_block(chosen):
    with csr_writes() as writes:
        check(chosen, (32, 16, 5 * chosen.shape[2]))
    issued = []
    for _, name, word in writes:
        if name == "tensor_load":
            issued.append("load B" if word >> 52 & 1 else f"load A to {word >> 53 & 63}")
        elif name == "tensor_fma":
            issued.append(f"multiply from {word >> 4 & 63}")
        elif name == "tensor_wait":
            issued.append(f"wait {word}")
        elif name == "tensor_store":
            issued.append("store")

    two_blocks = [
        *("load B", "wait 0", "multiply from 0", "load A to 16"),
        *("load B", "wait 0", "multiply from 16", "load A to 0"),
    ]
    assert (
        issued
        == ["load A to 0", *two_blocks * 2, "load B", "wait 0", "multiply from 0", "store", "wait 8"] * 2
    )
