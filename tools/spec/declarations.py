"""Reads the structs and the constants that Python shares with the library's C."""

import re
from collections.abc import Iterable

from tools.paths import ROOT

_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
_STRUCT = re.compile(r"typedef struct (?:\w+ )?\{([^{}]*)\} (\w+);")
_ENUM = re.compile(r"typedef enum \{([^{}=]*)\} (\w+);")
_NUMBER = re.compile(r"\b(TW_\w+) (?:= )?(-?\d\w*?)u?(?: << (\d+))?\s*(?:[,}]|$)", re.MULTILINE)
_FUNCTION_POINTER = re.compile(r"[^()]*\(\*(\w+)\)\(.*", re.DOTALL)
_DECLARATOR = re.compile(r"(\**)\s*(\w+)(?:\[(\d+)\])?")
_WORDS = ("tw_index", "word", "intptr_t")

# Whether each member is a pointer. Those of a nested struct are named `outer.inner`, and those of an array
# `array.0` and so on.
Members = dict[str, bool]


def text_of(header: str) -> str:
    return (ROOT / "ukernels" / header).read_text("utf-8")


def _members(body: str, known: dict[str, Members]) -> Members | None:
    """None unless every member is one word wide, so that its place follows from its number."""
    members: Members = {}
    for declaration in filter(None, map(str.strip, body.split(";"))):
        if function := _FUNCTION_POINTER.fullmatch(declaration):
            members[function[1]] = True
            continue
        kind, declarators = re.sub(r"\b(const|struct) ", "", declaration).split(maxsplit=1)
        for declarator in declarators.split(","):
            if not (found := _DECLARATOR.fullmatch(declarator.strip())):
                return None
            names = [f"{found[2]}.{index}" for index in range(int(found[3]))] if found[3] else [found[2]]
            if found[1] or kind in _WORDS:
                members |= dict.fromkeys(names, bool(found[1]))
            elif kind in known:
                members |= {f"{name}.{inner}": x for name in names for inner, x in known[kind].items()}
            else:
                return None
    return members


def structs(headers: Iterable[str]) -> dict[str, Members]:
    """Those that are made of words."""
    bodies = {name: body for text in headers for body, name in _STRUCT.findall(_COMMENT.sub("", text))}
    known: dict[str, Members] = {}
    while found := {
        name: each for name in bodies if name not in known and (each := _members(bodies[name], known))
    }:
        known |= found
    return known


def enums(headers: Iterable[str]) -> dict[str, list[str]]:
    """The constants of those that have a name and count from zero."""
    texts = (_COMMENT.sub("", text) for text in headers)
    return {name: re.findall(r"\w+", body) for text in texts for body, name in _ENUM.findall(text)}


def constants(headers: Iterable[str]) -> dict[str, int]:
    """The macros and the constants of enums that are a number, or one shifted by another."""
    found = (each for text in headers for each in _NUMBER.findall(_COMMENT.sub("", text)))
    return {name: int(value, 0) << int(shift or 0) for name, value, shift in found}
