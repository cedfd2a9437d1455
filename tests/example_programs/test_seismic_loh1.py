"""The seismic example's earthquake: boundaries, sources and receivers, seismograms, and several ranks."""

import os
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from checkouts import ROOT
from examples.seismic import elastic, loh1, points, seismogram
from examples.seismic.box import box, periodic_cube
from examples.seismic.ranks import Ranks
from examples.seismic.solver import Solver

PUBLISHED = ROOT.parent / "shared/data/loh1/LOH.1_prose3"
needs_solution = pytest.mark.skipif(not PUBLISHED.is_file(), reason="LOH.1 is not in ../shared/data")
MPIEXEC = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
SMALL = ["--case", "loh1", "--order", "2", "--spacing", "4", "--time", "4", "--runs", "16"]
slow = pytest.mark.slow


def faces(material_at):
    """An uneven mesh, its materials and normals, and its two flux solvers for a unit of area."""
    planes = np.random.default_rng(0).uniform(0.5, 2, (3, 3)).cumsum(axis=1)
    mesh = box(planes, shuffle=True)
    material = material_at(mesh.centres)
    areas = np.linalg.norm(mesh.face_vectors, axis=2, keepdims=True)
    scale = -2 * areas[..., None] / mesh.determinants[:, None, None, None]
    own, neighbour = (solver / scale for solver in elastic.flux_solvers(mesh, material))
    return mesh, material, mesh.face_vectors / areas, own, neighbour


def random_rock(centres):
    limits = np.array([[1, 3, 1], [3, 6, 2]])
    return elastic.Material(*np.random.default_rng(1).uniform(*limits, (len(centres), 3)).T)


def part(matrix, sign):
    """Of a Jacobian: the waves that travel along the normal, or against it."""
    speeds, waves = np.linalg.eig(matrix)
    return (waves * np.where(sign * speeds.real > 0, speeds, 0) @ np.linalg.inv(waves)).real


def test_in_one_material_the_flux_is_upwind_and_the_sides_absorb():
    mesh, material, normals, own, neighbour = faces(
        lambda centres: random_rock(centres).of([0] * len(centres))
    )
    for face in np.ndindex(len(mesh), 4):
        if not (mesh.on_boundary[face] and normals[face][2] < -0.5):
            jacobian = material.of(0).jacobian(normals[face])
            np.testing.assert_allclose(own[face], part(jacobian, 1), atol=1e-6)
            incoming = 0 if mesh.on_boundary[face] else part(jacobian, -1)
            np.testing.assert_allclose(neighbour[face], incoming, atol=1e-6)


def test_a_wave_is_reflected_and_passed_on_by_the_impedances():
    mesh, material, normals, own, neighbour = faces(random_rock)
    on_top = mesh.on_boundary & (normals[..., 2] < -0.5)
    assert on_top.sum() == 8
    for element, face in np.argwhere(on_top | ~mesh.on_boundary):
        ours, theirs = material.of(element), material.of(mesh.neighbours[element, face])
        normal, is_free = normals[element, face], on_top[element, face]
        for speed, motion in (("p_speed", normal), ("s_speed", np.cross(normal, [1, 2, 3]))):
            near, far = (side.density * getattr(side, speed) for side in (ours, theirs))
            far *= not is_free

            def wave(side, direction, speed=speed, motion=motion):
                velocity = np.concatenate([np.zeros(6), motion])
                return velocity + side.jacobian(direction) @ velocity / getattr(side, speed)

            at_face = wave(ours, normal) + (near - far) / (near + far) * wave(ours, -normal)
            flux = own[element, face] @ wave(ours, normal)
            np.testing.assert_allclose(flux, ours.jacobian(normal) @ at_face, atol=1e-9)
            at_face = 2 * far / (near + far) * wave(ours, -normal)
            flux = neighbour[element, face] @ wave(theirs, -normal)
            np.testing.assert_allclose(flux, ours.jacobian(normal) @ at_face, atol=1e-9)


