"""`tile=` and `--tile`: the kernel that a name or a shape stands for, or why there is none."""

import numbers
import re
from collections.abc import Callable, Sequence

from tilewright.library import GENERIC, Product, Tile, library_for
from tilewright.machine.target import Target
from tilewright.support.errors import InputError
from tilewright.support.names import spelling

from .planner import Kernel

# A name from `tilewright tiles`, or a shape: "6x16x1" or (6, 16, 1).
Wanted = str | Sequence[int]
# What keeps a kernel from these operands, to follow its name. It is empty if nothing does.
Objection = Callable[[Kernel], str]

_SHAPE = re.compile(r"\d+x\d+x\d+", re.ASCII)


class UnfitTileError(InputError):
    """It says why, and lists the candidates."""


def as_text(wanted: Wanted) -> str:
    if isinstance(wanted, str):
        return wanted
    if isinstance(wanted, tuple | list) and all(isinstance(size, numbers.Integral) for size in wanted):
        return "x".join(map(str, wanted))
    raise TypeError(f"tile must be a tile's name or a shape such as '6x16x1', not {wanted!r:.40}")


def _spelling(wanted: str) -> str:
    return spelling(wanted.replace("×", "x"))


def _answers_to(tile: Tile, wanted: str) -> bool:
    return _spelling(wanted) in (spelling(tile.name), "x".join(map(str, tile.shape or ["any"])))


def kernel_named(
    wanted: str,
    kernels: Sequence[Kernel],
    product: Product,
    target: Target,
    objection: Objection = lambda _: "",
) -> Kernel:
    """One of the product's `kernels`, which may be for any CPU.

    Of several with a shape, it is one that reads the product's own types, and then the fastest.
    """

    def order(kernel: Kernel) -> tuple[float, ...]:
        tile, widened = kernel.tile, (kernel.lhs != product.lhs) + (kernel.rhs != product.rhs)
        return tile.isa == GENERIC, widened, -tile.peak, -len(tile.features)

    ranked = sorted(kernels, key=order)
    candidates = [kernel for kernel in ranked if kernel.tile.runs_on(target) and not objection(kernel)]
    for kernel in candidates:
        if _answers_to(kernel.tile, wanted):
            return kernel
    why = _why_not(wanted, ranked, product, target, objection)
    names = ", ".join(kernel.tile.name for kernel in candidates) or "none"
    raise UnfitTileError(f"{why}; the candidates are {names}")


def _why_not(
    wanted: str, kernels: Sequence[Kernel], product: Product, target: Target, objection: Objection
) -> str:
    def missing(kernel: Kernel) -> list[str]:
        return [feature for feature in kernel.tile.features if feature not in target.features]

    if named := [kernel for kernel in kernels if _answers_to(kernel.tile, wanted)]:
        nearest = min(named, key=lambda kernel: len(missing(kernel)))
        lack = f"needs {', '.join(missing(nearest))}, which {target.cpu} lacks"
        return f"the tile {nearest.tile.name} {lack if missing(nearest) else objection(nearest)}"
    if _SHAPE.fullmatch(_spelling(wanted)):
        return f"no tile for this {product.name} product has the shape {_spelling(wanted)[:60]}"
    tile = next((each for each in library_for(target).tiles.values() if _answers_to(each, wanted)), None)
    if tile is None:
        return f"{wanted[:80]!r} is neither a tile of {target.arch} nor a shape M0xN0xK0"
    ops = dict.fromkeys(kernel.tile.op for kernel in kernels)
    if tile.op not in ops:
        return f"the tile {tile.name} is for the op {tile.op}, and this takes {' or '.join(ops)} tiles"
    return f"the tile {tile.name} multiplies {tile.types}, and this product is {product.name}"
