"""examples/firmware's network: under QEMU on each core, against LiteRT's reference kernels."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from examples.firmware import measure, weights
from networks import Object
from tilewright.aot import mlir
from tilewright.aot.interface import Options
from tilewright.aot.module import Module
from tilewright.compiler import outputs
from tilewright.machine import architectures
from tilewright.machine.target import Target
from tilewright.ops.dense.emitter import DONE
from tools import harness

RUNS = 200
# Of the features, and after each layer.
ZERO_POINTS = -7, -128, -110, 11
# The instruction set of the tiles, the most bytes of code, and the most instructions for each multiply.
LIMITS = {
    "Cortex-M4": ("dsp", 3000, 1.4),
    "Cortex-M4F": ("dsp", 3000, 1.4),
    "Cortex-M55": ("mve", 3000, 0.15),
    "RV32IM": ("m", 4300, 3.1),
}


def features():
    """As network_main.c makes them up."""
    state, made = 1, []
    for _ in range(RUNS * 16 * 16 * 3):
        made.append((state := (state * 1664525 + 1013904223) % 2**32) >> 24)
    return np.array(made, np.uint8).view(np.int8).reshape(RUNS, 16, 16, 3)


@pytest.fixture(scope="module")
def activations():
    """The input, and LiteRT's result for each layer."""
    litert = pytest.importorskip("litert_reference")
    schema, found = litert.schema, [features()]
    window = {"padding": schema.Padding.SAME, "fusedActivationFunction": schema.ActivationFunctionType.RELU}
    operators = [
        ("CONV_2D", schema.Conv2DOptionsT(strideW=2, strideH=2, **window)),
        (
            "DEPTHWISE_CONV_2D",
            schema.DepthwiseConv2DOptionsT(strideW=1, strideH=1, depthMultiplier=1, **window),
        ),
        ("FULLY_CONNECTED", schema.FullyConnectedOptionsT()),
    ]
    for number, (layer, operator) in enumerate(zip(weights.layers(), operators, strict=True)):
        x = litert.Tensor(found[-1], [layer.input_scale], zero_point=ZERO_POINTS[number])
        y = litert.Tensor(found[-1], [layer.output_scale], zero_point=ZERO_POINTS[number + 1])
        w = litert.Tensor(layer.weights, layer.weight_scales)
        if layer.name == "depthwise":
            w = w._replace(array=np.ascontiguousarray(layer.weights[None]), axis=3)
        bias = litert.Tensor(layer.bias, layer.input_scale * layer.weight_scales)
        found.append(litert.reference(*operator, x, [w, bias], y))
    return found


@pytest.mark.slow
def test_the_activations_are_neither_constant_nor_saturated(activations):
    for result, zero_point in zip(activations[1:], ZERO_POINTS[1:], strict=True):
        assert len(np.unique(result)) > 150 and np.mean(result == 127) < 0.01
        assert np.mean(result == result.min()) < 0.6 and np.mean(result == zero_point) < 0.6
        assert result.reshape(-1, result.shape[-1]).std(axis=0).min() > 1


def test_the_weights_are_those_of_the_script():
    assert weights.network_text() == weights.NETWORK.read_text()


def test_the_dense_layer_rounds_every_sum_as_litert_does():
    """LiteRT scales by a double. Both ways are monotonic, so only the sums beside a tie could differ."""
    layer = weights.layers()[-1]
    multipliers, shifts = (layer.constants()[name].astype(np.int64) for name in ("multipliers", "shifts"))
    scales = layer.input_scale * layer.weight_scales.astype(float) / layer.output_scale
    ties = np.arange(-128, 127)[:, None] + 0.5 - ZERO_POINTS[-1]
    sums = (ties / scales).astype(np.int64) + np.arange(-2, 3)[:, None, None]
    ours = sums * multipliers + (1 << shifts - 1) >> shifts
    np.testing.assert_array_equal(ours, np.trunc(sums * scales + np.copysign(0.5, sums)))
    assert (ours[0] < ours[-1]).all()


def assert_three_fused_layers(module):
    explanation = "\n".join(module.explanation)
    assert re.findall(r"stage \d+: (\w+)", explanation) == ["conv2d", "conv2d", "matmul"]
    assert re.findall(r"tile: tw_(\w+)_tile_s", explanation) == ["matmul", "depthwise", "matmul"]


