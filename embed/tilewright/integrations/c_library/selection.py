"""What the user wants in a library."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from tilewright.library import Element, Library, Product
from tilewright.ops.epilogue import forms, text
from tilewright.ops.operation import lacks_precision
from tilewright.ops.quantized.formats import Format, formats, look_up_format
from tilewright.support.errors import InputError
from tilewright.support.names import look_up

from .gemm_plans import Fused, Sample, general_sample

# The first is the default.
_ACTIVATIONS = ("s8", "f32")


def stored_as(value: Element, library: Library) -> list[Element]:
    outs = (library.elements[name] for name in (value.name, *value.to))
    return [out for out in outs if not lacks_precision(value, out)]


class Fusion(NamedTuple):
    """What one `--fuse` asks for."""

    steps: text.Parsed
    # None for each product's own.
    out: Element | None = None

    @classmethod
    def parse(cls, option: str, library: Library) -> Self:
        known, steps, outs = [*library.flagged, *library.steps, *library.elements], [], set()
        for word in option.split(","):
            name = look_up("epilogue step or output type", word.partition(":")[0].strip(), known)
            if name in library.elements:
                outs.add(library.elements[name])
            else:
                steps.append(word.strip())
        if len(outs) > 1:
            raise InputError(f"--fuse {option}: name one output type; give --fuse again for another")
        return cls(text.parse(steps, library), *outs)

    def on(self, product: Product, library: Library) -> Fused | None:
        """None if the product cannot take it."""
        try:
            fused = Fused(self.out or product.out, self.steps.on(product.sum, library))
        except InputError:
            return None
        value = forms.value_after(fused.steps, product.sum, library)
        return fused if fused.out in stored_as(value, library) else None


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
        fused = [Fusion.parse(option, library) for option in fusions]
        return cls(products, fused, variants, chosen, kinds or _ACTIVATIONS[:1])