@slow
def test_fused_explosions_match_the_exact_solution():
    planes = np.array([-8, -5, -3, -1.5, 0, 1.5, 3, 5, 8])
    mesh, rock = box([planes] * 3), elastic.Material(2.5, 2.0, 1.1)
    solver = Solver(mesh, lambda centres: elastic.Material(*np.outer(rock, [1] * len(centres))), 4, 8)
    random = np.random.default_rng(0)
    # A point source is resolved best in the middle of its element.
    near = random.permutation(mesh.centres[(np.abs(mesh.centres + 1.5) < 1.5).all(axis=1)])
    sources = [
        points.Source(centre, [random.uniform(1, 2)] * 3 + [0] * 3, random.uniform(0.5, 0.6))
        for centre in near[:8]
    ]
    receivers = [(2.3, 1.4, 0.6), (-0.7, 2.6, 1.8)]
    times = np.linspace(0, 7, solver.steps_for(7) + 1)
    velocities = points.record(solver, sources, receivers, times)
    for trace, receiver in zip(velocities, receivers, strict=True):
        for run, source in enumerate(sources):
            offset = receiver - source.position
            distance, deviation = np.linalg.norm(offset), source.deviation
            late = (times - distance / rock.p_speed) / deviation - 6
            rate = source.moment[0] * np.exp(-(late**2) / 2) / (deviation * np.sqrt(2 * np.pi))
            outward = rate / distance**2 - rate * late / (deviation * rock.p_speed * distance)
            exact = np.outer(outward / (4 * np.pi * rock.density * rock.p_speed**2), offset / distance)
            assert np.linalg.norm(trace[..., run] - exact) < 0.1 * np.linalg.norm(exact)


def test_a_point_outside_the_mesh_is_refused():
    solver = Solver(loh1.mesh(4), loh1.medium, 2, 1, dtype="float64")
    with pytest.raises(ValueError, match=r"the point \(0, 0, -1\) is outside the mesh"):
        points.record(solver, loh1.sources(1, 0.3), [(0, 0, -1)], np.array([0, 0.01]))


@pytest.mark.parametrize("spacing", [0.7, 1, 1.3, 2, 4])
def test_the_mesh_follows_the_layer_and_centres_the_source(spacing):
    mesh = loh1.mesh(spacing)
    depths = mesh.vertices[..., 2]
    assert ((depths.max(axis=1) <= 1) | (depths.min(axis=1) >= 1)).all()
    assert np.abs(mesh.centres - [0, 0, 2]).sum(axis=1).min() < 1e-9
    assert mesh.determinants.min() > 0


def rank_of(rank, size):
    return Ranks(SimpleNamespace(rank=rank, size=size, allgather=lambda value: [value]))


@pytest.mark.parametrize("size", [2, 3, 7, 64])
@pytest.mark.parametrize("periodic", [False, True])
def test_the_shares_fit_together(size, periodic):
    whole, *shares = (
        box([np.arange(5.0)] * 3, periodic=periodic, shuffle=True, ranks=ranks)
        for ranks in (Ranks(), *(rank_of(rank, size) for rank in range(size)))
    )
    assert sorted(np.concatenate([share.numbers for share in shares])) == list(range(len(whole)))
    for rank, share in enumerate(shares):
        numbers = np.concatenate([share.numbers, np.full(len(share.centres) - len(share), -1)])
        for halo in share.halos:
            (theirs,) = (each for each in shares[halo.rank].halos if each.rank == rank)
            numbers[halo.ghosts] = shares[halo.rank].numbers[theirs.sent]
            assert halo.sent.max() < share.first_inner
        np.testing.assert_array_equal(numbers[share.neighbours], whole.neighbours[share.numbers])
        np.testing.assert_array_equal(share.contacts, whole.contacts[share.numbers])
        np.testing.assert_array_equal(share.centres, whole.centres[numbers])
        assert (share.neighbours[share.first_inner :] < len(share)).all()


def test_a_rank_builds_only_its_share():
    peaks = []
    for ranks in (Ranks(), rank_of(3, 8)):
        tracemalloc.start()
        Solver(periodic_cube(12, ranks=ranks), loh1.medium, 2, 4, compiler=lambda *_: None)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] / 7


@needs_solution
def test_the_published_solution_has_its_known_peaks():
    times = np.arange(901) / 100
    trace = seismogram.read_reference(PUBLISHED, 9, 0.3)(times)
    peaks = np.abs(trace).argmax(axis=0)
    np.testing.assert_allclose(times[peaks], [5.14, 6.34, 6.73], atol=0.011)
    np.testing.assert_allclose(trace[peaks, range(3)], [-0.204, 0.176, -0.177], atol=6e-4)


@pytest.mark.parametrize(
    "resave",
    [str, str.upper, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"), lambda text: text.lstrip("# ")],
)
def test_a_seismogram_is_read_as_it_was_written(tmp_path, resave):
    path, times, trace = tmp_path / "trace.txt", np.linspace(0, 1, 7), np.random.default_rng(0).random((7, 3))
    seismogram.write(path, times, trace)
    path.write_bytes(resave(path.read_text()).encode())
    np.testing.assert_array_equal(seismogram.read_reference(path, 1, 0.3)(times), trace)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ": a seismogram needs two rows"),
        ("0 1 2 3\n1 2 3\n", ":2: expected a time and three velocities"),
        ("0 1 2 3\n\n1 2,5 3 4\n", ":3: expected a time and three velocities"),
        ("0 1 2 3\n1 nan 3 4\n", ":2: expected a time and three velocities"),
        ("0 1 2 3\n0 2 3 4\n", ":2: the time 0 is not later"),
        ("0 1 2 3\n0.5 2 3 4\n", ": covers 0 to 0.5 s, and the run 0 to 1 s"),
        ("0 0 0 0\n1 2 3 4\n", ": starts at rest, as ours do; if it is one, put '# time radial"),
        ("0 1 0 3\n1 2 0 4\n", ": a column holds only zeros"),
    ],
)
def test_a_bad_reference_is_named(tmp_path, text, message):
    (path := tmp_path / "reference.txt").write_text(text)
    with pytest.raises(ValueError, match=re.escape(f"{path}{message}")):
        seismogram.read_reference(path, 1, 0.3)


