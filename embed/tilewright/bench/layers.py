"""A quantised linear layer, as people deploy one: prepacked weights, a bias, column scales and 8-bit results.

Signed activations and unsigned ones with a zero point of 128 make the same layer, so each contender is given
whichever it takes, or both.
"""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tilewright.ops.dense.packed_rhs import pack_rhs
from tilewright.ops.matmul_call import matmul
from tilewright.runtime.native import Array

from .peers import onnx_runtime_call
from .work import Sample, Way, Work, empty, flip_sign_bit

_ZERO_POINTS = {"int8": 0, "uint8": 128}


class Layer:
    def __init__(self, work: Work) -> None:
        case, a, self.weights, _, self.threads = work
        # Symmetric quantisation never gives -128, and kernels may rely on that.
        np.maximum(self.weights, -127, out=self.weights)
        self.inputs = a, flip_sign_bit(a)
        # About the standard deviation of a sum. The scales spread the results over their range.
        random, spread = np.random.default_rng(0), 5500 * case.k**0.5
        self.bias = random.normal(0, spread / 2, case.n).astype(np.int32)
        self.scales = (random.uniform(20, 40, case.n) / spread).astype(np.float32)
        self._shape, self._sample = (case.m, case.n), Sample(work)

    def output(self, x: Array) -> Array:
        return empty(self._shape, x.dtype)

    def agrees(self, way: Way) -> bool:
        """Libraries round in their own ways, so a result may be off by one."""
        result: Any = way()
        result = np.asarray(result.int_repr() if getattr(result, "is_quantized", False) else result)
        columns = self._sample.columns
        exact = np.rint((self._sample.sums + self.bias[columns]) * self.scales[columns]).clip(-128, 127)
        return bool(np.all(np.abs(exact + _ZERO_POINTS[result.dtype.name] - self._sample.of(result)) <= 1))


def ours(layer: Layer) -> Iterator[Way]:
    for x in layer.inputs:
        zero = _ZERO_POINTS[x.dtype.name]
        bias = layer.bias - zero * layer.weights.sum(axis=0, dtype=np.int32)
        epilogue: dict[str, Any] = {"bias": bias, "scale": layer.scales, "zero_point": zero}
        packed = pack_rhs(layer.weights, lhs_dtype=x.dtype)
        yield functools.partial(matmul, x, packed, out=layer.output(x), threads=layer.threads, **epilogue)


def _torch(layer: Layer) -> Iterator[Way]:
    import torch

    torch.set_num_threads(layer.threads)
    warnings.filterwarnings("ignore", ".*quantized tensor creation functions")
    x, scales = torch.from_numpy(layer.inputs[1]), torch.from_numpy(layer.scales)
    codes, zeros = torch.from_numpy(layer.weights.T.copy()), torch.zeros(len(scales), dtype=torch.int64)
    bias = torch.from_numpy(layer.bias) * scales
    weights = torch._make_per_channel_quantized_tensor(codes, scales.double(), zeros, 0)
    quantized, usual = torch._make_per_tensor_quantized_tensor(x, 1.0, 128), torch.backends.quantized.engine
    # The engine "x86" is one or the other of the first two.
    for engine in sorted({"fbgemm", "onednn", "qnnpack"} & set(torch.backends.quantized.supported_engines)):
        torch.backends.quantized.engine = engine
        packed = torch.ops.quantized.linear_prepack(weights, bias)
        torch.backends.quantized.engine = usual
        yield functools.partial(torch.ops.quantized.linear.default, quantized, packed, 1.0, 128)
    # What torch.compile makes of a quantised model.
    packed = torch.ops.onednn.qlinear_prepack(codes, x.shape)
    operands = x, 1.0, 128, packed, scales, zeros, bias, 1.0, 128, None
    yield functools.partial(torch.ops.onednn.qlinear_pointwise.default, *operands, "none", [], "")


def _onnx_runtime(layer: Layer) -> Iterator[Way]:
    (signed, unsigned), one = layer.inputs, np.array(1, np.float32)
    for x, b in (
        (signed, layer.weights),
        (unsigned, layer.weights),
        (unsigned, flip_sign_bit(layer.weights)),
    ):
        zero, y = np.array(_ZERO_POINTS[x.dtype.name], x.dtype), layer.output(x)
        b_zeros = np.full(len(layer.scales), _ZERO_POINTS[b.dtype.name], b.dtype)
        constants = {"x_scale": one, "x_zero": zero, "b": b, "b_scale": layer.scales, "b_zero": b_zeros}
        constants |= {"bias": layer.bias, "y_scale": one, "y_zero": zero}
        run = onnx_runtime_call("QGemm", {"x": x}, constants, y, layer.threads, domain="com.microsoft")
        yield functools.partial(lambda run, y: run() or y, run, y)


def _xnnpack(layer: Layer) -> Iterator[Way]:
    from .litert import Tensor, fully_connected

    x = layer.inputs[0]
    constants = Tensor(layer.weights.T, layer.scales), Tensor(layer.bias, layer.scales)
    yield fully_connected(Tensor(x, [1]), constants, Tensor(layer.output(x), [1]), layer.threads)


PEERS: dict[str, Callable[[Layer], Iterator[Way]]] = {
    "PyTorch": _torch,
    "ORT": _onnx_runtime,
    "XNNPACK": _xnnpack,
}
