"""What to compile for: an architecture, a CPU with its features, a triple and an ABI."""

from __future__ import annotations

import copy
import functools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

import llvmlite.binding as binding

from tilewright.stored_names import stored
from tilewright.support import llvm
from tilewright.support.errors import InputError
from tilewright.support.names import look_up, spelling

from . import architectures, host
from .architectures import Facts

_HOST_CPU_NAMES = ("host", "native")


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
        on_host = spelling(cpu) in _HOST_CPU_NAMES if cpu else not (arch or triple or portable)
        facts = _architecture(arch, None if on_host else cpu, triple)
        triple = _checked_triple(facts, triple) if triple else None
        abis = _allowed_abis(facts, abi, triple)
        abi = abis[0] if abi or len(abis) == 1 < len(facts["abis"]) else None
        if on_host:
            if not _is_host(facts):
                raise InputError(f"the CPU {cpu!r} means this machine's, which is not {facts['name']}")
            cpu, present = _host_cpu(facts)
        else:
            cpu = _cpu_named(facts, cpu or facts["default_cpu"], f" for {facts['name']}")
            present = _cpu_features(facts, cpu, abi)
        edits = _feature_edits(facts, features)
        for name, wanted in edits:
            present = _plus(facts, present, [name]) if wanted else _minus(facts, present, [name])
        abi = _fitting_abi(facts, abis, cpu, present)
        default_triple = host.triple() if _is_host(facts) else _triple_of(facts, abi)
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
        usual = _cpu_features(self._facts, self.cpu, self.abi)
        features = _feature_string(usual - self.features, self.features - usual)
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
        features = _minus(self._facts, _plus(self._facts, self.features, features), barred)
        return self._changed(cpu=self._facts["default_cpu"], features=features, portable=False)

    def _without(self, features: Iterable[str]) -> Target:
        """A target to plan for, which lacks these features and those that need them."""
        return self._changed(features=_minus(self._facts, self.features, features))

    def _on_this_machine(self) -> Target:
        """This target, to run here: without any feature that selects no tile and that the host lacks."""
        here = Target.host()
        if (self.library_name, self.triple) != (here.library_name, here.triple):
            raise InputError(f"code for {self.triple} cannot run on this machine, which is {here.triple}")
        features = _within(self._facts, self.features, here.features, f"the CPU is {self.cpu}")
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
        """The features that its code may use: a portable target also finds those of `cpu_data` at run time."""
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
        return _feature_string(removed, self.features.difference(self._facts["own_features"]))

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


def _machine_of(triple: str) -> str:
    return triple.strip().lower().partition("-")[0]


def _is_host(facts: Facts) -> bool:
    return architectures.answers_to(facts, _machine_of(host.triple()))


def _architecture(arch: str | None, cpu: str | None, triple: str | None) -> Facts:
    if triple and cpu and not arch:
        # One triple may serve several architectures, and then the CPU decides.
        for facts in map(architectures.facts_of, architectures.names()):
            if _machine_of(triple) in facts.get("shared_triples", ()) and _can_have(facts, cpu):
                return facts
    if arch or triple or not cpu:
        return architectures.facts_of(arch or _machine_of(triple or host.triple()))
    # A CPU's name may be known to several architectures: prefer the host's, then the widest.
    owners: dict[str, list[Facts]] = {}
    every = map(architectures.facts_of, architectures.names())
    for facts in sorted(every, key=lambda each: (_is_host(each), each["pointer_bits"], len(each["cpus"]))):
        for name in (*facts["cpus"], *facts["cpu_aliases"]):
            owners.setdefault(name, []).insert(0, facts)
    name = look_up("CPU", cpu, owners)

    def lacking(facts: Facts) -> int:
        features = _cpu_features(facts, facts["cpu_aliases"].get(name, name))
        return min(len(set(abi["features"]) - features) for abi in facts["abis"].values())

    # If none can have it, the one that comes nearest says why.
    return min(owners[name], key=lacking)


def _can_have(facts: Facts, cpu: str) -> bool:
    names = (name for name in facts["cpus"] if spelling(name) == spelling(cpu) != facts["default_cpu"])
    return any(_possible_abis(facts, _cpu_features(facts, name)) for name in names)


