"""Writes a dense product into a caller's IR, with the planner and the few kernels that it needs.

The logic is in ukernels/dense/compiled.c. This gives it its constants.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.compiler import folding, ir, permission
from tilewright.compiler.ir import Body, Value
from tilewright.library import GENERIC, Element, library_for
from tilewright.machine.target import Target
from tilewright.ops.operation import Layout, Operation, Sizes
from tilewright.ops.planner import Kernel
from tilewright.support import lazy

from .planning import DensePlanner, kernel_addresses, packer
from .products import targets_of

# A tw_status.
DONE, BAD_SIZE, NO_SCRATCH, NO_PERMISSION, NOT_IN_PLACE = range(5)
# Larger than any block.
_ANY_SIZE = 1 << 30
# The members of tw_kernel_set that are for vectors, and what their cases know.
_VECTORS = {"one_column": {"known.n": 1}, "one_row": {"known.m": 1}}

# Members of a tw_problem. Those that are numbers are compiled in, and those that are left out are zero.
Problem = Mapping[str, Value]


def refuse_without_permission(body: Body, kernels: Iterable[Kernel]) -> None:
    """Ends a function that has no other tiles than these, if the system refuses them their registers."""
    if any(permission.is_needed(kernel.tile.features, body.module.target) for kernel in kernels):
        body.finish_unless([permission.ask(body)], [f"ret i32 {NO_PERMISSION}"])


class Case(NamedTuple):
    """A kernel, for the CPUs that have all the features of its planner's target."""

    planner: DensePlanner
    # The members of its tw_case that say which sizes it takes.
    takes: Mapping[str, int]
    is_forced: bool = False

    @property
    def kernel(self) -> Kernel:
        return self.planner.kernels[0]

    @property
    def needs_permission(self) -> bool:
        return not self.is_forced and permission.is_needed(self.kernel.tile.features, self.planner.target)


