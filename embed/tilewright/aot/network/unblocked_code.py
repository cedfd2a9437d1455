"""Writes a layer with constant weights for a microcontroller, on the loops of ukernels/*/unblocked.c."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.aot.graph import indices
from tilewright.aot.graph.tensors import Node
from tilewright.aot.graph.terms import Term
from tilewright.compiler import folding, ir
from tilewright.library import library_for
from tilewright.machine.cores import core_of
from tilewright.machine.target import Target
from tilewright.ops.conv2d.depthwise_family import DepthwiseFamily
from tilewright.ops.dense import packed_rhs
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.forcing import UnfitTileError
from tilewright.ops.operation import Layout, Sizes
from tilewright.runtime.dtypes import dtype_of

from .convolution_code import is_depthwise, layer_of, typical_layer
from .epilogue import Epilogue
from .frame import Frame
from .stages import Axis, Convolution, Matmul, Tiled
from .tiled import TiledCode
from .weights import Weights, as_element


@dataclass(frozen=True)
class Unblocked:
    stage: Convolution
    # The members of its tw_conv_layer.
    layer: dict[str, Term]
    # With the one kernel that it takes.
    tiles: DensePlanner
    # A depthwise layer that no depthwise tile suits runs as a grouped convolution.
    has_depthwise_tile: bool


def unblocked_layers(
    stages: Iterable[Node], target: Target, forced: Mapping[Node, str]
) -> dict[Node, Unblocked]:
    """Those stages that these loops can take. The others keep the loops of large cores."""
    if target.portable or not core_of(target).values["is_microcontroller"]:
        return {}
    found: dict[Node, Unblocked] = {}
    for given in stages:
        if isinstance(given, Tiled) and (stage := _as_convolution(given)):
            out = Epilogue(given, library_for(target)).out
            layer = layer_of(stage, out)
            dense = DensePlanner.of(stage.product, target, out)
            family = DepthwiseFamily.of(stage.product, target, out) if is_depthwise(stage) else None
            if given in forced:
                try:
                    dense, family = dense.forced(forced[given]), None
                except UnfitTileError:
                    # The other loops refuse it too, and say where the stage is.
                    continue
            own = family and _depthwise_tile(family, layer)
            if tiles := own or _dense_tile(stage, dense):
                found[given] = Unblocked(stage, layer, tiles, has_depthwise_tile=own is not None)
    return found


def _as_convolution(stage: Tiled) -> Convolution | None:
    """A product is one with a filter of 1×1, on an image of one row."""
    if not stage.rhs.is_weights or not stage.rhs.buffer.values.size:
        return None
    if isinstance(stage, Convolution):
        return stage
    (batch, m, n), (k,) = stage.extents, stage.depth
    if not isinstance(stage, Matmul) or batch != 1:
        return None
    lhs, rhs = (each._replace(strides=(0, *each.strides)) for each in (stage.lhs, stage.rhs))
    common: dict[str, Any] = vars(stage) | {"lhs": lhs, "rhs": rhs}
    return Convolution(**common, y=Axis(), x=Axis(m, m), groups=1, channels=k, filters=n)


def _depthwise_tile(family: DepthwiseFamily, layer: dict[str, Term]) -> DensePlanner | None:
    """It reads all in place, and its table of addresses is as wide as the image."""
    tiles, channels = family.tiles, indices.typical(layer["groups"])
    kernels = [each for each in tiles.kernels if each.shape[1] <= channels]
    is_in_place = layer["input_stride_channel"] == tiles.product.lhs.size
    if not (kernels and is_in_place and isinstance(layer["x.outputs"], int)):
        return None
    request = {f"layer.{name}": x for name, x in typical_layer(layer).items()}
    request |= {"threads": 1, "most_scratch": tiles.library.constants["TW_MOST_SCRATCH"]}
    plan = DepthwiseFamily(tiles.only(*kernels)).plan(request)
    return tiles.only(kernels[plan["kernel"]]) if plan["items"] else None


def _dense_tile(stage: Convolution, tiles: DensePlanner) -> DensePlanner | None:
    """Of those that read rows of the input's own type."""
    kernels = [
        each
        for each in tiles.kernels
        if each.lhs == stage.product.lhs and not each.along_k and not each.tile.needs_lhs_panels
    ]
    if not kernels:
        return None
    sizes = Sizes(*(max(indices.typical(x), 1) for x in (stage.extents[1], stage.filters, *stage.depth)))
    best = tiles.only(*kernels).plan(sizes, rhs=Layout.PANELS).choice.kernel
    # That is for any M. With too few rows to fill it, a lower tile of the same atom is wider.
    lower = [each for each in kernels if each.shape[0] <= sizes.m and each.tile.atom == best.tile.atom]
    if sizes.m < best.shape[0] and lower:
        best = tiles.only(*lower).plan(sizes, rhs=Layout.PANELS).choice.kernel
    return tiles.only(best)


class UnblockedCode(TiledCode):
    def __init__(self, frame: Frame, stage: Tiled, weights: Weights, unblocked: Unblocked) -> None:
        super().__init__(frame, stage, weights)
        self.stage, self.layer, self.tiles = unblocked.stage, unblocked.layer, unblocked.tiles
        self.kernels, self.is_packed = self.tiles.kernels, True
        body, module, tile = frame.body, frame.module, self.kernels[0].tile
        values = as_element(stage.rhs.buffer, stage.product.rhs)
        symbol, options = self._depthwise(values) if unblocked.has_depthwise_tile else self._dense(values)

        problem: dict[str, ir.Value] = {f"layer.{name}": frame.word(x) for name, x in self.layer.items()}
        problem |= {"input": self._address(stage.lhs), "filter": self._address(stage.rhs)}
        problem |= {"out": frame.addresses[stage.out], **self.epilogue.members(frame, self.kernels)}
        body.finish_unless([body.compare("sgt", frame.word(x), 0) for x in stage.extents], ["ret void"])
        code = self.tiles.facts(module), module.address(tile.name)
        constants: tuple[ir.Value, ...] = *code, *options, self.tiles.flags(module, self.epilogue.steps)
        body.call(symbol, body.struct("tw_conv_problem", problem), "%id", "%count", "%scratch", *constants)

    def _depthwise(self, values: Any) -> tuple[str, list[int]]:
        self._keep([values])
        module = ir.Module(self.target)
        body = folding.query(module)
        layer = module.constant("tw_conv_layer", typical_layer(self.layer))
        size = body.call("tw_unblocked_depthwise_scratch", layer, self.tiles.facts(module))
        self.scratch = folding.number(body, size)
        return "tw_unblocked_depthwise", []

    def _dense(self, values: Any) -> tuple[str, list[int]]:
        (kernel,), groups = self.kernels, indices.typical(self.stage.groups)
        (m0, n0, k0), depth = kernel.shape, math.prod(values.shape[:-1])
        matrices = np.split(values.reshape(depth, -1), groups, axis=1)
        self._keep([np.array([packed_rhs.panels_of(x, n0, k0, dtype_of(kernel.rhs)) for x in matrices])])
        # Only a product's windows are rows already: a layer of one tap has been made one.
        is_one_tap = self.stage.y.taps == self.stage.x.taps == 1
        gathers = not is_one_tap or depth % k0 != 0 or self.layer["input_stride_channel"] != kernel.lhs.size
        self.scratch = gathers * m0 * (depth + -depth % k0) * kernel.lhs.size
        return "tw_unblocked_conv", [int(gathers)]
