"""ukernels/elementary.h against the bounds that docs/epilogues.md states."""

import functools
import re
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special

from checkouts import ROOT
from tilewright import Target
from tools import harness
from vector_macros import linked, loop, program_of, results, targets

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TYPES = {"float": np.float32, "double": np.float64}
UNFUSED = "-ffp-contract=off"
HEADER = '#include "elementary.h"\n'
BLOCK = 4096


def definitions(exp, tanh, erf, erfc, number):
    """The functions, in the precision of their parts."""

    def sigmoid(x):
        return 1 / (1 + exp(-x))

    return {
        "EXP": exp,
        "EXP2_NONPOSITIVE": lambda x: 2**x,
        "TANH": tanh,
        "ERF": erf,
        "SIGMOID": sigmoid,
        "SILU": lambda x: x * sigmoid(x),
        "GELU": lambda x: x * erfc(-x / number(2) ** 0.5) / 2,
        "GELU_TANH": lambda x: x * sigmoid((8 / number(mpmath.pi)) ** 0.5 * (x + number("0.044715") * x**3)),
    }


IN_DOUBLES = definitions(np.exp, np.tanh, scipy.special.erf, scipy.special.erfc, float)
EXACT = definitions(mpmath.exp, mpmath.tanh, mpmath.erf, mpmath.erfc, mpmath.mpf)
# At minus infinity, zero and infinity. None stands for the argument itself.
LIMITS = {"EXP": (0, 1, np.inf), "EXP2_NONPOSITIVE": (0, 1, 0), "SIGMOID": (0, 0.5, 1)}
LIMITS |= dict.fromkeys(["TANH", "ERF"], (-1, None, 1))
LIMITS |= dict.fromkeys(["SILU", "GELU", "GELU_TANH"], (0, None, None))


@functools.cache
def stated(name, type):
    """From the page's table: ULP, the factor of min(|x|, 1), and the size under which a result may be 0."""
    page = (ROOT / "docs/epilogues.md").read_text()
    cells = re.search(rf"^\| `TW_{name}` \|.*\|(.*)\|(.*)\|$", page, re.MULTILINE)
    pattern = r" ([\d.]+) ULP(?: \+ (\S+) m)?(?:, or 0 under (\S+))? "
    return [float(each or 0) for each in re.fullmatch(pattern, cells[1 + list(TYPES).index(type)]).groups()]


def tolerance(name, type, x, wanted):
    ulps, factor, smallest = stated(name, type)
    facts, size = np.finfo(TYPES[type]), abs(wanted)
    ulp = np.ldexp(float(facts.eps), np.frexp(np.clip(size, facts.tiny, facts.max))[1] - 1)
    return ulps * ulp + factor * np.minimum(abs(x), 1, dtype=float) + np.where(size < smallest, smallest, 0)


def assert_within_bounds(name, type, x, got, wanted, remainder=0, slack=0):
    """The true values are `wanted + remainder`."""
    overflows = np.isinf(wanted.astype(got.dtype)) & (got == np.inf)
    shares = np.where(
        overflows, 0, abs(got - wanted - remainder) / (tolerance(name, type, x, wanted) + slack)
    )
    at = np.argmax(shares)
    assert shares[at] <= 1, f"{name}({x[at]!r}) = {got[at]!r} is off by {shares[at]:.3g} times its bound"


def domain(name, x):
    return -abs(x) if name.endswith("NONPOSITIVE") else x


@functools.cache
def sample(name, type, count):
    """Arguments, and the function's values in two parts."""
    random, facts = np.random.default_rng(0), np.finfo(TYPES[type])
    edges = np.log([float(facts.max), float(facts.tiny), float(facts.smallest_subnormal)])
    parts = [
        random.normal(0, 1.5, 3 * count),
        random.uniform(-10, 10, count),
        random.uniform(edges[2], edges[0], count),
    ]
    parts += [random.choice([*edges, *edges / np.log(2)], count) + random.normal(0, 1, count)]
    parts += [np.exp(random.uniform(edges[2], 20, count)) * random.choice([-1, 1], count)]
    x = domain(name, np.concatenate(parts).astype(TYPES[type]))
    if type == "float":
        return x, IN_DOUBLES[name](x.astype(float)), 0
    with mpmath.workprec(80):
        exact = [EXACT[name](mpmath.mpf(each)) for each in x]
        return x, np.array(exact, float), np.array([each - float(each) for each in exact], float)


