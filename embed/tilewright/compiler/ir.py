"""Writes LLVM IR that calls the library. What it gives as a constant folds away in the link step."""

import itertools
import operator
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from tilewright.library import library_for
from tilewright.machine.target import Target

from . import data, signatures

# A value in IR: a number, `%local` or `@global`.
Value = int | str

# With "no-builtins", LLVM never turns a loop into a call of memset or memcpy.
ATTRIBUTES = 'nounwind "no-builtins"'

# Gives the library the form of an epilogue's list, by a number in a kernel's flags.
KNOWN_STEPS = "tw_known_steps"

# The target's features, as the entry points take them. The link step defines it.
CPU_DATA = "tw_cpu_data"

_FOLDS = {"add": operator.add, "mul": operator.mul, "urem": operator.mod}


def word_type(target: Target) -> str:
    return f"i{target.pointer_bits}"


class Module:
    """`str()` gives its text."""

    def __init__(self, target: Target) -> None:
        self.target, self.library, self.word = target, library_for(target), word_type(target)
        self._declarations: dict[str, str] = {}
        self._definitions: list[Body | str] = []
        self._arrays: dict[str, str] = {}
        # The address of each tw_epilogue that is a form, from number 1, by anything that identifies it.
        self.known_steps: dict[object, str] = {}

    def __str__(self) -> str:
        return "\n".join(map(str, [*self._declarations.values(), *self._definitions, *self._table(), ""]))

    def _table(self) -> Iterator["Body"]:
        if self.known_steps:
            body = Body(self, f"ptr @{KNOWN_STEPS}", ["i32 %number"], "alwaysinline")
            for number, address in enumerate(self.known_steps.values(), 1):
                body.finish_if(body.value(f"icmp eq i32 %number, {number}"), [f"ret ptr {address}"])
            body.do("unreachable")
            yield body

    def add(self, definition: "Body | str") -> None:
        self._definitions.append(definition)

    def function(self, head: str, parameters: Iterable[str], attributes: str = "") -> "Body":
        """`head` is as in IR, such as `internal i32 @name`, and so are the `parameters`: `ptr %out`."""
        self._definitions.append(body := Body(self, head, parameters, attributes))
        return body

    def machine_code(self, head: str, parameters: Iterable[str], hex_code: str) -> None:
        """Defines a function by its bytes, because llvmlite assembles only for the host."""
        code = [f"i8 {byte}" for byte in bytes.fromhex(hex_code)]
        prologue = f"prologue [{len(code)} x i8] [{', '.join(code)}]"
        self.function(head, parameters, f"naked noinline optnone {prologue}").do("unreachable")

    def keep(self, symbols: Sequence[str]) -> None:
        """Keeps functions of the library that nothing in the IR calls."""
        array = f"[{len(symbols)} x ptr] [{', '.join(f'ptr {self.address(each)}' for each in symbols)}]"
        self._definitions.append(f'@llvm.compiler.used = appending global {array}, section "llvm.metadata"')

    def defines(self, name: str) -> bool:
        return any(isinstance(each, Body) and each.name == name for each in self._definitions)

    def address(self, symbol: str) -> str:
        """Of a function in the library. It is declared by any type, as calls state their own."""
        self._declarations.setdefault(symbol, f"declare void @{symbol}()")
        return f"@{symbol}"

    def outside_array(self, name: str) -> str:
        """The address of constant bytes that `data.py` defines later."""
        self._declarations[name] = f"@{name} = external constant [0 x i8], align {data.ALIGNMENT}"
        return f"@{name}"

    def cpu_data(self) -> str:
        self._declarations[CPU_DATA] = f"@{CPU_DATA} = external constant [8 x i64]"
        return f"@{CPU_DATA}"

    def declared(self, symbol: str) -> signatures.Signature:
        form = signatures.of_symbol(self.library, symbol)
        self._declarations[symbol] = f"declare {form.result} @{symbol}({', '.join(form.parameters)})"
        return form

    def members(self, struct: str, values: Mapping[str, Value]) -> list[str]:
        """Each member of a struct of the library, with its type. Those left out of `values` are zero."""
        members = self.library.structs[struct]
        assert values.keys() <= members.keys(), values.keys() - members.keys()
        return [typed("ptr" if members[name] else self.word, values.get(name, 0)) for name in members]

    def constant(self, struct: str, *rows: Mapping[str, Value]) -> str:
        """The address of a constant array of structs."""
        name = f"@{struct}.{len(self._definitions)}"
        members = [member for row in rows for member in self.members(struct, row)]
        kinds = ", ".join(member.split()[0] for member in members)
        self._definitions.append(f"{name} = private constant {{{kinds}}} {{{', '.join(members)}}}")
        return name

    def array(self, kind: str, items: Sequence[Value]) -> str:
        """The address of a constant array. Equal ones share it."""
        content = f"[{len(items)} x {kind}] [{', '.join(f'{kind} {item}' for item in items)}]"
        if content not in self._arrays:
            self._arrays[content] = f"@array.{len(self._arrays)}"
            self.add(f"{self._arrays[content]} = private constant {content}")
        return self._arrays[content]

    def rolled_loop(self) -> str:
        """The metadata of one loop that is not to be unrolled."""
        name = f"!{len(self._definitions)}"
        self.add(f'{name} = distinct !{{{name}, !{{!"llvm.loop.unroll.disable"}}}}')
        return name

    def specialise(self, name: str, symbol: str, *constants: Value, linkage: str = "") -> str:
        """Defines `name` as the library's `symbol`, with `constants` for its last parameters."""
        form = self.declared(symbol)
        kinds = form.parameters[: len(form.parameters) - len(constants)]
        passed = [f"%a{number}" for number in range(len(kinds))]
        body = self.function(f"{linkage} {form.result} @{name}".strip(), map(typed, kinds, passed))
        body.do(f"ret {form.result} {body.call(symbol, *passed, *constants)}".strip())
        return f"@{name}"


