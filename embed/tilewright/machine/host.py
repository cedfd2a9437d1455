"""What this machine has: CPU features, caches and processors."""

import ctypes
import functools
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import llvmlite.binding as binding

from tilewright.support.errors import InputError

from .architectures import HostProbes

_CPU_FOLDER = Path("/sys/devices/system/cpu")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_LIBC = ctypes.CDLL(None)
MOST_THREADS = 1024
# What schedulers, joblib and Dask set to keep a process's numeric libraries within its share of the cores.
THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)

triple: Callable[[], str] = functools.cache(binding.get_process_triple)
cpu_name: Callable[[], str] = functools.cache(binding.get_host_cpu_name)


def features(probes: HostProbes) -> dict[str, bool]:
    """Whether this process may use each feature that `probes`, the `host` key of arch.yaml, can ask about."""
    found = dict(binding.get_host_cpu_features()) if probes.get("ask_llvm") else {}
    if sys.platform == "darwin":
        found |= {feature: bool(_sysctl(name)) for feature, name in probes.get("macos_sysctls", {}).items()}
    if sys.platform == "linux":
        for feature, (entry, bit) in probes.get("linux_hwcaps", {}).items():
            found[feature] = bool(_auxiliary_value(entry) >> bit & 1)
        for feature, call in probes.get("linux_permissions", {}).items():
            found[feature] = found.get(feature, False) and _system_call(*call) == 0
    return found


@functools.cache
def cache_sizes() -> tuple[int, int, int]:
    """The sizes in bytes of the L1 data cache, L2 and L3; 0 where the system does not say."""
    if sys.platform == "darwin":
        names = ("l1dcachesize", "l2cachesize", "l3cachesize")
        sizes = [_sysctl(f"hw.perflevel0.{name}") or _sysctl(f"hw.{name}") for name in names]
    else:
        sizes = [0, 0, 0]
        for cache in _CPU_FOLDER.glob("cpu0/cache/index*"):
            with suppress(OSError, ValueError, IndexError):
                if (cache / "type").read_text().strip() != "Instruction":
                    kibibytes = int((cache / "size").read_text().strip().removesuffix("K"))
                    sizes[int((cache / "level").read_text()) - 1] = kibibytes << 10
    l1, l2, l3 = sizes
    return l1, l2, l3 and max(l2, l3)


def own_thread_setting() -> int | None:
    if setting := os.environ.get("TILEWRIGHT_NUM_THREADS", "").strip():
        if not (setting.isdecimal() and len(setting) < 10 and 1 <= int(setting) <= MOST_THREADS):
            raise InputError(
                f"TILEWRIGHT_NUM_THREADS is {setting!r}; it must be a whole number from 1 to {MOST_THREADS}"
            )
        return int(setting)
    return None


def thread_count() -> int:
    """TILEWRIGHT_NUM_THREADS, or else the number of processors that this process may keep busy."""
    if setting := own_thread_setting():
        return setting
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, _cgroup_processors(), *_shared_thread_limits())


def _shared_thread_limits() -> Iterator[int]:
    """These variables are other libraries' too, so a value that means nothing here is not an error."""
    for name in THREAD_LIMITS:
        with suppress(KeyError, ValueError):
            # OpenMP takes a list, with one number for each level of nesting.
            if (limit := int(os.environ[name].partition(",")[0])) > 0:
                yield limit


@functools.cache
def _cgroup_processors() -> int:
    limit = MOST_THREADS
    for folder in _cgroup_folders():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            # No quota is written "max" in version 2 and "-1" in version 1.
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    limit = min(limit, math.ceil(quota / period))
    return limit


def _cgroup_folders() -> Iterator[Path]:
    """The folders of this process's CPU cgroup and of its ancestors, any of which may set a quota."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (_CGROUP_ROOT / controllers / folder for folder in (group, *group.parents))


def _sysctl(name: str) -> int:
    """The value of a numeric sysctl, or 0 if there is none of that name."""
    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    _LIBC.sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t())
    return value.value


def _auxiliary_value(entry: int) -> int:
    return int(ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", _LIBC))(entry))


def _system_call(*arguments: int) -> int:
    return int(_LIBC.syscall(*map(ctypes.c_long, arguments)))
