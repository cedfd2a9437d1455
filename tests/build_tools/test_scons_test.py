"""`scons test`: the tiles' checks as cached targets of the graph."""

import os
import re
import shutil

import pytest

from checkouts import SMALL, Checkout
from tilewright import Target
from tilewright.library import library_for
from tools import harness
from tools.engine import bitcode, fingerprints, rules
from tools.engine.options import Options
from tools.gen.source import Source

SPEC = "op: mmt4d\narch: x86_64\nisa: avx2\ntypes: f32f32f32\ntiles: [3x16x1]\n"
slow = pytest.mark.slow
needs_qemu = pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="qemu-user is not installed")


def run(tree, *words, **changes):
    """The checks that started, the tiles that ran and passed, and the last line."""
    printed = tree.python("-m", "SCons", "-Q", "test", "verbose=1", *SMALL, *words, **changes)
    started = set(re.findall(r"^test +\S+:(\S+)\.test", printed, re.M))
    return started, set(re.findall(r"^passed +(\w+)", printed, re.M)), printed.splitlines()[-1]


@pytest.fixture(scope="module")
def checked(built, tmp_path_factory):
    """A tree whose tiles have all passed, its cache, and what that run printed."""
    tree = Checkout(tmp_path_factory.mktemp("checked") / "tree", built)
    cache = f"cache={tree.folder.parent / 'cache'}"
    return tree, cache, run(tree, cache)


@slow
@needs_qemu
def test_every_tile_runs_once(checked):
    tree, _, (_, passed, totals) = checked
    code = "from tilewright import Target, library; print(*library.library_for(Target('x86_64')).tiles)"
    assert passed == set(tree.python("-c", code).split())
    assert re.fullmatch(rf"x86_64: {len(passed)} of {len(passed)} tiles passed \(.*\); 0 of those .*", totals)
    assert run(tree) == (set(), set(), totals.replace("; 0 of", f"; {len(passed)} of"))


@slow
@needs_qemu
def test_after_one_new_shape_only_its_check_runs(checked, tmp_path):
    tree = Checkout(tmp_path / "tree", checked[0])
    tree.write("ukernels/x86_64/zz.yaml", SPEC)
    started, passed, _ = run(tree, SCONSFLAGS="")
    assert started == {"avx2_f32f32f32"}
    assert passed == {f"tw_{op}_tile_f32f32f32_3x16x1_x86_64_avx2" for op in ("mmt4d", "matmul")}
    # Another checkout has the rest from the cache.
    shutil.rmtree(tree / "build/.tests")
    assert run(tree, checked[1])[1] == passed


@slow
@needs_qemu
def test_a_wrong_tile_fails_by_name_until_it_is_mended(checked, tmp_path):
    tree, label = Checkout(tmp_path / "tree", checked[0]), "//arch/x86_64:avx2_f32f32f32_depthwise"
    right = (tree / "arch/x86_64/avx2.yaml").read_text()
    tree.replace("arch/x86_64/avx2.yaml", "($lhs, $rhs,", "(-$lhs, $rhs,")
    for _ in range(2):
        complaint = tree.refusal("test", label, checked[1])
        assert re.search(r"FAILED +tw_depthwise_tile_f32f32f32_\w+_avx2: .*are wrong", complaint)
        assert f"test     {label}.test" in complaint and "x86_64: 0 of 2 tiles passed" in complaint
    tree.write("arch/x86_64/avx2.yaml", right)
    assert "2 of 2 tiles passed" in run(tree, label, checked[1])[2]


@slow
@needs_qemu
def test_a_fault_in_the_loops_is_not_hidden_by_earlier_results(checked, tmp_path):
    tree = Checkout(tmp_path / "tree", checked[0])
    tree.replace("templates/generic.c.j2", "+=", "-=")
    complaint = tree.python("-m", "SCons", *SMALL, checked[1], "//arch/x86_64:fallbacks.test", fails=True)
    assert "FAILED   tw_mmt4d_tile_f32f32f32_any_generic" in complaint


@slow
def test_tiles_that_cannot_run_never_count_as_passed(tree, tmp_path):
    arch = "riscv_32"
    words = (
        f"arch={arch}",
        "isas=generic",
        f"out={tmp_path / 'out'}",
        "test",
        f"//arch/{arch}:fallbacks.test",
    )
    shutil.rmtree(tree / "embed/tilewright/data")
    complaint = tree.python("-m", "SCons", *SMALL, *words, fails=True, PATH=os.devnull)
    assert "0 of 1 tiles passed" in complaint and "qemu-riscv32 is not installed" in complaint
    complaint = tree.refusal("arch=wasm32", "isas=generic", "test")
    assert "nothing to run; no machine.yaml says how to run wasm32" in complaint


