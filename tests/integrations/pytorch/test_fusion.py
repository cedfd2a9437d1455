"""What the backend takes and fuses, and that the model cannot tell."""

import math

import pytest

from compiled_models import F, Model, batch_norm, check, nn, torch

slow = pytest.mark.slow


def linear(forward):
    return Model(forward, a=nn.Linear(24, 24), b=nn.Linear(24, 24))


def convolution(forward):
    return Model(forward, a=nn.Conv2d(8, 8, 3, padding=1), b=nn.Conv2d(8, 8, 1), norm=batch_norm(8))


def tokens():
    return torch.randn(2, 9, 24)


def images():
    return torch.randn(2, 8, 6, 7)


def test_a_residual_block():
    def block(m, x):
        y = m.norm(m.a(x))
        y += x
        return m.b(y.relu_()).view(2, -1)

    check(convolution(block), images(), took={"convolution + batch_norm + add + relu": 1, "convolution": 1})


def tanh_gelu(x, cubic=0.044715):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * torch.pow(x, 3.0))))


ACTIVATIONS = [
    (nn.ReLU(inplace=True), "relu"),
    (nn.ReLU6(), "clamp"),
    (lambda x: x.clamp(min=-0.5), "clamp"),
    (nn.GELU(), "gelu"),
    (nn.GELU("tanh"), "gelu_tanh"),
    (tanh_gelu, "gelu_tanh"),
    (lambda x: x * 0.5 * (1 + torch.tanh(0.79788456 * x * (1 + 0.044715 * x * x))), "gelu_tanh"),
    (lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2))), "gelu"),
    (nn.SiLU(inplace=True), "silu"),
    (lambda x: x.sigmoid() * x, "silu"),
    (lambda x: x * torch.sigmoid(1.702 * x), "multiply + silu + multiply"),
    (torch.sigmoid, "sigmoid"),
    (nn.Tanh(), "tanh"),
    (nn.LeakyReLU(0.2), "leaky_relu"),
    (nn.Hardswish(), "hardswish"),
    (lambda x: x * F.relu6(x + 3) / 6, "hardswish"),
    (nn.Hardsigmoid(), "add + clamp + multiply"),
    (lambda x: (x - 2) / 4, "add + multiply"),
    (lambda x: tanh_gelu(x, cubic=0.05), None),
    (lambda x: x * x.tanh(), None),
    (lambda x: 2 - x, None),
    (lambda x: x + x, None),
    (lambda x: torch.div(x, 0.5, rounding_mode="floor") * 0, None),
    (lambda x: x.clamp(1, -1), None),
]


@slow
@pytest.mark.parametrize(("activation", "steps"), ACTIVATIONS)
def test_activations(activation, steps):
    model = linear(lambda m, x: activation(m.a(x)))
    check(model, 4 * tokens(), took={f"linear + {steps}" if steps else "linear": 1})


def add_to_input(m, x):
    x += m.a(x)
    return x


def add_to_own(m, x):
    y = x.tanh()
    y += m.a(y)
    return y


def add_to_viewed(m, x):
    y = x.tanh()
    row = y[0]
    y += m.a(y)
    return row


def change_input_between(m, x):
    y = m.a(x)
    x.mul_(2)
    return y + x


def change_through_view(m, x):
    y = m.a(x)
    y[0] = 1
    return y.relu()


def ignore_result(m, x):
    y = m.a(x)
    y.relu_()
    return y


def read_then_change(m, x):
    y = m.a(x)
    return y.sum(), F.relu(y, inplace=True), y


def change_form(m, x):
    y = m.a(x)
    y.transpose_(0, 1)
    return m.b(y.contiguous().clone())


