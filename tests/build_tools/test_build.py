"""The build's guarantees, each shown on a copy of the tree."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright as tw
from checkouts import ROOT, SMALL, Checkout
from tools.engine import bitcode, toolchain
from tools.spec import specs

DATA, BUILT = "embed/tilewright/data/x86_64", "build/x86_64"
PIECE, OWN_TILE = "avx2_f32f32f32", "tw_mmt4d_tile_f32f32f32_3x16x1_x86_64_avx2"
SPEC = "op: mmt4d\narch: x86_64\nisa: avx2\ntypes: f32f32f32\ntiles: [3x16x1]\n"
slow = pytest.mark.slow


def remade(steps):
    """The pieces among them."""
    return {name for name in steps.get("compile", set()) | steps.get("cached", set()) if "." not in name}


def tiles(tree, folder=DATA):
    return {tile["name"]: tile for tile in json.loads((tree / folder / "manifest.json").read_text())["tiles"]}


def test_only_content_matters(tree):
    for path in tree.folder.rglob("*.[ch]"):
        path.touch()
    tree.append("ukernels/x86_64/avx2.yaml", "# A remark.\n")
    tree.append("tools/gen/generate.py", "# A remark.\n")
    assert set(tree.scons()) <= {"describe"}  # compile_commands.json names the new folder
    assert tree.scons() == {}


@slow
@pytest.mark.parametrize("arch", specs.tree().architectures)
def test_the_linked_library_is_valid_ir(arch):
    """The build verifies each piece, and saves the time of verifying them again once they are linked."""
    bitcode.parse(tw.bitcode(arch)).verify()


def test_a_cut_down_build_has_only_what_was_chosen(built):
    assert {
        (tile["isa"], tile["types"]) for tile in tiles(built).values() if "generic" not in tile["isa"]
    } == {("avx2", "f32f32f32")}
    assert not list((built / DATA).glob("pieces/*s8s8s32*"))


def test_a_build_without_quantised_products_takes_no_others_for_them(built):
    code = "from tilewright import Target, library\n"
    code += "built = library.library_for(Target('x86_64'))\n"
    code += "print([*built.products_of('quantized')], [*built.products_of('mmt4d')])"
    assert built.python("-c", code) == "[] ['f32f32f32']\n"
    explain = ("-m", "tilewright", "explain", "64x64x64", "--arch", "x86_64", "--cpu", "haswell", "--types")
    assert "tw_matmul_tile_f32f32f32" in built.python(*explain, "f32f32f32")
    assert "no tile multiplies f32 by u4" in built.python(*explain, "f32u4f32", fails=True)


def test_a_spec_rebuilds_its_own_piece_and_its_tiles_leave_with_it(tree):
    before = tree.files(DATA)
    tree.write("ukernels/x86_64/zz.yaml", SPEC)
    assert remade(tree.scons()) == {PIECE, "select_f32f32f32"}
    assert OWN_TILE in tiles(tree)
    why = tree.python("-m", "tools", "why", f"//arch/x86_64:{PIECE}", *SMALL)
    assert f"src/{PIECE}.c changed" in why and "ukernels/x86_64/zz.yaml is new" in why
    (tree / "ukernels/x86_64/zz.yaml").unlink()
    assert "compile" not in tree.scons()
    assert tree.files(DATA) == before


@slow
def test_the_pieces_of_a_deleted_spec_leave_the_build_and_the_package(tree):
    (tree / "ukernels/x86_64/avx2.yaml").unlink()
    tree.scons()
    assert "avx2" not in {tile["isa"] for tile in tiles(tree).values() if tile["op"] == "mmt4d"}
    for path in (f"{DATA}/pieces/{PIECE}.bc", f"{BUILT}/pieces/{PIECE}.bc", f"{BUILT}/src/{PIECE}.c"):
        assert not (tree / path).exists() or b"tw_mmt4d_tile_f32" not in (tree / path).read_bytes()
    assert OWN_TILE.replace("3x", "6x").encode() not in (tree / DATA / "ukernels.bc").read_bytes()


@slow
@pytest.mark.parametrize(
    ("name", "old", "new", "rebuilt", "spared"),
    [
        ("ukernels/dense/block.h", "#include", "// New.\n#include", PIECE, "mmt4d_pack"),
        ("templates/entries.j2", "typedef ", "// New.\ntypedef ", PIECE, "mmt4d"),
        ("arch/x86_64/avx2.yaml", "($lhs, $rhs,", "($rhs, $lhs,", PIECE, "generic_f32f32f32"),
        ("tools/spec/names.py", "tw_epilogue_", "tw_end_", PIECE, "select_f32f32f32"),
    ],
)
def test_a_change_rebuilds_what_depends_on_it_and_no_more(tree, name, old, new, rebuilt, spared):
    tree.replace(name, old, new)
    reached = tree.python("-m", "tools", "rdeps", name, *SMALL).split()
    steps = remade(tree.scons())
    assert rebuilt in steps and not steps & {spared, "panels_f32_f32", "any_f32f32f32"}
    assert {f"//arch/x86_64:{step}" for step in steps} <= set(reached)


@slow
def test_a_label_is_built_alone(tmp_path):
    fresh = Checkout(tmp_path / "tree")
    steps = fresh.scons("//arch/x86_64:avx2")
    assert PIECE in remade(steps) and all("avx2" in name for name in remade(steps))
    assert not (fresh / BUILT / "manifest.json").exists() and not (fresh / DATA).exists()


def test_the_graph_can_be_queried(built):
    needs = built.python("-m", "tools", "deps", "//arch/x86_64:avx2", *SMALL).split()
    assert {"arch/x86_64/avx2.yaml", "templates/entries.j2", "ukernels/dense/block.h"} <= set(needs)
    assert "ukernels/mmt4d/pack.c" not in needs and "arch/x86_64/avx512.yaml" not in needs
    graph = built.python("-m", "tools", "graph", "//arch/x86_64:library", *SMALL)
    assert graph.startswith("digraph") and f'"//arch/x86_64:{PIECE}" -> "//arch/x86_64:ukernels.bc";' in graph


@pytest.mark.parametrize(
    ("word", "complaint"),
    [
        ("//arch/x86_64:avx3", "unknown label; did you mean //arch/x86_64:avx2?"),
        ("cahce=x", "unknown option; did you mean cache?"),
        pytest.param("avx2", "unknown label; did you mean //arch/x86_64:avx2?", marks=slow),
        pytest.param("arch=x86_46", "did you mean x86_64?", marks=slow),
        pytest.param("types=f32f32f31", "did you mean f32f32f32?", marks=slow),
        pytest.param("specs=nowhere", "no such folder", marks=slow),
    ],
)
def test_a_wrong_word_is_refused(built, word, complaint):
    assert complaint in built.refusal(word)


def test_a_folder_with_other_files_is_not_built_into(built, tmp_path):
    (source := tmp_path / "x86_64/src/main.c").parent.mkdir(parents=True)
    source.touch()
    assert "holds files that no build made" in built.refusal(f"out={tmp_path}")
    assert source.exists()


def test_help_names_every_option(built):
    text = built.python("-m", "SCons", "-h")
    assert all(f"{name}=" in text for name in ("arch", "specs", "types", "isas", "cache", "clang", "verbose"))


@slow
def test_verbose_shows_commands_and_reasons(tree):
    tree.append("ukernels/mmt4d/pack.c", "// New, to show a command.\n")
    printed = tree.python("-m", "SCons", *SMALL, "verbose=1")
    assert "because ukernels/mmt4d/pack.c changed" in printed and "-ffreestanding" in printed


def test_the_compilation_database_has_commands_that_work(built):
    entries = json.loads((built / "build/compile_commands.json").read_text())
    assert len(entries) == len(list((built / BUILT).glob("pieces/*.bc")))
    entry = next(entry for entry in entries if entry["file"].endswith(f"{PIECE}.c"))
    compiler, *arguments = entry["arguments"]
    assert compiler == "clang"
    command = [*toolchain.CLANG, *arguments]
    assert (
        subprocess.run(command, cwd=entry["directory"], capture_output=True, check=True).stdout[:2] == b"BC"
    )


@slow
def test_another_folder_and_environment_give_the_same_bytes(built, tmp_path):
    other = Checkout(tmp_path / "a name with $paces")
    other.write("traps/stdint.h", "#error CPATH was read\n")
    other.write("traps/clang", "#!/bin/sh\nexit 1\n")
    (other / "traps/clang").chmod(0o755)
    traps = str(other / "traps")
    settings = dict.fromkeys(("CPATH", "C_INCLUDE_PATH"), traps) | {"PATH": traps, "CC": "false"}
    settings |= {"CFLAGS": "-O0", "CCC_OVERRIDE_OPTIONS": "+-g", "LC_ALL": "POSIX", "PYTHONHASHSEED": "7"}
    assert "cached" not in other.scons("-j1", SCONSFLAGS="", **settings)
    assert other.files(BUILT) == built.files(BUILT)
    assert other.files(DATA) == built.files(DATA)


@slow
def test_an_earlier_architecture_does_not_change_the_runtimes_object(built, tree):
    """WebAssembly's back end changes the least size of a jump table, for its whole process."""
    (tree / BUILT / "runtime.ELF.o").unlink()
    labels = ("//arch/wasm32:generic_f32f32f32", "//arch/x86_64:runtime.ELF.o")
    assert tree.scons("-j1", *labels, SCONSFLAGS="")["link"] == {"runtime.ELF.o"}
    assert (tree / BUILT / "runtime.ELF.o").read_bytes() == (built / BUILT / "runtime.ELF.o").read_bytes()


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        pytest.param("#include <stdio.h>", "'stdio.h' file not found", marks=slow),
        (
            "int elsewhere(void);\nint f(void) { return elsewhere(); }",
            "ukernels/new.c: elsewhere is undefined",
        ),
        pytest.param(
            "int f(void) { static int calls; return ++calls; }",
            "ukernels/new.c: f.calls is mutable global state",
            marks=slow,
        ),
        pytest.param('#include "/absolute.h"', "ukernels/new.c:1: the build cannot follow this", marks=slow),
        pytest.param("_Thread_local int count;", "ukernels/new.c: count is mutable global state", marks=slow),
        pytest.param("void tw_pack(void) {}", "also defined in ukernels/mmt4d/pack.c", marks=slow),
    ],
)
def test_a_library_that_could_not_stand_alone_is_refused(tree, source, complaint):
    before = tree.files(DATA)
    tree.write("ukernels/new.c", source + "\n")
    assert complaint in tree.refusal()
    assert tree.files(DATA) == before


