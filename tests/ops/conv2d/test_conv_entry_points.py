"""The C entry points for convolutions, between guard pages, on every kind of dense kernel."""

import functools
import re

import numpy as np
import pytest

import convolutions
from availability import program_for, unless_unavailable
from convolutions import SAME, Layer, layers, reference, shape_words
from entry_points import Caller
from tilewright import Target
from tilewright.compiler.linker import Linked
from tools import harness
from tools.harness import Call
from wasm_instance import Instance

HOST = Target.host()
AVX512 = "avx512f,avx512bw,avx512vl,avx512dq,avx512cd"
# The target, the types, the output, and the instruction set whose tile must run.
KINDS = [
    (Target("x86_64"), "u8s8s32", "f32", "sse2"),
    (Target("x86_64", features=f"{AVX512},avx512vnni"), "s8s8s32", None, "avx512vnni"),
    (Target("x86_64", features=f"{AVX512},amx-int8"), "u8u8s32", None, "amxint8"),
    (Target("arm_64"), "f32f32f32", "f16", "neon"),
    (Target("arm_64", features="i8mm"), "s8s8s32", None, "i8mm"),
    (Target("arm_64", features="sve"), "f32f32f32", None, "sve"),
    (Target("arm_64", features="sme"), "bf16bf16f32", None, "sme"),
    (Target("arm_32", features="neon"), "f32f32f32", None, "neon"),
    (Target("riscv_64", features="v"), "f32f32f32", None, "v"),
    (Target("riscv_32"), "s8s8s32", None, "generic"),
]


def runner(caller, source):
    """It makes calls in the linked program, and the instruction sets of that program's tiles."""
    linked = Linked(caller.compiled(source, "-emit-llvm"), caller.target, quick=True)
    isas = {caller.library.tiles[name].isa for name in linked.tiles}
    return functools.partial(unless_unavailable, program_for(linked).run), isas


@pytest.fixture(scope="module")
def on_host():
    run, isas = runner(Caller(HOST), convolutions.source("f32f32f32"))
    assert isas and "generic" not in isas
    return run


def test_layers_on_this_cpu(on_host):
    convolutions.check_entry_points(Caller(HOST), on_host, "f32f32f32", layers(150))


@pytest.mark.slow
@pytest.mark.parametrize(("target", "types", "out", "isa"), KINDS, ids=[f"{x[0].arch}-{x[3]}" for x in KINDS])
def test_layers_on_each_kind_of_kernel(target, types, out, isa):
    run, isas = runner(caller := Caller(target), convolutions.source(types, out))
    assert isa in isas
    convolutions.check_entry_points(caller, run, types, layers(25), out)


@pytest.mark.slow
def test_layers_in_webassembly(tmp_path):
    caller = Caller(Target("wasm32", features="simd128"))
    linked = Linked(
        caller.compiled(convolutions.source("f32f32f32"), "-emit-llvm"), caller.target, quick=True
    )
    assert {caller.library.tiles[name].isa for name in linked.tiles} == {"simd128"}
    convolutions.check_entry_points(caller, Instance(linked.object, tmp_path).run, "f32f32f32", layers(25))


def shape_of(layer, **more):
    return np.array(shape_words(Caller(HOST).library, layer, **more), np.intp)


def test_what_cannot_be_done_is_refused(on_host):
    layer = Layer((1, 4, 4, 6), (3, 3, 6, 4), padding=SAME)
    faults = [
        {"groups": 4},
        {"batch": -1},
        {"y.taps": 7},
        {"x.taps": 0},
        {"x.stride": -1},
        {"y.padding_after": -1},
    ]
    faults += [
        {"padding_value": 1},
        {"x.dilation": 1 << 40},
        {"most_scratch": -1},
        {"batch": 1 << 60},
        {"channels": 1 << 31, "filters": 1 << 31},
    ]
    shapes = [shape_of(layer, **fault) for fault in faults]
    sizes = on_host([Call(name, [shape]) for shape in shapes for name in ("scratch_size", "filter_size")])
    assert set(sizes) == {-1}
    (need,) = on_host([Call("scratch_size", [shape_of(layer)])])
    (x, w), out, scratch = layer.operands(), np.full(64, np.nan, np.float32), np.zeros(need, np.uint8)
    cases = [*((shape, need) for shape in shapes), (shape_of(layer), need - 1)]
    assert all(on_host([Call("convolve", [x, w, out, shape, w, scratch, size, 1]) for shape, size in cases]))
    assert np.isnan(out).all()


def test_scratch_memory_is_bounded_at_any_size(on_host):
    random, big = np.random.default_rng(0), [1, 3, 64, 1000, 30_000]
    shapes = []
    for number in range(300):
        (rows, columns, channels, filters), taps = random.choice(big, 4), random.choice([1, 3, 31, 500], 2)
        stride, dilation = random.choice([1, 1, 2, 3, 400], (2, 2))
        padding = [(each // 2, each) for each in (taps - 1) * dilation]
        layer = Layer((1, rows, columns, channels), (*taps, channels, filters), stride, padding, dilation)
        shapes.append(
            shape_of(layer, most_scratch=(0, 20_000)[number % 2], input_stride_channel=1 + number % 3)
        )
    needs = np.array(on_host([Call("scratch_size", [shape]) for shape in shapes]))
    assert needs.min() > 0 and needs[::2].max() <= 4 << 20 and needs[1::2].max() <= 20_000


@pytest.mark.slow
def test_a_constant_layer_leaves_no_planner_and_needs_little_stack():
    source = """
        static const tw_conv2d_shape shape = {
            .batch = 1, .channels = 8, .filters = 12, .y = {10, 3, 1, 1, 1, 1}, .x = {10, 3, 1, 1, 1, 1},
            .filter_is_packed = 1, .padding_value = -5, .most_scratch = 512};
        word need(void) { return tw_conv2d_scratch_size(&shape, TW_S8S8S32, tw_cpu_data); }
        word pack(void *w, void *to) { return tw_conv2d_pack_filter(w, to, &shape, TW_S8S8S32, tw_cpu_data); }
        word layer(void *x, void *w, void *out, void *scratch) {
          return tw_conv2d(x, w, out, &shape, TW_S8S8S32, 0, scratch, 512, 0, 1, tw_cpu_data);
        }"""
    caller = Caller(Target("riscv_32"))
    linked = Linked(caller.compiled(source, "-emit-llvm"), caller.target, quick=True)
    assert 0 < int(re.search(r"@need\(\).*\n(?:\S+:\n)? +ret i32 (\d+)", linked.llvm_ir)[1]) <= 512
    assert max(map(int, re.findall(r"addi\s+sp, sp, -(\d+)", linked.assembly))) < 512
    x, w = Layer((1, 10, 10, 8), (3, 3, 8, 12)).operands(np.int8)
    packed, out = np.zeros(w.size, np.int8), np.zeros((1, 10, 10, 12), np.int32)
    program = harness.Program(caller.target, linked.object)
    for call in Call("pack", [w, packed]), Call("layer", [x, packed, out, np.zeros(512, np.uint8)]):
        assert program.run([call]) == [0]
    np.testing.assert_array_equal(out, reference(x, w, padding=SAME, padding_value=-5))
