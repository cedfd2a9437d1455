"""What the epilogue's listed steps mean, in NumPy, and how C callers list them."""

import ctypes

import numpy as np
from scipy import special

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
