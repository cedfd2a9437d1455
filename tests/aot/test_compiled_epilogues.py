"""`tilewright compile --epilogue` with a list of steps."""

from pathlib import Path

import numpy as np
import pytest

from compiled import Compiled, command, expected, foreign_targets, source
from products import dense_kinds, operand, pick, random_sizes
from random_functions import spelt
from step_lists import RandomList, applied, assert_applied, assert_close, products_for_lists
from tilewright import Target
from tilewright.aot.interface import Options
from tilewright.library import GENERIC
from tilewright.runtime.dtypes import dtype_of

slow = pytest.mark.slow
LAYER = ("bias", "multiply:0.015625", "gelu", "multiply:element.f16", "add:row", "add:column", "clamp::all")


def with_operands(compiled, sizes):
    case = sizes | compiled.arrays(sizes)
    for seed, each in enumerate(compiled.interface.epilogue.parameters):
        case[each.name] = operand(
            [sizes.get(axis, 1) for axis in each.axes] or 1, dtype_of(each.element), seed
        )
    return case


def check_layer(compiled, sizes, count=1, **more):
    case = with_operands(compiled, sizes) | more
    compiled.compute(case, count=count)
    steps = [("multiply", 1 / 64), "gelu", ("multiply", case["multiply2_factor"])]
    steps += [
        ("add", case["add_term"][..., None]),
        ("add", case["add2_term"]),
        ("clamp", None, case["clamp_high"]),
    ]
    sums = expected(compiled.interface.function, case) + case["bias"]
    assert_close(case["result"], applied(sums, steps).reshape(sums.shape))


def assert_all_is_inlined(compiled):
    assert not any(name in compiled.linked.llvm_ir for name in ("@tw_step_", "@tw_load_", "@tw_known_steps"))


@slow
@pytest.mark.parametrize("static", [{}, {"B": 3, "M": 20, "N": 37, "K": 9}], ids=["dynamic", "static"])
def test_a_batch_with_operands_of_each_kind(static):
    compiled = Compiled(source("batch_matmul", **static), options=Options(steps=LAYER))
    check_layer(compiled, static or {"B": 2, "M": 150, "N": 301, "K": 900}, count=3)
    assert_all_is_inlined(compiled)


@slow
def test_a_portable_object_has_the_steps_inside_its_kernels():
    host = Target.host()
    compiled = Compiled(source(M=12, N=32, K=9), Target(host.arch, portable=True), Options(steps=LAYER))
    cpu_data = np.array([host.cpu_data, *[0] * 7], np.uint64)
    check_layer(compiled, {"B": 1, "M": 12, "N": 32, "K": 9}, cpu_data=cpu_data)
    assert_all_is_inlined(compiled)


@slow
@pytest.mark.parametrize(
    "target", [*foreign_targets()], ids=lambda each: f"{each.library_name}-{each.cpu_data:x}"
)
def test_on_every_architecture(target):
    compiled = Compiled(source(M=19, N=35, K=5), target, Options(steps=LAYER))
    check_layer(compiled, {"B": 1, "M": 19, "N": 35, "K": 5})
    assert compiled.linked.tiles and (compiled.source.emitter.baseline.kernel.tile.isa == GENERIC) == bool(
        compiled.source.notes
    )


@slow
def test_a_strided_operand_and_integer_steps():
    steps = ("requantize:column:-9", "add:element.s8", "clamp:-100")
    compiled = Compiled(
        source("matmul", "i8 i8 i32", K=70), options=Options(steps=steps, out_type="s8", strided=True)
    )
    case = with_operands(compiled, {"M": 9, "N": 21, "K": 70})
    residual = operand((9, 25), np.int8)
    case |= {"add_term": residual, "add_term_stride": 25, "acc": case["acc"] >> 20}
    case |= {"lhs_stride": 70, "rhs_stride": 21, "acc_stride": 21, "result_stride": 21}
    compiled.compute(case)
    wanted = [
        ("requantize", case["requantize_multiplier"], -9),
        ("add", residual[:, :21]),
        ("clamp", -100, 127),
    ]
    assert np.array_equal(case["result"], applied(expected(compiled.interface.function, case), wanted))


@slow
def test_the_header_describes_each_operand(capsys, tmp_path):
    (path := tmp_path / "f.mlir").write_text(source(N=8, K=4))
    words = ("--epilogue", "bias, Leaky-Relu", "--epilogue", "multiply:element.bf16")
    assert command(capsys, "compile", path, *words, "-o", tmp_path / "f.o")[0] == 0
    header = " ".join(Path(tmp_path / "f.h").read_text().replace("//", " ").split())
    assert "then bias, then leaky_relu(0.01), then multiply(multiply_factor)" in header
    assert (
        "multiply_factor[M][8] of bf16" in header
        and "const uint16_t *multiply_factor, void *scratch" in header
    )


@pytest.mark.parametrize(
    ("types", "steps", "message"),
    [
        ("f32 f32 f32", "gelou", "unknown epilogue step 'gelou'; did you mean gelu"),
        ("f32 f32 f32", "gelu,bias", "bias comes before the list"),
        ("f32 f32 f32", "add", "the step add needs its term"),
        ("f32 f32 f32", "add:nan", "unknown kind of operand 'nan'"),
        ("f32 f32 f32", "relu:1", "takes no operand"),
        ("f32 f32 f32", "add:row.s4", "unknown type 's4' for an operand on f32 values"),
        ("f32 f32 f32", ",".join(["relu"] * 17), "can list 16 steps"),
        ("i8 i8 i32", "gelu,requantize:1:1", "takes integers"),
        ("i8 i8 i32", "add:3000000000", "beyond the range of s32"),
        ("i8 i8 i32", "add:" + "9" * 400, "beyond the range of s32"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_list_is_refused(capsys, tmp_path, types, steps, message):
    (path := tmp_path / "f.mlir").write_text(source("matmul", types))
    status, _, complaint = command(capsys, "compile", path, "--epilogue", steps, "-o", tmp_path / "f.o")
    assert status == 1 and message in complaint and list(tmp_path.iterdir()) == [path]


@slow
def test_differential_lists(fuzz):
    def check(seed):
        random = np.random.default_rng(seed)
        product, op = pick(random, products_for_lists()), pick(random, ["matmul", "batch_matmul"])
        listed = RandomList(random, dtype_of(product.sum))
        # So that any mix of these fits the harness.
        drawn = ([2, *(min(size, 400) for size in random_sizes(random, least=1))] for _ in range(4))
        every = [dict(zip("BMNK", sizes, strict=True)) for sizes in drawn]
        static = {axis: size for axis, size in every[0].items() if random.random() < 0.6}
        types = " ".join(map(spelt, (product.lhs, product.rhs, product.sum)))
        compiled = Compiled(source(op, types, **static), options=Options(steps=listed.words()))
        for sizes in (each | static for each in every):
            case = sizes | compiled.arrays(sizes)
            case["acc"] = operand(case["acc"].shape, np.int8, seed).astype(case["acc"].dtype)
            steps = listed.steps(sums := expected(compiled.interface.function, case).astype(np.int64))
            given = (np.atleast_1d(each) for _, *operands in steps for each in operands)
            names = (each.name for each in compiled.interface.epilogue.parameters)
            compiled.compute(case | dict(zip(names, given, strict=True)), count=pick(random, [1, 1, 3]))
            assert case["result"].dtype == listed.dtype
            assert_applied(case["result"], sums, steps)
            yield dense_kinds(product.name, batch=op != "matmul", steps=True)

    fuzz("compile", check)
