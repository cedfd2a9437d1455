"""`attention`. Native code runs it, and Python only refuses or converts the arguments that it declines."""

import functools
import numbers
import reprlib
from typing import Any

import numpy as np

from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.ops.call_arguments import check_output, thread_count
from tilewright.runtime import arrays

from . import native_call, rules

_builtin = functools.cache(native_call.builtin)


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    mask: Any = None,
    causal: bool = False,
    scale: float | None = None,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """`softmax(q @ k.mT * scale + mask) @ v`, on operands of the shape `[..., heads, tokens, depth]`.

    It means what PyTorch's `scaled_dot_product_attention` does with `enable_gqa=True`: k and v may have
    fewer heads than q, a boolean mask is true for the keys that a query sees, `causal` lets query i see
    the keys up to i, and `scale` is `1 / sqrt(depth)` by default. The operands and the result are all
    float32, float16 or bfloat16, and sums are float32. `out` may overlap any input.
    """
    attend = _builtin()
    result = attend(q, k, v, out, mask, causal, scale, threads)
    if result is not None:
        return result
    q, k, v = (arrays.as_addressable(*each) for each in {"q": q, "k": k, "v": v}.items())
    mask = None if mask is None else arrays.as_addressable("mask", mask)
    view = None if out is None else arrays.as_view("out", out)
    shape = rules.result_shape(q.shape, k.shape, v.shape, None if mask is None else mask.shape)
    dtypes = q.dtype, k.dtype, v.dtype, (q if view is None else view).dtype
    rules.elements(*dtypes, None if mask is None else mask.dtype, library_for(Target.host()))
    if view is not None:
        check_output(view, shape, None)
    direct = view if view is not None and arrays.is_addressable(view) else None
    result = attend(q, k, v, direct, mask, _flag(causal), _scale(scale), thread_count(threads))
    assert result is not None
    if view is not None and direct is None:
        view[...] = result
    return result if out is None else out


def _flag(causal: object) -> bool:
    if not isinstance(causal, int | np.bool_ | np.integer) or causal not in (0, 1):
        raise TypeError(f"causal must be True or False, not {reprlib.repr(causal)}")
    return bool(causal)


def _scale(scale: Any) -> float | None:
    if scale is None:
        return None
    number = scale.item() if getattr(scale, "shape", None) == () else scale
    if not isinstance(number, numbers.Real):
        raise TypeError(f"scale must be a real number, not {type(number).__name__}")
    largest = float(np.finfo(np.float32).max)
    if number < -largest or not number <= largest:
        raise ValueError("scale must be finite as a float32")
    return float(number)
