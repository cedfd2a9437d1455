"""`tilewright export --for iree`, inside stock IREE with its own ukernels turned off."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from availability import unless_unavailable
from checkouts import ROOT
from compiled import command, stored
from entry_points import blocked_convolution
from products import assert_same, dense_kinds, operand, pick, random_sizes
from tilewright.integrations import iree_bitcode
from tilewright.library import library_for
from tilewright.runtime import dtypes
from tools import harness
from tools.harness.compiling import compile_source
from tools.harness.meaning import ModelledProgram

compiler = pytest.importorskip("iree.compiler")
from tilewright.bench import iree, iree_peer, mlir_text  # noqa: E402

EXAMPLES = ROOT / "examples"
HOST = tw.Target.host()
# On x86, IREE does not turn a matmul of these into mmt4d.
ONLY_AS_MMT4D = ("s16s8s32", "s8s4s32")
slow = pytest.mark.slow

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")

    def path_for(target):
        path = folder / f"{target.library_name}-{target.cpu_data >> 56}.bc"
        if not path.exists():
            path.write_bytes(iree_bitcode.for_iree(target))
        return path

    return path_for


def dumped(suffix):
    return "".join(path.read_text() for path in Path("dump").glob(f"*{suffix}"))


def compile_with_ours(source, target, bitcode, *flags):
    shutil.rmtree("dump", ignore_errors=True)
    dump = "--iree-hal-dump-executable-intermediates-to=dump"
    return iree_peer.compile_program(source, [*iree.with_bitcode(bitcode), dump, *flags], target)


def most_demanding(tiles):
    return max(tiles, key=lambda tile: len(tile.features))


def assert_our_tile_is_inlined(types, target):
    """The assembly has the instruction of our most demanding tile of the shape that IREE asked for."""
    shape = iree.requested_tile(dumped(".codegen.ll"))
    tiles = [
        tile
        for tile in library_for(target).tiles_of(types)
        if tile.op == "mmt4d" and tile.shape == shape and tile.runs_on(target) and not tile.rounds
    ]
    assert tiles, f"no {types} tile is {shape}"
    assert "@tw_mmt4d_tile_" in dumped(".linked.ll")
    assert not re.search(r"@(tw|iree_uk)_\w+\(", dumped(".optimized.ll"))
    assert most_demanding(tiles).instruction in dumped(".s")


def operands(product, m, n, k, batch=(), seed=1):
    a = operand((*batch, m, k), dtypes.dtype_of(product.lhs), seed)
    b = operand((*batch, k, n), dtypes.dtype_of(product.rhs), seed + 1)
    # Sums of these are exact in 16 bits too.
    return (np.sign(a), np.sign(b)) if product.out.bits == 16 else (a, b)


def check_result(program, a, b, expected):
    assert_same(iree_peer.to_host(iree_peer.load(program, "matmul", (a, b))(), expected.dtype), expected)


def check_in_the_runtime(types, target, bitcode, *flags, sizes=(37, 46, 30)):
    if lacking := target._lacking_here():
        pytest.skip(f"this CPU lacks {lacking}")
    product = library_for(target).products[types]
    (a, b), out = operands(product, *sizes), dtypes.dtype_of(product.out)
    program = compile_with_ours(mlir_text.matmul_source(a, b, out), target, bitcode, *flags)
    if iree.requested_tile(dumped(".codegen.ll")) is None:
        pytest.skip(f"this CPU gets no ukernel call from IREE for {types}")
    assert_our_tile_is_inlined(types, target)
    check_result(program, a, b, stored(a.astype(np.float64) @ b.astype(np.float64), out))


@slow
def test_the_example(capsys):
    assert command(capsys, "export", "--for", "iree", "-o", "ukernels.bc") == (0, "", "")
    runpy.run_path(str(EXAMPLES / "in_iree.py"))
    assert capsys.readouterr().out == "[[59.0, 66.0], [142.0, 158.0]]\n"


@slow
def test_iree_cannot_link_without_the_bitcode():
    flags = [iree_peer.DATA_TILING, "--iree-llvmcpu-link-ukernel-bitcode=false"]
    with pytest.raises(compiler.CompilerToolError, match="undefined symbol: iree_uk_mmt4d"):
        iree_peer.compile_program((EXAMPLES / "matmul.mlir").read_text(), flags)


@slow
@pytest.mark.parametrize("types", [name for name in iree.products(HOST) if name not in ONLY_AS_MMT4D])
def test_every_type_runs_natively_with_our_tile_inlined(exported, types):
    check_in_the_runtime(types, HOST, exported(HOST))


@slow
def test_differential_products(fuzz, exported):
    products = [each for name, each in iree.products(HOST).items() if name not in ONLY_AS_MMT4D]

    def check(seed):
        random = np.random.default_rng(seed)
        product, (m, n, k) = pick(random, products), random_sizes(random, least=1)
        # Two 4-bit elements share a byte, and sums of 256 signs are exact in 16 bits.
        n, k = n + n % 2 * (product.rhs.bits == 4), min(k, 256) if product.out.bits == 16 else k
        batch = pick(random, [(), (), (3,)]) if product.rhs.bits > 4 else ()
        (a, b), out = operands(product, m, n, k, batch, seed), dtypes.dtype_of(product.out)
        expected = stored(a.astype(np.float64) @ b.astype(np.float64), out)
        if batch:
            source = mlir_text.function_source("linalg.batch_matmul {}", a, b, expected.shape, out)
        else:
            source = mlir_text.matmul_source(a, b, out)
        ukernels = f"--iree-llvmcpu-enable-ukernels={pick(random, ['mmt4d', 'all'])}"
        check_result(compile_with_ours(source, HOST, exported(HOST), ukernels), a, b, expected)
        # IREE keeps some products to itself.
        if iree.requested_tile(dumped(".codegen.ll")):
            yield dense_kinds(product.name, batch=batch)

    fuzz("IREE", check)


@slow
@pytest.mark.parametrize("types", ONLY_AS_MMT4D)
def test_a_program_that_is_packed_already(exported, types):
    library = library_for(HOST)
    product, tiles = library.products[types], library.tiles_of(types)
    usable = [tile for tile in tiles if tile.op == "mmt4d" and tile.shape and tile.runs_on(HOST)]
    m0, n0, k0 = most_demanding(usable).shape
    a = operand((2, 5, m0, k0), dtypes.dtype_of(product.lhs))
    b = operand((3, 5, n0, k0), dtypes.dtype_of(product.rhs))
    expected = np.einsum("mkiq,nkjq->mnij", a.astype(np.int32), b.astype(np.int32))
    source = mlir_text.function_source("linalg.mmt4d {}", a, b, expected.shape, expected.dtype)
    program = compile_with_ours(source, HOST, exported(HOST))
    assert_our_tile_is_inlined(types, HOST)
    check_result(program, a, b, expected)


@slow
@pytest.mark.parametrize(("cpu", "types"), [("haswell", "bf16bf16f32"), ("x86-64", "s8s8s32")])
def test_shapes_for_which_iree_has_no_tile_of_its_own(exported, cpu, types):
    target = tw.Target(cpu=cpu)
    check_in_the_runtime(types, target, exported(target))


@slow
def test_pack_unpack_and_a_narrow_tile(exported):
    check_in_the_runtime(
        "f32f32f32", HOST, exported(HOST), "--iree-llvmcpu-enable-ukernels=all", sizes=(3, 46, 30)
    )
    assert "call i32 @iree_uk_pack(" in dumped(".codegen.ll")


@slow
@pytest.mark.parametrize(
    ("options", "types"),
    [
        ({"cpu": "alderlake"}, "s16s16s32"),
        ({"cpu": "neoverse-v1"}, "s8s8s32"),
        ({"arch": "arm_64"}, "s8s4s32"),
        ({"arch": "riscv_64", "features": "+v,+zvl256b"}, "f32f32f32"),
        ({"arch": "riscv_32", "features": "+zve32f"}, "f32f32f32"),
    ],
    ids=str,
)
def test_other_architectures_compile_only(exported, options, types):
    target = tw.Target(**options)
    product = library_for(target).products[types]
    source = mlir_text.matmul_source(*operands(product, 37, 48, 32), dtypes.dtype_of(product.out))
    compile_with_ours(source, target, exported(target), "--iree-llvmcpu-enable-ukernels=mmt4d")
    assert_our_tile_is_inlined(types, target)


@slow
@pytest.mark.parametrize(("skips", "lanes"), [("true", "4s"), ("false", "8h")])
def test_f16_is_summed_in_f32_unless_iree_is_told_to_round(exported, skips, lanes):
    target, panels = tw.Target(cpu="neoverse-n1"), np.ones((2, 64, 8, 1), np.float16)
    source = mlir_text.function_source("linalg.mmt4d {}", panels, panels, (2, 2, 8, 8), panels.dtype)
    compile_with_ours(source, target, exported(target), f"--iree-llvmcpu-skip-intermediate-roundings={skips}")
    assert set(re.findall(r"fmla\s+v\d+\.(\w+)", dumped(".s"))) == {lanes}


@slow
def test_link_takes_irees_own_module_and_refuses_its_newer_bitcode(exported):
    target = tw.Target(cpu="haswell")
    compile_with_ours((EXAMPLES / "matmul.mlir").read_text(), target, exported(target))
    linked = tw.link(dumped(".codegen.ll"), target)
    assert linked.tiles == ("tw_mmt4d_tile_f32f32f32_8x8x1_x86_64_avx2",)
    assert "@iree_uk_" not in linked.llvm_ir
    with pytest.raises(
        ValueError, match=r"the bitcode is from LLVM \d+, and Tilewright reads LLVM 22 or older"
    ):
        tw.link(next(Path("dump").glob("*.optimized.bc")), target)


def compile_convolution(target, bitcode, shapes=((2, 5, 71, 32), (3, 3, 32, 48)), strides=(1, 2), seed=0):
    """A model in NHWC, whose channels IREE blocks. Returns it, its operands and its result."""
    random = np.random.default_rng(seed)
    x, w = (random.integers(-9, 10, shape).astype(np.float32) for shape in shapes)
    expected = blocked_convolution(x[:, None], w[None, None], strides)[:, 0]
    operation = f"linalg.conv_2d_nhwc_hwcf {{strides = dense<{[*strides]}> : tensor<2xi64>}} {{}}"
    program = compile_with_ours(
        mlir_text.function_source(operation, x, w, expected.shape, expected.dtype),
        target,
        bitcode,
        "--iree-llvmcpu-enable-ukernels=mmt4d,conv_nchwc",
        "--iree-dispatch-creation-experimental-set-data-tiling-ops=convolution",
        "--iree-llvmcpu-disable-distribution",
    )
    assert "call i32 @iree_uk_conv_nchwc(" in dumped(".codegen.ll")
    assert not re.search(r"@(tw|iree_uk)_\w+\(", dumped(".optimized.ll"))
    return program, x, w, expected


def dispatches():
    """Those that block the input and the filter, and then the convolution."""
    names = re.findall(
        r"^define .*@(\w*(?:_encoding|_dispatch)_\d\w*)\(", dumped(".codegen.ll"), re.MULTILINE
    )
    assert len(names) == 3
    return sorted(names)


def caller_of(dispatch):
    """IR that runs it as one workgroup, on two buffers. IREE's runtime passes the same three structs."""
    return f"""
        define i32 @run_{dispatch}(ptr %in, ptr %out) {{
          %zeros = alloca [16 x i64]
          store [16 x i64] zeroinitializer, ptr %zeros
          %buffers = alloca [2 x ptr]
          %second = getelementptr ptr, ptr %buffers, i32 1
          store ptr %in, ptr %buffers
          store ptr %out, ptr %second
          %state = alloca [6 x ptr]
          store <6 x i32> splat (i32 1), ptr %state, align 8
          %bindings = getelementptr ptr, ptr %state, i32 4
          store ptr %buffers, ptr %bindings
          %status = call i32 @{dispatch}(ptr %zeros, ptr %state, ptr %zeros)
          ret i32 %status
        }}"""


