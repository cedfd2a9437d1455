"""Gives embed/native/conv.c what it needs for each set of types: planners, their facts and their variants."""

import functools
from collections.abc import Callable
from typing import Any

from tilewright.library import library_for
from tilewright.machine.cores import host_core
from tilewright.machine.target import Target
from tilewright.ops import variants, widening
from tilewright.ops.epilogue import records
from tilewright.ops.epilogue.records import EpilogueTypes
from tilewright.ops.matmul_rules import result_types
from tilewright.runtime import blas_threads, native
from tilewright.runtime.dtypes import dtype_of
from tilewright.runtime.native import LazyDict, Struct

from .dense_family import DenseFamily
from .depthwise_family import DepthwiseFamily
from .family import Family
from .packed_filter import Form, PackedFilter


def _family_members(name: str, family: Family | None, types: EpilogueTypes) -> dict[str, object]:
    """Those of a conv_family."""
    members: dict[str, object] = dict.fromkeys(("planner", "facts", "variants"), 0)
    if family:
        members = {"planner": native.address(family.symbol), "facts": family.tiles.native_facts}
        members["variants"] = variants.workgroups(family.workgroup, family.tiles.target, types, quick=True)
    return {f"{name}.{key}": value for key, value in members.items()}


def _record(key: tuple[Any, ...]) -> Struct:
    """The conv_record for a key of conv.h."""
    x, w, out, is_depthwise, steps = key
    target, core, form = Target.host(), host_core(), w if isinstance(w, Form) else None
    library = library_for(target)
    w = dtype_of(form.product.rhs) if form else w
    product, epilogue = types = result_types(x, w, out, records.asked(steps, library), library)
    dense = DenseFamily.of(product, target, epilogue.out, core)
    depthwise = DepthwiseFamily.of(product, target, epilogue.out, core) if is_depthwise else None
    members = {
        **_family_members("depthwise", depthwise, epilogue),
        **_family_members("dense", dense.only(form.kernel) if form else dense, epilogue),
        "out_dtype": dtype_of(epilogue.out),
        "most_depth": widening.unchecked_depth(types, has_acc=False),
    }
    return Struct.of("conv_record", members | records.members(epilogue, library) | blas_threads.defaults())


_records = LazyDict(_record)


def forget_calls() -> None:
    """Plan each call afresh: for when the environment changes within a process."""
    _records.clear()


@functools.cache
def builtin() -> Callable[..., Any]:
    """It takes the arguments that conv.c lists."""
    members = {"records": _records, "filter_type": PackedFilter, "panels_name": "_native"}
    return native.builtin("tw_conv2d_call", Struct.of("conv_context", members))
