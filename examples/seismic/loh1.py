"""LOH.1: an earthquake under a soft layer, and the ground's velocity 10 km away.

Lengths are in km and densities in g/cm³, so that stresses (GPa) and velocities (km/s) are of like size.
z points down.
"""

from math import ceil, cos, pi, sin

import numpy as np

from .basis import Array
from .box import box, growing
from .elastic import Material
from .mesh import Mesh
from .points import Source
from .ranks import ALONE, Ranks

RECEIVER = (6, 8, 0)
# From the velocity in km/s to the radial, transverse and vertical ones in m/s.
TO_COMPONENTS = 1000 * np.array([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]])
_LAYER, _HALF_SPACE = (2.6, 4, 2), (2.7, 6, 3.464)
_LAYER_DEPTH, _SOURCE_DEPTH = 1, 2
_MOMENT = 1  # GPa km³, which is 1e18 N m
# Away from the source and the receiver the cells grow, until what the boundary reflects is weak and late.
_GROWTH, _REACH = 1.3, 16
_SPACINGS = (0.05, 4)


def medium(points: Array) -> Material:
    return Material(*np.where(points[:, 2:] < _LAYER_DEPTH, _LAYER, _HALF_SPACE).T)


def sources(runs: int, deviation: float) -> list[Source]:
    """The benchmark's vertical fault, and then ones that lie ever deeper and strike further round."""
    found = []
    for share in np.arange(runs) / runs:
        xx, xy = -_MOMENT * sin(pi * share), _MOMENT * cos(pi * share)
        found.append(Source((0, 0, _SOURCE_DEPTH * (1 + share)), (xx, -xx, 0, xy, 0, 0), deviation))
    return found


def mesh(spacing: float, ranks: Ranks = ALONE) -> Mesh:
    """Cells are `spacing` wide from the source to the receiver, and half as deep in the layer.

    The planes miss the source by amounts that put it at the centre of a tetrahedron.
    """
    if not _SPACINGS[0] <= spacing <= _SPACINGS[1]:
        raise ValueError(f"the spacing must be from {_SPACINGS[0]} to {_SPACINGS[1]} km, not {spacing:g}")
    outwards = growing(spacing, _GROWTH, _REACH)

    def across(stop: float, miss: float) -> Array:
        even = spacing * (np.arange(-1, ceil(stop / spacing + miss) + 1) - miss)
        return np.concatenate([even[0] - outwards[::-1], even, even[-1] + outwards])

    layer = np.linspace(0, _LAYER_DEPTH, ceil(2 * _LAYER_DEPTH / spacing) + 1)
    cells_to_source = round((_SOURCE_DEPTH - _LAYER_DEPTH) / spacing - 0.25) + 0.25
    height = (_SOURCE_DEPTH - _LAYER_DEPTH) / cells_to_source
    below = _LAYER_DEPTH + height * np.arange(1, ceil(cells_to_source) + 1)
    down = np.concatenate([layer, below, below[-1] + outwards])
    return box([across(RECEIVER[0], 0.75), across(RECEIVER[1], 0.5), down], ranks=ranks)
