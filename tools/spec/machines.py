"""How to run an architecture's code, as its machine.yaml files describe it. No tile depends on these."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .documents import Document
from .documents import read as read_document
from .model import SnippetError, fill

# The sections that say how a program starts. Each is a module in tools/harness/systems/.
SYSTEMS = ("linux", "bare_metal")


def _launches(machine: Mapping[str, Any]) -> dict[tuple[object, ...], dict[str, Any]]:
    """The parts that have a `qemu`, by their keys."""
    found: dict[tuple[object, ...], dict[str, Any]] = {}
    if "linux" in machine:
        found["linux",] = machine["linux"]
    for number, board in enumerate(machine.get("bare_metal", {}).get("boards", ())):
        found["bare_metal", "boards", number] = board
    return found


def _check_texts(document: Document) -> None:
    for key in ("loads", "sets_vectors"):
        try:
            re.compile(document.value.get(key, ""))
        except re.error as error:
            raise document.error([key], f"not a regular expression: {error}") from None
    for keys, launch in _launches(document.value).items():
        try:
            fill(launch["qemu"], bits=0, bytes=0)
        except SnippetError as error:
            raise document.error([*keys, "qemu"], str(error)) from None


def _file_beside(document: Document, name: str, *keys: str) -> Path:
    if not (path := document.path.with_name(name)).is_file():
        raise document.error(keys, f"there is no {name} beside this file")
    return path


def _bare_metal(document: Document) -> dict[str, Any]:
    """That section, with the path of its startup file."""
    section = document.value["bare_metal"]
    startup = _file_beside(document, section["startup"], "bare_metal", "startup")
    for number, board in enumerate(section["boards"]):
        if (kib := board["arena"]["kib"]) & (kib - 1):
            raise document.error(["bare_metal", "boards", number, "arena", "kib"], "write a power of two")
    return {**section, "startup": startup}


def read(documents: Sequence[Document]) -> dict[str, Any]:
    """A later file replaces the keys that it has."""
    machine: dict[str, Any] = {"emulated": []}
    for document in documents:
        _check_texts(document)
        machine |= document.value
        if "bare_metal" in document.value:
            machine["bare_metal"] = _bare_metal(document)
        if "models" in document.value:
            machine["models"] = _file_beside(document, document.value["models"], "models")
    if sum(system in machine for system in SYSTEMS) != 1:
        raise documents[-1].error([], f"say how a program starts, with one of: {', '.join(SYSTEMS)}")
    if "scalable" in machine and "vector_bits" not in machine:
        raise documents[-1].error([], "vector_bits: missing; add the lengths to run `scalable` at")
    return machine


def named_files(machine: Mapping[str, Any]) -> list[Path]:
    """The C that a description refers to, and those of its emulators that are installed."""
    sources = machine.get("bare_metal", {}).get("startup"), machine.get("models")
    emulators = dict.fromkeys(launch["qemu"].split()[0] for launch in _launches(machine).values())
    return [Path(path).absolute() for path in (*sources, *map(shutil.which, emulators)) if path]


def check_names(path: Path, facts: Mapping[str, Any]) -> None:
    """Refuse a feature or a CPU that is not in `facts`, the architecture's target.json."""
    document = read_document(path, "machine")
    for key in ("emulated", "scalable", "at_least", "kept_for_types"):
        for name in document.value.get(key, ()):
            document.choose([key], name, facts["implies"], f"a feature of {facts['name']}")
    for name in document.value.get("timing_models", ()):
        document.choose(["timing_models"], name, facts["cpus"], f"a CPU of {facts['name']}")
