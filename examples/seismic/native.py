"""Compiles the scheme: a module of our own that calls Tilewright's kernels, which are inlined into it."""

import ctypes
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir

import tilewright as tw
from tilewright.compiler import jit

from . import scheme
from .basis import modes
from .elastic import STAR_PATTERN

# A pass takes these arrays, then the first element to update and the one after the last.
ARRAYS = ("state", "integral", "star", "own_flux", "neighbour_flux", "taylor", "neighbours", "contacts")
SCRATCH = ("first", "second", "third")
POINTERS = (*ARRAYS, *SCRATCH)
SYMBOLS = ("local_pass", "neighbour_pass")
Pass = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(POINTERS), ctypes.c_int64, ctypes.c_int64)

_POINTER, _WORD, _VOID = ir.PointerType(), ir.IntType(64), ir.VoidType()
_FLUSH_TO_ZERO = 0x8040  # two bits of x86's MXCSR: for subnormal results, and for subnormal inputs


class Passes(NamedTuple):
    local: Callable[..., None]
    neighbour: Callable[..., None]
    owner: object  # keeps their code loaded


def element_sizes(order: int, runs: int) -> dict[str, int]:
    """How many numbers each element has in each array of reals."""
    tensor, star = 9 * modes(order) * runs, int(STAR_PATTERN.sum())
    return {
        "state": tensor,
        "integral": tensor,
        "star": 3 * star,
        "own_flux": 4 * 81,
        "neighbour_flux": 4 * 81,
    }


class _Function(ir.IRBuilder):
    """A pass, whose arguments are found by name in `known`."""

    def __init__(self, module: ir.Module, name: str) -> None:
        signature = ir.FunctionType(_VOID, [_POINTER] * len(POINTERS) + [_WORD] * 2)
        super().__init__(ir.Function(module, signature, name).append_basic_block())
        self.function.attributes.add("nounwind")
        self.known = dict(zip((*POINTERS, "start", "stop"), self.function.args, strict=True))

    def at(self, pointer: ir.Value, index: ir.Value, size: int) -> ir.Value:
        return self.gep(pointer, [self.mul(index, _WORD(size))], source_etype=ir.IntType(8))

    @contextmanager
    def each(self, start: ir.Value, stop: ir.Value) -> Iterator[ir.Value]:
        before, test = self.block, self.append_basic_block()
        self.branch(test)
        self.position_at_end(test)
        index = self.phi(_WORD)
        index.add_incoming(start, before)
        with self.if_then(self.icmp_signed("<", index, stop)):
            yield index
            index.add_incoming(self.add(index, _WORD(1)), self.block)
            self.branch(test)

    @contextmanager
    def flushing_to_zero(self) -> Iterator[None]:
        """Ahead of a wave the values fade through the subnormal numbers, on which Intel's cores crawl."""
        if tw.Target.host().arch != "x86_64":
            yield
            return
        signature = ir.FunctionType(_VOID, [_POINTER])
        read, write = (
            self.module.declare_intrinsic(f"llvm.x86.sse.{name}", fnty=signature)
            for name in ("stmxcsr", "ldmxcsr")
        )
        register = ir.IntType(32)
        saved, changed = self.alloca(register), self.alloca(register)
        self.call(read, [saved])
        self.store(self.or_(self.load(saved), register(_FLUSH_TO_ZERO)), changed)
        self.call(write, [changed])
        yield
        self.call(write, [saved])

    def cases(self, index: ir.Value, count: int) -> Iterator[int]:
        after = self.append_basic_block()
        switch = self.switch(index, after)
        for case in range(count):
            block = self.append_basic_block()
            switch.add_case(_WORD(case), block)
            self.position_at_end(block)
            yield case
            self.branch(after)
        self.position_at_end(after)


