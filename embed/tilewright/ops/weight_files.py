"""`save_weights` and `load_weights`: packed and quantised weights in a safetensors file."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.runtime import native
from tilewright.runtime.native import Array
from tilewright.support import files, safetensors
from tilewright.support.errors import InputError

from .dense.packed_rhs import PackedRhs
from .quantized.quantized_rhs import QuantizedRhs

FORMAT_VERSION = 1
# In the file's metadata, whose values must be text.
_VERSION_KEY, _WEIGHTS_KEY = "tilewright.version", "tilewright.weights"


def _description(name: str, weights: object) -> dict[str, Any]:
    if not isinstance(name, str):
        raise TypeError(f"names must be strings, not {name!r}")
    if name == safetensors.METADATA:
        raise ValueError(f"safetensors reserves the name {name}")
    if isinstance(weights, PackedRhs):
        found = {"kind": "packed", **weights._description()}
    elif isinstance(weights, QuantizedRhs):
        options = {"format": weights.format, "activations": weights.activations, "block": weights.block}
        found = {"kind": "quantized", "shape": weights.shape, **options}
    else:
        raise TypeError(
            f"{name!r} is {type(weights).__name__}; save what pack_rhs, quantize_rhs or import_rhs returns"
        )
    return found | {"bytes": weights._panels.nbytes}


def save_weights(path: str | os.PathLike[str], weights: Mapping[str, PackedRhs | QuantizedRhs]) -> None:
    """Write weights, by name, as a safetensors file for `load_weights`.

    Any file at `path` is replaced in one step, so weights that were loaded from it stay as they are.
    """
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must be a dict of them by name, not {type(weights).__name__}")
    # A mapping may make its values anew each time.
    weights = dict(weights)
    described = {name: _description(name, each) for name, each in weights.items()}
    metadata = {_VERSION_KEY: str(FORMAT_VERSION), _WEIGHTS_KEY: json.dumps(described)}
    tensors = {name: each._panels.reshape(-1).view(np.uint8).data for name, each in weights.items()}
    files.write_parts(Path(path), safetensors.parts(tensors, metadata, native.ALIGNMENT), durable=True)


def _are_sizes(*values: object) -> bool:
    return all(type(each) is int and 0 <= each <= sys.maxsize for each in values)


def _restored(description: object, tensor: Array) -> PackedRhs | QuantizedRhs:
    match description:
        case {"shape": [k, n], "bytes": size, **others} if _are_sizes(k, n, size):
            if not 0 <= tensor.size - size < native.ALIGNMENT:
                raise ValueError(f"its tensor has {tensor.size} bytes, and should have {size}")
        case _:
            raise ValueError("it has no valid shape and size")
    match others:
        case {"kind": "quantized", "format": str(form), "activations": str(activations), "block": int(block)}:
            return QuantizedRhs.from_panels(tensor[:size], (k, n), form, activations, block)
        case {"kind": "packed", "dtype": str(dtype), "lhs_dtype": str(lhs), "layout": [str(held), *extents]}:
            if len(extents) == 4 and _are_sizes(*extents):
                return PackedRhs._from_panels(tensor[:size], (k, n), dtype, lhs, (held, *extents))
    raise ValueError("it is described neither as packed weights nor as quantised ones")


def _descriptions(path: Path, metadata: Mapping[str, Any]) -> dict[str, Any]:
    if _VERSION_KEY not in metadata:
        raise InputError(f"{path}: a safetensors file, but not one that tw.save_weights wrote")
    if (version := metadata[_VERSION_KEY]) != str(FORMAT_VERSION):
        raise InputError(f"{path}: weights of format version {version!s:.20} need a later Tilewright")
    try:
        return {**json.loads(metadata[_WEIGHTS_KEY])}
    except (KeyError, TypeError, ValueError, RecursionError):
        raise InputError(f"{path}: damaged: its metadata does not describe its weights") from None


def load_weights(path: str | os.PathLike[str]) -> dict[str, PackedRhs | QuantizedRhs]:
    """The weights that `save_weights` wrote, by name.

    The file is mapped, and only weights that were packed for another kind of CPU are copied. While they are
    in use, the file may be replaced or deleted, but not written in place.
    """
    path = Path(path)
    file = safetensors.MappedFile(path)
    described, tensors = _descriptions(path, file.metadata), dict(file.tensors())
    if unmatched := described.keys() ^ tensors.keys():
        raise InputError(f"{path}: damaged: {min(unmatched)!r} lacks its tensor or its description")
    found = {}
    for name, description in described.items():
        try:
            found[name] = _restored(description, np.asarray(tensors[name]))
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}: {name!r}: {error}") from None
    return found
