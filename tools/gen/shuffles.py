"""C expressions that rearrange the lanes of vectors."""

from collections.abc import Iterable, Sequence


def numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{number}" for number in range(count)]


def pick(first: str, second: str, lanes: Iterable[int]) -> str:
    return f"__builtin_shufflevector({first}, {second}, {', '.join(map(str, lanes))})"


def flipped(lanes: int, bits: int) -> list[int]:
    """Lane numbers that exchange the lanes whose numbers differ in just these bits."""
    return [lane ^ bits for lane in range(lanes)]


def halves(lanes: int, run: int, half: int) -> list[int]:
    """Lane numbers for the first or the second half of each `run` lanes, from two vectors in turn."""
    starts = (side + start + half * run // 2 for start in range(0, lanes, run) for side in (0, lanes))
    return [start + lane for start in starts for lane in range(run // 2)]


def concatenate(vectors: Sequence[str], lanes: int) -> str:
    """Join a power of two of vectors, of `lanes` lanes each."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    return pick(
        concatenate(vectors[:half], lanes), concatenate(vectors[half:], lanes), range(2 * half * lanes)
    )


def interleave(vectors: Sequence[str], lanes: int) -> str:
    """Lane 0 of each vector, then lane 1 of each, and so on."""
    if len(vectors) == 1:
        return vectors[0]
    half = len(vectors) // 2
    # Two at a time, which is what instruction sets have.
    order = (
        (side * lanes + lane) * half + i for lane in range(lanes) for side in (0, 1) for i in range(half)
    )
    return pick(interleave(vectors[:half], lanes), interleave(vectors[half:], lanes), order)


def in_fours(picks: Sequence[int], units: int, unit_lanes: int) -> str:
    """Lane numbers that apply `picks` to each four units of two vectors; 4 to 7 mean the second."""
    chosen = (start + pick % 4 + pick // 4 * units for start in range(0, units, 4) for pick in picks)
    return ", ".join(str(unit * unit_lanes + lane) for unit in chosen for lane in range(unit_lanes))
