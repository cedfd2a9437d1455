"""The user's copy of ggml: its headers, and what tells it from other copies."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple, Self

from tilewright.support import files
from tilewright.support.errors import InputError

_HEADERS = ("include/ggml.h", "include/ggml-alloc.h", "include/ggml-backend.h", "src/ggml-backend-impl.h")
_MOST_BYTES = 4 << 20


def _version(folder: Path) -> str:
    """As ggml_version() gives it. Empty if the folder has only headers."""
    build = folder / "CMakeLists.txt"
    text = files.read_text(build, _MOST_BYTES) if build.exists() else ""
    parts = [re.search(rf"\(GGML_VERSION_{part} (\d+)\)", text, re.A) for part in ("MAJOR", "MINOR", "PATCH")]
    return ".".join(part[1] for part in parts if part)


def _commit(folder: Path) -> str:
    """ggml's build asks git in the same way."""
    try:
        found = subprocess.run(
            ["git", "rev-parse", "HEAD"], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
        ).stdout.strip()
    except OSError:
        found = b""
    return found.decode() if re.fullmatch(rb"[0-9a-f]+", found) else "unknown"


class Source(NamedTuple):
    folder: Path
    # By the names under which they are included.
    headers: dict[str, str]
    version: str
    commit: str

    @classmethod
    def read(cls, folder: Path) -> Self:
        """From ggml's own folder, or from llama.cpp's, which holds it."""
        if (folder / "ggml" / _HEADERS[0]).exists():
            folder /= "ggml"
        for name in _HEADERS:
            if not (folder / name).exists():
                raise InputError(f"{folder}: it has no {name}; --ggml-source takes the source of ggml")
        headers = {Path(name).name: files.read_text(folder / name, _MOST_BYTES) for name in _HEADERS}
        return cls(folder, headers, _version(folder), _commit(folder))