def real(number: float) -> str:
    """A float or a double, which must hold it exactly. IR writes either as the bits of the double."""
    return f"0x{struct.pack('>d', number).hex()}"


def typed(kind: str, value: Value) -> str:
    return f"{kind} {'null' if (kind, value) == ('ptr', 0) else value}"


class Body:
    """A function of a Module. Numbers are words, and arithmetic on constants is worked out at once."""

    def __init__(self, module: Module, head: str, parameters: Iterable[str], attributes: str = "") -> None:
        self.module, self.word, self.name = module, module.word, head.partition("@")[2]
        # On POWER, RISC-V and s390x, a caller in C takes the whole register for an int's value.
        head = head.replace("i32 @", "signext i32 @")
        self._lines = [f"define {head}({', '.join(parameters)}) {ATTRIBUTES} {attributes}".strip() + " {"]
        self._numbers = itertools.count()
        self._slots: list[str] = []

    def __str__(self) -> str:
        return "\n".join([self._lines[0], *self._slots, *self._lines[1:], "}"])

    def do(self, *instructions: str) -> None:
        self._lines += (f"  {instruction}" for instruction in instructions)

    def slot(self, kind: str) -> str:
        """The address of new memory on the stack."""
        name = f"%slot{len(self._slots)}"
        self._slots.append(f"  {name} = alloca {kind}")
        return name

    def value(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.do(f"{name} = {instruction}")
        return name

    def call(self, symbol: str, *arguments: Value) -> str:
        """Of a function in the library. Returns its result, if it has one."""
        form = self.module.declared(symbol)
        instruction = call(
            symbol, (typed(*pair) for pair in zip(form.parameters, arguments, strict=True)), form.result
        )
        if form.result != "void":
            return self.value(instruction)
        self.do(instruction)
        return ""

    def call_outside(self, name: str, typed_arguments: Sequence[str]) -> None:
        """Of a function that another module defines, and that returns nothing."""
        kinds = ", ".join(each.split()[0] for each in typed_arguments)
        self.module._declarations[name] = f"declare void @{name}({kinds})"
        self.do(call(name, typed_arguments))

    def struct(self, struct: str, *rows: Mapping[str, Value]) -> str:
        """The address of an array of structs on the stack."""
        members = [member for row in rows for member in self.module.members(struct, row)]
        address = self.slot(f"[{len(members)} x {self.word}]")
        for number, member in enumerate(members):
            place = self.value(f"getelementptr inbounds {self.word}, ptr {address}, i32 {number}")
            self.do(f"store {member}, ptr {place}")
        return address

    def member(self, struct: str, address: Value, name: str) -> str:
        members = self.module.library.structs[struct]
        place = self.value(
            f"getelementptr inbounds {self.word}, ptr {address}, i32 {list(members).index(name)}"
        )
        return self.value(f"load {'ptr' if members[name] else self.word}, ptr {place}")

    def arithmetic(self, name: str, a: Value, b: Value) -> Value:
        if isinstance(a, int) and isinstance(b, int):
            return int(_FOLDS[name](a, b))
        return self.value(f"{name} {self.word} {a}, {b}")

    def product(self, *factors: Value) -> Value:
        result, *others = factors
        for factor in others:
            result = self.arithmetic("mul", result, factor)
        return result

    def compare(self, relation: str, a: Value, b: Value) -> str:
        return self.value(f"icmp {relation} {self.word} {a}, {b}")

    def all(self, conditions: Iterable[str]) -> str:
        result = "true"
        for condition in conditions:
            result = self.value(f"and i1 {result}, {condition}")
        return result

    def select(self, condition: str, a: Value, b: Value, kind: str | None = None) -> Value:
        kind = kind or self.word
        return a if a == b else self.value(f"select i1 {condition}, {kind} {a}, {kind} {b}")

    def offset(self, pointer: Value, size: Value) -> str:
        return self.value(f"getelementptr i8, ptr {pointer}, {self.word} {size}")

    def words(self, values: Iterable[Value]) -> list[str]:
        return [f"{self.word} {value}" for value in values]

    @contextmanager
    def loop(self, trips: Value) -> Iterator[str]:
        """Repeats what is written inside, at least once. Gives the number of the trip."""
        label = f"b{next(self._numbers)}"
        self.do(f"br label %{label}.before", f"{label}.before:", f"br label %{label}", f"{label}:")
        yield (trip := self.value(f"phi {self.word} [0, %{label}.before], [%{label}.next, %{label}.latch]"))
        self.do(f"br label %{label}.latch", f"{label}.latch:")
        self.do(f"%{label}.next = add nuw nsw {self.word} {trip}, 1")
        more, rolled = self.compare("ult", f"%{label}.next", trips), self.module.rolled_loop()
        self.do(f"br i1 {more}, label %{label}, label %{label}.end, !llvm.loop {rolled}", f"{label}.end:")

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """What is written inside runs only if the condition holds."""
        label = f"b{next(self._numbers)}"
        self.do(f"br i1 {condition}, label %{label}, label %{label}.end", f"{label}:")
        yield
        self.do(f"br label %{label}.end", f"{label}.end:")

    def finish_if(self, condition: str, instructions: Sequence[str]) -> None:
        """Branch off to `instructions`, which end in a `ret`."""
        label = f"b{next(self._numbers)}"
        self.do(f"br i1 {condition}, label %{label}, label %{label}.else")
        self._lines.append(f"{label}:")
        self.do(*instructions)
        self._lines.append(f"{label}.else:")

    def finish_unless(self, conditions: Iterable[str], instructions: Sequence[str]) -> None:
        self.finish_if(self.value(f"xor i1 {self.all(conditions)}, true"), instructions)


def call(function: str, arguments: Iterable[str], result: str = "void") -> str:
    return f"call {result} @{function}({', '.join(arguments)})"
