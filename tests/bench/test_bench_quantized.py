"""`tilewright bench quantized`."""

import numpy as np
import pytest

from compiled import command
from tilewright.bench import ggml, quantized_ggml
from tilewright.ops.operation import Sizes
from tilewright.ops.quantized.cases import suite

QUICK = "bench", "quantized", "--seconds", "0"


@pytest.fixture
def peer():
    pytest.importorskip(ggml.PACKAGE)


@pytest.mark.slow
def test_each_format_meets_ggml_on_each_shape(peer, capsys):
    names = [suite().formats[0], suite().formats[-1]]
    status, out, _ = command(capsys, *QUICK, "--shape", "1x40x512", "--rows", "1", "33", "--formats", *names)
    *tables, summary = (part.splitlines() for part in out.split("\n\n"))
    assert status == 0 and [lines[-3].split()[0] for lines in tables] == names
    for *_, one_row, many_rows in tables:
        assert one_row.startswith("1x40x512") and one_row.endswith("%")
        assert many_rows.startswith("33x40x512") and many_rows.endswith("-")
    assert ["all", str(2 * len(tables))] in [line.split()[:2] for line in summary]


@pytest.mark.slow
def test_the_faster_of_ggmls_buffers_is_the_peer(peer, capsys, monkeypatch):
    def timed(contenders, **_):
        for call in contenders.values():
            call()
        if "repack" not in contenders:
            pytest.skip("ggml repacks no Q4_0 on this CPU")
        return dict.fromkeys(contenders, 1.0) | {"plain": 4.0, "repack": 3.0, "memory limit 4": 0.5}

    monkeypatch.setattr(quantized_ggml, "take_turns", timed)
    _, out, _ = command(capsys, *QUICK, "--shape", "2x64x64", "--formats", "Q4_0", "--threads", "1")
    assert out.split("\n\n")[0].split()[-3:] == ["repack", "3.00", "50%"]


@pytest.mark.slow
def test_a_wrong_result_is_never_reported(peer, capsys, monkeypatch):
    real = ggml.Layer
    monkeypatch.setattr(ggml, "Layer", lambda stack, rows, *rest: real(stack, np.roll(rows, 1, 0), *rest))
    status, _, err = command(capsys, *QUICK, "--shape", "2x64x64", "--formats", "Q4_0", "--threads", "2")
    assert status == 1 and "ggml (plain) gave a wrong result for 2x64x64 in Q4_0" in err


def test_only_the_memory_limit_excuses_a_low_ratio():
    results = [
        quantized_ggml.Result("A", Sizes(m, 8, 32), ours, 1.0, "plain", share)
        for m, ours, share in ((1, 1.0, 0.9), (4, 2.0, 0.89), (32, 4.0, None))
    ]
    *_, everything, with_room = quantized_ggml.summary(results)
    assert everything[1:] == [3, pytest.approx(2), 1.0, "1x8x32 A"]
    assert with_room[1:] == [2, pytest.approx(8**0.5), 2.0, "4x8x32 A"]


@pytest.mark.slow
@pytest.mark.parametrize("options", ["--bits 4", "--bits 8 --block 64", "--zero-points"])
def test_our_own_formats_and_plain_codes_meet_onnx_runtime(capsys, options):
    pytest.importorskip("onnxruntime")
    status, out, _ = command(capsys, *QUICK, "--shape", "3x24x192", *options.split())
    assert status == 0 and "ONNX Runtime" in out and out.count("3x24x192") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--bits 8 --formats Q4_0", "--formats and --bits are for different peers"),
        ("--peer ggml --zero-points", "--peer ggml and --zero-points are for different peers"),
        ("--formats Q4_K --shape 1x16x288", "K = 288 is no multiple of Q4_K's block, 256"),
        ("--formats TW4", "ggml has no TW4"),
        ("--formats Q9", "Q9"),
        ("--rows 0", "must be 1 or more"),
        ("--bits 4 --shape 1x16x40", "K = 40 is no multiple of the block"),
    ],
)
def test_bad_options(capsys, options, message):
    status, _, error = command(capsys, *QUICK, *options.split())
    assert status == 1 and message in error
