"""The ggml inside llama-cpp-python, as a peer for products with quantised weights."""

import ctypes
import functools
import importlib
import itertools
import mmap
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tilewright.machine.target import Target
from tilewright.runtime.native import Array
from tilewright.support.errors import InputError

from .work import Way

PACKAGE = "llama_cpp"
_F32, _WARNING_AND_ERROR = 0, (3, 4)
# More than a ggml_threadpool_params takes, and than a context of a few tensors and a graph does.
_POOL_PARAMS_BYTES, _CONTEXT_BYTES = 4096, 1 << 20
# By LLVM's name, ggml's for each feature that makes its products faster.
_FEATURES = {
    "avx2": "avx2",
    "avxvnni": "avx_vnni",
    "avx512f": "avx512",
    "avx512vnni": "avx512_vnni",
    "dotprod": "dotprod",
    "i8mm": "matmul_int8",
}


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_Logger = ctypes.CFUNCTYPE(None, c_int, c_char_p, c_void_p)


def _log(level: int, text: bytes, _: object) -> None:
    if level in _WARNING_AND_ERROR:
        sys.stderr.write(text.decode(errors="replace"))


# It must live as long as the library.
_LOGGER = _Logger(_log)
# The result, and then the parameters.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "log_set": (None, _Logger, c_void_p),
    "init": (c_void_p, _InitParams),
    "free": (None, c_void_p),
    "row_size": (c_size_t, c_int, c_int64),
    "quantize_requires_imatrix": (c_bool, c_int),
    "quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, c_int64, c_int64, c_int64, c_void_p),
    "new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
    "new_graph": (c_void_p, c_void_p),
    "build_forward_expand": (None, c_void_p, c_void_p),
    "threadpool_params_init": (None, c_void_p, c_int),
    "threadpool_new": (c_void_p, c_void_p),
    "threadpool_free": (None, c_void_p),
    "backend_cpu_init": (c_void_p,),
    "backend_cpu_reg": (c_void_p,),
    "backend_cpu_buffer_type": (c_void_p,),
    "backend_cpu_set_n_threads": (None, c_void_p, c_int),
    "backend_cpu_set_threadpool": (None, c_void_p, c_void_p),
    "backend_free": (None, c_void_p),
    "backend_get_device": (c_void_p, c_void_p),
    "backend_reg_get_proc_address": (c_void_p, c_void_p, c_char_p),
    "backend_supports_op": (c_bool, c_void_p, c_void_p),
    "backend_buft_name": (c_char_p, c_void_p),
    "backend_alloc_ctx_tensors_from_buft": (c_void_p, c_void_p, c_void_p),
    "backend_buffer_get_base": (c_void_p, c_void_p),
    "backend_buffer_get_size": (c_size_t, c_void_p),
    "backend_buffer_free": (None, c_void_p),
    "backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "backend_graph_plan_create": (c_void_p, c_void_p, c_void_p),
    "backend_graph_plan_compute": (c_int, c_void_p, c_void_p),
    "backend_graph_plan_free": (None, c_void_p, c_void_p),
    **{f"cpu_has_{name}": (c_int,) for name in _FEATURES.values()},
}


@functools.cache
def _api() -> SimpleNamespace:
    library = importlib.import_module(f"{PACKAGE}._ggml").libggml
    try:
        found = {
            name: ctypes.CFUNCTYPE(*form)((f"ggml_{name}", library)) for name, form in _FUNCTIONS.items()
        }
    except AttributeError as error:
        raise InputError(f"{error}; in the checkout, run pip install '.[ggml]'") from None
    # It reports each matrix that it repacks.
    found["log_set"](_LOGGER, None)
    return SimpleNamespace(**found)


def version() -> str:
    return str(_api().version().decode())


def unused_features() -> list[str]:
    """Those that we use and it was built without. With any, it is no fair peer."""
    ours = Target.host().features
    return [name for name in _FEATURES if name in ours and not vars(_api())[f"cpu_has_{_FEATURES[name]}"]()]


def quantize(matrix: Array, kind: int) -> Array:
    """From N rows of K floats to N rows of bytes, as a GGUF file has them."""
    api, (n, k), matrix = _api(), matrix.shape, np.ascontiguousarray(matrix, np.float32)
    rows, importance = np.empty((n, api.row_size(kind, k)), np.uint8), np.ones(k, np.float32)
    weighting = importance.ctypes.data if api.quantize_requires_imatrix(kind) else None
    api.quantize_chunk(kind, matrix.ctypes.data, rows.ctypes.data, 0, n, k, weighting)
    return rows


