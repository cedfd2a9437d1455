"""The C sources of one architecture's library, and what its operations say of themselves."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tools.paths import ROOT
from tools.spec import model
from tools.spec.model import Group, Project, Request, Shape, SpecError, Tile

from . import epilogue, vector_operations
from .ops import Planner, operations
from .source import Source

# It ships as tilewright.h.
PUBLIC_HEADER = "public.h"


def _no_tiles(group: Group, request: Request) -> SpecError:
    usable = [
        name for name, op in operations().items() if group.isa.kind in op.planners and name != request.op
    ]
    cause = f"{group.isa.name} has no {request.op} tiles for {group.product.name}"
    return SpecError(f"{request.place}: op: {cause}; use {' or '.join(usable) or 'another'}")


def tile_sources(group: Group) -> Iterator[Source]:
    """A file for each planner that the operations have for the group's kind of registers."""
    shares: dict[Planner, list[Request]] = {}
    for request in group.requests:
        if not (planner := operations()[request.op].planners.get(group.isa.kind)):
            raise _no_tiles(group, request)
        shares.setdefault(planner, []).append(request)
    for planner, requests in shares.items():
        source = planner(replace(group, requests=tuple(requests)))
        planned = {tile.op for tile in source.tiles}
        if refused := [request for request in requests if request.op not in planned]:
            raise _no_tiles(group, refused[0])
        yield replace(source, filename=f"{group.name}{operations()[requests[0].op].suffix}.c")


def legal_shapes(group: Group, op: str) -> Iterator[Shape]:
    """Each grid of the group's atoms that the operation's planner accepts."""
    counts, planner = range(1, group.isa.registers + 1), operations()[op].planners.get(group.isa.kind)
    atoms = dict.fromkeys(atom.shape for atom in group.isa.atoms if group.product.name in atom.types)
    for atom, rows, columns in itertools.product(atoms, counts, counts):
        shape = Shape(rows * atom.m, columns * atom.n, atom.k)
        if planner and rows * columns <= group.isa.registers:
            with suppress(SpecError):
                planner(replace(group, requests=(Request(op, shape),)))
                yield shape


def described(project: Project, tiles: Sequence[Tile]) -> dict[str, dict[str, Any]]:
    """Each operation's part of the manifest."""
    return {name: dict(op.manifest(project, tiles)) for name, op in operations().items()}


def _headers(project: Project, tiles: Sequence[Tile]) -> list[Source]:
    on_request = project.cpu_mask(project.facts["host"].get("linux_permissions", ()))
    needs = {(group.product.name, project.cpu_mask(group.isa.features)) for group in project.groups}
    tables = {
        "elements": list(project.elements.values()),
        "products": list(project.products.values()),
        "own_products": project.own_products,
        "operations": described(project, tiles),
        "flagged": project.flagged,
        "steps": project.steps,
        "has_steps": epilogue.has_steps,
        "most_steps": model.MOST_STEPS,
        "most_operands": model.MOST_OPERANDS,
        "epilogue_mask": (1 << model.OUTPUT_SHIFT) - (1 << model.EPILOGUE_SHIFT),
        "output_shift": model.OUTPUT_SHIFT,
        # The features that a process must ask for, and each product and CPU that has tiles which use them.
        "on_request": on_request,
        "asking": sorted((name, mask) for name, mask in needs if mask & on_request),
    }
    parts = [op.header for op in operations().values() if op.header]
    # Every tile includes the first. It lacks the steps' names, so that a new step rebuilds no tile.
    own = Source("tilewright.h", "tilewright.h.j2", {**tables, "parts": parts, "steps": ()})
    public = Source(PUBLIC_HEADER, "tilewright.h.j2", {**tables, "parts": parts})
    asking = [tile for tile in tiles if project.tile_mask(tile) & on_request]
    return [own, public, Source("select.h", "select.h.j2", tables, follows=asking)]


def sources(project: Project) -> list[Source]:
    of_tiles = [source for group in project.groups for source in tile_sources(group)]
    tiles = [tile for source in of_tiles for tile in source.tiles]
    others = [source for op in operations().values() for source in op.sources(project, tiles)]
    return [
        *_headers(project, tiles),
        *of_tiles,
        *others,
        *epilogue.sources(project, tiles),
        *vector_operations.sources(project),
    ]


@functools.cache
def planning_modules(ops: frozenset[str]) -> list[Path]:
    """For the build's queries: the modules behind a source with tiles of `ops`, or with no tiles."""
    modules = [f"gen/ops/{op}" for op in sorted(ops or operations())]
    skeletons = sorted((ROOT / "tools/gen/skeletons").glob("*.py")) if ops else []
    return [
        *(ROOT / f"tools/{name}.py" for name in ("gen/generate", "spec/model", "spec/names", *modules)),
        *skeletons,
    ]
