"""IREE with our bitcode against IREE with its own."""

import argparse
import functools
import re
import tempfile
from pathlib import Path

import numpy as np

from tilewright.integrations import iree_bitcode
from tilewright.library import Product, library_for
from tilewright.machine.target import Target
from tilewright.ops.dense import cases
from tilewright.runtime import dtypes
from tilewright.support.errors import InputError
from tilewright.support.names import look_up
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from .contest import require_right
from .iree_peer import DATA_TILING, compile_program, load, to_host
from .mlir_text import matmul_source

# Codes below this are IREE's.
_FIRST_OWN_CODE = 0x80
_TILE_IN_CALL = re.compile(r"call i32 @iree_uk_mmt4d\(.* i32 (\d+), i32 (\d+), i32 (\d+), i32 \d+, ptr")


def with_bitcode(path: Path) -> list[str]:
    """The flags that link `path` and turn IREE's own ukernels off."""
    return [DATA_TILING, f"--iree-link-bitcode={path}", "--iree-llvmcpu-link-ukernel-bitcode=false"]


def products(target: Target) -> dict[str, Product]:
    """Those that IREE has a code for. Without VNNI, it makes no call for u4 and may fail to compile it."""
    return {
        name: product
        for name, product in library_for(target).products.items()
        if product.code < _FIRST_OWN_CODE and (product.rhs.name != "u4" or "avx512vnni" in target.features)
    }


def requested_tile(ir: str) -> tuple[int, ...] | None:
    """The shape in IREE's call of mmt4d, if it makes one."""
    call = _TILE_IN_CALL.search(ir)
    return tuple(map(int, call.groups())) if call else None


_exported = functools.cache(iree_bitcode.for_iree)


def _compare(product: Product, case: cases.Case, target: Target) -> list[object] | None:
    """A row of the table, if IREE calls a ukernel for this product."""
    random = np.random.default_rng(0)
    # So small that every sum is exact, in 16 bits too.
    a = random.integers(-1, 2, (case.m, case.k)).astype(dtypes.dtype_of(product.lhs))
    b = random.integers(-1, 2, (case.k, case.n)).astype(dtypes.dtype_of(product.rhs))
    source = matmul_source(a, b, dtypes.dtype_of(product.out))
    with tempfile.TemporaryDirectory() as folder:
        flags = [DATA_TILING, f"--iree-hal-dump-executable-intermediates-to={folder}"]
        programs = {"own": compile_program(source, flags, target)}
        tile = requested_tile("".join(path.read_text() for path in Path(folder).glob("*.codegen.ll")))
        if tile is None:
            return None
        bitcode = Path(folder, "ukernels.bc")
        bitcode.write_bytes(_exported(target))
        programs["ours"] = compile_program(source, with_bitcode(bitcode), target)
    calls = {name: load(program, "matmul", (a, b)) for name, program in programs.items()}
    expected = a.astype(np.float32) @ b.astype(np.float32)
    for name, call in calls.items():
        found = to_host(call(), dtypes.dtype_of(product.out)).astype(float)
        require_right(np.allclose(found, expected, rtol=0.01), f"IREE with {name} ukernels", product.name)
    own, ours = (case.operations / seconds / 1e9 for seconds in take_turns(calls, seconds=0.5).values())
    return [product.name, target.cpu, "x".join(map(str, tile)), own, ours, ours / own]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shape", default="512x512x512", metavar="MxNxK")
    parser.add_argument("--types", action="append", help="by default, all that IREE has a code for")


def run(arguments: argparse.Namespace) -> None:
    host, case = Target.host(), cases.parse("iree", arguments.shape)
    if case.n % 2:
        raise InputError("N must be even, for the 4-bit types")
    known = products(host)
    chosen = [known[look_up("types", name, known)] for name in arguments.types or known]
    work = [(product, host) for product in chosen]
    # IREE has no tile for the shape that it asks for here.
    if "haswell" in host._facts["cpus"] and not (haswell := Target(cpu="haswell"))._lacking_here():
        work += [(product, haswell) for product in chosen if product.name == "bf16bf16f32"]
    rows = [row for product, target in work if (row := _compare(product, case, target))]
    print(f"{case} in IREE with data tiling, one thread, in GOP/s. A call packs and allocates its result.")
    print(table(["types", "cpu", "tile", "IREE's bitcode", "ours", "ratio"], rows))
