"""Finds the values that only our layers read, which can be NumPy arrays, and has NumPy take views of them."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from tilewright.runtime.native import Array

from . import nodes, operators

_NUMPY_METHODS = {"view": "reshape", "reshape": "reshape", "transpose": "swapaxes", "permute": "transpose"}
# A node's op, its target, and its arguments after the first.
_Call = tuple[str, Any, tuple[Any, ...]]


def _split(x: Array, sizes: Sequence[int]) -> list[Array]:
    return [x[..., end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


def _in_numpy(node: Node) -> _Call | None:
    """How NumPy takes this view. No node writes to it, so a copy would do."""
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
    if name not in _NUMPY_METHODS or any(isinstance(each, torch.dtype) for each in others):
        return None
    return "call_method", _NUMPY_METHODS[name], others


def _can_work_in_arrays(layer: Node) -> bool:
    """A 16-bit layer would give its sums, so it gives a tensor. A convolution's arrays have four axes."""
    result = nodes.traced(layer)
    return result.dtype.itemsize >= 4 and (layer.target is not operators.convolution or result.ndim == 4)


def _reads_array(user: Node, value: Node, is_nhwc: bool) -> bool:
    if user.target not in ([operators.convolution] if is_nhwc else [operators.linear, operators.attention]):
        return False
    # Its weights are tensors, and so is a mask that may be skipped.
    tensors = user.args[3:4] if user.target is operators.attention else operators.weights_of(user)
    return value not in tensors and _can_work_in_arrays(user)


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
    """Returns the layers that must give arrays."""
    makers, views = set(), dict[Node, _Call]()
    for node in graph.nodes:
        if node.target in (operators.linear, operators.convolution, operators.attention):
            is_nhwc = node.target is operators.convolution
            if _can_work_in_arrays(node) and (found := _views_after(node, is_nhwc)) is not None:
                makers.add(node)
                views |= {view: call for view in found if (call := _in_numpy(view))}
    for view, (op, target, others) in views.items():
        view.op, view.target, view.args = op, target, (view.args[0], *others)
    return makers
