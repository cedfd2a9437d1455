"""What became of a network, in words: for `explain` and `--dump-dir`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tilewright.aot.graph import indices
from tilewright.aot.graph.tensors import Buffer, Node
from tilewright.aot.graph.terms import INDEX, Term, post_order

from .schedule import size_of
from .stages import Convolution, Matmul, Tiled

if TYPE_CHECKING:
    from .source import Call, NetworkSource

_UNLISTED = ("constant", "load", "sums", "accumulator", "loop", "symbol", "size")


def sizes_text(sizes: Sequence[Term], between: str = " x ") -> str:
    texts = [*map(indices.size_text, sizes)]
    return between.join(f"({each})" if " " in each else each for each in texts) or "1"


def _operations(terms: Sequence[Term]) -> str:
    parts = post_order(terms, lambda part: part.op == "load" or part.type == INDEX)
    return ", ".join(part.op for part in parts if part.op not in _UNLISTED and part.type != INDEX)


def _kind(stage: Node) -> str:
    if isinstance(stage, Matmul):
        sizes = [*stage.extents[stage.extents[0] == 1 :], *stage.depth]
        return f"matmul {sizes_text(sizes)}, {stage.product.name}"
    if isinstance(stage, Convolution):
        y, x = stage.y, stage.x
        image = stage.extents[0], y.inputs, x.inputs, indices.multiply(stage.groups, stage.channels)
        filter = y.taps, x.taps, stage.channels, stage.extents[2]
        window = ", ".join(f"{n} {getattr(y, n)}x{getattr(x, n)}" for n in ("stride", "dilation", "padding"))
        return f"conv2d {sizes_text(image)} by {sizes_text(filter)}, {window}, {stage.product.name}"
    shape = f"{sizes_text(stage.out.shape)} of {stage.out.type}"
    if stage.updates:
        return f"loops, {shape}, each over {sizes_text(stage.depth)}"
    return f"{'loops' if _operations(stage.terms) else 'copy'}, {shape}"


def _stage_lines(number: int, call: "Call", places: dict[Buffer, str]) -> Iterator[str]:
    stage, tiled = call.stage, call.tiled
    yield f"stage {number}: {_kind(stage)}"
    yield f"  from: {', '.join(f'{op} (line {line})' for line, op in stage.origins)}"
    if tiled and isinstance(stage, Tiled):
        yield f"  tile: {', '.join(dict.fromkeys(each.tile.name for each in tiled.kernels))}"
        if tiled.offset is not None:
            yield f"  weights: constant, {'packed' if tiled.is_packed else 'kept as a narrow matrix'}"
    if operations := _operations(stage.terms):
        yield f"  {'epilogue' if tiled else 'operations'}: {operations}"
    read = dict.fromkeys(places.get(each, "constants") for each in stage.inputs)
    yield f"  reads: {', '.join(read) or 'nothing'}"
    yield f"  writes: {places[stage.out]}"


def lines(source: "NetworkSource") -> Iterator[str]:
    network, schedule = source.network, source.schedule
    places = dict(zip((*network.buffers, *schedule.results), source.interface.tensor_names, strict=True))
    places |= {each: f"slot {number}" for number, slot in enumerate(schedule.slots) for each in slot}
    for number, call in enumerate(source.calls):
        yield from _stage_lines(number, call, places)
    for number, slot in enumerate(schedule.slots):
        sizes = [*dict.fromkeys(map(size_of, slot))]
        largest = [x for x in sizes if not any(x != y and indices.is_at_most(x, y) for y in sizes)]
        yield f"slot {number}: {' or '.join(map(indices.size_text, largest))} bytes of scratch memory"
    yield f"own scratch: {source.own_scratch} bytes a thread"
    yield f"constants: {sum(map(len, source.data.values()))} bytes"
    yield from (f"check: {message} (line {line})" for _, line, message in network.guards)
