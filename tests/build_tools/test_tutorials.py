"""Follows each tutorial in a copy of the tree, and runs the author's commands."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from checkouts import ROOT, Checkout
from tilewright import Target
from tools import harness
from tools.harness import machines

pytestmark = pytest.mark.slow


@pytest.fixture
def tree(tmp_path):
    checkout = Checkout(tmp_path / "tree")
    for name in ("tests", "examples"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    return checkout


def needs_to_run(target):
    try:
        machines.launcher(target)
    except harness.Unavailable as reason:
        pytest.skip(str(reason))


def tutorial(title):
    page = (ROOT / "docs/extending.md").read_text()
    (section,) = re.findall(rf"^## {title}\n(.*?)(?=^## |\Z)", page, re.M | re.S)
    return section


def follow(title, tree, types):
    """Write the tutorial's files, make its edits and run its commands. Returns all that they print."""
    environment = tree.environment(SCONSFLAGS=f"{tree.environment()['SCONSFLAGS']} types={types}")
    # As an editable install of this tree would have it.
    tree.write(
        "bin/tilewright-build",
        f"#!{sys.executable}\nimport tilewright_build\nraise SystemExit(tilewright_build.main())",
    )
    (tree / "bin/tilewright-build").chmod(0o755)
    environment["PATH"] = f"{tree / 'bin'}:{environment['PATH']}"
    printed = ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", tutorial(title), re.M | re.S):
        heading, *lines = block.splitlines()
        if language in ("yaml", "py", "jinja", "json", "mlir"):
            name = heading.split()[1].strip('",')
            assert not (tree / name).exists(), f"{name} is not a new file"
            tree.write(name, block)
        elif language == "diff":
            tree.replace(heading.removeprefix("--- "), *(line[1:] for line in lines))
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.M):
                finished = subprocess.run(
                    command, shell=True, cwd=tree.folder, env=environment, capture_output=True, text=True
                )
                output = finished.stdout + finished.stderr
                assert finished.returncode == 0, f"{command}\n{output}"
                assert all(name in output for name in re.findall(r"tw_\w+", shown)), f"{command}\n{output}"
                printed += output
    return printed


def ran(printed, tile):
    return re.search(rf"^{tile} +(natively|emulated) ", printed, re.M)


def test_adding_a_tile(tree):
    needs_to_run(Target("x86_64", cpu="haswell"))
    tree.python("-m", "SCons", "types=f32f32f32")
    printed = follow("A tile", tree, "f32f32f32")
    assert re.search(r"^1 passed", printed, re.M)
    assert ran(printed, "tw_mmt4d_tile_f32f32f32_3x24x1_x86_64_avx2")
    assert "    vfmadd231ps " in printed and "6x16x1_x86_64_avx2, inner loop" not in printed
    # The suite's own harness finds the new tile, and tw_mmt4d selects it.
    assert "passed" in tree.python("-m", "tools.harness", "mmt4d_tile_f32f32f32_5x16x1_x86_64_avx2")


def test_adding_a_type(tree):
    printed = follow("A type", tree, "f32f32f32,f32f8e4m3fnuzf32")
    assert ran(printed, "tw_mmt4d_tile_f32f8e4m3fnuzf32_4x4x1_plain_fnuz") and "\nf32=241\n" in printed


def test_adding_a_format(tree):
    pytest.importorskip("gguf")
    printed = follow("A format of weights", tree, "f32f32f32,s8u4f32")
    assert "<quantized rhs 512x64: format='TQ2_0'" in printed
    harness_run = ("-m", "tools.harness", "quantized_tile_s8u4f32_2x16x4_generic")
    assert "passed" in tree.python(*harness_run, TILEWRIGHT_LIBRARY="mine-built")
    header = (tree / "mine-built" / Target.host().library_name / "tilewright.h").read_text()
    assert "#define TW_FORMAT_TQ2_0 0xc000u" in header


def test_adding_a_step(tree):
    tree.write("mine/more/epilogue.yaml", "steps: {over: {takes: integers, operands: by, apply: $x / $by}}")
    follow("An epilogue step", tree, "f32f32f32,s8s8s32")
    assert "const float *soft_cap_limit" in (tree / "capped.h").read_text()
    tree.write(
        "from_c.py",
        """if True:
        import numpy as np, tilewright as tw, entry_points
        from tools.harness import Call
        source = '''void f(float *x, float *y) { const tw_step step = {TW_STEP_HARD_SWISH};
          tw_matmul_strided(&(float){1}, 1, x, 9, y, 9, 1, 9, 1, TW_F32F32F32 | TW_STEPS,
                            &(tw_epilogue){.steps = &step, 1}, tw_cpu_data); }'''
        x, y = np.arange(-4, 5, dtype="f4"), np.zeros(9, "f4")
        entry_points.Caller(tw.Target.host()).run(source, [Call("f", [x, y])])
        assert np.allclose(y, x * np.clip(x + 3, 0, 6) / 6)
        # The lanes past the last column must not trap.
        a, by = np.full((5, 3), 10, np.int8), np.arange(1, 6, dtype=np.int32)
        assert (tw.matmul(a, a.T, epilogue=[("over", by)]) == 300 // by).all()""",
    )
    tree.python("from_c.py", PYTHONPATH="embed:tests", TILEWRIGHT_LIBRARY="mine-built")


