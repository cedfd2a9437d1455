"""POWER and big-endian s390x, added from the folders of examples/architectures/ and run under QEMU."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import tilewright as tw
import vector_macros
from checkouts import ROOT, environment, shared_cache
from compiled import Compiled, source
from entry_points import Caller
from networks import Object, Writer, small_cnn
from tilewright.aot.interface import Options
from tilewright.library import library_for
from tilewright.ops.dense.emitter import BAD_SIZE
from tools import harness
from tools.harness import Call, machines, weights
from tools.spec.specs import Catalog

EXAMPLES = ROOT / "examples/architectures"
LACKING = [name for name in ("qemu-ppc64le", "qemu-s390x") if not shutil.which(name)]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(LACKING), reason=f"not installed: {LACKING}")]

# The operations that the example has no tile of its own for.
MORE_TILES = """\
{op: dot, arch: s390x, isa: vx, types: s8s8s32, tiles: 1x4x8}
---
{op: depthwise, arch: s390x, isa: vx, types: s8s8s32, tiles: 4x8x2}
---
{op: attention, arch: s390x, isa: vxe, types: f32f32f32, tiles: [4x8x1, 1x4x4]}
"""
ONE_TILE = "{op: mmt4d, arch: s390x, isa: vx, types: s16u4s32, tiles: 1x4x2}"


def run(*words):
    command = [sys.executable, "-m", *map(str, words), f"cache={shared_cache()}"]
    finished = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
    assert "Traceback" not in finished.stderr, finished.stderr
    return finished.returncode, finished.stdout + finished.stderr


def check(spec, folder, out, *words):
    return run("tools", "check", spec, f"specs={folder}", f"out={out}", *words)


@pytest.mark.parametrize(
    ("name", "tiles"),
    [
        ("power", {"f32f32f32_8x8x1_ppc64le_vsx": "xvmaddasp", "u8s8s32_8x8x4_ppc64le_altivec": "vmsummbm"}),
        ("s390x", {"f32f32f32_4x8x1_s390x_vxe": "vfmasb", "s16s16s32_4x8x2_s390x_vx": "vmaeh"}),
    ],
    ids=["power", "s390x"],
)
def test_check_runs_an_examples_tiles_emulated(name, tiles, tmp_path):
    status, printed = check(EXAMPLES / name / "tiles.yaml", EXAMPLES / name, tmp_path)
    assert status == 0, printed
    ways = dict(re.findall(r"^tw_(\w+) +(\w+) +\d", printed, re.M))
    assert set(ways.values()) == {"emulated"}
    for tile, instruction in tiles.items():
        assert {f"mmt4d_tile_{tile}", f"matmul_tile_{tile}"} <= ways.keys()
        assert re.search(rf"{tile}, inner loop:\n(    .*\n)*    {instruction} ", printed)


def test_check_passes_only_what_it_ran(tmp_path):
    folder, out = shutil.copytree(EXAMPLES / "s390x", tmp_path / "mine"), tmp_path / "out"
    (spec := folder / "tiles.yaml").write_text(ONE_TILE)
    text = (machine := folder / "arch/s390x/machine.yaml").read_text()

    def outcome(described, *words):
        machine.write_text(described) if described else machine.unlink(missing_ok=True)
        status, printed = check(spec, folder, out, "--brief", *words)
        return status, *re.findall(r"^tw_mmt4d\w+ +(\D+?) +\d", printed, re.M), printed

    status, printed = outcome(None)
    assert status and f"{machine}: no such file" in printed and "--compile-only" in printed
    assert outcome(None, "--compile-only")[:2] == (0, "compiled only")
    built = {path: path.stat().st_mtime_ns for path in (out / "s390x").rglob("*")}

    status, way, printed = outcome(text.replace("qemu-s390x", "qemu-absent"))
    assert (status, way) == (1, "NOT RUN") and "qemu-absent is not installed" in printed
    status, way, printed = outcome(text.replace("write: 4", "write: 20"))
    assert (status, way) == (1, "FAILED") and "stops before it calls anything" in printed
    status, way, printed = outcome(text := f"{text}miscomputed: [vmaeh]\n")
    assert (status, way) == (1, "NOT RUN") and "add `models`" in printed

    (models,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/atoms.md").read_text(), re.S)
    machine.with_name("models.h").write_text(models)
    text += "models: models.h\n"
    assert outcome(text)[:2] == (0, "by meaning")
    machine.with_name("models.h").write_text(models.replace("sums[i] +", "sums[i] -"))
    assert outcome(text)[:2] == (1, "FAILED")
    assert built == {path: path.stat().st_mtime_ns for path in (out / "s390x").rglob("*")}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s390x")
    (folder / "more.yaml").write_text(MORE_TILES)
    folders = [EXAMPLES / "s390x", folder / "more.yaml"]
    status, printed = run("SCons", "-s", "arch=s390x", f"specs={folders[0]},{folders[1]}", f"out={folder}")
    assert status == 0, printed
    return folder, Catalog(folders)


@pytest.fixture
def z14(built, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_LIBRARY", str(built[0]))
    machines.use(built[1])
    yield tw.Target("s390x", cpu="z14")
    machines.use(Catalog())


@pytest.mark.parametrize(
    ("pattern", "formats"),
    [
        ("mmt4d_*_generic", ()),
        ("matmul_tile_f32bf16f32_*", ()),
        ("dot_*", ()),
        ("depthwise_*_vx", ()),
        ("attention_*_vxe", ()),
        # Between them: each type of scale, codes of whole and of split bytes, a table, and sub-blocks.
        ("quantized_tile_f32u4f32_1x*", ("TW4",)),
        ("quantized_tile_f32u8f32_2x*", ("Q5_1", "MXFP4")),
        ("quantized_tile_s8u4f32_2x*", ("Q4_K",)),
    ],
)
def test_every_operation_on_a_big_endian_cpu_emulated(z14, pattern, formats):
    (batch,) = harness.batches_of(tw.Target("s390x"), f"tw_{pattern}")
    assert batch.how == machines.EMULATED and all({*formats} <= {*tile.formats} for tile in batch.tiles)
    batch.only([replace(tile, formats=formats) for tile in batch.tiles]).check()


@pytest.mark.parametrize("elements", [("f32", "f32"), ("bf16", "f32"), ("i8", "i32")], ids="-".join)
def test_a_networks_constants_are_big_endian(z14, elements):
    writer = Writer()
    result = small_cnn(writer, *elements)
    compiled = Object(writer.text(result), z14)
    assert any("_s390x_vx" in name for name in compiled.linked.tiles)
    compiled.check(writer, result)


def test_a_status_fills_its_register(z14):
    compiled = Compiled(source("mmt4d", M0=4, N0=8, K0=1), z14)
    # The size that is refused arrives in the register of the result.
    arguments = dict.fromkeys((name for name, _ in compiled.interface.exports[""]), -1)
    assert compiled.run(("", arguments)) == [BAD_SIZE]


def test_weights_from_this_machine_serve_a_big_endian_one(z14):
    random, (m, n, k) = np.random.default_rng(0), (2, 21, 96)
    a, b = random.standard_normal((m, k), np.float32), random.standard_normal((k, n), np.float32)
    quantized, result = tw.quantize_rhs(b), np.zeros((m, n), np.float32)
    compiled = Compiled(source(fill=0.0, M=m, N=n, K=k), z14, Options(rhs_format="TW4"))
    compiled.compute(
        {"lhs": a, "imported_rhs": np.frombuffer(quantized.tobytes(), np.uint8), "result": result}
    )
    np.testing.assert_allclose(result, a @ quantized.dequantize(), atol=1e-4)


def test_a_big_endian_cpu_writes_the_same_weights(z14):
    text = """
        void quantize(float *b, void *to) { tw_quantize_rhs(b, 19, 1, to, 19, 64, 32, TW_F32U4F32); }
        void import(void *rows, word size, void *to, void *again) {
          tw_import_rhs(rows, size, to, 19, 64, TW_FORMAT_Q5_1);
          tw_export_rhs(to, again, size, 19, 64, TW_FORMAT_Q5_1);
        }"""
    random, entry = np.random.default_rng(0), library_for(z14).operations["quantized"]["formats"]["Q5_1"]
    b = random.standard_normal((64, 19), np.float32)
    rows = weights.random_weights(weights.format_of("Q5_1", entry), 64, 19, 0, random).file_rows()
    expected = [tw.quantize_rhs(b, block=32).tobytes(), tw.import_rhs(rows, "Q5_1").tobytes(), rows.tobytes()]
    found = [np.zeros(len(each), np.uint8) for each in expected]
    Caller(z14).run(
        text, [Call("quantize", [b, found[0]]), Call("import", [rows, rows.shape[1], *found[1:]])]
    )
    assert [each.tobytes() for each in found] == expected


def test_4_bit_elements_keep_their_order(z14, tmp_path):
    text = """
        #include "atom.h"
        void spread(uint8_t *x, uint8_t *bytes, uint16_t *halves, int16_t *signed_halves) {
          TW_STORE(uint8_t, bytes, TW_NIBBLES_TO_BYTES(TW_LOAD(uint8_t, 8, x)));
          TW_STORE(uint16_t, halves, TW_NIBBLES_TO_HALVES(uint16_t, TW_LOAD(uint8_t, 8, x)));
          TW_STORE(int16_t, signed_halves, TW_NIBBLES_TO_HALVES(int16_t, TW_LOAD(uint8_t, 8, x)));
        }"""
    values = np.random.default_rng(0).permutation(16).astype(np.uint8)
    found = [np.zeros(16, each) for each in (np.uint8, np.uint16, np.int16)]
    code = vector_macros.linked(text, z14, tmp_path, f"-I{library_for(z14).folder}").object
    harness.Program(z14, code).run([Call("spread", [values[::2] | values[1::2] << 4, *found])])
    assert [each.tolist() for each in found] == [values.tolist()] * 2 + [
        ((values ^ 8) - np.int16(8)).tolist()
    ]
