"""The embedded bitcode libraries and their manifests."""

import functools
import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Any

from .machine.target import Target
from .support import lazy, library_folders
from .support.library_folders import FACTS, MANIFEST, Packaged, unusable

GENERIC = "generic"
_PARTS = ("lhs", "rhs", "out", "sum")


@dataclass(frozen=True)
class Element:
    name: str
    kind: str
    bits: int
    code: int
    numpy: str
    c: str
    # What a sum of this type can be stored as, and what packing can turn it into without loss.
    to: tuple[str, ...]
    exact: tuple[str, ...]
    # What it becomes when it is scaled, if not itself.
    real: str | None
    # What MLIR calls it, if it is a small float.
    mlir: str | None = None

    @property
    def size(self) -> int:
        """Bytes in an array of them, where one of fewer than 8 bits has a byte to itself."""
        return max(self.bits // 8, 1)

    @property
    def largest(self) -> int:
        """The greatest magnitude of an integer type."""
        return (1 << self.bits) - 1 if self.numpy.startswith("u") else 1 << self.bits - 1


@dataclass(frozen=True)
class Product:
    name: str
    code: int
    lhs: Element
    rhs: Element
    out: Element
    sum: Element


@dataclass(frozen=True)
class Tile:
    """A generated function. Its operation decides its C type."""

    name: str
    op: str
    isa: str
    types: str
    # None for the generic tile, which takes any shape.
    shape: tuple[int, int, int] | None
    features: tuple[str, ...] = ()
    instruction: str | None = None
    atom: tuple[int, int, int] = (1, 1, 1)
    per_cycle: float = 1
    # Multiply-adds in a cycle, and the function that runs its atom alone, if the library has one.
    peak: float = 1
    peak_loop: str | None = None
    # The same tile for a rhs that is streamed, and the rows of that which it reads at once.
    streaming_kernel: str | None = None
    pass_steps: int = 0
    registers: int = 0
    vector_bits: int = 0
    # The length of the vectors that its epilogue works on.
    epilogue_lanes: int = 0
    derived: bool = False
    needs_lhs_panels: bool = False
    needs_rhs_panels: bool = False
    # An mmt4d tile that takes any N0, and not only that of its shape.
    any_width: bool = False
    # It sums in its 16-bit output's type, so TW_SKIP_INTERMEDIATE_ROUNDINGS rules it out.
    rounds: bool = False
    # A quantised tile has one function for each of these formats of weights, and none under its own name.
    formats: tuple[str, ...] = ()
    # What only its architecture's back end reads.
    details: dict[str, Any] = field(default_factory=dict, compare=False)

    def in_format(self, name: str) -> str:
        return f"{self.name}_{name.lower()}"

    @property
    def functions(self) -> list[str]:
        own = [*map(self.in_format, self.formats)] or [self.name]
        return [*own, self.streaming_kernel] if self.streaming_kernel else own

    def runs_on(self, target: Target) -> bool:
        return target.features.issuperset(self.features)


def _frozen(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}


class Library:
    """One architecture and ABI."""

    def __init__(self, folder: Packaged) -> None:
        self.folder = folder
        manifest = self._manifest()
        # It tells this library's code from any other's, in the cache of compiled code.
        self.digest: str = self._vouch(manifest) if library_folders.is_added(folder) else manifest["digest"]
        self.elements = {name: Element(name, **_frozen(each)) for name, each in manifest["elements"].items()}
        self.products = self._products(manifest["products"])
        # What each operation says of itself, by its name.
        self.operations: dict[str, dict[str, Any]] = manifest["operations"]
        # The epilogue's steps that have a flag, and those that can be listed.
        self.flagged: dict[str, dict[str, Any]] = manifest["flagged"]
        self.steps: dict[str, dict[str, Any]] = manifest["steps"]
        # For each element that listed steps work on: its operands' types, its vectors' lanes, and its float.
        self.step_values: dict[str, dict[str, Any]] = manifest["step_values"]
        self.output_shift: int = manifest["output_shift"]
        # The C structs that are made of words: the members of each, and whether each is a pointer.
        self.structs: dict[str, dict[str, bool]] = manifest["structs"]
        # The numbers that its headers name, such as TW_ACCUMULATE.
        self.constants: dict[str, int] = manifest["constants"]
        self.enums: dict[str, list[str]] = manifest["enums"]
        self.vectors: list[dict[str, Any]] = manifest["vectors"]
        self.piece_of = {symbol: piece for piece, symbols in manifest["pieces"].items() for symbol in symbols}
        # The functions that the runtime's object defines.
        self.runtime_symbols: list[str] = manifest["runtime"]
        self._entries: list[dict[str, Any]] = manifest["tiles"]

    def _manifest(self) -> dict[str, Any]:
        if not (self.folder / MANIFEST).is_file():
            raise unusable(
                self.folder, "its build did not finish" if self.folder.is_dir() else "was not built"
            )
        try:
            return dict(json.loads(self._read(MANIFEST)))
        except (TypeError, ValueError):
            raise unusable(self.folder / MANIFEST, "is damaged") from None

    def _vouch(self, manifest: dict[str, Any]) -> str:
        """The digest of an added library. One that is old or half copied could crash, and is refused."""
        if not library_folders.is_of_this_version(manifest.get("built_from", {})):
            raise unusable(self.folder, "another version of Tilewright built this library")
        digests = (hashlib.sha256(self.piece(name)).digest() for name in manifest["pieces"])
        if hashlib.sha256(b"".join(digests)).hexdigest() != manifest["digest"]:
            raise unusable(self.folder / "pieces", "these are not the files that its build wrote")
        # It may have the pieces of an embedded library, and other rates or cores.
        facts = self.folder.parent / manifest["arch"] / FACTS
        described = self._read(MANIFEST) + (facts.read_bytes() if facts.is_file() else b"")
        return hashlib.sha256(described).hexdigest()

    def _products(self, table: dict[str, dict[str, Any]]) -> dict[str, Product]:
        return {
            name: Product(name, facts["code"], **{part: self.elements[facts[part]] for part in _PARTS})
            for name, facts in table.items()
        }

    def _read(self, name: str) -> bytes:
        path = self.folder / name
        try:
            return path.read_bytes()
        except OSError as error:
            raise unusable(path, error.strerror or "is missing") from None

    @lazy.attribute
    def tiles(self) -> dict[str, Tile]:
        return {entry["name"]: Tile(**_frozen(entry)) for entry in self._entries}

    @lazy.attribute
    def tile_of(self) -> dict[str, Tile]:
        """By the name of any of its functions."""
        return {function: tile for tile in self.tiles.values() for function in tile.functions}

    @lazy.attribute
    def entry_points(self) -> tuple[str, ...]:
        """The functions that tilewright.h declares."""
        return tuple(re.findall(r"^\w+ (tw_\w+)\(", self.header(), re.MULTILINE))

    def name_for(self, type: str) -> str:
        """Its own name for one of MLIR's small floats. Any other name stays as it is."""
        named = (each.name for each in self.elements.values() if (each.mlir or "").lower() == type.lower())
        return next(named, type)

    def products_of(self, op: str) -> dict[str, Product]:
        """Those that an operation takes: the shared ones, unless types.yaml gives it its own."""
        own = self.operations[op].get("products")
        return self.products if own is None else self._products(own)

    def tiles_of(self, types: str | None = None, op: str | None = None) -> list[Tile]:
        """The tiles of one product, of one operation, or of both."""
        entries = (each for each in self._entries if types in (None, each["types"]))
        return [Tile(**_frozen(entry)) for entry in entries if op in (None, entry["op"])]

    def piece(self, name: str) -> bytes:
        return self._read(f"pieces/{name}.bc")

    def runtime(self, object_format: str) -> bytes:
        """embed/native and the planners, for any CPU of the architecture."""
        return self._read(f"runtime.{object_format}.o")

    def sources(self) -> dict[str, str]:
        """The C of the planners and the thread pool, and the headers, by name."""
        return dict(json.loads(self._read("sources.json")))

    def whole(self) -> bytes:
        return self._read("ukernels.bc")

    def header(self) -> str:
        return self._read("tilewright.h").decode()


@functools.cache
def _load(roots: tuple[Packaged, ...], name: str) -> Library:
    return Library(library_folders.folder_of(name, roots))


def library_for(target: Target) -> Library:
    return _load(library_folders.roots(), target.library_name)


def bitcode(arch: str | Target | None = None) -> bytes:
    """The whole library for an architecture, or for a target's architecture and ABI, as LLVM bitcode."""
    return library_for(arch if isinstance(arch, Target) else Target(arch)).whole()
