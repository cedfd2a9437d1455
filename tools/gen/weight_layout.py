"""Where the parts of a format lie in a panel, and the moves that bring them there from a file.

ukernels/quantized/format.h has the layout, and the structs that these fill.
"""

import collections
from collections.abc import Iterator
from typing import NamedTuple

from tools.spec import file_bits
from tools.spec.model import Format, Part

PANEL = 16
_WORD_BYTES = 4
_GROUP_STEPS = 8
_REAL_PARTS = ("scale", "offset", "zero_point")
_SUB_PARTS = ("subscale", "suboffset")
# Activations are summed 16 at a time, and a 16-bit lane holds 8 products with a value of this size.
_LARGEST_CORRECTED = 32


class Move(NamedTuple):
    """A tw_move."""

    source: int
    place: int
    size: int
    rotation: int
    mask: int


def _flip(part: Part) -> int:
    return part.signed << part.bits - 1


def _zero(each: Format) -> int:
    """What is added to a value to make it an unsigned code."""
    code = each.parts["code"]
    if "zero_point" in each.parts:
        return 128 if code.bits == 8 else 0
    return max(-min(each.table), 0) if each.table else _flip(code) + code.zero


def _largest_value(each: Format) -> int:
    return _zero(each) if "zero_point" in each.parts and _zero(each) else max(map(abs, each.values))


def code_bits(each: Format) -> int:
    """What a tile must allow for."""
    if _zero(each) and _largest_value(each) > _LARGEST_CORRECTED:
        return 8
    return max(max(each.table) + _zero(each), 1).bit_length() if each.table else each.parts["code"].bits


def members(each: Format) -> dict[str, int]:
    """Those of its tw_format that are numbers."""
    parts, code = each.parts, each.parts["code"]
    found = {"bits": code.bits, "flip": _flip(code), "zero": _zero(each), "largest": _largest_value(each)}
    found |= {"block": each.block, "group": each.group, "offset_sign": each.offset_sign}
    found["has_table"] = int(bool(each.table))
    place = 0
    for name in filter(parts.__contains__, _REAL_PARTS):
        found[f"{name}.place"], place = place, place + PANEL * parts[name].bits // 8
    subs, used = {name: parts[name] for name in _SUB_PARTS if name in parts}, 0
    for name, part in subs.items():
        start = used if used + part.bits <= 8 else 8
        facts = {"bits": part.bits, "flip": _flip(part), "zero": _flip(part) + part.zero}
        facts |= {"place": place + start // 8 * PANEL, "shift": start % 8}
        found |= {f"{name}.{key}": value for key, value in facts.items()}
        used = start + part.bits
    if subs:
        found |= {"sub_block": parts["subscale"].every, "sub_bytes": -(-used // 8) * PANEL}
        place += each.block // found["sub_block"] * found["sub_bytes"]
    return found | {"header_bytes": place}


def table(each: Format) -> list[int]:
    return [value + _zero(each) for value in each.table]


def _line_and_shift(step: int, bit: int, bits: int) -> tuple[int, int]:
    """Of one bit of a step's codes."""
    (group, step), (in_a_line, spare) = divmod(step, _GROUP_STEPS), divmod(8, bits)
    if step < in_a_line * bits:
        return group * bits + step // in_a_line, step % in_a_line * bits + bit
    line, shift = divmod((step - in_a_line * bits) * bits + bit, spare)
    return group * bits + line, 8 - spare + shift


def _destinations(each: Format) -> Iterator[tuple[int, int, int, int]]:
    """For each bit of a file's block: its place; where its 16 cells start, their size, and its bit there."""
    layout = members(each)
    for name, values in file_bits.of_parts(each).items():
        for index, sources in enumerate(values):
            for bit, source in enumerate(sources):
                if name in _REAL_PARTS:
                    yield source, layout[f"{name}.place"], len(sources) // 8, bit
                elif name in _SUB_PARTS:
                    place = layout[f"{name}.place"] + index * layout["sub_bytes"]
                    yield source, place, 1, layout[f"{name}.shift"] + bit
                else:
                    step, byte = divmod(index, _WORD_BYTES)
                    line, shift = _line_and_shift(step, bit, len(sources))
                    place = layout["header_bytes"] + line * PANEL * _WORD_BYTES
                    yield source, place, _WORD_BYTES, 8 * byte + shift


def moves(each: Format) -> list[Move]:
    """In the order of the file's words. They start at the byte that needs the fewest moves."""
    destinations, last = list(_destinations(each)), sum(each.fields.values()) - _WORD_BYTES

    def starting_at(phase: int) -> list[Move]:
        masks: dict[tuple[int, int, int, int], int] = collections.defaultdict(int)
        for source, place, size, bit in destinations:
            word = min(max(source // 8 - (source // 8 - phase) % _WORD_BYTES, 0), last)
            masks[word, place, size, (bit - source + 8 * word) % 32] |= 1 << bit
        return [Move(*key, mask) for key, mask in sorted(masks.items())]

    return min(map(starting_at, range(_WORD_BYTES)), key=len)
