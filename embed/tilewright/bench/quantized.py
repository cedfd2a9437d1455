"""Products with quantised weights, against ONNX Runtime's MatMulNBits at the same activation type."""

import argparse
import os
import statistics

import numpy as np

from tilewright.machine.target import Target
from tilewright.ops.matmul_call import matmul
from tilewright.ops.quantized.quantized_rhs import quantize_rhs
from tilewright.runtime.native import Array
from tilewright.support.errors import InputError
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from .peers import onnx_runtime_call
from .work import empty

# N and K: the layers of SmolLM2-135M, of BERT, and of a 7B model.
_LAYERS = ((1536, 576), (576, 1536), (3072, 768), (4096, 4096))
# For each type of activations: MatMulNBits's `accuracy_level`, and the error allowed, of the largest result.
_ACTIVATIONS = {"f32": (1, 1e-5), "s8": (4, 2e-2)}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 128], metavar="M", help="default: 1 128")
    parser.add_argument("--activations", nargs="+", choices=_ACTIVATIONS, default=list(_ACTIVATIONS))
    parser.add_argument("--bits", type=int, choices=(4, 8), default=4)
    parser.add_argument("--block", type=int, choices=(32, 64), default=32)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.4, help="for each contender and shape")


def _weights(n: int, k: int, bits: int, block: int) -> tuple[Array, Array]:
    """Codes [N][blocks][block] and their scales, for a matrix that both sides hold exactly."""
    random = np.random.default_rng(0)
    codes = random.integers(0, 1 << bits, (n, k // block, block), np.uint8)
    codes[..., 0] = 0
    return codes, random.integers(64, 256, (n, k // block, 1)).astype(np.float32) / (1 << (10 + bits))


def _rates(m: int, n: int, k: int, activations: str, arguments: argparse.Namespace) -> list[float]:
    """Ours and the peer's, in GOP/s."""
    bits, threads, (level, tolerance) = arguments.bits, arguments.threads, _ACTIVATIONS[activations]
    codes, scales = _weights(n, k, bits, arguments.block)
    b = ((codes - np.float32(1 << (bits - 1))) * scales).reshape(n, k).T
    weights = quantize_rhs(b, bits=bits, block=arguments.block, activations=activations)
    a, out = empty((m, k), b.dtype), empty((m, n), b.dtype)
    a[...] = np.random.default_rng(1).standard_normal(a.shape)
    theirs = {"b": codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4, "scales": scales[..., 0]}
    options = {"K": k, "N": n, "bits": bits, "block_size": arguments.block, "accuracy_level": level}
    peer = onnx_runtime_call("MatMulNBits", {"a": a}, theirs, out, threads, domain="com.microsoft", **options)
    contenders = {"Tilewright": lambda: matmul(a, weights, out=out, threads=threads), "ONNX Runtime": peer}
    expected = np.einsum("mk,kn->mn", a[-3:], b, dtype=np.float64)
    for name, call in contenders.items():
        out.fill(np.nan)
        call()
        if np.isnan(out).any() or np.abs(out[-3:] - expected).max() > tolerance * np.abs(expected).max():
            raise RuntimeError(f"{name} gave a wrong result for {m}x{n}x{k}")
    seconds = take_turns(contenders, seconds=arguments.seconds, threaded=threads > 1)
    return [2e-9 * m * n * k / seconds[name] for name in contenders]


def run(arguments: argparse.Namespace) -> None:
    if min(arguments.threads, *arguments.rows) < 1:
        raise InputError("--rows and --threads must be 1 or more")
    print(
        f"{arguments.bits}-bit weights in blocks of {arguments.block}, on {Target.host().cpu} "
        f"with {arguments.threads} thread(s), in GOP/s"
    )
    if os.environ.get("TILEWRIGHT_CPU"):
        print("TILEWRIGHT_CPU does not hold back ONNX Runtime, which uses all that this CPU has.")
    rows: list[list[object]] = []
    for activations in arguments.activations:
        for m in arguments.rows:
            rates = {f"{m}x{n}x{k}": _rates(m, n, k, activations, arguments) for n, k in _LAYERS}
            rows += [[size, activations, ours, peer, ours / peer] for size, (ours, peer) in rates.items()]
            mean = statistics.geometric_mean(ours / peer for ours, peer in rates.values())
            rows.append(["  geometric mean", activations, None, None, mean])
    print(table(["MxNxK", "activations", "Tilewright", "ONNX Runtime", "ratio"], rows))
