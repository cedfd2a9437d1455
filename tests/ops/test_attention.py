"""`tw.attention`: against its contract in docs/attention.md, and against PyTorch."""

import itertools
import re
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from guarded import guarded, misaligned, random_layout
from interrupts import ctrl_c_soon
from products import pick
from tilewright.cli import main
from tilewright.compiler import jit
from tilewright.library import library_for
from tilewright.ops.attention import native_call
from tilewright.ops.attention.planning import Planner, Sizes
from tools.harness.attention_reference import reference

HOST = tw.Target.host()
TYPES = [np.float32, np.float16, ml_dtypes.bfloat16]
# These take a tile along the rows and one along the depth, on any CPU.
MANY, FEW = 64, 1


def operands(
    queries=MANY,
    keys=70,
    depth=24,
    value_depth=20,
    heads=(4, 4, 4),
    batch=(2,),
    dtype=np.float32,
    random=None,
):
    random = random or np.random.default_rng([queries, keys, depth])
    shapes = zip(heads, (queries, keys, keys), (depth, depth, value_depth), strict=True)
    return [random.standard_normal((*batch, *shape), np.float32).astype(dtype) for shape in shapes]


def check(q, k, v, **options):
    found, wanted = tw.attention(q, k, v, **options), reference(q, k, v, **options)
    assert (found.dtype, found.shape) == (q.dtype, wanted.expected.shape)
    assert wanted.mistake(found) is None
    return found


def random_mask(shape, dtype):
    random = np.random.default_rng(shape)
    seen = random.random(shape) < 0.7
    return seen if dtype is bool else np.where(seen, random.standard_normal(shape), -np.inf).astype(dtype)


def test_the_reference_allows_little():
    q, k, v = operands()
    wanted = reference(q, k, v)
    assert wanted.mistake(wanted.expected.astype(np.float32)) is None
    assert "1 of" in wanted.mistake((wanted.expected + 1e-3 * (q[..., :20] == q.flat[0])).astype(np.float32))


@pytest.mark.parametrize("queries", [MANY, FEW])
def test_the_planned_tile_runs(queries, monkeypatch):
    planner, sources, load = Planner.of(HOST), [], jit.load
    monkeypatch.setattr(jit, "load", lambda source, *rest: sources.append(source) or load(source, *rest))
    tile = planner.plan(Sizes(2, 4, 4, 4, queries, 70, 24, 20)).tile
    assert tile.details["along_depth"] == (queries == FEW)
    assert tile.peak == max(x.peak for x in library_for(HOST).tiles_of(op="attention") if x.runs_on(HOST))
    attend = native_call.builtin(planner)
    for keys in (70, 5, 300):
        given = operands(queries, keys)
        assert reference(*given).mistake(attend(*given, None, None, False, None, None)) is None
    # A new size needs no compile.
    assert [f"@{tile.name}" in source for source in sources] == [True]


@pytest.mark.parametrize(("queries", "causal"), [*itertools.product([MANY, FEW, 192], [False, True])])
def test_sizes_around_the_blocks(queries, causal):
    for keys, depth, value_depth in [(1, 1, 1), (33, 64, 64), (141, 13, 70), (1100, 32, 3)]:
        given = operands(queries, keys, depth, value_depth, batch=())
        check(*(guarded(x, at="end" if causal else "start") for x in given), causal=causal)


@pytest.mark.slow
def test_differential_calls(fuzz):
    """Each kind of mask takes a compile for each tile, so the first seeds have few. The harness tries all."""
    kinds = [(TYPES[0], None), (TYPES[0], bool), (TYPES[1], TYPES[1]), (TYPES[2], np.float32)]
    kinds += [(dtype, mask) for dtype in TYPES for mask in (None, bool, np.float32, dtype)]

    def check_calls(seed):
        random, (dtype, kind) = np.random.default_rng(seed), kinds[seed % len(kinds)]
        for _ in range(60):
            key_heads, group = random.integers(1, 3), random.choice([1, 1, 2, 3, 7])
            queries = random.choice([1, 1, 2, 3, 5, 16, 17, 40, 150, random.integers(1, 200)])
            keys = random.choice([1, 4, 31, 64, 137, 290, random.integers(1, 300)])
            depths = random.choice([1, 3, 8, 13, 32, 64, 80, 130, random.integers(1, 130)], 2)
            heads = key_heads * group, key_heads, key_heads
            given = operands(queries, keys, *depths, heads, dtype=dtype, random=random)
            shape = [extent if random.random() < 0.7 else 1 for extent in (2, heads[0], queries, keys)]
            mask = kind and guarded(random_mask(shape, kind))
            options = {
                "mask": mask,
                "causal": bool(random.integers(2)),
                "scale": pick(random, [None, -0.5, 40]),
            }
            alone = check(*(random_layout(random)(each) for each in given), **options)
            assert tw.attention(*given, **options, threads=5).tobytes() == alone.tobytes()
            yield ["attention"]

    fuzz("Python", check_calls, seeded=4)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "kind"), [*zip(TYPES[1:], [np.float16, np.float32], strict=True)])
