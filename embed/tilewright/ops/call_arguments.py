"""`out=` and `threads=`, which `matmul`, `conv2d` and `attention` take alike."""

import operator
from typing import Any

import numpy as np

from tilewright.runtime.native import Array, Team

_MOST_THREADS = 1 << 30


def thread_count(threads: int | None) -> int | None:
    if isinstance(threads, Team):
        return threads
    if threads is not None and not hasattr(threads, "__index__"):
        raise TypeError(f"threads must be a whole number, not {threads!r:.40}")
    if threads is not None and operator.index(threads) < 1:
        raise ValueError(f"threads must be 1 or more, not {threads}")
    return threads and min(operator.index(threads), _MOST_THREADS)


def check_output(out: Array, shape: tuple[int, ...], dtype: np.dtype[Any] | None) -> None:
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, and the result has {shape}")
    if not out.flags.writeable:
        raise ValueError("out is read-only")
    if dtype is not None and dtype != out.dtype:
        raise TypeError(f"out is {out.dtype}, but out_dtype is {dtype}")
