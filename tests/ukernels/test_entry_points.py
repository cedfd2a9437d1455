"""The C entry points, linked as for a user. test_sanitizers.py makes the same calls with every type."""

import ml_dtypes
import numpy as np
import pytest

import entry_points
from entry_points import Caller
from products import operands
from tilewright import Target, link
from tools import harness
from tools.harness.batch import baselines

HOST = Target.host()
CALLERS = [
    pytest.param(Caller(HOST), id="host"),
    pytest.param(Caller(Target("arm_32", features="neon")), id="arm_32", marks=pytest.mark.slow),
    pytest.param(Caller(Target("riscv_64", features="v")), id="riscv_64", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("element", ["f32", "s8", "u4"])
@pytest.mark.parametrize("caller", CALLERS)
def test_pack_and_unpack(caller, element):
    entry_points.check_pack_and_unpack(caller, element)


@pytest.mark.parametrize("types", ["f32f32f32", pytest.param("s8s8s32", marks=pytest.mark.slow)])
@pytest.mark.parametrize("caller", CALLERS)
def test_strided_and_batch_reduce(caller, types):
    entry_points.check_strided_and_batch_reduce(caller, types)


@pytest.mark.parametrize(
    ("target", "widths"),
    [
        (Target("x86_64"), {8: False, 1: False, 5: False}),
        pytest.param(Target(cpu="x86-64-v4"), {16: True, 8: True, 32: False}, marks=pytest.mark.slow),
        pytest.param(Target("arm_64"), {8: True, 16: False}, marks=pytest.mark.slow),
        pytest.param(Target("arm_32", features="neon"), {6: False}, marks=pytest.mark.slow),
    ],
    ids=["generic", "avx512", "arm_64", "arm_32"],
)
def test_conv_nchwc(target, widths):
    entry_points.check_conv_nchwc(Caller(target), widths)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "feature"), [("x86_64", "amx-int8,avx512bw,avx512vl,avx512dq,avx512cd"), ("arm_64", "sme")]
)
def test_a_matrix_unit_takes_strided_operands(arch, feature):
    entry_points.check_epilogue(Caller(Target(arch, features=feature)))


@pytest.mark.parametrize("caller", CALLERS)
def test_a_long_strided_sum_keeps_growing(caller):
    """Numba and TVM multiply with this. After terms of 2²⁴, one f32 sum would lose every small one."""
    source = "".join(
        f"void to_{out}(void *a, void *b, void *c, word M, word N, word K) {{"
        f"tw_matmul_strided(a, K, b, N, c, N, M, N, K, {flags}, 0, tw_cpu_data); }}"
        for out, flags in {"F32": "TW_F32F32F32", "BF16": "TW_F32F32F32 | TW_OUTPUT(TW_BF16)"}.items()
    )
    m, n, k, first = 7, 5, 250_000, 1 << 16
    a, b = (np.random.default_rng(0).integers(1, 4, shape).astype(np.float32) for shape in ((m, k), (k, n)))
    a[:, :16], a[:, 16:first] = 1 << 24, 0
    wanted = a.astype(np.float64) @ b
    wide, narrow = np.zeros((m, n), np.float32), np.zeros((m, n), ml_dtypes.bfloat16)
    caller.run(
        source,
        [harness.Call("to_F32", [a, b, wide, m, n, k]), harness.Call("to_BF16", [a, b, narrow, m, n, k])],
    )
    np.testing.assert_allclose(wide, wanted, rtol=1e-4)
    np.testing.assert_array_equal(narrow, wide.astype(narrow.dtype))


@pytest.mark.parametrize("caller", CALLERS)
def test_an_epilogue(caller):
    entry_points.check_epilogue(caller)


@pytest.mark.slow
@pytest.mark.parametrize("caller", CALLERS)
def test_lists_of_steps(caller):
    entry_points.check_step_lists(caller)


@pytest.mark.slow
def test_a_callers_own_step_is_inlined_and_vectorised():
    caller = Caller(Target("x86_64", cpu="haswell"))
    source = """
        __attribute__((noinline)) static void square(void *values, word count, const tw_step_input *at) {
          for (word i = 0; i < count; ++i) ((float *)values)[i] *= ((float *)values)[i];
        }
        void f(void *a, void *b, void *c, word K) {
          const tw_step steps[] = {{TW_STEP_CALL, .function = square}};
          tw_matmul_strided(a, K, b, 48, c, 48, 12, 48, K, TW_F32F32F32 | TW_STEPS,
                            &(tw_epilogue){.steps = steps, 1}, tw_cpu_data);
        }"""
    linked = link(caller.compiled(source, "-emit-llvm"), caller.target)
    assert linked.tiles and "vmulps" in linked.assembly
    assert not any(word in linked.assembly for word in ("call", "square", "vmulss"))


