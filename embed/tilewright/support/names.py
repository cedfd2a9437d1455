"""Finds what a user meant by a name, however it was spelt."""

import difflib
import re
from collections.abc import Collection, Iterable

from .errors import InputError


def spelling(name: str) -> str:
    """A name without what people vary: letter case, hyphens and underscores."""
    return re.sub(r"[-_\s]", "", name.lower())


def nearest(name: str, known: Iterable[str]) -> str:
    """The end of an error about a name, if there is a known one like it."""
    return "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(name, known, 1))


def look_up(kind: str, name: str, known: Collection[str], place: str = "") -> str:
    """The one of `known` that `name` spells, or an error that offers the nearest."""
    if name in known:
        return name
    for candidate in known:
        if spelling(candidate) == spelling(name):
            return candidate
    hint = f"; choose from {', '.join(known)}" if len(known) <= 8 else nearest(name.lower(), known)
    raise InputError(f"unknown {kind} {name[:60]!r}{place}{hint}")
