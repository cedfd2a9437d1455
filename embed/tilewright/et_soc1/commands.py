"""`tilewright compile`, `run` and `explain`, as this chip does them."""

import argparse
import math
from pathlib import Path

from tilewright.aot import mlir, tensor_files
from tilewright.aot.interface import Interface, Options
from tilewright.compiler import outputs
from tilewright.library import library_for
from tilewright.machine.target import Target
from tilewright.support.errors import InputError
from tilewright.support.files import write_whole

from . import chip, emulator, program, tiles
from .header import header
from .launch import Launch

_AXES = {"lhs": ("MK", "K"), "rhs": ("KN", "K"), "out": ("MN", "M", "N")}
_PROGRAM = "program.elf"


def _function(arguments: argparse.Namespace) -> tuple[mlir.Function, bool]:
    """The function, and whether it starts from an argument."""
    function = mlir.read_one(arguments.file, arguments.function)
    if isinstance(function, mlir.Network):
        raise InputError(f"{function.place}: on et_soc1 a function is one product of its arguments")
    if any("".join(getattr(function, name).axes) not in axes for name, axes in _AXES.items()):
        raise InputError(f"{function.place}: et_soc1 multiplies row-major matrices, with no batch or tiling")
    if function.fill:
        raise InputError(f"{function.place}: on et_soc1 a product starts from 0 or from an argument")
    return function, function.out.argument is not None


def _sizes(by_axis: dict[str, int]) -> tuple[int, int, int]:
    return by_axis.get("M", 1), by_axis.get("N", 1), by_axis["K"]


def _tile(arguments: argparse.Namespace, target: Target, types: str) -> tiles.ChipTile:
    if target != Target(target.arch):
        raise InputError(f"{target.arch} is one chip: leave out --features, --triple and --portable")
    return tiles.choose(target, types, arguments.tile)


def _workers(arguments: argparse.Namespace, tile: tiles.ChipTile) -> int:
    """How many harts share the work."""
    if arguments.runtime:
        if arguments.harts is not None:
            raise InputError("with --runtime, a mask of shires says which harts work; leave out --harts")
        return _shires(arguments).bit_count() * chip.MINIONS_IN_A_SHIRE * tile.workers_in_a_minion
    if arguments.shires is not None:
        raise InputError("--shires needs --runtime")
    # The vendor's emulator starts one hart unless told otherwise, and a share that no hart takes is not done.
    workers = 1 if arguments.harts is None else arguments.harts
    if not 1 <= workers <= tile.most_workers:
        reason = ", as a minion has one tensor unit" if tile.uses_unit else ""
        raise InputError(f"--harts must be from 1 to {tile.most_workers}{reason}")
    return workers


def _shires(arguments: argparse.Namespace) -> int:
    return chip.checked_shires(1 if arguments.shires is None else arguments.shires)


def compile(arguments: argparse.Namespace, target: Target) -> None:
    output: Path = arguments.output
    suffix = outputs.form(output, ".elf" if arguments.runtime else ".o")
    if suffix not in (".elf", ".o", ".s", ".ll", ".bc"):
        raise InputError(f"{output}: for et_soc1 the output's name must end in .elf, .o, .s, .ll or .bc")
    if arguments.shires is not None:
        raise InputError("--shires is for run and explain; a compiled kernel takes the mask from its launch")
    outputs.check_place(output)
    function, accumulates = _function(arguments)
    tile = _tile(arguments, target, function.types)
    workers = _workers(arguments, tile)
    if suffix != ".elf":
        _compile_function(arguments, function, tile, accumulates)
    elif arguments.runtime:
        _compile_for_runtime(arguments, function, tile, accumulates)
    else:
        _compile_bare_metal(arguments, function, tile, accumulates, workers)


def _symbol(function: mlir.Function, target: Target) -> str:
    return Interface(function, target, Options()).symbol


def _compile_function(
    arguments: argparse.Namespace, function: mlir.Function, tile: tiles.ChipTile, accumulates: bool
) -> None:
    output = arguments.output
    if arguments.harts is not None:
        raise InputError(f"--harts is for a .elf; the function in {output} takes the number as an argument")
    if arguments.runtime:
        raise InputError(f"{output}: with --runtime the output's name must end in .elf")
    name = _symbol(function, tile.target)
    linked = program.link_dispatch(tile, accumulates, name)
    outputs.write(linked, output, arguments.dump_dir, header(tile, name, accumulates, declares=True))
    print(tile.name)


