"""The kernels that a product with quantised weights may take on a target, and the code for a plan."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from tilewright.compiler import ir
from tilewright.library import Element, Library, Product, library_for
from tilewright.machine.cores import Core, core_of
from tilewright.machine.target import Target
from tilewright.ops import forcing
from tilewright.ops.epilogue.forms import Steps
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.planner import Kernel, Planner

from .formats import Format, check_depth


def families(product: Product, library: Library) -> Iterator[list[Kernel]]:
    """The kernels of each instruction set, from the fastest."""
    for names in library.operations["quantized"]["ranked"][product.name]:
        yield [Kernel(library.tiles[name], product.lhs, product.rhs) for name in names]


@dataclass(frozen=True, eq=False)
class QuantizedPlanner(Planner):
    symbol = "tw_plan_quantized"

    format: Format
    # How many weights share a scale.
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
        kernels = next(each for each in families(product, library) if each[0].tile.runs_on(target))
        core = core or core_of(target)
        return cls(target, core, product, out or product.sum, kernels, format, format.block or block)

    @property
    def types(self) -> str:
        return self.format.types(self.product.lhs.name)

    def levels(self) -> list[Self]:
        """This one, after those for the better CPUs that a portable target selects among, fastest first."""
        target, found = self.target, list[Self]()
        for kernels in families(self.product, self.library):
            if kernels[0].tile.runs_on(target):
                break
            if target._detectable.issuperset(needs := kernels[0].tile.features):
                better = target._with(needs)
                found.append(replace(self, target=better, core=core_of(better), kernels=kernels))
        return [*found, self]

    def kernel_named(self, tile: str) -> Kernel:
        def objection(kernel: Kernel) -> str:
            return "" if self.format.name in kernel.tile.formats else f"cannot decode {self.format.name}"

        kernels = [kernel for family in families(self.product, self.library) for kernel in family]
        return forcing.kernel_named(tile, kernels, self.product, self.target, objection)

    def forced(self, tile: str, rhs: Layout = Layout.PANELS) -> Self:
        """The weights lie in the same way for every tile."""
        kernel = self.kernel_named(tile)
        family = next(each for each in families(self.product, self.library) if kernel in each)
        return replace(self, kernels=family).always(kernel, "direct", Layout.PANELS)

    def check(self, sizes: Sizes) -> None:
        check_depth(self.format, sizes.k)

    def workgroup(self, module: ir.Module, name: str, variant: int, steps: Steps) -> None:
        kernel = module.address(self.kernels[variant].tile.in_format(self.format.name))
        module.specialise(
            name, "tw_quantized_workgroup", self.facts(module), kernel, self.block, self.flags(module, steps)
        )
