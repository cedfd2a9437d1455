"""Float32 activations by 16-bit weights, through each front end."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright as tw
from compiled import Compiled, source
from guarded import guarded
from products import assert_same, operands, plans, reference
from tilewright.aot.interface import Options

HOST = tw.Target.host()
needs_tiles = pytest.mark.skipif(
    HOST.arch == "x86_64" and "avx2" not in HOST.features, reason="this CPU has no tiles for these types"
)


def layer(m, n, k, dtype):
    """Activations with more digits than any 16-bit float has, whose sums are still exact in float32."""
    random = np.random.default_rng([m, n, k])
    x, weights = random.integers(-8191, 8192, (m, k)), random.integers(-3, 4, (k, n))
    return x.astype(np.float32), weights.astype(dtype), (x @ weights).astype(np.float32)


@needs_tiles
@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "f32f16f32"), (bfloat16, "f32bf16f32")])
@pytest.mark.parametrize("rows", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_few_rows_read_the_weights_in_place(rows, dtype, name):
    if "sme" in HOST.features:
        pytest.skip("this CPU widens them for its matrix unit")
    x, weights, expected = layer(rows, 1024, 611, dtype)
    for rhs in (guarded(weights), guarded(weights.T).T, tw.pack_rhs(weights, lhs_dtype=np.float32)):
        with plans() as seen:
            assert_same(tw.matmul(guarded(x), rhs), expected)
        assert [(plan.choice.kernel.tile.types, plan.packs_rhs) for plan in seen] == [(name, False)]


@pytest.mark.parametrize(("rows", "out"), [(1, np.float32), (7, bfloat16)])
def test_a_16_bit_lhs_is_widened_a_block_at_a_time_while_weights_stream(rows, out):
    a, b = operands("bf16bf16f32", rows, 2048, 2101)
    assert_same(tw.matmul(guarded(a), guarded(b), out_dtype=out), reference(a, b).astype(out))


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_many_rows_take_the_float32_tiles(dtype):
    x, weights, expected = layer(300, 300, 301, dtype)
    with plans() as seen:
        assert_same(tw.matmul(x, weights), expected)
    assert [plan.choice.kernel.tile.types for plan in seen] == ["f32f32f32"]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_every_weight_is_widened_exactly(dtype):
    weights = np.arange(1 << 16, dtype=np.uint16).view(dtype)[None]
    for rows in (1, 300):
        for rhs in (weights, tw.pack_rhs(weights, lhs_dtype=np.float32)):
            found = tw.matmul(np.ones((rows, 1), np.float32), rhs)
            assert_same(found[-1:], weights.astype(np.float32))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_linear_layer_of_pytorch(dtype):
    torch = pytest.importorskip("torch")
    x, weights, expected = layer(2, 70, 301, np.float32)
    weight = torch.from_numpy(weights.T.copy()).to(getattr(torch, dtype))
    for rhs in (weight.T, tw.pack_rhs(weight.T, lhs_dtype=np.float32)):
        assert_same(tw.matmul(torch.from_numpy(x), rhs), expected)


@pytest.mark.parametrize(
    ("types", "cpu", "rows", "tile"),
    [
        ("f32 bf16 f32", "neoverse-n1", 2, "f32bf16f32"),
        ("f32 f16 f32", "neoverse-n1", 100, "f32f32f32"),
        # Twice the memory would gain next to nothing.
        pytest.param("f32 bf16 f32", "haswell", 300, "f32bf16f32", marks=pytest.mark.slow),
    ],
)
def test_compiled_weights_are_stored_wider_only_if_that_pays(types, cpu, rows, tile):
    target = tw.Target(cpu=cpu)
    compiled = Compiled(source("matmul", types, M=rows, N=70, K=45), target, Options(prepacked=True))
    assert compiled.source.emitter.baseline.kernel.tile.types == tile
    x, weights, expected = layer(rows, 70, 45, compiled.arrays({})["rhs"].dtype)
    case = {"lhs": x, "rhs": weights, "acc": expected * 0, "result": expected + 1}
    case["packed_rhs"] = np.zeros(compiled.run(("_packed_rhs_size", case))[0], np.uint8)
    compiled.run(("_pack_rhs", case))
    compiled.compute(case)
    assert_same(case["result"], expected)