@slow
@pytest.mark.parametrize(
    ("forward", "took"),
    [
        (lambda m, x: F.silu(m.a(x)) * m.b(x), {"linear + silu + multiply": 1, "linear": 1}),
        (lambda m, x: x + F.dropout(m.a(x), 0.5, training=False), {"linear + add": 1}),
        (lambda m, x: m.a(x) * m.b.bias + x[..., :1], {"linear + multiply + add": 1}),
        (lambda m, x: m.a(x.transpose(0, 1)) + x.transpose(0, 1), {"linear + add": 1}),
        (lambda m, x: x.transpose(0, 1) + m.a(x.transpose(0, 1)), {"linear + add": 1}),
        (lambda m, x: torch.add(m.a(x), x, alpha=2), {"linear": 1}),
        (lambda m, x: m.a(x[0]) + x, {"linear": 1}),
        (lambda m, x: m.a(x) + x.double(), {"linear": 1}),
        (lambda m, x: (y := m.a(x), y.relu()), {"linear": 1}),
        (lambda m, x: m.b(m.a(x).view(9, 2, 24).permute(1, 0, 2)), {"linear": 2}),
        (lambda m, x: m.a(x[0, 0]), {"linear": 1}),
        (lambda m, x: m.b(m.a(x[:0])), {"linear": 2}),
        (lambda m, x: x @ m.a.weight.T + x @ m.b.weight, {"linear + add": 1, "linear": 1}),
        (lambda m, x: F.linear(x, m.a.weight[:7], m.a.bias[:7]), {"linear": 1}),
        (lambda m, x: torch.addmm(x[1], x[0], m.a.weight), {"linear + add": 1}),
        (
            lambda m, x: tanh_gelu(torch.addmm(m.a.bias, x.view(-1, 24), m.a.weight).view(2, 9, 24)),
            {"linear + gelu_tanh": 1},
        ),
        (
            lambda m, x: F.linear(x, 2 * m.a.weight, m.a.bias),
            {"linear, on weights that vary and so are packed in each call": 1},
        ),
        (add_to_input, {"linear": 1}),
        (add_to_own, {"linear + add": 1}),
        (add_to_viewed, {"linear": 1}),
        (change_input_between, {"linear": 1}),
        (change_through_view, {"linear": 1}),
        (ignore_result, {"linear + relu": 1}),
        (read_then_change, {"linear": 1}),
    ],
)
def test_linear_layers(forward, took):
    check(linear(forward), tokens(), took=took)


@slow
def test_a_value_that_changes_its_shape_in_place_is_left():
    reason = "linear: it takes no ordinary tensor, or one whose shape is changed in place"
    check(linear(change_form), tokens(), took={"linear": 1}, left={reason: 1})


def share_one_result(m, x):
    y = m.a(x)
    flat = y.view(-1)
    y.mul_(2)
    return flat, m.b(y)