def special_values(name, type):
    """Arguments, and the results that they must give."""
    large = np.array([1e4, 1e10, 1e30, np.finfo(TYPES[type]).max, np.inf], TYPES[type])
    x = domain(name, np.concatenate([-large, [0, -0.0], large], dtype=large.dtype))
    below, zero, above = (x if limit is None else limit for limit in LIMITS[name])
    # NaNs of either sign, quiet or not, and with bits that could be taken for an exponent.
    nans = (np.array([[np.inf], [-np.inf]], x.dtype).view(f"u{x.itemsize}") + np.uint8([1, 128, 255])).view(
        x.dtype
    )
    wanted = np.where(x == 0, zero, np.where(x < 0, below, above)).astype(x.dtype)
    return [np.concatenate([each, [np.nan], nans.ravel()], dtype=x.dtype) for each in (x, wanted)]


def check(target, tmp_path, lengths, *flags, count=100):
    cases = [(name, type, lanes) for name in EXACT for type in TYPES for lanes in lengths]
    loops = (loop(f"{name}_{type}_{lanes}", f"TW_{name}(x)", type, lanes) for name, type, lanes in cases)
    code = linked(HEADER + "".join(loops), target, tmp_path, *flags)
    counts = {"float": 20 * count, "double": count}
    jobs = [
        (f"{name}_{type}_{lanes}", np.r_[special_values(name, type)[0], sample(name, type, counts[type])[0]])
        for name, type, lanes in cases
    ]
    found = dict(zip(cases, results(program_of(code, tmp_path), jobs), strict=True))
    for (name, type, _), got in found.items():
        x, wanted = special_values(name, type)
        np.testing.assert_array_equal(got[: len(x)], wanted, err_msg=name)
        assert np.array_equal(np.signbit(got[: len(x)])[x == 0], np.signbit(wanted)[x == 0]), name
        # 32-bit NEON and Helium flush subnormals, and the scalar instructions beside them do not.
        flushes = target.arch == "arm_32" or "mve.fp" in target.features
        flushed = 4 * np.finfo(np.float32).tiny * (type == "float" and flushes)
        arguments, *exact = sample(name, type, counts[type])
        assert_within_bounds(name, type, arguments, got[len(x) :], *exact, slack=flushed)
        np.testing.assert_allclose(got, found[name, type, lengths[0]], rtol=0, atol=flushed, err_msg=name)
    return found


@pytest.mark.parametrize("target", targets())
def test_bounds_and_special_values_hold_with_the_same_bits_at_any_length(target, tmp_path):
    check(target, tmp_path, (1, 8) if target == Target.host() else (1, 4))


@pytest.mark.slow
def test_other_lengths_and_a_larger_sample_fused_and_not(tmp_path):
    target = Target.host()
    fused = check(target, tmp_path, (2, 4, 16, 32), count=1000)["GELU", "float", 4]
    plain = check(target, tmp_path, (4,), UNFUSED, count=1000)["GELU", "float", 4]
    can_fuse = target.arch != "x86_64" or "fma" in target.features
    assert np.array_equal(fused, plain, equal_nan=True) != can_fuse


def test_they_nest_and_evaluate_their_argument_once(tmp_path):
    names = [name for name in EXACT if name != "EXP2_NONPOSITIVE"]
    x = wanted = np.linspace(-3, 3, 64)
    expression = "({ ++calls; x; })"
    for name in [*names, *reversed(names)]:
        expression, wanted = f"TW_{name}({expression})", IN_DOUBLES[name](wanted)
    counted = f"({{ int calls = 0; const __auto_type y = {expression}; y * (double)calls; }})"
    code = linked(HEADER + loop("nested", counted, "double", 2), Target.host(), tmp_path)
    np.testing.assert_allclose(results(program_of(code, tmp_path), [("nested", x)])[0], wanted, rtol=1e-13)