def check_dispatches(program, x, w, expected):
    """In place of IREE's runtime, which keeps both blocked operands in one buffer."""
    blocked, out = np.zeros(1 << 18, np.uint8), np.full(expected.shape, np.nan, np.float32)
    for name, buffers in zip(dispatches(), [(x, blocked), (w, blocked), (blocked, out)], strict=True):
        assert unless_unavailable(program.run, [harness.Call(f"run_{name}", buffers)]) == [0]
    assert_same(out, expected)


@slow
def test_a_convolution_for_zen_4(exported):
    target = tw.Target(cpu="znver4")
    program, x, w, expected = compile_convolution(target, exported(target))
    assert len(set(re.findall(r"vfmadd231ps.*(%zmm\d+)$", dumped(".s"), re.MULTILINE))) >= 16
    if target.arch == HOST.arch and not target._lacking_here():
        check_result(program, x, w, expected)
    # No emulator runs IREE's own code for this CPU, so its module is linked here and run by meaning.
    module = dumped(".codegen.ll") + "".join(map(caller_of, dispatches()))
    linked = tw.link(module, tw.Target(cpu="x86-64-v4"))
    assert linked.tiles == ("tw_matmul_tile_f32f32f32_16x16x1_x86_64_avx512",)
    check_dispatches(ModelledProgram(linked), x, w, expected)


