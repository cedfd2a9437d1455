"""`tilewright export`: writes a C library, or the bitcode for another compiler to link."""

import argparse
from pathlib import Path

from tilewright.compiler import outputs
from tilewright.integrations import export
from tilewright.integrations.c_library import export as c_library
from tilewright.integrations.c_library.selection import Selection
from tilewright.library import library_for
from tilewright.support.errors import InputError
from tilewright.support.files import write_whole

from . import options

# On x86-64 these serve about 95% of plans, and the rest would take longer still to compile.
_VARIANTS = 1500


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--for", dest="user", required=True, type=str.lower, choices=_WRITERS, help="what uses it"
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="a folder for c, and a .bc for iree"
    )
    options.add_target(parser)
    group = parser.add_argument_group("for c")
    group.add_argument("--types", action="append", help="only these products: f32f32f32,s8s8s32")
    group.add_argument(
        "--fuse",
        action="append",
        metavar="STEPS",
        help="compile in this epilogue too: bias,low or bias,scale,s8",
    )
    group.add_argument(
        "--variants",
        type=count,
        metavar="N",
        help=f"the most kinds of plan that get code of their own, by default {_VARIANTS}; 0 is smallest",
    )


def _for_c(arguments: argparse.Namespace) -> None:
    # Unless a CPU is named, the library suits every CPU of its architecture.
    arguments.portable |= not arguments.cpu
    target = options.target(arguments)
    variants = _VARIANTS if arguments.variants is None else arguments.variants
    selection = Selection.parse(library_for(target), arguments.types or (), arguments.fuse or (), variants)
    c_library.write(target, selection, arguments.output)


def _for_iree(arguments: argparse.Namespace) -> None:
    if arguments.types or arguments.fuse or arguments.variants is not None:
        raise InputError("--types, --fuse and --variants are only for c; IREE drops what it does not use")
    # Unless a CPU is named, the file suits every CPU of its architecture.
    arguments.portable = True
    target = options.target(arguments)
    if outputs.form(arguments.output, ".bc") != ".bc":
        raise InputError(f"{arguments.output}: IREE reads only bitcode, so the name must end in .bc")
    outputs.check_place(arguments.output)
    write_whole(arguments.output, export.for_iree(target))


_WRITERS = {"c": _for_c, "iree": _for_iree}


def run(arguments: argparse.Namespace) -> None:
    _WRITERS[arguments.user](arguments)
