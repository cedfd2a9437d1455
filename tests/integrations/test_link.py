"""`tw.link` and `tilewright link`, on modules from clang, from llvmlite and written by hand."""

import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from availability import skipping_if_unavailable
from checkouts import ROOT
from compiled import command
from products import assert_same, environment, operand
from tilewright.integrations import linked_module
from tilewright.library import GENERIC, library_for
from tilewright.support import isolation, llvm
from tilewright.support.errors import InputError
from tools import harness

EXAMPLES = ROOT / "examples" / "link"
HASWELL = tw.Target(cpu="haswell")
INFO = """
@tw_cpu_data = external constant [8 x i64]
declare i32 @tw_mmt4d_info(i32, i32, i32, i32, ptr)
define i32 @has_tile(i32 %m0, i32 %n0, i32 %k0) {
  %found = call i32 @tw_mmt4d_info(i32 %m0, i32 %n0, i32 %k0, i32 1, ptr @tw_cpu_data)
  ret i32 %found
}"""
slow = pytest.mark.slow

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def from_clang(text, target, *flags):
    return harness.compile_c(text, target, "-emit-llvm", *flags)


def packed_example(target, *flags, tile=(8, 8, 1)):
    shape = "M0 = {}, N0 = {}, K0 = {}".format(*tile)
    text = (EXAMPLES / "packed.c").read_text().replace("M0 = 8, N0 = 8, K0 = 1", shape)
    return from_clang(text, target, *flags)


def own_shape(target):
    """The first f32 shape for which the target has a tile."""
    tiles = library_for(target).tiles_of("f32f32f32")
    return next(tile.shape for tile in tiles if tile.op == "mmt4d" and tile.shape and tile.runs_on(target))


def defined(linked):
    return re.findall(r"^define .*?@([\w.]+)\(", linked.llvm_ir, re.MULTILINE)


def run(linked, function, *arguments):
    with skipping_if_unavailable():
        return harness.Program(linked.target, linked.object).run([harness.Call(function, arguments)])


def check_packed_product(linked, tile):
    (m0, n0, k0), (m, n, k) = tile, (2, 3, 5)
    lhs, rhs = operand((m, k, m0, k0), np.float32), operand((n, k, n0, k0), np.float32)
    out = np.full((m, n, m0, n0), np.nan, np.float32)
    run(linked, "multiply_packed", lhs, rhs, out, m, n, k)
    assert_same(out, np.einsum("mkiq,nkjq->mnij", lhs, rhs))


@pytest.mark.parametrize(
    ("options", "level", "isa"),
    [
        ({"cpu": "haswell"}, "-O0", "avx2"),
        pytest.param({"cpu": "x86-64"}, "-O2", "sse2", marks=slow),
        pytest.param({"arch": "arm_64"}, "-Os", "neon", marks=slow),
        pytest.param({"arch": "arm_32", "features": "+neon"}, "-O2", "neon", marks=slow),
        pytest.param({"arch": "riscv_64", "features": "+v,+zvl256b"}, "-O2", "v", marks=slow),
        pytest.param({"arch": "riscv_32", "features": "+zve32f"}, "-O2", "zve32f", marks=slow),
    ],
    ids=str,
)
def test_a_module_from_clang_keeps_one_inlined_tile(options, level, isa):
    target = tw.Target(**options)
    tiles = library_for(target).tiles
    shape = next(
        tile.shape
        for tile in tiles.values()
        if (tile.op, tile.isa, tile.types) == ("mmt4d", isa, "f32f32f32")
    )
    linked = tw.link(packed_example(target, level, "-g", tile=shape), target)
    assert [(tiles[name].isa, tiles[name].shape) for name in linked.tiles] == [(isa, shape)]
    assert (defined(linked), linked.fallbacks) == (["multiply_packed"], ())
    check_packed_product(linked, shape)


def test_the_llvmlite_example(capsys):
    linked = runpy.run_path(str(EXAMPLES / "with_llvmlite.py"))["linked"]
    (name,) = linked.tiles
    assert library_for(linked.target).tiles[name].isa != GENERIC
    assert capsys.readouterr().out == f"selected {name}\n"
    assert defined(linked) == ["multiply"]


