"""Small products called from a compiled loop, with no Python between calls: ours, and the C libraries'."""

import functools
import os
from collections.abc import Iterator

import numpy as np

from tilewright.aot import mlir
from tilewright.aot.execute import Program
from tilewright.machine.target import Target
from tilewright.ops.dense.cases import Case
from tilewright.runtime import native_loops

from . import blas, libxsmm, mlir_text
from .work import Peer, Way, Work

# LIBXSMM generates one kernel for a whole product, which is meant for those that fit in L2.
_MOST_ELEMENTS = 3 * 256**2
# In one loop, so that entering it from Python does not count.
_FEWEST_OPERATIONS = 4_000_000


def suits(case: Case) -> bool:
    is_small = case.m * case.k + case.k * case.n + case.m * case.n <= _MOST_ELEMENTS
    return is_small and case.is_blas and not (case.transposed or case.pitch or case.prepacked)


def repeats(case: Case) -> int:
    """How many times each of these ways does the work."""
    return 1 if case.batch > 1 else _FEWEST_OPERATIONS // case.operations + 1


def _binder(work: Work) -> blas.Binder:
    return functools.partial(native_loops.bind, repeats=repeats(work.case))


def ours(work: Work) -> Iterator[Way]:
    """What `tilewright compile` makes for this one shape."""
    a, b = (array[0] if work.case.batch > 1 else array for array in (work.a, work.b))
    (function,) = mlir.parse(mlir_text.matmul_source(a, b))
    program = Program(function, Target.host())
    scratch = np.empty(program.bind("_scratch_size", {})(), np.uint8)
    call = program.bind("", {"lhs": 0, "rhs": 0, "result": 0, "scratch": 0})
    yield _binder(work)(call.func, work.a, work.b, work.out, scratch, owner=program)


def in_libxsmm(work: Work) -> Iterator[Way]:
    for call in libxsmm.Libxsmm().dense(work.a, work.b, work.out):
        yield _binder(work)(*call)


def _mkl(work: Work) -> Iterator[Way]:
    yield from blas.mkl(work, _binder(work))
    yield from blas.mkl_jit(work, _binder(work))


def _openblas(work: Work) -> Iterator[Way]:
    return blas.openblas(work, _binder(work))


def installed() -> dict[str, Peer]:
    peers = {
        "OpenBLAS": (_openblas, blas.openblas_library()),
        "MKL": (_mkl, blas.mkl_library()),
        "LIBXSMM": (in_libxsmm, os.environ.get(libxsmm.VARIABLE)),
    }
    return {name: ways for name, (ways, present) in peers.items() if present}
