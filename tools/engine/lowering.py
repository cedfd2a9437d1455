"""Generates code for a piece, to learn while building what would otherwise end a user's process.

Clang accepts intrinsics and assembly that the back end cannot lower with an instruction set's features.
"""

import re
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from tools.errors import BuildError

from . import bitcode, workers

_INLINE_ASSEMBLY = re.compile(r'\basm (?:\w+ )*"[^"]')
_TARGET_INTRINSIC = re.compile(r"@llvm\.(?:aarch64|arm|hexagon|loongarch|mips|ppc|riscv|s390|ve|wasm|x86)\.")


class Machine(NamedTuple):
    """The least CPU for which a piece can be selected."""

    cpu: str
    features: Sequence[str]
    abi: str
    # A clang for the architecture and ABI, since llvmlite can parse only the host's assembly.
    clang: Sequence[str]

    @property
    def llvm_features(self) -> str:
        return ",".join(f"+{name}" for name in self.features)

    def generator(self, triple: str, level: int, relocation: str = "default") -> llvm.TargetMachine:
        return llvm.Target.from_triple(triple).create_target_machine(
            self.cpu, self.llvm_features, level, relocation, codemodel="small", abiname=self.abi
        )


def optimize(module: llvm.ModuleRef, generator: llvm.TargetMachine) -> None:
    builder = llvm.create_pass_builder(generator, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)


def is_portable(piece: bytes) -> bool:
    """Whether it has only what every back end can lower."""
    text = str(bitcode.parse(piece))
    return not (_TARGET_INTRINSIC.search(text) or _INLINE_ASSEMBLY.search(text))


def _generate(piece: bytes, machine: Machine, only: str | None) -> bytes | None:
    """Quickly for the whole piece, or optimised for one function. Returns what is left for clang."""
    # An inlined tile has the features of its target, whatever flags clang had.
    text = bitcode.FEATURES.sub(f' "target-features"="{machine.llvm_features}"', str(bitcode.parse(piece)))
    module = bitcode.parse(text)
    generator = machine.generator(module.triple, 3 if only else 0)
    if only:
        for function in module.functions:
            if not function.is_declaration and function.name != only:
                function.linkage = "internal"
        optimize(module, generator)
    own, host = (llvm.get_triple_parts(each).Arch for each in (module.triple, llvm.get_process_triple()))
    if own != host and _INLINE_ASSEMBLY.search(text):
        return bytes(module.as_bitcode())
    generator.emit_object(module)
    return None


def _complaint(piece: bytes, machine: Machine, only: str | None = None) -> workers.Stopped | None:
    try:
        left = workers.run(_generate, piece, machine, only)
    except workers.Stopped as complaint:
        return complaint
    if left is None:
        return None
    command = [*machine.clang, "-O3" if only else "-O0", "-Xclang", "-disable-llvm-passes"]
    command += ["-c", "-x", "ir", "-", "-o", "-"]
    finished = subprocess.run(command, input=left, capture_output=True, env={"LC_ALL": "C"})
    return workers.Stopped(finished.stderr.decode(errors="replace")) if finished.returncode else None


def check(piece: bytes, machine: Machine, source: str) -> None:
    """Raises BuildError, naming the first function that LLVM cannot compile."""
    if not _complaint(piece, machine):
        return
    # The quick way also fails for an operand that becomes a constant only when its loop is unrolled.
    for name in bitcode.exported(bitcode.parse(piece)):
        if complaint := _complaint(piece, machine, name):
            raise BuildError(
                f"{source}: LLVM cannot compile {name}: {complaint}; correct its atom, or add the feature "
                f"that it needs to {', '.join(machine.features)}"
            )
