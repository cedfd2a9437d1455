"""Finds the reductions that are sums of products, however they were written, and puts them on tiles."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.aot.graph import indices
from tilewright.aot.graph.scalars import apply, cast, substituted
from tilewright.aot.graph.tensors import Node, accumulator
from tilewright.aot.graph.terms import (
    Term,
    args_of,
    bits_of,
    constant,
    free,
    is_float,
    number_of,
    op_of,
    parts,
    type_of,
)
from tilewright.library import Product
from tilewright.ops.dense.products import matmul_product
from tilewright.support.errors import InputError

from .loop_groups import flat, in_memory_order, merged, split_loops, used
from .lowering import Lowering, before_widening, is_known, strided
from .stages import Matmul, sums_of, type_of_element


class Factor(NamedTuple):
    """It is `element`, extended to the type of the result, less `zero_point`."""

    element: Term
    is_unsigned: bool
    zero_point: Term

    @property
    def name(self) -> str:
        """Of its type, in the library."""
        type = type_of(self.element)
        return type if is_float(type) else f"{'u' if self.is_unsigned else 's'}{bits_of(type)}"

    def to(self, type: str) -> Term:
        return cast(self.element, type, self.is_unsigned)


def _factor(term: Term, inner: Sequence[Term]) -> Factor:
    zero_point = constant(type_of(term), 0)
    if (args := args_of(term, "subi", "addi")) and not used(inner, args[1]):
        term, zero_point = args[0], args[1] if op_of(term) == "subi" else apply("subi", zero_point, args[1])
    (element,) = args_of(term, "extf", "extsi", "extui") or (term,)
    return Factor(element, op_of(term) == "extui", zero_point)


@dataclass
class Contraction:
    lowering: Lowering
    node: Node
    a: Factor
    b: Factor

    @classmethod
    def of(cls, lowering: Lowering, node: Node) -> "Contraction | None":
        op, term = node.reduction() or ("", 0)
        args = args_of(term, {"addf": "mulf", "addi": "muli"}.get(op, ""))
        if not args or node.out.type in ("i1", "i64"):
            return None
        a, b = (_factor(each, node.inner_loops) for each in args)
        return cls(lowering, node, a, b)

    def typed(self, lhs: Factor, rhs: Factor) -> tuple[Product, Term, Term]:
        """The product, and its operands. Types that no tile multiplies become that of the sums first."""
        out, target = self.node.out.type, self.lowering.target
        total = out if out == "f64" else "f32" if is_float(out) else "s32"
        with contextlib.suppress(InputError):
            return matmul_product(lhs.name, rhs.name, total, target), lhs.element, rhs.element
        product = matmul_product(total, total, total, target)
        return product, lhs.to(type_of_element(product.sum)), rhs.to(type_of_element(product.sum))

    def finished(self, sums: Term) -> Term:
        """Σ (a - x)(b - y) = Σ ab - x Σ b - y Σ a + K x y, which also holds where integers wrap."""
        node, lowering, type = self.node, self.lowering, self.node.out.type
        start = lowering.seen(node.starts[0])
        if is_float(type):
            total = sums if number_of(start) == 0 else apply("addf", sums, cast(start, type_of(sums)))
            return lowering.computed(node.loops, [cast(total, type)])
        x, y = (lowering.seen(each.zero_point) for each in (self.a, self.b))
        depth = cast(indices.multiply(*node.depth), type)
        start = apply("addi", apply("muli", apply("muli", x, y), depth), start)
        for zero_point, other in ((x, self.b), (y, self.a)):
            if number_of(zero_point) != 0:
                update = apply("addi", accumulator(0, type), lowering.seen(other.to(type)))
                total = lowering.computed(node.loops, [constant(type, 0)], [update], node.inner_loops)
                start = apply("subi", start, apply("muli", zero_point, total))
        return lowering.computed(node.loops, [apply("addi", cast(sums, type), start)])

    def as_matmul(self) -> Term:
        """A load of its sums. The rhs is the constant operand, or else that with the result's last axis."""
        lowering, inner = self.lowering, [each for each in self.node.inner_loops if each != 0]
        a, b = (
            each._replace(element=before_widening(lowering.seen(each.element))) for each in (self.a, self.b)
        )
        outer = used(self.node.loops, a.element, b.element)
        is_weights = [is_known(each.element, inner) for each in (a, b)]
        b_has_own = any(each not in free(a.element) for each in outer)
        a_is_last = b_has_own and outer[-1] not in free(b.element)
        if is_weights[0] if is_weights[0] != is_weights[1] else a_is_last:
            a, b = b, a
        product, lhs, rhs = self.typed(a, b)

        # So a flattened image is read as it lies, and its weights are put in that order.
        if any(is_weights):
            inner, meanings = split_loops(inner, [lhs])
            lhs, rhs = substituted(lhs, meanings), substituted(rhs, meanings)
        inner = in_memory_order(inner, lhs)
        batch = used(used(outer, lhs), rhs)
        rows, columns = (
            in_memory_order([x for x in used(outer, each) if x not in batch], each) for each in (lhs, rhs)
        )
        groupings = [(batch, rows, columns, inner)]
        # Rows or columns that are not evenly spaced may still be a batch of some that are.
        if not is_known(rhs, inner):
            groupings += [
                (batch + rows[:1], rows[1:], columns, inner),
                (batch + columns[:1], rows, columns[1:], inner),
            ]
        groups = next((each for each in groupings if _are_in_place(each, lhs, rhs)), groupings[0])

        (b_loop, m, n, k), meanings = merged(groups)
        extents = indices.extents([b_loop, m, n])
        left = lowering.operand(substituted(lhs, meanings), [b_loop, m, k])
        right = lowering.operand(substituted(rhs, meanings), [b_loop, k, n], is_weights=True)
        out = lowering.new_buffer(extents, type_of_element(product.sum))
        lowering.stages.append(
            Matmul(
                out,
                lowering.origins,
                (sums_of(product),),
                depth=indices.extents([k]),
                extents=extents,
                product=product,
                lhs=left,
                rhs=right,
            )
        )
        return out.at(map(flat, groups[:3]))


def is_like_a_product(node: Node) -> bool:
    """Whether it pairs each row of one operand with each column of another."""
    reach = [{*used(node.loops, x)} for x in parts("load", *node.updates) if used(node.inner_loops, x)]
    return any(a - b and b - a for a in reach for b in reach)


def _are_in_place(groups: Sequence[Sequence[Term]], lhs: Term, rhs: Term) -> bool:
    (batch, m, n, k), meanings = merged(groups)
    seen = functools.partial(substituted, replacements=meanings)
    return bool(strided(seen(lhs), [batch, m, k]) and strided(seen(rhs), [batch, k, n]))
