"""Python's values as C initialisers."""

from collections.abc import Iterable, Mapping


def initialiser(value: object) -> str:
    """A string is C already. A mapping's keys are members, which may be nested: `outer.inner`."""
    if isinstance(value, Mapping):
        return initialiser([f".{name} = {initialiser(each)}" for name, each in value.items()])
    if isinstance(value, list | tuple):
        return f"{{{', '.join(map(initialiser, value))}}}"
    return hex(value) if isinstance(value, int) else str(value)


def array(declaration: str, rows: Iterable[object], *, terminated: bool = True) -> str:
    """If it is `terminated`, a row of zeros follows the others."""
    lines = (f"  {initialiser(row)},\n" for row in [*rows, *([[0]] if terminated else [])])
    return f"static {declaration}[] = {{\n{''.join(lines)}}};\n"


def macros(**values: object) -> str:
    return "".join(f"#define {name} {initialiser(value)}\n" for name, value in values.items())
