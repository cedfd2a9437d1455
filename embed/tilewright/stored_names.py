"""The names that pickles hold. They outlast any change of the package's files."""

import importlib
import sys
from types import ModuleType
from typing import TypeVar

Stored = TypeVar("Stored")

# By the module that a pickle names, the one that holds its classes and functions.
_HOMES = {
    "tilewright.api": "tilewright",
    "tilewright.filters": "tilewright.ops.conv2d.packed_filter",
    "tilewright.foreign_function": "tilewright.integrations.foreign_function",
    "tilewright.linking": "tilewright.integrations.linked_module",
    "tilewright.packed": "tilewright.ops.dense.packed_rhs",
    "tilewright.quantized": "tilewright.ops.quantized.quantized_rhs",
    "tilewright.quantized.weights": "tilewright",
    "tilewright.signatures": "tilewright.compiler.signatures",
    # Python imports a module's parent first.
    "tilewright.sparse": "tilewright",
    "tilewright.sparse.kernel": "tilewright.ops.sparse.kernel",
    "tilewright.target": "tilewright.machine.target",
}


class _StoredModule(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(_HOMES[self.__name__]), name)


def register() -> None:
    sys.modules.update({name: _StoredModule(name) for name in _HOMES})


def stored(value: Stored) -> Stored:
    """Marks a class or a function that pickles name."""
    value.__module__ = next(name for name, home in _HOMES.items() if home == value.__module__)
    return value


def publish(module: str, *values: object) -> None:
    """Makes pickles name these by the public `module` that exports them, unless they have a stored name."""
    for value in values:
        if value.__module__ not in _HOMES:
            value.__module__ = module
