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

# A layer's rhs or filter, and its bias.
Packed = tuple[Any, Any]


def _copy(tensor: Tensor, dtype: torch.dtype) -> Array:
    return arrays.as_array("a weight", tensor.to(dtype, copy=True))


def _sum_type(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def linear(weights: list[Tensor], biases: list[Tensor], dtype: torch.dtype, storage: str) -> Packed:
    """Of the layers side by side. Each weight is N×K."""
    bias = _copy(torch.cat(biases), _sum_type(dtype)) if biases else None
    if storage == "plain":
        return (torch.cat(weights) if len(weights) > 1 else weights[0]).to(dtype).T, bias
    matrix = arrays.as_array("a weight", torch.cat(weights).to(dtype)).T
    if storage == "packed":
        return pack_rhs(matrix), bias
    bits, block, activations = storage.split(":")
    return quantize_rhs(matrix, bits=int(bits), block=int(block), activations=activations), bias


def convolution(
    weight: Tensor,
    bias: Tensor | None,
    norm: Sequence[Tensor],
    eps: float,
    groups: int,
    dtype: torch.dtype,
    storage: str,
) -> Packed:
    """The filter and the bias, with a batch norm's mean, variance, and any scale and shift folded in."""
    wide = _sum_type(dtype)
    weight = weight if weight.ndim == 4 else weight.unsqueeze(2)
    if norm:
        mean, variance, *affine = (each.to(wide) for each in norm)
        gamma, beta = affine or (1, 0)
        scale = gamma * torch.rsqrt(variance + eps)
        weight = weight * scale.view(-1, 1, 1, 1)
        bias = (-mean if bias is None else bias - mean) * scale + beta
    filters = _copy(weight, dtype).transpose(2, 3, 1, 0)
    sums = None if bias is None else _copy(bias, wide)
    return filters if storage == "plain" else pack_filter(filters, groups), sums
