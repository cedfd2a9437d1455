"""Finds the activations that exporters spell out, for which the library has a quicker way."""

import math

from tilewright.aot.graph.scalars import rewritten
from tilewright.aot.graph.terms import Expr, Term, args_of, make, number_of, op_of

# The library's steps of these names.
ACTIVATIONS = ("sigmoid", "silu", "gelu")


def _is_near(term: Term, number: float) -> bool:
    """As near as its type comes."""
    tolerance = 2.0**-52 if isinstance(term, Expr) and term.type == "f64" else 2.0**-23
    return number_of(term) is not None and math.isclose(number_of(term), number, rel_tol=tolerance)


def _beside(term: Term, op: str, number: float) -> Term:
    """The other operand, if it is this operation with this number, and else 0."""
    args = args_of(term, op)
    return next((x for x, y in (args, args[::-1]) if _is_near(y, number)), 0) if args else 0


def _is_gelu(x: Term, factors: list[Term]) -> bool:
    """Whether they are 0.5 and 1 + erf(x / √2)."""
    for half, other in (factors, factors[::-1]):
        (scaled,) = args_of(_beside(other, "addf", 1), "erf") or (0,)
        dividend, divisor = args_of(scaled, "divf") or (0, 0)
        is_scaled = _beside(scaled, "mulf", math.sqrt(0.5)) == x or (
            dividend == x and _is_near(divisor, math.sqrt(2))
        )
        if is_scaled and _is_near(half, 0.5):
            return True
    return False


def _recognised(part: Expr) -> Term:
    if part.type not in ("f32", "f64"):
        return part
    if part.op == "divf":
        (power,) = args_of(_beside(part.args[1], "addf", 1), "exp") or (0,)
        logit = args_of(power, "negf")
        if logit and (_is_near(part.args[0], 1) or part.args[0] == logit[0]):
            return make("silu" if part.args[0] == logit[0] else "sigmoid", part.type, logit)
    for a, b in (part.args, part.args[::-1]) if part.op == "mulf" else ():
        if args_of(b, "sigmoid") == (a,):
            return make("silu", part.type, (a,))
        factors = [a, *args_of(b, "mulf")]
        for place, x in enumerate(factors if op_of(b) == "mulf" else ()):
            if _is_gelu(x, factors[:place] + factors[place + 1 :]):
                return make("gelu", part.type, (x,))
    return part


def with_activations(term: Term) -> Term:
    return rewritten(term, _recognised)
