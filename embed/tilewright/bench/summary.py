"""What the matmul suite's results come to."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean

from tilewright.ops.dense.cases import Case

OURS = "Tilewright"
# With a bias and a clamp, and with weights that were not packed ahead of time.
FUSED, UNPACKED = "fused", "unpacked"
# The rate of the multiply instruction alone, and the speed at which the operands and the output can be read.
PEAK, MEMORY = "peak", "memory limit"
# NumPy on the same shape in f32. A peer with a kernel for a narrower type comes near that, or passes it.
IN_F32 = "NumPy in f32"
_FALLBACK_SHARE = 0.5
OUR_WAYS, GAUGES = (OURS, FUSED, UNPACKED), (PEAK, MEMORY, IN_F32)
NEAR_LIMIT = 0.9
_LARGE = 1024
# Weights, of more than any L3 here holds.
_IN_MEMORY = 4096**2
_FEW_ROWS = (5, 16384, 8192)

HEADER = ["shapes", "geometric mean", "lowest", "at"]
Row = tuple[str, int, float | None, float | None, str | None]


@dataclass(frozen=True)
class Result:
    case: Case
    # From Python, in billions of operations a second, by contender or limit.
    speeds: dict[str, float]
    # Those of the peers' ways that gave wrong results, as 8-bit sums that saturate do.
    inexact: dict[str, float] = field(default_factory=dict)
    # Those of calls from a compiled loop.
    native: dict[str, float] = field(default_factory=dict)

    def is_fallback(self, speed: float) -> bool:
        return speed < _FALLBACK_SHARE * self.speeds.get(IN_F32, 0)

    @property
    def peers(self) -> list[str]:
        """Those with an exact result and a real kernel."""
        others = (name for name in self.speeds if name not in OUR_WAYS + GAUGES)
        return [name for name in others if not self.is_fallback(self.speeds[name])]

    def _over(self, speeds: Iterable[float]) -> float | None:
        best = max((speed for speed in speeds if not self.is_fallback(speed)), default=0)
        return self.speeds[OURS] / best if best else None

    def ratio(self, among: Collection[str] = ()) -> float | None:
        return self._over(self.speeds.get(name, 0) for name in among or self.peers)

    def ratio_with_inexact(self) -> float | None:
        return self._over([*map(self.speeds.__getitem__, self.peers), *self.inexact.values()])

    def native_ratio(self, among: Collection[str] = ()) -> float | None:
        best = max((self.native.get(name, 0) for name in among or self.native if name != OURS), default=0)
        return self.native[OURS] / best if best else None

    def share(self, limit: str) -> float | None:
        return self.speeds[OURS] / self.speeds[limit] if limit in self.speeds else None


def _row(
    description: str, results: Iterable[Result], ratio: Callable[[Result], float | None] = Result.ratio
) -> Iterator[Row]:
    if known := [(value, each.case) for each in results if (value := ratio(each)) is not None]:
        lowest, case = min(known, key=lambda pair: pair[0])
        where = f"{case} {case.types}".removesuffix(f" {Case.types}")
        yield description, len(known), geometric_mean(value for value, _ in known), lowest, where


def _over_blas(result: Result) -> float | None:
    return result.ratio(["NumPy", "MKL"])


def _float_rows(results: Sequence[Result]) -> Iterator[Row]:
    single = [each for each in results if each.case.is_blas and each.case.batch == 1]
    f32 = [each for each in single if each.case.types == Case.types]
    skinny = [each for each in f32 if not each.case.compute_bound]
    one_row = [each for each in f32 if each.case.m == 1 and each.case.n * each.case.k >= _IN_MEMORY]
    few_rows = [each for each in f32 if (each.case.m, each.case.n, each.case.k) == _FEW_ROWS]
    large = [each for each in f32 if min(each.case.m, each.case.n, each.case.k) >= _LARGE]
    classic = [each for each in f32 if each.case.group == "classic"]
    yield from _row("f32", f32)
    yield from _row("f32, compute-bound", (each for each in f32 if each.case.compute_bound))
    yield from _row("f32, small and skinny", skinny)
    with_room = (each for each in skinny if (each.share(MEMORY) or 1) < NEAR_LIMIT)
    yield from _row(f"  those under {NEAR_LIMIT:.0%} of the memory limit", with_room)
    yield from _row("f32, one row by a matrix in memory", one_row)
    yield from _row(f"f32, {'x'.join(map(str, _FEW_ROWS))}, to OpenBLAS and MKL", few_rows, _over_blas)
    yield from _row(
        "f32 and f64, all other shapes", (each for each in single if each not in one_row + few_rows)
    )
    yield from _row("f32, classic", classic)
    yield from _row("f32, classic, to OpenBLAS and MKL", classic, _over_blas)
    yield from _row(f"f32 from {_LARGE} cubed, to the peak", large, lambda each: each.share(PEAK))
    yield from _row(
        "bias and clamp, to our bare product", classic, lambda each: each.speeds[FUSED] / each.speeds[OURS]
    )


def rows(results: Sequence[Result]) -> Iterator[Row]:
    """Ratios from Python: to each shape's best peer, unless the description names another."""
    yield from _float_rows(results)
    batches = [each for each in results if each.case.batch > 1]
    yield from _row("batches, to NumPy", batches, lambda each: each.ratio(["NumPy"]))
    yield from _row("batches, to LIBXSMM", batches, lambda each: each.ratio(["LIBXSMM"]))
    by_work: dict[str, list[Result]] = {}
    for each in results:
        by_work.setdefault("8-bit layers" if each.case.requantized else each.case.types, []).append(each)
    for name, group in by_work.items():
        if name != Case.types:
            yield from [*_row(name, group)] or [(name, 0, None, None, "no peer counts")]
        if any(each.inexact for each in group):
            yield from _row(f"{name}, with inexact peers too", group, Result.ratio_with_inexact)
        yield from _row(f"{name}, prepacked to unpacked", group, lambda each: each.share(UNPACKED))


def native_rows(results: Sequence[Result]) -> Iterator[Row]:
    """Ratios of calls from a compiled loop."""
    for name, is_batch in (("small shapes", False), ("batches", True)):
        group = [each for each in results if (each.case.batch > 1) == is_batch]
        yield from _row(name, group, Result.native_ratio)
        yield from _row(f"{name}, to LIBXSMM", group, lambda each: each.native_ratio(["LIBXSMM"]))
