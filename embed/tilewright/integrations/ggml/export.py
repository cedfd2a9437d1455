"""Builds the back end: the C in src/, against the user's ggml headers, with the C library inside it."""

import importlib.resources
from collections.abc import Sequence
from pathlib import Path

from tilewright.compiler import outputs, toolchain
from tilewright.integrations.c_library import building
from tilewright.integrations.c_library.gemm_plans import layer_sample
from tilewright.integrations.c_library.initialisers import array, macros
from tilewright.integrations.c_library.machines import Machines
from tilewright.integrations.c_library.selection import Selection, named_formats
from tilewright.integrations.c_library.workshop import Workshop
from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.support import files
from tilewright.support.errors import InputError

from .source import Source

_PURPOSE = "the ggml back end"
# By ggml's type, the product that takes such weights and its f32 activations.
DENSE = {"F16": "f32f16f32", "BF16": "f32bf16f32"}
# More than the products of a model's layers reach on one CPU.
VARIANTS = 100
_EXPORTS = "{ global: ggml_backend_init; tw_ggml_refusal; local: *; };"


def _selection(target: Target, names: Sequence[str], variants: int) -> Selection:
    library = library_for(target)
    chosen = named_formats(library, names)
    if strangers := [each.name for each in chosen if names and each.ggml is None]:
        raise InputError(f"--formats: ggml has no type {strangers[0]}")
    products = [library.products[name] for name in DENSE.values()]
    formats = [each for each in chosen if each.ggml is not None]
    return Selection(products, (), variants, formats, ("s8",), layer_sample)


def _tables(selection: Selection, source: Source) -> dict[str, str]:
    dense = zip(DENSE, selection.products, strict=True)
    rows = [
        *((each.flag, each.ggml, True, each.block, each.file_bytes) for each in selection.formats),
        *((each.code, f"GGML_TYPE_{name}", False, 1, each.rhs.size) for name, each in dense),
    ]
    # Older releases compute every node of a graph.
    flag = "GGML_TENSOR_FLAG_COMPUTE"
    facts = macros(
        SOURCE_VERSION=f'"{source.version}"',
        SOURCE_COMMIT=f'"{source.commit}"',
        COMPUTE_FLAG=flag if flag in source.headers["ggml.h"] else 0,
    )
    return {"ggml_types.h": array("const type_entry types", rows), "ggml_source.h": facts}


def write(target: Target, folder: Path, formats: Sequence[str], variants: int, output: Path) -> None:
    machines, source = Machines(target), Source.read(folder)
    selection = _selection(target, formats, variants)
    outputs.check_place(output)
    toolchain.program(_PURPOSE)
    own = dict(building.packaged(importlib.resources.files(__package__) / "src"))
    with Workshop(target, _PURPOSE) as workshop:
        workshop.add(building.headers(target) | source.headers | _tables(selection, source) | own)
        # First, since the kernels take far longer, and these are what may not fit.
        try:
            workshop.compile([name for name in own if name.endswith(".c")])
        except InputError as error:
            raise InputError(f"{source.folder}: this ggml's interface is not one we know: {error}") from None
        building.add_library(workshop, machines, selection)
        files.write_whole(output, workshop.shared("libggml-tilewright.so", _EXPORTS))
