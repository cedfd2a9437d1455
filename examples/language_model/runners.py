"""Loads a model, and generates text with it on Tilewright or on PyTorch."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import transformers

import tilewright as tw

from .gguf_file import GgufFile
from .llama import Array, Llama, Shape

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS: dict[str, Callable[[Array], Any]] = {
    "f32": tw.pack_rhs,
    "8bit-s8": functools.partial(tw.quantize_rhs, bits=8, activations="s8"),
    "4bit-f32": functools.partial(tw.quantize_rhs, bits=4, activations="f32"),
    "4bit-s8": functools.partial(tw.quantize_rhs, bits=4, activations="s8"),
}
# For a GGUF file, whose weights stay as they are.
ACTIVATIONS = ("f32", "s8")
QUESTION = (
    "A processor can multiply numbers much faster than memory can deliver them, so a fast matrix product "
    "keeps small tiles of the result in registers, and reuses every value that it loads many times. When a "
    "language model writes one token at a time, there is nothing to reuse: each weight is read once and "
    "used once. Storing the weights in fewer bits then saves time as well as space. In your own words, why "
    "do smaller weights make a language model faster?"
)


class PyTorch:
    """The model as Transformers runs it, with the methods of a Llama."""

    def __init__(self, model: Any) -> None:
        self._model, self._cache = model, None

    def start(self, capacity: int) -> None:
        self._cache = None

    def feed(self, tokens: list[int], keep: int = 1) -> Array:
        with torch.inference_mode():
            result = self._model(torch.tensor([tokens]), cache=self._cache, logits_to_keep=keep)
        self._cache = result.cache
        return np.asarray(result.logits[0])


def load(name: str) -> tuple[Any, Any]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(name)


def shape_of(config: Any) -> Shape:
    rope = config.rope_parameters if config.model_type == "llama" else {}
    if rope.get("rope_type") != "default" or config.attention_bias or config.mlp_bias:
        raise ValueError("this example runs Llama models with no biases and plain rotary positions")
    sizes = config.num_hidden_layers, config.num_key_value_heads, config.head_dim
    return Shape(*sizes, config.max_position_embeddings, config.rms_norm_eps, rope["rope_theta"])


def on_tilewright(model: Any, weights: str, threads: int) -> Llama:
    tensors = {name.removesuffix(".weight"): tensor.numpy() for name, tensor in model.state_dict().items()}

    def linear(*names: str) -> list[Any]:
        return [WEIGHTS[weights](np.concatenate([tensors[name] for name in names]).T)]

    return Llama(shape_of(model.config), lambda name, rows=...: tensors[name][rows], linear, threads)


def from_gguf(file: GgufFile, activations: str, threads: int) -> Llama:
    return Llama(file.shape, file.values, functools.partial(file.linear, activations=activations), threads)


def as_prompt(tokenizer: Any, question: str) -> list[int]:
    chat = [{"role": "user", "content": question}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])


def greedy(runner: Llama | PyTorch, prompt: list[int], count: int) -> Iterator[int]:
    runner.start(len(prompt) + count)
    tokens = prompt
    for _ in range(count):
        tokens = [int(runner.feed(tokens)[0].argmax())]
        yield tokens[0]


def next_tokens(runner: Llama | PyTorch, text: list[int]) -> Array:
    """The most likely token after each token of `text`."""
    runner.start(len(text))
    return np.argmax(runner.feed(text, keep=len(text)), axis=1)
