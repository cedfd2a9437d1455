"""What tw.matmul costs apart from the product: compiling, loading from the cache, and each call."""

import argparse
import contextlib
import functools
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tilewright.ops.matmul_call import matmul
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from .contest import require_right
from .summary import OURS

_FIRST_CALL = """
import sys, time, numpy as np
from tilewright import matmul
a = np.ones((512, 512), sys.argv[1])
start = time.perf_counter()
matmul(a, a, threads=1)
first = time.perf_counter()
matmul(a, a, threads=1)
print(2 * first - start - time.perf_counter())
"""
_RUNS = 3
_CALLS_PER_SAMPLE = 100

# Each call's a, b and out.
Calls = list[tuple[Any, Any, Any]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def cold_and_cached(dtype: str, **settings: str) -> list[float]:
    """The first call, less its product, in a new process and in a later one. `settings` are for those."""
    with tempfile.TemporaryDirectory(prefix="tilewright-") as cache:
        environment = os.environ | settings | {"TILEWRIGHT_CACHE_DIR": cache}
        command = [sys.executable, "-c", _FIRST_CALL, dtype]
        return [float(subprocess.check_output(command, env=environment)) for _ in range(2)]


def _cases() -> Iterator[tuple[str, Calls]]:
    random = np.random.default_rng(0)

    def floats(*shape: int) -> Any:
        return random.random(shape, np.float32)

    a, v, x, out = floats(8, 8), floats(64), floats(2, 8, 4, 16), floats(8, 8)
    yield "1x1x1", [(floats(1, 1), floats(1, 1), None)]
    yield "8x8x8", [(a, a, None)]
    yield "8x8x8, with out", [(a, a, out)]
    # Only the latest few dozen plans are remembered, so each of these is planned as if for the first time.
    sizes = random.permutation(list(itertools.product(range(1, 17), repeat=3)))
    yield "a new shape, up to 16x16x16", [(floats(m, k), floats(k, n), None) for m, n, k in sizes]
    yield "v @ v, of 64", [(v, v, None)]
    yield "2x4 heads, transposed", [(x.transpose(0, 2, 1, 3), x.transpose(0, 2, 3, 1), None)]
    yield "a partial broadcast", [(floats(2, 1, 8, 8), floats(3, 8, 8), None)]
    yield "a Fortran out", [(a, a, np.asfortranarray(out))]
    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, a.dtype, "w+", shape=a.shape)
    mapped[...] = a
    yield "an np.memmap", [(mapped, a, None)]
    with contextlib.suppress(ImportError):
        import torch

        yield "torch tensors", [(torch.tensor(a), torch.tensor(a), None)]
        yield "torch tensors, with out", [(torch.tensor(a), torch.tensor(a), torch.tensor(out))]


def _call_each(function: Callable[..., Any], calls: Calls) -> None:
    for a, b, out in calls:
        function(a, b) if out is None else function(a, b, out=out)


def _microseconds(calls: Calls) -> tuple[float, float, float]:
    """Of one call, of NumPy's on the same memory, and their ratio."""
    views: Any = [[x if x is None else np.asanyarray(x) for x in call] for call in calls]
    for (a, b, out), (lhs, rhs, _) in zip(calls, views, strict=True):
        found, expected = np.asarray(matmul(a, b, out=out)), lhs @ rhs
        is_right = found.shape == expected.shape and np.allclose(found, expected, rtol=1e-5, atol=0)
        require_right(is_right, OURS, f"{lhs.shape} @ {rhs.shape}")
    repeats = max(_CALLS_PER_SAMPLE // len(calls), 1)
    contenders = {
        each: functools.partial(_call_each, each, given * repeats)
        for each, given in ((matmul, calls), (np.matmul, views))
    }
    ours, numpy = (1e6 * seconds / (len(calls) * repeats) for seconds in take_turns(contenders).values())
    return ours, numpy, ours / numpy


def run(arguments: argparse.Namespace) -> None:
    rows = [
        [dtype, *1e3 * np.min([cold_and_cached(dtype) for _ in range(_RUNS)], axis=0)]
        for dtype in ("float32", "float16", "int8")
    ]
    print(table(["first call, ms", "empty cache", "from the cache"], rows), end="\n\n")
    rows = [[name, *_microseconds(calls)] for name, calls in _cases()]
    print(table(["a float32 call, µs", "Tilewright", "NumPy", "ratio"], rows))
