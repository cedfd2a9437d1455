"""The products that `tilewright bench` and `tune` time."""

import argparse
import importlib.resources
import itertools
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewright.library import Element, library_for
from tilewright.machine.target import Target
from tilewright.runtime import dtypes, native
from tilewright.runtime.native import Array
from tilewright.support.errors import InputError

Allocator = Callable[[tuple[int, ...], np.dtype[Any]], Array]
BLAS_PRODUCTS = ("f32f32f32", "f64f64f64")


@dataclass(frozen=True)
class Case:
    group: str
    m: int
    n: int
    k: int
    types: str = "f32f32f32"
    batch: int = 1
    # "a" or "b", if that operand is a transposed view.
    transposed: str = ""
    # The elements from row to row of every matrix, if they are not packed tight.
    pitch: int = 0
    prepacked: bool = False
    # With a bias and scales that bring the sums back to 8 bits.
    requantized: bool = False

    def __str__(self) -> str:
        notes = {
            f"{self.batch} of": self.batch > 1,
            f"{self.m}x{self.n}x{self.k}": True,
            f"{self.transposed}.T": bool(self.transposed),
            f"ld={self.pitch}": bool(self.pitch),
            "prepacked": self.prepacked,
            "requantised": self.requantized,
        }
        return " ".join(note for note, applies in notes.items() if applies)

    @property
    def operations(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def is_blas(self) -> bool:
        return self.types in BLAS_PRODUCTS

    @property
    def compute_bound(self) -> bool:
        return min(self.m, self.n, self.k) >= 128

    def arrays(self, empty: Allocator = native.aligned_empty) -> tuple[Array, Array, Array]:
        """`a`, `b` and `out`. The operands are random, and for integers over the type's whole range."""
        product, random = library_for(Target.host()).products[self.types], np.random.default_rng(0)

        def matrix(rows: int, columns: int, element: Element) -> Array:
            whole = empty((self.batch, rows, self.pitch or columns), dtypes.dtype_of(element))
            return whole[0, :, :columns] if self.batch == 1 else whole

        def operand(name: str, rows: int, columns: int, element: Element) -> Array:
            flipped = name == self.transposed
            array = matrix(columns, rows, element) if flipped else matrix(rows, columns, element)
            if array.dtype.kind in "iu":
                limits = np.iinfo(array.dtype)
                array[...] = random.integers(limits.min, limits.max, array.shape, array.dtype, endpoint=True)
            else:
                array[...] = random.random(array.shape, np.float32) - np.float32(0.5)
            return array.T if flipped else array

        a, b = operand("a", self.m, self.k, product.lhs), operand("b", self.k, self.n, product.rhs)
        return a, b, matrix(self.m, self.n, product.out)


def parse(group: str, shape: str) -> Case:
    if not re.fullmatch(r"([1-9][0-9]{0,8}x){2}[1-9][0-9]{0,8}", shape.lower()):
        raise InputError(f"{shape!r} is not a shape; write MxNxK, such as 128x768x768")
    m, n, k = map(int, shape.lower().split("x"))
    return Case(group, m, n, k)


def _expanded(group: str, fields: dict[str, Any]) -> Iterator[Case]:
    choices = (value if isinstance(value, list) else [value] for value in fields.values())
    for values in itertools.product(*choices):
        yield Case(group, **dict(zip(fields, values, strict=True)))


def suite() -> list[Case]:
    groups = tomllib.loads((importlib.resources.files(__package__) / "cases.toml").read_text("utf-8"))
    found = [case for group in groups for fields in groups[group] for case in _expanded(group, fields)]
    return sorted(found, key=lambda case: (list(groups).index(case.group), case.types))


def add_arguments(
    parser: argparse.ArgumentParser, default_groups: list[str], other_groups: Iterable[str] = ()
) -> None:
    add, groups = parser.add_argument, list(dict.fromkeys(case.group for case in suite()))
    usual = " and ".join(default_groups) or "all"
    add(
        "--group",
        action="append",
        choices=[*groups, *other_groups],
        help=f"these groups of shapes (default: {usual})",
    )
    add("--shape", action="append", metavar="MxNxK", help="these shapes, and not the groups")
    add("--types", action="append", metavar="T", help="only these products, such as f32f32f32")
    add("--transposed", choices=("a", "b"), default="", help="for --shape: this operand is a transposed view")
    add("--prepacked", action="store_true", help="for --shape: b is packed ahead of time")
    add("--seconds", type=float, default=0.1, help="for each contender on each shape (default: %(default)s)")
    parser.set_defaults(default_groups=default_groups or groups)


def check_seconds(seconds: float) -> None:
    if not 0 <= seconds <= 60:
        raise InputError(f"--seconds {seconds}: use 0 to 60")


def chosen(arguments: argparse.Namespace) -> list[Case]:
    products = library_for(Target.host()).products
    known = [name for name, each in products.items() if each.out == each.sum and each.rhs.bits >= 8]
    wanted = [types.lower() for types in arguments.types or ()]
    for types in wanted:
        if types not in known:
            raise InputError(f"--types {types}: use one of {', '.join(known)}")
    check_seconds(arguments.seconds)
    if arguments.shape:
        form = {"transposed": arguments.transposed, "prepacked": arguments.prepacked}
        given = [parse("given", shape) for shape in arguments.shape]
        return [replace(case, types=types, **form) for types in wanted or [Case.types] for case in given]
    groups = arguments.group or arguments.default_groups + (["types"] if wanted else [])
    found = [case for case in suite() if case.group in groups and case.types in (wanted or known)]
    if not found:
        raise InputError("these groups have no shape of these types; give shapes with --shape")
    return found
