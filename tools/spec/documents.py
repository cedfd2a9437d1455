"""Reads YAML files, checks them against the schemas, and remembers the line of each value."""

import functools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jsonschema_rs
import yaml

from tools.errors import suggest
from tools.paths import ROOT, shown

from .model import SpecError

MOST_BYTES = 256 << 10
MOST_DEPTH = 16
# With every alias written out. A value counts as its length, and 16 more.
MOST_EXPANDED_BYTES = 1 << 20

_TAG = "tag:yaml.org,2002:"
_CONVERTED_TAGS = {_TAG + name for name in ("int", "float", "bool")}
_TAGS = _CONVERTED_TAGS | {_TAG + name for name in ("str", "null", "seq", "map", "timestamp")}
_WANTED = {
    "array": "a list, as in [a, b]",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "object": "keys with values, as in `key: value`",
    "string": "one value",
}

Keys = tuple[str, ...]


class Document:
    """Its `value` has the types that the schema asks for, however they were quoted or capitalised."""

    def __init__(self, path: Path, node: yaml.Node, wanted: Any) -> None:
        self.path = path
        self._lines: dict[Keys, int] = {}
        # Where each text or number first occurs.
        self.keys_of: dict[object, Keys] = {}
        self.value = self._read(node, (), wanted)

    def place(self, *keys: object) -> str:
        return f"{shown(self.path)}:{self._lines[tuple(map(str, keys))]}"

    def error(self, keys: Iterable[object], message: str) -> SpecError:
        names = tuple(map(str, keys))
        field = ".".join(name for name in names if not name.isdecimal())
        return SpecError(": ".join(filter(None, (self.place(*names), field[:100], message))))

    def choose(self, keys: Iterable[object], name: str, known: Iterable[str], kind: str) -> None:
        """Refuse a name that is not known."""
        if name not in (choices := list(known)):
            raise self.error(keys, f"{name} is not {kind}; {suggest(name, choices)}")

    def _read(self, node: Any, keys: Keys, wanted: Any) -> Any:
        self._lines.setdefault(keys, node.start_mark.line + 1)
        if len(keys) > MOST_DEPTH:
            raise self.error(keys, f"nested more than {MOST_DEPTH} deep; use fewer aliases")
        if node.tag not in _TAGS:
            raise self.error(keys, f"the tag {node.tag[:60]} is not supported; quote the value")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys, wanted)
        if isinstance(node, yaml.ScalarNode) and node.tag == f"{_TAG}null":
            return None
        if isinstance(node, yaml.SequenceNode) or "array" in _types(wanted):
            inner = wanted.get("items", {})
            return [self._read(item, (*keys, str(at)), inner) for at, item in enumerate(_items(node))]
        scalar = self._scalar(node.value, node.tag, keys, wanted)
        self.keys_of.setdefault(scalar, keys)
        return scalar

    def _scalar(self, text: str, tag: str, keys: Keys, wanted: Any) -> object:
        if "string" in _types(wanted):
            return text.strip().lower() if wanted.get("anyCase") else text.strip()
        if _types(wanted):
            # As if it had no quotes.
            tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))
        if tag not in _CONVERTED_TAGS or len(text) >= 40:
            return text
        try:
            value = yaml.constructor.SafeConstructor().construct_object(yaml.ScalarNode(tag, text))
        except (ValueError, KeyError, IndexError):
            raise self.error(keys, f"{text!r} does not fit its tag; remove the tag") from None
        # A schema takes 2.0 for an integer.
        is_whole = isinstance(value, float) and value.is_integer()
        return int(value) if is_whole and "integer" in _types(wanted) else value

    def _mapping(self, node: Any, keys: Keys, wanted: Any) -> dict[str, Any]:
        properties, others = wanted.get("properties", {}), wanted.get("additionalProperties")
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(keys, "a key is a list or a table; write a name")
            if key.tag == f"{_TAG}merge":
                for base in reversed(_items(value)):
                    if not isinstance(base, yaml.MappingNode):
                        raise self.error(keys, "<< merges only keys with values; give it such an anchor")
                    merged |= self._mapping(base, keys, wanted)
                continue
            name = key.value.lower() if key.value.lower() in properties else key.value
            earlier, self._lines[*keys, name] = self._lines.get((*keys, name)), key.start_mark.line + 1
            if name in own:
                raise self.error((*keys, name), f"repeats the key of line {earlier}; remove one")
            inner = properties.get(name, others if isinstance(others, dict) else {})
            own[name] = self._read(value, (*keys, name), inner)
        return merged | own


def _items(node: Any) -> list[Any]:
    """One value stands for a list of it."""
    return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]


@functools.cache
def operations() -> list[str]:
    """What a spec's `op` may be: the name of a module in tools/gen/ops/."""
    return sorted(path.stem for path in (ROOT / "tools/gen/ops").glob("[a-z]*.py"))


def _json_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise SpecError(f"{shown(path)}:{getattr(error, 'lineno', 1)}: not JSON: {error}") from None
    if not isinstance(value, dict):
        raise SpecError(f"{shown(path)}:1: a schema is an object, in braces")
    return value


