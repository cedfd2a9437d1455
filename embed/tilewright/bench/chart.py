"""Draws the matmul suite's results against the machine's measured limits."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import figures
from .summary import MEMORY, OURS, PEAK, Result

_OUR_COLOUR = "#c8442c"


def _limit(result: Result) -> float:
    return min((result.speeds[name] for name in (PEAK, MEMORY) if name in result.speeds), default=np.nan)


def _draw_shapes(axes: Any, results: Sequence[Result]) -> None:
    places = np.arange(len(results))
    axes.barh(places, [each.speeds[OURS] for each in results], 0.6, color=_OUR_COLOUR, alpha=0.75, label=OURS)
    peers = dict.fromkeys(name for each in results for name in each.peers)
    for name, marker in zip(peers, "osD^vPX", strict=False):
        speeds = [each.speeds.get(name, np.nan) for each in results]
        axes.plot(speeds, places, marker, markersize=4.5, markeredgecolor="black", mew=0.4, label=name)
    limits = [_limit(each) for each in results]
    axes.plot(limits, places, "k|", markersize=16, markeredgewidth=2, label="compute or memory limit")
    axes.set_yticks(places, [str(each.case) for each in results])
    axes.invert_yaxis()
    axes.set_xlabel("GFLOP/s")


def _draw_ratios(axes: Any, results: Sequence[Result]) -> None:
    groups: dict[str, list[float]] = {}
    for each in results:
        if ratio := each.ratio():
            name = each.case.types if each.case.group == "types" else each.case.group
            groups.setdefault(name, []).append(ratio)
    for place, ratios in enumerate(groups.values()):
        axes.plot(ratios, place + np.linspace(-0.2, 0.2, len(ratios)), ".", color=_OUR_COLOUR)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(groups)), list(groups))
    axes.invert_yaxis()
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("each shape, against its fastest peer")


def draw(results: Sequence[Result], title: str, path: Path) -> None:
    """The first group's shapes in full, and every shape as a ratio."""
    with figures.drawing(path, title, 4.8) as figure:
        shapes, ratios = figure.subplots(1, 2, width_ratios=(3, 2))
        _draw_shapes(shapes, [each for each in results if each.case.group == results[0].case.group])
        _draw_ratios(ratios, results)
        figure.legend(loc="outside lower center", ncols=8, frameon=False)
