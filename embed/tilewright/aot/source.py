"""The IR that every bare product has: its checks, and the call that does all the work on one thread."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

from tilewright.compiler import ir
from tilewright.compiler.ir import Body
from tilewright.compiler.linker import Part
from tilewright.ops.dense.emitter import BAD_SIZE
from tilewright.ops.forcing import UnfitTileError

from .interface import Interface


class Source(abc.ABC):
    """Writes the exports of one MLIR function into a module. `notes` holds what its user should know."""

    # The most that the scratch-size function returns.
    most_scratch = 0
    # Whether O3 would serve it better than the quick pipeline.
    wants_o3 = True
    # Only a network has these.
    parts: Sequence[Part] = ()
    data: Mapping[str, bytes] = MappingProxyType({})

    def __init__(self, interface: Interface, module: ir.Module) -> None:
        self.interface, self.module = interface, module
        self.notes: list[str] = []
        try:
            self.write()
        except UnfitTileError as error:
            interface.refuse(str(error))
        body = self.export("")
        whole = ir.call(f"{interface.symbol}_dispatch", [*interface.in_ir(""), *body.words([0, 1])], "i32")
        body.do(f"ret i32 {body.value(whole)}")

    @abc.abstractmethod
    def write(self) -> None:
        """Define all of the interface's exports but the one that does the whole product."""

    @abc.abstractmethod
    def split(self, sizes: Mapping[str, int], most_threads: int) -> tuple[int, int]:
        """The threads that pay at these sizes, and enough workgroups for Ctrl-C to be seen between them."""

    def explanation(self) -> Iterable[str]:
        interface = self.interface
        sizes = " x ".join(str(interface.static.get(axis, axis)) for axis in interface.axes)
        op, line = interface.function.op, interface.function.line
        yield f"one product: {op} (line {line}), {sizes}, {interface.product.name}"

    def export(self, suffix: str) -> Body:
        return self.interface.define(self.module, suffix)

    def check_sizes(self, body: Body, suffix: str, conditions: Iterable[str] = ()) -> None:
        words = [name for name, c_type in self.interface.exports[suffix] if "*" not in c_type]
        holding = [body.compare("sge", f"%{name}", int(name == "count")) for name in words]
        if "K" in words and self.interface.most_depth:
            holding.append(body.compare("sle", "%K", self.interface.most_depth))
        body.finish_unless([*holding, *conditions], [f"ret i32 {BAD_SIZE}"])

    def fill(self, body: Body) -> str:
        """The address of one element of the fill."""
        import numpy as np

        from tilewright.runtime.dtypes import dtype_of

        interface = self.interface
        element = interface.library.elements[interface.function.out.element]
        with np.errstate(over="ignore"):
            bits = np.array(interface.function.fill).astype(dtype_of(element)).view(f"u{element.size}")
        address = body.slot(f"i{element.bits}")
        body.do(f"store i{element.bits} {bits}, ptr {address}")
        return address

    def note_generic(self, when: str, why: str) -> None:
        if self.interface.options.tile is not None:
            return
        if self.interface.target.portable:
            when += " on a CPU with no further features"
        self.notes.append(f"@{self.interface.function.name} runs on the generic tile{when}. {why}")
