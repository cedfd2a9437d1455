"""`matmul`. Native code runs it, and Python only refuses or converts the arguments that it declines."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import DTypeLike

from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.runtime import arrays, dtypes
from tilewright.runtime.native import Array

from . import forcing, native_matmul, widening
from .call_arguments import check_output, thread_count
from .epilogue import options
from .matmul_rules import result_shape, result_types
from .weights import Weights


def _load_and_multiply(*arguments: object) -> Any:
    global _multiply
    _multiply = native_matmul.builtin()
    return _multiply(*arguments)


_multiply: Callable[..., Any] = _load_and_multiply


def matmul(
    a: Any,
    b: Any,
    *,
    acc: Any = None,
    out: Any = None,
    out_dtype: DTypeLike | None = None,
    bias: Any = None,
    scale: Any = None,
    zero_point: Any = None,
    clamp: Any = None,
    epilogue: Sequence[Any] | None = None,
    threads: int | None = None,
    tile: forcing.Wanted | None = None,
) -> Any:
    """`clamp((a @ b + acc + bias) * scale + zero_point)`, then the steps of `epilogue`, converted once.

    Shapes, batches and strides follow `numpy.matmul`. `bias` and `scale` have one value for each
    column. Sums are float32 for 16-bit floats, and int32, modulo 2³², for integers. The result has
    that type unless `out` or `out_dtype` says otherwise, and the sums are float64 where that promises
    more. `out` may be `acc`, or overlap any input.

    A step is a name such as "gelu", or a tuple of a name and operands that broadcast against the
    result, such as ("add", residual). If steps make floats of integer sums, the result is float32.

    `tile` forces a tile, by its name in `tilewright tiles` or by its shape, such as "6x16x1".
    """
    multiply = _multiply if tile is None else _on_tile(tile)
    result = multiply(a, b, acc, out, out_dtype, threads, False, bias, scale, zero_point, clamp, epilogue)
    if result is not None:
        return result
    view = None if out is None else arrays.as_view("out", out)
    a = arrays.as_addressable("a", a)
    b = b if isinstance(b, Weights) else arrays.as_addressable("b", b)
    steps = options.by_name(bias, scale, zero_point, clamp, epilogue)
    result = _convert_and_multiply(a, b, acc, view, out_dtype, thread_count(threads), steps, tile)
    return result if out is None else out


def _on_tile(tile: forcing.Wanted) -> Callable[..., Any]:
    return native_matmul.builtin_on(forcing.as_text(tile))


def _convert_and_multiply(
    a: Array,
    b: Array | Weights,
    acc: Any,
    out: Array | None,
    out_dtype: DTypeLike | None,
    threads: int | None,
    steps: dict[str, Any],
    tile: forcing.Wanted | None,
) -> Any:
    shape = result_shape(a.shape, b.shape)
    dtype = None if out_dtype is None else dtypes.named(out_dtype)
    if out is not None:
        check_output(out, shape, dtype)
        dtype = out.dtype
    rhs = b._form if isinstance(b, Weights) else b.dtype
    types = result_types(a.dtype, rhs, dtype, options.asked(steps), library_for(Target.host()))
    stored = dtypes.dtype_of(types.epilogue.out)
    dtype = stored if dtype is None else dtype

    def in_float64() -> Any:
        given: dict[str, Any] = options.as_options(steps) | {"threads": threads, "tile": tile}
        try:
            return widening.in_float64(matmul, a, b, acc=acc, out=out, out_dtype=dtype, **given)
        except forcing.UnfitTileError as error:
            raise forcing.UnfitTileError(f"this result is summed in float64, and {error}") from None

    if widening.needs_float64(types.epilogue):
        return in_float64()
    operands = options.operands(steps, types.epilogue, shape, b.shape[-1] if len(b.shape) > 1 else 1)
    addend = None if acc is None else options.addend(acc, types.product.sum, shape)
    if widening.may_wrap(types, a, b, addend, operands):
        return in_float64()

    direct = out if out is not None and arrays.is_addressable(out) else None
    given = options.as_options(operands).values()
    multiply = _multiply if tile is None else _on_tile(tile)
    result = multiply(a, b, addend, direct, stored if direct is None else None, threads, True, *given)
    assert result is not None
    if out is not None and direct is None:
        out[...] = result
    return result.astype(dtype, copy=False)
