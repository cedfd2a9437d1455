"""The shape and the types of a matmul's result, from those of its operands. Nothing here runs a product."""

import functools
from typing import Any, NamedTuple

import numpy as np

from tilewright.library import Element, Library, Product
from tilewright.runtime import dtypes
from tilewright.runtime.arrays import broadcast_shape

from .weights import Form


class Types(NamedTuple):
    product: Product
    # The type of each step's operand, for the steps that apply.
    steps: dict[str, Element]
    # What the epilogue ends in, and what that is stored as.
    value: Element
    out: Element


def result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    if not a or not b:
        raise ValueError("a and b must be matrices or vectors, not scalars")
    depth = b[-2:][0]
    if a[-1] != depth:
        raise ValueError(f"cannot multiply {a} by {b}: a has {a[-1]} columns and b has {depth} rows")
    try:
        batch = broadcast_shape(a[:-2], b[:-2]) if len(b) > 2 else a[:-2]
    except ValueError:
        raise ValueError(f"cannot multiply {a} by {b}: the batch shapes do not broadcast") from None
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@functools.lru_cache(maxsize=256)
def result_types(
    lhs: np.dtype[Any],
    rhs: np.dtype[Any] | Form,
    out: np.dtype[Any] | None,
    steps: tuple[str, ...],
    library: Library,
) -> Types:
    """With no `out`, the result has the type of the sums."""
    if isinstance(rhs, Form) and lhs != rhs.lhs:
        raise TypeError(f"a is {lhs}, but {rhs.refusal}")
    product = rhs.product if isinstance(rhs, Form) else dtypes.product_for(lhs, rhs, library)
    value, operands = product.sum, {}
    for name in filter(steps.__contains__, library.steps):
        if library.steps[name]["real"] and value.real:
            value = library.elements[value.real]
        operands[name] = value
    stored = dtypes.output_for(dtypes.dtype_of(product.sum) if out is None else out, value, library)
    return Types(product, operands, value, stored)
