"""Loads the native code of embed/native, and lays out the structs that it reads."""

import ctypes
import math
import mmap
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from tilewright.compiler import jit
from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.support import llvm

from . import blas_threads, dlpack, pytorch_tensors

Array = np.ndarray[Any, Any]

ALIGNMENT = 64
_METH_FASTCALL = 0x80
_MAPPING_SUBSCRIPT_SLOT = 5
# Their places in NumPy's table, which its ABI fixes.
_NUMPY_FUNCTIONS = {
    "PyArray_DescrFromScalar": 57,
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_DescrConverter": 174,
    "PyArray_SetBaseObject": 282,
}
_POOL_FUNCTIONS = {
    "start_thread": "PyThread_start_new_thread",
    "new_lock": "PyThread_allocate_lock",
    "acquire_lock": "PyThread_acquire_lock",
    "release_lock": "PyThread_release_lock",
    "leave_host": "PyEval_SaveThread",
    "enter_host": "PyEval_RestoreThread",
    "check_signals": "PyErr_CheckSignals",
}


class Struct(np.ndarray[Any, Any]):
    """A struct of the library that is made of words. It keeps the objects that it points to alive."""

    members: Mapping[str, object]

    @classmethod
    def of(cls, name: str, members: Mapping[str, object]) -> Self:
        """An int is the word itself, and a ctypes array gives its address. Any other is an `object *`."""
        words = [ctypes.c_size_t(_as_word(members[each])).value for each in _members_of(name)]
        struct = np.array(words, np.uintp).view(cls)
        struct.members = members
        return struct


class Team(Struct):
    """The `team` of pool.h. As the `threads` of a call, it has another library's threads do the work."""

    def note_fork(self) -> None:
        place = _members_of("team").index
        self[place("is_lost")] = self[place("has_started")]


def _members_of(struct: str) -> list[str]:
    return list(library_for(Target.host()).structs[struct])


def _as_word(value: object) -> int:
    if isinstance(value, ctypes.Array):
        return ctypes.addressof(value)
    return value if isinstance(value, int) else id(value)


class LazyDict(dict[Any, Any]):
    """It makes each value when native code first looks for it."""

    def __init__(self, make: Callable[[Any], object]) -> None:
        self._make = make

    def __missing__(self, key: object) -> object:
        return self.setdefault(key, self._make(key))


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _address_in_process(name: str) -> int | None:
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value


def _reader_of(kind: type) -> Struct | bool | None:
    if issubclass(kind, np.ndarray):
        return None if issubclass(kind, np.ma.MaskedArray) else True
    if members := pytorch_tensors.reader_of(kind):
        return Struct.of("tensor_reader", members | {"dtypes": LazyDict(dlpack.dtype_for)})
    return None


def _python_table() -> Struct:
    numpy_api = ctypes.cast(
        dlpack.address_in(np._core.multiarray._ARRAY_API),  # type: ignore[attr-defined]
        ctypes.POINTER(ctypes.c_void_p),
    )
    slot_of = _python_function("PyType_GetSlot", ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    known = {
        **{name: numpy_api[place] for name, place in _NUMPY_FUNCTIONS.items()},
        **{f"{kind.__name__}_type": kind for kind in (int, float, str, tuple, list)},
        "look_up": slot_of(dict, _MAPPING_SUBSCRIPT_SLOT),
        "none": None,
        "yes": id(True),
        "no": id(False),
        "exception": Exception,
        "array_type": np.ndarray,
        "scalar_type": np.generic,
        "team_type": Team,
        "byte_dtype": np.dtype(np.uint8),
        "readers": LazyDict(_reader_of),
        "thread_limit": blas_threads.allowed,
        "header_size": object.__basicsize__,
    }
    others = {name: _address_in_process(name) for name in _members_of("python") if name not in known}
    return Struct.of("python", known | others)


def _pool_host() -> Struct:
    known = {"monotonic_clock": time.CLOCK_MONOTONIC, "huge_page_advice": getattr(mmap, "MADV_HUGEPAGE", 0)}
    others = (name for name in _members_of("pool_host") if name not in known)
    functions = {name: _address_in_process(_POOL_FUNCTIONS.get(name, name)) for name in others}
    return Struct.of("pool_host", known | functions)


class _Runtime:
    def __init__(self) -> None:
        target = Target.host()
        library = library_for(target)
        self.code = jit.Code(library.runtime(target._object_format), library.runtime_symbols)
        self._tables = _python_table(), _pool_host()
        self.definitions = LazyDict(
            lambda symbol: _MethodDefinition(symbol.encode(), self.code[symbol], _METH_FASTCALL)
        )
        start = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.code["tw_start_runtime"])
        start(*(table.ctypes.data for table in self._tables))
        os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(self.code["tw_after_fork"]))
        # The pool's threads use all this until the process ends, so it must outlive the interpreter.
        _python_function("Py_IncRef", None, ctypes.py_object)(self)


_started: list[_Runtime] = []


def _runtime() -> _Runtime:
    if not _started:
        with llvm.LOCK:
            if not _started:
                _started.append(_Runtime())
    return _started[0]


def address(symbol: str) -> int:
    """Of a planner, or another function of the runtime."""
    return _runtime().code[symbol]


def builtin(symbol: str, bound_to: Struct) -> Callable[..., Any]:
    """A function of the runtime that takes Python's objects. It returns None if it declines them."""
    new = _python_function(
        "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    function: Callable[..., Any] = new(ctypes.addressof(_runtime().definitions[symbol]), bound_to, None)
    return function


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    memory: Any = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % ALIGNMENT)


def aligned_copy(values: Array, dtype: np.dtype[Any] | None = None) -> Array:
    array = aligned_empty(values.shape, dtype or values.dtype)
    array[...] = values
    return array
