"""Writes the elementwise operations after a product as one step, whose function is inlined into the tile."""

from collections.abc import Iterable
from typing import Any

from tilewright.aot.graph.scalars import apply, cast
from tilewright.aot.graph.tensors import buffers_in
from tilewright.aot.graph.terms import INDEX, args_of, bits_of, is_float, type_of, variable
from tilewright.compiler import ir
from tilewright.library import Element, Library
from tilewright.ops.epilogue.forms import Step
from tilewright.ops.planner import Kernel

from .frame import Frame, size_value
from .stages import Tiled, type_of_element
from .term_ir import Value, Writer, kind_of

_FUNCTION = "@epilogue"


def stored_as(type: str, total: Element, library: Library) -> Element | None:
    """What tiles with such sums store, to leave the bits of a value of this type. None if they cannot."""
    if total.name not in library.step_values:
        return None
    if bits_of(type) == total.bits:
        return total
    name = "s8" if type == "i8" else type if is_float(type) and total.kind == "float" else ""
    return library.elements[name] if name in total.to and bits_of(type) < total.bits else None


class Epilogue:
    def __init__(self, stage: Tiled, library: Library) -> None:
        self.stage, (value,), total = stage, stage.starts, stage.product.sum
        self.out = stored_as(stage.out.type, total, library) or total
        wide = type_of_element(total)
        # The step leaves a value of the sums' type, which the tile's own conversion keeps or rounds.
        if self.out == total:
            self._value = apply("bitcast", value, to=wide)
        elif (unrounded := args_of(value, "truncf")) and type_of(unrounded[0]) == wide:
            self._value = unrounded[0]
        else:
            self._value = cast(value, wide)
        self.steps = () if self._value == stage.sums else (Step(_FUNCTION),)

    def members(self, frame: Frame, kernels: Iterable[Kernel]) -> dict[str, ir.Value]:
        """Those of a problem. This defines the function, for the vectors of these kernels."""
        if not self.steps:
            return {}
        body, word = frame.body, frame.body.word
        passed: dict[Any, str] = {each: f"ptr {frame.addresses[each]}" for each in buffers_in(self._value)}
        passed |= {each: f"{word} {frame.sizes[each]}" for each in frame.symbols}
        context = body.slot(f"[{len(passed)} x {word}]")
        size = frame.module.target.pointer_bits // 8
        for number, each in enumerate(passed.values()):
            body.do(f"store {each}, ptr {body.offset(context, number * size)}")

        step = frame.module.function(
            f"internal void {_FUNCTION}", ["ptr %values", f"{word} %count", "ptr %input"], "alwaysinline"
        )
        known: dict[Any, Value] = {}
        start = step.member("tw_step_input", "%input", "context")
        for number, (key, each) in enumerate(passed.items()):
            loaded = step.value(f"load {each.split()[0]}, ptr {step.offset(start, number * size)}")
            known[key] = size_value(step, loaded) if key in frame.sizes else Value(loaded, INDEX)
        for loop, name in zip(self.stage.loops, ("batch", "row", "column"), strict=True):
            known[loop] = size_value(step, step.member("tw_step_input", "%input", name))
        known.pop(0, None)
        widths = sorted({kernel.tile.epilogue_lanes for kernel in kernels})
        for lanes in widths:
            is_it = step.compare("eq", step.member("tw_step_input", "%input", "lanes"), lanes)
            with step.when(is_it if len(widths) > 1 else "true"):
                self._write(step, known, lanes)
        step.do("ret void")
        return {"epilogue.steps": body.struct("tw_step", {"context": context}), "epilogue.step_count": 1}

    def _write(self, step: ir.Body, known: dict[Any, Value], lanes: int) -> None:
        sums, count = self.stage.sums, variable("count", INDEX)
        kind, align = kind_of(sums.type, lanes), f"align {bits_of(sums.type) // 8}"
        given = {
            sums: Value(step.value(f"load {kind}, ptr %values, {align}"), sums.type, lanes),
            count: size_value(step, "%count"),
        }
        writer = Writer(step, known | given, self.stage.loops[2], lanes, count)
        step.do(f"store {writer.spread(writer.value(self._value), lanes)}, ptr %values, {align}")
