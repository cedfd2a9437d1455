"""`tilewright compile --rhs-format`, against the gguf package's reading of the same bytes."""

import re

import numpy as np
import pytest

import tilewright as tw
from compiled import Compiled, command, source
from products import operand, pick, random_sizes
from quantized_reference import (
    assert_product,
    exact_activations,
    exact_operands,
    format_entries,
    gguf_formats,
    quantized_kinds,
)
from tilewright.aot.interface import Options
from tilewright.compiler import symbols
from tilewright.machine import architectures
from tilewright.machine.target import Target
from tilewright.ops.dense.emitter import BAD_SIZE, DONE, NO_SCRATCH
from tilewright.ops.operation import Sizes
from tilewright.ops.quantized.planning import QuantizedPlanner

gguf = pytest.importorskip("gguf")
slow = pytest.mark.slow


def file_rows(name, n, k, random):
    """Random blocks whose weights are of moderate size, and the K×N matrix that they hold."""
    kind = gguf.GGMLQuantizationType[name]
    block, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (4000, size), np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(blocks, kind)).max(axis=1)
    rows = random.choice(blocks[(largest > 0.1) & (largest < 10)], n * k // block).reshape(n, -1)
    return rows, gguf.dequantize(rows, kind).T.astype(np.float64)


def assert_near(result, expected, a, b):
    assert (np.abs(result - expected) <= 1e-5 * np.abs(a).sum(axis=1).max() * np.abs(b).max()).all()


def imported(compiled, rows, sizes):
    (size,) = compiled.run(("_imported_rhs_size", sizes))
    weights = np.zeros(size, np.uint8)
    (status,) = compiled.run(("_import_rhs", sizes | {"rows": rows, "imported_rhs": weights}))
    assert status & 0xFFFFFFFF == DONE
    return weights


def planner_of(compiled, target=None):
    format, kind, _ = compiled.interface.weights
    return QuantizedPlanner.of(format, kind, target or compiled.target)


def check(compiled, m, n, k, count=1, seed=0, **more):
    random = np.random.default_rng(seed)
    name, sizes = compiled.interface.weights.format.name, {"M": m, "N": n, "K": k}
    (rows, b), a = file_rows(name, n, k, random), exact_activations((m, k), random)
    acc = random.standard_normal((m, n), np.float32)
    weights, result = imported(compiled, rows, sizes), np.full((m, n), np.nan, np.float32)
    assert weights.tobytes() == tw.import_rhs(rows, name).tobytes()
    lhs = np.ascontiguousarray(a.T) if compiled.interface.function.lhs.axes[-1] == "M" else a
    operands = {"lhs": lhs, "imported_rhs": weights, "acc": acc, "result": result}
    compiled.compute(sizes | operands | more, count=count)
    assert_near(result, a @ b + acc, a, b)


@slow
@pytest.mark.parametrize(
    ("op", "m", "name", "kind", "arch", "cpu"),
    [
        ("matmul", 1, "Q4_K", "s8", None, None),
        ("matmul_transpose_a", 19, "Q6_K", "s8", None, None),
        ("matmul_transpose_b", 3, "Q5_1", "f32", None, None),
        ("matmul", 2, "Q4_K", "s8", "arm_64", "neoverse-n1"),
        ("matmul", 1, "Q8_0", "s8", "riscv_32", None),
    ],
)
def test_static_sizes_leave_one_tile_and_no_planner(op, m, name, kind, arch, cpu):
    if arch and arch not in architectures.names():
        pytest.skip(f"the library for {arch} is not built")
    options = Options(rhs_format=name, activations=kind)
    compiled = Compiled(source(op, M=m, N=37, K=512), arch and Target(arch, cpu=cpu), options)
    assert compiled.linked.tiles == (planner_of(compiled).plan(Sizes(m, 37, 512)).choice.kernel.tile.name,)
    assert not symbols.undefined(compiled.linked.object)
    assert not re.search(r"@tw_(plan|facts|core|kernel_facts)", compiled.linked.llvm_ir)
    assert compiled.run(("_scratch_size", {})) == [compiled.source.most_scratch]
    assert compiled.source.most_scratch < 1 << 19
    check(compiled, m, 37, 512)


@slow
def test_dynamic_sizes_plan_each_call_and_refuse_bad_ones():
    compiled = Compiled(source(), options=Options(rhs_format="q4_k", activations="s8"))
    kernels = planner_of(compiled).kernels
    assert {*compiled.linked.tiles} == {kernel.tile.name for kernel in kernels}
    for kernel in kernels:
        check(compiled, kernel.shape[0], 33, 768)
    check(compiled, 70, 200, 2048, count=3)
    result = np.full((1, 16), 7, np.float32)
    call = dict.fromkeys(("lhs", "imported_rhs", "rows", "acc", "result", "scratch"), result)
    call |= {"M": 1, "N": 16, "K": 256}
    calls = [("", call | {"K": 288}), ("", call | {"M": -1}), ("_import_rhs", call | {"K": 32})]
    statuses = compiled.run(*calls, ("", call | {"scratch": 0}), ("_imported_rhs_size", call | {"K": 32}))
    assert [each & 0xFFFFFFFF for each in statuses] == [BAD_SIZE] * 3 + [NO_SCRATCH, 0]
    assert (result == 7).all()


def check_our_own(compiled, m, n, k, count, seed):
    bits = compiled.interface.weights.format.bits
    (a, b), acc = exact_operands(m, n, k, bits, seed), operand((m, n), np.float32, seed)
    weights, result = tw.quantize_rhs(b, bits=bits).tobytes(), np.full((m, n), np.nan, np.float32)
    lhs = np.ascontiguousarray(a.T) if compiled.interface.function.lhs.axes[-1] == "M" else a
    operands = {"lhs": lhs, "imported_rhs": np.frombuffer(weights, np.uint32), "acc": acc, "result": result}
    compiled.compute({"M": m, "N": n, "K": k} | operands, count=count)
    assert_product(result, a, b, acc)


@slow
def test_differential_formats(fuzz):
    def check_function(seed):
        random = np.random.default_rng(seed)
        names, check_product = (gguf_formats(), check) if seed % 4 else (["TW4", "TW8"], check_our_own)
        block, every = format_entries()[name := pick(random, names)]["block"] or 1, []
        for m, n, k in (random_sizes(random, least=1) for _ in range(4)):
            # So that any mix of these fits the harness.
            every.append({"M": min(m, 300), "N": min(n, 600), "K": k + -k % block})
        static = {axis: size for axis, size in every[0].items() if random.random() < 0.7}
        op = pick(random, ["matmul", "matmul_transpose_a", "matmul_transpose_b"])
        options = Options(rhs_format=name, activations=pick(random, ["s8", "f32"]))
        compiled = Compiled(source(op, **static), options=options)
        for sizes in every:
            check_product(compiled, *(sizes | static).values(), pick(random, [1, 3]), seed)
            yield quantized_kinds(name)

    fuzz("compile", check_function)


@slow
def test_our_own_weights_with_an_epilogue_and_strides():
    options = Options("", ("bias", "low"), "f16", strided=True, rhs_format="TW4", block=64)
    compiled, random = Compiled(source(fill=0.0, M=2, K=100), options=options), np.random.default_rng(0)
    weights, bias = (
        tw.quantize_rhs(random.standard_normal((100, 21)), block=64),
        random.random(21, np.float32),
    )
    a, result = exact_activations((2, 128), random), np.full((2, 24), 7, np.float16)
    assert compiled.run(("_imported_rhs_size", {"N": 21})) == [weights.nbytes]
    operands = {"lhs": a, "imported_rhs": np.frombuffer(weights.tobytes(), np.uint32), "result": result}
    steps = {"bias": bias, "low": np.zeros(1, np.float32)}
    compiled.compute(operands | steps | {"N": 21, "lhs_stride": 128, "result_stride": 24})
    expected = np.maximum(a[:, :100] @ weights.dequantize() + bias, 0)
    np.testing.assert_allclose(result[:, :21], expected, rtol=1e-3, atol=1e-4)
    assert (result[:, 21:] == 7).all() and "_import_rhs(" not in compiled.module.header
    assert compiled.linked.tiles == (planner_of(compiled).plan(Sizes(2, 21, 100)).choice.kernel.tile.name,)


@slow
def test_portable_code_has_a_tile_for_each_cpu():
    host = Target.host()
    compiled = Compiled(
        source(M=1), Target(host.arch, portable=True), Options(rhs_format="Q4_0", activations="s8")
    )
    lowest = {planner_of(compiled, target).kernels[0].tile.name for target in (host, Target(host.arch))}
    assert {*compiled.linked.tiles} >= lowest
    for cpu in (0, host.cpu_data):
        check(compiled, 1, 20, 96, cpu_data=np.array([cpu, *[0] * 7], np.uint64))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (source(K=288), "--rhs-format Q4_K", "f.mlir:2: K = 288 is no multiple of Q4_K's block, 256"),
        (source(), "--rhs-format Q4K_M", "unknown format 'Q4K_M'"),
        (source(), "--rhs-format Q4_K --activations s4", "choose from f32, s8"),
        (source(), "--rhs-format Q4_K --block 32", "has its own blocks"),
        (source(), "--rhs-format TW4 --block 0", "must be a multiple of 32"),
        (source(), "--rhs-format Q4_K --prepack-rhs", "leave out --prepack-rhs"),
        (source(), "--activations s8", "need --rhs-format"),
        (source(types="i8 i8 i32"), "--rhs-format Q4_K", "write lhs, rhs and the result as f32"),
        (source(fill=1.0), "--rhs-format Q4_K", "start from 0 or an argument"),
        (source("batch_matmul"), "--rhs-format Q4_K", "is not one matrix"),
        (source("matvec"), "--rhs-format Q4_K", "is not one matrix"),
        (source("mmt4d"), "--rhs-format Q4_K", "strides or format"),
    ],
    ids=lambda value: "" if "func" in value else None,
)
def test_what_a_format_cannot_do_is_refused(text, options, message, tmp_path, capsys):
    (file := tmp_path / "f.mlir").write_text(text)
    status, _, error = command(capsys, "compile", file, "-o", tmp_path / "f.o", *options.split())
    assert status == 1 and message in error and [*tmp_path.iterdir()] == [file]
