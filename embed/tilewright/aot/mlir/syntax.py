"""xDSL's parser, with our limits, and with only the operations that we compile."""

import bisect
import functools
import re
from typing import NoReturn

from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.ir import Operation, TypeAttribute
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from tilewright.support.errors import InputError

from . import grammar
from .advice import advice_on
from .literals import Literals

NESTING_LIMIT = 32
OPERATION_LIMIT = 1 << 14
CODE_LIMIT = 4 << 20  # characters, without the values of tensors
ALIAS_LIMIT = 1 << 14  # characters, with the aliases that it uses written out
_WIDEST_INTEGER = 128
_LANDMARKS = re.compile(
    r"""//[^\n]* | -> | >= | <=
    | "(?:[^"\\\n\v\f]|\\["nt\\]|\\[0-9A-Fa-f]{2})*+" | (?P<bad_string>")
    | (?P<open> (?P<location> (?:^\#[\w$.-]+\ *=\ *)? (?<![\w@%.$])loc\( ) | [(\[{<] )
    | (?P<close> [)\]}>] )""",
    re.VERBOSE | re.MULTILINE,
)


@functools.cache
def _operation(name: str) -> type[Operation] | None:
    if name in ("builtin.module", "module"):
        return builtin.ModuleOp
    name = "func.return" if name == "return" else name
    return type(name, (grammar.Op,), {"name": name}) if grammar.syntax_of(name) else None


class PlacedError(InputError):
    """It names its line already."""


class ParsedFile(Parser):
    """A parsed file, which knows where each of its operations stands."""

    def __init__(self, text: str, name: str) -> None:
        self.literals = Literals(text)
        self._text, self.file = self.literals.code, name
        if len(self._text) > CODE_LIMIT:
            raise InputError(
                f"{name}: apart from its weights, larger than the limit of {CODE_LIMIT >> 20} MiB"
            )
        self._line_ends = [match.start() for match in re.finditer("\n", self._text)]
        self._starts: dict[Operation, int] = {}
        self._alias_lengths: dict[str, int] = {}
        self._operation_start = 0
        context = Context(allow_unregistered=True)  # for attributes; see _get_op_by_name
        context.load_dialect(builtin.Builtin)
        self._text = self._screened()
        try:
            super().__init__(context, self._text, name)
            if self.pos == len(self._text):
                raise InputError(f"{name}: holds no function")
            self.module = self.parse_module()
        except InputError:
            raise
        except ParseError as error:
            self.refuse(error.msg, error.span.start)
        except RecursionError:
            self.refuse("nested too deeply", self.pos)
        except Exception as error:  # xDSL reports some bad input with assertions and errors of any class
            self.refuse(str(error) or "not valid MLIR")

    def line(self, place: Operation | int) -> int:
        position = self._starts[place] if isinstance(place, Operation) else place
        return bisect.bisect_left(self._line_ends, position) + 1

    def refuse(self, message: str, place: Operation | int | None = None) -> NoReturn:
        """At an operation or a position in the text, or else at the operation that is being parsed."""
        self.refuse_line(message, self.line(self._operation_start if place is None else place))

    def refuse_line(self, message: str, line: int) -> NoReturn:
        raise PlacedError(f"{self.file}:{line}: {' '.join(message.split())[:400]}") from None

    def _screened(self) -> str:
        """The text with its debug locations blanked, because xDSL cannot read those that refer forwards."""
        text = list(self._text)
        opened: list[re.Match[str]] = []
        for match in _LANDMARKS.finditer(self._text):
            start = match.start()
            if match["bad_string"]:  # xDSL takes exponential time to find this out
                self.refuse("a string is not closed, or has an unknown escape", start)
            elif match["open"]:
                opened.append(match)
                if len(opened) > NESTING_LIMIT:
                    self.refuse(f"brackets are nested deeper than the limit of {NESTING_LIMIT}", start)
            elif match["close"] and opened and (opening := opened.pop())["location"]:
                span = slice(opening.start(), match.end())
                text[span] = re.sub(".", " ", self._text[span])
        return "".join(text)

    def parse_operation(self) -> Operation:
        outer = self._operation_start
        start = self._operation_start = self.pos
        if len(self._starts) >= OPERATION_LIMIT:
            self.refuse(f"more than the limit of {OPERATION_LIMIT} operations")
        operation = super().parse_operation()
        self._starts[operation], self._operation_start = start, outer
        return operation

    def parse_optional_type(self) -> TypeAttribute | None:
        start = self.pos
        found = super().parse_optional_type()
        if isinstance(found, builtin.IntegerType) and found.width.data > _WIDEST_INTEGER:
            self.raise_error(f"{found} is not a supported element type", start)
        return found

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if (found := _operation(name)) is None:
            self.refuse(f"the operation {name[:60]} is not supported; {advice_on(name)}")
        return found

    def _parse_generic_operation(self, op_type: type[Operation]) -> Operation:
        self.refuse(f"{op_type.name} is in generic form; print it in its usual form")

    def _parse_builtin_dense_attr(self) -> builtin.ArrayAttr:  # type: ignore[override]
        """As the number of its literal, and its type. xDSL would write a splat out in full."""
        with self.in_angle_brackets():
            number = self.parse_optional_integer(allow_boolean=False, allow_negative=False)
            if number is None:
                self.raise_error("dense<...> is not closed")
        self.parse_punctuation(":")
        return builtin.ArrayAttr([builtin.IntAttr(number), self.parse_type()])

    def _parse_alias_def(self) -> None:
        start = self._operation_start = self.pos
        super()._parse_alias_def()
        definition = re.sub(r"//[^\n]*|\s", "", self._text[start : self.pos])
        name, *used = re.findall(r"[!#][\w$.-]+", definition)
        self._alias_lengths[name] = len(definition) + sum(self._alias_lengths.get(each, 0) for each in used)
        if self._alias_lengths[name] > ALIAS_LIMIT:
            self.refuse(f"{name} expands past the limit of {ALIAS_LIMIT} characters")