def command(folder, *arguments, ranks=0, hide_mpi=False):
    pytest.importorskip("matplotlib")
    if ranks and not MPIEXEC:
        pytest.skip("mpiexec is not installed")
    if ranks:
        pytest.importorskip("mpi4py")
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    hidden = "import sys; sys.modules['mpi4py'] = None; from examples.seismic.__main__ import main; main()"
    program = ["-c", hidden] if hide_mpi else ["-m", "examples.seismic"]
    line = [*launcher, sys.executable, *program, *map(str, arguments), "--output", folder]
    return subprocess.run(line, cwd=ROOT, capture_output=True, text=True, timeout=600)


@slow
def test_one_two_and_three_ranks_give_the_same_bits(tmp_path):
    results = []
    for ranks in (0, 2, 3):
        finished = command(tmp_path / str(ranks), *SMALL, "--threads", 2, ranks=ranks, hide_mpi=not ranks)
        assert finished.returncode == 0, finished.stderr
        assert (
            finished.stdout.count(f"3000 elements, 16 fused runs in float32, 127 steps, {ranks or 1} rank")
            == 1
        )
        results.append({path.name: path.read_text() for path in (tmp_path / str(ranks)).glob("*.txt")})
    assert results[0] == results[1] == results[2]
    assert len(set(results[0].values())) == 16
    assert np.abs(np.loadtxt(tmp_path / "3/seismogram.txt")[:, 1]).max() > 0.05


@slow
def test_plane_waves_run_on_several_ranks(tmp_path):
    finished = command(tmp_path, "--orders", 2, "--shuffle", ranks=2)
    assert finished.stdout.splitlines()[2].split()[:5] == ["2", "8", "24", "2.534e-01", "1.85"]


@slow
def test_a_fault_on_one_rank_ends_them_all(tmp_path):
    finished = command(tmp_path, *SMALL, "--seismogram", tmp_path / "absent/trace.txt", ranks=2)
    assert finished.returncode and finished.stderr.count("absent/trace.txt: cannot be written") == 1
    finished = command(tmp_path, *SMALL, ranks=2, hide_mpi=True)
    assert finished.returncode and "mpi4py is missing" in finished.stderr
    assert list(tmp_path.iterdir()) == []


@slow
def test_the_reference_is_never_replaced(tmp_path):
    seismogram.write(path := tmp_path / "seismogram.txt", np.array([0, 9]), np.ones((2, 3)))
    finished = command(tmp_path, *SMALL, "--reference", path)
    assert finished.stderr == f"error: {path}: a result would replace this reference; move it first\n"


def printed_misfits(finished):
    assert finished.returncode == 0, finished.stderr
    return {name: float(percent) for name, percent in re.findall(r"(\w+) +(\S+)%", finished.stdout)}


@slow
@needs_solution
def test_a_slower_earthquake_on_a_coarse_mesh_is_near_the_solution(tmp_path):
    image = pytest.importorskip("matplotlib.image")
    coarse = ["--case", "loh1", "--spacing", 2, "--deviation", 0.6, "--runs", 1, "--threads", 1]
    trace = tmp_path / "trace.txt"
    misfits = printed_misfits(command(tmp_path, *coarse, "--seismogram", trace, "--reference", PUBLISHED))
    assert misfits["transverse"] < 6 and misfits["vertical"] < 9 and misfits["radial"] < 20
    assert np.loadtxt(trace)[[0, -1], 0].tolist() == [0, 9]
    assert image.imread(tmp_path / "seismogram.png").std() > 0.05


def test_single_precision_gives_the_same_seismogram():
    traces = []
    for dtype, runs in (("float32", 16), ("float64", 1)):
        solver = Solver(loh1.mesh(4), loh1.medium, 2, runs, dtype=dtype)
        times = np.linspace(0, 7, solver.steps_for(7) + 1)
        (velocities,) = points.record(solver, loh1.sources(runs, 0.3), [loh1.RECEIVER], times)
        traces.append(velocities[..., 0])
    assert all(0 < misfit < 1e-4 for misfit in seismogram.misfits(*traces).values())
