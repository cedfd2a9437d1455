"""Times the planner's alternatives on this machine, for `tilewright tune`."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import geometric_mean

from tilewright.library import library_for
from tilewright.machine.cores import Core
from tilewright.machine.target import Target
from tilewright.ops import native_matmul
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.planner import PREFETCHES, Choice, Plan, Planner, Tuned, strategies
from tilewright.runtime.native import Array
from tilewright.support import lazy
from tilewright.support.timing import take_turns

from . import tuning
from .cases import Case
from .packed_rhs import PackedRhs
from .planning import DensePlanner

# Kernels whose estimate is this many times the best one's are not tried.
_HOPELESS = 1.6
# A smaller gain than this may be noise.
_LEAST_GAIN = 1.02
_FACTORS = (0.25, 0.5, 2, 4)
_ANY_SIZE = range(1, 1 << 30)
# A regime's blocks serve many shapes, so they are judged on at least this many.
_FEWEST_SHAPES = 3


class Search:
    """For one product."""

    def __init__(self, case: Case, core: Core, seconds: float) -> None:
        self._case, self._seconds = case, seconds
        self._sizes = Sizes(case.m, case.n, case.k, case.batch)
        self.planner = DensePlanner.of(
            library_for(Target.host()).products[case.types], Target.host(), core=core
        )
        lhs = Layout.COLUMNS if case.transposed == "a" and min(case.m, case.k) > 1 else Layout.ROWS
        rhs = Layout.COLUMNS if case.transposed == "b" and min(case.k, case.n) > 1 else Layout.ROWS
        if case.prepacked:
            rhs = self.planner.layout_for_weights(case.n, case.k, native_matmul.plan)
        if rhs == Layout.PANELS:
            owner = self.planner.kernel_for_weights(case.n, native_matmul.plan)
            self.planner = self.planner.for_panels_of(owner)
        self._layouts = lhs, rhs if case.prepacked else rhs.of_dense_rhs(case.n)
        self.key = tuning.key(self.planner.product, *self._layouts, self._sizes)

    @lazy.attribute
    def _operands(self) -> tuple[Array, Array | PackedRhs, Array]:
        a, b, out = self._case.arrays()
        return a, PackedRhs(b, a.dtype) if self._case.prepacked else b, out

    def plan(self, planner: Planner) -> Plan:
        return native_matmul.plan(planner, self._sizes, *self._layouts)

    def time(self, planners: Sequence[Planner]) -> list[float]:
        """The seconds of each. Those that come to the same plan are timed once."""
        plans = [(plan.variant, *plan.blocks.values()) for plan in map(self.plan, planners)]
        distinct = dict(zip(plans, planners, strict=True))
        runners = {plan: native_matmul.runner(planner, *self._operands) for plan, planner in distinct.items()}
        seconds = take_turns(runners, seconds=self._seconds)
        return [seconds[plan] for plan in plans]

    def _told(self, choice: Choice) -> Planner:
        """A planner that makes this choice, if it gives the right result."""
        return replace(self.planner, tuned=[Tuned(choice, *self._layouts, [_ANY_SIZE] * 3)])

    def _fastest(self, choices: Iterable[Choice]) -> Choice:
        planners = [*map(self._told, choices)]
        seconds = self.time(planners)
        return self.plan(planners[seconds.index(min(seconds))]).choice

    def _kernels_and_strategies(self) -> Iterator[Choice]:
        bound = _HOPELESS * self.plan(self.planner).cost
        for kernel in self.planner.kernels:
            if 0 < self.plan(self.planner.only(kernel)).cost <= bound:
                yield from (Choice(kernel, strategy) for strategy in strategies(self.planner.library))

    def run(self, default: Planner) -> tuple[Choice, float, float]:
        """The best choice, its seconds, and those that `default` takes."""
        usual = self.plan(self.planner).choice
        best = self._fastest([usual, *self._kernels_and_strategies()])
        best = self._fastest([best, *_blockings(best)])
        # The best of many noisy times is too good, so the winner is timed again.
        seconds, usual_seconds, default_seconds = self.time([self._told(best), self.planner, default])
        if seconds * _LEAST_GAIN > usual_seconds:
            return usual, usual_seconds, default_seconds
        return best, seconds, default_seconds


def _blockings(choice: Choice) -> Iterator[Choice]:
    for count in range(len(PREFETCHES) + 1):
        yield from (choice._replace(prefetch=each) for each in itertools.combinations(PREFETCHES, count))
    for factor in _FACTORS:
        scaled = choice.kc * factor, choice.nc * factor, choice.nc / factor
        kc, nc, narrower = (int(_within(size, _ANY_SIZE.start, _ANY_SIZE.stop)) for size in scaled)
        yield from (choice._replace(kc=kc), choice._replace(kc=kc, nc=narrower), choice._replace(nc=nc))


def _within(value: float, least: float, most: float) -> float:
    return type(least)(min(max(value, least), most))


def by_regime(cases: Iterable[Case], core: Core) -> dict[str, list[Case]]:
    """The cases that take each regime's blocks. Where those are few, similar shapes join them."""

    def regime_of(case: Case) -> str:
        search = Search(case, core, 0)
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
    searches = [Search(case, core, seconds) for case in cases]

    def gains(candidates: Sequence[dict[str, float]]) -> list[float]:
        """Over the first."""
        cores = [tuning.with_blocks(core, {regime: blocks}) for blocks in candidates]
        times = [each.time([replace(each.planner, core=other) for other in cores]) for each in searches]
        ratios = ([row[0] / row[place] for row in times] for place in range(len(cores)))
        return [geometric_mean(each) if min(each) * _LEAST_GAIN > 1 else 0 for each in ratios]

    candidates = [
        {
            key: _within(core.values[f"blocks.{regime}.{key}"] * factor, *limits)
            for (key, limits), factor in zip(tuning.BLOCK_LIMITS.items(), factors, strict=True)
        }
        for factors in itertools.product((1, 0.5, 1.5), repeat=len(tuning.BLOCK_LIMITS))
    ]
    _, best = max(zip(gains(candidates), candidates, strict=True), key=lambda pair: pair[0])
    _, gain = gains([candidates[0], best])
    return (best, gain) if gain > _LEAST_GAIN else (candidates[0], 1.0)
