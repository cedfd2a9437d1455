"""What the user wants in a library."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from tilewright.library import Element, Library, Product
from tilewright.machine.architectures import look_up
from tilewright.support.errors import InputError


class Fusion(NamedTuple):
    """An epilogue that is compiled into variants."""

    steps: frozenset[str] = frozenset()
    # None for each product's own.
    out: Element | None = None

    @classmethod
    def parse(cls, text: str, library: Library) -> Self:
        known = [*library.steps, *library.elements]
        names = {look_up("epilogue step or output type", name.strip(), known) for name in text.split(",")}
        outs = [library.elements[name] for name in names if name in library.elements]
        if len(outs) > 1:
            raise InputError(f"--fuse {text}: name one output type; give --fuse again for another")
        return cls(frozenset(names.intersection(library.steps)), *outs)


class Selection(NamedTuple):
    products: Sequence[Product]
    fusions: Sequence[Fusion]
    # The most variants, for the plain products and again for each fusion.
    variants: int

    @classmethod
    def parse(cls, library: Library, types: Sequence[str], fusions: Sequence[str], variants: int) -> Self:
        """With no `types`, it has them all."""
        named = {
            look_up("product", name.strip(), library.products) for each in types for name in each.split(",")
        }
        products = [product for name, product in library.products.items() if name in named or not named]
        return cls(products, [Fusion.parse(text, library) for text in fusions], variants)
