"""Writes a product, with its planner and the kernels that it needs."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.aot.graph import indices
from tilewright.aot.graph.tensors import Node
from tilewright.aot.graph.terms import Term
from tilewright.compiler import ir
from tilewright.compiler.linker import Part
from tilewright.library import Element, Product, library_for
from tilewright.machine.target import Target
from tilewright.ops.dense import packed_rhs
from tilewright.ops.dense.emitter import Emitter
from tilewright.ops.dense.planning import DensePlanner, layout_for
from tilewright.ops.dense.products import targets_of
from tilewright.ops.epilogue.forms import ON_TILE
from tilewright.ops.operation import Layout, Operation
from tilewright.ops.planner import Kernel, Planner
from tilewright.runtime.dtypes import dtype_of

from .epilogue import Epilogue
from .frame import Frame
from .stages import Matmul
from .tiled import TiledCode, in_bytes
from .weights import Weights, as_element

# A shared kernel calls its epilogue for each tile, and takes N and K at run time. From these sizes on, that
# costs about 2%.
_LEAST_SHARED_DEPTH, _LEAST_SHARED_COLUMNS = 512, 128
_SHARED_ADDRESSES, _SHARED_NUMBERS = ("lhs", "rhs", "out"), ("m", "n", "k", "lhs_stride_m", "out_stride_m")


@dataclass(frozen=True)
class _Kind:
    """Stages of one kind can share their code."""

    product: Product
    out: Element
    # If it is static.
    m: int | None


class SharedKernel:
    """One function for several large layers with constant weights, since a kernel is slow to compile."""

    def __init__(self, kind: _Kind, target: Target, name: str) -> None:
        module = ir.Module(target)
        pointers = (*_SHARED_ADDRESSES, "epilogue", "context", "scratch")
        parameters = [
            *(f"ptr %{x}" for x in pointers),
            *(f"{module.word} %{x}" for x in (*_SHARED_NUMBERS, "id", "count")),
        ]
        body = module.function(f"void @{name}", parameters, "noinline")
        problem: dict[str, ir.Value] = {each: f"%{each}" for each in (*_SHARED_ADDRESSES, *_SHARED_NUMBERS)}
        problem |= {"batch": 1, "m": kind.m or "%m", "lhs_stride_k": kind.product.lhs.size}
        step = body.struct("tw_step", {"function": "%epilogue", "context": "%context"})
        problem |= {"epilogue.steps": step, "epilogue.step_count": 1}
        self.emitter = Emitter(
            Operation(kind.product, kind.out, Layout.ROWS, Layout.PANELS, (ON_TILE,)), problem, target
        )
        self.emitter.multiply(body, "%scratch", "%id", "%count")
        body.do("ret void")
        self.part = Part(str(module), name, quick=True)

    def call(self, body: ir.Body, problem: Mapping[str, ir.Value], epilogue: str, context: str) -> None:
        pointers = (*map(problem.get, _SHARED_ADDRESSES), epilogue, context, "%scratch")
        passed = [
            *(f"ptr {x}" for x in pointers),
            *body.words([*map(problem.__getitem__, _SHARED_NUMBERS), "%id", "%count"]),
        ]
        body.call_outside(self.part.function, passed)


def shared_kernels(stages: Sequence[Node], target: Target, prefix: str) -> dict[Node, SharedKernel]:
    """For the stages that gain from one. With several kernels for several CPUs, none would."""
    kinds = collections.defaultdict[_Kind, list[Node]](list)
    for stage in stages:
        if (
            isinstance(stage, Matmul)
            and stage.rhs.is_weights
            and stage.lhs.strides[2] == 1
            and not target.portable
        ):
            (batch, k, n), m = stage.rhs.buffer.values.shape, stage.extents[1]
            if batch == 1 and k >= _LEAST_SHARED_DEPTH and n >= _LEAST_SHARED_COLUMNS:
                out = Epilogue(stage, library_for(target)).out
                kinds[_Kind(stage.product, out, m if isinstance(m, int) else None)].append(stage)
    found: dict[Node, SharedKernel] = {}
    for number, (kind, sharers) in enumerate(kinds.items()):
        if (
            len(sharers) > 1
            and len((kernel := SharedKernel(kind, target, f"{prefix}.kernel{number}")).emitter.cases) == 1
        ):
            found |= dict.fromkeys(sharers, kernel)
    return found


def _layout(down: Term, across: Term, size: int) -> Layout:
    return Layout.ROWS if across == size else Layout.COLUMNS if down == size else Layout.STRIDED


class MatmulCode(TiledCode):
    def __init__(
        self, frame: Frame, stage: Matmul, weights: Weights, shared: SharedKernel | None, tile: str | None
    ) -> None:
        super().__init__(frame, stage, weights)
        (batch, m, n), (k,), product, size = stage.extents, stage.depth, stage.product, stage.product.rhs.size
        lhs, rhs = in_bytes(stage.lhs, (batch, m, k)), in_bytes(stage.rhs, (batch, k, n))
        if m == 1 and lhs[2] != product.lhs.size:
            lhs[1] = product.lhs.size
        layout = Layout.COLUMNS if n == 1 and rhs[1] == size else _layout(rhs[1], rhs[2], size)
        if stage.rhs.is_weights:
            layout = Layout.PANELS if shared else _layout_for_weights(stage, self.target, tile)
        if layout == Layout.COLUMNS and (stage.rhs.is_weights or n == 1):
            rhs[1:] = size, indices.multiply(k, size)
        if stage.rhs.is_weights and layout == Layout.ROWS:
            rhs[1:] = indices.multiply(n, size), size

        row = indices.multiply(n, self.epilogue.out.size)
        numbers = dict(zip(("batch", "m", "n", "k"), (batch, m, n, k), strict=True))
        numbers |= zip(("lhs_stride_batch", "lhs_stride_m", "lhs_stride_k"), lhs, strict=True)
        numbers |= zip(("rhs_stride_batch", "rhs_stride_k", "rhs_stride_n"), rhs, strict=True)
        numbers |= {"out_stride_batch": indices.multiply(m, row), "out_stride_m": row}
        problem: dict[str, ir.Value] = {name: frame.word(each) for name, each in numbers.items()}
        problem |= {"lhs": self._address(stage.lhs), "rhs": self._address(stage.rhs)}
        problem["out"] = frame.addresses[stage.out]

        layouts = _layout(lhs[1], lhs[2], product.lhs.size), layout
        operation = Operation(product, self.epilogue.out, *layouts, self.epilogue.steps)
        is_dense = rhs[1] == indices.multiply(n, size)
        emitter = (
            shared.emitter
            if shared
            else Emitter(operation, problem, self.target, is_rhs_dense=is_dense, tile=tile)
        )
        self.kernels, self.scratch = (
            [*dict.fromkeys(case.kernel for case in emitter.cases)],
            emitter.most_scratch,
        )
        if stage.rhs.is_weights:
            offsets = self._keep_weights(as_element(stage.rhs.buffer, product.rhs), layout)
            emitter.weights_offsets = (
                dict(zip(self.kernels, offsets, strict=True)) if self.is_packed else None
            )
        if shared:
            shared.call(
                frame.body, problem, *self.epilogue.on_tile(frame, self.kernels[0].tile.epilogue_lanes)
            )
        else:
            problem |= self.epilogue.members(frame, self.kernels)
            emitter.multiply(frame.body, "%scratch", "%id", "%count", "%cpu" if self.target.portable else 0)

    def _keep_weights(self, matrices: Any, layout: Layout) -> list[int]:
        self.is_packed = layout == Layout.PANELS
        if self.is_packed:
            return self._keep([_panels(matrices, kernel) for kernel in self.kernels])
        return self._keep([matrices.transpose(0, 2, 1) if layout == Layout.COLUMNS else matrices])


def _layout_for_weights(stage: Matmul, target: Target, tile: str | None) -> Layout:
    """As `tw.pack_rhs` has it, for the best CPU that the target may meet."""
    if tile is not None:
        return layout_for(DensePlanner.of(stage.product, target).kernel_named(tile))
    _, k, n = stage.rhs.buffer.values.shape
    planner = DensePlanner.of(stage.product, targets_of(stage.product, target)[0])
    return planner.layout_for_weights(n, k, Planner.plan)


def _panels(matrices: Any, kernel: Kernel) -> Any:
    packed = [packed_rhs.panels_of(each, *kernel.shape[1:], dtype_of(kernel.rhs)) for each in matrices]
    return packed[0] if len(packed) == 1 else np.array(packed, dtype_of(kernel.rhs))
