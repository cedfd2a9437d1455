"""Operands for a sparse kernel, and SciPy's result for them."""

from math import prod
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import tilewright as tw

DATA = Path(__file__).parents[2] / "shared/data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the operators are not in ../shared/data")

SMALL = np.array([[0, 2.0, 0, -1], [0, 0, 0, 0], [3, 0.5, 0, 4]])  # with an empty row and an empty column
_draws = np.random.default_rng(0).random((2, 70, 61))
LARGE = scipy.sparse.csr_array(_draws[0] * (_draws[1] < 0.4))


def random(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(dtype)


def reference(matrix, side, x):
    """SciPy's product with one tensor, in float64."""
    matrix = scipy.sparse.csr_array(matrix if side == "left" else matrix.T)
    x = x if side == "left" else x.swapaxes(0, 1)
    y = (matrix @ x.reshape(len(x), prod(x.shape[1:])).astype(float)).reshape(matrix.shape[0], *x.shape[1:])
    return y if side == "left" else y.swapaxes(0, 1)


def assert_close(actual, expected):
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=32 * np.finfo(actual.dtype).eps * scale)


class Trial:
    """A kernel and its operands, with NaN wherever it must not read or must overwrite."""

    def __init__(self, matrix, side="right", outer=9, padding=(0, 0), **options):
        matrix = scipy.sparse.csr_array(matrix)
        x_used, self._used = (outer, outer) if side == "left" else matrix.shape
        strides = {"x_stride": x_used + padding[0], "y_stride": self._used + padding[1]}
        self.kernel = kernel = tw.sparse_kernel(matrix, side=side, outer=outer, **strides, **options)
        self.x, self.y = x, y = random(kernel.x_shape, kernel.dtype), random(kernel.y_shape, kernel.dtype, 1)
        x[..., -1], y[..., -1] = x[..., 0], y[..., 0]
        x[:, x_used:] = np.nan
        unread = np.flatnonzero(abs(matrix).sum(axis=int(side == "right")) == 0)
        x[(unread,) if side == "left" else (slice(None), unread)] = np.nan
        self.values = None
        if options.get("runtime_values"):
            self.values = random(matrix.nnz, kernel.dtype, 2)
            matrix = scipy.sparse.csr_array((self.values, matrix.indices, matrix.indptr), matrix.shape)
        self._expected = y.astype(float)
        if not options.get("accumulate"):
            y[:, : self._used], self._expected[:, : self._used] = np.nan, 0
        self._expected[:, : self._used] += reference(matrix, side, x[:, :x_used])

    def verify(self, y):
        assert_close(y, self._expected)
        np.testing.assert_array_equal(y[..., -1], y[..., 0], "equal runs must give the same bits")
        np.testing.assert_array_equal(y[:, self._used :], self._expected[:, self._used :])
