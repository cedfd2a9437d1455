"""Products whose result promises more than their sums can hold. They are summed in float64.

A float64 result promises that precision. Any result that is a float, or is scaled, promises that integer
sums have not wrapped.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilewright.runtime import arrays
from tilewright.runtime.native import Array

from .matmul_rules import Types
from .operation import lacks_precision, safe_depth
from .weights import Weights


def unchecked_depth(types: Types, has_acc: bool) -> int:
    """The greatest K at which the sums will do whatever the operands' values, or -1.

    A quantised layer's bias is a part of its int32 sums by definition, and alone is no cause to look.
    """
    product, steps = types.product, types.steps
    if lacks_precision(types.value, types.out):
        return -1
    if product.sum.kind == "float" or (types.out.kind != "float" and "scale" not in steps):
        return sys.maxsize
    has_offset = "scale" not in steps and ("bias" in steps or "zero_point" in steps)
    return -1 if has_acc or has_offset else safe_depth(product)


def _magnitude(array: Array) -> int:
    return max(-int(array.min(initial=0)), int(array.max(initial=0)))


def may_wrap(types: Types, a: Array, b: Array | Weights, acc: Array | None, steps: Mapping[str, Any]) -> bool:
    """By a bound on the integer sums. It reads only as much of the operands as it needs to."""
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


def _as_float64(array: Array) -> Array:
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
    **addends_and_threads: Any,
) -> Any:
    """What `matmul` gives for these arguments, from float64 copies of `a` and `b`."""
    a, b = _as_float64(a), _as_float64(b._values() if isinstance(b, Weights) else b)
    steps = {"scale": scale, "zero_point": zero_point, "clamp": clamp}
    if scale is None or out_dtype == np.float64:
        return matmul(a, b, out=out, out_dtype=out_dtype, **steps, **addends_and_threads)
    # Integer sums are scaled in float32, here as the addend of an empty product.
    sums = np.asarray(matmul(a, b, out_dtype=np.float32, **addends_and_threads))
    lhs = np.empty((*sums.shape[: sums.ndim - (b.ndim > 1)], 0), np.float32)
    rhs = np.empty((0, *b.shape[1:][-1:]), np.float32)
    return matmul(lhs, rhs, acc=sums, out=out, out_dtype=out_dtype, **steps)
