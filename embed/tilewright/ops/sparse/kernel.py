"""`sparse_kernel`: checks what is asked for, and gives the kernel in each of its forms."""

import functools
import operator
import re
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike, DTypeLike

from tilewright.compiler.linker import Linked
from tilewright.machine.target import Target
from tilewright.runtime.arrays import as_array
from tilewright.runtime.dtypes import named
from tilewright.stored_names import stored
from tilewright.support import lazy
from tilewright.support.errors import InputError

from . import schedule
from .kernel_call import Caller
from .limits import MAX_ENTRIES
from .matrices import canonical, is_out_of_order
from .product import Rows, SparseProduct, Strides
from .vectors import best_unit

SIDES = ("left", "right")
METHODS = ("auto", "sparse", "dense")
DTYPES = ("float32", "float64")


class SparseKernel:
    """A product specialised to one matrix. It is compiled when it is first called, linked or printed."""

    def __init__(self, given: Any, options: dict[str, Any]) -> None:
        matrix = canonical(given)
        self._is_out_of_order, self._options = is_out_of_order(given), options
        self._matrix = given.copy() if self._is_out_of_order else matrix
        self.name: str = options["name"]
        self.dtype: np.dtype[np.floating] = np.dtype(options["dtype"])
        self.nnz: int = matrix.nnz
        self.target: Target = options["target"] or Target.host()
        side = options["side"]
        outputs, inputs = matrix.shape if side == "left" else matrix.shape[::-1]
        self.x_shape, x = self._tensor("x_stride", inputs)
        self.y_shape, y = self._tensor("y_stride", outputs)
        with np.errstate(over="ignore"):
            values = matrix.data.astype(self.dtype)
        if (lost := matrix.data[np.isinf(values) & np.isfinite(matrix.data)]).size:
            raise InputError(f"the matrix holds {lost[0]}, which is too large for {self.dtype}")
        accumulate, baked = bool(options["accumulate"]), not options["runtime_values"]
        rows = _rows(matrix, side, range(0 if accumulate else outputs))
        unit = best_unit(self.target, self.dtype)
        shared = {key: options[key] for key in ("outer", "runs", "method", "regroup")}
        self._product = SparseProduct(rows, values, baked, accumulate, x=x, y=y, unit=unit, **shared)
        if options["method"] == "dense" and self._product.dense_entries > MAX_ENTRIES:
            raise InputError(
                f"the dense method would store {self._product.dense_entries} entries, past the limit of "
                f"{MAX_ENTRIES}; use the sparse method, or a matmul"
            )
        self._callers: dict[bool, Caller] = {}
        self.isa = unit.isa
        self.method = schedule.choose_method(self._product)

    def _tensor(self, keyword: str, modes: int) -> tuple[tuple[int, int, int], Strides]:
        side, outer, runs, stride = (self._options[key] for key in ("side", "outer", "runs", keyword))
        first, used = (modes, outer) if side == "left" else (outer, modes)
        middle = used if stride is None else _at_least(keyword, stride, used)
        if max(first, 1) * max(middle, 1) * runs * self.dtype.itemsize >> (self.target.pointer_bits - 1):
            raise InputError(f"a tensor of {first} x {middle} x {runs} is too large for {self.target.arch}")
        steps = (middle * runs, runs)
        return (first, middle, runs), Strides(*(steps if side == "left" else steps[::-1]))

    def __repr__(self) -> str:
        shapes = f"{self.dtype} {self.x_shape} -> {self.y_shape}"
        return f"<SparseKernel {self.name}: {shapes}, {self.nnz} entries, {self.method}, {self.isa}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the arguments are stored, so any later version and any other CPU can load them."""
        return functools.partial(sparse_kernel, **self._options), (self._matrix,)

    def __call__(self, x: ArrayLike, *, out: Any = None, values: ArrayLike | None = None) -> Any:
        """The product of each tensor in `x`. `values[..., nnz]` replaces the matrix's stored entries."""
        if values is not None and self._is_out_of_order:
            self._check_order(values)
        if values is None and not self._product.baked:
            values = self._product.values
        return self._caller(baked=values is None)(x, out, values)

    def _check_order(self, values: ArrayLike) -> None:
        """Refuses values that could be the matrix's `data`, as nothing tells which order they are in."""
        has_duplicates = self._matrix.nnz > self.nnz
        # In these two formats, summing the duplicates leaves `data` in CSR order.
        is_summed_to_csr = has_duplicates and self._matrix.format in ("csr", "coo")
        if not (is_summed_to_csr and as_array("values", values).shape[-1:] == (self.nnz,)):
            cause = "has duplicate entries" if has_duplicates else "is not stored by row, then by column"
            raise InputError(
                f"values must be in CSR order, and this kernel's matrix {cause}; make the kernel from "
                "M = matrix.tocsr() after M.sum_duplicates(), and give values in the order of M.data"
            )

    @property
    def bitcode(self) -> bytes:
        """A module that defines `void name(x, y)`, or `void name(x, y, values)`, and needs nothing else."""
        return self._linked.bitcode

    @property
    def assembly(self) -> str:
        return self._linked.assembly

    @lazy.attribute
    def _linked(self) -> Linked:
        return Linked(schedule.function(self.name, self._product), self.target)

    def _caller(self, baked: bool) -> Caller:
        if baked not in self._callers:
            if lacking := self.target._lacking_here():
                raise InputError(f"the kernel is for {self.target.cpu}, and this machine lacks {lacking}")
            product = replace(self._product, baked=baked)
            product = replace(product, slices=schedule.slices(product))
            source = functools.partial(schedule.function, product=product)
            operations, identity = schedule.work(product) // product.unit.lanes, f"sparse {product.digest()}"
            self._callers[baked] = Caller(identity, source, product, operations, self.x_shape, self.y_shape)
        return self._callers[baked]


