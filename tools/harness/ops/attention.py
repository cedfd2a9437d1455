"""Tries `attention` kernels by name, through the planner and the loops, with each type and kind of mask."""

import itertools
from collections.abc import Iterator

import numpy as np

from tilewright.compiler.ir import Module, Value
from tilewright.library import Tile, library_for
from tilewright.machine.cores import core_of
from tilewright.machine.target import Target
from tilewright.ops.attention.planning import BOOLEANS, ELEMENTS, Planner, Sizes, flags
from tilewright.runtime.dtypes import dtype_of
from tools.harness.attention_reference import reference
from tools.harness.program import Call
from tools.harness.trials import Trial, around
from tools.harness.values import Array, Rows

from . import Operation

_OPERANDS = ("q", "k", "v", "mask", "out")
_AXES = 4
# The plan's own share is the end of this, so that it meets a guard page.
_SCRATCH = 1 << 18
# So small a cache makes several parts of few rows.
_L2_KIB = 16


def _define(module: Module, tile: Tile) -> None:
    """The flags are no constant here, so one compile serves all types."""
    target, word = module.target, module.word
    planner = Planner(target, core_of(target).changed({"l2_kib": _L2_KIB}), (tile,))
    parameters = [f"ptr %{name}" for name in (*_OPERANDS, "strides", "sizes", "scale", "scratch")]
    body = module.function(f"void @try_{tile.name}", [*parameters, f"{word} %causal", "i32 %flags"])
    structs, plan = module.library.structs, body.struct("tw_attention_plan", {})
    body.call("tw_plan_attention", plan, "%sizes", "%causal", 1, planner.facts(module))
    members: dict[str, Value] = {
        "batch_rank": 1,
        "batch_shape": "%sizes",
        "scale": "%scale",
        "is_causal": "%causal",
    }
    members |= {f"sizes.{name}": body.member("tw_attention_sizes", "%sizes", name) for name in Sizes._fields}
    blocks = (f"blocks.{name}" for name in structs["tw_attention_blocks"])
    members |= {name: body.member("tw_attention_plan", plan, name) for name in blocks}
    for number, name in enumerate(_OPERANDS):
        strides = body.offset("%strides", number * _AXES * target.pointer_bits // 8)
        members |= {f"{name}.data": f"%{name}", f"{name}.strides": strides}
    spare = body.value(f"sub {word} {_SCRATCH}, {body.member('tw_attention_plan', plan, 'scratch')}")
    problem, scratch = body.struct("tw_attention_problem", members), body.offset("%scratch", spare)
    body.call("tw_attention_workgroup", problem, 0, 1, scratch, module.address(tile.name), "%flags")
    body.do("ret void")


def _strides(rows: Rows, shape: tuple[int, ...]) -> list[int]:
    """In bytes. An axis of one element is broadcast."""
    steps = [shape[1] * shape[2] * rows.stride_bytes, shape[2] * rows.stride_bytes, rows.stride_bytes]
    return [step * (extent > 1) for step, extent in zip([*steps, rows.memory.itemsize], shape, strict=True)]


def _trial(tile: Tile, target: Target, sizes: Sizes, number: int, random: np.random.Generator) -> Trial:
    library, (batch, heads, key_heads, value_heads, queries, keys, depth, value_depth) = (
        library_for(target),
        sizes,
    )
    element, causal = ELEMENTS[number % 3], number % 5 in (1, 3)
    mask_element = (None, BOOLEANS, "f32", element)[number % 4]
    real = library.elements[element]
    shapes = [(heads, queries, depth), (key_heads, keys, depth), (value_heads, keys, value_depth)]
    q, k, v = (random.standard_normal((batch, *shape)).astype(dtype_of(real)) for shape in shapes)
    # Every seventh has scores far beyond the range of exp.
    scale = np.float32((1, 1, -2, 1, 1, 1, 3000)[number % 7] / max(depth, 1) ** 0.5)
    shape = [extent if random.random() < 0.7 else 1 for extent in (batch, heads, queries, keys)]
    mask: Array = random.random(shape) < random.choice([0, 0.5, 0.9, 1], (*shape[:-1], 1))
    if mask_element not in (None, BOOLEANS):
        mask = np.where(mask, random.standard_normal(shape), -np.inf)
        mask = mask.astype(dtype_of(library.elements[str(mask_element)]))

    arrays = [q, k, v, mask.view(np.uint8) if mask.dtype == bool else mask]
    arrays.append(np.empty((batch, heads, queries, value_depth), q.dtype))
    flat = [x.reshape(np.prod(x.shape[:-1]), x.shape[-1]) for x in arrays]
    *inputs, out = (Rows(x, real, gap, blank=x is flat[-1]) for gap, x in enumerate(flat))
    word = f"i{target.pointer_bits // 8}"
    strides = np.array([*map(_strides, [*inputs, out], (x.shape for x in arrays))], word)
    arguments: list[int | Array] = [
        *(each.read_only() for each in inputs),
        *(out.memory, strides, np.array(sizes, word), np.array([scale]), np.full(_SCRATCH, 0xFF, np.uint8)),
        *(causal, flags(library, element, mask_element)),
    ]
    label = f"{tile.name} on {sizes} of {element}, with a mask of {mask_element}, causal={causal}"
    call = Call(f"try_{tile.name}", arguments, "start" if number % 11 > 7 else "end", label)
    return Trial(call, out, reference(q, k, v, mask if mask_element else None, causal, float(scale)).mistake)


def _trials(tile: Tile, target: Target, random: np.random.Generator) -> Iterator[Trial]:
    rows, keys, lanes = (tile.details[name] for name in ("rows", "keys", "lanes"))
    queries = itertools.cycle([*around(rows), 3 * rows + 2, 5 * rows + 1])
    lengths = itertools.cycle([0, *around(keys), 3, 32, 33, 70, 141, 290])
    depths = [1, 3, 4, lanes, lanes + 1, 2 * lanes + 6, 5 * lanes, 7]
    heads = itertools.cycle([(1, 1, 1), (3, 1, 1), (4, 2, 2), (2, 2, 2), (4, 1, 2)])
    cases = [
        Sizes(1 + number % 2, *next(heads), next(queries), next(lengths), *random.choice(depths, 2))
        for number in range(48)
    ]
    one = Sizes(1, 1, 1, 1, 2, 9, 5, 5)
    cases += [
        one._replace(depth=0),
        one._replace(queries=150, keys=150),
        one._replace(keys=37, value_depth=13 * lanes + 1),
    ]
    if tile.details["along_depth"]:
        cases += [one._replace(keys=35, depth=1030), one._replace(value_depth=1030)]
        cases += [one._replace(keys=1100, depth=lanes, value_depth=lanes), one._replace(keys=1043)]
    for number, sizes in enumerate(cases):
        yield _trial(tile, target, Sizes(*map(int, sizes)), number, random)


OPERATION = Operation(_define, _trials)
