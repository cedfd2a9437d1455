"""Each of the model's checks fires on a broken kernel, and is silent on the same kernel mended."""

import signal
import threading

import pytest
from chip import assemble, build, multiply, operands, tile

from tilewright.et_soc1 import program
from tilewright.et_soc1.chip import OPERANDS_ADDRESS as DATA
from tilewright.et_soc1.model.machine import Machine
from tilewright.et_soc1.model.report import Breach

LOAD = "tensor_load last_line=15 @ a2"
STREAM = "tensor_load ten_b=1 last_line=15 @ a2"
FMA = "tensor_fma last_row=15 last_quad=3 last_step=15 overwrite=1"
STORE = "tensor_store size=3 last_row=15 @ a3"
WAIT_0, WAIT_6, WAIT_7, WAIT_8 = (f"csrwi 0x830, {event}" for event in (0, 6, 7, 8))
EVICT = "li t0, 2 << 58; or t0, t0, a3; csrw 0x89f, t0"
PUBLISH = f"fence; {EVICT}; {WAIT_6}"
TOUCH, JUMP = "fmv.x.w x0, f1", "j 1f; 1:"
ZERO, ADD, USE = "fbcx.ps f1, x0", "fmadd.ps f1, f2, f3, f4", "fmadd.ps f5, f2, f3, f1"


class Cure(str):
    """A line that the broken kernel lacks."""


class Fault(str):
    """A line that only the broken kernel has."""


def run(lines, harts=(0,), scratchpad=True):
    """a1 is the worker; a2 and a3 point at two kilobytes each."""
    kernel = assemble(
        ["mov.m.x 0, 0, 0xff", f"li a2, {DATA}", f"li a3, {DATA + 2048}", *lines, "li a0, 0; ret"]
    )
    like = tile("tensor" if scratchpad else "scalar")
    elf = program.bare_metal(like, kernel, like.most_workers)
    Machine(elf, {DATA: bytes(4096)}).run(harts, limit=1000)


def check(rule, cause, lines, **options):
    run([line for line in lines if not isinstance(line, Fault)], **options)
    with pytest.raises(Breach, match=rf"^{rule}: hart \d+ at 0x\w+: .*{cause}"):
        run([line for line in lines if not isinstance(line, Cure)], **options)


@pytest.mark.parametrize(
    ("number", "lines"),
    [
        (1, [LOAD, Cure(WAIT_0), FMA, WAIT_7]),
        (1, ["tensor_load last_line=15 id=1 @ a2", WAIT_0, Cure("csrwi 0x830, 1"), FMA, WAIT_7]),
        (1, [Cure(LOAD), WAIT_0, FMA, WAIT_7]),
        (2, [LOAD, WAIT_0, FMA, Cure(WAIT_7), LOAD, WAIT_0]),
        (2, [LOAD, WAIT_0, FMA, Cure(STORE), WAIT_8, LOAD, WAIT_0]),
        (3, [LOAD, Cure(WAIT_0), LOAD, WAIT_0]),
        (4, [LOAD, WAIT_0, FMA, Cure(WAIT_7), ZERO]),
        (5, [STORE, Cure(WAIT_8), ZERO, WAIT_8]),
        (6, [LOAD, WAIT_0, FMA, Cure(WAIT_7), STREAM, f"{FMA} ten_b=1", WAIT_7]),
        (7, [STORE, Fault("lw t1, 68(a3)"), WAIT_8]),
        (8, ["tensor_load @ a3", Cure(WAIT_0), "sw x0, 8(a3)", PUBLISH]),
        (
            8,
            [
                LOAD,
                WAIT_0,
                "tensor_load ten_b=1 last_line=15 @ a3",
                f"{FMA} ten_b=1",
                Cure(WAIT_7),
                STORE,
                WAIT_8,
            ],
        ),
        (9, [LOAD, WAIT_0, STREAM, Cure(f"{FMA} ten_b=1"), WAIT_7]),
    ],
)
def test_ordering_rules(number, lines):
    check(f"ordering rule {number}", "", lines)


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("load", ["flw.ps f1, 0(a2)", Cure(TOUCH), *["nop"] * 9, JUMP, USE]),
        ("load", ["flw f1, 0(a2)", Cure(TOUCH), "nop", "fsw f1, -4(sp)"]),
        ("touch", ["fbc.ps f1, 0(a2)", TOUCH, Cure("nop"), USE]),
        ("move", [ZERO, *["nop"] * 6, Cure("nop"), USE]),
        ("move", [ZERO, "bnez x0, 1f; 1:", Cure(JUMP), USE]),
        ("move", [ZERO, Fault(TOUCH), JUMP, USE]),
        ("arithmetic", [ADD, *["nop"] * 6, Cure("nop"), USE]),
        ("arithmetic", [ADD, Cure(TOUCH), "nop", USE]),
        ("arithmetic", [ADD, Cure(JUMP), USE]),
    ],
)
def test_erratum(source, lines):
    check("erratum", f"f1 is read after its {source}", lines)


OWN_LINE = Cure("slli t1, a1, 6; add a3, a3, t1")


