"""Compiles and links the library's variants and the C in src/, for itself or inside another library."""

import importlib.resources
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Protocol, Self

from tilewright.compiler import toolchain
from tilewright.library import library_for
from tilewright.machine import host
from tilewright.machine.target import Target

from . import compiling
from .epilogues import Epilogues
from .gemm import Gemm
from .machines import Machines
from .quantized import Quantized
from .selection import Selection

_OLDEST_GLIBC = "2.28"
_COMPILE = (
    "-c -O2 -g0 -I. -Iinclude -std=gnu11 -D_GNU_SOURCE -fPIC -fvisibility=hidden -fwrapv -fno-strict-aliasing"
)
# The pool's threads outlive dlclose. Nothing calls the compiler's run-time library, which Zig would spend
# seconds building.
_LINK = "-shared -lm -rtlib=none -Wl,--version-script,exports,-z,nodelete,-z,noexecstack"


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


def write_files(folder: Path, contents: Mapping[str, str | bytes]) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def zig_target(target: Target) -> list[str]:
    """The flags with which `zig cc` compiles for any CPU of the architecture."""
    return ["-target", f"{target.triple.partition('-')[0]}-linux-gnu.{_OLDEST_GLIBC}", "-mcpu=baseline"]


def public_headers(target: Target) -> dict[str, str]:
    own = packaged(importlib.resources.files(__package__) / "include", "include/")
    return {"include/tilewright/kernels.h": library_for(target).header(), **dict(own)}


def _own_sources() -> dict[str, str]:
    return dict(packaged(importlib.resources.files(__package__) / "src"))


def headers(target: Target) -> dict[str, str]:
    """All that C inside the library may include, and the sources beside those."""
    library = library_for(target)
    return {**library.sources(), "tilewright.h": library.header(), **public_headers(target), **_own_sources()}


class Workshop:
    """A temporary folder in which objects gather."""

    def __init__(self, target: Target, purpose: str) -> None:
        self._compiler, self._purpose = ["cc", *zig_target(target)], purpose
        self._objects: list[str] = []

    def __enter__(self) -> Self:
        self._temporary = tempfile.TemporaryDirectory(prefix="tilewright-")
        self._folder = Path(self._temporary.name)
        return self

    def __exit__(self, *_: object) -> None:
        self._temporary.cleanup()

    def add(self, contents: Mapping[str, str | bytes]) -> None:
        write_files(self._folder, contents)
        self._objects += [name for name in contents if name.endswith(".o")]

    def compile(self, sources: Sequence[str]) -> None:
        def compiled(source: str) -> str:
            name = f"{source.removesuffix('.c').replace('/', '_')}.o"
            self._zig(*self._compiler, *_COMPILE.split(), source, "-o", name)
            return name

        with ThreadPoolExecutor(host.thread_count()) as pool:
            self._objects += pool.map(compiled, sources)

    def static(self) -> bytes:
        self.add({"objects": "\n".join(self._objects)})
        self._zig("ar", "rcs", "static", "@objects")
        return (self._folder / "static").read_bytes()

    def shared(self, name: str, version_script: str) -> bytes:
        self.add({"objects": "\n".join(self._objects), "exports": version_script})
        self._zig(*self._compiler, "-O2", "@objects", *_LINK.split(), f"-Wl,-soname,{name}", "-o", "shared")
        return (self._folder / "shared").read_bytes()

    def _zig(self, *arguments: str) -> None:
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(self._folder / "cache"))
        child = subprocess.run(
            [toolchain.program(self._purpose), *arguments], cwd=self._folder, env=caches,
            stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace",
        )  # fmt: skip
        if child.returncode:
            raise toolchain.failure(self._purpose, child.stderr)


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
