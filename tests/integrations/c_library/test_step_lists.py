"""An epilogue's list, through tw_gemm."""

import ctypes

import numpy as np
import pytest

import exported
from exported import BAD_ARGUMENT, BAD_TYPE, DONE, LIBRARY
from guarded import guarded, laid_out, random_layout
from products import (
    assert_same,
    dense_kinds,
    operand,
    operands,
    pick,
    random_operands,
    random_sizes,
    reference,
)
from step_lists import RandomList, applied, assert_applied, assert_close, in_c, products_for_lists
from tilewright.bench import c_library
from tilewright.runtime.dtypes import dtype_of

F32, U8 = LIBRARY.products["f32f32f32"], LIBRARY.products["u8s8s32"]
slow = pytest.mark.slow


def arguments(flags, a, b, out, steps):
    given = c_library.arguments_for(flags | LIBRARY.constants["TW_STEPS"], a, b, out)
    given.arrays.append(epilogue := in_c(steps))
    given.epilogue = epilogue.ctypes.data
    return given


@pytest.fixture(scope="module")
def library():
    return c_library.load(exported.exported(exported.SMALL))


@pytest.mark.parametrize("layout", ["rows", "columns", "strided"])
@pytest.mark.parametrize(
    "shape", [(2, 9, 13, 5), (1, 300, 1, 40), (3, 1, 90, 20), (1, 400, 350, 600)], ids=str
)
def test_operands_of_each_kind(library, shape, layout):
    batch, m, n, k = shape
    a, b = laid_out(operand((batch, m, k), np.float32), layout), operand((k, n), np.float32)
    given = [guarded(operand(each, np.float32)) for each in ((n,), (batch, m, 1), (batch, 1, 1))]
    gate = guarded(operand((batch, m, n), np.float16))
    for steps in (
        [("multiply", np.float32(1 / 64)), "silu", ("multiply", gate), *(("add", each) for each in given)],
        [("add", given[0]), "relu"],
        ["tanh"],
    ):
        out = laid_out(np.zeros((batch, m, n), np.float32), layout)
        assert exported.in_parts(library, arguments(F32.code, a, b, out, steps), 2) == DONE
        assert_close(out, applied(reference(a, b), steps))


@slow
def test_differential_lists(fuzz):
    library = c_library.load(exported.exported(exported.EVERY_TYPE))

    def check(seed):
        random = np.random.default_rng(seed)
        product, batch = pick(random, products_for_lists()), pick(random, [(), (), (3,)])
        listed = RandomList(random, dtype_of(product.sum))
        # A list that makes floats of integer sums needs that output type.
        output = LIBRARY.elements["f32"].code << LIBRARY.output_shift if listed.dtype == np.float32 else 0
        a, b = random_operands(product, random, *random_sizes(random, 1, 1 << 23), batch)
        steps, is_prepacked = listed.steps(sums := reference(a, b)), random.random() < 0.3
        a, b, out = (random_layout(random)(each) for each in (a, b, np.ones(sums.shape, listed.dtype)))
        given, threads = arguments(product.code | output, a, b, out, steps), pick(random, [1, 2, 3])
        if is_prepacked:
            exported.pack(library, given, b)
        given.threads = threads
        assert (exported.in_parts(library, given, threads) if seed % 2 else library.tw_gemm(given)) == DONE
        assert_applied(out, sums, steps)
        yield dense_kinds(product.name, prepacked=is_prepacked, batch=batch, steps=True)

    fuzz("C library", check, seeded=20)


@slow
def test_a_fused_list_gives_the_same_and_needs_no_stage(library):
    fusing = c_library.load(exported.exported(exported.FUSED))
    (a, b), flags = (
        operands(U8.name, 2000, 512, 256),
        U8.code | LIBRARY.elements["s8"].code << LIBRARY.output_shift,
    )
    multiplier = np.random.default_rng(0).integers(1 << 30, 1 << 31, 512, np.int32)
    scratch = []
    for each, factor in ((fusing, multiplier), (library, multiplier), (fusing, multiplier[0])):
        steps = [("requantize", factor, np.int32(-11)), "relu"]
        given = arguments(flags, a, b, out := np.zeros((2000, 512), np.int8), steps)
        assert each.tw_gemm(given) == DONE
        assert_same(out, applied(reference(a, b), steps).clip(0, 127).astype(np.int8))
        scratch.append(each.tw_gemm_scratch_size(given, 1))
    assert scratch[0] + (256 << 10) < min(scratch[1:])


def test_a_function_of_the_callers_own(library):
    @ctypes.CFUNCTYPE(
        None, ctypes.POINTER(ctypes.c_float), ctypes.c_ssize_t, ctypes.POINTER(ctypes.c_ssize_t)
    )
    def add_place(values, count, words):
        input = {name: words[place] for place, name in enumerate(LIBRARY.structs["tw_step_input"])}
        for lane in range(count):
            values[lane] += 10000 * input["batch"] + 100 * input["row"] + input["column"] + lane

    a, b, out = operand((2, 5, 3), np.float32), operand((3, 77), np.float32), np.zeros((2, 5, 77), np.float32)
    assert library.tw_gemm(arguments(F32.code, a, b, out, [add_place])) == DONE
    assert_same(out, a @ b + np.tensordot([10000, 100, 1], np.indices(out.shape), 1).astype(np.float32))


def test_a_bad_list_is_refused_with_nothing_written(library):
    (a, b), out, one = operands(F32.name, 4, 5, 6), np.zeros((4, 5), np.float32), np.int32(1)
    for steps, status in (
        (["add"], BAD_TYPE),
        ([("requantize", one, one)], BAD_TYPE),
        (["relu"] * 17, BAD_TYPE),
        ([("add", out)], BAD_ARGUMENT),
    ):
        assert library.tw_gemm(arguments(F32.code, a, b, out, steps)) == status
    given = arguments(F32.code, a, b, out, ["relu"])
    assert library.tw_gemm_weights_size(given.flags, 5, 6) == library.tw_gemm_weights_size(F32.code, 5, 6) > 0
    given.epilogue = None
    assert library.tw_gemm(given) == BAD_ARGUMENT and not out.any()
