"""What an epilogue costs on BERT's layers: beside our bare product, and beside the peers' whole layer."""

import argparse
import functools
import importlib.util
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from tilewright.machine.target import Target
from tilewright.ops.dense.packed_rhs import pack_rhs
from tilewright.ops.matmul_call import matmul
from tilewright.runtime.native import Array
from tilewright.support.report import table

from .contest import best_times, require_right
from .peers import onnx_runtime_call
from .work import Way, copy, empty

TOKENS = (128, 512)
GELU, GATE, RESIDUAL = "bias, GELU", "SiLU, gate", "bias, residual"
# N and K in BERT-base.
LAYERS = ((GELU, 3072, 768), (GATE, 3072, 768), (RESIDUAL, 768, 768), (RESIDUAL, 768, 3072))
_TOLERANCE = 1e-4


class Layer(NamedTuple):
    kind: str
    x: Array
    weights: Array
    bias: Array
    # The gate or the residual.
    other: Array
    out: Array

    @classmethod
    def random(cls, kind: str, m: int, n: int, k: int) -> "Layer":
        normal, shapes = np.random.default_rng(0).standard_normal, ((m, k), (k, n), (n,), (m, n))
        x, weights, bias, other = (copy(normal(shape, np.float32)) for shape in shapes)
        weights /= k**0.5
        return cls(kind, x, weights, bias, other, empty((m, n), x.dtype))

    def agrees(self, way: Way) -> bool:
        self.out.fill(np.nan)
        result, sums = way(), self.x[-3:].astype(np.float64) @ self.weights
        expected = {
            GELU: (sums + self.bias) * special.ndtr(sums + self.bias),
            GATE: sums * special.expit(sums) * self.other[-3:],
            RESIDUAL: sums + self.bias + self.other[-3:],
        }[self.kind]
        found = np.asarray(self.out if result is None else result)[-3:]
        return bool(np.all(np.abs(found - expected) <= _TOLERANCE))


def _ours(layer: Layer) -> tuple[Way, Way]:
    """Bare, and fused."""
    bare = functools.partial(matmul, layer.x, pack_rhs(layer.weights), out=layer.out, threads=1)
    steps: dict[str, list[Any]] = {
        GELU: [("add", layer.bias), "gelu"],
        GATE: ["silu", ("multiply", layer.other)],
        RESIDUAL: [("add", layer.bias), ("add", layer.other)],
    }
    return bare, functools.partial(bare, epilogue=steps[layer.kind])


def _torch(layer: Layer) -> Iterator[Way]:
    """Eager, and oneDNN's fused layers on packed weights, as torch.compile calls them."""
    import torch

    torch.set_num_threads(1)
    x, weights, bias, other = map(torch.from_numpy, (layer.x, copy(layer.weights.T), layer.bias, layer.other))
    packed, fused = (
        torch.ops.mkldnn._reorder_linear_weight(weights, len(x)),
        torch.ops.mkldnn._linear_pointwise,
    )
    functional = torch.nn.functional
    if layer.kind == GELU:
        yield lambda: functional.gelu(functional.linear(x, weights, bias))
        yield lambda: fused.default(x, packed, bias, "gelu", [], "none")
    elif layer.kind == GATE:
        yield lambda: functional.silu(functional.linear(x, weights), inplace=True).mul_(other)
        yield lambda: fused.default(x, packed, None, "swish", [], "").mul_(other)
    else:
        yield lambda: functional.linear(x, weights, bias).add_(other)
        yield lambda: fused.binary(x, other, packed, bias, "add")


def _onnx_runtime(layer: Layer) -> Iterator[Way]:
    """The nodes that its optimiser makes of the layer."""
    _, x, weights, bias, other, out = layer
    sums, node = copy(out), functools.partial(onnx_runtime_call, threads=1)
    constants = {"w": weights} | ({"b": bias} if layer.kind == RESIDUAL else {})
    nodes = [node("Gemm", {"x": x}, constants, sums)]
    if layer.kind == GELU:
        nodes.append(node("BiasGelu", {"x": sums}, {"b": bias}, out, domain="com.microsoft"))
    elif layer.kind == GATE:
        gated = copy(out)
        nodes.append(node("QuickGelu", {"x": sums}, {}, gated, domain="com.microsoft", alpha=1.0))
        nodes.append(node("Mul", {"x": gated, "y": other}, {}, out))
    else:
        nodes.append(node("Add", {"x": sums, "y": other}, {}, out))

    def run() -> None:
        for each in nodes:
            each()

    yield run


# By name, the module that it needs and its ways.
PEERS: dict[str, tuple[str, Callable[[Layer], Iterator[Way]]]] = {
    "PyTorch": ("torch", _torch),
    "ORT": ("onnxruntime", _onnx_runtime),
}


def row(layer: Layer, peers: list[str], seconds: float) -> list[object]:
    (m, k), n = layer.x.shape, len(layer.bias)
    bare, fused = _ours(layer)
    ways = {"fused": [fused]} | {name: [*PEERS[name][1](layer)] for name in peers}
    for name in ways:
        require_right(all(map(layer.agrees, ways[name])), name, f"{m}x{n}x{k} with {layer.kind}")
    best = best_times({"bare": [bare]} | ways, seconds)
    lead = min(best[name] for name in peers) / best["fused"] if peers else None
    rates = (2e-9 * m * n * k / time for time in best.values())
    return [f"{m}x{n}x{k}", layer.kind, *rates, f"{best['fused'] / best['bare'] - 1:+.1%}", lead]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="only the fewest tokens, and briefly")
    parser.add_argument("--no-peers", action="store_true", help="time only our own two")


def run(arguments: argparse.Namespace) -> None:
    warnings.filterwarnings("ignore", module="torch")
    installed = (name for name, (module, _) in PEERS.items() if importlib.util.find_spec(module))
    peers, seconds = [] if arguments.no_peers else list(installed), 0.05 if arguments.quick else 0.6
    print(f"f32 with packed weights, on {Target.host().cpu} with one thread, in GFLOP/s of the product")
    tokens = TOKENS[:1] if arguments.quick else TOKENS
    rows = [row(Layer.random(kind, m, n, k), peers, seconds) for m in tokens for kind, n, k in LAYERS]
    print(table(["MxNxK", "epilogue", "bare", "fused", *peers, "cost", "to best peer"], rows))
