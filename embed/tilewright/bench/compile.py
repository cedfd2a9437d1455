"""`tilewright compile` against `iree-compile`: the time that each takes, and the code that each makes."""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from iree.compiler import api
from iree.compiler.tools.binaries import find_tool

from tilewright.aot import mlir
from tilewright.aot.execute import Program
from tilewright.aot.interface import Options
from tilewright.aot.module import Module
from tilewright.machine.target import Target
from tilewright.runtime import native
from tilewright.runtime.native import Array
from tilewright.support.errors import InputError
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from . import iree_peer
from .contest import require_right
from .summary import OURS

_FUNCTION = "matmul_dynamic"
# MLIR's names and NumPy's, of the operands and of the result.
_TYPES = {"f32": ("f32", "f32", "float32", "float32"), "s8": ("i8", "i32", "int8", "int32")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--types", nargs="*", choices=_TYPES, default=list(_TYPES), help="whose code to time")
    add("--sizes", nargs="+", type=int, default=[64, 512, 1024], metavar="N", help="of square matrices")
    add("--code-only", action="store_true", help="do not time the compilers")


def example(types: str) -> str:
    """examples/matmul.mlir, in these types."""
    operand, result = (f"tensor<?x?x{element}>" for element in _TYPES[types][:2])
    return f"""
func.func @{_FUNCTION}(%lhs: {operand}, %rhs: {operand}, %acc: {result}) -> {result} {{
  %result = linalg.matmul ins(%lhs, %rhs : {operand}, {operand}) outs(%acc : {result}) -> {result}
  return %result : {result}
}}"""


def _compile_with_iree(source: str, flags: Sequence[str]) -> None:
    session = api.Session()
    session.set_flags(*flags)
    invocation, buffer = session.invocation(), api.Source.wrap_buffer(session, source.encode())
    if not (invocation.parse_source(buffer) and invocation.execute()):
        raise InputError("IREE could not compile the example")
    invocation.output_vm_bytecode(api.Output.open_membuffer())


def commands(source: str, folder: Path, settings: Iterable[Sequence[str]]) -> list[Callable[[], object]]:
    """Our compiler's, and then IREE's with each of these lists of flags."""
    (folder / "m.mlir").write_text(source)
    # An installed package has its bytecode, even where Python is told to write none.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder)}

    def command(*words: str | Path) -> Callable[[], object]:
        words = (*words, folder / "m.mlir", "-o", folder / "m.o")
        return functools.partial(subprocess.run, words, env=environment, check=True, capture_output=True)

    theirs = (
        command(find_tool("iree-compile"), *iree_peer.flags_for(Target.host()), *each) for each in settings
    )
    return [command(sys.executable, "-m", "tilewright", "compile"), *theirs]


def _compile_times(folder: Path) -> Iterator[list[object]]:
    source = example("f32")
    settings = [(*iree_peer.flags_for(Target.host()), *each) for each in iree_peer.SETTINGS]
    ways: dict[str, list[Callable[[], object]]] = {
        "the whole command": commands(source, folder, iree_peer.SETTINGS),
        "in a running process": [
            lambda: Module(mlir.parse(source), Target.host(), Options()).link().object,
            *(functools.partial(_compile_with_iree, source, flags) for flags in settings),
        ],
    }
    for way, calls in ways.items():
        ours, *theirs = take_turns(dict(enumerate(calls))).values()
        yield [way, ours, *theirs, *(seconds / ours for seconds in theirs)]


def _our_call(program: Program, lhs: Array, rhs: Array, acc: Array) -> Callable[[], Array]:
    """As IREE's does, it reads copies that start on a cache line, and allocates its result."""
    lhs, rhs, acc = map(native.aligned_copy, (lhs, rhs, acc))
    values: dict[str, int | Array] = {"lhs": lhs, "rhs": rhs, "acc": acc, **dict.fromkeys("MNK", len(acc))}
    values["scratch"] = np.empty(program.bind("_scratch_size", values)(), np.uint8)
    bound = program.bind("", values | {"result": 0})
    inputs, others = bound.args[:3], bound.args[4:]

    def call() -> Array:
        result = native.aligned_empty(acc.shape, acc.dtype)
        bound.func(*inputs, result.ctypes.data, *others)
        return result

    return call


def _code_speeds(types: str, sizes: Sequence[int]) -> Iterator[list[object]]:
    source, random = example(types), np.random.default_rng(0)
    program = Program(mlir.parse(source)[0], Target.host())
    theirs = [iree_peer.compile_program(source, setting) for setting in iree_peer.SETTINGS]
    operand, result = _TYPES[types][2:]
    for size in sizes:
        lhs, rhs, acc = inputs = [
            random.integers(-8, 8, (size, size)).astype(dtype) for dtype in (operand, operand, result)
        ]
        ours, static = _our_call(program, lhs, rhs, acc), iree_peer.stock_matmul(lhs, rhs)
        dynamic = [iree_peer.load(compiled, _FUNCTION, inputs) for compiled in theirs]
        expected = lhs.astype(np.float32) @ rhs.astype(np.float32) + acc
        require_right(np.array_equal(ours(), expected), OURS, f"{types} {size}")
        for found in (static().to_host() + acc, *(call().to_host() for call in dynamic)):
            require_right(np.array_equal(found, expected), "IREE", f"{types} {size}")
        seconds = take_turns(dict(enumerate([ours, *dynamic, static])))
        our_speed, *speeds = (2e-9 * size**3 / each for each in seconds.values())
        yield [f"{types} {size}", our_speed, *speeds, our_speed / max(speeds[:-1]), our_speed / max(speeds)]


def run(arguments: argparse.Namespace) -> None:
    if not all(0 < size <= 8192 for size in arguments.sizes):
        raise InputError("--sizes must be from 1 to 8192")
    peers = ["IREE", "data-tiled"]
    if not arguments.code_only:
        with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
            header = ["seconds to compile", "Tilewright", *peers, *(f"{peer} / ours" for peer in peers)]
            print(table(header, _compile_times(Path(folder))), end="\n\n")
    if rows := [row for types in arguments.types for row in _code_speeds(types, arguments.sizes)]:
        header = ["GFLOP/s, cubed", "Tilewright", *peers, "static", "ours / dynamic", "ours / best"]
        print(table(header, rows))
