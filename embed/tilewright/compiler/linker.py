"""Links a module with the library, and leaves only the tiles that it needs, inlined.

The library is in pieces. Each round links the pieces that define what the module still lacks, then
folds constants, which rules out most of what those pieces refer to. So the cost follows the tiles
that are selected and not the size of the library.

This runs in the caller's process, so it is for modules of our own making. `tw.link` takes the others.
"""

import abc
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as binding

from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.support import lazy, llvm
from tilewright.support.errors import InputError
from tilewright.support.files import destination, write_whole

from . import codegen, data, ir, libcalls, permission, symbols, workarounds
from .ir import CPU_DATA

# ukernels/epilogue/steps.h explains these.
_UNKNOWN_LIST, _LISTS_ARE_KNOWN = "tw_note_unknown_list", "tw_lists_are_known"
_LISTS = ("tw_apply_steps", "tw_check_steps", _UNKNOWN_LIST)

# A module at each stage of its compile, by the suffix of that stage's file.
Stages = dict[str, str | bytes]


class Part(NamedTuple):
    """A module that defines a function for another. It gets its own copies of tiles, for its constants."""

    source: str
    function: str
    quick: bool


class LinkState:
    """A module for a target, and the library's pieces that have been linked into it so far."""

    def __init__(self, source: str | bytes, target: Target, *, jit: bool = False) -> None:
        self.target, self.library, self.machine = target, library_for(target), target._machine(jit=jit)
        self.pieces: set[str] = set()
        text = source if isinstance(source, str) else str(llvm.parse(source))
        self.module = llvm.parse(llvm.without_cpu_attributes(text))
        self.module.triple, self.module.data_layout = target.triple, str(self.machine.target_data)
        self.module.verify()
        self.declared = frozenset(llvm.undefined(self.module))
        if CPU_DATA in self.declared:
            words = ", ".join(f"i64 {word}" for word in (target.cpu_data, *[0] * 7))
            llvm.link_privately(self.module, f"@{CPU_DATA} = constant [8 x i64] [{words}]", [CPU_DATA])

    def _piece(self, name: str) -> binding.ModuleRef:
        piece, target = llvm.parse_for(self.module, self.library.piece(name)), self.target
        if "library" not in target._facts["abis"][target.abi] or not target.portable:
            return piece
        # A tile that stays a call has only its own features, and would pass floats as the library's ABI does.
        return llvm.parse_for(self.module, llvm.with_further_features(str(piece), target.features))

    def _link_symbols(self, wanted: list[str], inline_tiles: bool) -> None:
        library = self.library
        for name in sorted({library.piece_of[symbol] for symbol in wanted}):
            piece = self._piece(name)
            # The linker copies these only if they are used.
            for function in piece.functions:
                if not function.is_declaration and function.linkage == binding.Linkage.external:
                    function.linkage = "linkonce_odr"
            self.module.link_in(piece)
            self.pieces.add(name)
        for function in self.module.functions:
            if function.linkage == binding.Linkage.linkonce_odr and function.name in library.piece_of:
                function.linkage = "internal"
                # A tile that the target lacks the features for stays a call.
                tile = library.tile_of.get(function.name)
                if tile and inline_tiles and tile.runs_on(self.target):
                    function.add_function_attribute("alwaysinline")

    def _supply_permission(self) -> None:
        if permission.FUNCTION in llvm.undefined(self.module):
            llvm.link_privately(self.module, permission.definition(self.target), [permission.FUNCTION])

    def resolve(self, *, inline_tiles: bool) -> tuple[str, ...]:
        """Link and fold until the library has nothing more to give. Returns the tiles that were taken."""
        library = self.library
        selected: dict[str, None] = {}
        self._supply_permission()
        while wanted := [symbol for symbol in llvm.undefined(self.module) if symbol in library.piece_of]:
            # A tile is chosen only once no selector is left that could still rule it out.
            selectors = [
                symbol for symbol in wanted if symbol not in library.tile_of and symbol not in _LISTS
            ]
            tiles = [] if selectors else [symbol for symbol in wanted if symbol in library.tile_of]
            selected.update(dict.fromkeys(library.tile_of[symbol].name for symbol in tiles))
            self._link_symbols(selectors or tiles or wanted, inline_tiles)
            if _LISTS_ARE_KNOWN in llvm.undefined(self.module):
                answer = int(_UNKNOWN_LIST not in wanted)
                known = f"define zeroext i1 @{_LISTS_ARE_KNOWN}() alwaysinline {{ ret i1 {answer} }}"
                llvm.link_privately(self.module, known, [_LISTS_ARE_KNOWN])
            self._supply_permission()
            llvm.optimize(self.module, self.machine, llvm.FOLD)
        # It was exported only so that the pieces could find it. Only now is a step's own function known.
        for function in self.module.functions:
            if function.name == ir.KNOWN_STEPS:
                function.linkage = "internal"
                llvm.optimize(self.module, self.machine, llvm.INLINE)
                break
        for symbol in llvm.undefined(self.module):
            if symbol.startswith("tw_"):
                raise InputError(f"{symbol} is not an entry point of Tilewright")
        return tuple(selected)


class Compiled(abc.ABC):
    """A linked module. It has each form of its code: `llvm_ir`, `bitcode`, `assembly` and `object`."""

    target: Target

    @abc.abstractmethod
    def _stages(self) -> Stages: ...

    def dump(self, folder: str | os.PathLike[str], name: str) -> None:
        """Write each stage into `folder`, as `name.codegen.ll` and so on."""
        stages = self._stages()
        destination(Path(folder)).mkdir(parents=True, exist_ok=True)
        for suffix, content in stages.items():
            write_whole(Path(folder, f"{name}.{suffix}"), content)


