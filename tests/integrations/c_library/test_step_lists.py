"""An epilogue's list, through tw_gemm."""

import ctypes

import numpy as np
import pytest

import exported
from exported import BAD_ARGUMENT, BAD_TYPE, DONE, LIBRARY, laid_out
from products import assert_same, operand, operands, reference
from step_lists import applied, assert_close, in_c
from tilewright.bench import c_library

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
    given = [exported.guarded(operand(each, np.float32)) for each in ((n,), (batch, m, 1), (batch, 1, 1))]
    gate = exported.guarded(operand((batch, m, n), np.float16))
    for steps in (
        [("multiply", np.float32(1 / 64)), "silu", ("multiply", gate), *(("add", each) for each in given)],
        [("add", given[0]), "relu"],
        ["tanh"],
    ):
        out = laid_out(np.zeros((batch, m, n), np.float32), layout)
        assert exported.in_parts(library, arguments(F32.code, a, b, out, steps), 2) == DONE
        assert_close(out, applied(reference(a, b), steps))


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
