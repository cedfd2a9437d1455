"""An atom on vectors of a fixed length. templates/vector_atom.j2 prints its statements."""

import functools
from dataclasses import dataclass

from tools.gen import shuffles
from tools.spec.model import Atom, Element, Group, Shape


def _widened(element: Element, total: Element, vector: str, indices: list[int]) -> str:
    """The elements at `indices`, as a vector of sums. They are all odd or all even in a 4-bit vector."""
    if element.bits < 8:
        pairs = shuffles.pick(vector, vector, (index // 2 for index in indices))
        return element.convert(total, f"TW_{'HIGH' if indices[0] % 2 else 'LOW'}_NIBBLES({pairs})")
    return element.convert(total, shuffles.pick(vector, vector, indices))


@dataclass(frozen=True)
class VectorAtom:
    """A word is the k elements that one row of lhs gives to one step."""

    group: Group
    source: Atom

    @property
    def shape(self) -> Shape:
        return self.source.shape

    @property
    def lanes(self) -> int:
        return self.shape.m * self.shape.n

    @property
    def words(self) -> int:
        """In the lhs operand: one for each row, or a single row's once for each column."""
        return self.shape.m if self.shape.m > 1 else self.shape.n

    @property
    def word_bytes(self) -> int:
        return self.group.product.lhs.bytes(self.shape.k)

    @property
    def rhs_lanes(self) -> int:
        """Elements under a byte come two to a lane."""
        return self.shape.n * self.shape.k * min(self.group.product.rhs.bits, 8) // 8

    @property
    def broadcast(self) -> str:
        return str(self.source.options.get("broadcast", "load"))

    @property
    def offsets_rhs(self) -> bool:
        return bool(self.source.multiply and self.source.options.get("offsets_rhs"))

    @property
    def in_order(self) -> bool:
        return bool(self.group.isa.options.get("in_order"))

    @property
    def has_scalar_sum(self) -> bool:
        """Whether that is held in a general register."""
        return self.in_order and self.lanes == 1 and self.accumulator.kind == "integer"

    @property
    def accumulator(self) -> Element:
        product = self.group.product
        return product.out if self.source.rounds else product.sum

    @property
    def accumulator_registers(self) -> int:
        return -(-self.lanes * self.accumulator.bits // self.group.isa.vector_bits)

    @property
    def sums_at_peak(self) -> int:
        """In the loop that times it: enough to hide any latency, with registers to spare."""
        return self.group.isa.registers * 3 // 4 // self.accumulator_registers

    @functools.cached_property
    def snippet(self) -> str:
        """Its `multiply`, or else its scalar meaning: sum[i][j] += lhs[i][q] * rhs[j][q]."""
        if self.source.multiply:
            return self.source.multiply
        product, (m, n, k) = self.group.product, self.shape
        # The lhs of a one-row atom comes repeated for each column.
        cells = [(row if m > 1 else column, column) for row in range(m) for column in range(n)]
        terms = (
            _widened(product.lhs, product.sum, "$lhs", [row * k + q for row, _ in cells])
            + " * "
            + _widened(product.rhs, product.sum, "$rhs", [column * k + q for _, column in cells])
            for q in range(k)
        )
        return " + ".join(["$acc", *terms])

    def parts(self, side: str) -> dict[str, str]:
        """The snippets that prepare an operand, by what their variables' names end in."""
        if not self.source.multiply:
            return {"": "$x"}
        if several := self.source.options.get(f"{side}_parts"):
            return {f"_p{number}": snippet for number, snippet in enumerate(several)}
        return {"": getattr(self.source, side)}

    def operands(self, **names: str) -> dict[str, str]:
        """The variable that each of `$lhs`, `$rhs0` and so on stands for, given the name of each side's."""
        return {
            side + end.removeprefix("_p"): names[side] + end for side in names for end in self.parts(side)
        }
