"""`tilewright bench attention`: against the fastest way that PyTorch has for each shape."""

import argparse
import functools
import itertools
from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np

from tilewright.machine.target import Target
from tilewright.ops.attention.call import attention
from tilewright.ops.dense import tile_speed
from tilewright.ops.dense.cases import check_seconds
from tilewright.runtime import dtypes, native_loops
from tilewright.runtime.native import Array
from tilewright.support.errors import InputError
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from . import options
from .contest import require_right
from .summary import MEMORY, OURS
from .work import STREAMS, Way, empty

_PEAK = "peak"
_CHECKED_QUERIES = 8
# By type, as a share of the largest result. PyTorch rounds the weights to the operands' type.
_TYPES = {"f32": ("float32", 1e-4), "f16": ("float16", 4e-3), "bf16": ("bfloat16", 3e-2)}


class Case(NamedTuple):
    heads: int
    key_heads: int
    queries: int
    keys: int
    depth: int
    causal: bool = False

    @property
    def name(self) -> str:
        heads = self.heads if self.heads == self.key_heads else f"{self.heads}/{self.key_heads}"
        return f"{heads}x{self.queries}x{self.keys}x{self.depth}" + " causal" * self.causal

    @property
    def operations(self) -> int:
        """The multiplies and adds of the scores that are not hidden."""
        seen = np.minimum(np.arange(self.queries) + 1, self.keys).sum() if self.causal else None
        return 4 * self.heads * self.depth * int(seen or self.queries * self.keys)


def _square(heads: dict[int, int], depths: tuple[int, ...], causal: tuple[bool, ...]) -> list[Case]:
    """`heads` is by the tokens."""
    every = itertools.product(causal, heads.items(), depths)
    return [Case(count, count, tokens, tokens, depth, flag) for flag, (tokens, count), depth in every]


GROUPS = {
    "short": _square({12: 12, 32: 12, 64: 12}, (32, 64), (False,)),
    "full": _square({128: 12, 512: 8, 2048: 2}, (32, 64, 128), (False,)),
    "causal": _square({128: 12, 512: 8, 2048: 2}, (32, 64, 128), (True,)),
    "decode": [
        Case(heads, key_heads, 1, keys, depth)
        for heads, key_heads, depth in [(32, 8, 64), (32, 8, 128), (28, 4, 128)]
        for keys in (512, 2048, 8192)
    ],
}


class Result(NamedTuple):
    case: Case
    # In seconds.
    ours: float
    plain: float
    best: float
    way: str
    # Of what bounds it: the peak of the multiplies, and for one query the rate of reading k and v.
    peak_share: float | None
    memory_share: float | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--group", action="append", choices=GROUPS, help="only these shapes (default: all)")
    add("--depth", type=int, action="append", help="only the shapes of this depth")
    add("--type", choices=_TYPES, default="f32", help="(default: %(default)s)")
    options.add_threads(parser)
    add("--seconds", type=float, default=0.1, help="for each contender and shape (default: %(default)s)")


def _pytorch_ways(case: Case, operands: list[Array]) -> dict[str, Way]:
    """Each returns its result."""
    import torch

    kind = getattr(torch, operands[0].dtype.name)
    q, k, v = (torch.from_numpy(x.view(f"i{x.itemsize}")).view(kind) for x in operands)
    fused = torch.nn.functional.scaled_dot_product_attention
    ways: dict[str, Way] = {
        "fused": functools.partial(fused, q, k, v, is_causal=case.causal, enable_gqa=True)
    }
    if case.causal:
        return ways
    # With its heads as the queries of one head, a group reads its keys and values once.
    rows = q.view(1, case.key_heads, -1, case.depth)
    if case.heads > case.key_heads:
        ways["regrouped"] = functools.partial(fused, rows, k, v)
    scores = torch.empty(case.key_heads, rows.shape[2], case.keys, dtype=kind)
    lhs, rhs, values, out = rows[0], k[0].mT, v[0], torch.empty_like(rows[0])

    def unfused() -> Any:
        scores.baddbmm_(lhs, rhs, beta=0, alpha=case.depth**-0.5)
        return torch.bmm(torch.softmax(scores, -1, out=scores), values, out=out)

    return ways | {"unfused": unfused}


