"""`tilewright bench`: what it checks and what it writes. No test depends on a speed."""

import json
import os
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tilewright.bench import blas, compiled_calls, instructions, layers, matmul, peers, summary
from tilewright.bench.contest import WrongResultError
from tilewright.bench.summary import FUSED, IN_F32, MEMORY, OURS, PEAK, UNPACKED, Result
from tilewright.bench.work import Work
from tilewright.cli import main
from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.ops.dense import cases
from tilewright.ops.dense.cases import Case
from tilewright.support.errors import InputError

LAYER = Case("layers", 20, 24, 64, "s8s8s32", prepacked=True, requantized=True)


def test_a_table_json_and_a_chart(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    files = ["--json", str(tmp_path / "r.json"), "--chart", str(tmp_path / "r.svg")]
    assert main(["bench", "--shape", "24X32x16", "--peer", "numpy", "--seconds", "0", *files]) == 0
    (result,) = json.loads((tmp_path / "r.json").read_text())["results"]
    assert set(result["speeds"]) == {OURS, "NumPy", MEMORY, PEAK}
    ratio = result["speeds"][OURS] / result["speeds"]["NumPy"]
    assert any(
        "24x32x16" in line and line.endswith(f"{ratio:.2f}") for line in capsys.readouterr().out.split("\n")
    )
    assert "24x32x16" in (tmp_path / "r.svg").read_text()


def test_operands_do_not_start_on_a_cache_line():
    seen = []
    matmul.measure(Case("given", 70, 8, 8), {"spy": lambda given: seen.extend(given[1:4]) or ()}, {}, 1, 0)
    assert [array.ctypes.data % 64 for array in seen] == [16] * 3


def test_a_wrong_peer_does_not_count_and_a_wrong_result_of_ours_stops_the_run(monkeypatch):
    def lazy_peer(work):
        yield lambda: np.zeros_like(work.out)

    result = matmul.measure(Case("given", 70, 8, 8), {"lazy": lazy_peer}, {}, 1, 0)
    assert (list(result.inexact), result.peers, result.ratio()) == (["lazy"], [], None)
    monkeypatch.setattr(matmul, "matmul", lambda *_, **__: None)
    with pytest.raises(WrongResultError, match="Tilewright gave a wrong result for 70x8x8"):
        matmul.measure(Case("given", 70, 8, 8), {}, {}, 1, 0)


def test_a_layer_may_be_off_by_one_and_no_more():
    layer = layers.Layer(Work(LAYER, *LAYER.arrays(), 1))
    results = [way() for way in layers.ours(layer)]
    assert np.array_equal(results[0].astype(int) + 128, results[1])
    assert len(np.unique(results[0])) > 100
    for result in results:
        assert layer.agrees((result ^ 1).copy)
        assert not layer.agrees((result ^ 2).copy)


def test_ratios_are_to_the_fastest_peer_of_each_shape_that_is_called_in_the_same_way():
    results = [
        Result(Case("given", 256, 256, 256), {OURS: 8, "NumPy": 2, "MKL": 1, PEAK: 99}),
        Result(Case("given", 64, 64, 64), {OURS: 3, "NumPy": 2, "MKL": 3}, native={OURS: 10, "MKL": 20}),
    ]
    assert next(summary.rows(results)) == ("f32", 2, pytest.approx(2), 1, "64x64x64")
    assert next(summary.native_rows(results)) == ("small shapes", 1, pytest.approx(0.5), 0.5, "64x64x64")


def test_a_headline_counts_neither_a_fallback_nor_an_inexact_peer():
    case, speeds = Case("types", 8, 8, 8, "u8s8s32"), {OURS: 150, "MKL": 1, IN_F32: 90}
    alone, beside = Result(case, speeds), Result(case, speeds | {"ORT": 100}, {"ORT": 200})
    found = {name: (count, mean) for name, count, mean, *_ in summary.rows([alone, beside])}
    assert found == {
        "u8s8s32": (1, pytest.approx(1.5)),
        "u8s8s32, with inexact peers too": (1, pytest.approx(0.75)),
    }
    assert [matmul._cell(beside, name) for name in ("MKL", "ORT", "IREE")] == ["(1)", "100 200*", None]
    assert [row[:3] for row in summary.rows([alone])] == [("u8s8s32", 0, None)]


def test_the_suite_has_every_row_of_the_summary():
    names = (OURS, FUSED, UNPACKED, "NumPy", "LIBXSMM")
    results = [Result(case, dict.fromkeys(names, 1)) for case in cases.suite()]
    counts = {name: count for name, count, *_ in summary.rows(results)}
    assert counts["f32, one row by a matrix in memory"] == 5
    assert counts["f32, 5x16384x8192, to OpenBLAS and MKL"] == 1
    assert counts["f32 and f64, all other shapes"] == counts["f32"] + counts["f64f64f64"] - 6
    assert {case.types for case in cases.suite()} <= set(library_for(Target.host()).products)


@pytest.mark.parametrize(
    ("host", "kernels"), [("avx2", "Zen"), ("avx512f", "Haswell"), ("avx512f", "SkylakeX")]
)
def test_peers_are_held_to_our_instructions(host, kernels, monkeypatch):
    monkeypatch.setattr(Target, "host", lambda: Target("x86_64", cpu="haswell"))
    monkeypatch.setattr(instructions, "_host_features", lambda: {"avx2", host})
    monkeypatch.setattr(blas, "openblas_library", lambda: SimpleNamespace(architecture=kernels))
    monkeypatch.setattr(os, "environ", {})
    if kernels == "SkylakeX":
        with pytest.raises(InputError, match="set OPENBLAS_CORETYPE=Haswell"):
            instructions.hold_peers()
    else:
        unheld = instructions.hold_peers()
        expected = (("ORT", "XNNPACK"), "AVX2") if host == "avx512f" else ((), None)
        assert (unheld, os.environ.get("ONEDNN_MAX_CPU_ISA")) == expected


@pytest.fixture
def every_peer():
    if os.uname().machine != "x86_64":
        pytest.skip("this CPU has no MKL")
    from_python, native = peers.installed(), compiled_calls.installed()
    expected = {"NumPy", "MKL", "PyTorch", "ORT", "XNNPACK", "IREE", "LIBXSMM", "OpenBLAS"}
    if missing := expected - {*from_python, *native}:
        pytest.skip(f"not installed: {', '.join(sorted(missing))}")
    return from_python, native


@pytest.mark.slow
def test_every_peer_gives_the_right_result(every_peer):
    results = [
        matmul.measure(case, *every_peer, 1, 0)
        for case in (
            Case("given", 70, 24, 40),
            Case("given", 1, 24, 40, prepacked=True),
            Case("given", 70, 24, 40, transposed="b"),
            Case("given", 7, 5, 3, batch=9),
            Case("given", 7, 24, 40, "f16f16f32", prepacked=True),
            Case("given", 7, 24, 40, "f32bf16f32", prepacked=True),
        )
    ]
    assert [each.inexact for each in results] == [{}] * len(results)
    assert {name for each in results for name in each.peers} == set(every_peer[0])
    assert list(results[0].native) == list(results[3].native) == [OURS, *every_peer[1]]


@pytest.mark.slow
def test_some_peers_are_exact_in_8_bits(every_peer):
    assert {"ORT", "XNNPACK"} <= set(matmul.measure(LAYER, *every_peer, 1, 0).speeds)
    assert "ORT" in matmul.measure(replace(LAYER, requantized=False), *every_peer, 1, 0).speeds


@pytest.mark.slow
def test_every_layer_is_right_where_no_sum_can_saturate(every_peer):
    a, b, out = LAYER.arrays()
    layer = layers.Layer(Work(LAYER, a, b // 2, out, 1))
    assert {name: {*map(layer.agrees, peer(layer))} for name, peer in layers.PEERS.items()} == {
        name: {True} for name in ("PyTorch", "ORT", "XNNPACK")
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--shape 8x8", "write MxNxK"),
        ("--peer nobody", "the installed peers are NumPy"),
        ("--threads 0", "use 1 to 1024"),
        ("--threads 1025", "use 1 to 1024"),
        ("--threads 2 cliffs", "name the suite before its options"),
        ("--types f32", "use one of f32f32f32"),
        ("--chart chart.gif", "must end in .svg or .png"),
        ("--json /no/such/folder/r.json", "/no/such/folder"),
    ],
)
def test_bad_options_are_refused_before_the_run(arguments, words, capsys):
    assert main(["bench", *arguments.split()]) == 1
    assert words in capsys.readouterr().err
