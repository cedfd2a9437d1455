"""Layers and reference results for tests of convolutions, and the checks of their C entry points."""

from typing import NamedTuple

import numpy as np

from products import exact_type, operand
from tilewright.runtime.dtypes import dtype_of
from tools.harness import Call


class Layer(NamedTuple):
    x: tuple[int, int, int, int]
    w: tuple[int, int, int, int]
    stride: tuple[int, int] = (1, 1)
    padding: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))
    dilation: tuple[int, int] = (1, 1)

    @property
    def groups(self):
        return self.x[3] // self.w[2] if self.w[2] else 1

    @property
    def options(self):
        return {
            "stride": self.stride,
            "padding": self.padding,
            "dilation": self.dilation,
            "groups": self.groups,
        }

    def operands(self, x_dtype=np.float32, w_dtype=None, seed=1):
        return operand(self.x, x_dtype, seed), operand(self.w, w_dtype or x_dtype, seed + 1)

    def kinds(self, *, prepacked=False, steps=False):
        """What a differential test counts it as."""
        kind = "dense" if self.groups == 1 else "depthwise" if self.w[2] == 1 else "grouped"
        further = {"prepacked": prepacked, "with an epilogue list": steps}
        return [f"convolution: {kind}", *(f"convolution, {name}" for name, has in further.items() if has)]


SAME = ((1, 1), (1, 1))