@pytest.mark.parametrize("caller", CALLERS)
def test_rounding_and_unknown_types(caller):
    entry_points.check_rounding_and_unknown_types(caller)


def test_the_flag_that_skips_roundings_rules_out_tiles_that_sum_in_f16():
    source = """word multiply(void *a, void *b, void *c, word N0, word flags, const uint64_t *cpu_data) {
      flags = TW_F16F16F16 | (flags & TW_SKIP_INTERMEDIATE_ROUNDINGS);
      tw_mmt4d(a, 0, 0, b, 0, 0, c, 0, 0, 1, 1, 4096, 8, N0, 1, flags, cpu_data);
      return tw_mmt4d_info(8, N0, 1, flags, cpu_data);
    }"""
    cpu_data = entry_points.cpu_data(Target(cpu="neoverse-n1").cpu_data)
    cases = {(8, 0): (2048, 1), (8, 0x400): (4096, 1), (24, 0): (2048, 1), (24, 0x400): (4096, 0)}
    ones, outs = np.ones(4096 * 24, np.float16), [np.zeros(8 * n0, np.float16) for n0, _ in cases]
    calls = [
        harness.Call("multiply", [ones, ones, out, *case, cpu_data])
        for out, case in zip(outs, cases, strict=True)
    ]
    has_tiles = Caller(Target("arm_64", portable=True)).run(source, calls)
    assert [(*np.unique(out), has) for out, has in zip(outs, has_tiles, strict=True)] == [*cases.values()]


@pytest.mark.parametrize("caller", CALLERS)
def test_what_a_strided_product_cannot_do_is_refused(caller):
    entry_points.check_refusals(caller)


@pytest.mark.parametrize(
    "baseline",
    [pytest.param(each, marks=[pytest.mark.slow] * (each.arch != HOST.arch)) for each in baselines()],
    ids=lambda baseline: baseline.library_name,
)
def test_info_and_query_follow_cpu_data(baseline):
    targets = dict.fromkeys(batch.target for batch in harness.batches_of(baseline))
    entry_points.check_info_and_query(Caller(Target(baseline.arch, abi=baseline.abi, portable=True)), targets)


@pytest.mark.parametrize("earlier", [0, 0b10], ids=["clear", "divided by zero"])
def test_sme_tiles_raise_only_the_flags_that_are_due(earlier):
    """Entering or leaving streaming mode sets every flag in FPSR. These sums are exact, so none is due."""
    source = """
        // Signalling NaNs, for any lane that is used before it is written.
        __attribute__((noinline)) static void soil_stack(void) {
          volatile uint32_t words[16384];
          for (int i = 0; i < 16384; ++i) words[i] = 0x7f800001;
        }
        __attribute__((noinline)) void packed(void *a, void *b, void *c, word K) {
          tw_mmt4d(a, 0, 0, b, 0, 0, c, 0, 0, 1, 1, K, 32, 32, 1, TW_F32F32F32, tw_cpu_data);
        }
        __attribute__((noinline)) void strided(void *a, void *b, void *c, word K) {
          tw_matmul_strided(a, K, b, 21, c, 21, 9, 21, K, TW_F32F32F32 | TW_ACCUMULATE, 0, tw_cpu_data);
        }
        word flags_after(word is_packed, word earlier, void *a, void *b, void *c, word K) {
          soil_stack();
          __builtin_arm_wsr64("fpsr", earlier);
          (is_packed ? packed : strided)(a, b, c, K);
          return __builtin_arm_rsr64("fpsr");
        }"""
    (a, b), (c, d) = operands("f32f32f32", 32, 32, 5), operands("f32f32f32", 9, 21, 5)
    tile, matrix = np.zeros((32, 32), np.float32), np.ones((9, 21), np.float32)
    calls = [
        harness.Call("flags_after", [1, earlier, a.T.copy(), b, tile, 5]),
        harness.Call("flags_after", [0, earlier, c, d, matrix, 5]),
    ]
    assert Caller(Target("arm_64", features="sme")).run(source, calls) == [earlier] * 2
    np.testing.assert_array_equal(tile, a @ b)
    np.testing.assert_array_equal(matrix, c @ d + 1)
