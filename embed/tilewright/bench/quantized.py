"""`tilewright bench quantized`: chooses the shapes and the peer."""

import argparse
import importlib.util
from collections.abc import Sequence

from tilewright.ops.dense.cases import check_seconds, parse
from tilewright.ops.operation import Sizes
from tilewright.ops.quantized.cases import suite
from tilewright.support.errors import InputError

from . import ggml, options, quantized_ggml, quantized_onnx

_GGML, _ONNX = "ggml", "onnxruntime"
_SECONDS = {_GGML: 0.1, _ONNX: 0.4}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, usual = parser.add_argument, suite()
    rows = " ".join(map(str, usual.rows)), " ".join(map(str, quantized_onnx.ROWS))
    add("--peer", choices=_SECONDS, help="(default: ggml, unless an option below is the other's)")
    add("--rows", type=int, nargs="+", metavar="M", help="(default: {} for ggml, or else {})".format(*rows))
    add("--shape", action="append", metavar="MxNxK", help="these shapes, and not the layers")
    add(
        "--activations", nargs="+", choices=quantized_onnx.ACTIVATIONS, help="(default: s8 for ggml, or both)"
    )
    options.add_threads(parser)
    add("--seconds", type=float, help="for each contender and shape")
    add = parser.add_argument_group("against ggml").add_argument
    add("--formats", nargs="+", metavar="FORMAT", help=f"(default: {' '.join(usual.formats)})")
    add("--model", action="append", choices=usual.layers, help="only the layers of this one")
    add = parser.add_argument_group("against ONNX Runtime's MatMulNBits").add_argument
    add("--bits", type=int, choices=(4, 8), help="(default: 4)")
    add("--block", type=int, choices=(32, 64), help="(default: 32)")
    add("--zero-points", action="store_true", help="plain codes that have them, through tw.import_rhs")


def _peer(arguments: argparse.Namespace) -> str:
    own = {_GGML: ("formats", "model"), _ONNX: ("bits", "block", "zero_points")}
    asked = {
        peer: f"--{name.replace('_', '-')}" for peer in own for name in own[peer] if vars(arguments)[name]
    }
    if arguments.peer:
        asked[arguments.peer] = f"--peer {arguments.peer}"
    if len(asked) > 1:
        raise InputError(f"{asked[_GGML]} and {asked[_ONNX]} are for different peers")
    if not asked and not importlib.util.find_spec(ggml.PACKAGE) and importlib.util.find_spec(_ONNX):
        print("To compare with ggml, run pip install '.[ggml]' in the checkout.")
        return _ONNX
    return next(iter(asked), _GGML)


def _shapes(
    arguments: argparse.Namespace, rows: Sequence[int], layers: Sequence[Sequence[int]]
) -> list[Sizes]:
    if not arguments.shape:
        return [Sizes(m, n, k) for m in dict.fromkeys(arguments.rows or rows) for n, k in layers]
    given = (parse("given", shape) for shape in arguments.shape)
    return [Sizes(m, case.n, case.k) for case in given for m in arguments.rows or [case.m]]


def run(arguments: argparse.Namespace) -> None:
    threads, peer, usual = options.threads(arguments), _peer(arguments), suite()
    seconds = _SECONDS[peer] if arguments.seconds is None else arguments.seconds
    if min(arguments.rows or [1]) < 1:
        raise InputError("--rows must be 1 or more")
    check_seconds(seconds)
    if peer == _ONNX:
        shapes = _shapes(arguments, quantized_onnx.ROWS, quantized_onnx.LAYERS)
        codes = quantized_onnx.Codes(arguments.bits or 4, arguments.block or 32, arguments.zero_points)
        quantized_onnx.compare(
            shapes, codes, arguments.activations or [*quantized_onnx.ACTIVATIONS], threads, seconds
        )
    else:
        layers = [layer for model in arguments.model or usual.layers for layer in usual.layers[model]]
        shapes, names = _shapes(arguments, usual.rows, layers), arguments.formats or usual.formats
        for activations in arguments.activations or ["s8"]:
            quantized_ggml.compare(shapes, names, activations, threads, seconds)
