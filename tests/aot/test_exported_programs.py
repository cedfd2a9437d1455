"""What exporters write, made anew by IREE's tools for each run, against IREE's results and PyTorch's."""

import functools
from pathlib import Path

import numpy as np
import pytest

import linalg_programs
from compiled import command
from sampled_sizes import SAMPLES
from tilewright import Target
from tilewright.aot import mlir
from tilewright.aot.execute import Program

iree = pytest.importorskip("tilewright.bench.iree_peer")
torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

import torch_dialect  # noqa: E402
import torch_programs  # noqa: E402

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
slow = pytest.mark.slow

QUICK = ("linear_gelu_static", "convnet_static")
# The kinds of the stages of some programs. All else that they do is in an epilogue or in strides.
STAGES = {
    "linear_gelu_static": "matmul",
    "linear_gelu_arguments": "matmul",
    "linear_3d": "matmul",
    "linear_bf16": "matmul",
    "mm_bf16": "matmul",
    "addmm_scaled": "matmul",
    "flatten": "matmul",
    "mlp": "matmul matmul matmul",
    "residual": "matmul matmul",
    "gated_mlp": "matmul matmul matmul",
    "residual_block": "conv2d conv2d copy",
    "convnet_static": "conv2d loops conv2d matmul",
    "generic_matmul": "matmul",
    "generic_conv": "conv2d",
    "nhwc_network": "conv2d conv2d loops matmul",
}
# No tile could do them any good.
ONLY_LOOPS = ("generic_outer", "generic_subtracting")


def assert_close(found, expected):
    """16-bit floats may be rounded at other steps, or summed in 16 bits."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    tolerance = 0 if found.dtype.kind == "i" else {2: 0.04, 4: 2e-5, 8: 1e-12}[found.itemsize]
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_allclose(found, expected, tolerance, tolerance * np.abs(expected).mean(), False)


def compiled_by_iree(source):
    """Into slow code, which it makes a third sooner."""
    flags = ["--iree-llvmcpu-disable-distribution", "--iree-llvmcpu-vector-pproc-strategy=none"]
    return iree.compile_program(source, [*flags, "--mlir-disable-threading"], Target(Target.host().arch))


def listed(results):
    return results if isinstance(results, tuple) else (results,)


def stages_of(lines):
    return " ".join(line.split()[2].strip(",") for line in lines if line.startswith("stage "))


def our_results(function, samples):
    program = Program(function, Target.host())
    lines = program.module.explanation
    assert function.name not in STAGES or stages_of(lines) == STAGES[function.name]
    assert any("_tile_" in line for line in lines) == (function.name not in ONLY_LOOPS)
    assert not [note for note in program.module.notes if "f32f32f32" in note]
    return [listed(program(inputs)) for inputs in samples]


def by_name(source):
    """Functions share a module, since IREE's tools take long to start."""
    return {function.name: function for function in mlir.parse(source)}


@functools.cache
def from_torch(is_quick):
    names = [name for name in torch_programs.PROGRAMS if (name in QUICK) == is_quick]
    functions = {name: torch_dialect.Function(name, torch_programs.PROGRAMS[name]) for name in names}
    return functions, by_name(iree.lowered(torch_dialect.module([*functions.values()])))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else slow) for name in torch_programs.PROGRAMS]
)
def test_from_the_torch_dialect_against_pytorch(name):
    functions, lowered = from_torch(name in QUICK)
    inputs, expected = (
        [[torch_dialect.to_numpy(value.samples[sample]) for value in values] for sample in SAMPLES]
        for values in (functions[name].inputs, functions[name].results)
    )
    for results, wanted in zip(our_results(lowered[name], inputs), expected, strict=True):
        for pair in zip(results, wanted, strict=True):
            assert_close(*pair)


@functools.cache
def from_linalg():
    functions = {
        name: linalg_programs.Function(name, write) for name, write in linalg_programs.PROGRAMS.items()
    }
    source = "".join(map(str, functions.values()))
    return functions, by_name(source), compiled_by_iree(source)


@slow
@pytest.mark.parametrize("name", linalg_programs.PROGRAMS)
def test_other_forms_of_linalg_against_iree(name):
    functions, parsed, theirs = from_linalg()
    samples = functions[name].samples
    for inputs, results in zip(samples, our_results(parsed[name], samples), strict=True):
        for found, result in zip(results, listed(iree.load(theirs, name, inputs)()), strict=True):
            assert_close(found, iree.to_host(result, found.dtype))


def mlp():
    return nn.Linear(12, 20), nn.ReLU(), nn.Linear(20, 17), nn.GELU(), nn.Linear(17, 10)


def convnet():
    norm = nn.BatchNorm2d(4)
    for each in norm.weight, norm.bias, norm.running_mean, norm.running_var:
        nn.init.uniform_(each, 0.5, 1.5)
    features = (
        nn.Conv2d(3, 4, 3, padding=1),
        norm,
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 6, 3, 2),
        nn.ReLU(),
    )
    return *features, nn.Flatten(), nn.Linear(24, 5)


# PyTorch's newer exporter needs another package, and takes seconds for each model.
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("layers", "shape", "batches", "stages"),
    [
        (mlp, (12,), (4,), "matmul matmul matmul"),
        (convnet, (3, 12, 12), (2, 1, 7), "conv2d loops conv2d matmul"),
    ],
    ids=["static mlp", "dynamic convnet"],
)
@slow
def test_from_pytorch_through_onnx(capsys, layers, shape, stages, batches):
    pytest.importorskip("onnx")
    from iree.compiler.tools.import_onnx import __main__ as importer

    torch.manual_seed(0)
    model, inputs = nn.Sequential(*layers()).eval(), [torch.randn(batch, *shape) for batch in batches]
    dynamic = {"x": {0: "batch"}} if len(batches) > 1 else None
    torch.onnx.export(model, (inputs[0],), "m.onnx", dynamo=False, input_names=["x"], dynamic_axes=dynamic)
    importer.main(importer.parse_arguments(["m.onnx", "-o", "imported.mlir"]))
    status, _, err = command(capsys, "compile", "imported.mlir", "-o", "m.o")
    assert status == 1 and "torch-onnx-to-torch-backend-pipeline" in err

    source = iree.lowered(Path("imported.mlir").read_text(), "torch-onnx-to-torch-backend-pipeline")
    Path("m.mlir").write_text(source)
    assert stages_of(command(capsys, "explain", "m.mlir")[1].splitlines()) == stages
    theirs = compiled_by_iree(source)
    for x in inputs:
        np.save("x.npy", x.numpy())
        assert command(capsys, "run", "m.mlir", "--input", "x.npy", "-o", "y.npy")[0] == 0
        assert_close(np.load("y.npy"), model(x).detach().numpy())
        assert_close(np.load("y.npy"), iree.load(theirs, "main_graph", [x.numpy()])().to_host())
