"""A family of kernels for convolutions: its planner's facts, and the code for a plan."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from tilewright.compiler import folding, ir
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.epilogue.forms import Steps
from tilewright.ops.planner import Kernel

# The members of a tw_conv_request, or of a tw_conv_plan.
Members = Mapping[str, Any]


@dataclass(frozen=True)
class Family(ABC):
    """For one set of types on one core."""

    # The tw_conv_planner.
    symbol: ClassVar[str]
    # It holds the kernels, whose facts have the form that those of dense products have.
    tiles: DensePlanner

    @abstractmethod
    def call(self, module: ir.Module, variant: ir.Value, steps: Steps) -> tuple[str, list[ir.Value]]:
        """The function that does the work items of such plans, and its arguments after a tw_conv_workgroup's.

        Unless the variant is a number, the family must have one kernel.
        """

    def workgroup(self, module: ir.Module, name: str, variant: int, steps: Steps) -> None:
        """Defines `name`, the tw_conv_workgroup for plans of this variant."""
        symbol, constants = self.call(module, variant, steps)
        module.specialise(name, symbol, *constants)

    def only(self, kernel: Kernel) -> Self:
        return replace(self, tiles=self.tiles.only(kernel))

    @abstractmethod
    def describe(self, plan: Members, request: Members) -> Iterator[str]:
        """The lines of `explain` that are its own: the tile, and how it reads the operands."""

    def plan(self, request: Members) -> Members:
        """For any target. It takes milliseconds, where the same code runs in a microsecond."""
        module = ir.Module(self.tiles.target)
        arguments = module.constant("tw_conv_request", request), self.tiles.facts(module)
        return folding.evaluate(module, self.symbol, "tw_conv_plan", arguments)
