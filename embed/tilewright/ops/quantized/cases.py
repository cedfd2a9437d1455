"""The products with quantised weights that `tilewright bench` and `tune` time."""

import argparse
import importlib.resources
import tomllib
from dataclasses import replace
from typing import NamedTuple

from tilewright.ops.dense.cases import Case, check_seconds, parse
from tilewright.support.errors import InputError

from .formats import Format, check_depth


class Suite(NamedTuple):
    formats: list[str]
    rows: list[int]
    # N and K, by model.
    layers: dict[str, list[list[int]]]


def suite() -> Suite:
    return Suite(**tomllib.loads((importlib.resources.files(__package__) / "cases.toml").read_text("utf-8")))


def chosen(arguments: argparse.Namespace, format: Format, activations: str) -> list[Case]:
    """By the options of `tilewright tune`."""
    usual, types = suite(), format.types(activations)
    check_seconds(arguments.seconds)
    if arguments.transposed:
        raise InputError(f"--transposed does not apply to {types}")
    if arguments.shape:
        found = [replace(parse("given", shape), types=types) for shape in arguments.shape]
    else:
        models = [name for name in arguments.group or usual.layers if name in usual.layers]
        found = [Case(x, m, n, k, types) for x in models for n, k in usual.layers[x] for m in usual.rows]
    if not found:
        raise InputError(
            f"the groups for {types} are {' and '.join(usual.layers)}; or give shapes with --shape"
        )
    for case in found:
        check_depth(format, case.k)
    return found
