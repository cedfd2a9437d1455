"""The form of an epilogue, which is compiled in: its steps, and how their operands lie. It needs no NumPy."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from tilewright.compiler import ir
from tilewright.library import Element, Library
from tilewright.support.errors import InputError
from tilewright.support.names import look_up

# What an operand has one value for, in the order of TW_PER_ALL and the others.
PER = ("all", "column", "row", "element")

T = TypeVar("T")


class Operand(NamedTuple):
    per: str
    element: Element


class Step(NamedTuple):
    """One step of the list."""

    name: str
    operands: tuple[Operand, ...] = ()

    @property
    def is_call(self) -> bool:
        """Its name is then the address of a tw_step_function in the module."""
        return self.name.startswith("@")


# It calls the function that its tw_step has at run time, on a whole tile.
ON_TILE = Step("on a tile")

# The names of the flagged steps, and the list.
Steps = Iterable[str | Step]


def listed(steps: Steps) -> tuple[Step, ...]:
    return tuple(step for step in steps if isinstance(step, Step))


def flagged_types(names: Iterable[str], total: Element, library: Library) -> dict[str, Element]:
    """The type of each flagged step's operand, in the order in which they apply."""
    value, found = total, {}
    for name in filter(set(names).__contains__, library.flagged):
        if library.flagged[name]["real"] and value.real:
            value = library.elements[value.real]
        found[name] = value
    return found


def after_flagged(total: Element, flagged: Mapping[str, Element]) -> Element:
    """The type that the list starts from, given the `flagged_types`."""
    return [total, *flagged.values()][-1]


def step_named(name: str, library: Library) -> str:
    if name in library.flagged:
        raise InputError(f"{name} comes before the list of steps; in the list, use add, multiply or clamp")
    found = look_up("epilogue step", name, library.steps)
    # The library's own string, where the caller's may be of a subclass.
    return next(each for each in library.steps if each == found)


def check_list(count: int, total: Element, library: Library) -> None:
    if total.name not in library.step_values:
        raise InputError(f"{total.name} sums take no list of steps")
    if count > (most := library.constants["TW_MOST_STEPS"]):
        raise InputError(f"an epilogue can list {most} steps, not {count}")


def value_in(name: str, value: Element, has_float_operand: bool, library: Library) -> Element:
    """What a listed step works on and leaves. An integer becomes a float if it or an operand needs that."""
    takes, facts = library.steps[name]["takes"], library.step_values[value.name]
    if takes == "integers" and (has_float_operand or value.kind == "float"):
        given = f"{value.numpy} values" if value.kind == "float" else "a float operand"
        raise InputError(f"the step {name} takes integers, and not {given}")
    if value.kind == "float" or not (has_float_operand or takes == "floats"):
        return value
    if not facts["real"]:
        raise InputError(f"the step {name} needs floats, which {value.name} sums cannot become")
    return library.elements[facts["real"]]


def operand_types(value: Element, library: Library) -> list[Element]:
    """The types of operands that a step on such values loads with no copy."""
    return [library.elements[name] for name in library.step_values[value.name]["operands"]]


def saturated(number: float, element: Element) -> float:
    """The number, brought within the range of `element` if that is an integer type."""
    return number if element.kind == "float" else min(max(number, -element.largest), element.largest - 1)


def default_of(name: str, operand: str, library: Library) -> float | None:
    """An operand's default, if it has one. On integers it is `saturated`, and does not make them floats."""
    text = library.steps[name]["defaults"].get(operand)
    return None if text is None else float(text)


def value_after(steps: Steps, total: Element, library: Library) -> Element:
    """The type that the epilogue ends in."""
    steps = tuple(steps)
    value = after_flagged(total, flagged_types((x for x in steps if isinstance(x, str)), total, library))
    if form := listed(steps):
        check_list(len(form), total, library)
    for name, operands in form:
        value = value_in(name, value, any(each.element.kind == "float" for each in operands), library)
    return value


def rows(steps: Sequence[Step], library: Library) -> list[dict[str, ir.Value]]:
    """The members of each tw_step that its form fixes."""
    found: list[dict[str, ir.Value]] = []
    for step in steps:
        own = "TW_STEP_CALL" if step.is_call else "TW_STEP_ON_TILE" if step == ON_TILE else None
        kind = library.constants[own] if own else library.steps[step.name]["code"]
        found.append(row := {"kind": kind, **({"function": step.name} if step.is_call else {})})
        for number, (per, element) in enumerate(step.operands):
            row |= operand_members(number, {"per": PER.index(per) + 1, "type": element.code})
    return found


def operand_members(number: int, members: Mapping[str, T]) -> dict[str, T]:
    """Those of a tw_operand, as members of its tw_step."""
    return {f"operands.{number}.{name}": value for name, value in members.items()}


def flags(steps: Steps, out: Element, library: Library) -> int:
    """The `flags` of an entry point, for these steps and this type of output."""
    bits = {
        library.constants["TW_STEPS"] if isinstance(x, Step) else library.flagged[x]["flag"] for x in steps
    }
    return int(sum(bits)) | out.code << library.output_shift


def kernel_flags(module: ir.Module, steps: Steps, out: Element) -> int:
    """The `flags` of a kernel in `module`. They number the list's form, which this adds to the module."""
    steps, library, known = tuple(steps), module.library, module.known_steps
    if (form := listed(steps)) and form not in known:
        # A module that only plans has no code for them.
        for name in (step.name[1:] for step in form if step.is_call):
            if not module.defines(name):
                module.address(name)
        address = module.constant("tw_step", *rows(form, library))
        known[form] = module.constant("tw_epilogue", {"steps": address, "step_count": len(form)})
    return flags(steps, out, library) | (list(known).index(form) + 1 if form else 0)
