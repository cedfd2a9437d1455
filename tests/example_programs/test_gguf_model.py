"""examples/language_model on small GGUF files, against Transformers on the same weights."""

import sys

import numpy as np
import pytest

import tilewright as tw
from products import plans
from tilewright.library import library_for
from tilewright.ops.quantized.formats import formats

pytestmark = pytest.mark.slow
gguf = pytest.importorskip("gguf")

TYPES = {"q": "Q4_0", "k": "Q4_0", "v": "Q8_0", "o": "F16", "gate": "BF16", "up": "Q4_0", "down": "F32"}
ROPE = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
WIDTH, HEADS, SIZE, BASE = 64, 4, 24, 500.0
TOKENS = ["<s>", "</s>", "hi", *"abcdefghijklmnopqrstuvwxyz", "Ġ"]


def write(path, *, tied=True, change=lambda writer: None, without=""):
    """Gives Transformers' model of the weights as the file has them."""
    import torch
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=len(TOKENS),
        hidden_size=WIDTH,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=HEADS,
        num_key_value_heads=2,
        head_dim=SIZE,
        tie_word_embeddings=tied,
        rope_parameters={
            "rope_theta": BASE,
            **({"rope_type": "default"} if tied else {"rope_type": "llama3", **ROPE}),
        },
    )
    model, writer = transformers.LlamaForCausalLM(config), gguf.GGUFWriter(path, "llama")
    names, random = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2), np.random.default_rng(0)
    for name, parameter in model.named_parameters():
        part = name.split(".")[-2].removesuffix("_proj")
        kind = gguf.GGMLQuantizationType[TYPES.get(part, "F32" if "norm" in part else "Q8_0")]
        data = gguf.quantize(random.normal("norm" in part, 0.2, parameter.shape).astype(np.float32), kind)
        parameter.data = torch.tensor(gguf.dequantize(data, kind), dtype=torch.float32)
        if part in ("q", "k"):
            rows = np.arange(len(data))
            data = data[rows - rows % SIZE + rows % SIZE // 2 + rows % 2 * (SIZE // 2)]
        if part != without:
            writer.add_tensor(names.get_name(name, (".weight",)), data, raw_dtype=kind)
    if not tied:
        plain = BASE ** -(np.arange(0, SIZE, 2) / SIZE)
        writer.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq.numpy()).astype("f4"))
    writer.add_block_count(2)
    writer.add_context_length(64)
    writer.add_embedding_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(2)
    writer.add_key_length(SIZE)
    writer.add_rope_freq_base(BASE)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(TOKENS)
    writer.add_token_types([3, 3] + [1] * (len(TOKENS) - 2))
    writer.add_token_merges(["h i"])
    writer.add_eos_token_id(1)
    writer.add_chat_template("<s>{{ messages[0]['content'] }}")
    change(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return model


@pytest.fixture
def example():
    return pytest.importorskip("examples.language_model.__main__")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.fixture
def run(example, path, monkeypatch, capsys):
    def command(*words):
        monkeypatch.setattr(sys, "argv", ["example", "hi you", "--model", str(path), *words])
        try:
            example.main()
        except SystemExit:
            return capsys.readouterr().err
        return capsys.readouterr().out

    return command


@pytest.mark.parametrize(
    ("tied", "activations", "tolerance"), [(True, "f32", 1e-4), (False, "f32", 1e-4), (True, "s8", 0.1)]
)
def test_logits_are_those_of_transformers(example, path, tied, activations, tolerance):
    model, text = write(path, tied=tied), np.random.default_rng(0).integers(0, len(TOKENS), 12).tolist()
    runner = example.from_gguf(example.GgufFile(path), activations, threads=1)
    runner.start(len(text))
    with plans() as seen:
        logits = np.concatenate([runner.feed(text[:-1], keep=len(text) - 1), runner.feed(text[-1:])])
    expected = model(example.torch.tensor([text])).logits[0].detach().numpy()
    assert np.abs(logits - expected).max() < tolerance * np.abs(expected).max()
    known = formats(library_for(tw.Target.host()))
    products = {known[name].product(activations).name for name in ("Q4_0", "Q8_0")}
    assert {
        plan.choice.kernel.tile.types for plan in seen if plan.choice.kernel.tile.op == "quantized"
    } == products


def test_the_command_answers_with_the_files_own_tokens(example, path, run):
    model, prompt = write(path), [TOKENS.index(token) for token in ("<s>", "hi", *"Ġyou")]
    answer = model.generate(
        example.torch.tensor([prompt]), do_sample=False, max_new_tokens=6, eos_token_id=1
    )[0]
    text = "".join(TOKENS[token] for token in answer[len(prompt) :]).replace("Ġ", " ").removesuffix("</s>")
    assert text and run("--tokens", "6", "--activations", "f32") == f"{text}\n"
    rows = run("--benchmark", "--tokens", "2", "--turns", "1").splitlines()[2:]
    assert [row.split()[1] for row in rows] == ["f32", "s8"]


def test_bad_files_are_named_with_the_cause(path, run):
    assert "No such file" in run()
    write(path, change=lambda writer: writer.add_expert_count(8))
    assert f"{path}: this example runs Llama models with no experts" in run()
    write(path, without="up")
    assert f"{path}: it has no tensor blk.0.ffn_up.weight" in run()
    assert "--weights for any other model" in run("--weights", "f32")
    content = path.read_bytes()
    for size in (0, 3, 30, 500, 2000, len(content) - 100):
        path.write_bytes(content[:size])
        assert f"{path}: truncated, or not a GGUF file" in run()
