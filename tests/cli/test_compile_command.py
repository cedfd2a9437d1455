"""`tilewright compile`: the files that it writes. Foreign objects here are compiled only."""

import ctypes
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as binding
import numpy as np
import pytest

import tilewright as tw
from checkouts import ROOT
from compiled import Compiled, command, source
from tilewright.aot.module import FUNCTION_LIMIT
from tilewright.compiler import toolchain
from tilewright.library import library_for
from tilewright.support import llvm
from tools.engine.toolchain import BUILTIN_HEADERS
from tools.harness import undefined_symbols

EXAMPLE = ROOT / "examples" / "matmul.mlir"
SMALL = source(M=2, N=3, K=4)

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def compile_text(capsys, text, *words):
    Path("f.mlir").write_text(text)
    return command(capsys, "compile", "f.mlir", *words)


def defined(path):
    return set(re.findall(r"^define .*?@([\w.]+)\(", Path(path).read_text(), re.MULTILINE))


def test_every_stage_of_the_example(capsys):
    status, out, err = command(capsys, "compile", EXAMPLE, "--cpu", "znver4", "-o", "m.o", "--dump-dir", "d")
    assert (status, err) == (0, "")
    stages = {f"m.{stage}.{form}" for stage in ("codegen", "linked", "optimized") for form in ("ll", "bc")}
    assert {path.name for path in Path("d").iterdir()} == stages | {"m.s", "m.o"}
    assert Path("d/m.o").read_bytes() == Path("m.o").read_bytes()

    tiles, selected = library_for(tw.Target(cpu="znver4")).tiles, out.split()
    assert selected and all("avx512f" in tiles[name].features for name in selected)
    assert not any(name.startswith("tw_") for name in defined("d/m.codegen.ll"))
    entry_points = {"tw_mmt4d", "tw_mmt4d_info", "tw_pack", "tw_unpack", "tw_query_tile_sizes_2d"}
    candidates = {name for name, tile in tiles.items() if tile.types == "f32f32f32"}
    assert defined("d/m.linked.ll") >= entry_points | candidates > set(selected)
    assert all(name.startswith("matmul_dynamic") for name in defined("d/m.optimized.ll"))
    assert not re.search(r"@tw_\w+\(", Path("d/m.optimized.ll").read_text())
    assert undefined_symbols(Path("m.o").read_bytes()) == []
    assert re.search(r"vfmadd231ps\s.*%zmm", Path("d/m.s").read_text())


def test_the_example_for_haswell_uses_ymm_only(capsys):
    assert command(capsys, "compile", EXAMPLE, "--cpu", "haswell", "-o", "m.s")[0] == 0
    assembly = Path("m.s").read_text()
    assert re.search(r"vfmadd231ps\s.*%ymm", assembly)
    assert "zmm" not in assembly


@pytest.mark.parametrize(("cpu", "prefetches"), [("skylake-avx512", True), ("znver4", False)])
def test_only_cores_that_need_it_prefetch_each_step(capsys, cpu, prefetches):
    assert compile_text(capsys, source(M=48, N=1024, K=1024), "--cpu", cpu, "-o", "m.s")[0] == 0
    assert ("prefetcht0" in Path("m.s").read_text()) == prefetches


def test_the_example_for_the_x86_64_baseline_is_right():
    compiled = Compiled(EXAMPLE.read_text(), tw.Target(cpu="x86-64"))
    assert not re.search("[yz]mm|vfmadd", compiled.linked.assembly)
    compiled.check((37, 45, 29), (1, 300, 200), (40, 150, 600), (3, 2, 0))


@pytest.mark.parametrize(
    ("triple", "magic", "symbol"),
    [
        ("x86_64-apple-macos", b"\xcf\xfa\xed\xfe\x07", b"\0_f_dispatch\0"),
        ("aarch64-pc-windows-msvc", b"\x64\xaa", b"f_dispatch\0"),
        ("riscv32-unknown-elf", b"\x7fELF\x01", b"\0f_dispatch\0"),
        pytest.param(
            "arm64-apple-macos", b"\xcf\xfa\xed\xfe\x0c", b"\0_f_dispatch\0", marks=pytest.mark.slow
        ),
        pytest.param("x86_64-w64-mingw32", b"\x64\x86", b"f_dispatch\0", marks=pytest.mark.slow),
        pytest.param("wasm32-unknown-unknown", b"\0asm", b"f_dispatch", marks=pytest.mark.slow),
    ],
)
def test_the_triple_sets_the_object_format(capsys, triple, magic, symbol):
    assert compile_text(capsys, SMALL, "--triple", triple, "-o", "f.o")[0] == 0
    code = Path("f.o").read_bytes()
    assert code.startswith(magic)
    assert symbol in code


