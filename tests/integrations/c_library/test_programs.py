"""C programs that link the exported library: ours, the example, and the reference tests of BLAS."""

import re
import shutil
import sysconfig
from ctypes import c_float
from pathlib import Path

import pytest

import exported
import tilewright as tw
from availability import installed
from checkouts import ROOT
from compiled import command, source
from exported import LIBRARY, run
from products import lesser_cpus
from tilewright.bench import c_library
from tilewright.compiler import toolchain
from tilewright.integrations.c_library import workshop
from tilewright.library import library_for
from tilewright.machine.cores import core_of
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.operation import Sizes

PROGRAM = Path(__file__).with_name("program.c")
HOST = tw.Target.host()
BLAS_TESTS = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "", "blas")
STRICT = ["-O1", "-Wall", "-Werror"]

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def link_statically(folder):
    """With what pkg-config says."""
    query = [installed("pkg-config"), "--static", "--cflags", "--libs", "tilewright"]
    flags = run(*query, PKG_CONFIG_PATH=str(folder / "lib/pkgconfig")).stdout.split()
    run(installed("gcc"), *STRICT, PROGRAM, "-static", *flags, "-o", "program")


def expected_for(target):
    """The core, and the instruction set of its tile for large products."""
    planner = DensePlanner.of(LIBRARY.products["f32f32f32"], target)
    return core_of(target).name, planner.plan(Sizes(4096, 4096, 4096)).choice.kernel.tile.isa


def found_by(*words, target=HOST, **variables):
    core, tile, *_ = run(*words, TILEWRIGHT_NUM_THREADS="2", **variables).stdout.split()
    return core, library_for(target).tiles[tile].isa


def test_threads_follow_the_environment_and_start_again_after_a_fork():
    link_statically(exported.exported(exported.SMALL))
    assert run("./program", TILEWRIGHT_NUM_THREADS="3", OMP_NUM_THREADS="1").stdout.split()[2:] == ["3", "3"]
    finished = run("./program", TILEWRIGHT_NUM_THREADS="many", OMP_NUM_THREADS="1")
    assert finished.stdout.split()[2:] == ["1", "1"] and "ignoring TILEWRIGHT_NUM_THREADS" in finished.stderr


def test_a_library_for_one_cpu_refuses_a_lesser_one():
    least = tw.Target(HOST.arch)
    if least.cpu_data == HOST.cpu_data:
        pytest.skip("this CPU is the least of its architecture")
    link_statically(exported.exported(exported.SMALL))
    assert "this CPU lacks" in run("./program", status=2, TILEWRIGHT_CPU=least.cpu).stdout


def test_the_example_builds_with_cmake_wherever_the_library_is_moved(tmp_path):
    cmake, moved = installed("cmake"), tmp_path / "another place"
    shutil.copytree(exported.exported(exported.SMALL), moved)
    run(cmake, "-S", ROOT / "examples/c_library", "-B", "build", f"-DCMAKE_PREFIX_PATH={moved}")
    run(cmake, "--build", "build")
    assert run("build/layer").stdout.startswith("0 differences, with tw_matmul_tile_f32f32f32")


def test_the_headers_go_with_those_of_compile_and_link(capsys):
    Path("f.mlir").write_text(source(M=2, N=2, K=2))
    assert command(capsys, "compile", "f.mlir", "-o", "f.o")[0] == 0
    Path("tilewright.h").write_text(LIBRARY.header())
    headers = ["f.h", "tilewright.h", "tilewright/gemm.h", "tilewright/cblas.h"]
    for order in (headers, headers[::-1]):
        Path("all.c").write_text("".join(f"#include <{name}>\n" for name in order))
        folders = ["-I.", f"-I{exported.exported(exported.SMALL)}/include"]
        run(installed("gcc"), "-std=c99", "-pedantic", *STRICT, *folders, "-fsyntax-only", "all.c")


