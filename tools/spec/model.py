"""What the YAML files say, as values."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from string import Template
from typing import Any, NamedTuple

from tools.errors import BuildError

from . import names

# Where the epilogue's steps and the output's type lie in a call's flags.
EPILOGUE_SHIFT = 16
OUTPUT_SHIFT = 24
# Of a list, and of each of its steps.
MOST_STEPS = 16
MOST_OPERANDS = 3


class SpecError(BuildError):
    """A fault in a spec or arch file. The message starts with its place."""


class SnippetError(SpecError):
    """A fault in a snippet, whose place only the reader of its file knows."""

    def __init__(self, snippet: str, message: str) -> None:
        super().__init__(message)
        self.snippet = snippet


def fill(snippet: str, **values: object) -> str:
    """Replace each `$name` in a C snippet."""
    try:
        return Template(snippet).substitute(values)
    except (KeyError, ValueError) as error:
        cause = (
            f"${error.args[0]} stands for nothing here" if isinstance(error, KeyError) else "a $ has no name"
        )
        raise SnippetError(
            snippet, f"{cause}; use {', '.join(f'${name}' for name in values) or 'none'}"
        ) from None


def for_comment(file: str) -> str:
    """A file's name that is safe in a C comment, and the same wherever a file from outside the tree lies."""
    return re.sub(r"[^\w./-]", "_", re.sub(r"(?s)^/.*/", "", file), flags=re.ASCII)


class Options(dict[str, Any]):
    """Keys that only some operations or skeletons read. A missing one is blamed on the file."""

    def __init__(self, place: str, values: Mapping[str, Any]) -> None:
        self.place = place
        for key, value in values.items():
            self[key] = Options(f"{place}: {key}", value) if isinstance(value, dict) else value

    def __missing__(self, key: str) -> None:
        raise SpecError(f"{self.place}: {key}: missing; add it")


