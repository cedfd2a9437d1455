"""Sparse kernels against LIBXSMM on one thread, over the operators of EDGE and PyFR."""

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence
from math import comb, prod
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import scipy.sparse
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from tilewright.compiler import jit
from tilewright.machine.target import Target
from tilewright.ops.sparse import schedule
from tilewright.ops.sparse.kernel import DTYPES, sparse_kernel
from tilewright.ops.sparse.matrices import canonical
from tilewright.ops.sparse.vectors import best_unit
from tilewright.runtime.native import aligned_copy
from tilewright.runtime.native_loops import bind
from tilewright.support.errors import InputError
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from .contest import require_right
from .libxsmm import VARIABLE, Call, Libxsmm
from .summary import OURS
from .work import PAST_CACHE_LINE, empty

_FLOPS_PER_LOOP = 2_000_000
# How far each lap moves the output, in bytes. A small kernel's speed depends on where in their pages
# its operands lie, because a core takes a load for an earlier store with the same low address bits.
_SHIFTS = (0, 1344, 2688)


class Operator(NamedTuple):
    name: str
    matrix: scipy.sparse.csr_array
    side: str
    outer: int
    accumulate: bool = False
    runtime_values: bool = False
    columns: int | None = None  # of a wide panel
    vectors: int = 1  # that fused runs fill
    offset: int = 0  # of the tensors from a cache line, in bytes


class Speeds(NamedTuple):
    ours: float
    theirs: float
    ratio: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--edge", type=Path, metavar="DIR", help="EDGE's operators: tet4_*.mtx")
    add("--pyfr", type=Path, metavar="DIR", help="PyFR's operators: every .mtx file below this folder")
    usual, known = range(2, 7), range(2, 8)
    add("--orders", type=int, nargs="+", default=usual, choices=known, help="of EDGE (default: 2 to 6)")
    add("--vectors", type=int, default=1, choices=(1, 2), help="that EDGE's runs fill (default: 1)")
    add("--aligned", action="store_true", help="start EDGE's tensors on a cache line, as NumPy does not")
    add("--columns", type=int, default=960, help="of PyFR's panel, a multiple of 16 (default: 960)")
    add("--dtype", nargs="+", choices=DTYPES, default=DTYPES, help="(default: both)")
    add("--libxsmm", type=Path, metavar="FILE", help=f"libxsmm.so, version 1.17 (default: ${VARIABLE})")


def edge_cases(folder: Path, order: int) -> Iterator[Operator]:
    """Each product of one order, with the corner, the values and the accumulation that a solver uses."""
    lower_modes, face_modes = comb(order + 1, 3), comb(order + 1, 2)
    star = canonical(canonical(folder / "tet4_starMatrix_csr.mtx").T)  # the file holds its transpose
    yield Operator(f"order {order} star", star, "left", lower_modes, accumulate=True, runtime_values=True)
    solver = canonical(folder / "tet4_fluxMatrix_csr_de.mtx")
    yield Operator(f"order {order} flux solver", solver, "left", face_modes, runtime_values=True)
    corners = {"stiffT": np.s_[:, :lower_modes], "stiffV": np.s_[:lower_modes, :]}
    for kind, count in {"stiffT": 3, "stiffV": 3, "fluxL": 4, "fluxN": 12, "fluxT": 4}.items():
        for index in range(count):
            whole = canonical(folder / f"tet4_{order - 1}_{kind}_{index}_csr.mtx")
            matrix, accumulate = whole[corners.get(kind, np.s_[:, :])], kind in ("stiffV", "fluxT")
            yield Operator(f"order {order} {kind}_{index}", matrix, "right", 9, accumulate)


def pyfr_cases(folder: Path, columns: int) -> Iterator[Operator]:
    """The panels start on a cache line, since LIBXSMM's streaming stores need that."""
    if not (paths := sorted(folder.rglob("*.mtx"))):
        raise InputError(f"{folder}: no .mtx files here")
    for path in paths:
        yield Operator(
            str(path.relative_to(folder).with_suffix("")), canonical(path), "left", 1, columns=columns
        )


def _repeated(call: Call, count: int) -> Callable[[], object]:
    """One call can be far shorter than a call from Python. By address, a tensor is not a batch."""
    return bind(*(each if isinstance(each, int) else each.ctypes.data for each in call), repeats=count)


