"""Weights that are packed once, into the panels that a kernel reads."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tilewright.library import Element, Product, library_for
from tilewright.machine.cores import host_core
from tilewright.machine.target import Target
from tilewright.ops import native_matmul
from tilewright.ops.operation import Layout
from tilewright.ops.planner import Kernel, Planner
from tilewright.ops.weights import Form, Weights
from tilewright.runtime import arrays, dtypes, native
from tilewright.runtime.native import Array
from tilewright.stored_names import stored

from . import tuning
from .planning import DensePlanner

FORMAT_VERSION = 1


def _panels(matrix: Array, n0: int, k0: int, dtype: np.dtype[Any]) -> Array:
    """[N / N0][K / K0][N0][K0], padded with zeros."""
    k, n = matrix.shape
    across, steps = -(-n // n0), -(-k // k0)
    if k % k0 or n % n0:
        whole = np.zeros((steps * k0, across * n0), matrix.dtype)
        whole[:k, :n] = matrix
        matrix = whole
    panels = native.aligned_empty((across, steps, n0, k0), dtype)
    panels[...] = matrix.reshape(steps, k0, across, n0).transpose(2, 0, 3, 1)
    return panels


def _matrix(panels: Array, shape: tuple[int, int], dtype: np.dtype[Any]) -> Array:
    across, steps, n0, k0 = panels.shape
    whole = panels.transpose(1, 3, 0, 2).reshape(steps * k0, across * n0)
    return whole[: shape[0], : shape[1]].astype(dtype)


@functools.cache
def _planner(product: Product, target: Target, out: Element) -> DensePlanner:
    return DensePlanner.of(product, target, out, host_core())


@functools.cache
def _form(product: Product, target: Target, owner: Kernel | None) -> Form:
    """With no kernel to own panels, the weights are a plain matrix."""

    def planner(out: Element) -> Planner:
        whole = tuning.tuned(_planner(product, target, out))
        return whole.for_panels_of(owner) if owner else whole

    lhs = dtypes.dtype_of(product.lhs)
    return Form(product, planner, lhs, f"b was packed with lhs_dtype={lhs}", has_panels=bool(owner))


@stored
class PackedRhs(Weights):
    """What `pack_rhs` returns. It pickles, and is packed anew for the CPU that loads it."""

    def __init__(self, matrix: Array, lhs_dtype: np.dtype[Any]) -> None:
        self.dtype, self.lhs_dtype = matrix.dtype, lhs_dtype
        (k, n), target = matrix.shape, Target.host()
        product = dtypes.product_for(lhs_dtype, matrix.dtype, library_for(target))
        planner = _planner(product, target, product.sum)
        layout = planner.layout_for_weights(n, k, native_matmul.plan)
        if layout == Layout.PANELS:
            owner = planner.kernel_for_weights(n, native_matmul.plan)
            panels = _panels(matrix, *owner.shape[1:], dtypes.dtype_of(owner.rhs))
            _, steps, _, k0 = panels.shape
            self._purpose, strides = f"for {owner.tile.name}", [steps * k0 * panels.itemsize]
        else:
            # Columns are panels that are one wide, and rows are one panel.
            owner, by_rows, size = None, layout == Layout.ROWS, matrix.itemsize
            panels = _panels(matrix, max(n, 1) if by_rows else 1, 1, matrix.dtype)
            self._purpose, strides = layout.value, [size, n * size] if by_rows else [k * size, size]
        super().__init__((k, n), _form(product, target, owner), panels, *strides)

    def unpack(self) -> Array:
        """A copy of the matrix that was packed."""
        return _matrix(self._panels, self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"<packed rhs {self.shape[0]}x{self.shape[1]} {self.dtype}, {self._purpose}>"

    def __getstate__(self) -> dict[str, Any]:
        # Plain values alone, so that no other library's pickle format becomes part of ours.
        little = self._panels.view(f"u{self._panels.itemsize}").astype(
            f"<u{self._panels.itemsize}", copy=False
        )
        return {
            "version": FORMAT_VERSION,
            "shape": self.shape,
            "dtype": self.dtype.name,
            "lhs_dtype": self.lhs_dtype.name,
            "layout": (self._panels.dtype.name, *self._panels.shape),
            "panels": little.tobytes(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != FORMAT_VERSION:
            raise ValueError(f"packed weights of format version {state['version']} need a later Tilewright")
        name, *shape = state["layout"]
        size = dtypes.named(name).itemsize
        panels = np.frombuffer(state["panels"], f"<u{size}").astype(f"u{size}", copy=False).view(name)
        matrix = _matrix(panels.reshape(shape), state["shape"], dtypes.named(state["dtype"]))
        PackedRhs.__init__(self, matrix, dtypes.named(state["lhs_dtype"]))

    _values = unpack


def pack_rhs(b: Any, *, lhs_dtype: DTypeLike | None = None) -> PackedRhs:
    """Pack a copy of the matrix `b`, to pass as `b` to `matmul` with an `a` of `lhs_dtype`.

    By default `a` has the type of `b`.
    """
    matrix = arrays.addressable(arrays.as_array("b", b))
    if matrix.ndim != 2:
        raise ValueError(f"b has shape {matrix.shape}; only a matrix can be packed")
    return PackedRhs(matrix, matrix.dtype if lhs_dtype is None else dtypes.named(lhs_dtype).newbyteorder("="))
