"""The types in a call's epilogue, and what embed/native/epilogue.c needs to know of them."""

import ctypes
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.library import Element, Library, library_for
from tilewright.machine.target import Target
from tilewright.runtime import dtypes
from tilewright.runtime.dtypes import dtype_of, is_real

from . import forms
from .forms import Operand, Step

# Of an operand: an array's dtype, `int` or `float` for a finite number, or else the infinity or None itself.
Kind = np.dtype[Any] | type | float | None


class Listed(NamedTuple):
    name: str
    kinds: tuple[Kind, ...]


# The names of the flagged steps, and the list.
Asked = tuple[str | Listed, ...]


class Typed(NamedTuple):
    """A listed step."""

    name: str
    value: Element
    # The types of the operands that were given, but None for one that takes its default.
    given: tuple[Element | None, ...]


class EpilogueTypes(NamedTuple):
    total: Element
    # The type of each flagged step's operand, for those that apply.
    flagged: dict[str, Element]
    listed: tuple[Typed, ...]
    # What the epilogue ends in, and what that is stored as.
    value: Element
    out: Element


def asked(key: int | tuple[Any, ...], library: Library) -> Asked:
    """From the key of tw_list_epilogue: a bit for each flagged step, then each name and its operands."""
    bits, *parts = key if isinstance(key, tuple) else (key,)
    flagged = (name for place, name in enumerate(library.structs["tw_epilogue"]) if bits >> place & 1)
    starts = [place for place, part in enumerate(parts) if isinstance(part, str)]
    spans = itertools.pairwise([*starts, len(parts)])
    return (*flagged, *(Listed(parts[start], tuple(parts[start + 1 : end])) for start, end in spans))


def _is_float(name: str, kind: Kind) -> bool:
    if not isinstance(kind, np.dtype):
        return kind is not int
    if not is_real(kind):
        raise TypeError(f"an operand of the step {name} is {kind}, and must hold real numbers")
    return kind.kind not in "biu"


def _is_default(name: str, operand: str, kind: Kind, library: Library) -> bool:
    default = forms.default_of(name, operand, library)
    if kind is None and default is None:
        raise TypeError(f"the {operand} of the step {name} is None")
    return kind is None or (isinstance(kind, float | np.floating) and kind == default)


def wanted_operands(name: str, count: int, library: Library) -> list[str]:
    """The names of a step's operands. Any past the first `count` must have defaults."""
    names: list[str] = library.steps[name]["operands"]
    if count > len(names) or not all(each in library.steps[name]["defaults"] for each in names[count:]):
        whole = f"({', '.join([repr(name), *names])})" if names else repr(name)
        raise TypeError(f"the step {name} was given {count} operands; write epilogue=[{whole}]")
    return names


def _typed(steps: Asked, value: Element, library: Library) -> Iterator[Typed]:
    for given, kinds in (step for step in steps if isinstance(step, Listed)):
        name = forms.step_named(given, library)
        pairs = zip(wanted_operands(name, len(kinds), library), kinds, strict=False)
        own = [None if _is_default(name, operand, kind, library) else kind for operand, kind in pairs]
        floats = [_is_float(name, kind) for kind in own if kind is not None]
        value = forms.value_in(name, value, any(floats), library)
        loadable = {each.numpy: each for each in forms.operand_types(value, library)}
        types = (None if kind is None else loadable.get(getattr(kind, "name", ""), value) for kind in own)
        yield Typed(name, value, tuple(types))


def types_of(steps: Asked, total: Element, out: np.dtype[Any] | None, library: Library) -> EpilogueTypes:
    """With no `out`, the result has the type that a list ends in, or else that of the sums."""
    flagged = forms.flagged_types((step for step in steps if isinstance(step, str)), total, library)
    value = forms.after_flagged(total, flagged)
    if count := len(steps) - len(flagged):
        forms.check_list(count, total, library)
    if listed := tuple(_typed(steps, value, library)):
        value = listed[-1].value
    dtype = dtype_of(value if listed else total) if out is None else out
    return EpilogueTypes(total, flagged, listed, value, dtypes.output_for(dtype, value, library))


def _defaults(listed: Sequence[Typed], library: Library) -> "ctypes.Array[ctypes.c_ssize_t]":
    """A tw_step for each, whose operands point to their defaults."""
    words, constants = list[int](), []
    for name, value, _ in listed:
        row = dict.fromkeys(library.structs["tw_step"], 0)
        for place, operand in enumerate(library.steps[name]["operands"]):
            default = forms.default_of(name, operand, library) or 0
            with np.errstate(over="ignore"):
                constants.append(np.array(forms.saturated(default, value), dtype_of(value)))
            row |= forms.operand_members(place, {"data": constants[-1].ctypes.data})
        words += row.values()
    steps: ctypes.Array[ctypes.c_ssize_t] = (ctypes.c_ssize_t * len(words))(*words)
    vars(steps)["constants"] = constants
    return steps


def members(types: EpilogueTypes, library: Library) -> dict[str, object]:
    """The members of the `epilogue_record` within an operation's record."""
    bits = {name: 1 << place for place, name in enumerate(library.structs["tw_epilogue"])}
    value = forms.after_flagged(types.total, types.flagged)
    own = {
        "sum_dtype": dtype_of(types.total),
        "value_dtype": dtype_of(value),
        "column_steps": sum(bits[name] for name in types.flagged if library.flagged[name]["per"] == "column"),
        "sum_steps": sum(bits[name] for name, element in types.flagged.items() if element == types.total),
        "operand_dtypes": tuple(each and dtype_of(each) for step in types.listed for each in step.given),
        "defaults": _defaults(types.listed, library),
    }
    return {f"epilogue.{name}": member for name, member in own.items()}


def steps(types: EpilogueTypes, bound: bytes | None) -> tuple[str | Step, ...]:
    """What is compiled in, given the key from tw_bind_epilogue."""
    per, library = (forms.PER[code - 1] for code in bound or b""), library_for(Target.host())
    found: list[str | Step] = [*types.flagged]
    for name, value, given in types.listed:
        operands = [Operand(next(per), each or value) for each in given]
        operands += [Operand("all", value)] * (len(library.steps[name]["operands"]) - len(given))
        found.append(Step(name, tuple(operands)))
    return tuple(found)
