"""Each type's best tile on this CPU, against the peak of its instruction."""

import argparse

from tilewright.library import GENERIC, library_for
from tilewright.machine.target import Target
from tilewright.ops.dense import tile_speed
from tilewright.support.names import look_up
from tilewright.support.report import table

# For each tile. A busy sibling thread slows a tile more than the bare instruction, so this waits for a lull.
_SECONDS = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--types", help="a comma list of products, such as f32f32f32 (default: all)")
    parser.add_argument("--all", action="store_true", help="show every shape, and not only the best")


def run(arguments: argparse.Namespace) -> None:
    products = library_for(Target.host()).products
    names = arguments.types.split(",") if arguments.types else products
    chosen = [look_up("types", name, products) for name in names]
    rows: list[list[object]] = []
    for types in chosen:
        if not (tiles := tile_speed.fastest_tiles(types)):
            rows.append([types, GENERIC, *[None] * 5])
            continue
        for tile, speed in list(tile_speed.measure(tiles, _SECONDS).items())[: None if arguments.all else 1]:
            shape = "x".join(map(str, tile.shape or ()))
            rows.append([types, tile.isa, shape, tile.instruction, *speed, speed.share])
    print(f"{Target.host().cpu}, one thread, operands in L1")
    print(table(["types", "isa", "tile", "instruction", "GOP/s", "peak", "share"], rows))