@pytest.mark.skipif(sys.platform != "linux", reason="a .so is ELF")
def test_several_functions_in_a_shared_library_and_their_header(capsys):
    text = source(name="small.one", M=2, N=3, K=4) + source(
        "matvec", "i8 i8 i32", name="int", fill=1, M=2, K=2
    )
    assert compile_text(capsys, text, "-o", "lib.so", "--prefix", "my_")[0] == 0
    library = ctypes.CDLL(str(Path("lib.so").resolve()))
    a, b, c = np.ones((2, 4), np.float32), np.ones((4, 3), np.float32), np.ones((2, 3), np.float32)
    scratch = ctypes.create_string_buffer(library.my_small_one_scratch_size() + library.my_int_scratch_size())
    assert library.my_small_one(a.ctypes, b.ctypes, c.ctypes, c.ctypes, scratch) == 0
    assert c.tolist() == [[5] * 3] * 2
    a, b, c = np.array([[1, 2], [3, 4]], np.int8), np.array([5, -6], np.int8), np.zeros(2, np.int32)
    assert library.my_int(a.ctypes, b.ctypes, c.ctypes, scratch) == 0
    assert c.tolist() == [-6, -8]

    user = (
        b'#include "lib.h"\n#include "lib.h"\nsize_t size(void) { return my_int_scratch_size() + TW_DONE; }'
    )
    flags = [
        "-c",
        "-ffreestanding",
        "-Wall",
        "-Wextra",
        "-pedantic",
        "-Werror",
        "-isystem",
        str(BUILTIN_HEADERS),
    ]
    for language in (["-std=c99"], ["-xc++"]):
        inputs = {"user.c": user, "lib.h": Path("lib.h").read_bytes()}
        code = toolchain.run("clang", [*flags, *language, "user.c"], inputs, "a user")
        assert undefined_symbols(code) == ["my_int_scratch_size"]


def test_bitcode_joins_a_callers_module(capsys):
    words = ["--arch", "arm_64", "--epilogue", "bias,low", "--prepack-rhs", "-o", "f.bc"]
    assert compile_text(capsys, source(fill="0.0", M=8, N=16, K=32), *words)[0] == 0
    context = binding.create_context()
    caller = """declare i32 @f(ptr, ptr, ptr, ptr, ptr, ptr)
    define i32 @layer(ptr %a, ptr %w, ptr %c, ptr %bias, ptr %low, ptr %scratch) {
      %status = call i32 @f(ptr %a, ptr %w, ptr %c, ptr %bias, ptr %low, ptr %scratch)
      ret i32 %status
    }"""
    module = llvm.parse(Path("f.bc").read_bytes(), context)
    module.link_in(llvm.parse(caller, context))
    linked = tw.link(module, tw.Target("arm_64"))
    assert undefined_symbols(linked.object) == []
    assert "fmla" in linked.assembly


@pytest.mark.parametrize(
    ("text", "words", "reason"),
    [
        (SMALL, ["--arch", "riscv_32"], "generic tile. .*generic-rv32 lacks .*zve32f"),
        (source("mmt4d", M0=3, N0=5, K0=1), ["--cpu", "haswell"], "generic tile. .* for haswell are .*8x8x1"),
    ],
)
def test_the_generic_tile_is_never_silent(capfd, text, words, reason):
    status, out, err = compile_text(capfd, text, "-o", "f.o", *words)
    assert status == 0
    assert re.fullmatch(f"tilewright: note: @f runs on the {reason}.*\n", err)
    assert "generic" in out


def test_an_mmt4d_tile_of_any_width_is_not_called_generic(capsys):
    text, target = source("mmt4d", M0=7, N0=48, K0=1), ["--arch", "riscv_64", "--features", "+v"]
    outcome = compile_text(capsys, text, *target, "-o", "f.ll")
    assert outcome == (0, "tw_mmt4d_tile_f32f32f32_7xNx1_riscv_64_v\n", "")


