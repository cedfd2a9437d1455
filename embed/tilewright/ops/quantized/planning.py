"""The kernels that a product with quantised weights may take on a target, and the code for a plan."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from tilewright.compiler import ir
from tilewright.library import Element, library_for
from tilewright.machine.cores import Core, core_of
from tilewright.machine.target import Target
from tilewright.ops.planner import Kernel, Planner

from .formats import Format


@dataclass(frozen=True, eq=False)
class QuantizedPlanner(Planner):
    symbol = "tw_plan_quantized"

    format: Format
    # The weights that share a scale.
    block: int

    @classmethod
    def of(
        cls,
        format: Format,
        activations: str,
        target: Target,
        out: Element | None = None,
        core: Core | None = None,
        block: int = 32,
    ) -> Self:
        """With the tiles of the target's fastest instruction set, lowest first."""
        library, product = library_for(target), format.product(activations)
        ranked = library.operations["quantized"]["ranked"][product.name]
        fastest = next(names for names in ranked if library.tiles[names[0]].runs_on(target))
        kernels = [Kernel(library.tiles[name], product.lhs, product.rhs) for name in fastest]
        core = core or core_of(target)
        return cls(target, core, product, out or product.sum, kernels, format, format.block or block)

    def workgroup(self, module: ir.Module, name: str, variant: int, steps: Iterable[str]) -> None:
        kernel = module.address(self.kernels[variant].tile.in_format(self.format.name))
        module.specialise(
            name, "tw_quantized_workgroup", self.facts(module), kernel, self.block, self.flags(steps)
        )
