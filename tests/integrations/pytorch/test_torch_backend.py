"""Options, gradients, sizes, threads, operators and export."""

import copy
import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from checkouts import ROOT
from compiled_models import F, Model, assert_same, batch_norm, check, compiled, listed, logged, nn, torch
from tilewright.compiler import jit

slow = pytest.mark.slow


def perceptron():
    return nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 32)).eval()


def reports(lines):
    return sum(line.startswith("tilewright took") and "layers" in line for line in lines)


def test_gradients_stay_with_pytorch_and_the_log_says_so():
    model, x = perceptron(), torch.randn(5, 64)
    eager = copy.deepcopy(model)
    with logged() as lines:
        compiled(model)(x).sum().backward()
    eager(x).sum().backward()
    assert_same([each.grad for each in model.parameters()], [each.grad for each in eager.parameters()], 0)
    assert listed("left", lines) == {"linear: it needs gradients": 2}
    assert "torch.no_grad()" in lines[-1]


@slow
def test_frozen_layers_are_taken_while_the_rest_train():
    model, x = perceptron(), torch.randn(5, 64)
    model[0].requires_grad_(False)
    with logged() as lines:
        ours, theirs = (torch.autograd.grad(f(x).sum(), model[2].weight) for f in (compiled(model), model))
    assert_same(ours, theirs)
    assert listed("took", lines) == {"linear + gelu": 1}


@slow
def test_tangents_stay_with_pytorch():
    model, x, forward_ad = perceptron().requires_grad_(False), torch.randn(5, 64), torch.autograd.forward_ad

    def tangent(run):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(run(forward_ad.make_dual(x, x + 1))).tangent

    fast = compiled(model)
    fast(x)
    assert_same([tangent(fast), compiled(tangent)(model)], [tangent(model)] * 2)


@slow
def test_what_has_no_kernel_is_left_with_its_reason():
    x = torch.randn(5, 64)
    with torch.no_grad(), logged() as lines:
        assert compiled(perceptron().to("meta"))(x.to("meta")).is_meta
    assert listed("left", lines) == {"linear: it is on the device meta": 2}
    model = Model(lambda m, x: x @ x.T @ x @ m.weight, weight=nn.Buffer(torch.randint(9, (64, 3))))
    left = {"matmul: its right operand is no fixed weight": 2, "matmul: it is in torch.int64": 1}
    check(model, x.long(), took={}, left=left)


@slow
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_an_input_of_another_type_is_refused_as_in_eager_mode(dtype):
    with torch.no_grad(), pytest.raises(RuntimeError, match="same dtype"):
        compiled(perceptron())(torch.randn(5, 64).to(getattr(torch, dtype)))


@slow
def test_dropout_in_training_draws_as_in_eager_mode():
    model, x = nn.Sequential(nn.Linear(64, 96), nn.Dropout(), nn.ReLU()), torch.randn(5, 64)
    results = []
    for run in (compiled(model), model):
        torch.manual_seed(1)
        with torch.no_grad():
            results.append(run(x))
    assert_same(*results)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bit": 8}, "no option 'bit'; it has bits, block"),
        ({"bits": 5}, "bits must be 8, 4 or None, not 5"),
        ({"bits": 8, "block": 48}, "multiple of 32"),
        ({"bits": 8, "activations": "u8"}, "'s8' or 'f32'"),
        ({"block": 64}, "give bits too"),
        ({"report": "yes"}, "True or False"),
    ],
)
def test_bad_options(options, message):
    from tilewright.torch import convert

    with pytest.raises(ValueError, match=message):
        convert(None, **options)


@slow
@pytest.mark.parametrize(
    ("options", "least", "most"),
    [({"bits": 8}, 1e-3, 2e-2), ({"bits": 4, "activations": "f32", "block": 64}, 2e-2, 0.15)],
)
def test_quantised_weights(options, least, most, capsys):
    model, x = perceptron(), torch.randn(5, 64)
    with torch.no_grad():
        assert least < (compiled(model, report=True, **options)(x) - model(x)).norm() / model(x).norm() < most
    assert f"took 1 × linear + gelu, on {options['bits']}-bit weights" in capsys.readouterr().err


@slow
def test_lengths_need_no_compiles_of_their_own(monkeypatch):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes), False).eval()
    fast, compiles, original = compiled(model), [], jit.compiled
    monkeypatch.setattr(jit, "compiled", lambda *a, **k: compiles.append(a) or original(*a, **k))
    with torch.inference_mode(), logged() as lines:
        for length in range(12, 129):
            inputs = (
                torch.randint(50, (2, length)),
                (torch.arange(length) < torch.tensor([[200], [40]])).long(),
            )
            assert_same(fast(*inputs)[0], model(*inputs)[0])
    # One graph for the first length, and one for all the others.
    assert reports(lines) == 2
    layers = {"linear": 3, "attention": 1, "linear + add": 2, "linear + gelu": 1}
    assert listed("took", lines) == {name: 2 * count for name, count in layers.items()}
    # A few variants for each of the four kinds of layer.
    assert len(compiles) <= 20


@slow
def test_images_of_any_size_and_a_float_that_changes():
    model = nn.Sequential(nn.Conv2d(8, 8, 3, 2), batch_norm(8), nn.LeakyReLU(0.1), nn.Flatten()).eval()
    fast = compiled(model, dynamic=True)
    with torch.no_grad(), logged() as lines:
        for size in range(9, 14):
            model[1].eps, model[2].negative_slope = (1e-5, 0.1) if size < 12 else (0.5, 0.3)
            x = torch.randn(size - 7, 8, size, 2 * size)
            assert_same(fast(x), model(x))
    assert listed("took", lines) == {"convolution + batch_norm + leaky_relu": 2}


