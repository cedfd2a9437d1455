"""Opens the nodes that stand for a whole `MultiheadAttention` or `TransformerEncoderLayer`."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from . import nodes

NAMES = "multi_head_attention_forward", "_native_multi_head_attention", "_transformer_encoder_layer_fwd"
# PyTorch's `mask_type` for a mask of [batch, keys]. The others broadcast as they are.
_KEY_PADDING = 1


def _self_attention(
    x: Tensor, heads: int, weights: tuple[Tensor, ...], mask: Tensor | None, mask_type: int | None
) -> Tensor:
    projected = functional.linear(x, *weights[:2]).unflatten(-1, (3, heads, -1))
    q, k, v = projected.permute(2, 0, 3, 1, 4).unbind()
    if mask is not None:
        mask = (mask[:, None, None] if mask_type == _KEY_PADDING else mask) == 0
    attended = functional.scaled_dot_product_attention(q, k, v, mask)
    return functional.linear(attended.transpose(1, 2).flatten(2), *weights[2:])


def _native_attention(x: Tensor, key: Tensor, value: Tensor, width: int, heads: int, *others: Any) -> Any:
    mask, _, _, mask_type = (*others, None, None, None, None)[4:8]
    return _self_attention(x, heads, others[:4], mask, mask_type), None


def _encoder_layer(x: Tensor, width: int, heads: int, *others: Any) -> Tensor:
    uses_gelu, norms_first, eps = others[4:7]
    first_norm, second_norm, up, down = (others[start : start + 2] for start in (7, 9, 11, 13))
    mask, mask_type = (*others, None, None)[15:17]

    def attend(x: Tensor) -> Tensor:
        return _self_attention(x, heads, others[:4], mask, mask_type)

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, *up)
        return functional.linear(functional.gelu(hidden) if uses_gelu else hidden.relu(), *down)

    for block, (scale, shift) in (attend, first_norm), (feed_forward, second_norm):
        if norms_first:
            x = block(functional.layer_norm(x, (width,), scale, shift, eps)) + x
        else:
            x = functional.layer_norm(block(x) + x, (width,), scale, shift, eps)
    return x.contiguous()


def _gives_only_first(node: Node) -> bool:
    return all(user.target is operator.getitem and user.args[1] == 0 for user in node.users)


def _meaning(node: Node) -> Callable[..., Any] | None:
    name = nodes.name_of(node)
    if name == "multi_head_attention_forward":
        # Its `is_causal` is a hint that the mask is causal, which only the fused path believes.
        if _gives_only_first(node) and "need_weights" in node.kwargs and not node.kwargs.get("is_causal"):
            node.update_kwarg("need_weights", False)
        return functional.multi_head_attention_forward
    if name == "_transformer_encoder_layer_fwd" and not node.kwargs:
        return _encoder_layer
    if name == "_native_multi_head_attention" and not node.kwargs and len(set(node.args[:3])) == 1:
        return _native_attention if _gives_only_first(node) else None
    return None


def _inline(node: Node, meaning: Callable[..., Any]) -> None:
    tensors = [each for each in node.all_input_nodes if nodes.tensor_of(each) is not None]

    def on_tensors(*values: Tensor) -> Any:
        known = dict(zip(tensors, values, strict=True))

        def value_of(each: Node) -> Any:
            value = known.get(each, nodes.traced(each))
            return float(value) if isinstance(value, torch.SymFloat) else value

        given, named = torch.fx.node.map_arg((node.args, node.kwargs), value_of)
        return meaning(*given, **named)

    with nodes.traced(tensors[0]).fake_mode, torch.no_grad():
        inner = make_fx(on_tensors, pre_dispatch=True)(*map(nodes.traced, tensors)).graph
    with node.graph.inserting_before(node):
        result: Any = node.graph.graph_copy(
            inner, dict(zip(inner.find_nodes(op="placeholder"), tensors, strict=True))
        )
    if isinstance(result, Node):
        node.replace_all_uses_with(result)
    for user in list(node.users):
        user.replace_all_uses_with(result[user.args[1]])
        node.graph.erase_node(user)
    node.graph.erase_node(node)


def _suits_kernels(node: Node) -> bool:
    value = nodes.traced(node)
    if isinstance(value, tuple | list):
        if any(user.target is not operator.getitem for user in node.users):
            return False
        value = value[0]
    x, given = nodes.tensor_of(node.args[0]), node.all_input_nodes
    if x is None or not x.is_cpu or value.requires_grad or value.dtype != x.dtype:
        return False
    return all(
        nodes.tensor_of(each) is not None or isinstance(nodes.traced(each), torch.SymFloat) for each in given
    )


def open_composites(graph: Graph) -> None:
    for node in list(graph.nodes):
        if nodes.name_of(node) in NAMES and _suits_kernels(node) and (meaning := _meaning(node)):
            _inline(node, meaning)
