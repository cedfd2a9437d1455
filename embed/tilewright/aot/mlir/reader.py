"""Reads a function, operation by operation."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import builtin
from xdsl.ir import Operation

from tilewright.aot.graph import indices, primitives
from tilewright.aot.graph.function import Argument, Guard, Network
from tilewright.aot.graph.scalars import apply
from tilewright.aot.graph.tensors import Origin, Tensor, buffers_in, needed
from tilewright.aot.graph.terms import Expr, Term, free, parts, post_order, type_of
from tilewright.support.errors import InputError

from . import grammar, literals, scalar_ops, tensor_ops, tosa
from .affine_maps import results_of
from .builder import Builder
from .grammar import Op
from .linalg_ops import Structured
from .product import Function, bare_product
from .syntax import ParsedFile, PlacedError
from .values import Values, type_from

# What one reading learns of the sizes can show the next one more, but seldom does.
_MOST_READINGS = 3
_IN_A_BODY = ("arith.constant", "linalg.index", "tensor.extract", "tensor.dim", "cf.assert")
# torch-mlir asserts this of the divisor, where PyTorch gives an infinity.
_BEFORE_A_RECIPROCAL = "unimplemented: tensor with zero element"


class _Ties:
    """The sizes of arguments that must equal an earlier one, or a number."""

    def __init__(self) -> None:
        self.order: dict[Term, int] = {}
        self.equal_to: dict[Term, tuple[Term, Guard]] = {}

    def resolved(self, size: Term) -> Term:
        self.order.setdefault(size, -1 if isinstance(size, int) else len(self.order))
        while size in self.equal_to:
            size = self.equal_to[size][0]
        return size

    def add(self, a: Term, b: Term, guard: Guard) -> None:
        earlier, later = sorted(map(self.resolved, (a, b)), key=self.order.__getitem__)
        if earlier != later and not isinstance(later, int):
            self.equal_to[later] = earlier, guard


def read_function(source: ParsedFile, definition: Op) -> Function | Network:
    """Once sizes are known to be equal, it starts again, so that they are one symbol throughout."""
    ties = _Ties()
    for remaining in reversed(range(_MOST_READINGS)):
        reader = _Reader(source, definition, ties)
        network = reader.read()
        if not remaining or not reader.builder.equalities:
            break
        for equality in reader.builder.equalities:
            ties.add(*equality)
    product = reader.makers.get(network.results[0]) if len(network.results) == 1 else None
    if product and (function := bare_product(network, product, source.line(product.op))):
        return function
    reader.check(network)
    return network


class _Reader:
    def __init__(self, source: ParsedFile, definition: Op, ties: _Ties) -> None:
        self.source, self.definition, self.ties = source, definition, ties
        self.name = definition.details["name"]
        self.builder = Builder()
        self.values = Values(self.builder)
        self.makers: dict[Tensor, Structured] = {}

    @contextmanager
    def _at(self, op: Operation) -> Iterator[None]:
        """Errors inside it get its line."""
        outer, self.builder.origin = self.builder.origin, Origin(self.source.line(op), op.name)
        try:
            yield
        except PlacedError:
            raise
        except InputError as error:
            self.source.refuse(str(error), op)
        self.builder.origin = outer

    def _block(self, op: Op, endings: Sequence[str]) -> list[Op]:
        name = f"@{self.name}" if op is self.definition else op.name
        if len(op.regions[0].blocks) != 1:
            raise InputError(f"{name} must have a body of one block")
        ops = [*op.regions[0].block.ops]
        if not ops or ops[-1].name not in endings:
            raise InputError(f"{name} must end in {endings[0]}")
        for each in ops[:-1]:
            if not isinstance(each, Op) or each.name in grammar.FUNCTIONS + grammar.RETURNS + grammar.YIELDS:
                with self._at(each):
                    raise InputError(f"{each.name} cannot stand here")
        return [each for each in ops if isinstance(each, Op)]

    def read(self) -> Network:
        definition, builder = self.definition, self.builder
        with self._at(definition):
            *ops, last = self._block(definition, grammar.RETURNS)
            values = definition.regions[0].block.args
            types, buffers, ties = [type_from(each.type) for each in values], [], {}
            for number, (value, kind) in enumerate(zip(values, types, strict=True)):
                shape = []
                for axis, size in enumerate(kind.shape or ()):
                    own = indices.symbol(f"arg{number}_dim{axis}") if size is None else size
                    shape.append(self.ties.resolved(own))
                    if own in self.ties.equal_to:
                        ties[number, axis] = self.ties.equal_to[own][1]
                buffers.append(builder.new_buffer(shape, kind.element))
                self.values[value] = buffers[-1].tensor
        for op in ops:
            with self._at(op):
                self._read(op, None)
        with self._at(last):
            if [*last.operand_types] != definition.details["results"] or not last.operands:
                given = ", ".join(map(str, last.operand_types)) or "nothing"
                raise InputError(
                    f"@{self.name} returns {given}, which is not its declared type"
                    if last.operands
                    else f"@{self.name} returns nothing"
                )
        results = tuple(self.values[each] for each in last.operands)
        nodes = needed(builder.nodes, buffers_in(*(each.element for each in results)))
        arguments = (
            Argument(name, kind.shape or (), kind.named(), takes_any_sign=not kind.sign)
            for name, kind in zip(definition.details["arguments"], types, strict=True)
        )
        return Network(
            self.name,
            self.source.file,
            self.source.line(definition),
            (*arguments,),
            (*buffers,),
            ties,
            (*builder.guards.values(),),
            (*nodes,),
            results,
            tuple(type_from(each).named() for each in last.operand_types),
            builder.new_buffer((), "i1").number,
        )

    def check(self, network: Network) -> None:
        """Refuses undefined values and unsupported types, which are errors only if a result needs them."""
        uses = [(node.origins[0].line, node.terms) for node in network.nodes]
        uses += [
            (network.line, (each.element,))
            for each in (*network.results, *(x.tensor for x in network.buffers))
        ]
        for line, terms in uses:
            for each in parts("undefined", *terms):
                self.source.refuse_line(each.data[1], each.data[0])
            for each in post_order(terms):
                if not primitives.is_supported(each.type):
                    self.source.refuse_line(
                        f"{each.type} is not supported; use {', '.join(primitives.TYPES)} or an 8-bit float",
                        line,
                    )

    def _read(self, op: Op, loops: Sequence[Term] | None) -> None:
        """`loops` are those around it, if it is in a region."""
        values = self.values
        if op.name in scalar_ops.FORMS or op.name == tosa.APPLY_SCALE:
            results = [self._scalar(op, loops)]
        elif op.name in grammar.AFFINE:
            results = [Tensor((), self._affine(op))]
        elif (loops is not None and op.name not in _IN_A_BODY) or (
            op.name == "linalg.index" and loops is None
        ):
            raise InputError(f"{op.name} cannot stand here")
        elif op.name == "arith.constant":
            results = [self._constant(op)]
        elif op.name == "linalg.index":
            if not 0 <= op.details["axis"] < len(loops or ()):
                raise InputError(f"there is no loop {op.details['axis']}")
            results = [Tensor((), (loops or ())[op.details["axis"]])]
        elif op.name == "cf.assert":
            self._assert(op)
            results = []
        elif op.name == "tensor.pad":
            results = [tensor_ops.pad(op, values, lambda pad, places: self._region(pad, places, ()))]
        elif op.name in tensor_ops.READERS:
            results = [tensor_ops.READERS[op.name](op, values)]
        else:
            structured = Structured(op, values, self.source.literals, functools.partial(self._region, op))
            results = structured.read()
            self.makers.setdefault(results[0], structured)
        for value, result in zip(op.results, results, strict=True):
            values[value] = result

    def _assert(self, op: Op) -> None:
        condition, message = self.values.scalar(op.operands[0]), " ".join(op.details["message"].split())[:200]
        if type_of(condition) != "i1":
            raise InputError("cf.assert takes an i1")
        if all(each.op == "symbol" for each in free(condition)):
            self.builder.require(condition, message or "cf.assert fails")
        elif message != _BEFORE_A_RECIPROCAL:
            raise InputError(
                "this cf.assert is on a tensor's values, and only sizes are checked; if it always holds, "
                "remove it, as iree-opt --iree-util-strip-debug-ops does"
            )

    def _affine(self, op: Op) -> Term:
        if not isinstance(given := op.details["map"], builtin.AffineMapAttr) or not given.data.results:
            raise InputError(f"{op.name} needs an affine map with a result")
        results = results_of(
            given.data, self.values.indices(op.operands, given.data.num_dims + given.data.num_symbols)
        )
        if op.name == "affine.apply" and len(results) > 1:
            raise InputError("affine.apply needs a map with one result")
        return functools.reduce(functools.partial(apply, f"{op.name[-3:]}si"), results)

    def _region(self, op: Op, arguments: Sequence[Term], loops: Sequence[Term]) -> list[Term]:
        *ops, last = self._block(op, grammar.YIELDS)
        declared = op.regions[0].block.args
        if [type_from(each.type)[:2] for each in declared] != [(None, type_of(each)) for each in arguments]:
            raise InputError(f"the body of {op.name} must take ({', '.join(map(type_of, arguments))})")
        for value, term in zip(declared, arguments, strict=True):
            self.values[value] = Tensor((), term)
        for each in ops:
            with self._at(each):
                self._read(each, loops)
        return [*map(self.values.scalar, last.operands)]

    def _scalar(self, op: Op, loops: Sequence[Term] | None) -> Tensor:
        """It may also work on whole tensors."""
        result = type_from(op.result_types[0])
        operation = tosa.apply_scale if op.name == tosa.APPLY_SCALE else scalar_ops.applied
        applied = functools.partial(operation, op.name, result=result.element, **op.details)
        if result.shape is None or loops is not None or not op.operands:
            return Tensor((), applied([*map(self.values.scalar, op.operands)]))
        shape, operands = (
            self.values.tensor(op.operands[-1]).shape,
            [self.values[each] for each in op.operands],
        )
        for operand in filter(lambda each: each.shape, operands):
            if len(operand.shape) != len(shape):
                raise InputError(f"the operands of {op.name} must have one shape")
            for axis, sizes in enumerate(zip(shape, operand.shape, strict=True)):
                self.builder.require_equal(*sizes, f"the operands of {op.name} disagree: axis {axis}")
        places = indices.loops_over(shape)
        return self.builder.tensor(shape, applied([each.at(places[: len(each.shape)]) for each in operands]))

    def _constant(self, op: Op) -> Tensor:
        kind, details = type_from(op.result_types[0]), op.details
        if (kind.shape is None) != ("word" in details):
            raise InputError("a tensor constant is written dense<...>, and a scalar as a number")
        if kind.shape is None:
            return Tensor((), literals.scalar(details["word"], kind.element))
        shape = tuple(size for size in kind.shape if size is not None)
        if shape != kind.shape:
            raise InputError("a constant has no dynamic sizes")
        if "values" not in details:
            found = self.source.literals
            details["values"] = (
                found.dense(details["dense"], shape, kind.element)
                if "dense" in details
                else found.resource(details["dense_resource"], shape, kind.element)
            )
        if isinstance(values := details["values"], int | Expr):
            return Tensor(shape, values)
        return self.builder.new_buffer(shape, kind.element, values).tensor
