"""Fits the polynomials of ukernels/polynomials.h, and prints that file: python -m tools.author.polynomials"""

import itertools
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

Function = Callable[[Any], Any]


class Fit(NamedTuple):
    """`weight` turns an error of the polynomial into the error of the result that is made from it."""

    meaning: str
    function: Function
    weight: Function
    # For each type: the two ends of the interval, and the number of coefficients.
    sizes: dict[str, tuple[float, float, int]]


def growth(meaning: str, power: Function, sizes: dict[str, tuple[float, float, int]]) -> Fit:
    """For 1 + x p(x), which is exact at 0."""
    return Fit(meaning, lambda x: (power(x) - 1) / x, lambda x: abs(x) / power(x), sizes)


def fourth_root(
    meaning: str, tail: Function, factor: Function, sizes: dict[str, tuple[float, float, int]]
) -> Fit:
    """A Gaussian's tail is hard to fit. Its fourth root is easy, and matters little where it is small."""
    return Fit(meaning, lambda x: tail(x) ** 0.25, lambda x: 4 * tail(x) ** 0.75 * factor(x), sizes)


FITS = {
    "EXPM1": Fit(
        "(e^x - 1 - x) / x^2",
        lambda x: (mp.expm1(x) - x) / x**2,
        abs,
        {"float": (-0.35, 0.35, 5), "double": (-0.35, 0.35, 10)},
    ),
    "EXP": growth("(e^x - 1) / x", mp.exp, {"float": (-0.347, 0.347, 5), "double": (-0.347, 0.347, 11)}),
    "EXP2": growth("(2^x - 1) / x", lambda x: 2**x, {"float": (-0.5, 0.5, 5), "double": (-0.5, 0.5, 11)}),
    "ERF": Fit(
        "erf(sqrt(x)) / sqrt(x) - 1",
        lambda x: mp.erf(mp.sqrt(x)) / mp.sqrt(x) - 1,
        lambda x: 1,
        {"float": (0, 1, 6), "double": (0, 1, 12)},
    ),
    "ERFC": fourth_root(
        "erfc(1 + x)^(1/4)", lambda x: mp.erfc(1 + x), lambda x: 1, {"float": (0, 3, 9), "double": (0, 5, 21)}
    ),
    "GELU": fourth_root(
        "(gelu(-x) / -x)^(1/4)",
        lambda x: mp.ncdf(-x),
        lambda x: max(x, 2),
        {"float": (0, 5.75, 9), "double": (0, 8.5, 26)},
    ),
    "GELU_TANH": fourth_root(
        "(gelu_tanh(-x) / -x)^(1/4)",
        lambda x: 1 / (1 + mp.exp(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))),
        lambda x: max(x, 2),
        {"float": (0, 5.25, 10)},
    ),
}


def minimax(fit: Fit, low: float, high: float, terms: int) -> list[Any]:
    """The coefficients, the lowest first, by Remez's exchange on a grid."""
    count = 40 * terms
    grid = [low + (high - low) * mp.sinpi(mp.mpf(i + 0.5) / count / 2) ** 2 for i in range(count)]
    values, weights = list(map(fit.function, grid)), list(map(fit.weight, grid))
    nodes = [(count - 1) * i // terms for i in range(terms + 1)]
    while True:
        rows = [[*(grid[i] ** k for k in range(terms)), (-1) ** n / weights[i]] for n, i in enumerate(nodes)]
        *fitted, level = mp.lu_solve(rows, [values[i] for i in nodes])
        errors = [(mp.polyval(fitted[::-1], x) - values[i]) * weights[i] for i, x in enumerate(grid)]
        sizes = list(map(abs, errors))
        if max(sizes) < 1.01 * abs(level):
            return list(fitted)
        runs = itertools.groupby(range(count), [error > 0 for error in errors].__getitem__)
        nodes = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(nodes) > terms + 1:
            nodes.pop(0 if sizes[nodes[0]] < sizes[nodes[-1]] else -1)


def macro(name: str, fit: Fit, element: str) -> str:
    low, high, terms = fit.sizes[element]
    with mp.workdps(60):
        coefficients = minimax(fit, low, high, terms)
    words = [f"{np.float32(c)!s}f" if element == "float" else repr(float(c)) for c in coefficients]
    horner = " + x * (".join(words[:-1]) + f" + x * {words[-1]}" + ")" * (terms - 2)
    lines = textwrap.wrap(f"({horner})", 116, break_on_hyphens=False)
    heading = f"// {fit.meaning}, from {low} to {high}\n#define TW_FITTED_{name}_{element.upper()}(x)"
    return " \\\n  ".join([heading, *lines])


def main() -> None:
    print("// Minimax polynomials of a variable x, as printed by tools/author/polynomials.py.")
    print("#ifndef TW_POLYNOMIALS_H\n#define TW_POLYNOMIALS_H\n")
    for name, fit in FITS.items():
        print(*(macro(name, fit, element) for element in fit.sizes), "", sep="\n")
    print("#endif")


if __name__ == "__main__":
    main()
