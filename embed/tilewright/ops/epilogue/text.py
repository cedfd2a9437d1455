"""An epilogue as a command line writes it: `bias,gelu,multiply:element,clamp:0:6`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tilewright.library import Element, Library
from tilewright.support.errors import InputError
from tilewright.support.names import look_up

from . import forms
from .forms import Operand, Step

_NUMBER = re.compile(r"[+-]?(inf|(\d+\.?\d*|\.\d+)(e[+-]?\d+)?)", re.ASCII | re.IGNORECASE)
_INTEGER = re.compile(r"[+-]?\d+", re.ASCII)


class Written(NamedTuple):
    """An operand: an array, or else a number."""

    name: str
    per: str = "all"
    # None for the type of the values that the step works on.
    element: Element | None = None
    number: float | None = None
    is_float: bool = False
    is_default: bool = False


class Parsed(NamedTuple):
    flagged: tuple[str, ...] = ()
    listed: tuple[tuple[str, tuple[Written, ...]], ...] = ()

    def on(self, total: Element, library: Library) -> tuple[str | Step, ...]:
        """Its form, after sums of this type."""
        flagged = forms.flagged_types(self.flagged, total, library)
        value = forms.after_flagged(total, flagged)
        steps: list[str | Step] = [*flagged]
        if self.listed:
            forms.check_list(len(self.listed), total, library)
        for name, operands in self.listed:
            value = forms.value_in(name, value, any(each.is_float for each in operands), library)
            steps.append(Step(name, tuple(_typed(name, each, value, library) for each in operands)))
        return tuple(steps)


def _typed(step: str, operand: Written, value: Element, library: Library) -> Operand:
    known = {each.name: each for each in forms.operand_types(value, library)}
    name = look_up("type", (operand.element or value).name, known, f" for an operand on {value.name} values")
    number = 0 if operand.is_default else operand.number or 0
    if number != forms.saturated(number, value):
        raise InputError(f"the {operand.name} of the step {step} is beyond the range of {value.name}")
    return Operand(operand.per, known[name])


def _operand(step: str, name: str, text: str, library: Library) -> Written:
    default = forms.default_of(step, name, library)
    if not text and default is None:
        raise InputError(f"the step {step} needs its {name}: add :NUMBER, or one of :{', :'.join(forms.PER)}")
    if not text or (
        text.lower().lstrip("+-") == "inf" and _NUMBER.fullmatch(text) and float(text) == default
    ):
        return Written(name, number=default, is_default=True)
    if _NUMBER.fullmatch(text):
        return Written(name, number=float(text), is_float=not _INTEGER.fullmatch(text))
    per, dot, kind = text.partition(".")
    element = library.elements[look_up("type", kind, library.elements)] if dot else None
    per = look_up("kind of operand", per, forms.PER, f" for the step {step}")
    return Written(name, per, element, is_float=bool(element and element.kind == "float"))


def words(options: Iterable[str]) -> tuple[str, ...]:
    return tuple(" ".join(options).replace(",", " ").split())


def parse(steps: Iterable[str], library: Library) -> Parsed:
    """From its `words`."""
    flagged, listed = list[str](), list[tuple[str, tuple[Written, ...]]]()
    for word in steps:
        spelt, *given = word.split(":")
        name = look_up("epilogue step", spelt, [*library.flagged, *library.steps])
        if name in library.flagged and given:
            raise InputError(f"{name} takes no colon; for such an operand, use add, multiply or clamp")
        if name in library.flagged and not listed:
            flagged.append(name)
            continue
        names = library.steps[forms.step_named(name, library)]["operands"]
        if len(given) > len(names):
            raise InputError(
                f"the step {name} takes {', '.join(names) or 'no operand'}, and not {word[:60]!r}"
            )
        given += [""] * (len(names) - len(given))
        listed.append(
            (name, tuple(_operand(name, *pair, library) for pair in zip(names, given, strict=True)))
        )
    return Parsed(tuple(flagged), tuple(listed))
