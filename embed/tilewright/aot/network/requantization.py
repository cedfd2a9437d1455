"""Takes the requantisation of integer models out of 64 bits, where that changes no result.

Exporters write (x × multiplier + rounding) >> shift. If 4 x fits in 32 bits, the upper half of
4 x × multiplier is the product >> 30. The rounding has no lower bits, so all the rest can follow in 32.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.aot.graph import arrays, indices
from tilewright.aot.graph.ranges import Range, range_of
from tilewright.aot.graph.scalars import apply, cast, compare, rewritten, select
from tilewright.aot.graph.tensors import Node
from tilewright.aot.graph.terms import (
    FALSE,
    INDEX,
    TOO_LONG,
    TRUE,
    Expr,
    Term,
    args_of,
    bits_of,
    constant,
    is_float,
    number_of,
    parts,
    post_order,
    type_of,
)

from .lowering import Lowering, is_worth_folding
from .stages import Tiled

_SPARE_BITS = 2
_DROPPED_BITS = 32 - _SPARE_BITS
# The upper half of the product is no less than minus this, and falls short of it by 3 or more.
_MOST_HALF = 1 << 30
_CLAMPS = ("maxsi", "minsi")
_ZERO = constant("i32", 0)


class _Sequel(NamedTuple):
    """What is done to a rescaled value that has no other use. After a ReLU, how negatives round is moot."""

    zero_point: int = 0
    has_relu: bool = False


def in_32_bits(stage: Node, lowering: Lowering) -> Node:
    known = _range_of_sums(stage) if isinstance(stage, Tiled) else {}

    def shortened(term: Term) -> Term:
        # Inner ones come first, so no later change touches one that is done.
        term, done = rewritten(term, _clamped_first), set[Expr]()
        while shifted := next((each for each in _wide_shifts(term) if each not in done), None):
            done.add(shifted)
            if (short := _scaled(shifted, _sequel(shifted, term), known, lowering)) is not None:
                done.update(_wide_shifts(short))
                term = rewritten(term, functools.partial(_replacing, shifted, short))
        return term

    return stage.with_terms(shortened)


def before_saturation(term: Term, type: str) -> Term:
    """In the wider `type`, a value that saturates to this one. So it need not be clamped twice."""
    wide = None if is_float(type) else _before_narrowing(term)
    if wide is None or type_of(wide) != type:
        return cast(term, type)
    (low, high), whole = range_of(wide, {}), Range.of_bits(bits_of(type_of(term)))
    while _is_clamp(wide):
        wide = args_of(wide, *_CLAMPS)[0]
    for op, bound, limit in zip(_CLAMPS, (low, high), whole, strict=True):
        wide = wide if bound == limit else apply(op, wide, constant(type, bound))
    return wide


def _wide_shifts(term: Term) -> list[Expr]:
    return [each for each in post_order([term]) if each.op == "shrsi" and each.type == INDEX]


def _is_clamp(term: Term) -> bool:
    return bool(args := args_of(term, *_CLAMPS)) and number_of(args[1]) is not None


def _sequel(shifted: Term, whole: Term) -> _Sequel:
    chain: list[Expr] = []
    order = [*post_order([whole])]
    while len(users := [each for each in order if shifted in each.args]) == 1:
        chain.append(shifted := users[0])
    if not chain or (chain[0].op, chain[0].type) != ("trunci", "i32"):
        return _Sequel()
    zero_point, rest = 0, chain[1:]
    if rest and rest[0].op == "addi" and number_of(rest[0].args[1]) in range(-(1 << 16), 1 << 16):
        zero_point, rest = number_of(rest[0].args[1]), rest[1:]
    floors = [number_of(each.args[1]) for each in itertools.takewhile(_is_clamp, rest) if each.op == "maxsi"]
    return _Sequel(zero_point, any(each >= zero_point for each in floors))


def _before_narrowing(term: Term) -> Term | None:
    """None unless it is a truncation that loses nothing."""
    wide = args_of(term, "trunci")
    return wide[0] if wide and range_of(wide[0], {}).fits(bits_of(type_of(term))) else None


def _clamped_first(bound: Expr) -> Term:
    """So an activation on the narrow result joins the saturation before it."""
    if not _is_clamp(bound) or (wide := _before_narrowing(bound.args[0])) is None:
        return bound
    return cast(apply(bound.op, wide, cast(bound.args[1], type_of(wide))), bound.type)


def _range_of_sums(stage: Tiled) -> dict[Term, Range]:
    (depth,), product = stage.depth, stage.product
    if not isinstance(depth, int) or product.sum.kind == "float":
        return {}
    most = depth * product.lhs.largest * product.rhs.largest
    return {stage.sums: Range(-most, most)}


def _linear(term: Term, x: Term) -> tuple[Term, Term]:
    """a and b, such that it is a x + b. Either may still hold x."""
    if choice := args_of(term, "select"):
        (a, b), (c, d) = (_linear(each, x) for each in choice[1:])
        return select(choice[0], a, c), select(choice[0], b, d)
    return indices.divided(term, x)


def _constant_and_rest(x: Term) -> tuple[Term, Term]:
    """Two addends. The first joins a bias with the correction for a zero point."""
    fixed, rest = _ZERO, x
    while addends := sorted(args_of(rest, "addi"), key=arrays.is_constant):
        if not arrays.is_constant(addends[1]):
            break
        fixed, rest = apply("addi", addends[1], fixed), addends[0]
    return fixed, rest


def _scaled(shifted: Expr, sequel: _Sequel, known: Mapping[Term, Range], lowering: Lowering) -> Term | None:
    total, shift = shifted.args
    extended = [
        x for x in post_order([total], lambda x: x.type != INDEX) if x.op == "extsi" and x.type == INDEX
    ]
    wide = next((each for each in extended if not arrays.is_constant(each)), None)
    if wide is None or shifted.length >= TOO_LONG or not range_of(wide, known).fits(_DROPPED_BITS):
        return None
    x = cast(wide.args[0], "i32")
    (multiplier, rounding), sign = _linear(total, wide), compare("sge", x, _ZERO)
    roundings = [rewritten(rounding, functools.partial(_replacing, sign, each)) for each in (TRUE, FALSE)]
    bias, unbiased = _constant_and_rest(x)
    terms = multiplier, shift, cast(bias, INDEX), *roundings
    loops = sorted(parts("loop", *terms), key=lambda each: each.data)
    if not arrays.is_constant(*terms) or not is_worth_folding(loops, *terms):
        return None
    columns = _in_upper_half(sequel, *(arrays.evaluate(each, loops) for each in terms))
    if columns is None:
        return None
    bias, multiplier, rounding, if_negative, shift, early = _stored(columns, loops, lowering)
    raised = apply("addi", apply("muli", unbiased, constant("i32", 1 << _SPARE_BITS)), bias)
    upper = cast(apply("shrsi", indices.multiply(cast(raised, INDEX), cast(multiplier, INDEX)), 32), "i32")
    rounded = apply("addi", upper, rounding)
    if if_negative != _ZERO:
        rounded = apply(
            "subi", rounded, apply("muli", apply("shrsi", raised, constant("i32", 31)), if_negative)
        )
    # LLVM cancels the part of the zero point that was added early against the addition that follows.
    return cast(apply("subi", apply("shrsi", rounded, shift), early), INDEX)


def _replacing(old: Term, new: Term, part: Expr) -> Term:
    return new if part == old else part


def _in_upper_half(
    sequel: _Sequel, multiplier: Any, shift: Any, bias: Any, *roundings: Any
) -> list[Any] | None:
    """The constants in 32 bits, or None if a result could change. The roundings are for x >= 0 and x < 0."""
    is_exact = [each % (1 << _DROPPED_BITS) == 0 for each in roundings]
    if not all(map(np.all, [multiplier.size, multiplier >= 0, multiplier < 1 << 31, *is_exact])):
        return None
    shift, added = shift - _DROPPED_BITS, np.array(roundings) >> _DROPPED_BITS
    # Converters give a channel whose weights are nearly zero the greatest shift, which leaves nothing.
    is_dead = (shift == 32) & np.all((added >= _MOST_HALF) & (added <= 3 * _MOST_HALF), axis=0)
    multiplier, shift, added = (np.where(is_dead, 0, each) for each in (multiplier, shift, added))
    if not (np.all((shift >= 0) & (shift < 32)) and _leave_room(added)):
        return None
    if sequel.has_relu and np.all(added >> shift == 0):
        added[1] = added[0]
    early = np.array(sequel.zero_point if _leave_room(added + (sequel.zero_point << shift)) else 0)
    return [bias << _SPARE_BITS, multiplier, added[0] + (early << shift), added[1] - added[0], shift, early]


def _leave_room(addends: Any) -> bool:
    return bool(np.all((addends >= -_MOST_HALF) & (addends <= _MOST_HALF + 1)))


def _stored(columns: Sequence[Any], loops: Sequence[Term], lowering: Lowering) -> list[Term]:
    """Each is one number if it can be. The rest are rows of one table, which takes one register."""
    rows = [number for number, each in enumerate(columns) if each.min() != each.max()]
    table = lowering.constant(np.array([columns[row] for row in rows]).astype(np.int32), "i32")
    return [
        table.at([rows.index(number), *loops]) if number in rows else constant("i32", int(each.min()))
        for number, each in enumerate(columns)
    ]
