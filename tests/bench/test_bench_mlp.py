"""The suite that compares an MLP from torch-mlir with IREE's."""

import functools

import pytest

from compiled import command

suite = pytest.importorskip("tilewright.bench.mlp")
SMALL = ("bench", "mlp", "--widths", 8, 20, 12, 5, "--batches", 3, "--settings", "data-tiled", "--code-only")


@pytest.mark.slow
def test_results_are_checked_and_then_timed(capsys, monkeypatch):
    monkeypatch.setattr(suite, "_Compiled", functools.cache(suite._Compiled))
    status, out, _ = command(capsys, *SMALL, "--threads", 2)
    batch, *speeds, _, setting, static, dynamic = out.splitlines()[-1].split()
    assert (status, batch, len(speeds), setting) == (0, "3", 3, "data-tiled")
    assert min(float(static), float(dynamic)) > 0

    monkeypatch.setitem(suite._ACTIVATIONS, "gelu", (suite._ACTIVATIONS["gelu"][0], abs))
    status, _, err = command(capsys, *SMALL)
    assert status == 1 and "wrong result" in err


@pytest.mark.parametrize(
    "options", [("--batches", 0), ("--widths", 1, 2, 3, 10**6), ("--threads", 0)], ids=str
)
def test_bad_options_are_refused(capsys, options):
    status, _, err = command(capsys, "bench", "mlp", *options)
    assert status == 1 and options[0] in err
