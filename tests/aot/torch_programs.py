"""Small programs of PyTorch's operators, each a function of a `torch_dialect.Function`."""

from collections.abc import Callable

import torch

from torch_dialect import Function, Value


def linear(f: Function, x: Value, width: int, *, bias: bool = True, resource: bool = False) -> Value:
    weight = f.weight(f"{width}x{x.sizes[-1]}x{x.element}", resource=resource)
    return f.linear(x, weight, f.weight(f"{width}x{x.element}", resource=resource) if bias else None)


def conv(f, x, channels, kernel=(3, 3), *, stride=1, padding=0, dilation=1, groups=1, bias=True) -> Value:
    sizes = "x".join(map(str, [channels, int(x.sizes[1]) // groups, *kernel, x.element]))
    steps = ([each] * len(kernel) if isinstance(each, int) else each for each in (stride, padding, dilation))
    weight, offset = f.weight(sizes), f.weight(f"{channels}x{x.element}") if bias else None
    return f.convolution(x, weight, offset, *steps, False, [0] * len(kernel), groups)


def batch_norm(f: Function, x: Value) -> Value:
    statistics = [f.weight(f"{x.sizes[1]}xf32", positive=index == 3) for index in range(4)]
    return f.batch_norm(x, *statistics, False, 0.1, 1e-5, False)


def layer_norm(f: Function, x: Value) -> Value:
    return f.layer_norm(x, [int(x.sizes[-1])], *(f.weight(f"{x.sizes[-1]}xf32") for _ in range(2)))


def dequantized(f: Function, codes: Value, scale: float, zero: int) -> Value:
    return f.dequantize_self(f._make_per_tensor_quantized_tensor(codes, scale, zero))


def of_inputs(operator: str, *specs: str, **named: object) -> Callable[[Function], Value]:
    return lambda f: getattr(f, operator)(*map(f.input, specs), **named)


def quantized_mm(f: Function, lhs: str, rhs: str, *, constant: bool = False) -> Value:
    x, w = f.input(lhs), (f.weight if constant else f.input)(rhs)
    return f.mm(dequantized(f, x, 0.02, 3), dequantized(f, w, 0.01, 5))


def quantized_conv(f: Function) -> Value:
    x, w = dequantized(f, f.input("Bx4xHxWxsi8"), 0.02, 3), dequantized(f, f.weight("6x4x3x3xsi8"), 0.01, -2)
    return f.convolution(x, w, f.weight("6xf32"), [1, 1], [1, 1], [1, 1], False, [0, 0], 1)


def mlp(f: Function) -> Value:
    x = f.relu(linear(f, f.input("Mx12xf32"), 20, resource=True))
    return linear(f, f.gelu(linear(f, x, 17)), 10, resource=True)


def residual(f: Function) -> Value:
    x = f.input("5x12xf32")
    return f.add_Tensor(x, linear(f, f.gelu(linear(f, x, 20)), 12))


def gated_mlp(f: Function) -> Value:
    x = f.input("5x12xf32")
    gate, up = (linear(f, x, 20, bias=False) for _ in range(2))
    return linear(f, f.mul_Tensor(f.silu(gate), up), 12, bias=False)


def attention(f: Function) -> Value:
    query, key, value = (f.input("BxMx8xf32") for _ in range(3))
    scores = f.mul_Scalar(f.bmm(query, f.transpose_int(key, 1, 2)), 8**-0.5)
    return f.bmm(f.softmax_int(scores, -1), value)


def residual_block(f: Function) -> Value:
    x = f.input("Bx4x8x9xf32")
    y = f.relu(batch_norm(f, conv(f, x, 6, padding=1, bias=False)))
    return f.relu(f.add_Tensor(batch_norm(f, conv(f, y, 4, padding=1, bias=False)), x))


def convnet(f: Function) -> Value:
    x = f.relu(batch_norm(f, conv(f, f.input("1x3x12x12xf32"), 4, padding=1)))
    x = f.relu(conv(f, f.max_pool2d(x, [2, 2], [2, 2]), 6, stride=2))
    return linear(f, f.flatten_using_ints(x, 1, -1), 5)


def activations(f: Function) -> list[Value]:
    """Each is applied to the same layer, and has a result of its own."""
    x = linear(f, f.input("3x12xf32"), 20)
    names = "relu6 silu sigmoid tanh hardswish hardsigmoid hardtanh leaky_relu elu softplus mish exp abs neg"
    return [
        *(getattr(f, name)(x) for name in names.split()),
        f.gelu(x, approximate="tanh"),
        f.reciprocal(f.exp(x)),
        f.clamp(x, -0.25, 0.5),
        f.pow_Tensor_Scalar(x, 2),
        f.prelu(x, f.weight("20xf32")),
        f.to_dtype(x, torch.float16),
    ]


PROGRAMS: dict[str, Callable[[Function], Value | list[Value]]] = {
    "mm_dynamic": of_inputs("mm", "MxKxf32", "KxNxf32"),
    "mm_bf16": of_inputs("mm", "MxKxbf16", "KxNxbf16"),
    "addmm_scaled": of_inputs("addmm", "MxNxf32", "MxKxf32", "KxNxf32", beta=0.5, alpha=2),
    "matmul_4d": of_inputs("matmul", "Bx3xMx8xf32", "Bx3x8xNxf32"),
    "matmul_broadcast": of_inputs("matmul", "2x1x5x7xf32", "3x7x6xf32"),
    "dot": of_inputs("matmul", "Kxf32", "Kxf32"),
    "int_mm": of_inputs("_int_mm", "MxKxsi8", "KxNxsi8"),
    "quantized_mm": lambda f: quantized_mm(f, "MxKxsi8", "KxNxsi8"),
    "quantized_mm_constant": lambda f: quantized_mm(f, "Mx16xui8", "16x9xsi8", constant=True),
    "quantized_conv": quantized_conv,
    "linear_gelu_arguments": lambda f: f.gelu(of_inputs("linear", "MxKxf32", "NxKxf32", "Nxf32")(f)),
    "linear_gelu_static": lambda f: f.gelu(of_inputs("linear", "5x12xf32", "20x12xf32", "20xf32")(f)),
    "linear_vector": lambda f: linear(f, f.input("12xf32"), 20),
    "linear_bf16": lambda f: f.gelu(linear(f, f.input("Mx12xbf16"), 20)),
    "linear_f16": lambda f: f.relu(linear(f, f.input("Mx12xf16"), 20, resource=True)),
    "linear_3d": lambda f: f.gelu(linear(f, f.input("BxMx12xf32"), 20)),
    "activations": activations,
    "mlp": mlp,
    "residual": residual,
    "gated_mlp": gated_mlp,
    "conv_strided": lambda f: conv(f, f.input("Bx3x8x9xf32"), 5, (3, 2), stride=[2, 1], padding=[1, 2]),
    "conv_dilated": lambda f: conv(f, f.input("Bx3xHxWxf32"), 5, dilation=2, padding=2),
    "conv_dynamic": lambda f: f.relu(conv(f, f.input("Bx3xHxWxf32"), 5, stride=2, padding=1)),
    "conv_arguments": of_inputs("conv2d", "BxKxHxWxf32", "NxKx3x3xf32", "Nxf32", padding=[1, 1]),
    "conv_after_pad": lambda f: conv(f, f.constant_pad_nd(f.input("Bx3xHxWxf32"), [0, 1, 0, 1]), 4, stride=2),
    "conv_transposed": lambda f: f.convolution(
        f.input("2x3x5x5xf32"), f.weight("3x4x3x3xf32"), None, [2, 2], [1, 1], [1, 1], True, [1, 1], 1
    ),
    "conv_groups": lambda f: conv(f, f.input("Bx6x8x9xf32"), 4, padding=1, groups=2),
    "conv_depthwise": lambda f: f.relu6(conv(f, f.input("Bx6x8x9xf32"), 6, padding=1, groups=6)),
    "conv_depthwise_multiplier": lambda f: conv(f, f.input("2x3x8x9xf32"), 6, stride=2, groups=3),
    "conv_bf16": lambda f: conv(f, f.input("2x4x8x9xbf16"), 5, padding=1),
    "conv_1d": lambda f: f.relu(conv(f, f.input("Bx3xWxf32"), 5, (3,), stride=2, padding=1)),
    "residual_block": residual_block,
    "max_pool": lambda f: f.max_pool2d(conv(f, f.input("Bx3xHxWxf32"), 5), [3, 3], [2, 2], [1, 1]),
    "average_pool_padded": lambda f: f.avg_pool2d(
        conv(f, f.input("2x3x8x10xf32"), 5), [3, 3], [2, 2], [1, 1], False, False
    ),
    "adaptive_pool": lambda f: f.adaptive_avg_pool2d(conv(f, f.input("2x3x8x10xf32"), 5), [3, 2]),
    "mean": lambda f: f.mean_dim(conv(f, f.input("Bx3xHxWxf32"), 5), [2, 3]),
    "flatten": lambda f: linear(f, f.flatten_using_ints(f.input("Bx3x2x4xf32"), 1, -1), 5),
    "softmax": lambda f: f.softmax_int(linear(f, f.input("Mx12xf32"), 20), -1),
    "layer_norm": lambda f: linear(f, layer_norm(f, f.input("Mx12xf32")), 5),
    "attention": attention,
    "convnet_static": convnet,
}
