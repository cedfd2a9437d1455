"""Joins the linear layers that make attention's queries, keys and values from one input."""

import operator
from collections import defaultdict
from typing import Any

import torch
from torch.fx import Graph, Node

from . import nodes, operators


def _takes_any_row_stride(user: Node, source: Node) -> bool:
    """Whether it is our attention, or a view on the way there that merges no axes."""
    if user.target is operators.attention:
        return True
    name, before, after = nodes.name_of(user), nodes.tensor_of(source), nodes.tensor_of(user)
    if before is None or after is None or nodes.may_write(user):
        return False
    if name in ("view", "reshape", "unflatten"):
        kept = before.ndim - 1
        if after.dtype != before.dtype or not nodes.is_same_shape(before.shape[:kept], after.shape[:kept]):
            return False
    elif name not in ("transpose", "permute"):
        return False
    return all(_takes_any_row_stride(each, user) for each in user.users)


def _join(layers: list[Node]) -> None:
    first = layers[0]
    given: list[Any] = [layer.args for layer in layers]
    weights, biases = ([each for args in given for each in args[place]] for place in (1, 2))
    joined = nodes.call(first, operators.linear, first.args[0], weights, biases, *first.args[3:])
    widths = [nodes.traced(weight).shape[0] for weight in weights]
    parts = nodes.call(first, torch.ops.aten.split_with_sizes.default, joined, widths, -1)
    for place, layer in enumerate(layers):
        part = nodes.call(first, operator.getitem, parts, place, like=layer)
        part.meta["val"] = nodes.traced(parts)[place]
        layer.replace_all_uses_with(part)
    for layer in layers:
        layer.graph.erase_node(layer)


def join_projections(graph: Graph) -> None:
    groups = defaultdict(list)
    for node in graph.find_nodes(op="call_function", target=operators.linear):
        x, weights, biases, _, steps, storage = node.args
        if steps or storage == "plain" or any(each.op != "placeholder" for each in (*weights, *biases)):
            continue
        is_one_layer = len(weights) == 1 and isinstance(nodes.traced(weights[0]).shape[0], int)
        if is_one_layer and all(_takes_any_row_stride(user, node) for user in node.users):
            groups[x, len(biases), storage].append(node)
    for layers in groups.values():
        if len(layers) > 1 and nodes.is_undisturbed(layers[0], layers[-1]):
            _join(layers)
