"""The stages that run on tiles. Any other stage is a plain node, whose loops are written out."""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.aot.graph import indices
from tilewright.aot.graph.indices import Shape
from tilewright.aot.graph.tensors import Buffer, Node
from tilewright.aot.graph.terms import Expr, Term, variable
from tilewright.library import Element, Product


def type_of_element(element: Element) -> str:
    return element.name if element.kind == "float" else f"i{element.bits}"


class Strided(NamedTuple):
    """An operand. Its numbers count elements."""

    buffer: Buffer
    start: Term
    strides: Shape
    # Its buffer is then a constant of its own, with just these axes, so its code may choose the layout.
    is_weights: bool = False


@dataclass(eq=False, kw_only=True)
class Tiled(Node):
    """Its one start is the epilogue, in terms of `sums`. `out` has its elements in order, in any shape."""

    # The batch, the rows and the columns.
    extents: Shape
    product: Product
    lhs: Strided
    rhs: Strided

    @property
    def loops(self) -> tuple[Term, ...]:
        return indices.loops_over(self.extents)

    @property
    def sums(self) -> Expr:
        return sums_of(self.product)

    @property
    def inputs(self) -> list[Buffer]:
        return [*dict.fromkeys([self.lhs.buffer, self.rhs.buffer, *super().inputs])]


def sums_of(product: Product) -> Expr:
    return variable("sums", type_of_element(product.sum))


@dataclass(eq=False, kw_only=True)
class Matmul(Tiled):
    """lhs is [batch][M][K], and rhs is [batch][K][N]. `depth` is K."""


class Axis(NamedTuple):
    """As in tw_conv_axis."""

    inputs: Term = 1
    outputs: Term = 1
    taps: Term = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0


@dataclass(eq=False, kw_only=True)
class Convolution(Tiled):
    """lhs is [image][y][x][channel], and rhs is [y][x][channel in its group][filter]. A row is a pixel."""

    y: Axis
    x: Axis
    groups: Term
    # In each group.
    channels: Term
    filters: Term
    padding_value: int = 0
