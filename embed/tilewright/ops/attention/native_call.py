"""Gives embed/native/attention.c what it needs for each set of types: its planner's facts and its code."""

from collections.abc import Callable
from typing import Any

from tilewright.compiler import jit
from tilewright.library import library_for
from tilewright.machine.cores import host_core
from tilewright.machine.target import Target
from tilewright.runtime import blas_threads, native
from tilewright.runtime.native import LazyDict, Struct

from . import rules
from .planning import Planner


def _record(planner: Planner, dtypes: tuple[Any, Any, Any, Any, Any]) -> Struct:
    """The attention_record for a key of attention.h."""
    element, mask = rules.elements(*dtypes, library_for(planner.target))
    loaded = []

    def compile_tile(number: int) -> int:
        source = planner.workgroup(planner.tiles[number], element, mask)
        loaded.append(code := jit.load(source, ["workgroup"], planner.target))
        return code["workgroup"]

    facts = planner.native_facts()
    members = {"kept": facts, "facts": facts.ctypes.data, "workgroups": LazyDict(compile_tile)}
    return Struct.of("attention_record", members | blas_threads.defaults())


def builtin(planner: Planner | None = None) -> Callable[..., Any]:
    """It takes q, k, v, out, mask, causal, scale and threads."""
    chosen = planner or Planner.of(Target.host(), host_core())
    records = LazyDict(lambda dtypes: _record(chosen, dtypes))
    return native.builtin("tw_attention_call", Struct.of("attention_context", {"records": records}))
