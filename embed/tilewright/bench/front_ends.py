"""A dynamic-size `compile`, Numba's `matmul` and TVM's `schedule_matmul`, against `tw.matmul`."""

import argparse
import functools
import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.aot import mlir
from tilewright.aot.execute import Program
from tilewright.machine.target import Target
from tilewright.ops.dense import cases
from tilewright.ops.matmul_call import matmul
from tilewright.support.report import table

from .contest import best_times, require_right
from .work import Way, Work

_SHAPES = ("1024x1024x1024", "128x1536x384")
_SOURCE = """
func.func @matmul(%a: MATRIX, %b: MATRIX, %c: MATRIX) -> MATRIX {
  %zero = arith.constant 0.0 : f32
  %zeros = linalg.fill ins(%zero : f32) outs(%c : MATRIX) -> MATRIX
  %result = linalg.matmul ins(%a, %b : MATRIX, MATRIX) outs(%zeros : MATRIX) -> MATRIX
  return %result : MATRIX
}""".replace("MATRIX", "tensor<?x?xf32>")


def work_for(case: cases.Case) -> Work:
    return Work(case, *case.arrays(), 1)


def speeds(work: Work, ways: Mapping[str, Sequence[Way]]) -> dict[str, float]:
    """The GFLOP/s of each contender's best way, once all have given the right result."""
    expected = work.a @ work.b
    for name in ways:
        for way in ways[name]:
            work.out.fill(np.nan)
            way()
            require_right(np.allclose(work.out, expected, atol=1e-6 * work.case.k), name, work.case)
    return {name: work.case.operations / seconds / 1e9 for name, seconds in best_times(ways, 0.5).items()}


def _compiled(work: Work) -> Way:
    program = Program(mlir.parse(_SOURCE)[0], Target.host())
    sizes = {"M": work.case.m, "N": work.case.n, "K": work.case.k}
    scratch = np.empty(program.bind("_scratch_size", sizes)(), np.uint8)
    return program.bind("", {**sizes, "lhs": work.a, "rhs": work.b, "result": work.out, "scratch": scratch})


def _in_numba(work: Work) -> Way:
    import numba

    from tilewright.integrations.numba import matmul

    return functools.partial(numba.njit(lambda a, b, out: matmul(a, b, out)), work.a, work.b, work.out)


def tvm_schedule(case: cases.Case) -> Any:
    from tvm import s_tir, te

    a, b = te.placeholder((case.m, case.k), name="A"), te.placeholder((case.k, case.n), name="B")
    k = te.reduce_axis((0, case.k), "k")
    c = te.compute((case.m, case.n), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")
    return s_tir.Schedule(te.create_prim_func([a, b, c]))


def tvm_call(schedule: Any, work: Work) -> Way:
    import tvm

    from tilewright.integrations.tvm import llvm_target

    built = tvm.tirx.build(schedule.mod, target=llvm_target())
    return functools.partial(built["main"], *map(tvm.runtime.from_dlpack, (work.a, work.b, work.out)))


def in_tvm(work: Work) -> Way:
    from tilewright.integrations.tvm import schedule_matmul

    schedule_matmul(schedule := tvm_schedule(work.case), "C")
    return tvm_call(schedule, work)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape", action="append", metavar="MxNxK", help=f"by default {' and '.join(_SHAPES)}"
    )


def run(arguments: argparse.Namespace) -> None:
    optional = {"numba": _in_numba, "tvm": in_tvm}
    makers = {"compile": _compiled} | {
        name: optional[name] for name in optional if importlib.util.find_spec(name)
    }
    rows = []
    for work in (work_for(cases.parse("front_ends", shape)) for shape in arguments.shape or _SHAPES):
        ours = functools.partial(matmul, work.a, work.b, out=work.out, threads=1)
        found = speeds(work, {"tw.matmul": [ours]} | {name: [make(work)] for name, make in makers.items()})
        rows.append([work.case, found["tw.matmul"], *(found[name] / found["tw.matmul"] for name in makers)])
    print(
        f"f32 on one thread of {Target.host().cpu}: GFLOP/s, and each front end's speed as a share of that."
    )
    print(table(["MxNxK", "tw.matmul", *makers], rows))
