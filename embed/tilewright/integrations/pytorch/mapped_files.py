"""On Linux, a private mapping of a file shows what is later written to that file."""

import os
from dataclasses import dataclass
from pathlib import Path


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


@dataclass(frozen=True)
class FileMark:
    """True for as long as the file has not been written to."""

    path: Path
    stamp: tuple[int, int] | None

    def __bool__(self) -> bool:
        return _stamp(self.path) == self.stamp


def mark_at(address: int) -> FileMark | None:
    """None unless the address is in a private mapping of a file."""
    try:
        with Path("/proc/self/maps").open("rb") as lines:
            for line in lines:
                span, permissions, _, _, inode, *name = line.rstrip(b"\n").split(maxsplit=5)
                if address < int(span.partition(b"-")[2], 16):
                    if not permissions.endswith(b"p") or inode == b"0":
                        return None
                    path = Path(os.fsdecode(name[0]))
                    return FileMark(path, _stamp(path))
    except OSError:
        pass
    return None
