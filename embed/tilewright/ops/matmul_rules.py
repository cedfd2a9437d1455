"""The shape and the types of a matmul's result, from those of its operands. Nothing here runs a product."""

import functools
from typing import Any, NamedTuple

import numpy as np

from tilewright.library import Library, Product
from tilewright.runtime import dtypes
from tilewright.runtime.arrays import broadcast_shape

from .epilogue.records import Asked, EpilogueTypes, types_of
from .weights import Form


class Types(NamedTuple):
    product: Product
    epilogue: EpilogueTypes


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
    steps: Asked,
    library: Library,
) -> Types:
    if isinstance(rhs, Form) and lhs != rhs.lhs:
        raise TypeError(f"a is {lhs}, but {rhs.refusal}")
    product = rhs.product if isinstance(rhs, Form) else dtypes.product_for(lhs, rhs, library)
    return Types(product, types_of(steps, product.sum, out, library))
