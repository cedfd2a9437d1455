"""The C functions of a network: they call its stages, each of which is a module of its own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.aot.graph.tensors import Buffer, Node
from tilewright.compiler import ir
from tilewright.compiler.linker import Part
from tilewright.library import GENERIC
from tilewright.ops.dense.emitter import BAD_SIZE, DONE, NO_SCRATCH, refuse_without_permission
from tilewright.ops.dense.planning import why_generic
from tilewright.support.errors import InputError

from . import explanation
from . import frame as frames
from .contractions import is_like_a_product
from .convolution_code import ConvolutionCode, is_depthwise
from .frame import Frame
from .interface import NetworkInterface
from .loops import Loops
from .matmul_code import MatmulCode, shared_kernels
from .schedule import schedule
from .scratch import ScratchLayout, check_static_sizes
from .stages import Convolution, Matmul, Tiled
from .tiled import TiledCode
from .unblocked_code import UnblockedCode, unblocked_layers
from .weights import Weights, alignment_for


class Call(NamedTuple):
    stage: Node
    function: str
    # The stage's buffers. A number is an offset among the weights.
    passed: Sequence[Buffer | int]
    tiled: TiledCode | None


class NetworkSource:
    """Writes the exports of one network into a module. Its stages are `parts`, and its constants `data`."""

    wants_o3 = True

    def __init__(self, interface: NetworkInterface, module: ir.Module) -> None:
        self.interface, self.module, self.network = interface, module, interface.function
        self.schedule = schedule(self.network, interface.target)
        self._weights, self._weights_name = Weights(interface.target), f"{interface.symbol}.weights"
        check_static_sizes(self.network, self.schedule, interface.target.pointer_bits)
        self._parts: dict[str, Part] = {}
        self._forced = self._forced_stages()
        self._unblocked = unblocked_layers(self.schedule.stages, interface.target, self._forced)
        others = [x for x in self.schedule.stages if x not in self._unblocked and x not in self._forced]
        self._shared = shared_kernels(others, interface.target, interface.symbol)
        self.calls = [*map(self._call, self.schedule.stages)]
        self.parts = [*self._parts.values(), *dict.fromkeys(each.part for each in self._shared.values())]
        self.data = {self._weights_name: bytes(self._weights)} if self._weights.size else {}
        most = max((call.tiled.scratch for call in self.calls if call.tiled), default=0)
        self.own_scratch = most and most + alignment_for(interface.target)
        self.notes = [*dict.fromkeys(self._notes())]
        self._write_sizing()
        self._write_dispatch()
        self._write_whole()

    def explanation(self) -> Iterator[str]:
        return explanation.lines(self)

    def _forced_stages(self) -> dict[Node, str]:
        """With the tile of each. Depthwise layers have tiles of another op."""
        if (tile := self.interface.options.tile) is None:
            return {}
        stages = [each for each in self.schedule.stages if isinstance(each, Tiled) and not is_depthwise(each)]
        if not stages:
            self.interface.refuse(f"@{self.network.name} has no matmul or dense convolution to take a --tile")
        return dict.fromkeys(stages, tile)

    def _call(self, stage: Node) -> Call:
        frame = Frame(self.interface.target, [stage.out, *stage.inputs], self.network.symbols)
        tiled: TiledCode | None = None
        try:
            if isinstance(stage, Tiled) and stage in self._unblocked:
                tiled = UnblockedCode(frame, stage, self._weights, self._unblocked[stage])
            elif isinstance(stage, Matmul):
                tiled = MatmulCode(
                    frame, stage, self._weights, self._shared.get(stage), self._forced.get(stage)
                )
            elif isinstance(stage, Convolution):
                tiled = ConvolutionCode(frame, stage, self._weights, self._forced.get(stage))
            elif stage.out.count != 0:
                Loops(frame, stage)
        except InputError as error:
            raise InputError(f"{self.network.file}:{stage.origins[0].line}: {error}") from None
        frame.body.do("ret void")
        text, name = str(frame.module), f"{self.interface.symbol}.stage{len(self._parts)}"
        # O3 is slow on blocked loops, and gains nothing there. In the others it finds code that never runs.
        is_blocked = tiled is not None and stage not in self._shared and stage not in self._unblocked
        part = self._parts.setdefault(text, Part(text.replace(frames.NAME, name), name, quick=is_blocked))

        def passed(buffer: Buffer) -> Buffer | int:
            if tiled and isinstance(stage, Tiled) and buffer is stage.rhs.buffer and tiled.offset is not None:
                return tiled.offset
            return buffer if buffer.values is None else self._weights.add(buffer.values)[0]

        return Call(stage, part.function, [*map(passed, frame.buffers)], tiled)

    def _notes(self) -> Iterator[str]:
        target = self.interface.target
        for stage, _, _, tiled in self.calls:
            if stage in self._forced:
                continue
            place = f"{self.network.file}:{stage.origins[-1].line}"
            if self._forced and tiled:
                yield f"{place} is depthwise, so --tile does not apply to it."
            if not tiled and is_like_a_product(stage):
                yield f"{place} runs on no tile. Those sum plain products, as floats or in up to 32 bits."
            if tiled and isinstance(stage, Tiled) and all(each.tile.isa == GENERIC for each in tiled.kernels):
                why = why_generic(stage.product, target, tiled.kernels[0].tile.op)
                yield f"@{self.network.name} runs {stage.product.name} on the generic tile. {why}"

    def _write_sizing(self) -> None:
        body = self.interface.define(self.module, "_scratch_size")
        layout = ScratchLayout(body, self.network, self.schedule, self.own_scratch)
        body.do(f"ret {body.word} {body.select(layout.fits, layout.size, 0)}")
        self.static_scratch = layout.size if isinstance(layout.size, int) else None

    def _write_dispatch(self) -> None:
        body, interface = self.interface.define(self.module, "_dispatch"), self.interface
        layout = ScratchLayout(body, self.network, self.schedule, self.own_scratch)
        is_part = [body.compare("sge", "%id", 0), body.compare("slt", "%id", "%count")]
        is_stage = body.compare("ult", "%stage", len(self.calls))
        body.finish_unless([layout.fits, is_stage, *is_part], [f"ret i32 {BAD_SIZE}"])
        needs = {"%scratch": layout.offsets, "%own_scratch": self.own_scratch}
        given = [body.value(f"icmp ne ptr {name}, null") for name in needs if needs[name]]
        body.finish_unless(given, [f"ret i32 {NO_SCRATCH}"])
        forced = (call.tiled for call in self.calls if call.tiled and call.stage in self._forced)
        refuse_without_permission(body, [kernel for tiled in forced for kernel in tiled.kernels])

        shared, own = _aligned(body, "%scratch"), _aligned(body, "%own_scratch")
        addresses = {buffer: body.offset(shared, offset) for buffer, offset in layout.offsets.items()}
        tensors = *self.network.buffers, *self.schedule.results
        addresses |= {each: f"%{name}" for each, name in zip(tensors, interface.tensor_names, strict=True)}
        weights = self.module.outside_array(self._weights_name) if self.data else "null"
        cpu = body.value("load i64, ptr %cpu_data") if interface.target.portable else 0
        sizes = body.words(f"%{each.data}" for each in self.network.symbols)
        rest = [*sizes, f"ptr {own}", f"i64 {cpu}", *body.words(["%id", "%count"])]
        for number, call in enumerate(self.calls):
            with body.when(body.compare("eq", "%stage", number)):
                passed = (
                    body.offset(weights, x) if isinstance(x, int) else addresses[x] for x in call.passed
                )
                body.call_outside(call.function, [*(f"ptr {each}" for each in passed), *rest])
        body.do(f"ret i32 {DONE}")

    def _write_whole(self) -> None:
        """Its own scratch memory comes first."""
        body, interface = self.interface.define(self.module, ""), self.interface
        is_null = body.value("icmp eq ptr %scratch, null")
        shared = body.select(is_null, "null", body.offset("%scratch", self.own_scratch), "ptr")
        with body.loop(len(self.calls)) as stage:
            given = {"%scratch": shared, "%own_scratch": "%scratch", "%stage": stage, "%id": 0, "%count": 1}
            passed = [f"{kind} {given.get(x, x)}" for kind, x in map(str.split, interface.in_ir("_dispatch"))]
            status = body.value(ir.call(f"{interface.symbol}_dispatch", passed, "i32"))
            body.finish_if(body.value(f"icmp ne i32 {status}, {DONE}"), [f"ret i32 {status}"])
        body.do(f"ret i32 {DONE}")


def _aligned(body: ir.Body, address: str) -> str:
    negated = body.value(f"sub {body.word} 0, {body.value(f'ptrtoint ptr {address} to {body.word}')}")
    return body.offset(address, body.arithmetic("urem", negated, alignment_for(body.module.target)))
