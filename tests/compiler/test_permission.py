"""AMX code in a Linux process that has not asked for the tile registers.

In the harness's model, a tile instruction faults until the code has made the right system call.
"""

import numpy as np
import pytest

from availability import skipping_if_unavailable
from compiled import Compiled, expected, source
from entry_points import Caller
from products import operands, reference
from tilewright import Target, link
from tilewright.aot.interface import Options
from tilewright.compiler.linker import Linked
from tilewright.integrations import inlinable, iree_bitcode
from tilewright.library import library_for
from tilewright.ops.dense.emitter import DONE, NO_PERMISSION
from tilewright.support import llvm
from tools import harness
from tools.harness import Call
from tools.harness.meaning import ModelledProgram

slow = pytest.mark.slow
LINUX = "x86_64-unknown-linux-gnu"
AMX = Target(cpu="sapphirerapids", triple=LINUX)
# The model runs on no more than the baseline, which has to have AVX2.
PORTABLE = Target(cpu="haswell", triple=LINUX, portable=True)
CPU_DATA = np.array([AMX.cpu_data, *[0] * 7], np.uint64)
ENTRY_POINTS = """
    void packed(void *a, void *b, void *c, word K, const uint64_t *given) {
      tw_mmt4d(a, 0, 0, b, 0, 0, c, 0, 0, 1, 1, K, 32, 32, 4, TW_S8S8S32, CPU);
    }
    void strided(void *a, void *b, void *c, word M, word N, word K, const uint64_t *given) {
      tw_matmul_strided(a, K, b, N, c, N, M, N, K, TW_S8S8S32, 0, CPU);
    }"""


def linked_c(text, target):
    cpu = "given" if target.portable else "tw_cpu_data"
    return Linked(Caller(target).compiled(text, "-emit-llvm", f"-DCPU={cpu}"), target, quick=True)


def in_new_process(program, call, *, refused):
    """The call's result, how often it asked, and whether it used the tiles."""
    counts = [Call(name, []) for name in ("count_requests", "count_tile_products")]
    with skipping_if_unavailable():
        _, result, requests, products = program.run([Call("start_process", [refused]), call, *counts])
    return result & 0xFFFFFFFF, requests, products > 0


def packed_call():
    a, b = operands("s8s8s32", 32, 32, 20)
    lhs, rhs = (side.reshape(32, 5, 4).swapaxes(0, 1).copy() for side in (a, b.T))
    out = np.full((32, 32), 99, np.int32)
    return Call("packed", [lhs, rhs, out, 5, CPU_DATA]), out, reference(a, b)


@pytest.mark.parametrize("target", [AMX, pytest.param(PORTABLE, marks=slow)], ids=["fixed", "portable"])
def test_the_entry_points_ask_once_and_bear_a_refusal(target):
    program = ModelledProgram(linked_c(ENTRY_POINTS, target))
    for refused in (False, True):
        call, out, wanted = packed_call()
        assert in_new_process(program, call, refused=refused)[1:] == (1, not refused)
        np.testing.assert_array_equal(out, wanted)
        for sizes, asks in [((45, 37, 70), True), ((5, 7, 9), False)]:
            (a, b), out = operands("s8s8s32", *sizes), np.full(sizes[:2], 99, np.int32)
            call = Call("strided", [a, b, out, *sizes, CPU_DATA])
            assert in_new_process(program, call, refused=refused)[1:] == (asks, asks and not refused)
            np.testing.assert_array_equal(out, reference(a, b))


def test_the_real_system_call():
    """Linux refuses on a CPU with no AMX, and so does QEMU. Then only baseline code runs."""
    target = Target(triple=LINUX, portable=True)
    linked = linked_c(ENTRY_POINTS.partition("void strided")[0], target)
    call, out, wanted = packed_call()
    with skipping_if_unavailable():
        harness.Program(target, linked.object).run([call])
    np.testing.assert_array_equal(out, wanted)
    # Which an Arm host could not assemble.
    assert "syscall" not in linked.llvm_ir


class Function:
    """A compiled function on the model, with operands for it."""

    def __init__(self, text, target, sizes, **options):
        self.compiled = compiled = Compiled(text, target, Options(**options))
        self.program = ModelledProgram(compiled.linked)
        self.values = sizes | compiled.arrays(sizes) | {"cpu_data": CPU_DATA}
        self.values["scratch"] = np.full(self.call("_scratch_size")[0], 0xFF, np.uint8)

    def call(self, suffix, *, refused=False):
        interface = self.compiled.interface
        arguments = [self.values[name] for name, _ in interface.exports[suffix]]
        return in_new_process(self.program, Call(interface.symbol + suffix, arguments), refused=refused)

    def assert_right(self):
        result = self.values["result"]
        np.testing.assert_array_equal(result, expected(self.compiled.interface.function, self.values))
        result[...] = 99


