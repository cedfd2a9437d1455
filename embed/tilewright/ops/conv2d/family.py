"""A family of kernels for convolutions: its planner's facts, and the code for a plan."""

import ctypes
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Protocol

from tilewright.compiler import folding, ir
from tilewright.machine.target import Target
from tilewright.ops.epilogue.forms import Steps

# The members of a tw_conv_request, or of a tw_conv_plan.
Members = Mapping[str, Any]


class Family(Protocol):
    """For one set of types on one core."""

    # The tw_conv_planner.
    symbol: ClassVar[str]

    @property
    def target(self) -> Target: ...

    @property
    def native_facts(self) -> "ctypes.Array[ctypes.c_ssize_t]":
        """What its planner takes, in this process's memory."""

    def facts(self, module: ir.Module) -> str:
        """The address of the same, as a constant of `module`."""

    def workgroup(self, module: ir.Module, name: str, variant: int, steps: Steps) -> None:
        """Defines `name`, the tw_conv_workgroup for plans of this variant."""

    def describe(self, plan: Members, request: Members) -> Iterator[str]:
        """The lines of `explain` that are its own: the tile, and how it reads the operands."""


def plan(family: Family, request: Members) -> Members:
    """For any target. It takes milliseconds, where the same code runs in a microsecond."""
    module = ir.Module(family.target)
    arguments = module.constant("tw_conv_request", request), family.facts(module)
    return folding.evaluate(module, family.symbol, "tw_conv_plan", arguments)
