"""Products whose result promises more than their sums can hold. They are summed in float64.

A float64 result promises that precision. Any result that is a float, or is scaled, promises that integer
sums have not wrapped.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.runtime import arrays
from tilewright.runtime.native import Array

from .epilogue.records import EpilogueTypes
from .matmul_rules import Types
from .operation import lacks_precision, safe_depth
from .weights import Weights


def _has_integer_step(types: EpilogueTypes) -> bool:
    """Such a step, as `requantize` is, is defined on int32 sums. So they stay what they are."""
    steps = library_for(Target.host()).steps
    return any(steps[step.name]["takes"] == "integers" for step in types.listed)


def needs_float64(types: EpilogueTypes) -> bool:
    if lacks_precision(types.value, types.out) and _has_integer_step(types):
        raise TypeError(f"this epilogue ends in {types.value.numpy}, so it cannot give {types.out.numpy}")
    return lacks_precision(types.value, types.out)


def unchecked_depth(types: Types, has_acc: bool) -> int:
    """The greatest K that needs no look at the operands' values to rule out float64, or -1 if none does.

    A quantised layer's bias is a part of its int32 sums by definition, and alone is no cause to look.
    """
    product, (_, steps, _, value, out) = types
    if lacks_precision(value, out):
        return -1
    if (
        product.sum.kind == "float"
        or "float" not in (value.kind, out.kind)
        or _has_integer_step(types.epilogue)
    ):
        return sys.maxsize
    has_offset = "scale" not in steps and ("bias" in steps or "zero_point" in steps)
    return -1 if has_acc or has_offset else safe_depth(product)


def _magnitude(array: Array) -> int:
    return max(-int(array.min(initial=0)), int(array.max(initial=0)))


def may_wrap(types: Types, a: Array, b: Array | Weights, acc: Array | None, steps: Mapping[str, Any]) -> bool:
    """Whether integer sums could wrap, and so must be floats. It raises if a step needs them as integers."""
    wraps = may_exceed_range(types, a, b, acc, steps)
    on_integers = [step.name for step in types.epilogue.listed if step.given and step.value.kind != "float"]
    if wraps and on_integers:
        total = types.product.sum.numpy
        raise ValueError(
            f"these sums could overflow the {total} of the step {on_integers[0]}; give it floats"
        )
    return wraps


def may_exceed_range(
    types: Types, a: Array, b: Array | Weights, acc: Array | None, steps: Mapping[str, Any]
) -> bool:
    """Whether a bound on the integer sums is past their range. It reads no more operands than it must."""
    product = types.product
    if a.shape[-1] <= unchecked_depth(types, acc is not None):
        return False
    addends = (acc, steps.get("bias"), None if "scale" in steps else steps.get("zero_point"))
    addend = sum(_magnitude(np.asarray(each)) for each in addends if each is not None)
    if a.shape[-1] <= safe_depth(product, addend):
        return False
    room = product.sum.largest - addend
    # The magnitude of the least int32 fits only an unsigned one.
    heaviest_row = _magnitude(np.abs(a, dtype=np.int32).view(np.uint32).sum(axis=-1, dtype=np.int64))
    if heaviest_row * product.rhs.largest < room:
        return False
    return heaviest_row * _magnitude(b._extremes if isinstance(b, Weights) else b) >= room


def as_float64(array: Array) -> Array:
    """What a broadcast repeats is converted once."""
    once = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    return np.broadcast_to(arrays.filled(np.empty_like(once, np.float64), once), array.shape)


def in_float64(
    matmul: Callable[..., Any],
    a: Array,
    b: Array | Weights,
    *,
    out: Array | None,
    out_dtype: np.dtype[Any],
    scale: Array | None,
    zero_point: Any,
    clamp: Any,
    epilogue: Any,
    **addends_and_threads: Any,
) -> Any:
    """What `matmul` gives for these arguments, from float64 copies of `a` and `b`."""
    a, b = as_float64(a), as_float64(b._values() if isinstance(b, Weights) else b)
    steps = {"scale": scale, "zero_point": zero_point, "clamp": clamp, "epilogue": epilogue}
    if (scale is None and not epilogue) or out_dtype == np.float64:
        return matmul(a, b, out=out, out_dtype=out_dtype, **steps, **addends_and_threads)
    # Steps take integer sums as float32, here as the addend of an empty product.
    sums = np.asarray(matmul(a, b, out_dtype=np.float32, **addends_and_threads))
    lhs = np.empty((*sums.shape[: sums.ndim - (b.ndim > 1)], 0), np.float32)
    rhs = np.empty((0, *b.shape[1:][-1:]), np.float32)
    return matmul(lhs, rhs, acc=sums, out=out, out_dtype=out_dtype, **steps)
