"""What the operators do. A layer is made once from the arguments that are fixed, and called with the tensors.

Between layers a value may be a NumPy array, which is quicker to make, to view and to read than a tensor. The
array of a convolution is NHWC.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tilewright.ops.attention.call import attention
from tilewright.ops.conv2d import native_call
from tilewright.ops.conv2d.call import conv2d
from tilewright.ops.matmul_call import matmul
from tilewright.runtime import native, pytorch_threads

from . import packing, watching
from .orders import channels_last_order, empty_in
from .steps import Steps

_FLOAT32 = np.dtype(np.float32)


def _readable(x: Any) -> Any:
    return x.detach() if getattr(x, "requires_grad", False) else x


def _channels_last(x: Any, rank: int) -> Any:
    """As NHWC, of an operand that broadcasts against a result with channels first and `rank` axes."""
    if type(x) is np.ndarray:
        return x
    if x.ndim < rank:
        x = x[(None,) * (rank - x.ndim)]
    return _readable(x if rank == 4 else x.unsqueeze(2)).permute(0, 2, 3, 1)


def extent(inputs: Any, taps: Any, stride: int, padding: Sequence[int], dilation: int) -> Any:
    """Of a convolution's result, along one axis."""
    return (inputs + padding[0] + padding[1] - (taps - 1) * dilation - 1) // stride + 1


class Layer:
    """One with weights."""

    def __init__(self, steps: str, storage: str, dtype: torch.dtype, recipe: Hashable) -> None:
        self.storage, self.gives_array = storage, False
        self._steps, self._dtype, self._recipe = Steps(steps), dtype, (storage, dtype, recipe)
        self._threads = pytorch_threads.team()

    def _pack(self, tensors: Sequence[Tensor]) -> packing.Packed:
        raise NotImplementedError

    def packed(self, *tensors: Tensor, borrowed: int = 0) -> Any:
        if self.storage == "plain":
            return self._pack(tensors)
        return watching.made_from(tensors, self._recipe, self._pack, borrowed=borrowed)

    def run(self, x: Any, packed: packing.Packed, *operands: Any) -> Any:
        raise NotImplementedError


class Linear(Layer):
    """Its tensors are N×K weights, and then any biases."""

    def __init__(self, steps: str, storage: str, dtype: torch.dtype) -> None:
        super().__init__(steps, storage, dtype, None)
        self._must_widen = storage not in ("plain", "packed") and dtype != torch.float32

    def _pack(self, tensors: Sequence[Tensor]) -> packing.Packed:
        weights, biases = ([each.detach() for each in tensors if each.ndim == rank] for rank in (2, 1))
        return packing.linear(weights, biases, self._dtype, self.storage)

    def run(self, x: Any, packed: packing.Packed, *operands: Any) -> Any:
        rhs, bias = packed
        x = _readable(x.float() if self._must_widen else x)
        steps = self._steps.on([*map(_readable, operands)]) if operands else self._steps.listed
        out = (
            None if self.gives_array else empty_in(range(x.ndim), (*x.shape[:-1], rhs.shape[1]), self._dtype)
        )
        return matmul(
            x, rhs, bias=bias, clamp=self._steps.clamp, epilogue=steps, out=out, threads=self._threads
        )


class Convolution(Layer):
    """Its tensors are the weight, those of any batch norm, and then any bias."""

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
    ) -> None:
        super().__init__(steps, storage, dtype, (eps, groups))
        self._rank, self._eps, self._groups = len(stride) + 2, eps, groups
        if self._rank == 3:
            stride, padding, dilation = (1, *stride), (0, 0, *padding), (1, *dilation)
        self._stride, self._dilation = tuple(stride), tuple(dilation)
        self._padding = tuple(padding[:2]), tuple(padding[2:])

    def _pack(self, tensors: Sequence[Tensor]) -> packing.Packed:
        weight, *norm = (each.detach() for each in tensors)
        # A norm has two tensors or four.
        bias = norm.pop() if len(norm) % 2 else None
        return packing.convolution(weight, bias, norm, self._eps, self._groups, self._dtype, self.storage)

    def _empty(self, x: Sequence[int], filters: Sequence[int]) -> Tensor:
        axes = zip(x[1:3], filters[:2], self._stride, self._padding, self._dilation, strict=True)
        sizes = [max(extent(*axis), 0) for axis in axes][4 - self._rank :]
        return empty_in(channels_last_order(self._rank), (x[0], filters[3], *sizes), self._dtype)

    def run(self, x: Any, packed: packing.Packed, *operands: Any) -> Any:
        (filters, bias), rank, steps = packed, self._rank, self._steps.listed
        if operands:
            steps = self._steps.on([_channels_last(each, rank) for each in operands])
        x = _channels_last(x, rank)
        result = None if self.gives_array else self._empty(x.shape, filters.shape)
        array = conv2d(
            x,
            filters,
            stride=self._stride,
            padding=self._padding,
            dilation=self._dilation,
            groups=self._groups,
            bias=bias,
            clamp=self._steps.clamp,
            epilogue=steps,
            out=None if result is None else _channels_last(result, rank),
            threads=self._threads,
        )
        return array if result is None else result

    def on_arrays(self) -> Callable[..., Any]:
        """`run`, if it takes and gives only arrays. After a kernel the caches are cold, and each line of
        Python counts, so this goes straight to the native call."""
        convolve, steps, listed = native_call.builtin(), self._steps, self._steps.listed
        # Up to the bias: no padding value, `out` or `out_dtype`, and sums that cannot wrap.
        fixed = self._stride, self._padding, self._dilation, self._groups, 0, None, None, self._threads, True

        def run(x: Any, packed: packing.Packed, *operands: Any) -> Any:
            epilogue = steps.on(operands) if operands else listed
            result = convolve(x, packed[0], *fixed, packed[1], None, None, steps.clamp, epilogue)
            return self.run(x, packed, *operands) if result is None else result

        return run


class Attention:
    def __init__(self, causal: bool, scale: float | None, order: Sequence[int], dtype: torch.dtype) -> None:
        self._causal, self._scale, self._order, self._dtype = causal, scale, order, dtype
        self._places = [order.index(axis) for axis in range(len(order))]
        self._threads, self.gives_array = pytorch_threads.team(), False

    def run(self, *operands: Any) -> Any:
        q, k, v, mask = map(_readable, operands)
        shape = *q.shape[:-1], v.shape[-1]
        out: Any
        if self.gives_array:
            out = native.aligned_empty(tuple(shape[i] for i in self._order), _FLOAT32).transpose(self._places)
        else:
            out = empty_in(self._order, shape, self._dtype)
        return attention(
            q, k, v, mask=mask, causal=self._causal, scale=self._scale, out=out, threads=self._threads
        )
