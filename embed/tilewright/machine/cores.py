"""What the planners know about a target's core: its entry in cores.yaml."""

from collections.abc import Mapping
from typing import NamedTuple

from . import host
from .cpus import real_cpu
from .target import Target

_GENERIC = "generic"


class Core(NamedTuple):
    name: str
    # "measured", "guide" or "assumed".
    source: str
    # By the keys of arch/cores.yaml. Nested ones are joined by dots.
    values: Mapping[str, float]

    def changed(self, values: Mapping[str, float]) -> "Core":
        return self._replace(values={**self.values, **values})

    def rate(self, instruction: str | None, register_bits: int) -> float:
        """How many times an atom's `per_cycle` this core completes."""
        pipes = self.values["pipes"] * min(self.values["pipe_bits"] / register_bits, 1)
        return pipes / 2 * self.values.get(f"rates.{instruction}", 1)


def core_of(target: Target) -> Core:
    """It does not depend on this machine."""
    cores = target._facts["cores"]
    alike = [
        name
        for name, core in cores.items()
        if core["stands_for"] and target.features >= {*core["stands_for"]}
    ]
    name = target.cpu if target.cpu in cores else [_GENERIC, *alike][-1]
    # The generic numbers were measured, but on another CPU.
    return Core(name, "assumed" if name == _GENERIC else cores[name]["source"], cores[name]["values"])


def host_core() -> Core:
    """With the caches that the system reports. TILEWRIGHT_CPU changes the instructions, not the core."""
    target = Target.host()
    cpu, features = real_cpu(target._facts)
    reported = {f"l{level}_kib": size >> 10 for level, size in enumerate(host.cache_sizes(), 1) if size}
    return core_of(target._changed(cpu=cpu, features=features)).changed(reported)