def reference(x, w, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1, padding_value=0):
    """Exact sums, one tap at a time."""
    exact = exact_type(x)
    x, w = np.pad(x.astype(exact), [(0, 0), *padding, (0, 0)], constant_values=padding_value), w.astype(exact)
    rows, columns = ((x.shape[1 + i] - (w.shape[i] - 1) * dilation[i] - 1) // stride[i] + 1 for i in (0, 1))
    sums = np.zeros((groups, len(x) * rows * columns, w.shape[3] // groups), exact)
    for row, column in np.ndindex(w.shape[:2]):
        seen = x[:, row * dilation[0] :: stride[0], column * dilation[1] :: stride[1]][:, :rows, :columns]
        tap = w[row, column].reshape(w.shape[2], groups, sums.shape[2])
        sums += seen.reshape(sums.shape[1], groups, w.shape[2]).swapaxes(0, 1) @ tap.swapaxes(0, 1)
    return sums.swapaxes(0, 1).reshape(len(x), rows, columns, w.shape[3])


def random_layer(random, channels=(1, 2, 3, 8, 13, 16, 40), filters=(1, 2, 5, 16, 19, 37, 70)):
    taps, stride, dilation = (
        random.choice(each, 2).tolist() for each in ([1, 1, 2, 3, 3, 5], [1, 1, 1, 2, 3, 7], [1, 1, 1, 2, 5])
    )
    padding = random.choice([0, 0, 1, 1, 2, 6], (2, 2)).tolist()
    least = [max((taps[i] - 1) * dilation[i] + 1 - sum(padding[i]), 0) for i in (0, 1)]
    size = [each + int(random.choice([0, 1, 6, 13])) for each in least]
    groups, batch = int(random.choice([1, 1, 1, 2, 3])), int(random.choice([1, 1, 2]))
    inputs, outputs = int(random.choice(channels)), int(random.choice(filters))
    shapes = (batch, *size, groups * inputs), (*taps, inputs, groups * outputs)
    return Layer(*shapes, tuple(stride), tuple(map(tuple, padding)), tuple(dilation))


def depthwise(x, taps=(3, 3), stride=(1, 1), padding=SAME, dilation=(1, 1)):
    return Layer(x, (*taps, 1, x[3]), stride, padding, dilation)


def random_depthwise(random):
    layer = random_layer(random)
    taps = layer.w[0], layer.w[1] if random.random() < 0.8 else 9
    padding = (
        layer.padding[0],
        (layer.padding[1][0] + (taps[1] - layer.w[1]) * layer.dilation[1], layer.padding[1][1]),
    )
    x = (*layer.x[:3], int(random.choice([1, 3, 8, 15, 16, 17, 40, 70])))
    return depthwise(x, taps, layer.stride, padding, layer.dilation)


def any_layer(random):
    return random_depthwise(random) if random.integers(3) == 0 else random_layer(random)


# Each takes a way through the loops that random layers seldom do.
CORNER_CASES = [
    Layer((1, 7, 7, 64), (3, 3, 64, 70), padding=SAME),
    Layer((1, 7, 8, 520), (3, 3, 520, 3), padding=SAME),
    Layer((1, 2, 2, 5300), (1, 1, 5300, 5)),
    Layer((3, 5, 7, 8), (1, 1, 8, 33)),
    Layer((9, 1, 1, 8), (1, 1, 8, 4)),
    Layer((1, 20, 23, 3), (7, 7, 3, 16), (2, 2), ((3, 3), (3, 3))),
    Layer((1, 1, 700, 8), (1, 5, 8, 4), padding=((0, 0), (4, 0))),
    Layer((1, 90, 2, 40), (70, 1, 40, 2), padding=((9, 9), (0, 0))),
    Layer((1, 6, 5, 6), (3, 3, 1, 12), padding=SAME),
    Layer((1, 3, 3, 0), (3, 3, 0, 5), padding=SAME),
    Layer((0, 3, 3, 4), (3, 3, 4, 5)),
    Layer((1, 3, 3, 4), (3, 3, 4, 0)),
]


def layers(count):
    random = np.random.default_rng(count)
    return [*CORNER_CASES, *(random_layer(random) for _ in range(count))]


def shape_words(library, layer, **more):
    """A tw_conv2d_shape, by its members."""
    members = {"batch": layer.x[0], "channels": layer.x[3], "filters": layer.w[3], "groups": layer.groups}
    for i, name in enumerate("yx"):
        axis = {
            "inputs": layer.x[1 + i],
            "taps": layer.w[i],
            "stride": layer.stride[i],
            "dilation": layer.dilation[i],
        }
        axis |= dict(zip(("padding_before", "padding_after"), layer.padding[i], strict=True))
        members |= {f"{name}.{key}": value for key, value in axis.items()}
    members |= more
    assert members.keys() <= library.structs["tw_conv2d_shape"].keys()
    return [members.get(name, 0) for name in library.structs["tw_conv2d_shape"]]


SOURCE = """
    word scratch_size(void *shape) { return tw_conv2d_scratch_size(shape, FLAGS, tw_cpu_data); }
    word filter_size(void *shape) { return tw_conv2d_filter_size(shape, FLAGS, tw_cpu_data); }
    word pack(void *w, void *packed, void *shape) {
      return tw_conv2d_pack_filter(w, packed, shape, FLAGS, tw_cpu_data);
    }
    word convolve(void *x, void *w, void *y, void *shape, void *bias, void *scratch, word size, word count) {
      const tw_epilogue epilogue = {.bias = bias};
      word refused = 0;
      for (word id = 0; id < count; ++id) {
        refused |= tw_conv2d(x, w, y, shape, FLAGS, &epilogue, scratch, size, id, count, tw_cpu_data);
      }
      return refused;
    }"""


def source(types, out=None):
    output = f" | TW_OUTPUT(TW_{out.upper()})" if out else ""
    return f"#define FLAGS (TW_{types.upper()} | TW_BIAS{output})\n{SOURCE}"


def _read_only(array):
    array = np.ascontiguousarray(array)
    array.flags.writeable = False
    return array


def _stored(sums, dtype):
    if dtype.kind in "iu":
        return sums.astype(np.int64).astype(dtype)
    return sums.astype(np.float64 if dtype.itemsize == 8 else np.float32).astype(dtype)


def check_entry_points(caller, run, types, layers, out=None):
    """`run` makes calls in the program of `source(types, out)`. Each array has just the size that it must."""
    library, word = caller.library, np.dtype(f"i{caller.target.pointer_bits // 8}")
    product, random = library.products[types], np.random.default_rng(0)
    out_dtype, cases = dtype_of(library.elements[out] if out else product.out), []
    for number, layer in enumerate(layers):
        x, w = layer.operands(dtype_of(product.lhs), dtype_of(product.rhs))
        more = {"most_scratch": (0, 0, 3000, 40_000, 1)[number % 5], "filter_is_packed": number % 2}
        more["padding_value"] = int(random.choice([0, 101])) * (product.sum.kind != "float")
        bias = operand(layer.w[3], np.int8, 3).astype(dtype_of(product.sum))
        wanted = _stored(
            reference(x, w, **layer.options, padding_value=more["padding_value"]) + bias, out_dtype
        )
        if number % 3 == 2 and x.size:
            x = x.transpose(0, 3, 1, 2)
            more |= {"x.input_stride": 1, "y.input_stride": x.shape[3], "input_stride_channel": x[0, 0].size}
            more["input_stride_batch"] = x[0].size
        shape = np.array(shape_words(library, layer, **more), word)
        cases.append((*map(_read_only, (x, w, shape, bias)), wanted))

    sizes = run([Call(name, [case[2]]) for name in ("scratch_size", "filter_size") for case in cases])
    needs, packed = sizes[: len(cases)], [np.full(size, 0xFF, np.uint8) for size in sizes[len(cases) :]]
    assert not any(
        run([Call("pack", [case[1], to, case[2]]) for case, to in zip(cases, packed, strict=True)])
    )
    calls = []
    for number, (x, w, shape, bias, wanted) in enumerate(cases):
        result = np.full(wanted.nbytes, 0xFF, np.uint8).view(out_dtype).reshape(wanted.shape)
        given = _read_only(packed[number]) if number % 2 else w
        arguments = [
            x,
            given,
            result,
            shape,
            bias,
            np.full(needs[number], 0xFF, np.uint8),
            needs[number],
            1 + number % 7 // 3,
        ]
        calls.append(
            Call("convolve", arguments, ("end", "start")[number // 2 % 2], f"{number}: {layers[number]}")
        )
    assert not any(run(calls))
    for call, case in zip(calls, cases, strict=True):
        np.testing.assert_array_equal(call.arguments[2], case[-1], call.label, strict=True)
