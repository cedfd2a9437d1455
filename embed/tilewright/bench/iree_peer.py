"""Stock IREE, as a peer."""

import functools
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

import iree.compiler
import iree.runtime
import numpy as np
from iree.compiler.tools.binaries import find_tool

from tilewright.machine.target import Target
from tilewright.runtime.native import Array
from tilewright.support.errors import InputError
from tilewright.support.timing import take_turns

from .mlir_text import in_bytes, matmul_source

DATA_TILING = "--iree-opt-data-tiling"
# Which of these is fastest depends on the type and the size.
SETTINGS: tuple[tuple[str, ...], ...] = ((), (DATA_TILING,))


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


def lowered(source: str, first_passes: str = "func.func(torch-decompose-complex-ops)") -> str:
    """From the torch dialect to linalg on tensors, by `iree-opt`."""
    pipeline = f"builtin.module({first_passes},torch-backend-to-linalg-on-tensors-backend-pipeline)"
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
