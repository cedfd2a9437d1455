"""Spells instructions that clang does not know, from the `instructions` and `commands` of an ISA file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


class EncodingError(ValueError):
    """A line that does not fit its encoding."""


@dataclass(frozen=True)
class Line:
    """Assembly that clang accepts, and how the chip's manual spells it, if that differs."""

    assembly: str
    meaning: str | None = None


@dataclass(frozen=True)
class Command:
    """An instruction that hands a word to a unit, and perhaps a second word in a fixed register."""

    assembly: str  # with %0 for the word
    meaning: str
    word: int
    stride_register: str | None
    stride_bits: int

    def difference(self, other: "Command") -> int:
        return self.word ^ other.word


class Encoder:
    def __init__(self, encodings: Mapping[str, Any]) -> None:
        self._instructions: Mapping[str, str] = encodings.get("instructions", {})
        self._commands: Mapping[str, Any] = encodings.get("commands", {})

    def instruction(self, line: str) -> Line:
        """A mnemonic with no encoding is taken to be one of clang's own."""
        mnemonic, _, rest = line.partition(" ")
        if mnemonic not in self._instructions:
            return Line(line)
        form = self._instructions[mnemonic]
        operands = [operand.strip() for operand in rest.split(",") if operand.strip()]
        if len(operands) != (expected := len(set(re.findall(r"\{\d+\}", form)))):
            raise EncodingError(f"{line!r}: {mnemonic} takes {expected} operands")
        try:
            return Line(form.format(*operands), line)
        except (AttributeError, LookupError, ValueError):
            fix = "write its operands as {0}, {1} and so on, and double any other brace"
            raise EncodingError(f"instructions: {mnemonic}: {fix}") from None

    def command(self, line: str) -> Command:
        """A command's name, followed by `field=value` for each field that is not zero."""
        name, *settings = line.split() or [""]
        if name not in self._commands:
            raise EncodingError(f"{line!r}: the commands are {', '.join(self._commands)}")
        command = self._commands[name]
        layouts = {key: command.get(key, {}) for key in ("fields", "stride_fields")}
        words = dict.fromkeys(layouts, 0)
        for setting in settings:
            field, _, text = setting.partition("=")
            key = next((key for key, layout in layouts.items() if field in layout), None)
            if key is None:
                known = ", ".join(field for layout in layouts.values() for field in layout)
                raise EncodingError(f"{line!r}: {name} has no field {field!r}; it has {known}")
            high, low = layouts[key][field]
            if high < low:
                raise EncodingError(f"commands: {name}: {field}: write the high bit first")
            if not text.isdecimal() or int(text) >> high - low + 1:
                raise EncodingError(f"{line!r}: {field} must be from 0 to {(1 << high - low + 1) - 1}")
            words[key] |= int(text) << low
        return Command(
            command["assembly"], line, words["fields"], command.get("stride_register"), words["stride_fields"]
        )
