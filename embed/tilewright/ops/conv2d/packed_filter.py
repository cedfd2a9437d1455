"""A filter that is packed once, into the panels that a kernel reads."""

import ctypes
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tilewright.library import Product, library_for
from tilewright.machine.cores import host_core
from tilewright.machine.target import Target
from tilewright.ops.planner import Kernel
from tilewright.runtime import arrays, dtypes, native
from tilewright.runtime.native import Array, LazyDict, Struct
from tilewright.stored_names import stored

from .dense_family import DenseFamily
from .window import check_filter, group_count, is_depthwise

FORMAT_VERSION = 1
_SIZES = "rows", "columns", "channels", "filters"


@dataclass(frozen=True, eq=False)
class Form:
    """Filters that are packed alike share their compiled code."""

    product: Product
    kernel: Kernel


_form = functools.cache(Form)


@functools.cache
def _family(product: Product, target: Target) -> DenseFamily:
    return DenseFamily.of(product, target, product.sum, host_core())


def _kernel_for(product: Product, channels: int, filters: int) -> Kernel:
    family = _family(product, Target.host())
    choose = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.c_ssize_t, ctypes.c_ssize_t, ctypes.c_void_p)
    number: int = choose(native.address("tw_conv_kernel"))(channels, filters, family.tiles.native_facts)
    return family.tiles.kernels[number]


def panels_of(w: Array, groups: int, kernel: Kernel) -> Array:
    """[group][filters / N0][row][column][channels / K0][N0][K0], padded with zeros."""
    (rows, columns, channels, filters), (_, n0, k0) = w.shape, kernel.shape
    w = w.reshape(rows, columns, channels, groups, filters // groups)
    if channels % k0 or w.shape[-1] % n0:
        w = np.pad(w, [(0, 0), (0, 0), (0, -channels % k0), (0, 0), (0, -w.shape[-1] % n0)])
    tiled = w.reshape(rows, columns, w.shape[2] // k0, k0, groups, w.shape[-1] // n0, n0)
    return native.aligned_copy(tiled.transpose(4, 5, 0, 1, 2, 6, 3), dtypes.dtype_of(kernel.rhs))


def _packed(w: Array, groups: int, input_dtype: np.dtype[Any]) -> Struct:
    """Its filter_panels. A depthwise filter is read as it is, and panels would be nearly all padding."""
    product = dtypes.product_for(input_dtype, w.dtype, library_for(Target.host()))
    members: dict[str, object] = {**dict(zip(_SIZES, w.shape, strict=True)), "groups": groups}
    if is_depthwise(w.shape, groups):
        return Struct.of("filter_panels", members | {"array": native.aligned_copy(w), "form": None})
    form = _form(product, _kernel_for(product, w.shape[2], w.shape[3] // groups))
    return Struct.of("filter_panels", members | {"array": panels_of(w, groups, form.kernel), "form": form})


def _unpacked(packed: Struct, dtype: np.dtype[Any]) -> Array:
    members: Any = packed.members
    panels: Array = members["array"]
    if members["form"] is None:
        return panels.copy()
    groups, across, rows, columns, steps, n0, k0 = panels.shape
    whole = panels.transpose(2, 3, 4, 6, 0, 1, 5).reshape(rows, columns, steps * k0, groups, across * n0)
    kept = whole[:, :, : members["channels"], :, : members["filters"] // groups].astype(dtype, order="C")
    return kept.reshape([members[name] for name in _SIZES])


@stored
class PackedFilter(arrays.NoArray):
    """What `pack_filter` returns. It pickles, and is packed anew for the CPU that loads it."""

    use = "the w of tw.conv2d"

    def __init__(self, w: Array, groups: int, input_dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype, self.groups, self.input_dtype = w.shape, w.dtype, groups, input_dtype
        first, dtype = _packed(w, groups, input_dtype), w.dtype
        # An input of another type may need another kernel. With `self` in here, there would be a cycle.
        self._native = LazyDict(lambda other: _packed(_unpacked(first, dtype), groups, other))
        self._native[input_dtype] = first

    def unpack(self) -> Array:
        """A copy of the filter that was packed."""
        return _unpacked(self._native[self.input_dtype], self.dtype)

    def __repr__(self) -> str:
        groups = f", in {self.groups} groups" if self.groups > 1 else ""
        form = self._native[self.input_dtype].members["form"]
        purpose = f", for {form.kernel.tile.name}" if form else ""
        return f"<packed filter {'x'.join(map(str, self.shape))} {self.dtype}{groups}{purpose}>"

    def __getstate__(self) -> dict[str, Any]:
        types = {"dtype": self.dtype.name, "input_dtype": self.input_dtype.name}
        described = {"shape": self.shape, "groups": self.groups, **types}
        return {"version": FORMAT_VERSION, **described, "values": arrays.little_endian_bytes(self.unpack())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != FORMAT_VERSION:
            raise ValueError(f"a packed filter of format version {state['version']} needs a later Tilewright")
        w = arrays.from_little_endian_bytes(state["values"], dtypes.named(state["dtype"]))
        loaded = pack_filter(w.reshape(state["shape"]), state["groups"], input_dtype=state["input_dtype"])
        vars(self).update(vars(loaded))


def pack_filter(w: Any, groups: int = 1, *, input_dtype: DTypeLike | None = None) -> PackedFilter:
    """Pack a copy of the filter `w[FH, FW, C / groups, K]`, to pass as `w` to `conv2d`.

    It is packed for an `x` of `input_dtype`, by default that of `w`. The first call with an `x` of another
    type packs a second copy.
    """
    array, groups = arrays.as_addressable("w", w), group_count(groups)
    check_filter(array.shape, groups)
    dtype = array.dtype if input_dtype is None else dtypes.named(input_dtype).newbyteorder("=")
    return PackedFilter(array, groups, dtype)
