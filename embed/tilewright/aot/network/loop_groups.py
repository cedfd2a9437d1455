"""Picks, orders, splits and merges the loops around terms."""

from collections.abc import Sequence

from tilewright.aot.graph import indices
from tilewright.aot.graph.indices import Shape
from tilewright.aot.graph.scalars import substituted
from tilewright.aot.graph.tensors import offset_of
from tilewright.aot.graph.terms import Term, free, parts, post_order

# The loops that splitting makes are numbered from here, past any that a node has itself.
_FIRST_NEW_LOOP = 64


def used(loops: Sequence[Term], *terms: Term) -> list[Term]:
    """Those that any of the terms depends on."""
    return [each for each in loops if any(each in free(term) for term in terms)]


def in_memory_order(loops: Sequence[Term], *terms: Term) -> list[Term]:
    """As they run through the latest tensor that these terms read with all of them, from the outermost."""
    for load in sorted(parts("load", *terms), key=lambda each: -each.data.number):
        linear = indices.strides_of(offset_of(load), loops)
        if load.data.values is None and linear and 0 not in linear[1]:
            strides = dict(zip(loops, linear[1], strict=True))
            return sorted(loops, key=lambda each: -abs(indices.typical(strides[each])))
    return [*loops]


def split_loops(loops: Sequence[Term], terms: Sequence[Term]) -> tuple[list[Term], dict[Term, Term]]:
    """More loops, so that addresses need no division, and what each of the old ones is in terms of them."""
    found, meanings = [*loops], {each: each for each in loops}
    offsets = [offset_of(load) for load in parts("load", *terms)]
    while True:
        divisions = (part.args for part in post_order(offsets) if part.op == "floordivsi")
        even = (
            (x, by) for x, by in divisions if x in found and indices.divided(indices.extent(x), by)[1] == 0
        )
        if (division := next(even, None)) is None:
            return found, meanings
        whole, by = division
        sizes = indices.divided(indices.extent(whole), by)[0], by
        first = max(_FIRST_NEW_LOOP, *(each.data + 1 for each in parts("loop", *found, *terms)))
        pair, place = indices.loops_over(sizes, first), found.index(whole)
        found[place : place + 1] = [each for each in pair if each != 0]
        change = {whole: indices.linearize(pair, sizes)}
        offsets = [substituted(each, change) for each in offsets]
        meanings = {old: substituted(meaning, change) for old, meaning in meanings.items()}


def flat(loops: Sequence[Term]) -> Term:
    """The number of the turn, counted through all of them."""
    return indices.linearize(loops, indices.extents(loops))


def count(loops: Sequence[Term]) -> Term:
    return indices.multiply(*indices.extents(loops))


def as_one(loop: Term, group: Sequence[Term]) -> dict[Term, Term]:
    """Each loop of the group, in terms of one that runs through them all."""
    return dict(zip(group, indices.delinearize(loop, indices.extents(group)), strict=True))


def merged(groups: Sequence[Sequence[Term]]) -> tuple[Shape, dict[Term, Term]]:
    """One loop for each group of them, and what each of the old ones is in terms of those."""
    loops = indices.loops_over(map(count, groups))
    return loops, {old: new for pair in zip(loops, groups, strict=True) for old, new in as_one(*pair).items()}
