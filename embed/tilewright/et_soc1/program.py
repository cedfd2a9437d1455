"""A tile's dispatch, and the programs around it."""

from collections.abc import Mapping, Sequence

from tilewright.compiler import ir, toolchain
from tilewright.compiler.linker import Linked
from tilewright.library import library_for
from tilewright.machine.target import Target

from . import chip
from .tiles import ChipTile

_PURPOSE = "a program for et_soc1"


def link_dispatch(tile: ChipTile, accumulates: bool, name: str = "dispatch") -> Linked:
    """`name` and `name_on_shires`, as arch/et_soc1/arguments.h describes them, with the tile inlined."""
    module, parameters = ir.Module(tile.target), ["ptr %arguments", "i64 %worker", "i64 %workers"]
    column_bytes = tile.dtype("rhs").itemsize * tile.interleaved_rows, tile.dtype("out").itemsize
    flags = int(accumulates), int(tile.uses_unit)
    constants = module.address(tile.name), *tile.shape, tile.share_columns, *column_bytes, *flags
    # The work is a function of its own, so that something can follow its restoring of registers.
    work = module.function(f"internal i32 @{name}.work", parameters, "noinline")
    work.do(f"ret i32 {work.call('tw_et_soc1_dispatch', '%arguments', '%worker', '%workers', *constants)}")
    entry = module.function(f"i32 @{name}", parameters)
    status = entry.value(ir.call(f"{name}.work", parameters, "i32"))
    entry.call("tw_et_soc1_touch_restored")
    entry.do(f"ret i32 {status}")
    module.specialise(f"{name}_on_shires", "tw_et_soc1_dispatch_on_shires", f"@{name}", int(tile.uses_unit))
    return Linked(str(module), tile.target)


def bare_metal(tile: ChipTile, dispatch: bytes, workers: int, arguments: Sequence[int] = ()) -> bytes:
    """An ELF from an object that defines `dispatch`. With no `arguments`, it finds them in memory."""
    defines: dict[str, object] = {
        "WORKERS": workers,
        "MINIONS": chip.MINIONS,
        "STACKS": chip.STACKS_ADDRESS,
        "STACK": chip.STACK,
        "SCRATCHPAD": int(tile.uses_unit),
        "ARGUMENTS_ADDRESS": chip.ARGUMENTS_ADDRESS,
    }
    if arguments:
        defines["ARGUMENT_WORDS"] = ",".join(map(str, arguments))
    return _link(tile.target, "start.S", defines, dispatch)


def for_runtime(target: Target, dispatch: bytes) -> bytes:
    """An ELF for the vendor's runtime, from an object that defines `dispatch_on_shires`."""
    # With -pie, an address in the code or the data is an error, and not one that holds in one place only.
    return _link(target, "runtime_start.S", {}, dispatch, "-pie", "--no-dynamic-linker")


def _link(target: Target, start: str, defines: Mapping[str, object], dispatch: bytes, *options: str) -> bytes:
    flags = [f"--target={target.triple}", *target._facts["abis"][target.abi]["flags"]]
    flags += [f"-D{name}={value}" for name, value in defines.items()]
    files = {name: (library_for(target).folder / name).read_bytes() for name in (start, "link.ld")}
    files["start.o"] = toolchain.run("clang", [*flags, "-c", start], files, _PURPOSE)
    words = [
        *options,
        f"--defsym=RESET_ADDRESS={chip.RESET_ADDRESS}",
        "-T",
        "link.ld",
        "start.o",
        "dispatch.o",
    ]
    return toolchain.run("ld.lld", words, files | {"dispatch.o": dispatch}, _PURPOSE)
