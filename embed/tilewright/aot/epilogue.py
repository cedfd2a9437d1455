"""The epilogue of a compiled function: its parameters, and the tw_epilogue that they make."""

import collections
import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tilewright.compiler.ir import Body, Value, real
from tilewright.library import Element, Library
from tilewright.ops.epilogue import forms, text

# The axes of an operand, where the result has them.
_AXES = {"all": "", "column": "N", "row": "BM", "element": "BMN"}


class Input(NamedTuple):
    """An operand: a parameter, or a number that is compiled in."""

    name: str
    element: Element
    axes: str
    number: float | None = None

    @property
    def is_matrix(self) -> bool:
        return "MN" in self.axes


class Epilogue:
    def __init__(self, words: Sequence[str], total: Element, library: Library) -> None:
        parsed = text.parse(words, library)
        self.steps = parsed.on(total, library)
        # The type that it ends in.
        self.value = forms.value_after(self.steps, total, library)
        self._flagged = [
            Input(name, element, _AXES[library.flagged[name]["per"]])
            for name, element in forms.flagged_types(parsed.flagged, total, library).items()
        ]
        self._listed: list[tuple[str, list[Input]]] = []
        seen = collections.Counter[str]()
        for (name, written), (_, operands) in zip(parsed.listed, forms.listed(self.steps), strict=True):
            seen[name] += 1
            prefix = f"{name}{seen[name] if seen[name] > 1 else ''}"
            pairs = zip(written, operands, strict=True)
            inputs = [
                Input(f"{prefix}_{x.name}", form.element, _AXES[form.per], x.number) for x, form in pairs
            ]
            self._listed.append((name, inputs))

    @property
    def parameters(self) -> list[Input]:
        return [*self._flagged, *(x for _, inputs in self._listed for x in inputs if x.number is None)]

    def in_words(self) -> Iterator[str]:
        yield from (each.name for each in self._flagged)
        for name, inputs in self._listed:
            shown = ", ".join(each.name if each.number is None else f"{each.number:.10g}" for each in inputs)
            yield f"{name}({shown})" if inputs else name

    def members(
        self, body: Body, size: Callable[[str], Value], pitch: Callable[[Input], Value]
    ) -> dict[str, Value]:
        """Those of a tw_problem. `pitch` gives the elements from row to row of a matrix."""
        found: dict[str, Value] = {f"epilogue.{each.name}": f"%{each.name}" for each in self._flagged}
        rows: list[dict[str, Value]] = []
        for _, inputs in self._listed:
            rows.append({})
            for place, each in enumerate(inputs):
                stride = pitch(each) if each.is_matrix else 1
                members: dict[str, Value] = {
                    "data": f"%{each.name}"
                    if each.number is None
                    else _constant(body, each.number, each.element),
                    "row_stride": stride,
                    "batch_stride": body.product(size("M"), stride) if "B" in each.axes else 0,
                }
                rows[-1] |= forms.operand_members(place, members)
        if rows:
            found |= {"epilogue.steps": body.struct("tw_step", *rows), "epilogue.step_count": len(rows)}
        return found


def _constant(body: Body, number: float, element: Element) -> str:
    if element.kind != "float":
        return body.module.array(f"i{element.bits}", [int(forms.saturated(number, element))])
    rounded = ctypes.c_float(number).value if element.c == "float" else number
    return body.module.array(element.c, [real(rounded)])
