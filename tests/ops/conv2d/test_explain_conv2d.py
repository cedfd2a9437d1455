"""`tilewright explain conv2d`, and through it the planner's rules."""

import pytest

from compiled import command


def explained(capsys, words):
    status, out, errors = command(capsys, "explain", "conv2d", *words.split(), "--cpu", "znver3")
    assert (status, errors) == (0, "")
    return dict(line.split(": ", 1) for line in out.splitlines())


def test_a_packed_layer_needs_no_scratch_memory(capsys):
    lines = explained(capsys, "1x56x56x64 3x3x64x128 --stride 2 --padding 1 --packed --threads 4")
    assert lines["result"] == "1x28x28x128" and "f32f32f32_6x16x1_x86_64_avx2" in lines["tile"]
    assert lines["input"].startswith("read in place")
    assert (lines["threads"], lines["scratch"]) == ("4", "0 bytes a thread")


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("1x56x56x64 3x3x64x64 --layout nchw", "its channels are not contiguous"),
        ("1x56x56x64 3x3x64x64 --types f16f16f16", "the tile reads a wider type"),
        ("1x56x56x64 3x3x4x64 --groups 16", "a tap has few channels"),
        ("1x7x7x64 7x7x64x64 --padding 3", "most pixels are near an edge"),
    ],
)
def test_it_says_why_the_input_is_copied(capsys, words, reason):
    assert reason in explained(capsys, words)["input"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("1x8x8 3x3x4x4", "is not like 1x56x56x64"),
        ("1x8x8x4 3x3x5x4", "4 channels last"),
        ("1x8x8x4 3x3x4x4 --stride 0", "stride must be from 1"),
        ("1x8x8x4 3x3x4x4 --types f32", "unknown types"),
        ("1x8x8x4 3x3x4x4 --padding-value 3", "cannot be padded with 3"),
        ("1x8x8x4 3x3x4x4 --types u8s8s32 --padding-value -3", "cannot be padded with -3"),
        ("1x99999x99999x4 3x3x4x4 --arch arm_32", "32-bit pointers"),
    ],
)
def test_bad_arguments(capsys, words, complaint):
    status, out, errors = command(capsys, "explain", "conv2d", *words.split())
    assert status and not out and complaint in errors
