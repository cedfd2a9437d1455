"""A function of several layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.support.errors import InputError

from . import indices
from .definitions import in_primitives
from .scalars import substituted
from .tensors import Buffer, Node, Tensor
from .terms import TRUE, Expr, Term, parts


@dataclass(frozen=True)
class Argument:
    name: str
    shape: tuple[int | None, ...]  # as it is declared, with None for a dynamic size
    element: str
    # MLIR's integers have no sign, and exporters write unsigned ones so too.
    takes_any_sign: bool = False

    def __str__(self) -> str:
        return f"%{self.name}: {shape_text(self.shape)}x{self.element}"

    def check(self, shape: Sequence[int], place: str) -> None:
        pairs = zip(self.shape, shape, strict=False)
        if len(shape) != len(self.shape) or any(declared not in (None, size) for declared, size in pairs):
            raise InputError(f"{place}: the input for {self} has the shape {shape_text(shape)}")


def shape_text(shape: Sequence[int | None]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "()"


class Guard(NamedTuple):
    """A condition on the sizes."""

    condition: Term
    line: int
    message: str


@dataclass(frozen=True)
class Network:
    name: str
    file: str
    line: int
    arguments: tuple[Argument, ...]
    # Those of the arguments. Sizes that must be equal have one symbol here, or are a number.
    buffers: tuple[Buffer, ...]
    # What made them so, by the argument and the axis.
    ties: Mapping[tuple[int, int], Guard]
    guards: tuple[Guard, ...]
    nodes: tuple[Node, ...]
    results: tuple[Tensor, ...]
    # The names of the results' elements, which say whether they are signed.
    result_elements: tuple[str, ...]
    buffer_count: int

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def symbols(self) -> list[Expr]:
        return [*dict.fromkeys(x for buffer in self.buffers for x in buffer.shape if isinstance(x, Expr))]

    def sizes(self, shapes: Sequence[Sequence[int]]) -> dict[Term, int]:
        """The value of each symbol for arguments of these shapes, which must fit the function."""
        found: dict[Term, int] = {}
        for number, (argument, shape) in enumerate(zip(self.arguments, shapes, strict=True)):
            argument.check(shape, self.place)
            for axis, (size, given) in enumerate(zip(self.buffers[number].shape, shape, strict=True)):
                if given != (wanted := size if isinstance(size, int) else found.setdefault(size, given)):
                    _, line, message = self.ties[number, axis]
                    fault = f"axis {axis} of %{argument.name} is {given} and must be {wanted}"
                    raise InputError(f"{self.file}:{line}: {fault}: {message}")
        for condition, line, message in self.guards:
            if value_at(condition, found) != TRUE:
                given_sizes = ", ".join(f"{x.data} = {found[x]}" for x in parts("symbol", condition))
                raise InputError(f"{self.file}:{line}: {message}, with {given_sizes}")
        return {each: found[each] for each in self.symbols}


def value_at(term: Term, sizes: Mapping[Term, int]) -> Term:
    return substituted(in_primitives(term), sizes)


def size_at(term: Term, sizes: Mapping[Term, int]) -> int:
    return indices.typical(value_at(term, sizes))
