"""Compiled code on disk. Whatever goes wrong here is a miss, never an error."""

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

import platformdirs

from tilewright.support.files import read_at_most, replace_whole

SIZE_LIMIT = 256 << 20
_SUFFIX = ".code"
_DIGEST_SIZE = 32


def cache_folder() -> Path:
    """For a user with no home it is a temporary folder, and an OSError if there can be none."""
    if named := os.environ.get("TILEWRIGHT_CACHE_DIR"):
        return Path(named)
    # With no home, platformdirs raises or leaves the "~" in, depending on its version.
    with contextlib.suppress(RuntimeError):
        if (usual := Path(platformdirs.user_cache_dir("tilewright"))).is_absolute():
            return usual
    return _private_folder_in(Path(tempfile.gettempdir()))


def is_private(status: os.stat_result) -> bool:
    """Whether only this user can have written it. Code is never loaded from anywhere else."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _is_private_folder(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        status = path.lstat()
        return stat.S_ISDIR(status.st_mode) and is_private(status)
    return False


def _private_folder_in(shared: Path) -> Path:
    """This user's own folder inside one that others can write to. It is made if need be."""
    usual = shared / f"tilewright-{os.geteuid()}"
    with contextlib.suppress(FileExistsError):
        usual.mkdir(mode=0o700)
    if _is_private_folder(usual):
        return usual
    # Someone else has taken the name, but nobody can take a random one first.
    if earlier := next(filter(_is_private_folder, sorted(shared.glob(f"{usual.name}-*"))), None):
        return earlier
    made = Path(tempfile.mkdtemp(prefix=f"{usual.name}-", dir=shared))
    if not _is_private_folder(made):
        made.rmdir()
        raise PermissionError(f"{shared}: its file system cannot keep a folder private")
    return made


def _code_folder() -> Path:
    folder = cache_folder()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder if is_private(folder.stat()) else _private_folder_in(folder)


def _read_private(path: Path) -> bytes:
    """Nothing, unless the file and its folder are private. Both are checked once open, so a swap is seen."""
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not is_private(os.fstat(folder)):
            return b""
        with open(path.name, "rb", opener=lambda name, flags: os.open(name, flags, dir_fd=folder)) as file:
            return read_at_most(file, SIZE_LIMIT) if is_private(os.fstat(file.fileno())) else b""
    finally:
        os.close(folder)


def _sealed(key: str, code: bytes) -> bytes:
    # With the key in it, an entry under another's name fails like a damaged one.
    return hashlib.sha256(key.encode() + code).digest() + code


def load(key: str) -> bytes | None:
    code = None
    with contextlib.suppress(OSError):
        path = _code_folder() / (key + _SUFFIX)
        entry = _read_private(path)
        if entry == _sealed(key, entry[_DIGEST_SIZE:]):
            code = entry[_DIGEST_SIZE:]
            os.utime(path)
    return code


def _evict(folder: Path) -> None:
    """Drop the entries that were used longest ago, down to the limit."""
    entries = [(path.stat(), path) for path in folder.glob("*" + _SUFFIX)]
    excess = sum(status.st_size for status, _ in entries) - SIZE_LIMIT
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime):
        if excess <= 0:
            return
        path.unlink(missing_ok=True)
        excess -= status.st_size


def store(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        folder = _code_folder()
        replace_whole(folder / (key + _SUFFIX), _sealed(key, code), mode=0o600)
        _evict(folder)
