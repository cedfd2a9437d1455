"""The function of one stage, in a module of its own."""

from collections.abc import Sequence
from typing import Any

from tilewright.aot.graph.tensors import Buffer
from tilewright.aot.graph.terms import INDEX, Expr
from tilewright.compiler import ir
from tilewright.machine.target import Target

from .term_ir import Value, Writer

# A placeholder for the function's name, so that equal stages have equal text and can share their code.
NAME = "the.stage"


def size_value(body: ir.Body, word: str) -> Value:
    return Value(word if body.word == INDEX else body.value(f"sext {body.word} {word} to {INDEX}"), INDEX)


class Frame:
    """It takes the addresses of `buffers`, the sizes, scratch memory, the CPU's features, id and count."""

    def __init__(self, target: Target, buffers: Sequence[Buffer], symbols: Sequence[Expr]) -> None:
        self.module, self.buffers, self.symbols = ir.Module(target), buffers, symbols
        self.addresses = {buffer: f"%buffer{number}" for number, buffer in enumerate(buffers)}
        self.sizes = {symbol: f"%size{number}" for number, symbol in enumerate(symbols)}
        word = self.module.word
        parameters = [
            *(f"ptr noalias {each}" for each in self.addresses.values()),
            *(f"{word} {each}" for each in self.sizes.values()),
            *("ptr %scratch", "i64 %cpu", f"{word} %id", f"{word} %count"),
        ]
        self.body = self.module.function(f"void @{NAME}", parameters, "noinline")
        self.known: dict[Any, Value] = {buffer: Value(name, INDEX) for buffer, name in self.addresses.items()}
        self.known |= {symbol: size_value(self.body, name) for symbol, name in self.sizes.items()}
        self.word = Writer(self.body, self.known).word
