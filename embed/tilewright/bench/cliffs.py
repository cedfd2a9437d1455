"""tw.matmul beside numpy.matmul on awkward products, to find where it is the slower choice."""

import argparse
import functools
from collections.abc import Callable, Iterator, Mapping
from statistics import geometric_mean

import numpy as np
import threadpoolctl
from tqdm import tqdm

from tilewright.ops.matmul_call import matmul
from tilewright.runtime.native import Array
from tilewright.support.errors import InputError
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from . import awkward, instructions, options
from .awkward import BLAS_TYPES, DTYPES, Case
from .contest import require_right

# A lower ratio is a cliff.
_CLIFF = 0.8
_WORST_SHOWN = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", action="append", metavar="TEXT", help="the cases with this text in their description")
    add("--seed", type=int, default=0, help="another seed draws other cases (default: 0)")
    options.add_threads(parser)


def _contenders(case: Case, threads: int) -> dict[str, Callable[[], Array]]:
    """Ours and NumPy's, once each has given the right result."""
    a, b, out, bias = case.arrays()
    dtype = np.dtype(DTYPES[case.dtype][1])
    ours = functools.partial(matmul, threads=threads)
    numpy = functools.partial(np.matmul)
    if case.dtype not in BLAS_TYPES:
        ours, numpy = functools.partial(ours, out_dtype=dtype), functools.partial(numpy, dtype=dtype)
    if out is not None:
        ours, numpy = functools.partial(ours, out=out), functools.partial(numpy, out=out)

    def numpy_with_bias() -> Array:
        sums: Array = numpy(a, b)
        sums += bias
        return sums

    calls: dict[str, Callable[[], Array]] = {
        "Tilewright": (lambda: ours(a, b)) if bias is None else lambda: ours(a, b, bias=bias),
        "NumPy": (lambda: numpy(a, b)) if bias is None else numpy_with_bias,
    }
    exact = a.astype(np.float64) @ b.astype(np.float64) + (0 if bias is None else bias)
    for name, call in calls.items():
        if out is not None:
            out.fill(99)
        result = call()
        require_right(np.array_equal(result if out is None else out, exact.astype(dtype)), name, case)
    return calls


def summary(ratios: Mapping[Case, float]) -> Iterator[tuple[str, int, float, float, int]]:
    """NumPy's slow loops for other types would flatter a mean, so those have a row of their own."""
    groups: dict[str, list[float]] = {}
    for case, ratio in ratios.items():
        if case.dtype in BLAS_TYPES:
            groups.setdefault(case.kind, []).append(ratio)
    groups["all f32 and f64"] = [ratio for group in groups.values() for ratio in group]
    groups["f16 and integers"] = [ratio for case, ratio in ratios.items() if case.dtype not in BLAS_TYPES]
    for name, group in groups.items():
        if group:
            yield name, len(group), geometric_mean(group), min(group), sum(each < _CLIFF for each in group)


def run(arguments: argparse.Namespace) -> None:
    threads, texts = options.threads(arguments), arguments.only or [""]
    cases = [case for case in awkward.suite(arguments.seed) if any(text in str(case) for text in texts)]
    if not cases:
        raise InputError(f"--only {texts[0]}: no case has that in its description; try `known` or `f64`")
    instructions.hold_peers()
    rows, ratios = {}, {}
    with threadpoolctl.threadpool_limits(threads, "blas"):
        for case in tqdm(cases, unit="case", leave=False, disable=None):
            ours, numpy = take_turns(_contenders(case, threads), threaded=threads > 1).values()
            ratios[case] = numpy / ours
            rows[case] = [case, 1e6 * ours, 1e6 * numpy, numpy / ours]
    header = ["Tilewright, µs", "NumPy, µs", "ratio"]
    print(table(["case", *header], rows.values()), end="\n\n")
    if len(cases) > _WORST_SHOWN:
        worst = sorted(cases, key=ratios.__getitem__)[:_WORST_SHOWN]
        print(table(["the worst", *header], (rows[case] for case in worst)), end="\n\n")
    print(table(["to NumPy", "cases", "geometric mean", "lowest", f"under {_CLIFF}"], summary(ratios)))
