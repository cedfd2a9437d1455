"""Finds the contractions that are convolutions, by how they index their input."""

from typing import NamedTuple

from tilewright.aot.graph import indices
from tilewright.aot.graph.scalars import substituted
from tilewright.aot.graph.tensors import Padding, Tensor, is_plain_load
from tilewright.aot.graph.terms import Expr, Term, bits_of, constant, free, is_float, number_of, parts
from tilewright.library import library_for

from .contractions import Contraction, Factor
from .loop_groups import as_one, count, flat, used
from .stages import Axis, Convolution, sums_of, type_of_element


class _Window(NamedTuple):
    """An axis of the input whose index is output × stride + tap × dilation - padding."""

    place: int
    axis: Axis
    output: Term = 0
    tap: Term = 0
    # Inputs before the first one that is read.
    skipped: int = 0


def _window(
    contraction: Contraction, weights: Term, index: Term, place: int, padding: Padding
) -> _Window | None:
    node, before = contraction.node, padding.before[place]
    outputs, taps = used(node.loops, index) or [0], used(node.inner_loops, index) or [0]
    if len(outputs) > 1 or len(taps) > 1 or outputs[0] in free(weights):
        return None
    linear = indices.strides_of(indices.subtract(index, before), [*outputs, *taps])
    numbers = [each for each in (linear[0], *linear[1]) if isinstance(each, int)] if linear else []
    most = library_for(contraction.lowering.target).constants["TW_MOST_REACH"]
    if len(numbers) != 3 or min(numbers[1:]) < 0 or max(map(abs, numbers)) > most:
        return None
    start, stride, dilation = numbers
    inputs = indices.subtract(padding.source.shape[place], max(start, 0))
    if start > 0 and not indices.is_nonnegative(inputs):
        return None
    axis = Axis(
        inputs,
        indices.extent(outputs[0]),
        indices.extent(taps[0]),
        stride or 1,
        dilation or 1,
        max(-start, 0),
    )
    return _Window(place, axis, outputs[0], taps[0], max(start, 0))


def _windows(contraction: Contraction, load: Expr, weights: Term, padding: Padding) -> list[_Window] | None:
    """Two of them, or None. An axis is one if it has outputs and taps, or is padded."""
    node, places, found = contraction.node, load.args[1:], []
    outputs = [each for each in node.loops if each not in free(weights)]
    sliding = [place for place, x in enumerate(places) if used(outputs, x) and used(node.inner_loops, x)]
    for place, index in enumerate(places):
        if place in sliding or padding.source.shape[place] != load.data.shape[place]:
            window = _window(contraction, weights, index, place, padding)
            if window is None or used(parts("loop", index), *places[:place], *places[place + 1 :]):
                return None
            found.append(window)
    return [_Window(-1, Axis()), *found][-2:] if sliding and len(found) <= 2 else None


def _padding_value(factor: Factor, padding: Padding) -> int | None:
    """None if tiles cannot pad with it."""
    number, type = number_of(padding.value), padding.source.type
    if number is None or is_float(type):
        return 0 if number == 0 else None
    if factor.is_unsigned:
        return int(number) % (1 << bits_of(type))
    return int(-number if type == "i1" else number)


def as_convolution(contraction: Contraction) -> Term | None:
    """A load of its sums, if it is one."""
    for image, weights in ((contraction.a, contraction.b), (contraction.b, contraction.a)):
        if isinstance(load := image.element, Expr) and is_plain_load(load):
            whole = Padding(load.data.tensor, (0,) * len(load.data.shape), constant(load.type, 0))
            pad = contraction.lowering.pads.get(load.data)
            for padding in filter(None, (pad.padding if pad else None, whole)):
                windows = _windows(contraction, load, weights.element, padding)
                if windows and (value := _padding_value(image, padding)) is not None:
                    if pad and padding is not whole:
                        contraction.lowering.origins = *pad.origins, *contraction.lowering.origins
                    return _lowered(contraction, image, weights, padding.source, windows, value)
    return None


def _lowered(
    contraction: Contraction,
    image: Factor,
    weights: Factor,
    source: Tensor,
    windows: list[_Window],
    value: int,
) -> Term:
    lowering, node, (y, x) = contraction.lowering, contraction.node, windows
    outer = [
        each for each in used(node.loops, image.element, weights.element) if each not in (y.output, x.output)
    ]
    groups = used(used(outer, image.element), weights.element)
    batch, filters = ([x for x in used(outer, each.element) if x not in groups] for each in (image, weights))
    channels = [each for each in node.inner_loops if each not in (0, y.tap, x.tap)]

    image_loops = indices.loops_over([count(batch), y.axis.inputs, x.axis.inputs, count(groups + channels)])
    in_image = as_one(image_loops[0], batch) | as_one(image_loops[3], groups + channels)
    assert isinstance(image.element, Expr)
    places = [substituted(each, in_image) for each in image.element.args[1:]]
    for window, loop in zip(windows, image_loops[1:3], strict=True):
        if window.place >= 0:
            places[window.place] = indices.add(loop, window.skipped)

    filter_loops = indices.loops_over([y.axis.taps, x.axis.taps, count(channels), count(groups + filters)])
    in_filter = {y.tap: filter_loops[0], x.tap: filter_loops[1]}
    in_filter |= as_one(filter_loops[2], channels) | as_one(filter_loops[3], groups + filters)
    product, lhs, rhs = contraction.typed(
        image._replace(element=lowering.seen(source.at(places))),
        weights._replace(element=substituted(lowering.seen(weights.element), in_filter)),
    )
    extents = count(batch), count([y.output, x.output]), count(groups + filters)
    stage = Convolution(
        lowering.new_buffer(extents, type_of_element(product.sum)),
        lowering.origins,
        (sums_of(product),),
        depth=(count([y.tap, x.tap, *channels]),),
        extents=extents,
        product=product,
        lhs=lowering.operand(lhs, image_loops),
        rhs=lowering.operand(rhs, filter_loops, is_weights=True),
        y=y.axis,
        x=x.axis,
        groups=count(groups),
        channels=count(channels),
        filters=count(filters),
        padding_value=value,
    )
    lowering.stages.append(stage)
    return stage.out.at([flat(batch), flat([y.output, x.output]), flat(groups + filters)])
