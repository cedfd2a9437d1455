"""Products with the weights of GGUF files, against the fastest way that ggml has for each."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.ops.matmul_call import matmul
from tilewright.ops.operation import Sizes
from tilewright.ops.quantized.formats import Format, check_depth, look_up_format
from tilewright.ops.quantized.importing import import_rhs
from tilewright.runtime import native_loops
from tilewright.support.errors import InputError
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from . import ggml
from .contest import require_right
from .summary import MEMORY, NEAR_LIMIT, OURS
from .work import STREAMS, Way, empty

# ggml takes minutes to quantise a large matrix, so its columns are drawn from this many.
_DISTINCT_COLUMNS = 128
_CHECKED_ROWS = 8
# Of the largest result. Both sides round the activations to 8 bits.
_TOLERANCE = 0.03
# With more, the time of reading the weights is no limit.
_MOST_ROWS_BOUND_BY_MEMORY = 8
_MOST_THREADS = 512


class Result(NamedTuple):
    format: str
    sizes: Sizes
    # In GOP/s.
    ours: float
    theirs: float
    # The kind of buffer from which ggml was fastest.
    path: str
    # Of the rate at which the operands, as a file has them, can be read.
    memory_share: float | None

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def shape(self) -> str:
        return "x".join(map(str, self.sizes[:3]))


def _measure(
    form: Format, shapes: Sequence[Sizes], activations: str, threads: int, seconds: float
) -> Iterator[Result]:
    """The shapes differ only in M."""
    assert form.ggml is not None
    random, (_, n, k, _), f32 = np.random.default_rng(0), shapes[0], np.dtype(np.float32)
    distinct = ggml.quantize(random.standard_normal((_DISTINCT_COLUMNS, k), f32), form.ggml)
    values, drawn = import_rhs(distinct, form.name).dequantize(), random.integers(0, _DISTINCT_COLUMNS, n)
    rows = distinct[drawn]
    weights = import_rhs(rows, form.name, activations=activations)
    with ExitStack() as stack:
        layer = ggml.Layer(stack, rows, form.ggml, k, threads)
        for sizes in shapes:
            a, out = empty((sizes.m, k), f32), empty((sizes.m, n), f32)
            a[...], out[...] = random.standard_normal(a.shape, f32), np.nan
            has_limit = threads == 1 and sizes.m <= _MOST_ROWS_BOUND_BY_MEMORY
            size = a.nbytes + rows.nbytes + out.nbytes
            gauges = {f"{MEMORY} {each}": native_loops.reader(size, each) for each in STREAMS if has_limit}
            ours = functools.partial(matmul, a, weights, out=out, threads=threads)
            with layer.products(a) as theirs:
                contenders: dict[str, Way] = {name: each.run for name, each in theirs.items()}
                contenders |= {OURS: ours, **gauges}
                times = take_turns(contenders, seconds=seconds, threaded=threads > 1, gauges=gauges)
                results = {OURS: out, **{f"ggml ({name})": each.result() for name, each in theirs.items()}}
            path, work = min(theirs, key=times.__getitem__), 2e-9 * sizes.m * n * k
            share = min(times[name] for name in gauges) / times[OURS] if gauges else None
            found = Result(form.name, sizes, work / times[OURS], work / times[path], path, share)
            checked = np.linspace(0, sizes.m - 1, _CHECKED_ROWS).astype(int)
            # With `@`, BLAS's threads would spin into the next shape's turns.
            expected = np.einsum("mk,kn->mn", a[checked], values, dtype=np.float64)[:, drawn]
            for name, result in results.items():
                is_close = np.abs(result[checked] - expected).max() <= _TOLERANCE * np.abs(expected).max()
                require_right(is_close and not np.isnan(result).any(), name, f"{found.shape} in {form.name}")
            yield found


def summary(results: Sequence[Result]) -> Iterator[list[object]]:
    groups: dict[str, list[Result]] = {}
    for each in results:
        groups.setdefault(each.format, []).append(each)
    for each in sorted(results, key=lambda each: each.sizes.m):
        groups.setdefault(f"M = {each.sizes.m}", []).append(each)
    groups["all"] = [*results]
    with_room = [each for each in results if (each.memory_share or 0) < NEAR_LIMIT]
    groups[f"  those under {NEAR_LIMIT:.0%} of the memory limit"] = with_room
    for name, group in groups.items():
        if group:
            lowest, mean = min(group, key=lambda each: each.ratio), geometric_mean(x.ratio for x in group)
            yield [name, len(group), mean, lowest.ratio, f"{lowest.shape} {lowest.format}"]


def _checked_format(name: str, shapes: Sequence[Sizes]) -> Format:
    form = look_up_format(name, library_for(Target.host()))
    if form.ggml is None:
        raise InputError(f"ggml has no {form.name}; compare it with --peer onnxruntime")
    for sizes in shapes:
        check_depth(form, sizes.k)
    return form


def compare(
    shapes: Sequence[Sizes], names: Sequence[str], activations: str, threads: int, seconds: float
) -> None:
    forms = [_checked_format(name, shapes) for name in names]
    if threads > _MOST_THREADS:
        raise InputError(f"ggml takes at most {_MOST_THREADS} threads")
    print(
        f"{activations} activations, against ggml {ggml.version()}, "
        f"on {Target.host().cpu} with {threads} thread(s), in GOP/s"
    )
    if os.environ.get("TILEWRIGHT_CPU"):
        print("TILEWRIGHT_CPU does not hold back ggml, which uses all that it was built with.")
    if unused := ggml.unused_features():
        print(
            f"This ggml is no fair peer: it was built without {', '.join(unused)}. Build it on this machine."
        )
    layers: dict[tuple[int, int], list[Sizes]] = {}
    for sizes in shapes:
        layers.setdefault((sizes.n, sizes.k), []).append(sizes)
    results: list[Result] = []
    for form in forms:
        measured = (
            x for each in layers.values() for x in _measure(form, each, activations, threads, seconds)
        )
        progress = tqdm(measured, form.name, len(shapes), leave=False, unit="shape", disable=None)
        found = sorted(progress, key=lambda each: each.sizes.m)
        rows = [
            [x.shape, x.ours, x.theirs, x.path, x.ratio, x.memory_share and f"{x.memory_share:.0%}"]
            for x in found
        ]
        print(
            table([form.name, OURS, "ggml", "from", "ratio", f"of the {MEMORY}"], rows),
            end="\n\n",
            flush=True,
        )
        results += found
    print(table(["ratios", "shapes", "geometric mean", "lowest", "at"], summary(results)))
