"""`tilewright explain OPERATION` finds an operation by its folder."""

import sys

import pytest

from tilewright import ops
from tilewright.cli import main

EXPLANATION = """
def add_arguments(parser):
    parser.add_argument("rows", type=int)

def lines(arguments, target, core):
    which = "a named" if core is None else "this"
    yield f"{arguments.rows} rows on {arguments.threads} threads of {which} core"
"""


@pytest.fixture
def pooling(tmp_path, monkeypatch):
    (tmp_path / "pooling").mkdir()
    (tmp_path / "pooling/__init__.py").touch()
    (tmp_path / "pooling/explanation.py").write_text(EXPLANATION)
    monkeypatch.setattr(ops, "__path__", [*ops.__path__, str(tmp_path)])
    yield
    for name in ("pooling.explanation", "pooling"):
        del sys.modules[f"tilewright.ops.{name}"]


def test_a_new_folder_brings_its_own_arguments_and_lines(pooling, capsys):
    assert main(["explain", "pooling", "7", "--threads", "3"]) == 0
    assert capsys.readouterr().out.splitlines()[1:] == ["7 rows on 3 threads of this core"]
    assert main(["explain", "pooling", "7", "--arch", "x86_64", "--cpu", "haswell"]) == 0
    assert capsys.readouterr().out == "target: x86_64, haswell\n7 rows on 1 threads of a named core\n"
    with pytest.raises(SystemExit):
        main(["explain", "pooling", "7", "--lhs", "rows"])
    assert "unrecognized arguments: --lhs" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main(["explain", "--help"])
    assert "pooling" in capsys.readouterr().out


def test_only_a_core_with_an_entry_counts_as_measured(capsys):
    for cpu, core in (("znver3", "znver3 (measured)"), ("x86-64", "generic (assumed)")):
        assert main(["explain", "64x64x64", "--arch", "x86_64", "--cpu", cpu]) == 0
        assert f"core: {core}," in capsys.readouterr().out
