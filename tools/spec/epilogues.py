"""The steps that the epilogue.yaml files define."""

import itertools
import math
from collections.abc import Sequence

from .documents import Document
from .model import MOST_OPERANDS, FlaggedStep, Step

# C's name for a caller's own function, and the vector in a snippet.
_RESERVED_STEP, _RESERVED_OPERAND = "call", "x"
# The tree can gain steps without moving these.
_FIRST_USER_CODE = 1000


def flagged(tables: Sequence[Document]) -> tuple[FlaggedStep, ...]:
    """Those of the first table, which is the tree's."""
    for table in tables[1:]:
        if "flagged" in table.value:
            raise table.error(["flagged"], "the flags are fixed; put new steps under `steps`")
    return tuple(FlaggedStep(name, **facts) for name, facts in tables[0].value["flagged"].items())


def _step(table: Document, key: str, code: int) -> Step:
    facts = table.value["steps"][key]
    operands = tuple(facts.get("operands", ()))
    if len(operands) > MOST_OPERANDS:
        raise table.error(("steps", key, "operands"), f"give at most {MOST_OPERANDS}, or make two steps")
    if _RESERVED_OPERAND in operands:
        raise table.error(("steps", key, "operands"), "x is the step's input; choose another name")
    takes, defaults = facts.get("takes", "floats"), dict[str, float]()
    for name, text in facts.get("defaults", {}).items():
        table.choose(keys := ("steps", key, "defaults", name), name.lower(), operands, "one of its operands")
        defaults[name.lower()] = value = float(text)
        if takes != "floats" and math.isfinite(value) and not (value.is_integer() and abs(value) < 1 << 31):
            raise table.error(keys, f"the step takes integers, and {text} is no int32; use one that is")
    return Step(key.lower(), code, facts["apply"], operands, takes, defaults)


def steps(tables: Sequence[Document]) -> tuple[Step, ...]:
    """A user's step replaces the tree's of the same name, so a folder stays valid when the tree gains one."""
    found: dict[str, Step] = {}
    taken = dict.fromkeys([*tables[0].value["flagged"], _RESERVED_STEP], "the library")
    own_codes, user_codes = itertools.count(1), itertools.count(_FIRST_USER_CODE)
    for table in tables:
        codes = own_codes if table is tables[0] else user_codes
        for key in table.value["steps"]:
            if (name := key.lower()) in taken:
                raise table.error(("steps", key), f"{taken[name]} has this name too; choose another")
            if table is not tables[0]:
                taken[name] = table.place("steps", key)
            found[name] = _step(table, key, found[name].code if name in found else next(codes))
    return tuple(found.values())
