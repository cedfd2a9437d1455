"""`tilewright explain`: the plan that a product or another operation gets.

An operation takes part through a module `explanation` in its folder. For a kind of matmul, that has
`planners`. For `tilewright explain FOLDER ...` it has `add_arguments(parser)` and
`lines(arguments, target, core)`. The command adds `--threads` and the target's options. `core` is this
machine's, or None for a named target.
"""

import argparse
import functools
import importlib
import importlib.util
import pkgutil
import re
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from tilewright import ops
from tilewright.library import library_for
from tilewright.machine.cores import host_core
from tilewright.machine.target import Target
from tilewright.ops import matmul_explanation
from tilewright.ops.dense.products import too_large
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.planner import Planner
from tilewright.support.errors import InputError
from tilewright.support.names import look_up

from . import backends, options

_LAYOUTS = {layout.value: layout for layout in Layout}
# The options that describe a matmul of given sizes. A file describes its own products.
_FOR_SIZES = {"types": "f32f32f32", "lhs": Layout.ROWS.value, "rhs": Layout.ROWS.value, "threads": 1}


def _sizes(text: str) -> Sizes | Path:
    if text.lower().endswith(".mlir") or (Path(text).is_file() and not text[:1].isdigit()):
        return Path(text)
    if not re.fullmatch(r"\d{1,12}([x×]\d{1,12}){2,3}", text.strip().lower(), re.ASCII):
        raise argparse.ArgumentTypeError(
            f"{text[:40]!r} is not MxNxK or BxMxNxK, such as 128x768x768, or a .mlir file"
        )
    *batch, m, n, k = map(int, re.findall(r"\d+", text))
    return Sizes(m, n, k, *batch)


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,3}", text):
        raise argparse.ArgumentTypeError(f"{text[:40]!r} is not a number from 1 to 9999")
    return int(text)


def _explanations(function: str) -> dict[str, ModuleType]:
    """By the name of its folder, each operation's module that has this function."""
    folders = (each.name for each in pkgutil.iter_modules(ops.__path__) if each.ispkg)
    names = {folder: f"{ops.__name__}.{folder}.explanation" for folder in folders}
    found = {
        each: importlib.import_module(names[each]) for each in names if importlib.util.find_spec(names[each])
    }
    return {folder: module for folder, module in found.items() if hasattr(module, function)}


def subcommands() -> dict[str, ModuleType]:
    return _explanations("lines")


def _add_machine(parser: argparse.ArgumentParser) -> None:
    purpose = "the most that may be used (default: %(default)s)"
    parser.add_argument("--threads", type=_count, default=1, metavar="N", help=purpose)
    options.add_target(parser)


def _is_host(arguments: argparse.Namespace) -> bool:
    """A named target stands for any machine of its kind, whatever caches this one has."""
    return not (arguments.arch or arguments.cpu or arguments.triple or arguments.portable)


def _explain_operation(name: str, arguments: argparse.Namespace) -> None:
    target = options.target(arguments)
    if target._facts.get("backend"):
        raise InputError(f"{target.arch} has no {name}")
    lines = [*subcommands()[name].lines(arguments, target, host_core() if _is_host(arguments) else None)]
    print(f"target: {target.arch}, {target.cpu}", *lines, sep="\n")


def add_subcommand(parser: argparse.ArgumentParser, name: str) -> Callable[[argparse.Namespace], None]:
    subcommands()[name].add_arguments(parser)
    _add_machine(parser)
    return functools.partial(_explain_operation, name)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    if others := ", ".join(subcommands()):
        parser.epilog = f"For another operation ({others}), see tilewright explain OPERATION --help."
    add, default = parser.add_argument, " (default: %(default)s)"
    add(
        "sizes",
        type=_sizes,
        metavar="MxNxK",
        help="or BxMxNxK for a batch, or FILE.mlir to see what is fused",
    )
    add("--function", metavar="NAME", help="for a file: only this function")
    add("--types", metavar="T", help="of lhs, rhs and the result" + default)
    lhs_layouts = [name for name, layout in _LAYOUTS.items() if layout != Layout.PANELS]
    add("--lhs", choices=lhs_layouts, help="its layout" + default)
    add("--rhs", choices=_LAYOUTS, help="its layout" + default)
    options.add_tile(parser)
    _add_machine(parser)
    backends.add_arguments(parser)
    parser.set_defaults(**_FOR_SIZES)


def _planners(types: str, target: Target, is_host: bool) -> list[Planner]:
    modules, core = _explanations("planners").values(), host_core() if is_host else None
    return [planner for module in modules for planner in module.planners(types, target, core)]


def _explain_file(arguments: argparse.Namespace, target: Target) -> None:
    # The parser takes longer to import than a product takes to explain.
    from tilewright.aot import mlir
    from tilewright.aot.interface import Options
    from tilewright.aot.module import Module

    if target._facts.get("backend"):
        raise InputError(f"{target.arch} explains sizes such as 128x768x768, and not files")
    backends.refuse_arguments(arguments, target)
    for name, default in _FOR_SIZES.items():
        if getattr(arguments, name) != default:
            raise InputError(f"--{name} is for sizes such as 128x768x768, and not for a file")
    wanted = Options(prefix="explained_", tile=arguments.tile)
    module = Module(mlir.read(arguments.sizes, arguments.function), target, wanted)
    print(f"target: {target.arch}, {target.cpu}", *module.explanation, sep="\n")
    options.print_notes(module.notes)


def run(arguments: argparse.Namespace) -> int | None:
    target = options.target(arguments)
    if isinstance(arguments.sizes, Path):
        _explain_file(arguments, target)
        return None
    if arguments.function is not None:
        raise InputError("--function is for a file, and not for sizes")
    if own := backends.own_command("explain", arguments, target):
        return own(arguments, target)
    library, is_host = library_for(target), _is_host(arguments)
    known = [name for op in library.operations for name in library.products_of(op)]
    planners = _planners(arguments.types.strip().lower(), target, is_host) or _planners(
        look_up("types", arguments.types, dict.fromkeys(known)), target, is_host
    )
    (m, n, k, batch), product = arguments.sizes, planners[0].product
    operands = {"lhs": (m, k, product.lhs), "rhs": (k, n, product.rhs), "result": (m, n, planners[0].out)}
    for name, (*extents, element) in operands.items():
        if complaint := too_large(name, [batch, *extents] if batch != 1 else extents, element, target):
            raise InputError(complaint)

    planners[0].check(arguments.sizes)
    sizes, layouts = arguments.sizes, (Layout(arguments.lhs), Layout(arguments.rhs))
    if is_forced := arguments.tile is not None:
        planners = [planners[-1].forced(arguments.tile, layouts[1])]
    print(f"target: {target.arch}, {target.cpu}")
    if is_host and (transposed := planners[0].transposed(sizes, *layouts)):
        sizes, layouts = transposed
        print(f"transposed: to {n}x{m}x{k}, which suits the way that the operands lie")
    layouts = layouts[0], layouts[1].of_dense_rhs(sizes.n)
    for planner in planners:
        if target.portable and not is_forced:
            needs = [
                name
                for name in target._facts["cpu_data"]
                if name in planner.target.features - target.features
            ]
            print(f"\nwith {', '.join(needs)}" if needs else "\non any other CPU")
        print(*matmul_explanation.lines(planner, sizes, layouts, arguments.threads, is_forced), sep="\n")
    return None
