"""tw.conv2d on the depthwise layers of MobileNetV2, with a bias and a ReLU6, against the installed peers."""

import argparse
import functools
from collections.abc import Mapping

from . import conv, depthwise_int8, options
from .conv_peers import Layer, Peer
from .summary import OURS

# The size of the image, the channels and the stride.
_MOBILENET_V2 = [(112, 32, 1), (112, 96, 2), (56, 144, 1), (56, 144, 2), (28, 192, 1), (28, 192, 2)]
_MOBILENET_V2 += [(14, 384, 1), (14, 576, 1), (14, 576, 2), (7, 960, 1)]
LAYERS = [Layer(size, count, count, 3, stride, count, ceiling=6) for size, count, stride in _MOBILENET_V2]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    conv.add_arguments(parser)
    parser.add_argument("--type", choices=("f32", "s8"), default="f32", help="(default: %(default)s)")


def _in_int8(arguments: argparse.Namespace, layer: Layer, peers: Mapping[str, Peer]) -> dict[str, float]:
    contenders = {OURS: depthwise_int8.ours, **{name: depthwise_int8.PEERS[name] for name in peers}}
    work = depthwise_int8.QuantizedWork(layer, options.threads(arguments))
    return conv.race(work, contenders, arguments.seconds)


def run(arguments: argparse.Namespace) -> None:
    time = conv.in_float32 if arguments.type == "f32" else _in_int8
    conv.compare(arguments, LAYERS, functools.partial(time, arguments))
