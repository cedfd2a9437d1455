"""Convolutions on the tiles of dense products. This family takes any layer."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from tilewright.compiler import ir
from tilewright.library import GENERIC, Element, Product
from tilewright.machine.cores import Core
from tilewright.machine.target import Target
from tilewright.ops.dense.planning import DensePlanner, packer, why_generic
from tilewright.ops.epilogue.forms import Steps
from tilewright.ops.planner import Kernel

from .family import Members


@dataclass(frozen=True)
class DenseFamily:
    symbol: ClassVar[str] = "tw_plan_conv"
    # It has the kernels and their facts.
    products: DensePlanner

    @classmethod
    def of(cls, product: Product, target: Target, out: Element, core: Core | None = None) -> Self:
        products = DensePlanner.of(product, target, out, core)
        return cls(products.only(*(kernel for kernel in products.kernels if not kernel.along_k)))

    def only(self, kernel: Kernel) -> Self:
        return replace(self, products=self.products.only(kernel))

    @property
    def target(self) -> Target:
        return self.products.target

    @property
    def native_facts(self) -> "ctypes.Array[ctypes.c_ssize_t]":
        return self.products.native_facts

    def facts(self, module: ir.Module) -> str:
        return self.products.facts(module)

    def code(self, module: ir.Module, kernel: Kernel) -> str:
        """The address of a kernel's tw_conv_code."""
        symbols = {
            "kernel": kernel.tile.name,
            "copy_input": packer(self.products.product.lhs, kernel.lhs),
            "pack_filter": packer(self.products.product.rhs, kernel.rhs),
            "pack_panels": packer(kernel.lhs, kernel.lhs),
        }
        return module.constant("tw_conv_code", {name: module.address(each) for name, each in symbols.items()})

    def workgroup(self, module: ir.Module, name: str, variant: int, steps: Steps) -> None:
        number, bits = divmod(variant, 1 << module.library.constants["TW_CONV_KERNEL_SHIFT"])
        kernel = self.products.kernels[number]
        constants = self.only(kernel).facts(module), self.code(module, kernel), bits
        module.specialise(name, "tw_dense_conv_workgroup", *constants, self.products.flags(module, steps))

    def describe(self, plan: Members, request: Members) -> Iterator[str]:
        kernel, product = self.products.kernels[plan["kernel"]], self.products.product
        yield f"tile: {kernel.tile.name}" + (
            f", on {kernel.tile.instruction}" if kernel.tile.instruction else ""
        )
        if kernel.tile.isa == GENERIC:
            yield f"why: this is the generic tile. {why_generic(product, self.target)}"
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
