"""Copies of the source tree that tests can edit and build."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ["SConstruct", "pyproject.toml", "README.md", "LICENSE", ".gitignore"]
SOURCES += ["arch", "embed", "templates", "tools", "ukernels"]
# Enough to show any property of the build, and quick.
SMALL = ("arch=x86_64", "types=f32f32f32", "isas=avx2")


def shared_cache() -> Path:
    """One build cache for all the workers of a run. It goes away with the run's cache of compiled code."""
    return Path(os.environ.get("TILEWRIGHT_CACHE_DIR") or tempfile.mkdtemp()) / "builds"


def environment(**changes: str) -> dict[str, str]:
    """That of a user who has set nothing up, with this Python's commands on the PATH."""
    unset = ("SCONSFLAGS", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "TILEWRIGHT_LIBRARY", "TILEWRIGHT_CPU")
    kept = {name: value for name, value in os.environ.items() if name not in unset}
    return kept | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | changes


class Checkout:
    def __init__(self, folder: Path, original: "Checkout | None" = None):
        """Of the sources alone, or of another checkout with all that it has built."""
        self.folder = folder
        if original:
            shutil.copytree(original.folder, folder)
            return
        folder.mkdir()
        for name in SOURCES:
            if (ROOT / name).is_dir():
                # With Python's bytecode, which each copy would otherwise compile again.
                shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("data"))
            else:
                shutil.copy(ROOT / name, folder)

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def environment(self, **changes: str) -> dict[str, str]:
        flags = shlex.quote(f"cache={shared_cache()}")
        return environment(**{"SCONSFLAGS": flags, "PYTHONPATH": str(self / "embed"), **changes})

    def python(self, *words: object, fails: bool = False, **changes: str) -> str:
        """What a command prints, or with `fails` its complaint."""
        finished = subprocess.run(
            [sys.executable, *map(str, words)],
            cwd=self.folder,
            env=self.environment(**changes),
            capture_output=True,
            text=True,
        )
        assert (finished.returncode > 0) if fails else (finished.returncode == 0), (
            finished.stdout + finished.stderr
        )
        assert "Traceback" not in finished.stderr and 'File "' not in finished.stderr, finished.stderr
        return finished.stdout + finished.stderr if fails else finished.stdout

    def scons(self, *words: object, **changes: str) -> dict[str, set[str]]:
        """A small build. Returns the names of the steps that ran, by what they did."""
        steps: dict[str, set[str]] = {}
        for line in self.python("-m", "SCons", "-Q", *SMALL, *words, **changes).splitlines():
            verb, _, label = line.partition(" ")
            if label.strip().startswith("//"):
                steps.setdefault(verb, set()).add(label.rpartition(":")[2])
        return steps

    def refusal(self, *words: object) -> str:
        return self.python("-m", "SCons", "-Q", *SMALL, *words, fails=True)

    def write(self, name: str, text: str) -> None:
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        (self / name).write_text(text)

    def append(self, name: str, text: str) -> None:
        self.write(name, (self / name).read_text() + text)

    def replace(self, name: str, old: str, new: str) -> None:
        text = (self / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new, 1))

    def files(self, name: str) -> dict[Path, bytes]:
        paths = (path for path in (self / name).rglob("*") if path.is_file())
        return {path.relative_to(self / name): path.read_bytes() for path in paths}
