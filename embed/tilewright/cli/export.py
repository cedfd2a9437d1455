"""`tilewright export`: writes a C library, a back end for ggml, or bitcode for another compiler."""

import argparse
from pathlib import Path

from tilewright.compiler import outputs
from tilewright.integrations import iree_bitcode
from tilewright.integrations.c_library import export as c_library
from tilewright.integrations.c_library.selection import Selection
from tilewright.integrations.ggml import export as ggml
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
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help="a folder for c, a .so for ggml, and a .bc for iree",
    )
    options.add_target(parser)
    group = parser.add_argument_group("for c")
    group.add_argument("--types", action="append", help="only these products: f32f32f32,s8s8s32")
    group.add_argument(
        "--fuse",
        action="append",
        metavar="STEPS",
        help="compile in this epilogue too: bias,gelu or bias,scale,s8",
    )
    group.add_argument("--activations", action="append", help="for quantised weights: s8 (the default),f32")
    group = parser.add_argument_group("for c and ggml")
    group.add_argument("--formats", action="append", help="only these formats of quantised weights")
    group.add_argument(
        "--variants",
        type=count,
        metavar="N",
        help=f"the most kinds of plan that get code of their own, by default {_VARIANTS} for c and "
        f"{ggml.VARIANTS} for ggml; 0 is smallest",
    )
    parser.add_argument_group("for ggml").add_argument(
        "--ggml-source", type=Path, metavar="DIR", help="the source of your ggml, which has include/ggml.h"
    )


def _for_c(arguments: argparse.Namespace) -> None:
    # Unless a CPU is named, the library suits every CPU of its architecture.
    arguments.portable |= not arguments.cpu
    target = options.target(arguments)
    variants = _VARIANTS if arguments.variants is None else arguments.variants
    selection = Selection.parse(
        library_for(target),
        arguments.types or (),
        arguments.fuse or (),
        variants,
        arguments.formats or (),
        arguments.activations or (),
    )
    c_library.write(target, selection, arguments.output)


def _for_ggml(arguments: argparse.Namespace) -> None:
    if arguments.ggml_source is None:
        raise InputError("--for ggml needs --ggml-source, the source of the ggml that will load it")
    # By default it is for this machine, as ggml's own build is.
    arguments.portable |= bool(arguments.arch) and not arguments.cpu
    variants = ggml.VARIANTS if arguments.variants is None else arguments.variants
    target, formats = options.target(arguments), arguments.formats or ()
    ggml.write(target, arguments.ggml_source, formats, variants, arguments.output)


def _for_iree(arguments: argparse.Namespace) -> None:
    # Unless a CPU is named, the file suits every CPU of its architecture.
    arguments.portable = True
    target = options.target(arguments)
    if outputs.form(arguments.output, ".bc") != ".bc":
        raise InputError(f"{arguments.output}: IREE reads only bitcode, so the name must end in .bc")
    outputs.check_place(arguments.output)
    write_whole(arguments.output, iree_bitcode.for_iree(target))


_WRITERS = {"c": _for_c, "ggml": _for_ggml, "iree": _for_iree}
_USERS_OF_OPTION = {
    "types": ("c",),
    "fuse": ("c",),
    "activations": ("c",),
    "formats": ("c", "ggml"),
    "variants": ("c", "ggml"),
    "ggml_source": ("ggml",),
}


def run(arguments: argparse.Namespace) -> None:
    for name, users in _USERS_OF_OPTION.items():
        if getattr(arguments, name) is not None and arguments.user not in users:
            raise InputError(f"--{name.replace('_', '-')} is only for {' and '.join(users)}")
    _WRITERS[arguments.user](arguments)
