"""Writes libtilewright with its headers."""

import importlib.metadata
import importlib.resources
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilewright.compiler import toolchain
from tilewright.machine.target import Target
from tilewright.support import files
from tilewright.support.errors import InputError

from . import building
from .machines import Machines
from .selection import Selection
from .workshop import Workshop, write_files

_PURPOSE = "the C library"
_LIBRARIES = ("lib/libtilewright.a", "lib/libtilewright.so")
# The C files hide what they must. Compiled functions cannot.
_EXPORTS = "{ local: tw_code_*; };"


def _version() -> str:
    try:
        return importlib.metadata.version("tilewright")
    except importlib.metadata.PackageNotFoundError:
        # It runs from a checkout.
        return "0"


def _libraries(machines: Machines, selection: Selection) -> list[bytes]:
    """The static and the shared one."""
    with Workshop(machines.target, _PURPOSE) as workshop:
        workshop.add(building.headers(machines.target))
        building.add_library(workshop, machines, selection)
        return [workshop.static(), workshop.shared("libtilewright.so", _EXPORTS)]


def _check_places(folder: Path, names: Sequence[str]) -> None:
    if not folder.parent.is_dir():
        raise InputError(f"{folder}: there is no folder {folder.parent}")
    for path in (folder / name for name in names):
        nearest = next(each for each in path.parents if os.path.lexists(each))
        if not nearest.is_dir():
            raise InputError(f"{nearest}: Not a directory")
        if not os.access(nearest, os.W_OK):
            raise InputError(f"{nearest}: Permission denied")
        if path.is_dir():
            raise InputError(f"{path}: Is a directory")


def _install(folder: Path, contents: Mapping[str, str | bytes]) -> None:
    """Nothing is moved into place until all is written. Other files in the folder stay."""
    is_new = not folder.exists()
    with tempfile.TemporaryDirectory(prefix=".tilewright-", dir=folder.parent if is_new else folder) as name:
        draft = Path(name, "draft")
        write_files(draft, contents)
        if is_new:
            draft.rename(folder)
            return
        for each in contents:
            (folder / each).parent.mkdir(parents=True, exist_ok=True)
        for each in contents:
            (draft / each).replace(folder / each)


def write(target: Target, selection: Selection, folder: Path) -> None:
    machines, version = Machines(target), _version()
    toolchain.program(_PURPOSE)
    for_build_systems = building.packaged(importlib.resources.files(__package__) / "lib", "lib/")
    shipped = building.public_headers(target)
    shipped |= {name: text.replace("@VERSION@", version) for name, text in for_build_systems}
    _check_places(folder, [*shipped, *_LIBRARIES])
    libraries = dict(zip(_LIBRARIES, _libraries(machines, selection), strict=True))
    _install(files.destination(folder), {**shipped, **libraries})
