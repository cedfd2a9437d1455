"""Checks a caller's module, and readies it for the linker. LLVM can abort in here: use a child process."""

import re
import string

import llvmlite.binding as binding

from tilewright.compiler import signatures
from tilewright.compiler.ir import CPU_DATA
from tilewright.compiler.linker import LinkState
from tilewright.compiler.signatures import Signature
from tilewright.library import Library, library_for
from tilewright.machine import architectures
from tilewright.machine.target import Target
from tilewright.support import llvm
from tilewright.support.errors import InputError
from tilewright.support.names import nearest

from . import iree_abi

_OUR_LLVM = binding.llvm_version_info[0]
BITCODE_MAGIC = b"BC\xc0\xde"
# Past the magic, the header of the identification block and the definition of its one abbreviation.
_PRODUCER_OFFSET = 16
_CHAR6 = f"{string.ascii_letters}{string.digits}._"
_PLACED_ERROR = re.compile(r"<string>:(\d+):(\d+): error: (.*)")
# Clang marks every function so at -O0, its default, and then no constant would fold.
_UNOPTIMIZED = re.compile(r"^attributes #\d+ = \{[^\"\n]* optnone ", re.MULTILINE)


def _from_bitcode(bitcode: bytes) -> binding.ModuleRef:
    # The file opens with its producer's name, such as LLVM22.1.0: a 6-bit length, then 6-bit characters.
    start = max(bitcode.find(BITCODE_MAGIC), 0) + _PRODUCER_OFFSET
    bits = int.from_bytes(bitcode[start : start + 8], "little")
    producer = "".join(_CHAR6[bits >> shift & 63] for shift in range(6, 60, 6))
    # LLVM tries to read what a later release wrote, and may get it wrong.
    if (version := re.match(r"LLVM(\d+)", producer)) and int(version[1]) > _OUR_LLVM:
        raise InputError(
            f"the bitcode is from LLVM {version[1]}, and Tilewright reads LLVM {_OUR_LLVM} or older; "
            "write it with an older compiler, or as text"
        )
    try:
        return llvm.parse(bitcode)
    except (RuntimeError, UnicodeDecodeError) as error:
        cause = str(error).strip().rpartition("\n")[2].partition(" (Producer")[0]
        raise InputError(f"the bitcode is truncated or damaged: {cause[:200]}") from None


def _parsed(source: str | bytes) -> binding.ModuleRef:
    try:
        module = _from_bitcode(source) if isinstance(source, bytes) else llvm.parse(source)
        module.verify()
    except (RuntimeError, UnicodeDecodeError) as error:
        placed = _PLACED_ERROR.search(str(error))
        cause = (
            f"line {placed[1]}, column {placed[2]}: {placed[3]}" if placed else " ".join(str(error).split())
        )
        raise InputError(f"invalid IR: {cause[:300]}") from None
    return module


def _check_triple(triple: str, target: Target) -> None:
    machine = triple.partition("-")[0]
    if machine in ("", "unknown"):
        return
    given, wanted = binding.get_triple_parts(triple), binding.get_triple_parts(target.triple)
    same_machine = given.Arch == wanted.Arch or architectures.answers_to(target._facts, machine)
    if not same_machine or given.ObjectFormat != wanted.ObjectFormat:
        raise InputError(
            f"the module is for {triple[:60]}, and the target is {target.triple}; "
            "give the target's arch or triple, or compile the module for this one"
        )


def _expected_signatures(module: binding.ModuleRef, library: Library) -> dict[str, Signature]:
    """Those of the functions of ours that the module declares."""
    functions = {function.name: function for function in module.functions}
    public, expected = [*library.entry_points, CPU_DATA, *iree_abi.NAMES], {}
    for name in (name for name in llvm.undefined(module) if name.startswith(("tw_", iree_abi.PREFIX))):
        if name not in public and name not in library.piece_of:
            hint = nearest(name, public)
            raise InputError(f"{name[:80]} is not an entry point of Tilewright{hint}")
        if (name in functions) == (name == CPU_DATA):
            kind = "an array of eight i64" if name == CPU_DATA else "a function"
            raise InputError(f"{name} must be declared as {kind}")
        if name in functions:
            declared = signatures.of_function(functions[name])
            if name in iree_abi.NAMES:
                expected[name] = iree_abi.expected_signature(name, declared, library)
            else:
                expected[name] = signatures.of_symbol(library, name)
            # A dispatch function takes only the addresses of tiles and packers, and gives them any type.
            if name in public:
                _check_signature(f"{name} is declared", declared, expected[name])
    return expected


def _check_signature(use: str, given: Signature, expected: Signature) -> None:
    if fault := signatures.difference(given, expected):
        raise InputError(f"{use} with the wrong signature: {fault}. It is {expected}")


def prepared(source: str | bytes, target: Target) -> str:
    """The module as text that calls only our own names, with its constants brought to those calls."""
    library = library_for(target)
    module = _parsed(source)
    _check_triple(module.triple, target)
    if all(value.is_declaration for value in llvm.global_values(module)):
        raise InputError("the module defines nothing")
    expected = _expected_signatures(module, library)
    for caller, name, signature in signatures.of_calls(module, expected):
        _check_signature(f"{caller[:80]} calls {name}", signature, expected[name])

    text = _UNOPTIMIZED.sub(lambda found: re.sub(" (noinline|optnone)", "", found[0]), str(module))
    state = LinkState(text, target)
    if forms := {name: form for name, form in expected.items() if name in iree_abi.NAMES}:
        llvm.link_privately(state.module, iree_abi.adapters(forms, target), forms)
    for function in state.module.functions:
        if function.is_declaration and function.name in library.entry_points:
            # Two calls that were merged into one would lose their constants.
            function.add_function_attribute("nomerge")
    llvm.optimize(state.module, state.machine)
    return str(state.module)
