"""The cores that the cores.yaml files describe."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import declarations
from .documents import Document

GENERIC = "generic"
# These describe an entry and not its core, so no other entry inherits them.
_OWN_KEYS = ("source", "extends", "stands_for")


def _flattened(values: Mapping[str, Any], *outer: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, *outer, key)
        elif outer or key not in _OWN_KEYS:
            yield (*outer, key), value


def read(documents: Sequence[Document], fills_l1_with: str | None) -> dict[str, dict[str, Any]]:
    """Each core's `source`, `stands_for` and `values`. Nested keys are joined by dots, as C's members are.

    The first document has the generic core, with every key. An entry extends one that comes before it.
    """
    cores: dict[str, dict[str, Any]] = {}
    for document in documents:
        for name, entry in document.value.items():
            base = entry.get("extends", name if name in cores else GENERIC)
            values = {}
            if cores:
                document.choose([name, "extends"], base, cores, "a core that comes before this one")
                values = dict(cores[base]["values"])
            for keys, value in _flattened(entry):
                if cores and keys[0] != "rates":
                    document.choose(
                        [name, *keys], ".".join(keys), cores[GENERIC]["values"], "a key of a core"
                    )
                values[".".join(keys)] = value
            stands_for = entry.get("stands_for", cores.get(name, {}).get("stands_for"))
            cores[name] = {"source": entry["source"], "stands_for": stands_for, "values": values}
    # The key of arch.yaml that says the same in short.
    if fills_l1_with:
        usual = cores[GENERIC]
        cores[f"with {fills_l1_with}"] = usual | {"stands_for": [fills_l1_with]}
        cores[GENERIC] = usual | {"values": usual["values"] | {"prefetches_steps": True}}
    return cores


def members_in_c(cores: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """The generic core's values that a tw_core has. Only the package reads the others."""
    members = declarations.structs([declarations.text_of("core.h")])["tw_core"]
    return {name: value for name, value in cores[GENERIC]["values"].items() if name in members}
