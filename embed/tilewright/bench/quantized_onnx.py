"""Products with quantised weights, against ONNX Runtime's MatMulNBits at the same activation type."""

import os
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.machine.target import Target
from tilewright.ops.matmul_call import matmul
from tilewright.ops.operation import Sizes
from tilewright.ops.quantized.importing import import_rhs
from tilewright.ops.quantized.quantized_rhs import quantize_rhs
from tilewright.runtime.native import Array
from tilewright.support.errors import InputError
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from .contest import require_right
from .peers import onnx_runtime_call
from .work import empty

ROWS = (1, 128)
# N and K: the layers of SmolLM2-135M, of BERT, and of a 7B model.
LAYERS = ((1536, 576), (576, 1536), (3072, 768), (4096, 4096))
# For each type of activations: MatMulNBits's `accuracy_level`, and the error allowed, of the largest result.
ACTIVATIONS = {"f32": (1, 1e-5), "s8": (4, 2e-2)}


class Codes(NamedTuple):
    bits: int
    block: int
    # If so, we import the codes. Otherwise we quantise the matrix, which gives the same ones.
    has_zero_points: bool

    def random(self, n: int, k: int) -> tuple[Array, Array, Array]:
        """Codes [N][blocks][block], scales and zero points, for a matrix that both sides hold exactly."""
        random, blocks = np.random.default_rng(0), (n, k // self.block)
        codes = random.integers(0, 1 << self.bits, (*blocks, self.block), np.uint8)
        codes[..., 0] = 0
        scales = random.integers(64, 256, blocks).astype(np.float32) / (1 << (10 + self.bits))
        shifts = random.integers(-3, 4, blocks) * self.has_zero_points
        return codes, scales, (shifts + (1 << (self.bits - 1))).astype(np.uint8)

    def packed(self, codes: Array) -> Array:
        """As MatMulNBits has them: neighbours along the last axis share a byte."""
        if self.bits == 8:
            return codes
        even = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
        return np.asarray(even[..., ::2] | even[..., 1::2] << 4)


def _rates(sizes: Sizes, form: Codes, activations: str, threads: int, seconds: float) -> list[float]:
    """Ours and the peer's, in GOP/s."""
    (m, n, k, _), (level, tolerance) = sizes, ACTIVATIONS[activations]
    codes, scales, zeros = form.random(n, k)
    b = ((codes - zeros[..., None].astype(np.float32)) * scales[..., None]).reshape(n, k).T
    theirs = {"b": form.packed(codes), "scales": scales}
    if form.has_zero_points:
        theirs["zero_points"] = form.packed(zeros)
        weights = import_rhs(
            codes.reshape(n, k).T,
            f"u{form.bits}",
            scales=scales.T,
            zero_points=zeros.T,
            activations=activations,
        )
    else:
        weights = quantize_rhs(b, bits=form.bits, block=form.block, activations=activations)
    a, out = empty((m, k), b.dtype), empty((m, n), b.dtype)
    a[...] = np.random.default_rng(1).standard_normal(a.shape)
    options = {"K": k, "N": n, "bits": form.bits, "block_size": form.block, "accuracy_level": level}
    peer = onnx_runtime_call("MatMulNBits", {"a": a}, theirs, out, threads, domain="com.microsoft", **options)
    contenders = {"Tilewright": lambda: matmul(a, weights, out=out, threads=threads), "ONNX Runtime": peer}
    expected = np.einsum("mk,kn->mn", a[-3:], b, dtype=np.float64)
    for name, call in contenders.items():
        out.fill(np.nan)
        call()
        is_close = np.abs(out[-3:] - expected).max() <= tolerance * np.abs(expected).max()
        require_right(is_close and not np.isnan(out).any(), name, f"{m}x{n}x{k}")
    times = take_turns(contenders, seconds=seconds, threaded=threads > 1)
    return [2e-9 * m * n * k / times[name] for name in contenders]


def compare(shapes: Sequence[Sizes], form: Codes, kinds: Sequence[str], threads: int, seconds: float) -> None:
    """`kinds` are the types of activations."""
    for _, _, k, _ in shapes:
        if k % form.block:
            raise InputError(f"K = {k} is no multiple of the block, {form.block}")
    print(
        f"{form.bits}-bit weights{' with zero points' * form.has_zero_points} in blocks of {form.block}, "
        f"on {Target.host().cpu} with {threads} thread(s), in GOP/s"
    )
    if os.environ.get("TILEWRIGHT_CPU"):
        print("TILEWRIGHT_CPU does not hold back ONNX Runtime, which uses all that this CPU has.")
    rows: list[list[object]] = []
    for activations in kinds:
        for m in dict.fromkeys(sizes.m for sizes in shapes):
            rates = {
                f"{m}x{sizes.n}x{sizes.k}": _rates(sizes, form, activations, threads, seconds)
                for sizes in shapes
                if sizes.m == m
            }
            rows += [[size, activations, ours, peer, ours / peer] for size, (ours, peer) in rates.items()]
            mean = statistics.geometric_mean(ours / peer for ours, peer in rates.values())
            rows.append(["  geometric mean", activations, None, None, mean])
    print(table(["MxNxK", "activations", "Tilewright", "ONNX Runtime", "ratio"], rows))
