"""Each operation of arith and math, compiled and worked out at compile time, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special

from networks import Object, Writer
from tilewright.aot import mlir
from tilewright.aot.graph import arrays, indices, primitives
from tilewright.aot.mlir.scalar_ops import FORMS
from tilewright.machine.target import Target
from tilewright.ops.dense.emitter import DONE

SPECIAL = [
    0.0,
    -0.0,
    1,
    -1,
    0.5,
    -0.5,
    1.5,
    2.5,
    -2.5,
    3,
    -3,
    0.49999997,
    np.inf,
    -np.inf,
    np.nan,
    1e-40,
    8388609,
]


def signed_extremum(choose, zero):
    return lambda a, b: np.where((a == 0) & (b == 0), zero(np.signbit(a), np.signbit(b)), choose(a, b))


# With the most error, in units of the last place.
FLOATS = {
    "arith.addf": (np.add, 0),
    "arith.subf": (np.subtract, 0),
    "arith.mulf": (np.multiply, 0),
    "arith.divf": (np.divide, 0),
    "arith.negf": (np.negative, 0),
    "arith.maximumf": (signed_extremum(np.maximum, lambda a, b: np.where(a & b, -0.0, 0.0)), 0),
    "arith.minimumf": (signed_extremum(np.minimum, lambda a, b: np.where(a | b, -0.0, 0.0)), 0),
    "arith.maxnumf": (np.fmax, 0.1),
    "arith.minnumf": (np.fmin, 0.1),
    "math.absf": (np.abs, 0),
    "math.copysign": (np.copysign, 0),
    "math.floor": (np.floor, 0),
    "math.ceil": (np.ceil, 0),
    "math.trunc": (np.trunc, 0),
    "math.roundeven": (np.rint, 0),
    "math.round": (lambda x: np.trunc(x + np.copysign(np.nextafter(0.5, 0), x)), 0),
    "math.sqrt": (np.sqrt, 0),
    "math.rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "math.exp": (np.exp, 4),
    "math.tanh": (np.tanh, 4),
    "math.erf": (scipy.special.erf, 4),
    "math.expm1": (np.expm1, 6),
    "math.log": (np.log, 4),
    "math.log2": (np.log2, 4),
    "math.log10": (np.log10, 4),
    "math.log1p": (np.log1p, 4),
}
# They work in f64, so the bound is for narrower types.
THROUGH_F64 = {
    "math.exp2": (np.exp2, 1),
    "math.powf": (np.power, 1),
    "math.fma": (lambda a, b, c: a * b + c, 1),
}


def as_unsigned(function):
    return lambda *arrays: function(*(each.view(f"u{each.itemsize}") for each in arrays))


INTEGERS = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": lambda a, b: np.trunc(a / b),
    "arith.floordivsi": np.floor_divide,
    "arith.ceildivsi": lambda a, b: np.ceil(a / b),
    "arith.remsi": np.fmod,
    "arith.divui": as_unsigned(np.floor_divide),
    "arith.ceildivui": as_unsigned(lambda a, b: a // b + (a % b > 0)),
    "arith.remui": as_unsigned(np.remainder),
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.maxui": as_unsigned(np.maximum),
    "arith.minui": as_unsigned(np.minimum),
    "math.absi": np.abs,
}
SHIFTS = {
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.shrui": as_unsigned(np.right_shift),
}
# From, to, and the values.
CASTS = [
    ("arith.extf", "f16", "f64", None),
    ("arith.extf", "bf16", "f32", None),
    ("arith.truncf", "f32", "f16", None),
    ("arith.truncf", "f32", "bf16", None),
    ("arith.truncf", "f64", "f32", None),
    ("arith.extsi", "i8", "i64", None),
    ("arith.extui", "i8", "i32", lambda x: x.view(np.uint8)),
    ("arith.trunci", "i64", "i16", None),
    ("arith.sitofp", "i16", "f16", None),
    ("arith.uitofp", "i32", "f32", lambda x: x.view(np.uint32)),
    ("arith.fptosi", "f32", "i32", np.trunc),
    ("arith.fptoui", "f64", "i16", np.trunc),
    ("arith.bitcast", "bf16", "i16", lambda x: x.view(np.int16)),
]


def test_every_operation_is_tried():
    tried = {*FLOATS, *THROUGH_F64, *INTEGERS, *SHIFTS, *(each[0] for each in CASTS)}
    others = {
        "arith.cmpf",
        "arith.cmpi",
        "arith.select",
        "arith.index_cast",
        "arith.index_castui",
        "math.fpowi",
    }
    assert tried | others == FORMS.keys()


def floats(element):
    """Three arrays. The first two hold every pair of the special values."""
    random, (a, b) = np.random.default_rng(0), np.meshgrid(SPECIAL, SPECIAL)
    spread = random.standard_normal((3, 700)) * np.exp(random.uniform(-9, 3, (3, 700)))
    with np.errstate(over="ignore"):
        return np.hstack([[a.ravel(), b.ravel(), a.T.ravel()], spread]).astype(primitives.numpy_type(element))


def integers(element):
    random, dtype = np.random.default_rng(0), primitives.numpy_type(element)
    wide = random.integers(-(1 << 40), 1 << 40, (2, 403)) >> random.integers(0, 40, (2, 403))
    a, b = wide.astype(dtype)
    return a, np.where((b == 0) | (b == -1), 7, b).astype(dtype)


def results(bodies, operands, element, how):
    """Each body is the text that gives %r, and its type."""
    writer = Writer()
    make = writer.constant if how == "folded" else writer.argument
    given = [make(each.shape, element, array=np.ascontiguousarray(each)) for each in operands]
    made = [
        writer.elementwise(body, np.zeros(operands[0].shape), *given, element=out) for body, out in bodies
    ]
    if how == "folded":
        (network,) = mlir.parse(writer.text(*made))
        return [arrays.evaluate(node.starts[0], indices.loops_over(node.out.shape)) for node in network.nodes]
    found = []
    for first in range(0, len(made), 8):
        compiled = Object(writer.text(*made[first : first + 8]), how)
        values = compiled.values(writer, made[first : first + 8])
        assert compiled.call("", values) == DONE
        found += [values[name] for name in compiled.source.interface.result_names]
    return found


def body_of(name, element):
    return f"%r = {name} {', '.join(['%a', '%b', '%c'][: len(FORMS[name])])} : {element}", element


def ways(*elements):
    """The first type is compiled in the default run too."""
    for element in elements:
        yield pytest.param(element, "folded", id=f"{element}-folded")
        marks = [] if element == elements[0] else [pytest.mark.slow]
        yield pytest.param(element, Target.host(), id=f"{element}-compiled", marks=marks)


def assert_near(name, found, exact, bound):
    with np.errstate(all="ignore"):
        wanted = exact.astype(found.dtype).astype(np.float64)
        facts, found = ml_dtypes.finfo(found.dtype), found.astype(np.float64)
        unit = np.maximum(
            2 ** np.floor(np.log2(abs(wanted))) * float(facts.eps), float(facts.smallest_subnormal)
        )
        is_same = (found == wanted) & ((np.signbit(found) == np.signbit(wanted)) | (bound > 0))
        fits = (
            is_same
            | (np.isnan(found) & np.isnan(wanted))
            | ((bound > 0) & (abs(found - exact) <= bound * unit))
        )
    assert fits.all(), (name, np.flatnonzero(~fits)[:5], found[~fits][:5], wanted[~fits][:5])


NO_FPU = [
    pytest.param(x, Target("riscv_32"), id=f"{x}-emulated", marks=pytest.mark.slow) for x in ("f32", "f64")
]


@pytest.mark.parametrize(("element", "how"), [*ways("f32", "f64", "f16", "bf16"), *NO_FPU])
def test_floats(element, how):
    table, operands = FLOATS | (THROUGH_F64 if element != "f64" else {}), floats(element)
    for (name, (function, bound)), found in zip(
        table.items(),
        results([body_of(name, element) for name in table], operands, element, how),
        strict=True,
    ):
        with np.errstate(all="ignore"):
            assert_near(name, found, function(*operands[: len(FORMS[name])].astype(np.float64)), bound)


@pytest.mark.parametrize(("element", "how"), [*ways("f32")])
def test_whole_powers(element, how):
    operands, powers = floats(element)[:1], (2, 3, -1, -2, 11, -7, 101)
    bodies = [(f"%n = arith.constant {n} : i64\n%r = math.fpowi %a, %n : f32, i64", "f32") for n in powers]
    for power, found in zip(powers, results(bodies, operands, element, how), strict=True):
        with np.errstate(all="ignore"):
            assert_near(power, found, operands[0].astype(np.float64) ** power, 2)


@pytest.mark.parametrize(("element", "how"), [*ways("i32", "i8", "i64")])
def test_integers(element, how):
    a, b = integers(element)
    for table, operands in ((INTEGERS, (a, b)), (SHIFTS, (a, abs(b) % (8 * a.itemsize)))):
        bodies = [body_of(name, element) for name in table]
        for (name, function), found in zip(
            table.items(), results(bodies, operands, element, how), strict=True
        ):
            wanted = function(*operands[: len(FORMS[name])])
            np.testing.assert_array_equal(found, wanted.astype(np.int64).astype(a.dtype), name, strict=True)


def test_a_division_that_mlir_leaves_undefined_does_not_trap():
    a, b = np.array([[5, -(1 << 31), 12], [0, -1, 4]], np.int32)
    names = [name for name in INTEGERS if "div" in name]
    assert [
        each[2] for each in results([body_of(x, "i32") for x in names], (a, b), "i32", Target.host())
    ] == [3] * 5


@pytest.mark.parametrize(
    "how", ["folded", pytest.param(Target.host(), marks=pytest.mark.slow)], ids=["folded", "compiled"]
)
def test_comparisons(how):
    relations = dict(
        zip(
            ("eq", "ne", "lt", "le", "gt", "ge"),
            (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
            strict=True,
        )
    )
    for op, element, (a, b) in (("cmpf", "f32", floats("f32")[:2]), ("cmpi", "i8", integers("i8"))):
        predicates = primitives.PREDICATES[op]
        bodies = [(f"%r = arith.{op} {each}, %a, %b : {element}", "i1") for each in predicates]
        for predicate, found in zip(predicates, results(bodies, (a, b), element, how), strict=True):
            compare = relations.get(predicate[-2:], lambda a, _, holds=predicate in ("true", "ord"): holds)
            if op == "cmpi":
                wanted = (as_unsigned(compare) if predicate[0] == "u" else compare)(a, b)
            else:
                wanted = np.where(np.isnan(a) | np.isnan(b), predicate[0] in "ut", compare(a, b))
            np.testing.assert_array_equal(found, wanted, predicate, strict=True)


@pytest.mark.parametrize(
    "how", ["folded", pytest.param(Target.host(), marks=pytest.mark.slow)], ids=["folded", "compiled"]
)
def test_casts(how):
    for name, source, to, meaning in CASTS:
        x = integers(source)[0] if source[0] == "i" else floats(source)[0]
        x = abs(x[abs(x) < 30000]) if "fpto" in name else x
        (found,) = results([(f"%r = {name} %a : {source} to {to}", to)], [x], source, how)
        with np.errstate(all="ignore"):
            wanted = (meaning(x) if meaning else x).astype(found.dtype)
            np.testing.assert_array_equal(found.astype(np.float64), wanted.astype(np.float64), name)
