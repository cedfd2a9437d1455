"""The elastic wave equations, dq/dt + A(x) dq/dx + A(y) dq/dy + A(z) dq/dz = 0, and their upwind flux."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .basis import Array
from .mesh import Indices, Mesh

QUANTITIES = ("sxx", "syy", "szz", "sxy", "syz", "sxz", "u", "v", "w")
STRESSES, VELOCITIES = slice(0, 6), slice(6, 9)
# Each picks from the quantities: the stress tensor [axis, axis, quantity], and the velocity [axis, quantity].
_STRESS, _VELOCITY = np.eye(9)[[[0, 3, 5], [3, 1, 4], [5, 4, 2]]], np.eye(9)[VELOCITIES]
_TRACE = np.trace(_STRESS)


class Material(NamedTuple):
    """Arrays of one shape, such as [element]."""

    density: Array
    p_speed: Array
    s_speed: Array

    def of(self, elements: Indices) -> "Material":
        return Material(*(values[elements] for values in self))

    def _factors(self) -> list[Array]:
        return [np.asarray(values)[..., None, None] for values in self]

    def jacobian(self, direction: Array) -> Array:
        """A(n) for directions [..., axis], as [..., 9, 9]."""
        density, p_speed, s_speed = self._factors()
        mu, lam = density * s_speed**2, density * (p_speed**2 - 2 * s_speed**2)
        acceleration = _VELOCITY.T @ _traction(direction)
        expansion = _TRACE[:, None] * (direction @ _VELOCITY)[..., None, :]
        # Twice the strain rate: a shear strain has two terms, and a normal strain has one, doubled.
        strain = (1 + _TRACE[:, None]) * acceleration.swapaxes(-1, -2)
        return np.asarray(-(lam * expansion + mu * strain + acceleration / density))

    def impedance(self, normal: Array) -> Array:
        """The traction that a unit of velocity carries across a face, as [..., 3, 3]."""
        density, p_speed, s_speed = self._factors()
        along = normal[..., None] * normal[..., None, :]
        return np.asarray(density * (p_speed * along + s_speed * (np.eye(3) - along)))


Medium = Callable[[Array], Material]  # from points [point, axis]


def _traction(normal: Array) -> Array:
    """From the quantities to the force on a face, as [..., 3, 9]."""
    return np.tensordot(normal, _STRESS, 1)


def star_matrices(mesh: Mesh, material: Material) -> Array:
    """The Jacobians along each element's reference axes, as [element, axis, 9, 9]."""
    return material.of(np.arange(len(mesh))[:, None]).jacobian(mesh.inverse_jacobians)


def flux_solvers(mesh: Mesh, material: Material) -> tuple[Array, Array]:
    """The upwind flux's shares of an element's own values and its neighbour's, [element, face, 9, 9].

    Both sides of a face take the velocity and the traction that the waves leaving it set up there. Beyond
    the top of the mesh is a vacuum, so that it is a free surface; z points down. Beyond the rest of the
    boundary is the same material at rest, which absorbs.
    """
    areas = np.linalg.norm(mesh.face_vectors, axis=2)
    normals = mesh.face_vectors / areas[..., None]
    inside = material.of(np.arange(len(mesh))[:, None])
    ours, theirs = inside.impedance(normals), material.of(mesh.neighbours).impedance(normals)
    theirs[mesh.on_boundary & (normals[..., 2] < -0.5)] = 0
    traction, jacobian = _traction(normals), inside.jacobian(normals)
    scale = (-2 * areas / mesh.determinants[:, None])[..., None, None]

    def flux(face_velocity: Array, face_traction: Array) -> Array:
        stresses = jacobian[..., STRESSES, VELOCITIES] @ face_velocity
        return scale * np.concatenate([stresses, -face_traction / inside.density[..., None, None]], axis=2)

    from_us = np.linalg.solve(ours + theirs, ours @ _VELOCITY - traction)
    from_them = np.linalg.solve(ours + theirs, theirs @ _VELOCITY + traction)
    from_them[mesh.on_boundary] = 0
    return flux(from_us, traction + ours @ (from_us - _VELOCITY)), flux(from_them, ours @ from_them)


STAR_PATTERN = Material(*np.array([1.0, 2, 1])).jacobian(np.ones(3)) != 0
