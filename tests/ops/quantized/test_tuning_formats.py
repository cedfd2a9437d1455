"""`tilewright tune` on quantised products, and what follows its entries."""

import json

import numpy as np
import pytest

import tilewright as tw
from compiled import command
from products import environment, plans
from tilewright.library import library_for
from tilewright.ops import search
from tilewright.ops.operation import Sizes
from tilewright.ops.quantized.formats import formats
from tilewright.ops.quantized.planning import QuantizedPlanner

gguf = pytest.importorskip("gguf")


def planner():
    return QuantizedPlanner.of(formats(library_for(tw.Target.host()))["Q4_0"], "s8", tw.Target.host())


def plan_with_file(path, m, name="Q4_0"):
    random, kind = np.random.default_rng(0), gguf.GGMLQuantizationType[name]
    a, rows = (
        random.standard_normal((m, 1024), "f4"),
        gguf.quantize(random.standard_normal((60, 1024), "f4"), kind),
    )
    with environment(TILEWRIGHT_TUNING=str(path)), plans() as seen:
        result = tw.matmul(a, tw.import_rhs(rows, name, activations="s8"))
    np.testing.assert_allclose(result, a @ gguf.dequantize(rows, kind).T, atol=1)
    return seen[0]


@pytest.mark.slow
def test_matmul_and_explain_follow_what_tune_found_fastest(tmp_path, capsys, monkeypatch):
    path, unusual = tmp_path / "tuning.json", planner().kernels[0]
    assert planner().plan(Sizes(3, 60, 1024)).choice.kernel != unusual
    really_time = search.Search.time

    def time(self, planners):
        really_time(self, planners)
        choices = (self.plan(each).choice for each in planners)
        return [3 - (choice.kernel == unusual) - (choice.kc == 512) for choice in choices]

    monkeypatch.setattr(search.Search, "time", time)
    options = "--types", "S8:q4_0", "--shape", "3x60x1024", "--seconds", "0"
    status, out, _ = command(capsys, "tune", *options, "-o", path)
    assert status == 0 and unusual.tile.name in out
    (entries,) = json.loads(path.read_text())["cpus"].values()
    assert [key.split()[0] for key in entries] == ["s8:Q4_0"]
    plan = plan_with_file(path, 3)
    assert (plan.choice.kernel, plan.blocks["kc"]) == (unusual, 512)
    assert (
        "tuning" not in plan_with_file(path, 2).kernel_reason + plan_with_file(path, 3, "Q4_1").kernel_reason
    )
    with environment(TILEWRIGHT_TUNING=str(path)):
        _, out, _ = command(capsys, "explain", "3x60x1024", "--types", "s8:Q4_0")
    assert f"tile: {unusual.tile.name}" in out and "tuning file" in out and "blocks: 3x60x512" in out


@pytest.mark.slow
@pytest.mark.parametrize("depth", [1, 333])
def test_any_tile_and_depth_in_a_file_give_the_right_result(tmp_path, depth):
    for kernel in (planner().kernels[0], planner().kernels[-1]):
        entry = {"tile": kernel.tile.name, "method": "packed", "depth": depth, "width": 1, "prefetch": []}
        content = {
            "version": 1,
            "cpus": {tw.Target.host().cpu: {"s8:Q4_0 row-major prepacked 32x64x1024": entry}},
        }
        (path := tmp_path / f"{kernel.tile.name}.json").write_text(json.dumps(content))
        assert plan_with_file(path, 29).choice.kernel == kernel


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--types s8:Q9", "unknown format"),
        ("--types s8:Q4_K --shape 1x16x32", "K = 32 is no multiple of Q4_K's block"),
        ("--types s8:Q4_K --group bert", "the groups for s8:Q4_K are llama-1b and llama-8b"),
        ("--types s8:Q4_K --transposed a", "does not apply"),
        ("--group llama-1b", "--types"),
    ],
)
def test_bad_options_write_nothing(options, message, tmp_path, capsys):
    status, _, error = command(capsys, "tune", *options.split(), "-o", tmp_path / "tuning.json")
    assert status == 1 and message in error and not [*tmp_path.iterdir()]
