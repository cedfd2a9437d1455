"""The C functions of a network: they check the sizes, lay out the scratch memory and call the stages."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilewright.aot.graph import indices
from tilewright.aot.graph.function import shape_text
from tilewright.aot.graph.tensors import Buffer, Node
from tilewright.aot.graph.terms import Term, bytes_of
from tilewright.compiler import ir
from tilewright.compiler.data import ALIGNMENT
from tilewright.compiler.linker import Part
from tilewright.library import GENERIC
from tilewright.ops.dense.emitter import BAD_SIZE, DONE, NO_SCRATCH
from tilewright.ops.dense.planning import why_generic
from tilewright.support.errors import InputError

from . import explanation
from . import frame as frames
from .contractions import is_like_a_product
from .convolution_code import ConvolutionCode
from .frame import Frame, size_value
from .interface import MOST_SIZE, NetworkInterface
from .loops import Loops
from .matmul_code import MatmulCode, shared_kernels
from .schedule import schedule
from .stages import Convolution, Matmul, Tiled
from .term_ir import Writer
from .tiled import TiledCode
from .weights import Weights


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
        self._check_static_sizes()
        self._parts: dict[str, Part] = {}
        self._shared = shared_kernels(self.schedule.stages, interface.target, interface.symbol)
        self.calls = [*map(self._call, self.schedule.stages)]
        self.parts = [*self._parts.values(), *dict.fromkeys(each.part for each in self._shared.values())]
        self.data = {self._weights_name: bytes(self._weights)} if self._weights.size else {}
        most = max((call.tiled.scratch for call in self.calls if call.tiled), default=0)
        self.own_scratch = most and most + ALIGNMENT
        self.notes = [*dict.fromkeys(self._notes())]
        self._write_sizing()
        self._write_dispatch()
        self._write_whole()

    def explanation(self) -> Iterator[str]:
        return explanation.lines(self)

    @property
    def _buffers(self) -> list[Buffer]:
        return [*self.network.buffers, *(stage.out for stage in self.schedule.stages)]

    def _check_static_sizes(self) -> None:
        """Beside a size that is 0 or unknown, the others must still have room."""
        lines = {stage.out: stage.origins[0].line for stage in self.schedule.stages}
        bits = self.interface.target.pointer_bits
        for buffer in self._buffers:
            if (
                math.prod(x or 1 for x in buffer.shape if isinstance(x, int)) * bytes_of(buffer.type)
                >> bits - 1
            ):
                shape = shape_text([x if isinstance(x, int) else None for x in buffer.shape])
                place = f"{self.network.file}:{lines.get(buffer, self.network.line)}"
                limit = f"with {bits}-bit pointers, one must take less than 2^{bits - 1} bytes"
                raise InputError(f"{place}: a tensor of {shape}x{buffer.type} is too large; {limit}")

    def _call(self, stage: Node) -> Call:
        frame = Frame(self.interface.target, [stage.out, *stage.inputs], self.network.symbols)
        tiled: TiledCode | None = None
        try:
            if isinstance(stage, Matmul):
                tiled = MatmulCode(frame, stage, self._weights, self._shared.get(stage))
            elif isinstance(stage, Convolution):
                tiled = ConvolutionCode(frame, stage, self._weights)
            elif stage.out.count != 0:
                Loops(frame, stage)
        except InputError as error:
            raise InputError(f"{self.network.file}:{stage.origins[0].line}: {error}") from None
        frame.body.do("ret void")
        text, name = str(frame.module), f"{self.interface.symbol}.stage{len(self._parts)}"
        part = self._parts.setdefault(
            text,
            Part(
                text.replace(frames.NAME, name), name, quick=tiled is not None and stage not in self._shared
            ),
        )

        def passed(buffer: Buffer) -> Buffer | int:
            if tiled and isinstance(stage, Tiled) and buffer is stage.rhs.buffer and tiled.offset is not None:
                return tiled.offset
            return buffer if buffer.values is None else self._weights.add(buffer.values)[0]

        return Call(stage, part.function, [*map(passed, frame.buffers)], tiled)

    def _notes(self) -> Iterator[str]:
        target = self.interface.target
        for stage, _, _, tiled in self.calls:
            if not tiled and is_like_a_product(stage):
                place = f"{self.network.file}:{stage.origins[-1].line}"
                yield f"{place} runs on no tile. Those sum plain products, as floats or in up to 32 bits."
            if tiled and isinstance(stage, Tiled) and all(each.tile.isa == GENERIC for each in tiled.kernels):
                why = why_generic(stage.product, target, tiled.kernels[0].tile.op)
                yield f"@{self.network.name} runs {stage.product.name} on the generic tile. {why}"

    def _export(self, suffix: str, result: str = "i32", attributes: str = "") -> ir.Body:
        head = f"{result} @{self.interface.symbol}{suffix}"
        return self.module.function(head, self.interface.in_ir(suffix), attributes)

    def _layout(self, body: ir.Body, refusal: str) -> tuple[dict[Buffer, ir.Value], ir.Value]:
        """Returns `refusal` for bad sizes. Gives each buffer's offset in scratch memory, and its size."""
        symbols, word = self.network.symbols, body.word
        writer = Writer(body, {each: size_value(body, f"%{each.data}") for each in symbols})
        holding = [body.compare("ule", f"%{each.data}", MOST_SIZE) for each in symbols]
        holding += [writer.value(guard.condition).text for guard in self.network.guards]

        def checked(operation: str, a: ir.Value, b: ir.Value) -> ir.Value:
            if isinstance(a, int) and isinstance(b, int):
                return body.arithmetic(operation, a, b)
            pair = f"{{{word}, i1}}"
            both = body.value(f"call {pair} @llvm.s{operation}.with.overflow({word} {a}, {word} {b})")
            holding.append(body.value(f"xor i1 {body.value(f'extractvalue {pair} {both}, 1')}, true"))
            return body.value(f"extractvalue {pair} {both}, 0")

        @functools.cache
        def size_of(shape: tuple[Term, ...], element: int) -> ir.Value:
            size: ir.Value = element
            for factors, number in (
                item for each in shape for item in (indices.monomials(each) or {(): 0}).items()
            ):
                for factor in factors:
                    wide = writer.value(factor)
                    holding.append(
                        body.value(f"icmp ult {wide}, {1 << int(word[1:]) - 1}") if word != "i64" else "true"
                    )
                    size = checked("mul", size, writer.word(factor))
                size = checked("mul", size, number)
            return size

        sizes = {buffer: size_of(buffer.shape, bytes_of(buffer.type)) for buffer in self._buffers}
        offsets: dict[Buffer, ir.Value] = {}
        end: ir.Value = 0
        for slot in self.schedule.slots:
            offsets |= dict.fromkeys(slot, end)
            largest = functools.reduce(functools.partial(_greater, body), (sizes[each] for each in slot))
            end = _rounded_down(body, checked("add", checked("add", end, largest), ALIGNMENT - 1))
        total = checked("add", end, self.own_scratch + ALIGNMENT * bool(self.schedule.slots))
        if isinstance(total, int) and total >> self.interface.target.pointer_bits - 1:
            self.interface.refuse(
                f"its scratch memory would take {total} bytes, which the target cannot address"
            )
        self.static_scratch = total if isinstance(total, int) else None
        body.finish_if(body.value(f"xor i1 {body.all(holding)}, true"), [f"ret {refusal}"])
        return offsets, total

    def _write_sizing(self) -> None:
        body = self._export("_scratch_size", self.module.word)
        _, total = self._layout(body, f"{body.word} 0")
        body.do(f"ret {body.word} {total}")

    def _write_dispatch(self) -> None:
        # A copy of it in its caller would double the code.
        body, interface = self._export("_dispatch", attributes="noinline"), self.interface
        is_part = body.all(
            [
                body.compare("sge", "%id", 0),
                body.compare("slt", "%id", "%count"),
                body.compare("ult", "%stage", len(self.calls)),
            ]
        )
        body.finish_if(body.value(f"xor i1 {is_part}, true"), [f"ret i32 {BAD_SIZE}"])
        offsets, _ = self._layout(body, f"i32 {BAD_SIZE}")
        for name, is_needed in {"scratch": bool(offsets), "own_scratch": bool(self.own_scratch)}.items():
            if is_needed:
                body.finish_if(body.value(f"icmp eq ptr %{name}, null"), [f"ret i32 {NO_SCRATCH}"])
        shared, own = _aligned(body, "%scratch"), _aligned(body, "%own_scratch")
        addresses = {buffer: body.offset(shared, offset) for buffer, offset in offsets.items()}
        addresses |= zip(
            (*self.network.buffers, *self.schedule.results),
            (f"%{x}" for x in interface.tensor_names),
            strict=True,
        )
        if self.data:
            array = f"[{self._weights.size} x i8], align {ALIGNMENT}"
            self.module.declare(self._weights_name, f"@{self._weights_name} = external constant {array}")
        weights = f"@{self._weights_name}" if self.data else "null"
        cpu = body.value("load i64, ptr %cpu_data") if interface.target.portable else 0
        rest = [
            *body.words(f"%{each.data}" for each in self.network.symbols),
            f"ptr {own}",
            f"i64 {cpu}",
            *body.words(["%id", "%count"]),
        ]
        for number, call in enumerate(self.calls):
            with body.when(body.compare("eq", "%stage", number)):
                passed = [
                    f"ptr {body.offset(weights, x) if isinstance(x, int) else addresses[x]}"
                    for x in call.passed
                ]
                body.call_outside(call.function, passed + rest)
        body.do(f"ret i32 {DONE}")

    def _write_whole(self) -> None:
        """Its own scratch memory comes first."""
        body, interface = self._export(""), self.interface
        shared = body.select(
            body.value("icmp eq ptr %scratch, null"), "null", body.offset("%scratch", self.own_scratch), "ptr"
        )
        with body.loop(len(self.calls)) as stage:
            given: dict[str, Any] = {
                "scratch": shared,
                "own_scratch": "%scratch",
                "stage": stage,
                "id": 0,
                "count": 1,
            }
            typed = (each.split(" %") for each in interface.in_ir("_dispatch"))
            passed = [f"{kind} {given.get(name, f'%{name}')}" for kind, name in typed]
            status = body.value(ir.call(f"{interface.symbol}_dispatch", passed, "i32"))
            body.finish_if(body.value(f"icmp ne i32 {status}, {DONE}"), [f"ret i32 {status}"])
        body.do(f"ret i32 {DONE}")


def _greater(body: ir.Body, a: ir.Value, b: ir.Value) -> ir.Value:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return body.select(body.compare("sgt", a, b), a, b)


def _rounded_down(body: ir.Body, size: ir.Value) -> ir.Value:
    return size & -ALIGNMENT if isinstance(size, int) else body.value(f"and {body.word} {size}, {-ALIGNMENT}")


def _aligned(body: ir.Body, address: str) -> str:
    negated = body.value(f"sub {body.word} 0, {body.value(f'ptrtoint ptr {address} to {body.word}')}")
    return body.offset(address, body.arithmetic("urem", negated, ALIGNMENT))