def test_16_bits_are_rounded_once(dtype, kind):
    given, mask = operands(dtype=dtype), random_mask((MANY, 70), kind)
    wide = tw.attention(*(x.astype(np.float32) for x in given), mask=mask.astype(np.float32))
    assert tw.attention(*given, mask=mask).tobytes() == wide.astype(dtype).tobytes()


def test_grouped_heads_and_broadcast_batches():
    for heads in [(4, 1, 1), (4, 2, 2), (4, 1, 2), (6, 2, 3)]:
        check(*operands(heads=heads), causal=True)
    q, k, v = operands(batch=(2, 3, 2))
    check(q[:1], k[:, :1], v[0, 0])
    check(q[0, 0, 0], k, v[:, :, :1])


@pytest.mark.parametrize("queries", [MANY, FEW])
def test_masks_broadcast(queries):
    given, whole = operands(queries), (2, 4, queries, 70)
    for kept in itertools.product([False, True], repeat=4):
        check(*given, mask=random_mask(np.where(kept, whole, 1).tolist(), bool), causal=kept[0])
    for mask in [np.True_, random_mask([70], bool), random_mask([70, queries], bool).T[:, ::-1]]:
        check(*given, mask=mask)


@pytest.mark.parametrize("queries", [MANY, FEW])
def test_strides_change_no_bit(queries):
    given = operands(queries)
    expected = tw.attention(*given)

    def in_cache(x):
        cache = np.full((*x.shape[:2], 99, 32), np.nan, x.dtype)
        (view := cache[:, :, : x.shape[2], 1 : x.shape[3] + 1])[...] = x
        return view

    for view in [
        lambda x: x.swapaxes(1, 2).copy().swapaxes(1, 2),
        lambda x: np.flip(np.flip(x, (0, 1, 2)).copy(), (0, 1, 2)),
        lambda x: x.astype(x.dtype.newbyteorder()),
        np.asfortranarray,
        in_cache,
        misaligned,
    ]:
        out = view(np.zeros_like(expected))
        assert tw.attention(*map(view, given), out=out) is out
        assert np.array_equal(out, expected)


def test_out_may_overlap_an_input():
    given = operands(192, 192, 24, 24)
    expected = tw.attention(*given)
    for place in range(3):
        copies = [x.copy() for x in given]
        assert np.array_equal(tw.attention(*copies, out=copies[place][:, ::-1]), expected)


@pytest.mark.parametrize(("queries", "keys", "heads"), [(640, 300, (2, 1, 1)), (FEW, 3000, (4, 4, 4))])
def test_threads_change_no_bit(queries, keys, heads):
    given = operands(queries, keys, heads=heads)
    assert Planner.of(HOST).plan(Sizes(2, *heads, queries, keys, 24, 20), threads=3).threads == 3
    for causal in (False, True):
        assert len({tw.attention(*given, causal=causal, threads=n).tobytes() for n in (1, 2, 3, 8)}) == 1


def test_great_depths_are_taken_in_pieces():
    check(*operands(FEW, 40, 2100, 2100, heads=(1, 1, 1)))
    check(*operands(MANY, 40, 24, 1100, heads=(1, 1, 1)))


def test_a_long_sum_keeps_growing():
    q, k, v = operands(FEW, 1, 8, 8, heads=(1, 1, 1), batch=())
    # One by one, the sums would stop at 2²⁴ times a term.
    k, v = (np.broadcast_to(x, (1, 3 << 23, 8)) for x in (k, np.sign(v)))
    assert np.array_equal(np.round(tw.attention(q, k, v), 5), v[:, :1])


