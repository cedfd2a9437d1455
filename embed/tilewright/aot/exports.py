"""What the C functions of every kind of MLIR function have: a name and parameters."""

import abc
import re
from typing import NamedTuple, NoReturn, Protocol

from tilewright.compiler import ir
from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.support.errors import InputError

# Beside our own, the keywords of C and C++ that someone might name a function or an argument.
_RESERVED = re.compile(
    "tw_.*|auto|bool|break|case|char|class|const|continue|default|delete|do|double|else|enum|extern|float|for"
    "|goto|if|inline|int|long|new|operator|private|public|register|return|short|signed|sizeof|static|struct"
    "|switch|template|this|typedef|union|unsigned|void|volatile|while|true|false|and|or|not|xor|restrict|try"
    "|catch|throw|using|namespace|export|friend|virtual|explicit|mutable|protected|typename|typeof|asm"
)


def is_c_name(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not _RESERVED.fullmatch(name)


def returns_size(suffix: str) -> bool:
    """Whether the C function whose name ends so gives a count of bytes. The others give a status."""
    return suffix.endswith("_size")


class Parameter(NamedTuple):
    name: str
    # Ends in a star, or else is a word.
    c_type: str = "intptr_t "


class Placed(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def place(self) -> str: ...


class Exports(abc.ABC):
    def __init__(self, function: Placed, target: Target, prefix: str) -> None:
        self.function, self.target = function, target
        self.library, self.word = library_for(target), ir.word_type(target)
        self.symbol = re.sub(r"\W", "_", prefix + function.name, flags=re.ASCII)
        if not is_c_name(self.symbol):
            self.refuse(f"{self.symbol[:60]!r} cannot name a C function; rename it, or give a --prefix")

    @property
    @abc.abstractmethod
    def exports(self) -> dict[str, list[Parameter]]:
        """The parameters of each C function, by what its name adds to the symbol."""

    def refuse(self, message: str) -> NoReturn:
        raise InputError(f"{self.function.place}: {message}") from None

    @property
    def cpu_data(self) -> list[Parameter]:
        return [Parameter("cpu_data", "const uint64_t *")] if self.target.portable else []

    @property
    def symbols(self) -> list[str]:
        return [self.symbol + suffix for suffix in self.exports]

    def in_ir(self, suffix: str) -> list[str]:
        return [f"{'ptr' if '*' in c_type else self.word} %{name}" for name, c_type in self.exports[suffix]]

    def define(self, module: ir.Module, suffix: str) -> ir.Body:
        head = f"{self.word if returns_size(suffix) else 'i32'} @{self.symbol}{suffix}"
        # A copy of the dispatch function in its caller would double the code.
        return module.function(head, self.in_ir(suffix), "noinline" if suffix == "_dispatch" else "")
