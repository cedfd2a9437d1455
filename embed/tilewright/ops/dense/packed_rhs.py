"""Weights that are packed once, into the panels that a kernel reads."""

import functools
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from tilewright.library import Element, Product, library_for
from tilewright.machine.cores import host_core
from tilewright.machine.target import Target
from tilewright.ops import forcing, native_matmul, tuning
from tilewright.ops.operation import Layout
from tilewright.ops.planner import Kernel, Planner
from tilewright.ops.weights import Form, Weights
from tilewright.runtime import arrays, dtypes, native
from tilewright.runtime.native import Array
from tilewright.stored_names import stored

from .planning import DensePlanner, layout_for

FORMAT_VERSION = 1


def panels_of(matrix: Array, n0: int, k0: int, dtype: np.dtype[Any]) -> Array:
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
def _form(product: Product, target: Target, owner: Kernel | None, forced: Kernel | None) -> Form:
    """With no kernel to own panels, the weights are a plain matrix."""

    def planner(out: Element, tile: str | None) -> Planner:
        whole = tuning.tuned(_planner(product, target, out))
        usual = whole.only(forced) if forced else whole.for_panels_of(owner) if owner else whole
        if tile is None:
            return usual
        return usual.forced_on_panels_of(owner, tile) if owner else whole.forced(tile)

    lhs = dtypes.dtype_of(product.lhs)
    return Form(product, planner, lhs, f"b was packed with lhs_dtype={lhs}", has_panels=bool(owner))


class _Arrangement(NamedTuple):
    """How this CPU wants a matrix to lie."""

    product: Product
    # The kernel whose panels it is in. With none, it is a plain matrix.
    owner: Kernel | None
    layout: Layout
    n0: int
    k0: int
    dtype: np.dtype[Any]
    # The kernel that the caller asked for.
    forced: Kernel | None

    @classmethod
    def of(
        cls, shape: tuple[int, int], dtype: np.dtype[Any], lhs_dtype: np.dtype[Any], tile: str | None = None
    ) -> Self:
        (k, n), target = shape, Target.host()
        product = dtypes.product_for(lhs_dtype, dtype, library_for(target))
        planner = _planner(product, target, product.sum)
        forced = None if tile is None else planner.kernel_named(tile)
        layout = layout_for(forced) if forced else planner.layout_for_weights(n, k, native_matmul.plan)
        if layout == Layout.PANELS:
            owner = forced or planner.kernel_for_weights(n, native_matmul.plan)
            return cls(product, owner, layout, *owner.shape[1:], dtypes.dtype_of(owner.rhs), forced)
        # Columns are panels that are one wide, and rows are one panel.
        return cls(product, None, layout, max(n, 1) if layout == Layout.ROWS else 1, 1, dtype, forced)


@stored
class PackedRhs(Weights):
    """What `pack_rhs` returns. It pickles, and is packed anew for the CPU that loads it."""

    def __init__(self, matrix: Array, lhs_dtype: np.dtype[Any], tile: str | None = None) -> None:
        wanted = _Arrangement.of(matrix.shape, matrix.dtype, lhs_dtype, tile)
        self._take(panels_of(matrix, wanted.n0, wanted.k0, wanted.dtype), matrix.shape, wanted)

    def _take(self, panels: Array, shape: tuple[int, int], arrangement: _Arrangement) -> None:
        (k, n), (product, owner, layout, *_), size = shape, arrangement, panels.itemsize
        self.dtype, self.lhs_dtype = dtypes.dtype_of(product.rhs), dtypes.dtype_of(product.lhs)
        if owner:
            _, steps, _, k0 = panels.shape
            self._purpose, strides = f"for {owner.tile.name}", [steps * k0 * size]
        else:
            self._purpose = layout.value
            strides = [size, n * size] if layout == Layout.ROWS else [k * size, size]
        super().__init__((k, n), _form(product, Target.host(), owner, arrangement.forced), panels, *strides)

    def _description(self) -> dict[str, Any]:
        """What `_from_panels` needs beside the bytes."""
        types = {"dtype": self.dtype.name, "lhs_dtype": self.lhs_dtype.name}
        return {"shape": self.shape, **types, "layout": (self._panels.dtype.name, *self._panels.shape)}

    @classmethod
    def _from_panels(
        cls, data: Array, shape: tuple[int, int], dtype: str, lhs_dtype: str, layout: tuple[Any, ...]
    ) -> Self:
        """From the bytes of panels for any CPU. If they suit this one, they are not copied."""
        (k, n), (held, across, steps, n0, k0), elements = shape, layout, library_for(Target.host()).elements
        known = {element.numpy: element for element in elements.values()}
        if unknown := {dtype, lhs_dtype, held} - known.keys():
            raise ValueError(f"this library has no type {min(unknown)!r}")
        # A `specs=` folder may have its own name for a type of the tree's.
        wider = {name for element in elements.values() if element.numpy == dtype for name in element.exact}
        if held != dtype and known[held].name not in wider:
            raise ValueError(f"panels of {held} cannot hold {dtype}")
        if min(n0, k0) < 1 or (across, steps) != (-(-n // n0), -(-k // k0)):
            raise ValueError(f"panels of shape {across, steps, n0, k0} cannot hold a {k}x{n} matrix")
        if data.size != (size := across * steps * n0 * k0 * dtypes.named(held).itemsize):
            raise ValueError(f"panels of shape {across, steps, n0, k0} take {size} bytes, not {data.size}")
        panels = data.view(held).reshape(across, steps, n0, k0)
        wanted = _Arrangement.of(shape, dtypes.named(dtype), dtypes.named(lhs_dtype))
        if (n0, k0, panels.dtype) != (wanted.n0, wanted.k0, wanted.dtype):
            panels = panels_of(
                _matrix(panels, shape, dtypes.named(dtype)), wanted.n0, wanted.k0, wanted.dtype
            )
        elif panels.ctypes.data % native.ALIGNMENT:
            panels = native.aligned_copy(panels)
        weights = cls.__new__(cls)
        weights._take(panels, shape, wanted)
        return weights

    def unpack(self) -> Array:
        """A copy of the matrix that was packed."""
        return _matrix(self._panels, self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"<packed rhs {self.shape[0]}x{self.shape[1]} {self.dtype}, {self._purpose}>"

    def __getstate__(self) -> dict[str, Any]:
        panels = arrays.little_endian_bytes(self._panels)
        return {"version": FORMAT_VERSION, **self._description(), "panels": panels}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != FORMAT_VERSION:
            raise ValueError(f"packed weights of format version {state['version']} need a later Tilewright")
        data = arrays.from_little_endian_bytes(state["panels"], dtypes.named(state["layout"][0]))
        described = (state[key] for key in ("shape", "dtype", "lhs_dtype", "layout"))
        vars(self).update(vars(self._from_panels(data.view(np.uint8), *described)))

    _values = unpack


def pack_rhs(b: Any, *, lhs_dtype: DTypeLike | None = None, tile: forcing.Wanted | None = None) -> PackedRhs:
    """Pack a copy of the matrix `b`, to pass as `b` to `matmul` with an `a` of `lhs_dtype`.

    By default `a` has the type of `b`. With `tile`, the copy lies as that tile reads it, and products with it
    take that tile.
    """
    matrix = arrays.as_addressable("b", b)
    if matrix.ndim != 2:
        raise ValueError(f"b has shape {matrix.shape}; only a matrix can be packed")
    lhs = matrix.dtype if lhs_dtype is None else dtypes.named(lhs_dtype).newbyteorder("=")
    return PackedRhs(matrix, lhs, None if tile is None else forcing.as_text(tile))
