"""How a filter moves over an image, and the shape that this gives the result."""

import operator
import sys
from typing import Any, NamedTuple, Self

from tilewright.library import Library
from tilewright.support.errors import InputError

Pair = tuple[int, int]


def integer(name: str, value: Any, least: int, most: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} takes whole numbers, not {value!r:.40}") from None
    if not least <= number <= most:
        raise InputError(f"{name} must be from {least} to {most}, not {number!r:.40}")
    return number


def _both(name: str, value: Any) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list | str) and not getattr(value, "ndim", 0):
        return value, value
    if isinstance(value, str) or len(value) != 2:
        sides = " or ((top, bottom), (left, right))" if name == "padding" else ""
        error = TypeError if isinstance(value, str) else InputError
        raise error(f"{name} must be a number or a pair{sides}, not {value!r:.60}")
    return value[0], value[1]


class Window(NamedTuple):
    """Each member is for the rows and then the columns. A padding is before and after."""

    stride: Pair
    padding: tuple[Pair, Pair]
    dilation: Pair

    @classmethod
    def of(cls, stride: Any, padding: Any, dilation: Any, library: Library) -> Self:
        def pair(name: str, value: Any, least: int) -> Pair:
            most = library.constants["TW_MOST_REACH"]
            first, second = (integer(name, each, least, most) for each in _both(name, value))
            return first, second

        rows, columns = (pair("padding", each, 0) for each in _both("padding", padding))
        return cls(pair("stride", stride, 1), (rows, columns), pair("dilation", dilation, 1))

    def result_shape(self, x: tuple[int, ...], w: tuple[int, ...], groups: int) -> tuple[int, ...]:
        if len(x) != 4:
            raise InputError(f"x has shape {x}; it needs four axes: images, rows, columns and channels")
        check_filter(w, groups)
        if x[3] != w[2] * groups:
            taken = f"{groups} groups of {w[2]}" if groups > 1 else w[2]
            raise InputError(f"x has shape {x}, with {x[3]} channels last, but w of shape {w} takes {taken}")
        outputs = []
        for axis, name in enumerate(("rows", "columns")):
            padded, span = x[1 + axis] + sum(self.padding[axis]), (w[axis] - 1) * self.dilation[axis] + 1
            if x[1 + axis] > sys.maxsize // 2:
                raise InputError(f"x has {x[1 + axis]} {name}, which is more than can be counted")
            if span > padded:
                raise InputError(f"the filter spans {span} {name}, but x has {padded} with its padding")
            outputs.append((padded - span) // self.stride[axis] + 1)
        return x[0], *outputs, w[3]


def check_filter(shape: tuple[int, ...], groups: int) -> None:
    if len(shape) != 4:
        raise InputError(f"w has shape {shape}; it needs four axes: rows, columns, channels and filters")
    if not shape[0] or not shape[1]:
        raise InputError(f"w has shape {shape}, and so no taps")
    if shape[3] % groups:
        raise InputError(f"w has {shape[3]} filters, which {groups} groups cannot share evenly")


def is_depthwise(filter_shape: tuple[int, ...], groups: int) -> bool:
    """Whether each group has one channel and one filter."""
    return filter_shape[2:] == (1, groups)


def group_count(groups: Any) -> int:
    return integer("groups", groups, 1, (1 << 31) - 1)
