"""Lets an architecture take over a command.

The `backend` key of its arch.yaml names a module of this package. If that module has a function with the
command's name, it is called with the parsed arguments and the target, and does all of the command's work.
"""

import argparse
import importlib
from collections.abc import Callable

from tilewright.machine.target import Target
from tilewright.support.errors import InputError

Command = Callable[[argparse.Namespace, Target], int | None]


def mask(text: str) -> int:
    return int(text, 0)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for et_soc1")
    group.add_argument("--harts", type=int, metavar="N", help="how many harts share the work")
    group.add_argument("--runtime", action="store_true", help="for the vendor's runtime, and not bare metal")
    group.add_argument("--shires", type=mask, metavar="MASK", help="where --runtime runs it (default: 0x1)")


def own_command(name: str, arguments: argparse.Namespace, target: Target) -> Command | None:
    if backend := target._facts.get("backend"):
        return getattr(importlib.import_module(f"tilewright.{backend}"), name, None)
    refuse_arguments(arguments, target)
    return None


def refuse_arguments(arguments: argparse.Namespace, target: Target) -> None:
    """Those of `add_arguments`, for a target that has no back end."""
    given = {"harts": arguments.harts, "runtime": arguments.runtime or None, "shires": arguments.shires}
    for option, value in given.items():
        if value is not None:
            raise InputError(f"--{option} does not apply to {target.arch}")
