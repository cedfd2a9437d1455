"""Tensor intrinsics for TVM that are backed by our tiles, and a matmul schedule that uses them."""

import operator
from typing import Any, NamedTuple

import tvm
from numpy.typing import DTypeLike

from tilewright.library import Product, library_for
from tilewright.machine.target import Target
from tilewright.runtime import dtypes
from tilewright.support.errors import InputError

from . import inlinable, tvm_script


class Intrinsics(NamedTuple):
    """Names for `Schedule.tensorize`, and the tiles behind them."""

    init: str  # C = 0
    update: str  # C += A B
    tiles: tuple[str, ...]


def llvm_target(target: Target | None = None) -> Any:
    """The TVM target to build with. With one that lacks a tile's instructions, LLVM ends the process."""
    target = target or Target.host()
    machine = target._machine_options()
    features = [feature for feature in target.llvm_features.split(",") if feature]
    options = {"kind": "llvm", "mtriple": target.triple, "mcpu": machine["cpu"], "mattr": features}
    return tvm.target.Target(options | ({"mabi": machine["abiname"]} if machine["abiname"] else {}))


def _register(
    product: Product,
    sizes: tuple[int, ...],
    target: Target,
    *,
    is_whole: bool = False,
    parallel: bool = False,
) -> Intrinsics:
    """The update of a whole product runs only once. So it overwrites C, and the init does nothing."""
    if target.portable:
        raise InputError("TVM inlines the tile, so the target cannot be portable")
    update = inlinable.strided_matmul(product, sizes, not is_whole, target, 2 if parallel else 1)
    if update.llvm_ir.count("\ndefine ") > 1:
        raise InputError(f"{update.tiles[0]} cannot be inlined, and TVM keeps no other function")
    names = Intrinsics(f"{update.symbol}_init", update.symbol, update.tiles)
    tvm_script.register_init(names.init, product, sizes, writes=not is_whole)
    tvm_script.register_update(update, product, sizes, target, parallel)
    return names


def register_intrinsics(
    m: int,
    n: int,
    k: int,
    dtype: DTypeLike = "float32",
    *,
    rhs_dtype: DTypeLike | None = None,
    target: Target | None = None,
) -> Intrinsics:
    """Register the intrinsics for an m×n×k block of row-major matrices, whose rows have any stride."""
    m, n, k = map(operator.index, (m, n, k))
    if not all(0 < size < 1 << 31 for size in (m, n, k)):
        raise InputError(f"a block's sizes must be from 1 to 2³¹ - 1, not {m}×{n}×{k}")
    target = target or Target.host()
    lhs, rhs = dtypes.named(dtype), dtypes.named(dtype if rhs_dtype is None else rhs_dtype)
    return _register(dtypes.product_for(lhs, rhs, library_for(target)), (m, n, k), target)


def _tensorize(schedule: Any, block: Any, intrinsics: Intrinsics) -> None:
    """All of the last three loops at once: the blocking is the intrinsic's own."""
    loops = schedule.get_loops(block)[-3:]
    outer, inner = zip(*(schedule.split(loop, [1, None]) for loop in loops), strict=True)
    schedule.reorder(*outer, *inner)
    update = schedule.blockize(inner[0])
    schedule.tensorize(schedule.decompose_reduction(update, outer[-1]), intrinsics.init)
    schedule.tensorize(update, intrinsics.update)


def schedule_matmul(
    schedule: Any, block: Any, *, parallel: bool = False, target: Target | None = None
) -> tuple[str, ...]:
    """Tensorize `C[i, j] += A[i, k] * B[k, j]`, and return the names of the tiles that it uses.

    `block` is a block of `schedule` or its name. Its last three loops are i, j and k, of constant extents.
    """
    target = target or Target.host()
    block = schedule.get_sblock(block) if isinstance(block, str) else block
    extents = [schedule.get(loop).extent for loop in schedule.get_loops(block)[-3:]]
    name, reads = schedule.get(block).name_hint, schedule.get(block).reads
    is_static = all(isinstance(extent, tvm.tirx.IntImm) and extent.value for extent in extents)
    if len(extents) < 3 or len(reads) != 2 or not is_static:
        raise InputError(f"{name} is not a matmul of constant, non-zero sizes")
    lhs, rhs = (dtypes.named(str(read.source.dtype)) for read in reads)
    product = dtypes.product_for(lhs, rhs, library_for(target))
    intrinsics = _register(product, tuple(map(int, extents)), target, is_whole=True, parallel=parallel)
    try:
        # A copy first, so that a refusal leaves the schedule as it was.
        _tensorize(schedule.copy(), block, intrinsics)
    except tvm.s_tir.ScheduleError as error:
        form = f"C[i, j] += A[i, k] * B[k, j], summed in {product.sum.numpy} from zero"
        raise InputError(f"{name} is not {form}") from error
    _tensorize(schedule, block, intrinsics)
    return intrinsics.tiles
