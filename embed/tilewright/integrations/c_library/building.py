"""Gathers the library's variants and the C in src/, for itself or inside another library."""

import importlib.resources
from collections.abc import Callable, Iterable, Iterator
from importlib.resources.abc import Traversable
from typing import Protocol

from tilewright.library import library_for
from tilewright.machine.target import Target

from . import compiling
from .epilogues import Epilogues
from .gemm import Gemm
from .machines import Machines
from .quantized import Quantized
from .selection import Selection
from .workshop import Workshop


class Operation(Protocol):
    """A part of the library."""

    # The modules of IR to compile, and by file name the C tables that list their functions.
    units: list[compiling.Unit]
    tables: dict[str, str]

    @property
    def sources(self) -> Iterable[str]:
        """The files of ukernels/ that its C calls, such as its planner."""


_OPERATIONS: tuple[Callable[[Machines, Selection], Operation], ...] = (Gemm, Quantized, Epilogues)


def packaged(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, str]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from packaged(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.read_text("utf-8")


def public_headers(target: Target) -> dict[str, str]:
    own = packaged(importlib.resources.files(__package__) / "include", "include/")
    return {"include/tilewright/kernels.h": library_for(target).header(), **dict(own)}


def _own_sources() -> dict[str, str]:
    return dict(packaged(importlib.resources.files(__package__) / "src"))


def headers(target: Target) -> dict[str, str]:
    """All that C inside the library may include, and the sources beside those."""
    library = library_for(target)
    return {**library.sources(), "tilewright.h": library.header(), **public_headers(target), **_own_sources()}


def add_library(workshop: Workshop, machines: Machines, selection: Selection) -> None:
    """Adds all its objects to a workshop that has the `headers`."""
    workshop.add(machines.tables())
    sources, units = ["pool.c", *(name for name in _own_sources() if name.endswith(".c"))], []
    for operation in (make(machines, selection) for make in _OPERATIONS):
        workshop.add(operation.tables)
        sources += operation.sources
        units += operation.units
    workshop.add({f"code{number}.o": code for number, code in enumerate(compiling.objects(units))})
    workshop.compile(sources)
