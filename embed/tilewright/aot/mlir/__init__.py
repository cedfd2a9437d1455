"""The MLIR front end: each function of a file, as one bare product or as a network of several operations."""

from collections.abc import Iterator
from pathlib import Path

from xdsl.dialects import builtin

from tilewright.aot.graph.function import Network
from tilewright.support import files
from tilewright.support.errors import InputError
from tilewright.support.names import look_up

from . import grammar
from .product import Function
from .reader import read_function
from .syntax import ParsedFile

__all__ = ["SIZE_LIMIT", "Function", "Network", "parse", "read", "read_one"]

SIZE_LIMIT = 1 << 30


def read(path: Path, name: str | None = None) -> list[Function | Network]:
    """The file's functions, or only the one that has this name."""
    functions = {function.name: function for function in parse(files.read_text(path, SIZE_LIMIT), str(path))}
    if name is None:
        return list(functions.values())
    return [functions[look_up("function", name.removeprefix("@"), functions, f" in {path}")]]


def read_one(path: Path, name: str | None) -> Function | Network:
    function, *others = functions = read(path, name)
    if others:
        names = ", ".join(function.name for function in functions)
        raise InputError(f"{path}: has several functions; choose with --function: {names[:200]}")
    return function


def parse(text: str, file: str = "<mlir>") -> list[Function | Network]:
    source = ParsedFile(text.replace("\r\n", "\n").replace("\r", "\n"), file)
    functions: dict[str, Function | Network] = {}
    for definition in _definitions(source, source.module):
        function = read_function(source, definition)
        if functions.setdefault(function.name, function) is not function:
            source.refuse(f"@{function.name} is defined twice", definition)
    if not functions:
        raise InputError(f"{file}: holds no function")
    return list(functions.values())


def _definitions(source: ParsedFile, module: builtin.ModuleOp) -> Iterator[grammar.Op]:
    for operation in (operation for block in module.body.blocks for operation in block.ops):
        if isinstance(operation, builtin.ModuleOp):
            yield from _definitions(source, operation)
        elif isinstance(operation, grammar.Op) and operation.name in grammar.FUNCTIONS:
            yield operation
        else:
            source.refuse(f"{operation.name} stands outside any function", operation)