def test_memory_follows_the_tokens():
    given, padding = operands(2048, 2048, 8, 8, heads=(1, 1, 1), batch=()), np.ones((2048, 1), bool)
    tw.attention(*given, mask=padding)
    tracemalloc.start()
    tw.attention(*given, mask=padding)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * given[0].nbytes
    for depth in (1, 1024, 1 << 20):
        sizes = Sizes(9, 64, 1, 1, 1 << 20, 1 << 20, depth, depth)
        planner = Planner.of(HOST, Planner.of(HOST).core.changed({"l2_kib": 1 << 20}))
        assert planner.plan(sizes).scratch < library_for(HOST).constants["TW_MOST_SCRATCH"]


@pytest.mark.parametrize("queries", [MANY, FEW])
def test_ctrl_c_ends_a_call(queries):
    q, k, v = operands(queries, 1)
    check(q, k, v)
    with ctrl_c_soon():
        tw.attention(q, *(np.broadcast_to(x, (2, 4, 1 << 40, x.shape[-1])) for x in (k, v)))


def special_cases(queries):
    q, k, v = operands(queries, 150)
    seen = random_mask([queries, 150], bool)
    # One row sees nothing, and another nothing in its first blocks.
    seen[-1, :140], seen[0] = False, queries == FEW
    yield q, k, v, {"attn_mask": seen}
    yield q, k, v, {"attn_mask": np.zeros(seen.shape, bool)}
    for hidden in (-np.inf, np.finfo(np.float32).min):
        yield q, k, v, {"attn_mask": np.where(seen, 0, hidden).astype(np.float32)}
    # Exact scores near ±1e4, a few apart.
    large_q, large_k = np.round(q), np.round(k)
    large_q[..., 0], large_k[..., 0] = 100 * np.sign(q[..., 0]), 100
    yield large_q, large_k, v, {"scale": 1.0}
    yield np.abs(q), np.full_like(k, -np.inf), v, {}
    for place, value in itertools.product(range(3), (np.nan, np.inf, -np.inf)):
        changed = [q.copy(), k.copy(), v.copy()]
        changed[place][1, 2, -1, 3] = value
        yield *changed, {}
        yield *changed, {"attn_mask": seen}
    yield q, k[:, :, :0], v[:, :, :0], {}
    yield q[..., :0], k[..., :0], v, {}
    yield q, k, v[..., :0], {}
    yield q[:, :, :0], k, v, {}
    yield q[:, :0], k[:, :0], v[:, :0], {}
    yield q[:0], k[:0], v[:0], {}
    yield q, k[:, :2], v[:, :1], {"is_causal": True}
    yield q, k[:1, :, :9], v[0, :, :9], {"is_causal": True}


@pytest.mark.slow
@pytest.mark.parametrize("queries", [MANY, FEW])
def test_special_values_and_empty_sizes_give_what_pytorch_gives(queries):
    torch = pytest.importorskip("torch")
    names = {"attn_mask": "mask", "is_causal": "causal", "scale": "scale"}
    for *given, options in special_cases(queries):
        given = [torch.from_numpy(x.copy()) for x in given]
        options = {name: torch.from_numpy(x) if name == "attn_mask" else x for name, x in options.items()}
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            expected = torch.nn.functional.scaled_dot_product_attention(*given, **options, enable_gqa=True)
        found = tw.attention(*given, **{names[name]: x for name, x in options.items()})
        np.testing.assert_allclose(found, expected.numpy(), atol=1e-5, strict=True)


@pytest.mark.slow
def test_tensors_take_the_native_path():
    torch = pytest.importorskip("torch")
    q, k, v = (torch.from_numpy(x).bfloat16() for x in operands())
    mask, out = torch.from_numpy(random_mask([MANY, 70], bool)), torch.empty_like(q[..., :20])
    assert native_call.builtin()(q, k, v, out, mask, False, None, None) is out
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), mask)
    torch.testing.assert_close(out, expected.bfloat16())
    assert out._version == 1
    with pytest.raises(TypeError, match="q cannot be shared"):
        tw.attention(q.requires_grad_(), k, v)


