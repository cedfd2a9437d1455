"""Gives values the strides that they have in eager mode, wherever the model could tell.

Our convolutions write channels-last, and most of PyTorch's operations pass a layout on. It lasts for as long
as all the users of a value are indifferent to it. Otherwise the value is copied once, for all its users, so
that they still share one tensor.
"""

from torch.fx import Graph, Node

from . import nodes, operators, orders
from .epilogues import ELEMENTWISE

# Each gives a new dense tensor, or in place its first argument, with the same values for any strides.
_INDIFFERENT = {
    *ELEMENTWISE,
    *("elu", "selu", "celu", "mish", "prelu", "softplus", "neg", "abs", "exp", "erf", "sqrt", "rsqrt", "pow"),
    *("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "mean", "sum", "amax", "cat", "pad", "batch_norm"),
    *("interpolate", "upsample_nearest2d", "upsample_bilinear2d"),
}


def _is_indifferent(user: Node) -> bool:
    name = nodes.name_of(user)
    if nodes.is_ours(user) or name in nodes.SIZES:
        return True
    result = nodes.tensor_of(user)
    if name not in _INDIFFERENT or result is None or result.requires_grad:
        return False
    return not nodes.may_write(user) or bool(name in ELEMENTWISE and nodes.is_in_place(user) and user.args)


def _is_written_in_other_order(node: Node) -> bool:
    if node.target not in (operators.linear, operators.convolution):
        return False
    value = nodes.traced(node)
    order = range(value.ndim) if node.target is operators.linear else orders.channels_last_order(value.ndim)
    return not nodes.is_same_shape(value.stride(), orders.strides_in(order, value.shape))


def restore_strides(graph: Graph) -> None:
    # Those whose strides may not be eager's.
    changed: set[Node] = set()
    for node in list(graph.nodes):
        if nodes.is_ours(node):
            may_differ = _is_written_in_other_order(node)
        else:
            sources = node.all_input_nodes[:1] if nodes.is_in_place(node) else node.all_input_nodes
            may_differ = nodes.tensor_of(node) is not None and not changed.isdisjoint(sources)
        if not may_differ:
            continue
        users = list(node.users)
        if all(map(_is_indifferent, users)):
            changed.add(node)
            continue
        copy = nodes.call(node.next, operators.lay_out, node, orders.order_of(nodes.traced(node)), like=node)
        for user in users:
            user.replace_input_with(node, copy)
