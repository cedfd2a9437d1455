"""Operands and reference results for tests of tw.matmul."""

import contextlib
import ctypes
import math
import os
from unittest import mock

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright.library import library_for
from tilewright.machine import cores
from tilewright.ops import matmul_call, native_matmul
from tilewright.runtime import dtypes, native

LESSER_CPUS = {
    "x86_64": ("x86-64", "sandybridge", "haswell", "skylake-avx512", "cascadelake"),
    "arm_64": ("generic", "cortex-a76"),
}


def lesser_cpus():
    """The names of older CPUs whose code runs on this one."""
    host = tw.Target.host()
    lesser = (tw.Target(host.arch, cpu=cpu) for cpu in LESSER_CPUS.get(host.arch, ()))
    return [each.cpu for each in lesser if not each.cpu_data & ~host.cpu_data]


def host_products():
    """The products that tw.matmul offers, by name."""
    products = library_for(tw.Target.host()).products
    return {name: product for name, product in products.items() if product.out == product.sum}


def operand(shape, dtype, seed=0):
    """Integers over their whole range. Floats are small whole numbers, so that any order of sums is exact."""
    dtype, random = np.dtype(dtype), np.random.default_rng([seed, *np.array(shape, int, ndmin=1)])
    if "int" in dtype.name:
        limits = ml_dtypes.iinfo(dtype)
        return random.integers(limits.min, limits.max, shape, endpoint=True).astype(dtype)
    return random.integers(-4, 4, shape, endpoint=True).astype(dtype)


def operands(types, m, n, k):
    product = host_products()[types]
    return operand((m, k), dtypes.dtype_of(product.lhs), 1), operand((k, n), dtypes.dtype_of(product.rhs), 2)


def pick(random, choices):
    """Unlike `random.choice`, it makes no array of them."""
    choices = list(choices)
    return choices[random.integers(len(choices))]


def random_sizes(random, least=0, most_work=1 << 26):
    """M, N and K, each around a tile, a block or several."""
    ranges = [(1, 1), (least, 9), (10, 70), (10, 70), (71, 330), (71, 330), (331, 2600)]
    while True:
        sizes = [int(random.integers(*pick(random, ranges), endpoint=True)) for _ in "mnk"]
        if math.prod(sizes) <= most_work:
            return sizes


def random_operands(product, random, m, n, k, batch=()):
    seed = random.integers(1 << 32)
    a = operand((*batch, m, k), dtypes.dtype_of(product.lhs), seed)
    return a, operand((k, n), dtypes.dtype_of(product.rhs), seed + 1)


def dense_kinds(types, *, prepacked=False, batch=False, steps=False):
    """What a differential test counts a product as."""
    further = {"prepacked": prepacked, "in a batch": batch, "with an epilogue list": steps}
    return ["dense", f"dense: {types}", *(f"dense, {name}" for name, has in further.items() if has)]


def exact_type(lhs):
    """One in which sums of these operands are exact, or for int32 right modulo 2³². int64 is slower."""
    return np.int64 if lhs.dtype == np.int32 else np.float64


def reference(a, b):
    sums = a.astype(exact_type(a)) @ b.astype(exact_type(a))
    if "int" in a.dtype.name:
        return np.asarray(sums).astype(np.int64).astype(np.int32)
    return sums.astype(np.float64 if a.dtype.itemsize == 8 else np.float32)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def _words_at(address, library, struct):
    fields = [(name, ctypes.c_ssize_t) for name in library.structs[struct]]
    return type(struct, (ctypes.Structure,), {"_fields_": fields}).from_address(address)


def _resize_items(planner, plan_address, request_address, item):
    plan = _words_at(plan_address, planner.library, "tw_plan")
    request = _words_at(request_address, planner.library, "tw_request")
    tile = planner.kernels[getattr(plan, "choice.kernel")].shape
    plan.items = request.batch
    setattr(plan, "blocks.item_batch", 1)
    for axis, size, multiple in zip("mn", item, tile, strict=False):
        size = -(-size // multiple) * multiple
        setattr(plan, f"blocks.item_{axis}", size)
        plan.items *= -(-getattr(request, axis) // size)


@contextlib.contextmanager
def plans(item=None):
    """Collects each plan that is made in the block. A call that repeats a recent one makes none.

    With `item`, work items have so many rows and columns, rounded up to whole tiles.
    """
    seen, planners, real_address, real_variants = [], {}, native.address, native_matmul._variants
    planner_type = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)

    def variants(planner, steps):
        planners[ctypes.addressof(planner.native_facts)] = planner
        return real_variants(planner, steps)

    def watched(symbol):
        def plan(result, request, facts):
            planner_type(real_address(symbol))(result, request, facts)
            if planner := planners.get(facts):
                if item:
                    _resize_items(planner, result, request, item)
                seen.append(native_matmul.read_plan(planner, result))

        return planner_type(plan)

    callbacks = native.LazyDict(watched)
    with (
        environment(),
        mock.patch.object(native_matmul, "_variants", variants),
        mock.patch.object(
            native, "address", lambda name: ctypes.cast(callbacks[name], ctypes.c_void_p).value
        ),
    ):
        yield seen


@contextlib.contextmanager
def running_as(cpu):
    """With that CPU's core too, where TILEWRIGHT_CPU alone would give only its instructions."""
    with environment(TILEWRIGHT_CPU=cpu):
        target = tw.Target.host()
        with mock.patch.object(cores, "real_cpu", lambda facts: (target.cpu, target.features)):
            yield


@contextlib.contextmanager
def environment(**variables):
    try:
        with mock.patch.dict(os.environ, variables):
            native_matmul.forget_calls()
            yield
    finally:
        native_matmul.forget_calls()


def no_python():
    """Fails a call that the native path declines."""
    return mock.patch.object(matmul_call, "_convert_and_multiply", side_effect=AssertionError("declined"))
