"""MKL's and OpenBLAS's C functions, as peers."""

import ctypes
import functools
import importlib.metadata
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import threadpoolctl

from tilewright.ops.dense.cases import Case
from tilewright.runtime import native
from tilewright.runtime.native import Array

from .work import Way, Work

# Makes a call of a C function with these arguments, from Python or from a compiled loop.
Binder = Callable[..., Way]
ROW_MAJOR, COLUMN_MAJOR, PLAIN, TRANSPOSED = 101, 102, 111, 112
_PACKED, _B_MATRIX, _FIXED_OFFSET = 151, 162, 173
_MKL_TYPES = {"f16f16f32": "f16f16f32", "bf16bf16f32": "bf16bf16f32", "u8s8s32": "s8u8s32"}


def through_ctypes(function: Any, *arguments: Any) -> Way:
    """With the arguments converted ahead of time."""

    def converted(value: Any) -> Any:
        if isinstance(value, np.floating):
            return np.ctypeslib.as_ctypes_type(value.dtype)(float(value))
        return value.ctypes.data_as(ctypes.c_void_p) if isinstance(value, np.ndarray) else value

    function.restype = None
    return functools.partial(function, *map(converted, arguments))


@functools.cache
def mkl_library() -> ctypes.CDLL | None:
    """The MKL that pip installed, if any."""
    try:
        files = importlib.metadata.files("mkl") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    # One OpenMP runtime for it and for PyTorch, or their idle threads compete.
    os.environ.setdefault("MKL_THREADING_LAYER", "GNU")
    return next((ctypes.CDLL(str(file.locate())) for file in files if "libmkl_rt." in file.name), None)


@functools.cache
def openblas_library() -> Any:
    """threadpoolctl's handle on the OpenBLAS of NumPy's wheel, if that is the NumPy here."""
    loaded = threadpoolctl.ThreadpoolController().select(internal_api="openblas").lib_controllers
    return next((each for each in loaded if hasattr(each.dynlib, "scipy_cblas_sgemm64_")), None)


class Gemm:
    """A product in CBLAS's terms."""

    def __init__(self, work: Work) -> None:
        case, a, b, out, _ = self._work = work
        real, self.letter = (np.float64, "d") if out.dtype == np.float64 else (np.float32, "s")
        self.one, self.zero = real(1), real(0)
        self.lda, self.ldb, self.ldc = (max(array.strides[-2:]) // array.itemsize for array in (a, b, out))
        self.layout = (ROW_MAJOR, *(TRANSPOSED if case.transposed == side else PLAIN for side in "ab"))
        self.sizes = (case.m, case.n, case.k)
        self.head = (*self.layout, *self.sizes, self.one)

    def ways(self, routine: Callable[[str], Any], bind: Binder) -> Iterator[Way]:
        """What every BLAS has, GEMM first. `routine` finds a function by a name such as "sgemm"."""
        case, a, b, out, _ = self._work
        yield bind(
            routine(f"{self.letter}gemm"), *self.head, a, self.lda, b, self.ldb, self.zero, out, self.ldc
        )
        if case.batch == 1 and (case.m == 1) != (case.n == 1):
            matrix, ld, vector = (b.T, self.ldb, a) if case.m == 1 else (a, self.lda, b)
            by_rows = matrix.strides[1] == matrix.itemsize
            layout = (PLAIN, *matrix.shape) if by_rows else (TRANSPOSED, *matrix.T.shape)
            gemv = routine(f"{self.letter}gemv")
            yield bind(gemv, ROW_MAJOR, *layout, self.one, matrix, ld, vector, 1, self.zero, out, 1)


def openblas(work: Work, bind: Binder) -> Iterator[Way]:
    library = openblas_library()
    library.set_num_threads(work.threads)
    yield from Gemm(work).ways(lambda name: library.dynlib[f"scipy_cblas_{name}64_"], bind)


def _mkl_routine(case: Case) -> str | None:
    if case.is_blas:
        return "cblas_sgemm" if case.types == Case.types else "cblas_dgemm"
    return f"cblas_gemm_{_MKL_TYPES[case.types]}" if case.types in _MKL_TYPES else None


def mkl(work: Work, bind: Binder = through_ctypes) -> Iterator[Way]:
    case, a, b, out, threads = work
    if not (name := _mkl_routine(case)):
        return
    library: Any = mkl_library()
    library.MKL_Set_Num_Threads(threads)
    # Without bf16 instructions, its bf16 product heeds only OpenMP's limit.
    threadpoolctl.threadpool_limits(threads, "openmp")
    gemm = Gemm(work)

    def arguments(layout: tuple[int, ...], rhs: Array, *alpha: Any) -> tuple[Any, ...]:
        if out.dtype.kind != "i":
            return *layout, *gemm.sizes, *alpha, a, gemm.lda, rhs, gemm.ldb, gemm.zero, out, gemm.ldc
        operands = a, gemm.lda, 0, rhs, gemm.ldb, 0, gemm.zero, out, gemm.ldc, np.zeros(1, np.int32)
        return *layout, _FIXED_OFFSET, *gemm.sizes, *alpha, *operands

    if not case.is_blas:
        yield bind(library[name], *arguments(gemm.layout, b, gemm.one))
    # Only a compiled loop can call once for each matrix of a batch.
    elif case.batch == 1 or bind is not through_ctypes:
        yield from gemm.ways(lambda routine: library[f"cblas_{routine}"], bind)
    if case.batch > 1:
        x, y, z = ((each[0], each.shape[-1], each[0].size) for each in (a, b, out))
        yield bind(library[f"{name}_batch_strided"], *gemm.head, *x, *y, gemm.zero, *z, case.batch)
    if case.prepacked:
        size_of = library[f"{name}_pack_get_size"]
        size_of.restype = ctypes.c_size_t
        packed = native.aligned_empty((size_of(_B_MATRIX, *gemm.sizes),), np.dtype(np.uint8))
        # f32 and f64 take alpha as they pack, and the others as they multiply.
        early, late = ([gemm.one], []) if case.is_blas else ([], [gemm.one])
        source = gemm.layout[2], *gemm.sizes, *early, b, gemm.ldb
        through_ctypes(library[f"{name}_pack"], ROW_MAJOR, _B_MATRIX, *source, packed)()
        yield bind(library[f"{name}_compute"], *arguments((*gemm.layout[:2], _PACKED), packed, *late))


def mkl_jit(work: Work, bind: Binder) -> Iterator[Way]:
    """The kernel that MKL generates for one small shape."""
    library: Any = mkl_library()
    gemm, jitter = Gemm(work), ctypes.c_void_p()
    create = library[f"mkl_cblas_jit_create_{gemm.letter}gemm"]
    through_ctypes(create, ctypes.byref(jitter), *gemm.head, gemm.lda, gemm.ldb, gemm.zero, gemm.ldc)()
    kernel_of = library[f"mkl_jit_get_{gemm.letter}gemm_ptr"]
    kernel_of.restype = ctypes.c_void_p
    yield bind(kernel_of(jitter), jitter.value, work.a, work.b, work.out)
