"""tw.import_rhs, and tw.matmul on every format."""

import contextlib
import pickle
import re
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from checkouts import ROOT
from guarded import guarded, random_layout
from products import assert_same, pick, plans, random_sizes
from quantized_reference import (
    exact_operands,
    format_entries,
    gguf_formats,
    product_bound,
    quantized_kinds,
    random_product,
    random_weights,
)
from step_lists import RandomList, assert_applied
from tilewright.cli import main
from tilewright.library import library_for
from tilewright.ops.quantized import codec
from tilewright.ops.quantized.formats import formats

slow = pytest.mark.slow
FORMATS = format_entries()
IN_GGUF = gguf_formats()


def each(names, quick=()):
    return pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in quick else slow) for n in names])


def imported(b, **options):
    if b.format.block:
        return tw.import_rhs(b.file_rows(), b.format.name, **options)
    reals = {"scales": b.parts["scale"], "zero_points": b.parts.get("zero_point")}
    return tw.import_rhs(b.parts["code"], b.format.name, **reals, block=b.block, **options)


def assert_same_bits(actual, expected):
    """But for the payloads of NaNs."""
    np.testing.assert_array_equal(*(np.where(np.isnan(x), np.nan, x).view("u4") for x in (actual, expected)))


@each(IN_GGUF, quick=["Q4_K", "Q5_0"])
def test_any_bytes_decode_as_the_gguf_package_has_them(name):
    gguf = pytest.importorskip("gguf")
    kind = gguf.GGMLQuantizationType(FORMATS[name]["ggml"])
    block, size = gguf.GGML_QUANT_SIZES[kind]
    data = np.random.default_rng(0).integers(0, 256, (64, 2048 // block * size), np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.quants.dequantize(data, kind).T
    weights = tw.import_rhs(guarded(data), kind)
    assert (weights.format, weights.shape, weights.block) == (kind.name, (2048, 64), block)
    assert_same_bits(weights.dequantize(), expected)
    assert weights.nbytes <= 1.04 * data.nbytes


@each(FORMATS)
def test_a_format_decodes_to_its_meaning(name):
    b = random_weights(name, 768, 21, block=96)
    with mock.patch.object(codec, "_STRIP", 1):
        assert_same_bits(imported(b).dequantize(), b.matrix)


@each(FORMATS, quick=["Q4_K"])
@pytest.mark.parametrize(
    ("activations", "m"), [("s8", 1), *(pytest.param(*x, marks=slow) for x in [("s8", 29), ("f32", 29)])]
)
def test_products_keep_their_bound(name, activations, m):
    b, random = random_weights(name, 768, 50), np.random.default_rng(0)
    weights, normal = imported(b, activations=activations), random.standard_normal((m, 768), np.float32)
    span = b.format.block if "subscale" in b.parts else b.format.group
    # Outliers; sizes that differ widely from span to span; sums over codes that overflow.
    for a in (
        normal**3,
        normal * np.logspace(-15, 15, 768, dtype="f4"),
        normal * (2e35 / np.abs(b.matrix).max()),
    ):
        with plans() as seen:
            errors = np.abs(tw.matmul(a, weights) - a.astype(np.float64) @ b.matrix)
        assert np.all(errors <= product_bound(a, b.matrix, activations, span, b.sizes))
        tile = seen[0].choice.kernel.tile
        assert (
            name in tile.formats and tile.types.startswith(activations) and (tile.shape[0] == 1) == (m == 1)
        )


@slow
def test_differential_formats(fuzz):
    def check(seed):
        random = np.random.default_rng(seed)
        format = pick(random, formats(library_for(tw.Target.host())).values())
        activations, listed = pick(random, ["s8", "f32"]), RandomList(random) if seed % 3 == 1 else None
        for _ in range(4):
            (m, n, k), batch = random_sizes(random, 1, 1 << 24), pick(random, [(), (), (2,)])
            a, b, sums, error = random_product(format.name, random, m, n, k, batch)
            weights = imported(b, activations=activations)
            if format.quantize and random.integers(2):
                b = random_layout(random)(exact_operands(m, n, k, format.bits, seed)[1])
                weights = tw.quantize_rhs(b, bits=format.bits, activations=activations)
                sums, error = a.astype(np.float64) @ b, (k + 4) * 2.0**-24 * (abs(a) @ abs(b))
            steps, threads = listed.steps(sums) if listed else [], pick(random, [1, 2, 3])
            found = tw.matmul(random_layout(random)(a), weights, epilogue=steps, threads=threads)
            assert_applied(found, sums, steps, error)
            yield quantized_kinds(format.name, steps=steps)

    fuzz("Python", check, seeded=2)


@slow
@pytest.mark.parametrize("name", IN_GGUF)
def test_rounded_activations_lose_no_more_than_ggmls(name):
    pytest.importorskip("llama_cpp")
    from tilewright.bench import ggml

    random, kind = np.random.default_rng(0), FORMATS[name]["ggml"]
    rows, a = ggml.quantize(random.standard_normal((256, 1024)), kind), random.standard_t(4, (29, 1024))
    a, weights = a.astype(np.float32), tw.import_rhs(rows, name, activations="s8")
    exact = a.astype(np.float64) @ weights.dequantize()
    with contextlib.ExitStack() as stack, ggml.Layer(stack, rows, kind, 1024, 1).products(a) as products:
        for product in products.values():
            product.run()
            # Both take the same steps, so chance alone may put either ahead.
            assert np.linalg.norm(tw.matmul(a, weights) - exact) <= 1.002 * np.linalg.norm(
                product.result() - exact
            )


@slow
@pytest.mark.parametrize(("m", "n", "k"), [(1, 40, 40_960), (13, 17, 40_960), (400, 300, 2304), (3, 5, 0)])
def test_long_sums_threads_and_the_epilogue(m, n, k):
    b, random = random_weights("Q4_K", k, n), np.random.default_rng(0)
    a, bias = random.standard_normal((m, k), np.float32), random.standard_normal(n, np.float32)
    weights = imported(b, activations="s8")
    plain = tw.matmul(a, weights, threads=1)
    assert np.all(np.abs(plain - a.astype("f8") @ b.matrix) <= product_bound(a, b.matrix, "s8", 256, b.sizes))
    assert_same(tw.matmul(np.asfortranarray(a), weights, bias=bias, threads=3), plain + bias)


def test_any_view_of_the_bytes_and_any_letter_case():
    rows = random_weights("Q5_0", 64, 19).file_rows()
    expected = tw.import_rhs(rows, "Q5_0").tobytes()
    for view in (np.asfortranarray(rows), rows[::-1].copy()[::-1], guarded(rows, at="start")):
        assert tw.import_rhs(view, " q5_0").tobytes() == expected
    assert tw.import_rhs(rows[:0], "Q5_0").shape == (64, 0)


def test_imported_weights_pickle():
    b = random_weights("Q4_K", 256, 19)
    copy = pickle.loads(pickle.dumps(imported(b, activations="s8")))
    assert repr(copy) == "<quantized rhs 256x19: format='Q4_K', block=256, activations='s8'>"
    assert_same(copy.dequantize(), b.matrix)


@pytest.mark.parametrize(
    ("bits", "block", "scale_type", "zero_bits", "chosen"),
    [
        (4, 128, np.float16, 4, "U4_F16"),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (4, 32, np.float16, 0, "U4_F16"),
                (4, 32, ml_dtypes.bfloat16, 0, "TW4"),
                (4, 32, np.float32, 4, "U4_F32"),
                (4, 16, np.float16, 4, "U4_F16_16"),
                (4, 16, np.float32, 0, "U4_F32_16"),
                (4, 64, np.float32, 32, "U4_ANY"),
                (8, 32, np.float16, 0, "U8_F32"),
                (8, 16, np.float32, 32, "U8_ANY"),
            ]
        ),
    ],
)
def test_plain_codes_take_the_smallest_format_that_rounds_nothing(bits, block, scale_type, zero_bits, chosen):
    random, (k, n) = np.random.default_rng(0), (1024, 48)
    codes, scales = (
        random.integers(0, 1 << bits, (k, n)),
        random.standard_normal((k // block, n)).astype(scale_type),
    )
    given = {
        0: None,
        4: random.integers(0, 16, scales.shape),
        32: random.uniform(0, 15, scales.shape).astype("f4"),
    }
    zeros = np.broadcast_to(np.float32(given[zero_bits] if zero_bits else 1 << bits - 1), scales.shape)
    weights = tw.import_rhs(codes, f"u{bits}", scales=scales, zero_points=given[zero_bits])
    assert (weights.format, weights.block) == (chosen, block)
    expected = (codes.astype("f4") - zeros.repeat(block, 0)) * scales.astype("f4").repeat(block, 0)
    assert_same_bits(weights.dequantize(), expected)
    assert weights.nbytes <= 1.15 * (codes.size * bits / 8 + scales.nbytes + scales.size * zero_bits / 8)


@slow
def test_plain_codes_mean_what_matmulnbits_means():
    pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
    from tilewright.bench.peers import onnx_runtime_call

    random, (m, n, k, block) = np.random.default_rng(0), (3, 20, 100, 32)
    packed, zeros = random.integers(0, 256, (n, 4, 16), np.uint8), random.integers(0, 256, (n, 2), np.uint8)
    scales, a, out = (
        random.standard_normal((n, 4), "f4"),
        random.standard_normal((m, k), "f4"),
        np.zeros((m, n), "f4"),
    )
    constants, options = (
        {"b": packed, "scales": scales, "zeros": zeros},
        {"K": k, "N": n, "bits": 4, "block_size": block},
    )
    onnx_runtime_call("MatMulNBits", {"a": a}, constants, out, 1, domain="com.microsoft", **options)()

    def unpacked(pairs):
        return np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(n, -1).T

    weights = tw.import_rhs(unpacked(packed)[:k], "u4", scales=scales.T, zero_points=unpacked(zeros))
    np.testing.assert_allclose(tw.matmul(a, weights), out, atol=1e-3)


@pytest.mark.parametrize(("k", "rows", "block"), [(100, 4, 32), (4096, 32, 128), (70, 1, 96), (288, 3, 96)])
def test_the_block_follows_from_the_scales(k, rows, block):
    codes, scales = np.zeros((k, 2), np.uint8), np.full((rows, 2), 1 + 2.0**-10)
    # Blocks of 128 would have three rows of scales too.
    assert tw.import_rhs(codes, "u4", scales=scales, **{"block": 96} if k == 288 else {}).block == block


CODES, BYTES, ONES = np.zeros((96, 2), np.uint8), np.zeros((2, 18), np.uint8), np.ones((3, 2))


@pytest.mark.parametrize(
    ("data", "format", "options", "error", "message"),
    [
        (BYTES, "Q4_2", {}, ValueError, "unknown format 'Q4_2'"),
        (BYTES, 2, {}, TypeError, "format must be a name"),
        (BYTES, "Q4_K", {}, ValueError, "a multiple of 144 bytes"),
        (BYTES[0], "Q4_0", {}, ValueError, "N rows"),
        (BYTES.astype("f4"), "Q4_0", {}, TypeError, "as uint8"),
        (BYTES, "Q4_0", {"scales": ONES}, ValueError, "its own blocks and scales"),
        (BYTES, "Q4_0", {"activations": "f16"}, ValueError, "activations must be 'f32' or 's8'"),
        (CODES, "u4", {}, ValueError, "need scales="),
        (CODES + 16, "u4", {"scales": ONES}, ValueError, r"data\[0, 0\] is 16; codes are from 0 to 15"),
        (CODES - np.int16(1), "u8", {"scales": ONES}, ValueError, r"data\[0, 0\] is -1"),
        (CODES / 2, "u4", {"scales": ONES}, TypeError, "codes are integers"),
        (CODES, "u4", {"scales": ONES.T}, ValueError, r"must be \[blocks, 2\]"),
        (
            CODES,
            "u4",
            {"scales": ONES / 10},
            ValueError,
            r"scales\[0, 0\] is 0.1, which is no finite float32",
        ),
        (CODES, "u4", {"scales": ONES, "zero_points": np.nan}, ValueError, "zero_points is nan"),
        (CODES, "u4", {"scales": ONES, "zero_points": ONES[0]}, ValueError, "zero_points has shape"),
        (CODES, "u4", {"scales": ONES[:2]}, ValueError, "could be blocks of 48 or 64; pass block="),
        (CODES, "u4", {"scales": np.ones((12, 2))}, ValueError, "no usual blocks"),
        (CODES, "u4", {"scales": ONES, "block": 64}, ValueError, "has 2 blocks of 64"),
        (CODES, "u4", {"scales": ONES, "block": 40}, ValueError, "multiple of 16"),
        (CODES, "U4_F16", {"scales": ONES * 2**20}, ValueError, "cannot hold these scales"),
    ],
)
def test_bad_arguments(data, format, options, error, message):
    with pytest.raises(error, match=message):
        tw.import_rhs(data, format, **options)


def test_explain_takes_a_format(capsys):
    with plans() as seen:
        tw.matmul(np.ones((1, 256), np.float32), imported(random_weights("Q4_K", 256, 64), activations="s8"))
    assert not main(["explain", "1x64x256", "--types", "S8:q4_k"])
    assert f"tile: {seen[0].choice.kernel.tile.name}" in capsys.readouterr().out
    assert main(["explain", "1x64x100", "--types", "s8:Q4_K"]) and "256" in capsys.readouterr().err


@slow
@pytest.mark.parametrize("m", [1, 40])
def test_padding_reaches_no_result(m):
    weights = tw.import_rhs(np.ones((5, 2), "u1"), "u4", scales=np.full((1, 2), 2.0**126), zero_points=0)
    assert_same(tw.matmul(np.full((m, 5), 2.0**-100, "f4"), weights), np.full((m, 2), 5 * 2.0**26, "f4"))


def test_no_template_or_code_names_a_format():
    """Text for people may give one as an example."""
    code = [*ROOT.glob("tools/**/*.py"), *ROOT.glob("templates/**/*.j2"), *ROOT.glob("ukernels/**/*.[ch]")]
    code += (path for suffix in ("py", "c", "h") for path in (ROOT / "embed").rglob(f"*.{suffix}"))
    named = re.compile(
        rf"""["'](?:{"|".join(FORMATS)})["']|format_(?:{"|".join(FORMATS)})\b""", re.IGNORECASE
    )
    assert len(code) > 200
    assert [path.name for path in code if "data" not in path.parts and named.search(path.read_text())] == []
