"""A file's functions as one module of LLVM IR, before it meets the library."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.compiler import ir, jit
from tilewright.compiler.linker import Linked
from tilewright.machine.target import Target
from tilewright.support.errors import InputError
from tilewright.support.files import write_whole

from . import header
from .exports import Exports
from .interface import Interface, Options
from .matmul import MatmulSource
from .mlir import Function, Network
from .mmt4d import Mmt4dSource
from .network.interface import NetworkInterface
from .quantized import QuantizedSource
from .source import Source

if TYPE_CHECKING:
    from .network.source import NetworkSource

FUNCTION_LIMIT = 256


class Module:
    def __init__(self, functions: Sequence[Function | Network], target: Target, options: Options) -> None:
        if len(functions) > FUNCTION_LIMIT:
            raise InputError(f"{functions[0].file}: has more than the limit of {FUNCTION_LIMIT} functions")
        interfaces = [
            NetworkInterface(each, target, options)
            if isinstance(each, Network)
            else Interface(each, target, options)
            for each in functions
        ]
        _check_symbols(interfaces)
        module = ir.Module(target)
        self.sources = [_source(interface, module) for interface in interfaces]
        self.header = header.text(self.sources, target)
        self.notes = [note for source in self.sources for note in source.notes]
        self.llvm_ir = str(module)
        self.target = target
        self.quick = not all(source.wants_o3 for source in self.sources)
        self._parts = [part for source in self.sources for part in source.parts]
        self.data = {name: content for source in self.sources for name, content in source.data.items()}

    @property
    def explanation(self) -> list[str]:
        """Lines that say what each function became."""
        return [
            line
            for source in self.sources
            for line in (f"@{source.interface.function.name}", *source.explanation())
        ]

    def dump(self, folder: Path, name: str) -> None:
        """Into a folder that the linked module has been dumped to."""
        if self._parts:
            write_whole(folder / f"{name}.stages.txt", "".join(f"{line}\n" for line in self.explanation))

    def link(self) -> Linked:
        return Linked(self.llvm_ir, self.target, quick=self.quick, parts=self._parts, arrays=self.data)

    def load(self, addresses: Mapping[str, int]) -> jit.Code:
        """Into this process, through the disk cache. The caller keeps `data` at these addresses."""
        code = jit.compiled(
            self.llvm_ir, lambda: self.llvm_ir, self.target, quick=self.quick, parts=self._parts
        )
        return jit.Code(
            code, [symbol for source in self.sources for symbol in source.interface.symbols], addresses
        )


def _source(interface: Interface | NetworkInterface, module: ir.Module) -> "Source | NetworkSource":
    if isinstance(interface, NetworkInterface):
        # It needs NumPy, which would add a third to the time that a bare product takes to compile.
        from .network.source import NetworkSource

        return NetworkSource(interface, module)
    if interface.weights:
        return QuantizedSource(interface, module)
    return (Mmt4dSource if interface.is_mmt4d else MatmulSource)(interface, module)


def _check_symbols(interfaces: Sequence[Exports]) -> None:
    owners: dict[str, Exports] = {}
    for interface in interfaces:
        # Macros are in capitals.
        for symbol in (interface.symbol.upper(), *interface.symbols):
            if (owner := owners.setdefault(symbol, interface)) is not interface:
                interface.refuse(
                    f"@{interface.function.name} and @{owner.function.name} both need the C name {symbol}"
                )
