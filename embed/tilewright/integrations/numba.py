"""Matmuls inside `numba.njit` code. The tile is linked as bitcode, and small ones are inlined.

The checks are in the library and not in Numba functions, with one branch each: only then does Numba drop the
reference counting around a call, which costs more than a small product.
"""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import llvmlite.binding as binding
import llvmlite.ir as ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from tilewright.library import Product, library_for
from tilewright.machine.target import Target
from tilewright.ops.dense.emitter import BAD_SIZE, NO_SCRATCH, NOT_IN_PLACE
from tilewright.runtime import dtypes

from . import inlinable

# M, N and K, or None for those that are known only at run time.
_Sizes = tuple[int | None, ...]


def _target(codegen: Any) -> Target:
    """The host, unless Numba was told to compile for less."""
    _, cpu, features = codegen.magic_tuple()
    host = Target.host()
    edits = [edit for edit in features.split(",") if edit[1:] in host._facts["cpu_data"]]
    # Sorting puts removals last, and they take their dependants with them.
    theirs = Target(host.arch, cpu=cpu, features=sorted(edits))
    return theirs if host.cpu_data & ~theirs.cpu_data else host


def _product(a: Any, b: Any, out: Any) -> Product:
    for name, kind in {"a": a, "b": b, "out": out}.items():
        if not isinstance(kind, types.Array) or kind.ndim != 2 or not kind.aligned:
            raise TypingError(f"{name} must be an aligned matrix, not {kind}")
    try:
        product = dtypes.product_for(as_dtype(a.dtype), as_dtype(b.dtype), library_for(Target.host()))
    except TypeError as error:
        raise TypingError(str(error)) from None
    if as_dtype(out.dtype) != dtypes.dtype_of(product.sum) or not out.mutable:
        raise TypingError(f"out must be a writable matrix of {product.sum.numpy}, not {out}")
    return product


def _call_tile(
    context: Any, builder: ir.IRBuilder, kernel: inlinable.Inlinable, values: list[ir.Value]
) -> Any:
    module = binding.parse_assembly(kernel.llvm_ir)
    # Its caller is linked later, and until then a function that nothing calls would be dropped.
    module.get_function(kernel.symbol).linkage = "weak_odr"
    context.active_code_library.add_llvm_module(module)
    form = ir.FunctionType(cgutils.int32_t, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, form, kernel.symbol), values)


def _reporter(context: Any, module: ir.Module, kind: type[Exception], message: str) -> ir.Function:
    """A function that prints the error on a thread of Numba's own, where Numba would drop it unseen."""
    name = "tilewright_report_" + re.sub(r"\W+", "_", message)
    if name in module.globals:
        return module.globals[name]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), []), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    python = context.get_python_api(builder)
    state_of_thread = cgutils.get_or_insert_function(
        module, ir.FunctionType(cgutils.voidptr_t, []), "PyGILState_GetThisThreadState"
    )
    with builder.if_then(cgutils.is_null(builder, builder.call(state_of_thread, []))):
        gil = python.gil_ensure()
        python.err_set_string(
            f"PyExc_{kind.__name__}", f"{message}; this thread's share of the loop is not done"
        )
        python.err_write_unraisable(python.get_null_object())
        python.gil_release(gil)
    builder.ret_void()
    return function


def _raise(context: Any, builder: ir.IRBuilder, kind: type[Exception], message: str) -> None:
    builder.call(_reporter(context, builder.module, kind, message), [])
    context.call_conv.return_user_exc(builder, kind, (message,))


def _call_out_of_line(
    context: Any, builder: ir.IRBuilder, function: Callable[..., None], signature: Any, values: Any
) -> None:
    compiled = context.compile_subroutine(builder, function, signature, caching=False)
    callee = context.declare_function(builder.module, compiled.fndesc)
    status, _ = context.call_conv.call_function(
        builder, callee, types.none, signature.args, values, attrs=("noinline",)
    )
    # Raised afresh, because Numba keeps the reference counts around an error that is passed on.
    with cgutils.if_unlikely(builder, status.is_error):
        _raise(context, builder, MemoryError, "no memory to copy the matrices")


def _multiplier(sizes: _Sizes, accumulate: bool, otherwise: Callable[..., None] | None) -> Any:
    """`otherwise` takes the matrices that overlap or have no contiguous rows. With None, there are none."""
    names = (name if size is None else size for name, size in zip("mnk", sizes, strict=True))
    mismatch = "the shapes must be a[{0}, {2}], b[{2}, {1}] and out[{0}, {1}]".format(*names)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        arguments = []
        _, n, k = sizes
        for kind, value, known in zip(signature.args, values, (k, n, n), strict=True):
            array = context.make_array(kind)(context, builder, value)
            rows, columns, *strides = (
                x for part in (array.shape, array.strides) for x in cgutils.unpack_tuple(builder, part)
            )
            if kind.layout == "C":
                # Restated, so that they fold.
                item = rows.type(kind.dtype.bitwidth // 8)
                strides = [builder.mul(columns if known is None else rows.type(known), item), item]
            arguments += [array.data, rows, columns, *strides]

        kernel = inlinable.strided_matmul(
            _product(*signature.args), sizes, accumulate, _target(context.codegen())
        )
        status = _call_tile(context, builder, kernel, arguments)
        has_status = functools.partial(builder.icmp_signed, "==", status)
        with cgutils.if_unlikely(builder, has_status(status.type(BAD_SIZE))):
            _raise(context, builder, ValueError, mismatch)
        with cgutils.if_unlikely(builder, has_status(status.type(NO_SCRATCH))):
            _raise(context, builder, MemoryError, "no memory to pack the matrices")
        if otherwise:
            with cgutils.if_unlikely(builder, has_status(status.type(NOT_IN_PLACE))):
                _call_out_of_line(context, builder, otherwise, signature, values)
        return context.get_dummy_value()

    def matmul(_typing_context: Any, a: Any, b: Any, out: Any) -> Any:
        _product(a, b, out)
        return types.none(a, b, out), generate

    return intrinsic(matmul)


def small_matmul(
    m: int | None = None, n: int | None = None, k: int | None = None, *, accumulate: bool = False
) -> Any:
    """`f(a, b, out)` for njit code, which sets `out[m, n]` to `a[m, k] @ b[k, n]`, or adds that to it.

    The sizes that are given are compiled in. The types are those of the arrays at each call.
    """
    sizes = tuple(None if size is None else operator.index(size) for size in (m, n, k))
    if any(size is not None and not 0 <= size < 1 << 31 for size in sizes):
        raise ValueError(f"m, n and k must be None, or from 0 to 2³¹ - 1, not {sizes}")
    multiply_copies = _multiplier(sizes, bool(accumulate), None)

    def through_copies(a: Any, b: Any, out: Any) -> None:
        result = out.copy()
        multiply_copies(a.copy(), b.copy(), result)
        for row in range(out.shape[0]):
            for column in range(out.shape[1]):
                out[row, column] = result[row, column]

    return _multiplier(sizes, bool(accumulate), through_copies)


matmul = small_matmul()
