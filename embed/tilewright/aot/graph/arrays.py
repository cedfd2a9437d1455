"""Evaluates terms that read only constants, with NumPy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import indices, primitives
from .definitions import in_primitives
from .tensors import offset_of
from .terms import INDEX, TRUE, Expr, Term, free, post_order, type_of


def is_constant(*terms: Term) -> bool:
    """Whether all that they depend on is known: static loops, and loads of constants."""
    variables = (each for term in terms for each in free(term))
    return all(x.op == "loop" or (x.op == "load" and x.data.values is not None) for x in variables)


def evaluate(term: Term, loops: Sequence[Term]) -> Any:
    """An array with an axis for each of these static loops. It may be a view."""
    shape = tuple(map(indices.typical, indices.extents(loops)))
    if 0 in shape:
        return np.zeros(shape, primitives.numpy_type(type_of(term)))
    term = in_primitives(term)
    order = [*post_order([term], lambda part: part.op == "loop" or _strides(part, loops) is not None)]
    last_users = {arg: part for part in order for arg in part.args}
    arrays: dict[Term, Any] = {}

    def array_of(each: Term) -> Any:
        return np.array(each, np.int64) if isinstance(each, int) else arrays[each]

    for part in order:
        if part.op == "loop":
            arrays[part] = np.arange(indices.typical(part.args[0])).reshape(
                [-1 if x == part else 1 for x in loops]
            )
        elif (found := _strides(part, loops)) is not None:
            flat, (start, strides) = part.data.values.reshape(-1), found
            sizes = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
            arrays[part] = np.lib.stride_tricks.as_strided(
                flat[start:].view(f"u{flat.itemsize}"), sizes, [flat.itemsize * each for each in strides]
            ).view(flat.dtype)
        else:
            arrays[part] = _computed(part, [*map(array_of, part.args)])
        for arg in part.args:
            if last_users[arg] is part:
                arrays.pop(arg, None)
    return np.broadcast_to(array_of(term), shape)


def _strides(part: Expr, loops: Sequence[Term]) -> tuple[Any, Any] | None:
    is_plain = part.op == "load" and part.args[0] == TRUE
    found = indices.strides_of(offset_of(part), loops) if is_plain else None
    return found if found and isinstance(found[0], int) else None


def _computed(part: Expr, arrays: list[Any]) -> Any:
    if part.op == "constant":
        return np.array(part.data, primitives.numpy_type(part.type))
    if part.op == "load":
        condition, *places = arrays
        values = (
            part.data.values if part.data.values.size else np.zeros([1] * len(places), part.data.values.dtype)
        )
        return np.asarray(values[tuple(np.where(condition, each, 0) for each in places)])
    if part.op == "polynomial":
        of = dict(zip(part.args, arrays, strict=True))
        products = (math.prod((of[each] for each in factors), start=number) for factors, number in part.data)
        with np.errstate(over="ignore"):
            return np.asarray(sum(products), primitives.numpy_type(INDEX))
    return primitives.compute(part.op, part.type, arrays, [*map(type_of, part.args)], part.data)
