"""examples/c, run natively, and examples/firmware, run under QEMU."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from availability import installed
from checkouts import ROOT
from compiled import command
from tilewright.compiler import toolchain
from tools.harness import undefined_symbols

EXAMPLES = ROOT / "examples"
STRICT = ["-Wall", "-Wextra", "-Werror", "-I."]

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def output_of(*words):
    environment = os.environ | dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), "zig-cache")
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout


@pytest.mark.parametrize("name", ["matmul.o", pytest.param("matmul.so", marks=pytest.mark.slow)])
def test_the_c_example(capsys, name):
    gcc = installed("gcc")
    assert command(capsys, "compile", EXAMPLES / "matmul.mlir", "-o", name)[0] == 0
    output_of(gcc, "-O1", *STRICT, EXAMPLES / "c/main.c", f"./{name}", "-pthread", "-Wl,--fatal-warnings")
    assert output_of("./a.out") == "mistakes: 0 on one thread, 0 on 2\n"


def test_the_firmware_example(capsys):
    qemu, folder = installed("qemu-riscv32"), EXAMPLES / "firmware"
    words = ["--arch", "riscv_32", "--epilogue", "bias,scale,low", "--out-type", "s8", "-o", "layer.o"]
    assert command(capsys, "compile", folder / "layer.mlir", *words)[0] == 0
    assert undefined_symbols(Path("layer.o").read_bytes()) == []
    machine = ["-target", "riscv32-freestanding", "-mcpu=generic_rv32+m", "-Os", "-nostdlib"]
    output_of(
        toolchain.program("firmware"), "cc", *machine, *STRICT, folder / "main.c", "layer.o", "-o", "firmware"
    )

    printed = output_of(qemu, "-cpu", "rv32,f=false,d=false", "firmware")
    inputs = (np.arange(4 * 64) * 37 % 251 - 125).reshape(4, 64)
    weights = (np.arange(64 * 10) * 53 % 241 - 120).reshape(64, 10)
    wanted = np.clip(np.rint((inputs @ weights + 1000 * np.arange(10)) / 1024), 0, 127)
    np.testing.assert_array_equal(np.loadtxt(printed.splitlines()), wanted)
