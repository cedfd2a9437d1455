"""A Llama model in a GGUF file, as llama.cpp writes one. No weight is rounded."""

import itertools
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
import transformers

import tilewright as tw

from .llama import Array, Shape

_TYPES = gguf.GGMLQuantizationType
_FLOATS = {_TYPES.F32: np.float32, _TYPES.F16: np.float16, _TYPES.BF16: ml_dtypes.bfloat16}
_EMBEDDING, _HEAD, _SLOWING = "token_embd.weight", "output.weight", "rope_freqs.weight"


class GgufFile:
    """The file stays mapped, and the embedding of each token is read from it."""

    def __init__(self, path: Path) -> None:
        try:
            reader = gguf.GGUFReader(path)
        except (ValueError, IndexError, KeyError) as error:
            raise ValueError(f"truncated, or not a GGUF file ({error})") from None
        if reader.byte_order != "I":
            raise ValueError("it is for a machine of the other byte order")
        self._path, self._fields = path, reader.fields
        self._tensors = {tensor.name: tensor for tensor in reader.tensors}
        if (architecture := self._field("general.architecture")) != "llama":
            raise ValueError(f"this example runs Llama models, not {architecture}")
        if (files := self._field("split.count", 1)) > 1:
            raise ValueError(f"the model is in {files} files; join them with llama-gguf-split --merge")
        self.shape = self._shape()
        self._names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self.shape.layers)

    def _field(self, key: str, default: Any = None) -> Any:
        if key not in self._fields and default is None:
            raise ValueError(f"it does not give {key}")
        return self._fields[key].contents() if key in self._fields else default

    def _shape(self) -> Shape:
        field, heads = self._field, self._field("llama.attention.head_count")
        if not isinstance(heads, int) or heads < 1:
            raise ValueError(f"its number of attention heads is {heads}")
        size = field("llama.attention.key_length", field("llama.embedding_length") // heads)
        if (
            field("llama.expert_count", 0)
            or any(name.endswith(".bias") for name in self._tensors)
            or field("llama.rope.scaling.type", "none") != "none"
            or field("llama.rope.dimension_count", size) != size
        ):
            raise ValueError("this example runs Llama models with no experts, biases or scaled positions")
        # Llama 3.1 and later turn some pairs more slowly.
        slowing = self._tensors[_SLOWING].data if _SLOWING in self._tensors else 1
        return Shape(
            layers=field("llama.block_count"),
            key_value_heads=field("llama.attention.head_count_kv", heads),
            head_size=size,
            most_tokens=field("llama.context_length"),
            epsilon=field("llama.attention.layer_norm_rms_epsilon"),
            rope_base=field("llama.rope.freq_base", 10000.0),
            rope_slowing=slowing,
        )

    def tokenizer(self) -> Any:
        self._field("tokenizer.ggml.model")
        return transformers.TokenizersBackend.from_pretrained(self._path.parent, gguf_file=self._path.name)

    def _tensor(self, name: str) -> Any:
        """By Transformers' name."""
        ours = f"{self._names.get_name(name)}.weight"
        if ours == _HEAD and ours not in self._tensors:
            ours = _EMBEDDING
        if ours not in self._tensors:
            raise ValueError(f"it has no tensor {ours}")
        return self._tensors[ours]

    def values(self, name: str, rows: Any = slice(None)) -> Array:
        tensor = self._tensor(name)
        return np.array(gguf.dequantize(tensor.data[rows], tensor.tensor_type), np.float32)

    def _rows(self, name: str) -> Array:
        rows: Array = self._tensor(name).data
        if not name.endswith(("q_proj", "k_proj")):
            return rows
        # llama.cpp rotates neighbours, and our decoder the two halves of a head. A row is whole blocks, so it
        # moves as it is.
        return (
            rows.reshape(-1, self.shape.head_size // 2, 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
        )

    def linear(self, *names: str, activations: str) -> list[Any]:
        """Neighbours of one type become one product."""
        found = []
        for kind, group in itertools.groupby(names, lambda name: self._tensor(name).tensor_type):
            first, *others = parts = [*map(self._rows, group)]
            rows = np.concatenate(parts) if others else first
            if kind in _FLOATS:
                found.append(tw.pack_rhs(rows.view(_FLOATS[kind]).T, lhs_dtype=np.float32))
            else:
                found.append(tw.import_rhs(rows, kind.name, activations=activations))
        return found
