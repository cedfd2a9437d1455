"""The kernels that a dense product may take on a target, and the code for a plan."""

import functools
from collections.abc import Callable
from typing import Self

from tilewright.compiler import folding, ir
from tilewright.library import GENERIC, Element, Library, Product, library_for
from tilewright.machine.cores import Core, core_of, host_core
from tilewright.machine.target import Target
from tilewright.ops import forcing, tuning
from tilewright.ops.epilogue.forms import Steps
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.planner import Kernel, Plan, Planner
from tilewright.support.errors import InputError

# Weights that are no wider have one or two panels, and the edge of the last takes much of the time.
_MOST_PLAIN_COLUMNS = 32


def every_kernel(product: Product, library: Library) -> list[Kernel]:
    """Those that can compute the product on any CPU, with or without widening its operands."""
    along_n = [
        Kernel(tile, other.lhs, other.rhs)
        for other in library.products.values()
        if other.out == product.sum
        and other.lhs.name in (product.lhs.name, *product.lhs.exact)
        and other.rhs.name in (product.rhs.name, *product.rhs.exact)
        for tile in library.tiles_of(other.name, "matmul")
    ]
    dots = library.tiles_of(product.name, "dot")
    return [*along_n, *(Kernel(tile, product.lhs, product.rhs, along_k=True) for tile in dots)]


@functools.cache
def kernels_for(product: Product, target: Target) -> tuple[Kernel, ...]:
    """The generic ones only if the target has no others. The newest come first, which speeds the ranking."""
    usable = [kernel for kernel in every_kernel(product, library_for(target)) if kernel.tile.runs_on(target)]
    found = [kernel for kernel in usable if not kernel.along_k]
    if not found:
        raise InputError(f"the library for {target.library_name} has no kernel for {product.name}")
    found.sort(key=lambda kernel: -kernel.tile.peak)
    return (
        *([kernel for kernel in found if kernel.tile.isa != GENERIC] or found),
        *(kernel for kernel in usable if kernel.along_k),
    )


