"""Functions of several layers: what is fused, their C functions, their object files, and other targets."""

import io
import math
import re
import shutil
import subprocess
import tracemalloc

import numpy as np
import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from compiled import command, foreign_targets
from networks import Object, Writer, small_cnn, typed
from tilewright.aot import mlir
from tilewright.aot.execute import Program
from tilewright.aot.interface import Options
from tilewright.aot.module import Module
from tilewright.aot.network.schedule import schedule
from tilewright.machine.target import Target
from tilewright.ops.dense.emitter import BAD_SIZE, DONE, NO_SCRATCH
from tilewright.support.errors import InputError
from tools import harness

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def explained(text, target=None):
    return "\n".join(Module(mlir.parse(text), target or Target.host(), Options()).explanation)


def kinds(explanation):
    return re.findall(r"stage \d+: (\w+)", explanation)


def mlp(writer, widths, rows=5, dynamic=(0,)):
    x = writer.argument((rows, widths[0]), dynamic=dynamic)
    for width in widths[1:]:
        w = writer.transpose(writer.constant((width, x.array.shape[1])), (1, 0))
        x = writer.clamp(writer.bias(writer.contract("mk,kn->mn", x, w)), -2, 3)
    return x


@pytest.fixture(scope="module")
def cnn():
    writer = Writer()
    result = small_cnn(writer)
    return writer, result, Object(writer.text(result))


def test_a_convolutional_network(cnn):
    writer, result, compiled = cnn
    explanation = "\n".join(compiled.module.explanation)
    # No stage pads, transposes, flattens, broadcasts or adds.
    assert kinds(explanation) == ["conv2d", "conv2d", "loops", "matmul"]
    assert re.findall("epilogue: (.*)", explanation) == [
        "addf, maximumf, minimumf",
        "addf, maximumf, minimumf, addf",
        "addf",
    ]
    tiles = [compiled.source.interface.library.tiles[name] for name in compiled.linked.tiles]
    assert {*compiled.linked.tiles} == {*re.findall(r"tw_\w+", explanation)}
    assert {tile.op for tile in tiles} == {"matmul", "depthwise"} and all(x.isa != "generic" for x in tiles)
    compiled.check(writer, result)
    compiled.check(writer, result, count=3)


@pytest.mark.parametrize("batch", [0, 1, 7])
def test_the_same_object_takes_any_batch(cnn, batch):
    writer = Writer()
    cnn[2].check(writer, small_cnn(writer, batch=batch))


def test_the_object_is_freestanding_and_its_weights_are_read_only(cnn):
    compiled = cnn[2]
    code, (weights,) = compiled.linked.object, compiled.module.data.values()
    assert harness.undefined_symbols(code) == []
    sections = [
        each for each in ELFFile(io.BytesIO(code)).iter_sections() if each["sh_flags"] & SH_FLAGS.SHF_ALLOC
    ]
    assert not any(each["sh_flags"] & SH_FLAGS.SHF_WRITE and each["sh_size"] for each in sections)
    (holder,) = (each for each in sections if weights in each.data())
    assert holder.name.startswith(".rodata") and holder["sh_addralign"] >= 64
    assert "@epilogue" not in compiled.linked.llvm_ir


def test_bad_calls_write_nothing(cnn):
    writer, result, compiled = cnn
    values = compiled.values(writer, [result])
    values["result"].flags.writeable = False
    part = values | {
        "own_scratch": np.zeros(compiled.source.own_scratch, np.uint8),
        "stage": 3,
        "id": 0,
        "count": 1,
    }
    assert compiled.call("", values | {"scratch": 0}) == NO_SCRATCH
    for wrong in (
        {"arg0_dim0": -1},
        {"arg0_dim0": 1 << 31},
        {"stage": 4},
        {"stage": -1},
        {"id": 1},
        {"id": -1},
    ):
        assert compiled.call("_dispatch", part | wrong) == BAD_SIZE
    assert compiled.call("_scratch_size", {"arg0_dim0": -1}) == 0


