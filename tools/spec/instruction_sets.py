"""What the files of instruction sets say. A lineage is the file of one, then those that it extends."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tools.paths import shown

from .documents import Document
from .model import Atom, InstructionSet, Options, Shape

# An instruction set adds to these keys of the one that it extends, and replaces the others.
_ADDED_UP = ("features", "include", "flags")


def _with_options(kind: Any, values: dict[str, Any], origin: str) -> Any:
    """An instance of a dataclass, with the keys that it has no field for as its `options`."""
    known = {field.name for field in dataclasses.fields(kind)}
    fields = {key: value for key, value in values.items() if key in known}
    return kind(
        **{key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()},
        options=Options(origin, {key: value for key, value in values.items() if key not in known}),
    )


def _atoms(document: Document, products: Iterable[str]) -> Iterator[Atom]:
    for number, atom in enumerate(document.value["atoms"]):
        for types in atom["types"]:
            document.choose(("atoms", number, "types"), types, products, "a product")
        yield _with_options(Atom, {**atom, "shape": Shape.of(atom["shape"])}, document.place("atoms", number))


def read(lineage: Sequence[Document], arch: str | None, name: str, products: Iterable[str]) -> InstructionSet:
    own = lineage[0]
    facts: dict[str, Any] = {}
    for document in reversed(lineage):
        added = {key: [*facts.get(key, ()), *document.value.get(key, ())] for key in _ADDED_UP}
        facts |= document.value | added
    for key in ("registers", "vector_bits"):
        if key not in facts:
            raise own.error([], f"{key}: missing; add it, or extend an instruction set that has it")
    facts |= {
        "arch": arch,
        "name": name,
        "origin": shown(own.path),
        "atoms": list(_atoms(own, products)),
        "kind": own.value.get("kind", "vector"),
    }
    isa: InstructionSet = _with_options(InstructionSet, facts, shown(own.path))
    return isa


def _of_abis(facts: Mapping[str, Any]) -> list[set[str]]:
    return [set(abi["features"]) for abi in facts["abis"].values()]


def _free_bit(bits: Mapping[str, int]) -> int | None:
    return max(set(range(64)) - set(bits.values()), default=None)


def cpu_data(facts: Mapping[str, Any], documents: Sequence[Document]) -> dict[str, int]:
    """The bit of each feature: those of arch.yaml's `facts`, and those that the instruction sets add."""
    bits = dict(facts["cpu_data"])
    for document in documents:
        for feature, bit in document.value.get("cpu_data", {}).items():
            if taken := next((other for other in bits if (other == feature) != (bits[other] == bit)), None):
                raise document.error(("cpu_data", feature), f"{taken} has bit {bits[taken]}; use a free one")
            bits[feature] = bit
    # The libraries of all ABIs have the same tiles, so a feature of only some must be tested for.
    of_some_abis = set.union(*_of_abis(facts)) - set.intersection(*_of_abis(facts))
    for feature in sorted({feature for each in documents for feature in each.value.get("features", ())}):
        if feature in of_some_abis and (free := _free_bit(bits)) is not None:
            bits.setdefault(feature, free)
    return bits


def check_features(
    lineage: Sequence[Document], facts: Mapping[str, Any], describe: Callable[[], Mapping[str, Any]]
) -> None:
    """A portable build would run a tile on any CPU, if no bit of cpu_data stood for what it needs.

    `describe` gives the architecture's target.json, which takes long and is seldom needed.
    """
    needed = {feature: document for document in lineage for feature in document.value.get("features", ())}
    always = set.intersection(*_of_abis(facts))
    known = always.union(facts["cpu_data"])
    if known.issuperset(needed):
        return
    target, assured = describe(), known.intersection(needed) | always
    for feature, document in needed.items():
        document.choose(["features"], feature, target["implies"], f"a feature of {target['name']}")
        if feature not in known and not any(feature in target["implies"][other] for other in assured):
            fix = f"add `cpu_data: {{{feature}: {_free_bit(facts['cpu_data']) or 0}}}`"
            raise document.error(["features"], f"{feature} has no bit in cpu_data; {fix}")
