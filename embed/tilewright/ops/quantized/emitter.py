"""Writes a product with quantised weights into a caller's IR, with the planner and the kernels for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.compiler import folding, ir
from tilewright.compiler.ir import Body, Value
from tilewright.ops.epilogue.forms import Step
from tilewright.ops.operation import Layout, Sizes

from .formats import panel_columns
from .planning import QuantizedPlanner

# Stands for a size that is known only at run time.
_LARGE = 4096


@dataclass
class Emitter:
    """Its methods write into a body that has the values of `problem`, which are members of a tw_problem."""

    # One for each CPU that the code selects among, fastest first. The last needs no more than the target has.
    planners: Sequence[QuantizedPlanner]
    problem: Mapping[str, Value]
    lhs: Layout
    steps: Sequence[str | Step]

    def __post_init__(self) -> None:
        m, n, k = (self.problem[size] for size in "mnk")
        if isinstance(m, int):
            sizes = Sizes(m, *(size if isinstance(size, int) else _LARGE for size in (n, k)))
            plans = [(each, each.plan(sizes, self.lhs, Layout.PANELS)) for each in self.planners]
            self.planners = [each.only(plan.choice.kernel) for each, plan in plans]
        self.baseline = self.planners[-1]

    def weights_size(self, body: Body, n: Value) -> str:
        """The bytes of so many columns. It is negative if the format cannot have these sizes."""
        planner = self.baseline
        return body.call("tw_quantized_size", n, self.problem["k"], planner.block, planner.format.flag)

    def import_weights(self, body: Body, rows: Value, weights: Value) -> None:
        """From N rows of a file's blocks, with no gaps."""
        format, n, k = self.baseline.format, self.problem["n"], self.problem["k"]
        stride = body.product(body.value(f"udiv {body.word} {k}, {format.block}"), format.file_bytes)
        body.call("tw_import_rhs", rows, stride, weights, n, k, format.flag)

    def scratch_size(self, body: Body) -> str:
        """Enough for these sizes and all smaller ones."""
        return body.call("tw_quantized_scratch", self.problem["m"], self.problem["k"])

    def most_scratch(self) -> int:
        body = folding.query(ir.Module(self.baseline.target))
        m, k = (x if isinstance(x := self.problem[size], int) else 1 << 30 for size in "mk")
        return folding.number(body, body.call("tw_quantized_scratch", m, k))

    def multiply(self, body: Body, scratch: Value, id: Value, count: Value, cpu: Value) -> None:
        """Does part `id` of `count`. Only a portable target reads `cpu`."""
        module, waiting = body.module, "true"
        panel_bytes = self.weights_size(body, panel_columns(module.library))
        problem = body.struct("tw_problem", {**self.problem, "rhs_stride_n": panel_bytes})
        arguments = problem, id, count, scratch, self.scratch_size(body)
        for planner in self.planners:
            needs = planner.target.cpu_data & ~self.baseline.target.cpu_data
            has_all = body.value(f"icmp eq i64 {body.value(f'and i64 {cpu}, {needs}')}, {needs}")
            takes = body.all([waiting, has_all])
            with body.when(takes):
                facts = planner.facts(module)
                variant = body.call("tw_plan_in_place", problem, count, planner.layout_code(self.lhs), facts)
                for number, kernel in enumerate(planner.kernels):
                    code = module.address(kernel.tile.in_format(planner.format.name))
                    with body.when(body.compare("eq", variant, number) if planner.kernels[1:] else "true"):
                        constants = facts, code, planner.block, planner.flags(module, self.steps)
                        body.call("tw_quantized_items", *arguments, *constants)
            waiting = body.value(f"xor i1 {waiting}, {takes}")
