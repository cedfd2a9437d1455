"""What attention must give, in float64, and how far from that a result may be."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from .values import Array, first_wrong

_UNIT = 2.0**-24


class Reference(NamedTuple):
    expected: Array
    # The error that docs/attention.md allows in each element, before it is rounded to the result's type.
    allowed: Array

    def mistake(self, found: Array) -> str | None:
        """What is wrong with a result of as many elements, if anything."""
        limits, expected = ml_dtypes.finfo(found.dtype), self.expected
        allowed = self.allowed + float(limits.eps) / 2 * np.abs(expected) + float(limits.smallest_subnormal)
        found = found.astype(np.float64).reshape(expected.shape)
        with np.errstate(invalid="ignore"):
            right = (np.abs(found - expected) <= allowed) | (np.isnan(found) & np.isnan(expected))
        shape = int(np.prod(expected.shape[:-1])), expected.shape[-1]
        return first_wrong(found.reshape(shape), expected.reshape(shape), right.reshape(shape))


def reference(
    q: Array, k: Array, v: Array, mask: Array | None = None, causal: bool = False, scale: float | None = None
) -> Reference:
    heads, queries, depth = q.shape[-3:]
    q, k, v = (np.repeat(x.astype(np.float64), heads // max(x.shape[-3], 1), -3) for x in (q, k, v))
    keys, scale = k.shape[-2], max(depth, 1) ** -0.5 if scale is None else scale
    with np.errstate(all="ignore"):
        scores, sizes = q @ k.mT * scale, np.abs(q) @ np.abs(k).mT * abs(scale)
        if mask is not None:
            added = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
            scores, sizes = scores + added, sizes + np.abs(added)
        if causal:
            scores = np.where(np.tri(queries, keys, dtype=bool), scores, -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True, initial=np.finfo(np.float64).min))
        weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
        largest = np.where(weights > 0, sizes, 0).max(-1, keepdims=True, initial=0)
        spread = np.abs(v).max(-2, keepdims=True, initial=0)
        return Reference(weights @ v, (2 * (depth + 3) * largest + keys + 16) * _UNIT * spread)
