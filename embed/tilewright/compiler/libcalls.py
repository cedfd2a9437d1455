"""Supplies the routines that LLVM's back end calls: soft floats, division, memset and the like.

Those calls exist only once code is generated, so they are read from the object. The module gets
private copies, which clash with no C library. A routine that the module itself names is left to it.
"""

import re
from collections.abc import Iterable

import llvmlite.binding as binding

from tilewright.library import Library, library_for
from tilewright.machine.target import Target
from tilewright.support import llvm

from . import ir

PREFIX = "tw_libcall_"
# Windows grows a stack only when its pages are touched in order, so a function with a large frame calls one.
_STACK_PROBES = ("__chkstk", "___chkstk_ms")


def supply(
    module: binding.ModuleRef, undefined: Iterable[str], target: Target, machine: binding.TargetMachine
) -> bool:
    """Add to `module` those that we have of the symbols that its object lacks. Says if there were any."""
    library = library_for(target)
    missing = sorted(set(undefined) - {value.name for value in llvm.global_values(module)})
    if routines := {PREFIX + name: name for name in missing if PREFIX + name in library.piece_of}:
        keeper = ir.Module(target)
        keeper.keep(list(routines))
        supplied = llvm.parse_for(module, str(keeper))
        for name in sorted({library.piece_of[symbol] for symbol in routines}):
            supplied.link_in(llvm.parse_for(module, library.piece(name)))
        for function in supplied.functions:
            if not function.is_declaration and function.name not in routines:
                function.linkage = "internal"
        llvm.optimize(supplied, machine)
        module.link_in(supplied)
        for symbol, name in routines.items():
            function = module.get_function(symbol)
            function.name, function.linkage = name, "internal"
    from_windows = [definition for name in missing if (definition := _for_windows(name, target))]
    for definition in from_windows:
        llvm.link_privately(module, definition, set(_STACK_PROBES).intersection(missing))
    return bool(routines or from_windows)


def _for_windows(symbol: str, target: Target) -> str | None:
    """IR for a symbol of Windows's C runtime, so that an object links with one or without."""
    if target._object_format != "COFF":
        return None
    # Code that uses floats refers to this, and nothing reads it. Being common, it gives way to the runtime's.
    if symbol == "_fltused":
        return f"@{symbol} = common global i32 0"
    if symbol in _STACK_PROBES and (probe := target._facts.get("windows_stack_probe")):
        module = ir.Module(target)
        module.machine_code(f"void @{symbol}", [], " ".join(probe))
        return str(module)
    return None


def origin(symbol: str, library: Library, pieces: Iterable[str]) -> str:
    """What makes the back end call a routine that we lack, such as expf for llvm.exp."""
    operation = re.sub(r"(?<=...)(f16|f|l)$", "", symbol.strip("_"))
    for name, step in (library.flagged | library.steps).items():
        if re.search(rf"(?<![a-z]){re.escape(operation)}\w*\s*\(", step["apply"]):
            return f"the epilogue step {name}"
    for name in sorted(pieces):
        if f"llvm.{operation}.".encode() in library.piece(name):
            return f"the library's {name}.c"
    return "an operation that this CPU has no instruction for, in an atom, a type or an epilogue step"
