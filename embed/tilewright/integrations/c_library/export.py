"""Builds libtilewright from compiled variants and the C in src/, and writes it with its headers."""

import importlib.metadata
import importlib.resources
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources.abc import Traversable
from pathlib import Path

from tilewright.compiler import toolchain
from tilewright.library import library_for
from tilewright.machine import host
from tilewright.machine.target import Target
from tilewright.support import files
from tilewright.support.errors import InputError

from . import compiling
from .gemm import Gemm
from .machines import Machines
from .selection import Selection

_OPERATIONS = (Gemm,)
_PURPOSE = "the C library"
_LIBRARIES = ("lib/libtilewright.a", "lib/libtilewright.so")
_OLDEST_GLIBC = "2.28"
_COMPILE = (
    "-c -O2 -g0 -I. -Iinclude -std=gnu11 -D_GNU_SOURCE -fPIC -fvisibility=hidden -fwrapv -fno-strict-aliasing"
)
# The pool's threads outlive dlclose.
_LINK = "-shared -lm -Wl,-soname,libtilewright.so,--version-script,exports,-z,nodelete,-z,noexecstack"
# The C files hide what they must. Compiled functions cannot.
_EXPORTS = "{ local: tw_code_*; };"


def _packaged(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, str]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _packaged(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.read_text("utf-8")


def _version() -> str:
    try:
        return importlib.metadata.version("tilewright")
    except importlib.metadata.PackageNotFoundError:
        # It runs from a checkout.
        return "0"


def _write(folder: Path, contents: Mapping[str, str | bytes]) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def zig_target(target: Target) -> list[str]:
    """The flags with which `zig cc` compiles for any CPU of the architecture."""
    return ["-target", f"{target.triple.partition('-')[0]}-linux-gnu.{_OLDEST_GLIBC}", "-mcpu=baseline"]


def _zig(folder: Path, *arguments: str) -> None:
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(folder / "cache"))
    child = subprocess.run(
        [toolchain.program(_PURPOSE), *arguments], cwd=folder, env=caches, stdin=subprocess.DEVNULL,
        capture_output=True, text=True, errors="replace",
    )  # fmt: skip
    if child.returncode:
        raise toolchain.failure(_PURPOSE, child.stderr)


def _libraries(target: Target, inputs: Mapping[str, str | bytes], sources: Sequence[str]) -> list[bytes]:
    """The static and the shared one, from the `sources` and the objects among `inputs`."""
    compiler = ["cc", *zig_target(target)]
    compiled = {name: f"{name.removesuffix('.c').replace('/', '_')}.o" for name in sources}
    objects = [*compiled.values(), *(name for name in inputs if name.endswith(".o"))]
    with (
        tempfile.TemporaryDirectory(prefix="tilewright-") as name,
        ThreadPoolExecutor(host.thread_count()) as pool,
    ):
        folder = Path(name)
        _write(folder, {**inputs, "exports": _EXPORTS, "objects": "\n".join(objects)})
        list(
            pool.map(
                lambda each: _zig(folder, *compiler, *_COMPILE.split(), each, "-o", compiled[each]), sources
            )
        )
        _zig(folder, "ar", "rcs", "static", "@objects")
        _zig(folder, *compiler, "-O2", "@objects", *_LINK.split(), "-o", "shared")
        return [(folder / each).read_bytes() for each in ("static", "shared")]


def _check_places(folder: Path, names: Sequence[str]) -> None:
    if not folder.parent.is_dir():
        raise InputError(f"{folder}: there is no folder {folder.parent}")
    for path in (folder / name for name in names):
        nearest = next(each for each in path.parents if os.path.lexists(each))
        if not nearest.is_dir():
            raise InputError(f"{nearest}: Not a directory")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"{nearest}: Permission denied")
        if path.is_dir():
            raise InputError(f"{path}: Is a directory")


def _install(folder: Path, contents: Mapping[str, str | bytes]) -> None:
    """Nothing is moved into place until all is written. Other files in the folder stay."""
    is_new = not folder.exists()
    with tempfile.TemporaryDirectory(prefix=".tilewright-", dir=folder.parent if is_new else folder) as name:
        draft = Path(name, "draft")
        _write(draft, contents)
        if is_new:
            draft.rename(folder)
            return
        for each in contents:
            (folder / each).parent.mkdir(parents=True, exist_ok=True)
        for each in contents:
            (draft / each).replace(folder / each)


def write(target: Target, selection: Selection, folder: Path) -> None:
    machines, library = Machines(target), library_for(target)
    toolchain.program(_PURPOSE)
    package, version = importlib.resources.files(__package__), _version()
    shipped = {"include/tilewright/kernels.h": library.header()}
    for part in ("include", "lib"):
        shipped |= {
            name: text.replace("@VERSION@", version) for name, text in _packaged(package / part, f"{part}/")
        }
    _check_places(folder, [*shipped, *_LIBRARIES])

    own = dict(_packaged(package / "src"))
    inputs: dict[str, str | bytes] = {**library.sources(), "tilewright.h": library.header(), **shipped, **own}
    inputs |= machines.tables()
    sources, units = ["pool.c", *(name for name in own if name.endswith(".c"))], []
    for operation in (make(machines, selection) for make in _OPERATIONS):
        inputs |= operation.tables
        sources += operation.sources
        units += operation.units
    inputs |= {f"code{number}.o": code for number, code in enumerate(compiling.objects(units))}
    libraries = dict(zip(_LIBRARIES, _libraries(target, inputs, sources), strict=True))
    _install(files.destination(folder), {**shipped, **libraries})
