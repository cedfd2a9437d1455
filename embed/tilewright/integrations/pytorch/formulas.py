"""Recognises activations that a model spells out in arithmetic, in whatever order it does so.

A value is a polynomial in the input x and in functions of such polynomials, as `0.5x + 0.5x·erf(0.707x)` is.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from torch.fx import Node

from . import nodes
from .steps import Step

# A term is a power of x, times at most one function: its name, and its argument as a sorted polynomial.
Function = tuple[str, tuple[tuple[int, float], ...]]
Formula = dict[tuple[int, Function | None], float]

_X: Formula = {(1, None): 1.0}
_MOST_NODES = 16
_ROOT = math.sqrt(2 / math.pi)
# Models write their constants to six digits or more.
_TOLERANCE = 5e-6


def _sum(first: Formula, second: Formula, sign: float = 1) -> Formula:
    return {term: first.get(term, 0) + sign * second.get(term, 0) for term in first | second}


def _product(first: Formula, second: Formula) -> Formula | None:
    result: Formula = defaultdict(float)
    for (power, function), factor in first.items():
        for (other_power, other_function), other_factor in second.items():
            if function and other_function:
                return None
            result[power + other_power, function or other_function] += factor * other_factor
    return result


def _formula_of(node: Node, known: Mapping[Node, Formula]) -> Formula | None:
    name, given = nodes.name_of(node), []
    for argument in node.args[:1] if name == "relu6" else node.args:
        if isinstance(argument, Node) and argument in known:
            given.append(known[argument])
        elif isinstance(argument, int | float):
            given.append({(0, None): float(argument)})
        else:
            return None
    if node.kwargs.keys() - {"inplace"} or nodes.may_write(node):
        return None
    if name in ("tanh", "erf", "sigmoid", "relu6") and not any(function for _, function in given[0]):
        polynomial = tuple(sorted((power, factor) for (power, _), factor in given[0].items()))
        return {(0, (name, polynomial)): 1.0}
    if len(given) != 2:
        return None
    first, second = given
    number: Any = node.args[1]
    if name in ("add", "sub"):
        return _sum(first, second, 1 if name == "add" else -1)
    if name == "mul":
        return _product(first, second)
    if name == "div" and isinstance(number, int | float) and number:
        return _product(first, {(0, None): 1 / number})
    if name == "pow" and first == _X and number in (2, 3):
        return {(int(number), None): 1.0}
    return None


def _is_near(actual: Mapping[int, float], wanted: Mapping[int, float]) -> bool:
    is_close = (math.isclose(actual[key], wanted[key], rel_tol=_TOLERANCE) for key in wanted)
    return actual.keys() == wanted.keys() and all(is_close)


def _steps_for(formula: Formula) -> list[Step] | None:
    functions = {function for _, function in formula if function}
    if len(functions) != 1 or any(power != 1 for power, _ in formula):
        return None
    name, polynomial = function = functions.pop()
    inside, alone, factor = dict(polynomial), formula.get((1, None), 0), formula[1, function]
    if math.isclose(alone, 0.5) and math.isclose(factor, 0.5):
        if name == "erf" and _is_near(inside, {1: math.sqrt(0.5)}):
            return [("gelu",)]
        if name == "tanh" and _is_near(inside, {1: _ROOT, 3: 0.044715 * _ROOT}):
            return [("gelu_tanh",)]
    if name == "sigmoid" and (alone, factor) == (0, 1) and inside.keys() == {1} and 0.1 < inside[1] < 10:
        slope = inside[1]
        return [("silu",)] if slope == 1 else [("multiply", slope), ("silu",), ("multiply", 1 / slope)]
    if name == "relu6" and not alone and math.isclose(factor, 1 / 6) and inside == {0: 3, 1: 1}:
        return [("hardswish",)]
    return None


def spelled_out(x: Node) -> tuple[list[Step], list[Node]] | None:
    """The steps, and their nodes in order, if an activation is all that reads x."""
    known, waiting = {x: _X}, set(x.users)
    while waiting and len(known) <= _MOST_NODES:
        node = min(waiting)
        if (formula := _formula_of(node, known)) is None:
            return None
        known[node] = formula
        waiting.remove(node)
        if not waiting and (steps := _steps_for(formula)):
            return steps, list(known)[1:]
        waiting |= set(node.users)
    return None
