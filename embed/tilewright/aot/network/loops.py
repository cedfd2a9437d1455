"""Writes a stage that runs on no tile: a copy, an elementwise operation, a pooling or another reduction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tilewright.aot.graph import indices
from tilewright.aot.graph.scalars import apply, substituted
from tilewright.aot.graph.tensors import Node, accumulator, offset_of
from tilewright.aot.graph.terms import INDEX, Term, constant, parts, post_order, variable
from tilewright.compiler import ir
from tilewright.library import GENERIC, library_for
from tilewright.machine.target import Target

from .frame import Frame, size_value
from .loop_groups import split_loops
from .term_ir import Value, Writer

Known = Mapping[Any, Value]

_MOST_LANES = 16
# Threads share the first loop that has so many turns.
_ENOUGH_TURNS = 8
# What each lane of a reduction starts from. For the others, such as max, each can start from the start value.
_IDENTITIES = {"addf": -0.0, "addi": 0, "xori": 0, "mulf": 1, "muli": 1}
# Added to the number of a loop, it gives one that no other has.
_FIRST_MERGED_LOOP = 1024
# The turns that are left for the last vector.
_LEFT = variable("count", INDEX)


def lanes_of(target: Target) -> int:
    """As many as its own f32 tiles store at once."""
    tiles = [each for each in library_for(target).tiles_of("f32f32f32", "matmul") if each.isa != GENERIC]
    return min(max((each.epilogue_lanes for each in tiles if each.runs_on(target)), default=1), _MOST_LANES)


def _divisions(terms: Sequence[Term]) -> int:
    loads = parts("load", *terms)
    every = [*terms, *map(offset_of, loads), *(load.args[0] for load in loads)]
    return sum(part.op == "floordivsi" for part in post_order(every, lambda part: part.op == "load"))


def _simplified(loops: Sequence[Term], terms: list[Term]) -> tuple[list[Term], list[Term]]:
    """Loops are split where that saves a division, and joined where it costs none."""
    found, meanings = split_loops([each for each in loops if each != 0], terms)
    terms = [substituted(each, meanings) for each in terms]
    for place in reversed(range(1, len(found))):
        pair = found[place - 1 : place + 1]
        sizes, number = indices.extents(pair), max(each.data for each in parts("loop", *pair))
        joined = indices.loop(number + _FIRST_MERGED_LOOP, indices.multiply(*sizes))
        meanings = dict(zip(pair, indices.delinearize(joined, sizes), strict=True))
        changed = [substituted(each, meanings) for each in terms]
        if _divisions(changed) <= _divisions(terms):
            found[place - 1 : place + 1], terms = [joined], changed
    return found, terms


def _is_contiguous(loop: Term, term: Term) -> bool:
    steps = (indices.strides_of(offset_of(load), [loop]) for load in parts("load", term))
    return any(each and each[1] == (1,) for each in steps)


class Loops:
    def __init__(self, frame: Frame, stage: Node) -> None:
        self.body, self.out, count = frame.body, frame.known[stage.out], len(stage.starts)
        place = indices.linearize(stage.loops, stage.out.shape)
        self.outer, terms = _simplified(stage.loops, [place, *stage.terms])
        self.inner, (self.place, *terms) = _simplified(stage.inner_loops, terms)
        self.node = Node(stage.out, (), (*terms[:count],), updates=(*terms[count:],))
        self.lanes = lanes_of(frame.module.target)
        self.along = self._vector_loop()
        long = (each for each in self.outer if indices.typical(indices.extent(each)) >= _ENOUGH_TURNS)
        static = [each for each in long if isinstance(indices.extent(each), int) and each != self.along]
        self.shared = next(iter(static + self.outer), None)
        with self.body.when(self.body.compare("eq", "%id", 0) if self.shared is None else "true"):
            self._nest(self.outer, frame.known, self._element)

    def _vector_loop(self) -> Term:
        """The last of the output, unless a reduction's terms lie along its own."""
        last, (_, term) = (self.outer or [0])[-1], self.node.reduction() or ("", 0)
        inmost = (self.inner or [0])[-1]
        fills_vectors = 1 < self.lanes <= indices.typical(indices.extent(inmost))
        if fills_vectors and _is_contiguous(inmost, term) and not _is_contiguous(last, term):
            return inmost
        return last if self.lanes > 1 else 0

    @contextmanager
    def _turns(self, loop: Term, known: Known, step: int) -> Iterator[tuple[Known, ir.Value]]:
        """Gives what is known in a turn, and how many values the loop has left."""
        body, extent = self.body, Writer(self.body, known).word(indices.extent(loop))
        first: ir.Value = 0
        turns = _ceil_divide(body, extent, step)
        if loop == self.shared:
            share = _ceil_divide(body, turns, "%count")
            first = body.product(share, "%id")
            left = body.value(f"sub {body.word} {turns}, {first}")
            turns = body.select(body.compare("slt", left, share), left, share)
        with body.when(body.compare("sgt", turns, 0)), body.loop(turns) as turn:
            index = body.product(body.arithmetic("add", first, turn), step)
            yield (
                {**known, loop: size_value(body, str(index))},
                body.value(f"sub {body.word} {extent}, {index}"),
            )

    def _nest(self, loops: Sequence[Term], known: Known, write: Callable[[Known, Term | None], None]) -> None:
        """`write` takes the count of lanes in use, or None for all."""
        body, extent = self.body, indices.extent(self.along)
        with ExitStack() as stack:
            for loop in loops:
                step = self.lanes if loop == self.along else 1
                known, left = stack.enter_context(self._turns(loop, known, step))
            if self.along not in loops:
                return write(known, None)
            if not isinstance(extent, int) or extent >= self.lanes:
                with body.when(body.compare("sge", left, self.lanes)):
                    write(known, None)
            if indices.divided(extent, self.lanes)[1] != 0:
                with body.when(body.compare("slt", left, self.lanes)):
                    count = extent % self.lanes if isinstance(extent, int) else _LEFT
                    write({**known, _LEFT: size_value(body, str(left))}, count)

    def _writer(self, known: Known, count: Term | None) -> Writer:
        """It works on vectors once it is inside their loop."""
        is_inside = self.along in known
        return (
            Writer(self.body, known, self.along, self.lanes, count) if is_inside else Writer(self.body, known)
        )

    def _element(self, known: Known, count: Term | None) -> None:
        writer = self._writer(known, count)
        starts = [*map(writer.value, self.node.starts)]
        if self.along in self.inner:
            result = self._sum_of_lanes(writer, starts[0])
        elif self.node.updates:
            result = self._accumulated(known, [writer.spread(each, writer.lanes) for each in starts], count)
        else:
            result = starts[0]
        writer.store(result, self.out, self.place)

    def _accumulated(self, known: Known, starts: list[Value], outer_count: Term | None = None) -> Value:
        body = self.body
        slots = [body.slot(each.kind) for each in starts]
        body.do(*(f"store {each}, ptr {slot}" for each, slot in zip(starts, slots, strict=True)))

        def loaded(number: int) -> Value:
            return starts[number]._replace(
                text=body.value(f"load {starts[number].kind}, ptr {slots[number]}")
            )

        def update(known: Known, count: Term | None) -> None:
            old = [*map(loaded, range(len(starts)))]
            sums = {accumulator(number, each.type): each for number, each in enumerate(old)}
            writer = self._writer({**known, **sums}, count or outer_count)
            for term, before, slot in zip(self.node.updates, old, slots, strict=True):
                new = writer.spread(writer.value(term), before.lanes)
                kept = new if count is None else writer.select(writer.mask, new, before)
                body.do(f"store {kept}, ptr {slot}")

        self._nest(self.inner, known, update)
        return loaded(0)

    def _sum_of_lanes(self, writer: Writer, start: Value) -> Value:
        """Each lane joins its own terms, and then the lanes are joined."""
        op, _ = self.node.reduction() or ("", 0)
        first = writer.value(constant(start.type, _IDENTITIES[op])) if op in _IDENTITIES else start
        lanes = self._accumulated(writer.known, [writer.spread(first, self.lanes)])
        values = [start, *(writer.lane(lanes, number) for number in range(self.lanes))]
        known = {accumulator(number, start.type): value for number, value in enumerate(values)}
        terms: list[Term] = [*known]
        while len(terms) > 1:
            terms = [*terms[2:], apply(op, *terms[:2])]
        return Writer(self.body, known).value(terms[0])


def _ceil_divide(body: ir.Body, a: ir.Value, b: ir.Value) -> ir.Value:
    raised = body.arithmetic("add", a, body.arithmetic("add", b, -1))
    return a if b == 1 else body.value(f"udiv {body.word} {raised}, {b}")
