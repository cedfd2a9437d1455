"""Convolutions on the tiles of dense products. This family takes any layer."""

from collections.abc import Iterator
from typing import Self

from tilewright.compiler import ir
from tilewright.library import GENERIC, Element, Product
from tilewright.machine.cores import Core
from tilewright.machine.target import Target
from tilewright.ops.dense.planning import DensePlanner, packer, why_generic
from tilewright.ops.epilogue.forms import Steps
from tilewright.ops.plan_lines import tile_line
from tilewright.ops.planner import Kernel

from .family import Family, Members


class DenseFamily(Family):
    symbol = "tw_plan_conv"

    @classmethod
    def of(cls, product: Product, target: Target, out: Element, core: Core | None = None) -> Self:
        products = DensePlanner.of(product, target, out, core)
        return cls(products.only(*(kernel for kernel in products.kernels if not kernel.along_k)))

    def code(self, module: ir.Module, kernel: Kernel) -> str:
        """The address of a kernel's tw_conv_code."""
        symbols = {
            "kernel": kernel.tile.name,
            "copy_input": packer(self.tiles.product.lhs, kernel.lhs),
            "pack_filter": packer(self.tiles.product.rhs, kernel.rhs),
            "pack_panels": packer(kernel.lhs, kernel.lhs),
        }
        return module.constant("tw_conv_code", {name: module.address(each) for name, each in symbols.items()})

    def call(self, module: ir.Module, variant: ir.Value, steps: Steps) -> tuple[str, list[ir.Value]]:
        shift = module.library.constants["TW_CONV_KERNEL_SHIFT"]
        number, bits = divmod(variant, 1 << shift) if isinstance(variant, int) else (0, variant)
        kernel = self.tiles.kernels[number]
        constants = self.tiles.only(kernel).facts(module), self.code(module, kernel), bits
        return "tw_dense_conv_workgroup", [*constants, self.tiles.flags(module, steps)]

    def describe(self, plan: Members, request: Members) -> Iterator[str]:
        kernel, product = self.tiles.kernels[plan["kernel"]], self.tiles.product
        yield tile_line(kernel.tile)
        if kernel.tile.isa == GENERIC:
            yield f"why: this is the generic tile. {why_generic(product, self.tiles.target)}"
        copied = f"copied as {kernel.lhs.name}, a band at a time, because {plan['reason']}"
        yield f"input: {copied if plan['reason'] else 'read in place, without the taps on padding'}"
        packed = "in advance" if request["layer.filter_is_packed"] else "a block at a time"
        yield f"filter: packed as {kernel.rhs.name}, {packed}"
        channels, filters = (
            min(plan[f"blocks.{block}"], request[f"layer.{size}"])
            for block, size in (("kc", "channels"), ("nc", "filters"))
        )
        taps = f"{plan['blocks.tap_rows']}x{plan['blocks.tap_columns']}"
        yield f"blocks: {taps}x{channels}x{filters} of the filter"
