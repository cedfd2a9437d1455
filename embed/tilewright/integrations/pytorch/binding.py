"""Makes a graph call our layers directly, which spares each call the dispatcher and the parsing."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node

from . import layers, nodes, operators


def _reads_arrays(user: Node, value: Node) -> bool:
    """Whether it is a layer of the same kind, and takes the value only as its input or in its epilogue."""
    weights = user.args[1:3] if user.target is operators.linear else user.args[1:4]
    found: list[Node] = []
    torch.fx.node.map_arg(weights, found.append)
    return user.target is value.target and value not in found and _has_plain_arrays(user)


def _has_plain_arrays(node: Node) -> bool:
    """16-bit layers sum in another type than they give, and a 1-D convolution's array has an extra axis."""
    value = nodes.traced(node)
    return value.dtype.itemsize >= 4 and value.ndim in (
        (4,) if node.target is operators.convolution else range(1, 64)
    )


def _function(layer: layers.Linear | layers.Convolution) -> Callable[..., Any]:
    """FX prints only calls of functions."""
    method = layer.run

    def run(*tensors: Any) -> Any:
        return method(*tensors)

    return run


def _skip_idle_masks(graph: Graph) -> None:
    checks: dict[Node, Node] = {}
    for node in graph.find_nodes(op="call_function", target=operators.attention):
        mask = node.args[3]
        if mask is not None and nodes.traced(mask).dtype == torch.bool:
            if mask not in checks or not nodes.is_undisturbed(checks[mask], node):
                checks[mask] = nodes.call(node, layers.unless_all_true, mask, like=mask)
            node.update_arg(3, checks[mask])


def bind(graph: Graph) -> None:
    _skip_idle_masks(graph)
    ours = [node for node in graph.nodes if nodes.is_ours(node)]
    kinds = {operators.linear: (layers.Linear, 4), operators.convolution: (layers.Convolution, 5)}
    arrays = {
        node
        for node in ours
        if node.target in kinds
        and _has_plain_arrays(node)
        and all(_reads_arrays(user, node) for user in node.users)
    }
    for node in ours:
        if node.target in kinds:
            kind, tensors = kinds[node.target]
            layer = kind(*node.args[tensors:], nodes.traced(node).dtype, node in arrays)
            node.target, node.args = _function(layer), node.args[:tensors]
        else:
            node.target = layers.attend if node.target is operators.attention else layers.laid_out
