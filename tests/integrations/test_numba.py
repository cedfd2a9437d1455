"""`tilewright.numba`, in stock Numba."""

import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw
from checkouts import ROOT
from guarded import guarded, random_layout
from products import (
    assert_same,
    dense_kinds,
    host_products,
    operand,
    operands,
    pick,
    random_operands,
    random_sizes,
    reference,
)
from tilewright.integrations import inlinable
from tilewright.library import GENERIC, library_for
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.operation import Sizes

numba = pytest.importorskip("numba")
from tilewright.numba import matmul, small_matmul  # noqa: E402

EXAMPLE = ROOT / "examples" / "in_numba.py"
slow = pytest.mark.slow
NUMBAS_TYPES = {"f32", "f64", "s8", "u8", "s16", "s32"}
# References are taken only on the way to an exception.
OFF_THE_PATH = r"^llvm\.|through_copies|NRT_incref|_report_"
# Past L1: one row, one column, streamed, packed, and empty but long.
LARGE = [(1, 530, 301), (530, 1, 301), (5, 530, 301), (263, 301, 1101), (0, 9000, 4), (3, 9000, 0)]


@numba.njit
def multiply(a, b, out):
    matmul(a, b, out)


def callees(function):
    (signature,) = function.signatures
    name, ir = function.overloads[signature].fndesc.mangled_name, function.inspect_llvm(signature)
    body = re.search(rf"^define [^\n]*@{re.escape(name)}\(.*?^}}", ir, re.MULTILINE | re.DOTALL)[0]
    return re.findall(r"\bcall [^@\n]*@([\w.]+)", body)


def test_the_example_calls_nothing_in_its_loop(capsys):
    function = runpy.run_path(str(EXAMPLE))["multiply_each"]
    assert capsys.readouterr().out == "1000 products are right\n"

    (signature,), host = function.signatures, tw.Target.host()
    assert all(re.search(OFF_THE_PATH, name) for name in callees(function)), callees(function)

    (tile,) = inlinable.strided_matmul(host_products()["f32f32f32"], (8, 16, 12), False, host).tiles
    tile = library_for(host).tiles[tile]
    assert (
        tile == DensePlanner.of(host_products()["f32f32f32"], host).plan(Sizes(8, 16, 12)).choice.kernel.tile
    )
    assert tile.isa != GENERIC
    assert re.search(re.sub(r"\d", r"\\d", tile.instruction), function.inspect_asm(signature))


@slow
@pytest.mark.parametrize("types", ["f32f32f32", "u8s8s32"])
def test_sizes_known_only_at_run_time(types):
    for sizes in [(1, 1, 1), (7, 67, 5), (13, 3, 600), (0, 4, 4), (4, 0, 4), (4, 4, 0), *LARGE]:
        a, b = operands(types, *sizes)
        expected = reference(a, b)
        out = guarded(np.full_like(expected, 99))
        multiply(guarded(a), guarded(b), out)
        assert_same(out, expected)


@slow
def test_differential_products(fuzz):
    products = [each for each in host_products().values() if {each.lhs.name, each.rhs.name} <= NUMBAS_TYPES]

    def check(seed):
        random = np.random.default_rng(seed)
        product, accumulate = pick(random, products), bool(random.integers(2))
        # Seed 0 knows them all, and so compiles soon.
        known = [None if seed >> axis & 1 else size for axis, size in enumerate(random_sizes(random))]
        matrices = (getattr(numba, each.numpy)[:, :] for each in (product.lhs, product.rhs, product.sum))
        kernel = small_matmul(*known, accumulate=accumulate)
        function = numba.njit(numba.void(*matrices))(lambda a, b, out: kernel(a, b, out))
        for _ in range(20 if None in known else 4):
            drawn = zip(random_sizes(random), known, strict=True)
            m, n, k = (min(size, 400) if fixed is None else fixed for size, fixed in drawn)
            (a, b), start = (
                random_operands(product, random, m, n, k),
                operand((m, n), product.sum.numpy, seed),
            )
            function(random_layout(random)(a), random_layout(random)(b), out := random_layout(random)(start))
            assert_same(out, reference(a, b) + start * accumulate)
            yield dense_kinds(product.name)

    fuzz("Numba", check)


@slow
@pytest.mark.parametrize("known", [(263, 301, 1101), (None, 301, 1101)], ids=str)
def test_large_products_with_row_strides_are_added_to_out(known):
    add_product = small_matmul(*known, accumulate=True)
    update = numba.njit(lambda a, b, out: add_product(a, b, out))
    a, b = operands("f32f32f32", 263, 310, 1110)
    a, b, whole = a[:, :1101], b[:1101, :301], operand((263, 305), np.float32)
    expected = whole.copy()
    expected[:, :301] += reference(a, b)
    update(a, b, whole[:, :301])
    assert_same(whole, expected)
    assert "@malloc(" in update.inspect_llvm(update.signatures[0])


