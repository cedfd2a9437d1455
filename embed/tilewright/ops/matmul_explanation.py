"""The lines of `tilewright explain` for a dense or quantised matmul."""

from collections.abc import Iterator

from tilewright.library import GENERIC

from .dense.planning import why_generic
from .operation import Layout, Sizes
from .plan_lines import core_line, tile_line, work_lines
from .planner import Plan, Planner

_MOST_RIVALS = 4


def _why(plan: Plan, planner: Planner, sizes: Sizes, layouts: tuple[Layout, Layout]) -> str:
    kernel = plan.choice.kernel
    if kernel.tile.isa == GENERIC:
        return f"this is the generic tile. {why_generic(planner.product, planner.target)}"
    if layouts[1] == Layout.PANELS and plan.packs_rhs:
        return plan.kernel_reason
    others = [other for other in planner.kernels if other != kernel and plan.cost]
    costs = {other: planner.only(other).untuned().plan(sizes, *layouts).cost for other in others}
    rivals = ", ".join(
        f"{other.tile.isa} {other.tile.op} {'x'.join(map(str, other.shape))} {costs[other] / plan.cost:.2f}"
        for other in sorted(filter(costs.get, others), key=costs.__getitem__)[:_MOST_RIVALS]
    )
    if not rivals:
        return plan.kernel_reason
    return f"{plan.kernel_reason}; the others' estimates against it: {rivals}"


def lines(
    planner: Planner, sizes: Sizes, layouts: tuple[Layout, Layout], threads: int, is_forced: bool
) -> Iterator[str]:
    plan = planner.plan(sizes, *layouts, threads=threads, is_interruptible=True)
    kernel, product = plan.choice.kernel, planner.product
    yield core_line(planner.core)
    yield tile_line(kernel.tile)
    yield f"why: {'--tile names it' if is_forced else _why(plan, planner, sizes, layouts)}"
    yield f"strategy: {plan.choice.strategy}, because {plan.reason}"
    for name, is_packed in {"lhs": plan.packs_lhs, "rhs": plan.packs_rhs}.items():
        read = getattr(kernel, name)
        packed = "packed" if read == getattr(product, name) else f"packed as {read.name}"
        yield f"{name}: {packed if is_packed else 'read in place'}"
    blocks = map(
        min, (plan.blocks["item_m"], min(plan.blocks["item_n"], plan.blocks["nc"]), plan.blocks["kc"]), sizes
    )
    yield f"blocks: {'x'.join(map(str, blocks))}"
    if plan.regime:
        yield f"regime: {plan.regime}"
    yield f"prefetch: {', '.join(plan.choice.prefetch) or 'nothing'}"
    yield from work_lines(plan.items, plan.threads, plan.scratch)
