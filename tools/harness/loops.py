"""Finds a tile's inner loop in assembly, and measures it without running it."""

import re
import shutil
import subprocess
from collections.abc import Container
from typing import NamedTuple

import llvmlite.binding as binding

from tilewright.compiler import codegen
from tilewright.compiler.linker import Linked
from tilewright.library import Tile
from tilewright.machine.target import Target
from tilewright.support import llvm

from . import machines

MCA = "llvm-mca-22"
_TURNS = 100
_LABEL = re.compile(r"\.?LBB\d+_\d+")
# LLVM notes each store of a register that it ran out of. Those up to a word wide are addresses and counts.
_SPILL = re.compile(r"(?<!\d)(?![1-8]-byte)(?:\d+-byte|Unknown-size) (?:Folded )?Spill|vscale x .*Spill")
_COMMENT = re.compile(r"\s(?:#\s|//|@\s).*")


class Loop(NamedTuple):
    instructions: list[str]
    multiplies: int
    loads: int
    spills: int
    # The instruction before the loop that set the vectors' type and length, if there is such a thing.
    setting: tuple[str, ...] = ()

    def with_only(self, instruction: str) -> "Loop":
        return self._replace(instructions=[line for line in self.instructions if _is(line, instruction)])


def assembly(linked: Linked, only: Container[str] | None = None) -> str:
    """The code of a module, or of `only` some functions and what they call, with LLVM's comments."""
    with llvm.LOCK, binding.parse_bitcode(linked.bitcode) as module:
        machine = linked.target._machine()
        if only is not None:
            for function in module.functions:
                if not function.is_declaration and function.name not in only:
                    function.linkage = "internal"
            llvm.optimize(module, machine, ["global_dead_code_eliminate"])
        machine.set_asm_verbosity(True)
        return codegen.emit(module, machine, linked.target, text=True).decode()


def functions(text: str) -> dict[str, str]:
    """The assembly of each function, with that of the functions which it calls."""
    bodies = dict(re.findall(r"^([A-Za-z_][\w.]*):(.*?)^\.?Lfunc_end", text, re.MULTILINE | re.DOTALL))
    called = {name: bodies.keys() & re.findall(r"[\w.]+", body) for name, body in bodies.items()}
    return {name: "".join(bodies[each] for each in (name, *called[name] - {name})) for name in bodies}


def _is(line: str, instruction: str) -> bool:
    """A register allocator may take another form of the same multiply, which overwrites another operand."""
    pattern = re.escape(instruction).replace("231", r"\d\d\d").replace("macc", "ma(?:cc|dd)")
    return bool(re.match(rf"\s*(?:\{{\w+\}}\s*)?{pattern}(?![a-z])", line))


def _instructions(lines: list[str]) -> list[str]:
    stripped = (" ".join(_COMMENT.sub("", line).split()) for line in lines if line.startswith("\t"))
    return [line for line in stripped if line and line[0] not in ".#/@"]


def inner_loop(text: str, arch: str, tile: Tile) -> Loop | None:
    """Of the innermost loops that hold the tile's instruction, the one with the most."""
    lines = text.splitlines()
    before = [0]
    labels: dict[str, int] = {}
    spans: dict[int, int] = {}
    for number, line in enumerate(lines):
        before.append(before[-1] + _is(line, tile.instruction or ""))
        if label := _LABEL.match(line):
            labels[label[0]] = number
        elif (label := _LABEL.search(_COMMENT.sub("", line))) and label[0] in labels:
            start = labels[label[0]]
            if before[-1] > before[start]:
                spans.setdefault(start, number + 1)
    outer = {start for start in spans for other in spans if start < other and spans[other] <= spans[start]}
    innermost = [(start, end) for start, end in spans.items() if start not in outer]
    if not innermost:
        return None
    start, end = max(innermost, key=lambda span: (before[span[1]] - before[span[0]], span[0] - span[1]))
    machine, instructions = machines.described().get(arch, {}), _instructions(lines[start:end])
    loads, setter = re.compile(machine.get("loads", "(?!)")), machine.get("sets_vectors")
    settings = [line for line in _instructions(lines[:start]) if re.match(setter, line)] if setter else []
    return Loop(
        instructions,
        multiplies=before[end] - before[start],
        loads=sum(bool(loads.match(line)) for line in instructions),
        spills=sum(bool(_SPILL.search(line)) for line in lines[start:end]),
        setting=tuple(settings[-1:]),
    )


def cycles(loop: Loop, target: Target) -> tuple[str, float] | None:
    """The CPU that llvm-mca has a model of for this target, and its estimate for one turn of the loop."""
    if not shutil.which(MCA):
        raise machines.Unavailable(f"{MCA} is not installed; it is in the package llvm-22")
    machine = machines.described().get(target.arch, {})
    for cpu in machine.get("timing_models", ()):
        if machines.needs(target) <= Target(target.arch, cpu=cpu).features:
            command = [MCA, f"-mtriple={target.triple}", f"-mcpu={cpu}", f"-iterations={_TURNS}"]
            text = "\n".join([*loop.setting, *loop.instructions])
            child = subprocess.run(command, input=text, capture_output=True, text=True)
            if total := re.search(r"Total Cycles: +(\d+)", child.stdout):
                return cpu, int(total[1]) / _TURNS
    return None
