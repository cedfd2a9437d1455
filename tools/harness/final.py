"""Inspects final code, after linking, optimisation and code generation."""

from collections.abc import Iterator, Mapping, Sequence

from tilewright.compiler.linker import Linked
from tilewright.library import Tile

from . import loops
from .batch import Batch
from .ops import operation
from .program import Failure, defined_symbols, undefined_symbols


def inner_loops(batch: Batch) -> dict[Tile, loops.Loop | None]:
    """Of the tiles that have an instruction, if the trials' code is typical. None if no loop holds it."""
    tiles = [tile for tile in batch.tiles if tile.instruction and not batch.operation.in_use]
    names = {tile: f"try_{tile.name}" for tile in tiles}
    functions = loops.functions(loops.assembly(batch.linked, {*names.values()})) if tiles else {}
    # WebAssembly's text has no labels to find them by.
    texts = {tile: functions.get(name, "") for tile, name in names.items()}
    return {tile: loops.inner_loop(text, batch.target.arch, tile) for tile, text in texts.items()}


def _faults(
    linked: Linked, objects: Sequence[bytes], found: Mapping[Tile, loops.Loop | None]
) -> Iterator[str]:
    defined = [name for code in objects for name in defined_symbols(code)]
    needed = (name for code in objects for name in undefined_symbols(code))
    yield from (f"{name} is undefined" for name in needed if name not in defined)
    yield from (f"{name} was not inlined" for name in defined if name in linked.tiles)
    for tile, loop in found.items():
        if loop is None:
            yield f"{tile.name}: no loop holds {tile.instruction}"
        elif loop.spills and not operation(tile.op).may_spill:
            yield f"{tile.name}: its inner loop spills {loop.spills} registers"


def _faults_of_batch(batch: Batch) -> Iterator[str]:
    if not batch.operation.in_use:
        yield from _faults(batch.linked, batch.objects, inner_loops(batch))
        return
    for module, tile in batch.operation.in_use(batch.tiles, batch.target):
        linked = Linked(module, batch.target)
        loop = loops.inner_loop(loops.assembly(linked), batch.target.arch, tile)
        yield from _faults(linked, linked.two_objects(), {tile: loop} if tile.instruction else {})


def inspect(batch: Batch) -> None:
    """Raises Failure unless the code stands alone, and loops over each atom with its sums in registers."""
    if faults := list(_faults_of_batch(batch)):
        raise Failure("; ".join(faults))
