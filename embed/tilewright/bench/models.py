"""Whole models through `torch.compile`, against eager PyTorch, Inductor and ONNX Runtime."""

import argparse
import json
import logging
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from tqdm import tqdm

from tilewright.compiler import outputs
from tilewright.machine.target import Target
from tilewright.ops.dense.cases import check_seconds
from tilewright.runtime.native import Array
from tilewright.support.errors import InputError
from tilewright.support.files import write_whole
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from . import model_peers, options
from .contest import require_right
from .model_peers import Contender
from .networks import NETWORKS, Network
from .summary import OURS

# Of the largest value in a result.
_TOLERANCE = 1e-3
# Under this, a quantised model is broken and not merely coarse.
_LEAST_COSINE = 0.9
_INT8_DOT_PRODUCTS = {"avxvnni", "avx512vnni", "dotprod"}


class Result(NamedTuple):
    contender: str
    way: str
    # For one input, on average.
    milliseconds: float
    # To eager PyTorch's result in f32, on the input where it is least.
    cosine: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--only", default="", metavar="TEXT", help="the models whose names have this, such as MiniLM")
    add("--peer", action="append", help="only these peers: eager, Inductor or ORT")
    options.add_threads(parser)
    add("--seconds", type=float, default=2.0, help="for each way to run a model (default: %(default)s)")
    options.add_json(parser)


def _checked_cosine(name: str, network: Network, results: list[Any], expected: list[Array]) -> float:
    cosines = []
    for result, wanted in zip(results, expected, strict=True):
        found = np.asarray(result, np.float64)
        cosines.append(float(np.sum(found * wanted) / np.sqrt(np.sum(found**2) * np.sum(wanted**2))))
        is_close = np.abs(found - wanted).max() <= _TOLERANCE * np.abs(wanted).max()
        is_right = cosines[-1] >= _LEAST_COSINE if network.in_int8 else is_close
        require_right(is_right, name, type(network.module.model).__name__)
    return min(cosines)


def race(network: Network, contenders: Mapping[str, Contender], threads: int, seconds: float) -> list[Result]:
    """Every way of every contender, the fastest first."""
    torch.set_num_threads(threads)
    torch.compiler.reset()
    with torch.inference_mode():
        expected = [network.module(*each).double().numpy() for each in network.inputs]
    ways = {(name, way): run for name in contenders for way, run in contenders[name](network, threads)}
    cosines = {key: _checked_cosine(key[0], network, run(), expected) for key, run in ways.items()}
    # A later compile would lack Inductor's freezing, and be timed as if it had it.
    with torch.compiler.set_stance("fail_on_recompile"):
        times = take_turns(ways, seconds=seconds, threaded=threads > 1)
    ranked = sorted(times, key=times.__getitem__)
    return [Result(*key, 1e3 * times[key] / len(expected), cosines[key]) for key in ranked]


def _row(results: list[Result], peers: list[str]) -> list[object]:
    best = {each.contender: each.milliseconds for each in reversed(results)}
    rival = next((each for each in results if each.contender != OURS), None)
    comparison = [rival.milliseconds / best[OURS], f"{rival.contender}, {rival.way}"] if rival else [None] * 2
    return [best[OURS], *map(best.get, peers), *comparison]


def _report(results: Mapping[str, list[Result]], quantized: list[str], peers: list[str]) -> None:
    rows = [[name, *_row(each, peers)] for name, each in results.items()]
    print(table(["model", OURS, *peers, "ratio", "best peer"], rows))
    if quantized:
        rows = [[name, *each[:-1], f"{each.cosine:.5f}"] for name in quantized for each in results[name]]
        print("\n" + table(["8-bit weights", "", "way", "ms", "cosine to f32"], rows, left=3))
        if not _INT8_DOT_PRODUCTS & set(Target.host().features):
            print("This CPU has no VNNI, so ORT's sums of signed weights can saturate. Ours are exact.")


def run(arguments: argparse.Namespace) -> None:
    names, threads = [name for name in NETWORKS if arguments.only in name], options.threads(arguments)
    if not names:
        raise InputError(f"no model's name has {arguments.only!r}; they are {', '.join(NETWORKS)}")
    check_seconds(arguments.seconds)
    if arguments.json:
        outputs.check_place(arguments.json)
    installed = model_peers.installed()
    peers = {name: installed[name] for name in options.chosen_peers(arguments.peer, installed)}
    print(f"Milliseconds for one text or image, on {Target.host().cpu} with {threads} thread(s)")
    # The exporter and the optimisers have much to say, and a result that they harm is caught.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    transformers.logging.disable_progress_bar()
    results, quantized = {}, []
    try:
        for name in tqdm(names, leave=False, disable=None):
            network = NETWORKS[name]()
            results[name] = race(network, {OURS: model_peers.ours, **peers}, threads, arguments.seconds)
            quantized += [name] * network.in_int8
    finally:
        logging.disable(logging.NOTSET)
    _report(results, quantized, list(peers))
    if arguments.json:
        plain = {name: [each._asdict() for each in results[name]] for name in results}
        write_whole(arguments.json, json.dumps(plain, indent=1))
