"""`tilewright bench sparse`."""

import os

import numpy as np
import pytest
import scipy.sparse

from compiled import command
from sparse_trials import DATA, SMALL, needs_data
from tilewright.bench import sparse
from tilewright.bench.libxsmm import VARIABLE, Libxsmm
from tilewright.machine.target import Target
from tilewright.ops.sparse.vectors import best_unit


@pytest.fixture
def peer():
    host = Target.host()
    if "avx2" not in host.features:
        pytest.skip("this CPU has no kernels in LIBXSMM")
    if VARIABLE not in os.environ:
        pytest.skip(f"{VARIABLE} is not set")
    found = Libxsmm()
    found.hold_to(4 * best_unit(host, np.dtype(np.float32)).lanes)
    return found


@pytest.mark.parametrize(("side", "rivals"), [("left", 2), ("right", 3)])
def test_every_kernel_of_the_peer_runs_on_our_operands(peer, side, rivals):
    case = sparse.Operator("small", scipy.sparse.csr_array(SMALL), side, 9, accumulate=True, offset=16)
    (_, x, y, _), *theirs = sparse.Race(case, np.dtype(np.float32), peer).calls
    assert len(theirs) == rivals and x.ctypes.data % 64 == y.ctypes.data % 64 == 16
    assert all(any(each is x for each in call) and call[-1] is y for call in theirs)


@needs_data
@pytest.mark.slow
def test_no_operator_is_left_out(peer, capsys, monkeypatch):
    monkeypatch.setattr(sparse, "_SHIFTS", (64,))
    options = "--edge", str(DATA / "edge"), "--orders", "2", "--dtype", "float32"
    status, out, _ = command(capsys, "bench", "sparse", *options)
    counts = [line.split()[1:4:2] for line in out.splitlines()[-2:]]
    assert (status, counts) == (0, [["K1,", "2"], ["K2,", "26"]])