@slow
@pytest.mark.parametrize(
    ("forward", "took"),
    [
        (lambda m, x: m.b(F.max_pool2d(m.a(x), 2)).view(2, -1), {"convolution": 2}),
        (lambda m, x: torch.cat([m.a(x), x, m.b(x)], 1).view(-1), {"convolution": 2}),
        (lambda m, x: m.b(m.a(x).to(memory_format=torch.channels_last)), {"convolution": 2}),
        (lambda m, x: F.interpolate(m.a(x).mean((2, 3), True), (3, 3)).view(-1), {"convolution": 1}),
        (lambda m, x: m.a(x.transpose(2, 3)) * m.norm.bias[:, None, None], {"convolution + multiply": 1}),
        (lambda m, x: m.a(x) * m.b(x.mean((2, 3), True)), {"convolution + multiply": 1, "convolution": 1}),
        (lambda m, x: m.a(F.pad(x, (0, 1, 2, 3))), {"convolution": 1}),
        (
            lambda m, x: m.a(F.pad(x, (1, 1), value=2.0)) + m.a(F.pad(x, (3, -1))).exp(),
            {"convolution + add": 1, "convolution": 1},
        ),
        (lambda m, x: m.norm(F.relu6(m.a(x))), {"convolution + clamp": 1}),
        (lambda m, x: m.b(m.a(x[:0])), {"convolution": 2}),
        (lambda m, x: F.conv2d(x, m.a.weight[..., :2], padding="same", dilation=(2, 1)), {"convolution": 1}),
        (
            lambda m, x: F.conv2d(x, m.a.weight[:, :4].tanh(), stride=(2, 1), groups=2),
            {"convolution, on weights that vary and so are packed in each call": 1},
        ),
        (
            lambda m, x: m.b(F.hardtanh(m.a(y := m.b(x))) + y),
            {"convolution": 2, "convolution + clamp + add": 1},
        ),
        (share_one_result, {"convolution": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolutions(forward, took):
    check(convolution(forward), images(), took=took)


@slow
def test_depthwise_and_one_dimensional_convolutions():
    depthwise = nn.Conv2d(8, 8, 3, stride=2, groups=8, bias=False), batch_norm(8, affine=False)
    check(nn.Sequential(*depthwise).eval(), images(), took={"convolution + batch_norm": 1})
    parts = {"a": nn.Conv1d(9, 9, 3, padding=2, dilation=2), "norm": batch_norm(9, nn.BatchNorm1d)}
    model = Model(lambda m, x: m.a(m.norm(m.a(x)) + x), **parts)
    check(model, tokens(), took={"convolution + batch_norm + add": 1, "convolution": 1})


def attention(**options):
    def forward(m, x, *mask):
        q, k, v = (each(x).view(*x.shape[:2], -1, 8).transpose(1, 2) for each in (m.q, m.k, m.v))
        y = F.scaled_dot_product_attention(q, k, v, *mask, enable_gqa=True, **options)
        return m.out(y.transpose(1, 2).reshape(x.shape)) + x

    return Model(forward, q=nn.Linear(24, 24), k=nn.Linear(24, 8), v=nn.Linear(24, 8), out=nn.Linear(24, 24))


ATTENTION_BLOCK = {"linear": 3, "attention": 1, "linear + add": 1}


@slow
def test_attention():
    check(attention(is_causal=True, scale=0.5), tokens(), took=ATTENTION_BLOCK, dynamic=True)
    for mask in torch.rand(2, 1, 9, 9) < 0.3, torch.ones(9, 9, dtype=torch.bool), torch.randn(3, 1, 9)[None]:
        check(attention(), tokens(), mask, took=ATTENTION_BLOCK)
    alone = Model(lambda _, x: F.scaled_dot_product_attention(x, x[:, :5], x[:, :5, :7]))
    check(alone, tokens(), took={"attention": 1})


@slow
@pytest.mark.parametrize(("batch_first", "norm_first"), [(True, False), (True, True), (False, False)])
def test_pytorchs_encoder_layer(batch_first, norm_first):
    layer = nn.TransformerEncoderLayer(24, 2, 24, batch_first=batch_first, norm_first=norm_first)
    padding = torch.arange(9) >= torch.tensor([[9], [4]])
    model = Model(lambda m, x, mask: m.layer(x, src_key_padding_mask=mask), layer=layer)
    x = tokens() if batch_first else tokens().transpose(0, 1).contiguous()
    took = {"linear": 1, "attention": 1, "linear + add": 2, "linear + relu": 1}
    check(model, x, padding, took=took, dynamic=norm_first)


@slow
def test_pytorchs_attention_module():
    def model(forward):
        return Model(forward, attend=nn.MultiheadAttention(24, 2, batch_first=True))

    check(model(lambda m, x: m.attend(x, x, x)[0]), tokens(), took={"linear": 2, "attention": 1})
    weighed = model(lambda m, x, y: [each.contiguous() for each in m.attend(x, y, y)])
    check(weighed, tokens(), tokens(), took={"linear": 3}, left={"bmm: there is no kernel for it": 2})


@slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 5e-2), ("float64", 1e-12)])
def test_other_types(dtype, tolerance):
    dtype = getattr(torch, dtype)
    model = convolution(lambda m, x: m.b(m.norm(m.a(x)))).to(dtype)
    took = {"convolution + batch_norm": 1, "convolution": 1}
    check(model, images().to(dtype), took=took, tolerance=tolerance)
    took, left = dict(ATTENTION_BLOCK), {}
    if dtype == torch.float64:
        left = {"scaled_dot_product_attention: it is in torch.float64": took.pop("attention")}
    check(attention().to(dtype), tokens().to(dtype), took=took, left=left, tolerance=tolerance)


@slow
def test_autocast():
    def partly(m, x):
        with torch.autocast("cpu"):
            y = m.a(x)
        return y, m.b(x)

    check(linear(partly), tokens(), took={"linear": 2}, tolerance=5e-2)
    with torch.autocast("cpu"):
        check(attention(), tokens(), took={"linear": 4, "attention": 1}, tolerance=5e-2)
