"""Finds the values that only our layers read, which can be NumPy arrays, and has NumPy take views of them."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from tilewright.runtime.native import Array

from . import nodes, operators


def _split(x: Array, sizes: Sequence[int]) -> list[Array]:
    return [x[..., end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


def _in_numpy(node: Node) -> tuple[str, Any, tuple[Any, ...]] | None:
    """The op, the target and the further arguments of a view. No node writes to it, so a copy would do."""
    name, others = nodes.name_of(node), node.args[1:]
    if node.kwargs or nodes.may_write(node) or not node.args:
        return None
    if name == "getitem" and isinstance(nodes.traced(node.args[0]), tuple | list):
        return "call_function", operator.getitem, others
    if node.target is torch.ops.aten.split_with_sizes.default and others[1:] == (-1,):
        return "call_function", _split, others[:1]
    before, after = nodes.tensor_of(node.args[0]), nodes.tensor_of(node)
    if before is None or after is None or before.dtype != after.dtype or not after.ndim:
        return None
    if name == "contiguous":
        return "call_method", "view", ()
    method = {"view": "reshape", "reshape": "reshape", "transpose": "swapaxes", "permute": "transpose"}.get(
        name
    )
    return (
        ("call_method", method, others)
        if method and not any(isinstance(x, torch.dtype) for x in others)
        else None
    )


def _reads_array(user: Node, value: Node, is_nhwc: bool) -> bool:
    if user.target not in ([operators.convolution] if is_nhwc else [operators.linear, operators.attention]):
        return False
    # Its weights are tensors, and so is a mask that may be skipped.
    tensors = user.args[3:4] if user.target is operators.attention else operators.weights_of(user)
    result = nodes.traced(user)
    return value not in tensors and result.dtype.itemsize >= 4 and (result.ndim == 4 or not is_nhwc)


def _views_after(value: Node, is_nhwc: bool) -> list[Node] | None:
    """None if anything but our layers reads the value, or a view of it."""
    views = []
    for user in value.users:
        if _reads_array(user, value, is_nhwc):
            continue
        is_view = not is_nhwc and _in_numpy(user) and user.args[0] is value
        if not is_view or (later := _views_after(user, is_nhwc)) is None:
            return None
        views += [user, *later]
    return views


def use_arrays(graph: Graph) -> set[Node]:
    """Returns the layers that must give arrays. A 16-bit one would give its sums, so it gives a tensor."""
    givers, views = set(), dict[Node, tuple[str, Any, tuple[Any, ...]]]()
    for node in graph.nodes:
        if node.target in (operators.linear, operators.convolution, operators.attention):
            value, is_nhwc = nodes.traced(node), node.target is operators.convolution
            is_plain = value.dtype.itemsize >= 4 and (value.ndim == 4 or not is_nhwc)
            if is_plain and (found := _views_after(node, is_nhwc)) is not None:
                givers.add(node)
                views |= {view: call for view in found if (call := _in_numpy(view))}
    for view, (op, target, others) in views.items():
        view.op, view.target, view.args = op, target, (view.args[0], *others)
    return givers
