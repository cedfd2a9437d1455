"""Freestanding matmul microkernels, linked and inlined on demand."""

import importlib
from typing import TYPE_CHECKING

from . import stored_names

stored_names.register()

# Each name is imported at its first use, so that compiling for another program never waits for NumPy.
_MODULES = {
    "Target": "machine.target",
    "attention": "ops.attention.call",
    "bitcode": "library",
    "conv2d": "ops.conv2d.call",
    "import_rhs": "ops.quantized.importing",
    "link": "integrations.linked_module",
    "load_weights": "ops.weight_files",
    "matmul": "ops.matmul_call",
    "pack_filter": "ops.conv2d.packed_filter",
    "pack_rhs": "ops.dense.packed_rhs",
    "quantize_rhs": "ops.quantized.quantized_rhs",
    "save_weights": "ops.weight_files",
    "sparse_kernel": "ops.sparse.kernel",
}
__all__ = list(_MODULES)

if TYPE_CHECKING:
    from .integrations.linked_module import link as link
    from .library import bitcode as bitcode
    from .machine.target import Target as Target
    from .ops.attention.call import attention as attention
    from .ops.conv2d.call import conv2d as conv2d
    from .ops.conv2d.packed_filter import pack_filter as pack_filter
    from .ops.dense.packed_rhs import pack_rhs as pack_rhs
    from .ops.matmul_call import matmul as matmul
    from .ops.quantized.importing import import_rhs as import_rhs
    from .ops.quantized.quantized_rhs import quantize_rhs as quantize_rhs
    from .ops.sparse.kernel import sparse_kernel as sparse_kernel
    from .ops.weight_files import load_weights as load_weights
    from .ops.weight_files import save_weights as save_weights
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
        stored_names.publish(__name__, value)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULES})