def test_adding_an_instruction_set(tree):
    needs_to_run(Target("x86_64", cpu="haswell"))
    wasmtime = pytest.importorskip("wasmtime")
    printed = follow("An instruction set", tree, "f32f32f32")
    assert ran(printed, "tw_mmt4d_tile_f32f32f32_6x16x1_x86_64_fma3")
    module = wasmtime.Module.from_file(wasmtime.Engine(), str(tree / "matmul.wasm"))
    assert not module.imports and any("matmul" in export.name for export in module.exports)


@pytest.mark.skipif(not shutil.which("qemu-ppc"), reason="qemu-ppc is not installed")
def test_adding_an_architecture(tree):
    printed = follow("An architecture", tree, "f32f32f32")
    assert all(ran(printed, f"tw_{op}_tile_f32f32f32_4x8x1_ppc32_altivec") for op in ("mmt4d", "matmul"))
    # ELF of 32 bits, big-endian.
    assert (tree / "matmul.o").read_bytes().startswith(b"\x7fELF\1\2")


def test_adding_an_operation(tree):
    title, spec = "An operation", "ukernels/softmax/tiles.yaml"
    assert "```diff" not in tutorial(title)
    printed = follow(title, tree, "f32f32")
    assert re.findall(r"^tw_softmax_tile_f32f32_(\w+)_generic +natively", printed, re.M) == ["1x8x1", "2x8x1"]

    built = tree / "build" / Target.host().library_name
    manifest = json.loads((built / "manifest.json").read_text())
    assert manifest["operations"]["softmax"]["rank"] == 2
    assert manifest["pieces"]["softmax"] == ["tw_softmax"]
    assert "\nvoid tw_softmax(float *out," in (built / "tilewright.h").read_text()

    check = ("-m", "tools", "check", spec)
    tree.replace("templates/ops/softmax_tiles.c.j2", "x - __builtin_reduce_max(most[row])", "x")
    assert "FAILED: tw_softmax_tile_f32f32_1x8x1_generic" in tree.python(*check, fails=True)
    for old, new, complaint in [
        ("2x8x1", "15x8x1", f"{spec}:5: tiles: 15x8x1: needs 33 registers, and generic has 32"),
        ("unroll: 2", "unroll: all", f"{spec}:6: unroll: 'all' is not valid here; write a whole number"),
    ]:
        tree.replace(spec, old, new)
        assert complaint in tree.python(*check, fails=True)


def test_check_blames_a_wrong_atom_under_qemu(tree):
    needs_to_run(Target("arm_32", features="+neon"))
    atom = "extends: neon\natoms: [{types: f32f32f32, shape: 1x4x1, multiply: $acc + $lhs * $rhs}]\n"
    tree.write("mine/arch/arm_32/plain.yaml", atom)
    tree.write("mine/plain.yaml", "{op: mmt4d, arch: arm_32, isa: plain, types: f32f32f32, tiles: 1x4x1}")
    command = ("-m", "tools", "check", "mine/plain.yaml", "specs=mine")
    assert re.search(r"1x4x1_arm_32_plain +emulated", tree.python(*command))
    tree.replace("mine/arch/arm_32/plain.yaml", "$acc +", "$acc -")
    assert "FAILED: tw_mmt4d_tile_f32f32f32_1x4x1_arm_32_plain" in tree.python(*command, fails=True)


def test_search_tries_each_legal_shape_and_writes_one_that_builds(tree):
    atom = "extends: generic\nregisters: 6\natoms: [{types: f32f32f32, shape: 1x4x1}]\n"
    tree.write("mine/arch/few.yaml", atom)
    tree.write("mine/best.yaml", "# Kept.\n{op: matmul, isa: few, types: f32f32f32, tiles: 1x4x1}\n")
    search = ("-m", "tools", "search", "--isa", "few", "--types", "f32f32f32", "-o", "mine/best.yaml")
    printed = tree.python(*search, "specs=mine")
    # The sums, the shorter operand and one more must fit in six registers.
    shapes = {f"{m}x{4 * n}x1" for m in range(1, 7) for n in range(1, 7) if m * n + min(m, n) + 1 <= 6}
    assert set(re.findall(r"^(\d+x\d+x1) ", printed, re.M)) == shapes
    text = (tree / "mine/best.yaml").read_text()
    (best,) = list(yaml.safe_load_all(text))[1]["tiles"]
    assert text.startswith("# Kept.") and f"The best is {best}," in printed
    assert "few_f32f32f32" in tree.python("-m", "tools", "labels", "specs=mine", "types=f32f32f32")
