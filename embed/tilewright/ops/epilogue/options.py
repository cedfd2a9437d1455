"""Checks `acc` and the options that follow a product, and converts them to the kernels' types."""

import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tilewright.library import Element, Library, library_for
from tilewright.machine.target import Target
from tilewright.runtime import arrays
from tilewright.runtime.dtypes import dtype_of, is_real
from tilewright.runtime.native import Array

from . import forms, records
from .records import Asked, EpilogueTypes, Listed, Typed

# The steps that `clamp` stands for.
_BOUNDS = ("low", "high")
# The option that holds the list.
LIST = "epilogue"


def _converted(name: str, array: Array, element: Element, *, may_round: bool = True) -> Array:
    """`array` in the element's type. Integers must fit, and a float is never cut down to one."""
    dtype = dtype_of(element)
    if array.dtype == dtype:
        return array if array.flags.aligned else array.copy()
    integers = array.dtype.kind in "biu"
    if not integers and (element.kind != "float" or not is_real(array.dtype)):
        raise TypeError(f"{name} is {array.dtype}, which cannot be used as {dtype}")
    if element.kind == "float" and (may_round or np.can_cast(array.dtype, dtype)):
        return array.astype(dtype)
    with np.errstate(over="ignore"):
        result = array.astype(dtype)
    if not np.array_equal(result, array, equal_nan=not integers):
        advice = "; convert it, or ask for a float64 result" if dtype == np.float32 else ""
        raise ValueError(f"{name} has values that {dtype} cannot hold{advice}")
    return result


def _check_broadcast(name: str, array: Array, shape: tuple[int, ...]) -> None:
    try:
        np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(f"{name} has shape {array.shape}, which does not broadcast to {shape}") from None


def addend(acc: Any, total: Element, shape: tuple[int, ...]) -> Array:
    # Python's own numbers have no width, as in NumPy.
    may_round = type(acc) in (int, float, list, tuple)
    array = _converted("acc", arrays.as_array("acc", acc), total, may_round=may_round)
    _check_broadcast("acc", array, shape)
    return array


def _per_column(name: str, array: Array, columns: int, element: Element) -> Array:
    if array.size != 1 and (array.size, *array.shape[-1:]) != (columns, columns):
        raise ValueError(f"{name} has shape {array.shape}; it needs one value for each of {columns} columns")
    return _converted(name, array, element).reshape(-1)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or (hasattr(value, "__array__") and not isinstance(value, np.generic))


