"""Compiles a module for this machine, through the disk cache, and loads it into the process."""

import contextlib
import ctypes
import functools
import hashlib
import itertools
import mmap
import os
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as binding

from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.support import files, llvm

from . import cache, ir
from .linker import Linked, Part
from .signatures import Signature

_serial_numbers = itertools.count()
# LLVM keeps 9 KB for each library, even once it is unloaded, until its session ends. So a session takes
# only this many, and ends when the last of them is dropped.
_LIBRARIES_PER_SESSION = 32
# A change in these folders cannot change the code that a key of the cache stands for. One elsewhere may.
_WITHOUT_EFFECT = ("bench", "cli")
C_TYPES: dict[str, Any] = {
    "void": None,
    "ptr": ctypes.c_void_p,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "i1": ctypes.c_bool,
    **{f"i{bits}": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)},
}


@functools.cache
def _compiler_identity() -> bytes:
    """Changes with LLVM, and with any change to the package that could change the code."""
    digest = hashlib.sha256(llvmlite.__version__.encode())
    sources = sorted(files.PACKAGE.rglob("*.py"))
    for path in sources:
        if path.relative_to(files.PACKAGE).parts[0] not in _WITHOUT_EFFECT:
            digest.update(path.read_bytes())
    if not sources:
        # The package is inside a zip file or a frozen program, which stands for it.
        with contextlib.suppress(OSError):
            status = Path(getattr(__spec__.loader, "archive", sys.executable or "")).stat()
            digest.update(repr((status.st_ino, status.st_size, status.st_mtime_ns)).encode())
    return digest.digest()


def compiled(
    identity: str,
    source: Callable[[], str],
    target: Target,
    *,
    quick: bool = False,
    parts: Sequence[Part] = (),
) -> bytes:
    """The object code of `source()`, which is called only if nothing is cached for `identity`."""
    facts = (identity, target.triple, target.cpu, target.llvm_features, library_for(target).digest, quick)
    key = hashlib.sha256(_compiler_identity() + repr((facts, *parts)).encode()).hexdigest()
    code = cache.load(key)
    if code is None:
        code = Linked(source(), target, quick=quick, jit=True, parts=parts).object
        cache.store(key, code)
    return code


@functools.lru_cache(maxsize=1)
def _session(number: int) -> binding.LLJIT:
    machine = Target.host()._machine(jit=True)
    return binding.create_lljit_compiler(machine, use_jit_link=True, suppress_errors=True)


def _require_executable_memory() -> None:
    """LLVM ends the process if the system will not let it run what it has written, so try on one page.

    A process can give up that right at any time, so the answer is never kept.
    """
    protect = ctypes.CDLL(None, use_errno=True).mprotect
    protect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        if protect(address, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC):
            number = ctypes.get_errno()
            raise OSError(
                number,
                f"this process may not make memory executable ({os.strerror(number)}), as under PR_SET_MDWE, "
                "systemd's MemoryDenyWriteExecute or SELinux; lift that, or link the output of "
                "`tilewright compile` into the program",
            )


def _unload(tracker: binding.ResourceTracker, session: binding.LLJIT) -> None:
    """`session` is an argument so that it outlives the tracker, even in a reference cycle."""
    tracker.close()


class Code:
    """Object code in executable memory, until this is dropped. `code[name]` is an export's address."""

    def __init__(self, code: bytes, exports: Sequence[str], imports: Mapping[str, int] | None = None) -> None:
        with llvm.LOCK:
            _require_executable_memory()
            builder = binding.JITLibraryBuilder().add_object_img(code)
            for name in exports:
                builder.export_symbol(name)
            for name, address in (imports or {}).items():
                builder.import_symbol(name, address)
            number = next(_serial_numbers)
            session = _session(number // _LIBRARIES_PER_SESSION)
            self._tracker = builder.link(session, f"tilewright{number}")
            weakref.finalize(self, _unload, self._tracker, session).atexit = False

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])

    def function(self, name: str, form: Signature) -> Callable[..., Any]:
        """An export to call from Python. It keeps the code loaded."""
        function = ctypes.CFUNCTYPE(*(C_TYPES[kind] for kind in (form.result, *form.parameters)))(self[name])
        vars(function)["code"] = self
        return function


def load(source: str, exports: Sequence[str], target: Target | None = None, *, quick: bool = False) -> Code:
    """Link, compile and load a module of our own making."""
    return Code(compiled(source, lambda: source, target or Target.host(), quick=quick), exports)


@functools.lru_cache(maxsize=256)
def specialised(target: Target, symbol: str, *constants: int) -> Callable[..., Any]:
    """A function of the library to call from Python, with `constants` for its last parameters."""
    module = ir.Module(target)
    module.specialise("entry", symbol, *constants)
    result, parameters, _ = module.declared(symbol)
    form = Signature(result, parameters[: len(parameters) - len(constants)])
    return load(str(module), ["entry"], target).function("entry", form)
