"""`tilewright bench front_ends`."""

import importlib.util

import pytest

from compiled import command
from tilewright.bench import front_ends
from tilewright.bench.contest import WrongResultError
from tilewright.ops.dense import cases


@pytest.mark.slow
def test_each_installed_front_end_is_timed(capsys, monkeypatch):
    real = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "tvm" else real(name))
    status, out, _ = command(capsys, "bench", "front_ends", "--shape", "40x130x90")
    header, row = (line.split() for line in out.splitlines()[-2:])
    assert (status, header) == (0, ["MxNxK", "tw.matmul", "compile", *(["numba"] if real("numba") else [])])
    assert row[0] == "40x130x90" and all(float(cell) > 0 for cell in row[1:])


def test_a_wrong_result_is_not_timed():
    work = front_ends.work_for(cases.parse("given", "4x5x6"))
    with pytest.raises(WrongResultError, match="zeros gave a wrong result for 4x5x6"):
        front_ends.speeds(work, {"zeros": [lambda: work.out.fill(0)]})
