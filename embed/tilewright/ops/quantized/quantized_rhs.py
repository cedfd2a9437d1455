"""`quantize_rhs`, and the object that it and `import_rhs` return."""

import functools
import operator
import sys
from typing import Any, Self

import numpy as np

from tilewright.library import Element, library_for
from tilewright.machine.cores import host_core
from tilewright.machine.target import Target
from tilewright.ops import tuning
from tilewright.ops.weights import Form, Weights
from tilewright.runtime import arrays, dtypes, native
from tilewright.runtime.native import Array
from tilewright.stored_names import stored

from . import codec
from .formats import Format, checked_block, formats, look_up_format
from .planning import QuantizedPlanner

FORMAT_VERSION = 1


def host_formats() -> list[Format]:
    if not (found := formats(library_for(Target.host()))):
        raise ValueError("this library was built without quantised products; build it without types=")
    return list(found.values())


def _quantizing_format(bits: int) -> Format:
    own = [each for each in host_formats() if each.quantize]
    if bits not in (known := [each.bits for each in own]):
        raise ValueError(f"bits must be {' or '.join(map(repr, dict.fromkeys(known)))}, not {bits!r}")
    return own[known.index(bits)]


@functools.cache
def _form(format: Format, activations: str, block: int) -> Form:
    def planner(out: Element, tile: str | None) -> QuantizedPlanner:
        usual = QuantizedPlanner.of(format, activations, Target.host(), out, host_core(), block)
        return tuning.tuned(usual) if tile is None else usual.forced(tile)

    product = format.product(activations)
    lhs = dtypes.dtype_of(product.sum)
    return Form(product, planner, lhs, f"quantised weights take {lhs}; convert it")


@stored
class QuantizedRhs(Weights):
    """What `quantize_rhs` and `import_rhs` return. It pickles, and its bytes are the same on every CPU."""

    def __init__(
        self, panels: Array, shape: tuple[int, int], format: Format, activations: str, block: int
    ) -> None:
        super().__init__(shape, _form(format, activations, block), panels, panels.shape[1])
        self._format, self._activations, self._block = format, activations, block

    @classmethod
    def from_panels(
        cls, data: Array, shape: tuple[int, int], format_name: str, activations: str, block: int
    ) -> Self:
        """From the flat bytes of stored weights, which are copied only if they start off a cache line."""
        format = look_up_format(format_name, library_for(Target.host()))
        (k, n), block = map(operator.index, shape), checked_block(block, format.group)
        layout = codec.panels_shape((k, n), format, block)
        fits = data.size == layout[0] * layout[1] and format.block in (0, block)
        if not fits or min(k, n, *layout) < 0 or max(k, n) > sys.maxsize:
            raise ValueError(f"these quantised weights are damaged: {data.size} bytes for a shape of {k, n}")
        panels = native.aligned_copy(data) if data.ctypes.data % native.ALIGNMENT else data
        return cls(panels.reshape(layout), (k, n), format, activations, block)

    @property
    def format(self) -> str:
        return self._format.name

    @property
    def bits(self) -> int:
        return self._format.bits

    @property
    def block(self) -> int:
        return self._block

    @property
    def activations(self) -> str:
        return self._activations

    @property
    def nbytes(self) -> int:
        return self._panels.nbytes

    def dequantize(self) -> Array:
        """The K×N matrix that products use, exactly."""
        return codec.decode(self._panels, self.shape, self._format, self._block)

    def tobytes(self) -> bytes:
        """The weights as the C entry points take them."""
        return self._panels.tobytes()

    def _kind(self) -> dict[str, Any]:
        """Those that `quantize_rhs` writes go by their bits."""
        name = {"bits": self.bits} if self._format.quantize else {"format": self.format}
        return {**name, "block": self.block, "activations": self.activations}

    def __repr__(self) -> str:
        kind = ", ".join(f"{key}={value!r}" for key, value in self._kind().items())
        return f"<quantized rhs {self.shape[0]}x{self.shape[1]}: {kind}>"

    def __getstate__(self) -> dict[str, Any]:
        panels = {"layout": self._panels.shape, "panels": self.tobytes()}
        return {"version": FORMAT_VERSION, "shape": self.shape, **self._kind(), **panels}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != FORMAT_VERSION:
            raise ValueError(
                f"these quantised weights have format version {state['version']}; "
                "upgrade Tilewright to read them"
            )
        name = state.get("format") or _quantizing_format(state["bits"]).name
        data = np.frombuffer(state["panels"], np.uint8)
        loaded = self.from_panels(data, state["shape"], name, state["activations"], state["block"])
        if loaded._panels.shape != state["layout"]:
            raise ValueError(f"these quantised weights are damaged: their panels are {state['layout']}")
        vars(self).update(vars(loaded))

    _values = dequantize


def quantize_rhs(b: Any, *, bits: int = 4, block: int = 32, activations: str = "f32") -> QuantizedRhs:
    """Quantise the K×N matrix `b`, to pass as `b` to `matmul` with a float32 `a`.

    Each `block` weights down a column share a scale, and each weight keeps `bits` bits: 4 or 8.
    With `activations="s8"`, a product rounds `a` to 8 bits as it goes, and multiplies integers.
    """
    format = _quantizing_format(bits)
    format.product(activations)
    block, matrix = checked_block(block, format.group), arrays.as_array("b", b)
    if matrix.ndim != 2:
        raise ValueError(f"b has shape {matrix.shape}; only a matrix can be quantised")
    if not dtypes.is_real(matrix.dtype):
        raise TypeError(f"b is {matrix.dtype}; only real numbers can be quantised")
    k, n = matrix.shape
    return QuantizedRhs(codec.encode(matrix, format, block), (k, n), format, activations, block)
