"""A rank's share of a tetrahedral mesh: its geometry, and which face meets which."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .basis import Array
from .ranks import Ranks

Indices = NDArray[np.intp]
CORNERS = np.vstack([np.zeros(3), np.eye(3)])  # of the reference tetrahedron
FACES = np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])  # anticlockwise, seen from outside


class Halo(NamedTuple):
    """Our elements that touch another rank's, and the place of our copies of theirs."""

    rank: int
    sent: Indices
    ghosts: slice


@dataclass(frozen=True)
class Mesh:
    """Elements are indexed in three runs: ours that touch another rank's, our inner ones, and ghosts.

    A ghost is another rank's element that touches ours.
    """

    vertices: Array  # [our element, vertex, axis], ordered so that volumes are positive
    neighbours: Indices  # [our element, face]; at the mesh's boundary, the element itself
    contacts: Indices  # [our element, face]: 4 * orientation + the neighbour's number for the face
    numbers: Indices  # [our element]: its index in the whole mesh
    centres: Array  # [our element or ghost, axis]
    total_elements: int  # of all ranks
    first_inner: int
    halos: list[Halo]
    ranks: Ranks

    def __len__(self) -> int:
        return len(self.vertices)

    @property
    def jacobians(self) -> Array:
        return (self.vertices[:, 1:] - self.vertices[:, :1]).swapaxes(1, 2)

    @cached_property
    def inverse_jacobians(self) -> Array:
        return np.linalg.inv(self.jacobians).astype(np.float64)

    @cached_property
    def determinants(self) -> Array:
        return np.asarray(np.linalg.det(self.jacobians))

    @property
    def face_vectors(self) -> Array:
        """Outward normals [element, face, axis], each as long as its face's area."""
        a, b, c = np.moveaxis(self.vertices[:, FACES], 2, 0)
        return np.cross(b - a, c - a) / 2

    @property
    def on_boundary(self) -> NDArray[np.bool_]:
        """By element and face."""
        return np.asarray(self.neighbours == np.arange(len(self))[:, None])

    @property
    def insphere_diameters(self) -> Array:
        return np.asarray(self.determinants / np.linalg.norm(self.face_vectors, axis=2).sum(axis=1))

    def physical(self, points: Array) -> Array:
        """Where reference points lie in each element, as [element, point, axis]."""
        return self.vertices[:, :1] + points @ self.jacobians.swapaxes(1, 2)

    def reference(self, points: Array, elements: int | slice) -> tuple[Array, NDArray[np.bool_]]:
        """Points in one element's coordinates, or one point in many elements', and which are inside."""
        offsets = points - self.vertices[elements, 0]
        found = (self.inverse_jacobians[elements] * offsets[:, None]).sum(axis=2)
        return found, (found > -1e-9).all(axis=1) & (found.sum(axis=1) < 1 + 1e-9)


def connect(corners: Indices) -> tuple[Indices, Indices]:
    """Neighbours and contacts, from the vertices' numbers [element, vertex]. A lone face meets itself."""
    faces = corners[:, FACES].reshape(-1, 3)
    keys = np.sort(faces, axis=1)
    order = np.lexsort(keys.T)
    pairs = np.flatnonzero((keys[order[1:]] == keys[order[:-1]]).all(axis=1))
    twin = np.arange(len(faces))
    twin[order[pairs]], twin[order[pairs + 1]] = order[pairs + 1], order[pairs]
    orientation = np.argmax(faces[twin] == faces[:, :1], axis=1)
    return (twin // 4).reshape(-1, 4), (4 * orientation + twin % 4).reshape(-1, 4)
