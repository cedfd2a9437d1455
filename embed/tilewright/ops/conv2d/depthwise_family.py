"""Layers with one channel and one filter in each group, on tiles whose vectors run along the channels."""

from collections.abc import Iterator
from typing import Self

from tilewright.compiler import ir
from tilewright.library import GENERIC, Element, Product, library_for
from tilewright.machine.cores import Core, core_of
from tilewright.machine.target import Target
from tilewright.ops.dense.planning import DensePlanner, why_generic
from tilewright.ops.epilogue.forms import Steps
from tilewright.ops.plan_lines import tile_line
from tilewright.ops.planner import Kernel

from .family import Family, Members

_OPERATION = "depthwise"


class DepthwiseFamily(Family):
    symbol = "tw_plan_depthwise"

    @classmethod
    def of(cls, product: Product, target: Target, out: Element, core: Core | None = None) -> Self | None:
        """None if the product has no such tiles. The generic ones serve only if the target has no others."""
        listed = [
            tile for tile in library_for(target).tiles_of(product.name, _OPERATION) if tile.runs_on(target)
        ]
        usable = [tile for tile in listed if tile.isa != GENERIC] or listed
        kernels = [Kernel(tile, product.lhs, product.rhs) for tile in usable]
        return cls(DensePlanner(target, core or core_of(target), product, out, kernels)) if kernels else None

    def call(self, module: ir.Module, variant: ir.Value, steps: Steps) -> tuple[str, list[ir.Value]]:
        shift = module.library.constants["TW_TAPS_Y_SHIFT"]
        kernel = self.tiles.kernels[variant % (1 << shift) if isinstance(variant, int) else 0]
        sizes = *kernel.shape[:2], kernel.lhs.size, kernel.rhs.size, self.tiles.out.size
        flags = self.tiles.flags(module, steps)
        return "tw_depthwise_items", [module.address(kernel.tile.name), *sizes, flags, variant]

    def describe(self, plan: Members, request: Members) -> Iterator[str]:
        tile, shifts = self.tiles.kernels[plan["kernel"]].tile, self.tiles.library.constants
        yield tile_line(tile)
        if tile.isa == GENERIC:
            cause = why_generic(self.tiles.product, self.tiles.target, _OPERATION)
            yield f"why: this is the generic tile. {cause}"
        yield f"input: {plan['reason']}"
        rows, columns = (plan["variant"] >> shifts[f"TW_TAPS_{axis}_SHIFT"] & 0xFF for axis in "YX")
        yield f"filter: {'unrolled' if rows else 'each row unrolled' if columns else 'too wide to unroll'}"
        yield f"blocks: {min(plan['blocks.groups'], request['layer.groups'])} channels"