def check_the_assembly(target, x, w, expected):
    names = dispatches()
    # Our assembler is older, and lacks that hint.
    assembly = "".join(f".globl {name}\n" for name in names) + re.sub(r"\.prefalign.*", "", dumped(".s"))
    callers = "".join(f"declare i32 @{name}(ptr, ptr, ptr)\n{caller_of(name)}\n" for name in names)
    code = compile_source("iree.s", assembly, target, "-mcpu=neoverse-v1", "-w")
    check_dispatches(
        harness.Program(target, code, compile_source("callers.ll", callers, target, "-w")), x, w, expected
    )


@slow
def test_differential_convolutions_for_neoverse_v1(fuzz, exported):
    """IREE calls ours only for AVX-512 and Arm, and QEMU has only the second."""
    target = tw.Target(cpu="neoverse-v1")

    def check(seed):
        random = np.random.default_rng(seed)
        channels, filters = 8 * random.integers(2, 6, 2)
        x = (*random.integers([1, 5, 5], [3, 9, 50]), channels)
        w, strides = (*random.integers(2, 4, 2), channels, filters), random.integers(1, 3, 2).tolist()
        # Seed 0 takes the usual layer, which is wide enough for the whole tile.
        layer = ((x, w), strides, seed) if seed else ()
        _, x, w, expected = compile_convolution(target, exported(target), *layer)
        assert seed or len(set(re.findall(r"fmla\s+(v\d+)", dumped(".s")))) >= 16
        check_the_assembly(target, x, w, expected)
        yield ["convolution: dense"]

    fuzz("IREE", check)


def test_the_output_must_be_bitcode(capsys):
    status, _, err = command(capsys, "export", "--for", "iree", "-o", "ukernels.ll")
    assert status == 1 and "IREE reads only bitcode" in err


@slow
def test_the_benchmark_checks_and_times_both(capsys):
    status, out, _ = command(capsys, "bench", "iree", "--types", "f32f32f32", "--shape", "32x32x32")
    types, cpu, _, *figures = out.splitlines()[-1].split()
    assert (status, types, cpu, len(figures)) == (0, "f32f32f32", HOST.cpu, 3)
