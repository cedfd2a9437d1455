"""Tries `quantized` kernels, by name and in each format, so that one which no CPU selects runs too."""

import itertools
from collections.abc import Iterator

import numpy as np

from tilewright.compiler.ir import Module, typed
from tilewright.library import Tile, library_for
from tilewright.machine.target import Target
from tilewright.ops.quantized.formats import formats
from tools.gen.ops.quantized import FACTS
from tools.harness import values, weights
from tools.harness.program import Call
from tools.harness.trials import Trial, around
from tools.harness.values import Array, Rows

from . import Operation

_PANEL = FACTS["panel"]
# The members of a tw_quantized_region that a trial passes.
_MEMBERS = ["rows", "columns", "depth", "lhs", "lhs_row_stride", "rhs", "output.addend", "output.out"]
_MEMBERS += ["output.addend_stride", "output.out_stride", "scratch", "scratch_size"]


def _function(tile: Tile, format_name: str) -> str:
    return f"try_{tile.name if format_name == tile.formats[0] else tile.in_format(format_name)}"


def _define(module: Module, tile: Tile) -> None:
    """Each function imports the weights into the region's `rhs`, and then multiplies."""
    real, word = module.library.products_of(tile.op)[tile.types].sum, module.word
    is_pointer = module.library.structs["tw_quantized_region"]
    parameters = [typed("ptr" if is_pointer[name] else word, f"%{name}") for name in _MEMBERS]
    parameters += [f"{word} %block", "ptr %source", f"{word} %stride", "ptr %scales", "ptr %zero_points"]
    if not module.defines("import"):
        sizes = ["%rhs", "%columns", "%depth"]
        body = module.function("internal void @import", [*parameters, "i32 %flags"], "noinline")
        body.call("tw_import_rhs", "%source", "%stride", *sizes, "%flags")
        body.call(
            "tw_import_codes", "%source", "%stride", 1, "%scales", "%zero_points", *sizes, "%block", "%flags"
        )
        body.do("ret void")
    for name in tile.formats:
        body = module.function(f"void @{_function(tile, name)}", parameters)
        body.do(f"call void @import({', '.join(parameters)}, i32 {formats(module.library)[name].flag})")
        passed = {member: f"%{member}" for member in _MEMBERS}
        region = body.struct("tw_quantized_region", {"lhs_depth_stride": real.size, **passed})
        body.call(tile.in_format(name), region, "%block", real.code << module.library.output_shift)
        body.do("ret void")


def _sources(b: weights.Weights) -> list[int | Array]:
    """What the import takes."""
    source = b.file_rows() if b.format.block else b.parts["code"].astype(np.uint8)
    for each in (source, *b.parts.values()):
        each.flags.writeable = False
    return [b.block, source, source.shape[1], b.parts["scale"], b.parts.get("zero_point", 0)]


def _trial(
    tile: Tile, name: str, target: Target, sizes: tuple[int, ...], number: int, random: np.random.Generator
) -> Trial:
    """`sizes` is M, N, K and the powers of two that scale lhs and rhs. Neither loses anything to rounding."""
    library, (m, n, k, lhs_power, rhs_power) = library_for(target), sizes
    real, format = library.products_of(tile.op)[tile.types].sum, formats(library)[name]
    described = weights.format_of(name, library.operations[tile.op]["formats"][name])
    k, accumulate = k + -k % (format.block or 1), number % 2 == 1
    b = weights.random_weights(described, k, n, format.group * (1 + number % 3), random, rhs_power)
    # The first rows are at the extremes. A 127 makes the scale of a span of lhs exact.
    span = format.block if "subscale" in described.parts else format.group
    a = random.integers(-127, 128, (m, k))
    a[:1], a[1:2], a[:, ::span] = 127, -127, 127
    a = np.ldexp(a, lhs_power + random.integers(-2, 2, (m, k // span + 1))[:, np.arange(k) // span])
    addend = random.integers(-99, 100, (m, n)).astype(np.float32)
    addend.flags.writeable = False

    lhs, out = Rows(a.astype(np.float32), real, 2), Rows(addend, real, 3, blank=True)
    panel_bytes = -(-k // b.block) * format.header_bytes + (k + -k % format.group) * format.bits * _PANEL // 8
    panels = np.full(-(-n // _PANEL) * panel_bytes, 0xFF, np.uint8)
    scratch = np.full(FACTS["least_scratch" if format.quantize else "least_imported_scratch"], 0xFF, np.uint8)
    arguments: list[int | Array] = [
        *(m, n, k, lhs.read_only(), lhs.stride_bytes, panels, addend if accumulate else 0, out.memory),
        *(n * addend.itemsize, out.stride_bytes, scratch, scratch.size, *_sources(b)),
    ]

    def mistake(found: Array) -> str | None:
        """By the bound of docs/quantized.md."""
        start = addend if accumulate else 0
        expected, size = a @ b.matrix + start, np.abs(a) @ b.sizes + np.abs(start)
        return values.first_wrong(found, expected, np.abs(found - expected) <= (k + 4) * 2.0**-24 * size)

    label = f"{tile.name} on {m}x{n}x{k} of {name} in blocks of {b.block}, accumulate={accumulate}"
    call = Call(_function(tile, name), arguments, "start" if number % 5 == 4 else "end", label)
    return Trial(call, out, mistake)


def _trials(tile: Tile, target: Target, random: np.random.Generator) -> Iterator[Trial]:
    assert tile.shape
    m0, n0, _ = tile.shape
    heights = itertools.cycle(range(1, 2 * m0 + 2))
    widths = itertools.cycle(sorted({*around(n0), _PANEL - 1, _PANEL, _PANEL + 3}))
    depths = itertools.cycle([97, 31, 300, 32, 1, 0, 64, 33, 65, 96, 128])
    for name in tile.formats:
        parts = library_for(target).operations[tile.op]["formats"][name]["parts"]
        sizes = [(next(heights), next(widths), next(depths), 0, 0) for _ in range(max(2 * m0 + 1, 11))]
        # Enough to fill the scratch memory; then sums over codes that overflow, before or after a scale.
        sizes += [(m0, 17, 8500 // m0, 0, 0), (2 * m0 + 1, 35, 700, 0, 0)]
        if all(part["type"] not in ("f16", "u8") for part in parts.values()):
            sizes += [(m0, 17, 70, 118, -20), (m0, 17, 70, -20, 116)]
        for number, each in enumerate(sizes):
            yield _trial(tile, name, target, each, number, random)


OPERATION = Operation(_define, _trials, may_spill=True)
