"""Arithmetic on sizes and indices, which are kept as polynomials.

A remainder is written k - k // n * n. So where a reshape's indices meet the strides of a dense tensor, the
divisions cancel, and what is left of a chain of views is its strides.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence

from .terms import INDEX, TOO_LONG, Expr, Term, constant, free, make, op_of, parts, post_order, variable

# The factors of a term of a polynomial.
Monomial = tuple[Expr, ...]
Shape = tuple[Term, ...]

# Past these, a sum or a product is left as it is written. Multiplying out could take exponential time.
_MOST_TERMS, _MOST_DEGREE = 64, 16
# Stands for any dynamic size where only an order or an estimate is wanted.
TYPICAL_SIZE = 256


def symbol(name: str) -> Expr:
    """A size that the caller gives."""
    return variable("symbol", INDEX, name)


def loop(position: int, extent: Term) -> Term:
    return 0 if extent == 1 else variable("loop", INDEX, position, (extent,))


def loops_over(shape: Iterable[Term], first: int = 0) -> tuple[Term, ...]:
    return tuple(loop(position, extent) for position, extent in enumerate(shape, first))


def extent(loop: Term) -> Term:
    return 1 if isinstance(loop, int) else loop.args[0]


def extents(loops: Iterable[Term]) -> Shape:
    return tuple(map(extent, loops))


def as_size(term: Term) -> Term:
    """Wraps a sum as one factor, so that indices can be divided by it. The caller checks that it is >= 0."""
    is_plain = len(monomials(term)) <= 1 and is_nonnegative(term)
    return term if is_plain else make("size", INDEX, (term,))


def monomials(term: Term) -> dict[Monomial, int]:
    """Each with its coefficient."""
    if isinstance(term, int):
        return {(): term} if term else {}
    return dict(term.data) if term.op == "polynomial" else {(term,): 1}


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Term:
    sums: dict[Monomial, int] = {}
    for factors, coefficient in terms:
        sums[factors] = sums.get(factors, 0) + coefficient
    wrapped = ((factors, constant(INDEX, sums[factors])) for factors in sorted(sums, key=hash))
    kept = tuple(each for each in wrapped if each[1])
    if not any(factors for factors, _ in kept):
        return kept[0][1] if kept else 0
    if len(kept) == len(kept[0][0]) == kept[0][1] == 1:
        return kept[0][0][0]
    return make("polynomial", INDEX, tuple(dict.fromkeys(x for factors, _ in kept for x in factors)), kept)


def add(*terms: Term) -> Term:
    every = [each for term in terms for each in monomials(term).items()]
    if len(every) > _MOST_TERMS and len(terms) > 1:
        return functools.reduce(lambda a, b: make("addi", INDEX, (a, b)), terms)
    return _polynomial(every)


def subtract(a: Term, b: Term) -> Term:
    return add(a, multiply(-1, b))


def multiply(*terms: Term) -> Term:
    result: Term = 1
    for term in terms:
        pairs = [(x + y, p * q) for x, p in monomials(result).items() for y, q in monomials(term).items()]
        if len(pairs) > _MOST_TERMS or any(len(factors) > _MOST_DEGREE for factors, _ in pairs):
            result = make("muli", INDEX, (result, term))
        else:
            result = _polynomial((tuple(sorted(factors, key=hash)), number) for factors, number in pairs)
    return result


def with_factors(polynomial: Expr, replaced: Mapping[Term, Term]) -> Term:
    return add(
        *(multiply(number, *map(replaced.__getitem__, factors)) for factors, number in polynomial.data)
    )


def divided(term: Term, divisor: Term) -> tuple[Term, Term]:
    """`quotient` and `rest`, where the first takes the terms that are plainly multiples of `divisor`."""
    if len(single := monomials(divisor)) != 1:
        return 0, term
    ((wanted, step),), quotient, rest = single.items(), [], []
    for factors, number in monomials(term).items():
        if number % step or any(factors.count(each) < wanted.count(each) for each in wanted):
            rest.append((factors, number))
            continue
        left = list(factors)
        for each in wanted:
            left.remove(each)
        quotient.append((tuple(left), number // step))
    return _polynomial(quotient), _polynomial(rest)


def floor_divide(term: Term, divisor: Term) -> Term:
    """By zero, it gives any number."""
    if isinstance(term, int) and isinstance(divisor, int):
        return constant(INDEX, term // (divisor or 1))
    quotient, rest = divided(term, divisor)
    if rest == 0 or divisor == 0 or is_within(rest, divisor):
        return quotient
    return add(quotient, make("floordivsi", INDEX, (rest, divisor)))


def is_nonnegative(term: Term) -> bool:
    """False if in doubt, here and below."""
    return all(number > 0 and all(map(_is_count, factors)) for factors, number in monomials(term).items())


def _is_count(factor: Expr) -> bool:
    if factor.op == "floordivsi":
        return factor.length < TOO_LONG and all(map(is_nonnegative, factor.args))
    return factor.op in ("symbol", "loop", "size")


def greatest(term: Term) -> Term | None:
    """A bound over all turns of its loops, which holds as long as each has one."""
    bounds = []
    for factors, number in monomials(term).items():
        moving = [each for each in factors if parts("loop", each)]
        if moving and not all(map(_is_count, factors)):
            return None
        if number > 0 or not moving:
            tops = [_top(each) if each in moving else each for each in factors]
            if None in tops:
                return None
            bounds.append(multiply(number, *(each for each in tops if each is not None)))
    return add(*bounds)


def _top(factor: Expr) -> Term | None:
    if factor.op == "loop":
        return subtract(factor.args[0], 1)
    top, divisor = greatest(factor.args[0]), factor.args[1]
    return None if top is None or parts("loop", divisor) else floor_divide(top, divisor)


def is_at_most(a: Term, b: Term) -> bool:
    excess = greatest(subtract(a, b))
    return excess is not None and is_nonnegative(multiply(-1, excess))


def is_within(index: Term, size: Term) -> bool:
    return is_at_most(0, index) and is_at_most(add(index, 1), size)


def linearize(indices: Sequence[Term], shape: Sequence[Term]) -> Term:
    """The place in a row-major tensor."""
    flat: Term = 0
    for index, size in zip(indices, shape, strict=True):
        flat = add(multiply(flat, size), index)
    return flat


def delinearize(flat: Term, shape: Sequence[Term]) -> tuple[Term, ...]:
    indices: list[Term] = []
    for axis in reversed(range(len(shape))):
        outer = floor_divide(flat, shape[axis]) if any(size != 1 for size in shape[:axis]) else 0
        indices.append(0 if shape[axis] == 1 else subtract(flat, multiply(outer, shape[axis])))
        flat = flat if shape[axis] == 1 else outer
    return tuple(reversed(indices))


def strides_of(term: Term, loops: Sequence[Term]) -> tuple[Term, Shape] | None:
    """Its value at the start, and its step along each loop. None unless it is linear in them."""
    moving, strides = {each for each in loops if op_of(each) == "loop"}, []
    for each in loops:
        stride, term = divided(term, each)
        strides.append(stride)
    return None if any(moving & free(each) for each in (term, *strides)) else (term, tuple(strides))


def typical(term: Term) -> int:
    return sum(
        number * math.prod(TYPICAL_SIZE for _ in factors) for factors, number in monomials(term).items()
    )


def size_text(term: Term) -> str:
    """As C would have it, but that a division rounds down. A question mark stands for anything else."""
    texts: dict[Term, str] = {}

    def factor(each: Term) -> str:
        return f"({text})" if " " in (text := texts.get(each, str(each))) else text

    for part in post_order([term]):
        if part.op == "polynomial":
            products = (
                " * ".join([*([str(number)] if number != 1 or not factors else []), *map(factor, factors)])
                for factors, number in sorted(part.data, key=lambda each: not each[0])
            )
            text = " + ".join(products).replace("+ -", "- ")
        elif part.op == "size":
            text = texts.get(part.args[0], str(part.args[0]))
        else:
            text = {"symbol": str(part.data), "floordivsi": " / ".join(map(factor, part.args))}.get(
                part.op, "?"
            )
        texts[part] = text if len(text) < TOO_LONG else "?"
    return texts.get(term, str(term))
