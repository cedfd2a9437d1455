"""The alternatives that `tilewright tune` tries for a product with quantised weights."""

from collections.abc import Iterator

import numpy as np

from tilewright.machine.cores import Core
from tilewright.machine.target import Target
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.planner import Choice
from tilewright.ops.search import Search
from tilewright.runtime import native
from tilewright.runtime.native import Array

from . import codec
from .formats import Format
from .planning import QuantizedPlanner
from .quantized_rhs import QuantizedRhs

_DEPTHS = (256, 512, 1024, 2048, 4096)
# A tile that is not the tallest decodes the weights again for each of its heights of rows.
_MOST_DECODINGS = 4
# Any float that is made of such bytes is normal, so no product takes a slow path for overflow or subnormals.
_BYTES = range(0x38, 0x40)


class QuantizedSearch(Search):
    planner: QuantizedPlanner

    def __init__(self, sizes: Sizes, format: Format, activations: str, core: Core, seconds: float) -> None:
        planner = QuantizedPlanner.of(format, activations, Target.host(), core=core, block=format.group)
        super().__init__(planner, sizes, (Layout.ROWS, Layout.PANELS), seconds)

    def _make_operands(self) -> tuple[Array, QuantizedRhs, Array]:
        (m, n, k, _), planner, random = self._sizes, self.planner, np.random.default_rng(0)
        panels, size = codec.panels_shape((k, n), planner.format, planner.block)
        data = random.integers(_BYTES.start, _BYTES.stop, panels * size, np.uint8)
        b = QuantizedRhs.from_panels(
            data, (k, n), planner.format.name, planner.product.lhs.name, planner.block
        )
        a = native.aligned_copy(random.standard_normal((m, k), np.float32))
        return a, b, native.aligned_empty((m, n), a.dtype)

    def _kernels_and_strategies(self) -> Iterator[Choice]:
        usual, tallest = self.plan(self.planner).choice, self.planner.kernels[-1].shape[0]
        for kernel in self.planner.kernels:
            if kernel.shape[0] == tallest or self._sizes.m <= _MOST_DECODINGS * kernel.shape[0]:
                # The strategy follows from the tile.
                yield Choice(kernel, usual.strategy)

    def _blockings(self, choice: Choice) -> Iterator[Choice]:
        return (choice._replace(kc=kc) for kc in _DEPTHS if kc <= self._sizes.k)
