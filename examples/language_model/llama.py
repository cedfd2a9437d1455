"""A Llama decoder in NumPy, with every linear layer on Tilewright."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import tilewright as tw

Array = np.ndarray[Any, Any]


class Shape(NamedTuple):
    layers: int
    key_value_heads: int
    head_size: int
    most_tokens: int
    epsilon: float
    rope_base: float
    # Divides the frequency of each rotated pair.
    rope_slowing: Array | float = 1


class Layer(NamedTuple):
    attention_norm: Array
    query_key_value: list[Any]
    attention_out: list[Any]
    feed_forward_norm: Array
    gate_up: list[Any]
    down: list[Any]


class Llama:
    """Tensors go by Transformers' names.

    `values(name, rows)` gives some rows of one in float32, or all. `linear(*names)` gives weights for
    tw.matmul whose columns, side by side, are the outputs of layers that share their input.
    """

    def __init__(
        self, shape: Shape, values: Callable[..., Array], linear: Callable[..., list[Any]], threads: int
    ) -> None:
        self._shape, self._values, self._threads = shape, values, threads
        turns = shape.rope_base ** -np.linspace(0, 1, shape.head_size // 2, endpoint=False)
        self._frequencies = turns / shape.rope_slowing
        self._layers = [
            Layer(
                values(f"{prefix}input_layernorm"),
                linear(*(f"{prefix}self_attn.{part}_proj" for part in "qkv")),
                linear(f"{prefix}self_attn.o_proj"),
                values(f"{prefix}post_attention_layernorm"),
                linear(f"{prefix}mlp.gate_proj", f"{prefix}mlp.up_proj"),
                linear(f"{prefix}mlp.down_proj"),
            )
            for prefix in (f"model.layers.{number}." for number in range(shape.layers))
        ]
        self._final_norm, self._head = values("model.norm"), linear("lm_head")
        self.start(0)

    def start(self, capacity: int) -> None:
        """Forget the text so far, and make room for `capacity` tokens."""
        shape = (len(self._layers), 2, self._shape.key_value_heads, capacity, self._shape.head_size)
        self._cache, self._length = np.empty(shape, np.float32), 0

    def feed(self, tokens: list[int], keep: int = 1) -> Array:
        """Add tokens to the text, and return the logits that follow each of the last `keep`."""
        positions = np.arange(self._length, self._length + len(tokens))
        self._length += len(tokens)
        angles = positions[:, None, None, None] * self._frequencies
        rotation = np.cos(angles).astype(np.float32), (np.sin(angles) * [[-1], [1]]).astype(np.float32)
        mask = np.where(np.arange(self._length) > positions[:, None], np.float32(-np.inf), np.float32(0))

        x = self._values("model.embed_tokens", tokens)
        for layer, cache in zip(self._layers, self._cache, strict=True):
            projected = self._project(self._norm(x, layer.attention_norm), layer.query_key_value)
            attended = self._attend(projected, cache[:, :, : self._length], rotation, mask)
            tw.matmul(attended, *layer.attention_out, acc=x, out=x, threads=self._threads)
            gate_up = self._project(self._norm(x, layer.feed_forward_norm), layer.gate_up)
            hidden = gate_up.shape[1] // 2
            gated = _silu(gate_up[:, :hidden]) * gate_up[:, hidden:]
            tw.matmul(gated, *layer.down, acc=x, out=x, threads=self._threads)
        return self._project(self._norm(x[-keep:], self._final_norm), self._head)

    def _project(self, x: Array, parts: list[Any]) -> Array:
        products: list[Array] = [tw.matmul(x, weights, threads=self._threads) for weights in parts]
        return np.concatenate(products, axis=1) if len(parts) > 1 else products[0]

    def _norm(self, x: Array, weight: Array) -> Array:
        mean_square = np.vecdot(x, x)[:, None] / x.shape[1]
        result: Array = x * (mean_square + self._shape.epsilon) ** -0.5 * weight
        return result

    def _attend(self, projected: Array, cache: Array, rotation: tuple[Array, Array], mask: Array) -> Array:
        (keys, values), (cos, signed_sin) = cache, rotation
        count, (groups, _, size) = len(projected), keys.shape
        heads = projected.reshape(count, -1, size)
        halves = heads[:, :-groups].reshape(count, -1, 2, size // 2)
        rotated = (halves * cos + halves[:, :, ::-1] * signed_sin).reshape(count, -1, size).swapaxes(0, 1)
        keys[:, -count:] = rotated[-groups:]
        values[:, -count:] = heads[:, -groups:].swapaxes(0, 1)

        # The queries of all the heads that share a key are the rows of one product.
        scores = (rotated[:-groups] * size**-0.5).reshape(groups, -1, size) @ keys.swapaxes(1, 2)
        by_head = scores.reshape(-1, *mask.shape)
        by_head += mask
        scores -= scores.max(axis=2, keepdims=True)
        np.exp(scores, out=scores)
        attended: Array = scores @ values / scores.sum(axis=2, keepdims=True)
        return attended.reshape(-1, count, size).swapaxes(0, 1).reshape(count, -1)


def _silu(x: Array) -> Array:
    with np.errstate(over="ignore"):
        result: Array = x / (1 + np.exp(-x))
    return result