@slow
def test_the_command_reports_the_tile_and_writes_every_stage(capsys):
    Path("m.bc").write_bytes(packed_example(HASWELL))
    outcome = command(capsys, "link", "m.bc", "--cpu", "haswell", "-o", "m.o", "--dump-dir", "d")
    assert outcome == (0, "selected tw_mmt4d_tile_f32f32f32_8x8x1_x86_64_avx2\n", "")
    stages = {f"m.{stage}.{form}" for stage in ("codegen", "linked", "optimized") for form in ("ll", "bc")}
    assert {path.name for path in Path("d").iterdir()} == stages | {"m.s", "m.o"}
    assert Path("d/m.o").read_bytes() == Path("m.o").read_bytes()
    assert harness.undefined_symbols(Path("m.o").read_bytes()) == []
    assert re.search(r"vfmadd231ps\s.*%ymm", Path("d/m.s").read_text())


@slow
def test_the_generic_tile_comes_with_its_reason(capsys):
    Path("m.bc").write_bytes(packed_example(HASWELL, tile=(3, 5, 2)))
    status, out, err = command(capsys, "link", "m.bc", "--cpu", "haswell", "-o", "m.ll")
    assert status == 0
    assert re.fullmatch(r"selected tw_\w+generic\w*\n", out)
    assert re.fullmatch(r"tilewright: note: f32f32f32 falls back on the generic tile. .*8x8x1.*\n", err)


_IREE_CALLER = """
#include <stdint.h>
typedef intptr_t word;
extern const uint64_t tw_cpu_data[8];
enum { F32 = 1, INNER = 0x100, OUTER = 0x200, ACCUMULATE = 0x100, GENERIC = 0x200 };

#ifdef STRUCTS
typedef struct { const void *data; word offset, stride; } buffer;
#define FLAGS_AND_CPU uint32_t flags; const uint64_t *cpu_data;
typedef struct { buffer lhs, rhs, out; word sizes[3]; int32_t tile[3]; FLAGS_AND_CPU } mmt4d_params;
typedef struct { buffer in, out; word sizes[6]; uint64_t padding; FLAGS_AND_CPU } pack_params;
typedef struct { buffer in, out; word sizes[6]; FLAGS_AND_CPU } unpack_params;
int iree_uk_mmt4d(const mmt4d_params *);
int iree_uk_pack(const pack_params *);
int iree_uk_unpack(const unpack_params *);
#define CALL(operation, ...) iree_uk_##operation(&(operation##_params){__VA_ARGS__, tw_cpu_data})
#define STRIDES(outer, inner) outer
#else
int iree_uk_mmt4d(const void *, word, word, const void *, word, word, void *, word, word, word, word, word,
                  int32_t, int32_t, int32_t, uint32_t, const uint64_t *);
int iree_uk_pack(const void *, word, word, word, void *, word, word, word, word, word, word, word, word, word,
                 uint64_t, uint32_t, const uint64_t *);
int iree_uk_unpack(const void *, word, word, word, void *, word, word, word, word, word, word, word, word,
                   word, uint32_t, const uint64_t *);
#define CALL(operation, ...) iree_uk_##operation(__VA_ARGS__, tw_cpu_data)
#define STRIDES(outer, inner) outer, inner
#endif

void matmul(const float *a, const float *b, float *c, float *scratch, word M, word N, word K) {
  const word m = (M + M0 - 1) / M0, n = (N + N0 - 1) / N0, rhs = m * K * M0, out = rhs + n * K * N0;
  const word row = n * M0 * N0;
  CALL(pack, a, 0, STRIDES(K, 1), scratch, 0, STRIDES(K * M0, M0), M, K, m, K, M0, 1, 0, F32);
  CALL(pack, b, 0, STRIDES(N, 1), scratch, rhs, STRIDES(K * N0, N0), K, N, n, K, N0, 1, 0,
       F32 | INNER | OUTER);
  CALL(pack, c, 0, STRIDES(N, 1), scratch, out, STRIDES(row, M0 * N0), M, N, m, n, M0, N0, 0, F32);
  CALL(mmt4d, scratch, 0, K * M0, scratch, rhs, K * N0, scratch, out, row, m, n, K, M0, N0, 1,
       F32 | ACCUMULATE | GENERIC);
  CALL(unpack, scratch, out, STRIDES(row, M0 * N0), c, 0, STRIDES(N, 1), m, n, M0, N0, M, N, F32);
}"""