def test_intermediates_take_turns_in_scratch_memory():
    writer = Writer()
    (network,) = mlir.parse(writer.text(mlp(writer, [40] * 6, rows=8, dynamic=())))
    module = Module([network], Target.host(), Options())
    source = module.sources[0]
    assert [len(slot) for slot in source.schedule.slots] == [2, 2]
    assert source.static_scratch <= 2 * 8 * 40 * 4 + 64 + source.own_scratch
    assert f"#define F_MAX_SCRATCH {source.static_scratch}" in module.header
    # Layers that differ only in their weights share their code.
    assert len(source.parts) == 1


@pytest.mark.slow
def test_large_layers_share_a_kernel():
    writer = Writer()
    x = mlp(writer, [520, 530], rows=7)
    x = writer.contract("mk,kn->mn", x, writer.constant((530, 515)))
    residual = writer.argument((7, 131), dynamic=[0])
    x = writer.add(writer.contract("mk,kn->mn", writer.clamp(x), writer.constant((515, 131))), residual)
    compiled = Object(writer.text(x))
    if len({call.tiled.kernels[0] for call in compiled.source.calls}) == 1:
        assert sum("tw_run_case" in part.source for part in compiled.source.parts) == 1
    assert kinds("\n".join(compiled.module.explanation)) == ["matmul"] * 3 and len(compiled.linked.tiles) == 1
    compiled.check(writer, x, count=2)
    program = Program(compiled.source.network, Target.host())
    np.testing.assert_array_equal(program.prepared(writer.inputs, 3)(), x.array)


@pytest.mark.slow
def test_a_long_epilogue_is_called_for_each_tile():
    writer = Writer()
    x = writer.pad(writer.argument((2, 5, 7, 4)), [(0, 0), (1, 1), (1, 1), (0, 0)])
    x = writer.conv(x, writer.constant((3, 3, 4, 21)))
    residual = writer.argument(x.array.shape)
    for _ in range(12):
        x = writer.clamp(writer.add(writer.bias(x), residual), -30, 30)
    compiled = Object(writer.text(x))
    assert (
        kinds("\n".join(compiled.module.explanation)) == ["conv2d"] and "@epilogue" in compiled.linked.llvm_ir
    )
    compiled.check(writer, x)


@pytest.mark.slow
def test_a_slice_of_a_constant_is_read_where_it_lies():
    writer = Writer()
    x, table = writer.argument((4, 6), dynamic=[1]), writer.constant((9, 40))
    text = f"tensor.extract_slice {table.name}[1, 0] [{x.sizes[1]}, 40] [1, 1] : {table.type} to $type"
    y = writer.contract("mk,kn->mn", x, writer._made(table.array[1:7], "f32", (x.sizes[1], 40), text))
    compiled = Object(writer.text(y))
    compiled.check(writer, y)
    assert compiled.call("", compiled.values(writer, [y]) | {"arg0_dim1": 9}) == BAD_SIZE


GUARDED = """func.func @f(%a: tensor<?x?xf32>, %b: tensor<?xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %m = tensor.dim %a, %c0 : tensor<?x?xf32>
  %fits = arith.cmpi ule, %m, %c4 : index
  cf.assert %fits, "at most four rows */ are cached"
  %wide = linalg.broadcast ins(%b : tensor<?xf32>) outs(%a : tensor<?x?xf32>) dimensions = [0]
  %sum = arith.addf %a, %wide : tensor<?x?xf32>
  return %sum : tensor<?x?xf32>
}"""


