"""What to compile for: an architecture, a CPU with its features, a triple and an ABI."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass

import llvmlite.binding as binding

from tilewright.stored_names import stored
from tilewright.support import llvm
from tilewright.support.errors import InputError
from tilewright.support.names import look_up, spelling

from . import architectures, host
from .abis import allowed_abis, fitting_abi
from .architectures import Facts
from .cpus import (
    HOST_CPU_NAMES,
    can_have,
    cpu_features,
    cpu_named,
    feature_edits,
    feature_string,
    host_cpu,
    minus,
    plus,
    within,
)
from .triples import checked_triple, is_host, machine_of, triple_of


@stored
@dataclass(frozen=True, init=False, repr=False)
class Target:
    """A machine to compile for.

    With no `arch`, `cpu` or `triple`, it is this machine. `features` turns LLVM features on and off, as in
    "+avx2,-fma". A `portable` target assumes only what its CPU has, by default the architecture's baseline,
    and selects better tiles at run time from `cpu_data`.
    """

    arch: str
    cpu: str
    features: frozenset[str]
    triple: str
    abi: str
    portable: bool

    def __init__(
        self,
        arch: str | None = None,
        *,
        cpu: str | None = None,
        features: str | Iterable[str] | None = None,
        triple: str | None = None,
        abi: str | None = None,
        portable: bool = False,
    ) -> None:
        for keyword, value in {"arch": arch, "cpu": cpu, "triple": triple, "abi": abi}.items():
            if not isinstance(value, str | None):
                raise TypeError(f"{keyword} must be a string, not {type(value).__name__}")
        on_host = spelling(cpu) in HOST_CPU_NAMES if cpu else not (arch or triple or portable)
        facts = _architecture(arch, None if on_host else cpu, triple)
        triple = checked_triple(facts, triple) if triple else None
        abis = allowed_abis(facts, abi, triple)
        abi = abis[0] if abi or len(abis) == 1 < len(facts["abis"]) else None
        if on_host:
            if not is_host(facts):
                raise InputError(f"the CPU {cpu!r} means this machine's, which is not {facts['name']}")
            cpu, present = host_cpu(facts)
        else:
            cpu = cpu_named(facts, cpu or facts["default_cpu"], f" for {facts['name']}")
            present = cpu_features(facts, cpu, abi)
        edits = feature_edits(facts, features)
        for name, wanted in edits:
            present = plus(facts, present, [name]) if wanted else minus(facts, present, [name])
        abi = fitting_abi(facts, abis, cpu, present)
        default_triple = host.triple() if is_host(facts) else triple_of(facts, abi)
        vars(self).update(
            arch=facts["name"],
            cpu=cpu,
            features=present,
            triple=triple or default_triple,
            abi=abi,
            portable=bool(portable),
        )
        # The tests cover every CPU and the features that select tiles. Anything else is tried first.
        usual_triple = self.triple in (facts["triple"], facts["output_triple"], default_triple)
        if not usual_triple or any(name not in facts["cpu_data"] for name, _ in edits):
            from .target_trial import complaint

            if reason := complaint(self.triple, **self._machine_options()):
                raise InputError(f"LLVM cannot compile for {self.triple} with these features: {reason}")

    @staticmethod
    def host() -> Target:
        """This machine, or the lesser CPU that TILEWRIGHT_CPU names."""
        return _host_target(os.environ.get("TILEWRIGHT_CPU"), os.environ.get("TILEWRIGHT_LIBRARY"))

    def __repr__(self) -> str:
        usual = cpu_features(self._facts, self.cpu, self.abi)
        features = feature_string(usual - self.features, self.features - usual)
        return (
            f"Target({self.arch!r}, cpu={self.cpu!r}, features={features!r}, "
            f"triple={self.triple!r}, abi={self.abi!r}, portable={self.portable})"
        )

    def _changed(self, **fields: object) -> Target:
        other = copy.copy(self)
        vars(other).update(fields)
        return other

    def _with(self, features: Iterable[str]) -> Target:
        """A target to plan for: any CPU with these features too, if the ABI allows. It is not portable."""
        barred = self._facts["abis"][self.abi].get("without", ())
        features = minus(self._facts, plus(self._facts, self.features, features), barred)
        return self._changed(cpu=self._facts["default_cpu"], features=features, portable=False)

    def _without(self, features: Iterable[str]) -> Target:
        """A target to plan for, which lacks these features and those that need them."""
        return self._changed(features=minus(self._facts, self.features, features))

    def _on_this_machine(self) -> Target:
        """This target, to run here: without any feature that selects no tile and that the host lacks."""
        here = Target.host()
        if (self.library_name, self.triple) != (here.library_name, here.triple):
            raise InputError(f"code for {self.triple} cannot run on this machine, which is {here.triple}")
        features = within(self._facts, self.features, here.features, f"the CPU is {self.cpu}")
        return self._changed(features=features)

    def _lacking_here(self) -> str:
        """What this machine lacks to run code for this target, if anything."""
        here = Target.host()
        if (self.library_name, self._object_format) != (here.library_name, here._object_format):
            return f"the architecture or system of {self.triple}"
        # The other features are hints for tuning.
        instructions = {*host.features(here._facts["host"]), *here._facts["cpu_data"]}
        return ", ".join(sorted((self.features - here.features) & instructions))

    @property
    def _facts(self) -> Facts:
        return architectures.facts_of(self.arch)

    @property
    def _detectable(self) -> frozenset[str]:
        """Its features, and for a portable target those that `cpu_data` may report at run time."""
        return self.features.union(self._facts["cpu_data"] if self.portable else ())

    @property
    def pointer_bits(self) -> int:
        return self._facts["pointer_bits"]

    @property
    def library_name(self) -> str:
        abis = self._facts["abis"]
        owner = abis[self.abi].get("library", self.abi)
        return self.arch if owner == next(iter(abis)) else f"{self.arch}-{owner}"

    @property
    def cpu_data(self) -> int:
        """Word 0 of the `cpu_data` that the entry points take."""
        return sum(1 << bit for name, bit in self._facts["cpu_data"].items() if name in self.features)

    @property
    def llvm_features(self) -> str:
        """The feature string that gives LLVM exactly these features, on top of the CPU's."""
        removed = set(self._facts["cpus"][self._llvm_cpu]) - self.features
        return feature_string(removed, self.features.difference(self._facts["own_features"]))

    @property
    def _object_format(self) -> str:
        """ELF, MachO, COFF or Wasm."""
        return str(binding.get_object_format(self.triple))

    @property
    def _llvm_cpu(self) -> str:
        facts = self._facts
        # A tile that stays a call has its own features and all of the CPU's, even those that were removed.
        would_regain = self.portable and not self.features.issuperset(facts["cpus"][self.cpu])
        return facts["default_cpu"] if would_regain or self.cpu in facts["unscheduled_cpus"] else self.cpu

    def _machine_options(self) -> dict[str, str | int]:
        return {
            "cpu": self._llvm_cpu,
            "features": self.llvm_features,
            "opt": 3,
            "reloc": self._facts.get("relocation", "pic"),
            "codemodel": self._facts.get("code_model", "small"),
            "abiname": self._facts["abis"][self.abi].get("llvm_abi", ""),
        }

    def _machine(self, jit: bool = False) -> binding.TargetMachine:
        return llvm.target_machine(self.triple, **self._machine_options(), jit=jit)


