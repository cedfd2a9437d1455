"""Runs clang and LLD, which come with the `toolchain` extra."""

import importlib.util
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilewright.support.errors import InputError


class NotInstalled(InputError):
    """The work needs the `toolchain` extra."""


def program(purpose: str) -> Path:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise NotInstalled(f"{purpose} needs clang and LLD; in the checkout, run pip install '.[toolchain]'")
    return Path(package.origin).with_name("zig")


def failure(purpose: str, messages: str) -> InputError:
    complaint = next((line for line in messages.splitlines() if "error" in line), messages)
    return InputError(f"{purpose} failed: {complaint.strip()[:300]}")


def run(tool: str, arguments: Sequence[str], inputs: Mapping[str, bytes], purpose: str) -> bytes:
    """The file that `tool`, `clang` or `ld.lld`, makes in a folder that holds `inputs`."""
    command = [str(program(purpose)), tool, *arguments, "-o", "output"]
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        for name, content in inputs.items():
            Path(folder, name).write_bytes(content)
        child = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        # A process that ignores SIGCHLD is told 0, whatever happened.
        if child.returncode or not Path(folder, "output").exists():
            raise failure(purpose, child.stderr)
        return Path(folder, "output").read_bytes()
