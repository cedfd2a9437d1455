"""Sparse kernels for each kind of target: natively, under QEMU, or over models where neither can run them."""

import ctypes
import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import tilewright as tw
from availability import program_for, unless_unavailable
from sparse_trials import DATA, LARGE, SMALL, Trial, assert_close, needs_data, random, reference
from tilewright.cli import main
from tilewright.compiler.linker import Linked
from tilewright.support import llvm
from tools import harness

slow = pytest.mark.slow

# The architecture, the target's keywords, and float32's instruction set with its multiplication.
TARGETS = {
    "sse2": ("x86_64", {"cpu": "x86-64"}, "sse2", r"mulps.*xmm"),
    "avx2": ("x86_64", {"cpu": "haswell"}, "avx2", r"vfmadd\d+ps.*ymm"),
    "avx512": ("x86_64", {"cpu": "skylake-avx512"}, "avx512", r"vfmadd\d+ps.*zmm"),
    "arm_64": ("arm_64", {"features": "+sve"}, "neon", r"fmla\s+v\d+\.4s"),
    "arm_32 neon": ("arm_32", {"features": "+neon"}, "neon", r"v(mla|mul|fma)\.f32\s+q"),
    "arm_32 scalar": ("arm_32", {}, "generic", r"v(mla|mul)\.f32\s+s"),
    "riscv_64 v": ("riscv_64", {"features": "+v"}, "v", r"vfm(acc|add)\.v"),
    "riscv_64 v256": ("riscv_64", {"features": "+v,+zvl256b"}, "v", r"vsetivli\s+zero, 8, e32, m1"),
    "riscv_64 scalar": ("riscv_64", {}, "generic", r"fmadd\.s"),
    "riscv_32 zve32f": ("riscv_32", {"features": "+zve32f,+zvl128b"}, "zve32f", r"vfm(acc|add)\.v"),
    "riscv_32 soft": ("riscv_32", {}, "generic", r"__mulsf3"),
}


def target_named(name):
    arch, keywords, *_ = TARGETS[name]
    return tw.Target(arch, **keywords)


def run_all(target, cases):
    """Links the kernels into one program, and runs each against guard pages at both ends."""
    trials = [Trial(**case, name=f"kernel{number}", target=target) for number, case in enumerate(cases)]
    module, *others = (trial.kernel.bitcode for trial in trials)
    context = llvm.binding.create_context()
    module = llvm.parse(module, context)
    for other in others:
        module.link_in(llvm.parse(other, context))
    linked = Linked(module.as_bitcode(), target)
    assert not harness.undefined_symbols(linked.object)
    calls = [
        harness.Call(
            trial.kernel.name, [trial.x, trial.y.copy(), 0 if trial.values is None else trial.values], guard
        )
        for guard in ("start", "end")
        for trial in trials
    ]
    unless_unavailable(program_for(linked).run, calls)
    for trial, call in zip(trials * 2, calls, strict=True):
        trial.verify(call.arguments[1])


@pytest.mark.parametrize("name", TARGETS)
def test_the_instruction_is_there_and_nothing_is_missing(name):
    *_, isa, instruction = TARGETS[name]
    kernel = tw.sparse_kernel(np.pad(SMALL, ((0, 0), (0, 12))), outer=3, target=target_named(name))
    assert kernel.isa == isa
    assert re.search(instruction, kernel.assembly)
    assert "memset" not in kernel.assembly


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * (name != "arm_64")) for name in TARGETS])
def test_each_kind_of_code(name):
    cases = [
        {"matrix": SMALL, "runs": 19, "outer": 2, "padding": (1, 2)},
        {"matrix": SMALL, "side": "left", "runs": 3, "dtype": "float64", "runtime_values": True},
        {"matrix": np.sign(LARGE[:12, :5].toarray()) * (-1) ** np.arange(12)[:, None], "runs": 19},
        {"matrix": LARGE, "runs": 5, "outer": 2, "accumulate": True},
        {"matrix": LARGE, "side": "left", "runs": 261, "outer": 1, "dtype": "float64"},
        {"matrix": LARGE[:6, :21], "runs": 1, "outer": 2, "method": "dense"},
        # Dense by choice: for a finite x, and for one with NaN in an input that no entry reads.
        {"matrix": np.triu(random((7, 16), "float64")), "runs": 1, "outer": 2},
        {"matrix": np.triu(random((7, 16), "float64")) * (np.arange(7) != 3)[:, None], "runs": 1, "outer": 2},
    ]
    run_all(target_named(name), cases)


