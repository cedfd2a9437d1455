"""Turns what a user gives as a matrix into canonical CSR form."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from tilewright.runtime.arrays import as_array
from tilewright.runtime.dtypes import is_real
from tilewright.support.errors import InputError

from .limits import check_size
from .matrix_market import read_matrix_market


def canonical(matrix: Any) -> scipy.sparse.csr_array:
    """A float64 copy of `matrix`, with sorted indices, duplicates summed and explicit zeros kept."""
    if isinstance(matrix, str | os.PathLike):
        matrix = read_matrix_market(Path(matrix))
    if not scipy.sparse.issparse(matrix):
        matrix = as_array("matrix", matrix)
    if not is_real(matrix.dtype):
        raise TypeError(f"matrix must hold real numbers, not {matrix.dtype}")
    if matrix.ndim != 2:
        raise InputError(f"matrix must have 2 axes, not {matrix.ndim}")
    rows, columns = matrix.shape
    check_size("matrix", rows, columns, 0)
    stored = matrix.nnz if scipy.sparse.issparse(matrix) else np.count_nonzero(matrix)
    check_size("matrix", rows, columns, int(stored))
    if hasattr(matrix, "check_format"):
        matrix = matrix.copy()
        matrix.check_format()  # SciPy's conversions trust the indices
    if matrix.dtype != np.float64 and getattr(matrix, "format", None) == "coo":
        # SciPy would add up duplicates in the narrow type first.
        matrix = scipy.sparse.coo_array((matrix.data.astype(np.float64), matrix.coords), matrix.shape)
    result = scipy.sparse.csr_array(matrix.astype(np.float64, copy=False), copy=True)
    result.sum_duplicates()
    return result


def is_out_of_order(matrix: Any) -> bool:
    """Whether this valid matrix has a `data` that lists its entries otherwise than `canonical` does."""
    if not scipy.sparse.issparse(matrix) or matrix.format not in ("csr", "csc", "coo", "bsr"):
        return False
    rows, columns = matrix.tocoo().coords
    return bool((np.diff(rows.astype(np.int64) * matrix.shape[1] + columns) <= 0).any())
