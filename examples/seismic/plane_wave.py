"""An exact solution in the periodic cube: a P wave along (1, 1, 1), and an S wave against it."""

from math import pi, sqrt

import numpy as np

from . import basis
from .basis import Array
from .elastic import Material
from .mesh import Mesh

_P_SPEED, _S_SPEED = 2.0, 1.0
_P_WAVE = np.array([-4, -4, -4, -1, -1, -1, sqrt(3), sqrt(3), sqrt(3)]) / 3
_S_WAVE = np.array([2, -2, 0, 0, -1, 1, sqrt(3), -sqrt(3), 0]) / sqrt(6)
_WAVE_NUMBER = 2 * pi * sqrt(3)


def medium(points: Array) -> Material:
    return Material(*np.outer([1, _P_SPEED, _S_SPEED], np.ones(len(points))))


def _field(mesh: Mesh, points: Array) -> np.ndarray:
    """Each quantity is the imaginary part of this [element, point] times its amplitude."""
    return np.exp(2j * pi * mesh.physical(points).sum(axis=2))


def _amplitudes(time: float, phases: Array) -> np.ndarray:
    """Complex amplitudes [quantity, run]."""
    p_wave = _P_WAVE * np.exp(-1j * _P_SPEED * _WAVE_NUMBER * time)
    s_wave = _S_WAVE * np.exp(1j * _S_SPEED * _WAVE_NUMBER * time)
    return np.outer(p_wave + s_wave, np.exp(2j * pi * phases))


def initial_state(mesh: Mesh, order: int, phases: Array) -> Array:
    """The waves' modes [element, quantity, mode, run], each run shifted by its share of a wavelength."""
    points, weights = basis.quadrature(order + 2)
    # A product for each element: one for all would round by the size of the rank's share.
    modal = (_field(mesh, points) * weights)[:, None] @ basis.evaluate(order, points) / basis.masses(order)
    modal, amplitudes = modal[..., None], _amplitudes(0, phases)[:, None]
    return np.asarray(modal.real * amplitudes.imag + modal.imag * amplitudes.real)


def error(mesh: Mesh, order: int, state: Array, time: float, phase: float = 0) -> float:
    """The L2 distance from one run's state [element, quantity, mode] to the exact waves."""
    points, weights = basis.quadrature(order + 2)
    field, at_points = _field(mesh, points), basis.evaluate(order, points).T
    total = 0.0
    for quantity, amplitude in enumerate(_amplitudes(time, np.array([phase]))[:, 0]):
        difference = state[:, quantity] @ at_points - (amplitude * field).imag
        total += mesh.determinants @ difference**2 @ weights
    return sqrt(sum(mesh.ranks.gather(total)))
