"""The facts of each architecture that was built, as the build wrote them to `target.json`."""

import functools
import json
from typing import NotRequired, TypedDict, cast

from tilewright.support.errors import InputError
from tilewright.support.library_folders import FACTS, Packaged, files_called, own_root, roots, unusable
from tilewright.support.names import spelling


class Abi(TypedDict):
    flags: list[str]
    features: list[str]
    llvm_abi: NotRequired[str]
    without: NotRequired[list[str]]
    triple: NotRequired[str]
    # Of a variant: the ABI whose library it shares.
    library: NotRequired[str]


class HostProbes(TypedDict, total=False):
    ask_llvm: bool
    cpuid: dict[str, list[int]]
    core_ids: dict[str, list[list[int]]]
    linux_hwcaps: dict[str, list[int]]
    linux_permissions: dict[str, list[int]]
    linux_system_call: str
    macos_sysctls: dict[str, str]


class CoreEntry(TypedDict):
    source: str
    stands_for: list[str] | None
    values: dict[str, float]


class Facts(TypedDict):
    """The keys of arch.yaml that the package reads, which docs/atoms.md explains, and LLVM's tables."""

    name: str
    aliases: list[str]
    pointer_bits: int
    triple: str
    output_triple: str
    object_formats: list[str]
    abis: dict[str, Abi]
    # The features of each CPU, and those that each feature turns on.
    cpus: dict[str, list[str]]
    implies: dict[str, list[str]]
    cpu_options: NotRequired[dict[str, list[str]]]
    default_cpu: str
    cpu_aliases: dict[str, str]
    unscheduled_cpus: list[str]
    own_features: list[str]
    refused_features: list[str]
    cpu_data: dict[str, int]
    host: HostProbes
    cores: dict[str, CoreEntry]
    # Whether it came from `specs=`.
    is_outside: NotRequired[bool]
    shared_triples: NotRequired[list[str]]
    workarounds: NotRequired[dict[str, str]]
    code_model: NotRequired[str]
    relocation: NotRequired[str]
    windows_stack_probe: NotRequired[list[str]]
    backend: NotRequired[str]
    files: NotRequired[list[str]]


@functools.cache
def _read(path: Packaged) -> Facts:
    try:
        facts = dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise unusable(path, f"cannot be read ({error})") from None
    if not facts.keys() >= Facts.__required_keys__:
        raise unusable(path, "another version of Tilewright built this library")
    return cast(Facts, facts)


@functools.cache
def _paths(among: tuple[Packaged, ...]) -> dict[str, Packaged]:
    paths = {name: path for root in reversed(among) for name, path in files_called(FACTS, root).items()}
    if not paths:
        raise unusable(own_root(), "holds no library")
    return dict(sorted(paths.items()))


def names() -> list[str]:
    return list(_paths(roots()))


def library_abis(facts: Facts) -> list[str]:
    """The ABIs that have a library of their own."""
    return [name for name, abi in facts["abis"].items() if "library" not in abi]


def answers_to(facts: Facts, name: str) -> bool:
    return spelling(name) in map(spelling, [facts["name"], *facts["aliases"]])


def _claim_to(facts: Facts, name: str) -> tuple[bool, bool]:
    return spelling(facts["name"]) == spelling(name), facts.get("is_outside", False)


def facts_of(name: str) -> Facts:
    """Of the architecture that has this name or alias. As in the build, an alias from outside wins."""
    paths = _paths(roots())
    if name in paths:
        return _read(paths[name])
    for facts in sorted(map(_read, paths.values()), key=lambda facts: _claim_to(facts, name), reverse=True):
        if answers_to(facts, name):
            return facts
    raise InputError(f"no library for the architecture {name[:60]!r}; there are {', '.join(names())}")
