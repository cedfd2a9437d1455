"""Safetensors files whose tensors are bytes.

The `safetensors` package would copy each tensor on the way out and on the way in, and aligns none.
"""

import json
import mmap
import os
import stat
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .errors import InputError

METADATA = "__metadata__"
_LENGTH = struct.Struct("<Q")
# The format's own limit.
_MOST_HEADER_BYTES = 100_000_000


def parts(tensors: Mapping[str, memoryview], metadata: Mapping[str, str], alignment: int) -> list[memoryview]:
    """A file, with no copy of the tensors. It may have no gaps, so zeros lengthen each to align the next."""
    header: dict[str, Any] = {METADATA: metadata}
    body, start = [], 0
    for name, data in tensors.items():
        padding = -data.nbytes % alignment
        end = start + data.nbytes + padding
        header[name] = {"dtype": "U8", "shape": [end - start], "data_offsets": [start, end]}
        body += [data, memoryview(bytes(padding))]
        start = end
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH.size + len(text)) % alignment)
    if len(text) > _MOST_HEADER_BYTES:
        raise ValueError(f"the names take more than the {_MOST_HEADER_BYTES} bytes of a safetensors header")
    return [memoryview(_LENGTH.pack(len(text)) + text), *body]


class MappedFile:
    """It stays mapped for as long as a view of any tensor lives."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Opening a FIFO would wait for its writer.
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path}: not a regular file, so it cannot be mapped")
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size <= _LENGTH.size:
                raise InputError(f"{path}: truncated, or not a safetensors file")
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        (length,), rest = _LENGTH.unpack_from(whole), whole[_LENGTH.size :]
        if length > _MOST_HEADER_BYTES or rest[0] != ord("{"):
            raise InputError(f"{path}: not a safetensors file")
        if length > len(rest):
            raise InputError(f"{path}: truncated within its header")
        self._data = rest[length:]
        try:
            self._header: dict[str, Any] = json.loads(str(rest[:length], "utf-8"))
        except (ValueError, RecursionError):
            raise InputError(f"{path}: not a safetensors file: its header is not JSON") from None
        metadata = self._header.pop(METADATA, None)
        self.metadata: dict[str, Any] = metadata if isinstance(metadata, dict) else {}

    def tensors(self) -> Iterator[tuple[str, memoryview]]:
        place = 0
        for start, end, name in sorted((*self._span(name), name) for name in self._header):
            if start != place:
                raise InputError(f"{self._path}: damaged: {name!r} starts at {start}, and not at {place}")
            if end > len(self._data):
                raise InputError(f"{self._path}: truncated: {name!r} lacks {end - len(self._data)} bytes")
            yield name, self._data[start:end]
            place = end
        if place != len(self._data):
            raise InputError(f"{self._path}: damaged: {len(self._data) - place} bytes follow its last tensor")

    def _span(self, name: str) -> tuple[int, int]:
        match self._header[name]:
            case {"dtype": "U8", "shape": [size], "data_offsets": [int(start), int(end)]}:
                if end - start == size and start <= end:
                    return start, end
        raise InputError(f"{self._path}: damaged: {name!r} is not a vector of bytes that fills its offsets")
