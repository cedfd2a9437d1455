"""Reads a node alike in Dynamo's graphs, which call Python's functions and methods, and in exported ones."""

import inspect
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

_NAMESPACES = torch, torch.nn.functional, torch._C._nn, Tensor, operator
_SYNONYMS = {
    "iadd": "add_",
    "isub": "sub_",
    "imul": "mul_",
    "itruediv": "div_",
    "ipow": "pow_",
    "truediv": "div",
    "true_divide": "div",
    "divide": "div",
    "multiply": "mul",
    "subtract": "sub",
    "clip": "clamp",
    "clip_": "clamp_",
    "concat": "cat",
    "concatenate": "cat",
    "and_": "and",
    "or_": "or",
    "not_": "not",
}
SIZES = "size", "sym_size", "dim"
_OTHER_WRITERS = {"setitem", "iand", "ior", "ixor", "imod", "ifloordiv", "ilshift", "irshift", "imatmul"}
# These may update statistics, or renormalise rows, unless that parameter is false or None.
_WRITES_IF = {"batch_norm": "training", "instance_norm": "use_input_stats", "embedding": "max_norm"}
_WRITES_IF |= {"native_batch_norm": "training", "embedding_bag": "max_norm"}


def _spelling(node: Node) -> str:
    target = node.target
    if node.op == "call_method":
        return str(target)
    if node.op != "call_function":
        return ""
    if isinstance(target, torch._ops.OpOverload):
        return str(target._opname) if target.namespace == "aten" else ""
    name = getattr(target, "__name__", "")
    return (
        name if target is getattr or any(getattr(each, name, None) is target for each in _NAMESPACES) else ""
    )


def _python_arguments(node: Node) -> dict[str, Any]:
    """By name, for a function that is written in Python."""
    if not inspect.isfunction(node.target):
        return {}
    bound = inspect.signature(node.target).bind(*node.args, **node.kwargs)
    bound.apply_defaults()
    return bound.arguments


def is_in_place(node: Node) -> bool:
    spelling = _spelling(node)
    is_named_so = _SYNONYMS.get(spelling, spelling).endswith("_") and not spelling.endswith("__")
    return is_named_so or bool(spelling and _python_arguments(node).get("inplace"))


def name_of(node: object) -> str:
    """Of the operation, whether or not it is in place. It is empty for any that is not PyTorch's own."""
    spelling = _spelling(node) if isinstance(node, Node) else ""
    return spelling if spelling.endswith("__") else _SYNONYMS.get(spelling, spelling).removesuffix("_")


def is_ours(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "tilewright"


def may_write(node: Node) -> bool:
    """Whether it could change a tensor, or the state under which later nodes run."""
    if node.op in ("placeholder", "get_attr") or is_ours(node):
        return False
    name = name_of(node)
    if not name or name in _OTHER_WRITERS or name.startswith(("__i", "__set")) or name == "backward":
        return True
    if name in _WRITES_IF:
        named = _python_arguments(node)
        if name == "batch_norm" and not named:
            return bool(node.args[5] if len(node.args) > 5 else True)
        return bool(named.get(_WRITES_IF[name], name != "embedding"))
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable)
    return is_in_place(node) or node.kwargs.get("out") is not None


def is_undisturbed(first: Node, last: Node, apart_from: Sequence[Node] = ()) -> bool:
    """Whether what `first` reads is the same when `last` runs."""
    node = first.next
    while first is not last and node is not last:
        if node not in apart_from and may_write(node):
            return False
        node = node.next
    return True


def arguments(node: Node, *required: str, **optional: Any) -> dict[str, Any] | None:
    """By name, or None if the call has others. `required` and `optional` are in the call's order."""
    names = [*required, *optional]
    found = optional | dict(zip(names, node.args, strict=False)) | dict(node.kwargs)
    return found if len(node.args) <= len(names) and found.keys() == set(names) else None


def traced(node: object) -> Any:
    """The value that tracing gave it, or the argument itself if it is no node."""
    return node.meta.get("val", node.meta.get("example_value")) if isinstance(node, Node) else node


def tensor_of(node: object) -> Tensor | None:
    """Its traced value, if that is an ordinary tensor whose shape and strides can be trusted."""
    value = traced(node)
    if not isinstance(node, Node) or type(value) is not FakeTensor or node.meta.get("is_unsteady"):
        return None
    if value.layout != torch.strided or value.is_nested or value.is_neg() or value._is_zerotensor():
        return None
    return None if torch._C._functorch.is_functorch_wrapped_tensor(value) else value


def storage_of(node: Node) -> int | None:
    value = traced(node)
    is_plain = type(value) is FakeTensor and torch._C._has_storage(value)
    return value.untyped_storage()._cdata if is_plain else None


def number_of(argument: object, may_specialise: bool = True) -> float | None:
    """Dynamo may leave a float attribute open. To ask for its value makes the graph hold only for that."""
    value = traced(argument)
    if isinstance(value, torch.SymFloat) and may_specialise and value.node.has_hint():
        return float(value)
    return float(value) if isinstance(value, int | float) else None


def is_same_shape(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """At every size that the graph may meet."""
    pairs = zip(first, second, strict=True)
    return len(first) == len(second) and all(statically_known_true(a == b) for a, b in pairs)


def call(before: Node, target: Any, *given: Any, like: Node | None = None) -> Node:
    """A new node. It stands for the value of `like`, or else for what the target gives when it is traced."""
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target, given)
    if like is not None:
        node.meta = dict(like.meta)
        return node
    values: Any = torch.fx.node.map_arg(given, traced)
    with traced(node.all_input_nodes[0]).fake_mode, torch.no_grad():
        node.meta["val"] = target(*values)
    return node


def erase(node: Node) -> None:
    """Along with the views and numbers that only it used."""
    inputs = node.all_input_nodes
    node.graph.erase_node(node)
    for each in inputs:
        is_idle = name_of(each) in ("item", "view", "reshape", "t", "transpose", "permute", "getattr")
        if is_idle and not each.users and not each._erased and not may_write(each):
            erase(each)