@dataclass
class Emitter:
    """Its methods write into a body that has the values of `problem`."""

    operation: Operation
    problem: Problem
    target: Target
    # The type of the addend, if there is one. A fill is one element for all.
    addend: Element | None = None
    is_fill: bool = False
    # There are no gaps between the rows of rhs.
    is_rhs_dense: bool = False
    # If weights are packed at compile time, where those for each case's kernel start.
    weights_offsets: Mapping[Kernel, int] | None = None
    # A forced tile, for all sizes and CPUs. With no other to fall back on, see `refuse_without_permission`.
    tile: str | None = None

    def __post_init__(self) -> None:
        library = library_for(self.target)
        is_pointer, unknown = library.structs["tw_problem"], library.constants["TW_UNKNOWN"]
        numbers = {name: value for name, value in self.problem.items() if not is_pointer[name]}
        self._known = {name: value if isinstance(value, int) else unknown for name, value in numbers.items()}
        levels = self._levels()
        self.cases = [case for level in levels for case in level]
        # The case that takes large sizes on a CPU with only the target's own features.
        self.baseline = levels[-1][0]
        # The planner then folds away, and leaves one variant.
        self.is_static = all(self._known[size] != unknown for size in "mnk")
        # O3 would copy the loops for each choice of plan, which takes seconds and gains nothing. And on a CPU
        # without vectors, it warns of each masked loop that it cannot unroll.
        self.wants_o3 = self.is_static and self.baseline.kernel.tile.isa != GENERIC

    def _levels(self) -> list[list[Case]]:
        """The cases of each CPU, fastest first. The last need no more than the target, and never ask."""
        operation, target = self.operation, self.target
        if self.tile is not None:
            planner = DensePlanner.of(operation.product, target, operation.out)
            return [[Case(planner.forced(self.tile, operation.rhs), {}, is_forced=True)]]
        levels = [self._cases_for(each) for each in targets_of(operation.product, target)]
        if any(case.needs_permission for case in levels[-1]):
            levels.append(self._cases_for(permission.if_refused(target)))
        return levels

    def _cases_for(self, target: Target) -> list[Case]:
        operation, module = self.operation, ir.Module(self.target)
        planner = DensePlanner.of(operation.product, target, operation.out)
        sizes = Sizes(*(self._known[size] for size in Sizes._fields))
        request = planner.request(sizes, operation.lhs, operation.rhs, threads=1, is_interruptible=False)
        arguments = module.constant("tw_request", request), planner.facts(module)
        found = folding.evaluate(module, "tw_choose_kernels", "tw_kernel_set", arguments)
        others = [name for name in _VECTORS if found[name] != found["main"]]
        takes = {"main": {f"leaves_{name}": 1 for name in others}} | {name: _VECTORS[name] for name in others}
        return [Case(planner.only(planner.kernels[found[name]]), sizes) for name, sizes in takes.items()]

    def _constant(self, module: ir.Module, case: Case, **more: Value) -> str:
        """The address of its tw_case."""
        operation, planner, total = self.operation, case.planner, self.operation.product.sum
        known = {f"known.{name}": value for name, value in self._known.items()} | {**case.takes}
        is_one_column = case.kernel.along_k and known["known.n"] == 1 and self.is_rhs_dense
        needs_high, needs_low = divmod(planner.target.cpu_data & ~self.target.cpu_data, 1 << 32)
        may_ask = any(each.needs_permission for each in self.cases)
        members: dict[str, Value] = {
            "facts": planner.facts(module),
            "code": planner.code(module, case.kernel),
            "lhs_layout": planner.layout_code(operation.lhs),
            "rhs_layout": planner.layout_code(Layout.COLUMNS if is_one_column else operation.rhs),
            "flags": planner.flags(module, operation.steps),
            "has_addend": int(self.addend is not None),
            "needs_low": needs_low,
            "needs_high": needs_high,
            "needs_permission": int(case.needs_permission),
            "records_permission": int(
                may_ask and operation.rhs == Layout.PANELS and not self.weights_offsets
            ),
            "weights_offset": self.weights_offsets[case.kernel] if self.weights_offsets else 0,
        }
        if self.addend and (self.is_fill or self.addend != total):
            members["convert_addend"] = module.address(packer(self.addend, total))
            members["addend_step"] = 0 if self.is_fill else self.addend.size
        return module.constant("tw_case", members | known | more)

    def multiply(self, body: Body, scratch: Value, id: Value = 0, count: Value = 1, cpu: Value = 0) -> str:
        """Does part `id` of `count`, and gives the status. Only a portable target reads `cpu`."""
        module, members = body.module, dict[str, Value]()
        specialise = functools.partial(module.specialise, linkage="internal")
        for number, case in reversed([*enumerate(self.cases)]):
            name = f"{body.name}.{number}.{'x'.join(map(str, case.kernel.shape))}"
            if not self.is_static:
                plain, code = self._constant(module, case), kernel_addresses(module, case.kernel)
                for is_lhs, side in enumerate(("pack_rhs", "pack_lhs")):
                    code[side] = specialise(f"{name}.{side}", "tw_pack_operand", is_lhs, plain)
                members["code"] = module.constant("tw_kernel_code", code)
            constant = self._constant(module, case, **members)
            # Only the first is inlined: several small functions are quicker to compile than one large one.
            if number:
                members["next"] = specialise(name, "tw_run_case", constant)
        problem = body.struct("tw_problem", self.problem)
        return body.call("tw_run_case", problem, id, count, scratch, cpu, constant)

    def multiply_with_own_scratch(self, body: Body) -> str:
        """From the stack if little is ever needed, and else from the C library."""
        if self.most_scratch <= body.module.library.constants["TW_STACK_BYTES"]:
            return self.multiply(body, body.slot(f"[{self.most_scratch} x i8]"))
        allocate, free = (body.module.address(name)[1:] for name in ("malloc", "free"))
        scratch = body.value(ir.call(allocate, body.words([self.scratch_size(body, self.problem)]), "ptr"))
        status = self.multiply(body, scratch)
        body.do(ir.call(free, [f"ptr {scratch}"]))
        return status

    def multiply_if_small(self, body: Body) -> str:
        """With little code, and no scratch memory from the caller. Gives an i32: whether it did."""
        case = self._constant(body.module, self.baseline)
        return body.call("tw_run_if_small", body.struct("tw_problem", self.problem), case)

    def _through(self, cases: Sequence[Case], symbol: str, body: Body, problem: Problem, cpu: Value) -> Value:
        """Calls a function of the library for each case, with the answer for those before it."""
        answer: Value = 0
        address = body.struct("tw_problem", problem)
        for case in cases:
            answer = body.call(symbol, address, answer, cpu, self._constant(body.module, case))
        return answer

    def scratch_size(self, body: Body, sizes: Problem) -> Value:
        """Enough for these sizes and all smaller ones."""
        return self._through(self.cases, "tw_case_scratch", body, sizes, 0)

    @lazy.attribute
    def most_scratch(self) -> int:
        body = folding.query(ir.Module(self.target))
        size = self.scratch_size(body, dict.fromkeys(Sizes._fields, _ANY_SIZE))
        return folding.number(body, size)

    def weights_size(self, body: Body, sizes: Problem, cpu: Value) -> Value:
        return self._through(self.cases[::-1], "tw_case_weights_size", body, sizes, cpu)

    def pack_weights(self, body: Body, dense: Problem, cpu: Value) -> None:
        """From the problem's `rhs` into its `out`."""
        self._through(self.cases, "tw_case_pack_weights", body, dense, cpu)
