"""The CPUs that a library serves, and the tables by which it recognises them."""

import contextlib
from collections.abc import Iterable

import llvmlite.binding as binding

from tilewright.compiler import permission
from tilewright.library import library_for
from tilewright.machine import host
from tilewright.machine.cores import Core, core_of
from tilewright.machine.target import Target
from tilewright.ops.planner import core_row
from tilewright.support.errors import InputError
from tilewright.support.names import spelling

from .initialisers import array, macros


class Machines:
    """A portable target stands for all CPUs with its features. Any other has its own tiles and core."""

    def __init__(self, target: Target) -> None:
        facts, system = target._facts, binding.get_triple_parts(target.triple)
        if "core_ids" not in facts["host"] or (system.OS, system.Env) != ("linux", "gnu"):
            raise InputError(
                f"the C library is for Linux with glibc on x86-64 and 64-bit Arm, and not for "
                f"{target.triple}; `tilewright compile` writes objects for any target"
            )
        self.target = target
        self._probes = facts["host"].get("cpuid") or facts["host"].get("linux_hwcaps", {})
        # It has every feature that the library may find.
        self.greatest = target._with(self._probes) if target.portable else target
        names = facts["cores"] if target.portable else [core_of(target).name]
        self.cores = [
            Core(name, facts["cores"][name]["source"], facts["cores"][name]["values"]) for name in names
        ]
        self._named: dict[str, Target] = {}
        for name in (*facts["cpus"], *facts["cpu_aliases"]):
            # Some are too old for the architecture's ABI.
            with contextlib.suppress(InputError):
                self._named[name] = Target(target.arch, cpu=name)

    def with_features(self, features: Iterable[str]) -> Target:
        """What code that needs these features is compiled for."""
        return self.target._with(features) if self.target.portable else self.target

    def known(self) -> list[tuple[Target, Core]]:
        """The CPUs that cores.yaml describes, of those that the library serves. There may be none."""
        if not self.target.portable:
            return [(self.target, self.cores[0])]
        named = ((self._named[core.name], core) for core in self.cores if core.name in self._named)
        return [
            (self.target._with(cpu.features & self.greatest.features), core)
            for cpu, core in named
            if cpu.cpu_data & self.target.cpu_data == self.target.cpu_data
        ]

    def cpu_bits(self, features: Iterable[str]) -> int:
        """Of these features and those that they imply."""
        return self.target._changed(features=frozenset())._with(features).cpu_data

    def _core_rows(self) -> Iterable[object]:
        facts = self.target._facts
        for core in self.cores:
            features = facts["cores"][core.name]["stands_for"] or []
            stands_for = self.cpu_bits(features) if facts["cpu_data"].keys() >= {*features} else 0
            yield f'"{core.name}"', stands_for, core_row(core, library_for(self.target))

    def tables(self) -> dict[str, str]:
        """By the names that the C files include."""
        target, numbers = self.target, {core.name: number for number, core in enumerate(self.cores)}
        findable = self.cpu_bits(self._probes)
        ids = (
            (each[0], each[-1], numbers[name])
            for name, listed in target._facts["host"].get("core_ids", {}).items()
            for each in listed
            if name in numbers
        )
        cpus = (
            (f'"{spelling(name)}"', cpu.cpu_data | ~findable % (1 << 64)) for name, cpu in self._named.items()
        )
        requests = permission.features_on_request(target).items()
        baseline = self.cpu_bits(target._facts["abis"][target.abi]["features"])
        machine = [
            macros(
                ASSUMED_FEATURES=baseline | target.cpu_data & ~findable, REQUIRED_FEATURES=target.cpu_data
            ),
            array(
                "const probe probes",
                (row for name, place in self._probes.items() if (row := (self.cpu_bits([name]), place))[0]),
            ),
            array("const permission permissions", ((self.cpu_bits([name]), call) for name, call in requests)),
            array("const core_entry cores", self._core_rows()),
            array("const core_id_range core_ids", ids),
            array("const named_cpu named_cpus", cpus),
        ]
        limits = array(
            "const char *const thread_limits", map('"{}"'.format, host.THREAD_LIMITS), terminated=False
        )
        return {"machine_tables.h": "".join(machine), "threads_tables.h": limits}