@slow
@needs_data
@pytest.mark.parametrize("name", ["avx512", "arm_64", "arm_32 neon", "riscv_64 v", "riscv_32 zve32f"])
def test_a_sample_of_real_operators(name):
    def read(path):
        return scipy.io.mmread(DATA / path)

    cases = [
        {"matrix": read("edge/tet4_starMatrix_csr.mtx"), "side": "left", "outer": 10, "runtime_values": True},
        {"matrix": read("edge/tet4_3_stiffT_1_csr.mtx")},
        {"matrix": read("edge/tet4_5_fluxT_2_csr.mtx"), "runs": 8, "dtype": "float64", "accumulate": True},
        {"matrix": read("pyfr/p3/hex/m460-sp.mtx"), "side": "left", "runs": 300, "outer": 1},
    ]
    run_all(target_named(name), cases)


@pytest.mark.parametrize("arch", ["wasm32", "et_soc1"])
def test_targets_that_are_only_compiled(arch):
    assert re.search(r"f32(x4)?\.mul|fmadd\.s", tw.sparse_kernel(SMALL, target=tw.Target(arch)).assembly)


@pytest.mark.parametrize(
    ("arch", "features", "scalar"),
    [("arm_32", "+neon", r"v(mla|mul)\.f32\s+s"), ("wasm32", "+simd128,+relaxed-simd", r"f32(x4)?\.mul")],
)
def test_the_last_run_gets_the_arithmetic_of_the_others(arch, features, scalar):
    kernel = tw.sparse_kernel(LARGE[:9, :9], runs=97, outer=1, target=tw.Target(arch, features=features))
    assert not re.search(scalar, kernel.assembly)


def test_a_kernel_for_another_machine_is_not_called():
    kernel = tw.sparse_kernel(SMALL, target=tw.Target("riscv_32"))
    with pytest.raises(ValueError, match="this machine lacks"):
        kernel(random(kernel.x_shape))


@pytest.fixture
def operator(tmp_path):
    scipy.io.mmwrite(tmp_path / "operator.mtx", scipy.sparse.coo_array(SMALL))
    return str(tmp_path / "operator.mtx")


def test_the_command_writes_a_library_that_c_can_call(operator, tmp_path):
    flags = "--side left --runs 5 --outer 2 --x-stride 3 --dtype float64 --accumulate --runtime-values"
    assert (
        main(["sparse", operator, *flags.split(), "--name", "apply", "-o", str(tmp_path / "apply.so")]) == 0
    )
    x, y, values = random((4, 3, 5), "float64"), np.ones((3, 2, 5)), 2 * SMALL[SMALL != 0]
    ctypes.CDLL(tmp_path / "apply.so").apply(x.ctypes, y.ctypes, values.ctypes)
    assert_close(y, 1 + reference(2 * SMALL, "left", x[:, :2]))


def test_the_command_takes_a_target_and_dumps_its_stages(operator, tmp_path):
    output = tmp_path / "apply.s"
    assert (
        main(["sparse", operator, "--arch", "aarch64", "-o", str(output), "--dump-dir", str(tmp_path)]) == 0
    )
    assert "fmla" in output.read_text()
    assert "@tw_vector_" in (tmp_path / "apply.codegen.ll").read_text()
    assert "@tw_vector_" not in (tmp_path / "apply.optimized.ll").read_text()


def test_the_command_names_a_malformed_file(tmp_path, capsys):
    (tmp_path / "bad.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 1\n3 1 1\n")
    assert main(["sparse", str(tmp_path / "bad.mtx"), "-o", str(tmp_path / "bad.o")]) == 1
    assert capsys.readouterr().err.endswith("bad.mtx:3: (3, 1) is outside 2 x 2\n")
    assert not (tmp_path / "bad.o").exists()