class Race:
    """Our kernel for one case, and those of LIBXSMM's that give the right result, on the same operands."""

    def __init__(self, case: Operator, dtype: np.dtype[np.floating], peer: Libxsmm) -> None:
        runs = case.columns or case.vectors * best_unit(Target.host(), dtype).lanes
        options = {key: getattr(case, key) for key in ("side", "outer", "accumulate", "runtime_values")}
        kernel = sparse_kernel(case.matrix, runs=runs, dtype=dtype, **options)
        self._flops = 2 * case.matrix.nnz * case.outer * runs
        random = np.random.default_rng(0)
        x = empty(kernel.x_shape, dtype, case.offset)
        x[...] = random.uniform(-1, 1, x.shape)
        room = empty((prod(kernel.y_shape) + max(_SHIFTS),), dtype, case.offset)
        room[...] = random.uniform(-1, 1, room.shape)
        self._y = y = room[: -max(_SHIFTS)].reshape(kernel.y_shape)
        before, dense = y.copy(), case.matrix.toarray()
        product = np.tensordot(dense, x, 1) if case.side == "left" else dense.T @ x
        expected = product + before if case.accumulate else product

        def is_right(call: Call) -> bool:
            y[...] = before
            _repeated(call, 1)()
            return bool(np.abs(y - expected).max() <= 100 * np.finfo(dtype).eps * np.abs(expected).max())

        self._code = jit.load(schedule.function(kernel.name, kernel._product), [kernel.name])
        ours = (self._code[kernel.name], x, y, aligned_copy(case.matrix.data, dtype))
        require_right(is_right(ours), OURS, case.name)
        if case.columns:
            rivals = peer.panel(case.matrix, case.accumulate, x, y)
        else:
            rivals = peer.fused(case.matrix, case.side, case.accumulate, x, y)
        self.calls = [ours, *filter(is_right, rivals)]

    def lap(self, shift: int) -> Speeds:
        count = -(-_FLOPS_PER_LOOP // max(self._flops, 1))
        moved = self._y.ctypes.data + shift
        calls = [tuple(moved if each is self._y else each for each in call) for call in self.calls]
        contenders = {place: _repeated(call, count) for place, call in enumerate(calls)}
        times = take_turns(contenders, seconds=0).values()
        ours, *theirs = (self._flops * count / seconds / 1e9 for seconds in times)
        return Speeds(ours, max(theirs), ours / max(theirs))


def _measure(cases: Sequence[Operator], dtype: str, peer: Libxsmm) -> dict[str, Speeds]:
    """The median of several laps over all cases, so that a busy moment decides none of them."""
    races = {}
    for case in tqdm(cases, desc=dtype, leave=False, disable=None):
        race = Race(case, np.dtype(dtype), peer)
        if len(race.calls) > 1:
            races[case.name] = race
        else:
            tqdm.write(f"{case.name}, {dtype}: left out, as LIBXSMM has no kernel with the right result")
    laps = [[race.lap(shift) for race in races.values()] for shift in _SHIFTS]
    return {
        name: sorted(speeds, key=lambda each: each.ratio)[len(laps) // 2]
        for name, *speeds in zip(races, *laps, strict=True)
    }


def run(arguments: argparse.Namespace) -> None:
    if arguments.columns < 1 or arguments.columns % 16:
        raise InputError(f"--columns must be a multiple of 16 for LIBXSMM, not {arguments.columns}")
    families = {}
    if arguments.edge:
        layout = {"vectors": arguments.vectors, "offset": 0 if arguments.aligned else PAST_CACHE_LINE}
        edge = [case for order in arguments.orders for case in edge_cases(arguments.edge, order)]
        for family, side in (("EDGE K1", "left"), ("EDGE K2", "right")):
            families[family] = [case._replace(**layout) for case in edge if case.side == side]
    if arguments.pyfr:
        families["PyFR"] = list(pyfr_cases(arguments.pyfr, arguments.columns))
    if not families:
        raise InputError("give a folder of operators with --edge, --pyfr or both")
    host = Target.host()
    unit = best_unit(host, np.dtype(np.float32))
    peer = Libxsmm(arguments.libxsmm)
    their_isa = peer.hold_to(4 * unit.lanes)
    print(f"Non-zero GFLOP/s on one thread of {host.cpu}: {unit.isa} against LIBXSMM's {their_isa}")
    summaries = []
    for (family, cases), dtype in itertools.product(families.items(), arguments.dtype):
        with threadpool_limits(1):
            speeds = _measure(cases, dtype, peer)
        if not speeds:
            continue
        rows = [(name, *each) for name, each in speeds.items()]
        print("", table([f"{family}, {dtype}", "ours", "LIBXSMM", "ratio"], rows), sep="\n", flush=True)
        means = map(geometric_mean, zip(*speeds.values(), strict=True))
        worst = min(speeds, key=lambda name: speeds[name].ratio)
        summaries.append((f"{family}, {dtype}", len(speeds), *means, speeds[worst].ratio, worst))
    header = ["geometric means", "operators", "ours", "LIBXSMM", "ratio", "lowest", "at"]
    print("", table(header, summaries), sep="\n")