class Product(NamedTuple):
    run: Way
    # Copies the result out.
    result: Way


class Layer:
    """One matrix of weights, in each kind of buffer that ggml's CPU back end can multiply it from."""

    def __init__(self, stack: ExitStack, rows: Array, kind: int, k: int, threads: int) -> None:
        api, self._n, self._k = _api(), len(rows), k
        params = ctypes.create_string_buffer(_POOL_PARAMS_BYTES)
        api.threadpool_params_init(params, threads)
        # With no pool of its own, each product would start one.
        stack.callback(api.threadpool_free, pool := api.threadpool_new(params))
        self._backend = api.backend_cpu_init()
        stack.callback(api.backend_free, self._backend)
        api.backend_cpu_set_n_threads(self._backend, threads)
        api.backend_cpu_set_threadpool(self._backend, pool)
        self._weights = {}
        for name, buffer_type in self._buffer_types().items():
            context = _context(stack)
            weights = api.new_tensor_2d(context, kind, k, len(rows))
            _allocate(stack, context, buffer_type)
            # A buffer ends the process if it is given weights that it has no kernel for.
            if api.backend_supports_op(self._backend, self._nodes(context, weights, 1)[1]):
                api.backend_tensor_set(weights, rows.ctypes.data, 0, rows.nbytes)
                self._weights[name] = weights

    def _buffer_types(self) -> dict[str, int]:
        """The plain one, which has llamafile's kernels and the tiled ones, and those that repack."""
        api = _api()
        address = api.backend_reg_get_proc_address(api.backend_cpu_reg(), b"ggml_backend_dev_get_extra_bufts")
        listed = ctypes.CFUNCTYPE(POINTER(c_void_p), c_void_p)(address)(api.backend_get_device(self._backend))
        extras = itertools.takewhile(bool, map(listed.__getitem__, itertools.count()))
        named = {api.backend_buft_name(each).decode().removeprefix("CPU_").lower(): each for each in extras}
        return {"plain": api.backend_cpu_buffer_type(), **named}

    def _nodes(self, context: int, weights: int, m: int) -> tuple[int, int]:
        lhs = _api().new_tensor_2d(context, _F32, self._k, m)
        return lhs, _api().mul_mat(context, weights, lhs)

    @contextmanager
    def products(self, a: Array) -> Iterator[dict[str, Product]]:
        """By the kind of buffer. Each quantises `a` as it runs."""
        with ExitStack() as stack:
            yield {name: self._product(stack, a, weights) for name, weights in self._weights.items()}

    def _product(self, stack: ExitStack, a: Array, weights: int) -> Product:
        api, context, out = _api(), _context(stack), np.full((len(a), self._n), np.nan, np.float32)
        lhs, node = self._nodes(context, weights, len(a))
        _allocate(stack, context, api.backend_cpu_buffer_type())
        for tensor, values in ((lhs, a), (node, out)):
            api.backend_tensor_set(tensor, values.ctypes.data, 0, values.nbytes)
        api.build_forward_expand(graph := api.new_graph(context), node)
        plan = api.backend_graph_plan_create(self._backend, graph)
        stack.callback(api.backend_graph_plan_free, self._backend, plan)

        def result() -> Array:
            api.backend_tensor_get(node, out.ctypes.data, 0, out.nbytes)
            return out

        return Product(functools.partial(api.backend_graph_plan_compute, self._backend, plan), result)


def _context(stack: ExitStack) -> int:
    context: int = _api().init(_InitParams(_CONTEXT_BYTES, None, True))
    stack.callback(_api().free, context)
    return context


def _allocate(stack: ExitStack, context: int, buffer_type: int) -> None:
    api = _api()
    if not (buffer := api.backend_alloc_ctx_tensors_from_buft(context, buffer_type)):
        raise MemoryError("ggml has no room for an operand")
    stack.callback(api.backend_buffer_free, buffer)
    # NumPy asks for huge pages for our operands, so these get them too.
    if advice := getattr(mmap, "MADV_HUGEPAGE", 0):
        start = api.backend_buffer_get_base(buffer) // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(c_void_p(start), c_size_t(api.backend_buffer_get_size(buffer)), advice)
