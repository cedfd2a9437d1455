"""The C functions of a matmul whose rhs is quantised weights."""

from collections.abc import Mapping

from tilewright.library import GENERIC
from tilewright.ops.dense.emitter import DONE, NO_SCRATCH
from tilewright.ops.dense.planning import why_generic
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.quantized.emitter import Emitter
from tilewright.ops.quantized.planning import QuantizedPlanner

from .matmul import ProblemSource


class QuantizedSource(ProblemSource):
    def write(self) -> None:
        interface, target, word = self.interface, self.interface.target, self.interface.word
        assert interface.weights
        format, activations, block = interface.weights
        planner = QuantizedPlanner.of(format, activations, target, interface.out, block=block)
        tile = interface.options.tile
        planners = planner.levels() if tile is None else [planner.only(planner.kernel_named(tile))]
        body, n = self.export("_dispatch"), interface.size("N")
        problem = self.problem(body) | {"rhs": "%imported_rhs"}
        self.emitter = emitter = Emitter(planners, problem, self.lhs_layout, interface.epilogue.steps)
        fits = body.compare("sge", emitter.weights_size(body, n), 0)
        self.check_sizes(body, "_dispatch", [fits, *self.stride_checks(body)])
        body.finish_if(body.value("icmp eq ptr %scratch, null"), [f"ret i32 {NO_SCRATCH}"])
        emitter.multiply(body, "%scratch", "%id", "%count", self.cpu(body))
        body.do(f"ret i32 {DONE}")

        body = self.export("_scratch_size")
        body.do(f"ret {word} {emitter.scratch_size(body)}")
        body = self.export("_imported_rhs_size")
        size = emitter.weights_size(body, n)
        body.do(f"ret {word} {body.select(body.compare('sge', size, 0), size, 0)}")
        if "_import_rhs" in interface.exports:
            body = self.export("_import_rhs")
            self.check_sizes(body, "_import_rhs", [body.compare("sge", emitter.weights_size(body, n), 0)])
            emitter.import_weights(body, "%rows", "%imported_rhs")
            body.do(f"ret i32 {DONE}")

        self.most_scratch = emitter.most_scratch()
        if emitter.baseline.kernels[0].tile.isa == GENERIC:
            # O3 would warn of each loop that it cannot unroll on a CPU without vectors.
            self.wants_o3 = False
            self.note_generic("", why_generic(emitter.baseline.product, target))

    def split(self, sizes: Mapping[str, int], most_threads: int) -> tuple[int, int]:
        extents, layouts = Sizes(*(sizes.get(axis, 1) for axis in "MNK")), (self.lhs_layout, Layout.PANELS)
        plan = self.emitter.baseline.plan(extents, *layouts, threads=most_threads, is_interruptible=True)
        return plan.threads, plan.items
