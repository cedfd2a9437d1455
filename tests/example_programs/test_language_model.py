"""examples/language_model against Transformers."""

import collections
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import tilewright as tw
from checkouts import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runners():
    return pytest.importorskip("examples.language_model.runners")


@pytest.fixture(scope="module")
def pretrained(runners):
    runners.torch.set_num_threads(1)
    try:
        return runners.load(runners.MODEL)
    except OSError as error:
        pytest.skip(f"{runners.MODEL} cannot be downloaded: {error}")


@pytest.fixture(scope="module")
def reference(runners, pretrained):
    """A prompt, and the answer of Transformers' own generation loop."""
    model, tokenizer = pretrained
    prompt = runners.as_prompt(tokenizer, "Why is the sky blue?")
    text = model.generate(runners.torch.tensor([prompt]), do_sample=False, max_new_tokens=32)[0].tolist()
    assert len(text) == len(prompt) + 32
    return prompt, text[len(prompt) :]


def test_greedy_tokens_equal_those_of_pytorch(runners, pretrained, reference):
    (model, _), (prompt, answer) = pretrained, reference
    runner, sizes = runners.on_tilewright(model, "f32", threads=2), collections.Counter()
    matmul = tw.matmul

    def counted(a, b, **options):
        sizes[len(a)] += b.shape[0] * b.shape[1]
        return matmul(a, b, **options)

    with mock.patch.object(tw, "matmul", counted):
        assert list(runners.greedy(runner, prompt, len(answer))) == answer
    linear = [module for module in model.modules() if isinstance(module, runners.torch.nn.Linear)]
    assert sizes.total() == len(answer) * sum(module.weight.numel() for module in linear)


@pytest.mark.parametrize(("weights", "least"), [("8bit-s8", 0.9), ("4bit-f32", 0.6), ("4bit-s8", 0.6)])
def test_quantised_weights_mostly_choose_the_same_token(runners, pretrained, reference, weights, least):
    (model, _), (prompt, answer) = pretrained, reference
    chosen = runners.next_tokens(runners.on_tilewright(model, weights, threads=1), prompt + answer)
    assert np.mean(chosen[len(prompt) - 1 : -1] == answer) >= least


def test_the_benchmark_has_a_row_for_each_kind_of_weights(runners, capsys):
    from examples.language_model.benchmark import benchmark

    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    runners.torch.manual_seed(0)
    config = runners.transformers.LlamaConfig(vocab_size=50, num_hidden_layers=2, **sizes)
    benchmark(runners.transformers.LlamaForCausalLM(config), list(range(20)), count=3, threads=1, turns=1)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[1] for row in rows] == ["f32", *runners.WEIGHTS]
    assert rows[1][-1] == "100%"


def test_the_command_answers(pretrained):
    command = [sys.executable, "-m", "examples.language_model", "--weights", "4bit-s8", "--tokens", "12"]
    question = "What is the capital of France?"
    answer = subprocess.check_output([*command, question], cwd=ROOT, text=True)
    assert "Paris" in answer


def test_without_its_packages_the_command_names_the_extra():
    # Python leaves out all installed packages.
    command = [sys.executable, "-S", "-E", "-m", "examples.language_model"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1 and '".[language-model]"' in result.stderr
