"""Runs a compiled function in this process, through its C interface."""

import ctypes
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tilewright.compiler import jit
from tilewright.machine import host
from tilewright.machine.target import Target
from tilewright.ops.dense.emitter import DONE
from tilewright.runtime import arrays, native
from tilewright.runtime.dtypes import dtype_of
from tilewright.runtime.native import Array
from tilewright.support import lazy

from . import tensor_files
from .exports import returns_size
from .graph.function import size_at
from .graph.terms import Term
from .interface import Options
from .mlir import Function, Network
from .module import Module
from .network.interface import MOST_SIZE
from .source import Source
from .staged_call import StagedCall

# Turns of a stage's loops: the fewest that repay waking a thread, and the most between looks for Ctrl-C.
_TURNS_WORTH_SHARING, _MOST_TURNS = 1 << 17, 1 << 30


class Program:
    def __init__(self, function: Function | Network, target: Target, tile: str | None = None) -> None:
        # With a prefix, names that C would refuse can run all the same.
        self.module = Module([function], target, Options(prefix="run_", tile=tile))
        self._source = self.module.sources[0]

    @lazy.attribute
    def _weights(self) -> dict[str, Array]:
        return {name: native.aligned_copy(np.frombuffer(x, np.uint8)) for name, x in self.module.data.items()}

    @lazy.attribute
    def _code(self) -> jit.Code:
        return self.module.load({name: array.ctypes.data for name, array in self._weights.items()})

    def bind(self, suffix: str, values: Mapping[str, int | Array]) -> functools.partial[int]:
        """A call of one of the C functions, with arguments by name. It keeps them and the code alive."""
        interface = self._source.interface
        arguments = [values[name] for name, _ in interface.exports[suffix]]
        result = ctypes.c_size_t if returns_size(suffix) else ctypes.c_int32
        signature = ctypes.CFUNCTYPE(result, *[ctypes.c_ssize_t] * len(arguments))
        words = (value.ctypes.data if isinstance(value, np.ndarray) else value for value in arguments)
        call = functools.partial(signature(self._code[interface.symbol + suffix]), *words)
        vars(call)["owners"] = self, arguments
        return call

    def __call__(self, inputs: Sequence[Array]) -> Any:
        """The result, or a tuple of them if there are several."""
        source = self._source
        if isinstance(source, Source):
            return self._product(source, inputs)
        return self.prepared(inputs, host.thread_count())()

    def prepared(self, inputs: Sequence[Array], threads: int) -> Callable[[], Any]:
        """For a network, a call that runs it on the pool. It writes the same result arrays each time."""
        source, values = self._source, self.values(inputs)
        assert not isinstance(source, Source)
        sizes: dict[Term, int] = {symbol: values[symbol.data] for symbol in source.network.symbols}
        turns = (
            math.prod([size_at(x, sizes) for x in (*each.out.shape, *each.depth)])
            for each in source.schedule.stages
        )
        parts = [
            1 if each < _TURNS_WORTH_SHARING else threads * -(-each // _MOST_TURNS // threads)
            for each in turns
        ]
        names = [name for name, _ in source.interface.exports["_dispatch"]]
        run = StagedCall(self._code[f"{source.interface.symbol}_dispatch"], names, values, parts, threads)
        results = tuple(values[name] for name in source.interface.result_names)

        def call() -> Any:
            if run() != DONE:
                self._source.interface.refuse("its tensors are too large for these sizes")
            return results if len(results) > 1 else results[0]

        return call

    def values(self, inputs: Sequence[Array]) -> dict[str, Any]:
        """For a network, the arguments of its whole function by name, with new results and scratch memory."""
        source = self._source
        assert not isinstance(source, Source)
        network, interface = source.network, source.interface
        sizes = network.sizes([array.shape for array in inputs])
        values: dict[str, Any] = {symbol.data: sizes[symbol] for symbol in network.symbols}
        if any(size > MOST_SIZE for size in sizes.values()):
            interface.refuse(f"a dynamic size is past the limit of {MOST_SIZE}")
        values |= {name: _dense(x) for name, x in zip(interface.argument_names, inputs, strict=True)}
        for name, result, element in zip(
            interface.result_names, network.results, network.result_elements, strict=True
        ):
            shape = tuple(size_at(size, sizes) for size in result.shape)
            dtype = np.dtype(tensor_files.dtype_named(element, interface.library))
            tensor_files.check_size(f"{network.place}: the result", shape, dtype)
            values[name] = native.aligned_empty(shape, dtype)
        scratch = (self.bind("_scratch_size", values)(),)
        tensor_files.check_size(f"{network.place}: the scratch memory", scratch, np.dtype(np.uint8))
        return values | {
            "scratch": native.aligned_empty(scratch, np.dtype(np.uint8)),
            "cpu_data": _cpu_data(),
        }

    def _product(self, source: Source, inputs: Sequence[Array]) -> Array:
        interface, function = source.interface, source.interface.function
        sizes = function.sizes([array.shape for array in inputs])
        shape, dtype = tuple(sizes[axis] for axis in function.out.axes), dtype_of(interface.out)
        tensor_files.check_size(f"{function.place}: the result", shape, dtype)
        result = native.aligned_empty(shape, dtype)
        values: dict[str, int | Array] = {**sizes, "result": result, "cpu_data": _cpu_data()}
        for name, operand in interface.operands.items():
            if name != "result" and operand.argument is not None:
                values[name] = _dense(
                    inputs[operand.argument], interface.is_mmt4d and interface.element(name).bits < 8
                )

        scratch_size = self.bind("_scratch_size", values)()
        # The other axes of an empty result can be of any length, and would be cut into countless parts.
        threads, count = source.split(sizes, host.thread_count()) if result.size else (1, 1)

        def run_workgroup(number: int) -> None:
            scratch = native.aligned_empty((scratch_size,), np.dtype(np.uint8))
            if self.bind("_dispatch", {**values, "scratch": scratch, "id": number, "count": count})() != DONE:
                given = ", ".join(f"{axis} = {size}" for axis, size in sizes.items())
                interface.refuse(f"{function.op} cannot take {given}")

        # An interrupt cancels the workgroups that have not begun. The pool starts no thread until it is used.
        with ThreadPoolExecutor(threads) as pool:
            list((pool.map if threads > 1 else map)(run_workgroup, range(count)))
        return result


def _cpu_data() -> Array:
    return np.array([Target.host().cpu_data, *[0] * 7], np.uint64)


def _dense(array: Array, packs_nibbles: bool = False) -> Array:
    if not (array.flags.c_contiguous and array.flags.aligned):
        array = arrays.filled(np.empty(array.shape, array.dtype), array)
    if packs_nibbles:
        nibbles = np.append(array.view(np.uint8) & 15, np.zeros(array.size % 2, np.uint8))
        array = nibbles[::2] | nibbles[1::2] << 4
    return array
