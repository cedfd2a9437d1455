"""`tilewright compile`, `run`, `explain` and `bench` for the ET-SoC-1."""

import io
import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from chip import (
    TILES,
    build,
    csr_writes,
    harts_that_stored,
    operands,
    reference,
    tile,
)
from chip_command_line import command, write
from elftools.elf.elffile import ELFFile

from tilewright.cli import main
from tilewright.et_soc1.header import header
from tilewright.et_soc1.launch import Launch
from tilewright.et_soc1.model.machine import Machine
from tilewright.et_soc1.model.report import Breach

DOCS = Path(__file__).parents[2] / "docs"
# Where the documentation says that they lie.
LHS, RHS, OUT, ACC, ARGUMENTS = 0x8100000000, 0x8101000000, 0x8102000000, 0x8103000000, 0x817FFFF000

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


@pytest.mark.parametrize(("flags", "instruction"), [("", "tensor_fma"), ("--tile 2x16", "fmadd.ps")])
def test_a_static_program_fits_the_vendors_run_line(capsys, flags, instruction):
    write("16x16 16x16 16x16", fill="0.0")
    printed = command(capsys, f"compile f.mlir -o k.elf {flags}")
    assert printed.splitlines()[-1] == (
        "sys_emu -elf_load k.elf -shires 0x1 -minions 0x1 -single_thread -file_load 0x8100000000,lhs.bin "
        "-file_load 0x8101000000,rhs.bin -dump_addr 0x8102000000 -dump_size 1024 -dump_file out.bin "
        "-mem_check -l1_scp_check -tstore_check -vpurf_check -Werror"
    )
    elf = Path("k.elf").read_bytes()
    assert ELFFile(io.BytesIO(elf)).get_section_by_name(".riscv.attributes") is None
    matrices = operands(tile(None, "f32f32f32"), (16, 16, 16))
    machine = Machine(elf, {LHS: matrices["lhs"].tobytes(), RHS: matrices["rhs"].tobytes(), OUT: bytes(1024)})
    machine.run([0])
    assert machine.read(OUT, 1024) == reference(matrices).astype(np.float32).tobytes()
    assert machine.counts.by_name[instruction]


def test_a_dynamic_program_reads_its_arguments_from_memory(capsys):
    write()
    assert "_pipelined, on 2 of" in command(capsys, "compile f.mlir -o k.elf --harts 2")
    lhs, rhs, acc = operands(tile(None), (32, 16, 32), accumulates=True).values()
    words = struct.pack("<11q", 1, 32, 16, 32, LHS, RHS, OUT, ACC, 128, 64, 64)
    data = {LHS: lhs.tobytes(), RHS: rhs.tobytes(), ACC: acc.tobytes(), OUT: bytes(2048), ARGUMENTS: words}
    machine = Machine(Path("k.elf").read_bytes(), data)
    machine.run([0, 2])
    assert machine.read(OUT, 2048) == (lhs @ rhs + acc).tobytes()


@pytest.mark.parametrize(("word", "value"), [(0, 2), (3, -1), (4, LHS + 16), (7, 0), (10, 96)])
def test_a_program_refuses_arguments_that_it_cannot_work_with(word, value):
    words = Launch(tile(None), (16, 16, 16), accumulates=True, workers=1).arguments
    words[word] = value
    with pytest.raises(Breach, match=r"^failure"):
        Machine(build(tile(None), 1, True), {ARGUMENTS: struct.pack("<11q", *words)}).run([0])


@pytest.mark.parametrize(
    "shapes",
    ["0x16 16x16 0x16", "16x16 16x0 16x0", "0x0 0x0 0x0", "16x0 0x16 16x16"],
    ids=["M", "N", "MNK", "K"],
)
def test_the_emulator_is_given_nothing_of_size_0(capsys, shapes):
    write(shapes)
    compiled = command(capsys, "compile f.mlir -o k.elf").splitlines()[-1]
    command(capsys, f"run f.mlir {' '.join(f'--input {each}xf32=1' for each in shapes.split())} --dump-dir d")
    for line in (compiled, Path("d/emulate.sh").read_text()):
        assert re.findall(r"-dump_\w+ (\S+)", line)[1:] == ["1024", "out.bin"] * shapes.endswith("16x16")
        assert "-mem_check" in line
        assert all(Path("d", name).stat().st_size for name in re.findall(r",(\S+)", line))


@pytest.mark.parametrize(
    ("elements", "types", "flags"),
    [("f32 f32", "f32f32f32", "--tile 4x32"), ("f16 f32", "f16f16f32", ""), ("i8 i32", "s8s8s32", "")],
)
def test_run(capsys, elements, types, flags):
    write(elements=elements)
    matrices = operands(tile(None, types), (19, 21, 37), accumulates=True)
    for name, matrix in matrices.items():
        np.save(name, np.asfortranarray(matrix))
    inputs = "--input lhs.npy --input rhs.npy --input acc.npy"
    command(capsys, f"run f.mlir {inputs} --output r.npy --harts 3 --dump-dir d {flags}")
    np.testing.assert_array_equal(np.load("r.npy"), reference(matrices))
    # The folder holds all that the emulator's command names.
    script = Path("d/emulate.sh").read_text()
    data = {
        int(place, 16): Path("d", name).read_bytes() for place, name in re.findall(r"(0x\w+),(\S+)", script)
    }
    machine = Machine(Path("d/program.elf").read_bytes(), data | {OUT: bytes(4096)})
    machine.run([0, 2, 4])
    assert "-minions 0x7 " in script
    assert machine.read(OUT, 4 * 21) == np.load("r.npy")[0].tobytes()


