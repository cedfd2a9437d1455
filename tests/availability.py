"""Runs code in whatever way this machine can, or else skips the test."""

import contextlib
import shutil

import pytest

from tilewright.library import library_for
from tools import harness
from tools.harness import machines
from tools.harness.meaning import ModelledProgram


@contextlib.contextmanager
def skipping_if_unavailable():
    try:
        yield
    except harness.Unavailable as reason:
        pytest.skip(str(reason))


def unless_unavailable(function, *arguments):
    with skipping_if_unavailable():
        return function(*arguments)


def program_for(linked):
    """It runs by meaning if neither this CPU nor QEMU gets its instructions right."""
    tiles = library_for(linked.target).tiles
    instructions = {None, *(tiles[name].instruction for name in linked.tiles)}
    if any(machines.how(linked.target, each) == machines.BY_MEANING for each in instructions):
        return unless_unavailable(ModelledProgram, linked)
    return harness.Program(linked.target, linked.object)


def installed(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")
