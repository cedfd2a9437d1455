"""Affine maps, as terms."""

from collections.abc import Sequence

from xdsl.ir import affine

from tilewright.aot.graph import indices
from tilewright.aot.graph.terms import INDEX, Term, constant


def results_of(given: affine.AffineMap, arguments: Sequence[Term]) -> tuple[Term, ...]:
    """The arguments are its dimensions, and then its symbols."""

    def term(expression: affine.AffineExpr) -> Term:
        if isinstance(expression, affine.AffineDimExpr):
            return arguments[expression.position]
        if isinstance(expression, affine.AffineSymExpr):
            return arguments[given.num_dims + expression.position]
        if isinstance(expression, affine.AffineConstantExpr):
            return constant(INDEX, expression.value)
        assert isinstance(expression, affine.AffineBinaryOpExpr)
        a, b, kind = term(expression.lhs), term(expression.rhs), expression.kind.name
        if kind in ("Add", "Mul"):
            return indices.add(a, b) if kind == "Add" else indices.multiply(a, b)
        below = indices.floor_divide(indices.add(a, b, -1) if kind == "CeilDiv" else a, b)
        return indices.subtract(a, indices.multiply(below, b)) if kind == "Mod" else below

    return tuple(map(term, given.results))
