"""Stock IREE as a peer, and IREE with our bitcode against IREE with its own."""

import argparse
import functools
import re
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import iree.compiler
import iree.runtime
import numpy as np
from iree.compiler.tools.binaries import find_tool

from tilewright.integrations import iree_bitcode
from tilewright.library import Product, library_for
from tilewright.machine.target import Target
from tilewright.ops.dense import cases
from tilewright.runtime import dtypes
from tilewright.runtime.native import Array
from tilewright.support.errors import InputError
from tilewright.support.names import look_up
from tilewright.support.report import table
from tilewright.support.timing import take_turns

from .contest import require_right
from .mlir_text import in_bytes, matmul_source

DATA_TILING = "--iree-opt-data-tiling"
# Which of these is fastest depends on the type and the size.
SETTINGS: tuple[tuple[str, ...], ...] = ((), (DATA_TILING,))
_TO_LINALG = "torch-backend-to-linalg-on-tensors-backend-pipeline"
FROM_TORCH = f"builtin.module(func.func(torch-decompose-complex-ops),{_TO_LINALG})"
FROM_ONNX = f"builtin.module(torch-onnx-to-torch-backend-pipeline,{_TO_LINALG})"
# Codes below this are IREE's.
_FIRST_OWN_CODE = 0x80
_TILE_IN_CALL = re.compile(r"call i32 @iree_uk_mmt4d\(.* i32 (\d+), i32 (\d+), i32 (\d+), i32 \d+, ptr")


def flags_for(target: Target) -> list[str]:
    flags = [
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        f"--iree-llvmcpu-target-triple={target.triple}",
        f"--iree-llvmcpu-target-cpu={target.cpu}",
        "--iree-input-demote-f64-to-f32=false",
    ]
    if target.cpu.startswith("generic"):
        flags.append(f"--iree-llvmcpu-target-cpu-features={target.llvm_features}")
    if abi := target._machine_options()["abiname"]:
        flags.append(f"--iree-llvmcpu-target-abi={abi}")
    return flags


def lowered(source: str, pipeline: str = FROM_TORCH) -> str:
    """Run `iree-opt` on MLIR text."""
    command = [find_tool("iree-opt"), f"--pass-pipeline={pipeline}"]
    finished = subprocess.run(command, input=source, capture_output=True, text=True)
    if finished.returncode:
        raise InputError(f"iree-opt failed: {finished.stderr[:300]}")
    return finished.stdout


def compile_program(source: str, flags: Sequence[str] = (), target: Target | None = None) -> bytes:
    """Run `iree-compile` on MLIR text, for `target` or the host."""
    return bytes(iree.compiler.compile_str(source, extra_args=[*flags_for(target or Target.host()), *flags]))


@functools.cache
def _device(threads: int) -> Any:
    if threads == 1:
        return iree.runtime.get_device("local-sync")
    iree.runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    return iree.runtime.get_driver("local-task").create_default_device()


def _on_device(array: Array, device: Any) -> Any:
    """Through plain bytes, because IREE's own conversion does not know ml_dtypes."""
    kind = {"f": "FLOAT", "V": "BFLOAT"}.get(array.dtype.kind, "INT")
    view = device.allocator.allocate_buffer_copy(
        memory_type=iree.runtime.MemoryType.DEVICE_LOCAL,
        allowed_usage=iree.runtime.BufferUsage.DEFAULT | iree.runtime.BufferUsage.MAPPING,
        device=device,
        buffer=np.asarray(array, order="C").view(f"u{array.itemsize}"),
        element_type=getattr(iree.runtime.HalElementType, f"{kind}_{8 * array.itemsize}"),
    )
    return iree.runtime.DeviceArray(device, view)


def load(program: bytes, function: str, inputs: Sequence[Array], threads: int = 1) -> Callable[[], Any]:
    """A call whose inputs are on the device already. `.to_host()` of its result is an array."""
    device = _device(threads)
    config = iree.runtime.Config(device=device)
    copy = iree.runtime.VmModule.copy_buffer(config.vm_instance, program)
    module = iree.runtime.load_vm_module(copy, config)
    return functools.partial(module[function], *(_on_device(in_bytes(array), device) for array in inputs))


def without_conversions(call: Any) -> Callable[[], None]:
    """A call from `load` that goes straight to IREE's virtual machine, and drops its result."""
    arguments = iree.runtime.VmVariantList(len(call.args))
    for each in call.args:
        arguments.push_ref(each._buffer_view)
    return lambda: call.func._invoke(arguments, iree.runtime.VmVariantList(1))


def to_host(result: Any, dtype: np.dtype[Any]) -> Array:
    """`result.to_host()`, for bfloat16 too."""
    bits = result._buffer_view.map().asarray(result.shape, np.dtype(f"u{dtype.itemsize}"))
    return np.array(bits).view(dtype)


def stock_matmul(a: Array, b: Array, threads: int = 1) -> Callable[[], Any]:
    """`a @ b` in stock IREE, at the fastest of its settings. A call packs and allocates its result."""
    calls = [load(compile_program(matmul_source(a, b), each), "matmul", (a, b), threads) for each in SETTINGS]
    seconds = take_turns({call: call for call in calls}, seconds=0.02, threaded=threads > 1)
    return min(calls, key=seconds.__getitem__)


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