def _cpu_named(facts: Facts, name: str, place: str) -> str:
    name = look_up("CPU", name, [*facts["cpus"], *facts["cpu_aliases"]], place)
    return facts["cpu_aliases"].get(name, name)


def _plus(facts: Facts, features: Iterable[str], names: Iterable[str]) -> frozenset[str]:
    """Turning a feature on adds what it implies."""
    return frozenset(features).union(*((name, *facts["implies"][name]) for name in names))


def _minus(facts: Facts, features: frozenset[str], names: Iterable[str]) -> frozenset[str]:
    """Turning a feature off removes what implies it."""
    gone = features.intersection(names)
    return frozenset(other for other in features - gone if gone.isdisjoint(facts["implies"][other]))


def _cpu_features(facts: Facts, cpu: str, abi: str | None = None) -> frozenset[str]:
    """A CPU's features, with its options if an ABI is named that can use them.

    The default CPU stands for whatever meets the ABI's baseline.
    """
    baseline = facts["abis"][abi or next(iter(facts["abis"]))]["features"]
    features = _plus(facts, facts["cpus"][cpu], baseline if cpu == facts["default_cpu"] else ())
    unused = facts["abis"][abi].get("without", ()) if abi else facts.get("cpu_options", {}).get(cpu, ())
    return _minus(facts, features, unused)


def _feature_string(removed: Iterable[str], added: Iterable[str]) -> str:
    return ",".join([*(f"-{name}" for name in sorted(removed)), *(f"+{name}" for name in sorted(added))])


def _feature_edits(facts: Facts, features: str | Iterable[str] | None) -> list[tuple[str, bool]]:
    items = [features] if isinstance(features, str) else list(features or ())
    if not all(isinstance(item, str) for item in items):
        raise TypeError("features must be a string such as '+a,-b', or a list of strings")
    return [
        (look_up("feature", item.lstrip("+-"), facts["implies"], f" for {facts['name']}"), item[0] != "-")
        for item in " ".join(items).replace(",", " ").split()
    ]


def _possible_abis(facts: Facts, features: frozenset[str]) -> list[str]:
    return [
        name
        for name, abi in facts["abis"].items()
        if features.issuperset(abi["features"]) and features.isdisjoint(abi.get("without", ()))
    ]


def _triple_of(facts: Facts, abi: str) -> str:
    return facts["abis"][abi].get("triple", facts["output_triple"])


def _allowed_abis(facts: Facts, abi: str | None, triple: str | None) -> list[str]:
    """The ABI that was asked for, or else all. A triple whose last part tells LLVM the ABI must agree."""
    abis = [look_up("ABI", abi, facts["abis"], f" for {facts['name']}")] if abi else list(facts["abis"])
    if not triple or not any("triple" in each for each in facts["abis"].values()):
        return abis
    endings = {name: _triple_of(facts, name).rpartition("-")[2] for name in abis}
    if allowed := [name for name in abis if triple.endswith(f"-{endings[name]}")]:
        return allowed
    subject = f"the ABI {abis[0]}" if abi else facts["name"]
    choices = " or ".join(sorted({*endings.values()}))
    raise InputError(f"the triple {triple} is not one for {subject}; it must end in {choices}")


def _misfit(facts: Facts, allowed: list[str], cpu: str, features: frozenset[str]) -> InputError:
    """Why the first of these ABIs is not possible."""
    name, abis, abi = facts["name"], facts["abis"], allowed[0]
    subject = f"{name} with the ABI {abi}" if len(allowed) < len(abis) else name
    missing = ", ".join(feature for feature in abis[abi]["features"] if feature not in features)
    if not missing:
        unwanted = features.intersection(abis[abi]["without"])
        others = " or ".join(_possible_abis(facts, features))
        advice = f"; use {others}" if others else ""
        return InputError(f"{subject} never uses {min(unwanted)}, which the features need{advice}")
    if not _can_have(facts, cpu):
        for other in map(architectures.facts_of, architectures.names()):
            if cpu != facts["default_cpu"] and _can_have(other, cpu):
                return InputError(f"{cpu} is a CPU of the architecture {other['name']}, and not of {name}")
    return InputError(f"{subject} needs {missing}, which the CPU {cpu} lacks with the features given")


