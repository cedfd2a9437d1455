"""The rules: generate, compile, link, describe and embed. Each adds labelled steps to a graph."""

import collections
import functools
import inspect
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from tools.errors import BuildError
from tools.gen import generate
from tools.gen.source import Source
from tools.paths import ROOT, shown
from tools.spec import cpus
from tools.spec.model import InstructionSet, Project, SnippetError, SpecError, Tile

from . import bitcode, includes, linking, lowering, manifest, rendering, toolchain, workers
from .checks import Checks
from .graph import Graph, Library, Step
from .options import Options

MANIFEST, _FACTS = "manifest.json", "target.json"
# The package's runtime travels as an object, where Python can run, and is no part of the library.
_RUNTIME = ROOT / "embed/native"


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


@functools.cache
def _tools(*modules: ModuleType) -> list[Path]:
    return [Path(inspect.getfile(module)).resolve() for module in modules]


def _outputs(steps: Sequence[Step]) -> list[Path]:
    return [step.output for step in steps]


class _Rules:
    """For the library of one architecture and ABI."""

    def __init__(self, graph: Graph, options: Options, clang: toolchain.Clang, project: Project, abi: str):
        self._graph, self._options, self._catalog, self._clang = graph, options, options.catalog, clang
        self._project, self._abi = project, abi
        self._folder = options.out / self._catalog.libraries(project.arch)[abi]
        self._texts: dict[Path, str] = {}
        self._search = [ROOT / "ukernels", self._folder / "src", *self._catalog.folders_of(project.arch)]
        self._scanner = includes.Scanner(self._search, self._texts)

    def _label(self, name: str) -> str:
        return f"//arch/{self._folder.name}:{name}"

    def _add(self, verb: str, name: str, make: Callable[[], bytes], path: str = "", **fields: Any) -> Step:
        """Its output is `path` in the library's folder, or else `name`."""
        return self._graph.add(Step(self._label(name), verb, self._folder / (path or name), make, **fields))

    def _origins(self, source: Source, sources: Sequence[Source], templates: Sequence[str]) -> list[Path]:
        # A spec that gives a file one of its tiles gives it the derived ones too, of whichever operation.
        followed = set(map(id, source.follows))
        owners = [source, *(each for each in sources if not followed.isdisjoint(map(id, each.tiles)))]
        tiles, arch = [tile for each in owners for tile in each.tiles], self._project.arch
        return [
            *self._catalog.files_of(arch, tiles, [source.isa.name] if source.isa else []),
            *(self._catalog.core_files(arch) if "core" in source.context else ()),
            *generate.planning_modules(frozenset(tile.op for tile in source.tiles)),
            *(ROOT / "templates" / name for name in templates),
        ]

    def _generate(self, source: Source, sources: Sequence[Source], texts: rendering.Texts) -> Path:
        name = source.filename
        text, templates = texts[name]
        origins = functools.partial(self._origins, source, sources, templates)
        step = self._add("generate", name, text.encode, f"src/{name}", settings=text, origins=origins)
        self._texts[step.output] = text
        return step.output

    def _least_machine(self, isa: InstructionSet | None = None) -> lowering.Machine:
        facts = self._project.facts
        abi = facts["abis"][self._abi]
        features = [*abi["features"], *(isa.features if isa else ())]
        return lowering.Machine(
            facts["default_cpu"],
            [name for name in features if name not in facts["own_features"]],
            abi.get("llvm_abi", ""),
            [*toolchain.CLANG, *toolchain.target_flags(facts, self._abi)],
        )

    def _compile(self, source: Path, isa: InstructionSet | None = None) -> Step:
        flags = [*toolchain.TO_BITCODE, *toolchain.flags(self._project.facts, self._abi, isa)]
        command = self._clang.command([*flags, *(f"-I{shown(each)}" for each in self._search), shown(source)])
        included = self._scanner.builtin_headers(source, isa.include) if isa else []

        def make() -> bytes:
            precompiled = self._clang.precompiled(included, flags)
            translated = toolchain.output_of([*command, *precompiled], shown(source))
            try:
                piece = workers.run(bitcode.tidy, translated, source.name, bool(isa and isa.features))
            except workers.Stopped as complaint:
                raise BuildError(f"{shown(source)}: LLVM stopped on this file: {complaint}") from None
            if isa or not workers.run(lowering.is_portable, piece):
                lowering.check(piece, self._least_machine(isa), shown(source))
            return piece

        in_folder = source.parent.parent in (ROOT / "ukernels", _RUNTIME.parent)
        name = f"{source.parent.name}_{source.stem}" if in_folder else source.stem
        inputs = [source, *self._scanner.headers(source), *_tools(bitcode, lowering, toolchain)]
        signature = {"inputs": inputs, "settings": _json([self._clang.identity, flags]), "cached": True}
        step = self._add("compile", name, make, f"pieces/{name}.bc", command=command, **signature)
        if isa:
            self._graph.group(self._label(isa.name), [step])
        return step

    def _link(self, name: str, pieces: Sequence[Step], link: Callable[..., bytes], *settings: object) -> Step:
        def make() -> bytes:
            return link({shown(piece.inputs[0]): piece.output.read_bytes() for piece in pieces})

        inputs = [*_outputs(pieces), *_tools(linking, lowering, bitcode)]
        signed = _json([self._clang.identity, *settings])
        return self._add("link", name, make, inputs=inputs, settings=signed, cached=True)

    def _runtime_object(self, pieces: Sequence[Step], object_format: str) -> Step:
        machine = self._least_machine()

        def link(contents: dict[str, bytes]) -> bytes:
            # One back end can change another's code, through settings of LLVM that last for the process.
            return workers.run(linking.runtime_object, contents, machine, object_format, fresh=True)

        settings = machine.cpu, machine.features, machine.abi, object_format
        return self._link(f"runtime.{object_format}.o", pieces, link, *settings)

    def _copy(self, name: str, source: Path) -> Step:
        return self._add("copy", f"shipped/{name}", source.read_bytes, name, inputs=[source])

    def _sources(self) -> Step:
        """What the C library's own files include and call, by the names that they use."""
        library = ROOT / "ukernels"
        files = {path.relative_to(library).as_posix(): path for path in sorted(library.rglob("*.h"))}
        files |= {path.relative_to(library).as_posix(): path for path in sorted(library.glob("*/plan.c"))}
        files |= {name: _RUNTIME / name for name in ("pool.c", "pool.h")}

        def make() -> bytes:
            return _json({name: path.read_text("utf-8") for name, path in files.items()}).encode()

        return self._add("copy", "sources.json", make, inputs=list(files.values()))

    def _architecture(self) -> list[Step]:
        """What only the library of its first ABI has."""
        arch, facts = self._project.arch, self._project.facts
        file = self._catalog.arch_file(arch)
        copies = [self._copy(name, file.parent / name) for name in facts.get("files", ())]
        described = self._add(
            "describe",
            _FACTS,
            lambda: _json(self._catalog.describe(arch)).encode(),
            inputs=_tools(cpus),
            settings=_json([self._clang.identity, arch, facts]),
            origins=lambda: [file, *self._catalog.core_files(arch)],
        )
        return [*copies, described]

    def _manifest(self, tiles: list[Tile], pieces: list[Step], runtime: list[Step], rest: list[Step]) -> Step:
        """It vouches for the whole folder, and so waits for all of it."""
        written = (path for folder in (ROOT / "ukernels", _RUNTIME) for path in sorted(folder.rglob("*.h")))
        headers = [path.read_text("utf-8") for path in written]
        headers += (text for path, text in self._texts.items() if path.suffix == ".h")
        facts = manifest.describe(self._project, tiles, headers)
        return self._add(
            "describe",
            MANIFEST,
            lambda: _json(facts | manifest.symbols(_outputs(pieces), _outputs(runtime))).encode(),
            inputs=[*_outputs(pieces + runtime + rest), *_tools(manifest, linking, bitcode)],
            settings=_json(facts),
            origins=lambda: self._catalog.files_of(self._project.arch, tiles),
            cached=True,
        )

    def _checks(self, sources: Sequence[Source], texts: rendering.Texts, described: Step) -> None:
        of_tiles = {
            self._folder / "src" / source.filename: source.tiles for source in sources if source.tiles
        }
        compiled = [step for step in self._graph.needed_by([described]) if step.verb == "compile"]
        listed = {piece: of_tiles[piece.inputs[0]] for piece in compiled if piece.inputs[0] in of_tiles}
        # Sources, and not their pieces: a new shape changes the selectors, but only for tiles of that shape.
        others = (
            piece for piece in compiled if piece not in listed and _RUNTIME not in piece.inputs[0].parents
        )
        common = {path for piece in others for path in piece.inputs if path not in self._graph.steps}
        templates = (name for source in sources if not source.tiles for name in texts[source.filename][1])
        common |= {ROOT / "templates" / name for name in templates}
        checks = Checks(self._graph, self._options, self._project, self._abi, described, listed)
        # The library of the first ABI has the facts of all.
        facts = self._options.out / self._project.arch / _FACTS
        checks.declare(sorted(common), facts, self._clang.identity)

    def library(self, sources: Sequence[Source], texts: rendering.Texts) -> Library:
        facts, turns = self._project.facts, _taking_turns(sources)
        generated = {self._generate(source, sources, texts): source.isa for source in turns}
        folders = [ROOT / "ukernels", *self._catalog.folders_of(self._project.arch)]
        pieces = [self._compile(path) for folder in folders for path in sorted(folder.rglob("*.c"))]
        pieces += [self._compile(path, isa) for path, isa in generated.items() if path.suffix == ".c"]
        rest = [self._link("ukernels.bc", pieces, linking.whole_library)]
        rest.append(self._copy("tilewright.h", self._folder / "src" / generate.PUBLIC_HEADER))
        runtime: list[Step] = []
        if "host" in self._catalog.architectures[self._project.arch]:
            runtime += map(self._compile, sorted(_RUNTIME.glob("*.c")))
            runtime += (piece for piece in pieces if piece.inputs[0].match("ukernels/*/plan.c"))
            libcalls = [piece for piece in pieces if piece.inputs[0].match("ukernels/libcalls/*.c")]
            formats = [name for name in facts["object_formats"] if name in linking.SYSTEMS]
            rest += [self._runtime_object(runtime + libcalls, name) for name in formats]
            rest.append(self._sources())
        if self._folder.name == self._project.arch:
            rest += self._architecture()
        tiles = [tile for source in sources for tile in source.tiles]
        shipped = [*pieces, *rest, self._manifest(tiles, pieces, runtime, rest)]
        self._graph.group(self._label("library"), shipped)
        if self._options.has_checks and self._project.arch in self._catalog.machines:
            self._checks(sources, texts, shipped[-1])
        return Library(self._folder, shipped)


