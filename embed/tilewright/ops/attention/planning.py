"""The tiles that attention may take on a target, the facts for its planner, and the code for a plan."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from tilewright.compiler import folding, ir
from tilewright.library import Library, Tile, library_for
from tilewright.machine.cores import Core, core_of
from tilewright.machine.target import Target
from tilewright.runtime.native import Struct
from tilewright.support.errors import InputError

ELEMENTS = ("f32", "f16", "bf16")
# A mask of booleans is read as these.
BOOLEANS = "u8"


class Sizes(NamedTuple):
    """A tw_attention_sizes."""

    batch: int
    heads: int
    key_heads: int
    value_heads: int
    queries: int
    keys: int
    depth: int
    value_depth: int


class Plan(NamedTuple):
    """A tw_attention_plan."""

    tile: Tile
    blocks: dict[str, int]
    scratch: int
    items: int
    threads: int
    cycles: int
    reason: str


def flags(library: Library, element: str, mask: str | None) -> int:
    """As a kernel takes them."""
    mask_code = library.elements[mask].code if mask else 0
    return library.elements[element].code | mask_code << library.constants["TW_MASK_SHIFT"]


@dataclass(frozen=True)
class Planner:
    target: Target
    core: Core
    # Of one instruction set.
    tiles: tuple[Tile, ...]

    @classmethod
    def of(cls, target: Target, core: Core | None = None) -> Self:
        """With the tiles of the target's fastest instruction set."""
        library = library_for(target)
        for names in library.operations["attention"]["ranked"]:
            if (tiles := tuple(library.tiles[name] for name in names))[0].runs_on(target):
                return cls(target, core or core_of(target), tiles)
        raise InputError("this library has no attention tiles; build it with the types f32f32f32")

    def better(self) -> Iterator[Self]:
        """Those for the better CPUs that a portable target selects among, fastest first."""
        target, library = self.target, library_for(self.target)
        for names in library.operations["attention"]["ranked"]:
            if (tile := library.tiles[names[0]]).runs_on(target):
                return
            if target._detectable.issuperset(tile.features):
                yield self.of(target._with(tile.features))

    @property
    def _numbers(self) -> dict[str, int]:
        from_core = {name: int(self.core.values[name]) for name in ("l2_kib", "thread_cycles")}
        return {"tile_count": len(self.tiles), **from_core}

    def facts(self, module: ir.Module) -> str:
        """The address of its tw_attention_facts, as a constant of `module`."""
        tiles = module.constant("tw_attention_tile", *(tile.details for tile in self.tiles))
        return module.constant("tw_attention_facts", {"tiles": tiles, **self._numbers})

    def native_facts(self) -> Struct:
        """The same in this process's memory."""
        members = library_for(self.target).structs["tw_attention_tile"]
        words = [tile.details[name] for tile in self.tiles for name in members]
        tiles = (ctypes.c_ssize_t * len(words))(*words)
        return Struct.of("tw_attention_facts", {"tiles": tiles, **self._numbers})

    def plan(self, sizes: Sizes, *, causal: bool = False, threads: int = 1) -> Plan:
        """For any target. It takes milliseconds, where the same code runs in nanoseconds."""
        module = ir.Module(self.target)
        request = module.constant("tw_attention_sizes", sizes._asdict()), int(causal), threads
        found = folding.evaluate(
            module, "tw_plan_attention", "tw_attention_plan", [*request, self.facts(module)]
        )
        blocks = {name: found.pop(f"blocks.{name}") for name in module.library.structs["tw_attention_blocks"]}
        return Plan(self.tiles[found.pop("tile")], blocks, **found)

    def workgroup(self, tile: Tile, element: str, mask: str | None) -> str:
        """A module that defines `workgroup`, for the plans with this tile."""
        module = ir.Module(self.target)
        constants = module.address(tile.name), flags(module.library, element, mask)
        module.specialise("workgroup", "tw_attention_workgroup", *constants)
        return str(module)
