"""The features of a CPU: by its name, after a user's edits, or as this machine has them."""

import os
from collections.abc import Iterable

from tilewright.support.errors import InputError
from tilewright.support.names import look_up, spelling

from . import host
from .architectures import Facts

HOST_CPU_NAMES = ("host", "native")


def can_have(facts: Facts, cpu: str) -> bool:
    names = (name for name in facts["cpus"] if spelling(name) == spelling(cpu) != facts["default_cpu"])
    return any(possible_abis(facts, cpu_features(facts, name)) for name in names)


def cpu_named(facts: Facts, name: str, place: str) -> str:
    name = look_up("CPU", name, [*facts["cpus"], *facts["cpu_aliases"]], place)
    return facts["cpu_aliases"].get(name, name)


def plus(facts: Facts, features: Iterable[str], names: Iterable[str]) -> frozenset[str]:
    """Turning a feature on adds what it implies."""
    return frozenset(features).union(*((name, *facts["implies"][name]) for name in names))


def minus(facts: Facts, features: frozenset[str], names: Iterable[str]) -> frozenset[str]:
    """Turning a feature off removes what implies it."""
    gone = features.intersection(names)
    return frozenset(other for other in features - gone if gone.isdisjoint(facts["implies"][other]))


def cpu_features(facts: Facts, cpu: str, abi: str | None = None) -> frozenset[str]:
    """A CPU's features, with its options if an ABI is named that can use them.

    The default CPU stands for whatever meets the ABI's baseline.
    """
    baseline = facts["abis"][abi or next(iter(facts["abis"]))]["features"]
    features = plus(facts, facts["cpus"][cpu], baseline if cpu == facts["default_cpu"] else ())
    unused = facts["abis"][abi].get("without", ()) if abi else facts.get("cpu_options", {}).get(cpu, ())
    return minus(facts, features, unused)


def feature_string(removed: Iterable[str], added: Iterable[str]) -> str:
    return ",".join([*(f"-{name}" for name in sorted(removed)), *(f"+{name}" for name in sorted(added))])


def feature_edits(facts: Facts, features: str | Iterable[str] | None) -> list[tuple[str, bool]]:
    items = [features] if isinstance(features, str) else list(features or ())
    if not all(isinstance(item, str) for item in items):
        raise TypeError("features must be a string such as '+a,-b', or a list of strings")
    return [
        (look_up("feature", item.lstrip("+-"), facts["implies"], f" for {facts['name']}"), item[0] != "-")
        for item in " ".join(items).replace(",", " ").split()
    ]


def possible_abis(facts: Facts, features: frozenset[str]) -> list[str]:
    return [
        name
        for name, abi in facts["abis"].items()
        if features.issuperset(abi["features"]) and features.isdisjoint(abi.get("without", ()))
    ]


def real_cpu(facts: Facts) -> tuple[str, frozenset[str]]:
    """This machine's name and features, whatever TILEWRIGHT_CPU says."""
    cpu = host.cpu_name()
    if cpu not in facts["cpus"] or not possible_abis(facts, cpu_features(facts, cpu)):
        cpu = facts["default_cpu"]
    found = {name: has for name, has in host.features(facts["host"]).items() if name in facts["implies"]}
    present = plus(facts, cpu_features(facts, cpu), (name for name in found if found[name]))
    # Removals come last, so that a feature that the system withholds takes its dependants with it.
    return cpu, minus(facts, present, (name for name in found if not found[name]))


def host_cpu(facts: Facts) -> tuple[str, frozenset[str]]:
    cpu, present = real_cpu(facts)
    setting = os.environ.get("TILEWRIGHT_CPU", "").strip()
    if not setting or spelling(setting) in HOST_CPU_NAMES:
        return cpu, present
    cpu = cpu_named(facts, setting, " in TILEWRIGHT_CPU")
    return cpu, within(facts, cpu_features(facts, cpu), present, f"TILEWRIGHT_CPU is {cpu}")


def within(facts: Facts, wanted: frozenset[str], present: frozenset[str], origin: str) -> frozenset[str]:
    lacking = wanted - present
    if needed := sorted(lacking.intersection(facts["cpu_data"])):
        raise InputError(f"{origin}, but this machine lacks its {', '.join(needed)}")
    # LLVM reports on every instruction set, so what it passes over is a tuning hint and can stay.
    if facts["host"].get("ask_llvm"):
        lacking = lacking.intersection(host.features(facts["host"]))
    return minus(facts, wanted, lacking)
