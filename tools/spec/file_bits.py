"""Works out a format's decoding snippets, to learn where in a file's block each bit of each value lies.

Import only moves bits. So a snippet never becomes C, and the way back to the file follows from it too.
"""

import ast
import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence

from .model import Format, SpecError

# A value's bits from the lowest up: the place of each in the block, or None for a zero.
Bits = tuple[int | None, ...]

_MOST_SHIFT = 2048
_ON_NUMBERS: dict[type, Callable[[int, int], int]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.RShift: operator.rshift},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.LShift: operator.lshift},
}


def _apply(operation: type, left: int | Bits, right: int | Bits) -> int | Bits:
    if operation in (ast.LShift, ast.RShift) and isinstance(right, int) and not 0 <= right <= _MOST_SHIFT:
        raise ValueError(f"it shifts by {right}")
    match left, right:
        case int(), int() if operation in _ON_NUMBERS:
            return _ON_NUMBERS[operation](left, right)
        case tuple(), int() if operation is ast.RShift:
            return left[right:]
        case tuple(), int() if operation is ast.LShift:
            return (None,) * right + left
        case tuple(), int() if operation is ast.BitAnd:
            return tuple(bit if right >> at & 1 else None for at, bit in enumerate(left))
        case tuple(), tuple() if operation is ast.BitOr:
            pairs = list(itertools.zip_longest(left, right))
            if any(None not in pair for pair in pairs):
                raise ValueError("the two sides of | overlap; mask one with &")
            return tuple(second if first is None else first for first, second in pairs)
    raise ValueError("fields take only >> N, << N, & N and |, and numbers are divided with //")


def _value(node: ast.expr, names: Mapping[str, int | Bits]) -> int | Bits:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name) if name in names:
            return names[name]
        case ast.BinOp(left, operation, right):
            return _apply(type(operation), _value(left, names), _value(right, names))
        case ast.Compare(left, [relation], [right]):
            return _apply(type(relation), _value(left, names), _value(right, names))
        case ast.IfExp(test, body, otherwise) if isinstance(holds := _value(test, names), int):
            return _value(body if holds else otherwise, names)
        case ast.Subscript(field, index):
            bits, byte = _value(field, names), _value(index, names)
            if isinstance(bits, tuple) and isinstance(byte, int) and 0 <= byte < len(bits) // 8:
                return bits[8 * byte : 8 * byte + 8]
            raise ValueError(f"{ast.unparse(node)} is no byte of a field")
    raise ValueError(f"{ast.unparse(node)[:40]} means nothing here; use numbers and {', '.join(names)}")


def _places(value: int | Bits, count: int) -> list[int]:
    bits = value if isinstance(value, tuple) else ()
    places = [bit for bit in bits if bit is not None]
    if len(places) != count or None in bits[:count]:
        raise ValueError(f"it must give bits 0 to {count - 1} and no others, and gives {len(places)} bits")
    return places


@functools.cache
def _of_snippet(snippet: str, sizes: tuple[tuple[str, int], ...], count: int, bits: int) -> list[list[int]]:
    ends = list(itertools.accumulate(8 * size for _, size in sizes))
    fields = dict(zip(dict(sizes), map(tuple, map(range, [0, *ends], ends)), strict=True))
    try:
        parsed = ast.parse(" ".join(snippet.split()), mode="eval").body
    except (SyntaxError, ValueError):
        raise ValueError("not an expression; write one such as qs[i] & 15") from None
    found = []
    for i in range(count):
        try:
            found.append(_places(_value(parsed, {**fields, "i": i}), bits))
        except (ValueError, ZeroDivisionError) as error:
            raise ValueError(f"where i is {i}, {error}") from None
    return found


def of_parts(each: Format) -> Mapping[str, Sequence[Sequence[int]]]:
    """For each value of each part, the places of its bits."""
    found, sizes = {}, tuple(each.fields.items())
    for name, part in each.parts.items():
        try:
            found[name] = _of_snippet(part.snippet, sizes, each.block // part.every, part.bits)
        except ValueError as error:
            raise SpecError(f"{part.place}: from: {error}") from None
    return found
