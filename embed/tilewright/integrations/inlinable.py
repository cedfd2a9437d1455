"""Matmuls as LLVM IR that another compiler, such as Numba or TVM, links and inlines."""

import functools
import re
from collections.abc import Collection
from typing import NamedTuple

import llvmlite.binding as binding

from tilewright.compiler import ir, permission
from tilewright.compiler.linker import Linked
from tilewright.library import Product
from tilewright.machine.target import Target
from tilewright.ops.dense.emitter import DONE, Emitter
from tilewright.ops.operation import Operation
from tilewright.support import llvm

# The strides count bytes.
_MATRIX = ("rows", "columns", "down", "across")
_NO_UNROLLING, _NO_RUNTIME_UNROLLING = "llvm.loop.unroll.disable", "llvm.loop.unroll.runtime.disable"
# IREE aborts if a function allows for shorter vectors than its target has.
_VECTOR_LENGTHS = re.compile(r" vscale_range\(\d+,\d+\)")


class Inlinable(NamedTuple):
    """A module that defines `symbol`, with `tiles` inlined into it."""

    symbol: str
    llvm_ir: str
    tiles: tuple[str, ...]
    # The most bytes of scratch memory that a call needs.
    scratch: int


@functools.lru_cache(maxsize=256)
def strided_matmul(
    product: Product,
    sizes: tuple[int | None, ...],
    accumulate: bool,
    target: Target,
    parts: int | None = None,
) -> Inlinable:
    """A function of lhs, rhs and out: for each, its address and its _MATRIX. It returns a tw_status.

    It checks them and finds its own scratch memory, unless it is done in `parts`. It then takes `scratch`,
    `id` and `count` too, and with one part ignores the last two. A size of None is that of the matrices.
    """
    module, kind = ir.Module(target), "update" if accumulate else "product"
    described = (kind, product.name, *sizes, parts, target.cpu, f"{target.cpu_data:x}")
    symbol = re.sub(r"\W", "_", f"tilewright_{'_'.join(map(str, described))}")
    parameters = []
    for name in ("lhs", "rhs", "out"):
        parameters += [f"ptr %{name}", *(f"{module.word} %{name}_{member}" for member in _MATRIX)]
    given = ("%lhs_rows", "%rhs_columns", "%lhs_columns")
    m, n, k = (value if size is None else size for value, size in zip(given, sizes, strict=True))
    problem: dict[str, ir.Value] = {"m": m, "n": n, "k": k, "batch": 1}
    problem |= {"lhs": "%lhs", "lhs_stride_m": "%lhs_down", "lhs_stride_k": product.lhs.size}
    problem |= {"rhs": "%rhs", "rhs_stride_k": "%rhs_down", "rhs_stride_n": product.rhs.size}
    problem |= {"out": "%out", "out_stride_m": "%out_down", "addend": "%out", "addend_stride_m": "%out_down"}
    emitter = Emitter(Operation(product, product.sum), problem, target, product.sum if accumulate else None)

    sharing = ["ptr %scratch", f"{module.word} %id", f"{module.word} %count"] if parts else []
    body = module.function(f"i32 @{symbol}", [*parameters, *sharing], "alwaysinline")
    if parts:
        status = emitter.multiply(body, "%scratch", *(("%id", "%count") if parts > 1 else ()))
    else:
        matrices, elements = (each.split()[1] for each in parameters), (product.lhs, product.rhs, product.sum)
        status = body.call("tw_check_matrices", *matrices, m, n, k, *(each.size for each in elements))
        body.finish_if(body.value(f"icmp ne i32 {status}, {DONE}"), [f"ret i32 {status}"])
        if not emitter.is_static:
            # Only small products are worth the code that inlining costs.
            body.finish_if(
                body.value(f"icmp ne i32 {emitter.multiply_if_small(body)}, 0"), [f"ret i32 {DONE}"]
            )
            body.do(f"ret i32 {body.value(ir.call(f'{symbol}_large', parameters, 'i32'))}")
            body = module.function(f"linkonce_odr i32 @{symbol}_large", parameters, "noinline")
        status = emitter.multiply_with_own_scratch(body)
    body.do(f"ret i32 {status}")

    linked = Linked(str(module), target, quick=not emitter.wants_o3)
    # Loops that the library keeps rolled, to be small, may be short: unrolled, the sums stay in registers.
    text = linked.llvm_ir if None in sizes else linked.llvm_ir.replace(_NO_UNROLLING, _NO_RUNTIME_UNROLLING)
    # The importer inlines every function, which machine code does not survive. Its programs have libc.
    text = llvm.without_cpu_attributes(permission.asking_through("syscall", text))
    with llvm.LOCK:
        return Inlinable(symbol, str(importable(text, [symbol])), linked.tiles, emitter.most_scratch)


def importable(text: str, exports: Collection[str]) -> binding.ModuleRef:
    """Functions that the importer may inline for its own CPU, and drop once it has."""
    module = llvm.parse(_VECTOR_LENGTHS.sub("", text))
    for name in exports:
        module.get_function(name).linkage = binding.Linkage.linkonce_odr
    return module
