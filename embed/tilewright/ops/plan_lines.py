"""The lines of `tilewright explain` that operations have in common."""

from collections.abc import Iterator

from tilewright.library import Tile
from tilewright.machine.cores import Core


def core_line(core: Core, cache_levels: tuple[int, ...] = (1, 2, 3)) -> str:
    caches = ", ".join(f"L{level} {core.values[f'l{level}_kib']} KiB" for level in cache_levels)
    return f"core: {core.name} ({core.source}), with {caches}"


def tile_line(tile: Tile) -> str:
    return f"tile: {tile.name}" + (f", on {tile.instruction}" if tile.instruction else "")


def work_lines(items: int, threads: int, scratch: int) -> Iterator[str]:
    yield f"work items: {items}"
    yield f"threads: {threads}"
    yield f"scratch: {scratch} bytes a thread"
