"""Programs for the vendor's runtime, which the model starts as the firmware would. No card runs here."""

import io
import struct

import numpy as np
import pytest
from chip import (
    TARGET,
    TILES,
    assemble,
    assert_tile_ran,
    build,
    build_for_runtime,
    csr_writes,
    harts_that_stored,
    operands,
    reference,
    tile,
    tile_id,
)
from elftools.elf.elffile import ELFFile

from tilewright.et_soc1 import program
from tilewright.et_soc1.layout import PaddedProduct
from tilewright.et_soc1.model import firmware
from tilewright.et_soc1.model.report import Breach
from tilewright.support.errors import InputError

slow = pytest.mark.slow


def check(chosen, sizes, shires, accumulates=False, load_address=0x80_0580_1000):
    """The harts that worked. The operands follow the program with no gap, so that all share pages."""
    matrices, product = operands(chosen, sizes, accumulates), PaddedProduct(chosen, *sizes, accumulates)
    elf = build_for_runtime(chosen, accumulates)
    address, addresses, data = load_address + len(elf) // 64 * 64 + 64, {}, {}
    for name, matrix in product.matrices.items():
        addresses[name] = address
        data[address] = matrix.pack(matrices[name]) if name in matrices else b"\xff" * matrix.size
        address += max(matrix.size, 64)
    arguments = struct.pack("<11q", *product.arguments(**addresses).values())
    with csr_writes() as writes:
        machine = firmware.launch(elf, arguments, data, shires, load_address=load_address)
    out = product.matrices["out"]
    np.testing.assert_array_equal(out.unpack(machine.read(addresses["out"], out.size)), reference(matrices))
    if all(sizes):
        assert_tile_ran(chosen, machine.counts, sizes)
    assert machine.counts.by_name["ecall"] == 64 * shires.bit_count()
    return harts_that_stored(writes)


def harts_of(shires, chosen):
    return {hart for hart in range(0, 2048, 2 if chosen.uses_unit else 1) if shires >> hart // 64 & 1}


@slow
@pytest.mark.parametrize("chosen", TILES, ids=tile_id)
@pytest.mark.parametrize(
    ("shires", "accumulates", "load_address"),
    [(0x4, True, 0x87_FFF0_0FC0), (0x8000_0012, False, 0x80_4000_0040)],
)
def test_every_tile_keeps_every_hart_of_the_mask_busy(chosen, shires, accumulates, load_address):
    harts, (m0, _, k0) = harts_of(shires, chosen), chosen.shape
    sizes = m0 * len(harts) // 2 + 1, chosen.share_columns + 1, k0 + 1
    assert check(chosen, sizes, shires, accumulates, load_address) == harts


@pytest.mark.parametrize(
    ("step", "shires", "sizes"), [("pipelined", 0x8000_0002, (1025, 3, 1)), ("2x16", 0x20, (131, 1, 1))]
)
def test_the_work_is_shared_by_the_mask(step, shires, sizes):
    assert check(tile(step), sizes, shires, load_address=0x83_1234_5FC0) == harts_of(shires, tile(step))


@slow
def test_the_whole_chip():
    assert check(tile(None), (509, 511, 3), 0xFFFF_FFFF) == set(range(0, 2048, 2))


@slow
@pytest.mark.parametrize("sizes", [(0, 3, 2), (3, 0, 2), (2, 3, 0)])
def test_empty_sizes(sizes):
    check(tile(None), sizes, 1, accumulates=True)


def test_the_loader_has_one_segment_to_copy_and_nothing_to_relocate():
    file = ELFFile(io.BytesIO(build_for_runtime(tile(None))))
    assert [segment["p_type"] for segment in file.iter_segments()] == ["PT_LOAD"]
    assert not [section for section in file.iter_sections() if "REL" in section["sh_type"]]


@pytest.mark.parametrize(
    "lines",
    [["lui a0, %hi(dispatch_on_shires)"], ["lla a0, 1f", ".data", "1: .quad 1b"]],
    ids=["code", "data"],
)
def test_a_program_that_holds_an_address_is_not_linked(lines):
    with pytest.raises(InputError, match="relocat"):
        program.for_runtime(TARGET, assemble(lines, "dispatch_on_shires"))


@pytest.mark.parametrize("change", [{"lhs": 16}, {"out": 32}, {"rhs_stride": 96}, {"version": 2}, {"k": -1}])
def test_bad_arguments_give_a_negative_status(change):
    members = PaddedProduct(tile(None), 1, 1, 1, accumulates=False).arguments() | change
    with pytest.raises(Breach, match=r"^failure: .* status -1$"):
        firmware.launch(build_for_runtime(tile(None)), struct.pack("<11q", *members.values()), {})


def test_the_bare_metal_program_traps():
    with pytest.raises(Breach, match=r"^privileged instruction: hart 0 at 0x8005802008: mtvec traps"):
        firmware.launch(build(tile(None)), b"", {})


def run(*lines, shires=1):
    kernel = assemble([*lines, "li a0, 0; ret"], "dispatch_on_shires")
    return firmware.launch(program.for_runtime(TARGET, kernel), b"", {}, shires, limit=100)


@pytest.mark.parametrize(
    ("line", "report"),
    [
        ("csrr t0, mhartid", "privileged instruction: .* mhartid"),
        ("wfi", "privileged instruction: .* wfi"),
        pytest.param("csrwi 0x7e0, 1", "privileged instruction: .* mcache_control", marks=slow),
        pytest.param("csrc sstatus, t0", "privileged instruction", marks=slow),
        pytest.param("mret", "privileged instruction", marks=slow),
        ("csrwi 0x808, 2", "failure: .* status -2"),
        ("li a0, 8; li a1, 0; li a2, 1; ecall", "failure: .* aborts"),
        ("li a0, 7; ecall", "unknown instruction: .* system call 7"),
        ("csrr t0, 0xcd0; beqz t0, 1f; csrw 0x801, x0; 1:", "illegal instruction: hart 1 "),
        ("li ra, 0", "memory fault"),
        ("li t0, 4129; sub t0, sp, t0; sb x0, 0(t0)", "memory fault"),
    ],
)
def test_what_a_kernel_may_not_do(line, report):
    with pytest.raises(Breach, match=f"^{report}"):
        run(line)


def test_a_kernel_has_its_stack_and_the_mask_but_no_other_register():
    whole_stack = "li t0, 4128; sub t0, sp, t0; sb x0, 0(t0); sb x0, 31(sp)"
    expectations = "li t0, 0x40; bne a1, t0, 1f; bnez a2, 1f; beqz s1, 1f; li a0, 5; ret; 1: unimp"
    assert run(whole_stack, expectations, shires=0x40).counts.by_name["ecall"] == 64


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arguments": bytes(129)}, "128 bytes of arguments"),
        ({"shires": 1 << 32}, "from 0x1 to 0xffffffff"),
        ({"load_address": 0x81_0000_0020}, "a multiple of 64"),
        ({"load_address": 1 << 63}, "beyond the chip's"),
        ({"data": {0x80_0580_2040: bytes(64)}}, "overlaps"),
        ({"elf": b"no ELF"}, "^ELF"),
    ],
)
def test_a_launch_that_the_runtime_would_not_make_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        firmware.launch(**{"elf": build_for_runtime(tile(None)), "arguments": b"", "data": {}} | options)
