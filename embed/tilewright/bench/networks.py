"""The whole models of `tilewright bench models`, with their inputs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import transformers

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_DISTILBERT = "distilbert/distilbert-base-uncased"
# Evenly spaced from 12 to 128. Compilers tune for the first that they see.
_LENGTHS = (78, 12, 111, 45, 128, 29, 95, 62)
# Rounding errors depend on the activations, and random tokens would not give a real text's.
_TEXT = """
The harbour freezes in January, so the ferry company lays up its two boats and the islanders drive to the
mainland over the ice. A surveyor drills the road every morning at six, and posts the thickness outside the
bakery. Below twenty centimetres only walkers may cross; above forty, the fuel lorry comes. Nobody wears a
seat belt, and drivers keep well apart, because each car pushes a slow wave ahead of it under the surface.
Last winter was the shortest that anyone remembers. The road opened for nine days, the school had to board
its older pupils in town, and the council began to ask what a bridge would cost, who would pay for it, and
whether the island would still be the same place afterwards.
"""


class Network(NamedTuple):
    """One timed call runs the module on each of the inputs in turn."""

    module: Any
    inputs: Sequence[tuple[Any, ...]]
    # Whether the contenders quantise its weights.
    in_int8: bool = False

    @property
    def takes_images(self) -> bool:
        return bool(self.inputs[0][0].ndim == 4)

    @property
    def varies(self) -> bool:
        """In the second axis of every input, which counts tokens."""
        return len(self.inputs) > 1


class Encoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Any, mask: Any) -> Any:
        return self.model(input_ids=tokens, attention_mask=mask).last_hidden_state


class Classifier(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Any) -> Any:
        return self.model(images).logits


def _encoder(name: str, lengths: Sequence[int], in_int8: bool = False) -> Network:
    model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    # ONNX's exporter would drop this unused layer, and eager PyTorch would run it.
    model.pooler = None
    tokenize = transformers.AutoTokenizer.from_pretrained(name)
    texts = (tokenize(_TEXT, truncation=True, max_length=length, return_tensors="pt") for length in lengths)
    inputs = [(text["input_ids"], text["attention_mask"]) for text in texts]
    return Network(Encoder(model).eval(), inputs, in_int8)


def _images(count: int, size: int) -> Any:
    return torch.randn(count, 3, size, size, generator=torch.Generator().manual_seed(count))


def _resnet_50() -> Network:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return Network(Classifier(model).eval(), [(_images(1, 224),)])


def random_mobilenet(size: int = 224) -> Network:
    """Its batch norms learn the statistics of a few images, or else the activations would fade to nothing."""
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config()
    config.num_labels = 1001
    module = Classifier(transformers.MobileNetV2ForImageClassification(config)).train()
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum, layer.eps = None, 1e-5
    with torch.no_grad():
        module(_images(4, size))
    return Network(module.eval(), [(_images(1, size),)])


NETWORKS: dict[str, Callable[[], Network]] = {
    "MiniLM 128": lambda: _encoder(_MINILM, [128]),
    "MiniLM 12-128": lambda: _encoder(_MINILM, _LENGTHS),
    "DistilBERT 128": lambda: _encoder(_DISTILBERT, [128]),
    "DistilBERT 12-128": lambda: _encoder(_DISTILBERT, _LENGTHS),
    "ResNet-50": _resnet_50,
    "MobileNetV2": random_mobilenet,
    "MiniLM 128 int8": lambda: _encoder(_MINILM, [128], in_int8=True),
    "MiniLM 12-128 int8": lambda: _encoder(_MINILM, _LENGTHS, in_int8=True),
}