@slow
def test_several_threads_share_a_model():
    model, inputs = perceptron().requires_grad_(False), torch.randn(64, 5, 64).unbind()
    fast = compiled(model)
    fast(inputs[0])
    model[0].weight.data.mul_(2)
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(fast, inputs)), list(map(model, inputs)))


@slow
def test_a_new_process_needs_no_compiler_and_may_fork(tmp_path):
    script = """if True:
        import os, torch
        model, x = torch.nn.Linear(256, 256).requires_grad_(False), torch.randn(256, 256)
        fast = torch.compile(lambda x: model(x), backend="tilewright", options={"report": True})
        expected = fast(x)
        assert torch.allclose(expected, model(x), atol=1e-4)
        if not os.fork():
            os._exit(not (fast(x).numpy() == expected.numpy()).all())
        assert os.wait()[1] == 0"""
    environment = os.environ | {"PATH": str(tmp_path), "CXX": "none", "PYTHONPATH": str(ROOT / "embed")}
    finished = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, timeout=300
    )
    assert finished.returncode == 0, finished.stderr
    assert b"took 1 of 1 layers" in finished.stderr


def operator_calls():
    import tilewright.torch  # noqa: F401

    ours, new = torch.ops.tilewright, torch.randn
    norm, window = [new(8), new(8).exp()], ([2, 1], [0, 1, 1, 1], [1, 1], 1)
    return {
        ours.linear: (
            new(5, 24),
            [new(8, 24), new(16, 24)],
            [new(8), new(16)],
            [new(5, 24)],
            "add:tensor",
            "packed",
        ),
        ours.convolution: (new(2, 8, 6, 7), new(8, 8, 3, 3), None, norm, [], 0.1, *window, "", "packed"),
        ours.attention: (*new(3, 2, 3, 9, 8), None, True, None, [0, 2, 1, 3]),
        ours.lay_out: (new(2, 3, 4), [2, 0, 1]),
    }


@slow
def test_the_operators_pass_opcheck():
    for operator, given in operator_calls().items():
        assert set(torch.library.opcheck(operator.default, given).values()) == {"SUCCESS"}


@slow
def test_the_operators_refuse_bad_arguments_and_gradients():
    calls, ours = operator_calls(), torch.ops.tilewright
    for operator, place, value, message in [
        (ours.linear, 0, torch.ones(()), "an axis of K"),
        (ours.linear, 0, torch.ones(5, 24, device="meta"), "on the CPU"),
        (ours.linear, 5, "a:b:c", "storage must be"),
        (ours.linear, 2, [torch.ones(8)], "N values for each"),
        (ours.linear, 4, "sine", "sine|tensors"),
        (ours.linear, 5, "8", "storage must be"),
        (ours.convolution, 3, [torch.ones(8)], "norm must be"),
        (ours.convolution, 6, [1], "each with a stride"),
        (ours.attention, 6, [0, 1], "order must list"),
    ]:
        with pytest.raises(ValueError, match=message):
            operator(*calls[operator][:place], value, *calls[operator][place + 1 :])
    x, *others = calls[ours.linear]
    with pytest.raises(RuntimeError, match="has no gradient"):
        ours.linear(x.requires_grad_(), *others).sum().backward()


@slow
def test_an_exported_program_is_converted_saved_loaded_and_compiled():
    from tilewright.torch import convert

    def forward(m, input):
        x = m.norm(m.convolve(input.relu_())).relu_().flatten(2).transpose(1, 2)
        q, k, v = (each(x).unflatten(-1, (2, 8)).transpose(1, 2) for each in m.project)
        y = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return F.gelu(m.drop(y @ m.project[0].weight)) + x

    parts = {"convolve": nn.Conv2d(8, 16, 3), "norm": batch_norm(16), "drop": nn.Dropout()}
    model = Model(forward, project=nn.ModuleList(nn.Linear(16, 16) for _ in range(3)), **parts)
    shapes = (({0: torch.export.Dim("batch")},),)
    original = torch.export.export(model, (torch.randn(2, 8, 6, 7),), dynamic_shapes=shapes)
    text, file = str(original), io.BytesIO()
    with logged() as lines:
        torch.export.save(convert(original), file)
    assert str(original) == text
    took = {"convolution + batch_norm + relu": 1, "linear": 3, "attention": 1, "linear + gelu + add": 1}
    assert listed("took", lines) == took
    file.seek(0)
    loaded, x = torch.export.load(file), torch.randn(5, 8, 6, 7)
    assert str(loaded).count("torch.ops.tilewright.linear") == 2
    with torch.no_grad():
        for run in loaded.module(), compiled(loaded.module()), loaded.run_decompositions().module():
            assert_same(run(x), model(x))


@slow
def test_a_model_may_call_the_operators_itself():
    calls, ours = operator_calls(), torch.ops.tilewright
    x, weights = calls[ours.linear][:2]

    def forward(m, x):
        q = ours.linear.default(x, [*m.weights], [], [], "", "packed").view(1, 5, 3, 8)
        k = ours.linear.default(x, [*m.weights][::-1], [], [], storage="packed", steps="").view(1, 5, 3, 8)
        return F.scaled_dot_product_attention(q, k, k)

    check(Model(forward, weights=nn.ParameterList(weights)), x, took={"attention": 1})
