"""Tensors, and the nodes that compute them.

A view has no node: its element is a load at other indices, or a constant.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from . import indices
from .indices import Shape
from .scalars import apply, substituted
from .terms import TOO_LONG, TRUE, Expr, Term, args_of, free, parts, type_of, variable


@dataclass(eq=False)
class Buffer:
    """A dense row-major array."""

    number: int
    shape: Shape
    type: str
    # A NumPy array, if it is a constant.
    values: Any = None

    def __hash__(self) -> int:
        return self.number

    @property
    def count(self) -> Term:
        return indices.multiply(*self.shape)

    def at(self, places: Iterable[Term], condition: Term = TRUE) -> Expr:
        """A load. Where the condition fails, nothing is read and its value is any."""
        return variable("load", self.type, self, (condition, *places))

    @property
    def tensor(self) -> "Tensor":
        return Tensor(self.shape, self.at(indices.loops_over(self.shape)))


class Buffers:
    """Makes them, each with a number of its own."""

    def __init__(self, first: int = 0) -> None:
        self._numbers = itertools.count(first)

    def __call__(self, shape: Iterable[Term], type: str, values: Any = None) -> Buffer:
        return Buffer(next(self._numbers), tuple(shape), type, values)


def offset_of(load: Expr) -> Term:
    """In elements."""
    return indices.linearize(load.args[1:], load.data.shape)


def is_plain_load(term: Term) -> bool:
    """One with no condition, whose indices read nothing."""
    return args_of(term, "load")[:1] == (TRUE,) and len(parts("load", term)) == 1


def is_all_in_order(load: Expr, shape: Shape) -> bool:
    """Whether, as the element of a tensor of this shape, it is its buffer with at most another shape."""
    is_all = load.args[0] == TRUE and load.data.count == indices.multiply(*shape)
    return is_all and offset_of(load) == indices.linearize(indices.loops_over(shape), shape)


def is_view(element: Term) -> bool:
    """Whether it needs no memory. Reshapes that do not cancel grow, until a copy ends the chain."""
    if isinstance(element, Expr) and is_plain_load(element):
        return element.length < TOO_LONG
    return all(each.op in ("symbol", "undefined") for each in free(element))


def buffers_in(*terms: Term) -> list[Buffer]:
    return sorted({load.data for load in parts("load", *terms)}, key=hash)


class Tensor(NamedTuple):
    shape: Shape
    # In terms of `indices.loops_over(shape)`.
    element: Term

    @property
    def type(self) -> str:
        return type_of(self.element)

    def at(self, places: Sequence[Term], condition: Term = TRUE) -> Term:
        term = substituted(self.element, dict(zip(indices.loops_over(self.shape), places, strict=True)))
        if condition == TRUE:
            return term
        return with_loads(term, lambda x: x.data.at(x.args[1:], apply("andi", condition, x.args[0])))

    def reshaped(self, shape: Shape) -> "Tensor":
        flat = indices.linearize(indices.loops_over(shape), shape)
        return Tensor(shape, self.at(indices.delinearize(flat, self.shape)))


def with_loads(term: Term, replaced: Callable[[Expr], Term]) -> Term:
    """A load whose indices hold others gets those replaced first."""
    found: dict[Term, Term] = {}
    for load in sorted(parts("load", term), key=lambda each: len(each.free)):
        condition, *places = (substituted(each, found) if parts("load", each) else each for each in load.args)
        found[load] = replaced(load.data.at(places, condition))
    return substituted(term, found)


def seen_through(term: Term, views: dict[Buffer, Tensor]) -> Term:
    """With the elements of these tensors in place of loads from those buffers."""
    return with_loads(term, lambda x: views[x.data].at(x.args[1:], x.args[0]) if x.data in views else x)


def accumulator(number: int, type: str) -> Expr:
    return variable("accumulator", type, number)


class Origin(NamedTuple):
    line: int
    op: str


class Padding(NamedTuple):
    source: Tensor
    before: Shape
    value: Term


@dataclass(eq=False)
class Node:
    """Each element of `out` is `starts[0]`, unless it has `updates`.

    Then there is an accumulator for each start, and all are updated at each turn of the loops over `depth`.
    The first is the result.
    """

    out: Buffer
    origins: tuple[Origin, ...]
    starts: tuple[Term, ...]
    updates: tuple[Term, ...] = field(default=(), kw_only=True)
    depth: Shape = field(default=(), kw_only=True)
    # What it is, if it only pads a tensor.
    padding: Padding | None = field(default=None, kw_only=True)

    @property
    def loops(self) -> tuple[Term, ...]:
        return indices.loops_over(self.out.shape)

    @property
    def inner_loops(self) -> tuple[Term, ...]:
        return indices.loops_over(self.depth, len(self.out.shape))

    @property
    def terms(self) -> tuple[Term, ...]:
        return *self.starts, *self.updates

    @property
    def inputs(self) -> list[Buffer]:
        return buffers_in(*self.terms)

    def with_terms(self, change: Callable[[Term], Term]) -> Self:
        return replace(self, starts=tuple(map(change, self.starts)), updates=tuple(map(change, self.updates)))

    def reduction(self) -> tuple[str, Term] | None:
        """The operation that joins its terms, and a term, if their order does not matter."""
        own, update = accumulator(0, self.out.type), self.updates[0] if len(self.updates) == 1 else 0
        if isinstance(update, int):
            return None
        if update.op == "polynomial":
            op, term = "addi", indices.subtract(update, own)
        elif update.op in _ASSOCIATIVE and own in update.args:
            op, term = update.op, update.args[update.args[0] == own]
        else:
            return None
        return None if parts("accumulator", term) else (op, term)


_ASSOCIATIVE = {"addf", "mulf", "addi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui"}
_ASSOCIATIVE |= {"maximumf", "minimumf", "maxnumf", "minnumf"}


def needed(nodes: Sequence[Node], results: Iterable[Buffer]) -> list[Node]:
    wanted, found = set(results), []
    for node in reversed(nodes):
        if node.out in wanted:
            found.append(node)
            wanted.update(node.inputs)
    return found[::-1]
