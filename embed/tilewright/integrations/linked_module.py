"""`link`: compiles a caller's module with the library, in a child process."""

import codecs
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import llvmlite.binding as binding
import llvmlite.ir

from tilewright.compiler import permission, signatures
from tilewright.compiler.linker import Compiled, Linked, Stages
from tilewright.compiler.signatures import Signature
from tilewright.library import GENERIC, library_for
from tilewright.machine.target import Target
from tilewright.ops.dense.planning import why_generic
from tilewright.stored_names import stored
from tilewright.support import files, llvm
from tilewright.support.errors import InputError
from tilewright.support.isolation import in_child

from . import user_module
from .foreign_function import ForeignFunction

SIZE_LIMIT = 32 << 20
_PICKLE_FORMAT = 1
# Plain, and in the wrapper that Apple's targets use.
_BITCODE_MAGIC = (user_module.BITCODE_MAGIC, b"\xde\xc0\x17\x0b")


@stored
@dataclass(frozen=True, eq=False)
class LinkedModule(Compiled):
    """A caller's module, linked and compiled. It is plain data, and pickles."""

    target: Target
    # The names of the tiles that were selected.
    tiles: tuple[str, ...]
    # A sentence for each type that has the generic tile among them.
    fallbacks: tuple[str, ...]
    llvm_ir: str = field(repr=False)
    bitcode: bytes = field(repr=False)
    assembly: str = field(repr=False)
    object: bytes = field(repr=False)
    _functions: dict[str, Signature] = field(repr=False)
    _source: str | bytes = field(repr=False)
    _for_any_host: bool = field(repr=False)

    def function(self, name: str) -> ForeignFunction:
        """One of the module's functions, to call in this process, or in another after pickling."""
        if name not in self._functions:
            known = ", ".join(list(self._functions)[:10]) or "none"
            raise InputError(f"the module exports no function {name!r}; it has {known}")
        with llvm.LOCK:
            read_only = signatures.read_only_parameters(llvm.parse(self.bitcode).get_function(name))
        return ForeignFunction(name, self._functions[name], self._object_for_host, read_only)

    @stored
    def _object_for_host(self) -> bytes:
        if not (lacking := self.target._lacking_here()):
            return self.object
        if self._for_any_host:
            return link(self._source).object
        raise InputError(f"the module is for {self.target.cpu}, and this machine lacks {lacking}")

    def _stages(self) -> Stages:
        return in_child(_stages, self._source, self.target)

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        return _PICKLE_FORMAT, vars(self)

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        if state[0] != _PICKLE_FORMAT:
            raise InputError("this module was pickled by a newer Tilewright")
        vars(self).update(state[1])


def _why_generic(types: str, op: str, target: Target) -> str:
    library = library_for(target)
    own = [tile for tile in library.tiles_of(types, op) if tile.isa != GENERIC]
    shapes = sorted({tile.shape for tile in own if tile.shape and tile.runs_on(target)})
    if target.portable and own:
        reason = "It runs unless the cpu_data of a call has the features of a tile with its shape."
    elif shapes:
        listed = ", ".join("x".join(map(str, shape)) for shape in shapes)
        reason = f"For a faster one, pass tw_cpu_data and a constant shape among {listed}."
    else:
        reason = why_generic(library.products_of(op)[types], target, op)
    return f"{types} falls back on the generic tile. {reason}"


def _linked(source: str | bytes, target: Target) -> Linked:
    return Linked(user_module.prepared(source, target), target, from_caller=True)


def _stages(source: str | bytes, target: Target) -> Stages:
    stages = _linked(source, target)._stages()
    given = llvm.parse(source)
    return stages | {"codegen.ll": str(given), "codegen.bc": given.as_bitcode()}


def _compiled(source: str | bytes, target: Target, for_any_host: bool) -> LinkedModule:
    linked = _linked(source, target)
    tiles = [library_for(target).tiles[name] for name in linked.tiles]
    generic = {(tile.types, tile.op) for tile in tiles if tile.isa == GENERIC}
    if not target.portable:
        # Beside a tile that needs the system's permission, the generic one is there only for a refusal.
        generic -= {(tile.types, tile.op) for tile in tiles if permission.is_needed(tile.features, target)}
    fallbacks = tuple(sorted({_why_generic(types, op, target) for types, op in generic}))
    functions = {
        function.name: signatures.of_function(function)
        for function in llvm.parse(linked.bitcode).functions
        if not function.is_declaration and function.linkage == binding.Linkage.external
    }
    forms = (linked.llvm_ir, linked.bitcode, linked.assembly, linked.object)
    return LinkedModule(target, linked.tiles, fallbacks, *forms, functions, source, for_any_host)


def _text_or_bitcode(module: object) -> str | bytes:
    if isinstance(module, binding.ModuleRef | llvmlite.ir.Module):
        module = str(module)
    if not isinstance(module, str | bytes | bytearray | memoryview):
        kind = type(module).__name__
        raise TypeError(f"expected IR text, bitcode, a path or an llvmlite module, not {kind}")
    content = module.encode(errors="replace") if isinstance(module, str) else bytes(module)
    if len(content) > SIZE_LIMIT:
        raise InputError(f"the module is larger than the limit of {SIZE_LIMIT >> 20} MiB")
    if content.startswith(_BITCODE_MAGIC):
        return content
    try:
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"neither LLVM bitcode nor IR text: byte {error.start} is not UTF-8") from None
    # LLVM would take it for the end.
    if "\0" in text:
        raise InputError("neither LLVM bitcode nor IR text: it holds a NUL byte")
    return text.replace("\r\n", "\n")


def link(module: Any, target: Target | None = None) -> LinkedModule:
    """Link a module with the library and compile it, for `target` or the host.

    `module` is LLVM IR text, bitcode, the `pathlib.Path` of either, or an llvmlite module.
    """
    if not isinstance(target, Target | None):
        raise TypeError(f"target must be a Target, not {type(target).__name__}")
    if isinstance(module, os.PathLike):
        content = files.read_bytes(Path(module), SIZE_LIMIT)
        try:
            return link(content, target)
        except InputError as error:
            raise InputError(f"{module}: {error}") from None
    return in_child(_compiled, _text_or_bitcode(module), target or Target.host(), target is None)
