"""Gives the planners, which are C in the library, their facts, and reads their plans.

Nothing is decided here. ukernels/plan.h has the structs.
"""

import abc
import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

from tilewright.compiler import folding, ir
from tilewright.library import Element, Library, Product, Tile, library_for
from tilewright.machine.cores import Core
from tilewright.machine.target import Target
from tilewright.support import lazy

from .epilogue import forms
from .epilogue.forms import Steps
from .operation import Layout, Sizes

# The next block of either operand, into L2, and the next steps of rhs, into L1.
PREFETCHES = ("lhs", "rhs", "steps")
# An atom with more rows than this does not run on the vector pipes.
_MOST_VECTOR_ATOM_ROWS = 2
# One with this many runs on a unit that takes long to start.
_MATRIX_UNIT_ROWS = 16

Row = Mapping[str, int]


class Kernel(NamedTuple):
    """A micro-kernel, and the types that it reads. Packing widens the operands to them if need be."""

    tile: Tile
    lhs: Element
    rhs: Element
    # Its vectors run along K, and not along N.
    along_k: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        assert self.tile.shape
        return self.tile.shape


class Choice(NamedTuple):
    kernel: Kernel
    strategy: str
    # The most rows and columns in a block of rhs. With a KC of 0, the rules choose these and the prefetch.
    kc: int = 0
    nc: int = 0
    # Of PREFETCHES.
    prefetch: tuple[str, ...] = ()


class Tuned(NamedTuple):
    """A choice that overrules the rules, for these layouts and these ranges of M, N and K."""

    choice: Choice
    lhs: Layout
    rhs: Layout
    sizes: Sequence[range]


@dataclass(frozen=True)
class Plan:
    """A tw_plan."""

    choice: Choice
    variant: int
    # The members of tw_blocks.
    blocks: Row
    packs_lhs: int
    packs_rhs: int
    scratch: int
    items: int
    threads: int
    cycles: int
    cost: int
    kernel_reason: str
    reason: str
    regime: str


def strategies(library: Library) -> list[str]:
    return [name.removeprefix("TW_BY_").lower() for name in library.enums["tw_strategy"]]


def core_row(core: Core, library: Library) -> Row:
    """The members of its tw_core."""
    whole = library.constants["TW_WHOLE_SHARE"]
    return {
        name: round(core.values[name] * (whole if name.endswith("_share") else 1))
        for name in library.structs["tw_core"]
    }


