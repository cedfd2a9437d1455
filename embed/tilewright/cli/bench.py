"""`tilewright bench`: the matmul suite, or another module of tilewright.bench by its name."""

import argparse
import importlib
from collections.abc import Callable

from tilewright.bench import matmul
from tilewright.support.errors import InputError

SUITES: dict[str, str] = {
    # The name of a module with `add_arguments(parser)` and `run(arguments)`, and what it measures.
    "cliffs": "a few hundred awkward shapes, strides and broadcasts, against NumPy",
    "fused": "a product with an epilogue against the bare product, on the layers of BERT",
    "tiles": "each type's best tile against the peak of its instruction",
    "latency": "the first call, a later process's first call, and small calls beside NumPy's",
    "compile": "the compile command and the code that it makes, against iree-compile",
    "mlp": "a three-layer MLP from torch-mlir, compiled by us and by IREE",
    "et_soc1": "counts for each ET-SoC-1 kernel in the model, and their roofline bounds",
    "quantized": "quantised weights, against llama.cpp's ggml or ONNX Runtime's MatMulNBits",
    "attention": "fused attention against PyTorch",
    "iree": "IREE with our bitcode against IREE with its own",
    "tvm": "TVM with our tiles, against TVM alone and MKL",
    "front_ends": "compile, Numba and TVM against tw.matmul",
    "c_library": "an exported C library against tw.matmul",
    "llama": "llama.cpp with the ggml back end against llama.cpp alone",
    "conv": "ResNet-50's dense convolutions, against PyTorch, ONNX Runtime and XNNPACK",
    "depthwise": "MobileNetV2's depthwise layers, in f32 or int8, against the same",
    "models": "whole models in torch.compile, against eager PyTorch, Inductor and ONNX Runtime",
    "sparse": "sparse kernels against LIBXSMM",
    "seismic": "the seismic example: fused, unfused and as plain C",
}


def subcommands() -> dict[str, str]:
    return SUITES


def add_subcommand(parser: argparse.ArgumentParser, name: str) -> Callable[[argparse.Namespace], None]:
    suite = importlib.import_module(f"tilewright.bench.{name}")
    parser.description = SUITES[name]
    suite.add_arguments(parser)
    return suite.run  # type: ignore[no-any-return]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    listed = (f"  {name:10} {text}" for name, text in SUITES.items())
    parser.epilog = "\n".join(["other suites (see tilewright bench SUITE --help):", *listed])
    matmul.add_arguments(parser)
    parser.add_argument("suite", nargs="?", choices=SUITES, metavar="SUITE", help="run this suite instead")


def run(arguments: argparse.Namespace) -> None:
    if arguments.suite:
        raise InputError(f"name the suite before its options: tilewright bench {arguments.suite} OPTIONS")
    matmul.run(arguments)
