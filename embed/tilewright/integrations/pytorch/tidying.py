"""Prepares a graph for matching, so that a value's users are the operations that really read it."""

from torch.fx import Graph, Node

from . import nodes
from .epilogues import ELEMENTWISE

_DROPOUTS = {"dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_dropout"}
_CHANGES_OF_FORM = {"t", "transpose", "swapaxes", "swapdims", "squeeze", "unsqueeze", "as_strided", "set"}
_CHANGES_OF_FORM |= {"resize", "resize_as", "detach", "requires_grad"}


def _is_idle_dropout(node: Node) -> bool:
    if nodes.name_of(node) not in _DROPOUTS:
        return False
    given = nodes.arguments(node, "input", p=0.5, training=True, inplace=False)
    return given is not None and (given["training"] is False or given["p"] == 0)


def _distrust_values_that_change_form(graph: Graph) -> None:
    """Tracing changes such a value too, so it shows only the last of its forms."""
    changed = [
        nodes.traced(node.kwargs.get("out") or node.all_input_nodes[0])
        for node in graph.nodes
        if node.kwargs.get("out") or (nodes.name_of(node) in _CHANGES_OF_FORM and nodes.is_in_place(node))
    ]
    for node in graph.nodes:
        if any(nodes.traced(node) is value for value in changed):
            node.meta["is_unsteady"] = True


def _pass_by_position(graph: Graph) -> None:
    """For a model that calls our operators itself."""
    for node in filter(nodes.is_ours, graph.nodes):
        named = node.target._schema.arguments[len(node.args) :]
        node.args, node.kwargs = (*node.args, *(node.kwargs[each.name] for each in named)), {}


def tidy(graph: Graph) -> None:
    _distrust_values_that_change_form(graph)
    _pass_by_position(graph)
    for node in list(graph.nodes):
        name, first = nodes.name_of(node), node.args[0] if node.args else None
        if not isinstance(first, Node):
            continue
        if _is_idle_dropout(node):
            node.replace_all_uses_with(first)
            nodes.erase(node)
        elif name in ELEMENTWISE and nodes.is_in_place(node) and nodes.tensor_of(first) is not None:
            # It returns the tensor that it changed, so later users may as well name its result.
            for user in [user for user in first.users if user > node]:
                user.replace_input_with(first, node)
    for node in reversed(list(graph.nodes)):
        if nodes.name_of(node) in (*nodes.SIZES, "getitem") and not node.users and not node._erased:
            graph.erase_node(node)
