"""Programs for the ET-SoC-1's tests: generated ones, and ones written in assembly."""

import functools
import math
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

from tilewright import Target
from tilewright.compiler import toolchain
from tilewright.et_soc1 import program, tiles
from tilewright.et_soc1.launch import Launch
from tilewright.et_soc1.layout import round_up
from tools.gen.encoder import Encoder
from tools.spec import specs

pytest.importorskip("unicorn", reason="the model needs the extra et-soc1")

TARGET = Target("et_soc1")
TILES = tiles.every_tile(TARGET)
ENCODER = Encoder(specs.tree().instruction_set("et_soc1", "tensor").options)


def tile(wanted, types="f32f32f32"):
    return tiles.choose(TARGET, types, wanted)


def tile_id(tile):
    return f"{tile.types}-{tile.label}"


@functools.cache
def _dispatch(tile, accumulates):
    return program.link_dispatch(tile, accumulates).object


@functools.cache
def build(tile, workers=1, accumulates=False):
    """A program for any sizes."""
    return program.bare_metal(tile, _dispatch(tile, accumulates), workers)


@functools.cache
def build_for_runtime(tile, accumulates=False):
    return program.for_runtime(TARGET, _dispatch(tile, accumulates))


def operands(tile, sizes, accumulates=False):
    """Whole numbers, so that every order of summing gives the same result."""
    m, n, k = sizes
    random = np.random.default_rng(sizes)
    bound = 128 if tile.dtype("lhs").kind == "i" else 9
    shapes = {"lhs": ((m, k), "lhs"), "rhs": ((k, n), "rhs"), "acc": ((m, n), "out")}
    if not accumulates:
        del shapes["acc"]
    return {
        name: random.integers(-bound, bound, shape).astype(tile.dtype(like))
        for name, (shape, like) in shapes.items()
    }


def reference(matrices):
    return matrices["lhs"].astype(float) @ matrices["rhs"].astype(float) + matrices.get("acc", 0)


def multiply(tile, matrices, workers=1, elf=None, harts=None):
    (m, k), n, accumulates = matrices["lhs"].shape, matrices["rhs"].shape[1], "acc" in matrices
    launch = Launch(tile, (m, n, k), accumulates, workers)
    elf = elf or build(tile, workers, accumulates)
    return launch.simulate(elf, launch.images(matrices), harts)


def assert_tile_ran(tile, counts, sizes):
    """That tile's multiply did all of the work, once."""
    instruction = {"scalar": "fmadd.s", "packed": "fmadd.ps"}.get(tile.isa, "tensor_fma")
    assert counts.by_name.keys() & {"fmadd.s", "fmadd.ps", "tensor_fma"} == {instruction}
    assert counts.flops == 2 * math.prod(map(round_up, sizes, tile.shape))
    if tile.uses_unit:
        assert (counts.multiply_waits >= counts.by_name["tensor_fma"]) == (tile.isa == "tensor")


def harts_that_stored(writes):
    return {hart for hart, name, _ in writes if name in ("tensor_store", "evict_va")}


@contextmanager
def csr_writes():
    """A list that receives the hart, the CSR's name and the value of every write to a CSR."""
    from tilewright.et_soc1.model.hart import Hart

    writes, write = [], Hart._write_csr

    def record(hart, name, value):
        writes.append((hart.identity, name, value))
        write(hart, name, value)

    with mock.patch.object(Hart, "_write_csr", record):
        yield writes


def _spelled(line):
    """A tensor command is `fields @ address`, with its stride in x31."""
    if not line.startswith("tensor_"):
        return ENCODER.instruction(line).assembly
    fields, _, address = line.partition(" @ ")
    command = ENCODER.command(fields)
    stride = f"li x31, {64 | command.stride_bits}"
    word = f"li t0, {command.word}; or t0, t0, {address or 'x0'}"
    return f"{word}; {stride}; {command.assembly.replace('%0', 't0')}"


def assemble(lines, name="dispatch"):
    """An object that defines `name`."""
    text = "\n".join([f".globl {name}", f"{name}:", *map(_spelled, lines), ""])
    flags = [f"--target={TARGET.triple}", "-march=rv64imafdc", "-mabi=lp64f", "-mno-relax"]
    return toolchain.run("clang", [*flags, "-c", "kernel.s"], {"kernel.s": text.encode()}, "a test")


def compile_c(source, headers, *flags):
    """An object, from strict code that has no libc."""
    include = toolchain.program("a test").parent / "lib/include"
    strict = [
        "-Wall",
        "-Wextra",
        "-Wconversion",
        "-pedantic",
        "-Werror",
        "-ffreestanding",
        "-isystem",
        str(include),
    ]
    files = {name: text.encode() for name, text in (headers | {"main": source}).items()}
    return toolchain.run("clang", [*strict, "-xc", *flags, "-c", "main"], files, "a test")
