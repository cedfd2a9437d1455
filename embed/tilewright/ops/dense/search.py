"""The alternatives that `tilewright tune` tries for dense products, and for their regimes' blocks."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import geometric_mean

from tilewright.library import library_for
from tilewright.machine.cores import Core
from tilewright.machine.target import Target
from tilewright.ops import native_matmul, tuning
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.planner import PREFETCHES, Choice, strategies
from tilewright.ops.search import ANY_SIZE, LEAST_GAIN, Search
from tilewright.runtime.native import Array

from .cases import Case
from .packed_rhs import PackedRhs
from .planning import DensePlanner

# Kernels whose estimate is this many times the best one's are not tried.
_HOPELESS = 1.6
_FACTORS = (0.25, 0.5, 2, 4)
# A regime's blocks serve many shapes, so they are judged on at least this many.
_FEWEST_SHAPES = 3


class DenseSearch(Search):
    def __init__(self, case: Case, core: Core, seconds: float) -> None:
        self._case = case
        planner = DensePlanner.of(library_for(Target.host()).products[case.types], Target.host(), core=core)
        lhs = Layout.COLUMNS if case.transposed == "a" and min(case.m, case.k) > 1 else Layout.ROWS
        rhs = Layout.COLUMNS if case.transposed == "b" and min(case.k, case.n) > 1 else Layout.ROWS
        if case.prepacked:
            rhs = planner.layout_for_weights(case.n, case.k, native_matmul.plan)
        if rhs == Layout.PANELS:
            planner = planner.for_panels_of(planner.kernel_for_weights(case.n, native_matmul.plan))
        layouts = lhs, rhs if case.prepacked else rhs.of_dense_rhs(case.n)
        super().__init__(planner, Sizes(case.m, case.n, case.k, case.batch), layouts, seconds)

    def _make_operands(self) -> tuple[Array, Array | PackedRhs, Array]:
        a, b, out = self._case.arrays()
        return a, PackedRhs(b, a.dtype) if self._case.prepacked else b, out

    def _kernels_and_strategies(self) -> Iterator[Choice]:
        bound = _HOPELESS * self.plan(self.planner).cost
        for kernel in self.planner.kernels:
            if 0 < self.plan(self.planner.only(kernel)).cost <= bound:
                yield from (Choice(kernel, strategy) for strategy in strategies(self.planner.library))

    def _blockings(self, choice: Choice) -> Iterator[Choice]:
        for count in range(len(PREFETCHES) + 1):
            yield from (choice._replace(prefetch=each) for each in itertools.combinations(PREFETCHES, count))
        for factor in _FACTORS:
            scaled = choice.kc * factor, choice.nc * factor, choice.nc / factor
            kc, nc, narrower = (int(_within(size, ANY_SIZE.start, ANY_SIZE.stop)) for size in scaled)
            yield from (choice._replace(kc=kc), choice._replace(kc=kc, nc=narrower), choice._replace(nc=nc))


def _within(value: float, least: float, most: float) -> float:
    return type(least)(min(max(value, least), most))


def by_regime(cases: Iterable[Case], core: Core) -> dict[str, list[Case]]:
    """The cases that take each regime's blocks. Where those are few, similar shapes join them."""

    def regime_of(case: Case) -> str:
        search = DenseSearch(case, core, 0)
        return search.plan(search.planner).regime

    found: dict[str, list[Case]] = {}
    for case in cases:
        found.setdefault(regime_of(case), []).append(case)
    for regime, (first, *others) in found.items():
        similar = replace(first, n=first.n * 3 // 2), replace(first, k=first.k * 3 // 2)
        if regime and 1 + len(others) < _FEWEST_SHAPES and not first.pitch:
            found[regime] += (case for case in similar if regime_of(case) == regime)
    return {regime: members for regime, members in found.items() if regime}


def blocks_for(
    regime: str, cases: Sequence[Case], core: Core, seconds: float
) -> tuple[dict[str, float], float]:
    """The regime's best blocks that slow none of the cases, and their gain: 1 for the core's own."""
    searches = [DenseSearch(case, core, seconds) for case in cases]

    def gains(candidates: Sequence[dict[str, float]]) -> list[float]:
        """Over the first."""
        cores = [tuning.with_blocks(core, {regime: blocks}) for blocks in candidates]
        times = [each.time([replace(each.planner, core=other) for other in cores]) for each in searches]
        ratios = ([row[0] / row[place] for row in times] for place in range(len(cores)))
        return [geometric_mean(each) if min(each) * LEAST_GAIN > 1 else 0 for each in ratios]

    candidates = [
        {
            key: _within(core.values[f"blocks.{regime}.{key}"] * factor, *limits)
            for (key, limits), factor in zip(tuning.BLOCK_LIMITS.items(), factors, strict=True)
        }
        for factors in itertools.product((1, 0.5, 1.5), repeat=len(tuning.BLOCK_LIMITS))
    ]
    _, best = max(zip(gains(candidates), candidates, strict=True), key=lambda pair: pair[0])
    _, gain = gains([candidates[0], best])
    return (best, gain) if gain > LEAST_GAIN else (candidates[0], 1.0)
