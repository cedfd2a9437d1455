"""ukernels/requantize.h against exact integers, as macros and as steps."""

import itertools

import numpy as np
import pytest

import tilewright as tw
from vector_macros import linked, loop, program_of, results, targets

LOWEST, HIGHEST = -(2**31), 2**31 - 1


def rounded_away(numerator, bits):
    size = (2 * abs(numerator) + 2**bits) >> (bits + 1)
    return -size if numerator < 0 else size


def exact(x, multiplier, shift, once):
    """As docs/epilogues.md defines them."""
    if shift < -31:
        return 0
    left, right = min(max(shift, 0), 30), max(-shift, 0)
    product = (min(max(x, LOWEST >> left), HIGHEST >> left) << left) * multiplier
    if once:
        return min(rounded_away(product, 31 + right), HIGHEST)
    return rounded_away(min((product + 2**30) >> 31, HIGHEST), right)


@pytest.fixture(scope="module")
def cases():
    extremes = [LOWEST, LOWEST + 1, -(2**30), -3, -1, 0, 1, 3, 2**30, HIGHEST - 1, HIGHEST]
    corners = itertools.product(extremes, extremes, [LOWEST, *range(-33, 34), HIGHEST])
    random, count = np.random.default_rng(0), 10_000
    x = random.integers(LOWEST, HIGHEST, count) >> random.integers(0, 32, count)
    # Multipliers with few bits give ties.
    multiplier = random.integers(LOWEST, HIGHEST, count) & -(1 << random.choice([0, 28], count))
    rows = [*corners, *np.c_[x, multiplier, random.integers(-31, 31, count)].tolist()]
    wanted = {name: [exact(*row, once=bool(name)) for row in rows] for name in ("", "_ONCE")}
    return np.array(rows, np.int32).T, wanted


@pytest.mark.parametrize("target", targets())
def test_both_roundings_are_exact_for_any_int32(target, cases, tmp_path):
    operands, wanted = cases
    names = {f"rounded{kind}_{lanes}": (kind, lanes) for kind in wanted for lanes in (1, 4, 16)}
    source = '#include "requantize.h"' + "".join(
        loop(name, f"TW_REQUANTIZE{kind}(x, m, s)", "int32_t", lanes, "xms")
        for name, (kind, lanes) in names.items()
    )
    code = linked(source, target, tmp_path)
    assert "__" not in code.assembly.replace("__stack_pointer", ""), "a helper of the compiler's is called"
    found = results(program_of(code, tmp_path), [(name, *operands) for name in names])
    for (name, (kind, _)), values in zip(names.items(), found, strict=True):
        np.testing.assert_array_equal(values, wanted[kind], err_msg=name)


@pytest.mark.parametrize("kind", ["", pytest.param("_ONCE", marks=pytest.mark.slow)])
def test_the_steps_give_the_same(kind, cases):
    (x, multiplier, shift), wanted = cases
    zeros = np.zeros((1, len(x)), np.int8)
    steps = [("add", x), (f"requantize{kind.lower()}", multiplier, shift)]
    np.testing.assert_array_equal(tw.matmul(zeros[:, :1], zeros, epilogue=steps)[0], wanted[kind])