def test_guards_become_size_checks(tmp_path, capsys):
    (tmp_path / "f.mlir").write_text(GUARDED)

    def run(a, b):
        return command(capsys, "run", "f.mlir", "--input", f"{a}xf32=1", "--input", f"{b}xf32=2")

    assert run("2x2", 2) == (0, "2x2xf32=[3 3][3 3]\n", "")
    assert "f.mlir:6: at most four rows */ are cached, with arg0_dim0 = 5" in run("5x2", 2)[2]
    assert "f.mlir:7: axis 0 of %b is 3 and must be 2" in run("2x2", 3)[2]
    compiled = Object(GUARDED)
    values = {name: np.ones(10, np.float32) for name in ("a", "b", "result")} | {"scratch": 0, "arg0_dim1": 2}
    assert [compiled.call("", values | {"arg0_dim0": rows}) for rows in (4, 5)] == [DONE, BAD_SIZE]
    assert "//   b[arg0_dim1] of f32" in compiled.module.header
    with pytest.raises(InputError, match=":6: at most four rows"):
        mlir.parse(GUARDED.replace("?x?x", "5x?x"))


SPREAD = """func.func @f(%a: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %a, %c0 : tensor<?xf32>
  %m = affine.max affine_map<(d0)[s0] -> (d0 * 2 + s0 mod 2, d0 ceildiv 2)>(%n)[%n]
  %e = tensor.empty(%m) : tensor<?xf32>
  %nine = arith.constant 9.0 : f32
  %f = linalg.fill ins(%nine : f32) outs(%e : tensor<?xf32>) -> tensor<?xf32>
  %r = tensor.insert_slice %a into %f[1] [%n] [2] : tensor<?xf32> into tensor<?xf32>
  return %r : tensor<?xf32>
}"""


def test_affine_sizes_and_a_slice_with_steps():
    program = Program(*mlir.parse(SPREAD), Target.host())
    assert program([np.float32([1, 2, 3])]).tolist() == [9, 1, 9, 2, 9, 3, 9]
    assert program([np.float32([1, 2])]).tolist() == [9, 1, 9, 2]


def test_an_assertion_on_values_is_not_dropped():
    writer = Writer()
    x = writer.argument([4])
    body = '%c = arith.cmpf ord, %a, %a : f32\ncf.assert %c, "no NaN"\n%r = math.exp %a : f32'
    with pytest.raises(InputError, match=r":6: this cf\.assert is on a tensor's values"):
        mlir.parse(writer.text(writer.elementwise(body, x.array, x)))


def test_a_product_that_no_tile_takes_gets_a_note():
    writer = Writer()
    y = writer.contract("mk,kn->mn", writer.argument((3, 5), "i64"), writer.argument((5, 9), "i64"))
    compiled = Object(writer.text(y))
    assert not compiled.linked.tiles and "runs on no tile" in compiled.module.notes[0]
    compiled.check(writer, y)


@pytest.mark.slow
def test_a_long_chain_of_reshapes_that_do_not_cancel():
    writer = Writer()
    x = writer.argument((4, 6), dynamic=[0], array=np.arange(24, dtype=np.float32).reshape(4, 6))
    for turn in range(24):
        x = writer.expand(writer.collapse(writer.transpose(x, (1, 0)), 0), 0, (6, 4, 3)[turn % 3])
    compiled = Object(writer.text(x))
    compiled.check(writer, x)


def test_a_deep_network_on_dynamic_images_copies_nothing():
    writer = Writer()
    x = writer.argument((1, 200, 200, 2), dynamic=[0, 1, 2])
    for _ in range(7):
        padded = writer.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        x = writer.clamp(writer.bias(writer.conv(padded, writer.constant((3, 3, 2, 2)), stride=2)))
    stages = schedule(*mlir.parse(writer.text(x)), Target.host()).stages
    assert [type(stage).__name__ for stage in stages] == ["Convolution"] * 7


def test_a_filter_needs_a_tap():
    writer = Writer()
    x, w = writer.argument((1, 4, 4, 2)), writer.argument((2, 2, 2, 3), dynamic=[0])
    zeros = writer.constant((1, 3, 3, 3))
    text = f"linalg.conv_2d_nhwc_hwcf ins({typed([x, w])}) outs({typed([zeros])}) -> {zeros.type}"
    (network,) = mlir.parse(writer.text(zeros._replace(name=writer.line(text))))
    with pytest.raises(InputError, match="has no taps, with arg1_dim0 = 0"):
        network.sizes([(1, 4, 4, 2), (0, 2, 2, 3)])


