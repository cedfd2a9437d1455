"""A file's functions as one module of LLVM IR, before it meets the library."""

from collections.abc import Sequence

from tilewright.compiler import ir, jit
from tilewright.compiler.linker import Linked
from tilewright.machine.target import Target
from tilewright.support.errors import InputError

from . import header
from .interface import Interface, Options
from .matmul import MatmulSource
from .mlir import Function
from .mmt4d import Mmt4dSource
from .quantized import QuantizedSource
from .source import Source

FUNCTION_LIMIT = 256


class Module:
    def __init__(self, functions: Sequence[Function], target: Target, options: Options) -> None:
        if len(functions) > FUNCTION_LIMIT:
            raise InputError(f"{functions[0].file}: has more than the limit of {FUNCTION_LIMIT} functions")
        interfaces = [Interface(function, target, options) for function in functions]
        _check_symbols(interfaces)
        module = ir.Module(target)
        self.sources = [_source(interface, module) for interface in interfaces]
        self.header = header.text(self.sources, target)
        self.notes = [note for source in self.sources for note in source.notes]
        self.llvm_ir = str(module)
        self.target = target
        self.quick = not all(source.wants_o3 for source in self.sources)

    def link(self) -> Linked:
        return Linked(self.llvm_ir, self.target, quick=self.quick)

    def load(self) -> jit.Code:
        """Into this process, through the disk cache."""
        code = jit.compiled(self.llvm_ir, lambda: self.llvm_ir, self.target, quick=self.quick)
        return jit.Code(code, [symbol for source in self.sources for symbol in source.interface.symbols])


def _source(interface: Interface, module: ir.Module) -> Source:
    if interface.weights:
        return QuantizedSource(interface, module)
    return (Mmt4dSource if interface.is_mmt4d else MatmulSource)(interface, module)


def _check_symbols(interfaces: Sequence[Interface]) -> None:
    owners: dict[str, Interface] = {}
    for interface in interfaces:
        # Macros are in capitals.
        for symbol in (interface.symbol.upper(), *interface.symbols):
            if (owner := owners.setdefault(symbol, interface)) is not interface:
                interface.refuse(
                    f"@{interface.function.name} and @{owner.function.name} both need the C name {symbol}"
                )
