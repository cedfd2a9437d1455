"""The tuning file: what `tilewright tune` measured, by CPU.

`cores` has the regimes' blocks, under the keys of cores.yaml. `cpus` has choices for kinds of product.
"""

import dataclasses
import functools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from tilewright.compiler import cache
from tilewright.machine.cores import Core
from tilewright.machine.target import Target
from tilewright.support.errors import InputError
from tilewright.support.files import destination, is_stream, read_text, write_whole

from .operation import Layout, Sizes
from .planner import Choice, Planner, Tuned, strategies

FORMAT_VERSION = 1
_MOST_BYTES = 16 << 20
# Sizes up to this have entries of their own, and larger ones round up to a power of two.
_MOST_EXACT = 8
_LAYOUT = "|".join(layout.value for layout in Layout)
_KEY = re.compile(rf"([\w:]+) ({_LAYOUT}) ({_LAYOUT}) (\d{{1,18}}(?:x\d{{1,18}}){{2}})", re.ASCII)
_CHOICE = {"tile": str, "method": str, "depth": (1, 1 << 30), "width": (1, 1 << 30), "prefetch": list}
BLOCK_LIMITS = {"kc_bytes": (1, 1 << 16), "l2_share": (0.001, 1.0)}

# By name.
Entries = dict[str, dict[str, Any]]
AnyPlanner = TypeVar("AnyPlanner", bound=Planner)


def default_path() -> Path:
    return Path(os.environ.get("TILEWRIGHT_TUNING") or cache.cache_folder() / "tuning.json")


def key(types: str, lhs: Layout, rhs: Layout, sizes: Sizes) -> str:
    bounds = (size if size <= _MOST_EXACT else 1 << (size - 1).bit_length() for size in sizes[:3])
    return f"{types} {lhs.value} {rhs.value} {'x'.join(map(str, bounds))}"


def _check_entries(place: str, entries: Any, fields: Mapping[str, Any]) -> None:
    """`fields` has each one's type, or the limits of a number."""
    if not isinstance(entries, dict):
        raise InputError(f"{place}: must have an entry for each name")
    for name, entry in entries.items():
        for field, kind in fields.items():
            value = entry.get(field) if isinstance(entry, dict) else None
            if not isinstance(kind, tuple):
                if type(value) is not kind:
                    wanted = "a name" if kind is str else "a list of operands"
                    raise InputError(f"{place}: {name}: {field} must be {wanted}")
            elif type(value) not in (int, type(kind[0])) or not kind[0] <= value <= kind[1]:
                raise InputError(f"{place}: {name}: {field} must be a number from {kind[0]} to {kind[1]}")


def _empty() -> dict[str, Any]:
    return {"version": FORMAT_VERSION, "cores": {}, "cpus": {}}


def read(path: Path) -> dict[str, Any]:
    text = read_text(path, _MOST_BYTES) if path.exists() else None
    try:
        content = _empty() if text is None else json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: {error.msg}; mend this tuning file or delete it") from None
    except (RecursionError, ValueError):  # too deep, or a number of thousands of digits
        content = None
    content = _empty() | {"cpus": None} | (content if isinstance(content, dict) else {})
    if type(content["version"]) not in (int, float):
        raise InputError(f"{path}: version must be a number")
    if content["version"] != FORMAT_VERSION:
        raise InputError(f"{path}: tuning of format version {content['version']} needs a later Tilewright")
    if not all(isinstance(content.get(part), dict) for part in ("cpus", "cores")):
        raise InputError(f"{path}: not a tuning file, which has `cpus`, each with its entries")
    for cpu, entries in content["cpus"].items():
        _check_entries(f"{path}: {cpu}", entries, _CHOICE)
    for cpu, core in content["cores"].items():
        _check_entries(f"{path}: {cpu}: blocks", isinstance(core, dict) and core.get("blocks"), BLOCK_LIMITS)
    return content


def update(path: Path, blocks: Entries, choices: Mapping[str, Choice]) -> None:
    """Add to the host's entries, keeping the file's others."""
    content = _empty() if is_stream(path) else read(path)
    cpu = Target.host().cpu
    if blocks:
        content["cores"].setdefault(cpu, {"blocks": {}})["blocks"].update(blocks)
    for name, (kernel, *others) in choices.items():
        content["cpus"].setdefault(cpu, {})[name] = dict(
            zip(_CHOICE, (kernel.tile.name, *others), strict=True)
        )
    destination(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_whole(path, json.dumps(content, indent=1) + "\n")
    _current.cache_clear()


_current = functools.cache(read)


def with_blocks(core: Core, blocks: Entries) -> Core:
    return core.changed(
        {f"blocks.{name}.{key}": blocks[name][key] for name in blocks for key in BLOCK_LIMITS}
    )


def tuned(planner: AnyPlanner) -> AnyPlanner:
    """With what the tuning file has for its CPU. An entry whose tile it lacks is passed over."""
    try:
        content = _current(default_path())
    except OSError:
        # This user has no cache folder, or may not enter it.
        return planner
    kernels, cpu = {kernel.tile.name: kernel for kernel in planner.kernels}, planner.target.cpu
    found, types = [], planner.types.lower()
    for name, entry in content["cpus"].get(cpu, {}).items():
        kernel, strategy = kernels.get(entry["tile"].lower()), entry["method"].lower()
        parts = _KEY.fullmatch(name)
        if parts and parts[1].lower() == types and kernel and strategy in strategies(planner.library):
            prefetch = tuple(str(side).lower() for side in entry["prefetch"])
            choice = Choice(kernel, strategy, entry["depth"], entry["width"], prefetch)
            bounds = map(int, parts[4].split("x"))
            sizes = [range(most if most <= _MOST_EXACT else most // 2 + 1, most + 1) for most in bounds]
            found.append(Tuned(choice, Layout(parts[2]), Layout(parts[3]), sizes))
    core = with_blocks(planner.core, content["cores"].get(cpu, {}).get("blocks", {}))
    return dataclasses.replace(planner, core=core, tuned=found)
