"""`tilewright export --for c`: what it refuses, and how it writes."""

import random
import re
from pathlib import Path

import pytest

import exported
import tilewright as tw
from availability import installed
from compiled import command
from tilewright.compiler import ir
from tilewright.integrations.c_library import compiling, export, workshop
from tilewright.integrations.c_library.gemm_plans import Reach
from tilewright.integrations.c_library.machines import Machines
from tilewright.library import library_for
from tilewright.ops import native_matmul
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.operation import Layout, Sizes
from tilewright.support.errors import InputError

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
QUICKEST = ["export", "--for", "c", "--cpu", "host", "--types", "f32f32f32", "--variants", "0"]


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("c --types f32f32f33 -o out", "unknown product 'f32f32f33'; did you mean f32f32f32?"),
        ("c --fuse bais -o out", "did you mean bias?"),
        ("c --fuse s8,u8 -o out", "name one output type"),
        ("c --types f32f32f32 --fuse f64 -o out", "none of these products can store f64"),
        ("c --variants -1 -o out", "invalid count value: '-1'"),
        ("c --arch wasm32 -o out", "the C library is for Linux with glibc"),
        ("c --triple x86_64-pc-windows-msvc -o out", "the C library is for Linux with glibc"),
        ("c -o missing/out", "there is no folder missing"),
        ("c -o lib", "lib: Not a directory"),
        ("c -o .", "lib: Not a directory"),
        ("iree --types f32f32f32 -o out.bc", "only for c"),
        ("c --formats Q4_J -o out", "unknown format 'Q4_J'"),
        ("c --formats Q4_K --activations f16 -o out", "unknown type of activations 'f16'"),
        ("c --formats Q4_K --fuse bias -o out", "name some with --types"),
        ("c --types f32f32f32 --activations f32 -o out", "name some with --formats"),
        ("c --ggml-source . -o out", "--ggml-source is only for ggml"),
    ],
)
def test_bad_input_is_refused_before_any_work(capsys, monkeypatch, words, complaint):
    monkeypatch.delattr(compiling, "objects")
    Path("lib").write_text("mine")
    status, _, err = command(capsys, "export", "--for", *words.split())
    assert status and complaint in err and err.count("\n") == 1
    assert [str(path) for path in Path().iterdir()] == ["lib"]


def test_a_folder_changes_only_when_all_is_built_and_keeps_its_other_files(capsys, monkeypatch):
    def fail(*_):
        raise InputError("no luck")

    Path("out/lib").mkdir(parents=True)
    for name in ("out/lib/libother.so", "out/lib/libtilewright.so"):
        Path(name).write_text("old")
    before = contents()
    monkeypatch.setattr(export, "_libraries", fail)
    assert command(capsys, *QUICKEST, "-o", "out")[0] == command(capsys, *QUICKEST, "-o", "new")[0] == 1
    assert contents() == before and not Path("new").exists()

    monkeypatch.setattr(export, "_libraries", lambda *_: [b"static", b"shared"])
    assert command(capsys, *QUICKEST, "-o", "out") == (0, "", "")
    assert (
        contents().items() >= {"out/lib/libother.so": b"old", "out/lib/libtilewright.so": b"shared"}.items()
    )
    assert sorted(path.name for path in Path("out").iterdir()) == ["include", "lib"]


def test_the_shared_library_exports_its_headers_functions_and_blas():
    folder = exported.exported(exported.SMALL)
    listing = exported.run(installed("nm"), "-D", "--defined-only", folder / "lib/libtilewright.so").stdout
    headers = (path.read_text() for path in folder.glob("include/*/*.h") if path.name != "kernels.h")
    declared = re.findall(r"^\w[\w *]*?(\w+)\(", "".join(headers), re.MULTILINE)
    assert sorted(listing.split()[2::3]) == sorted([*declared, "sgemm_", "dgemm_"])


def test_the_shared_library_needs_only_the_c_library():
    library = exported.exported(exported.SMALL) / "lib/libtilewright.so"
    listing = exported.run(installed("nm"), "-D", "--undefined-only", library).stdout
    needed = re.findall(r" U (\S+)", listing)
    assert needed and [name for name in needed if "@GLIBC_" not in name] == []


@pytest.mark.slow
def test_the_plain_command_compiles_few_modules_and_has_the_variants_of_common_products(capsys, monkeypatch):
    sources = []
    monkeypatch.setattr(
        compiling, "objects", lambda units: sources.extend(unit.source for unit in units) or []
    )
    monkeypatch.setattr(workshop.Workshop, "_zig", lambda *_: None)
    for kind in ("static", "shared"):
        monkeypatch.setattr(workshop.Workshop, kind, lambda *_: b"")
    assert command(capsys, "export", "--for", "c", "--arch", "x86_64", "-o", "out")[0] == 0
    assert len(sources) < 2400
    names = set(re.findall(r"@tw_code_(\w+)", "".join(sources)))
    # The exporter has seen none of these.
    draw = random.Random(1)
    shapes = [Sizes(*(round(2 ** draw.uniform(0, 12)) for _ in "mnk")) for _ in range(200)]
    for cpu in ("haswell", "skylake-avx512", "sapphirerapids", "alderlake", "znver3", "znver4"):
        library = library_for(target := tw.Target("x86_64", cpu=cpu))
        limit, twin = 1 << library.constants["TW_KERNEL_SHIFT"], library.constants["TW_PREFETCHES_STEPS"]
        for types in ("f32f32f32", "f64f64f64", "s8s8s32", "bf16bf16f32"):
            planner, served = DensePlanner.of(library.products[types], target), 0
            for sizes in shapes:
                plan = native_matmul.plan(planner, sizes, rhs=Layout.ROWS.of_dense_rhs(sizes.n))
                tile, bits, flags = (
                    plan.choice.kernel.tile.name[3:],
                    plan.variant % limit,
                    planner.flags(ir.Module(planner.target), ()),
                )
                served += any(f"{tile}_{each:x}_{flags:x}" in names for each in (bits, bits ^ twin))
            assert served > 0.85 * len(shapes), (cpu, types)


def test_a_cpu_with_a_matrix_unit_has_a_kernel_for_when_linux_refuses_it():
    target = tw.Target("x86_64", cpu="sapphirerapids")
    tiles = Reach(Machines(target), library_for(target).products["s8s8s32"]).tiles
    assert {"amx" in tile.isa for tile in tiles if tile.op == "matmul"} == {True, False}
