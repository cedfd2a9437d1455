"""The formats of quantised weights that a library has."""

import functools
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field

from tilewright.library import Library, Product
from tilewright.support.errors import InputError
from tilewright.support.names import look_up

_LARGEST_BLOCK = 1 << 30


@dataclass(frozen=True)
class Format:
    name: str
    # Its bits in a call's flags.
    flag: int
    # The number of its type in GGUF files.
    ggml: int | None
    # In the code of one weight.
    bits: int
    # The weights in a block, or 0 if the caller chooses a multiple of `group`.
    block: int
    group: int
    # The bytes of a block in a file, and those before the codes of a block in a panel.
    file_bytes: int
    header_bytes: int
    # `quantize_rhs` writes it.
    quantize: bool
    # The products whose tiles can decode it, by the type of the activations.
    products: Mapping[str, Product] = field(compare=False)

    def product(self, activations: str) -> Product:
        if not isinstance(activations, str) or activations not in self.products:
            known = " or ".join(map(repr, self.products))
            raise ValueError(f"activations must be {known}, not {activations!r}")
        return self.products[activations]

    def types(self, activations: str) -> str:
        """As `explain` and tuning files name its products."""
        return f"{activations}:{self.name}"


@functools.cache
def formats(library: Library) -> dict[str, Format]:
    """The formats that the library has tiles for, by name."""
    products = library.products_of("quantized")
    return {
        name: Format(
            name,
            **{key: facts[key] for key in ("flag", "ggml", "block", "group", "header_bytes", "quantize")},
            bits=facts["parts"]["code"]["bits"],
            file_bytes=sum(facts["fields"].values()),
            products={lhs: products[product] for lhs, product in facts["products"].items()},
        )
        for name, facts in library.operations["quantized"]["formats"].items()
        if facts["products"]
    }


def look_up_format(name: str, library: Library) -> Format:
    """In any letter case."""
    return formats(library)[look_up("format", name, formats(library))]


def checked_block(block: int, group: int) -> int:
    if not isinstance(block, numbers.Integral):
        raise TypeError(f"block must be an integer, not {block!r}")
    if not 0 < block <= _LARGEST_BLOCK or block % group:
        raise InputError(f"block must be a multiple of {group}, from {group} to 2**30, not {block}")
    return int(block)


def check_depth(format: Format, k: int) -> None:
    if format.block and k % format.block:
        raise InputError(f"K = {k} is no multiple of {format.name}'s block, {format.block}")


def panel_columns(library: Library) -> int:
    return int(library.operations["quantized"]["panel"])
