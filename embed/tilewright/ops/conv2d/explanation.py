"""`tilewright explain conv2d`: the plan for a layer whose tensors are dense."""

import argparse
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

from tilewright.compiler import folding, ir
from tilewright.library import Element, library_for
from tilewright.machine.cores import Core, core_of
from tilewright.machine.target import Target
from tilewright.ops.dense.products import too_large
from tilewright.ops.plan_lines import core_line, work_lines
from tilewright.support.errors import InputError
from tilewright.support.names import look_up

from .dense_family import DenseFamily
from .depthwise_family import DepthwiseFamily
from .family import Family, Members
from .window import Window, group_count, is_depthwise

# From the outermost axis of NHWC in, the place of each in memory.
_LAYOUTS = {"nhwc": (0, 1, 2, 3), "nchw": (0, 3, 1, 2)}


def _numbers(example: str, *counts: int) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        parts = re.split("[x×,]", text.strip().lower())
        if len(parts) not in counts or not all(re.fullmatch("[0-9]{1,9}", part) for part in parts):
            raise argparse.ArgumentTypeError(f"{text[:40]!r} is not like {example}")
        return tuple(map(int, parts)) if len(parts) > 1 else int(parts[0])

    return read


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, default = parser.add_argument, " (default: %(default)s)"
    add("x", type=_numbers("1x56x56x64", 4), metavar="NxHxWxC", help="the input")
    add(
        "w",
        type=_numbers("3x3x64x128", 4),
        metavar="FHxFWxCxK",
        help="the filter, with the channels of one group",
    )
    for name, value in {"stride": 1, "padding": 0, "dilation": 1}.items():
        add(f"--{name}", type=_numbers("2 or 2x1", 1, 2), default=value, metavar="N", help="or NxN" + default)
    add("--groups", type=_numbers("4", 1), default=1, metavar="N", help=default)
    add("--padding-value", type=int, default=0, metavar="N", help="for an input of integers" + default)
    add("--types", default="f32f32f32", metavar="T", help="of the input, the filter and the result" + default)
    add("--layout", choices=_LAYOUTS, default="nhwc", help="of the input in memory" + default)
    add("--packed", action="store_true", help="the filter comes from pack_filter")


def _strides(
    shape: tuple[int, ...], element: Element, order: tuple[int, ...] = _LAYOUTS["nhwc"]
) -> list[int]:
    inner = {axis: math.prod(shape[each] for each in order[place + 1 :]) for place, axis in enumerate(order)}
    return [inner[axis] * element.size for axis in range(len(shape))]


def _layer(arguments: argparse.Namespace, window: Window, shapes: Any, elements: Any) -> dict[str, int]:
    """The members of a tw_conv_layer."""
    x, w, out = shapes
    x_strides = _strides(x, elements[0], _LAYOUTS[arguments.layout])
    w_strides, out_strides = map(_strides, shapes[1:], elements[1:])
    layer = {"batch": x[0], "groups": arguments.groups, "channels": w[2], "filters": w[3] // arguments.groups}
    layer |= {"input_stride_batch": x_strides[0], "input_stride_channel": x_strides[3]}
    layer |= {"filter_stride_channel": w_strides[2], "filter_stride_filter": w_strides[3]}
    layer |= {"out_stride_batch": out_strides[0], "padding_value": arguments.padding_value}
    # A depthwise filter stays as it is.
    layer["filter_is_packed"] = int(arguments.packed and not is_depthwise(w, arguments.groups))
    for i, name in enumerate("yx"):
        axis = {"inputs": x[1 + i], "outputs": out[1 + i], "taps": w[i], "padding": window.padding[i][0]}
        axis |= {"stride": window.stride[i], "dilation": window.dilation[i]}
        axis |= {
            "input_stride": x_strides[1 + i],
            "filter_stride": w_strides[i],
            "out_stride": out_strides[1 + i],
        }
        layer |= {f"{name}.{key}": value for key, value in axis.items()}
    return layer


def _padding_values(element: Element) -> range:
    if element.kind == "float":
        return range(1)
    return (
        range(element.largest + 1)
        if element.numpy.startswith("u")
        else range(-element.largest, element.largest)
    )


def _request(layer: dict[str, int], threads: int, target: Target) -> Members:
    """As `tw.conv2d` makes it."""
    module = ir.Module(target)
    simple = folding.evaluate(
        module, "tw_simplified_layer", "tw_conv_layer", [module.constant("tw_conv_layer", layer)]
    )
    limits = {
        "threads": threads,
        "is_interruptible": 1,
        "most_scratch": module.library.constants["TW_MOST_SCRATCH"],
    }
    return {f"layer.{name}": value for name, value in simple.items()} | limits


def lines(arguments: argparse.Namespace, target: Target, core: Core | None) -> Iterator[str]:
    library, core = library_for(target), core or core_of(target)
    named = library.products[look_up("types", arguments.types, library.products)]
    product, out = library.products[named.lhs.name + named.rhs.name + named.sum.name], named.out
    window = Window.of(arguments.stride, arguments.padding, arguments.dilation, library)
    shapes = (
        arguments.x,
        arguments.w,
        window.result_shape(arguments.x, arguments.w, group_count(arguments.groups)),
    )
    elements = product.lhs, product.rhs, out
    for name, shape, element in zip(("x", "w", "the result"), shapes, elements, strict=True):
        if complaint := too_large(name, shape, element, target):
            raise InputError(complaint)
    if arguments.padding_value not in _padding_values(product.lhs):
        raise InputError(f"an input of {product.lhs.name} cannot be padded with {arguments.padding_value}")
    yield f"result: {'x'.join(map(str, shapes[2]))}"
    if not math.prod(shapes[2]):
        return
    request = _request(_layer(arguments, window, shapes, elements), arguments.threads, target)
    own = (
        DepthwiseFamily.of(product, target, out, core)
        if is_depthwise(arguments.w, arguments.groups)
        else None
    )
    families: Iterator[Family] = filter(None, (own, DenseFamily.of(product, target, out, core)))
    plans = ((each, each.plan(request)) for each in families)
    chosen, plan = next((each, plan) for each, plan in plans if plan["items"])
    yield core_line(core)
    yield from chosen.describe(plan, request)
    yield f"bands: {plan['blocks.rows']}x{plan['blocks.columns']} pixels"
    yield from work_lines(plan["items"], plan["threads"], plan["scratch"])
