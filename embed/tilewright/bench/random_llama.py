"""Writes a Llama of random weights as a GGUF file. Speed depends on the shapes alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    """By default Llama 3.2 1B's. The output matrix is the embedding."""

    width: int = 2048
    layers: int = 16
    heads: int = 32
    shared_heads: int = 8
    hidden: int = 8192
    vocabulary: int = 128256
    # Each token takes two of them.
    experts: int = 0

    def tensors(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        width, shared = self.width, self.width // self.heads * self.shared_heads
        each, suffix = ((self.experts,), "_exps") if self.experts else ((), "")
        layer = {
            **dict.fromkeys(("attn_norm", "ffn_norm"), (width,)),
            **dict.fromkeys(("attn_q", "attn_output"), (width, width)),
            **dict.fromkeys(("attn_k", "attn_v"), (shared, width)),
            **dict.fromkeys((f"ffn_gate{suffix}", f"ffn_up{suffix}"), (*each, self.hidden, width)),
            f"ffn_down{suffix}": (*each, width, self.hidden),
            **({"ffn_gate_inp": (self.experts, width)} if self.experts else {}),
        }
        yield from (("token_embd", (self.vocabulary, width)), ("output_norm", (width,)))
        for number in range(self.layers):
            yield from ((f"blk.{number}.{name}", sizes) for name, sizes in layer.items())


def write(path: Path, shape: Shape) -> None:
    """In F16, with no tokenizer."""
    import gguf

    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(4096)
    writer.add_embedding_length(shape.width)
    writer.add_block_count(shape.layers)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.shared_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(2)
    for name, sizes in shape.tensors():
        if len(sizes) == 1:
            values = np.ones(sizes, np.float32)
        else:
            values = random.standard_normal(sizes, np.float32) * sizes[-1] ** -0.5
        writer.add_tensor(f"{name}.weight", values if len(sizes) == 1 else values.astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