@pytest.mark.parametrize(
    ("style", "options"),
    [
        ("STRUCTS", {}),
        pytest.param("SCALARS", {}, marks=slow),
        pytest.param("STRUCTS", {"arch": "arm_32", "features": "+neon"}, marks=slow),
    ],
    ids=str,
)
def test_a_module_that_calls_irees_names(style, options):
    target = tw.Target(**options)
    m0, n0, _ = shape = own_shape(target)
    linked = tw.link(from_clang(_IREE_CALLER, target, f"-D{style}", f"-DM0={m0}", f"-DN0={n0}"), target)
    assert [library_for(target).tiles[name].shape for name in linked.tiles] == [shape]
    assert defined(linked) == ["matmul"]
    m, n, k = 37, 45, 29
    a, b, c = (operand(size, np.float32) for size in ((m, k), (k, n), (m, n)))
    expected = a @ b + c
    run(linked, "matmul", a, b, c, np.zeros(1 << 14, np.float32), m, n, k)
    assert_same(c, expected)


def test_a_function_is_called_from_python_and_pickles():
    linked = tw.link(INFO)
    has_tile = pickle.loads(pickle.dumps(linked)).function("has_tile")
    assert (linked.tiles, has_tile(*own_shape(linked.target)), has_tile(3, 5, 7)) == ((), 1, 0)
    with pytest.raises(TypeError, match="takes 3 arguments, not 2"):
        has_tile(1, 1)
    with pytest.raises(ValueError, match="argument 1 of has_tile is 4294967296"):
        has_tile(1 << 32, 1, 1)
    with pytest.raises(ValueError, match="exports no function 'f'; it has has_tile"):
        linked.function("f")


@slow
def test_a_module_for_the_host_is_linked_again_on_a_lesser_cpu():
    host = tw.Target.host()
    if "avx2" not in host.features:
        pytest.skip("this CPU has no AVX2 to do without")
    for_any_host, for_this_one = tw.link(INFO), tw.link(INFO, host)
    assert for_any_host.function("has_tile")(8, 8, 1) == 1
    with environment(TILEWRIGHT_CPU="x86-64"):
        assert pickle.loads(pickle.dumps(for_any_host.function("has_tile")))(8, 8, 1) == 0
        with pytest.raises(ValueError, match=r"this machine lacks .*avx2"):
            for_this_one.function("has_tile")(8, 8, 1)


@slow
def test_a_portable_target_keeps_the_candidates_as_calls():
    target = tw.Target("x86_64", portable=True)
    text = (EXAMPLES / "packed.c").read_text().replace("extern const uint64_t tw_cpu_data[8];", "")
    text = text.replace("intptr_t K) {", "intptr_t K, const uint64_t *tw_cpu_data) {")
    linked = tw.link(from_clang(text, target), target)
    assert {library_for(target).tiles[name].isa for name in linked.tiles} >= {"avx2", GENERIC}
    assert "tw_mmt4d_tile_f32f32f32_8x8x1_x86_64_avx2" in defined(linked)


@slow
def test_a_foreign_function_cannot_be_called():
    with pytest.raises(ValueError, match="this machine lacks the architecture"):
        tw.link(INFO, tw.Target("riscv_32")).function("has_tile")(1, 1, 1)


@slow
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_windows_saves_it(encoding):
    Path("m.ll").write_bytes(INFO.replace("\n", "\r\n").encode(encoding))
    assert tw.link(Path("m.ll"), HASWELL).object == tw.link(INFO, HASWELL).object


def _bitcode(text):
    return llvm.parse(text).as_bitcode()


def _from_llvm_32(bitcode):
    """The first digit of the producer, LLVM22, is the sixth 6-bit field from byte 16."""
    return (int.from_bytes(bitcode, "little") + (1 << 16 * 8 + 5 * 6)).to_bytes(len(bitcode), "little")


