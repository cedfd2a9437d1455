"""`tilewright export --for iree`: the library as bitcode that IREE links into its own modules."""

import re

from tilewright.compiler import signatures
from tilewright.compiler.linker import LinkState
from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.support import llvm

from . import iree_abi
from .inlinable import importable

_FEATURES = re.compile(r'"target-features"="([^"]*)"')
# Elsewhere a CPU's tuning counts among its features, so no one CPU inlines into all the others.
_IGNORES_TUNING = ("x86_64",)


def for_iree(target: Target) -> bytes:
    """Every tile of the target's architecture and ABI, behind IREE's entry points.

    IREE passes its own target's `cpu_data` as a constant, and its optimiser drops the other tiles.
    Of `target`'s features, only those that IREE has no bit for are built in.
    """
    library = library_for(target)
    forms = {
        iree_abi.PREFIX + operation: signatures.of_symbol(library, f"tw_{operation}")
        for operation in iree_abi.OPERATIONS
    }
    with llvm.LOCK:
        state = LinkState(iree_abi.adapters(forms, target, exported=True), target)
        state.resolve(inline_tiles=False)
        return bytes(importable(_with_least_features(str(state.module), target), forms).as_bitcode())


def _with_least_features(text: str, target: Target) -> str:
    """A tile names the features that select it, so that the file compiles by itself, and no others.

    IREE inlines a function only if its own target has all the features of that function and its CPU.
    """
    facts = target._facts
    required = facts["abis"][target.abi]["features"]
    baseline = {name for feature in required for name in (feature, *facts["implies"][feature])}
    # WebAssembly selects nothing: its tiles need the baseline.
    selecting = facts["cpu_data"] or required
    if target.arch in _IGNORES_TUNING:
        cpu, removed = f'"target-cpu"="{facts["default_cpu"]}" ', []
    else:
        # The tile gets the CPU of IREE's target, but not that target's list of what the CPU lacks.
        cpu, removed = "", [f"-{name}" for name in selecting if name not in baseline]

    def least(found: re.Match[str]) -> str:
        added = (each for each in found[1].split(",") if each.removeprefix("+") in selecting)
        return f'{cpu}"target-features"="{",".join([*removed, *added])}"'

    return _FEATURES.sub(least, text)
