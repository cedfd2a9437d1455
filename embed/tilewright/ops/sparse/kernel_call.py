"""Loads a kernel into this process, and runs it over the leading axes of NumPy arrays."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewright.compiler import jit
from tilewright.machine.cores import host_core
from tilewright.machine.target import Target
from tilewright.runtime import blas_threads, native
from tilewright.runtime.arrays import as_array, as_view, broadcast_shape, filled, overlaps_itself
from tilewright.runtime.native import Array, Struct
from tilewright.support.errors import InputError

from .product import SparseProduct

_KERNEL = "kernel"


class Caller:
    def __init__(
        self,
        identity: str,
        source: Callable[[str], str],
        product: SparseProduct,
        vector_operations: int,
        x_shape: tuple[int, ...],
        y_shape: tuple[int, ...],
    ) -> None:
        """`source(name)` gives the kernel's module, and is called only if `identity` is not in the cache."""
        self._x_shape, self._y_shape, self._nnz = x_shape, y_shape, len(product.values)
        self._dtype = product.values.dtype
        columns, rows = product.outer * product.runs, max(1, len(product.rows))
        writes_all = not product.accumulate and columns * len(product.rows) == prod(y_shape)
        code = jit.Code(jit.compiled(identity, lambda: source(_KERNEL), Target.host()), [_KERNEL])
        core = host_core().values
        members = {
            "code": code,
            "function": code[_KERNEL],
            "dtype": self._dtype,
            **dict(zip(("x.first", "x.middle", "x.runs"), x_shape, strict=True)),
            **dict(zip(("y.first", "y.middle", "y.runs"), y_shape, strict=True)),
            "value_count": self._nnz,
            "slices": product.slices,
            "accumulates": product.accumulate,
            "writes_all": writes_all,
            "m": rows,
            "n": columns,
            "k": product.entries // rows,
            "cycles": max(int(vector_operations / core["pipes"]), 1),
            "thread_cycles": int(core["thread_cycles"]),
        }
        self._run = native.builtin(
            "tw_sparse_call", Struct.of("sparse_record", members | blas_threads.defaults())
        )

    def __call__(self, x: ArrayLike, out: Any, values: ArrayLike | None) -> Any:
        result = self._run(x, out, values, False)
        return self._convert_and_run(x, out, values) if result is None else result

    def _convert_and_run(self, given_x: ArrayLike, given_out: Any, given_values: ArrayLike | None) -> Any:
        out = None if given_out is None else as_view("out", given_out)
        x = self._input("x", given_x, self._x_shape, exact=not isinstance(given_x, list | tuple))
        leading, values = x.shape[:-3], None
        if given_values is not None:
            values = self._input("values", given_values, (self._nnz,), exact=False)
            try:
                leading = broadcast_shape(leading, values.shape[:-1])
            except ValueError:
                raise InputError(
                    f"the leading axes of values {values.shape} do not fit x {x.shape}"
                ) from None
            values = self._spread("values", values, leading, 1)
        shape = (*leading, *self._y_shape)
        if out is not None:
            self._check_output(out, shape)
        x = self._spread("x", x, leading, 3)
        if (result := self._run(x, out, values, False)) is not None:
            return result if out is None else given_out
        # A stand-in starts with what the kernel adds to, or leaves as it is.
        y = filled(native.aligned_empty(shape, self._dtype), 0 if out is None else out)
        result = self._run(x, y, values, True)
        assert result is y
        if out is not None:
            out[...] = y
        return y if out is None else given_out

    def _input(self, name: str, given: ArrayLike, shape: tuple[int, ...], exact: bool) -> Array:
        array = as_array(name, given)
        if not np.can_cast(array.dtype, self._dtype, "safe" if exact else "same_kind"):
            raise TypeError(f"{name} is {array.dtype}, and this kernel takes {self._dtype}")
        if array.shape[-len(shape) :] != shape:
            raise InputError(
                f"{name} must have the shape (..., {', '.join(map(str, shape))}), not {array.shape}"
            )
        return array

    def _check_output(self, out: Array, shape: tuple[int, ...]) -> None:
        if out.dtype.name != self._dtype.name:
            raise TypeError(f"out must be an array of {self._dtype}, not {out.dtype}")
        if out.shape != shape:
            raise InputError(f"out must have the shape {shape}, not {out.shape}")
        if not out.flags.writeable:
            raise InputError("out is read-only")
        if out.size and overlaps_itself(out):
            raise InputError("out has elements that share memory")

    def _spread(self, name: str, array: Array, leading: tuple[int, ...], axes: int) -> Array:
        """An input that the kernel can read: contiguous, with one element for all tensors or one for each."""
        own, each = array.shape[:-axes], array.shape[-axes:]
        if prod(own) != 1 and own != leading:
            array = np.broadcast_to(array, (*leading, *each))
        if array.dtype == self._dtype and array.flags.c_contiguous and array.flags.aligned:
            return array
        try:
            with np.errstate(over="raise", under="ignore", invalid="ignore"):
                return filled(native.aligned_empty(array.shape, self._dtype), array)
        except FloatingPointError:
            raise InputError(f"{name} holds a number that is too large for {self._dtype}") from None
