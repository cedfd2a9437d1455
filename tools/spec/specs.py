"""Finds the YAML files, in the tree and under `specs=`, and reads them into a Project."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tools.paths import ROOT, shown

from . import cores, cpus, documents, epilogues, formats, instruction_sets, machines, migration, type_tables
from .documents import Document
from .model import Group, InstructionSet, Options, Project, Request, Shape, SpecError, Tile

MOST_TILES = 10_000
_FILE_NAME = re.compile(r"[a-z][a-z0-9_]*")


def _yaml_files(folder: Path, pattern: str) -> list[Path]:
    return sorted(
        path
        for path in folder.glob(pattern)
        if path.suffix.lower() in (".yaml", ".yml")
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def _by_name(named: Iterable[tuple[str, Path]], kind: str) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for name, path in named:
        if not _FILE_NAME.fullmatch(name):
            raise SpecError(
                f"{shown(path)}: {name!r} cannot name {kind}; use letters, digits and underscores"
            )
        if found.setdefault(name, path) != path:
            raise SpecError(f"{shown(path)}: {shown(found[name])} is {kind} called {name} too; rename one")
    return found


class Catalog:
    """All that the YAML files say. Each of `outside` is a spec file, or a folder laid out as the tree is."""

    def __init__(self, outside: Sequence[Path] = ()) -> None:
        for path in outside:
            if not path.is_file() and not _yaml_files(path, "**/*"):
                raise SpecError(
                    f"specs={path}: {'holds no .yaml file' if path.exists() else 'no such folder'}"
                )
        self._roots = list(dict.fromkeys(root / "arch" for root in (ROOT, *outside)))
        own = _yaml_files(ROOT / "ukernels", "**/*")
        added = [
            path for root in outside for path in ([root] if root.is_file() else _yaml_files(root, "**/*"))
        ]
        files = [path for path in dict.fromkeys([*own, *added]) if set(self._roots).isdisjoint(path.parents)]
        self._read: dict[Path, Document] = {}
        self._tables = [self._document(path, "types") for path in files if path.stem == "types"]
        step_files = [
            path for path in files if path.stem.lower() == "epilogue" and not migration.is_spec(path)
        ]
        self._epilogues = [self._document(path, "epilogue") for path in step_files]
        self._steps = epilogues.flagged(self._epilogues), epilogues.steps(self._epilogues)
        self._spec_files = [path for path in files if path not in self._read]
        migration.make_room([each for each in self._tables if self.is_in_tree(each.path)], self._tables)
        self.elements = type_tables.elements(self._tables)
        sections = type_tables.products(self._tables, self.elements)
        self.every_product = {name: each for section in sections.values() for name, each in section.items()}
        self.products, self._own_products = sections.pop("products"), sections
        self.formats = formats.read(self._tables)
        self._replaced = migration.replaced(
            path for root in self._roots[1:] for path in _yaml_files(root, "*/*")
        )
        folders = [folder for root in self._roots for folder in sorted(root.glob("[!.]*/"))]
        described = [path for folder in folders for path in self._files_in(folder, "arch.*")]
        self._arch_files = _by_name(((path.parent.name, path) for path in described), "an architecture")
        self.architectures = {
            name: self._document(path, "arch").value for name, path in self._arch_files.items()
        }
        # Those from outside come last, so an alias of theirs wins over one of the tree's.
        self.spellings = {
            alias: name for name, facts in self.architectures.items() for alias in facts["aliases"]
        } | {name: name for name in self.architectures}

    def _document(self, path: Path, schema: str) -> Document:
        if path not in self._read:
            self._read[path] = documents.read(path, schema)
        return self._read[path]

    def _is_replaced(self, arch: str | None, name: str) -> bool:
        """Whether a folder has its own in place of the tree's architecture, or of that file of it."""
        return not self._replaced.isdisjoint([(arch, "arch"), (arch, name)])

    def _files_in(self, folder: Path, pattern: str) -> list[Path]:
        files, is_trees = _yaml_files(folder, pattern), folder.parent == self._roots[0]
        return [path for path in files if not (is_trees and self._is_replaced(folder.name, path.stem))]

    @functools.cached_property
    def specs(self) -> list[Document]:
        specs = [
            spec
            for path in self._spec_files
            for spec in documents.read_all(path, "spec")
            if not (self.is_in_tree(path) and self._is_replaced(spec.value.get("arch"), spec.value["isa"]))
        ]
        return [migration.migrate(spec, self.instruction_sets(self.arch_of(spec))) for spec in specs]

    @staticmethod
    def is_in_tree(spec: Path) -> bool:
        return str(spec).startswith(f"{ROOT}/ukernels/")

    def arch_of(self, spec: Document) -> str | None:
        """None for a spec that serves every architecture."""
        if "arch" not in spec.value:
            return None
        spec.choose(["arch"], spec.value["arch"], self.spellings, "an architecture")
        return self.spellings[spec.value["arch"]]

    def libraries(self, arch: str) -> dict[str, str]:
        """The name of the library of each ABI."""
        abis = self.architectures[arch]["abis"]
        return {abi: f"{arch}-{abi}" if number else arch for number, abi in enumerate(abis)}

    def folders_of(self, arch: str) -> list[Path]:
        roots = self._roots[1:] if self._is_replaced(arch, "arch") else self._roots
        return [root / arch for root in roots if (root / arch).is_dir()]

    def is_outside(self, arch: str) -> bool:
        return self._roots[0] not in self.arch_file(arch).parents

    def arch_file(self, arch: str) -> Path:
        return self._arch_files[arch]

    def machine_files(self, arch: str) -> list[Path]:
        return [path for folder in self.folders_of(arch) for path in _yaml_files(folder, "machine.*")]

    @functools.cached_property
    def machines(self) -> dict[str, dict[str, Any]]:
        """How to run each architecture that says so."""
        return {
            arch: machines.read([self._document(path, "machine") for path in files])
            for arch in self.architectures
            if (files := self.machine_files(arch))
        }

    def files_of(self, arch: str, tiles: Iterable[Tile] = (), isas: Iterable[str] = ()) -> list[Path]:
        """The files that bear on all of an architecture, on these tiles and on these instruction sets."""
        asked = {(tile.op, tile.isa.name, tile.product.name) for tile in tiles}
        specs = [
            spec
            for spec in self.specs
            if any((spec.value["op"], spec.value["isa"], name) in asked for name in spec.value["types"])
            and self.arch_of(spec) in (arch, None)
        ]
        names = sorted({*isas, *(isa for _, isa, _ in asked)})
        sets = [document for name in names for document in self._lineage(arch, name)]
        files = [document.path for document in (*specs, *sets, *self._tables, *self._epilogues)]
        return list(dict.fromkeys([*files, self.arch_file(arch)]))

    def core_files(self, arch: str) -> list[Path]:
        folders = [*self._roots, *self.folders_of(arch)]
        return [path for folder in folders for path in _yaml_files(folder, "cores.*")]

    def place_of(self, text: str) -> str | None:
        """The file, line and field of a value that was read."""
        for document in self._read.values():
            if keys := document.keys_of.get(text):
                return f"{document.place(*keys)}: {keys[-1]}"
        return None

    @functools.cache  # noqa: B019 (a catalog lasts as long as its process)
    def instruction_sets(self, arch: str | None) -> dict[str, Path]:
        """The files of an architecture's own, and of those that all share."""
        folders = [*self._roots, *(self.folders_of(arch) if arch else ())]
        files = [
            path
            for folder in folders
            for path in self._files_in(folder, "*")
            if path.stem not in ("arch", "cores", "machine")
        ]
        return _by_name(((path.stem.lower(), path) for path in files), "an instruction set")

    def _lineage(self, arch: str | None, name: str) -> list[Document]:
        """The file of an instruction set, then the one that it extends, and so on."""
        files = self.instruction_sets(arch)
        lineage = [self._document(files[name], "isa")]
        while base := migration.migrate(lineage[-1], files).value.get("extends"):
            lineage[-1].choose(["extends"], base, files, "an instruction set")
            if any(files[base] == document.path for document in lineage):
                raise lineage[-1].error(["extends"], f"{base} leads back to this file; extend another")
            lineage.append(self._document(files[base], "isa"))
        return lineage

    @functools.cache  # noqa: B019
    def instruction_set(self, arch: str | None, name: str) -> InstructionSet:
        lineage = self._lineage(arch, name)
        owner = None if lineage[0].path.parent in self._roots else arch
        return instruction_sets.read(lineage, owner, name, self.every_product)

    def _sources_of_facts(self, arch: str) -> tuple[Document, list[Document], list[Document]]:
        """Its arch.yaml, its instruction sets and its cores."""
        return (
            self._document(self.arch_file(arch), "arch"),
            [self._document(path, "isa") for path in self.instruction_sets(arch).values()],
            [self._document(path, "cores") for path in self.core_files(arch)],
        )

    def _facts(self, arch: str) -> dict[str, Any]:
        """Those of arch.yaml, with its cores and the bits of cpu_data that instruction sets add."""
        own, sets, described = self._sources_of_facts(arch)
        # Before clang can complain of it in its own words.
        cpus.check_triple(own)
        return {
            **cpus.with_defaults(own.value),
            "cpu_data": instruction_sets.cpu_data(own.value, sets),
            "cores": cores.read(described, own.value.get("fills_l1_with")),
            "is_outside": self.is_outside(arch),
        }

    def describe(self, arch: str) -> dict[str, Any]:
        """The content of its target.json."""
        return cpus.describe(arch, self._facts(arch), *self._sources_of_facts(arch))

    def _requests(self, spec: Document) -> Iterator[tuple[str, str, Request]]:
        """Each tile of a spec, with the names of its instruction set and product."""
        op, name, owner = spec.value["op"], spec.value["isa"], self.arch_of(spec)
        kind = f"an instruction set of {owner or 'every architecture (this spec has no arch)'}"
        spec.choose(["isa"], name, self.instruction_sets(owner), kind)
        known = self._own_products[op] or self.products
        common = documents.schema("spec")["required"]
        options = Options(spec.place(), {key: spec.value[key] for key in spec.value if key not in common})
        for number, types in enumerate(spec.value["types"]):
            spec.choose(("types", number), types, known, f"a product that {op} takes")
            for index, tile in enumerate(spec.value["tiles"]):
                places = spec.place("tiles", index), spec.place("types", number)
                yield name, types, Request(op, Shape.of(tile), *places, options)

    def groups(self, arch: str, specs: Iterable[Document]) -> list[Group]:
        """What some specs ask of an architecture."""
        requests: dict[tuple[str, str], dict[tuple[str, Shape], Request]] = {}
        seen: dict[object, Request] = {}
        for spec in specs:
            for isa, name, request in self._requests(spec) if self.arch_of(spec) in (arch, None) else ():
                # A spec from outside stays valid when the tree gains one of its tiles.
                key = (self.is_in_tree(spec.path), isa, name, request.op, request.shape)
                if (first := seen.setdefault(key, request)) is not request:
                    raise SpecError(
                        f"{request.place}: tiles: {request.shape} of {name} is a duplicate of the tile at "
                        f"{first.place}; remove one"
                    )
                if len(seen) > MOST_TILES:
                    raise spec.error(["tiles"], f"{arch} has more than {MOST_TILES} tiles; list fewer")
                requests.setdefault((isa, name), {}).setdefault((request.op, request.shape), request)
        return [
            Group(
                self.instruction_set(arch, isa),
                self.every_product[name],
                tuple(wanted.values()),
                self.formats,
            )
            for (isa, name), wanted in requests.items()
        ]

    def project(self, arch: str, types: Sequence[str] = (), isas: Sequence[str] = ()) -> Project:
        """With only the products in `types` and the instruction sets in `isas`, where these are given."""
        kept = {*types, *(self.every_product[name].summed_as for name in types)} or set(self.every_product)
        sets = {*(isas or self.instruction_sets(arch)), *self.instruction_sets(None)}
        every_group = self.groups(arch, self.specs)
        groups = tuple(
            group for group in every_group if group.product.name in kept and group.isa.name in sets
        )
        products, *own = (
            {name: product for name, product in table.items() if name in kept}
            for table in (self.products, *self._own_products.values())
        )
        facts = self._facts(arch)
        for isa in dict.fromkeys(group.isa.name for group in groups):
            instruction_sets.check_features(self._lineage(arch, isa), facts, lambda: self.describe(arch))
        own_products = {
            op: left for (op, whole), left in zip(self._own_products.items(), own, strict=True) if whole
        }
        core = cores.members_in_c(facts["cores"])
        return Project(
            arch, facts, self.elements, products, *self._steps, groups, own_products, self.formats, core
        )


@functools.cache
def tree() -> Catalog:
    return Catalog()
