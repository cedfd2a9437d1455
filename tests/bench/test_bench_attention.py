"""`tilewright bench attention`."""

import pytest

from tilewright.bench import attention
from tilewright.cli import main

pytestmark = pytest.mark.slow

CASES = [
    attention.Case(2, 2, 64, 64, 16),
    attention.Case(2, 2, 64, 64, 16, True),
    attention.Case(4, 1, 1, 99, 16),
]


@pytest.fixture(autouse=True)
def small_shapes(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(attention, "GROUPS", {"small": CASES})
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def test_every_shape_has_its_line(capsys):
    assert main(["bench", "attention", "--seconds", "0"]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if line[:1].isdigit()]
    assert [row.split("  ")[0] for row in rows] == ["2x64x64x16", "2x64x64x16 causal", "4/1x1x99x16"]
    # Only one query is bound by memory.
    assert [row.endswith("%") for row in rows] == [False, False, True]


def test_a_wrong_result_is_caught(capsys, monkeypatch):
    right = attention.attention
    monkeypatch.setattr(attention, "attention", lambda *given, causal, **rest: right(*given, **rest))
    assert main(["bench", "attention", "--seconds", "0"]) == 1
    assert "Tilewright gave a wrong result for 2x64x64x16 causal" in capsys.readouterr().err
