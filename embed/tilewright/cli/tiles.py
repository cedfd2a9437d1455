"""`tilewright tiles`: what the libraries hold."""

import argparse
import json
from typing import Any

from tilewright.library import library_for
from tilewright.machine import architectures
from tilewright.machine.target import Target
from tilewright.support.library_folders import folder_of, roots
from tilewright.support.names import look_up
from tilewright.support.report import table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", help="list only this architecture's tiles")
    parser.add_argument("--types", metavar="T", help="list only the tiles of these types, such as s8s8s32")
    parser.add_argument("--json", action="store_true", help="print a JSON list")


def _tiles_of(arch: str) -> list[dict[str, Any]]:
    """Those of every ABI that was built."""
    facts = architectures.facts_of(arch)
    first, *others = (Target(arch, abi=abi) for abi in architectures.library_abis(facts))
    built = [first, *(target for target in others if folder_of(target.library_name, roots()).is_dir())]
    tiles = {name: tile for target in built for name, tile in library_for(target).tiles.items()}
    return [
        {"name": name, "op": tile.op, "arch": facts["name"], "isa": tile.isa, "types": tile.types}
        | {"shape": tile.shape, "features": tile.features}
        for name, tile in tiles.items()
    ]


def run(arguments: argparse.Namespace) -> None:
    chosen = [arguments.arch] if arguments.arch else architectures.names()
    tiles = [tile for arch in chosen for tile in _tiles_of(arch)]
    if arguments.types:
        types = look_up("types", arguments.types, {tile["types"]: tile for tile in tiles})
        tiles = [tile for tile in tiles if tile["types"] == types]
    if arguments.json:
        print("[\n" + ",\n".join(map(json.dumps, tiles)) + "\n]")
        return
    for tile in tiles:
        tile["shape"] = "x".join(map(str, tile["shape"] or ["any"]))
        tile["features"] = ",".join(tile["features"]) or None
    print(table(list(tiles[0]), (list(tile.values()) for tile in tiles), left=len(tiles[0])))
