"""Which dense kernels and variants a library needs. The planner is asked, so nothing here lists any."""

import ctypes
import functools
import itertools
import operator
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from tilewright.compiler import permission
from tilewright.library import Element, Library, Product, Tile
from tilewright.ops import native_matmul
from tilewright.ops.dense.cases import BLAS_PRODUCTS
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.dense.products import targets_of
from tilewright.ops.epilogue import forms
from tilewright.ops.epilogue.forms import Step
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.planner import Kernel
from tilewright.runtime import native
from tilewright.runtime.native import Struct

from .machines import Machines

_LARGE = 4096
# The sample of products: any of these sizes, with squares, layouts and batches as programs have them.
_SAMPLES = 2000
_SMALL_SIZES = (1, 1, 2, 3, 4, 5, 8, 12, 16, 24, 32, 48, 64)
_SIZES = (*_SMALL_SIZES, 99, 128, 256, 384, 512, 768, 1000, 1024, 2048, 4096, 16384)
_LHS = (*[Layout.ROWS] * 5, Layout.COLUMNS)
_RHS = (Layout.ROWS, Layout.ROWS, Layout.COLUMNS, Layout.PANELS)
_BATCHES = (1, 1, 1, 1000)
_IS_SQUARE = (True, False, False)
_TOKENS = (1, 1, 1, 2, 3, 4, 6, 8, 16, 32, 64, 128, 512)
_WIDTHS = (128, 576, 1536, 2048, 4096, 14336)
# Most programs multiply the types of BLAS.
_BLAS_WEIGHT = 4
# A second pass can stand in for an epilogue, so a variant with one counts this many times less.
_EPILOGUE_DISCOUNT = 16
# Two variants that differ only in prefetching within the K loop can run each other's plans, so the rarer
# counts this many times less.
_TWIN_DISCOUNT = 8
# Tiles whose vectors run along K compile quickly, and others take several times as long on their products.
_DOT_WEIGHT = 4
# With no variant, a streaming kernel loses several times as much as the tiles of large products.
_STREAMING_WEIGHT = 4

Request = tuple[Sizes, Layout, Layout]
Sample = Callable[[], Counter[Request]]


class Fused(NamedTuple):
    """An epilogue that is compiled into the variants of one product."""

    out: Element
    steps: tuple[str | Step, ...] = ()


class Variant(NamedTuple):
    """All products that the tile serves share it."""

    tile: Tile
    bits: int
    out: Element
    steps: tuple[str | Step, ...]


@functools.cache
def layer_sample() -> Counter[Request]:
    """Some tokens times the packed weights of a language model."""
    sizes = itertools.product(_TOKENS, _WIDTHS, _WIDTHS)
    return Counter((Sizes(m, n, k, 1), Layout.ROWS, Layout.PANELS) for m, n, k in sizes)


@functools.cache
def general_sample() -> Counter[Request]:
    pick = random.Random(0).choice
    sample = []
    for _ in range(_SAMPLES):
        batch = pick(_BATCHES)
        m, n, k = (pick(_SIZES if batch == 1 else _SMALL_SIZES) for _ in range(3))
        n, k = (m, m) if pick(_IS_SQUARE) else (n, k)
        sample.append((Sizes(m, n, k, batch), pick(_LHS), pick(_RHS).of_dense_rhs(n)))
    return Counter(sample)


def _fallbacks(planner: DensePlanner) -> Iterator[Kernel]:
    """The kernels that every library has: for large products, for one column and for large weights."""
    yield native_matmul.plan(planner, Sizes(_LARGE, _LARGE, _LARGE)).choice.kernel
    yield native_matmul.plan(planner, Sizes(_LARGE, 1, _LARGE), rhs=Layout.COLUMNS).choice.kernel
    yield planner.kernel_for_weights(_LARGE, native_matmul.plan)


class Reach:
    """The tiles and variants that the planner picks for one product, on the CPUs that a library serves."""

    def __init__(self, machines: Machines, product: Product, sample: Sample = general_sample) -> None:
        # Linux may refuse a matrix unit that the target has.
        refused = permission.if_refused(machines.target)
        levels = [
            DensePlanner.of(product, target)
            for target in dict.fromkeys([*targets_of(product, machines.target), refused])
            if machines.greatest.features >= target.features
        ]
        known = [DensePlanner.of(product, target, core=core) for target, core in machines.known()]
        self._planners = known or levels
        self.product, self._sample = product, sample
        # The library has these even with no variants, and `choose` adds the others.
        self.tiles = {kernel.tile for planner in (*levels, *known) for kernel in _fallbacks(planner)}

    def variants(self, epilogue: Fused) -> Counter[Variant]:
        """How common each is, on the core where it is commonest."""
        request, weights = self._planners[0].request, self._sample()
        structs = [Struct.of("tw_request", request(*each, 1, False)) for each in weights]
        weight = _EPILOGUE_DISCOUNT if epilogue == Fused(self.product.sum) else 1
        weight *= _BLAS_WEIGHT if self.product.name in BLAS_PRODUCTS else 1
        asked = [
            (each.ctypes.data, weight * count) for each, count in zip(structs, weights.values(), strict=True)
        ]
        return functools.reduce(operator.or_, (_count(each, epilogue, asked) for each in self._planners))


def _count(planner: DensePlanner, epilogue: Fused, requests: Iterable[tuple[int, int]]) -> Counter[Variant]:
    """From each tw_request's address and weight. It reads only the variant of a plan, which is quick."""
    planner = replace(planner, out=epilogue.out)
    function = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(native.address(planner.symbol))
    members = list(planner.library.structs["tw_plan"])
    plan, place, counts = (ctypes.c_ssize_t * len(members))(), members.index("variant"), Counter[int]()
    for request, weight in requests:
        function(plan, request, planner.native_facts)
        counts[plan[place]] += weight
    limit = 1 << planner.library.constants["TW_KERNEL_SHIFT"]
    found, streams = Counter[Variant](), planner.library.constants["TW_STREAMING_KERNEL"]
    for variant, count in counts.items():
        kernel = planner.kernels[variant // limit]
        weight = _DOT_WEIGHT if kernel.along_k else _STREAMING_WEIGHT if variant & streams else 1
        found[Variant(kernel.tile, variant % limit, *epilogue)] = count * weight
    return found


def choose(wanted: Iterable[tuple[Reach, Fused]], most: int, library: Library) -> set[Variant]:
    """The commonest variants of them all. Each product gains the tiles of those that it reaches."""
    counts = [(reach, reach.variants(epilogue)) for reach, epilogue in wanted if most]
    total = sum((own for _, own in counts), Counter[Variant]())

    def rank(variant: Variant) -> tuple[float, str, int, int, str]:
        twin = variant._replace(bits=variant.bits ^ prefetch)
        is_commoner = (total[variant], twin.bits) > (total[twin], variant.bits)
        gain = total[variant] + total[twin] if is_commoner else total[variant] / _TWIN_DISCOUNT
        return (
            -gain,
            variant.tile.name,
            variant.bits,
            forms.flags(variant.steps, variant.out, library),
            str(variant.steps),
        )

    prefetch = library.constants["TW_PREFETCHES_STEPS"]
    chosen = {*sorted(total, key=rank)[:most]}
    for reach, own in counts:
        reach.tiles |= {variant.tile for variant in chosen & own.keys()}
    return chosen