def _taking_turns(sources: Sequence[Source]) -> list[Source]:
    """The first of each instruction set, then the second: so jobs seldom wait for the same header."""
    turns: dict[object, Iterator[int]] = collections.defaultdict(itertools.count)
    return sorted(sources, key=lambda source: next(turns[source.isa and source.isa.name]))


def _compilation_database(graph: Graph) -> None:
    entries = [
        {"directory": str(ROOT), "file": str(step.inputs[0]), "arguments": toolchain.for_editors(command)}
        for step in graph.steps.values()
        if (command := step.command)
    ]
    text, name = json.dumps(entries), "compile_commands.json"
    graph.add(Step(f"//:{name}", "describe", graph.out / name, text.encode, settings=text))


def declare(options: Options) -> Graph:
    graph, clang = Graph(options.out), toolchain.Clang(options.clang)
    for arch in options.architectures:
        project = options.catalog.project(arch, options.types, options.isas)
        try:
            sources = generate.sources(project)
            texts = rendering.texts(project, sources, graph)
        except SnippetError as error:
            place = options.catalog.place_of(error.snippet) or repr(error.snippet)
            raise SpecError(f"{place}: {error}") from None
        for abi in project.facts["abis"]:
            library = _Rules(graph, options, clang, project, abi).library(sources, texts)
            graph.libraries.append(library)
            if options.embeds:
                graph.group(library.embed_label, library.shipped)
    _compilation_database(graph)
    return graph