def _fitting_abi(facts: Facts, allowed: list[str], cpu: str, features: frozenset[str]) -> str:
    """Of those allowed, the one that makes most use of the features."""
    possible = [name for name in _possible_abis(facts, features) if name in allowed]
    if not possible:
        raise _misfit(facts, allowed, cpu, features)
    chosen = max(possible, key=lambda name: len(facts["abis"][name]["features"]))
    if refused := features.intersection(facts["refused_features"]):
        raise InputError(f"cannot compile for {facts['name']} with {', '.join(sorted(refused))}")
    return chosen


def real_cpu(facts: Facts) -> tuple[str, frozenset[str]]:
    """This machine's name and features, whatever TILEWRIGHT_CPU says."""
    cpu = host.cpu_name()
    if cpu not in facts["cpus"] or not _possible_abis(facts, _cpu_features(facts, cpu)):
        cpu = facts["default_cpu"]
    found = {name: has for name, has in host.features(facts["host"]).items() if name in facts["implies"]}
    present = _plus(facts, _cpu_features(facts, cpu), (name for name in found if found[name]))
    # Removals come last, so that a feature that the system withholds takes its dependants with it.
    return cpu, _minus(facts, present, (name for name in found if not found[name]))


def _host_cpu(facts: Facts) -> tuple[str, frozenset[str]]:
    cpu, present = real_cpu(facts)
    setting = os.environ.get("TILEWRIGHT_CPU", "").strip()
    if not setting or spelling(setting) in _HOST_CPU_NAMES:
        return cpu, present
    cpu = _cpu_named(facts, setting, " in TILEWRIGHT_CPU")
    return cpu, _within(facts, _cpu_features(facts, cpu), present, f"TILEWRIGHT_CPU is {cpu}")


def _within(facts: Facts, wanted: frozenset[str], present: frozenset[str], origin: str) -> frozenset[str]:
    lacking = wanted - present
    if needed := sorted(lacking.intersection(facts["cpu_data"])):
        raise InputError(f"{origin}, but this machine lacks its {', '.join(needed)}")
    # LLVM reports on every instruction set, so what it passes over is a tuning hint and can stay.
    if facts["host"].get("ask_llvm"):
        lacking = lacking.intersection(host.features(facts["host"]))
    return _minus(facts, wanted, lacking)


def _checked_triple(facts: Facts, given: str) -> str:
    """The triple in its full form, machine-vendor-system[-environment], which is all that LLVM reads."""
    name, text = facts["name"], given.strip().lower()
    if not re.fullmatch(r"\w[\w.]*(-[\w.]+){1,4}", text, re.ASCII):
        raise InputError(f"{given[:60]!r} is not a triple such as {facts['output_triple']}")
    if text == host.triple() and _is_host(facts):
        return text
    machine, *rest = text.replace("w64-mingw32", "pc-windows-gnu").split("-")
    own_machine = _machine_of(facts["triple"])
    is_own = machine in (own_machine, *facts.get("shared_triples", ()))
    if not is_own and not architectures.answers_to(facts, machine):
        raise InputError(f"the triple {text} is not one for {name}")
    if rest[0] != "unknown" and binding.get_triple_parts(f"{own_machine}-{rest[0]}").Vendor == "unknown":
        rest.insert(0, "unknown")
    if len(rest) == 2 and re.fullmatch(r"elf|eabi(hf)?", rest[1]):
        rest.insert(1, "none")
    triple = "-".join([own_machine, *rest])
    parts = binding.get_triple_parts(triple)
    if len(rest) < 2 or (parts.OS == "unknown" and rest[1] not in ("none", "unknown")):
        raise InputError(f"the triple {text} names no system that LLVM knows; use 'none' for bare metal")
    if parts.ObjectFormat not in facts["object_formats"]:
        raise InputError(f"the triple {text} asks for {parts.ObjectFormat}, which {name} does not have")
    if re.search(r"(x|ilp)32$", parts.Env) and facts["pointer_bits"] != 32:
        raise InputError(f"the triple {text} has 32-bit pointers, and {name} has not")
    return triple