_FAULTS = {
    "declaration": (
        INFO.replace("i32, i32, i32, i32, ptr", "i32, i32, i64, i32, ptr"),
        "tw_mmt4d_info is declared with the wrong signature: argument 3 must be i32, not i64",
    ),
    "call": (
        INFO.replace("i32 1, ptr", "ptr"),
        "has_tile calls tw_mmt4d_info with the wrong signature: it takes 5 arguments, not 4",
    ),
    "convention": (INFO.replace("= call", "= call fastcc"), "C's calling convention, not fastcc"),
    "iree signature": (
        "declare void @iree_uk_mmt4d(ptr, ptr)" + INFO,
        "iree_uk_mmt4d is declared with the wrong signature: it takes 17 arguments, not 2",
    ),
    "triple": (
        'target triple = "aarch64-unknown-linux-gnu"' + INFO,
        "the module is for aarch64-unknown-linux-gnu, and the target is x86_64",
    ),
    "symbol": (
        INFO.replace("mmt4d_info", "mmt4d_inf"),
        "tw_mmt4d_inf is not an entry point of Tilewright; did you mean tw_mmt4d_info?",
    ),
    "iree symbol": ("declare void @iree_uk_softmax()" + INFO, "iree_uk_softmax is not an entry point"),
    "syntax": (
        INFO.replace("ret i32", "ret i33"),
        "invalid IR: line 6, column 11: '%found' defined with type",
    ),
    "verifier": (INFO.replace("(i32 %m0, i32 %n0, i32 %k0, ", "(i32 %found, i32 0, i32 0, "), "invalid IR: "),
    "truncated": (_bitcode(INFO)[:600], "the bitcode is truncated or damaged"),
    "newer": (_from_llvm_32(_bitcode(INFO)), "the bitcode is from LLVM 32, and Tilewright reads LLVM 22"),
    "only the magic": (b"BC\xc0\xde", "the bitcode is truncated or damaged"),
    "empty": ("", "the module defines nothing"),
    "object file": (b"\x7fELF\2\1\1\0", "neither LLVM bitcode nor IR text"),
    # LLVM ends the process for each of these.
    "absent instruction": (
        """define <16 x i32> @f(<16 x i32> %c, <64 x i8> %a) {
          %r = call <16 x i32> @llvm.x86.avx512.vpdpbusd.512(<16 x i32> %c, <64 x i8> %a, <64 x i8> %a)
          ret <16 x i32> %r
        }""",
        "LLVM cannot compile it: ",
    ),
    "assembly": (
        'define void @f() {\n call void asm sideeffect "no such thing", ""()\n ret void\n}',
        "LLVM cannot compile it: <inline asm>",
    ),
}
_QUICK_FAULTS = ("declaration", "triple", "symbol", "syntax", "truncated", "newer", "absent instruction")


@pytest.mark.parametrize(
    "fault", [pytest.param(name, marks=() if name in _QUICK_FAULTS else slow) for name in _FAULTS]
)
def test_errors_take_one_line_and_leave_no_file(capfd, fault):
    content, message = _FAULTS[fault]
    Path("m").write_bytes(content if isinstance(content, bytes) else content.encode())
    status, out, err = command(capfd, "link", "m", "--cpu", "haswell", "-o", "m.o")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert err.startswith("tilewright: error: m: ") and message in err
    assert [path.name for path in Path().iterdir()] == ["m"]


@slow
def test_damaged_bitcode_links_or_gets_an_error():
    whole, random, refused = _bitcode(INFO), np.random.default_rng(0), 0
    for _ in range(6):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(4, len(whole), 3)] ^= 0x55
        try:
            tw.link(damaged.tobytes(), HASWELL)
        except InputError as error:
            assert "\n" not in str(error)
            refused += 1
    assert refused


def test_bad_arguments():
    with pytest.raises(TypeError, match="expected IR text, bitcode, a path or an llvmlite module, not int"):
        tw.link(7)
    with pytest.raises(TypeError, match="target must be a Target, not str"):
        tw.link(INFO, "haswell")
    with pytest.raises(ValueError, match=r"absent\.ll: No such file"):
        tw.link(Path("absent.ll"))


def test_a_module_past_the_size_limit_is_not_read_to_its_end():
    with pytest.raises(ValueError, match="/dev/zero: larger than the limit of 32 MiB"):
        tw.link(Path("/dev/zero"))
    with pytest.raises(ValueError, match="larger than the limit of 32 MiB"):
        tw.link(" " * (linked_module.SIZE_LIMIT + 1))


@slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "@g = global " + "[1 x " * 200_000 + "i8" + "]" * 200_000 + " zeroinitializer",
            "LLVM crashed on it",
        ),
        ("@g = constant {i8, [100000000000 x i8]} {i8 1, [100000000000 x i8] zeroinitializer}", "memory"),
    ],
    ids=["nested", "huge"],
)
def test_a_small_module_cannot_take_the_machine(monkeypatch, text, message):
    monkeypatch.setattr(isolation, "MOST_BYTES", 1 << 30)
    monkeypatch.setattr(isolation, "MOST_SECONDS", 60)
    with pytest.raises(ValueError, match=message):
        tw.link(text, HASWELL)


def test_a_compile_that_takes_too_long_is_ended(monkeypatch):
    monkeypatch.setattr(isolation, "MOST_SECONDS", 0.001)
    with pytest.raises(ValueError, match=r"did not finish within the limit of 0\.001 s"):
        tw.link(INFO)
