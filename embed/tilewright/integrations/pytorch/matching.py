"""Puts one of our operators in the place of a layer and its epilogue."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from . import composites, epilogues, nodes, operators, orders, steps
from .epilogues import FLOATS, Chain

NEEDS_GRADIENTS = "it needs gradients"
_VIEWS = {"t", "transpose", "permute", "view", "squeeze", "unsqueeze", "narrow", "slice", "select", "detach"}
_VIEWS |= {"getattr", "split", "split_with_sizes", "chunk", "unbind"}
_VIEWS_OR_COPIES = {"getitem", "reshape", "flatten", "to", "contiguous"}
_WITHOUT_KERNELS = {"conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "convolution"}
_WITHOUT_KERNELS |= {"bmm", "baddbmm", "einsum", "bilinear", "lstm", "gru", "rnn_tanh", "rnn_relu"}


class Left(Exception):
    """Why a layer stays with PyTorch."""


@dataclass
class Matcher:
    # The graph's inputs that are parameters or buffers, and that it does not write to.
    weights: set[Node]
    # How linear layers keep them.
    storage: str
    # Whether the graph differentiates in forward mode, which traced values do not show.
    has_tangents: bool
    # Whether autocast is on for any of it.
    may_autocast: bool

    def is_weight(self, node: object) -> bool:
        """Or a view of one, unless its shape varies: each shape would keep a packed copy."""
        if not isinstance(node, Node):
            return False
        if node in self.weights:
            return True
        name = nodes.name_of(node)
        if name not in _VIEWS | _VIEWS_OR_COPIES or not node.args or not self.is_weight(node.args[0]):
            return False
        if not all(isinstance(size, int) for size in getattr(nodes.traced(node), "shape", ())):
            return False
        return name in _VIEWS or nodes.storage_of(node.all_input_nodes[0]) in (None, nodes.storage_of(node))

    def take(self, node: Node) -> str | None:
        """Says what it fused. None means that the node is no layer."""
        matchers: dict[str, Callable[[Node], str | None]] = {
            "linear": self._linear,
            "addmm": self._addmm,
            "matmul": self._matmul,
            "mm": self._matmul,
            "conv1d": self._convolution,
            "conv2d": self._convolution,
            "scaled_dot_product_attention": self._attention,
        }
        name = nodes.name_of(node)
        if name in matchers and not nodes.is_in_place(node):
            if self.has_tangents:
                raise Left("it may need a tangent")
            return matchers[name](node)
        if name in _WITHOUT_KERNELS:
            raise Left("there is no kernel for it")
        if name in composites.NAMES:
            value = nodes.traced(node)
            needs_gradients = (value[0] if isinstance(value, tuple | list) else value).requires_grad
            raise Left(NEEDS_GRADIENTS if needs_gradients else "its device, types or results do not suit")
        return None

    def _linear(self, node: Node) -> str:
        given = _arguments(node, "input", "weight", bias=None)
        return self._product(node, given["input"], given["weight"], given["bias"], is_transposed=False)

    def _addmm(self, node: Node) -> str:
        given = _arguments(node, "input", "mat1", "mat2", beta=1, alpha=1)
        if (given["beta"], given["alpha"]) != (1, 1):
            raise Left("its alpha or beta is not 1")
        return self._product(node, given["mat1"], given["mat2"], given["input"], is_transposed=True)

    def _matmul(self, node: Node) -> str:
        given = _arguments(node, "input", "mat2" if "mat2" in node.kwargs else "other")
        x, weight = given["input"], given["mat2" if "mat2" in given else "other"]
        if not self.is_weight(weight):
            raise Left("its right operand is no fixed weight")
        return self._product(node, x, weight, None, is_transposed=True)

    def _product(self, node: Node, x: Node, weight: Node, bias: Node | None, is_transposed: bool) -> str:
        result = self._checked(node, x, weight, bias)
        matrix = nodes.traced(weight)
        if matrix.ndim != 2:
            raise Left("its weight is no matrix")
        _check_not_empty(matrix)
        chain, biases = Chain([node]), []
        storage = self.storage if self.is_weight(weight) else "plain"
        if storage != "plain" and result.dtype == torch.float64:
            storage = "packed"
        if bias is not None:
            is_vector = nodes.is_same_shape(nodes.traced(bias).shape, result.shape[-1:])
            if is_vector and (storage == "plain" or self.is_weight(bias)):
                biases.append(bias)
            else:
                chain.steps.append(("add", bias))
        depth = nodes.traced(x).shape[-1]
        if isinstance(depth, int) and (rows := _take_view(chain)) is not None:
            x = nodes.call(chain.end, torch.ops.aten.reshape.default, x, [*rows, depth])
        epilogues.extend(chain)
        text, operands = steps.as_text(chain.steps)
        if is_transposed:
            weight = nodes.call(chain.end, torch.ops.aten.t.default, weight)
        x = _converted(chain.end, x, result.dtype)
        _replace(chain, operators.linear, x, [weight], biases, operands, text, storage)
        return _description("linear", chain, storage)

    def _convolution(self, node: Node) -> str:
        given = _arguments(node, "input", "weight", bias=None, stride=1, padding=0, dilation=1, groups=1)
        x, weight, bias = given["input"], given["weight"], given["bias"]
        result, filters = self._checked(node, x, weight, bias), nodes.traced(weight)
        if result.ndim != filters.ndim:
            raise Left("its input has no batch axis")
        _check_not_empty(filters)
        axes = filters.ndim - 2
        stride, dilation = _per_axis(given["stride"], axes), _per_axis(given["dilation"], axes)
        padding = _padding(given["padding"], filters, dilation)
        (groups,) = _per_axis(given["groups"], 1)
        chain = Chain([node])
        x = _without_padding(chain, x, padding)
        is_constant = self.is_weight(weight) and (bias is None or self.is_weight(bias))
        norm, eps = self._batch_norm(chain) if is_constant else ([], 0.0)
        epilogues.extend(chain)
        text, operands = steps.as_text(chain.steps)
        storage = "packed" if is_constant else "plain"
        x = _converted(chain.end, x, result.dtype)
        window = stride, padding, dilation, groups
        _replace(chain, operators.convolution, x, weight, bias, norm, operands, eps, *window, text, storage)
        return _description("convolution + batch_norm" if norm else "convolution", chain, storage)

    def _batch_norm(self, chain: Chain) -> tuple[list[Node], float]:
        """Takes one that follows into the chain."""
        user, none = chain.only_user, (list[Node](), 0.0)
        if user is None or nodes.name_of(user) != "batch_norm" or not chain.can_take([user]):
            return none
        statistics, affine = ("running_mean", "running_var"), {"weight": None, "bias": None}
        others = {"training": False, "momentum": 0.1, "eps": 1e-5}
        if inspect.isfunction(user.target):
            given = nodes.arguments(user, "input", *statistics, **affine, **others)
        else:
            given = nodes.arguments(user, "input", *affine, *statistics, *others, "cudnn_enabled")
        if given is None or given["training"] is not False or (eps := nodes.number_of(given["eps"])) is None:
            return none
        names = [*statistics, *affine] if given["weight"] or given["bias"] else statistics
        norm = [given[name] for name in names]
        if not all(self.is_weight(each) and nodes.tensor_of(each) is not None for each in norm):
            return none
        chain.members.append(user)
        return norm, eps

    def _attention(self, node: Node) -> str:
        optional = {
            "attn_mask": None,
            "dropout_p": 0.0,
            "is_causal": False,
            "scale": None,
            "enable_gqa": False,
        }
        given = _arguments(node, "query", "key", "value", **optional)
        inputs, mask = [given[name] for name in ("query", "key", "value")], given["attn_mask"]
        result = self._checked(node, *inputs)
        if result.dtype == torch.float64:
            raise Left(f"it is in {result.dtype}")
        if nodes.number_of(given["dropout_p"]) != 0:
            raise Left("it has dropout")
        shapes = [nodes.traced(each).shape for each in inputs]
        if min(map(len, shapes)) < 3 or not nodes.is_same_shape(shapes[0][:-1], result.shape[:-1]):
            raise Left("it has no axis of heads, or its queries are broadcast")
        if mask is not None and nodes.tensor_of(mask) is None:
            raise Left("its mask is no ordinary tensor")
        scale = None if given["scale"] is None else nodes.number_of(given["scale"])
        if not isinstance(given["is_causal"], bool) or (scale is None) != (given["scale"] is None):
            raise Left("its scale or is_causal varies from call to call")
        if mask is not None and nodes.traced(mask).dtype not in (torch.bool, torch.float32):
            mask = _converted(node, mask, result.dtype)
        inputs = [_converted(node, each, result.dtype) for each in inputs]
        _replace(
            Chain([node]),
            operators.attention,
            *inputs,
            mask,
            given["is_causal"],
            scale,
            orders.order_of(result),
        )
        return "attention"

    def _checked(self, node: Node, *inputs: Node | None) -> Tensor:
        """The node's value, if it and its inputs suit the kernels."""
        values = [nodes.tensor_of(each) for each in (node, *inputs) if each is not None]
        for value in values:
            if value is None:
                raise Left("it takes no ordinary tensor, or one whose shape is changed in place")
            if not value.is_cpu:
                raise Left(f"it is on the device {value.device.type}")
            if value.dtype not in FLOATS:
                raise Left(f"it is in {value.dtype}")
        result: Tensor = nodes.traced(node)
        if result.requires_grad:
            raise Left(NEEDS_GRADIENTS)
        # Tracing lets through the mixtures that eager mode refuses.
        types = {value.dtype for value in values if value is not None}
        if len(types) > 1 and (not self.may_autocast or result.dtype.itemsize > 2 or torch.float64 in types):
            raise Left("its operands differ in type")
        return result


