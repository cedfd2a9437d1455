"""The libraries that tw.matmul is compared with, from Python. Each yields every way in which it can work."""

import functools
import importlib.util
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import threadpoolctl

from tilewright.runtime.native import Array

from . import blas, compiled_calls
from .work import Peer, Way, Work, copy, flip_sign_bit

_FEW_ROWS = 8
# IREE is not the best peer on larger products, and trying its settings on one takes up to a minute.
_IREE_MOST_OPERATIONS, _IREE_MOST_WEIGHTS = 2 * 1025**3, 4096**2


def _numpy(work: Work) -> Iterator[Way]:
    if work.a.dtype == work.out.dtype:
        threadpoolctl.threadpool_limits(work.threads, "blas")
        yield functools.partial(np.matmul, work.a, work.b, work.out)
        if work.case.prepacked and work.case.is_blas:
            yield functools.partial(np.matmul, work.a, copy(work.b.T).T, work.out)


def _torch(work: Work) -> Iterator[Way]:
    import torch

    torch.set_num_threads(work.threads)
    case, onednn = work.case, torch.ops.mkldnn
    # It does not know the types of ml_dtypes, but has the same names for them.
    a, b, out = (
        torch.from_numpy(x.view(f"i{x.itemsize}")).view(getattr(torch, x.dtype.name)) for x in work[1:4]
    )
    if a.dtype == b.dtype == out.dtype:
        yield functools.partial(torch.matmul if case.batch > 1 else torch.mm, a, b, out=out)
    if not a.is_floating_point():
        # Elsewhere it is a scalar loop, which takes seconds.
        if b.dtype == torch.int8 and torch.cpu._is_vnni_supported():
            yield functools.partial(torch._int_mm, a, b, out=out)
        return
    has_kernel = {
        torch.float32: True,
        torch.bfloat16: onednn._is_mkldnn_bf16_supported(),
        torch.float16: onednn._is_mkldnn_fp16_supported(),
    }.get(b.dtype, False) and a.dtype == b.dtype
    if has_kernel and case.batch == 1:
        layer = onednn._reorder_linear_weight(b.T.contiguous(), case.m) if case.prepacked else b.T
        yield functools.partial(onednn._linear_pointwise.default, a, layer, None, "none", [], "")
    if b.dtype == out.dtype:
        return
    # A linear layer keeps its weights transposed, and has a kernel for few rows even with no instructions.
    weights = b.T.contiguous().T if case.prepacked else b
    if has_kernel or (a.dtype == b.dtype and weights.stride(0) == 1 and case.m <= _FEW_ROWS):
        yield functools.partial(torch.mm, a, weights)
    widened = b.float() if case.prepacked else b
    yield lambda: torch.mm(a.float(), widened.float(), out=out)
    fits_float16 = b.dtype in (torch.float16, torch.float8_e4m3fn, torch.float8_e5m2)
    if case.prepacked and fits_float16 and "fbgemm" in torch.backends.quantized.supported_engines:
        packed = torch.ops.quantized.linear_prepack_fp16(widened.T.contiguous(), None)
        yield lambda: torch.ops.quantized.linear_dynamic_fp16.default(a.float(), packed)


def onnx_runtime_call(
    kind: str, inputs: dict[str, Array], weights: dict[str, Array], out: Array, threads: int, **options: Any
) -> Way:
    """A model of one node, whose `weights` follow its `inputs`, and which writes `out`."""
    import onnxruntime
    from onnx import helper, numpy_helper

    *given, result = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in (inputs | {"out": out}).items()
    )
    node = helper.make_node(kind, [*inputs, *weights], ["out"], **options)
    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph([node], kind, given, [result], constants)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 21)])
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("out", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    run = functools.partial(session.run_with_iobinding, binding)
    # The binding has only their addresses.
    vars(run)["arrays"] = *inputs.values(), out
    return run


def _onnx_runtime_integers(work: Work) -> Iterator[Way]:
    """Without VNNI its only exact kernel is for unsigned operands, so it gets those too, with zero points."""
    unsigned = [x if x.dtype == np.uint8 else flip_sign_bit(x) for x in (work.a, work.b)]
    for a, b in ((work.a, work.b), (unsigned[0], work.b), unsigned):
        inputs = {"a": a, "b": b}
        constants = {"b": inputs.pop("b")} if work.case.prepacked else {}
        for name, x, given in (("a_zero", a, work.a), ("b_zero", b, work.b)):
            constants[name] = np.array(0 if x is given else 128, x.dtype)
        yield onnx_runtime_call("MatMulInteger", inputs, constants, work.out, work.threads)


def _onnx_runtime(work: Work) -> Iterator[Way]:
    case, a, b, out, threads = work
    if case.types in ("s8s8s32", "u8s8s32") and not case.transposed:
        yield from _onnx_runtime_integers(work)
    elif a.dtype == b.dtype == out.dtype and not case.pitch and (case.is_blas or not case.transposed):
        inputs = {name: x.T if case.transposed == name else x for name, x in (("a", a), ("b", b))}
        weights = {"b": inputs.pop("b")} if case.prepacked else {}
        options = {f"trans{case.transposed.upper()}": 1} if case.transposed else {}
        yield onnx_runtime_call("Gemm" if options else "MatMul", inputs, weights, out, threads, **options)


def _xnnpack(work: Work) -> Iterator[Way]:
    from .litert import Tensor, fully_connected

    case, a, b, out, threads = work
    if case.prepacked and a.dtype == np.float32 and not case.transposed:
        yield fully_connected(Tensor(a), [Tensor(b.T.astype(a.dtype))], Tensor(out), threads)


def _iree(work: Work) -> Iterator[Way]:
    from . import iree_peer

    case = work.case
    is_plain = case.batch == 1 and not (case.transposed or case.pitch or case.prepacked)
    is_quick = case.operations <= _IREE_MOST_OPERATIONS and work.b.size <= _IREE_MOST_WEIGHTS
    if is_plain and is_quick and work.a.dtype == work.b.dtype and work.a.dtype.kind != "u":
        yield iree_peer.stock_matmul(work.a, work.b, work.threads)


def _libxsmm(work: Work) -> Iterator[Way]:
    """It has no Python binding, but a whole batch is one call from Python for it as for the others."""
    if work.case.batch > 1 and compiled_calls.suits(work.case):
        yield from compiled_calls.in_libxsmm(work)


def importable(*modules: str) -> bool:
    return all(importlib.util.find_spec(module) for module in modules)


def installed() -> dict[str, Peer]:
    warnings.filterwarnings("ignore", module="torch")
    peers: dict[str, tuple[Peer, bool]] = {
        "NumPy": (_numpy, True),
        "MKL": (blas.mkl, blas.mkl_library() is not None),
        "PyTorch": (_torch, importable("torch")),
        "ORT": (_onnx_runtime, importable("onnx", "onnxruntime")),
        "XNNPACK": (_xnnpack, importable("ai_edge_litert")),
        "IREE": (_iree, importable("iree")),
        "LIBXSMM": (_libxsmm, "LIBXSMM" in compiled_calls.installed()),
    }
    return {name: ways for name, (ways, present) in peers.items() if present}
