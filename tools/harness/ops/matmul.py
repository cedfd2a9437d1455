"""Tries `matmul` kernels under the library's loops, with random plans among those that are legal.

Only the kernel and its flags are compiled in, so that one compile serves every layout and plan.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.random import Generator

from tilewright.compiler.ir import Body, Module
from tilewright.library import Tile, library_for
from tilewright.machine.target import Target
from tilewright.ops.dense.planning import DensePlanner, packer
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.planner import Kernel
from tools.harness import values
from tools.harness.program import Call
from tools.harness.trials import Trial, around
from tools.harness.values import Rows

from . import Operation

_ARRAYS = ("lhs", "rhs", "addend", "out")

# With more panels than this, a streaming kernel may start with a narrow one: see dense/streaming.h.
_HEAD_PANELS = 16


def _with_pointers(body: Body, struct: str, address: str, pointers: Mapping[str, str]) -> str:
    """A copy of a struct of numbers. Each of the `pointers` takes the place of a member that is not zero."""
    members = {name: body.member(struct, address, name) for name in body.module.library.structs[struct]}
    chosen = {
        name: body.select(body.value(f"icmp ne ptr {members[name]}, null"), pointer, "null", "ptr")
        for name, pointer in pointers.items()
    }
    return body.struct(struct, {**members, **chosen})


def _define(module: Module, tile: Tile) -> None:
    """A function of the numbers of a tw_problem and a tw_variant, the four arrays and scratch memory."""
    if not module.defines("loops"):
        loops = module.function("void @loops", ["ptr %problem", "ptr %variant", "ptr %scratch"], "noinline")
        m, n = (loops.member("tw_problem", "%problem", size) for size in "mn")
        loops.call("tw_multiply_region", "%problem", "%variant", 0, 0, 0, m, n, "%scratch")
        loops.do("ret void")
    product = module.library.products[tile.types]
    code = {}
    for member, symbol in {"kernel": tile.name, "streaming_kernel": tile.streaming_kernel}.items():
        if symbol:
            run = module.function(f"void @run_{symbol}", ["ptr %block", "i32 %flags"])
            run.call(symbol, "%block", product.sum.code << module.library.output_shift)
            run.do("ret void")
            code[member] = f"@run_{symbol}"
    code |= {
        "pack_lhs": module.address(packer(product.lhs, product.lhs)),
        "pack_rhs": module.address(packer(product.rhs, product.rhs)),
    }
    parameters = [f"ptr %{name}" for name in ("problem", "variant", *_ARRAYS, "scratch")]
    body = module.function(f"void @try_{tile.name}", parameters)
    problem = _with_pointers(body, "tw_problem", "%problem", {name: f"%{name}" for name in _ARRAYS})
    variant = _with_pointers(body, "tw_variant", "%variant", code)
    body.do(f"call void @loops(ptr {problem}, ptr {variant}, ptr %scratch)", "ret void")


def _sizes(kernel: Kernel, random: Generator) -> Iterator[Sizes]:
    """Every edge of M at a whole N and every edge of N at a whole M, then both at once."""
    m0, n0, k0 = kernel.shape
    heights = sorted({*around(m0), *(m for power in (2, 4, 8, 16) for m in (power, power + 1) if m < m0)})
    widths = sorted({*around(n0), *(n + 1 for n in range(0, n0, max(kernel.tile.atom[1], n0 // 8)))})
    depths = itertools.cycle(
        [*(k0 * steps for steps in (1, 16, 2, 17, 3, 33, 4)), *around(k0), 5 * k0 + 1, 0]
    )
    pairs = [*((m, n0) for m in heights), *((m0, n) for n in widths)]
    pairs += [(int(random.choice(heights)), int(random.choice(widths))) for _ in range(8)]
    yield from (Sizes(m, n, k) for (m, n), k in zip(pairs, depths, strict=False))
    if kernel.along_k:
        # Enough short lines for a vector to read on into the next. Two of any four trials have no gaps.
        lines = 3 * m0 * n0 + k0
        yield from (Sizes(*((lines, 1) if m0 > 1 else (1, lines)), k) for k in (1, k0 - 1, 1, k0 - 1))
    # More than one block of K.
    yield Sizes(3, 5, 33_001 if kernel.along_k else 2111)


def _plan(
    kernel: Kernel, sizes: Sizes, by_rows: Mapping[str, bool], chance: Callable[[float], bool]
) -> tuple[dict[str, int], dict[str, int]]:
    """Members of a tw_variant, and of its tw_blocks. `by_rows` says whether each operand is row-major."""
    tile, (m, n, k, _) = kernel.tile, sizes
    # Vectors along K read whole rows and columns.
    m0, n0, k0 = (1, 1, 1) if kernel.along_k else kernel.shape
    lhs_misfits = (k0 > 1 or kernel.along_k) and (k % k0 > 0 or not by_rows["lhs"])
    packs_lhs = tile.needs_lhs_panels or lhs_misfits or chance(0.3)
    packs_rhs = tile.needs_rhs_panels or by_rows["rhs"] == kernel.along_k or chance(0.3)
    # The blocks are whole tiles: one of them, or enough for everything.
    mc, nc = (unit * (1 if chance(0.3) else size // unit + 1) for unit, size in ((m0, m), (n0, n)))
    kc = k0 * (k // k0 // (3 if k > 1000 else 1) + 1)
    variant = {"kernel": 1, "m0": m0, "n0": n0, "k0": k0, "pack_lhs": packs_lhs, "pack_rhs": packs_rhs}
    if packs_lhs and not tile.needs_lhs_panels and chance(0.5):
        variant["lhs_pitch"] = kc * kernel.lhs.size
    blocks = {"mc": mc, "nc": nc, "kc": kc, "prefetch_lhs": chance(0.3), "prefetch_rhs": chance(0.3)}
    if tile.streaming_kernel and not packs_rhs and (n > _HEAD_PANELS * n0 or chance(0.4)):
        variant["streaming_kernel"], blocks["spreads_passes"] = 1, chance(0.5)
        blocks["is_far"] = chance(0.5)
        blocks["pass_steps"] = tile.pass_steps * (3 if not blocks["spreads_passes"] and chance(0.5) else 1)
    variant["is_narrow"] = n < n0 and chance(0.4)
    return variant | {"short_k": chance(0.3), "prefetch_steps": chance(0.5)}, blocks


def _trial(kernel: Kernel, target: Target, sizes: Sizes, number: int, kind: str, random: Generator) -> Trial:
    library, name, (m, n, k, _) = library_for(target), kernel.tile.name, sizes
    product, accumulate, gap = (
        library.products[kernel.tile.types],
        number % 2 == 1,
        3 if number % 4 > 1 else 0,
    )
    terms = 2 if number % 7 == 6 and not kernel.along_k else 1
    given = values.operands(random, product, m, n, k * terms, kind)

    def chance(probability: float) -> bool:
        """A wide product takes the likeliest plan, in which its last rows reach tiles that span panels."""
        return bool((0.5 if n > 4 * kernel.shape[1] else random.random()) < probability)

    by_rows = {"lhs": chance(0.8), "rhs": chance(0.2 if kernel.along_k else 0.8)}
    variant, blocks = _plan(kernel, sizes, by_rows, chance)
    variant |= {f"{part}_size": getattr(product, part).size for part in ("lhs", "rhs", "sum", "out")}
    # A half for each operand. Sums are the widest elements, so the second is aligned too.
    # A streaming kernel has its sums in the first, with a panel to spare.
    widest = max(blocks["mc"], blocks["nc"] + variant["n0"])
    half = max(blocks["kc"], blocks["mc"]) * widest * product.sum.size
    blocks |= {"lhs_offset": half, "sums_offset": -1}

    addend, out = Rows(given.addend, product.sum), Rows(given.addend, product.sum, gap, blank=True)
    problem = {"lhs": 1, "rhs": 1, "out": 1, "addend": accumulate, "reduce_count": terms, **sizes._asdict()}
    problem |= {"addend_stride_m": addend.stride_bytes, "out_stride_m": out.stride_bytes}
    problem |= {f"blocks.{member}": value for member, value in blocks.items()}
    arrays = []
    for side, axes, matrix in (("lhs", ("m", "k"), given.lhs), ("rhs", ("k", "n"), given.rhs.T)):
        rows = Rows(matrix if by_rows[side] else matrix.T, getattr(product, side), gap)
        outer, inner = axes if by_rows[side] else reversed(axes)
        problem |= {f"{side}_stride_{outer}": rows.stride_bytes, f"{side}_stride_{inner}": matrix.itemsize}
        problem[f"{side}_stride_reduce"] = k * problem[f"{side}_stride_k"]
        arrays.append(rows.read_only())
    arrays += [addend.read_only(), out.memory, np.full(2 * half, 0xFF, np.uint8)]
    structs = [
        np.array([members.get(each, 0) for each in library.structs[struct]], f"i{target.pointer_bits // 8}")
        for struct, members in (("tw_problem", problem), ("tw_variant", variant))
    ]
    label = f"{name} on {m}x{n}x{k}, {kind} values, {problem=}, {variant=}"
    call = Call(f"try_{name}", [*structs, *arrays], "start" if number % 11 == 10 else "end", label)
    return Trial(call, out, lambda found: values.mistake(found, given, product, accumulate))


def _kernel(tile: Tile, target: Target, along_k: bool) -> Kernel:
    product = library_for(target).products[tile.types]
    return Kernel(tile, product.lhs, product.rhs, along_k)


def _trials(tile: Tile, target: Target, random: Generator, along_k: bool) -> Iterator[Trial]:
    kernel = _kernel(tile, target, along_k)
    for number, sizes in enumerate(_sizes(kernel, random)):
        # Over a long K, the bound on rounding errors would hide a lost term.
        kind = values.KINDS[number % 3] if sizes.k < 1000 else values.SMALL
        yield _trial(kernel, target, sizes, number, kind, random)
    if tile.streaming_kernel:
        # With their gaps, the rows are whole cache lines apart, and start within one.
        sizes = Sizes(kernel.shape[0], _HEAD_PANELS * kernel.shape[1] + 61, 2 * tile.pass_steps + 1)
        yield _trial(kernel, target, sizes, 2, values.SMALL, random)
    if kernel.lhs.kind == "float":
        # Every size of tile at once, deep enough for a thin one to hide the latency of its sums.
        m0, n0, k0 = kernel.shape
        for number, last_rows in ((0, 1), (3, 2), (6, 3), (13, 1)):
            sizes = Sizes(m0 + last_rows, 5 * n0 + 1, 35 * k0 + 1)
            yield from (
                _trial(kernel, target, sizes, number, kind, random) for kind in (values.ALIKE, values.SMALL)
            )


def _in_use(tiles: Sequence[Tile], target: Target, along_k: bool) -> Iterator[tuple[str, Tile]]:
    """A large product as the planner has it, on the best kernel for each of the types."""
    for types in dict.fromkeys(tile.types for tile in tiles):
        kernels = [_kernel(tile, target, along_k) for tile in tiles if tile.types == types]
        planner = DensePlanner.of(library_for(target).products[types], target).only(*kernels)
        plan = planner.plan(Sizes(1000, 1000, 1000), rhs=Layout.COLUMNS if along_k else Layout.ROWS)
        planner.workgroup(module := Module(target), "product", plan.variant, ())
        yield str(module), plan.choice.kernel.tile


def operation(*, along_k: bool) -> Operation:
    """For any kernels that run under these loops. Their vectors lie along N, or else along K."""
    return Operation(
        _define, functools.partial(_trials, along_k=along_k), functools.partial(_in_use, along_k=along_k)
    )


OPERATION = operation(along_k=False)