def clang_that_claims(version, tree):
    script = f"""#!/bin/sh
        case "$1" in
          --version) echo "clang version {version}" ;;
          -print-resource-dir) echo "{toolchain.BUILTIN_HEADERS.parent}" ;;
          *) exec "{toolchain.CLANG[0]}" clang "$@" ;;
        esac"""
    tree.write("other-clang", script)
    (tree / "other-clang").chmod(0o755)
    return "clang=./other-clang"


@slow
def test_the_toolchain_is_part_of_the_signature_and_may_not_be_too_new(tree):
    assert "cannot read the bitcode of clang version 99.0.0" in tree.refusal(
        clang_that_claims("99.0.0", tree)
    )
    assert tree.scons(clang_that_claims("19.1.0", tree), "//arch/x86_64:mmt4d_pack")["compile"] == {
        "mmt4d_pack"
    }


@slow
def test_a_fresh_checkout_compiles_nothing_from_a_warm_cache(built, tmp_path):
    fresh = Checkout(tmp_path / "elsewhere")
    assert not {"compile", "link"} & set(fresh.scons())
    assert fresh.files(DATA) == built.files(DATA)


@slow
def test_concurrent_builds_share_a_cache_and_damaged_entries_are_misses(built, tmp_path):
    cache, label = tmp_path / "cache", "//arch/x86_64:avx2"
    trees = [Checkout(tmp_path / name) for name in "abc"]
    command = [
        sys.executable,
        "-m",
        "SCons",
        "-s",
        *SMALL,
        f"cache={cache}",
        label,
        "//arch/x86_64:mmt4d_pack",
    ]
    builds = [subprocess.Popen(command, cwd=tree.folder, env=tree.environment()) for tree in trees[:2]]
    assert [build.wait() for build in builds] == [0, 0]
    first, second, *others = entries = sorted(path for path in cache.rglob("*") if path.is_file())
    assert len(entries) == len(trees[0].files(f"{BUILT}/pieces")) > 2
    sound = second.read_bytes()
    first.write_bytes(sound)
    second.write_bytes(sound[:-9] + bytes([sound[-9] ^ 1]) + sound[-8:])
    for entry in others:
        entry.write_bytes(entry.read_bytes()[:200])
    assert "cached" not in trees[2].scons(f"cache={cache}", label, "//arch/x86_64:mmt4d_pack")
    for tree in trees:
        assert tree.files(f"{BUILT}/pieces").items() <= built.files(f"{BUILT}/pieces").items()


