"""The rule behind `scons test`: a step for each piece checks those of its tiles that have not passed yet.

A verdict holds for one tile's code, for its rivals of the same shape, and for what all checks share.
So a new shape changes no other's.
"""

import collections
import functools
import importlib.metadata
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from tools.errors import BuildError
from tools.paths import INSTALLED, PACKAGE, ROOT
from tools.spec.machines import check_names, named_files
from tools.spec.model import Project, Tile

from . import fingerprints, store, verdicts, workers
from .graph import Graph, Step
from .labels import TEST, TEST_SUFFIX
from .options import Options
from .verdicts import Verdict

# The layers that write a library's C and its manifest, and those that link and run tiles.
_TOOLS_CODE = ("engine", "gen", "harness", "spec")
_PACKAGE_CODE = ("compiler", "machine", "ops", "runtime", "support", "library.py")
# These would make the harness take this machine for another, or plan otherwise.
_IGNORED_SETTINGS = ("TILEWRIGHT_CPU", "TILEWRIGHT_TUNING")


@functools.cache
def _code_of_checks() -> list[Path]:
    places = [*(ROOT / "tools" / name for name in _TOOLS_CODE), *(PACKAGE / name for name in _PACKAGE_CODE)]
    files = (path for place in places for path in (place, *place.rglob("*")))
    return sorted(path for path in files if path.suffix in (".py", ".c", ".h", ".S", ".ld"))


def _digest_of_all(files: Iterable[Path], settings: str) -> bytes:
    contents = [(path.name, store.digest(path.read_bytes())) for path in files]
    return store.digest(repr([settings, contents]).encode()).encode()


def _rivals(tiles: Iterable[Tile]) -> dict[str, list[object]]:
    """By tile: those that a selector could pick for its shape, in the order in which it tries them."""
    alike: dict[object, list[Tile]] = collections.defaultdict(list)
    for tile in sorted(tiles, key=lambda tile: tile.precedence):
        alike[tile.op, tile.product.name, tile.shape.m, tile.shape.k].append(tile)
    return {
        tile.name: [
            (other.name, other.isa.features, other.atom.rounds)
            for other in group
            if other.any_width or tile.any_width or other.shape == tile.shape
        ]
        for group in alike.values()
        for tile in group
    }


@functools.cache
def _read(manifest: Path) -> Any:
    return json.loads(manifest.read_bytes())


