"""Wrote the sample beside it, with TILEWRIGHT_CPU=sandybridge. It stands for users' files, so never renew it.

`values.npz` has the matrix that each of the weights holds.
"""

from pathlib import Path

import gguf
import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright.library import library_for
from tilewright.ops.quantized.formats import formats

random, weights = np.random.default_rng(0), {}
for lhs, rhs, n in (
    ("f4", "f4", 35),
    ("f4", "f4", 3),
    ("f2", "f2", 35),
    ("f4", ml_dtypes.bfloat16, 35),
    ("u1", "i1", 35),
):
    matrix = random.integers(-7, 8, (5, n)).astype(rhs)
    weights[f"{np.dtype(lhs)} by {matrix.dtype}, {n} wide"] = tw.pack_rhs(matrix, lhs_dtype=lhs)
for bits, block, activations in ((4, 32, "s8"), (8, 64, "f32")):
    matrix = random.standard_normal((70, 17))
    weights[f"{bits} bits"] = tw.quantize_rhs(matrix, bits=bits, block=block, activations=activations)
    codes, scales = random.integers(0, 1 << bits, (64, 17), np.uint8), random.random((2, 17), np.float32)
    zeros = random.integers(0, 1 << bits, (2, 17), np.uint8)
    weights[f"u{bits}"] = tw.import_rhs(codes, f"u{bits}", scales=scales, zero_points=zeros)
for name, form in formats(library_for(tw.Target.host())).items():
    if form.ggml is not None:
        blocks = random.integers(0, 256, (400, form.file_bytes), np.uint8)
        with np.errstate(all="ignore"):
            sizes = np.abs(gguf.dequantize(blocks, gguf.GGMLQuantizationType[name])).max(axis=1)
        rows = blocks[(sizes > 1e-3) & (sizes < 1e3)][:4].reshape(2, -1)
        weights[name] = tw.import_rhs(rows, name, activations="s8")

here = Path(__file__).parent
tw.save_weights(here / "weights.safetensors", weights)
np.savez_compressed(here / "values.npz", **{name: x._values().astype("f4") for name, x in weights.items()})
