"""Chooses the ABI that suits a triple and a CPU's features, or says why none does."""

from tilewright.support.errors import InputError
from tilewright.support.names import look_up

from . import architectures
from .architectures import Facts
from .cpus import can_have, possible_abis
from .triples import triple_of


def allowed_abis(facts: Facts, abi: str | None, triple: str | None) -> list[str]:
    """The ABI that was asked for, or else all. A triple whose last part tells LLVM the ABI must agree."""
    abis = [look_up("ABI", abi, facts["abis"], f" for {facts['name']}")] if abi else list(facts["abis"])
    if not triple or not any("triple" in each for each in facts["abis"].values()):
        return abis
    endings = {name: triple_of(facts, name).rpartition("-")[2] for name in abis}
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
        others = " or ".join(possible_abis(facts, features))
        advice = f"; use {others}" if others else ""
        return InputError(f"{subject} never uses {min(unwanted)}, which the features need{advice}")
    if not can_have(facts, cpu):
        for other in map(architectures.facts_of, architectures.names()):
            if cpu != facts["default_cpu"] and can_have(other, cpu):
                return InputError(f"{cpu} is a CPU of the architecture {other['name']}, and not of {name}")
    return InputError(f"{subject} needs {missing}, which the CPU {cpu} lacks with the features given")


def fitting_abi(facts: Facts, allowed: list[str], cpu: str, features: frozenset[str]) -> str:
    """Of those allowed, the one that makes most use of the features."""
    possible = [name for name in possible_abis(facts, features) if name in allowed]
    if not possible:
        raise _misfit(facts, allowed, cpu, features)
    chosen = max(possible, key=lambda name: len(facts["abis"][name]["features"]))
    if refused := features.intersection(facts["refused_features"]):
        raise InputError(f"cannot compile for {facts['name']} with {', '.join(sorted(refused))}")
    return chosen
