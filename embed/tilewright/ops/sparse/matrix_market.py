"""Reads Matrix Market files, plain or compressed."""

import bz2
import gzip
import io
import math
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from tilewright.support.errors import InputError
from tilewright.support.files import read_at_most, read_bytes

from .limits import check_size

MAX_FILE_BYTES = 64 << 20

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_BANNER = re.compile(
    r"%%matrixmarket\s+matrix\s+(coordinate|array)\s+(real|double|integer|unsigned-integer|pattern|complex)"
    r"\s+(general|symmetric|skew-symmetric|hermitian)\s*(%.*)?"
)
_INDEX = r"[0-9]{1,18}"
_REAL = r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[ed][-+]?[0-9]+)?|inf|infinity|nan)"
# By the banner's field: the words of a value, each with its description.
_VALUES = {
    "real": {"a real number": _REAL},
    "integer": {"an integer": r"[-+]?[0-9]+"},
    "unsigned-integer": {"an unsigned integer": r"\+?[0-9]+"},
    "pattern": {},
}


def _content(path: Path) -> bytes:
    content = read_bytes(path, MAX_FILE_BYTES)
    if decompressor := _DECOMPRESSORS.get(path.suffix.lower()):
        try:
            with decompressor(io.BytesIO(content)) as file:
                content = read_at_most(file, MAX_FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path}: cannot be decompressed: {error}") from None
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{path}: decompresses to more than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return content


def read_matrix_market(path: Path) -> scipy.sparse.coo_array:
    """Not by SciPy's reader, which takes "1,5" for 1 and "1.5D+02" for 1.5, ignores further columns,
    allocates whatever the size line asks for, and crashes on a last line that ends in a space."""
    # The format is ASCII. Comments may be in any encoding, and are not read.
    text = io.StringIO(_content(path).decode("utf-8-sig", errors="replace").lower(), newline=None)
    lines = ((number, stripped) for number, line in enumerate(text, 1) if (stripped := line.strip()))
    number, line = next(lines, (1, ""))

    def refusal(number: int, cause: str) -> InputError:
        return InputError(f"{path}:{number}: {cause}")

    def words_of(number: int, line: str, pattern: re.Pattern[str], expected: str) -> list[str]:
        if not pattern.fullmatch(line):
            raise refusal(number, f"expected {expected}, found {line[:60]!r}")
        return line.split()

    if not (banner := _BANNER.fullmatch(line)):
        raise refusal(
            number, "expected '%%MatrixMarket matrix coordinate real general' or the like, in ASCII or UTF-8"
        )
    form, field, symmetry = banner[1], banner[2].replace("double", "real"), banner[3]
    is_sparse, is_general, is_skew = form == "coordinate", symmetry == "general", symmetry == "skew-symmetric"
    if field == "complex" or (form, field) == ("array", "pattern"):
        raise refusal(number, f"'{form} {field}' matrices are not supported")
    if is_skew and field == "unsigned-integer":
        raise refusal(number, "unsigned integers cannot be skew-symmetric")

    lines = ((number, line) for number, line in lines if not line.startswith("%"))
    number, line = next(lines, (number + 1, ""))
    count, names = (3, "rows, columns and entries") if is_sparse else (2, "rows and columns")
    sizes = re.compile(r"\s+".join([_INDEX] * count))
    rows, columns, *stated = map(int, words_of(number, line, sizes, f"the numbers of {names}"))
    entries = stated[0] if is_sparse else rows * columns
    check_size(f"{path}:{number}", rows, columns, entries)
    if not is_general and rows != columns:
        raise refusal(number, f"a {symmetry} matrix must be square")
    if not is_general and not is_sparse:
        entries = rows * (rows - 1 if is_skew else rows + 1) // 2

    parts = ({"a row": _INDEX, "a column": _INDEX} if is_sparse else {}) | _VALUES[field]
    entry, expected = re.compile(r"\s+".join(parts.values())), ", ".join(parts)
    # An array goes column by column, over the lower triangle if it has a symmetry.
    places = ((r + 1, c + 1) for c in range(columns) for r in range(0 if is_general else c + is_skew, rows))
    stored: list[tuple[int, int, float]] = []
    sides: set[tuple[int, int]] = set()
    found = 0
    for found, (number, line) in enumerate(lines, 1):
        words = words_of(number, line, entry, expected)
        if found > entries:
            raise refusal(number, f"more than the {entries} entries that the size line gives")
        row, column = (int(words[0]), int(words[1])) if is_sparse else next(places)
        if not (1 <= row <= rows and 1 <= column <= columns):
            raise refusal(number, f"({row}, {column}) is outside {rows} x {columns}")
        word = "1" if field == "pattern" else words[-1].lstrip("+").replace("d", "e")
        if math.isinf(value := float(word)) and "inf" not in word:
            raise refusal(number, f"{word[:60]} is too large for float64")
        if value or is_sparse:
            stored.append((row - 1, column - 1, value))
            if not is_general and row != column:
                if (column, row) in sides:
                    raise refusal(number, f"a {symmetry} file lists only one side of the diagonal")
                sides.add((row, column))
                stored.append((column - 1, row - 1, -value if is_skew else value))
    if found < entries:
        raise refusal(number, f"the file ends after {found} of {entries} entries")
    table = np.array(stored).reshape(-1, 3)
    return scipy.sparse.coo_array((table[:, 2], table[:, :2].T.astype(np.int32)), (rows, columns))
