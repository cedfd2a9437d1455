"""Loads the back end into llama-cpp-python, which does not read GGML_BACKEND_PATH."""

import ctypes
import os
from pathlib import Path

from tilewright.support.errors import InputError


def _ggml() -> ctypes.CDLL:
    """The copy that llama_cpp has loaded, wherever that is."""
    try:
        import llama_cpp
    except ModuleNotFoundError as error:
        if error.name != "llama_cpp":
            raise
        raise ModuleNotFoundError(
            "tilewright.ggml needs llama-cpp-python; in the checkout, run pip install '.[ggml]'",
            name=error.name,
        ) from None
    # If it found a back end here already, a ggml whose CPU back end is a plug-in would never load that.
    llama_cpp.llama_backend_init()
    # The back end names no library that it needs, so their symbols must be global.
    return ctypes.CDLL(llama_cpp.llama_cpp._lib._name, os.RTLD_GLOBAL)


def load(path: str | os.PathLike[str]) -> None:
    """Gives llama-cpp-python the back end from `tilewright export --for ggml`, for the models to come.

    Raises ValueError if the file is no such back end, or was built for another ggml or CPU. Once one is
    loaded, further calls only check their file.
    """
    file, ggml = Path(path).absolute(), _ggml()
    try:
        refusal = ctypes.CDLL(str(file)).tw_ggml_refusal
    except OSError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{file}: ')}") from None
    except AttributeError:
        raise InputError(f"{path}: it is not from `tilewright export --for ggml`") from None
    refusal.restype = ctypes.c_char_p
    if reason := refusal():
        raise InputError(f"{path}: {reason.decode(errors='replace')}")
    ggml.ggml_backend_reg_by_name.restype = ggml.ggml_backend_load.restype = ctypes.c_void_p
    if not (ggml.ggml_backend_reg_by_name(b"Tilewright") or ggml.ggml_backend_load(bytes(file))):
        raise InputError(
            f"{path}: ggml refused it; export it again from the source of llama-cpp-python's ggml"
        )
