"""Meshes of boxes, with six tetrahedra to a cell. Each rank makes only its own slab."""

from collections.abc import Sequence
from itertools import permutations
from math import prod

import numpy as np

from .basis import Array
from .mesh import CORNERS, Halo, Indices, Mesh, connect
from .ranks import ALONE, Ranks

# A tetrahedron steps from its cell's lowest corner along each axis in turn.
_PATHS = np.array([CORNERS[[0, *order]].cumsum(axis=0) for order in permutations((1, 2, 3))], int)
_SHUFFLES = np.random.default_rng(0).permuted(np.tile(np.arange(4), (997, 1)), axis=1)


def growing(spacing: float, growth: float, reach: float) -> Array:
    """The far ends of cells that follow one of width `spacing`, each `growth` times as wide as the last."""
    ends = [spacing * growth]
    while ends[-1] < reach:
        ends.append(ends[-1] + spacing * growth ** (len(ends) + 1))
    return np.array(ends)


def periodic_cube(cells: int, *, shuffle: bool = False, ranks: Ranks = ALONE) -> Mesh:
    if cells < 3:
        raise ValueError("a periodic cube needs at least 3 cells along each axis")
    return box([np.arange(cells + 1) / cells] * 3, periodic=True, shuffle=shuffle, ranks=ranks)


def box(
    planes: Sequence[Array], *, periodic: bool = False, shuffle: bool = False, ranks: Ranks = ALONE
) -> Mesh:
    """This rank's share of the cells between `planes` along each axis.

    Shuffled vertices give every kind of contact.
    """
    shape = tuple(len(along) - 1 for along in planes)
    if ranks.size > prod(shape):
        raise ValueError(f"{ranks.size} ranks are too many for {prod(shape)} cells")
    first_cells = np.arange(ranks.size + 1) * prod(shape) // ranks.size
    cells = _with_neighbours(np.arange(*first_cells[ranks.rank : ranks.rank + 2]), shape, periodic)
    numbers = (6 * cells[:, None] + np.arange(6)).ravel()
    owners = np.searchsorted(first_cells, numbers // 6, side="right") - 1

    grid = np.stack(np.unravel_index(numbers // 6, shape))[..., None] + _PATHS[numbers % 6].transpose(2, 0, 1)
    if shuffle:
        grid = np.take_along_axis(grid, _SHUFFLES[None, numbers % len(_SHUFFLES)], axis=2)
    inverted = np.linalg.det((grid[..., 1:] - grid[..., :1]).swapaxes(0, 1)) < 0
    grid[:, inverted] = grid[:, inverted][..., [0, 1, 3, 2]]
    corners = np.ravel_multi_index(tuple(grid), np.add(shape, not periodic), mode="wrap")
    vertices = np.stack([along[index] for along, index in zip(planes, grid, strict=True)], axis=2)
    return _share(vertices, corners, numbers, owners, ranks)


def _with_neighbours(cells: Indices, shape: tuple[int, ...], periodic: bool) -> Indices:
    places = np.stack(np.unravel_index(cells, shape))
    steps = np.hstack([np.zeros((3, 1), int), np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    near = tuple(places[..., None] + steps[:, None])
    return np.unique(np.ravel_multi_index(near, shape, mode="wrap" if periodic else "clip"))


def _share(vertices: Array, corners: Indices, numbers: Indices, owners: Indices, ranks: Ranks) -> Mesh:
    """Keeps this rank's elements, of some that surround them, in the order that `Mesh` gives.

    Both ends of a halo list its elements by rising number, so they need not tell each other.
    """
    neighbours, contacts = connect(corners)
    is_ours = owners == ranks.rank
    is_border = (is_ours[neighbours] != is_ours[:, None]).any(axis=1)
    border, inner, ghosts = map(
        np.flatnonzero, (is_ours & is_border, is_ours & ~is_border, ~is_ours & is_border)
    )
    ours, held = np.concatenate([border, inner]), np.concatenate([border, inner, ghosts])
    places = np.empty(len(numbers), np.intp)
    places[held] = np.arange(len(held))
    halos = []
    for other in np.unique(owners[ghosts]):
        first, last = places[ghosts[owners[ghosts] == other]][[0, -1]]
        sent = np.flatnonzero((owners[neighbours[border]] == other).any(axis=1))
        halos.append(Halo(int(other), sent, slice(first, last + 1)))
    return Mesh(
        vertices=vertices[ours],
        neighbours=places[neighbours[ours]],
        contacts=contacts[ours],
        numbers=numbers[ours],
        centres=vertices[held].mean(axis=1),
        total_elements=sum(ranks.gather(len(ours))),
        first_inner=len(border),
        halos=halos,
        ranks=ranks,
    )
