"""Dense tensors whose axes lie in memory in some order. An order lists the outermost axis first."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import optimization_hint

_CPU = torch.device("cpu")


def channels_last_order(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def order_of(value: Tensor) -> list[int]:
    def place(axis: int) -> tuple[int, bool]:
        # An axis of length 1 has the stride of the axis outside it.
        return -optimization_hint(value.stride(axis)), optimization_hint(value.shape[axis]) <= 1

    return sorted(range(value.ndim), key=place)


def strides_in(order: Sequence[int], shape: Sequence[Any]) -> list[Any]:
    strides: list[Any] = [1] * len(shape)
    for outer, inner in zip(order[-2::-1], order[::-1], strict=False):
        strides[outer] = strides[inner] * shape[inner]
    return strides


def empty_in(order: Sequence[int], shape: Sequence[Any], dtype: torch.dtype) -> Tensor:
    return torch.empty_permuted(shape, tuple(order), dtype=dtype, device=_CPU)


def lay_out(x: Tensor, order: Sequence[int]) -> Tensor:
    return empty_in(order, x.shape, x.dtype).copy_(x)


def laid_out(x: Tensor, order: Sequence[int]) -> Tensor:
    """`lay_out`, for a caller that can do without a copy."""
    return x if list(x.stride()) == strides_in(order, x.shape) else lay_out(x, order)