class Checks:
    """For the library that a manifest describes. `tiles` has the pieces that specs ask for."""

    def __init__(
        self,
        graph: Graph,
        options: Options,
        project: Project,
        abi: str,
        manifest: Step,
        tiles: Mapping[Step, Sequence[Tile]],
    ) -> None:
        self._graph, self._options, self._project, self._abi = graph, options, project, abi
        self._manifest, self._package = manifest.output, manifest.label.partition(":")[0]
        self._folder = options.out / ".tests" / manifest.output.parent.name
        self._shared = self._folder / "shared.digest"
        self._tiles, self._rivals = tiles, _rivals(tile for each in tiles.values() for tile in each)

    def declare(self, common: Iterable[Path], facts: Path, toolchain: object) -> None:
        """`common` has the files that all but the tiles comes from, and `facts` is the target.json."""
        catalog, arch = self._options.catalog, self._project.arch
        machine_files = catalog.machine_files(arch)
        inputs = [*common, facts, *machine_files, *named_files(catalog.machines[arch]), *_code_of_checks()]
        # The CPU decides whether a tile runs natively.
        machine = llvm.get_process_triple(), llvm.get_host_cpu_features().flatten()
        versions = [importlib.metadata.version(name) for name in ("numpy", "ml_dtypes")]
        settings = repr([replace(self._project, groups=()), self._abi, toolchain, machine, versions])

        def make() -> bytes:
            for path in machine_files:
                check_names(path, json.loads(facts.read_bytes()))
            return _digest_of_all(inputs, settings)

        label = f"{self._package}:shared{TEST_SUFFIX}.digest"
        self._graph.add(Step(label, "describe", self._shared, make, inputs, settings, only_for_tests=True))
        for piece, tiles in self._tiles.items():
            keys = functools.partial(self._keys, piece.output, {tile.name: tile.functions for tile in tiles})
            # These can change a verdict and leave the piece as it is.
            beside_code = [(tile.atom.instruction, self._rivals[tile.name]) for tile in tiles]
            self._add(piece.output.stem, keys, [piece.output], repr(beside_code))
        self._add("fallbacks", self._keys_of_fallbacks, [], "")

    def _add(self, name: str, keys: Callable[[], dict[str, str]], pieces: list[Path], settings: str) -> None:
        output = self._folder / f"{name}.json"
        step = Step(
            f"{self._package}:{name}{TEST_SUFFIX}",
            TEST,
            output,
            lambda: verdicts.encoded(self._check(keys(), verdicts.read(output))),
            inputs=[*pieces, self._shared],
            settings=settings,
            after=[self._manifest],
            only_for_tests=True,
            is_due=not all(each.passed for each in verdicts.read(output).values()),
        )
        self._graph.add(step)

    def _keys(self, piece: Path, functions: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """By tile, given the functions of each: the digest of all that its verdict depends on."""
        shared, keys = self._shared.read_text(), {}
        entries = {entry["name"]: entry for entry in _read(self._manifest)["tiles"]}
        for name, code in workers.run(fingerprints.of_functions, piece.read_bytes(), functions).items():
            # A shape that a spec now lists is the same code as when it was derived.
            parts = [TEST, shared, code, entries[name] | {"derived": None}, self._rivals.get(name)]
            keys[name] = store.digest(repr(parts).encode())
        return keys

    def _keys_of_fallbacks(self) -> dict[str, str]:
        """Of the tiles that operations add themselves, each of which is one function."""
        described, keys = _read(self._manifest), dict[str, str]()
        unlisted = {entry["name"] for entry in described["tiles"]} - self._rivals.keys()
        for piece, symbols in described["pieces"].items():
            if functions := {name: [name] for name in symbols if name in unlisted}:
                keys |= self._keys(self._manifest.parent / f"pieces/{piece}.bc", functions)
        return keys

    def _check(self, keys: Mapping[str, str], earlier: Mapping[str, Verdict]) -> dict[str, Verdict]:
        cache = self._options.cache
        found: dict[str, Verdict] = {}
        for name, key in keys.items():
            if name in earlier and earlier[name].passed and earlier[name].key == key:
                found[name] = earlier[name]
            elif how := cache.get(key):
                found[name] = Verdict(how.decode(errors="replace"), key=key)
        if untried := [name for name in keys if name not in found]:
            for name, verdict in self._run_harness(untried).items():
                found[name] = verdict._replace(key=keys[name], run=verdicts.THIS_RUN)
                if verdict.passed:
                    cache.put(keys[name], verdict.how.encode())
        return {name: found[name] for name in keys}

    def _run_harness(self, tiles: Sequence[str]) -> dict[str, Verdict]:
        """In a process of its own. If LLVM ends that, the tiles are tried one by one."""
        request = {"arch": self._project.arch, "abi": self._abi, "tiles": tiles}
        request["specs"] = [str(path) for path in self._options.specs]
        folders = [ROOT, *([] if INSTALLED else [PACKAGE.parent]), *filter(None, [os.getenv("PYTHONPATH")])]
        settings = {name: value for name, value in os.environ.items() if name not in _IGNORED_SETTINGS}
        settings["PYTHONPATH"] = os.pathsep.join(map(str, folders))
        settings["TILEWRIGHT_LIBRARY"] = str(self._options.out)
        command = [sys.executable, "-P", "-m", "tools.harness.judge"]
        ran = subprocess.run(command, input=json.dumps(request).encode(), capture_output=True, env=settings)
        if not ran.returncode:
            return verdicts.decoded(ran.stdout)
        if -ran.returncode in (signal.SIGINT, signal.SIGTERM):
            raise BuildError("interrupted")
        if len(tiles) > 1:
            return {name: verdict for tile in tiles for name, verdict in self._run_harness([tile]).items()}
        return {tiles[0]: Verdict(verdicts.FAILED, str(workers.Stopped(ran.stderr.decode(errors="replace"))))}
