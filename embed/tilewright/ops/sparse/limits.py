"""The largest matrix that a kernel is made for."""

from tilewright.support.errors import InputError

MAX_EXTENT = 1 << 16
MAX_ENTRIES = 1 << 20


def check_size(place: str, rows: int, columns: int, entries: int) -> None:
    if max(rows, columns) > MAX_EXTENT:
        raise InputError(f"{place}: {rows} x {columns} is past the limit of {MAX_EXTENT} rows or columns")
    if entries > MAX_ENTRIES:
        raise InputError(f"{place}: {entries} entries are past the limit of {MAX_ENTRIES}")
