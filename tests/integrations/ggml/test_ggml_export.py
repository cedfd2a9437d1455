"""`tilewright export --for ggml`: what it refuses."""

from pathlib import Path

import pytest

from compiled import command
from exported import LIBRARY
from tilewright.integrations.c_library import workshop
from tilewright.ops.quantized.formats import formats

NOT_GGMLS = next(name for name, each in formats(LIBRARY).items() if each.ggml is None)


@pytest.mark.usefixtures("in_scratch_folder")
@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("-o out.so", "needs --ggml-source"),
        ("--ggml-source nowhere -o out.so", "nowhere: it has no include/ggml.h"),
        ("--ggml-source installed -o out.so", "installed: it has no src/ggml-backend-impl.h"),
        ("--ggml-source . -o missing/out.so", "there is no folder missing"),
        ("--ggml-source ggml -o ggml", "ggml: Is a directory"),
        ("--ggml-source ggml --types f32f32f32 -o out.so", "--types is only for c"),
        (f"--ggml-source ggml --formats {NOT_GGMLS} -o out.so", f"ggml has no type {NOT_GGMLS}"),
        ("--ggml-source ggml --arch wasm32 -o out.so", "is for Linux with glibc"),
    ],
)
def test_bad_input_is_refused_before_any_work(capsys, monkeypatch, words, complaint):
    monkeypatch.delattr(workshop.Workshop, "__enter__")
    public = dict.fromkeys(("include/ggml.h", "include/ggml-alloc.h", "include/ggml-backend.h"), "")
    workshop.write_files(Path("installed"), public)
    workshop.write_files(Path("ggml"), public | {"src/ggml-backend-impl.h": ""})
    status, _, err = command(capsys, "export", "--for", "ggml", *words.split())
    assert status == 1 and complaint in err and err.count("\n") == 1
    assert sorted(map(str, Path().iterdir())) == ["ggml", "installed"]