def test_a_size_that_overflows_is_refused():
    writer = Writer()
    x = writer.argument((2, 2, 2), dynamic=[0, 1, 2])
    compiled = Object(writer.text(y := writer.sum(writer.clamp(x), 0), y))
    values = compiled.values(writer, [y, y])
    assert compiled.call("", values | {f"arg0_dim{axis}": 1 << 30 for axis in range(3)}) == BAD_SIZE


def test_the_commands(tmp_path, capsys):
    writer = Writer()
    y = mlp(writer, [6, 40])
    count = writer.convert(writer.sum(writer.sum(y, 0), 0), "fptosi", "i64")
    text = writer.text(y, count, name="layer").replace("%x0", "%int")
    (tmp_path / "layer.mlir").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    np.save("x.npy", writer.inputs[0])

    status, printed, _ = command(capsys, "run", "layer.mlir", "--input", "x.npy")
    assert status == 0 and printed.endswith(f"\ns64={count.array}\n")
    assert "has 2 results" in command(capsys, "run", "layer.mlir", "--input", "x.npy", "-o", "y.npy")[2]
    assert command(capsys, "run", "layer.mlir", "--input", "x.npy", "-o", "y.npy", "-o", "n.npy")[0] == 0
    np.testing.assert_array_equal(np.load("y.npy"), y.array, strict=True)

    _, explanation, _ = command(capsys, "explain", "layer.mlir")
    assert (
        "stage 0: matmul arg0_dim0 x 40 x 6, f32f32f32" in explanation
        and "weights: constant, packed" in explanation
    )
    status, tiles, _ = command(capsys, "compile", "layer.mlir", "-o", "layer.s", "--dump-dir", "d")
    assert status == 0 and f"tile: {tiles}" in explanation
    assert explanation.endswith((tmp_path / "d/layer.stages.txt").read_text())
    assert (
        "so it takes no epilogue"
        in command(capsys, "compile", "layer.mlir", "--epilogue", "relu", "-o", "l.o")[2]
    )

    # The assembly holds the weights too, and the header is C.
    (tmp_path / "main.c").write_text(
        '#include "layer.h"\nstatic char scratch[1 << 20];\nstatic float y[5 * 40];\n'
        f"static const float x[] = {{{', '.join(map(str, writer.inputs[0].ravel()))}}};\n"
        "int main(void) { int64_t n; if (layer_scratch_size(5) > sizeof scratch) return 2;\n"
        f"return layer(x, y, &n, 5, scratch) != TW_DONE || n != {count.array}; }}\n"
    )
    subprocess.run(
        [
            shutil.which("gcc") or pytest.skip("gcc is not installed"),
            "-Wall",
            "-Werror",
            "main.c",
            "layer.s",
            "-o",
            "main",
        ],
        check=True,
    )
    subprocess.run(["./main"], check=True)


LOGISTIC = """%n = arith.negf %a : f32
%e = math.exp %n : f32
%s = arith.addf %e, $1 : f32
%r = arith.divf {}, %s : f32"""
GELU = """%d = arith.divf %a, ${} : f32
%e = math.erf %d : f32
%s = arith.addf %e, $1 : f32
%h = arith.mulf %s, $0.5 : f32
%r = arith.mulf %a, %h : f32"""


