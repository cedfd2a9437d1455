"""The products that a target can be asked for, and the CPUs among which a portable one selects."""

import contextlib
import functools
import math
from collections.abc import Sequence

from tilewright.library import Element, Product, library_for
from tilewright.machine.target import Target
from tilewright.ops.operation import Sizes
from tilewright.ops.planner import Plan
from tilewright.support.errors import InputError

from .planning import DensePlanner, kernels_for

_LARGE = Sizes(4096, 4096, 4096)


def matmul_product(lhs: str, rhs: str, out: str, target: Target) -> Product:
    """The product whose sums make such a result. Packing may widen its operands to types that have a tile."""
    library = library_for(target)
    lhs, rhs, out = map(library.name_for, (lhs, rhs, out))
    if library.elements.keys() >= {lhs, rhs, out}:
        listed = library.products.get(lhs + rhs + out)
        total = listed.sum if listed else library.elements[out]
        name = lhs + rhs + total.name
        product = library.products.get(name) or Product(
            name, 0, library.elements[lhs], library.elements[rhs], total, total
        )
        with contextlib.suppress(InputError):
            kernels_for(product, target)
            return product
    raise InputError(
        f"no tile multiplies {lhs} by {rhs} into {out}; "
        f"as lhs, rhs and result, there are {', '.join(library.products)}"
    )


def too_large(name: str, shape: Sequence[int | None], element: Element, target: Target) -> str | None:
    """What is wrong with an operand that the target cannot address. None is an unknown size."""
    bits = target.pointer_bits
    # Beside a size that is 0 or unknown, the others must still have room.
    size = math.prod(extent or 1 for extent in shape) * element.size
    if size < 1 << bits - 1:
        return None
    extents = "x".join("?" if extent is None else str(extent) for extent in shape)
    return (
        f"{name}, {extents}x{element.name}, takes {size} bytes; {target.arch} has {bits}-bit "
        f"pointers, so an operand must take less than 2^{bits - 1}"
    )


def targets_of(product: Product, target: Target) -> list[Target]:
    """`target`, after the better CPUs that a portable one selects among, fastest first."""
    if not target.portable:
        return [target]

    @functools.cache
    def plan_with(features: tuple[str, ...]) -> Plan:
        return DensePlanner.of(product, target._with(features)).plan(_LARGE)

    richest = target._with(target._detectable)
    tiles = (kernel.tile for kernel in kernels_for(product, richest) if not kernel.along_k)
    needs = {tile.features for tile in tiles if not tile.runs_on(target)}
    # The features of one tile can imply those of another, which is then selected with fewer of them.
    best = {plan_with(need).choice.kernel.tile.features for need in needs}
    ranked = sorted(best, key=lambda need: (plan_with(need).cost, -len(target._with(need).features), need))
    return [*(target._with(need) for need in ranked if not target.features.issuperset(need)), target]
