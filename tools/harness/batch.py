"""Checks the manifest's tiles, many to a compile."""

import fnmatch
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.compiler import permission
from tilewright.compiler.ir import Module
from tilewright.compiler.linker import Linked
from tilewright.library import Tile, library_for
from tilewright.machine import architectures
from tilewright.machine.target import Target
from tilewright.support.errors import InputError
from tools.engine.verdicts import FAILED, NOT_RUN, Verdict

from . import machines
from .meaning import ModelledProgram
from .ops import Operation, operation
from .program import Failure, Program


@dataclass(frozen=True)
class Batch:
    """Tiles of one operation and one instruction set, and the least target that has them."""

    target: Target
    tiles: tuple[Tile, ...]

    @property
    def name(self) -> str:
        first = self.tiles[0]
        promised = machines.described().get(self.target.arch, {}).get("at_least", ())
        lengths = [feature for feature in first.features if feature in promised]
        return "-".join([self.target.library_name, first.isa, *lengths, first.op, self.how.replace(" ", "_")])

    @property
    def how(self) -> str:
        return machines.how(self.target, self.tiles[0].instruction)

    @property
    def operation(self) -> Operation:
        return operation(self.tiles[0].op)

    def only(self, tiles: Sequence[Tile]) -> "Batch":
        return Batch(self.target, tuple(tiles))

    @property
    def module(self) -> str:
        """IR with the functions that the trials call."""
        module = Module(self.target)
        for tile in self.tiles:
            self.operation.define(module, tile)
        return str(module)

    @functools.cached_property
    def linked(self) -> Linked:
        linked = Linked(self.module, self.target, quick=self.operation.in_use is not None)
        # The generic tile would give right answers too.
        if (selected := set(linked.tiles)) != (wanted := {tile.name for tile in self.tiles}):
            raise Failure(f"selected {sorted(selected - wanted)} in place of {sorted(wanted - selected)}")
        return linked

    @functools.cached_property
    def objects(self) -> tuple[bytes, ...]:
        """The code and the routines that it calls. To join them would generate the code twice."""
        return self.linked.two_objects()

    def run_in(self, program: Program, vector_bits: int | None = None, seed: int = 0) -> None:
        """Try every tile in anything that has `Program.run` and the functions of `linked`."""
        random = np.random.default_rng([seed, vector_bits or 0])
        trials = [trial for tile in self.tiles for trial in self.operation.trials(tile, self.target, random)]
        program.run([trial.call for trial in trials], vector_bits)
        for trial in trials:
            trial.verify()

    def check(self, vector_bits: int | None = None) -> None:
        """Run the tiles as `how` says, by default at every vector length. Raises Failure or Unavailable."""
        if self.how == machines.BY_MEANING:
            program: Program = ModelledProgram(self.linked)
        else:
            program = Program(self.target, *self.objects)
        lengths = [vector_bits] if vector_bits else machines.vector_lengths(self.target)
        # A CPU has one vector length, and may be the only thing that runs at it.
        for bits in dict.fromkeys([*lengths, *([None] if self.how == machines.NATIVE else [])]):
            self.run_in(program, bits)

    def judge(self, examine: Callable[["Batch"], object] = check) -> dict[str, Verdict]:
        """By the name of each tile, what `examine` makes of it. That raises as `check` does."""
        try:
            examine(self)
            verdict = Verdict(self.how)
        except machines.Unavailable as reason:
            verdict = Verdict(NOT_RUN, str(reason))
        except (Failure, InputError) as failure:
            # The first fault ends a check, and says nothing of the other tiles.
            if len(self.tiles) > 1:
                return {tile.name: self.only([tile]).judge(examine)[tile.name] for tile in self.tiles}
            verdict = Verdict(FAILED, str(failure))
        return dict.fromkeys((tile.name for tile in self.tiles), verdict)


def baselines() -> Iterator[Target]:
    """The least target of each library that the harness can run."""
    for arch in architectures.names():
        if arch in machines.described():
            abis = architectures.library_abis(architectures.facts_of(arch))
            yield from (Target(arch, abi=abi) for abi in abis)


def least_target(baseline: Target, features: Sequence[str]) -> Target:
    if not baseline._with(features).features.issuperset(features):
        # The library's own ABI never uses these features, so one of its variants does.
        return Target(baseline.arch, features=features)
    # Code for bare metal asks for no permission, and so holds no second tile for a refusal. The driver asks.
    triple = baseline._facts["triple"] if permission.is_needed(features, baseline) else baseline.triple
    return Target(baseline.arch, abi=baseline.abi, features=features, triple=triple)


def batches_of(baseline: Target, pattern: str = "*") -> list[Batch]:
    """The tiles of a library whose names match a shell pattern."""
    groups: dict[tuple[str, tuple[str, ...], str, bool], list[Tile]] = {}
    for tile in library_for(baseline).tiles.values():
        if fnmatch.fnmatchcase(tile.name, pattern):
            emulated = machines.emulates(baseline, tile.instruction)
            groups.setdefault((tile.isa, tile.features, tile.op, emulated), []).append(tile)
    return [
        Batch(least_target(baseline, features), tuple(tiles)) for (_, features, _, _), tiles in groups.items()
    ]


def batches(pattern: str = "*") -> list[Batch]:
    return [batch for baseline in baselines() for batch in batches_of(baseline, pattern)]
