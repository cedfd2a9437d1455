"""Rewrites what earlier releases' spec folders say into today's terms, as the files are read.

`kind` was `skeleton`, and quantised tiles had a skeleton and instruction sets of their own,
such as avx2_quantized. The tree has gained types and files of arch/ since, and a spec could be called
epilogue.yaml.
"""

import itertools
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from .documents import Document, top_keys

_MERGED = {
    f"{name}_quantized": name
    for name in ("generic", "avx2", "avx512", "avx512vnni", "avxvnni", "neon", "dotprod")
}
_KINDS = {"quantized": "vector"}
# A folder may have defined these itself, or used their codes, before the tree did.
_NEWER_PRODUCTS = ("f32f16f32", "f32bf16f32", "s32s32s32", "s8u7f32", "f32f8e4m3fnf32", "f32f8e5m2f32")
# No folder of that time could have these names, but it may have their codes.
_NEWER_ELEMENTS = ("f8e4m3fn", "f8e5m2")
# A folder may have an architecture or an instruction set of one of these names.
_NEWER_FILES = (("arm_m", "arch"), ("riscv_32", "m"), ("riscv_32", "zve32x_fixed"), ("riscv_64", "v_fixed"))


def replaced(outside: Iterable[Path]) -> set[tuple[str, str]]:
    """The folder and stem of each file in the tree's arch/ that gives way to one of these, with its specs."""
    return {(path.parent.name, path.stem.lower()) for path in outside}.intersection(_NEWER_FILES)


def is_spec(path: Path) -> bool:
    return "tiles" in top_keys(path)


def instruction_set(name: str, known: Container[str]) -> str:
    """Today's name for it. A user's own file of the earlier name stays what it is."""
    return name if name in known else _MERGED.get(name, name)


def migrate(document: Document, instruction_sets: Container[str]) -> Document:
    """Of a spec or an instruction set, in place."""
    value = document.value
    for key in value.keys() & {"isa", "extends"}:
        value[key] = instruction_set(value[key], instruction_sets)
    if skeleton := value.get("skeleton"):
        value.setdefault("kind", _KINDS.get(skeleton, skeleton))
    return document


def _sections(tables: Sequence[Document]) -> list[dict[str, dict[str, int]]]:
    """The sections that hold products: the common ones, and each operation's own."""
    named = (each for table in tables for each in table.value.items())
    return [section for name, section in named if name not in ("elements", "formats") and section]


def make_room(trees: Sequence[Document], tables: Sequence[Document]) -> None:
    """In the tree's tables, which are among `tables`. Users' codes stay, since callers compile them in."""
    users = {
        name for section in _sections([each for each in tables if each not in trees]) for name in section
    }
    for own, name in itertools.product(_sections(trees), _NEWER_PRODUCTS):
        if name in users:
            own.pop(name, None)
        for key in own.get(name, {}).keys() & {"code", "query"}:
            _move_aside(own[name], key, _sections(tables))
    elements = [table.value.get("elements", {}) for table in tables]
    for tree, name in itertools.product(trees, _NEWER_ELEMENTS):
        if facts := tree.value.get("elements", {}).get(name):
            _move_aside(facts, "code", elements)
            # A folder that has its own version of the type may give that MLIR's name.
            others = (other for each in elements for other in each.values() if other is not facts)
            if facts["mlir"].lower() in (other.get("mlir", "").lower() for other in others):
                del facts["mlir"]


def _move_aside(facts: dict[str, int], key: str, sections: Sequence[dict[str, dict[str, int]]]) -> None:
    """Gives it the next code that no other entry has."""
    taken = {other.get(key) for each in sections for other in each.values() if other is not facts}
    facts[key] = next(code for code in itertools.count(facts[key]) if code not in taken)