def floats_of(starts):
    return (starts[:, None] + np.arange(BLOCK, dtype=np.uint32)).view(np.float32).ravel()


def described(name, starts):
    """The blocks as worst_errors.c takes them, and the scaled error that each may have."""
    places = np.array([0, BLOCK // 4, 3 * BLOCK // 4, BLOCK - 1], np.uint32)
    x = (places[:, None] + starts).view(np.float32).astype(float)
    wanted = IN_DOUBLES[name](x)
    first, allowed = wanted[0].astype(np.float32), tolerance(name, "float", x, wanted).min(axis=0)
    scale = np.minimum(1 / allowed, 2.0**127).astype(np.float32)
    rises = np.where(np.isinf(first), 0, wanted - first) * scale
    cubics = np.linalg.inv(np.vander(places.astype(float), increasing=True)) @ rises
    # Subnormal factors would be slow.
    cubics[abs(cubics) < 1e-30] = 0
    # The margins are for the cubic's own error, and for its rounding.
    limits = 0.99 * allowed * scale - 2.0**-21 * abs(rises).max(axis=0)
    return np.ascontiguousarray(np.vstack([x[0], first, scale, cubics]).T, np.float32), limits


def scanner(expression, tmp_path, *flags):
    source = HEADER + Path(__file__).with_name("worst_errors.c").read_text()
    source += loop("apply", expression, "float", 16)
    source += (
        "void scan_all(void *worst, void *blocks, intptr_t count) { scan(apply, worst, blocks, count); }"
    )
    return program_of(linked(source, Target.host(), tmp_path, *flags, quick=False), tmp_path)


def check_blocks(name, programs, starts):
    """C compares each result with a cubic through four true values. NumPy decides the blocks in doubt."""
    blocks, limits = described(name, starts)
    for program in programs:
        worst = np.zeros(len(starts), np.float32)
        program.run([harness.Call("scan_all", [worst, blocks, len(starts)])])
        doubted = starts[~(worst <= limits)]
        for at in range(0, len(doubted), 256):
            x = floats_of(doubted[at : at + 256])
            (got,) = results(program, [("apply", x)])
            assert_within_bounds(name, "float", x, got, IN_DOUBLES[name](x.astype(float)))


@pytest.mark.slow
@pytest.mark.parametrize("name", EXACT)
def test_every_float32(name, tmp_path):
    programs = [scanner(f"TW_{name}(x)", tmp_path, *flags) for flags in ([], [UNFUSED])]
    starts = np.arange(2**31 if name.endswith("NONPOSITIVE") else 0, 2**32, BLOCK, dtype=np.uint32)
    if name in ("SIGMOID", "SILU", "GELU", "GELU_TANH"):
        # Where these are constant or linear, one block in 15 will do.
        sizes = abs(starts.view(np.float32))
        starts = starts[(sizes > 2.0**-32) & (sizes < 2.0**16) | (starts // BLOCK % 15 == 0)]
    finite = np.isfinite(starts.view(np.float32))
    for part in np.array_split(starts[finite], 16):
        check_blocks(name, programs, part)
    for x in map(floats_of, np.array_split(starts[~finite], 16)):
        assert all(np.isnan(results(each, [("apply", x)])[0][np.isnan(x)]).all() for each in programs)


@pytest.mark.slow
def test_the_scan_finds_one_wrong_result(tmp_path):
    faults = {0.567: "y * 1.0000003f", -100.5: "y + 0x1p-147f", 1e9: "y - y"}
    choices = "".join(f"x == {x}f ? {wrong} : " for x, wrong in faults.items())
    program = scanner(f"({{ __auto_type y = TW_EXP(x); {choices} y; }})", tmp_path)
    for x in faults:
        start = np.float32([x]).view(np.uint32) // BLOCK * BLOCK
        check_blocks("EXP", [program], start + BLOCK)
        with pytest.raises(AssertionError, match="times its bound"):
            check_blocks("EXP", [program], start)
