"""The manifest: all that the package needs to know about a library."""

import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tools.gen import epilogue, generate, vector_operations
from tools.paths import ROOT, shown
from tools.spec import declarations
from tools.spec.model import OUTPUT_SHIFT, Product, Project, Tile

from . import linking


def _entry(tile: Tile) -> dict[str, Any]:
    return {
        "name": tile.name,
        "op": tile.op,
        "isa": tile.isa.name,
        "types": tile.product.name,
        "shape": tile.shape,
        "features": tile.isa.features,
        "instruction": tile.atom.instruction,
        "atom": tile.atom.shape,
        "per_cycle": tile.atom.per_cycle,
        "peak": tile.peak,
        "peak_loop": tile.peak_loop,
        "streaming_kernel": tile.streaming_kernel,
        "pass_steps": tile.pass_steps,
        "registers": tile.registers,
        "vector_bits": tile.isa.vector_bits,
        "epilogue_lanes": tile.epilogue_lanes,
        "derived": tile.derived,
        "needs_lhs_panels": tile.needs_lhs_panels,
        "needs_rhs_panels": tile.needs_rhs_panels,
        "any_width": tile.any_width,
        "rounds": tile.atom.rounds,
        **({"formats": tile.formats} if tile.formats else {}),
        **({"details": tile.details} if tile.details else {}),
    }


def _product(product: Product) -> dict[str, Any]:
    parts = {part: getattr(product, part).name for part in ("lhs", "rhs", "out", "sum")}
    return parts | {"code": product.code}


def symbols(files: Sequence[Path], runtime: Sequence[Path]) -> dict[str, Any]:
    """The part that comes from compiled code: the library's pieces, and those of the runtime's object."""
    pieces = dict(sorted((path.stem, path.read_bytes()) for path in files))
    digest = hashlib.sha256(b"".join(hashlib.sha256(piece).digest() for piece in pieces.values()))
    return {
        "digest": digest.hexdigest(),
        "pieces": {name: linking.exported(piece) for name, piece in pieces.items()},
        "runtime": [name for path in runtime for name in linking.exported(path.read_bytes())],
    }


@functools.cache
def _built_from() -> dict[str, str]:
    """The package takes an added library only if these files are its own: they settle how it is called."""
    written = (path for folder in ("ukernels", "embed/native") for path in (ROOT / folder).rglob("*.[ch]"))
    files = sorted([ROOT / "pyproject.toml", ROOT / "tools/engine/manifest.py", *written])
    return {shown(path): hashlib.sha256(path.read_text("utf-8").encode()).hexdigest()[:16] for path in files}


def describe(project: Project, tiles: list[Tile], headers: list[str]) -> dict[str, Any]:
    """All but its `symbols`."""
    operations = generate.described(project, tiles)
    unlisted = [entry for part in operations.values() for entry in part.pop("tiles", ())]
    for op, own in project.own_products.items():
        operations[op]["products"] = {name: _product(product) for name, product in own.items()}
    return {
        "arch": project.arch,
        "built_from": _built_from(),
        "elements": {
            name: {key: getattr(element, key) for key in ("kind", "bits", "code", "numpy", "exact", "real")}
            | {"to": list(element.to), "c": element.c, "mlir": element.mlir}
            for name, element in project.elements.items()
        },
        "products": {name: _product(product) for name, product in project.products.items()},
        "operations": operations,
        **epilogue.describe(project, tiles),
        "output_shift": OUTPUT_SHIFT,
        "structs": declarations.structs(headers),
        "constants": declarations.constants(headers),
        "enums": declarations.enums(headers),
        "tiles": [*map(_entry, tiles), *unlisted],
        "vectors": vector_operations.describe(project),
    }