def _compile_for_runtime(
    arguments: argparse.Namespace, function: mlir.Function, tile: tiles.ChipTile, accumulates: bool
) -> None:
    text = header(tile, _symbol(function, tile.target), accumulates, declares=False)
    linked = program.link_dispatch(tile, accumulates)
    elf = program.for_runtime(tile.target, linked.object)
    outputs.write_made(elf, linked, arguments.output, arguments.dump_dir, text)
    print(f"{tile.name}, for the vendor's runtime")


def _compile_bare_metal(
    arguments: argparse.Namespace,
    function: mlir.Function,
    tile: tiles.ChipTile,
    accumulates: bool,
    workers: int,
) -> None:
    known = dict(function.static_sizes)
    is_static = known.keys() >= {*function.lhs.axes, *function.rhs.axes}
    launch = Launch(tile, _sizes(known), accumulates, workers) if is_static else None
    linked = program.link_dispatch(tile, accumulates)
    elf = program.bare_metal(tile, linked.object, workers, launch.arguments if launch else ())
    outputs.write_made(elf, linked, arguments.output, arguments.dump_dir)
    print(f"{tile.name}, on {workers} of the chip's harts")
    if launch:
        print(launch.memory_map(), emulator.command(launch, str(arguments.output), static=True), sep="\n")


def run(arguments: argparse.Namespace, target: Target) -> None:
    function, accumulates = _function(arguments)
    tile = _tile(arguments, target, function.types)
    workers = _workers(arguments, tile)
    inputs = tensor_files.read_arguments(function, arguments.input, library_for(target))
    by_axis = function.sizes([each.shape for each in inputs])
    m, n, k = _sizes(by_axis)
    launch = Launch(tile, (m, n, k), accumulates, workers)
    launch.check_effort()
    operands = {"lhs": (function.lhs, m, k), "rhs": (function.rhs, k, n), "acc": (function.out, m, n)}
    matrices = {
        name: inputs[operand.argument].reshape(shape)
        for name, (operand, *shape) in operands.items()
        if operand.argument is not None
    }
    images = launch.images(matrices)
    linked = program.link_dispatch(tile, accumulates)
    if arguments.runtime:
        elf = program.for_runtime(target, linked.object)
        result, _ = launch.simulate_runtime(elf, images, _shires(arguments))
    else:
        elf = program.bare_metal(tile, linked.object, workers)
        result, _ = launch.simulate(elf, images)
    if folder := arguments.dump_dir:
        linked.dump(folder, arguments.file.stem)
        write_whole(folder / _PROGRAM, elf)
        for name, content in images.items():
            write_whole(folder / f"{name}.bin", content)
        if not arguments.runtime:
            write_whole(folder / "emulate.sh", emulator.command(launch, _PROGRAM, static=False) + "\n")
    result = result.reshape([by_axis[axis] for axis in function.out.axes])
    tensor_files.deliver(result, function.out.element, arguments.output)


def explain(arguments: argparse.Namespace, target: Target) -> None:
    tile = _tile(arguments, target, arguments.types.strip().lower())
    workers = _workers(arguments, tile)
    m, n, k, batch = arguments.sizes
    if batch != 1 or arguments.threads != 1 or {arguments.lhs, arguments.rhs} != {"row-major"}:
        raise InputError("et_soc1 multiplies row-major matrices, with no batch, on --harts and not --threads")
    launch = Launch(tile, (m, n, k), accumulates=False, workers=workers)
    ranking = ", ".join(each.label for each in tiles.every_tile(target) if each.types == tile.types)
    shares = math.ceil(m / tile.shape[0]) * math.ceil(n / tile.share_columns)
    print(f"tile: {tile.name}")
    print(f"why: {'--tile names it' if arguments.tile else 'it is the first'} among {ranking}, fastest first")
    print(f"padded to: {'x'.join(map(str, launch.product.padded))}")
    print(f"shares: {shares} of {tile.shape[0]}x{tile.share_columns}")
    print(f"harts at work: {min(workers, shares)}")
    print(launch.memory_map(with_addresses=not arguments.runtime))
