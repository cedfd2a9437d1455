"""What a bare product becomes in C: its types, its symbol and its parameters."""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.compiler.ir import Value
from tilewright.library import Element, Product, library_for
from tilewright.machine.target import Target
from tilewright.ops.dense.products import matmul_product, too_large
from tilewright.ops.operation import lacks_precision, most_depth
from tilewright.ops.quantized.formats import Format, check_depth, checked_block, look_up_format
from tilewright.support.errors import InputError
from tilewright.support.names import look_up

from .epilogue import Epilogue, Input
from .exports import Exports, Parameter
from .mlir import Function

_AXES = ("B", "M", "N", "K", "M0", "N0", "K0")


@dataclass(frozen=True)
class Options:
    """What `compile` adds to every function of a file."""

    prefix: str = ""
    # The words of the epilogue.
    steps: tuple[str, ...] = ()
    out_type: str | None = None
    prepacked: bool = False
    strided: bool = False
    rhs_format: str | None = None
    # These two are for a format.
    activations: str | None = None
    block: int | None = None
    # A name or a shape, for every product.
    tile: str | None = None

    @property
    def change_the_product(self) -> bool:
        return self != Options(self.prefix, tile=self.tile)


class Quantized(NamedTuple):
    format: Format
    activations: str
    block: int


class Interface(Exports):
    function: Function

    def __init__(self, function: Function, target: Target, options: Options) -> None:
        function = function.with_types(library_for(target).name_for)
        super().__init__(function, target, options.prefix)
        self.options = options
        self.is_mmt4d = "K0" in function.lhs.axes
        if self.is_mmt4d and options.change_the_product:
            self.refuse(f"{function.op} takes no epilogue, output type, prepacking, strides or format")
        self.operands = {
            "lhs": function.lhs,
            "rhs": function.rhs,
            "acc": function.out,
            "result": function.out,
        }
        if function.out.argument is None:
            del self.operands["acc"]
        self.static = dict(function.static_sizes)
        self.axes = [axis for axis in _AXES if axis in (*function.lhs.axes, *function.rhs.axes)]
        try:
            self.weights = self._weights()
            self.product = self._product()
            self.epilogue = Epilogue(options.steps, self.product.sum, self.library)
            self.out = self._out(self.epilogue.value)
            self.most_depth = self._most_depth(self.epilogue.value)
        except InputError as error:
            self.refuse(str(error))
        names = [name for name, _ in self.exports[""]]
        if repeated := [name for name in names if names.count(name) > 1]:
            self.refuse(f"two parameters would be called {repeated[0]}; rename a step or its operand")
        for name, operand in reversed(self.operands.items()):
            if complaint := too_large(
                name, tuple(map(self.static.get, operand.axes)), self.element(name), self.target
            ):
                self.refuse(complaint)

    def size(self, axis: str) -> Value:
        """An axis that the operation lacks has the size 1."""
        return self.static.get(axis, f"%{axis}") if axis in self.axes else 1

    def element(self, operand: str) -> Element:
        return self.out if operand == "result" else self.library.elements[self.operands[operand].element]

    def has_stride(self, operand: str) -> bool:
        is_matrix = len(self.operands[operand].axes) > 1
        is_prepared = operand == "rhs" and (self.options.prepacked or self.weights)
        return self.options.strided and is_matrix and not is_prepared

    def is_strided(self, operand: Input) -> bool:
        return operand.is_matrix and self.has_stride("result")

    def sizes(self, axes: tuple[str, ...] = _AXES) -> list[Parameter]:
        return [Parameter(axis) for axis in self.axes if axis in axes and axis not in self.static]

    @property
    def exports(self) -> dict[str, list[Parameter]]:
        pointers = {name: _pointer(name, self.element(name), name != "result") for name in self.operands}
        found = {"_scratch_size": self.sizes()}
        if self.options.prepacked:
            sizes = self.sizes(self.function.rhs.axes)
            found["_packed_rhs_size"] = [*sizes, *self.cpu_data]
            found["_pack_rhs"] = [pointers["rhs"], Parameter("packed_rhs", "void *"), *sizes, *self.cpu_data]
            pointers["rhs"] = Parameter("packed_rhs", "const void *")
        if self.weights:
            sizes = found["_imported_rhs_size"] = self.sizes(self.function.rhs.axes)
            if self.weights.format.block:
                found["_import_rhs"] = [
                    Parameter("rows", "const void *"),
                    Parameter("imported_rhs", "void *"),
                    *sizes,
                ]
            pointers["rhs"] = Parameter("imported_rhs", "const void *")
        found[""] = [
            *pointers.values(),
            *self.sizes(),
            *(Parameter(f"{name}_stride") for name in self.operands if self.has_stride(name)),
            *(_pointer(each.name, each.element, True) for each in self.epilogue.parameters),
            *(Parameter(f"{each.name}_stride") for each in self.epilogue.parameters if self.is_strided(each)),
            Parameter("scratch", "void *"),
            *self.cpu_data,
        ]
        return found | {"_dispatch": [*found[""], Parameter("id"), Parameter("count")]}

    def _weights(self) -> Quantized | None:
        function, options = self.function, self.options
        if options.rhs_format is None:
            return None
        format = look_up_format(options.rhs_format, self.library)
        activations = look_up("type of activations", options.activations or "f32", format.products)
        real = format.product(activations).sum.name
        if "B" in self.axes or "N" not in self.axes:
            raise InputError(f"the rhs of {function.op} is not one matrix, so it cannot be {format.name}")
        if {operand.element for operand in self.operands.values()} != {real}:
            raise InputError(f"for {format.name} weights, write lhs, rhs and the result as {real}")
        if function.fill:
            raise InputError(
                f"with {format.name} weights, start from 0 or an argument; or use --epilogue bias"
            )
        if format.block and options.block not in (None, format.block):
            raise InputError(f"{format.name} has its own blocks, of {format.block}; leave out --block")
        check_depth(format, self.static.get("K", 0))
        block = format.block or checked_block(
            format.group if options.block is None else options.block, format.group
        )
        return Quantized(format, activations, block)

    def _product(self) -> Product:
        function = self.function
        if not self.is_mmt4d:
            return matmul_product(
                function.lhs.element, function.rhs.element, function.out.element, self.target
            )
        return self.library.products[
            look_up("types", function.types, self.library.products, f" for {function.op}")
        ]

    def _out(self, value: Element) -> Element:
        name = self.options.out_type or (
            self.function.out.element if value == self.product.sum else value.name
        )
        out = self.library.elements[
            look_up("output type", name, (value.name, *value.to), f" for {value.name} results")
        ]
        if lacks_precision(value, out):
            raise InputError(f"{out.name} results would have only the precision of their {value.name} sums")
        return out

    def _most_depth(self, value: Element) -> int | None:
        most = most_depth(self.product, value, self.out)
        if most is not None and self.static.get("K", 2) > most:
            raise InputError(
                f"{value.name} sums can wrap past K = {most}, so they cannot be stored as {self.out.name}"
            )
        return most


def _pointer(name: str, element: Element, read_only: bool) -> Parameter:
    return Parameter(name, f"const {element.c} *" if read_only else f"{element.c} *")
