"""Patterns of labels, and the questions that the graph answers."""

import json
from dataclasses import replace

import pytest

from checkouts import ROOT, SMALL
from tools.__main__ import main
from tools.engine import query, rules
from tools.engine.options import Options
from tools.errors import BuildError
from tools.gen import generate
from tools.spec import specs

PIECE = "//arch/x86_64:avx2_f32f32f32"


@pytest.fixture(scope="module")
def graph():
    return rules.declare(Options({"arch": "x86_64"}, ["test"]))


@pytest.fixture
def ask(capsys):
    def answer(*words):
        assert main([*words, *SMALL]) == 0
        return capsys.readouterr().out

    return answer


@pytest.mark.parametrize(
    ("given", "goal", "architectures"),
    [
        ({}, "//...", None),
        ({}, "//arch/...", None),
        ({}, "//embed:all", None),
        ({"arch": "arm_64"}, "//...", ["arm_64"]),
        ({}, "//arch/wasm32:all", ["wasm32"]),
        ({}, "//arch/riscv_32-ilp32f/...", ["riscv_32"]),
    ],
)
def test_a_pattern_chooses_its_architectures(given, goal, architectures):
    assert Options(given, [goal]).architectures == (architectures or list(specs.tree().architectures))


def test_a_pattern_stands_for_the_labels_of_its_packages(graph):
    own = {label for label in graph.labels if label.startswith("//arch/x86_64:")}
    for pattern in ("//arch/x86_64:all", "//arch/x86_64:*", "//arch/x86_64/...", "//arch/...:all"):
        assert set(graph.matching(pattern)) == own
    assert set(graph.matching("//...")) == own | {"//embed:x86_64", "//:compile_commands.json"}
    assert graph.matching("//:all") == ["//:compile_commands.json"]
    assert "test" not in {step.verb for step in graph.find("//...")}
    for pattern in ("//arch:all", "//arch/x86/...", "//ukernels/..."):
        with pytest.raises(BuildError, match="matches no label; the packages are //arch/x86_64, //embed"):
            graph.matching(pattern)


@pytest.mark.slow
def test_every_query_answers_in_json(ask):
    listed = {entry["label"]: entry for entry in json.loads(ask("labels", "//arch/x86_64:all", "--json"))}
    assert list(listed) == ask("labels", "//arch/...").split()
    assert listed[PIECE] == {
        "label": PIECE,
        "kind": "compile",
        "output": f"build/x86_64/pieces/{PIECE[14:]}.bc",
    }
    assert PIECE in listed["//arch/x86_64:avx2"]["members"]
    needs = json.loads(ask("deps", "--json", PIECE))
    assert [*needs["files"], *(step["label"] for step in needs["steps"])] == ask("deps", PIECE).split()
    assert "ukernels/x86_64/avx2.yaml" in needs["files"] and "ukernels/x86_64/dot.yaml" not in needs["files"]
    reached = json.loads(ask("rdeps", PIECE, "--json"))
    assert {"label": f"{PIECE}.test", "kind": "test"}.items() <= reached[-1].items()
    assert {"from": f"{PIECE}.c", "to": PIECE, "kind": "input"} in json.loads(ask("graph", PIECE, "--json"))
    assert [entry["label"] for entry in json.loads(ask("why", PIECE, "--json"))] == [PIECE]


def names_reached(graph, spec):
    return {label.partition(":")[2] for label in query.rdeps(graph, str(spec)).lines}


def test_a_spec_reaches_no_other_operation_product_or_instruction_set(graph):
    reached = names_reached(graph, "ukernels/x86_64/avx512bf16.yaml")
    own = {f"{stem}_bf16bf16{out}" for stem in ("avx512bf16", "select") for out in ("f32", "bf16")}
    # A new shape may need the steps of an epilogue at a new width.
    widths = {"step_table", "steps_f32", "epilogue_step"}
    assert {name.partition(".")[0] for name in reached} == own | widths | {"ukernels", "manifest"}
    reached = names_reached(graph, "ukernels/depthwise/x86_64.yaml")
    assert "select_depthwise" in reached and not reached & {"avx2_f32f32f32", "select_f32f32f32"}


@pytest.mark.slow
def test_a_spec_reaches_every_file_that_its_shapes_change(graph):
    catalog = specs.tree()
    whole = catalog.project("x86_64")
    texts = {source.filename: source.render() for source in generate.sources(whole)}
    for name in ("x86_64/amx", "x86_64/avx512vnni", "x86_64/quantized", "depthwise/x86_64"):
        path = ROOT / f"ukernels/{name}.yaml"
        groups = catalog.groups("x86_64", [spec for spec in catalog.specs if spec.path != path])
        left = generate.sources(replace(whole, groups=tuple(groups)))
        changed = {each.filename for each in left if not each.tiles and each.render() != texts[each.filename]}
        assert changed and changed <= names_reached(graph, path)


@pytest.mark.slow
def test_a_file_of_another_architecture_needs_no_option(capsys):
    assert main(["rdeps", str(ROOT / "ukernels/wasm32/simd128.yaml"), "types=f32f32f32"]) == 0
    assert {line.partition(":")[0] for line in capsys.readouterr().out.split()} == {"//arch/wasm32"}


@pytest.mark.slow
def test_a_pattern_builds_its_packages_and_no_other(tree):
    for path in ("build/x86_64/ukernels.bc", "embed/tilewright/data/x86_64/manifest.json"):
        (tree / path).unlink()
    assert set().union(*tree.scons("//arch/x86_64:all").values()) == {"ukernels.bc", "manifest.json"}
    assert (tree / "build/x86_64/ukernels.bc").exists()
    assert tree.scons("//...") == {"embed": {"x86_64"}, "describe": {"compile_commands.json"}}
