"""An architecture's target.json: its arch.yaml, checked against LLVM's CPUs and features, and with those.

LLVM has no call that says what a feature implies. Zig's standard library holds that table, generated from
the same release of LLVM as the toolchain's clang.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from tools.paths import ZIG_FOLDER

from .cores import GENERIC
from .documents import Document

_NAME = r'(?:@"[^"]+"|\w+)'
_FEATURE = re.compile(rf"result\[@\w+\(Feature\.({_NAME})\)\] = \.\{{(.*?)\}}\),", re.DOTALL)
_CPU = re.compile(rf"pub const ({_NAME}): CpuModel = \.\{{(.*?)\}}\),", re.DOTALL)
_CPU_OF_LLVM, _FEATURE_OF_LLVM = "a CPU that LLVM has", "a feature that LLVM has"


class _Entry(NamedTuple):
    llvm_name: str | None  # None for what Zig has and LLVM has not
    needs: list[str]


def _entries(pattern: re.Pattern[str], source: str) -> dict[str, _Entry]:
    entries = {}
    for name, body in pattern.findall(source):
        head, _, needs = body.partition("featureSet(")
        llvm_name = re.search(r'\.llvm_name = "([^"]+)"', head)
        entries[name] = _Entry(llvm_name[1] if llvm_name else None, re.findall(rf"\.({_NAME})", needs))
    return entries


def _implied(entries: dict[str, _Entry], features: dict[str, _Entry]) -> dict[str, list[str]]:
    """By LLVM's names, the other features that each entry needs, directly or not."""
    implied = {}
    for entry in entries.values():
        reached, pending = set(), list(entry.needs)
        while pending:
            if (name := pending.pop()) not in reached:
                reached.add(name)
                pending += features[name].needs
        if entry.llvm_name:
            others = (features[name].llvm_name for name in reached if features[name] is not entry)
            implied[entry.llvm_name] = sorted(filter(None, others))
    return implied


def _abis(facts: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each ABI and then its variants, which name it as their `library`."""
    abis = {}
    for name, abi in facts["abis"].items():
        abis[name] = {key: value for key, value in abi.items() if key != "variants"}
        abis |= {other: {**variant, "library": name} for other, variant in abi.get("variants", {}).items()}
    return abis


def _added_features(
    file: Document, key: str, cpus: dict[str, list[str]], implies: dict[str, list[str]]
) -> dict[str, list[str]]:
    """Gives `cpus` the features that `key` lists for them, and returns those that each gained."""
    gained = {}
    for cpu, features in file.value.get(key, {}).items():
        file.choose([key, cpu], cpu, cpus, _CPU_OF_LLVM)
        for feature in features:
            file.choose([key, cpu], feature, implies, _FEATURE_OF_LLVM)
        gained[cpu] = sorted(set(features).union(*map(implies.__getitem__, features)) - set(cpus[cpu]))
        cpus[cpu] = sorted(cpus[cpu] + gained[cpu])
    return gained


def _add_implications(file: Document, features: dict[str, _Entry]) -> None:
    """Those of `also_implies`, which may spell a feature as LLVM or as the table does."""
    names = {name: name for name in features} | {
        each.llvm_name or name: name for name, each in features.items()
    }
    for feature, needs in file.value.get("also_implies", {}).items():
        for name in (feature, *needs):
            file.choose(["also_implies", feature], name, names, _FEATURE_OF_LLVM)
        features[names[feature]].needs.extend(names[name] for name in needs)


def _named_features(
    file: Document, sets: Sequence[Document]
) -> Iterator[tuple[Document, tuple[str, ...], str]]:
    """Each one that has a bit or that an ABI lists, after its file and its keys there."""
    for each in (file, *sets):
        yield from ((each, ("cpu_data", feature), feature) for feature in each.value.get("cpu_data", ()))
    for name, abi in _abis(file.value).items():
        keys = ("abis", abi["library"], "variants", name) if "library" in abi else ("abis", name)
        for key in ("features", "without"):
            yield from ((file, (*keys, key), feature) for feature in abi.get(key, ()))


def check_triple(file: Document) -> None:
    """Refuse an arch.yaml that does not agree with its own triple."""
    facts, triple = file.value, file.value["triple"]
    llvm.initialize_all_targets()
    try:
        layout = str(llvm.Target.from_triple(triple).create_target_machine().target_data)
    except RuntimeError:
        raise file.error(["triple"], f"LLVM cannot compile for {triple}") from None
    # The package writes IR with words of `pointer_bits`, and the library's C has the triple's.
    bits = int(found[1]) if (found := re.search(r"-p:(\d+)", layout)) else 64
    if bits != facts["pointer_bits"]:
        raise file.error(["pointer_bits"], f"{triple} has pointers of {bits} bits; write that")
    # A call of an object's own memset would go through the PLT, with an offset that linkers misread.
    if llvm.get_triple_parts(triple).Arch in ("powerpc", "powerpcle") and facts.get("relocation") != "static":
        raise file.error(["triple"], "32-bit PowerPC links only with `relocation: static`; write that")


def with_defaults(facts: dict[str, Any]) -> dict[str, Any]:
    """For the keys that an arch.yaml may leave out."""
    return {
        "output_triple": facts["triple"],
        "object_formats": ["ELF"],
        "refused_features": [],
        "own_features": [],
        "cpu_aliases": {},
        "unscheduled_cpus": [],
        "host": {},
        **facts,
    }


def describe(
    name: str, facts: dict[str, Any], file: Document, sets: Sequence[Document], cores: Sequence[Document]
) -> dict[str, Any]:
    """The content of an architecture's `target.json`. Its `facts` come from the documents.

    That is its facts, with `cpus` (the features of each CPU) and `implies` (for each feature, the others
    that it turns on). Both are closed under implication.
    """
    tables = {path.stem: path for path in (ZIG_FOLDER / "lib" / "std" / "Target").glob("*.zig")}
    file.choose(["llvm_tables"], facts["llvm_tables"], tables, "a table of the toolchain")
    source = tables[facts["llvm_tables"]].read_text("utf-8")
    features = _entries(_FEATURE, source)
    _add_implications(file, features)
    implies, cpus = _implied(features, features), _implied(_entries(_CPU, source), features)
    file.choose(["default_cpu"], facts["default_cpu"], cpus, _CPU_OF_LLVM)
    for document in cores:
        for cpu in document.value:
            if cpu != GENERIC and not facts["cores"][cpu]["stands_for"]:
                document.choose([cpu], cpu, cpus, _CPU_OF_LLVM)
    _added_features(file, "cpu_features", cpus, implies)
    options = _added_features(file, "cpu_options", cpus, implies)
    if facts.get("only_default_cpu"):
        cpus = {facts["default_cpu"]: cpus[facts["default_cpu"]]}
    # A vendor's features may select tiles even though LLVM has never heard of them.
    implies = {feature: [] for feature in facts["own_features"]} | implies
    for document, keys, feature in _named_features(file, sets):
        if feature not in implies:
            raise document.error(
                keys, f"LLVM has no feature '{feature}'; correct it, or list it in own_features"
            )
    return {
        **facts,
        "name": name,
        "abis": _abis(facts),
        "cpus": cpus,
        "cpu_options": options,
        "implies": implies,
    }
