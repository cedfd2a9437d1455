"""Rewrites what earlier releases' spec folders say into today's terms, as the files are read.

`kind` was `skeleton`, and quantised tiles had a skeleton and instruction sets of their own,
such as avx2_quantized. The tree has gained products since.
"""

import itertools
from collections.abc import Container, Sequence

from .documents import Document

_MERGED = {
    f"{name}_quantized": name
    for name in ("generic", "avx2", "avx512", "avx512vnni", "avxvnni", "neon", "dotprod")
}
_KINDS = {"quantized": "vector"}
# A folder may have defined these itself, or used their codes, before the tree did.
_NEWER_PRODUCTS = ("f32f16f32", "f32bf16f32", "s32s32s32")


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


def make_room(trees: Document, tables: Sequence[Document]) -> None:
    """In the tree's own table, which is among `tables`. Users' codes stay, since callers compile them in."""
    own, others = trees.value["products"], [table for table in tables if table is not trees]

    def entries(of: Sequence[Document]) -> list[tuple[str, dict[str, int]]]:
        sections = (each for table in of for name, each in table.value.items() if name != "elements")
        return [entry for section in sections if isinstance(section, dict) for entry in section.items()]

    for name in own.keys() & dict(entries(others)).keys() & {*_NEWER_PRODUCTS}:
        del own[name]
    for name, key in itertools.product(filter(own.__contains__, _NEWER_PRODUCTS), ("code", "query")):
        taken = {facts.get(key) for other, facts in entries(tables) if other != name}
        own[name][key] = next(code for code in itertools.count(own[name][key]) if code not in taken)
