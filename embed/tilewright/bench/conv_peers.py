"""A float32 convolution with a bias and a ReLU, and every way in which each peer can run it.

Each peer gets its input in the layout that it likes, and may leave its result in that layout.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tilewright.machine.target import Target
from tilewright.runtime import native
from tilewright.runtime.native import Array

from .peers import importable, onnx_runtime_call

_CHECKED_PIXELS = 6


class Layer(NamedTuple):
    """On a square image, with a square filter, and padded to keep the size at stride 1."""

    size: int
    channels: int
    filters: int
    taps: int
    stride: int = 1
    groups: int = 1
    # Where the ReLU ends: 6, or nowhere.
    ceiling: float | None = None

    @property
    def padding(self) -> int:
        return self.taps // 2

    @property
    def outputs(self) -> int:
        return (self.size - 1) // self.stride + 1

    @property
    def operations(self) -> int:
        """With those on padding, which a contender may leave out."""
        return 2 * self.outputs**2 * self.taps**2 * self.channels // self.groups * self.filters

    def __str__(self) -> str:
        stride = f"/{self.stride}" if self.stride > 1 else ""
        return f"{self.size}x{self.size}x{self.channels} {self.taps}x{self.taps}{stride} to {self.filters}"


class Way(NamedTuple):
    run: Callable[[], Any]
    # From what `run` returned to an NHWC array. It is not timed.
    result: Callable[[Any], Array] = np.asarray


class Work:
    """The operands, laid out as `tw.conv2d` takes them."""

    def __init__(self, layer: Layer, threads: int) -> None:
        self.layer, self.threads, random = layer, threads, np.random.default_rng(0)
        shape = layer.taps, layer.taps, layer.channels // layer.groups, layer.filters
        self.x = native.aligned_copy(
            random.standard_normal((1, layer.size, layer.size, layer.channels), np.float32)
        )
        self.w = random.standard_normal(shape, np.float32) * np.float32(2 / np.prod(shape[:3]) ** 0.5)
        self.bias = random.standard_normal(layer.filters, np.float32)

    def output(self) -> Array:
        return native.aligned_empty(
            (1, self.layer.outputs, self.layer.outputs, self.layer.filters), self.x.dtype
        )

    def agrees(self, way: Way) -> bool:
        """With float64, on a grid of pixels that includes the corners."""
        layer, found = self.layer, way.result(way.run())
        padded = np.pad(self.x[0].astype(np.float64), [(layer.padding, layer.padding)] * 2 + [(0, 0)])
        picked = np.linspace(0, layer.outputs - 1, _CHECKED_PIXELS).astype(int)
        taps = picked[:, None] * layer.stride + np.arange(layer.taps)
        windows = padded[taps][:, :, taps].reshape(*taps.shape, *taps.shape, layer.groups, -1)
        w = self.w.reshape(*self.w.shape[:3], layer.groups, -1)
        sums = np.einsum("yixjgc,ijcgk->yxgk", windows, w, optimize=True).reshape(
            len(picked), len(picked), -1
        )
        wanted = np.clip(sums + self.bias, 0, layer.ceiling)
        return bool(np.allclose(found[0, picked][:, picked], wanted, rtol=0, atol=1e-4))


Peer = Callable[[Work], Iterator[Way]]


def _torch(work: Work) -> Iterator[Way]:
    """What Inductor calls in a frozen model, on channels_last and on oneDNN's own blocked tensors."""
    import torch

    torch.set_num_threads(work.threads)
    layer, onednn = work.layer, torch.ops.mkldnn
    x, bias = torch.from_numpy(work.x).permute(0, 3, 1, 2), torch.from_numpy(work.bias)
    w = torch.from_numpy(work.w).permute(3, 2, 0, 1).contiguous()
    window = [layer.padding] * 2, [layer.stride] * 2, [1, 1], layer.groups
    relu = ("hardtanh", [0.0, layer.ceiling], "") if layer.ceiling else ("relu", [], "")
    convolve = onednn._convolution_pointwise.default
    packed = onednn._reorder_convolution_weight(w, *window, list(x.shape))
    yield Way(
        functools.partial(convolve, x, packed, bias, *window, *relu), lambda y: y.permute(0, 2, 3, 1).numpy()
    )

    # Only an earlier layer can give a blocked tensor.
    identity = torch.eye(layer.channels).reshape(layer.channels, layer.channels, 1, 1)
    blocked = x.contiguous().to_mkldnn()
    if layer.channels >= 8:
        blocked = torch.nn.functional.conv2d(blocked, identity.to_mkldnn())
    packed = torch._C._nn.mkldnn_reorder_conv2d_weight(w.to_mkldnn(), *window)
    # For these, PyTorch has a ReLU only as a pass of its own, and none with a ceiling.
    if not layer.ceiling:
        yield Way(
            lambda: torch.mkldnn_convolution(blocked, packed, bias, *window).relu_(),
            lambda y: y.to_dense().permute(0, 2, 3, 1).numpy(),
        )


