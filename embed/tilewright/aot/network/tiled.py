"""Writes the stages that run on tiles, each with the planner and the kernels that it needs."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.aot.graph import indices
from tilewright.aot.graph.terms import Term, bytes_of
from tilewright.compiler import ir, permission
from tilewright.machine.target import Target
from tilewright.ops.conv2d import packed_filter
from tilewright.ops.conv2d.dense_family import DenseFamily
from tilewright.ops.conv2d.depthwise_family import DepthwiseFamily
from tilewright.ops.conv2d.family import Family, Members
from tilewright.ops.dense import packed_rhs
from tilewright.ops.dense.emitter import Emitter
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.dense.products import targets_of
from tilewright.ops.operation import Layout, Operation
from tilewright.ops.planner import Kernel, Planner
from tilewright.runtime.dtypes import dtype_of

from .epilogue import Epilogue
from .frame import Frame
from .stages import Convolution, Matmul, Strided, Tiled
from .weights import Weights, as_element


class TiledCode:
    """Making one writes the body of its frame."""

    scratch = 0
    is_quick = True

    def __init__(self, frame: Frame, stage: Tiled, weights: Weights) -> None:
        self.frame, self.weights, self.target = frame, weights, frame.module.target
        self.epilogue = Epilogue(stage, frame.module.library)
        self.kernels: Sequence[Kernel] = ()
        # Where the rhs starts among the weights, if it is constant, and whether it is in panels.
        self.offset: int | None = None
        self.is_packed = False

    def _address(self, operand: Strided) -> str:
        start = indices.multiply(operand.start, bytes_of(operand.buffer.type))
        return self.frame.body.offset(self.frame.addresses[operand.buffer], self.frame.word(start))

    def _keep(self, copies: Sequence[Any]) -> list[int]:
        """Stores the rhs, in a copy for each kernel. Gives where each lies from the first."""
        offsets = self.weights.add(*copies)
        self.offset = offsets[0]
        return [each - offsets[0] for each in offsets]


def _in_bytes(operand: Strided, extents: Sequence[Term]) -> list[Term]:
    """An axis of one element takes the stride that it would have if it lay around the axes after it."""
    strides: list[Term] = []
    around: Term = bytes_of(operand.buffer.type)
    for stride, extent in reversed([*zip(operand.strides, extents, strict=True)]):
        strides.append(around if extent == 1 else indices.multiply(stride, bytes_of(operand.buffer.type)))
        around = indices.multiply(strides[-1], extent)
    return strides[::-1]


def _layout(down: Term, across: Term, size: int) -> Layout:
    return Layout.ROWS if across == size else Layout.COLUMNS if down == size else Layout.STRIDED


class MatmulCode(TiledCode):
    def __init__(self, frame: Frame, stage: Matmul, weights: Weights) -> None:
        super().__init__(frame, stage, weights)
        (batch, m, n), (k,), product, out = stage.extents, stage.depth, stage.product, self.epilogue.out
        lhs, rhs = _in_bytes(stage.lhs, (batch, m, k)), _in_bytes(stage.rhs, (batch, k, n))
        if m == 1 and lhs[2] != product.lhs.size:
            lhs[1] = product.lhs.size
        layout = (
            Layout.COLUMNS
            if n == 1 and rhs[1] == product.rhs.size
            else _layout(rhs[1], rhs[2], product.rhs.size)
        )
        if (values := stage.rhs.buffer.values) is not None:
            values = as_element(stage.rhs.buffer, product.rhs)
            layout = _layout_for_weights(stage, self.target)
            if layout == Layout.COLUMNS:
                values, rhs[1:] = (
                    values.transpose(0, 2, 1),
                    [product.rhs.size, values.shape[1] * product.rhs.size],
                )
        if layout == Layout.COLUMNS and n == 1:
            rhs[2] = indices.multiply(k, product.rhs.size)
        row = indices.multiply(n, out.size)
        numbers = {
            "batch": batch,
            "m": m,
            "n": n,
            "k": k,
            "out_stride_m": row,
            "out_stride_batch": indices.multiply(m, row),
        }
        numbers |= zip(("lhs_stride_batch", "lhs_stride_m", "lhs_stride_k"), lhs, strict=True)
        numbers |= zip(("rhs_stride_batch", "rhs_stride_k", "rhs_stride_n"), rhs, strict=True)
        problem: dict[str, ir.Value] = {name: frame.word(each) for name, each in numbers.items()}
        problem |= {
            "lhs": self._address(stage.lhs),
            "rhs": self._address(stage.rhs),
            "out": frame.addresses[stage.out],
        }
        operation = Operation(
            product, out, _layout(lhs[1], lhs[2], product.lhs.size), layout, self.epilogue.steps
        )
        emitter = Emitter(
            operation, problem, self.target, is_rhs_dense=rhs[1] == indices.multiply(n, product.rhs.size)
        )
        self.kernels = [*dict.fromkeys(case.kernel for case in emitter.cases)]
        self.is_packed = layout == Layout.PANELS
        if self.is_packed:
            copies = [_panels(values, kernel) for kernel in self.kernels]
            emitter.weights_offsets = dict(zip(self.kernels, self._keep(copies), strict=True))
        elif values is not None:
            self._keep([values])
        problem |= self.epilogue.members(frame, self.kernels)
        emitter.multiply(frame.body, "%scratch", "%id", "%count", "%cpu" if self.target.portable else 0)
        self.scratch, self.is_quick = emitter.most_scratch, not emitter.wants_o3


def _layout_for_weights(stage: Matmul, target: Target) -> Layout:
    """As `tw.pack_rhs` has it, for the best CPU that the target may meet."""
    _, k, n = stage.rhs.buffer.values.shape
    planner = DensePlanner.of(stage.product, targets_of(stage.product, target)[0])
    return planner.layout_for_weights(n, k, Planner.plan)


def _panels(matrices: Any, kernel: Kernel) -> Any:
    packed = [packed_rhs.panels_of(each, *kernel.shape[1:], dtype_of(kernel.rhs)) for each in matrices]
    return packed[0] if len(packed) == 1 else np.array(packed, dtype_of(kernel.rhs))


class ConvolutionCode(TiledCode):
    def __init__(self, frame: Frame, stage: Convolution, weights: Weights) -> None:
        super().__init__(frame, stage, weights)
        self.stage, body = stage, frame.body
        self.layer = self._layer()
        levels = [self._level(each) for each in self._targets()]
        self.kernels = [family.tiles.kernels[0] for family in levels]
        offsets = [0] * len(levels)
        if stage.rhs.buffer.values is not None:
            offsets = self._keep([self._filter(family) for family in levels])
            self.is_packed = True
        known: dict[str, ir.Value] = {"input": self._address(stage.lhs), "out": frame.addresses[stage.out]}
        known |= self.epilogue.members(frame, self.kernels)
        sizes = (frame.word(each) for each in stage.extents)
        body.finish_if(
            body.value(f"xor i1 {body.all(body.compare('sgt', x, 0) for x in sizes)}, true"), ["ret void"]
        )
        layer = {name: frame.word(each) for name, each in self.layer.items()}
        filter = self._address(stage.rhs)
        for family, offset in zip(levels, offsets, strict=True):
            with body.when(self._runs(family)):
                self._convolve(family, layer, known | {"filter": body.offset(filter, offset)})
                body.finish_if("true", ["ret void"])

    def _targets(self) -> Iterator[Target]:
        """Fastest first. The last needs no more than the target has, and no permission."""
        yield from targets_of(self.stage.product, self.target)
        if permission.is_needed(self.target.features, self.target):
            yield self.target._without(permission.features_on_request(self.target))

    def _runs(self, family: Family) -> str:
        body, needs = self.frame.body, family.tiles.target.cpu_data & ~self.target.cpu_data
        has_all = body.value(f"icmp eq i64 {body.value(f'and i64 %cpu, {needs}')}, {needs}")
        if not permission.is_needed(family.tiles.kernels[0].tile.features, self.target):
            return has_all
        granted = body.slot("i1")
        body.do(f"store i1 false, ptr {granted}")
        with body.when(has_all):
            asked = body.value(ir.call(body.module.address(permission.FUNCTION)[1:], [], "zeroext i1"))
            body.do(f"store i1 {asked}, ptr {granted}")
        return body.value(f"load i1, ptr {granted}")

    def _layer(self) -> dict[str, Term]:
        """The members of its tw_conv_layer."""
        stage, (images, _, filters) = self.stage, self.stage.extents
        y, x, channels = stage.y, stage.x, indices.multiply(stage.groups, stage.channels)
        image = _in_bytes(stage.lhs, (images, y.inputs, x.inputs, channels))
        filter = _in_bytes(stage.rhs, (y.taps, x.taps, stage.channels, filters))
        pixel = indices.multiply(filters, self.epilogue.out.size)
        line = indices.multiply(x.outputs, pixel)
        layer = {
            "batch": images,
            "groups": stage.groups,
            "channels": stage.channels,
            "filters": stage.filters,
        }
        layer |= {
            "input_stride_batch": image[0],
            "input_stride_channel": image[3],
            "padding_value": stage.padding_value,
        }
        layer |= {"filter_stride_channel": filter[2], "filter_stride_filter": filter[3]}
        layer["out_stride_batch"] = indices.multiply(y.outputs, line)
        for number, (name, axis) in enumerate({"y": y, "x": x}.items()):
            strides = {
                "input_stride": image[1 + number],
                "filter_stride": filter[number],
                "out_stride": (line, pixel)[number],
            }
            layer |= {f"{name}.{key}": value for key, value in (axis._asdict() | strides).items()}
        return layer

    def _request(self, family: Family, layer: Mapping[str, Any], threads: ir.Value) -> dict[str, Any]:
        is_packed = isinstance(family, DenseFamily) and self.stage.rhs.buffer.values is not None
        members = {f"layer.{name}": value for name, value in layer.items()}
        most = self.frame.module.library.constants["TW_MOST_SCRATCH"]
        return members | {"layer.filter_is_packed": int(is_packed), "threads": threads, "most_scratch": most}

    def _level(self, target: Target) -> Family:
        """With one kernel: that of typical sizes, where they are dynamic."""
        stage, out = self.stage, self.epilogue.out
        layer = {
            name: max(indices.typical(each), 1)
            if name.endswith(("outputs", "batch", "filters", "groups", "taps"))
            else indices.typical(each)
            for name, each in self.layer.items()
        }
        own = DepthwiseFamily.of(stage.product, target, out) if stage.channels == stage.filters == 1 else None
        families: Iterator[Family] = filter(None, (own, DenseFamily.of(stage.product, target, out)))
        plans = ((each, each.plan(self._request(each, layer, 1))) for each in families)
        family, plan = next((each, plan) for each, plan in plans if plan["items"])
        is_static = all(isinstance(each, int) for name, each in self.layer.items() if name != "batch")
        self.scratch = max(
            self.scratch, plan["scratch"] if is_static else self._request(family, {}, 1)["most_scratch"]
        )
        return family.only(family.tiles.kernels[plan["kernel"]])

    def _filter(self, family: Family) -> Any:
        values = as_element(self.stage.rhs.buffer, self.stage.product.rhs)
        if isinstance(family, DepthwiseFamily):
            return values
        return packed_filter.panels_of(values, indices.typical(self.stage.groups), family.tiles.kernels[0])

    def _convolve(self, family: Family, layer: Members, known: Mapping[str, ir.Value]) -> None:
        body, module = self.frame.body, self.frame.module
        request = self._request(family, layer, "%count")
        plan = body.struct("tw_conv_plan", {})
        body.call(family.symbol, plan, body.struct("tw_conv_request", request), family.tiles.facts(module))
        member = functools.partial(body.member, "tw_conv_plan", plan)
        problem = {name: value for name, value in request.items() if name.startswith("layer.")} | dict(known)
        problem |= {
            name: member(name)
            for name in module.library.structs["tw_conv_plan"]
            if name.startswith("blocks.")
        }
        symbol, constants = family.call(module, member("variant"), self.epilogue.steps)
        body.call(symbol, body.struct("tw_conv_problem", problem), "%id", "%count", "%scratch", *constants)