def test_the_checks_of_a_further_abi_need_the_facts_in_the_first(tmp_path):
    label = "//arch/riscv_32-ilp32f:fallbacks.test"
    graph = rules.declare(Options({"out": str(tmp_path), "types": "s8s8s32", "isas": "generic"}, [label]))
    assert "//arch/riscv_32:target.json" in {step.label for step in graph.needed_by(graph.find(label))}


def test_a_pass_does_not_outlast_the_emulator_or_a_new_rival(tmp_path, monkeypatch):
    (emulator := tmp_path / "qemu-x86_64").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    # Only the graph matters here, and rendering would take most of the time.
    monkeypatch.setattr(Source, "render", lambda source: "")
    monkeypatch.setattr(Source, "templates", lambda source: [source.template])
    given = {"out": str(tmp_path / "out"), "types": "f32f32f32", "isas": "avx,avx2", "specs": str(tmp_path)}
    own, settings = SPEC.replace("avx2", "avx"), set()
    for text in (own, f"{own}---\n{SPEC}"):
        (tmp_path / "mine.yaml").write_text(text)
        graph = rules.declare(Options(given, [label := "//arch/x86_64:avx_f32f32f32.test"]))
        settings.add(graph.find(label)[0].settings)
    assert len(settings) == 2
    assert any(emulator in step.inputs for step in graph.needed_by(graph.find(label)))


@slow
@needs_qemu
def test_a_tile_that_is_no_longer_selected_fails_alone(checked, tmp_path):
    tree, words = Checkout(tmp_path / "tree", checked[0]), ("isas=avx2,faster", checked[1])
    tree.write(
        "arch/x86_64/faster.yaml", "extends: avx2\natoms: [{types: f32f32f32, shape: 1x8x1, per_cycle: 9}]"
    )
    tree.write("ukernels/x86_64/zz.yaml", SPEC.replace("avx2", "faster").replace("3x16", "1x8"))
    complaint = tree.refusal("test", "//arch/x86_64:avx2_f32f32f32", *words)
    assert re.findall(r"^FAILED +(\w+): selected", complaint, re.M) == [
        "tw_mmt4d_tile_f32f32f32_1x8x1_x86_64_avx2"
    ]


def test_a_verdict_is_each_tiles_own():
    (batch,) = harness.batches_of(Target("x86_64"), "tw_mmt4d_tile_f64f64f64_*_sse2")
    wrong = batch.tiles[1]

    def examine(some):
        if wrong in some.tiles:
            raise harness.Failure("wrong")

    assert [name for name, each in batch.judge(examine).items() if not each.passed] == [wrong.name]


def test_a_fingerprint_follows_a_function_and_all_that_it_reaches():
    def of(text):
        return fingerprints.of_functions(bitcode.parse(text).as_bitcode(), {"f": ["f"]})

    module = """
        @table = private constant i32 7
        define internal i32 @helper() #0 { %x = load i32, ptr @table, !range !0  ret i32 %x }
        define i32 @f() { %x = call i32 @helper()  ret i32 %x }
        attributes #0 = { nounwind }
        !0 = !{i32 0, i32 8}"""
    neighbour = "define i32 @g(ptr %p) cold { %x = load i32, ptr %p, !range !{i32 1, i32 2}  ret i32 %x }"
    assert of(neighbour + module) == of(module)
    for old, new in [
        ("i32 7", "i32 6"),
        ("nounwind", "cold"),
        ("i32 8", "i32 9"),
        ("ret i32 %x", "ret i32 0"),
    ]:
        assert of(module.replace(old, new, 1)) != of(module)


@slow
def test_no_tile_calls_into_the_piece_of_another():
    """A fingerprint ends at its own piece, and the shared digest has only the pieces without tiles."""
    for arch in ("x86_64", "arm_64"):
        library = library_for(Target(arch))
        of_tiles = {library.piece_of[tile.functions[0]] for tile in library.tiles.values()}
        for piece in of_tiles:
            called = (
                each.name for each in bitcode.parse(library.piece(piece)).functions if each.is_declaration
            )
            assert of_tiles.isdisjoint(map(library.piece_of.get, called))
