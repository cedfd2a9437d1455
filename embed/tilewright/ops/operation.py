"""What a matmul computes and how its operands lie, apart from its sizes."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.library import Element, Product

from .epilogue.forms import Step


class Layout(enum.Enum):
    ROWS = "row-major"
    COLUMNS = "column-major"
    STRIDED = "strided"
    # A rhs that is already in its kernel's panels.
    PANELS = "prepacked"

    def of_dense_rhs(self, columns: int) -> "Layout":
        """What `tw_rhs_layout_of` makes of a rhs with no gaps: one column of it counts as column-major."""
        return Layout.COLUMNS if self == Layout.ROWS and columns == 1 else self


@dataclass(frozen=True)
class Operation:
    """out = epilogue(lhs @ rhs + addend). The addend and the output are row-major."""

    # Its `out` is the type of the sums.
    product: Product
    out: Element
    lhs: Layout = Layout.ROWS
    rhs: Layout = Layout.ROWS
    # The names of the epilogue's flagged steps, and its list.
    steps: tuple[str | Step, ...] = ()


class Sizes(NamedTuple):
    m: int
    n: int
    k: int
    batch: int = 1


def lacks_precision(value: Element, result: Element) -> bool:
    """Whether a float `value` has fewer digits than the type that it is stored as promises."""
    return value.kind == "float" and result.bits > value.bits


def safe_depth(product: Product, addend: int = 0) -> int:
    """The greatest K at which no integer sum can wrap, with an addend of this magnitude."""
    return (product.sum.largest - 1 - addend) // (product.lhs.largest * product.rhs.largest)


def most_depth(product: Product, value: Element, result: Element) -> int | None:
    """Compiled code's limit on K, if any: an integer `value` that is stored as a float must not wrap."""
    return safe_depth(product) if value.kind != "float" and result.kind == "float" else None
