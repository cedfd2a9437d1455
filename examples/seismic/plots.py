"""The convergence plot, a slice of the wave field, and seismograms."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from . import basis
from .basis import Array
from .elastic import QUANTITIES
from .mesh import Mesh
from .seismogram import COMPONENTS

_PIXELS = 240


def convergence(errors: Mapping[int, Mapping[int, float]]) -> Figure:
    """`errors` is by order, then by cells along an axis."""
    figure = Figure(figsize=(6, 4.5), layout="constrained")
    axes = figure.subplots()
    for order, by_cells in errors.items():
        cells, values = np.array(sorted(by_cells.items())).T
        (line,) = axes.loglog(cells, values, "o-", label=f"order {order}")
        axes.loglog(cells, values[-1] * (cells[-1] / cells) ** order, ":", color=line.get_color())
        axes.set_xticks(cells, [f"{count:.0f}" for count in cells])
    axes.set_xticks([], minor=True)
    axes.set(xlabel="cells along an axis", ylabel="L2 error", title="Convergence (dotted: the ideal rate)")
    axes.legend()
    return figure


def sample_plane(mesh: Mesh, order: int, field: Array, height: float, pixels: int) -> Array:
    """A field [element, mode] at the pixel centres [y, x] of the unit square at z = `height`."""
    centres = (np.arange(pixels) + 0.5) / pixels
    points = np.stack(np.broadcast_arrays(centres, centres[:, None], height), axis=-1).reshape(-1, 3)
    image = np.full(len(points), np.nan)
    heights = mesh.vertices[..., 2]
    for element in np.flatnonzero((heights.min(axis=1) <= height) & (height <= heights.max(axis=1))):
        reference, inside = mesh.reference(points, int(element))
        image[inside] = basis.evaluate(order, reference[inside]) @ field[element]
    return np.asarray(np.fmax.reduce(mesh.ranks.gather(image))).reshape(pixels, pixels)


def wave_field(mesh: Mesh, order: int, state: Array, time: float, height: float = 0.45) -> Figure:
    """A stress and a velocity of one run's state [element, quantity, mode]."""
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    figure.suptitle(f"Order {order}, {mesh.total_elements} elements, t = {time:.3g}, z = {height}")
    for axes, quantity in zip(figure.subplots(1, 2), ("sxx", "u"), strict=True):
        image = sample_plane(mesh, order, state[:, QUANTITIES.index(quantity)], height, _PIXELS)
        peak = np.abs(image).max()
        shown = axes.imshow(image, origin="lower", extent=(0, 1, 0, 1), cmap="RdBu_r", vmin=-peak, vmax=peak)
        axes.set(xlabel="x", ylabel="y", title=quantity)
        figure.colorbar(shown)
    return figure


def seismograms(times: Array, traces: Array, reference: Array | None, title: str) -> Figure:
    """The first of traces [time, component, run] beside a reference [time, component], and the others."""
    figure = Figure(figsize=(11, 6), layout="constrained")
    figure.suptitle(title)
    rows = figure.subplots(len(COMPONENTS), 2, sharex=True, sharey="row")
    for index, (first, others) in enumerate(rows):
        if reference is not None:
            first.plot(times, reference[:, index], color="0.75", linewidth=4, label="reference")
        first.plot(times, traces[:, index, 0], color="C3", linewidth=1.2, label="computed")
        first.set(ylabel=f"{COMPONENTS[index]}, m/s")
        others.plot(times, traces[:, index], linewidth=0.8)
    rows[0, 0].legend()
    rows[0, 0].set(title="The benchmark's source")
    rows[0, 1].set(title="Every fused run")
    for axes in rows[-1]:
        axes.set(xlabel="time, s", xlim=(0, times[-1]))
    return figure
