"""Times a planner's alternatives for one product on this machine, for `tilewright tune`."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from tilewright.runtime.native import Array
from tilewright.support import lazy
from tilewright.support.timing import take_turns

from . import native_matmul, tuning
from .operation import Layout, Sizes
from .planner import Choice, Plan, Planner, Tuned
from .weights import Weights

# A smaller gain than this may be noise.
LEAST_GAIN = 1.02
ANY_SIZE = range(1, 1 << 30)


class Search(abc.ABC):
    """It finds the best kernel with the rules' blocks, and then the best blocks for that."""

    def __init__(
        self, planner: Planner, sizes: Sizes, layouts: tuple[Layout, Layout], seconds: float
    ) -> None:
        self.planner, self._sizes, self._layouts, self._seconds = planner, sizes, layouts, seconds
        self.key = tuning.key(planner.types, *layouts, sizes)

    @abc.abstractmethod
    def _make_operands(self) -> tuple[Array, Array | Weights, Array]:
        """`a`, `b` and `out`."""

    @abc.abstractmethod
    def _kernels_and_strategies(self) -> Iterator[Choice]: ...

    @abc.abstractmethod
    def _blockings(self, choice: Choice) -> Iterator[Choice]: ...

    @lazy.attribute
    def _operands(self) -> tuple[Array, Array | Weights, Array]:
        return self._make_operands()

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
        return replace(self.planner, tuned=[Tuned(choice, *self._layouts, [ANY_SIZE] * 3)])

    def _fastest(self, choices: Iterable[Choice]) -> Choice:
        planners = [*map(self._told, choices)]
        seconds = self.time(planners)
        return self.plan(planners[seconds.index(min(seconds))]).choice

    def run(self, default: Planner) -> tuple[Choice, float, float]:
        """The best choice, its seconds, and those that `default` takes."""
        usual = self.plan(self.planner).choice
        best = self._fastest([usual, *self._kernels_and_strategies()])
        best = self._fastest([best, *self._blockings(best)])
        # The best of many noisy times is too good, so the winner is timed again.
        seconds, usual_seconds, default_seconds = self.time([self._told(best), self.planner, default])
        if seconds * LEAST_GAIN > usual_seconds:
            return usual, usual_seconds, default_seconds
        return best, seconds, default_seconds
