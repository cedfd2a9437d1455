"""The seismic example: its operators, its flop counts, and its errors on plane waves."""

import subprocess
import sys
from math import log2

import numpy as np
import pytest
import scipy.io
from llvmlite import binding

import tilewright as tw
from checkouts import ROOT
from examples.seismic import basis, native, plane_wave, scheme
from examples.seismic.box import periodic_cube
from examples.seismic.operators import operators
from examples.seismic.solver import Solver

EDGE = ROOT.parent / "shared/data/edge"
slow = pytest.mark.slow

# By order and cells: the steps to t = 0.1, and the L2 error there, from a NumPy implementation.
REFERENCE = {
    2: {4: (12, 9.162e-01), 8: (24, 2.534e-01), 16: (47, 6.387e-02)},
    3: {4: (20, 2.863e-01), 8: (39, 4.158e-02), 16: (78, 5.510e-03)},
    4: {4: (28, 7.308e-02), 8: (55, 5.386e-03)},
    5: {4: (35, 1.551e-02), 8: (70, 5.555e-04)},
    6: {4: (43, 2.727e-03), 8: (85, 4.742e-05)},
}
RATES = {2: [1.85, 1.99], 3: [2.78, 2.92], 4: [3.76], 5: [4.80], 6: [5.85]}


def simulate(order, cells, phases=(0,), dtype="float64", shuffle=False, threads=1):
    mesh = periodic_cube(cells, shuffle=shuffle)
    solver = Solver(mesh, plane_wave.medium, order, len(phases), dtype=dtype, threads=threads)
    solver.state[...] = plane_wave.initial_state(mesh, order, np.array(phases))
    steps = solver.steps_for(0.1)
    for _ in range(steps):
        solver.step(0.1 / steps)
    return solver, plane_wave.error(mesh, order, solver.state[..., 0], 0.1, phases[0])


@pytest.mark.skipif(not EDGE.is_dir(), reason="EDGE's operators are not in ../shared/data")
@pytest.mark.parametrize("order", range(2, 8))
def test_operators_equal_those_of_edge(order):
    ours = operators(order)
    kinds = {
        "ma": [np.diag(basis.masses(order))],
        "stiffT": ours.stiff_t,
        "stiffV": ours.stiff_v,
        "fluxL": ours.flux_l,
        "fluxN": ours.flux_n,
        "fluxT": ours.flux_t,
    }
    assert sum(map(len, kinds.values())) == len(list(EDGE.glob(f"tet4_{order - 1}_*")))
    for kind, matrices in kinds.items():
        for index, matrix in enumerate(matrices):
            theirs = scipy.io.mmread(EDGE / f"tet4_{order - 1}_{kind}_{index}_csr.mtx").toarray()
            np.testing.assert_array_equal(matrix != 0, theirs != 0)
            np.testing.assert_allclose(matrix, theirs, rtol=0, atol=1e-13 * np.abs(theirs).max())


def test_flops_equal_the_published_table():
    assert [scheme.flops(order) for order in range(2, 7)] == [6642, 19944, 52002, 121032, 260370]
    assert [scheme.flops(order, dense=True) for order in range(2, 7)] == [8064, 30888, 98136, 267336, 643680]


def test_only_shuffled_vertices_reach_every_contact():
    assert set(periodic_cube(4).contacts.flat) == set(range(4))
    assert set(periodic_cube(4, shuffle=True).contacts.flat) == set(range(12))


@pytest.mark.parametrize("order", [2, *(pytest.param(order, marks=slow) for order in (3, 4, 5, 6))])
def test_errors_and_rates(order):
    errors = []
    for cells in (4, 8):
        solver, error = simulate(order, cells)
        assert (solver.steps_for(0.1), error) == pytest.approx(REFERENCE[order][cells], rel=4e-4)
        errors.append(error)
    assert log2(errors[0] / errors[1]) == pytest.approx(RATES[order][0], abs=0.006)
    assert simulate(order, 4, shuffle=True)[1] == pytest.approx(errors[0], rel=1e-4)


@slow
@pytest.mark.parametrize("order", [2, 3])
def test_the_finest_mesh(order):
    error = simulate(order, 16, threads=2)[1]
    assert error == pytest.approx(REFERENCE[order][16][1], rel=4e-4)
    assert log2(REFERENCE[order][8][1] / error) == pytest.approx(RATES[order][1], abs=0.006)


@pytest.mark.parametrize(
    ("order", "runs"), [(2, 16), *(pytest.param(order, 1, marks=slow) for order in (3, 4, 5, 6))]
)
def test_single_precision_is_enough(order, runs):
    error = simulate(order, 8, np.arange(runs) / runs, "float32", threads=2)[1]
    assert error == pytest.approx(REFERENCE[order][8][1], rel=2e-3)


@pytest.mark.parametrize(("order", "runs"), [(2, 5), pytest.param(4, 8, marks=slow)])
def test_each_fused_run_equals_the_same_run_alone(order, runs):
    phases = np.arange(runs) / runs
    fused = simulate(order, 3, phases, shuffle=True)[0].state
    for run, phase in enumerate(phases):
        alone = simulate(order, 3, [phase], shuffle=True)[0].state
        np.testing.assert_allclose(fused[..., run], alone[..., 0], rtol=0, atol=1e-12)
    assert np.abs(fused[..., 0] - fused[..., 1]).max() > 0.1


def test_threads_change_no_bit():
    threaded, alone = (simulate(2, 6, np.arange(16) / 16, "float32", threads=count)[0] for count in (5, 1))
    assert len(alone.mesh) > 3 * alone._chunk
    np.testing.assert_array_equal(threaded.state, alone.state)


def test_a_step_leaves_subnormal_numbers_to_the_caller():
    simulate(2, 3)
    assert np.float32(1e-30) * np.float32(1e-10) > 0


@slow
def test_an_element_update_is_one_function():
    module = binding.parse_assembly(tw.link(native.whole_module(2, 4, np.dtype("float32"))).llvm_ir)
    names = {function.name for function in module.functions if not function.name.startswith("llvm.")}
    assert names == {"local_pass", "neighbour_pass"}


@slow
def test_the_command_prints_errors_and_draws(tmp_path):
    image = pytest.importorskip("matplotlib.image")
    command = [sys.executable, "-m", "examples.seismic", "--orders", "2", "--output", tmp_path]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert printed.splitlines()[2].split()[:5] == ["2", "8", "24", "2.534e-01", "1.85"]
    for name in ("convergence.png", "wave_field.png"):
        assert image.imread(tmp_path / name).std() > 0.05


def test_the_slice_shows_the_wave():
    plots = pytest.importorskip("examples.seismic.plots")
    mesh = periodic_cube(4, shuffle=True)
    stress = plane_wave.initial_state(mesh, 6, np.zeros(1))[:, 3, :, 0]
    centres = (np.arange(10) + 0.5) / 10
    expected = -np.sin(2 * np.pi * (centres + centres[:, None] + 0.3)) / 3
    np.testing.assert_allclose(plots.sample_plane(mesh, 6, stress, 0.3, 10), expected, atol=5e-3)
