"""The formats of quantised weights that the types.yaml files define."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from .documents import Document
from .model import Format, Part, SpecError
from .type_tables import entries_of

_REAL_BITS = {"f32": 32, "f16": 16, "bf16": 16, "u8": 8, "e8": 8}
# The depth that a tile takes at a time, unless a format asks for less.
GROUP = 32

# What tiles can compute, with no spaces.
_MEANING = re.compile(
    r"scale(?:\*subscale|\*\(subscale-(?P<subscale>\d{1,3})\))?"
    r"\*(?:code|\(code-(?:(?P<code>\d{1,3})|zero_point)\)|table\[code\])"
    r"(?:(?P<sign>[+-])offset(?:\*suboffset)?)?",
    re.ASCII,
)
_FORM = (
    "scale * code, where scale may be followed by * subscale or * (subscale - N), code may be (code - N), "
    "(code - zero_point) or table[code], and + or - offset, or offset * suboffset, may end it"
)


def _format(name: str, facts: dict[str, Any], place: Callable[..., str]) -> Format:
    meaning = _MEANING.fullmatch("".join(facts["meaning"].lower().split()))
    if not meaning:
        raise SpecError(f"{place('meaning')}: no tile computes this; write {_FORM}")
    used, given = set(re.findall("[a-z_]+", meaning[0])), {*facts["parts"], *facts.keys() & {"table"}}
    for missing in sorted(used - given):
        raise SpecError(f"{place('meaning')}: it uses {missing}, which the format lacks; add it")
    for idle in sorted(given - used):
        raise SpecError(f"{place('meaning')}: it does not use {idle}; use it, or remove it")
    block = facts.get("block", 0)
    parts = {
        key: Part(
            bits=part.get("bits") or _REAL_BITS[part["type"]],
            type=part.get("type", ""),
            signed=part.get("signed", False),
            every=block if "type" in part else part.get("every", 1),
            zero=int(meaning.groupdict().get(key) or 0),
            snippet=part.get("from", ""),
            place=place("parts", key),
        )
        for key, part in facts["parts"].items()
    }
    return Format(
        *(name, facts["code"], block, facts.get("group", GROUP), parts, facts["meaning"]),
        fields=facts.get("fields", {}),
        table=tuple(facts.get("table", ())),
        offset_sign=int(f"{meaning['sign']}1") if meaning["sign"] else 0,
        ggml=facts.get("ggml"),
        quantize=facts.get("quantize", False),
    )


def _fault(each: Format) -> str | None:
    """What the schema cannot say."""
    parts, code = each.parts, each.parts["code"]
    sub_blocks = {part.every for name, part in parts.items() if name.startswith("sub")}
    is_plain = parts.keys() <= {"scale", "zero_point", "code"} and not (each.table or code.signed)
    in_file = [bool(each.fields), *(bool(part.snippet) for part in parts.values())]
    is_ours = is_plain and not each.block and each.group == GROUP and code.zero == 1 << code.bits - 1
    faults = {
        "this name means something else; choose another": re.fullmatch(r"mask|u\d+", each.name.lower()),
        "each weight has a code; remove its `every`": code.every > 1,
        "give subscale and suboffset one `every`, 16 or 32": 1 in sub_blocks or len(sub_blocks) > 1,
        "suboffset needs a subscale": "suboffset" in parts and "subscale" not in parts,
        "zero_point goes with no offset, subscale or signed code": "zero_point" in parts and not is_plain,
        f"the table must have {1 << code.bits} values, for an unsigned code": each.table
        and (len(each.table) != 1 << code.bits or code.signed),
        "the codes less their zero must lie from -128 to 127": "zero_point" not in parts
        and not -128 <= min(each.values) <= max(each.values) < 128,
        "the sum over a block could overflow 32 bits; take less from subscale": "subscale" in parts
        and each.block * 127 * max(map(abs, each.values)) * max(map(abs, parts["subscale"].values)) >> 31,
        "with a block, it needs fields of 4 bytes or more, a `from` in every part, and no group": each.block
        and not (all(in_file) and sum(each.fields.values()) >= 4 and each.group == GROUP),
        "with no block, it has no fields and no `from`; add `block`": not each.block and any(in_file),
        "with no block, it is scale * (code - N or zero_point), on 2, 4 or 8 bits": not each.block
        and not (is_plain and code.bits in (2, 4, 8) and parts["scale"].type != "e8"),
        "only a format with a block has a ggml type": each.ggml is not None and not each.block,
        "quantize needs a bf16 scale, no block, and 4 or 8 bits less half their range": each.quantize
        and not (is_ours and parts["scale"].type == "bf16" and code.bits in (4, 8)),
    }
    return next((message for message, applies in faults.items() if applies), None)


def _checked(name: str, facts: dict[str, Any], place: Callable[..., str]) -> Format:
    """`place` gives the file, the line and the field of some keys of the entry."""
    found = _format(name, facts, place)
    if fault := _fault(found):
        raise SpecError(f"{place()}: {fault}")
    return found


def read(tables: Sequence[Document]) -> tuple[Format, ...]:
    def place_in(table: Document, entry: tuple[str, str]) -> Callable[..., str]:
        return lambda *keys: f"{table.place(*entry, *keys)}: {'.'.join((*entry, *keys))}"

    entries = entries_of(tables, "formats")
    found = tuple(_checked(keys[1], facts, place_in(table, keys)) for table, keys, facts in entries)
    writers: dict[int, Format] = {}
    for each in found:
        code = each.parts["code"]
        if each.quantize and (first := writers.setdefault(code.bits, each)) is not each:
            raise SpecError(
                f"{code.place}: tw.quantize_rhs writes {first.name} for these bits; remove quantize"
            )
    return found
