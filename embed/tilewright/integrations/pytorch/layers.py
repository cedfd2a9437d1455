"""What the operators do. A layer is made once from the arguments that are fixed, and called with the tensors.

Between two layers of one kind a value may be a NumPy array, which is quicker to make and to read than a
tensor. The array of a convolution is NHWC.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright.ops.attention.call import attention
from tilewright.ops.conv2d.call import conv2d
from tilewright.ops.matmul_call import matmul
from tilewright.runtime import pytorch_threads

from . import packing
from .steps import Steps
from .watching import made_from

_CPU = torch.device("cpu")


def _readable(x: Any) -> Any:
    return x.detach() if isinstance(x, Tensor) and x.requires_grad else x


def _channels_last(x: Any, rank: int) -> Any:
    """As NHWC, of an operand that broadcasts against a result with channels first and `rank` axes."""
    if not isinstance(x, Tensor):
        return x
    if x.ndim < rank:
        x = x[(None,) * (rank - x.ndim)]
    return _readable(x if rank == 4 else x.unsqueeze(2)).permute(0, 2, 3, 1)


def strides_in(order: Sequence[int], shape: Sequence[Any]) -> list[Any]:
    """Of a dense tensor whose axes lie in that order, the outermost first."""
    strides: list[Any] = [1] * len(shape)
    for outer, inner in zip(order[-2::-1], order[::-1], strict=False):
        strides[outer] = strides[inner] * torch.sym_max(shape[inner], 1)
    return strides


def empty_in(order: Sequence[int], shape: Sequence[Any], like: Tensor) -> Tensor:
    return torch.empty_permuted(shape, tuple(order), dtype=like.dtype, device=like.device)


def lay_out(x: Tensor, order: Sequence[int]) -> Tensor:
    return empty_in(order, x.shape, x).copy_(x)


def laid_out(x: Tensor, order: Sequence[int]) -> Tensor:
    """`lay_out`, for a caller that can do without a copy."""
    return x if list(x.stride()) == strides_in(order, x.shape) else lay_out(x, order)


class Linear:
    def __init__(self, steps: str, storage: str, dtype: torch.dtype, gives_array: bool = False) -> None:
        self._steps, self._storage, self._dtype, self._gives_array = Steps(steps), storage, dtype, gives_array
        self._threads = pytorch_threads.team()
        self._must_widen = storage not in ("plain", "packed") and dtype != torch.float32

    def _pack(self, tensors: Sequence[Tensor]) -> tuple[Any, Any]:
        weights, biases = ([each for each in tensors if each.ndim == rank] for rank in (2, 1))
        return packing.linear(weights, biases, self._dtype, self._storage)

    def _as_they_are(self, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> tuple[Any, Any]:
        weight = torch.cat(list(weights)) if len(weights) > 1 else weights[0]
        bias = torch.cat(list(biases)).detach() if biases else None
        return weight.detach().to(self._dtype).T, bias

    def run(
        self, x: Any, weights: Sequence[Tensor], biases: Sequence[Tensor], operands: Sequence[Any]
    ) -> Any:
        if self._storage == "plain":
            rhs, bias = self._as_they_are(weights, biases)
        else:
            rhs, bias = made_from((*weights, *biases), (self._storage, self._dtype), self._pack)
        x = _readable(x.float() if self._must_widen else x)
        steps = self._steps.on(map(_readable, operands)) if operands else self._steps.listed
        shape = *x.shape[:-1], rhs.shape[1]
        out = None if self._gives_array else torch.empty(shape, dtype=self._dtype, device=_CPU)
        return matmul(x, rhs, bias=bias, epilogue=steps, out=out, threads=self._threads)


class Convolution:
    def __init__(
        self,
        eps: float,
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        steps: str,
        storage: str,
        dtype: torch.dtype,
        gives_array: bool = False,
    ) -> None:
        self._rank = len(stride) + 2
        if self._rank == 3:
            stride, padding, dilation = (1, *stride), (0, 0, *padding), (1, *dilation)
        self._stride, self._dilation = tuple(stride), tuple(dilation)
        self._padding = tuple(padding[:2]), tuple(padding[2:])
        self._eps, self._groups, self._dtype, self._steps = eps, groups, dtype, Steps(steps)
        self._storage, self._gives_array, self._threads = storage, gives_array, pytorch_threads.team()

    def _pack(self, tensors: Sequence[Tensor]) -> tuple[Any, Any]:
        weight, *norm = tensors
        # A norm has two tensors or four.
        bias = norm.pop() if len(norm) % 2 else None
        return packing.convolution(weight, bias, norm, self._eps, self._groups, self._dtype)

    def _empty(self, x: Sequence[int], filters: Sequence[int]) -> Tensor:
        axes = zip(x[1:3], filters[:2], self._stride, self._padding, self._dilation, strict=True)
        sizes = [extent(*axis) for axis in axes][4 - self._rank :]
        order = channels_last_order(self._rank)
        return torch.empty_permuted((x[0], filters[3], *sizes), order, dtype=self._dtype, device=_CPU)

    def run(
        self, x: Any, weight: Tensor, bias: Tensor | None, norm: Sequence[Tensor], operands: Sequence[Any]
    ) -> Any:
        tensors = (weight, *norm) if bias is None else (weight, *norm, bias)
        if self._storage == "plain":
            filters, shift = self._pack(tensors)
        else:
            filters, shift = made_from(tensors, (self._eps, self._groups, self._dtype), self._pack)
        rank, steps = self._rank, self._steps.listed
        if operands:
            steps = self._steps.on(_channels_last(each, rank) for each in operands)
        x = _channels_last(x, rank)
        result = None if self._gives_array else self._empty(x.shape, filters.shape)
        array = conv2d(
            x,
            filters,
            stride=self._stride,
            padding=self._padding,
            dilation=self._dilation,
            bias=shift,
            epilogue=steps,
            out=_channels_last(result, rank),
            threads=self._threads,
        )
        return array if result is None else result


def channels_last_order(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def extent(inputs: Any, taps: Any, stride: int, padding: Sequence[int], dilation: int) -> Any:
    """Of a convolution's result, along one axis."""
    return (inputs + padding[0] + padding[1] - (taps - 1) * dilation - 1) // stride + 1


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None, order: list[int]
) -> Tensor:
    out = empty_in(order, (*q.shape[:-1], v.shape[-1]), q)
    q, k, v, mask = map(_readable, (q, k, v, mask))
    attention(q, k, v, mask=mask, causal=causal, scale=scale, out=out, threads=pytorch_threads.team())
    return out


def unless_all_true(mask: Tensor) -> Tensor | None:
    """Attention is quicker with no mask."""
    return None if mask.all() else mask
