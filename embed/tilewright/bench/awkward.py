"""Seeded products of awkward sizes, strides and broadcasts."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tilewright.runtime.native import Array

Shape = tuple[int, ...]
# Makes a new array in C order.
New = Callable[[Shape], Array]

# Each makes a view of the given shape.
LAYOUTS: dict[str, Callable[[New, Shape], Array]] = {
    "C": lambda new, s: new(s),
    "F": lambda new, s: new(s[::-1]).T,
    "sliced": lambda new, s: new((*s[:-1], s[-1] + 5))[..., 1:-4],
    "stepped": lambda new, s: new((*s[:-1], 2 * s[-1]))[..., ::2],
    "reversed": lambda new, s: new(s)[..., ::-1],
    "first-stepped": lambda new, s: new((3 * s[0], *s[1:]))[::3],
    "first-reversed": lambda new, s: new(s)[::-1],
    "F-stepped": lambda new, s: new((*s[:0:-1], 2 * s[0])).T[::2],
    "mT": lambda new, s: new((*s[:-2], s[-1], s[-2])).mT,
    "heads": lambda new, s: new((*s[:-3], s[-2], s[-3], s[-1])).swapaxes(-2, -3),
    "first-repeated": lambda new, s: np.broadcast_to(new((1, *s[1:])), s),
    "last-repeated": lambda new, s: np.broadcast_to(new((*s[:-1], 1)), s),
}
_STRIDED = ("sliced", "stepped", "reversed", "first-stepped", "first-reversed", "F-stepped")
# The operands' type and the result's.
DTYPES = {
    "f32": (np.float32, np.float32),
    "f64": (np.float64, np.float64),
    "f16": (np.float16, np.float16),
    "s8": (np.int8, np.int32),
    "s16": (np.int16, np.int32),
}
# NumPy has BLAS only for these. Its loops for the others are slow, so they get less work.
BLAS_TYPES = ("f32", "f64")
_MOST_MULTIPLIES, _MOST_SLOW_MULTIPLIES = 50_000_000, 1_000_000
_MOST_ELEMENTS = 2_000_000
_CASES_OF_A_KIND = 20


@dataclass(frozen=True)
class Case:
    kind: str
    a: Shape
    b: Shape
    a_layout: str = "C"
    b_layout: str = "C"
    # With none, each call makes its result.
    out_layout: str = ""
    bias: bool = False
    dtype: str = "f32"

    def __str__(self) -> str:
        a, b = (
            f"{shape}" if layout == "C" else f"{shape} {layout}"
            for shape, layout in ((self.a, self.a_layout), (self.b, self.b_layout))
        )
        bias, out = " + bias" * self.bias, f" out={self.out_layout}" * bool(self.out_layout)
        return f"{self.kind}: {self.dtype} {a} @ {b}{bias}{out}"

    @property
    def shape(self) -> Shape:
        """Of the result."""
        columns = self.b[-1:] if len(self.b) > 1 else ()
        return (*np.broadcast_shapes(self.a[:-2], self.b[:-2]), *self.a[-2:-1], *columns)

    @property
    def is_quick(self) -> bool:
        most = _MOST_MULTIPLIES if self.dtype in BLAS_TYPES else _MOST_SLOW_MULTIPLIES
        elements = max(map(math.prod, (self.a, self.b, self.shape)))
        return elements <= _MOST_ELEMENTS and math.prod(self.shape) * self.a[-1] <= most

    def arrays(self) -> tuple[Array, Array, Array | None, Array | None]:
        """`a`, `b`, `out` and `bias`. They hold small integers, so that sums in any order are exact."""
        generator, (operand, result) = np.random.default_rng(0), DTYPES[self.dtype]

        def view(shape: Shape, layout: str, dtype: type) -> Array:
            return LAYOUTS[layout](
                lambda whole: generator.integers(-3, 4, whole, np.int8).astype(dtype), shape
            )

        return (
            view(self.a, self.a_layout, operand),
            view(self.b, self.b_layout, operand),
            view(self.shape, self.out_layout, result) if self.out_layout else None,
            view(self.shape[-1:] if len(self.b) > 1 else (1,), "C", result) if self.bias else None,
        )


# Those that have been many times slower than NumPy.
_KNOWN = (
    Case("known short rows by a vector", (300_000, 3), (3,)),
    Case("known vector by short rows", (300_000,), (300_000, 3)),
    Case("known long dot", (1_000_000,), (1_000_000,)),
    Case("known batch of 1x1", (100_000, 1, 1), (100_000, 1, 1)),
    Case("known batch of dots", (100_000, 1, 3), (100_000, 3, 1)),
    Case("known A.T @ v with a bias", (1000, 1000), (1000,), "F", bias=True),
    Case("known Fortran out", (300, 300), (300, 300), out_layout="F"),
    Case("known Fortran out", (1000, 16), (16, 1000), out_layout="F"),
    Case("known Fortran out", (20_000, 32), (32, 4), out_layout="F"),
    Case("known Fortran out", (64, 2000), (2000, 64), out_layout="F"),
    Case("known Fortran out", (300, 300), (300, 300), out_layout="F", bias=True),
    Case("known strided out", (300, 300), (300, 300), out_layout="stepped"),
    Case("known strided out", (1000, 16), (16, 1000), out_layout="stepped"),
    Case("known strided out", (1000, 16), (16, 1000), out_layout="sliced"),
    Case("known all Fortran", (300, 300), (300, 300), "F", "F", "F"),
    Case("known all Fortran", (1000, 16), (16, 1000), "F", "F", "F"),
    Case("known all Fortran", (20_000, 8), (8, 8), "F", "F", "F"),
)


def _one_of_each_kind(chance: random.Random) -> Iterator[Case]:
    pick = chance.choice

    def size(low: int, high: int) -> int:
        return round(math.exp(chance.uniform(math.log(low), math.log(high))))

    def few() -> int:
        return size(1, 12)

    def some() -> int:
        return size(4, 600)

    def many() -> int:
        return size(2000, 500_000)

    def order() -> str:
        return pick(("C", "C", "F"))

    def matrices(kind: str, m: int, n: int, k: int) -> Case:
        return Case(kind, (m, k), (k, n), order(), order())

    def any_matrices(kind: str) -> Case:
        return matrices(kind, *(pick((few, some, some, some, many))() for _ in "mnk"))

    def batches(kind: str, of_a: Shape, of_b: Shape, largest: int) -> Case:
        m, n, k = (size(1, largest) for _ in "mnk")
        a, b = (pick(("C", "C", "mT")) for _ in "ab")
        return Case(kind, (*of_a, m, k), (*of_b, k, n), a, b)

    yield matrices("tiny", few(), few(), few())
    yield matrices("degenerate", *chance.sample((pick((0, 1, 1)), pick((1, some())), size(1, 5000)), 3))
    yield matrices("tall", many(), size(1, 40), size(1, 40))
    yield matrices("wide", size(1, 40), many(), size(1, 40))
    yield matrices("deep", size(1, 40), size(1, 40), many())
    yield matrices("shallow", size(50, 3000), size(50, 3000), few())
    rows, k = chance.sample(pick(((few(), many()), (some(), size(4, 5000)))), 2)
    matrix, vector = pick(("C", "F", "C", "F", *_STRIDED)), pick(("C", "C", "C", "stepped", "reversed"))
    yield Case("matrix by vector", (rows, k), (k,), matrix, vector, bias=chance.random() < 0.2)
    yield Case("vector by matrix", (k,), (k, rows), vector, matrix, bias=chance.random() < 0.2)
    k = size(2, _MOST_ELEMENTS)
    yield Case("dot", (k,), (k,), vector, pick(("C", vector)))
    count = (size(100, 100_000),)
    yield batches("tiny batch", count, count, pick((4, 12)))
    axes = tuple(size(2, 40) for _ in range(pick((1, 2, 2, 3))))
    part = tuple(pick((1, each)) for each in axes)
    rest = tuple(each // taken for each, taken in zip(axes, part, strict=True))
    a_axes, b_axes = chance.sample(pick(((axes, ()), (axes, part), (rest, part))), 2)
    yield batches("broadcast", a_axes, b_axes, 64)
    stack, k = (*axes, size(1, 64)), size(1, 64)
    yield Case("batch and vector", *pick((((*stack, k), (k,)), ((k,), (*axes, k, stack[-1])))))
    a, b = (pick(("C", "heads", "F", *_STRIDED)) for _ in "ab")
    out = pick(("", "", "mT", "heads", "F"))
    yield replace(batches("strided batch", axes, axes, 64), a_layout=a, b_layout=b, out_layout=out)
    a, b = chance.sample((pick(("first-repeated", "last-repeated")), "C"), 2)
    repeated = pick((any_matrices("zero stride"), batches("zero stride", axes, axes, 64)))
    yield replace(repeated, a_layout=a, b_layout=b)
    a, b = chance.sample((pick(_STRIDED), pick(("C", "F", *_STRIDED))), 2)
    yield replace(any_matrices("strided"), a_layout=a, b_layout=b)
    yield replace(any_matrices("out"), out_layout=pick(("F", "F", "F", *_STRIDED)))
    yield replace(any_matrices("bias"), bias=True, out_layout=pick(("", "C", "F")))


def suite(seed: int) -> list[Case]:
    chance, by_kind = random.Random(seed), dict[str, dict[Case, None]]()
    while not by_kind or min(map(len, by_kind.values())) < _CASES_OF_A_KIND:
        for case in _one_of_each_kind(chance):
            # NumPy would round an f16 sum twice, before the bias and after it.
            dtype = chance.choices(list(DTYPES), (11, 7, 0 if case.bias else 1, 1, 1))[0]
            case, found = replace(case, dtype=dtype), by_kind.setdefault(case.kind, {})
            if len(found) < _CASES_OF_A_KIND and case.is_quick:
                found[case] = None
    known = [replace(case, dtype=dtype) for case in _KNOWN for dtype in BLAS_TYPES]
    return known + [case for found in by_kind.values() for case in found]