class DensePlanner(Planner):
    symbol = "tw_plan_dense"
    compiles_quickly = True

    @classmethod
    def of(
        cls, product: Product, target: Target, out: Element | None = None, core: Core | None = None
    ) -> Self:
        return cls(target, core or core_of(target), product, out or product.sum, kernels_for(product, target))

    def kernel_named(self, tile: str, objection: forcing.Objection = lambda _: "") -> Kernel:
        kernels = every_kernel(self.product, self.library)
        return forcing.kernel_named(tile, kernels, self.product, self.target, objection)

    def forced(self, tile: str, rhs: Layout = Layout.ROWS) -> Self:
        """Panels are taken to be packed for that tile."""

        def objection(kernel: Kernel) -> str:
            is_unfit = kernel.along_k and rhs == Layout.PANELS
            return "has its vectors along K, so it cannot read a rhs in panels" if is_unfit else ""

        return self.only(self.kernel_named(tile, objection))

    def forced_on_panels_of(self, owner: Kernel, tile: str) -> Self:
        """With this tile, on weights packed for `owner`. It must read them as they are, or once widened."""

        def objection(kernel: Kernel) -> str:
            may_widen = owner.rhs == self.product.rhs and kernel.rhs.size > owner.rhs.size
            has_type = kernel.rhs == owner.rhs or (may_widen and kernel in self.kernels)
            if has_type and not kernel.along_k and kernel.shape[1:] == owner.shape[1:]:
                return ""
            return f"cannot read weights that were packed for {owner.tile.name} (pack_rhs takes tile= too)"

        kernel = self.kernel_named(tile, objection)
        return (
            self.only(kernel) if kernel.rhs == owner.rhs else self.always(kernel, "prepacked", Layout.PANELS)
        )

    def kernel_for_weights(self, n: int, plan: Callable[..., Plan] = Planner.plan) -> Kernel:
        """The kernel that weights of `n` columns are packed for, before any M is known."""
        return plan(self.untuned(), Sizes(1, n, 1), rhs=Layout.PANELS).choice.kernel

    def layout_for_weights(self, n: int, k: int, plan: Callable[..., Plan]) -> Layout:
        """Few columns stay a plain matrix. Panels would pad them, and shut out dot and one-row tiles."""
        tall = Sizes(self.library.constants["TW_LARGE"], n, k)
        kernel = plan(self.untuned(), tall, rhs=Layout.ROWS.of_dense_rhs(n)).choice.kernel
        if kernel.along_k or n == 1:
            return Layout.COLUMNS
        if kernel.tile.needs_rhs_panels:
            return Layout.PANELS
        # Many rows would pack these in any layout, so they take the one that suits few.
        if kernel.rhs != self.product.rhs:
            return Layout.COLUMNS if n <= self.core.values["dot_columns"] else Layout.PANELS
        return Layout.ROWS if n <= _MOST_PLAIN_COLUMNS else Layout.PANELS

    def for_panels_of(self, owner: Kernel) -> Self:
        """With only the kernels that might read weights which were packed for `owner`."""
        return self.only(*(each for each in self.kernels if each.shape[1:] == owner.shape[1:]))

    def transposed(
        self, sizes: Sizes, lhs: Layout, rhs: Layout
    ) -> tuple[Sizes, tuple[Layout, Layout]] | None:
        m, n, k, batch = sizes
        if self.product.lhs != self.product.rhs or rhs == Layout.PANELS or min(m, k) <= 1:
            return None
        body = folding.query(ir.Module(self.target))
        pays = body.call("tw_transposing_pays", m, n, k, *map(self.layout_code, (lhs, Layout.ROWS)))
        if not folding.number(body, pays):
            return None
        # The one row of a dense vector is row-major either way.
        flipped = {Layout.ROWS: Layout.ROWS if n == 1 else Layout.COLUMNS, Layout.COLUMNS: Layout.ROWS}
        return Sizes(n, m, k, batch), (flipped.get(rhs, rhs), flipped[lhs])

    def code(self, module: ir.Module, kernel: Kernel) -> str:
        """The address of a kernel's tw_kernel_code."""
        packers = {
            "pack_lhs": module.address(packer(self.product.lhs, kernel.lhs)),
            "pack_rhs": module.address(packer(self.product.rhs, kernel.rhs)),
        }
        return module.constant("tw_kernel_code", kernel_addresses(module, kernel) | packers)

    def workgroup(self, module: ir.Module, name: str, variant: int, steps: Steps) -> None:
        number, bits = divmod(variant, 1 << self.library.constants["TW_KERNEL_SHIFT"])
        alone = self.only(self.kernels[number]).untuned()
        constants = alone.facts(module), self.code(module, *alone.kernels), bits, self.flags(module, steps)
        module.specialise(name, "tw_dense_workgroup", *constants)


def host_planner(product: Product, out: Element, tile: str | None = None) -> DensePlanner:
    """The one that `tw.matmul` follows: for this machine's caches, and with the tuning file."""
    planner = tuning.tuned(DensePlanner.of(product, Target.host(), out, host_core()))
    return planner if tile is None else planner.forced(tile)


def layout_for(kernel: Kernel) -> Layout:
    """The layout of weights that are packed for a forced tile."""
    return Layout.COLUMNS if kernel.along_k else Layout.PANELS


def kernel_addresses(module: ir.Module, kernel: Kernel) -> dict[str, str]:
    """The members of its tw_kernel_code but for the packers."""
    symbols = {"kernel": kernel.tile.name, "streaming_kernel": kernel.tile.streaming_kernel}
    return {name: module.address(symbol) for name, symbol in symbols.items() if symbol}


def packer(source: Element, packed: Element) -> str:
    return f"tw_panels_{source.name}_{packed.name}"


def why_generic(product: Product, target: Target, op: str | None = None) -> str:
    """Why a product runs on the generic tile, as a sentence."""
    tiles = [tile for tile in library_for(target).tiles_of(product.name, op) if tile.isa != GENERIC]
    if not tiles:
        return f"{target.arch} has no {product.name} tile of its own."
    nearest = min(tiles, key=lambda tile: len(set(tile.features) - target.features))
    missing = ", ".join(feature for feature in nearest.features if feature not in target.features)
    return f"The nearest {product.name} tiles are for {nearest.isa}, and {target.cpu} lacks {missing}."
