"""Large constant arrays, which join a module only after its passes have run."""

import hashlib
from collections.abc import Mapping

import llvmlite.binding as binding

from tilewright.support import llvm

# Of each array, and of its length.
ALIGNMENT = 64

Arrays = Mapping[str, bytes]


def _string(content: bytes) -> str:
    escaped = content.hex("\\")
    return f'[{len(content)} x i8] c"\\{escaped}"'


def _mark(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()


def _with(module: binding.ModuleRef, initialisers: Mapping[str, str]) -> binding.ModuleRef:
    copy = module.clone() if initialisers else module
    for name, initialiser in initialisers.items():
        llvm.link_privately(copy, f"@{name} = constant {initialiser}, align {ALIGNMENT}", [name])
    return copy


def defined(module: binding.ModuleRef, arrays: Arrays) -> binding.ModuleRef:
    return _with(module, {name: _string(content) for name, content in arrays.items()})


def reserved(module: binding.ModuleRef, arrays: Arrays) -> binding.ModuleRef:
    """Each array is a mark and zeros, for `filled`. As text, its bytes would take three times the memory."""
    initialisers = {}
    for name, content in arrays.items():
        mark = _mark(name)
        zeros = f"[{len(content) - len(mark)} x i8]"
        initialisers[name] = f"{{[{len(mark)} x i8], {zeros}}} {{{_string(mark)}, {zeros} zeroinitializer}}"
    return _with(module, initialisers)


def filled(code: bytes, arrays: Arrays) -> bytes:
    """The object of a module from `reserved`, with the arrays in their places."""
    pieces, end = list[bytes | memoryview](), 0
    places = ((code.find(_mark(name)), content) for name, content in arrays.items())
    for start, content in sorted((each for each in places if each[0] >= 0), key=lambda each: each[0]):
        pieces += [memoryview(code)[end:start], content]
        end = start + len(content)
    return b"".join([*pieces, code[end:]])