def test_mmt4d_selects_the_tile_of_its_shape(capsys):
    text = source("mmt4d", M0=8, N0=8, K0=1)
    outcome = compile_text(capsys, text, "--cpu", "haswell", "-o", "f.ll")
    assert outcome == (0, "tw_mmt4d_tile_f32f32f32_8x8x1_x86_64_avx2\n", "")
    assert defined("f.ll") == {"f", "f_dispatch", "f_scratch_size"}


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        (
            source(M=65536, N=65536, K=1),
            "--arch riscv_32",
            "f.mlir:2: result, 65536x65536xf32, takes 17179869184",
        ),
        (source(N=65536, K=8192), "--arch arm_32", "rhs, 8192x65536xf32, takes 2147483648 bytes"),
        (source(M=1 << 40, N=1 << 40), "", "64-bit pointers"),
        (source(types="f64 f32 f32"), "", "f.mlir:2: no tile multiplies f64 by f32 into f32"),
        (source("mmt4d", "f16 f32 f32"), "", "unknown types 'f16f32f32' for linalg.mmt4d"),
        (source("mmt4d", "i8 i4 i32", K0=3), "", "K0 is 3; with s4 it must be a multiple of 2"),
        (source("mmt4d"), "--strided", "takes no epilogue"),
        (source(name="int"), "", "'int' cannot name a C function"),
        (source(name="tw_pack"), "", "'tw_pack' cannot name a C function"),
        (source() + source(name="f_dispatch"), "", "@f_dispatch and @f both need the C name f_dispatch"),
        ("".join(source(name=f"f{n}") for n in range(FUNCTION_LIMIT + 1)), "", "limit of 256 functions"),
        (SMALL, "--function g", "unknown function 'g' in f.mlir; choose from f"),
        (SMALL, "--epilogue baias", "unknown epilogue step 'baias'; did you mean bias"),
        (SMALL, "--out-type s4", "unknown output type 's4' for f32 results"),
        (SMALL, "--out-type f64", "f64 results would have only the precision of their f32 sums"),
        (source(types="i16 i16 i32"), "--out-type f64", "s32 sums can wrap past K = 1, so they cannot"),
        (source(types="i8 i8 i32", K=1 << 17), "--out-type f32", "s32 sums can wrap past K = 131071"),
        (SMALL, "--harts 2", "--harts does not apply"),
        (SMALL, "--cpu znver44", "did you mean znver4?"),
        (SMALL, "-o f.exe", "must end in one of .o"),
        (SMALL, "-o nowhere/f.o", "there is no folder nowhere"),
        (SMALL, "-o f.so --triple x86_64-apple-macos", "a .so is ELF"),
        (SMALL, "--dump-dir f.mlir", "f.mlir: File exists"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_take_one_line_and_leave_no_file(capsys, text, words, message):
    status, out, err = compile_text(capsys, text, "-o", "f.o", *words.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert [path.name for path in Path().iterdir()] == ["f.mlir"]


def test_only_a_header_of_ours_is_replaced(capsys):
    for _ in range(2):
        assert compile_text(capsys, SMALL, "-o", "f.ll")[0] == 0
    Path("f.h").write_text("int mine;\n")
    status, _, err = compile_text(capsys, SMALL, "-o", "f.o")
    assert status == 1
    assert "f.h: was not written by Tilewright" in err
    assert Path("f.h").read_text() == "int mine;\n"


def test_ctrl_c_in_the_middle_of_a_write_leaves_the_old_files(capsys, monkeypatch):
    assert compile_text(capsys, SMALL, "-o", "f.o")[0] == 0
    before = {path: path.read_bytes() for path in Path().iterdir()}
    monkeypatch.setattr(Path, "replace", lambda *_: signal.raise_signal(signal.SIGINT))
    outcome = command(capsys, "compile", "f.mlir", "--strided", "-o", "f.o")
    assert outcome == (130, "", "tilewright: interrupted\n")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.slow
def test_another_process_writes_the_same_bytes_without_numpy(capsys):
    assert command(capsys, "compile", EXAMPLE, "-o", "first.o")[0] == 0
    script = "import sys; from tilewright import cli; cli.main(); assert 'numpy' not in sys.modules"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        [sys.executable, "-c", script, "compile", EXAMPLE, "-o", "second.o"], env=environment, check=True
    )
    assert Path("first.o").read_bytes() == Path("second.o").read_bytes()