def _check(case: Case, operands: list[Array], results: dict[str, Array], tolerance: float) -> None:
    q, k, v = (x[0].astype(np.float64) for x in operands)
    checked = np.unique(np.linspace(0, case.queries - 1, _CHECKED_QUERIES).astype(int))
    grouped = q[:, checked].reshape(case.key_heads, -1, len(checked), case.depth)
    # With `@`, BLAS's threads would spin into the next shape's turns.
    weights = np.exp(np.einsum("hgqd,hkd->hgqk", grouped, k) / case.depth**0.5)
    if case.causal:
        weights *= np.arange(case.keys) <= checked[:, None]
    expected = np.einsum("hgqk,hkd->hgqd", weights / weights.sum(-1, keepdims=True), v)
    for name, result in results.items():
        found = result.reshape(q.shape)[:, checked].reshape(expected.shape)
        is_close = np.abs(found - expected).max() <= tolerance * np.abs(expected).max()
        require_right(is_close and not np.isnan(result).any(), name, case.name)


def _measure(case: Case, element: str, threads: int, seconds: float) -> Result:
    (name, tolerance), random = _TYPES[element], np.random.default_rng(0)
    shapes = [(1, case.heads, case.queries, case.depth), (1, case.key_heads, case.keys, case.depth)]
    out, *operands = (empty(shape, dtypes.named(name)) for shape in shapes for _ in range(2))
    for each in operands:
        each[...] = random.standard_normal(each.shape, np.float32)
    out[...] = np.nan
    ours = functools.partial(attention, *operands, causal=case.causal, out=out, threads=threads)
    theirs = _pytorch_ways(case, operands)
    size = sum(each.nbytes for each in operands)
    readers = STREAMS if threads == case.queries == 1 else ()
    gauges: dict[str, Way] = {f"{MEMORY} {each}": native_loops.reader(size, each) for each in readers}
    peak = tile_speed.peak(tile_speed.fastest_tiles("f32f32f32")) if threads == 1 else None
    limits = {**gauges, _PEAK: peak.call} if peak else gauges
    times = take_turns({OURS: ours, **theirs, **limits}, seconds=seconds, threaded=threads > 1, gauges=limits)

    tensors: dict[str, Any] = {f"PyTorch ({way})": call() for way, call in theirs.items()}
    results = {OURS: out.astype(np.float32), **{way: x.float().numpy() for way, x in tensors.items()}}
    _check(case, operands, results, tolerance)
    way, time = min(theirs, key=times.__getitem__), times[OURS]
    peak_share = case.operations / time / (peak.operations / times[_PEAK]) if peak else None
    memory_share = min(times[each] for each in gauges) / time if gauges else None
    return Result(case, time, times["fused"], times[way], way, peak_share, memory_share)


def _rows(results: list[Result]) -> Iterator[list[object]]:
    for x in results:
        shares = (share and f"{share:.0%}" for share in (x.peak_share, x.memory_share))
        rates = (x.case.operations / time / 1e9 for time in (x.ours, x.best))
        yield [x.case.name, x.ours * 1e6, *rates, x.way, x.best / x.ours, x.plain / x.ours, *shares]


def run(arguments: argparse.Namespace) -> None:
    import torch

    threads = options.threads(arguments)
    check_seconds(arguments.seconds)
    groups = {
        name: cases
        for name in arguments.group or GROUPS
        if (cases := [case for case in GROUPS[name] if case.depth in (arguments.depth or [case.depth])])
    }
    if not groups:
        raise InputError("no shape has this depth")
    torch.set_num_threads(threads)
    print(
        f"{arguments.type} attention, against PyTorch {torch.__version__}, on {Target.host().cpu} "
        f"with {threads} thread(s), in GFLOP/s\nA shape is heads (/ key heads) x queries x keys x depth.\n"
    )
    columns = ["µs", OURS, "PyTorch", "way", "ratio", "to fused", f"of the {_PEAK}", f"of the {MEMORY}"]
    summary: list[list[object]] = []
    for name, cases in groups.items():
        with torch.inference_mode():
            results = [_measure(case, arguments.type, threads, arguments.seconds) for case in cases]
        print(table([name, *columns], _rows(results)), end="\n\n", flush=True)
        ratios = {each.case.name: each.best / each.ours for each in results}
        lowest = min(ratios, key=ratios.__getitem__)
        summary.append([name, len(ratios), geometric_mean(ratios.values()), ratios[lowest], lowest])
    print(table(["ratios", "shapes", "geometric mean", "lowest", "at"], summary))
