"""The compiled variants of any operation, as native code looks them up."""

import functools
from collections.abc import Callable

from tilewright.compiler import ir, jit
from tilewright.machine.target import Target
from tilewright.runtime.native import LazyDict

from .epilogue import records
from .epilogue.forms import Steps
from .epilogue.records import EpilogueTypes

# Defines the function of this name for a plan's `variant`.
Workgroup = Callable[[ir.Module, str, int, Steps], None]


@functools.lru_cache(maxsize=256)
def _code(source: str, target: Target, quick: bool) -> jit.Code:
    return jit.load(source, ["workgroup"], target, quick=quick)


def workgroups(define: Workgroup, target: Target, types: EpilogueTypes, *, quick: bool) -> LazyDict:
    """The address of each variant's workgroup, which stays loaded as long as the dict lives."""
    loaded = []

    def compile_variant(key: tuple[int, bytes | None]) -> int:
        module, (variant, bound) = ir.Module(target), key
        define(module, "workgroup", variant, records.steps(types, bound))
        loaded.append(code := _code(str(module), target, quick))
        return code["workgroup"]

    return LazyDict(compile_variant)
