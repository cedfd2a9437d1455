"""Registers `torch.ops.tilewright`. No operator changes or aliases an argument, or has a gradient."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from . import holders, layers, orders
from .steps import Steps

_library = torch.library.Library("tilewright", "DEF")


def _define(schema: str, run: Callable[..., Tensor], fake: Callable[..., Tensor]) -> Any:
    name = schema.partition("(")[0]
    _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    _library.impl(name, run, "CPU")

    def fake_on_cpu(*given: Any) -> Tensor:
        # A call comes here, and would return unwritten memory, if any of its tensors is on `meta`.
        if any(isinstance(each, Tensor) and not each.is_cpu for each in tree_leaves(given)):
            raise ValueError(f"tilewright::{name} takes only tensors on the CPU")
        return fake(*given)

    torch.library.register_fake(f"tilewright::{name}", fake_on_cpu, lib=_library)

    def refuse_gradient(*_: object) -> None:
        raise RuntimeError(f"tilewright::{name} has no gradient; train the model that it was made from")

    torch.library.register_autograd(f"tilewright::{name}", refuse_gradient, lib=_library)
    return getattr(torch.ops.tilewright, name).default


def _check_storage(storage: str, may_quantise: bool) -> None:
    if storage not in ("plain", "packed") and not (may_quantise and re.fullmatch(r"\d+:\d+:\w+", storage)):
        others = ", or bits, block and activations such as '8:32:s8'" if may_quantise else ""
        raise ValueError(f"storage must be 'plain' or 'packed'{others}, not {storage!r:.40}")


def _run(layer: layers.Layer, x: Tensor, weights: list[Tensor], operands: list[Tensor]) -> Any:
    # The dispatcher holds every argument alike, so the one that is held least shows by how much.
    borrowed = min(map(holders.references, (x, *weights)))
    return layer.run(x, layer.packed(*weights, borrowed=borrowed), *operands)


def _linear(
    x: Tensor, weights: list[Tensor], biases: list[Tensor], operands: list[Tensor], steps: str, storage: str
) -> Any:
    _check_storage(storage, may_quantise=True)
    shapes = [each.shape[:1] for each in weights if each.ndim == 2]
    if not weights or len(shapes) < len(weights) or [each.shape for each in biases] not in ([], shapes):
        raise ValueError("linear takes one or more N×K weights, and either no biases or N values for each")
    if not x.ndim:
        raise ValueError("x must have an axis of K values")
    Steps(steps).check(operands)
    layer = layers.Linear(steps, storage, x.dtype)
    return _run(layer, x, [*weights, *biases], operands)


def _fake_linear(x: Tensor, weights: list[Tensor], *_: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], sum(each.shape[0] for each in weights)))


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    norm: list[Tensor],
    operands: list[Tensor],
    eps: float,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    steps: str,
    storage: str,
) -> Any:
    _check_storage(storage, may_quantise=False)
    axes = {x.ndim - 2, weight.ndim - 2, len(stride), len(padding) / 2, len(dilation)}
    if axes not in ({1}, {2}) or min(stride) < 1:
        raise ValueError("convolution takes one or two axes, each with a stride, two paddings and a dilation")
    if len(norm) not in (0, 2, 4) or any(each.shape != weight.shape[:1] for each in norm):
        raise ValueError("norm must be empty, or each filter's mean and variance, then any scale and shift")
    Steps(steps).check(operands)
    layer = layers.Convolution(eps, stride, padding, dilation, groups, steps, storage, x.dtype)
    return _run(layer, x, [weight, *norm, *([] if bias is None else [bias])], operands)


def _fake_convolution(x: Tensor, weight: Tensor, *others: Any) -> Tensor:
    stride, padding, dilation = others[4:7]
    sizes = (
        layers.extent(x.shape[2 + i], weight.shape[2 + i], stride[i], padding[2 * i :], dilation[i])
        for i in range(x.ndim - 2)
    )
    return orders.empty_in(orders.channels_last_order(x.ndim), (x.shape[0], weight.shape[0], *sizes), x.dtype)


def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None, order: list[int]
) -> Any:
    if sorted(order) != list(range(q.ndim)):
        raise ValueError(f"order must list each of the {q.ndim} axes of q once, not {order}")
    return layers.Attention(causal, scale, order, q.dtype).run(q, k, v, mask)


def _fake_attention(q: Tensor, k: Tensor, v: Tensor, *others: Any) -> Tensor:
    return orders.empty_in(others[-1], (*q.shape[:-1], v.shape[-1]), q.dtype)


def _fake_lay_out(x: Tensor, order: Sequence[int]) -> Tensor:
    return orders.empty_in(order, x.shape, x.dtype)


linear = _define(
    "linear(Tensor x, Tensor[] weights, Tensor[] biases, Tensor[] operands, str steps, str storage) "
    "-> Tensor",
    _linear,
    _fake_linear,
)
convolution = _define(
    "convolution(Tensor x, Tensor weight, Tensor? bias, Tensor[] norm, Tensor[] operands, float eps, "
    "int[] stride, int[] padding, int[] dilation, int groups, str steps, str storage) -> Tensor",
    _convolution,
    _fake_convolution,
)
attention = _define(
    "attention(Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float? scale, int[] order) -> Tensor",
    _attention,
    _fake_attention,
)
lay_out = _define("lay_out(Tensor x, int[] order) -> Tensor", orders.lay_out, _fake_lay_out)


def weights_of(node: Node) -> list[Node]:
    """Of a call of `linear` or `convolution`, in the order in which its layer packs them."""
    given: Any = node.args
    if node.target is linear:
        return [*given[1], *given[2]]
    return [given[1], *given[3], *([] if given[2] is None else [given[2]])]
