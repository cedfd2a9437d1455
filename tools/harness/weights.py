"""Random quantised weights of any format, with the values that its `meaning` gives them."""

import itertools
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tools.spec import file_bits
from tools.spec.model import Format, Part

from .values import Array

_STORED = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
_E8_BIAS = 128


def format_of(name: str, entry: dict[str, Any]) -> Format:
    """From the manifest."""
    same = {key: entry[key] for key in ("code", "block", "group", "meaning", "fields")}
    parts = {key: Part(**part) for key, part in entry["parts"].items()}
    return Format(name, parts=parts, table=tuple(entry["table"]), **same)


class Weights(NamedTuple):
    format: Format
    # Each part's values, in rows of N. Reals are float32.
    parts: dict[str, Array]
    depth: int
    block: int

    def _meaning(self, parts: dict[str, Array]) -> Array:
        rows = np.arange(self.depth)
        named = {
            name: parts[name][rows // (part.every or self.block)] for name, part in self.format.parts.items()
        }
        names = {
            name: each if each.dtype.kind == "f" else each.astype(np.float32) for name, each in named.items()
        }
        if self.format.table:
            names |= {"code": named["code"], "table": np.array(self.format.table, np.float32)}
        # The build takes no meaning but a product and a sum of these names.
        return np.asarray(eval(" ".join(self.format.meaning.lower().split()), {}, names))

    @property
    def matrix(self) -> Array:
        """K×N, in float32."""
        return self._meaning(self.parts)

    @property
    def sizes(self) -> Array:
        """K×N: S in the error bound of docs/quantized.md."""
        parts, matrix = self.parts, self.matrix.astype(np.float64)
        if "zero_point" in parts:
            middle = 1 << self.format.parts["code"].bits - 1
            of_blocks = parts["scale"].astype(np.float64) * (middle + np.abs(parts["zero_point"]))
            offsets = of_blocks[np.arange(self.depth) // self.block]
        else:
            offsets = matrix - self._meaning(parts | {"offset": 0 * parts.get("offset", parts["scale"])})
        return np.asarray(np.abs(matrix) + 2 * np.abs(offsets))

    def file_rows(self) -> Array:
        """As a file has them: N rows of blocks."""
        blocks, n = self.parts["scale"].shape
        bits = np.zeros((n, blocks, 8 * sum(self.format.fields.values())), np.uint8)
        for name, places in file_bits.of_parts(self.format).items():
            part = self.format.parts[name]
            stored = _bit_patterns(self.parts[name], part).T.reshape(n, blocks, len(places), 1)
            bits[..., places] = stored >> np.arange(part.bits) & 1
        return np.packbits(bits.reshape(n, blocks * bits.shape[2]), axis=1, bitorder="little")


def _bit_patterns(values: Array, part: Part) -> Array:
    if part.type in _STORED:
        values = values.astype(_STORED[part.type]).view(f"u{part.bits // 8}")
    elif part.type == "e8":
        values = np.log2(values) + _E8_BIAS
    return values.astype(np.int64)


def _integers(
    part: Part, table: tuple[int, ...], shape: tuple[int, int], random: np.random.Generator
) -> Array:
    """The first columns pair each extreme of the codes with each of the subscales."""
    least = -(part.signed << part.bits - 1)
    values = random.integers(least, least + (1 << part.bits), shape)
    extremes = (
        [*map(table.index, (min(table), max(table)))] if table else [least, least + (1 << part.bits) - 1]
    )
    for column, pair in zip(range(shape[1]), itertools.product(extremes, repeat=2), strict=False):
        values[:, column] = pair[part.every == 1]
    return values


def _reals(name: str, part: Part, shape: tuple[int, int], power: int, random: np.random.Generator) -> Array:
    if part.type == "u8":
        return random.integers(0, 256, shape).astype(np.float32)
    values = random.choice([2, 0.5, 1] if part.type == "e8" else [-2, -0.75, 0.5, 1], shape)
    return np.asarray(
        np.ldexp(values, 0 if name == "zero_point" or part.type == "f16" else power), np.float32
    )


def random_weights(
    format: Format, k: int, n: int, block: int, random: np.random.Generator, power: int = 0
) -> Weights:
    """`block` counts only if the format has none. Scales other than float16 are near 2**power."""
    parts, block = {}, format.block or block
    for name, part in format.parts.items():
        shape, table = (-(-k // (part.every or block)), n), format.table if name == "code" else ()
        parts[name] = (
            _reals(name, part, shape, power, random) if part.type else _integers(part, table, shape, random)
        )
    return Weights(format, parts, k, block)