def _arguments(node: Node, *required: str, **optional: Any) -> dict[str, Any]:
    if (given := nodes.arguments(node, *required, **optional)) is None:
        raise Left("it has arguments that the kernels lack")
    return given


def _check_not_empty(weight: Tensor) -> None:
    if any(isinstance(size, int) and not size for size in weight.shape):
        raise Left("its weight is empty")


def _converted(before: Node, x: Node, dtype: torch.dtype) -> Node:
    """As autocast would."""
    return x if nodes.traced(x).dtype == dtype else nodes.call(before, torch.ops.aten.to.dtype, x, dtype)


def _replace(chain: Chain, operator: Any, *given: Any) -> None:
    fused = nodes.call(chain.end, operator, *given, like=chain.end)
    chain.end.replace_all_uses_with(fused)
    for member in reversed(chain.members):
        if not member._erased:
            nodes.erase(member)


def _description(layer: str, chain: Chain, storage: str) -> str:
    notes = {"packed": "", "plain": ", on weights that vary and so are packed in each call"}
    note = notes.get(storage, f", on {storage[0]}-bit weights")
    return " + ".join([layer, *(step[0] for step in chain.steps)]) + note


def _take_view(chain: Chain) -> list[Any] | None:
    """Models flatten a product's rows and then view its result, before the steps that follow. If there are
    such steps it takes them all, and returns the sizes that the rows must have from the start."""
    view = chain.only_user
    if view is None or nodes.name_of(view) not in ("view", "reshape") or view.kwargs or chain.steps:
        return None
    sizes: Any = view.args[1] if len(view.args) == 2 else view.args[1:]
    if nodes.name_of(sizes) == "Size":
        sizes = sizes.args[0]
    if not isinstance(sizes, list | tuple) or not chain.can_take([view]):
        return None
    if not nodes.is_same_shape(nodes.traced(view).shape[-1:], nodes.traced(chain.end).shape[-1:]):
        return None
    longer = Chain([*chain.members, view])
    epilogues.extend(longer)
    if not longer.steps:
        return None
    chain.members, chain.steps = longer.members, longer.steps
    return list(sizes[:-1])


