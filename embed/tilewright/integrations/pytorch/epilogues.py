"""Finds the operations after a layer that can be its epilogue."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from . import formulas, nodes
from .steps import Step

_MOST_STEPS = 16
_PLAIN: dict[str, list[Step]] = {
    **{name: [(name,)] for name in ("relu", "silu", "sigmoid", "tanh", "hardswish")},
    "relu6": [("clamp", 0.0, 6.0)],
    "hardsigmoid": [("add", 3.0), ("clamp", 0.0, 6.0), ("multiply", 1 / 6)],
}
ELEMENTWISE = {*_PLAIN, "gelu", "leaky_relu", "hardtanh", "clamp", "add", "sub", "mul", "div"}
# Operations whose result is never a view of an argument.
_MAKE_NEW = {
    *ELEMENTWISE,
    "linear",
    "conv1d",
    "conv2d",
    "batch_norm",
    "layer_norm",
    "max_pool2d",
    "avg_pool2d",
}
FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16


@dataclass
class Chain:
    """Nodes in order, of which only the last has users outside the chain."""

    members: list[Node]
    steps: list[Step] = field(default_factory=list)

    @property
    def end(self) -> Node:
        return self.members[-1]

    @property
    def only_user(self) -> Node | None:
        return next(iter(self.end.users)) if len(self.end.users) == 1 else None

    def can_take(self, more: list[Node]) -> bool:
        """The layer will run where the chain ends, so its inputs must last until there."""
        before, after = nodes.tensor_of(self.end), nodes.tensor_of(more[-1])
        if before is None or after is None or after.requires_grad or after.dtype != before.dtype:
            return False
        return nodes.is_undisturbed(self.end, more[-1], apart_from=more)


def _fits_float32(number: float | None) -> bool:
    return number is not None and abs(number) <= torch.finfo(torch.float32).max


def _is_new(node: Node) -> bool:
    """Whether its value is a tensor that no earlier node has a name for."""
    return (nodes.is_ours(node) or nodes.name_of(node) in _MAKE_NEW) and not nodes.is_in_place(node)


def _is_unobserved(target: Any, writer: Node) -> bool:
    """Whether nothing but the writer's result shows that it changed the target."""
    readers = (user for user in target.users if user is not writer)
    if not all(user < writer and (_is_new(user) or nodes.name_of(user) in nodes.SIZES) for user in readers):
        return False
    if nodes.name_of(target) in ELEMENTWISE and nodes.is_in_place(target) and target.args:
        return _is_unobserved(target.args[0], target)
    return _is_new(target)


def _arithmetic(node: Node, x: Node) -> list[Step] | None:
    name, given = nodes.name_of(node), nodes.arguments(node, "input", "other", alpha=1)
    if given is None or given["alpha"] != 1 or given["input"] is given["other"]:
        return None
    is_first = given["input"] is x
    other = given["other" if is_first else "input"]
    if (number := nodes.number_of(other, may_specialise=False)) is not None:
        if name in ("sub", "div"):
            number = None if not (is_first and number) else -number if name == "sub" else 1 / number
        return [("add" if name in ("add", "sub") else "multiply", number)] if _fits_float32(number) else None
    value = nodes.tensor_of(other)
    if name not in ("add", "mul") or value is None or value.dtype not in FLOATS or not value.is_cpu:
        return None
    if nodes.is_in_place(node) and not is_first and not _is_unobserved(other, node):
        return None
    return [("add" if name == "add" else "multiply", other)]


def _clamp(low: Any, high: Any) -> list[Step] | None:
    least = -math.inf if low is None else nodes.number_of(low)
    most = math.inf if high is None else nodes.number_of(high)
    return None if least is None or most is None or not least <= most else [("clamp", least, most)]


def _steps_of(node: Node, x: Node) -> list[Step] | None:
    name = nodes.name_of(node)
    if name in ("add", "sub", "mul", "div"):
        return _arithmetic(node, x)
    if name in _PLAIN and nodes.arguments(node, "input", inplace=False):
        return _PLAIN[name]
    if name == "gelu" and (given := nodes.arguments(node, "input", approximate="none")):
        return [("gelu" if given["approximate"] == "none" else "gelu_tanh",)]
    if name == "leaky_relu" and (given := nodes.arguments(node, "input", negative_slope=0.01, inplace=False)):
        slope = nodes.number_of(given["negative_slope"])
        return [("leaky_relu", slope)] if _fits_float32(slope) else None
    if name == "hardtanh" and (given := nodes.arguments(node, "input", min_val=-1, max_val=1, inplace=False)):
        return _clamp(given["min_val"], given["max_val"])
    if name == "clamp" and (given := nodes.arguments(node, "input", min=None, max=None)):
        return _clamp(given["min"], given["max"])
    return None


def _next_steps(chain: Chain) -> tuple[list[Step], list[Node]] | None:
    if (user := chain.only_user) is None:
        return formulas.spelled_out(chain.end)
    steps = _steps_of(user, chain.end)
    return None if steps is None else (steps, [user])


def extend(chain: Chain) -> None:
    while found := _next_steps(chain):
        steps, members = found
        if len(chain.steps) + len(steps) > _MOST_STEPS or not chain.can_take(members):
            return
        # An operand may broadcast against the layer's result, but not the result against it.
        if not nodes.is_same_shape(nodes.traced(chain.end).shape, nodes.traced(members[-1]).shape):
            return
        chain.steps += steps
        chain.members += members
