"""Writes a convolution, with its planner and a kernel for each CPU that it may meet."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from tilewright.aot.graph import indices
from tilewright.aot.graph.tensors import Node
from tilewright.aot.graph.terms import Term
from tilewright.compiler import ir, permission
from tilewright.library import Element
from tilewright.machine.target import Target
from tilewright.ops.conv2d import packed_filter
from tilewright.ops.conv2d.dense_family import DenseFamily
from tilewright.ops.conv2d.depthwise_family import DepthwiseFamily
from tilewright.ops.conv2d.family import Family, Members
from tilewright.ops.dense.products import targets_of
from tilewright.ops.planner import Kernel

from .frame import Frame
from .stages import Convolution
from .tiled import TiledCode, in_bytes
from .weights import Weights, as_element


def layer_of(stage: Convolution, out: Element) -> dict[str, Term]:
    """The members of its tw_conv_layer."""
    images, _, filters = stage.extents
    y, x, channels = stage.y, stage.x, indices.multiply(stage.groups, stage.channels)
    image = in_bytes(stage.lhs, (images, y.inputs, x.inputs, channels))
    filter = in_bytes(stage.rhs, (y.taps, x.taps, stage.channels, filters))
    pixel = indices.multiply(filters, out.size)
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


def typical_layer(layer: Mapping[str, Term]) -> dict[str, int]:
    """For a planner. An empty layer never runs, and they take none."""
    counts = "outputs", "batch", "filters", "groups", "taps"
    sizes = {name: max(indices.typical(x), int(name.endswith(counts))) for name, x in layer.items()}
    return sizes | {"padding_value": indices.typical(layer["padding_value"])}


def is_depthwise(stage: Node) -> bool:
    return isinstance(stage, Convolution) and stage.channels == stage.filters == 1


def _objection(kernel: Kernel) -> str:
    return "has its vectors along K, which a convolution cannot use" if kernel.along_k else ""


class ConvolutionCode(TiledCode):
    def __init__(self, frame: Frame, stage: Convolution, weights: Weights, tile: str | None) -> None:
        super().__init__(frame, stage, weights)
        self._tile = tile
        self.stage, body = stage, frame.body
        self.layer, self._most_scratch = (
            layer_of(stage, self.epilogue.out),
            frame.module.library.constants["TW_MOST_SCRATCH"],
        )
        levels = [self._level(each) for each in self._targets()]
        self.kernels = [family.tiles.kernels[0] for family in levels]
        offsets = [0] * len(levels)
        if stage.rhs.is_weights:
            offsets = self._keep([self._filter(family) for family in levels])
            self.is_packed = True
        known: dict[str, ir.Value] = {"input": self._address(stage.lhs), "out": frame.addresses[stage.out]}
        known |= self.epilogue.members(frame, self.kernels)
        body.finish_unless([body.compare("sgt", frame.word(x), 0) for x in stage.extents], ["ret void"])
        layer = {name: frame.word(each) for name, each in self.layer.items()}
        filter = self._address(stage.rhs)
        for family, offset in zip(levels, offsets, strict=True):
            with body.when(self._runs(family)):
                self._convolve(family, layer, known | {"filter": body.offset(filter, offset)})
                body.finish_if("true", ["ret void"])

    def _targets(self) -> Iterator[Target]:
        """Fastest first. The last needs no more than the target has, and no permission."""
        if self._tile is not None:
            yield self.target
            return
        yield from targets_of(self.stage.product, self.target)
        if permission.is_needed(self.target.features, self.target):
            yield permission.if_refused(self.target)

    def _runs(self, family: Family) -> str:
        body, needs = self.frame.body, family.tiles.target.cpu_data & ~self.target.cpu_data
        has_all = body.value(f"icmp eq i64 {body.value(f'and i64 %cpu, {needs}')}, {needs}")
        if not permission.is_needed(family.tiles.kernels[0].tile.features, self.target):
            return has_all
        granted = body.slot("i1")
        body.do(f"store i1 false, ptr {granted}")
        with body.when(has_all):
            body.do(f"store i1 {permission.ask(body)}, ptr {granted}")
        return body.value(f"load i1, ptr {granted}")

    def _request(self, family: Family, layer: Mapping[str, Any], threads: ir.Value) -> dict[str, Any]:
        is_packed = isinstance(family, DenseFamily) and self.stage.rhs.is_weights
        members = {f"layer.{name}": value for name, value in layer.items()}
        limits = {"threads": threads, "most_scratch": self._most_scratch}
        return members | limits | {"layer.filter_is_packed": int(is_packed)}

    def _level(self, target: Target) -> Family:
        """With one kernel: that of typical sizes, where they are dynamic."""
        stage, out = self.stage, self.epilogue.out
        layer = typical_layer(self.layer)
        own = DepthwiseFamily.of(stage.product, target, out) if is_depthwise(stage) else None
        dense = DenseFamily.of(stage.product, target, out)
        if self._tile is not None:
            dense = dense.only(dense.tiles.kernel_named(self._tile, _objection))
        families: Iterator[Family] = filter(None, (own, dense))
        plans = ((each, each.plan(self._request(each, layer, 1))) for each in families)
        family, plan = next((each, plan) for each, plan in plans if plan["items"])
        is_static = all(isinstance(each, int) for name, each in self.layer.items() if name != "batch")
        self.scratch = max(self.scratch, plan["scratch"] if is_static else self._most_scratch)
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
