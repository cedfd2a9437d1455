"""`tilewright bench models`, on tiny models."""

import json
import sys

import pytest

from compiled import command
from tilewright.bench.contest import WrongResultError

pytestmark = pytest.mark.slow


@pytest.fixture
def suite():
    torch, _ = map(pytest.importorskip, ("torch", "transformers"))
    from tilewright.bench import models

    threads = torch.get_num_threads()
    yield models
    torch.set_num_threads(threads)


def tiny_encoder(lengths, in_int8=False):
    import torch
    import transformers

    from tilewright.bench.networks import Encoder, Network

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes), add_pooling_layer=False)
    inputs = [
        (torch.randint(50, (1, length)), torch.ones(1, length, dtype=torch.int64)) for length in lengths
    ]
    return Network(Encoder(model).eval(), inputs, in_int8)


def tiny_classifier():
    import torch
    import transformers

    from tilewright.bench.networks import Classifier, Network

    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1], num_labels=10)
    model = transformers.ResNetForImageClassification(config)
    return Network(Classifier(model).eval(), [(torch.randn(1, 3, 16, 16),)])


def test_each_kind_of_model_is_checked_and_timed(suite, capsys, monkeypatch, tmp_path):
    pytest.importorskip("onnxruntime")
    networks = {"images": tiny_classifier, "int8": lambda: tiny_encoder([9, 5], in_int8=True)}
    monkeypatch.setattr(suite, "NETWORKS", networks)
    options = "--peer", "eager", "--peer", "ort", "--seconds", "0", "--json", str(tmp_path / "times.json")
    status, out, _ = command(capsys, "bench", "models", *options)
    results = json.loads((tmp_path / "times.json").read_text())
    assert status == 0 and "cosine to f32" in out
    assert {name: {each["contender"] for each in results[name]} for name in results} == {
        "images": {"Tilewright", "eager", "ORT"},
        "int8": {"Tilewright", "ORT"},
    }
    (cosine,) = (each["cosine"] for each in results["int8"] if each["contender"] == "Tilewright")
    assert 0.999 < cosine < 1 - 1e-9


def test_a_wrong_result_is_not_timed(suite):
    network = tiny_classifier()

    def slightly_off(network, threads):
        yield "scaled", lambda: [1.01 * network.module(*each).detach() for each in network.inputs]

    with pytest.raises(WrongResultError, match="off gave a wrong result"):
        suite.race(network, {"off": slightly_off}, threads=1, seconds=0)


def test_the_activations_of_the_random_mobilenet_are_well_scaled(suite):
    from tilewright.bench.networks import random_mobilenet

    network = random_mobilenet(size=64)
    assert 0.01 < network.module(*network.inputs[0]).std() < 100


@pytest.mark.parametrize(
    ("options", "complaint"),
    [("--only GPT", "no model's name"), ("--threads 0", "--threads"), ("--peer TVM", "the installed peers")],
)
def test_bad_options(suite, capsys, options, complaint):
    status, out, error = command(capsys, "bench", "models", *options.split())
    assert (status, out) == (1, "") and complaint in error


def test_a_missing_package_names_its_extra(suite, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, suite.__name__)
    monkeypatch.setitem(sys.modules, "transformers", None)
    status, _, error = command(capsys, "bench", "models")
    assert status == 1 and "pip install '.[models]'" in error
