"""`tw_gemm` and CBLAS from an exported C library, against `tw.matmul`."""

import argparse
import ctypes
import functools
import statistics
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_ssize_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.ops.dense import cases
from tilewright.ops.dense.packed_rhs import pack_rhs
from tilewright.ops.matmul_call import matmul
from tilewright.runtime.native import Array
from tilewright.support.errors import InputError
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from . import blas, options, work
from .contest import require_right


def _struct(name: str, **members: Any) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": list(members.items())})


# As in tilewright/gemm.h.
Matrix = _struct("Matrix", data=c_void_p, row_stride=c_ssize_t, column_stride=c_ssize_t)
Arguments = _struct(
    "Arguments",
    flags=c_uint32,
    **dict.fromkeys("mnk", c_ssize_t),
    **dict.fromkeys(("lhs", "rhs", "out", "addend"), Matrix),
    **dict.fromkeys(("weights", "epilogue", "batch"), c_void_p),
    threads=c_ssize_t,
)


def _strides(array: Array | None) -> list[int]:
    """In elements, from product to product, row to row and column to column."""
    return [0] * 3 if array is None else [0, *(stride // array.itemsize for stride in array.strides)][-3:]


def matrix(array: Array | None) -> Any:
    return Matrix(None if array is None else array.ctypes.data, *_strides(array)[1:])


def arguments_for(
    flags: int, a: Array, b: Array, out: Array, addend: Array | None = None, **steps: Array
) -> Any:
    """A tw_gemm_args for arrays with one batch axis or none. It keeps them alive."""
    library = library_for(Target.host())
    flags |= sum(library.flagged[name]["flag"] for name in steps)
    operands = [steps[name].ctypes.data if name in steps else 0 for name in library.structs["tw_epilogue"]]
    epilogue = np.array(operands, np.intp)
    batch = np.array([len(out), *(_strides(each)[0] for each in (a, b, addend, out))], np.intp)
    made = Arguments(flags, *out.shape[-2:], a.shape[-1], *map(matrix, (a, b, out, addend)))
    made.epilogue, made.batch = epilogue.ctypes.data, batch.ctypes.data if out.ndim > 2 else None
    made.arrays = [a, b, out, addend, steps, epilogue, batch]
    return made


def load(folder: Path) -> ctypes.CDLL:
    library, address = ctypes.CDLL(str(folder.absolute() / "lib/libtilewright.so")), ctypes.POINTER(Arguments)
    size = c_ssize_t
    forms: dict[str, tuple[Any, ...]] = {
        "tw_gemm": (c_int, address),
        "tw_gemm_part": (c_int, address, size, size, c_void_p, size),
        "tw_gemm_scratch_size": (size, address, size),
        "tw_gemm_tile": (c_char_p, address),
        "tw_gemm_weights_size": (size, c_uint32, size, size),
        "tw_gemm_pack_weights": (c_int, c_uint32, size, size, ctypes.POINTER(Matrix), c_void_p, size),
        "tw_set_threads": (c_int, size),
        "tw_threads": (size,),
        "tw_core_name": (c_char_p,),
        "tw_status_text": (c_char_p, c_int),
    }
    for name, (result, *parameters) in forms.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


def _contenders(
    library: ctypes.CDLL, case: cases.Case, threads: int, has_epilogue: bool
) -> dict[str, Callable[[], object]]:
    (a, b, out), flags = case.arrays(work.empty), library_for(Target.host()).products[case.types].code
    steps = {"bias": np.ones(case.n, out.dtype), "low": np.zeros(1, out.dtype)} if has_epilogue else {}
    keywords: dict[str, Any] = {"bias": steps["bias"], "clamp": (0, None)} if steps else {}
    given = arguments_for(flags, a, b, out, None, **steps)
    if case.prepacked:
        given.arrays.append(
            weights := np.empty(library.tw_gemm_weights_size(flags, case.n, case.k), np.uint8)
        )
        given.weights = weights.ctypes.data
        library.tw_gemm_pack_weights(flags, case.n, case.k, matrix(b), given.weights, weights.size)
    if status := library.tw_gemm(given):
        raise InputError(f"{case.types} {case}: {library.tw_status_text(status).decode()}")
    calls: dict[str, Callable[[], object]] = {
        "tw.matmul": functools.partial(
            matmul,
            a,
            pack_rhs(b, lhs_dtype=a.dtype) if case.prepacked else b,
            out=out,
            threads=threads,
            **keywords,
        ),
        "tw_gemm": functools.partial(library.tw_gemm, ctypes.pointer(given)),
    }
    if case.is_blas and case.batch == 1 and not (case.prepacked or steps):
        gemm = blas.Gemm(work.Work(case, a, b, out, threads))
        calls["cblas"] = next(gemm.ways(lambda name: library[f"cblas_{name}"], blas.through_ctypes))
    expected = matmul(a, b, **keywords)
    for name, call in calls.items():
        out.fill(0)
        call()
        require_right(np.allclose(out, expected, atol=1e-6 * case.k), name, case)
    return calls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="from tilewright export --for c")
    options.add_threads(parser)
    parser.add_argument("--epilogue", action="store_true", help="with a bias and ReLU")
    cases.add_arguments(parser, ["classic"])


def run(arguments: argparse.Namespace) -> None:
    threads, library, rows = options.threads(arguments), load(arguments.folder), list[list[Any]]()
    library.tw_set_threads(threads)
    for case in cases.chosen(arguments):
        calls = _contenders(library, case, threads, arguments.epilogue)
        seconds = take_turns(calls, seconds=arguments.seconds, threaded=threads > 1)
        shares = (
            seconds["tw.matmul"] / seconds[name] if name in seconds else None for name in ("tw_gemm", "cblas")
        )
        rows.append([case.types, case, case.operations / seconds["tw.matmul"] / 1e9, *shares])
    print(
        f"On {threads} of {Target.host().cpu}'s threads: GOP/s, and the C library's speed as a share of that."
    )
    print(table(["types", "MxNxK", "tw.matmul", "tw_gemm", "cblas"], rows, left=2))
    print(f"Geometric mean of tw_gemm: {statistics.geometric_mean(row[3] for row in rows):.3f}")
