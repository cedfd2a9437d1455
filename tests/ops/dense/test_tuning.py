"""`tilewright tune`, and the file that it writes."""

import json

import pytest

import tilewright as tw
from products import assert_same, environment, operands, plans, reference
from tilewright.cli import main
from tilewright.library import library_for
from tilewright.machine.cores import host_core
from tilewright.ops import tuning
from tilewright.ops.dense.planning import kernels_for


def narrowest_tile():
    host = tw.Target.host()
    found = kernels_for(library_for(host).products["f32f32f32"], host)
    return min((each for each in found if not each.along_k), key=lambda kernel: kernel.shape[1]).tile.name


def version_1(**changes):
    entry = {"tile": narrowest_tile(), "method": "packed", "depth": 16, "width": 32, "prefetch": ["rhs"]}
    entries = {"f32f32f32 row-major row-major 64x64x64": entry | changes}
    return json.dumps({"version": 1, "cpus": {tw.Target.host().cpu: entries}}, indent=1)


def with_blocks(**changes):
    blocks = {"resident": {"kc_bytes": 256, "l2_share": 0.25} | changes}
    return json.dumps({"version": 1, "cpus": {}, "cores": {tw.Target.host().cpu: {"blocks": blocks}}})


def plan_with_file(path, shape=(50, 60, 64)):
    a, b = operands("f32f32f32", *shape)
    with environment(TILEWRIGHT_TUNING=str(path)), plans() as seen:
        assert_same(tw.matmul(a, b), reference(a, b))
    return seen[0]


SAVED = {
    "clean": str,
    "CRLF, a BOM and blank lines": lambda text: "\ufeff\r\n" + text.replace("\n", "\r\n\r\n"),
    "capitals": lambda text: text.replace('"packed"', '"PACKED"').replace('"rhs"', '"RHS"'),
}


@pytest.mark.parametrize("saved", SAVED)
def test_format_version_1_decides_the_plan(saved, tmp_path):
    path = tmp_path / "tuning.json"
    path.write_bytes(SAVED[saved](version_1()).encode())
    plan = plan_with_file(path)
    assert (plan.choice.kernel.tile.name, plan.choice.strategy) == (narrowest_tile(), "packed")
    assert (plan.blocks["kc"], plan.choice.prefetch) == (16, ("rhs",))
    assert "tuning" not in plan_with_file(path, (20, 60, 64)).reason


def test_a_regimes_blocks_reach_shapes_that_were_never_timed(tmp_path):
    (tmp_path / "tuning.json").write_text(with_blocks())
    for shape in [(300, 400, 640), (270, 700, 256)]:
        plan = plan_with_file(tmp_path / "tuning.json", shape)
        assert (plan.regime, plan.blocks["kc"]) == ("resident", 64)


def test_explain_finds_its_entry_among_thousands(tmp_path, capsys):
    content = json.loads(version_1())
    (entries,) = content["cpus"].values()
    (entry,) = entries.values()
    entries |= {f"f32f32f32 row-major row-major 1x1x{k}": entry for k in range(1, 6000)}
    (tmp_path / "tuning.json").write_text(json.dumps(content))
    with environment(TILEWRIGHT_TUNING=str(tmp_path / "tuning.json")):
        assert main(["explain", "50x60x64"]) == 0
    assert "strategy: packed, because the tuning file says so" in capsys.readouterr().out


def test_a_tile_that_has_left_the_library_is_passed_over(tmp_path):
    (tmp_path / "tuning.json").write_text(version_1(tile="tw_matmul_tile_gone"))
    assert "tuning" not in plan_with_file(tmp_path / "tuning.json").reason


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (lambda: version_1()[:-9], r"tuning.json:\d+: .*mend this tuning file"),
        (lambda: version_1(depth=0), "64x64x64: depth must be a number from 1"),
        (lambda: version_1(prefetch="rhs"), "prefetch must be a list"),
        (lambda: with_blocks(kc_bytes=0.5), "blocks: resident: kc_bytes must be a number from 1"),
        (lambda: with_blocks(l2_share=2), "l2_share must be a number from 0.001 to 1"),
        (lambda: '{"cpus": {}, "cores": {"znver3": 1}}', "znver3: blocks: must have an entry"),
        (lambda: '{"version": "1"}', "version must be a number"),
        (lambda: '{"version": 99}', "format version 99"),
        (lambda: '{"version": ' + "1" * 5000 + "}", "not a tuning file"),
        (lambda: "[" * 100_000, "not a tuning file"),
    ],
)
def test_a_bad_file_is_named(text, words, tmp_path):
    (tmp_path / "tuning.json").write_text(text())
    with pytest.raises(ValueError, match=words):
        plan_with_file(tmp_path / "tuning.json")


@pytest.mark.slow
def test_tune_adds_to_the_file_that_later_calls_use(tmp_path, capsys):
    path = tmp_path / "tuning.json"
    path.write_text(version_1())
    assert main(["tune", "--shape", "20x60x64", "--seconds", "0", "-o", str(path)]) == 0
    entries = tuning.read(path)["cpus"][tw.Target.host().cpu]
    assert len(entries) == 2
    plan = plan_with_file(path, (20, 60, 64))
    assert plan.reason == "the tuning file says so"
    out, err = capsys.readouterr()
    assert plan.choice.kernel.tile.name in out
    assert not err, "progress bars are for a terminal"


@pytest.mark.slow
def test_tune_writes_the_keys_of_a_core(tmp_path):
    path = tmp_path / "tuning.json"
    assert main(["tune", "--shape", "300x400x500", "--seconds", "0", "-o", str(path)]) == 0
    ((regime, blocks),) = tuning.read(path)["cores"][tw.Target.host().cpu]["blocks"].items()
    assert regime == "resident"
    assert host_core().values.keys() >= {f"blocks.{regime}.{key}" for key in blocks}
    assert plan_with_file(path, (600, 400, 3000)).choice.kc == blocks["kc_bytes"] // 4


def test_tune_leaves_a_file_that_it_cannot_read(tmp_path, capsys):
    path = tmp_path / "notes.json"
    path.write_text('{"my": "notes"}')
    assert main(["tune", "--shape", "8x8x8", "-o", str(path)]) == 1
    assert "notes.json: not a tuning file" in capsys.readouterr().err
    assert path.read_text() == '{"my": "notes"}'
