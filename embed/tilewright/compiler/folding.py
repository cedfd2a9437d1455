"""Runs a pure function of the library at compile time, by letting LLVM fold it.

That needs no executable memory and no library for this machine, and gives what the target would compute.
"""

import functools
import re
from collections.abc import Sequence
from typing import Any

from tilewright.library import Library
from tilewright.machine.target import Target
from tilewright.support import llvm

from . import ir
from .linker import LinkState

_ANSWER = "answer"


def query(module: ir.Module) -> ir.Body:
    """A function that is never run: calls are written into it only to ask what they come to."""
    return module.function("void @evaluate", [])


def number(body: ir.Body, word: ir.Value) -> int:
    """Ends a `query`, and gives what this value in it comes to."""
    return int(*_constants(body, body.words([word])))


def function_name(body: ir.Body, pointer: ir.Value) -> str:
    """Ends a `query`, and gives the name of the function that this value points to. It is empty for null."""
    return str(*_constants(body, [ir.typed("ptr", pointer)]))


def evaluate(module: ir.Module, symbol: str, struct: str, arguments: Sequence[ir.Value]) -> dict[str, Any]:
    """The members of the struct that `symbol` writes to its first parameter. A pointer is to a string."""
    members = module.library.structs[struct]
    body = query(module)
    result = body.struct(struct, {})
    body.call(symbol, result, *arguments)
    loaded = [
        ir.typed("ptr" if members[name] else body.word, body.member(struct, result, name)) for name in members
    ]
    return dict(zip(members, _constants(body, loaded), strict=True))


def _constants(body: ir.Body, typed_values: Sequence[str]) -> list[Any]:
    module = body.module
    body.do(ir.call(module.address(_ANSWER)[1:], typed_values), "ret void")
    return [*_folded(str(module), module.target, module.library)]


# The layers of a network often ask the same.
@functools.lru_cache(maxsize=64)
def _folded(source: str, target: Target, _: Library) -> list[Any]:
    """The library is a part of the key, since a setting can change it."""
    with llvm.LOCK:
        state = LinkState(source, target)
        state.resolve(inline_tiles=False)
        llvm.optimize(state.module, state.machine, llvm.FOLD_LOOPS)
        text = str(state.module)
    strings = dict(re.findall(r'^(@\S+) = .* c"(.*)\\00"', text, re.MULTILINE)) | {"null": ""}
    strings |= {f"@{name}": name for name in re.findall(r"^define [^@]*@([\w.]+)", text, re.MULTILINE)}
    (passed,) = re.findall(rf"call void @{_ANSWER}\((.*)\)", text)
    found = (argument.split() for argument in passed.split(", "))
    return [strings[value] if kind == "ptr" else int(value) for kind, *_, value in found]