def test_compile_and_run_for_the_runtime(capsys):
    write("3x5 5x2 3x2", "i8 i32")
    chosen = tile(None, "s8s8s32")
    assert (
        command(capsys, "compile f.mlir -o k.elf --runtime") == f"{chosen.name}, for the vendor's runtime\n"
    )
    assert Path("k.h").read_text().endswith(header(chosen, "product", accumulates=True, declares=False))
    matrices = operands(chosen, (3, 2, 5), accumulates=True)
    for name, matrix in matrices.items():
        np.save(name, matrix)
    inputs = "--input lhs.npy --input rhs.npy --input acc.npy"
    with csr_writes() as writes:
        command(capsys, f"run f.mlir {inputs} --output r.npy --runtime --shires 0x8 --dump-dir d")
    np.testing.assert_array_equal(np.load("r.npy"), reference(matrices))
    assert harts_that_stored(writes) == {3 * 64}
    assert Path("d/program.elf").read_bytes() == Path("k.elf").read_bytes()


def test_a_header_of_the_users_is_kept(capsys):
    write()
    Path("k.h").write_text("mine")
    assert "was not written by Tilewright" in command(capsys, "compile f.mlir -o k.elf --runtime", status=1)
    assert {path.name for path in Path().iterdir()} == {"f.mlir", "k.h"}


def test_run_prints_a_vector(capsys):
    write("2x3 3 2", op="matvec", fill="0.0")
    assert command(capsys, "run f.mlir --input 2x3xf32=1,2,3,4,5,6 --input 3xf32=1,0,2") == "2xf32=7 16\n"


def test_explain(capsys):
    printed = command(capsys, "explain 33x17x5 --types s8s8s32 --harts 32")
    assert tile("pipelined", "s8s8s32").name in printed
    for line in ["padded to: 48x32x64", "shares: 6 of 16x16", "at work: 6", "4 rows interleaved"]:
        assert line in printed
    printed = command(capsys, "explain 999x999x5 --tile packed --runtime --shires 0b1011")
    assert "at work: 192\nlhs: 1000 rows of 64 bytes" in printed


@pytest.mark.parametrize("option", ["--runtime", "--shires=0"])
def test_other_architectures_refuse_the_chips_options(capsys, option):
    assert main(["explain", "4x4x4", option]) == 1
    assert f"{option.partition('=')[0]} does not apply" in capsys.readouterr().err


def test_tiles(capsys):
    listed = json.loads(command(capsys, "tiles --json"))
    assert {each["name"] for each in listed if each["op"] == "padded"} == {each.name for each in TILES}


HUGE = "--input 512x512xf32=1 " * 3


@pytest.mark.parametrize(
    ("function", "line", "cause"),
    [
        ({}, "compile f.mlir -o k.elf --tile 3x3", "choose from pipelined:16x16x16, tensor"),
        ({}, "compile f.mlir -o k.elf --harts 1025", "from 1 to 1024, as a minion has one tensor unit"),
        ({}, "compile f.mlir -o k.elf --harts 0 --tile scalar", "from 1 to 2048"),
        ({}, "compile f.mlir -o k.o --harts 2", "--harts is for a .elf"),
        ({}, "compile f.mlir -o k.o --runtime", "must end in .elf"),
        ({}, "compile f.mlir -o k.elf --runtime --harts 2", "leave out --harts"),
        ({}, "compile f.mlir -o k.elf --runtime --shires 1", "takes the mask from its launch"),
        ({}, "explain 4x4x4 --shires 1", "needs --runtime"),
        ({}, "explain 4x4x4 --runtime --shires 0", "from 0x1 to 0xffffffff"),
        ({}, "run f.mlir --runtime --shires 0x100000000", "from 0x1 to 0xffffffff"),
        ({}, "compile f.mlir -o k.so", "must end in .elf"),
        ({}, "compile f.mlir -o k.elf --function other", "product"),
        ({"name": "tw_pack"}, "compile f.mlir -o k.o", "cannot name a C function"),
        ({"elements": "f64 f64"}, "compile f.mlir -o k.elf", "no tile for f64f64f64"),
        ({"op": "matmul_transpose_b"}, "compile f.mlir -o k.elf", "f.mlir:3: et_soc1 multiplies row-major"),
        ({"shapes": "2x2 2x2 2x2", "fill": "1.0"}, "compile f.mlir -o k.elf", "starts from 0"),
        ({"shapes": "65536x1 1x65536 65536x65536"}, "compile f.mlir -o k.elf", "65536x65536x1 do not fit"),
        ({}, "compile f.mlir -o k.elf --portable", "is one chip"),
        ({}, "explain 2x4x4x4", "no batch"),
        ({}, "run f.mlir --input 1x1xf32=1", "--input"),
        ({}, f"run f.mlir {HUGE} --tile scalar", "the model runs at most 4194304"),
    ],
)
def test_bad_requests_are_refused(capsys, function, line, cause):
    write(**function)
    assert cause in command(capsys, line, status=1)
    assert [path.name for path in Path().iterdir()] == ["f.mlir"]


@pytest.mark.slow
def test_the_documented_counts_are_the_models(capsys):
    pytest.importorskip("matplotlib")
    assert main(["bench", "et_soc1", "--plot", "roofline.svg"]) == 0
    assert capsys.readouterr().out in (DOCS / "new-chip.md").read_text("utf-8")
    drawn, shown = (
        re.findall(r">([^<>]+)</text>", path.read_text("utf-8"))
        for path in (Path("roofline.svg"), DOCS / "new-chip.svg")
    )
    assert "10250" in drawn
    assert drawn == shown