@pytest.mark.parametrize("queries", [MANY, FEW])
def test_hidden_keys(queries):
    q, k, v = operands(queries, 300)
    assert not tw.attention(q, k, v, mask=np.zeros(300, bool)).any()
    assert not check(q, k[:, :, :0], v[:, :, :0]).any()
    expected = tw.attention(q, k, v, causal=True)
    k[:, :, queries // 2 + 1 :], v[:, :, queries:] = np.nan, np.nan
    found = tw.attention(q, k, v, causal=True)
    assert np.array_equal(found[:, :, : queries // 2 + 1], expected[:, :, : queries // 2 + 1])
    assert np.isnan(found[:, :, queries // 2 + 1 :]).all()


@pytest.mark.parametrize("queries", [MANY, FEW])
def test_no_scale_overflows_where_the_scores_do_not(queries):
    q, k, v = operands(queries)
    check(q * 1e30, k * 1e-36, v, scale=-1e10)
    check(q * 1e20, k * 1e20, v, scale=1e-37)


Q, K, V = operands(3, 5, 4, 6)


@pytest.mark.parametrize(
    ("changed", "error", "cause"),
    [
        ({"q": Q[0, 0]}, ValueError, "q must have the shape"),
        ({"v": None}, ValueError, "v must have the shape"),
        ({"k": K[:, :3]}, ValueError, "q has 4 heads, which is not a multiple of k's 3"),
        ({"v": V[:, :0]}, ValueError, "not a multiple of v's 0"),
        ({"k": K[..., :3]}, ValueError, "q has a depth of 4, and k of 3"),
        ({"v": V[:, :, :4]}, ValueError, "k has 5 tokens, and v has 4"),
        ({"k": K[[0, 0, 0]]}, ValueError, "do not broadcast"),
        ({"mask": np.ones((5, 3), bool)}, ValueError, "does not broadcast to the scores"),
        ({"mask": np.ones((1, 2, 4, 3, 5), bool)}, ValueError, "does not broadcast to the scores"),
        ({"q": Q.astype(float)}, TypeError, "q is float64; convert"),
        ({"k": K.astype(np.float16)}, TypeError, "k is float16 and q is float32"),
        (
            {"mask": np.ones((3, 5), np.uint8)},
            TypeError,
            "mask is uint8; convert it to one of: bool, float32",
        ),
        ({"out": np.zeros((2, 4, 3, 6), np.float16)}, TypeError, "out is float16"),
        ({"out": Q}, ValueError, "out has shape"),
        ({"out": np.broadcast_to(V[:, :, :1], (2, 4, 3, 6))}, ValueError, "read-only"),
        ({"out": []}, TypeError, "out must be an array"),
        ({"causal": "no"}, TypeError, "causal must be True or False"),
        ({"scale": "1"}, TypeError, "scale must be a real number"),
        ({"scale": np.ones(2)}, TypeError, "scale must be a real number"),
        ({"scale": np.array("a")}, TypeError, "scale must be a real number, not str"),
        ({"scale": 1e39}, ValueError, "scale must be finite"),
        ({"scale": np.nan}, ValueError, "scale must be finite"),
        ({"threads": 0}, ValueError, "threads must be 1 or more"),
        ({"threads": 1.5}, TypeError, "integer|whole number"),
    ],
)
def test_bad_arguments(changed, error, cause):
    with pytest.raises(error, match=cause):
        tw.attention(**{"q": Q, "k": K, "v": V} | changed)


def test_options_of_other_types():
    given = operands()
    expected = tw.attention(*given, causal=True, scale=2.0)
    for causal, scale in [(1, 2), (np.True_, np.array(2.0)), (True, ml_dtypes.bfloat16(2))]:
        assert np.array_equal(tw.attention(*given, causal=causal, scale=scale), expected)


def test_explain(capsys):
    haswell = ["--arch", "x86_64", "--cpu", "haswell"]
    assert main(["explain", "attention", "2x12x512x64", "--causal", "--threads", "4", *haswell]) == 0
    printed = capsys.readouterr().out
    assert "tile: tw_attention_tile_f32f32f32_6x16x1_x86_64_avx2" in printed and "threads: 4" in printed
    assert main(["explain", "attention", "32x1x128", "8x4096x128", *haswell]) == 0
    printed = capsys.readouterr().out
    assert "along the depth" in printed and "heads in a group: 4" in printed
    assert main(["explain", "attention", "1x64x64", "--arch", "x86_64", "--portable"]) == 0
    assert re.findall(r"^tile: .*?_([a-z0-9]+)\b", capsys.readouterr().out, re.M) == [
        "avx512",
        "avx2",
        "generic",
    ]
    for shapes, cause in [(["3x1x8", "2x9x8"], "not a multiple"), (["999999999x999999999x99"], "too large")]:
        assert main(["explain", "attention", *shapes]) == 1
        assert cause in capsys.readouterr().err
