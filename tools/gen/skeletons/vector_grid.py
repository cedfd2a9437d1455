"""The decisions about the loop over K for one shape on vectors of a fixed length."""

import functools
import math
from dataclasses import dataclass

from tools.spec.model import Shape

from .vector_atom import VectorAtom

# Unrolling to about this many multiplies hides the loop's own instructions.
MULTIPLIES_PER_TURN = 48
# The same on an in-order core, whose programs have little room.
ATOMS_PER_SHORT_TURN = 16
# With fewer rows, a loop waits for its multiplies or for rhs, however it loads lhs.
FEWEST_PANEL_ROWS = 4
# It takes this many independent sums to hide the latency of the multiplies.
SUMS_IN_FLIGHT = 8
# So many sums, at least, take their last steps together.
SUMS_IN_BAND = 4
# With fewer to spare, LLVM's own order of a loop tends to spill, so the order is pinned.
SPARE_REGISTERS = 8
# Only a product with few rows streams its rhs.
TALLEST_STREAMING_TILE = 8


@dataclass(frozen=True)
class Grid:
    shape: Shape
    atom: VectorAtom
    # A shape that a spec lists, as opposed to one for the edges.
    is_listed: bool = False
    # The panels of rhs that it spans.
    panels: int = 1

    @property
    def rows(self) -> range:
        return range(0, self.shape.m, self.atom.shape.m)

    @property
    def columns(self) -> range:
        return range(0, self.shape.n, self.atom.shape.n)

    @functools.cached_property
    def registers(self) -> int:
        """The sums, all of the shorter operand, and one of the other."""
        atom, rows, columns = self.atom, len(self.rows), len(self.columns)
        lhs, rhs = len(atom.parts("lhs")), len(atom.parts("rhs"))
        operands = columns * rhs + lhs if columns <= rows else rows * lhs + rhs
        return rows * columns * atom.accumulator_registers + operands + atom.source.temporaries

    @property
    def panel_width(self) -> int:
        return self.shape.n // self.panels

    @property
    def step_bytes(self) -> int:
        """Of a panel of rhs."""
        return self.atom.group.product.rhs.bytes(self.panel_width * self.shape.k)

    @functools.cached_property
    def pinned(self) -> bool:
        if self.atom.in_order:
            return self.atom.has_scalar_sum
        return self.chains == 1 and self.atom.group.isa.registers - self.registers < SPARE_REGISTERS

    @property
    def _unrolls(self) -> bool:
        """Plain C may run with no vectors at all, where LLVM refuses to unroll and prints a warning."""
        return bool(self.atom.source.multiply) and not self.atom.source.options.get("costly")

    def unroll(self, steps: int) -> int:
        """For a loop that takes this many steps at a time."""
        each = self.atom.accumulator_registers * len(self.atom.parts("rhs"))
        turns = MULTIPLIES_PER_TURN // (steps * len(self.rows) * len(self.columns) * each)
        return 1 if not (self.is_listed and self._unrolls) or turns < 2 else 2 if turns < 4 else 4

    @property
    def strided_steps(self) -> int:
        """The steps in a turn of the loop that reads lhs by its strides. After another loop, few are left."""
        return 1 if self.panel_steps or self.chains > 1 else self.unroll(1)

    @property
    def in_order_steps(self) -> int:
        """The steps in a turn of templates/in_order.j2. Unless it is pinned, more would spill."""
        if not (self.pinned and self._unrolls) or not (self.is_listed or self.shape.m == 1):
            return 1
        steps = ATOMS_PER_SHORT_TURN // (len(self.rows) * len(self.columns))
        return 1 if steps < 2 else 2 if steps < 4 else 4

    @property
    def loads_scalars(self) -> bool:
        """These reach far from a pointer, so it moves once a turn. A vector's load moves it for free."""
        return self.atom.has_scalar_sum and self.atom.word_bytes <= 4

    @property
    def bands(self) -> list[range]:
        """The rows that finish together, if not all do. Many stores at once hold up the multipliers."""
        rows, columns = self.rows, len(self.columns)
        keeps_order = self.pinned and "pin" in self.atom.group.isa.options
        if not keeps_order or self.atom.shape.k > 1 or len(rows) * columns <= SUMS_IN_FLIGHT:
            return []
        # With fewer steps in a turn there are more sums, and each band would have little to do.
        if self.strided_steps <= 2:
            return []
        height = -(-SUMS_IN_BAND // columns)
        if len(rows) % height:
            return []
        return [rows[first : first + height] for first in range(0, len(rows), height)]

    @functools.cached_property
    def panel_steps(self) -> int:
        """The steps of a packed lhs in one turn, which fill whole vectors; 0 if it is read word by word."""
        atom = self.atom
        if atom.broadcast == "load" or self.shape.m < FEWEST_PANEL_ROWS or self.shape.m % atom.shape.m:
            return 0
        fewest = atom.words // math.gcd(self.shape.m, atom.words)
        return fewest * self.unroll(fewest)

    @functools.cached_property
    def chains(self) -> int:
        """A thin grid goes through several parts of K at once, with sums for each.

        That hides the latency of the multiplies, and memory is faster with several streams than with one.
        """
        atom = self.atom
        sums = len(self.rows) * len(self.columns) * atom.accumulator_registers
        spare = atom.group.isa.registers - self.registers
        rounds = atom.accumulator != atom.group.product.sum
        if atom.in_order or self.panel_steps or rounds or sums >= SUMS_IN_FLIGHT or not self._unrolls:
            return 1
        each = sums + self._prepared_operands
        useful = (chains for chains in (4, 2, 1) if chains * sums <= 2 * SUMS_IN_FLIGHT)
        return next(chains for chains in useful if (chains - 1) * each <= spare)

    @property
    def pass_steps(self) -> int:
        """The rows of rhs that its streaming kernel reads at once; 0 if it has none.

        Fewer streams are kinder to L1 and to the prefetcher, but the sums of more rows need more steps to
        repay their way to memory and back.
        """
        suits = self.shape.k == 1 and self.shape.m <= TALLEST_STREAMING_TILE and not self.atom.in_order
        if not (suits and self._unrolls):
            return 0
        return 4 if self.shape.m <= 2 else 8

    @property
    def order_matters(self) -> bool:
        return self.atom.accumulator.kind == "float"

    @property
    def widened(self) -> "Grid | None":
        """What a thin grid of floats has in place of chains, which would change the order of its sums."""
        if self.chains == 1 or not self.order_matters:
            return None
        return Grid(self.shape._replace(n=self.chains * self.shape.n), self.atom, panels=self.chains)

    @property
    def _prepared_operands(self) -> int:
        """LLVM prepares those of all chains before it multiplies. A single conversion needs no room."""
        atom = self.atom
        lhs, rhs = (sum(part != "$x" for part in atom.parts(side).values()) for side in ("lhs", "rhs"))
        if not (atom.source.temporaries and rhs) and rhs < 2:
            return 0
        return len(self.rows) * lhs + len(self.columns) * rhs + atom.source.temporaries

    @property
    def crossing(self) -> str | None:
        """How lhs reaches the loop of templates/crossed.j2, if that suits: "paired" or "shuffled"."""
        atom = self.atom
        is_square = atom.shape.m == 1 and self.shape.m == self.shape.n == atom.lanes > 4
        is_plain = len(atom.parts("lhs")) == len(atom.parts("rhs")) == 1 and not atom.offsets_rhs
        if not (is_square and is_plain):
            return None
        if atom.broadcast == "staged":
            return "shuffled"
        # Two words fill the widest broadcast load.
        return "paired" if atom.source.options.get("paired") and atom.word_bytes == 4 else None
