"""Random chains of views, products, convolutions and reductions, against NumPy."""

import numpy as np
import pytest

import convolutions
from networks import Object, Writer
from products import assert_same, pick
from tilewright.aot import mlir
from tilewright.aot.execute import Program
from tilewright.aot.graph import arrays, indices
from tilewright.aot.graph.tensors import Tensor
from tilewright.aot.network.lowering import Lowering
from tilewright.machine.target import Target


def a_view(writer, x):
    random, shape = writer.random, x.array.shape
    axis, kind = int(random.integers(len(shape))), random.integers(5)
    if kind == 0:
        return writer.transpose(x, random.permutation(len(shape)).tolist())
    if kind == 1 and axis + 1 < len(shape):
        return writer.collapse(x, axis)
    if kind == 2 and len(shape) < 5:
        return writer.expand(x, axis, int(random.choice([n for n in range(1, 13) if shape[axis] % n == 0])))
    if kind == 3 and shape[axis]:
        start, step = int(random.integers(min(shape[axis], 2))), int(random.integers(1, 3))
        return writer.slice(x, axis, start, -((start - shape[axis]) // step), step)
    return writer.pad(
        x,
        [tuple(random.integers(0, 3, 2).tolist()) if each == axis else (0, 0) for each in range(len(shape))],
        1,
    )


def an_operand(writer, shape, element):
    random = writer.random
    if random.integers(2) or len(writer.arguments) > 3:
        return writer.constant(shape, element)
    return writer.argument(
        shape,
        element,
        dynamic=[axis for axis in range(len(shape)) if random.integers(6) == 0][
            : 8 - sum(x.sizes.count("?") for x in writer.arguments)
        ],
    )


def a_product(writer, x):
    random, letters = writer.random, "abcde"[: x.array.ndim]
    summed = "".join(random.permutation([*letters])[: random.integers(1, 3)])
    shared = "".join(each for each in letters if each not in summed and random.integers(5) == 0)
    other = "".join(random.permutation([*summed, *shared, "n"]))
    sizes = dict(zip(letters, x.array.shape, strict=True)) | {"n": int(random.choice([1, 3, 8, 35]))}
    out = [each for each in letters + "n" if each not in summed]
    out = "".join(out if random.integers(3) else random.permutation(out))
    w = an_operand(writer, [sizes[each] for each in other], x.element)
    if random.integers(4):
        return writer.contract(f"{letters},{other}->{out}", x, w)
    return writer.contract(f"{other},{letters}->{out}", w, x)


def a_convolution(writer, x):
    random = writer.random
    while x.array.ndim != 4:
        x = writer.collapse(x, 0) if x.array.ndim > 4 else writer.expand(x, 0, max(x.array.shape[0], 1))
    if random.integers(2):
        x = writer.pad(
            x,
            [(0, 0), *map(tuple, random.integers(0, 3, (2, 2)).tolist()), (0, 0)],
            int(random.integers(4) == 0),
        )
    stride, dilation = random.integers(1, 3, 2).tolist()
    if 0 in x.array.shape[1:3]:
        return x
    taps = [int(random.integers(1, min((size - 1) // dilation + 1, 3) + 1)) for size in x.array.shape[1:3]]
    w = an_operand(
        writer, [*taps, x.array.shape[3], *[int(random.choice([1, 5, 18]))][: random.integers(2)]], x.element
    )
    return writer.conv(x, w, stride=stride, dilation=dilation)


def random_network(seed):
    writer = Writer(seed)
    random, element = writer.random, "i32" if seed % 5 == 0 else "f32"
    shape = random.choice([0, 1, 2, 3, 4, 6, 9, 12], random.integers(2, 5), p=[0.02, *[0.14] * 7]).tolist()
    x = writer.argument(
        shape, element, dynamic=[axis for axis in range(len(shape)) if random.integers(3) == 0]
    )
    earlier, layers = [x], 0
    for _ in range(random.integers(2, 9)):
        kind, axis = random.integers(10), int(random.integers(x.array.ndim))
        if kind < 3:
            x = a_view(writer, x)
        elif kind < 6 and layers < 2 and x.array.size < 4000:
            x, layers = (a_convolution if kind == 5 else a_product)(writer, x), layers + 1
        elif kind == 6 and x.array.ndim > 1:
            x = writer.sum(x, axis)
        elif kind == 7:
            alike = [each for each in earlier if each.array.shape == x.array.shape]
            other = (
                alike[0]
                if random.integers(2)
                else writer.broadcast(an_operand(writer, [x.array.shape[axis]], element), x, [axis])
            )
            x = writer.add(x, other) if random.integers(3) else writer.concat(x, other, axis)
        else:
            x = writer.clamp(writer.bias(x, axis), -9, 9)
        earlier.append(x)
    results = [x, *[earlier[random.integers(len(earlier))]][: int(random.integers(4) == 0)]]
    # A bare product would get another interface.
    is_network = isinstance(mlir.parse(writer.text(*results))[0], mlir.Network)
    return writer, results if is_network else [writer.clamp(*results)]


def random_layer(seed):
    """One convolution, with its padding, and perhaps a bias and a clamp."""
    writer = Writer(seed)
    random, layer = writer.random, convolutions.any_layer(writer.random)
    element, total = pick(random, [*[("f32", "f32")] * 2, ("f16", "f32"), ("f64", "f64"), ("i8", "i32")])
    x = writer.argument(layer.x, element, dynamic=[axis for axis in range(3) if random.integers(3) == 0])
    x = writer.pad(x, [(0, 0), *layer.padding, (0, 0)], pick(random, [0, 3]) * (element == "i8"))
    is_constant, has_steps = random.random(2) < 0.6
    shape = (*layer.w[:2], layer.groups) if layer.w[2:] == (1, layer.groups) else layer.w
    w = (writer.constant if is_constant else writer.argument)(shape, element)
    y = writer.conv(x, w, total, stride=layer.stride, dilation=layer.dilation)
    y = writer.clamp(writer.bias(y), -40, 40) if has_steps else y
    return writer, y, layer.kinds(prepacked=is_constant, steps=has_steps)


def check_compiled(seed, writer, results):
    Object(writer.text(*results)).check(writer, *results, count=1 if seed % 3 else 3)


def check_run(seed, writer, results):
    found = Program(mlir.parse(writer.text(*results))[0], Target.host())(writer.inputs)
    for actual, result in zip(found if len(results) > 1 else [found], results, strict=True):
        assert_same(actual, result.array)


CHECKS = {"compile": check_compiled, "run": check_run}


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(x, marks=pytest.mark.slow) for x in (89, 459))])
def test_a_random_network(seed):
    check_compiled(seed, *random_network(seed))


@pytest.mark.slow
@pytest.mark.parametrize("front_end", CHECKS)
def test_differential_networks(fuzz, front_end):
    def check(seed):
        # Each front end has seeds of its own, after those of the default run.
        seed = 2 * seed + 2 + (front_end == "run")
        CHECKS[front_end](seed, *random_network(seed))
        yield ["networks of views and layers"]

    fuzz(front_end, check, seeded=9)


@pytest.mark.slow
@pytest.mark.parametrize("front_end", CHECKS)
def test_differential_convolutions(fuzz, front_end):
    def check(seed):
        writer, result, kinds = random_layer(2 * seed + (front_end == "run"))
        CHECKS[front_end](seed, writer, [result])
        yield kinds

    fuzz(front_end, check)


@pytest.mark.parametrize("seed", range(20))
def test_views_of_constants_leave_no_stage(seed):
    writer = Writer(seed)
    shape = writer.random.choice([1, 2, 3, 4, 6], 3).tolist()
    x = writer.constant(shape, array=np.arange(np.prod(shape), dtype=np.float32).reshape(shape))
    for _ in range(7):
        x = a_view(writer, x)
    (network,) = mlir.parse(writer.text(x))
    lowering = Lowering(network, Target.host())
    for node in network.nodes:
        element = lowering.computed(node.loops, [lowering.seen(node.starts[0])])
        lowering.views[node.out] = Tensor(node.out.shape, element)
    element = lowering.seen(network.results[0].element)
    assert not lowering.stages
    np.testing.assert_array_equal(
        arrays.evaluate(element, indices.loops_over(x.array.shape)), x.array, strict=True
    )