@pytest.mark.parametrize(
    ("op", "types", "target", "sizes", "static"),
    [
        ("mmt4d", "i8 i8 i32", AMX, {"M": 2, "N": 3, "K": 5}, {"M0": 32, "N0": 32, "K0": 4}),
        pytest.param("matmul", "bf16 bf16 f32", AMX, {}, {"M": 70, "N": 64, "K": 50}, marks=slow),
        pytest.param("matmul", "i8 i8 i32", PORTABLE, {"M": 70}, {"N": 64, "K": 50}, marks=slow),
    ],
    ids=["mmt4d", "fixed", "portable"],
)
def test_a_compiled_function_asks_once_and_bears_a_refusal(op, types, target, sizes, static):
    function = Function(source(op, types, **static), target, sizes)
    for refused in (False, True):
        assert function.call("", refused=refused) == (DONE, 1, not refused)
        function.assert_right()


def test_packed_weights_remember_the_answer():
    function = Function(source("matmul", "i8 i8 i32", M=64, N=96, K=52), AMX, {}, prepacked=True)
    function.values["packed_rhs"] = np.full(function.call("_packed_rhs_size")[0], 0xFF, np.uint8)
    function.call("_pack_rhs", refused=False)
    assert function.call("", refused=False) == (DONE, 1, True)
    function.assert_right()
    assert function.call("", refused=True) == (NO_PERMISSION, 1, False)
    assert (function.values["result"] == 99).all()
    function.call("_pack_rhs", refused=True)
    assert function.call("", refused=False) == (DONE, 0, False)
    function.assert_right()


def mmt4d_module(types="s8s8s32", shape=(32, 32, 4), more=""):
    numbers = ", ".join(f"i32 {each}" for each in (*shape, library_for(AMX).products[types].code))
    return f"""@tw_cpu_data = external constant [8 x i64]
    declare void @tw_mmt4d({"ptr, i64, i64, " * 3} i64, i64, i64, i32, i32, i32, i32, ptr)
    define void @f(ptr %p, i64 %n) {{
      call void @tw_mmt4d({"ptr %p, i64 %n, i64 %n, " * 3} i64 1, i64 1, i64 %n, {numbers}, ptr @tw_cpu_data)
      ret void
    }}
    {more}"""


@pytest.mark.parametrize(
    ("triple", "options", "isa"),
    [
        ("x86_64-pc-windows-msvc", {}, "amxint8"),
        ("x86_64-unknown-none-elf", {}, "amxint8"),
        (LINUX, {"more": "define zeroext i1 @tw_has_permission() { ret i1 true }"}, "amxint8"),
        (LINUX, {"shape": (16, 16, 4)}, "avx512vnni"),
        (LINUX, {"types": "f32f32f32", "shape": (16, 16, 1)}, "avx512"),
    ],
    ids=["windows", "bare metal", "the caller's own", "another shape", "another type"],
)
def test_code_that_need_not_ask_has_one_tile_and_no_system_call(triple, options, isa):
    linked = Linked(mmt4d_module(**options), Target(cpu=AMX.cpu, triple=triple), quick=True)
    assert [library_for(AMX).tiles[name].isa for name in linked.tiles] == [isa]
    assert "system_call" not in linked.llvm_ir


@slow
def test_link_does_not_call_the_tile_for_a_refusal_a_fallback():
    linked = link(mmt4d_module(), AMX)
    assert (len(linked.tiles), linked.fallbacks) == (2, ())
    assert not harness.undefined_symbols(linked.object)


def test_code_for_another_compiler_to_inline_asks_through_libc():
    ir = inlinable.strided_matmul(library_for(AMX).products["s8s8s32"], (64, 64, 64), False, AMX).llvm_ir
    assert ir.count("\ndefine ") == 1
    assert "@syscall(i64 158, i64 4131, i64 18)" in ir
    assert "tdpbssd" in ir and "vpdpbusd" in ir


@slow
def test_the_export_for_iree_never_reaches_amx():
    exported = str(llvm.parse(iree_bitcode.for_iree(AMX)))
    assert "system_call" not in exported
    assert "tdpb" not in exported


@slow
def test_a_forced_tile_has_no_stand_in():
    (tile, *_) = (x for x in library_for(AMX).tiles_of("s8s8s32", "matmul") if x.isa == "amxint8")
    function = Function(source("matmul", "i8 i8 i32", M=5, N=7, K=9), AMX, {}, tile=tile.name)
    assert function.call("", refused=True) == (NO_PERMISSION, 1, False)
    assert (function.values["result"] == -1).all()
    assert function.call("") == (DONE, 1, True)
    function.assert_right()