@pytest.mark.parametrize("prefix", "sd")
@pytest.mark.parametrize("language", ["Fortran", "C"])
def test_the_reference_tests_of_blas(prefix, language):
    is_c = language == "C"
    program, settings = (
        (f"x{prefix}cblat3", f"{prefix}in3") if is_c else (f"xblat3{prefix}", f"{prefix}blat3.in")
    )
    if not (BLAS_TESTS / program).exists():
        pytest.skip("libblas-test is not installed")
    only_gemm = re.sub(r"(?im)^(?!\w*gemm)(\w+ +)T( PUT F)", r"\1F\2", (BLAS_TESTS / settings).read_text())
    ours = exported.exported(exported.SMALL) / "lib/libtilewright.so"
    finished = run(
        BLAS_TESTS / program,
        input=only_gemm,
        LD_PRELOAD=str(ours),
        LD_DEBUG="bindings",
        TILEWRIGHT_CPU="unheard-of",
    )
    report = finished.stdout if is_c else Path(f"{prefix}blat3.out").read_text()
    passed = re.findall(r"(?i)gemm +PASSED THE (TESTS OF ERROR-EXITS|[\w -]*COMPUTATIONAL TESTS)", report)
    assert len(passed) == (3 if is_c else 2) and "*****" not in report + finished.stdout, report

    # The program's calls were bound to our symbol, and only our first product looks at TILEWRIGHT_CPU.
    symbol = f"cblas_{prefix}gemm" if is_c else f"{prefix}gemm_"
    assert re.search(rf"binding file \S*{program} .* to {re.escape(str(ours))} .*`{symbol}'", finished.stderr)
    assert "tilewright: ignoring TILEWRIGHT_CPU" in finished.stderr


def test_blas_without_xerbla_names_the_bad_argument_and_returns(capfd):
    library = c_library.load(exported.exported(exported.SMALL))
    one, sizes = c_float(1), (2, 3, 4)
    library.cblas_sgemm(101, 111, 111, *sizes, one, None, 3, None, 3, one, None, 3)
    assert re.search(r"(?s)\b9\b.*cblas_sgemm|cblas_sgemm.*\b9\b", capfd.readouterr().err)


def test_blas_leaves_mkls_xerbla_alone():
    library = exported.exported(exported.SMALL)
    Path("with_mkl.c").write_text(
        "#include <tilewright/cblas.h>\n"
        "int MKL_Get_Max_Threads(void) { return 1; }\n"
        "void cblas_xerbla(const char *name, int position) { __builtin_trap(); }\n"
        "int main(void) { cblas_sgemm(101, 111, 111, 2, 3, 4, 1, 0, 3, 0, 3, 1, 0, 3); }\n"
    )
    flags = [f"-I{library}/include", f"{library}/lib/libtilewright.a", "-lm", "-pthread"]
    run(installed("gcc"), "with_mkl.c", *flags, "-o", "with_mkl")
    assert "cblas_sgemm" in run("./with_mkl").stderr


@pytest.mark.slow
def test_a_portable_library_finds_this_cpu_and_obeys_the_setting():
    link_statically(exported.exported(exported.PORTABLE))
    core, isa = found_by("./program")
    values = HOST._facts["cores"][core]["values"]
    assert (values, isa) == (core_of(HOST).values, expected_for(HOST)[1])
    for cpu in lesser_cpus():
        _, isa = expected_for(tw.Target(HOST.arch, cpu=cpu))
        assert found_by("./program", TILEWRIGHT_CPU=cpu.upper()) == (core, isa)


# By architecture: QEMU's names for CPUs, and LLVM's.
EMULATED = {
    "x86_64": {
        "Opteron_G1": "x86-64",
        "SandyBridge": "sandybridge",
        "Haswell": "haswell",
        "EPYC-Rome": "znver2",
    },
    "arm_64": {
        "cortex-a53": "cortex-a53",
        "cortex-a72": "cortex-a72",
        "neoverse-n1": "neoverse-n1",
        "a64fx": "a64fx",
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("arch", EMULATED)
def test_a_portable_library_on_emulated_cpus(arch, tmp_path):
    target = tw.Target(arch)
    machine = target.triple.partition("-")[0]
    qemu, system = (
        installed(f"qemu-{machine}"),
        Path("/" if arch == HOST.arch else f"/usr/{machine}-linux-gnu"),
    )
    if not system.exists():
        pytest.skip(f"the C library of {machine} is not installed in {system}")
    folder = exported.exported(exported.PORTABLE + f" --arch {arch}" * (arch != HOST.arch))
    compiler = [
        toolchain.program("the test"),
        "cc",
        *workshop.zig_target(target),
        *STRICT,
        f"-I{folder}/include",
    ]
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(tmp_path / "zig"))
    run(*compiler, PROGRAM, f"-L{folder}/lib", "-ltilewright", "-rtlib=none", "-o", "program", **caches)
    for model, cpu in EMULATED[arch].items():
        words = [qemu, "-L", system, "-cpu", model, "-E", f"LD_LIBRARY_PATH={folder}/lib", "./program"]
        assert found_by(*words, target=target, NO_FORK="1") == expected_for(tw.Target(arch, cpu=cpu))