@functools.cache
def _host_target(*_environment: str | None) -> Target:
    return Target()


def _architecture(arch: str | None, cpu: str | None, triple: str | None) -> Facts:
    if triple and cpu and not arch:
        # One triple may serve several architectures, and then the CPU decides.
        for facts in map(architectures.facts_of, architectures.names()):
            if machine_of(triple) in facts.get("shared_triples", ()) and can_have(facts, cpu):
                return facts
    if arch or triple or not cpu:
        return architectures.facts_of(arch or machine_of(triple or host.triple()))
    # A CPU's name may be known to several architectures: prefer the host's, then the widest.
    owners: dict[str, list[Facts]] = {}
    every = map(architectures.facts_of, architectures.names())
    for facts in sorted(every, key=lambda each: (is_host(each), each["pointer_bits"], len(each["cpus"]))):
        for name in (*facts["cpus"], *facts["cpu_aliases"]):
            owners.setdefault(name, []).insert(0, facts)
    name = look_up("CPU", cpu, owners)

    def lacking(facts: Facts) -> int:
        features = cpu_features(facts, facts["cpu_aliases"].get(name, name))
        return min(len(set(abi["features"]) - features) for abi in facts["abis"].values())

    # If none can have it, the one that comes nearest says why.
    return min(owners[name], key=lacking)