@pytest.mark.slow
@pytest.mark.parametrize("name", measure.CORES)
def test_on_each_core_emulated(name, activations, tmp_path):
    core, (isa, most_bytes, most_in_loop) = measure.CORES[name], LIMITS[name]
    if not shutil.which(qemu := core.qemu.split()[0]):
        pytest.skip(f"{qemu} is not installed")
    if ("riscv_32" if "riscv" in qemu else "arm_m") not in architectures.names():
        pytest.skip(f"the library for {name} is not built")
    target = Target(**dict(re.findall(r"--(\w+) (\S+)", core.target)))
    module = Module(mlir.parse(weights.NETWORK.read_text()), target, Options())
    outputs.write(linked := module.link(), tmp_path / "network.o", header=module.header)

    assert_three_fused_layers(module)
    assert {module.sources[0].interface.library.tiles[each].isa for each in linked.tiles} == {isa}
    assert not re.findall(r"\b(?:half|float|double)\b(?!-)", linked.llvm_ir)
    # So there is no heap, and no routine for floats or for long integers.
    assert harness.undefined_symbols(linked.object) == []
    with (tmp_path / "network.o").open("rb") as file:
        elf = ELFFile(file)
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        assert all(each.name.startswith("network") for each in symbols if each["st_size"])
        assert not any(x["sh_flags"] & SH_FLAGS.SHF_WRITE and x["sh_size"] for x in elf.iter_sections())
        assert module.data["network.weights"] in elf.get_section_by_name(".rodata").data()

    *scores, stack = measure.run_firmware(core, tmp_path, RUNS).splitlines()
    np.testing.assert_array_equal(np.loadtxt(scores), activations[-1])
    assert 0 < int(stack.split()[1]) < 512

    figures = measure.measure(core, tmp_path)
    assert figures["Code, bytes"] <= most_bytes and figures["Scratch RAM, bytes"] <= 2 * 1024 + 256
    # One copy of the weights, with 16 bytes for each channel and a little padding.
    given = sum(layer.weights.size + 16 * layer.bias.size for layer in weights.layers())
    assert figures["Weights and other constants, bytes"] <= given + 160
    inner_loop = figures["Its inner loop alone"]
    assert 0.5 * figures["Dense, for each multiply"] < inner_loop <= most_in_loop


def in_tosa():
    """The network as TFLite's converter writes it in TOSA, where the dense layer is a convolution too."""
    lines, types = [], {"%x": "tensor<1x16x16x3xi8>"}

    def add(op, operands, attributes, kind):
        types[name := f"%v{len(lines)}"] = kind
        signature = f"({', '.join(types[each] for each in operands)}) -> {kind}"
        lines.append(f'{name} = "tosa.{op}"({", ".join(operands)}) {{{attributes}}} : {signature}')
        return name

    def constant(values, dtype=None):
        array = np.atleast_1d(np.asarray(values, dtype))
        kind = f"tensor<{'x'.join(map(str, array.shape))}xi{8 * array.itemsize}>"
        return add("const", [], f"values = dense<{array.tolist()}> : {kind}", kind)

    forms = [
        ("conv2d", (16, 3, 3, 3), "0, 1, 0, 1", "2, 2", "1x8x8x16", "DOUBLE"),
        ("depthwise_conv2d", (3, 3, 16, 1), "1, 1, 1, 1", "1, 1", "1x8x8x16", "DOUBLE"),
        ("conv2d", (12, 1, 1, 256), "0, 0, 0, 0", "1, 1", "4x1x1x12", "SINGLE"),
    ]
    x = "%x"
    for number, (layer, form) in enumerate(zip(weights.layers(), forms, strict=True)):
        (op, filter, pad, stride, shape, rounding), made = form, layer.constants()
        before, after = (constant(each, np.int8) for each in ZERO_POINTS[number : number + 2])
        if layer.name == "dense":
            rows = add(
                "const_shape", [], "values = dense<[4, 1, 1, 256]> : tensor<4xindex>", "!tosa.shape<4>"
            )
            x = add("reshape", [x, rows], "", "tensor<4x1x1x256xi8>")
        operands = (
            x,
            constant(layer.weights.reshape(filter)),
            constant(layer.bias),
            before,
            constant(0, np.int8),
        )
        window = f"pad = array<i64: {pad}>, stride = array<i64: {stride}>, dilation = array<i64: 1, 1>"
        x = add(op, operands, f"acc_type = i32, {window}", f"tensor<{shape}xi32>")
        operands = x, constant(made["multipliers"]), constant(made["shifts"]), constant(0, np.int32), after
        options = "scale32 = true, per_channel = true, input_unsigned = false, output_unsigned = false"
        mode = f"rounding_mode = #tosa.rounding_mode<{rounding}_ROUND>"
        x = add("rescale", operands, f"{options}, {mode}", f"tensor<{shape}xi8>")
        if layer.name != "dense":
            x = add("clamp", [x], f"min_val = {ZERO_POINTS[number + 1]} : i8, max_val = 127 : i8", types[x])
    return "\n".join(
        [f"func.func @f(%x: {types['%x']}) -> {types[x]} {{", *lines, f"return {x} : {types[x]}", "}"]
    )


@pytest.mark.slow
def test_as_iree_lowers_it_from_tosa_natively(activations):
    pytest.importorskip("iree.compiler")
    words = Path(sys.executable).with_name("iree-opt"), "--iree-tosa-input-transformation-pipeline"
    lowered = subprocess.run(words, input=in_tosa(), stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "tosa.apply_scale" not in lowered
    compiled = Object(lowered)
    assert_three_fused_layers(compiled.module)
    # The input, the weights and one table: what is left of the 64-bit arithmetic would have more.
    assert [len(stage.inputs) for stage in compiled.source.schedule.stages] == [3] * 3
    scratch = np.zeros(compiled.source.static_scratch, np.uint8)
    for x, wanted in zip(activations[0][:20], activations[-1].reshape(RUNS, 4, 12), strict=False):
        result = np.zeros_like(wanted)
        assert compiled.call("", {"arg0": x.copy(), "result": result, "scratch": scratch}) == DONE
        np.testing.assert_array_equal(result, wanted)