def _per_axis(given: Any, axes: int) -> list[int]:
    values = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(each, int) for each in values):
        raise Left("its stride, padding, dilation or groups vary from call to call")
    return values * axes if len(values) == 1 else values


def _padding(given: Any, filters: Tensor, dilation: list[int]) -> list[int]:
    """Before and after each axis."""
    if given == "same":
        taps = _per_axis(tuple(filters.shape[2:]), len(dilation))
        totals = [(count - 1) * step for count, step in zip(taps, dilation, strict=True)]
        return [side for total in totals for side in (total // 2, total - total // 2)]
    return [side for side in _per_axis(0 if given == "valid" else given, len(dilation)) for _ in range(2)]


def _without_padding(chain: Chain, x: Node, padding: list[int]) -> Node:
    """Moves the zeros that `pad` puts around x into the convolution's own padding."""
    if nodes.name_of(x) != "pad" or len(x.users) != 1 or not nodes.is_undisturbed(x, chain.end):
        return x
    given = nodes.arguments(x, "input", "pad", mode="constant", value=None)
    if given is None or given["mode"] != "constant" or given["value"] not in (None, 0):
        return x
    sides, source = given["pad"], given["input"]
    if not isinstance(sides, list | tuple) or len(sides) > len(padding) or nodes.tensor_of(source) is None:
        return x
    if not all(isinstance(side, int) and side >= 0 for side in sides):
        return x
    # `pad` lists the last axis first.
    for place, side in enumerate(sides):
        padding[len(padding) - 2 - place // 2 * 2 + place % 2] += side
    chain.members.insert(0, x)
    return source  # type: ignore[no-any-return]
