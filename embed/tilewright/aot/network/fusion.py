"""Joins stages, so that what only one of them reads never goes through memory."""

import collections
import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from tilewright.aot.graph import indices
from tilewright.aot.graph.scalars import substituted
from tilewright.aot.graph.tensors import (
    Buffer,
    Node,
    Tensor,
    is_all_in_order,
    needed,
    seen_through,
)
from tilewright.aot.graph.terms import TOO_LONG, Expr, parts, post_order
from tilewright.library import Library

from .epilogue import stored_as
from .stages import Tiled

# Stages are joined only up to so many terms, which keeps the time linear in a long chain.
_MOST_OPERATIONS = 200


def fused(stages: Sequence[Node], results: Collection[Buffer], library: Library) -> list[Node]:
    """Joins elementwise chains, then makes epilogues of them, and only then inlines what is left.

    In another order, a pooling would absorb the activation that belongs in the convolution before it.
    """
    stages = _with_inlined(stages, results, _reads_in_order)
    return _with_inlined(_with_epilogues(stages, results, library), results, _repeats_no_work)


def _is_elementwise(stage: Node) -> bool:
    return not stage.updates and not isinstance(stage, Tiled)


def _readers(stages: Sequence[Node], results: Collection[Buffer]) -> dict[Buffer, set[int]]:
    """For each buffer, the places of the stages that read it. The caller, who reads the results, is -1."""
    found = collections.defaultdict[Buffer, set[int]](set, {each: {-1} for each in results})
    for place, stage in enumerate(stages):
        for each in stage.inputs:
            found[each].add(place)
    return found


def _only_load(reader: Node, buffer: Buffer) -> Expr | None:
    loads = [each for each in parts("load", *reader.terms) if each.data is buffer]
    is_operand = isinstance(reader, Tiled) and buffer in (reader.lhs.buffer, reader.rhs.buffer)
    return loads[0] if len(loads) == 1 and not is_operand else None


def _reads_in_order(reader: Node, load: Expr, _: Node | None = None) -> bool:
    """Each element of its output comes from the one at the same place in memory."""
    return _is_elementwise(reader) and is_all_in_order(load, reader.out.shape)


def _repeats_no_work(reader: Node, load: Expr, writer: Node) -> bool:
    """Whether the reader, with the writer inlined, computes no element twice. Padding is free to redo."""
    inner = reader.inner_loops if load in parts("load", *reader.updates) else ()
    turns = indices.multiply(*indices.extents((*reader.loops, *inner)))
    is_padding = [each.op for each in writer.origins] == ["tensor.pad"]
    return is_padding or indices.is_at_most(turns, writer.out.count)


def _are_short(reader: Node, load: Expr, writer: Node) -> bool:
    return (
        load.length < TOO_LONG and sum(1 for _ in post_order(reader.terms + writer.terms)) <= _MOST_OPERATIONS
    )


def _with_inlined(
    given: Sequence[Node], results: Collection[Buffer], pays: Callable[[Node, Expr, Node], bool]
) -> list[Node]:
    stages, readers = dict(enumerate(given)), _readers(given, results)
    for place, writer in reversed([*stages.items()]):
        writer, (other, *others) = stages[place], readers[writer.out]
        if others or other < 0 or not _is_elementwise(writer):
            continue
        reader, load = stages[other], _only_load(stages[other], writer.out)
        if load and pays(reader, load, writer) and _are_short(reader, load, writer):
            views = {writer.out: Tensor(writer.out.shape, writer.starts[0])}
            stages[other] = reader.with_terms(functools.partial(seen_through, views=views))
            stages[other].origins = tuple(sorted({*reader.origins, *writer.origins}))
            del stages[place]
            for each in writer.inputs:
                readers[each] = readers[each] - {place} | {other}
    # What was read only where a reader never looks, as in a slice of padding, is now unused.
    return needed([*stages.values()], results)


def _with_epilogues(given: Sequence[Node], results: Collection[Buffer], library: Library) -> list[Node]:
    stages, readers = dict(enumerate(given)), _readers(given, results)
    writers = {stage.out: place for place, stage in enumerate(given) if isinstance(stage, Tiled)}
    for place, reader in enumerate(given):
        own = [each for each in reader.inputs if each in writers and readers[each] == {place}]
        # The latest, since the others must have finished by then.
        for buffer in reversed(own):
            if joined := _with_epilogue(given[writers[buffer]], reader, library):
                stages[place] = joined
                del stages[writers[buffer]]
                break
    return needed([*stages.values()], results)


def _with_epilogue(tiled: Node, reader: Node, library: Library) -> Tiled | None:
    assert isinstance(tiled, Tiled)
    load = _only_load(reader, tiled.out)
    if not (
        load and _reads_in_order(reader, load) and stored_as(reader.out.type, tiled.product.sum, library)
    ):
        return None
    places = indices.delinearize(indices.linearize(tiled.loops, tiled.extents), reader.out.shape)
    epilogue = substituted(
        reader.starts[0], {load: tiled.sums, **dict(zip(reader.loops, places, strict=True))}
    )
    origins = tuple(sorted({*tiled.origins, *reader.origins}))
    return replace(tiled, out=reader.out, starts=(epilogue,), origins=origins)
