"""What the user wants in a library."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from tilewright.library import Element, Library, Product
from tilewright.machine.architectures import look_up
from tilewright.ops.quantized.formats import Format, formats, look_up_format
from tilewright.support.errors import InputError

from .gemm_plans import Sample, general_sample

# The first is the default.
_ACTIVATIONS = ("s8", "f32")


class Fusion(NamedTuple):
    """An epilogue that is compiled into variants."""

    steps: frozenset[str] = frozenset()
    # None for each product's own.
    out: Element | None = None

    @classmethod
    def parse(cls, text: str, library: Library) -> Self:
        known = [*library.flagged, *library.elements]
        names = {look_up("epilogue step or output type", name.strip(), known) for name in text.split(",")}
        outs = [library.elements[name] for name in names if name in library.elements]
        if len(outs) > 1:
            raise InputError(f"--fuse {text}: name one output type; give --fuse again for another")
        return cls(frozenset(names.intersection(library.flagged)), *outs)


def _names(options: Sequence[str]) -> list[str]:
    return [name.strip() for each in options for name in each.split(",")]


def named_formats(library: Library, options: Sequence[str]) -> list[Format]:
    """With no names, all of them."""
    named = {look_up_format(name, library).name for name in _names(options)}
    return [each for name, each in formats(library).items() if name in named or not named]


class Selection(NamedTuple):
    products: Sequence[Product]
    fusions: Sequence[Fusion]
    # The most variants, for the plain products and again for each fusion.
    variants: int
    formats: Sequence[Format] = ()
    activations: Sequence[str] = _ACTIVATIONS[:1]
    # The dense products whose plans get variants.
    sample: Sample = general_sample

    @classmethod
    def parse(
        cls,
        library: Library,
        types: Sequence[str],
        fusions: Sequence[str],
        variants: int,
        formats: Sequence[str] = (),
        activations: Sequence[str] = (),
    ) -> Self:
        """With neither `types` nor `formats`, it has all of both."""
        has_all = not types and not formats
        named = {look_up("product", name, library.products) for name in _names(types)}
        products = [product for name, product in library.products.items() if name in named or has_all]
        if fusions and not products:
            raise InputError("--fuse is for dense products; name some with --types")
        chosen = named_formats(library, formats) if formats or has_all else []
        if activations and not chosen:
            raise InputError("--activations is for quantised weights; name some with --formats")
        kinds = sorted({look_up("type of activations", name, _ACTIVATIONS) for name in _names(activations)})
        fused = [Fusion.parse(text, library) for text in fusions]
        return cls(products, fused, variants, chosen, kinds or _ACTIVATIONS[:1])
