"""Keeps the folder that a build writes to: one build at a time, and nothing left from earlier ones."""

import fcntl
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from tools.errors import BuildError
from tools.paths import PACKAGE_DATA, shown

from . import rendering
from .graph import Graph, Step
from .options import Options
from .rules import MANIFEST


def take_turn(out: Path) -> None:
    """Wait for any other build in the same folder. The lock lasts as long as this process."""
    out.mkdir(parents=True, exist_ok=True)
    fcntl.flock(os.open(out / ".lock", os.O_CREAT | os.O_RDWR, 0o666), fcntl.LOCK_EX)


def refuse_foreign_folders(options: Options) -> None:
    """A build deletes what it does not know in a library's folder, so that must be one that a build made."""
    for arch in options.architectures:
        if not rendering.memory_of(arch, options.out).exists():
            for name in options.catalog.libraries(arch).values():
                if any((options.out / name).glob("*")):
                    fix = "empty it, or choose another out="
                    raise BuildError(f"{shown(options.out / name)}: holds files that no build made; {fix}")


def remove_stale(graph: Graph, options: Options) -> None:
    """Delete what earlier builds made and this one would not."""
    for library in graph.libraries:
        for path in filter(Path.is_file, set(library.folder.rglob("*")) - graph.steps.keys()):
            (library.folder / MANIFEST).unlink(missing_ok=True)
            path.unlink()
    built = {library.folder.name for library in graph.libraries}
    others = set(options.catalog.architectures) - set(options.architectures)
    for root in [options.out, PACKAGE_DATA] if options.embeds else [options.out]:
        for folder in [pieces.parent for pieces in root.glob("*/pieces")]:
            ours = (folder / "tilewright.h").exists()
            if ours and folder.name not in built and folder.name.partition("-")[0] not in others:
                shutil.rmtree(folder)


def mark_as_begun(graph: Graph, goals: Iterable[list[Step]]) -> None:
    """The package takes a folder with no manifest for an unfinished library, and does not use its own."""
    wanted = {step.output for steps in goals for step in steps}
    for library in graph.libraries:
        if not wanted or library.folder / MANIFEST in wanted:
            library.folder.mkdir(exist_ok=True)