@slow
def test_altered_outputs_are_made_again(built, tree):
    (tree / BUILT / "pieces/mmt4d_pack.bc").write_bytes(b"BC")
    (tree / DATA / "pieces/mmt4d_product.bc").unlink()
    tree.write(f"{DATA}/pieces/stray.bc", "")
    assert remade(tree.scons()) == {"mmt4d_pack"}
    assert tree.files(DATA) == built.files(DATA)


def signal_a_job_thread(process, sign):
    """Linux may give a process's signal to any thread, and prefers the one whose id it was sent to."""
    threads = {int(each.name) for each in Path(f"/proc/{process}/task").iterdir()}
    os.kill(min(threads - {process}), sign)


@slow
@pytest.mark.parametrize(
    ("send", "sign"),
    [(os.killpg, signal.SIGINT), (os.killpg, signal.SIGKILL), (signal_a_job_thread, signal.SIGINT)],
)
def test_an_interrupted_build_leaves_nothing_that_is_trusted(built, tree, send, sign):
    original = (tree / "ukernels/kernel.h").read_text()
    # It lands past the header's guard, so it must be one that may be repeated.
    tree.append("ukernels/kernel.h", "__attribute__((used)) static int changed;\n")
    command = [sys.executable, "-u", "-m", "SCons", "-j2", *SMALL]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        command, cwd=tree.folder, env=tree.environment(SCONSFLAGS=""), start_new_session=True, **pipes
    ) as build:
        compiling = (line for line in build.stdout if line.startswith("compile"))
        for _ in range(6):
            next(compiling)
        send(build.pid, sign)
        rest = build.stdout.read()
    assert build.returncode != 0 and "Traceback" not in rest and len(re.findall("^compile", rest, re.M)) < 5
    assert not (tree / BUILT / "manifest.json").exists()
    assert tree.files(DATA) == built.files(DATA)
    tree.write("ukernels/kernel.h", original)
    tree.scons()
    assert tree.files(BUILT) == built.files(BUILT)


@slow
def test_a_build_for_firmware_compiles_without_the_hosts_library(built, tmp_path):
    built.scons("arch=arm_32", "isas=neon", f"out={tmp_path}")
    command = ("compile", ROOT / "examples/matmul.mlir", "--arch", "arm_32", "--features", "+neon")
    printed = built.python(
        "-m", "tilewright", *command, "-o", tmp_path / "m.o", TILEWRIGHT_LIBRARY=str(tmp_path)
    )
    assert "_arm_32_neon" in printed


@slow
def test_an_installed_package_uses_a_build_with_outside_specs(tree, tmp_path):
    before = tree.files(DATA)
    (tmp_path / "my specs").mkdir()
    (tmp_path / "my specs/odd name\\\n#error.yml").write_text(SPEC)
    tree.scons(f"specs={tmp_path / 'my specs'}", f"out={tmp_path / 'out'}")
    listing = ("-m", "tilewright", "tiles", "--arch", "x86_64", "--json")
    assert OWN_TILE in tree.python(*listing, TILEWRIGHT_LIBRARY=str(tmp_path / "out"))
    assert OWN_TILE not in tree.python(*listing) and tree.files(DATA) == before
