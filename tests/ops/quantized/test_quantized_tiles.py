"""The C entry points for quantised weights, and their atoms. The common harness tries each tile."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
import pytest

import tilewright as tw
from availability import program_for, unless_unavailable
from quantized_reference import assert_product, exact_operands, random_weights
from tilewright.compiler.ir import Module, typed
from tilewright.compiler.linker import Linked, LinkState
from tilewright.library import GENERIC, Product, Tile, library_for
from tilewright.ops.operation import Sizes
from tilewright.ops.quantized.formats import formats
from tilewright.ops.quantized.planning import QuantizedPlanner
from tilewright.support import llvm
from tools import harness
from tools.gen import generate
from tools.harness import Call, machines
from tools.harness.batch import baselines
from tools.spec import specs
from tools.spec.model import Group, Request, Shape, SpecError

HOST = tw.Target.host()


def defined(name):
    return library_for(HOST).constants[name]


def callers(target, **functions):
    """A module of functions that each call an entry point, and return its result as a word.

    Each is given as the entry point and its arguments, of which those that are None become parameters.
    """
    module = Module(target)
    for name, (entry, *fixed) in functions.items():
        form = module.declared(entry)
        passed = [f"%a{at}" if value is None else value for at, value in enumerate(fixed)]
        taken = [
            typed(*pair)
            for *pair, value in zip(form.parameters, passed, fixed, strict=False)
            if value is None
        ]
        body = module.function(f"{module.word} @{name}", taken)
        result = body.call(entry, *passed, *[module.cpu_data()] * (len(form.parameters) - len(passed)))
        widened = result if form.result == module.word else body.value(f"sext i32 {result} to {module.word}")
        body.do(f"ret {module.word} {widened}")
    return str(module)


def calling(target, **functions):
    return Linked(callers(target, **functions), target)


def product_of(flags, m=None):
    return "tw_matmul_quantized", *[None] * 5, m, None, None, None, flags, 0, None, None


def run(linked, calls):
    return unless_unavailable(program_for(linked).run, calls)


class Family(NamedTuple):
    name: str
    target: tw.Target
    product: Product
    tiles: list[Tile]


def families():
    """The tiles of one product and one instruction set, on the least target that has them."""
    for baseline in baselines():
        library = library_for(baseline)
        own = (each for each in formats(library).values() if each.quantize)
        for format, activations in itertools.product(own, ["f32", "s8"]):
            product = format.products[activations]
            for isa, tiles in itertools.groupby(library.tiles_of(product.name), lambda tile: tile.isa):
                tiles = list(tiles)
                # No CPU runs the portable tiles if the baseline has its own.
                target = tw.Target(baseline.arch, abi=baseline.abi, features=tiles[0].features)
                if QuantizedPlanner.of(format, activations, target).kernels[0].tile not in tiles:
                    continue
                name = f"{baseline.library_name}-{isa}-{product.name}"
                yield Family(name, target, product, tiles)


def families_to_run():
    """The sizes reach the same C in each. So an instruction set runs one product, and they take turns.

    The portable tiles are one C too, so they run on this architecture, and on one with words of 32 bits.
    """
    by_set = {}
    for family in families():
        if family.tiles[0].isa != GENERIC or family.target.library_name in (HOST.arch, "arm_32"):
            by_set.setdefault((family.target.library_name, family.tiles[0].isa), []).append(family)
    for turn, choices in enumerate(by_set.values()):
        way = machines.how(choices[0].target)
        is_ours = way == machines.NATIVE and choices[0].tiles[0].features
        # Between them, these two have both kinds of activations and both widths of codes.
        ours = [each for each in choices if each.product.name in ("s8u4f32", "f32u8f32")]
        for family in ours if is_ours else [choices[turn % len(choices)]]:
            yield pytest.param(*family[1:], id=f"{family.name}-{way.replace(' ', '_')}")


def stored(b, bits):
    return np.frombuffer(tw.quantize_rhs(b, bits=bits).tobytes(), np.uint8)


def spaced(matrix, gap):
    """Its rows `gap` apart, with NaN between them and nothing after the last."""
    padded = np.pad(matrix, ((0, 0), (0, gap)), constant_values=np.nan).ravel()
    return padded[: len(padded) - gap].copy()


@pytest.mark.slow
@pytest.mark.parametrize("family", list(families()), ids=lambda family: family.name)
def test_the_entry_point_selects_the_tiles_of_its_target(family):
    source = callers(family.target, f=product_of(family.product.code))
    with llvm.LOCK:
        selected = LinkState(source, family.target).resolve(inline_tiles=False)
    assert set(selected) == {tile.name for tile in family.tiles}


@pytest.mark.slow
@pytest.mark.parametrize(("target", "product", "tiles"), list(families_to_run()))
def test_the_entry_point_takes_any_number_of_rows_and_long_sums(target, product, tiles):
    linked = calling(target, f=product_of(product.code | defined("TW_ACCUMULATE")))
    assert set(linked.tiles) == {tile.name for tile in tiles}
    assert not harness.undefined_symbols(linked.object)
    # A model takes too long over a sum of several segments.
    long = 70 if machines.how(target) == machines.BY_MEANING else 33_000
    calls, checks = [], []
    for m, k in [*((m, 70) for m in range(1, 15)), (1, long), (13, long)]:
        a, b = exact_operands(m, 17, k, product.rhs.bits)
        acc = np.arange(m * 17, dtype=np.float32).reshape(m, 17)
        out, scratch = spaced(acc, 3), np.full(defined("TW_QUANTIZED_LEAST_SCRATCH"), 255, np.uint8)
        weights = stored(b, product.rhs.bits)
        calls.append(Call("f", [spaced(a, 2), k + 2, weights, out, 20, m, 17, k, 32, scratch, scratch.size]))
        checks.append((out, a, b, acc))
    assert not any(run(linked, calls))
    for out, a, b, acc in checks:
        rows = np.append(out, [np.nan] * 3).reshape(len(a), -1)
        assert np.isnan(rows[:, -3:]).all()
        assert_product(rows[:, :-3], a, b, acc)


@pytest.mark.parametrize("m", [1, *(pytest.param(m, marks=pytest.mark.slow) for m in (2, 8, 9, 100))])
def test_c_and_python_choose_the_same_tile(m):
    linked = calling(HOST, f=product_of(defined("TW_S8U4F32"), m))
    planner = QuantizedPlanner.of(formats(library_for(HOST))["TW4"], "s8", HOST)
    assert linked.tiles == (planner.plan(Sizes(m, 64, 64)).choice.kernel.tile.name,)


@pytest.mark.slow
@pytest.mark.parametrize("target", [HOST, tw.Target(cpu=HOST.cpu, portable=True)], ids=["host", "portable"])
def test_imported_weights_from_c(target, capfd):
    (m, n, k), names = (3, 21, 512), ["Q4_K", "Q5_0"]
    flags = {name: defined(f"TW_FORMAT_{name}") for name in names}
    products = {
        name: ("tw_matmul_imported", *product_of(flags[name] | defined("TW_S8"), m)[1:]) for name in names
    }
    linked = calling(
        target, **products, **{name: (f"tw_{name}_rhs", *[None] * 6) for name in ("import", "export")}
    )
    for name in names:
        planner = QuantizedPlanner.of(formats(library_for(HOST))[name], "s8", target)
        assert planner.plan(Sizes(m, n, k)).choice.kernel.tile.name in linked.tiles
        b, a = random_weights(name, k, n), np.random.default_rng(0).standard_normal((m, k), np.float32)
        rows, expected = b.file_rows(), tw.import_rhs(b.file_rows(), name, activations="s8")
        weights, again = np.full(expected.nbytes, 255, np.uint8), np.full_like(rows, 255)
        out, scratch = np.zeros((m, n), np.float32), np.zeros(defined("TW_IMPORTED_LEAST_SCRATCH"), np.uint8)
        assert run(linked, [Call("import", [rows, rows.shape[1], weights, n, k, flags[name]])]) == [0]
        assert weights.tobytes() == expected.tobytes()
        calls = [
            Call("export", [weights, again, rows.shape[1], n, k, flags[name]]),
            Call(name, [a, k, weights, out, n, n, k, 0, scratch, scratch.size]),
            Call(name, [a, k, weights, out.copy(), n, n, k - 16, 0, scratch, scratch.size]),
            Call(name, [a, k, weights, out.copy(), n, n, k, 0, scratch, scratch.size - 1]),
            Call("import", [rows, rows.shape[1], weights, n, k, defined("TW_FORMAT_TW4")]),
        ]
        assert run(linked, calls) == [0, 0, *[defined("TW_REFUSED")] * 3]
        np.testing.assert_array_equal(again, rows)
        np.testing.assert_allclose(out, tw.matmul(a, expected), atol=1e-5 * np.abs(out).max())
    # LLVM warns of a loop whose format did not fold.
    assert capfd.readouterr().err == ""


@pytest.mark.slow
@pytest.mark.parametrize("target", list(baselines()), ids=lambda target: target.library_name)
def test_every_cpu_writes_the_same_bytes(target):
    k, n, block = 70, 19, 64
    b = np.random.default_rng(0).standard_normal((k, n), np.float32)
    expected, flags = tw.quantize_rhs(b, block=block), defined("TW_F32U4F32")
    weights, decoded = np.zeros(expected.nbytes, np.uint8), np.zeros_like(b)
    calls = {
        "quantized_size": [n, k, block],
        "quantize_rhs": [b.T.copy(), 1, k, weights, n, k, block],
        "dequantize_rhs": [np.frombuffer(expected.tobytes(), np.uint8), decoded, n, n, k, block],
    }
    linked = calling(target, **{name: (f"tw_{name}", *[None] * len(calls[name]), flags) for name in calls})
    assert run(linked, [Call(*call) for call in calls.items()]) == [expected.nbytes, 0, 0]
    assert weights.tobytes() == expected.tobytes()
    np.testing.assert_array_equal(decoded, expected.dequantize())


def test_the_entry_points_refuse_what_they_cannot_do():
    types, least = defined("TW_S8U4F32"), defined("TW_QUANTIZED_LEAST_SCRATCH")
    narrow = defined("TW_BF16") << library_for(HOST).output_shift
    flags = {
        "good": types,
        "unknown": defined("TW_F32F32F32"),
        "narrow_sum": types | narrow | defined("TW_ACCUMULATE"),
        "bad_output": types | defined("TW_S16") << library_for(HOST).output_shift,
    }
    products = {name: product_of(value, m=1) for name, value in flags.items()}
    linked = calling(HOST, **products, size=("tw_quantized_size", None, None, None, types))
    a, b = exact_operands(1, 16, 32, 4)
    weights = stored(b, 4)
    out, scratch = np.full(16, np.nan, np.float32), np.zeros(least, np.uint8)

    def product(name, n=16, block=32, size=least):
        return Call(name, [a, 32, weights, out, 16, n, 32, block, scratch, size])

    refused = [product(name) for name in list(flags)[1:]]
    refused += [
        product("good", **change) for change in ({"n": -1}, {"block": 48}, {"block": 0}, {"size": 99})
    ]
    impossible = [Call("size", sizes) for sizes in ([1, 1, 16], [-1, 1, 32], [1 << 40, 1 << 40, 32])]
    results = run(linked, [*refused, *impossible, product("good", n=0)])
    assert results == [defined("TW_REFUSED")] * len(refused) + [-1] * len(impossible) + [0]
    assert np.isnan(out).all()


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        (Shape(1, 8, 4), "multiple of 16"),
        (Shape(1, 16, 1), "use K0 = 4"),
        (Shape(9, 16, 4), "needs 41 registers"),
    ],
)
def test_a_tile_that_misfits_is_explained(shape, message):
    group = next(group for group in specs.tree().project(HOST.arch).groups if group.name == "generic_s8u4f32")
    with pytest.raises(SpecError, match=f"^spec.yaml:4: tiles: {shape}: .*{message}"):
        requests = (Request("quantized", shape, "spec.yaml:4"),)
        list(generate.tile_sources(dataclasses.replace(group, requests=requests)))


def planned(isa, types, shape):
    catalog = specs.Catalog()
    request = Request("quantized", Shape(*shape), "spec.yaml:4")
    group = Group(catalog.instruction_set("x86_64", isa), catalog.every_product[types], (request,))
    return next(generate.tile_sources(group)).tiles[0]


def test_a_tile_takes_a_dense_atom_only_if_that_multiplies_its_operands_as_they_are():
    assert planned("avx", "f32u4f32", (1, 16, 1)).atom.types == ("f32f32f32",)
    assert planned("avxvnni", "s8u8f32", (1, 16, 4)).atom.types == ("u8s8s32",)
    # Its 8-bit atoms widen their operands first.
    with pytest.raises(
        SpecError, match="sse2 has no atom of this K0 for s8u8f32; add one to arch/x86_64/sse2"
    ):
        planned("sse2", "s8u8f32", (1, 16, 4))
