"""`tilewright run`: compiles an MLIR function and calls it."""

import argparse
from itertools import zip_longest
from pathlib import Path
from typing import Any

from tilewright.aot import mlir, tensor_files
from tilewright.aot.execute import Program
from tilewright.compiler import outputs
from tilewright.library import library_for
from tilewright.support import files
from tilewright.support.errors import InputError

from . import backends, options


class _EachOutput(argparse.Action):
    """`outputs` has them all. `output` is the one that goes to standard output, if any does."""

    def __call__(self, parser: Any, arguments: argparse.Namespace, path: Any, option: Any = None) -> None:
        arguments.outputs = (*arguments.outputs, path)
        arguments.output = (
            arguments.output if arguments.output and files.is_stream(arguments.output) else path
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_functions(parser, "the function to run, if the file has several")
    add = parser.add_argument
    add("--input", action="append", default=[], help="each argument: a .npy file, or 2x2xf32=1,2,3,4")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="R.npy",
        action=_EachOutput,
        help="write a result here, and do not print it; one for each",
    )
    parser.set_defaults(outputs=())
    add("--dump-dir", type=Path, metavar="DIR", help="write every stage into this folder")
    options.add_tile(parser)
    options.add_target(parser)
    backends.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int | None:
    target = options.target(arguments)
    for path in arguments.outputs:
        outputs.check_place(path)
    if own := backends.own_command("run", arguments, target):
        return own(arguments, target)
    target = target._on_this_machine()
    function = mlir.read_one(arguments.file, arguments.function)
    elements = function.result_elements if isinstance(function, mlir.Network) else (function.out.element,)
    paths = arguments.outputs[-1:] if len(elements) == 1 else arguments.outputs
    if paths and len({path.resolve() for path in paths}) != len(elements):
        raise InputError(
            f"{function.place}: @{function.name} has {len(elements)} results; give each its own --output"
        )
    program = Program(function, target, arguments.tile)
    inputs = tensor_files.read_arguments(function, arguments.input, library_for(target))
    options.print_notes(program.module.notes)
    results = program(inputs)
    if arguments.dump_dir:
        program.module.link().dump(arguments.dump_dir, arguments.file.stem)
        program.module.dump(arguments.dump_dir, arguments.file.stem)
    for result, element, path in zip_longest(results if len(elements) > 1 else [results], elements, paths):
        tensor_files.deliver(result, element, path)
    return None
