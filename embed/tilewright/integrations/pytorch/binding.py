"""Makes a graph call our layers directly, which spares each call the dispatcher and the parsing."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from . import array_values, layers, nodes, operators, orders, watching
from .packing import Packed

# For each operator, its layer and the place of `operands` among its arguments. Those after it make the layer.
_KINDS: dict[Any, tuple[Any, int]] = {
    operators.linear: (layers.Linear, 3),
    operators.convolution: (layers.Convolution, 4),
}


class _Bank:
    """The weights of several layers, which are checked for changes together.

    That is far quicker than a check before each layer, when the last kernel has left the caches cold.
    """

    def __init__(self) -> None:
        self.inputs: list[Node] = []
        # Each with its tensors' places among the inputs, and whether it takes their transposes.
        self._layers: list[tuple[layers.Layer, list[tuple[int, bool]]]] = []

    def add(self, layer: layers.Layer, tensors: Sequence[Node]) -> int:
        places = [(len(self.inputs) + i, _source(each) is not each) for i, each in enumerate(tensors)]
        self.inputs += map(_source, tensors)
        self._layers.append((layer, places))
        return len(self._layers) - 1

    def _pack(self, tensors: Sequence[Tensor]) -> list[Packed]:
        return [
            layer.packed(
                *(tensors[place].t() if is_transposed else tensors[place] for place, is_transposed in places)
            )
            for layer, places in self._layers
        ]

    def packed(self, *tensors: Tensor) -> Any:
        return watching.made_from(tensors, self, self._pack, has_fixed_shapes=True)


def _source(weight: Any) -> Any:
    return weight.args[0] if nodes.name_of(weight) == "t" and not nodes.is_in_place(weight) else weight


def _is_fixed_input(node: Node) -> bool:
    """Dynamo then guards its shape, strides and type."""
    value = nodes.tensor_of(node)
    if node.op != "placeholder" or value is None:
        return False
    return all(isinstance(each, int) for each in (*value.shape, *value.stride()))


def _unless_all_true(mask: Tensor) -> Tensor | None:
    """Attention is quicker with no mask."""
    return None if mask.all() else mask


class _Stretch:
    """A run of nodes in which none may write to a tensor.

    Its weights and masks cannot change within it, so each is checked once for the whole run.
    """

    def __init__(self) -> None:
        self._bank, self._masks = _Bank(), dict[Node, Node]()
        self._packed: Node | None = None

    def mask(self, node: Node) -> Any:
        mask: Any = node.args[3]
        if mask is None or nodes.traced(mask).dtype != torch.bool:
            return mask
        if mask not in self._masks:
            self._masks[mask] = nodes.call(node, _unless_all_true, mask, like=mask)
        return self._masks[mask]

    def packed(self, node: Node, layer: layers.Layer) -> Node:
        tensors, graph = operators.weights_of(node), node.graph
        with graph.inserting_before(node):
            if layer.storage == "plain" or not all(_is_fixed_input(_source(each)) for each in tensors):
                return graph.call_function(layer.packed, tuple(tensors))
            self._packed = self._packed or graph.call_function(self._bank.packed)
            place = self._bank.add(layer, tensors)
            return graph.call_function(operator.getitem, (self._packed, place))

    def end(self) -> None:
        if self._packed is not None:
            self._packed.args = tuple(self._bank.inputs)


def _bind(node: Node, stretch: _Stretch, array_makers: set[Node]) -> None:
    given: Any = node.args
    dtype, inputs = nodes.traced(node).dtype, node.all_input_nodes
    layer: Any
    if node.target is operators.attention:
        layer = layers.Attention(given[4], given[5], given[6], dtype)
        node.args = *given[:3], stretch.mask(node)
    else:
        kind, operands = _KINDS[node.target]
        layer = kind(*given[operands + 1 :], dtype)
        node.args = given[0], stretch.packed(node, layer), *given[operands]
    layer.gives_array, node.target = node in array_makers, layer.run
    if isinstance(layer, layers.Convolution) and array_makers >= {node, given[0], *given[4]}:
        node.target = layer.on_arrays()
    for each in inputs:
        if not each.users and _source(each) is not each:
            node.graph.erase_node(each)


def bind(graph: Graph) -> None:
    writers = set(filter(nodes.may_write, graph.nodes)) | {graph.output_node()}
    array_makers, stretch = array_values.use_arrays(graph), _Stretch()
    for node in list(graph.nodes):
        if node in writers:
            stretch.end()
            stretch = _Stretch()
        elif node.target is operators.lay_out:
            node.target = orders.laid_out
        elif nodes.is_ours(node):
            _bind(node, stretch, array_makers)
