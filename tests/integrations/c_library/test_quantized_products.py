"""tilewright/quantized.h, against the package: the same bytes, the same tiles and the same bits."""

import ctypes
import functools
import sys
from ctypes import c_char_p, c_int, c_ssize_t, c_uint32, c_void_p

import numpy as np
import pytest

import exported
import fuzzing
import tilewright as tw
from exported import BAD_ARGUMENT, BAD_SIZE, BAD_TYPE, BAD_WEIGHTS, DONE, LIBRARY, NO_SCRATCH
from guarded import guarded, laid_out, random_layout
from products import pick, random_sizes
from quantized_reference import quantized_kinds, random_product
from step_lists import RandomList, assert_applied, in_c
from tilewright.bench.c_library import Matrix, matrix
from tilewright.ops.operation import Layout, Sizes
from tilewright.ops.quantized.formats import formats
from tilewright.ops.quantized.planning import QuantizedPlanner

pytestmark = pytest.mark.slow
HOST, FORMATS = tw.Target.host(), formats(LIBRARY)
OPTIONS = "--cpu host --formats Q4_K,q5_0,U4_F16 --activations s8,f32"
SCRATCH = (4 << 20) + 64
SHAPES = [(1, 700, 512), (3, 37, 256), (50, 150, 1280), (130, 16, 256), (2, 5, 0), (0, 5, 256)]


class Arguments(ctypes.Structure):
    _fields_ = (
        ("flags", c_uint32),
        *((name, c_ssize_t) for name in "mnk"),
        *(("lhs", Matrix), ("weights", c_void_p), ("block", c_ssize_t)),
        *(("out", c_void_p), ("out_stride", c_ssize_t), ("threads", c_ssize_t), ("epilogue", c_void_p)),
    )


@functools.cache
def load(options=OPTIONS):
    library = ctypes.CDLL(str(exported.exported(options) / "lib/libtilewright.so"))
    size, given, place = c_ssize_t, ctypes.POINTER(Arguments), c_void_p
    weights = (c_uint32, size, size)
    for name, (result, *parameters) in {
        "": (c_int, given),
        "_part": (c_int, given, size, size, place, size),
        "_tile": (c_char_p, given),
        "_weights_size": (size, *weights, size),
        "_import": (c_int, *weights, place, size, place, size),
        "_export": (c_int, *weights, place, place, size),
        "_import_codes": (c_int, *weights, size, ctypes.POINTER(Matrix), place, place, place, size),
    }.items():
        function = getattr(library, f"tw_qgemm{name}")
        function.restype, function.argtypes = result, parameters
    return library


def room_for(library, format, n, k, block=0):
    return guarded(np.full(library.tw_qgemm_weights_size(format.flag, n, k, block), 0xFF, np.uint8))


