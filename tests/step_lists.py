"""What the epilogue's listed steps mean, in NumPy, and how C callers list them."""

import ctypes

import numpy as np
from scipy import special

from guarded import guarded
from products import host_products, pick
from tilewright import Target
from tilewright.library import library_for
from tilewright.ops.epilogue import forms
from tilewright.runtime.native import Struct


def requantized(x, multiplier, shift):
    """TensorFlow Lite's two roundings: halves go up in the product, and away from zero in the shift."""
    x, shift = np.asarray(x, np.int64), np.asarray(shift, np.int64)
    high = ((x << np.maximum(shift, 0)) * np.asarray(multiplier, np.int64) + (1 << 30)) >> 31
    right = np.maximum(-shift, 0)
    return np.sign(high) * ((abs(high) + (1 << right >> 1)) >> right)


def requantized_once(x, multiplier, shift):
    """Halves go away from zero."""
    product, right = np.asarray(x, np.int64) * multiplier, 31 - np.asarray(shift, np.int64)
    return np.sign(product) * ((abs(product) + (1 << right >> 1)) >> right)


MEANINGS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * special.expit(x),
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "leaky_relu": lambda x, slope=0.01: np.where(x < 0, x * slope, x),
    "add": np.add,
    "multiply": np.multiply,
    "clamp": np.clip,
    "requantize": requantized,
    "requantize_once": requantized_once,
    "exp": np.exp,
    "erf": special.erf,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}
_OPERANDS = {"leaky_relu": 1, "add": 1, "multiply": 1, "clamp": 2, "requantize": 2, "requantize_once": 2}


def _wide(value):
    array = np.asarray(value)
    return None if value is None else array.astype(np.int64 if array.dtype.kind in "biu" else np.float64)


def applied(sums, steps):
    """In float64 or int64."""
    value = _wide(sums)
    for step in steps:
        name, *operands = (step,) if isinstance(step, str) else step
        value = MEANINGS[name](value, *map(_wide, operands))
    return value


def assert_close(actual, expected, dtype=np.float32):
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    tolerance = 1e-5 if dtype == np.float32 else 1e-13
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def _error_after(sums, steps, error, unit):
    """How far a result may be from `applied`, if its sums are within `error` and each step rounds."""
    value = _wide(sums)
    error = error + unit * abs(value)
    for step in steps:
        ends = [applied(value + sign * error, [step]) for sign in (-1, 1)]
        value = applied(value, [step])
        # A few units in the last place, or in that of 1 where a function's tail nears 0.
        error = np.maximum(*(abs(end - value) for end in ends)) + 8 * unit * (1 + abs(value))
    return error


def assert_applied(actual, sums, steps, error=0):
    """Integers are exact, and wrap. The sums of floats may be off by `error`."""
    expected = applied(sums, steps)
    assert actual.shape == expected.shape
    if actual.dtype.kind == "i":
        np.testing.assert_array_equal(actual, expected.astype(actual.dtype))
    else:
        allowed = _error_after(sums, steps, error, np.finfo(actual.dtype).eps) if steps else error
        wrong = np.argwhere(~(abs(actual - expected) <= allowed))
        assert not len(wrong), f"{len(wrong)} results are wrong, from {wrong[0]}, after {steps}"


class RandomList:
    """A list's form, which takes a compile: its steps, and how each of their operands lies."""

    def __init__(self, random, sum_dtype=np.float32):
        self.random, self.dtype = random, np.dtype(sum_dtype)
        if self.dtype.kind == "i" and random.integers(2):
            first = pick(random, ["requantize", "requantize_once"])
            others = ["relu", "add", "multiply", "clamp"]
        else:
            self.dtype = self.dtype if self.dtype.kind == "f" else np.dtype(np.float32)
            first, others = "multiply", [name for name in MEANINGS if not name.startswith("requantize")]
        self.form = [
            (name, [pick(random, ["all", "column", "row", "element"]) for _ in range(_OPERANDS.get(name, 0))])
            for name in [first, *random.permutation(others)[: random.integers(1, 5)].tolist()]
        ]

    def words(self):
        """As `--epilogue` takes it."""
        element = f"{'s' if self.dtype.kind == 'i' else 'f'}{8 * self.dtype.itemsize}"
        return tuple(":".join([name, *(f"{per}.{element}" for per in lie)]) for name, lie in self.form)

    def steps(self, sums):
        """With new operands. The first step brings the sums to where the others are not flat."""
        shapes = {"all": (), "column": sums.shape[-1:], "row": (*sums.shape[:-1], 1), "element": sums.shape}
        factor, steps = 4 / max(abs(_wide(sums)).max(initial=0), 1), []
        for name, lie in self.form:
            if name.startswith("requantize"):
                ranges = [(1 << 30, (1 << 31) - 1), (-16, -7)]
            elif name == "clamp":
                ranges = [(-4, 0), (0, 4)]
            else:
                ranges = [(-4, 4) if steps else (factor / 4, factor)]
            drawn = (self.random.uniform(*ends, shapes[per]) for ends, per in zip(ranges, lie, strict=False))
            steps.append((name, *(guarded(np.asarray(each).astype(self.dtype)) for each in drawn)))
        return steps


def products_for_lists():
    """Those whose sums cannot wrap at the sizes of the tests."""
    return [each for each in host_products().values() if each.sum.kind == "float" or each.lhs.bits == 8]


def _tw_operand(array, library):
    """Of an array that broadcasts against [batch][row][column]."""
    shape = (1, 1, 1, *array.shape)[-3:]
    strides = [stride // array.itemsize for stride in (0, 0, 0, *array.strides)[-3:]]
    return {
        "data": array.ctypes.data,
        "per": 1 + (shape[2] > 1) + 2 * (shape[1] > 1),
        "row_stride": strides[1],
        "type": next(each.code for each in library.elements.values() if each.numpy == array.dtype.name),
        "batch_stride": strides[0] * (shape[0] > 1),
    }


def in_c(steps):
    """A tw_epilogue for this machine. A step may also be a ctypes function."""
    library, words, kept = library_for(Target.host()), [], [steps]
    for step in steps:
        row = dict.fromkeys(library.structs["tw_step"], 0)
        if callable(step):
            row |= {"kind": -1, "function": ctypes.cast(step, ctypes.c_void_p).value}
        else:
            name, *operands = (step,) if isinstance(step, str) else step
            row["kind"] = library.steps[name]["code"]
            for place, each in enumerate(operands):
                kept.append(array := np.asarray(each))
                row |= forms.operand_members(place, _tw_operand(array, library))
        words += row.values()
    listed = {"steps": (ctypes.c_ssize_t * len(words))(*words), "step_count": len(steps), "kept": kept}
    return Struct.of("tw_epilogue", dict.fromkeys(library.flagged, 0) | listed)
