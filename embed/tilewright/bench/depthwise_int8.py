"""A depthwise layer from 8 bits to 8 bits, with a scale for each channel, and each peer's ways to run it.

As in a quantised MobileNetV2, the input's codes and the output's span 0 to 6. So saturating is the ReLU6.
"""

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from tilewright.ops.conv2d.call import conv2d
from tilewright.ops.conv2d.packed_filter import pack_filter
from tilewright.runtime import native
from tilewright.runtime.native import Array

from .conv_peers import Layer, Peer, Way, Work
from .peers import onnx_runtime_call
from .work import flip_sign_bit

_SCALE, _ZERO = 6 / 255, -128
# Without VNNI, PyTorch's sums saturate for larger ones.
_LARGEST_WEIGHT = 63


class QuantizedWork(Work):
    """`x` and `w` are codes. The bias has the scale of the sums, and takes no zero point out of them."""

    def __init__(self, layer: Layer, threads: int) -> None:
        super().__init__(layer, threads)
        random = np.random.default_rng(0)
        self.x = native.aligned_copy(random.integers(-128, 128, self.x.shape, np.int8))
        self.w = random.integers(-_LARGEST_WEIGHT, _LARGEST_WEIGHT + 1, self.w.shape, np.int8)
        self.bias = random.integers(-2000, 20_000, layer.filters, np.int32)
        # Of the weights, and so from the sums to the output.
        self.scales = random.uniform(0.002, 0.008, layer.filters).astype(np.float32)

    def padded(self) -> Array:
        return np.pad(self.x, [(0, 0), *[(self.layer.padding,) * 2] * 2, (0, 0)], constant_values=_ZERO)

    def agrees(self, way: Way) -> bool:
        """To within one code, everywhere. Each rounds in its own way."""
        layer = self.layer
        windows = np.lib.stride_tricks.sliding_window_view(
            self.padded().astype(np.int32) - _ZERO, self.w.shape[:2], (1, 2)
        )[:, :: layer.stride, :: layer.stride]
        sums = np.einsum("nyxcij,ijc->nyxc", windows, self.w[:, :, 0].astype(np.int32)) + self.bias
        wanted = np.clip(sums * self.scales.astype(np.float64), 0, 255) + _ZERO
        return bool(np.abs(way.result(way.run()) - wanted).max() <= 1)


def _signed(codes: Array) -> Array:
    return codes if codes.dtype == np.int8 else flip_sign_bit(codes)


def ours(work: Any) -> Iterator[Way]:
    """The clamp changes nothing here, but XNNPACK always has one, and so has a layer with any other range."""
    layer = work.layer
    yield Way(
        functools.partial(
            conv2d,
            work.x,
            pack_filter(work.w, groups=layer.groups),
            stride=layer.stride,
            padding=layer.padding,
            padding_value=_ZERO,
            bias=work.bias - _ZERO * work.w.sum(axis=(0, 1, 2), dtype=np.int32),
            scale=work.scales,
            zero_point=_ZERO,
            clamp=(_ZERO, _ZERO + 255),
            out=work.output(),
            threads=work.threads,
        )
    )


def _torch(work: Any) -> Iterator[Way]:
    """Each of its engines, on channels_last. They take unsigned codes."""
    import torch

    warnings.filterwarnings("ignore", "(?s).*(deprecat|quantiz)")
    torch.set_num_threads(work.threads)
    layer, scales, backends = work.layer, torch.from_numpy(work.scales), torch.backends.quantized
    x = torch._make_per_tensor_quantized_tensor(torch.from_numpy(flip_sign_bit(work.x)), _SCALE, 0)
    codes = torch.from_numpy(work.w).permute(3, 2, 0, 1).contiguous()
    w = torch._make_per_channel_quantized_tensor(
        codes, scales.double(), torch.zeros(len(codes), dtype=torch.long), 0
    )
    bias = torch.from_numpy(work.bias) * scales * _SCALE
    window = [layer.stride] * 2, [layer.padding] * 2, [1, 1], layer.groups
    usual = backends.engine
    for engine in sorted({"fbgemm", "onednn", "qnnpack"}.intersection(backends.supported_engines)):
        backends.engine = engine
        packed = torch.ops.quantized.conv2d_prepack(w, bias, *window)
        backends.engine = usual
        run = functools.partial(torch.ops.quantized.conv2d.new, x.permute(0, 3, 1, 2), packed, _SCALE, 0)
        yield Way(run, lambda y: _signed(y.int_repr().permute(0, 2, 3, 1).numpy()))


def _onnx_runtime(work: Any) -> Iterator[Way]:
    """The NHWC node that its optimiser makes, on signed and on unsigned codes."""
    layer = work.layer
    options: dict[str, Any] = {"kernel_shape": [layer.taps] * 2, "pads": [layer.padding] * 4}
    options |= {"strides": [layer.stride] * 2, "group": layer.groups, "channels_last": 1}

    def way(x: Array, zero_point: int) -> Way:
        scale, zero = np.array(_SCALE, np.float32), np.array(zero_point, x.dtype)
        y = work.output().view(x.dtype)
        constants = {
            "x_scale": scale,
            "x_zero": zero,
            "w": np.ascontiguousarray(work.w.transpose(3, 2, 0, 1)),
        }
        constants |= {"w_scale": work.scales, "w_zero": np.zeros(layer.filters, np.int8)}
        constants |= {"y_scale": scale, "y_zero": zero, "bias": work.bias}
        run = onnx_runtime_call(
            "QLinearConv", {"x": x}, constants, y, work.threads, domain="com.microsoft", **options
        )
        return Way(run, lambda _: _signed(y))

    yield from (way(work.x, _ZERO), way(native.aligned_copy(flip_sign_bit(work.x)), 0))


def _xnnpack(work: Any) -> Iterator[Way]:
    """With a stride, LiteRT would pad one side less than the other, so it is given a padded input."""
    from ai_edge_litert import schema_py_generated as schema

    from .litert import Tensor, call

    options, x = schema.DepthwiseConv2DOptionsT(), work.x
    options.strideH = options.strideW = work.layer.stride
    options.depthMultiplier, options.fusedActivationFunction = 1, schema.ActivationFunctionType.RELU6
    if work.layer.stride > 1:
        options.padding, x = schema.Padding.VALID, work.padded()
    given, result = (Tensor(each, [_SCALE], zero_point=_ZERO) for each in (x, work.output()))
    constants = [
        Tensor(work.w.transpose(2, 0, 1, 3), work.scales, 3),
        Tensor(work.bias, work.scales * _SCALE),
    ]
    yield Way(call("DEPTHWISE_CONV_2D", options, given, constants, result, work.threads))


PEERS: dict[str, Peer] = {"PyTorch": _torch, "ORT": _onnx_runtime, "XNNPACK": _xnnpack}
