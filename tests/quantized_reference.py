"""The quantised layout and its error bounds as docs/quantized.md states them."""

import numpy as np

from tilewright import Target
from tilewright.library import library_for
from tools.harness import weights as harness_weights

# A weight is within (the largest size in its block) / DIVISOR + FLOOR of the original.
WEIGHT_DIVISORS = {4: 14.8, 8: 252}
ACTIVATION_DIVISOR = 253.9
FLOOR = 2.0**-126
ACTIVATION_FLOOR = 2.0**-149


def decode(data, shape, bits, block):
    (k, n), offset = shape, 0
    matrix = np.zeros((-(-k // 32) * 32, -(-n // 16) * 16), np.float32)
    for column in range(0, n, 16):
        for row in range(0, k, 32):
            if row % block == 0:
                scales = (np.frombuffer(data, "<u2", 16, offset).astype(np.uint32) << 16).view(np.float32)
                offset += 32
            lines = np.frombuffer(data, np.uint8, 64 * bits, offset).reshape(bits, 16, 4)
            offset += lines.size
            codes = np.concatenate([lines & 15, lines >> 4], axis=2) if bits == 4 else lines
            codes = codes.transpose(0, 2, 1).reshape(32, 16).astype(np.float32) - (1 << bits - 1)
            matrix[row : row + 32, column : column + 16] = codes * scales
    assert offset == len(data)
    return matrix[:k, :n]


def largest_in_blocks(matrix, block):
    """For each element, the largest size among the `block` down its column that it belongs to."""
    sizes = np.abs(matrix.astype(np.float64))
    if not sizes.size:
        return sizes
    largest = np.maximum.reduceat(sizes, range(0, len(sizes), block))
    return largest[np.arange(len(sizes)) // block]


def weight_bound(b, bits, block):
    return largest_in_blocks(b, block) / WEIGHT_DIVISORS[bits] + FLOOR


def product_bound(a, weights, activations, span=32, terms=None):
    """How far a product may be from a @ weights, where `weights` is what dequantize() gives. `terms` is S."""
    sizes, depth, weights = np.abs(a.astype(np.float64)), a.shape[-1], np.abs(weights.astype(np.float64))
    rounding = largest_in_blocks(a.T, span).T / ACTIVATION_DIVISOR + ACTIVATION_FLOOR
    rounding *= activations == "s8"
    return rounding @ weights + (depth + 4) * 2.0**-24 * (sizes + rounding) @ (
        weights if terms is None else terms
    )


def format_entries():
    return library_for(Target.host()).operations["quantized"]["formats"]


def gguf_formats():
    return [name for name, entry in format_entries().items() if entry["ggml"] is not None]


def random_weights(name, k, n, block=32, random=None):
    format = harness_weights.format_of(name, format_entries()[name])
    return harness_weights.random_weights(format, k, n, block, random or np.random.default_rng([k, n]))


def exact_activations(shape, random):
    """Rounding them to 8 bits loses nothing, so both kinds of activations meet the bound of f32."""
    values = random.integers(-127, 128, shape).astype(np.float32)
    values[..., ::16] = 127
    return values / 128


def random_product(name, random, m, n, k, batch=()):
    """Activations, weights, their sums and the error that those may have. K grows to whole blocks."""
    k += -k % (format_entries()[name]["block"] or 1)
    a = exact_activations((*batch, m, k), random)
    b = random_weights(name, k, n, 32 * int(random.integers(1, 5)), random)
    return a, b, a.astype(np.float64) @ b.matrix, (k + 4) * 2.0**-24 * (np.abs(a) @ b.sizes)


def quantized_kinds(name, *, steps=False):
    """What a differential test counts a product as."""
    family = "GGUF's formats" if name in gguf_formats() else "our formats"
    return [f"quantised: {family}", *["quantised, with an epilogue list"] * bool(steps)]


def exact_operands(m, n, k, bits, seed=0):
    """a and b that lose nothing to quantisation, with the first rows and columns at the extremes."""
    random, zero = np.random.default_rng([seed, m, n, k]), 1 << bits - 1
    a, codes = random.integers(-127, 128, (m, k)), random.integers(-zero, zero, (k, n))
    a[:1], a[1:2], codes[:, :1], codes[:, 1:2] = 127, -127, -zero, zero - 1
    a[:, ::32], codes[::32] = 127, -zero
    # Scales differ from row to row and from group to group, and from column to column and every 192 rows.
    a = a * 2.0 ** random.integers(-2, 2, (m, k // 32 + 1)).repeat(32, axis=1)[:, :k]
    b = codes * random.choice([-2, -0.75, 0.5, 1], (k // 192 + 1, n)).repeat(192, axis=0)[:k]
    return a.astype(np.float32), b.astype(np.float32)


def assert_product(actual, a, b, addend=0):
    """Only the rounding of f32 sums may part `actual` from a @ b + addend."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    assert actual.shape == (a @ b).shape
    tolerance = (4 + len(b) ** 0.5) * 2.0**-23 * (np.abs(a) @ np.abs(b) + np.abs(addend))
    assert np.all(np.abs(actual - (a @ b + addend)) <= tolerance)
