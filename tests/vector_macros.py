"""Runs macros of ukernels/ as the library holds them: bitcode for any CPU, which is then linked for one."""

import numpy as np
import pytest

from availability import unless_unavailable
from checkouts import ROOT
from compiled import foreign_targets
from tilewright import Target
from tilewright.compiler.linker import Linked
from tools import harness
from tools.engine import bitcode, toolchain
from tools.harness import machines
from wasm_instance import Instance

LONGEST = 64
LOOP = """
void {name}({type} *out, {parameters}, intptr_t count) {{
  _Pragma("clang loop unroll(disable) vectorize(disable)")
  for (intptr_t i = 0; i < count; i += {lanes}) {{
    const __auto_type {loads};
    TW_STORE({type}, out + i, {expression});
  }}
}}
"""


def loop(name, expression, type, lanes, variables="x"):
    """C that applies an expression of vectors to arrays."""
    parameters = ", ".join(f"const {type} *{each}s" for each in variables)
    loads = "; const __auto_type ".join(f"{v} = TW_LOAD({type}, {lanes}, {v}s + i)" for v in variables)
    return LOOP.format(**locals())


def linked(source, target, tmp_path, *flags, quick=True):
    (path := tmp_path / "macros.c").write_text(source)
    arguments = [*toolchain.flags(target._facts, target.abi, None), *toolchain.TO_BITCODE, *flags]
    command = toolchain.Clang().command([*arguments, f"-I{ROOT / 'ukernels'}", str(path)])
    piece = bitcode.tidy(toolchain.output_of(command, path.name), path.name, needs_features=False)
    return Linked(piece, target, quick=quick)


def targets():
    """This machine, and in the slow run all the others. An id says how the code runs."""
    found = [pytest.param(Target.host(), id="host-natively")]
    for target in [*foreign_targets(), Target("wasm32", features=["simd128"])]:
        how = machines.EMULATED if target.arch == "wasm32" else machines.how(target)
        name = f"{target.library_name}-{len(machines.needs(target))}_features-{how}"
        found.append(pytest.param(target, id=name, marks=pytest.mark.slow))
    return found


def program_of(code, tmp_path):
    if code.target.arch == "wasm32":
        return Instance(code.object, tmp_path)
    return harness.Program(code.target, code.object)


def results(program, jobs):
    """Each job is the name of a loop and its operands, of any one length."""
    calls = []
    for name, *operands in jobs:
        padded = [np.resize(each, -(-len(each) // LONGEST) * LONGEST) for each in operands]
        calls.append(harness.Call(name, [np.zeros_like(padded[0]), *padded, len(padded[0])]))
    unless_unavailable(program.run, calls)
    return [call.arguments[0][: len(job[1])] for call, job in zip(calls, jobs, strict=True)]
