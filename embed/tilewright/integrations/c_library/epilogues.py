"""The library's epilogues: the tables that src/epilogue.c reads, and the second pass."""

import re
from collections.abc import Iterable

from tilewright.compiler import ir
from tilewright.library import Element, Tile, library_for
from tilewright.machine.target import Target
from tilewright.ops.epilogue import forms
from tilewright.ops.epilogue.forms import Step

from .compiling import Unit
from .initialisers import array, macros
from .machines import Machines
from .selection import Selection


def fused_lists(selection: Selection, target: Target) -> list[tuple[Step, ...]]:
    """The lists of steps that variants have compiled in. Tables and calls know each by its place, from 1."""
    library = library_for(target)
    fitting = (fusion.on(product, library) for fusion in selection.fusions for product in selection.products)
    return list(dict.fromkeys(filter(None, (forms.listed(each.steps) for each in fitting if each))))


def second_pass(name: str, tile: Tile, total: Element, target: Target) -> Unit:
    """A finish_function, which applies to stored sums an epilogue that no variant has compiled in.

    It tests its flags for each vector, so it takes vectors up to twice as long as the tile's.
    """
    module = ir.Module(target)
    symbols = {f"tw_epilogue_{total.name}x{lanes}": lanes for lanes in range(1, 2 * tile.atom[1] + 1)}
    *_, symbol = filter(module.library.piece_of.__contains__, symbols)
    module.specialise(name, "tw_finish_sums", module.address(symbol), symbols[symbol], total.size)
    return Unit(str(module), target)


def _designated(row: dict[str, ir.Value]) -> dict[str, ir.Value]:
    return {re.sub(r"\.(\d+)", r"[\1]", name): value for name, value in row.items()}


class Epilogues:
    """The checks of a caller's epilogue, as building.py's `Operation`."""

    sources: Iterable[str] = ()

    def __init__(self, machines: Machines, selection: Selection) -> None:
        module = ir.Module(machines.target)
        module.specialise("tw_code_check_steps", "tw_check_list")
        self.units = [Unit(str(module), module.target)]
        library, lists = module.library, fused_lists(selection, machines.target)
        flagged = library.flagged
        in_order = (flagged[name]["flag"] for name in library.structs["tw_epilogue"] if name in flagged)
        takes_lists = " || ".join(f"sum == TW_{name.upper()}" for name in library.step_values)
        text = [
            "__typeof__(tw_check_steps) tw_code_check_steps;\n",
            f"#define TAKES_LISTS(sum) ({takes_lists})\n",
            array("const uint32_t step_flags", in_order, terminated=False),
            macros(
                FLAGGED_STEPS=sum(step["flag"] for step in flagged.values()),
                REAL_STEPS=sum(step["flag"] for step in flagged.values() if step["real"]),
                COLUMN_STEPS=sum(step["flag"] for step in flagged.values() if step["per"] == "column"),
            ),
            *(
                array(f"const tw_step list{number}", map(_designated, forms.rows(steps, library)))
                for number, steps in enumerate(lists)
            ),
            array(
                "const fused_list fused_lists", [(f"list{n}", len(steps)) for n, steps in enumerate(lists)]
            ),
        ]
        self.tables = {"epilogue_tables.h": "".join(text)}
