"""`conv2d`. Native code runs it, and Python only refuses or converts the arguments that it declines."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.ops import widening
from tilewright.ops.call_arguments import check_output, thread_count
from tilewright.ops.epilogue import options
from tilewright.ops.matmul_call import matmul
from tilewright.ops.matmul_rules import Types, result_types
from tilewright.runtime import arrays, dtypes
from tilewright.runtime.native import Array

from .native_call import builtin
from .packed_filter import PackedFilter
from .window import Window, group_count, integer


def conv2d(
    x: Any,
    w: Any,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    padding_value: int = 0,
    bias: Any = None,
    scale: Any = None,
    zero_point: Any = None,
    clamp: Any = None,
    epilogue: Sequence[Any] | None = (),
    out: Any = None,
    out_dtype: DTypeLike | None = None,
    threads: int | None = None,
) -> Any:
    """The convolution of `x[N, H, W, C]` by `w[FH, FW, C / groups, K]`, as `[N, OH, OW, K]`.

    Stride, padding and dilation are a number or a pair; padding may also be
    `((top, bottom), (left, right))`. An `x` of integers is padded with `padding_value`, such as its zero
    point. `w` may come from `pack_filter`. The types and the other options are those of `matmul`, where a
    column is one of the K channels.
    """
    convolve, steps = builtin(), (bias, scale, zero_point, clamp, epilogue)
    result = convolve(
        x, w, stride, padding, dilation, groups, padding_value, out, out_dtype, threads, False, *steps
    )
    if result is not None:
        return result
    view = None if out is None else arrays.as_view("out", out)
    x = arrays.as_addressable("x", x)
    w = w if isinstance(w, PackedFilter) else arrays.as_addressable("w", w)
    window = Window.of(stride, padding, dilation, library_for(Target.host()))
    layer = window, _groups(w, group_count(groups)), _padding_value(x, padding_value)
    result = _convert_and_convolve(
        x, w, *layer, view, out_dtype, thread_count(threads), options.by_name(*steps)
    )
    return result if out is None else out


def _groups(w: Array | PackedFilter, groups: int) -> int:
    if not isinstance(w, PackedFilter):
        return groups
    if groups not in (1, w.groups):
        raise ValueError(f"groups is {groups}, but w was packed with groups={w.groups}")
    return w.groups


def _padding_value(x: Array, value: Any) -> int:
    if x.dtype.kind in "iu":
        return integer(f"the padding_value of {x.dtype}", value, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    if np.ndim(value) or value != 0:
        raise ValueError(f"x is {x.dtype}, and only integers take a padding_value other than 0")
    return 0


def _plain(w: Array | PackedFilter) -> Array:
    return w.unpack() if isinstance(w, PackedFilter) else w


def _may_wrap(
    types: Types, x: Array, w: Array | PackedFilter, padding_value: int, steps: dict[str, Any]
) -> bool:
    """As for the product of the filters, each as a row, by the extremes of the input."""
    depth, product = math.prod(w.shape[:3]), types.product
    if depth <= widening.unchecked_depth(types, has_acc=False):
        return False
    swapped = types._replace(product=replace(product, lhs=product.rhs, rhs=product.lhs))
    extremes = np.array([x.min(initial=padding_value), x.max(initial=padding_value)])
    # The shape alone nearly always settles it, and then a packed filter need not be read.
    largest = np.broadcast_to(np.int32(-product.rhs.largest), (1, depth))
    return widening.may_exceed_range(swapped, largest, extremes, None, steps) and widening.may_wrap(
        swapped, _plain(w).reshape(depth, w.shape[3]).T, extremes, None, steps
    )


def _in_float64(x: Array, w: Array, window: Window, padding_value: int, **given: Any) -> Any:
    """What `conv2d` gives, from float64 copies of `x` and `w`."""
    x, w = widening.as_float64(x), widening.as_float64(w)
    if padding_value:
        # The bias takes what is subtracted from every input. With no images, a call only checks it.
        conv2d(x[:0], w, **window._asdict(), groups=given["groups"], bias=given["bias"])
        bias = 0 if given["bias"] is None else given["bias"].astype(np.float64).reshape(-1)
        x, given["bias"] = x - padding_value, bias + padding_value * w.sum(axis=(0, 1, 2))
    if (given["scale"] is None and not given["epilogue"]) or given["out_dtype"] == np.float64:
        return conv2d(x, w, **window._asdict(), **given)
    # Steps take integer sums as float32, here as the addend of an empty product.
    early = {"groups": given.pop("groups"), "bias": given.pop("bias"), "threads": given["threads"]}
    sums = conv2d(x, w, **window._asdict(), **early, out_dtype=np.float32)
    return matmul(sums[..., :0], np.empty((0, w.shape[3]), np.float32), acc=sums, **given)


def _convert_and_convolve(
    x: Array,
    w: Array | PackedFilter,
    window: Window,
    groups: int,
    padding_value: int,
    out: Array | None,
    out_dtype: DTypeLike | None,
    threads: int | None,
    steps: dict[str, Any],
) -> Any:
    shape = window.result_shape(x.shape, w.shape, groups)
    dtype = None if out_dtype is None else dtypes.named(out_dtype)
    if out is not None:
        check_output(out, shape, dtype)
        dtype = out.dtype
    types = result_types(x.dtype, w.dtype, dtype, options.asked(steps), library_for(Target.host()))
    stored = dtypes.dtype_of(types.epilogue.out)
    dtype = stored if dtype is None else dtype
    operands = (
        None
        if widening.needs_float64(types.epilogue)
        else options.operands(steps, types.epilogue, shape, shape[3])
    )
    if operands is None or _may_wrap(types, x, w, padding_value, operands):
        given = {"groups": groups, "out": out, "out_dtype": dtype, "threads": threads}
        return _in_float64(x, _plain(w), window, padding_value, **given, **options.as_options(steps))

    direct = out if out is not None and arrays.is_addressable(out) else None
    place = direct, stored if direct is None else None
    result = builtin()(
        x, w, *window, groups, padding_value, *place, threads, True, *options.as_options(operands).values()
    )
    assert result is not None
    if out is not None and direct is None:
        out[...] = result
    return result.astype(dtype, copy=False)