class Shape(NamedTuple):
    m: int
    n: int
    k: int

    @classmethod
    def of(cls, text: str) -> "Shape":
        return cls(*map(int, re.findall(r"\d+", text)))

    def __str__(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @property
    def lower(self) -> list["Shape"]:
        """For the last rows: the shape with each power of two of rows below its own."""
        return [self._replace(m=1 << power) for power in range((self.m - 1).bit_length())]


@dataclass(frozen=True)
class Element:
    name: str
    kind: str
    bits: int
    code: int
    c: str
    numpy: str
    to: Mapping[str, str] = field(default_factory=dict, compare=False)
    exact: tuple[str, ...] = ()
    real: str | None = None
    mlir: str | None = None

    def bytes(self, count: int) -> int:
        return count * self.bits // 8

    def convert(self, other: "Element", vector: str) -> str:
        """C that converts a vector of this element to one of `other`: one line, which fits in a macro."""
        if other == self:
            return vector
        snippet = self.to[other.name].replace("\n", " ")
        return f"TW_CAST({other.c}, {vector})" if snippet == "cast" else fill(snippet, x=vector)


@dataclass(frozen=True)
class Product:
    """The types that a tile takes and gives. If it has one operand, that is both `lhs` and `rhs`."""

    name: str
    lhs: Element
    rhs: Element
    out: Element
    sum: Element
    code: int
    query: int = 0
    # Keys that only its operation reads.
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def summed_as(self) -> str:
        return self.lhs.name + self.rhs.name + self.sum.name


@dataclass(frozen=True)
class Part:
    """Of a block of quantised weights: a real number of some `type`, or integers of so many `bits`."""

    bits: int
    type: str = ""
    signed: bool = False
    # The weights that share one value.
    every: int = 1
    # What the format's meaning takes from it.
    zero: int = 0
    # Finds value `i` among the fields of a file's block. It has none if the format is in no file.
    snippet: str = ""
    place: str = field(default="", compare=False)

    @property
    def values(self) -> range:
        """Of an integer part, less its zero."""
        least = -(self.signed << self.bits - 1) - self.zero
        return range(least, least + (1 << self.bits))


@dataclass(frozen=True)
class Format:
    """Of quantised weights. docs/extending.md explains the keys."""

    name: str
    code: int
    # The weights in a block, or 0 if the caller chooses a multiple of `group`.
    block: int
    group: int
    parts: Mapping[str, Part]
    meaning: str
    # The bytes of each, in the order of a file.
    fields: Mapping[str, int]
    table: tuple[int, ...] = ()
    offset_sign: int = 0
    ggml: int | None = None
    quantize: bool = False

    @property
    def values(self) -> Sequence[int]:
        """The integers that a code can stand for, before any zero point is taken off."""
        return self.table or self.parts["code"].values


@dataclass(frozen=True)
class Step:
    """One that callers may list in an epilogue."""

    name: str
    code: int
    apply: str
    operands: tuple[str, ...]
    takes: str
    defaults: Mapping[str, float]

    def on(self, vector: str, prefix: str) -> str:
        """Its C, where each operand is a variable whose name starts with `prefix`."""
        return fill(self.apply, x=vector, **{name: prefix + name for name in self.operands})


@dataclass(frozen=True)
class FlaggedStep:
    """One that a flag turns on, before the list."""

    name: str
    bit: int
    per: str
    apply: str
    real: bool = False

    @property
    def flag(self) -> int:
        return 1 << (EPILOGUE_SHIFT + self.bit)


@dataclass(frozen=True)
class Atom:
    """One multiply-accumulate. With no `multiply`, it is its scalar meaning."""

    types: tuple[str, ...]
    shape: Shape
    instruction: str | None = None
    multiply: str | None = None
    lhs: str = "$x"
    rhs: str = "$x"
    # How many a core completes in a cycle, roughly: enough to rank tiles.
    per_cycle: float = 2
    temporaries: int = 0
    # Keys that only its skeleton reads.
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def rounds(self) -> bool:
        """Whether it sums in the output's type, and so rounds after each product."""
        return bool(self.multiply and self.options.get("rounds"))


@dataclass(frozen=True)
class InstructionSet:
    arch: str | None
    name: str
    origin: str
    atoms: tuple[Atom, ...]
    registers: int
    vector_bits: int
    # Of its registers. With the operation, that decides the skeleton of a tile.
    kind: str = "vector"
    features: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def qualified_name(self) -> str:
        return f"{self.arch}_{self.name}" if self.arch else self.name


@dataclass(frozen=True)
class Request:
    """One tile that a spec asks for. The places are the file and line of its shape, and of its types."""

    op: str
    shape: Shape
    place: str = ""
    types_place: str = ""
    # Keys that only its operation reads.
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def misfit(self, cause: str) -> SpecError:
        return SpecError(f"{self.place}: tiles: {self.shape}: {cause}")


@dataclass(frozen=True)
class Group:
    """The tiles of one instruction set and one product."""

    isa: InstructionSet
    product: Product
    requests: tuple[Request, ...]
    # All of the project's.
    formats: tuple[Format, ...] = field(default=(), compare=False, repr=False)

    @property
    def name(self) -> str:
        return f"{self.isa.name}_{self.product.name}"

    @property
    def atoms(self) -> list[Atom]:
        """Those of the product: at least one."""
        isa, name = self.isa, self.product.name
        if atoms := [atom for atom in isa.atoms if name in atom.types]:
            return atoms
        others = ", ".join(sorted({types for atom in isa.atoms for types in atom.types})) or "another"
        fix = f"add one to {isa.origin}, or use {others}"
        raise SpecError(f"{self.requests[0].types_place}: types: {isa.name} has no atom for {name}; {fix}")

    @property
    def origins(self) -> list[str]:
        files = [*sorted({request.place.rpartition(":")[0] for request in self.requests}), self.isa.origin]
        return [for_comment(file) for file in files]

    def atom_for(self, request: Request, unit: Callable[[Shape], Shape]) -> Atom:
        """The first whose `unit`, given its shape, divides the requested shape."""
        m, n, k = request.shape
        units = [(unit(atom.shape), atom) for atom in self.atoms if atom.shape.k == k]
        if not units:
            depths = " or ".join(map(str, sorted({atom.shape.k for atom in self.atoms})))
            raise request.misfit(f"no {self.product.name} atom of {self.isa.name} has this K0; use {depths}")
        if fitting := [atom for each, atom in units if m % each.m == n % each.n == 0]:
            return fitting[0]
        least = min(each for each, _ in units)
        size, multiple, parts = (n, least.n, "lanes") if n % least.n else (m, least.m, "rows")
        below = size // multiple * multiple
        nearest = " or ".join(str(each) for each in (below, below + multiple) if each)
        raise request.misfit(f"{size} is not a multiple of this atom's {multiple} {parts}; use {nearest}")

    def tile(self, request: Request, registers: int, atom: Atom | None = None, **facts: Any) -> "Tile":
        """The tile that is asked for, if the instruction set has so many registers."""
        if registers > self.isa.registers:
            cause = f"needs {registers} registers, and {self.isa.name} has {self.isa.registers}"
            raise request.misfit(f"{cause}; use fewer rows or columns")
        atom = atom or Atom((), Shape(1, 1, 1))
        return Tile(request.op, self.isa, self.product, request.shape, atom, registers, **facts)


@dataclass(frozen=True)
class Tile:
    """A function that the library exports, or one for each of its formats."""

    op: str
    isa: InstructionSet
    product: Product
    shape: Shape
    atom: Atom
    registers: int
    # The sums go through the epilogue in vectors of this many; 0 if the tile stores them itself.
    epilogue_lanes: int = 0
    derived: bool = False
    needs_lhs_panels: bool = False
    needs_rhs_panels: bool = False
    # It takes any N0, and not only that of its shape.
    any_width: bool = False
    # The function that runs its atom alone, to time it.
    peak_loop: str | None = None
    # The same tile for a rhs that is streamed, and the rows of that which it reads at once.
    streaming_kernel: str | None = None
    pass_steps: int = 0
    # If it has these, it is a function for each of these formats of weights, and none of its own name.
    formats: tuple[str, ...] = ()
    # What only its architecture's back end reads, from the manifest.
    details: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def name(self) -> str:
        shape = f"{self.shape.m}xNx{self.shape.k}" if self.any_width else str(self.shape)
        return names.tile(self.op, self.product.name, shape, self.isa.qualified_name)

    @property
    def functions(self) -> list[str]:
        own = [names.in_format(self, name) for name in self.formats] or [self.name]
        return [*own, self.streaming_kernel] if self.streaming_kernel else own

    @property
    def epilogue(self) -> str:
        return names.epilogue(self.product.sum, self.epilogue_lanes)

    @property
    def peak(self) -> float:
        """Multiply-adds in a cycle."""
        m, n, k = self.atom.shape
        return m * n * k * self.atom.per_cycle

    @property
    def precedence(self) -> tuple[float, int]:
        """Selectors try the least first: the fastest, and among equals the one with the most features."""
        return -self.peak, -len(self.isa.features)


@dataclass(frozen=True)
class Project:
    """Everything that the YAML files say about one architecture."""

    arch: str
    facts: Mapping[str, Any]
    elements: Mapping[str, Element]
    products: Mapping[str, Product]
    flagged: tuple[FlaggedStep, ...]
    steps: tuple[Step, ...]
    groups: tuple[Group, ...]
    # Those that only one operation takes, by its name. It keeps its entry if a build leaves them all out.
    own_products: Mapping[str, Mapping[str, Product]]
    formats: tuple[Format, ...]
    # The members of the tw_core that the C entry points plan for.
    core: Mapping[str, float]

    def cpu_mask(self, features: Iterable[str]) -> int:
        """The bits of cpu_data that stand for them."""
        bits = self.facts["cpu_data"]
        return sum({1 << bits[feature] for feature in features if feature in bits})

    def tile_mask(self, tile: Tile) -> int:
        """The bits of cpu_data that it needs."""
        return self.cpu_mask(tile.isa.features)
