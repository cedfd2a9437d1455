"""Seismograms as text files, and their distance from a reference."""

import io
from collections.abc import Callable
from math import isfinite
from pathlib import Path

import numpy as np

from tilewright.support import files

from .basis import Array
from .points import moment_rate

COMPONENTS = ("radial", "transverse", "vertical")
_COLUMNS = ["time", *COMPONENTS]
_HEADER = " ".join(_COLUMNS)
_LARGEST_FILE = 8 << 20
# From the published columns (up, radial, transverse) to ours, in m/s.
_FROM_PUBLISHED = 1e5 * np.array([[0, 0, -1], [1, 0, 0], [0, 1, 0]])


def write(path: Path, times: Array, trace: Array) -> None:
    """`trace` is [time, component]. Every digit is kept, so that equal files mean equal bits."""
    text = io.StringIO()
    np.savetxt(text, np.column_stack([times, trace]), fmt="% .16e", header=_HEADER)
    files.write_whole(path, text.getvalue())


def _read(path: Path) -> tuple[Array, bool]:
    """The rows, and whether our header stands above them."""
    rows: list[list[float]] = []
    has_header = False
    for number, line in enumerate(files.read_text(path, _LARGEST_FILE).lower().splitlines(), 1):
        if line.replace("#", " ").split() == _COLUMNS:
            has_header = True
        elif words := line.partition("#")[0].split():
            try:
                row = [float(word) for word in words]
            except ValueError:
                row = []
            if len(row) != len(_COLUMNS) or not all(map(isfinite, row)):
                raise ValueError(f"{path}:{number}: expected a time and three velocities, apart by spaces")
            if rows and row[0] <= rows[-1][0]:
                raise ValueError(f"{path}:{number}: the time {words[0]} is not later than the one before")
            rows.append(row)
    if len(rows) < 2:
        raise ValueError(f"{path}: a seismogram needs two rows or more")
    return np.array(rows), has_header


def read_reference(path: Path, duration: float, deviation: float) -> Callable[[Array], Array]:
    """From times to a trace [time, component]. The file is one that `write` made, or LOH.1's solution.

    That one is published as the response to an impulse, so it is convolved with the moment rate.
    """
    rows, is_ours = _read(path)
    given, values = rows[:, 0], rows[:, 1:]
    if given[0] > 0 or given[-1] < duration:
        raise ValueError(f"{path}: covers {given[0]:g} to {given[-1]:g} s, and the run 0 to {duration:g} s")
    if not values.any(axis=0).all():
        raise ValueError(f"{path}: a column holds only zeros, so no misfit is relative to it")
    if not is_ours and not rows[0].any():
        raise ValueError(f"{path}: starts at rest, as ours do; if it is one, put '# {_HEADER}' above it")
    if is_ours:
        return lambda times: np.column_stack([np.interp(times, given, column) for column in values.T])
    rate, impulses = moment_rate(deviation), np.gradient(given)[:, None] * values @ _FROM_PUBLISHED
    return lambda times: np.array([rate.pdf(time - given) @ impulses for time in times])


def misfits(trace: Array, reference: Array) -> dict[str, float]:
    """Each component's relative distance, in the L2 norm."""
    distances = np.linalg.norm(trace - reference, axis=0) / np.linalg.norm(reference, axis=0)
    return dict(zip(COMPONENTS, distances.tolist(), strict=True))
