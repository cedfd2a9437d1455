"""`tilewright run`, `tiles` and `explain`."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from checkouts import ROOT
from compiled import command, source
from guarded import under_caps
from products import assert_same, operand, operands, plans, reference
from tilewright.aot import mlir, tensor_files
from tilewright.aot.execute import Program
from tilewright.library import library_for
from tilewright.machine import architectures

EXAMPLE = ROOT / "examples" / "matmul.mlir"

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def inputs(*values):
    return [word for value in values for word in ("--input", value)]


def start(*words, **options):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    words = [sys.executable, "-m", "tilewright", *map(str, words)]
    return subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True, **options)


def test_run_prints_the_result(capsys):
    given = inputs("2x3xf32=1,2,3,4,5,6", "3x2xf32=7,8,9,10,11,12", "2x2xf32=1,2,3,4")
    assert command(capsys, "run", EXAMPLE, *given) == (0, "2x2xf32=[59 66][142 158]\n", "")


def test_run_takes_an_empty_result_whose_other_axis_is_huge(capsys):
    tall = f"{10**17}x0xf32="
    assert command(capsys, "run", EXAMPLE, *inputs(tall, "0x0xf32=", tall)) == (0, f"{tall}\n", "")


def test_an_empty_tensor_that_numpy_cannot_hold_is_refused():
    with pytest.raises(ValueError, match=r"the result: 0x.* is too large to address"):
        tensor_files.check_size("the result", (0, 2**40, 2**40), np.dtype(np.float32))


def test_run_on_files_and_several_threads(capsys, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "3")
    (a, b), c = operands("f32f32f32", 400, 300, 350), operand((400, 300), np.float32)
    for name, array in {"a": np.asfortranarray(a), "b": b.astype(">f4"), "c": c}.items():
        np.save(name, array)
    assert command(capsys, "run", EXAMPLE, *inputs("a.npy", "b.npy", "c.npy"), "--output", "r.npy") == (
        0,
        "",
        "",
    )
    assert_same(np.load("r.npy"), reference(a, b) + c)


def test_run_on_narrow_static_weights(capsys):
    Path("f.mlir").write_text(source(fill="0.0", N=8, K=768))
    a, b = operands("f32f32f32", 2, 8, 768)
    np.save("a", a)
    np.save("b", b)
    printed = command(capsys, "run", "f.mlir", *inputs("a.npy", "b.npy", "2x8xf32=0"))[1]
    assert_same(tensor_files.read(printed, "f32", a.dtype), reference(a, b))


def test_run_starts_no_thread_if_the_limit_is_one(capsys, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "1")
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    given = inputs("1100x1000xf32=1", "1000x300xf32=2", "1100x300xf32=3")
    assert command(capsys, "run", EXAMPLE, *given, "--output", "r.npy")[0] == 0
    assert (np.load("r.npy") == 2003).all()


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        (source(), {"M": 8192, "N": 8192, "K": 8192}),
        (source("matvec"), {"M": 10**8, "K": 2}),
        (source("batch_matmul"), {"B": 10**8, "M": 2, "N": 2, "K": 2}),
        (source("mmt4d"), {"M": 100, "N": 100, "K": 10**4, "M0": 3, "N0": 5, "K0": 1}),
    ],
    ids=["large", "narrow", "batch", "generic"],
)
def test_run_cuts_long_products_into_parts_so_that_ctrl_c_is_seen(text, sizes):
    (compiled,) = Program(mlir.parse(text)[0], tw.Target.host()).module.sources
    threads, count = compiled.split(sizes, 1)
    assert threads == 1 and count >= 4


def test_run_picks_a_function_and_packs_four_bit_values(capsys):
    packed = source("mmt4d", "i8 i4 i32", name="main", fill=100, M0=1, N0=2, K0=2)
    Path("f.mlir").write_text(source() + packed)
    given = inputs("1x1x1x2xi8=3,5", "1x1x2x2xi4=1,-8,7,-1", "1x1x1x2xi32=0")
    assert command(capsys, "run", "f.mlir", "--function", "@main", *given)[:2] == (
        0,
        "1x1x1x2xs32=[[[63 116]]]\n",
    )
    assert "choose with --function: f, main" in command(capsys, "run", "f.mlir", *given)[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (inputs("2x2xf32=1"), "takes 3 inputs, not 1"),
        (inputs("2x3xf32=1", "2x2xf32=1", "2x2xf32=1"), "matmul.mlir:5: K is 3 in %lhs but 2 in %rhs"),
        (inputs("2x2xf32=1", "2x2xi8=1", "2x2xf32=1"), "takes f32 here, not i8"),
        (inputs("2x2xf32=1", "2x2xf32=1", "absent.npy"), "absent.npy: No such file"),
        (inputs("2000x1xf32=1", "1x2000xf32=1", "2000x2000xf32=0"), "give --output R.npy"),
        (["--arch", "riscv_32"], "cannot run on this machine"),
        (["--output", "nowhere/r.npy"], "there is no folder nowhere"),
    ],
)
def test_run_errors(capsys, words, message):
    status, out, err = command(capsys, "run", EXAMPLE, *words)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_run_refuses_features_that_this_machine_lacks(capsys):
    host = tw.Target.host()
    absent = next(name for name in reversed(host._facts["cpu_data"]) if name not in host.features)
    assert "but this machine lacks" in command(capsys, "run", EXAMPLE, "--features", f"+{absent}")[2]


def _sparse_file(name, shape):
    np.lib.format.open_memmap(name, "w+", np.float32, shape)
    return name


_ALIASES = "!t0 = f32\n" + "".join(f"!t{n + 1} = tuple<!t{n}, !t{n}>\n" for n in range(60))
_OUTER_PRODUCT = (
    source(fill="0.0", M=99999, N=99999)
    .replace(", %c: tensor<99999x99999xf32>", "")
    .replace("%value =", "%c = tensor.empty() : tensor<99999x99999xf32>\n%value =")
)
_PAST_LIMITS = {
    "endless": lambda: ("/dev/zero", [], "limit of 1024 MiB"),
    "nested": lambda: ("module {" * 100_000, [], "limit of 32"),
    "aliases": lambda: (_ALIASES, [], "limit of 16384 characters"),
    "functions": lambda: (
        "".join(source(name=f"f{n}") for n in range(6000)),
        [],
        "limit of 16384 operations",
    ),
    "splat": lambda: (source(), inputs(*["99999x99999xf32=1"] * 3), "limit of 4 GiB"),
    "file": lambda: (source(), inputs(*[_sparse_file("a.npy", (40000, 40000))] * 3), "limit of 4 GiB"),
    "result": lambda: (
        _OUTER_PRODUCT,
        inputs("99999x1xf32=1", "1x99999xf32=1"),
        "the result: 99999x99999 is larger than the limit",
    ),
    "memory": lambda: (source(), inputs(*["30000x30000xf32=1"] * 3), "out of memory"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", _PAST_LIMITS)
def test_inputs_past_a_limit_are_refused_under_caps_on_memory_and_time(case):
    text, words, message = _PAST_LIMITS[case]()
    assert len(text) <= mlir.SIZE_LIMIT
    Path("f.mlir").write_text(text)
    # Only reading a stream up to the limit shows that it is too long.
    file, memory = (text, 2 * mlir.SIZE_LIMIT) if case == "endless" else ("f.mlir", 1 << 30)
    child = start("run", file, *words, preexec_fn=lambda: under_caps(memory))
    err = child.communicate()[1]
    assert (child.returncode, err.count("\n")) == (1, 1)
    assert message in err


@pytest.mark.slow
def test_a_short_stream_needs_little_memory():
    words = "run", "/dev/stdin", *inputs("1x1xf32=2", "1x1xf32=3", "1x1xf32=1")
    child = start(*words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=under_caps)
    assert child.communicate(source()) == ("1x1xf32=[7]\n", "")


@pytest.mark.slow
def test_ctrl_c_ends_a_long_run_and_leaves_no_file():
    # The generic tile's note says that the product is about to start. Unstopped, it takes many minutes.
    Path("f.mlir").write_text(source("mmt4d", fill="0.0", M0=3, N0=5, K0=1))
    given = inputs("3000x9000x3x1xf32=1", "1000x9000x5x1xf32=1", "3000x1000x3x5xf32=0")
    child = start("run", "f.mlir", *given, "--output", "r.npy")
    try:
        assert "generic tile" in child.stderr.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            child.wait(2)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[1] == "tilewright: interrupted\n"
    finally:
        child.kill()
    assert child.returncode == 130
    assert [path.name for path in Path().iterdir()] == ["f.mlir"]


def test_tiles_lists_the_manifest(capsys):
    listed = json.loads(command(capsys, "tiles", "--arch", "amd64", "--json")[1])
    assert [tile["name"] for tile in listed] == list(library_for(tw.Target("x86_64")).tiles)
    name = "tw_mmt4d_tile_f32f32f32_8x8x1_x86_64_avx2"
    (tile,) = (tile for tile in listed if tile["name"] == name)
    assert sorted(tile.pop("features")) == ["avx2", "f16c", "fma"]
    assert tile == dict(name=name, op="mmt4d", arch="x86_64", isa="avx2", types="f32f32f32", shape=[8, 8, 1])  # noqa: C408


def test_tiles_prints_every_architecture(capsys):
    _, *rows = map(str.split, command(capsys, "tiles", "--types", "F32F32F32")[1].splitlines())
    assert {row[2] for row in rows} == set(architectures.names())
    assert {row[4] for row in rows} == {"f32f32f32"}


@pytest.mark.parametrize("shape", [(16, 16, 16), (2, 900, 300), (100, 300, 200)])
def test_explain_tells_what_matmul_does(capsys, shape):
    with plans() as seen:
        tw.matmul(*operands("f32f32f32", *shape), threads=1)
    out = command(capsys, "explain", "x".join(map(str, shape)), "--types", "f32f32f32")[1]
    assert f"tile: {seen[0].choice.kernel.tile.name}" in out
    assert f"strategy: {seen[0].choice.strategy}, because {seen[0].reason}" in out


def test_explain_transposes_a_column_major_matrix_by_a_vector_as_matmul_does(capsys):
    a, b = operands("f32f32f32", 500, 1, 400)
    with plans() as seen:
        tw.matmul(np.asfortranarray(a), b, threads=1)
    out = command(capsys, "explain", "500x1x400", "--lhs", "column-major")[1]
    assert "transposed: to 1x500x400" in out
    assert f"tile: {seen[0].choice.kernel.tile.name}" in out
    assert f"strategy: {seen[0].choice.strategy}, because {seen[0].reason}" in out


@pytest.mark.parametrize(("rows", "bits", "activations"), [(1, 4, "f32"), (40, 8, "s8")])
def test_explain_tells_what_a_quantised_product_does(capsys, rows, bits, activations):
    a, b = operands("f32f32f32", rows, 64, 96)
    with plans() as seen:
        tw.matmul(a, tw.quantize_rhs(b, bits=bits, activations=activations), threads=1)
    out = command(capsys, "explain", f"{rows}x64x96", "--types", f"{activations}u{bits}f32")[1]
    assert f"tile: {seen[0].choice.kernel.tile.name}" in out
    assert f"why: {seen[0].kernel_reason}" in out and seen[0].reason in out


@pytest.mark.parametrize(
    ("words", "reason", "has_faster_rival"),
    [
        ("32x32x32", "it has the least estimated time", False),
        ("4x768x768 --rhs column-major", "it has the least estimated time", False),
        ("128x128x128", "no other saves enough", True),
        ("1x768x768 --rhs prepacked", "weights are packed before M is known", False),
    ],
)
def test_explain_gives_the_reason_that_its_figures_bear_out(capsys, words, reason, has_faster_rival):
    out = command(capsys, "explain", *words.split(), "--cpu", "znver3")[1]
    (why,) = re.findall("why: .*", out)
    assert reason in why
    assert (min(map(float, re.findall(r"\d+\.\d+", why))) < 1) == has_faster_rival


def test_explain_says_why_a_tile_is_generic(capsys):
    out = command(capsys, "explain", "8x8x8", "--types", "f32f32f32", "--arch", "riscv_64")[1]
    assert "this is the generic tile" in out
    assert "generic-rv64 lacks" in out


def test_explain_gives_each_choice_of_a_portable_target(capsys):
    out = command(capsys, "explain", "500x500x500", "--arch", "x86_64", "--portable")[1]
    assert out.index("_avx512") < out.index("_avx2") < out.index("on any other CPU")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("8x8", "'8x8' is not MxNxK"),
        ("8x8x8 --types f32", "unknown types 'f32'"),
        ("8x8x8 --types f64f32s8", "no tile multiplies f64 by f32 into s8"),
        ("8x8x8 --threads 0", "not a number from 1"),
        ("8x8x8 --function f", "--function is for a file"),
        ("f.mlir --types s8s8s32", "--types is for sizes"),
        ("f.mlir --harts 2", "--harts does not apply"),
        ("65536x65536x1 --arch arm_32", "result, 65536x65536xf32, takes 17179869184 bytes"),
    ],
)
def test_explain_errors(capsys, words, message):
    status, out, err = command(capsys, "explain", *words.split())
    assert status and (out, err.count("\n")) == ("", 1)
    assert message in err


def test_a_missing_extra_is_named(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm", None)
    monkeypatch.delitem(sys.modules, "tilewright.bench.tvm", raising=False)
    status, out, err = command(capsys, "bench", "tvm")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert "pip install '.[tvm]'" in err
