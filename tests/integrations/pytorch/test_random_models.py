"""Random layers through torch.compile, against eager mode in float64."""

import copy

import numpy as np
import pytest

import convolutions
from compiled_models import F, Model, batch_norm, compiled, listed, logged, nn, torch
from products import dense_kinds, pick, random_sizes
from quantized_reference import exact_activations, exact_operands, quantized_kinds

pytestmark = pytest.mark.slow

TYPES = {"f32": torch.float32, "f64": torch.float64, "f16": torch.float16, "bf16": torch.bfloat16}
ACTIVATIONS = [F.relu, F.relu6, F.gelu, F.silu, F.leaky_relu, F.hardswish, F.hardsigmoid, F.sigmoid, F.tanh]
# Each takes a layer's result and a tensor of its shape.
STEPS = [
    *(lambda y, _, activation=activation: activation(y) for activation in ACTIVATIONS),
    lambda y, _: (y - 0.5) / 4,
    lambda y, other: y + other,
    lambda y, other: other * y,
]


def started(seed):
    torch.compiler.reset()
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


def with_random_steps(random, *parts):
    """A model of `x` and the steps' operand, which runs its parts in turn; and whether it has any steps."""
    steps = [pick(random, STEPS) for _ in range(random.integers(4))]

    def forward(model, x, other):
        y = model.parts(x)
        for step in steps:
            y = step(y, other)
        return y

    return Model(forward, parts=nn.Sequential(*parts)), bool(steps)


def with_any_strides(x, random):
    """Its axes may lie in any order, and its last may have gaps."""
    if random.integers(2):
        return x
    order, step = random.permutation(x.ndim).tolist(), pick(random, [1, 2])
    wide = x.repeat_interleave(step, -1).permute(order).contiguous()
    return wide.permute(np.argsort(order).tolist())[..., ::step]


class Compared:
    """A model with one `layer`, which the backend must take."""

    def __init__(self, model, layer, random, **options):
        self.layer, self.random, self.exact = layer, random, copy.deepcopy(model).double()
        self.fast, self.reports = compiled(model, pick(random, [None, True]), **options), []

    def check(self, *inputs):
        inputs = [with_any_strides(each, self.random) for each in inputs]
        with torch.no_grad(), logged() as lines:
            found = self.fast(*inputs)
            expected = self.exact(*(each.double() if each.is_floating_point() else each for each in inputs))
        self.reports += lines
        assert {name.split()[0].strip(",") for name in listed("took", self.reports)} == {self.layer}, (
            self.reports
        )
        assert not listed("left", lines) and found.dtype == inputs[0].dtype
        # In 16 bits, folded weights and the steps that are not fused are rounded too.
        tolerance = (4 if found.itemsize == 2 else 200) * torch.finfo(found.dtype).eps
        largest = max(1, float(expected.abs().max()))
        torch.testing.assert_close(found.double(), expected, rtol=0, atol=tolerance * largest)


def test_differential_linear_layers(fuzz):
    def check(seed):
        random = started(seed)
        name, (_, n, k) = pick(random, TYPES), random_sizes(random, 1, 1 << 22)
        model, has_steps = with_random_steps(random, nn.Linear(k, n, bias=bool(random.integers(2))))
        compared, batch = Compared(model.to(TYPES[name]), "linear", random), pick(random, [(), (3,), (2, 2)])
        for m in random_sizes(random, least=1):
            compared.check(*(torch.randn(*batch, min(m, 200), size).to(TYPES[name]) for size in (k, n)))
            types = name * 2 + ("f64" if name == "f64" else "f32")
            yield dense_kinds(types, prepacked=True, batch=batch, steps=has_steps)

    fuzz("PyTorch", check)


def test_differential_quantised_layers(fuzz):
    def check(seed):
        random = started(seed)
        bits, (_, n, k) = pick(random, [4, 8]), random_sizes(random, 1, 1 << 22)
        layer, (_, b) = nn.Linear(k, n), exact_operands(1, n, k, bits, seed)
        # A power of two keeps the weights exact, and brings the sums near 1.
        layer.weight.data = torch.from_numpy(b.T / 2 ** (bits + k.bit_length() // 2)).contiguous().clone()
        model, has_steps = with_random_steps(random, layer)
        compared = Compared(model, "linear", random, bits=bits, activations=pick(random, ["s8", "f32"]))
        for m in (min(size, 200) for size in random_sizes(random, least=1)):
            compared.check(torch.from_numpy(exact_activations((m, k), random)), torch.randn(m, n))
            yield quantized_kinds(f"TW{bits}", steps=has_steps)

    fuzz("PyTorch", check)


def test_differential_convolutions(fuzz):
    def check(seed):
        random = started(seed)
        dtype, layer = pick(random, TYPES.values()), convolutions.any_layer(random)
        (batch, height, width, channels), filters = layer.x, layer.w[3]
        model, has_steps = with_random_steps(
            random,
            nn.ZeroPad2d((*layer.padding[1], *layer.padding[0])),
            nn.Conv2d(channels, filters, layer.w[:2], layer.stride, 0, layer.dilation, layer.groups),
            *[batch_norm(filters)] * (seed % 2),
        )
        compared = Compared(model.to(dtype), "convolution", random)
        for more in (1, int(random.integers(2, 9))):
            x = torch.randn(batch, channels, height + more, width + more).to(dtype)
            compared.check(x, torch.randn(compared.exact.parts(x.double()).shape).to(dtype))
            yield layer.kinds(prepacked=True, steps=has_steps)

    fuzz("PyTorch", check)


def test_differential_attention(fuzz):
    def check(seed):
        random = started(seed)
        dtype, hiding = (
            TYPES[pick(random, ["f32", "f16", "bf16"])],
            pick(random, [None, "causal", bool, float]),
        )
        options = {"is_causal": hiding == "causal", "scale": pick(random, [None, 0.1]), "enable_gqa": True}
        model = Model(lambda _, *given: F.scaled_dot_product_attention(*given, **options))
        compared, key_heads = Compared(model, "attention", random), pick(random, [1, 2])
        heads, (depth, value_depth) = key_heads * pick(random, [1, 3]), random.integers(1, 100, 2).tolist()
        for _ in range(2):
            queries, keys, _ = (min(size, 300) for size in random_sizes(random, least=1))
            shapes = (heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, value_depth)
            masks = {
                bool: [torch.rand(queries, keys) < 0.7],
                float: [torch.randn(2, 1, queries, keys).to(dtype)],
            }
            compared.check(*(torch.randn(2, *shape).to(dtype) for shape in shapes), *masks.get(hiding, []))
            yield ["attention"]

    fuzz("PyTorch", check)
