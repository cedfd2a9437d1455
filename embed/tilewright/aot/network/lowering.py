"""Gives each node a layout in memory, and works out those that read only constants."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.aot.graph import arrays, indices, primitives
from tilewright.aot.graph.function import Network
from tilewright.aot.graph.scalars import rewritten, substituted
from tilewright.aot.graph.tensors import (
    Buffer,
    Buffers,
    Node,
    Origin,
    Tensor,
    buffers_in,
    is_plain_load,
    is_view,
    offset_of,
    seen_through,
)
from tilewright.aot.graph.terms import Expr, Term, args_of, op_of, parts, post_order, type_of
from tilewright.machine.target import Target

from .loop_groups import in_memory_order, used
from .stages import Strided

# A constant is worked out at compile time unless it would be larger than this, and than twice what it reads.
_FEW_ELEMENTS = 4096


def strided(term: Term, loops: Sequence[Term]) -> Strided | None:
    """None unless it is an operand that tiles can read where it lies. The first loop may repeat it."""
    linear = (
        indices.strides_of(offset_of(term), loops) if isinstance(term, Expr) and is_plain_load(term) else None
    )
    if linear is None or not all(map(indices.is_nonnegative, linear[1])):
        return None
    if any(stride == 0 and each != 0 for each, stride in zip(loops[1:], linear[1][1:], strict=True)):
        return None
    return Strided(buffers_in(term)[0], *linear)


def before_widening(term: Term) -> Term:
    """8-bit floats are widened where they are read, so that weights keep their size."""
    narrow = args_of(term, "extf")
    return narrow[0] if narrow and primitives.is_float8(type_of(narrow[0])) else term


def is_known(term: Term, loops: Sequence[Term]) -> bool:
    """Whether it can be worked out at compile time, over these loops."""
    return arrays.is_constant(term, *loops)


class Lowering:
    """Its terms are in whatever loops the caller has. A stage numbers them anew."""

    def __init__(self, network: Network, target: Target) -> None:
        self.target, self.new_buffer = target, Buffers(network.buffer_count)
        # One that pads nothing reads nothing, so its source may not be computed.
        self.pads = {node.out: node for node in network.nodes if node.padding and node.inputs}
        self.stages: list[Node] = []
        self.views: dict[Buffer, Tensor] = {}
        # Those of the node that is being lowered.
        self.origins: tuple[Origin, ...] = ()

    def seen(self, term: Term) -> Term:
        """A term of the network, on the buffers of the stages."""
        return seen_through(term, self.views)

    def computed(
        self,
        loops: Sequence[Term],
        starts: Sequence[Term],
        updates: Sequence[Term] = (),
        inner: Sequence[Term] = (),
    ) -> Term:
        """A load of what a node with these terms gives, unless no memory is needed for it."""
        if not updates and is_view(before_widening(starts[0])):
            return starts[0]
        terms = *starts, *updates
        kept = in_memory_order(used(loops, *terms), *terms)
        node = self._node(kept, starts, updates, inner)
        if (values := _folded(node)) is not None:
            return self.constant(values, node.out.type).at(kept)
        self.stages.append(node.with_terms(self._with_constants_folded))
        return node.out.at(kept)

    def stored(self, term: Term, loops: Sequence[Term]) -> Buffer:
        """A new buffer with an axis for each of these loops."""
        self.stages.append(node := self._node(loops, [self._with_constants_folded(term)]))
        return node.out

    def constant(self, values: np.ndarray, type: str) -> Buffer:
        return self.new_buffer(values.shape, type, values)

    def operand(self, term: Term, loops: Sequence[Term], is_weights: bool = False) -> Strided:
        """Where it lies, or else in a copy. Constant weights get a buffer that has an axis for each loop."""
        is_constant, found = is_known(term, loops), strided(term, loops)
        if found and not (is_constant and is_weights):
            return found
        buffer = (
            self.constant(arrays.evaluate(term, loops), type_of(term))
            if is_constant
            else self.stored(term, loops)
        )
        strides = tuple(indices.multiply(*buffer.shape[axis + 1 :]) for axis in range(len(loops)))
        return Strided(buffer, 0, strides, is_constant and is_weights)

    def _node(
        self,
        loops: Sequence[Term],
        starts: Sequence[Term],
        updates: Sequence[Term] = (),
        inner: Sequence[Term] = (),
    ) -> Node:
        shape, depth = indices.extents(loops), indices.extents(inner)
        numbered = dict(zip([*loops, *inner], indices.loops_over(shape + depth), strict=True))
        node = Node(
            self.new_buffer(shape, type_of(starts[0])),
            self.origins,
            (*starts,),
            updates=(*updates,),
            depth=depth,
        )
        return node.with_terms(lambda term: substituted(term, numbered))

    def _with_constants_folded(self, term: Term) -> Term:
        """Such as the scale of a batch norm, which is then not worked out for each pixel."""
        largest = (x for x in post_order([term], arrays.is_constant) if arrays.is_constant(x))
        found: dict[Term, Term] = {}
        for part in largest:
            loops = sorted(parts("loop", part), key=lambda each: each.data)
            if parts("load", part) and op_of(part) != "load" and is_worth_folding(loops, part):
                found[part] = self.constant(np.array(arrays.evaluate(part, loops), order="C"), part.type).at(
                    loops
                )
        return rewritten(term, lambda part: found.get(part, part)) if found else term


def is_worth_folding(loops: Sequence[Term], *terms: Term) -> bool:
    read = sum(buffer.values.size for buffer in buffers_in(*terms))
    return math.prod(map(indices.typical, indices.extents(loops))) <= max(2 * read, _FEW_ELEMENTS)


def _folded(node: Node) -> np.ndarray | None:
    """Of reductions, only sums of integers, whose order does not matter."""
    op, term = node.reduction() or ("", 0)
    terms, loops = (*node.starts, term), (*node.loops, *node.inner_loops)
    if (node.updates and op != "addi") or not arrays.is_constant(*terms, *loops):
        return None
    if not is_worth_folding(loops, *terms):
        return None
    values = np.array(arrays.evaluate(node.starts[0], node.loops), order="C")
    if not node.updates:
        return values
    sums = arrays.evaluate(term, loops).sum(axis=tuple(range(len(node.loops), len(loops))), dtype=np.int64)
    return np.asarray(primitives.wrapped(np.asarray(sums + values), node.out.type))
