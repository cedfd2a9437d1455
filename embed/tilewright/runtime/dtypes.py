"""Between NumPy's types and the library's."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tilewright.library import Element, Library, Product


def named(kind: DTypeLike) -> np.dtype[Any]:
    """`numpy.dtype`, with the names bfloat16, int4 and uint4."""
    try:
        return np.dtype(kind)
    except TypeError:
        # Only now, because it takes several times longer to import than all the rest.
        import ml_dtypes  # noqa: F401

        return np.dtype(kind)


def is_real(dtype: np.dtype[Any]) -> bool:
    """Booleans, integers and floats, those of ml_dtypes too."""
    return bool(np.can_cast(dtype, np.float64, "same_kind"))


@functools.cache
def dtype_of(element: Element) -> np.dtype[Any]:
    return named(element.numpy)


def product_for(lhs: np.dtype[Any], rhs: np.dtype[Any], library: Library) -> Product:
    """The product of these operands whose output is its sums."""
    known = {
        (product.lhs.numpy, product.rhs.numpy): product
        for product in library.products.values()
        if product.out == product.sum
    }
    if (lhs.name, rhs.name) not in known:
        pairs = ", ".join(f"{a} by {b}" for a, b in known)
        raise TypeError(f"cannot multiply {lhs} by {rhs}; convert the operands to one of: {pairs}")
    return known[lhs.name, rhs.name]


def output_for(dtype: np.dtype[Any], value: Element, library: Library) -> Element:
    """The element that stores a `value` as `dtype`."""
    known = {library.elements[name].numpy: library.elements[name] for name in (value.name, *value.to)}
    if dtype.name not in known:
        raise TypeError(f"cannot store {value.numpy} results as {dtype}; use one of: {', '.join(known)}")
    return known[dtype.name]