class Linked(Compiled):
    """A module after linking and optimisation. `tiles` names the tiles that were selected.

    Its code may need from elsewhere only what the source declares. A source `from_caller` has its loops
    vectorised, and may also need what it would need without the library. `parts` and `arrays` define
    functions and constant arrays that the source declares.
    """

    def __init__(
        self,
        source: str | bytes,
        target: Target,
        *,
        quick: bool = False,
        jit: bool = False,
        from_caller: bool = False,
        parts: Sequence[Part] = (),
        arrays: Mapping[str, bytes] | None = None,
    ) -> None:
        self.target, self._source, self._from_caller, self._data = target, source, from_caller, arrays or {}
        with llvm.LOCK:
            self._state = state = LinkState(source, target, jit=jit)
            self.tiles = state.resolve(inline_tiles=not target.portable)
            llvm.optimize(state.module, state.machine, llvm.QUICK if quick else (), vectorize=from_caller)
            state.module = workarounds.applied(state.module, target)
            self._parts = {
                part.function: Linked(part.source, target, quick=part.quick, jit=jit) for part in parts
            }
            for part in self._parts.values():
                state.module.link_in(llvm.parse_for(state.module, part._state.module.as_bitcode()))
                state.pieces |= part._state.pieces
                self.tiles = tuple(dict.fromkeys((*self.tiles, *part.tiles)))
            for name in self._parts:
                state.module.get_function(name).linkage = "internal"

    def _for_other_compilers(self) -> binding.ModuleRef:
        return data.defined(
            llvm.parse(codegen.self_describing(str(self._state.module), self.target)), self._data
        )

    @lazy.attribute
    def llvm_ir(self) -> str:
        with llvm.LOCK:
            return str(self._for_other_compilers())

    @lazy.attribute
    def bitcode(self) -> bytes:
        with llvm.LOCK:
            return bytes(self._for_other_compilers().as_bitcode())

    @lazy.attribute
    def assembly(self) -> str:
        with llvm.LOCK:
            code = codegen.emit(
                data.defined(self._complete[0], self._data), self._state.machine, self.target, text=True
            )
        return code.decode(errors="replace")

    @property
    def object(self) -> bytes:
        return self._complete[1]

    @lazy.attribute
    def _complete(self) -> tuple[binding.ModuleRef, bytes]:
        with llvm.LOCK:
            module = self._state.module.clone()
            return module, self._with_routines(module)

    def two_objects(self) -> tuple[bytes, bytes]:
        """The code, and the routines that it calls. `object` generates the code again once it knows them."""
        with llvm.LOCK:
            state = self._state
            code = codegen.emit(data.defined(state.module, self._data), state.machine, self.target)
            needed, routines = set(symbols.undefined(code)), LinkState("", self.target).module
            libcalls.supply(routines, needed, self.target, state.machine)
            for function in routines.functions:
                if function.name in needed:
                    function.linkage = "weak_any"
            self._refuse_strays(needed - {each.name for each in routines.functions} - state.declared)
            return code, self._with_routines(routines)

    def _with_routines(self, module: binding.ModuleRef) -> bytes:
        """Add the routines that a module's code calls, which may call others, and give its object."""
        machine = self._state.machine
        while True:
            code = codegen.emit(data.reserved(module, self._data), machine, self.target)
            undefined = symbols.undefined(code)
            if not libcalls.supply(module, undefined, self.target, machine):
                variables = (each.name for each in module.global_variables if each.is_declaration)
                self._refuse_strays({*undefined, *variables} - self._state.declared)
                return data.filled(code, self._data)

    def _refuse_strays(self, strays: set[str]) -> None:
        if strays and self._from_caller:
            # A front end turns a call of sinf into llvm.sin, and its user links the C library.
            alone = LinkState(self._source, self.target)
            llvm.optimize(alone.module, alone.machine, vectorize=True)
            strays -= set(symbols.undefined(codegen.emit(alone.module, alone.machine, self.target)))
        if strays:
            origin = libcalls.origin(min(strays), self._state.library, self._state.pieces)
            raise InputError(
                f"{min(strays)} would be undefined: {origin} needs it on {self.target.cpu}, and the code "
                "may call no C library; write it as plain arithmetic"
            )

    def _stages(self) -> Stages:
        """`linked` is the source, before any folding, beside its candidates from the library."""
        sources = {f"{name}.codegen.ll": part._source for name, part in self._parts.items()}
        library = self._state.library
        types = {library.tiles[name].types for name in self.tiles}
        tiles = [name for name, tile in library.tile_of.items() if tile.types in types]
        candidates = self._state.pieces | {library.piece_of[name] for name in (*library.entry_points, *tiles)}
        with llvm.LOCK:
            module = LinkState(self._source, self.target).module
            stages: Stages = {"codegen.ll": str(module), "codegen.bc": module.as_bitcode()}
            defined = {function.name for function in module.functions if not function.is_declaration}
            for name in sorted(candidates):
                piece = llvm.parse_for(module, library.piece(name))
                # Where the source has a function of the same name, that one stands.
                for function in piece.functions:
                    if function.name in defined and not function.is_declaration:
                        function.linkage = "weak_any"
                module.link_in(piece)
            stages |= {"linked.ll": str(module), "linked.bc": module.as_bitcode()}
        stages |= {"optimized.ll": self.llvm_ir, "optimized.bc": self.bitcode}
        return stages | sources | {"s": self.assembly, "o": self.object}