@stored
def sparse_kernel(
    matrix: Any,
    *,
    side: str = "right",
    runs: int = 16,
    outer: int = 9,
    dtype: DTypeLike = "float32",
    accumulate: bool = False,
    runtime_values: bool = False,
    x_stride: int | None = None,
    y_stride: int | None = None,
    method: str = "auto",
    regroup: bool = False,
    name: str = "sparse_kernel",
    target: Target | None = None,
) -> SparseKernel:
    """A kernel that multiplies dense tensors by `matrix`: a SciPy matrix, an array or a Matrix Market path.

    On the right, x[..., outer, K, runs] becomes y[..., outer, N, runs]. On the left, x[..., K, outer, runs]
    becomes y[..., M, outer, runs]. `x_stride` and `y_stride` give a tensor's middle axis a greater length,
    of which only the start is used. `regroup` lets v*a + v*b become v*(a + b) even if |v| < 1, where a + b
    can overflow although the product is finite.
    """
    options = dict(locals())  # every argument, by its name
    _check_choice("side", side, SIDES)
    _check_choice("method", method, METHODS)
    _check_choice("dtype", named(dtype).name, DTYPES)
    if not re.fullmatch(r"(?!tw_)[A-Za-z_][A-Za-z0-9_]{0,199}", name):
        raise InputError(f"name must be a C identifier that does not start with tw_, not {name[:60]!r}")
    if not isinstance(target, Target | None):
        raise TypeError(f"target must be a Target, not {type(target).__name__}")
    options |= {"runs": _at_least("runs", runs, 1), "outer": _at_least("outer", outer, 1)}
    return SparseKernel(options.pop("matrix"), options | {"dtype": named(dtype).name})


def _rows(matrix: scipy.sparse.csr_array, side: str, always_written: range) -> Rows:
    entries = matrix.tocoo()
    outputs, inputs = entries.coords if side == "left" else entries.coords[::-1]
    rows: Rows = {output: {} for output in always_written}
    for index, (output, column) in enumerate(zip(outputs.tolist(), inputs.tolist(), strict=True)):
        rows.setdefault(output, {})[column] = index
    return dict(sorted(rows.items()))


def _check_choice(keyword: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{keyword} must be {' or '.join(choices)}, not {value!r}")


def _at_least(keyword: str, value: int, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{keyword} must be an integer, not {type(value).__name__}") from None
    if number < least:
        raise InputError(f"{keyword} must be at least {least}, not {number}")
    return number
