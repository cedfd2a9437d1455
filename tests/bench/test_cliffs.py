"""`tilewright bench cliffs`: the cases that it draws and what it checks. No test depends on a speed."""

from dataclasses import replace

import numpy as np
import pytest

from tilewright.bench import awkward, cliffs
from tilewright.bench.awkward import Case
from tilewright.cli import main


def test_a_seed_fixes_the_cases_and_each_has_its_own_description():
    cases = awkward.suite(0)
    assert cases == awkward.suite(0) != awkward.suite(1)
    assert len(set(map(str, cases))) == len(cases) > 300
    used = {layout for case in cases for layout in (case.a_layout, case.b_layout)}
    assert used == set(awkward.LAYOUTS)


def test_each_layout_has_the_shape_asked_for_and_strides_of_its_own():
    views = [layout(np.empty, (3, 4, 5)) for layout in awkward.LAYOUTS.values()]
    assert {view.shape for view in views} == {(3, 4, 5)}
    assert len({view.strides for view in views}) == len(views)


def test_a_description_selects_its_case(capsys):
    description = str(next(case for case in awkward.suite(3) if case.kind == "tiny"))
    assert main(["bench", "cliffs", "--seed", "3", "--only", description]) == 0
    assert capsys.readouterr().out.split("\n")[1].startswith(description)
    assert main(["bench", "cliffs", "--only", "nothing"]) == 1
    assert "no case has that" in capsys.readouterr().err


def test_a_wrong_result_stops_the_run(capsys, monkeypatch):
    monkeypatch.setattr(cliffs, "matmul", lambda a, b, **_: a @ b)
    assert main(["bench", "cliffs", "--only", "known A.T @ v with a bias"]) == 1
    assert "Tilewright gave a wrong result for known A.T" in capsys.readouterr().err


def test_types_that_numpy_is_slow_at_stay_out_of_the_mean():
    case = Case("dot", (4,), (4,))
    ratios = {case: 0.5, replace(case, dtype="f64"): 8, replace(case, dtype="s8"): 100}
    *_, floats, others = cliffs.summary(ratios)
    assert floats == ("all f32 and f64", 2, pytest.approx(2), 0.5, 1)
    assert others == ("f16 and integers", 1, pytest.approx(100), 100, 0)