def imported(library, format, n, k):
    """The rows of a file, and their panels."""
    rows = np.random.default_rng([n, k]).integers(256, size=(n, k // format.block * format.file_bytes))
    # No float16 at an even place is then infinite.
    rows[:, 1::2] &= 0xBF
    rows, panels = guarded(rows.astype(np.uint8)), room_for(library, format, n, k)
    places = (rows.ctypes.data, rows.shape[1], panels.ctypes.data, panels.size)
    assert library.tw_qgemm_import(format.flag, n, k, *places) == DONE
    return rows, panels


def arguments(format, activations, a, panels, out, block=0):
    flags, stride = format.flag | LIBRARY.elements[activations].code, out.strides[0] // out.itemsize
    places = (matrix(a), panels.ctypes.data, block, out.ctypes.data, stride)
    return Arguments(flags, *out.shape, a.shape[1], *places)


def planned_tile(format, activations, sizes, target=HOST):
    plan = QuantizedPlanner.of(format, activations, target).plan(sizes, rhs=Layout.PANELS)
    return plan.choice.kernel.tile.in_format(format.name)


@pytest.mark.parametrize("activations", ["s8", "f32"])
@pytest.mark.parametrize("name", ["Q4_K", "Q5_0"])
def test_products_with_threads_and_in_parts(name, activations):
    library, format, scratch = load(), FORMATS[name], guarded(np.full(SCRATCH + 1, 0xFF, np.uint8))[:-1]
    for (m, n, k), layout in zip(
        SHAPES, ["rows", "strided", "columns", "reversed", "rows", "rows"], strict=True
    ):
        rows, panels = imported(library, format, n, k)
        back = guarded(np.zeros_like(rows))
        places = (panels.ctypes.data, back.ctypes.data, back.shape[1])
        assert library.tw_qgemm_export(format.flag, n, k, *places) == DONE and np.array_equal(back, rows)
        a = laid_out(np.random.default_rng(m).standard_normal((m, k), np.float32), layout)
        expected = tw.matmul(a, tw.import_rhs(rows, name, activations=activations))
        for parts in (0, 1, 3):
            wide = guarded(np.full((m, n + 3), np.nan, np.float32))
            given = arguments(format, activations, a, panels, wide[:, 3:])
            given.threads, room = 2, (scratch.ctypes.data, SCRATCH)
            statuses = [library.tw_qgemm_part(given, id, parts, *room) for id in range(parts)]
            assert set(statuses or [library.tw_qgemm(given)]) == {DONE}
            assert np.array_equal(wide[:, 3:], expected) and np.isnan(wide[:, :3]).all()
        tile = planned_tile(format, activations, Sizes(m, n, k)).encode() if m else None
        assert library.tw_qgemm_tile(given) == tile


@pytest.mark.parametrize("shape", SHAPES[:4], ids=str)
def test_an_epilogue_gives_the_bits_of_matmul(shape):
    library, format, random, (m, n, k) = load(), FORMATS["Q4_K"], np.random.default_rng(0), shape
    rows, panels = imported(library, format, n, k)
    a, gate, out = (guarded(random.standard_normal(each, np.float32)) for each in ((m, k), (m, n), (m, n)))
    epilogue = in_c(steps := ["silu", ("multiply", gate)])
    given = arguments(format, "s8", a, panels, out)
    given.flags, given.epilogue = given.flags | LIBRARY.constants["TW_STEPS"], epilogue.ctypes.data
    assert library.tw_qgemm(given) == DONE
    assert np.array_equal(out, tw.matmul(a, tw.import_rhs(rows, "Q4_K", activations="s8"), epilogue=steps))


@pytest.mark.parametrize("block", [32, 128])
def test_plain_codes_in_blocks_that_the_caller_chooses(block):
    library, format, random, (m, n, k) = load(), FORMATS["U4_F16"], np.random.default_rng(0), (5, 41, 300)
    codes, blocks = random.integers(16, size=(k, n), dtype=np.uint8), (-(-k // block), n)
    scales = random.standard_normal(blocks).astype(np.float16).astype(np.float32)
    zeros, panels = (
        random.integers(16, size=blocks).astype(np.float32),
        room_for(library, format, n, k, block),
    )
    places = (matrix(codes), scales.ctypes.data, zeros.ctypes.data, panels.ctypes.data, panels.size)
    assert library.tw_qgemm_import_codes(format.flag, n, k, block, *places) == DONE
    a, out = random.standard_normal((m, k), np.float32), np.empty((m, n), np.float32)
    given = arguments(format, "s8", a, panels, out, block)
    weights = tw.import_rhs(codes, "u4", scales=scales, zero_points=zeros, block=block, activations="s8")
    assert library.tw_qgemm(given) == DONE and np.array_equal(out, tw.matmul(a, weights))
    assert library.tw_qgemm_tile(given).decode() == planned_tile(format, "s8", Sizes(m, n, k))
    scales[0, 0] = 1 + 2**-20
    assert library.tw_qgemm_import_codes(format.flag, n, k, block, *places) == BAD_WEIGHTS


def panels_of(library, b):
    """And the block that products with them take."""
    format, (k, n) = FORMATS[b.format.name], b.matrix.shape
    if format.block:
        rows, panels = guarded(b.file_rows()), room_for(library, format, n, k)
        places = (rows.ctypes.data, rows.shape[1], panels.ctypes.data, panels.size)
        assert library.tw_qgemm_import(format.flag, n, k, *places) == DONE
        return panels, 0
    codes, panels = guarded(b.parts["code"].astype(np.uint8)), room_for(library, format, n, k, b.block)
    reals = (b.parts[name].ctypes.data if name in b.parts else None for name in ("scale", "zero_point"))
    places = (matrix(codes), *reals, panels.ctypes.data, panels.size)
    assert library.tw_qgemm_import_codes(format.flag, n, k, b.block, *places) == DONE
    return panels, b.block


def test_differential_formats(fuzz):
    # A library of all formats takes a minute more.
    names = list(FORMATS) if fuzzing.IS_THOROUGH else ["Q4_K", "Q5_0", "U4_F16"]
    every = f"--cpu host --formats {','.join(names)} --activations s8,f32"
    library = load(every) if fuzzing.IS_THOROUGH else load()

    def check(seed):
        random = np.random.default_rng(seed)
        name, activations = pick(random, names), pick(random, ["s8", "f32"])
        a, b, sums, error = random_product(name, random, *random_sizes(random, 1, 1 << 24))
        (panels, block), a = panels_of(library, b), random_layout(random)(a)
        out = laid_out(np.full(sums.shape, np.nan, np.float32), pick(random, ["rows", "padded"]))
        given = arguments(FORMATS[name], activations, a, panels, out, block)
        given.threads = pick(random, [1, 2, 3])
        if steps := RandomList(random).steps(sums) if random.random() < 0.4 else []:
            epilogue = in_c(steps)
            given.flags, given.epilogue = given.flags | LIBRARY.constants["TW_STEPS"], epilogue.ctypes.data
        assert library.tw_qgemm(given) == DONE
        assert_applied(out, sums, steps, error)
        yield quantized_kinds(name, steps=steps)

    fuzz("C library", check, seeded=12)


def test_bad_arguments_are_refused_and_write_nothing():
    library, format, (m, n, k) = load(), FORMATS["Q4_K"], (2, 20, 256)
    rows, panels = imported(library, format, n, k)
    a, out, before = np.ones((m, k), np.float32), np.full((m, n), np.nan, np.float32), panels.copy()
    for member, value, status in [
        ("flags", format.flag, BAD_TYPE),
        ("flags", FORMATS["Q6_K"].flag | LIBRARY.elements["s8"].code, BAD_TYPE),
        ("k", 128, BAD_SIZE),
        ("m", -1, BAD_SIZE),
        ("n", 1 << 62, BAD_SIZE),
        ("weights", None, BAD_ARGUMENT),
        ("weights", panels.ctypes.data + 1, BAD_ARGUMENT),
        ("out", a.ctypes.data, BAD_ARGUMENT),
        ("out_stride", n - 1, BAD_ARGUMENT),
        ("threads", -1, BAD_ARGUMENT),
    ]:
        setattr(given := arguments(format, "s8", a, panels, out), member, value)
        assert library.tw_qgemm(given) == status and library.tw_qgemm_tile(given) is None, member
    given = arguments(format, "s8", a, panels, out)
    assert library.tw_qgemm_part(given, 0, 1, a.ctypes.data, SCRATCH - 1) == NO_SCRATCH
    assert library.tw_qgemm_part(given, 1, 1, None, 0) == library.tw_qgemm(None) == BAD_ARGUMENT
    file, place = (rows.ctypes.data, rows.shape[1]), panels.ctypes.data
    assert library.tw_qgemm_import(format.flag, n, k, *file, place, panels.size - 1) == BAD_SIZE
    assert library.tw_qgemm_import(format.flag, n, k, None, 0, place, panels.size) == BAD_ARGUMENT
    assert library.tw_qgemm_import(FORMATS["U4_F16"].flag, n, k, *file, place, panels.size) == BAD_TYPE
    assert library.tw_qgemm_export(format.flag, n, k, place, file[0], file[1] - 1) == BAD_ARGUMENT
    assert library.tw_qgemm_weights_size(format.flag, n, k + 1, 0) == -1
    assert np.isnan(out).all() and np.array_equal(panels, before)


def print_tile_of_portable_library():
    library, format = load("--formats Q4_0"), FORMATS["Q4_0"]
    rows, panels = imported(library, format, 40, 256)
    a, out = np.random.default_rng(0).standard_normal((1, 256), np.float32), np.empty((1, 40), np.float32)
    given = arguments(format, "s8", a, panels, out)
    assert library.tw_qgemm(given) == DONE
    assert np.array_equal(out, tw.matmul(a, tw.import_rhs(rows, format.name, activations="s8")))
    print(library.tw_qgemm_tile(given).decode())


@pytest.mark.parametrize("cpu", ["host", tw.Target(HOST.arch).cpu])
def test_a_library_for_any_cpu_takes_the_tiles_of_the_one_it_finds(cpu):
    exported.exported("--formats Q4_0")
    script = f"import runpy; runpy.run_path({__file__!r})['print_tile_of_portable_library']()"
    found = exported.run(
        sys.executable, "-c", script, TILEWRIGHT_CPU=cpu, PYTHONPATH=":".join(sys.path)
    ).stdout
    assert found.strip() == planned_tile(
        FORMATS["Q4_0"], "s8", Sizes(1, 40, 256), tw.Target(HOST.arch, cpu=cpu)
    )
