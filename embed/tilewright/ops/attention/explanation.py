"""What `tilewright explain attention` takes and prints."""

import argparse
import math
import re
from collections.abc import Iterator

from tilewright.machine.cores import Core
from tilewright.machine.target import Target
from tilewright.ops.plan_lines import core_line, tile_line, work_lines
from tilewright.support.errors import InputError

from . import rules
from .planning import Planner, Sizes


def shape_of(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d{1,12}([x×]\d{1,12}){2,7}", text.strip().lower(), re.ASCII):
        raise argparse.ArgumentTypeError(f"{text[:40]!r} is not HEADSxTOKENSxDEPTH, such as 12x128x64")
    return tuple(map(int, re.findall(r"\d+", text)))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("q", type=shape_of, metavar="Q", help="its shape: HEADSxTOKENSxDEPTH, after any batch axes")
    add("k", type=shape_of, nargs="?", metavar="K", help="its shape (default: that of Q)")
    add("v", type=shape_of, nargs="?", metavar="V", help="its shape (default: that of K)")
    add("--causal", action="store_true", help="query i sees only the keys up to i")


def _sizes(arguments: argparse.Namespace, target: Target) -> Sizes:
    q = arguments.q
    k = arguments.k or q
    v = arguments.v or k
    try:
        result = rules.result_shape(q, k, v, None)
    except ValueError as error:
        raise InputError(str(error)) from None
    for name, shape in {"q": q, "k": k, "v": v, "the result": result}.items():
        if math.prod(filter(None, shape)) >> target.pointer_bits - 2:
            raise InputError(
                f"{name} is too large for the {target.pointer_bits}-bit addresses of {target.arch}"
            )
    return Sizes(math.prod(result[:-3]), q[-3], k[-3], v[-3], q[-2], k[-2], q[-1], v[-1])


def lines(arguments: argparse.Namespace, target: Target, core: Core | None) -> Iterator[str]:
    planner, sizes = Planner.of(target, core), _sizes(arguments, target)
    for each in planner.better():
        yield f"\nwith {', '.join(each.tiles[0].features)}"
        yield from _plan_lines(each, sizes, arguments)
    if target.portable:
        yield "\non any other CPU"
    yield from _plan_lines(planner, sizes, arguments)


def _plan_lines(planner: Planner, sizes: Sizes, arguments: argparse.Namespace) -> Iterator[str]:
    plan = planner.plan(sizes, causal=arguments.causal, threads=arguments.threads)
    blocks = plan.blocks
    rows = sizes.queries * blocks["group"]
    yield core_line(planner.core, cache_levels=(2,))
    yield tile_line(plan.tile)
    yield f"why: {plan.reason}"
    yield f"heads in a group: {blocks['group']}"
    yield f"rows in a group: {rows}"
    yield f"blocks: {min(blocks['rows'], rows)} rows by {min(blocks['keys'], sizes.keys)} keys"
    if max(sizes.depth - blocks["depth"], sizes.value_depth - blocks["value_depth"]) > 0:
        yield f"pieces of the depth: {blocks['depth']} of q and k, and {blocks['value_depth']} of v"
    yield from work_lines(plan.items, plan.threads, plan.scratch)
