"""Every way in which each contender can run a whole model."""

import copy
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from .networks import Network
from .peers import importable

# Runs the model on all the inputs, and returns the results.
Way = Callable[[], list[Any]]
# Yields its ways on so many threads, each with a name.
Contender = Callable[[Network, int], Iterator[tuple[str, Way]]]

_ONNX_INPUTS = {1: ["images"], 2: ["input_ids", "attention_mask"]}


def _in_pytorch(network: Network, prepare: Callable[[Any], Any], channels_last: bool = False) -> Way:
    """On copies of the module and the inputs, since a compiler may change or mark them."""
    module, inputs = copy.deepcopy((network.module, network.inputs))
    if channels_last:
        module.to(memory_format=torch.channels_last)
        inputs = [tuple(x.contiguous(memory_format=torch.channels_last) for x in each) for each in inputs]
    for tensor in (x for each in inputs for x in each if network.varies):
        torch._dynamo.maybe_mark_dynamic(tensor, 1)
    prepared = prepare(module)

    @torch.inference_mode()
    def run() -> list[Any]:
        return [prepared(*each) for each in inputs]

    return run


def ours(network: Network, threads: int) -> Iterator[tuple[str, Way]]:
    options = {"bits": 8} if network.in_int8 else None
    compiled = functools.partial(torch.compile, backend="tilewright", options=options)
    yield "compiled", _in_pytorch(network, compiled)


def _eager(network: Network, threads: int) -> Iterator[tuple[str, Way]]:
    if not network.in_int8:
        yield "as it is", _in_pytorch(network, lambda module: module)
        if network.takes_images:
            yield "channels last", _in_pytorch(network, lambda module: module, channels_last=True)


def _inductor(network: Network, threads: int) -> Iterator[tuple[str, Way]]:
    from torch._inductor import config

    if not network.in_int8:
        run = _in_pytorch(network, torch.compile, channels_last=network.takes_images)
        # It must be set while the model is traced, and would change what another backend is given.
        with config.patch(freezing=True):
            run()
        yield "frozen", run


def _export(network: Network, path: Path) -> None:
    """With attention spelled out, which is the form that ONNX Runtime's tools can fuse."""
    module, names = copy.deepcopy(network.module), _ONNX_INPUTS[len(network.inputs[0])]
    if not network.takes_images:
        module.model.set_attn_implementation("eager")
    axes = {name: {1: "tokens"} for name in names if network.varies}
    with torch.no_grad():
        torch.onnx.export(
            module,
            network.inputs[0],
            path,
            input_names=names,
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )


def _onnx_files(network: Network, folder: Path) -> Iterator[Path]:
    from onnx import TensorProto
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    files = [folder / "exported"]
    _export(network, files[0])
    if not network.takes_images:
        config = network.module.model.config
        files.append(folder / "fused")
        fused = optimize_model(str(files[0]), "bert", config.num_attention_heads, config.hidden_size)
        fused.save_model_to_file(str(files[1]))
    if not network.in_int8:
        yield from files
        return
    # Without VNNI, signed weights are the faster, and only unsigned ones give sums that never saturate.
    for file in files:
        for name, kind in ("signed", QuantType.QInt8), ("unsigned", QuantType.QUInt8):
            quantized, options = folder / f"{file.name}, {name}", {"DefaultTensorType": TensorProto.FLOAT}
            quantize_dynamic(file, quantized, weight_type=kind, extra_options=options)
            yield quantized


def _in_onnx_runtime(network: Network, file: Path, threads: int) -> Way:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(file, settings, ["CPUExecutionProvider"])
    # Its optimiser narrows tokens to 32 bits.
    types = {"tensor(int32)": torch.int32, "tensor(int64)": torch.int64, "tensor(float)": torch.float32}
    feeds = [
        {
            port.name: x.to(types[port.type]).numpy()
            for port, x in zip(session.get_inputs(), each, strict=True)
        }
        for each in network.inputs
    ]
    return lambda: [session.run(None, feed)[0] for feed in feeds]


def _onnx_runtime(network: Network, threads: int) -> Iterator[tuple[str, Way]]:
    with tempfile.TemporaryDirectory() as folder:
        for file in _onnx_files(network, Path(folder)):
            yield file.name, _in_onnx_runtime(network, file, threads)


def _has_cpp_compiler() -> bool:
    from torch._inductor import cpp_builder, exc

    try:
        return bool(cpp_builder.get_cpp_compiler())
    except exc.InvalidCxxCompiler:
        return False


def installed() -> dict[str, Contender]:
    peers: dict[str, tuple[Contender, bool]] = {
        "eager": (_eager, True),
        "Inductor": (_inductor, _has_cpp_compiler()),
        "ORT": (_onnx_runtime, importable("onnx", "onnxruntime")),
    }
    return {name: ways for name, (ways, present) in peers.items() if present}