@pytest.mark.parametrize(
    ("body", "found", "meaning"),
    [
        (LOGISTIC.format("$1"), "sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        (LOGISTIC.format("%a"), "silu", lambda x: x / (1 + np.exp(-x))),
        (GELU.format(1.41421354), "gelu", lambda x: x * (1 + math.erf(x / 2**0.5)) / 2),
        (GELU.format(1.4142), "divf, erf, addf, mulf, mulf", lambda x: x * (1 + math.erf(x / 1.4142)) / 2),
    ],
    ids=["sigmoid", "silu", "gelu", "not gelu"],
)
def test_activations_that_are_spelt_out(body, found, meaning):
    writer = Writer()
    x = writer.argument([29], array=np.linspace(-7, 7, 29, dtype=np.float32))
    body = re.sub(r"\$([\d.]+)", lambda number: writer.scalar(number[1], "f32"), body)
    program = Program(*mlir.parse(writer.text(writer.elementwise(body, x.array, x))), Target.host())
    assert f"  operations: {found}" in program.module.explanation
    np.testing.assert_allclose(program(writer.inputs), [*map(meaning, x.array.tolist())], 1e-6, 1e-6)


def test_a_tensor_that_the_target_cannot_address_is_refused():
    writer = Writer()
    x = writer.argument((1, 2))._replace(sizes=(1 << 29, 2))
    writer.arguments[0] = x
    with pytest.raises(
        InputError, match=r":1: a tensor of 536870912x2xf32 is too large; with 32-bit pointers"
    ):
        explained(writer.text(writer.clamp(x)), Target("riscv_32"))


@pytest.mark.slow
def test_memory_is_linear_in_the_weights(tmp_path):
    writer = Writer()
    (path := tmp_path / "large.mlir").write_text(writer.text(mlp(writer, [2048, 1536])))
    tracemalloc.start()
    try:
        code = Module(mlir.read(path), Target.host(), Options()).link().object
        assert len(code) > 2048 * 1536 * 4 and tracemalloc.get_traced_memory()[1] < 4 * path.stat().st_size
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize(("element", "total"), [("bf16", "f32"), ("i8", "i32"), ("f64", "f64")])
def test_other_types(element, total):
    writer = Writer()
    result = small_cnn(writer, element, total)
    compiled = Object(writer.text(result))
    assert kinds("\n".join(compiled.module.explanation)) == ["conv2d", "conv2d", "loops", "matmul"]
    compiled.check(writer, result)


@pytest.mark.slow
@pytest.mark.parametrize("target", [*foreign_targets()][1::2], ids=str)
def test_other_targets_emulated(target):
    writer = Writer()
    result = small_cnn(writer, *(("i8", "i32") if target.pointer_bits == 32 else ()))
    compiled = Object(writer.text(result), target)
    assert harness.undefined_symbols(compiled.linked.object) == []
    compiled.check(writer, result)


@pytest.mark.slow
def test_a_portable_object_has_weights_for_each_cpu():
    writer = Writer()
    x = writer.conv(writer.argument((1, 4, 4, 3)), writer.constant((3, 3, 3, 20)))
    x = writer.bias(writer.contract("nyxc,cf->nyxf", writer.clamp(x), writer.constant((20, 50))))
    compiled = Object(writer.text(x), Target(portable=True))
    assert len(compiled.linked.tiles) > 1
    for features in (0, Target.host().cpu_data):
        compiled.check(writer, x, cpu_data=np.array([features, *[0] * 7], np.uint64))


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [
        Target("wasm32"),
        Target(triple="arm64-apple-macos"),
        Target(triple="x86_64-pc-windows-msvc"),
        Target("x86_64", cpu="sapphirerapids"),
    ],
    ids=str,
)
def test_other_formats_and_units_compiled_only(target):
    writer = Writer()
    x = writer.conv(writer.argument((1, 9, 9, 64), "i8"), writer.constant((2, 2, 64, 32), "i8"), "i32")
    module = Module(mlir.parse(writer.text(writer.clamp(writer.bias(x)))), target, Options())
    assert all(weights in module.link().object for weights in module.data.values()) and module.data


@pytest.mark.parametrize(("wide", "narrow"), [("i32", "i8"), ("i64", "i32")])
@pytest.mark.parametrize(("length", "dynamic"), [(17, ()), (17, (0,)), (18, (0,))])
def test_a_narrowed_last_lane_is_stored_alone(wide, narrow, length, dynamic):
    writer = Writer()
    result = writer.convert(writer.argument((length,), wide, dynamic), "trunci", narrow)
    Object(writer.text(result)).check(writer, result)
