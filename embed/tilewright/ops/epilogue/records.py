"""The types in a call's epilogue, and what embed/native/epilogue.c needs to know of them."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tilewright.library import Element, Library
from tilewright.runtime import dtypes
from tilewright.runtime.dtypes import dtype_of

from . import forms
from .forms import Operand, Step

# Of an operand: an array's dtype, or for a number `int` or `float`.
Kind = np.dtype[Any] | type


class Listed(NamedTuple):
    name: str
    kinds: tuple[Kind, ...]


# The names of the flagged steps, and the list.
Asked = tuple[str | Listed, ...]


class Typed(NamedTuple):
    """A listed step. It may lack its last operands."""

    name: str
    value: Element
    operands: tuple[Element, ...]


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
    if isinstance(kind, type):
        return kind is float
    if not np.can_cast(kind, np.float64, "same_kind"):
        raise TypeError(f"an operand of the step {name} is {kind}, and must hold real numbers")
    return kind.kind not in "biu"


def wanted_operands(name: str, count: int, library: Library) -> list[str]:
    """The names of a step's operands. Any past the first `count` must have defaults."""
    names: list[str] = library.steps[name]["operands"]
    if count > len(names) or not all(each in library.steps[name]["defaults"] for each in names[count:]):
        whole = f"({', '.join([repr(name), *names])})" if names else repr(name)
        raise TypeError(f"the step {name} was given {count} operands; write {whole}")
    return names


def _typed(steps: Asked, value: Element, library: Library) -> Iterator[Typed]:
    for given, kinds in (step for step in steps if isinstance(step, Listed)):
        name = forms.step_named(given, library)
        wanted_operands(name, len(kinds), library)
        value = forms.value_in(name, value, True in [_is_float(name, kind) for kind in kinds], library)
        loadable = {each.numpy: each for each in forms.operand_types(value, library)}
        yield Typed(name, value, tuple(loadable.get(getattr(kind, "name", ""), value) for kind in kinds))


def types_of(steps: Asked, total: Element, out: np.dtype[Any] | None, library: Library) -> EpilogueTypes:
    """With no `out`, the result has the type that a list ends in, or else that of the sums."""
    flagged = forms.flagged_types((step for step in steps if isinstance(step, str)), total, library)
    *_, value = total, *flagged.values()
    if count := len(steps) - len(flagged):
        forms.check_list(count, total, library)
    if listed := tuple(_typed(steps, value, library)):
        value = listed[-1].value
    dtype = dtype_of(value if listed else total) if out is None else out
    return EpilogueTypes(total, flagged, listed, value, dtypes.output_for(dtype, value, library))


def members(types: EpilogueTypes, library: Library) -> dict[str, object]:
    """Those of a record that has an `epilogue_record epilogue`."""
    bits = {name: 1 << place for place, name in enumerate(library.structs["tw_epilogue"])}
    *_, value = types.total, *types.flagged.values()
    own = {
        "sum_dtype": dtype_of(types.total),
        "value_dtype": dtype_of(value),
        "column_steps": sum(bits[name] for name in types.flagged if library.flagged[name]["per"] == "column"),
        "sum_steps": sum(bits[name] for name, element in types.flagged.items() if element == types.total),
        "operand_dtypes": tuple(dtype_of(each) for step in types.listed for each in step.operands),
        "lacks_operands": any(len(x.operands) < len(library.steps[x.name]["operands"]) for x in types.listed),
    }
    return {f"epilogue.{name}": member for name, member in own.items()}


def steps(types: EpilogueTypes, bound: bytes | None) -> tuple[str | Step, ...]:
    """What is compiled in, given the key from tw_bind_epilogue."""
    per = (forms.PER[code - 1] for code in bound or b"")
    listed = (Step(x.name, tuple([Operand(next(per), each) for each in x.operands])) for x in types.listed)
    return (*types.flagged, *listed)
