"""What the two cases' commands share."""

import argparse
import io
import sys
from collections.abc import Callable, Mapping
from math import inf
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tilewright.support import files

from .ranks import Ranks


def positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < inf:
            raise argparse.ArgumentTypeError(f"must be positive and finite, not {text}")
        return value

    return number


def progress_bar(ranks: Ranks, description: str) -> "tqdm[Any]":
    """Under `mpiexec` or in a log there is no terminal, so it waits, and is then drawn now and then."""
    pause = 0 if sys.stderr.isatty() else 5
    return tqdm(
        desc=description,
        unit="step",
        leave=False,
        disable=ranks.rank > 0,
        delay=pause,
        mininterval=pause or 0.1,
    )


def save(figures: Mapping[str, Any], folder: Path) -> None:
    for name, figure in figures.items():
        picture = io.BytesIO()
        figure.savefig(picture, format="png", dpi=120)
        files.write_whole(folder / name, picture.getvalue())
        print(f"wrote {folder / name}")
