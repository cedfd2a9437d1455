"""Collects a function's nodes, and what its operations require of its sizes."""

from collections.abc import Sequence

from tilewright.aot.graph import indices
from tilewright.aot.graph.function import Guard
from tilewright.aot.graph.indices import Shape
from tilewright.aot.graph.scalars import compare, rewritten
from tilewright.aot.graph.tensors import Buffer, Buffers, Node, Origin, Padding, Tensor, is_view
from tilewright.aot.graph.terms import (
    FALSE,
    INDEX,
    TRUE,
    Term,
    free,
    op_of,
    post_order,
    type_of,
)
from tilewright.support.errors import InputError

SIZE_STEP_LIMIT = 512


def written_out(term: Term) -> Term:
    """Undoes `indices.as_size`, so that sizes can be compared as polynomials."""
    return rewritten(term, lambda part: part.args[0] if part.op == "size" else part)


class Builder:
    def __init__(self) -> None:
        self.new_buffer = Buffers()
        self.nodes: list[Node] = []
        self.padded: set[Buffer] = set()
        self.guards: dict[Term, Guard] = {}
        # Each is a symbol, what it must equal, and why.
        self.equalities: list[tuple[Term, Term, Guard]] = []
        # That of the operation that is being read.
        self.origin = Origin(0, "")

    def require(self, condition: Term, message: str) -> None:
        if any(each.op != "symbol" for each in free(condition)):
            raise InputError(
                f"{self.origin.op} depends on the values in a tensor, where only sizes may count"
            )
        if condition == FALSE:
            raise InputError(message)
        for part in post_order([condition], lambda each: each.op != "andi"):
            if part.op != "andi" and part != TRUE and part not in self.guards:
                self.guards[part] = Guard(part, self.origin.line, message)
                if part.op == "cmpi" and part.data == "eq" and type_of(part.args[0]) == INDEX:
                    self._note_equality(indices.subtract(*part.args), self.guards[part])

    def _note_equality(self, zero: Term, guard: Guard) -> None:
        """If `zero` being 0 means that a symbol equals another symbol or a number, records that."""
        for factors, number in indices.monomials(zero).items():
            if [*map(op_of, factors)] == ["symbol"]:
                other, rest = indices.divided(
                    indices.subtract(indices.multiply(number, *factors), zero), number
                )
                if rest == 0 and (other >= 0 if isinstance(other, int) else other.op == "symbol"):
                    self.equalities.append((factors[0], other, guard))
                    return

    def require_equal(self, a: Term, b: Term, what: str) -> None:
        a, b = written_out(a), written_out(b)
        are_static = isinstance(a, int) and isinstance(b, int)
        self.require(compare("eq", a, b), f"{what} is {a} and {b}" if are_static else f"{what} differs")

    def size(self, term: Term) -> Term:
        term = written_out(term)
        if sum(1 for _ in post_order([term])) > SIZE_STEP_LIMIT:
            raise InputError(f"a size takes more than the limit of {SIZE_STEP_LIMIT} steps to work out")
        shown = indices.size_text(term)
        self.require(
            compare("sge", term, 0), f"{self.origin.op} is given the size {shown}, which is negative"
        )
        return indices.as_size(term)

    def node(
        self,
        shape: Shape,
        starts: Sequence[Term],
        updates: Sequence[Term] = (),
        depth: Shape = (),
        padding: Padding | None = None,
    ) -> Tensor:
        out = self.new_buffer(shape, type_of(starts[0]))
        self.nodes.append(
            Node(out, (self.origin,), (*starts,), updates=(*updates,), depth=depth, padding=padding)
        )
        if padding:
            self.padded.add(out)
        return out.tensor

    def tensor(self, shape: Shape, element: Term) -> Tensor:
        """A view if it can be one."""
        return Tensor(shape, element) if is_view(element) else self.node(shape, [element])
