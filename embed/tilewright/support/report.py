"""Prints results."""

import operator
from collections.abc import Iterable, Sequence


def text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.2f}" if cell < 10 else f"{cell:.1f}"
    return "-" if cell is None else str(cell)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> str:
    """Aligned columns: so many to the `left`, and the others to the right. None is a dash."""
    lines = [list(header), *([text(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligners = [str.ljust if number < left else str.rjust for number in range(len(widths))]
    return "\n".join("  ".join(map(operator.call, aligners, line, widths)).rstrip() for line in lines)
