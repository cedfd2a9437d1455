"""Scalar expressions. Equal ones are the same object, so `==` compares them at once."""

import ctypes
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# Types have MLIR's names, without signs. This one is also that of sizes and indices, on any target.
INDEX = "i64"
# The most that `Expr.length` counts to. Work that grows with it gives up on a term this long.
TOO_LONG = 200


class Expr:
    """`op` on `args`. `data` is whatever else it needs, such as a comparison's predicate."""

    __slots__ = ("__weakref__", "args", "data", "free", "key", "length", "op", "type")

    def __init__(self, op: str, type: str, args: "tuple[Term, ...]", data: Any) -> None:
        self.op, self.type, self.args, self.data = op, type, args, data
        # Strings and NaNs hash differently in each process, and the code that we write must not.
        own = zlib.crc32(data.encode()) if isinstance(data, str) else 0 if data != data else hash(data or 0)
        self.key: int = hash((zlib.crc32(f"{op} {type}".encode()), args, own))
        # The variables and the loads that it depends on.
        self.free: frozenset[Expr] = frozenset().union(*map(free, args))
        # Its operations if written as a tree, where a size counts as one. Sharing can make that exponential.
        inside = () if op in ("loop", "size") else args
        self.length: int = min(1 + sum(x.length for x in inside if isinstance(x, Expr)), TOO_LONG)

    def __hash__(self) -> int:
        return self.key


# A constant of the type INDEX is a plain int.
Term = int | Expr

_known = weakref.WeakValueDictionary[object, Expr]()


def make(op: str, type: str, args: tuple[Term, ...] = (), data: Any = None, *, is_free: bool = False) -> Expr:
    """As it stands. `scalars.apply` also simplifies."""
    identity = op, type, args, data.hex() if isinstance(data, float) else data
    if (found := _known.get(identity)) is None:
        found = _known[identity] = Expr(op, type, args, data)
        if is_free:
            found.free |= {found}
    return found


def variable(op: str, type: str, data: Any = 0, args: tuple[Term, ...] = ()) -> Expr:
    return make(op, type, args, data, is_free=True)


def constant(type: str, number: float) -> Term:
    """Integers wrap, and are kept signed but for i1. A 16-bit float must be exact already."""
    if is_float(type):
        return make("constant", type, data=ctypes.c_float(number).value if type == "f32" else float(number))
    half = 1 << bits_of(type) - 1
    wrapped = int(number) & 1 if type == "i1" else (int(number) + half) % (2 * half) - half
    return wrapped if type == INDEX else make("constant", type, data=wrapped)


def number_of(term: Term) -> Any:
    """None unless it is a constant."""
    return term if isinstance(term, int) else term.data if term.op == "constant" else None


def type_of(term: Term) -> str:
    return INDEX if isinstance(term, int) else term.type


def op_of(term: Term) -> str:
    return "constant" if isinstance(term, int) else term.op


def args_of(term: Term, *ops: str) -> tuple[Term, ...]:
    """None of them, unless it is one of these operations."""
    return term.args if isinstance(term, Expr) and term.op in ops else ()


def is_float(type: str) -> bool:
    return not type.startswith("i")


def bits_of(type: str) -> int:
    return int(type.lstrip("bfit").partition("E")[0])


def bytes_of(type: str) -> int:
    """An element of fewer than 8 bits has a byte to itself."""
    return max(bits_of(type) // 8, 1)


def free(term: Term) -> frozenset[Expr]:
    return frozenset() if isinstance(term, int) else term.free


def parts(op: str, *terms: Term) -> list[Expr]:
    """Their variables or loads of one kind."""
    return sorted({each for term in terms for each in free(term) if each.op == op}, key=hash)


def post_order(roots: Iterable[Term], is_leaf: Callable[[Expr], bool] = lambda _: False) -> Iterator[Expr]:
    """Each part once, after its arguments. A long chain takes no stack."""
    seen: set[Expr] = set()
    waiting = [(root, False) for root in reversed([*roots])]
    while waiting:
        term, is_ready = waiting.pop()
        if isinstance(term, int):
            continue
        if is_ready:
            yield term
        elif term not in seen:
            seen.add(term)
            waiting.append((term, True))
            if not is_leaf(term):
                waiting += ((arg, False) for arg in reversed(term.args))


TRUE, FALSE = constant("i1", 1), constant("i1", 0)
