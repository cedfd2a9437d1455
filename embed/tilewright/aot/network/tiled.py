"""What the code of every stage on tiles has."""

from collections.abc import Sequence
from typing import Any

from tilewright.aot.graph import indices
from tilewright.aot.graph.terms import Term, bytes_of
from tilewright.ops.planner import Kernel

from .epilogue import Epilogue
from .frame import Frame
from .stages import Strided, Tiled
from .weights import Weights


class TiledCode:
    """Making one writes the body of its frame."""

    scratch = 0

    def __init__(self, frame: Frame, stage: Tiled, weights: Weights) -> None:
        self.frame, self.weights, self.target = frame, weights, frame.module.target
        self.epilogue = Epilogue(stage, frame.module.library)
        self.kernels: Sequence[Kernel] = ()
        # Where the rhs starts among the weights, if it is constant, and whether it is in panels.
        self.offset: int | None = None
        self.is_packed = False

    def _address(self, operand: Strided) -> str:
        start = indices.multiply(operand.start, bytes_of(operand.buffer.type))
        return self.frame.body.offset(self.frame.addresses[operand.buffer], self.frame.word(start))

    def _keep(self, copies: Sequence[Any]) -> list[int]:
        """Stores the rhs, in a copy for each kernel. Gives where each lies from the first."""
        offsets = self.weights.add(*copies)
        self.offset = offsets[0]
        return [each - offsets[0] for each in offsets]


def in_bytes(operand: Strided, extents: Sequence[Term]) -> list[Term]:
    """An axis of one element takes the stride that it would have if it lay around the axes after it."""
    strides: list[Term] = []
    around: Term = bytes_of(operand.buffer.type)
    for stride, extent in reversed([*zip(operand.strides, extents, strict=True)]):
        strides.append(around if extent == 1 else indices.multiply(stride, bytes_of(operand.buffer.type)))
        around = indices.multiply(strides[-1], extent)
    return strides[::-1]