def _onnx_runtime(work: Work) -> Iterator[Way]:
    """NCHW, and the NCHWc node that its optimiser makes, without the reorders at the ends of a model."""
    layer, target = work.layer, Target.host()
    x, w = work.x.transpose(0, 3, 1, 2), work.w.transpose(3, 2, 0, 1)
    options: dict[str, Any] = {"kernel_shape": [layer.taps] * 2, "pads": [layer.padding] * 4}
    options |= {"strides": [layer.stride] * 2, "group": layer.groups, "activation": "Relu"}
    if layer.ceiling:
        options |= {"activation": "Clip", "activation_params": [0.0, layer.ceiling]}

    def way(kind: str, domain: str, given: Array, weights: Array, block: int) -> Way:
        inputs = {"x": native.aligned_copy(given).reshape(x.shape)}
        constants = {"w": np.ascontiguousarray(weights).reshape(w.shape), "bias": work.bias}
        y = work.output().reshape(1, layer.filters, layer.outputs, layer.outputs)
        run = onnx_runtime_call(kind, inputs, constants, y, work.threads, domain=domain, **options)
        blocks = y.reshape(1, -1, layer.outputs, layer.outputs, block)
        return Way(run, lambda _: blocks.transpose(0, 2, 3, 1, 4).reshape(work.output().shape))

    yield way("FusedConv", "com.microsoft", x, w, 1)
    block = 16 if "avx512f" in target.features else 8
    if target.arch != "x86_64" or layer.filters % block:
        return
    # A first layer reads NCHW, and its filter, like a depthwise one, is blocked only by outputs.
    inner = block if w.shape[1] >= block else 1
    if layer.channels >= block:
        x = work.x.reshape(1, layer.size, layer.size, -1, block).transpose(0, 3, 1, 2, 4).reshape(x.shape)
    blocked = w.reshape(-1, block, w.shape[1] // inner, inner, *w.shape[2:]).transpose(0, 2, 4, 5, 3, 1)
    yield way("Conv", "com.microsoft.nchwc", x, blocked, block)


def _xnnpack(work: Work) -> Iterator[Way]:
    """With a stride, LiteRT would pad one side less than the other, so it is given a padded input."""
    from ai_edge_litert import schema_py_generated as schema

    from .litert import Tensor, call

    layer = work.layer
    is_depthwise = layer.groups > 1
    options = (schema.DepthwiseConv2DOptionsT if is_depthwise else schema.Conv2DOptionsT)()
    options.strideH = options.strideW = layer.stride
    options.depthMultiplier = 1
    options.fusedActivationFunction = getattr(
        schema.ActivationFunctionType, "RELU6" if layer.ceiling else "RELU"
    )
    x = work.x
    if layer.stride > 1 and layer.padding:
        options.padding = schema.Padding.VALID
        x = np.pad(x, [(0, 0), *[(layer.padding, layer.padding)] * 2, (0, 0)])
    w = work.w.transpose(2, 0, 1, 3) if is_depthwise else work.w.transpose(3, 0, 1, 2)
    operator = "DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D"
    yield Way(
        call(
            operator, options, Tensor(x), [Tensor(w), Tensor(work.bias)], Tensor(work.output()), work.threads
        )
    )


def installed() -> dict[str, Peer]:
    peers: dict[str, tuple[Peer, list[str]]] = {
        "PyTorch": (_torch, ["torch"]),
        "ORT": (_onnx_runtime, ["onnx", "onnxruntime"]),
        "XNNPACK": (_xnnpack, ["ai_edge_litert"]),
    }
    return {name: peer for name, (peer, modules) in peers.items() if importable(*modules)}