class _Program:
    def __init__(self, order: int, runs: int, dtype: np.dtype[Any]) -> None:
        self.order, self.runs, self.dtype = order, runs, dtype
        self.module = ir.Module()
        self.kernels: dict[str, dict[str, Any]] = {}
        self._local_pass()
        self._neighbour_pass()

    def _call(self, function: _Function, step: scheme.Step, places: dict[str, ir.Value]) -> None:
        """Calls the kernel for one product."""
        options: dict[str, Any] = {
            "x_stride": step.x.modes,
            "y_stride": step.y.modes,
            "accumulate": step.accumulate,
        }
        arguments = [places[step.x.name], places[step.y.name]]
        if isinstance(step, scheme.K1):
            matrix = step.pattern
            options |= {"side": "left", "outer": step.modes, "runtime_values": True}
            size = int(np.count_nonzero(matrix)) * self.dtype.itemsize
            arguments.append(function.at(places[step.values.table], _WORD(step.values.index), size))
        else:
            matrix = step.matrix
            options |= {"side": "right", "outer": 9}
        options |= {"runs": self.runs, "dtype": self.dtype}
        # With names made from their contents, equal kernels are shared and the module's text is a cache key.
        name = "kernel_" + hashlib.sha256(repr((matrix.tolist(), options)).encode()).hexdigest()[:16]
        if name not in self.kernels:
            self.kernels[name] = {"matrix": matrix, **options}
            ir.Function(self.module, ir.FunctionType(_VOID, [_POINTER] * len(arguments)), name)
        function.call(self.module.get_global(name), arguments)

    @contextmanager
    def _each_element(self, name: str) -> Iterator[tuple[_Function, dict[str, ir.Value]]]:
        """A new pass, inside its loop, and where the element's part of each array starts."""
        function = _Function(self.module, name)
        places = dict(function.known)
        with function.flushing_to_zero(), function.each(places["start"], places["stop"]) as element:
            for array, size in element_sizes(self.order, self.runs).items():
                places[array] = function.at(places[array], element, size * self.dtype.itemsize)
            for array in ("neighbours", "contacts"):
                places[array] = function.at(places[array], element, 4 * 8)
            yield function, places
        function.ret_void()

    def _local_pass(self) -> None:
        with self._each_element("local_pass") as (function, places):
            for step in scheme.local_update(self.order):
                self._call(function, step, places)

    def _neighbour_pass(self) -> None:
        tensor_bytes = element_sizes(self.order, self.runs)["integral"] * self.dtype.itemsize
        with (
            self._each_element("neighbour_pass") as (function, places),
            function.each(_WORD(0), _WORD(4)) as face,
        ):
            neighbour = function.load(function.at(places["neighbours"], face, 8), typ=_WORD)
            contact = function.load(function.at(places["contacts"], face, 8), typ=_WORD)
            places["neighbour"] = function.at(function.known["integral"], neighbour, tensor_bytes)
            for case in function.cases(contact, 12):
                self._call(function, scheme.neighbour_surface(self.order, 0, case)[0], places)
            for case in function.cases(face, 4):
                for step in scheme.neighbour_surface(self.order, case, 0)[1:]:
                    self._call(function, step, places)

    def with_kernels(self) -> str:
        module = binding.parse_assembly(str(self.module))
        for name, options in self.kernels.items():
            module.link_in(binding.parse_bitcode(tw.sparse_kernel(name=name, **options).bitcode))
            module.get_function(name).linkage = "internal"
        return str(module)


def whole_module(order: int, runs: int, dtype: np.dtype[Any]) -> str:
    """The passes and their kernels, ready for `tw.link`."""
    return _Program(order, runs, dtype).with_kernels()


@cache
def compile_passes(order: int, runs: int, dtype: np.dtype[Any]) -> Passes:
    """This is `tw.link(whole_module(...)).object`, loaded, and kept in Tilewright's disk cache."""
    program = _Program(order, runs, dtype)
    code = jit.Code(jit.compiled(str(program.module), program.with_kernels, tw.Target.host()), SYMBOLS)
    local, neighbour = (Pass(code[name]) for name in SYMBOLS)
    return Passes(local, neighbour, code)
