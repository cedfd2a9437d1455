"""The C functions of a matmul: their parameters, as the emitter takes them."""

from collections.abc import Iterator, Mapping

from tilewright.compiler.ir import Body, Value
from tilewright.library import GENERIC
from tilewright.ops.dense.emitter import DONE, Emitter, refuse_without_permission
from tilewright.ops.dense.planning import why_generic
from tilewright.ops.operation import Layout, Operation, Sizes

from .epilogue import Input
from .source import Source

# The prefix of each operand's members in tw_problem.
_MEMBERS = {"lhs": "lhs", "rhs": "rhs", "acc": "addend", "result": "out"}


class ProblemSource(Source):
    """A function whose parameters make a tw_problem."""

    @property
    def lhs_layout(self) -> Layout:
        return Layout.COLUMNS if self.interface.function.lhs.axes[-1] == "M" else Layout.ROWS

    def stride_checks(self, body: Body) -> list[str]:
        has_stride = self.interface.has_stride("result")
        return [body.compare("sge", "%result_stride", self.interface.size("N"))] if has_stride else []

    def cpu(self, body: Body) -> Value:
        return body.value("load i64, ptr %cpu_data") if self.interface.target.portable else 0

    def _sizes(self, axes: str) -> dict[str, Value]:
        return {_member(axis): self.interface.size(axis) for axis in axes}

    def _operand(self, body: Body, operand: str) -> dict[str, Value]:
        """Its address and its strides. An absent axis has one element."""
        interface, prefix = self.interface, _MEMBERS[operand]
        stride: Value = interface.element(operand).size
        found = {prefix: f"%{operand}"} | {f"{prefix}_stride_{axis}": stride for axis in "mnk"}
        for number, axis in enumerate(reversed(interface.operands[operand].axes)):
            found[f"{prefix}_stride_{_member(axis)}"] = stride
            has_stride = number == 0 and interface.has_stride(operand)
            stride = body.product(stride, f"%{operand}_stride" if has_stride else interface.size(axis))
        return {name: x for name, x in found.items() if name in interface.library.structs["tw_problem"]}

    def _pitch(self, operand: Input) -> Value:
        return f"%{operand.name}_stride" if self.interface.is_strided(operand) else self.interface.size("N")

    def problem(self, body: Body) -> dict[str, Value]:
        interface = self.interface
        problem = self._sizes("BMNK") | interface.epilogue.members(body, interface.size, self._pitch)
        for operand in interface.operands:
            problem |= self._operand(body, operand)
        if interface.options.prepacked:
            problem["rhs"] = "%packed_rhs"
        if interface.function.fill:
            problem["addend"] = self.fill(body)
        return problem


class MatmulSource(ProblemSource):
    def write(self) -> None:
        interface, function = self.interface, self.interface.function
        rhs = Layout.COLUMNS if function.rhs.axes[-2:] == ("N", "K") else Layout.ROWS
        rhs = Layout.PANELS if interface.options.prepacked else rhs
        operation = Operation(
            interface.product, interface.out, self.lhs_layout, rhs, interface.epilogue.steps
        )

        sizing, body = self.export("_scratch_size"), self.export("_dispatch")
        self.check_sizes(body, "_dispatch", self.stride_checks(body))
        addend = None if function.fill == 0 else interface.library.elements[function.out.element]
        problem, is_fill, is_dense = self.problem(body), bool(function.fill), not interface.has_stride("rhs")
        tile = interface.options.tile
        emitter = Emitter(operation, problem, interface.target, addend, is_fill, is_dense, tile=tile)
        self.emitter = emitter
        refuse_without_permission(body, [emitter.baseline.kernel])
        body.do(f"ret i32 {emitter.multiply(body, '%scratch', '%id', '%count', self.cpu(body))}")

        self.wants_o3, self.most_scratch = emitter.wants_o3, emitter.most_scratch
        if emitter.baseline.kernel.tile.isa == GENERIC:
            self.note_generic("", why_generic(interface.product, interface.target))
        size = self.most_scratch if emitter.is_static else emitter.scratch_size(sizing, self._sizes("BMNK"))
        sizing.do(f"ret {body.word} {size}")
        if interface.options.prepacked:
            self._write_packing()

    def explanation(self) -> Iterator[str]:
        yield from super().explanation()
        yield f"  tile: {', '.join(dict.fromkeys(case.kernel.tile.name for case in self.emitter.cases))}"

    def _write_packing(self) -> None:
        body, sizes = self.export("_packed_rhs_size"), self._sizes("BNK")
        body.do(f"ret {body.word} {self.emitter.weights_size(body, sizes, self.cpu(body))}")
        body = self.export("_pack_rhs")
        self.check_sizes(body, "_pack_rhs")
        dense = sizes | self._operand(body, "rhs") | {"out": "%packed_rhs"}
        self.emitter.pack_weights(body, dense, self.cpu(body))
        body.do(f"ret i32 {DONE}")

    def split(self, sizes: Mapping[str, int], most_threads: int) -> tuple[int, int]:
        extents, planner = Sizes(*(sizes.get(axis, 1) for axis in "MNKB")), self.emitter.baseline.planner
        layouts = self.emitter.operation.lhs, self.emitter.operation.rhs
        plan = planner.plan(extents, *layouts, threads=most_threads, is_interruptible=True)
        return plan.threads, plan.items


def _member(axis: str) -> str:
    return "batch" if axis == "B" else axis.lower()