def _number(name: str, value: Any) -> float:
    if _is_array(value):
        array = arrays.as_array(name, value)
        if array.size != 1:
            raise TypeError(f"{name} must be a number, not an array of shape {array.shape}")
        value = array.flat[0]
    is_numpy = isinstance(value, np.generic) and is_real(value.dtype)
    if not (is_numpy or isinstance(value, numbers.Real)) or value != value:
        raise TypeError(f"{name} must be a number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def _bounds(clamp: Any) -> dict[str, float]:
    if _is_array(clamp) and (array := arrays.as_array("clamp", clamp)).ndim:
        clamp = tuple(array)
    if not isinstance(clamp, tuple | list) or len(clamp) != len(_BOUNDS):
        raise TypeError(f"clamp must be a pair (low, high), not {clamp!r}")
    given = zip(_BOUNDS, clamp, strict=True)
    bounds = {name: _number("a bound of clamp", bound) for name, bound in given if bound is not None}
    if bounds.get("low", -math.inf) > bounds.get("high", math.inf):
        raise ValueError(f"clamp is {tuple(clamp)}, whose low bound is above its high one")
    return bounds


def _constant(name: str, number: float, element: Element) -> Any:
    if element.kind == "float":
        with np.errstate(over="ignore"):
            return dtype_of(element).type(number)
    within = forms.saturated(number, element)
    if name in _BOUNDS and within != int(within):
        raise ValueError(f"clamp has the bound {number}, but the sums are integers")
    if name not in _BOUNDS and number != int(within):
        raise ValueError(f"{name} is {number:.17g}, which {element.numpy} sums cannot hold")
    return int(within)


def _listed_operand(name: str, value: Any) -> Array | float | None:
    if value is None or isinstance(value, int | float):
        return value
    array = arrays.as_array(name, value)
    # A NumPy infinity may stand for a default too.
    return float(value) if isinstance(value, np.floating) and np.isinf(value) else array


def _listed(epilogue: Any, library: Library) -> list[tuple[Any, ...]]:
    """Each step's name and its operands: arrays, numbers, or None for a default."""
    if not isinstance(epilogue, tuple | list):
        raise TypeError(f'epilogue must be a list of steps, such as ["relu"], not {epilogue!r:.60}')
    found = []
    for step in epilogue:
        name, *given = step if isinstance(step, tuple | list) and step else (step,)
        if not isinstance(name, str):
            shown = f"a {type(name).__name__}"
            raise TypeError(f'a step starts with its name, not {shown}; write epilogue=["relu", ("add", x)]')
        name = forms.step_named(name, library)
        names = records.wanted_operands(name, len(given), library)
        labels = (f"the {each} of the step {name}" for each in names)
        found.append((name, *map(_listed_operand, labels, given)))
    return found


def by_name(bias: Any, scale: Any, zero_point: Any, clamp: Any, epilogue: Any = None) -> dict[str, Any]:
    """What these options ask for: an array for a step that is per column, else a number, and the list."""
    per_column = {"bias": bias, "scale": scale}
    steps: dict[str, Any] = {
        name: arrays.as_array(name, x) for name, x in per_column.items() if x is not None
    }
    if zero_point is not None:
        steps["zero_point"] = _number("zero_point", zero_point)
    if clamp is not None:
        steps |= _bounds(clamp)
    if epilogue is not None and (listed := _listed(epilogue, library_for(Target.host()))):
        steps[LIST] = listed
    return steps


def _kind(value: Array | float | None) -> records.Kind:
    if isinstance(value, np.ndarray):
        return np.dtype(value.dtype)
    if isinstance(value, float):
        return value if math.isinf(value) else float
    return None if value is None else int


def asked(steps: Mapping[str, Any]) -> Asked:
    """Of the steps of `by_name`."""
    listed = (Listed(name, tuple(map(_kind, given))) for name, *given in steps.get(LIST, ()))
    return (*(name for name in steps if name != LIST), *listed)


def as_options(steps: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `by_name`, in the order of its parameters."""
    options = {name: steps.get(name) for name in ("bias", "scale", "zero_point")}
    return options | {"clamp": tuple(map(steps.get, _BOUNDS)), LIST: steps.get(LIST)}


def _typed_operands(step: Typed, given: tuple[Any, ...], shape: tuple[int, ...]) -> Iterator[Any]:
    facts = library_for(Target.host()).steps[step.name]
    for operand, element, value in zip(facts["operands"], step.given, given, strict=False):
        name = f"the {operand} of the step {step.name}"
        if element is None:
            yield None
        elif isinstance(value, np.ndarray):
            _check_broadcast(name, value, shape)
            yield _converted(name, value, element)
        else:
            yield _constant(name, value if isinstance(value, float) else _number(name, value), element)


def operands(
    steps: Mapping[str, Any], types: EpilogueTypes, shape: tuple[int, ...], columns: int
) -> dict[str, Any]:
    """The steps of `by_name`, each in its type, for a result of this shape."""
    found = {
        name: _constant(name, steps[name], element)
        if isinstance(steps[name], float)
        else _per_column(name, steps[name], columns, element)
        for name, element in types.flagged.items()
    }
    if types.listed:
        pairs = zip(types.listed, steps[LIST], strict=True)
        found[LIST] = [(step.name, *_typed_operands(step, given[1:], shape)) for step, given in pairs]
    return found