@slow
def test_a_loop_over_small_matrices_of_unknown_sizes_counts_no_references():
    @numba.njit
    def multiply_each(a, b, out):
        for index in range(len(out)):
            matmul(a[index], b[index], out[index])

    a, b, out = (
        operand((9, 5, 7), np.float32),
        operand((9, 7, 19), np.float32),
        np.empty((9, 5, 19), np.float32),
    )
    multiply_each(a, b, out)
    assert_same(out, a @ b)
    names = callees(multiply_each)
    assert any(name.startswith("llvm.fmuladd") or name.startswith("llvm.fma") for name in names), names
    assert all(re.search(rf"{OFF_THE_PATH}|_large$", name) for name in names), names


@slow
def test_no_memory_for_packing_is_a_memory_error(monkeypatch):
    real = inlinable.strided_matmul

    def without_memory(*arguments):
        kernel = real(*arguments)
        text = re.sub(r"(?:tail )?call [^@\n]*@malloc\(.*", "inttoptr i64 0 to ptr", kernel.llvm_ir)
        return kernel._replace(llvm_ir=text)

    monkeypatch.setattr(inlinable, "strided_matmul", without_memory)
    product, (a, b) = small_matmul(300, 302, 304), operands("f32f32f32", 300, 302, 304)
    out = np.full((300, 302), 99, np.float32)
    with pytest.raises(MemoryError, match="no memory to pack"):
        numba.njit(lambda a, b, out: product(a, b, out))(a, b, out)
    assert (out == 99).all()


@slow
def test_accumulating_with_any_layout_or_overlap():
    add_product = small_matmul(6, 6, 6, accumulate=True)

    @numba.njit("void(float32[:, :], float32[:, :], float32[:, :])")
    def update(a, b, out):
        add_product(a, b, out)

    views = [np.s_[:6, :6], np.s_[6:, 3:9], np.s_[::2, ::2], np.s_[5::-1, :6], np.s_[2:8, 1:7]]
    for first, second, third in np.ndindex(*[len(views)] * 3):
        whole = operand((12, 12), np.float32)
        a, b, expected = whole[views[first]], whole[views[second]].T, whole.copy()
        b = b.T if (first + third) % 2 else b
        expected[views[third]] += a @ b
        update(a, b, whole[views[third]])
        assert_same(whole, expected)

    with pytest.raises(ValueError, match=r"must be a\[6, 6\], b\[6, 6\] and out\[6, 6\]"):
        update(whole[:6, :5], whole[:5, :6], whole[6:, 6:])
    assert_same(whole, expected)


@slow
def test_a_parallel_loop():
    multiply = small_matmul(3, 5, 4)

    @numba.njit(parallel=True)
    def multiply_each(a, b, out):
        for index in numba.prange(len(out)):
            multiply(a[index], b, out[index])

    a, b, out = operand((50, 3, 4), np.float32), operand((4, 5), np.float32), np.empty((50, 3, 5), np.float32)
    multiply_each(a, b, out)
    assert_same(out, a @ b)


@slow
def test_wrong_shapes_on_a_worker_are_not_lost_in_silence(tmp_path):
    """Twice, the second time from Numba's cache."""
    (tmp_path / "loop.py").write_text("""
import numba, numpy as np
from tilewright.numba import small_matmul

matmul = small_matmul(3, 5, 4)

@numba.njit(parallel=True, cache=True)
def multiply_each(a, b, out):
    for index in numba.prange(len(out)):
        matmul(a[index, :, : 3 if index == 7 else 4], b, out[index])

out = np.zeros((8, 3, 5))
multiply_each(np.ones((8, 3, 4)), np.ones((4, 5)), out)
print(int(out[:, 0, 0].sum()), len(multiply_each.stats.cache_hits))
""")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_THREADING_LAYER": "workqueue"}
    for hits in (0, 1):
        child = subprocess.run(
            [sys.executable, tmp_path / "loop.py"], env=environment, text=True, capture_output=True
        )
        assert child.stdout == f"28 {hits}\n"
        assert child.stderr.count("ValueError: the shapes must be a[3, 4]") == 1


@pytest.mark.parametrize(
    ("types", "ranks", "message"),
    [
        ("f4 f4 f8", (2, 2, 2), "out must be a writable matrix of float32"),
        ("i8 i8 i8", (2, 2, 2), "cannot multiply int64 by int64"),
        ("f4 f4 f4", (2, 1, 2), "b must be an aligned matrix"),
    ],
)
def test_wrong_types_are_refused_at_compile_time(types, ranks, message):
    with pytest.raises(numba.TypingError, match=message):
        multiply(*(np.zeros((2,) * rank, kind) for kind, rank in zip(types.split(), ranks, strict=True)))


def test_bad_sizes():
    with pytest.raises(ValueError, match="must be None, or from 0"):
        small_matmul(-1)


@slow
def test_a_generic_numba_cpu_gets_a_tile_that_it_can_compile():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_CPU_NAME": "generic"}
    printed = subprocess.check_output([sys.executable, EXAMPLE], env=environment, text=True)
    assert printed == "1000 products are right\n"