@functools.cache
def schema(name: str) -> Any:
    """With its references replaced by what they refer to, and with what the operations add to it."""
    folder = ROOT / "tools/schemas"
    shared = json.loads((folder / "common.json").read_bytes())["definitions"]

    def inline(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        referred = shared[part["$ref"].rpartition("/")[2]] if "$ref" in part else {}
        return {key: inline(value) for key, value in (referred | part).items() if key != "$ref"}

    def load(path: Path) -> Any:
        return inline(_json_object(path)) if path.exists() else {}

    whole = load(folder / f"{name}.json")
    for op in operations():
        added = load(folder / f"ops/{op}.json")
        if name == "spec":
            whole["properties"] |= added.get("spec", {})
            whole["properties"]["op"]["enum"] = operations()
        elif name == "types":
            # An editor takes any section for an operation's, and any key in its products.
            whole["additionalProperties"] = False
            whole["properties"][op] = section = inline(shared["own_products"])
            section["additionalProperties"]["additionalProperties"] = False
            section["additionalProperties"]["properties"] |= added.get("product", {})
    return whole


@functools.cache
def _validator(name: str) -> Any:
    return jsonschema_rs.Draft7Validator(schema(name))


def _refuse_huge(content: bytes, name: str) -> None:
    """From the parser's events alone, before anything is expanded or recursed into."""
    total = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(content, yaml.CSafeLoader):
        if isinstance(event, yaml.AliasEvent):
            # An alias within its own anchor never ends.
            endless = any(anchor == event.anchor for anchor, _ in opened)
            total += MOST_EXPANDED_BYTES + 1 if endless else sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 16
            total += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 16
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        if total > MOST_EXPANDED_BYTES or len(opened) > MOST_DEPTH:
            cause = f"expands to more than {MOST_EXPANDED_BYTES >> 20} MiB or {MOST_DEPTH} levels"
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise SpecError(f"{name}:{line}: {cause}; use fewer aliases, or split the file")


def _types(wanted: Any) -> list[str]:
    types = wanted.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def _explain(document: Document, name: str, error: Any) -> SpecError:
    *steps, keyword = error.schema_path
    wanted = functools.reduce(lambda part, step: part[step], steps, schema(name))
    keys, given = error.instance_path, error.instance
    if keyword == "additionalProperties":
        key = next(key for key in given if key not in wanted["properties"])
        return document.error([*keys, key], f"unknown key; {suggest(key, wanted['properties'])}")
    if keyword == "required":
        key = next(key for key in wanted["required"] if key not in given)
        return document.error(keys, f"{key}: missing; add it")
    if "propertyNames" in steps:
        given = next(key for key in given if not jsonschema_rs.is_valid(wanted, key))
        keys = [*keys, given]
    if keyword == "uniqueItems":
        repeated = next(item for item in given if given.count(item) > 1)
        return document.error(keys, f"{repeated} is there twice; remove one")
    limit = wanted.get(keyword)
    fix = wanted.get("errorMessage") or {
        "type": f"write {' or '.join(_WANTED[kind] for kind in _types(wanted))}",
        "minimum": f"use {limit} or more",
        "exclusiveMinimum": f"use more than {limit}",
        "maximum": f"use {limit} or less",
        "maxLength": f"keep to {limit} characters",
        **dict.fromkeys(("minItems", "minProperties"), f"give at least {limit}"),
        **dict.fromkeys(("maxItems", "maxProperties"), f"give at most {limit}"),
    }.get(keyword, error.message)
    if keyword == "enum":
        fix = suggest(str(given), map(str, limit))
    text = "an empty value" if given is None else repr(given)
    return document.error(keys, f"{text[:60]}{'...' if len(text) > 60 else ''} is not valid here; {fix}")


def _nodes(path: Path) -> list[yaml.Node]:
    """A file's documents as YAML sees them, but for the empty ones."""
    if not path.is_file():
        raise SpecError(f"{shown(path)}: not a file that can be read")
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise SpecError(f"{shown(path)}: larger than the limit of {MOST_BYTES >> 10} KiB; split the file")
    try:
        _refuse_huge(content, shown(path))
        return [node for node in yaml.compose_all(content, yaml.CSafeLoader) if node.tag != f"{_TAG}null"]
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise SpecError(f"{shown(path)}:{line}: {error.reason}; save the file as UTF-8 text") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        begun = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        fix = "check the brackets, quotes and indentation (spaces, not tabs)"
        raise SpecError(f"{shown(path)}:{line}: not YAML: {error.problem}{begun}; {fix}") from None


def top_keys(path: Path) -> set[str]:
    mappings = (node for node in _nodes(path) if isinstance(node, yaml.MappingNode))
    return {str(key.value).lower() for node in mappings for key, _ in node.value}


def read_all(path: Path, name: str) -> list[Document]:
    """Each document of a file that the schema `name` describes."""
    documents = []
    for node in _nodes(path):
        document = Document(path, node, schema(name))
        if name == "spec" and isinstance(document.value, dict) and "atoms" in document.value:
            raise document.error(["atoms"], "this is an instruction set; move it to arch/<arch>/<isa>.yaml")
        # A misspelt key is also a missing one, and the former is what to report.
        errors = sorted(_validator(name).iter_errors(document.value), key=lambda e: e.kind.name == "required")
        if errors:
            raise _explain(document, name, errors[0])
        documents.append(document)
    return documents


def read(path: Path, name: str) -> Document:
    documents = read_all(path, name)
    if len(documents) != 1:
        raise SpecError(f"{shown(path)}:1: holds {len(documents)} documents; write exactly one")
    return documents[0]
