"""Borrows PyTorch's threads through its stable C interface. Two pools would spin on each other's cores."""

import ctypes
import functools
import os
from typing import Any

from .native import Team

_FUNCTIONS = {"count_threads": "torch_get_num_threads", "parallel_for": "torch_parallel_for"}


@functools.cache
def team() -> Any:
    """Pass it as `threads` to `matmul`, `conv2d` or `attention`. Each call follows `torch.get_num_threads()`.

    If it had several threads before a fork, the child's calls take one: OpenMP does not survive a fork.
    """
    import torch

    # A lookup in the extension module reaches the libraries that it needs, wherever those are.
    library = ctypes.CDLL(torch._C.__file__)
    if not all(hasattr(library, name) for name in _FUNCTIONS.values()):
        raise ImportError(f"Tilewright needs PyTorch 2.10 or later, and this is {torch.__version__}")
    functions = {key: ctypes.cast(library[name], ctypes.c_void_p).value for key, name in _FUNCTIONS.items()}
    made = Team.of("team", functions | {"has_started": 0, "is_lost": 0})
    os.register_at_fork(after_in_child=made.note_fork)
    return made
