"""Tensors on the command line: `.npy` files, and text such as `2x2xf32=1,2,3,4`."""

import io
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.library import Library
from tilewright.runtime.dtypes import dtype_of
from tilewright.support import files
from tilewright.support.errors import InputError

from .graph import primitives
from .graph.function import shape_text
from .mlir import Function, Network

SIZE_LIMIT = 4 << 30
PRINT_LIMIT = 1 << 20  # elements
_MOST_HEADER_BYTES = 4096
# A value of numpy.dtype.isbuiltin.
_USER_DEFINED = 2
_LITERAL = re.compile(r"\s*((?:\d{1,18}x)*)([a-z]+\d\w*)\s*=(.*)", re.IGNORECASE | re.DOTALL | re.ASCII)


def check_size(what: str, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    if math.prod(shape) * dtype.itemsize > SIZE_LIMIT:
        raise InputError(f"{what}: {shape_text(shape)} is larger than the limit of {SIZE_LIMIT >> 30} GiB")
    # NumPy has this limit even for an empty array.
    if math.prod(size or 1 for size in shape) * dtype.itemsize > sys.maxsize:
        raise InputError(f"{what}: {shape_text(shape)} is too large to address")


def read_arguments(
    function: Function | Network, given: Sequence[str], library: Library
) -> list[NDArray[Any]]:
    """The tensors of all `--input` values."""
    if len(given) != len(function.arguments):
        raise InputError(
            f"{function.place}: @{function.name} takes {len(function.arguments)} inputs, not {len(given)}: "
            f"an --input for each of {', '.join(map(str, function.arguments))[:200]}"
        )
    dtypes = [dtype_named(argument.element, library) for argument in function.arguments]
    arrays = []
    for text, argument, dtype in zip(given, function.arguments, dtypes, strict=True):
        if dtype is None:
            raise InputError(f"{function.place}: {argument} is not of a supported element type")
        try:
            arrays.append(read(text, argument.element, dtype))
        except InputError as error:
            if not argument.takes_any_sign or dtype.kind != "i":
                raise
            try:
                arrays.append(
                    read(text, f"u{argument.element[1:]}", np.dtype(f"u{dtype.itemsize}")).view(dtype)
                )
            except InputError:
                raise error from None
    return arrays


def dtype_named(element: str, library: Library) -> np.dtype[Any] | None:
    """Those that no product takes can still be in a network."""
    if known := library.elements.get(library.name_for(element)):
        return dtype_of(known)
    if not primitives.is_supported(type := re.sub("^[su]", "i", element)):
        return None
    return np.dtype(
        f"uint{element[1:]}" if element[0] == "u" and type != "i1" else primitives.numpy_type(type)
    )


def read(given: str, element: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The tensor that an `--input` value gives, which must have these elements."""
    literal = _LITERAL.fullmatch(given)
    if literal and not given.lower().endswith(".npy"):
        try:
            return _from_text(literal[1], literal[2], literal[3], element, dtype)
        except ValueError as error:
            raise InputError(f"--input {given[:40]}{'...' if len(given) > 40 else ''}: {error}") from None
    path = Path(given.removeprefix("@"))
    if "=" in given and path.suffix.lower() != ".npy":
        raise InputError(f"--input {given[:40]}: expected a .npy file, or text such as 2x2x{element}=1,2,3,4")
    return _from_file(path, dtype)


def _from_text(sizes: str, named: str, text: str, element: str, dtype: np.dtype[Any]) -> NDArray[Any]:
    # MLIR writes integers as i8, or with a sign as si8 and ui8.
    spellings = {element, re.sub("^[su]", "i", element), re.sub("^([su])", r"\1i", element)}
    if named.lower() not in map(str.lower, spellings):
        raise ValueError(f"the function takes {element} here, not {named}")
    shape = [int(size) for size in re.findall(r"\d+", sizes)]
    check_size("the tensor", shape, dtype)
    words = re.findall(r"[^\s,\[\]]+", text)
    if len(words) not in (1, math.prod(shape)):
        raise ValueError(f"{len(words)} values are given; the shape needs {math.prod(shape)}, or 1 for all")
    values = np.array([_number(word, element, dtype) for word in words], dtype)
    return np.broadcast_to(values[0], shape) if len(words) == 1 else values.reshape(shape)


def _number(word: str, element: str, dtype: np.dtype[Any]) -> float:
    is_integer = element[0] in "su"
    try:
        number = int(word) if is_integer else float(word)
    except ValueError:
        raise ValueError(f"{word[:40]!r} is not a value of {element}") from None
    if is_integer:
        bits = int(element[1:])
        low = -(1 << bits - 1) if element.startswith("s") and bits > 1 else 0
        fits = low <= number < low + (1 << bits)
    else:
        # A type with no infinity overflows to NaN.
        with np.errstate(over="ignore", invalid="ignore"):
            stored = float(dtype.type(number))
        fits = math.isinf(stored) if "inf" in word.lower() else math.isnan(number) or math.isfinite(stored)
    if not fits:
        raise ValueError(f"{word[:40]} is outside the range of {element}")
    return number


def _is_foreign(dtype: np.dtype[Any]) -> bool:
    """Whether it is one of ml_dtypes."""
    return bool(dtype.isbuiltin == _USER_DEFINED)


def _mapped(path: Path) -> NDArray[Any]:
    """NumPy saves float8_e5m2 as `<f1`, and then cannot load that itself."""
    with path.open("rb") as file:
        start = file.read(_MOST_HEADER_BYTES)
    if b"{'descr': '<f1'" not in start[:32]:
        return np.lib.format.open_memmap(path, mode="r")
    np.lib.format.read_magic(header := io.BytesIO(start.replace(b"'<f1'", b"'|V1'", 1)))
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(header)
    return np.memmap(path, dtype, "r", header.tell(), shape, "F" if is_fortran else "C")


def _from_file(path: Path, dtype: np.dtype[Any]) -> NDArray[Any]:
    try:
        # Mapping checks the header against the file's length before anything is allocated.
        array = _mapped(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except Exception as error:  # the header is Python source, and fails in as many ways
        raise InputError(f"{path}: not a whole .npy file of numbers ({str(error)[:100]})") from None
    # The format has no names for ml_dtypes' types, which it stores as plain bytes.
    if _is_foreign(dtype) and array.dtype == np.dtype((np.void, dtype.itemsize)):
        array = array.view(dtype)
    if array.dtype.newbyteorder("=") != dtype:
        raise InputError(f"{path}: holds {array.dtype.name}, and the function takes {dtype.name} here")
    check_size(str(path), array.shape, dtype)
    return np.asarray(array, dtype)


def _nested(part: NDArray[Any]) -> str:
    """With the fewest digits that give each value back."""
    if part.ndim <= 1:
        numbers = part.reshape(-1).view(np.uint8) if part.dtype == bool else part.reshape(-1)
        return " ".join(str(value).removesuffix(".0") for value in numbers)
    return "".join(f"[{_nested(row)}]" for row in part)


def deliver(array: NDArray[Any], element: str, path: Path | None) -> None:
    """Writes a result to a `.npy` file, or prints it in the form that `read` takes."""
    if path:
        plain = array.view((np.void, array.itemsize)) if _is_foreign(array.dtype) else array
        np.save(content := io.BytesIO(), plain, allow_pickle=False)
        files.write_whole(path, content.getvalue())
    elif array.size > PRINT_LIMIT:
        raise InputError(f"the result has more than {PRINT_LIMIT} elements to print; give --output R.npy")
    else:
        print(*array.shape, f"{element}={_nested(array) if array.size else ''}", sep="x")
