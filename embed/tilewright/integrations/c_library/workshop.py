"""Compiles C with Zig, and links it with other objects into a static or a shared library."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

from tilewright.compiler import toolchain
from tilewright.machine import host
from tilewright.machine.target import Target

_OLDEST_GLIBC = "2.28"
_COMPILE = (
    "-c -O2 -g0 -I. -Iinclude -std=gnu11 -D_GNU_SOURCE -fPIC -fvisibility=hidden -fwrapv -fno-strict-aliasing"
)
# The pool's threads outlive dlclose. Nothing calls the compiler's run-time library, which Zig would spend
# seconds building.
_LINK = "-shared -lm -rtlib=none -Wl,--version-script,exports,-z,nodelete,-z,noexecstack"


def write_files(folder: Path, contents: Mapping[str, str | bytes]) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def zig_target(target: Target) -> list[str]:
    """The flags with which `zig cc` compiles for any CPU of the architecture."""
    return ["-target", f"{target.triple.partition('-')[0]}-linux-gnu.{_OLDEST_GLIBC}", "-mcpu=baseline"]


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