@pytest.mark.parametrize(
    ("cause", "lines"),
    [
        ("also written by hart 0", [OWN_LINE, "add t1, a3, a1; sb x0, 0(t1)", PUBLISH]),
        ("also written by hart 0", [OWN_LINE, "lw t1, 0(a3); bnez a1, 2f; sw x0, 60(a3)", PUBLISH, "2:"]),
        ("read by another hart", [OWN_LINE, "lw t1, 0(a3); beqz a1, 2f; sw x0, 60(a3)", PUBLISH, "2:"]),
        ("after a tensor store", [OWN_LINE, "tensor_store size=3 @ a3", WAIT_8]),
    ],
)
def test_lines_that_harts_share(cause, lines):
    check("cache lines", cause, lines, harts=(0, 2))


@pytest.mark.parametrize(
    ("cause", "lines"),
    [
        ("ends while line", ["sw x0, 0(a3)", Cure(PUBLISH)]),
        ("ends while line", ["sw x0, 0(a3)", "fence", EVICT, Cure(WAIT_6)]),
        ("ends while line", ["sw x0, 0(a3)", PUBLISH.replace("2 << 58", "1 << 58"), Cure(PUBLISH)]),
        ("no fence", ["sw x0, 0(a3)", Cure("fence"), EVICT, WAIT_6]),
        ("a tensor load passes L1", ["sw x0, 0(a3)", Cure(PUBLISH), "tensor_load @ a3", WAIT_0]),
        ("a tensor store passes L1", ["sw x0, 0(a3)", Cure(PUBLISH), STORE, WAIT_8]),
        ("after a tensor store", [STORE, WAIT_8, Fault("lw t1, 0(a3)")]),
        ("after a tensor store", [STORE, WAIT_8, Fault(EVICT)]),
        ("store is pending", [STORE, Cure(WAIT_8)]),
        ("discards L1", [Fault("sw x0, -4(sp)"), "csrwi 0x7e0, 1"]),
    ],
)
def test_visibility(cause, lines):
    check("cache lines", cause, lines)


@pytest.mark.parametrize(
    "line",
    [
        "amoadd.w t0, t1, (a2)",
        "fadd.d f1, f2, f3",
        "c.fld f8, 0(a2)",
        "fdiv.s f1, f2, f3",
        "fadd.ps f1, f2, f3",
        ".insn i 0x0f, 1, x0, x0, 0",  # fence.i
        ".insn r 0x33, 7, 0x20, t0, t1, t2",  # andn
        "ecall",
        "csrwi 0x805, 1",
        "csrwi fcsr, 1",
        "tensor_load mode=7 @ a2",
        "tensor_fma type=2",
    ],
)
def test_unknown_instructions(line):
    with pytest.raises(Breach, match=r"^unknown instruction"):
        run([line])


@pytest.mark.parametrize(
    ("rule", "cause", "lines", "options"),
    [
        ("tensor error", "do not pair", [LOAD, WAIT_0, Cure(STREAM), f"{FMA} ten_b=1", WAIT_7], {}),
        ("tensor error", "is off", [Cure("csrwi 0x7e0, 1"), "csrwi 0x7e0, 3", LOAD], {"scratchpad": False}),
        ("illegal instruction", "even hart", [Fault(STORE)], {"scratchpad": False, "harts": [1]}),
        ("illegal instruction", "FS is 0", [Fault("csrwi mstatus, 0"), ZERO], {}),
        ("memory fault", "", [Fault("lw t1, -4(a2)")], {}),
        ("memory fault", "outside", ["flw.ps f1, 2016(a3)", Fault("flw.ps f1, 2020(a3)")], {}),
        ("memory fault", "outside", ["addi t1, sp, -2048; sw x0, -2048(t1)", Fault("sb x0, 0(sp)")], {}),
        ("memory fault", "holds the program", ["auipc t1, 0; lw t2, 0(t1)", Fault("sw t2, 0(t1)")], {}),
        ("limit", "has not ended", [Fault("1: j 1b")], {}),
        ("failure", "failed", [Fault("csrwi 0x808, 2")], {}),
    ],
)
def test_other_faults(rule, cause, lines, options):
    check(rule, cause, lines, **options)


@pytest.mark.parametrize(
    ("step", "dropped", "rule"),
    [
        ("tensor", 0x83005073, "ordering rule 1"),  # wait 0
        ("tensor", 0x8303D073, "ordering rule 2"),  # wait 7
        ("pipelined", 0x83005073, "ordering rule 1"),
        ("pipelined", 0x83045073, "ordering rule 2"),  # wait 8
        ("scalar", 0xE0010053, "erratum"),  # fmv.x.w x0, f2
        ("2x16", 0x83035073, "cache lines"),  # wait 6
    ],
)
def test_a_generated_kernel_needs_its_safeguards(step, dropped, rule):
    chosen = tile(step)
    broken = build(chosen).replace(dropped.to_bytes(4, "little"), (0x13).to_bytes(4, "little"))
    with pytest.raises(Breach, match=f"^{rule}"):
        multiply(chosen, operands(chosen, (17, 16, 48)), elf=broken)


def test_ctrl_c_stops_the_model():
    elf = program.bare_metal(tile("scalar"), assemble(["1: j 1b"]), 1)
    interrupt = threading.Timer(0.05, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    machine = Machine(elf, {})
    with pytest.raises(KeyboardInterrupt):
        interrupt.start()
        machine.run([0], limit=10**7)
