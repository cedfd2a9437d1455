"""MLIR's types, and the values of a function while it is read."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue

from tilewright.aot.graph import indices
from tilewright.aot.graph.tensors import Tensor
from tilewright.aot.graph.terms import INDEX, Term, type_of, variable
from tilewright.support.errors import InputError

from .builder import Builder

RANK_LIMIT = 16


class Type(NamedTuple):
    # None for a scalar. A size is None if it is dynamic.
    shape: tuple[int | None, ...] | None
    element: str
    # "s", "u" or nothing, as an integer is written.
    sign: str

    def named(self, sign: str = "s") -> str:
        """As the library names elements. `sign` is for an integer that has none."""
        return (self.sign or sign) + self.element[1:] if self.element.startswith("i") else self.element


def type_from(found: Attribute) -> Type:
    shape, element = None, found
    if isinstance(found, builtin.TensorType) and isinstance(found.encoding, builtin.NoneAttr):
        shape = tuple(None if size == builtin.DYNAMIC_INDEX else size for size in found.get_shape())
        element = found.element_type
        if len(shape) > RANK_LIMIT or any(size and size >= 1 << 63 for size in shape):
            raise InputError(f"{found} is past the limit of {RANK_LIMIT} axes, each below 2^63")
    if isinstance(element, builtin.IndexType):
        return Type(shape, INDEX, "")
    if integer := re.fullmatch(r"([su]?)(i[1-9]\d*)", str(element)):
        return Type(shape, integer[2], integer[1])
    if isinstance(element, builtin.AnyFloat):
        return Type(shape, str(element), "")
    if shape is None:
        raise InputError(f"{found} is not supported; use a ranked tensor with no encoding")
    raise InputError(f"{element} is not a supported element type")


def undefined(type: str, line: int, message: str) -> Term:
    """An error that waits until a result needs this value."""
    return variable("undefined", type, (line, message))


class Values:
    """Scalars are tensors of no axes."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._known: dict[SSAValue, Tensor] = {}

    def __getitem__(self, value: SSAValue) -> Tensor:
        return self._known[value]

    def __setitem__(self, value: SSAValue, tensor: Tensor) -> None:
        """Its type may know more of its sizes."""
        declared, op = type_from(value.type), self.builder.origin.op
        sizes = declared.shape or ()
        if (len(sizes), declared.element) != (len(tensor.shape), tensor.type):
            raise InputError(f"{op} gives {len(tensor.shape)} axes of {tensor.type}, and not {value.type}")
        for axis, (wanted, size) in enumerate(zip(sizes, tensor.shape, strict=True)):
            if wanted is not None:
                self.builder.require_equal(size, wanted, f"{op} and its type disagree: axis {axis}")
        shape = tuple(
            size if wanted is None else wanted for wanted, size in zip(sizes, tensor.shape, strict=True)
        )
        same = tensor if shape == tensor.shape else Tensor(shape, tensor.at(indices.loops_over(shape)))
        self._known[value] = same

    def tensor(self, value: SSAValue) -> Tensor:
        if type_from(value.type).shape is None:
            raise InputError(f"{self.builder.origin.op} needs a tensor here, not {value.type}")
        return self[value]

    def scalar(self, value: SSAValue) -> Term:
        if type_from(value.type).shape is not None:
            raise InputError(f"{self.builder.origin.op} needs a scalar here, not {value.type}")
        return self[value].element

    def indices(self, given: Sequence[Any], count: int | None = None) -> list[Term]:
        """Of numbers and values."""
        found = [each if isinstance(each, int) else self.scalar(each) for each in given]
        if count not in (None, len(found)) or any(type_of(each) != INDEX for each in found):
            raise InputError(
                f"{self.builder.origin.op} needs {len(found) if count is None else count} indices here"
            )
        if any(isinstance(each, int) and abs(each) >= 1 << 63 for each in found):
            raise InputError(f"{self.builder.origin.op} has a number past the limit of 2^63")
        return found
