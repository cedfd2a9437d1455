"""Runs the library's C, generated and written, under AddressSanitizer and UBSan on this machine.

The pinned clang instruments the code. It ships no run-time library for that, so GCC's are linked.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tilewright.library import library_for
from tilewright.machine.target import Target
from tools.engine import toolchain
from tools.gen import generate
from tools.harness import Failure, Program, compile_c, machines
from tools.paths import ROOT
from tools.spec.model import InstructionSet
from tools.spec.specs import Catalog

_SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_FLAGS = [
    *_SANITIZE,
    # GCC's library has no handler for this check.
    "-fno-sanitize=function",
    # Calls compile in a fraction of the time that checks in line take.
    "-fsanitize-address-outline-instrumentation",
    "-O0",
    "-fPIC",
    # Nothing is folded here, and some loops run only where sizes are known.
    "-D__builtin_constant_p(x)=1",
]


def _gcc(arguments: list[str], folder: Path) -> None:
    child = subprocess.run(["gcc", *_SANITIZE, *arguments], cwd=folder, capture_output=True, text=True)
    if child.returncode:
        raise Failure(f"gcc says: {child.stderr}")


def _require_gcc() -> None:
    if sys.platform != "linux":
        raise machines.Unavailable("the harness runs on Linux")
    command = ["gcc", "-print-file-name=libasan.so"]
    if not shutil.which("gcc") or not Path(subprocess.check_output(command, text=True).strip()).is_file():
        raise machines.Unavailable("gcc and its libasan are not installed")


def build_library(folder: Path) -> Path:
    """A shared library of the host's architecture. It lacks the tiles that this CPU cannot run."""
    _require_gcc()
    host, catalog, clang = Target.host(), Catalog([]), toolchain.Clang()
    project = catalog.project(host.arch)
    files: dict[Path, InstructionSet | None] = dict.fromkeys(
        path for path in sorted((ROOT / "ukernels").rglob("*.c")) if path.parent.name != "libcalls"
    )
    sources = generate.sources(project)
    for source in sources:
        if not source.isa or host.features.issuperset(source.isa.features):
            (folder / source.filename).write_text(source.render())
            files[folder / source.filename] = source.isa
    search = [f"-I{each}" for each in (ROOT / "ukernels", folder, *catalog.folders_of(host.arch))]
    objects: list[Path] = []
    for path, isa in files.items():
        if path.suffix == ".c":
            flags = toolchain.flags({**project.facts, "triple": host.triple}, host.abi, isa) + _FLAGS
            parsed = clang.precompiled(isa.include, flags) if isa else []
            objects.append(folder / f"{len(objects)}.o")
            command = clang.command([*flags, *parsed, *search, str(path)])
            objects[-1].write_bytes(toolchain.output_of(command, path.name))
    # Selectors name the absent tiles, and never choose them.
    absent = [
        name
        for source in sources
        for tile in (source.tiles if folder / source.filename not in files else ())
        for name in library_for(host).tiles[tile.name].functions
    ]
    stand_ins = [f"-Wl,--defsym={name}=0" for name in absent]
    _gcc(["-shared", *map(str, objects), *stand_ins, "-o", "library.so"], folder)
    return folder / "library.so"


class SanitizedProgram(Program):
    """Objects that call into `library`, with the target's `tw_cpu_data`."""

    def __init__(self, library: Path, target: Target, *objects: bytes) -> None:
        self._library = library
        cpu_data = compile_c(f"const unsigned long long tw_cpu_data[8] = {{{target.cpu_data}u}};", target)
        super().__init__(target, cpu_data, *objects)

    def _link(self, inputs: dict[str, bytes]) -> bytes:
        with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
            for name, code in inputs.items():
                Path(folder, name).write_bytes(code)
            _gcc(["-no-pie", *inputs, str(self._library), "-o", "program"], Path(folder))
            return Path(folder, "program").read_bytes()