@dataclass(frozen=True, eq=False)
class Planner(abc.ABC):
    """Plans the products of one set of types on one core. Each operation has a subclass."""

    # The tw_planner.
    symbol: ClassVar[str]
    # Its variants gain nothing from O3 over the short list of passes.
    compiles_quickly: ClassVar[bool] = False

    target: Target
    core: Core
    # Its `out` is the type of the sums.
    product: Product
    out: Element
    kernels: Sequence[Kernel]
    tuned: Sequence[Tuned] = field(default=(), kw_only=True)

    @abc.abstractmethod
    def workgroup(self, module: ir.Module, name: str, variant: int, steps: Steps) -> None:
        """Defines `name`, the tw_workgroup for plans of this variant, with these steps of the epilogue."""

    @abc.abstractmethod
    def forced(self, tile: str, rhs: Layout = Layout.ROWS) -> Self:
        """One whose every plan has this tile. It raises UnfitTileError if that cannot take such a rhs."""

    @property
    def library(self) -> Library:
        return library_for(self.target)

    @property
    def types(self) -> str:
        """As `--types` and the tuning file name its products."""
        return self.product.name

    def only(self, *kernels: Kernel) -> Self:
        tuned = [each for each in self.tuned if each.choice.kernel in kernels]
        return replace(self, kernels=kernels, tuned=tuned)

    def always(self, kernel: Kernel, strategy: str, rhs: Layout) -> Self:
        """With this choice at any size. Unlike `only`, it leaves the rules the other kernels to go by."""
        sizes = [range(1, 1 << self.target.pointer_bits - 1)] * 3
        layouts = Layout.ROWS, Layout.COLUMNS, Layout.STRIDED
        return replace(self, tuned=[Tuned(Choice(kernel, strategy), lhs, rhs, sizes) for lhs in layouts])

    def untuned(self) -> Self:
        return replace(self, tuned=())

    def flags(self, module: ir.Module, steps: Steps) -> int:
        """The epilogue and the output's type, as a kernel in `module` takes them."""
        return forms.kernel_flags(module, steps, self.out)

    def transposed(
        self, sizes: Sizes, lhs: Layout, rhs: Layout
    ) -> tuple[Sizes, tuple[Layout, Layout]] | None:
        """The product that `matmul` runs in place of this one, if there is one."""
        return None

    def check(self, sizes: Sizes) -> None:  # noqa: B027 (most operations take any)
        """Raises InputError if no product can have these sizes."""

    def layout_code(self, layout: Layout) -> int:
        return self.library.enums["tw_layout"].index(f"TW_{layout.value.upper().replace('-', '_')}")

    def request(
        self, sizes: Sizes, lhs: Layout, rhs: Layout, threads: int, is_interruptible: bool
    ) -> dict[str, int]:
        """The members of a tw_request."""
        layouts = {"lhs_layout": self.layout_code(lhs), "rhs_layout": self.layout_code(rhs)}
        return {**sizes._asdict(), **layouts, "threads": threads, "is_interruptible": int(is_interruptible)}

    def plan(
        self,
        sizes: Sizes,
        lhs: Layout = Layout.ROWS,
        rhs: Layout = Layout.ROWS,
        *,
        threads: int = 1,
        is_interruptible: bool = False,
    ) -> Plan:
        """For any target. It takes milliseconds, where the same code runs in nanoseconds."""
        module = ir.Module(self.target)
        request = module.constant("tw_request", self.request(sizes, lhs, rhs, threads, is_interruptible))
        # LLVM would take minutes to unroll the search of a large tuning file. An empty size is planned as 1.
        extents = [max(size, 1) for size in sizes[:3]]
        tuned = [each for each in self.tuned if all(map(range.__contains__, each.sizes, extents))]
        facts = replace(self, tuned=tuned).facts(module)
        return self.read(folding.evaluate(module, self.symbol, "tw_plan", [request, facts]))

    def read(self, members: Mapping[str, Any]) -> Plan:
        """From the members of a tw_plan."""
        choice, blocks = (
            {name.partition(".")[2]: value for name, value in members.items() if name.startswith(f"{outer}.")}
            for outer in ("choice", "blocks")
        )
        prefetch = tuple(side for side in PREFETCHES if choice[f"prefetch_{side}"])
        kernel, strategy = self.kernels[choice["kernel"]], strategies(self.library)[choice["strategy"]]
        others = {name: value for name, value in members.items() if "." not in name}
        return Plan(Choice(kernel, strategy, choice["kc"], choice["nc"], prefetch), blocks=blocks, **others)

    def facts(self, module: ir.Module) -> str:
        """The address of its tw_facts, as a constant of `module`."""
        tables = {name: module.constant(struct, *rows) for name, (struct, rows) in self._tables.items()}
        return module.constant("tw_facts", {**self._numbers, **tables})

    @lazy.attribute
    def native_facts(self) -> "ctypes.Array[ctypes.c_ssize_t]":
        """Its tw_facts in this process's memory, for as long as the array lives."""
        tables = {name: self._in_memory(struct, rows) for name, (struct, rows) in self._tables.items()}
        addresses = {name: ctypes.addressof(table) for name, table in tables.items()}
        facts = self._in_memory("tw_facts", [self._numbers | addresses])
        vars(facts)["tables"] = tables
        return facts

    def _in_memory(self, struct: str, rows: Sequence[Row]) -> "ctypes.Array[ctypes.c_ssize_t]":
        words = [row[name] for row in rows for name in self.library.structs[struct]]
        return (ctypes.c_ssize_t * len(words))(*words)

    @property
    def _numbers(self) -> dict[str, int]:
        sizes = {f"{part}_size": getattr(self.product, part).size for part in ("lhs", "rhs", "sum")}
        counts = {"kernel_count": len(self.kernels), "tuned_count": len(self.tuned)}
        return (
            sizes | counts | {"out_size": self.out.size, "converts_sums": int(self.out != self.product.sum)}
        )

    @lazy.attribute
    def _tables(self) -> dict[str, tuple[str, list[Row]]]:
        """What the pointers of tw_facts point to."""
        return {
            "core": ("tw_core", [core_row(self.core, self.library)]),
            "kernels": ("tw_kernel_facts", [*map(self._kernel_row, self.kernels)]),
            "tuned": ("tw_tuned", [*map(self._tuned_row, self.tuned)]),
        }

    def _kernel_row(self, kernel: Kernel) -> Row:
        tile, (atom_m, atom_n, _) = kernel.tile, kernel.tile.atom
        rhs = self.product.rhs
        has_own_unit = atom_m > _MOST_VECTOR_ATOM_ROWS
        # The `per_cycle` of an atom that spans several registers counts them all already.
        register_bits = min(atom_m * atom_n * self.product.sum.bits, tile.vector_bits)
        rate = 1 if has_own_unit else self.core.rate(tile.instruction, register_bits)
        return {
            **dict(zip(("m0", "n0", "k0"), kernel.shape, strict=True)),
            "atom_m": atom_m,
            "atom_n": atom_n,
            "atom_ticks": round(self.library.constants["TW_TICKS_PER_CYCLE"] / (tile.per_cycle * rate)),
            "along_k": int(kernel.along_k),
            "is_matrix_unit": int(atom_m >= _MATRIX_UNIT_ROWS),
            "pass_steps": tile.pass_steps,
            "lhs_size": kernel.lhs.size,
            "rhs_size": kernel.rhs.size,
            "converts_lhs": int(kernel.lhs != self.product.lhs),
            "converts_rhs": int(kernel.rhs != rhs),
            "decodes_rhs": int(rhs.kind == "float" and rhs.bits == 8 < kernel.lhs.bits),
            "needs_lhs_panels": int(tile.needs_lhs_panels),
            "needs_rhs_panels": int(tile.needs_rhs_panels),
        }

    def _tuned_row(self, tuned: Tuned) -> Row:
        kernel, strategy, kc, nc, prefetch = tuned.choice
        row = {"lhs_layout": self.layout_code(tuned.lhs), "rhs_layout": self.layout_code(tuned.rhs)}
        for axis, sizes in zip("mnk", tuned.sizes, strict=True):
            row |= {f"{axis}_above": sizes.start - 1, f"{axis}_most": sizes.stop - 1}
        choice = {"kernel": self.kernels.index(kernel), "strategy": strategies(self.library).index(strategy)}
        choice |= {"kc": kc, "nc": nc} | {f"prefetch_{side}": int(side in prefetch) for side in PREFETCHES}
        return row | {f"choice.{name}": value for name, value in choice.items()}
