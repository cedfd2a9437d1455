"""What `tilewright explain` needs of quantised products."""

from collections.abc import Iterator

from tilewright.library import Library, library_for
from tilewright.machine.cores import Core
from tilewright.machine.target import Target
from tilewright.ops import tuning
from tilewright.ops.planner import Planner
from tilewright.support.names import look_up

from .formats import Format, formats, look_up_format
from .planning import QuantizedPlanner


def named(types: str, library: Library) -> tuple[Format, str] | None:
    """The format and the activations of `s8:Q4_K`, or of a product's name, which means its first format."""
    activations, colon, name = types.partition(":")
    if colon:
        format = look_up_format(name.strip(), library)
        return format, look_up("type of activations", activations.strip(), format.products)
    every = ((each, *pair) for each in formats(library).values() for pair in each.products.items())
    return next(((each, lhs) for each, lhs, product in every if product.name == types), None)


def planners(types: str, target: Target, core: Core | None) -> Iterator[Planner]:
    if found := named(types, library_for(target)):
        yield from map(tuning.tuned, QuantizedPlanner.of(*found, target, core=core).levels())
