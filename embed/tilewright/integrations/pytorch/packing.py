"""Turns a layer's tensors into what the kernels read. It reads them only by PyTorch's own operations, which
leave the marks of watching.py in place."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright.ops.conv2d.packed_filter import pack_filter
from tilewright.ops.dense.packed_rhs import pack_rhs
from tilewright.ops.quantized.quantized_rhs import quantize_rhs
from tilewright.runtime import arrays
from tilewright.runtime.native import Array


def _copy(tensor: Tensor, dtype: torch.dtype) -> Array:
    return arrays.as_array("a weight", tensor.detach().to(dtype, copy=True))


def _sum_type(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def linear(
    weights: Sequence[Tensor], biases: Sequence[Tensor], dtype: torch.dtype, storage: str
) -> tuple[Any, Array | None]:
    """The rhs and the bias of the layers side by side. Each weight is N×K."""
    matrix = arrays.as_array("a weight", torch.cat([each.detach() for each in weights]).to(dtype)).T
    bias = _copy(torch.cat([each.detach() for each in biases]), _sum_type(dtype)) if biases else None
    if storage == "packed":
        return pack_rhs(matrix), bias
    bits, block, activations = storage.split(":")
    return quantize_rhs(matrix, bits=int(bits), block=int(block), activations=activations), bias


def convolution(
    weight: Tensor, bias: Tensor | None, norm: Sequence[Tensor], eps: float, groups: int, dtype: torch.dtype
) -> tuple[Any, Array | None]:
    """The filter and the bias, with a batch norm's mean, variance, and any scale and shift folded in."""
    wide = _sum_type(dtype)
    weight = weight.detach() if weight.ndim == 4 else weight.detach().unsqueeze(2)
    if norm:
        mean, variance, *affine = (each.detach().to(wide) for each in norm)
        gamma, beta = affine or (1, 0)
        scale = gamma * torch.rsqrt(variance + eps)
        weight = weight * scale.view(-1, 1, 1, 1)
        bias = (-mean if bias is None else bias.detach() - mean) * scale + beta
    filters = pack_filter(_copy(weight, dtype).transpose(2, 3, 1, 0), groups)
    return filters, None if bias is None else _copy(bias, wide)
