"""The shapes and the types that attention takes, and why it refuses others. Nothing here runs it."""

from typing import Any

import numpy as np

from tilewright.library import Library
from tilewright.runtime.arrays import broadcast_shape

from .planning import BOOLEANS, ELEMENTS

Shape = tuple[int, ...]
DType = np.dtype[Any]


def result_shape(q: Shape, k: Shape, v: Shape, mask: Shape | None) -> Shape:
    for name, shape in {"q": q, "k": k, "v": v}.items():
        if len(shape) < 3:
            raise ValueError(f"{name} must have the shape (..., heads, tokens, depth), not {shape}")
        if q[-3] % shape[-3] if shape[-3] else q[-3]:
            raise ValueError(f"q has {q[-3]} heads, which is not a multiple of {name}'s {shape[-3]}")
    if q[-1] != k[-1]:
        raise ValueError(f"q has a depth of {q[-1]}, and k of {k[-1]}")
    if k[-2] != v[-2]:
        raise ValueError(f"k has {k[-2]} tokens, and v has {v[-2]}")
    try:
        batch = broadcast_shape(broadcast_shape(q[:-3], k[:-3]), v[:-3])
    except ValueError:
        raise ValueError(f"the leading axes of q {q}, k {k} and v {v} do not broadcast") from None
    scores = (*batch, *q[-3:-1], k[-2])
    if mask is not None:
        pairs = zip(reversed(mask), reversed(scores), strict=False)
        if len(mask) > len(scores) or any(own not in (1, extent) for own, extent in pairs):
            raise ValueError(f"mask has shape {mask}, which does not broadcast to the scores' {scores}")
    return (*scores[:-1], v[-1])


def elements(
    q: DType, k: DType, v: DType, out: DType, mask: DType | None, library: Library
) -> tuple[str, str | None]:
    """That of the operands, and that of the mask."""
    known = {library.elements[name].numpy: name for name in ELEMENTS}
    if q.name not in known:
        raise TypeError(f"q is {q}; convert q, k and v to one of: {', '.join(known)}")
    for name, dtype in {"k": k, "v": v, "out": out}.items():
        if dtype.name != q.name:
            raise TypeError(f"{name} is {dtype} and q is {q}; they must have one type")
    masks = {"bool": BOOLEANS, "float32": "f32", q.name: known[q.name]}
    if mask is not None and mask.name not in masks:
        raise TypeError(f"mask is {mask}; convert it to one of: {', '.join(masks)}")
    return known[q.name], None if mask is None else masks[mask.name]
