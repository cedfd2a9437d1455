"""What users stored with an earlier release opens whole, and new pickles name only what will last."""

import importlib
import io
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from products import assert_same, environment, operands, reference
from tilewright.cli import main
from tilewright.runtime import dtypes

SAMPLES = Path(__file__).parent / "data/release_0_1"
KINDS = ("packed", "quantized", "sparse", "linked", "targets", "references")
# Every later release must open these.
LASTING_NAMES = {
    *(f"tilewright:{name}" for name in ("bitcode", "link", "matmul", "pack_rhs", "quantize_rhs")),
    *(f"tilewright:{name}" for name in ("import_rhs", "load_weights", "save_weights")),
    *(f"tilewright:{name}" for name in ("attention", "conv2d", "pack_filter")),
    "tilewright.filters:PackedFilter",
    "tilewright.foreign_function:ForeignFunction",
    "tilewright.linking:LinkedModule",
    "tilewright.packed:PackedRhs",
    "tilewright.quantized:QuantizedRhs",
    "tilewright.signatures:Signature",
    "tilewright.sparse.kernel:sparse_kernel",
    "tilewright.target:Target",
}


def opened(kind):
    samples = pickle.loads((SAMPLES / f"{kind}.pickle").read_bytes())
    assert samples
    return samples


def small_integers(shape, dtype):
    return np.random.default_rng(0).integers(0, 9, shape).astype(dtype)


def test_packed_weights():
    # The panels of the float16 ones were widened to float32.
    for weights, lhs, rhs, values in opened("packed"):
        assert_same(weights.unpack(), np.array(values).astype(dtypes.named(rhs)))
        a = small_integers((3, len(values)), dtypes.named(lhs))
        np.testing.assert_array_equal(tw.matmul(a, weights), a.astype(np.int64) @ values)


def test_quantised_weights():
    for weights, options, values in opened("quantized"):
        assert {name: getattr(weights, name) for name in options} == options
        assert_same(weights.dequantize(), np.array(values, np.float32))
        a = small_integers((2, len(values)), np.float32)
        tolerance = 1 if options["activations"] == "s8" else 1e-3
        np.testing.assert_allclose(tw.matmul(a, weights), a @ np.array(values), atol=tolerance)


@pytest.mark.slow
def test_a_file_of_weights():
    folder = SAMPLES.parent / "weights_v1"
    loaded, values = tw.load_weights(folder / "weights.safetensors"), np.load(folder / "values.npz")
    assert list(loaded) == list(values)
    for name, weights in loaded.items():
        assert_same(weights._values().astype(np.float32), values[name])
        if " by " in name:
            a = small_integers((3, weights.shape[0]), dtypes.named(name.split()[0]))
            np.testing.assert_array_equal(tw.matmul(a, weights), a.astype(np.int64) @ values[name])


def test_sparse_kernels():
    for kernel, options, matrix in opened("sparse"):
        assert kernel.nnz == np.count_nonzero(matrix)
        for name in options.keys() & {"method", "dtype", "name", "target"}:
            assert getattr(kernel, name) == options[name]
        if "target" in options:
            assert "fmla" in kernel.assembly
            continue
        x, y = (small_integers(shape, kernel.dtype) for shape in (kernel.x_shape, kernel.y_shape))
        assert (x.shape[2], y.shape[1]) == (options.get("runs", 16), options.get("y_stride", x.shape[1]))
        expected = y.copy()
        if options.get("side") == "left":
            expected[...] = np.einsum("mk,kor->mor", matrix, x)
        else:
            expected[:, :5] = np.einsum("okr,kn->onr", x[:, :5], matrix)
        assert_same(kernel(x, out=y.copy()), expected + y if options.get("accumulate") else expected)


def test_linked_modules_and_their_functions():
    for_any_host, for_arm = opened("linked")
    for module, _, fields in (for_any_host, for_arm):
        assert {name: getattr(module, name) for name in fields} == fields
    a, b = small_integers((1, 3), np.float32), small_integers((3, 8), np.float32)
    for module, function, _ in (for_any_host, for_arm):
        for multiply in (function, module.function("multiply")):
            out = np.zeros((1, 8), np.float32)
            if module is for_arm[0] and module.target._lacking_here():
                with pytest.raises(ValueError, match="the module is for cortex-a76"):
                    multiply(a, b, out)
            else:
                assert multiply(a, b, out) == 0
                assert_same(out, a @ b)


def test_targets():
    for target, text, cpu_data, llvm_features in opened("targets"):
        assert (repr(target), target.cpu_data, target.llvm_features) == (text, cpu_data, llvm_features)
        assert target in {eval(text, {"Target": tw.Target})}


def test_references_to_public_names():
    for value, name in opened("references"):
        assert value is getattr(tw, name)


def test_a_tuning_file(capsys, tmp_path):
    content = json.loads((SAMPLES / "tuning.json").read_text())
    products = ["20x60x64", "300x200x260", "9x40x50 --types s8s8s32 --rhs column-major"]
    with environment(TILEWRIGHT_TUNING=str(SAMPLES / "tuning.json")):
        for words, entry in zip(products, content["cpus"]["haswell"].values(), strict=True):
            assert main(["explain", *words.split(), "--arch", "x86_64", "--cpu", "haswell"]) == 0
            explanation = capsys.readouterr().out
            assert f"tile: {entry['tile']}" in explanation and "tuning file" in explanation
    content["cpus"] = {tw.Target.host().cpu: content["cpus"]["haswell"]}
    (tmp_path / "tuning.json").write_text(json.dumps(content))
    with environment(TILEWRIGHT_TUNING=str(tmp_path / "tuning.json")):
        a, b = operands("f32f32f32", 300, 200, 260)
        assert_same(tw.matmul(a, b), reference(a, b))


def names_in(stored):
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("tilewright"):
                names.add(f"{module}:{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(stored)).load()
    return names


# Dask sends its tasks with cloudpickle.
@pytest.mark.parametrize("pickler", ["pickle", "cloudpickle"])
def test_new_pickles_hold_only_lasting_names(pickler):
    everything = [*map(opened, KINDS), *(getattr(tw, name) for name in tw.__all__)]
    everything.append(tw.pack_filter(np.ones((1, 1, 2, 2), np.float32)))
    names = names_in(pytest.importorskip(pickler).dumps(everything))
    # Only cloudpickle names the function of a bound method.
    assert names - {"tilewright.linking:LinkedModule._object_for_host"} == LASTING_NAMES


@pytest.mark.slow
@pytest.mark.parametrize(("package", "name"), [("tvm", "schedule_matmul"), ("numba", "small_matmul")])
def test_an_integration_pickles_by_its_public_name(package, name):
    pytest.importorskip(package)
    function = getattr(importlib.import_module(f"tilewright.{package}"), name)
    assert names_in(pickle.dumps(function)) == {f"tilewright.{package}:{name}"}


@pytest.mark.parametrize(
    "kind", [kind if kind == "sparse" else pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS]
)
def test_a_pickle_can_be_the_first_to_import_the_package(kind):
    script = "import pickle, sys; print(len(pickle.load(sys.stdin.buffer)))"
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=(SAMPLES / f"{kind}.pickle").read_bytes(),
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert int(printed) == len(opened(kind))
