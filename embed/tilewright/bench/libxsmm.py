"""LIBXSMM 1.17's kernels, as a peer to compare with."""

import ctypes
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from tilewright.runtime.native import Array, aligned_copy
from tilewright.support.errors import InputError

# A function of three pointers, with its arguments. Holding the arrays keeps them alive.
Call = tuple[int | Array, ...]
VARIABLE = "TILEWRIGHT_LIBXSMM"
# Its names for instruction sets, by the bytes in a vector.
_ARCHITECTURES = {32: b"hsw"}


class Libxsmm:
    def __init__(self, path: Path | None = None) -> None:
        # It would set this, and OpenMP would then hold this thread, and all that it starts, to one core.
        os.environ.setdefault("OMP_PROC_BIND", "false")
        try:
            self._library = ctypes.CDLL(str(path or os.environ.get(VARIABLE) or "libxsmm.so"))
            self._library.libxsmm_create_xcsr_soa  # noqa: B018 (later versions lack it)
        except (OSError, AttributeError) as error:
            raise InputError(
                f"cannot load LIBXSMM 1.17 ({error}); give its libxsmm.so with --libxsmm or {VARIABLE}"
            ) from None
        self._library.libxsmm_init()

    def hold_to(self, vector_bytes: int) -> str:
        """To the vectors that we use, when TILEWRIGHT_CPU names a lesser CPU. Returns its instruction set."""
        if vector_bytes in _ARCHITECTURES:
            self._library.libxsmm_set_target_arch(_ARCHITECTURES[vector_bytes])
        return ctypes.string_at(self._call("get_target_arch")).decode()

    def _call(self, name: str, *arguments: Any) -> int:
        function = self._library[f"libxsmm_{name}"]
        function.restype = ctypes.c_void_p
        pointers = (
            ctypes.c_void_p(each.ctypes.data) if isinstance(each, np.ndarray) else each for each in arguments
        )
        return int(function(*pointers) or 0)

    @staticmethod
    def _typed(array: Array, accumulate: bool) -> tuple[str, Any, Any]:
        """The letter of the type, alpha and beta."""
        real = np.ctypeslib.as_ctypes_type(array.dtype)
        return {4: "s", 8: "d"}[array.itemsize], real(1), real(accumulate)

    def dense(self, a: Array, b: Array, out: Array) -> Iterator[tuple[int, Array, Array, Array]]:
        """It is column-major, so it computes the transpose."""
        letter, alpha, beta = self._typed(out, accumulate=False)
        pitches = (ctypes.c_int(array.strides[-2] // array.itemsize) for array in (b, a, out))
        scalars = map(ctypes.byref, [*pitches, alpha, beta, ctypes.c_int(0), ctypes.c_int(0)])
        if kernel := self._call(f"{letter}mmdispatch", b.shape[-1], *a.shape[-2:], *scalars):
            yield kernel, b, a, out

    def fused(
        self, matrix: scipy.sparse.csr_array, side: str, accumulate: bool, x: Array, y: Array
    ) -> Iterator[Call]:
        """Each of its kernels for tensors with fused runs: CSR, on the right also CSC, and dense."""
        letter, alpha, beta = self._typed(x, accumulate)
        rows, columns = matrix.shape
        is_left, blob = side == "left", np.zeros(256, np.uint8)

        def described(pitch: int) -> ctypes.c_void_p:
            """The pitch of a sparse matrix is 0."""
            if is_left:
                sizes = (rows, x.shape[1], columns, pitch, x.shape[1], x.shape[1])
            else:
                sizes = (x.shape[0], columns, rows, rows, pitch, columns)
            address = self._call(f"{letter}gemm_descriptor_init", blob, *sizes, alpha, beta, 0, 0)
            return ctypes.c_void_p(address)

        dense = "create_pgemm_bc_rm" if is_left else "create_pgemm_ac_rm"
        kernels = [
            (self._call(dense, described(columns), x.shape[2]), aligned_copy(matrix.toarray(), x.dtype))
        ]
        for form in [matrix] if is_left else [matrix.tocsc(), matrix]:
            values = aligned_copy(form.data, x.dtype)
            given = described(0), form.indptr.astype(np.uint32), form.indices.astype(np.uint32), values
            kernels.append((self._call(f"create_x{form.format}_soa", *given, x.shape[2]), values))
        for kernel, values in kernels:
            if kernel:
                yield (kernel, values, x, y) if is_left else (kernel, x, values, y)

    def panel(self, matrix: scipy.sparse.csr_array, accumulate: bool, x: Array, y: Array) -> Iterator[Call]:
        """`fsspmdm`, with ordinary stores and with streaming ones."""
        letter, alpha, beta = self._typed(x, accumulate)
        (rows, columns), width = matrix.shape, x.shape[-1]
        dense = matrix.toarray().astype(x.dtype)
        execute = ctypes.cast(self._library[f"libxsmm_{letter}fsspmdm_execute"], ctypes.c_void_p).value or 0
        for streaming in (0, 1):
            sizes = (rows, width, columns, columns, width, width)
            if handle := self._call(f"{letter}fsspmdm_create", *sizes, alpha, beta, streaming, dense):
                yield execute, handle, x, y
