"""What `tilewright explain` needs of dense products."""

import itertools
from collections.abc import Iterator

from tilewright.library import library_for
from tilewright.machine.cores import Core
from tilewright.machine.target import Target
from tilewright.ops import tuning
from tilewright.ops.planner import Planner

from . import products
from .planning import DensePlanner


def planners(types: str, target: Target, core: Core | None) -> Iterator[Planner]:
    """One for each CPU that `target` selects among, unless `types` are not those of a dense product."""
    library = library_for(target)
    spellings = {"".join(names): names for names in itertools.product(library.elements, repeat=3)}
    is_owned = any(types in each.get("products", ()) for each in library.operations.values())
    if types in spellings and not is_owned:
        lhs, rhs, out = spellings[types]
        product = products.matmul_product(lhs, rhs, out, target)
        for level in products.targets_of(product, target):
            yield tuning.tuned(DensePlanner.of(product, level, library.elements[out], core))
