"""tw.conv2d on the dense layers of ResNet-50, with a bias and a ReLU, against the installed peers."""

import argparse
import functools
import json
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence

from tqdm import tqdm

from tilewright.compiler import outputs
from tilewright.ops.conv2d.call import conv2d
from tilewright.ops.conv2d.packed_filter import pack_filter
from tilewright.ops.dense.cases import check_seconds
from tilewright.support.errors import InputError
from tilewright.support.files import write_whole
from tilewright.support.report import table

from . import conv_peers, options
from .contest import best_times, require_right
from .conv_peers import Layer, Peer, Way, Work
from .summary import OURS


def _resnet_50() -> Iterator[Layer]:
    """As torchvision has it, with the stride in the 3×3 layer. Some layers come twice."""
    yield Layer(224, 3, 64, 7, 2)
    size, channels = 56, 64
    for width, stride in (64, 1), (128, 2), (256, 2), (512, 2):
        yield from (Layer(size, channels, width, 1), Layer(size, width, width, 3, stride))
        yield Layer(size, channels, 4 * width, 1, stride)
        size, channels = size // stride, 4 * width
        yield from (
            Layer(size, width, channels, 1),
            Layer(size, channels, width, 1),
            Layer(size, width, width, 3),
        )


LAYERS = list(dict.fromkeys(_resnet_50()))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", default="", metavar="TEXT", help="the layers whose names have this, such as 3x3")
    add("--peer", action="append", help="only these peers")
    options.add_threads(parser)
    add("--seconds", type=float, default=0.15, help="for each way to run a layer (default: %(default)s)")
    options.add_json(parser)


def ours(work: Work) -> Iterator[Way]:
    layer = work.layer
    run = functools.partial(
        conv2d,
        work.x,
        pack_filter(work.w, groups=layer.groups),
        stride=layer.stride,
        padding=layer.padding,
        groups=layer.groups,
        bias=work.bias,
        clamp=(0, layer.ceiling),
        out=work.output(),
        threads=work.threads,
    )
    yield Way(run)


def race(work: Work, contenders: Mapping[str, Peer], seconds: float) -> dict[str, float]:
    """The GFLOP/s of each one's best way."""
    ways = {name: [*contender(work)] for name, contender in contenders.items()}
    for name in ways:
        require_right(all(map(work.agrees, ways[name])), name, work.layer)
    best = best_times({name: [way.run for way in ways[name]] for name in ways}, seconds, work.threads > 1)
    return {name: work.layer.operations / time / 1e9 for name, time in best.items()}


def compare(
    arguments: argparse.Namespace,
    every_layer: Sequence[Layer],
    time: Callable[[Layer, Mapping[str, Peer]], dict[str, float]],
) -> None:
    """Prints the table of a suite. `time` races us on one layer against some of conv_peers.installed()."""
    layers = [layer for layer in every_layer if arguments.only in str(layer)]
    if not layers:
        raise InputError(f"no layer's name has {arguments.only!r}; one is {str(every_layer[0])!r}")
    check_seconds(arguments.seconds)
    if arguments.json:
        outputs.check_place(arguments.json)
    installed = conv_peers.installed()
    peers = {name: installed[name] for name in options.chosen_peers(arguments.peer, installed)}
    speeds = {str(layer): time(layer, peers) for layer in tqdm(layers, leave=False, disable=None)}
    ratios = {name: each[OURS] / max(each[peer] for peer in peers) for name, each in speeds.items()}
    rows = [[name, *each.values(), ratios[name]] for name, each in speeds.items()]
    print(table(["layer, GFLOP/s", OURS, *peers, "ratio"], rows))
    print(
        f"geometric mean {statistics.geometric_mean(ratios.values()):.3f}, least {min(ratios.values()):.3f}"
    )
    if arguments.json:
        write_whole(arguments.json, json.dumps(speeds, indent=1))


def in_float32(arguments: argparse.Namespace, layer: Layer, peers: Mapping[str, Peer]) -> dict[str, float]:
    return race(Work(layer, options.threads(arguments)), {OURS: ours, **peers}, arguments.seconds)


def run(arguments: argparse.Namespace) -> None:
    compare(arguments, LAYERS, functools.partial(in_float32, arguments))
