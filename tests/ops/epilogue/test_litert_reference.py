"""Int8 layers with a scale for each channel equal LiteRT's reference kernels, bit for bit."""

import numpy as np
import pytest

import tilewright as tw
from products import assert_same

pytestmark = pytest.mark.slow
litert = pytest.importorskip("litert_reference")
schema = litert.schema

X_ZERO, Y_ZERO, CHANNELS = -7, 11, 37
# With the last two, many results are ties, and a third has no exact multiplier.
every_kind_of_scale = pytest.mark.parametrize("kind", ["random", "powers of two", "thirds"])


class Layer:
    """`axis` is that of the weights' output channels."""

    def __init__(self, kind, x_shape, w_shape, axis):
        random = np.random.default_rng(0)
        self.x, self.axis = random.integers(-128, 128, x_shape, np.int8), axis
        self.w = random.integers(-9, 10, w_shape, np.int8)
        self.bias = random.integers(-999, 999, CHANNELS, np.int32)
        self.x_scale, self.y_scale = np.float32(
            {"random": (0.4, 0.7), "thirds": (0.5, 3)}.get(kind, (0.5, 1))
        )
        exponents = random.uniform(2, 7, CHANNELS)
        self.w_scales = np.float32(2 ** -(exponents if kind == "random" else exponents.round()))

    def reference(self, operator, options):
        x = litert.Tensor(self.x, [self.x_scale], zero_point=X_ZERO)
        y = litert.Tensor(self.x, [self.y_scale], zero_point=Y_ZERO)
        w = litert.Tensor(self.w, self.w_scales, self.axis)
        bias = litert.Tensor(self.bias, self.x_scale * self.w_scales)
        result = litert.reference(operator, options, x, [w, bias], y)
        assert len(np.unique(result)) > 200
        return result

    def options(self, step):
        fractions, shifts = np.frexp(float(self.x_scale) * self.w_scales.astype(float) / float(self.y_scale))
        scaled = fractions * 2**31
        multipliers = np.ceil(scaled) if step == "requantize_once" else np.floor(scaled + 0.5)
        sums = np.moveaxis(self.w, self.axis, 0).reshape(CHANNELS, -1).sum(axis=1, dtype=np.int32)
        steps = [(step, multipliers.astype(np.int32), shifts), ("add", Y_ZERO)]
        return {"bias": self.bias - X_ZERO * sums, "epilogue": steps, "out_dtype": np.int8}


@every_kind_of_scale
def test_fully_connected(kind):
    layer = Layer(kind, (500, 70), (CHANNELS, 70), axis=0)
    wanted = layer.reference("FULLY_CONNECTED", schema.FullyConnectedOptionsT())
    assert_same(tw.matmul(layer.x, layer.w.T, **layer.options("requantize_once")), wanted)
    if kind != "thirds":
        assert not np.array_equal(tw.matmul(layer.x, layer.w.T, **layer.options("requantize")), wanted)


@every_kind_of_scale
def test_a_pointwise_convolution_as_a_product(kind):
    layer = Layer(kind, (1, 25, 20, 70), (CHANNELS, 1, 1, 70), axis=0)
    wanted = layer.reference("CONV_2D", schema.Conv2DOptionsT(strideW=1, strideH=1))
    assert_same(tw.matmul(layer.x, layer.w[:, 0, 0].T, **layer.options("requantize")), wanted)


@every_kind_of_scale
@pytest.mark.parametrize("depthwise", [False, True], ids=["dense", "depthwise"])
def test_convolution(kind, depthwise):
    shape = (1, 41, 39, CHANNELS)
    options = {"padding": schema.Padding.SAME, "strideW": 2, "strideH": 1}
    if depthwise:
        layer = Layer(kind, shape, (1, 3, 3, CHANNELS), axis=3)
        wanted = layer.reference(
            "DEPTHWISE_CONV_2D", schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **options)
        )
        w, groups = layer.w.transpose(1, 2, 0, 3), CHANNELS
    else:
        layer = Layer(kind, shape, (CHANNELS, 3, 3, CHANNELS), axis=0)
        wanted = layer.reference("CONV_2D", schema.Conv2DOptionsT(**options))
        w, groups = layer.w.transpose(1, 2, 3, 0), 1
    w = np.ascontiguousarray(w)
    window = {"stride": (1, 2), "padding": 1, "padding_value": X_ZERO, "groups": groups}
    assert_same(tw.conv2d(layer.x, w, **window, **layer.options("requantize")), wanted)
