"""`tilewright bench llama`, around a stand-in for llama.cpp's programs, which take minutes to build."""

import sys
from pathlib import Path

import pytest

from compiled import command

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
# With a back end, it is twice as fast and holds 64 MiB more.
PROGRAM = """
import json, os, sys, time
loaded = os.path.getsize(os.environ.get("GGML_BACKEND_PATH", os.devnull)) > 0
loaded &= "bench" in sys.argv[0] or "-ot" in sys.argv
print(int(loaded), end="", file=open("turns", "a"))
held = b"x" * (loaded << 26)
time.sleep(0.3)
speed = int(sys.argv[sys.argv.index("-t") + 1]) * (1 + loaded)
names = "Tilewright" if loaded else "CPU"
print(json.dumps([{"avg_ts": each * speed, "backends": names} for each in (100.0, 10.0)]))
print(f"system_info: | {names} | Final estimate: PPL = {20 + loaded / 10} +/- 1", file=sys.stderr)
"""


def write_files():
    for name in ("llama-bench", "llama-perplexity"):
        Path(name).write_text(f"#!{sys.executable}{PROGRAM}")
        Path(name).chmod(0o755)
    for name in ("lib.so", "model.gguf", "text"):
        Path(name).write_text("some")


@pytest.mark.slow
def test_it_takes_turns_and_compares(capsys, monkeypatch):
    write_files()
    monkeypatch.setenv("GGML_BACKEND_PATH", "lib.so")
    words = ["bench", "llama", ".", "lib.so", "model.gguf", "--threads", 3, "--turns", 2, "--text", "text"]
    status, out, _ = command(capsys, *words)
    prompt, generation, memory, perplexity = (line.split()[-3:] for line in out.splitlines()[2:])
    assert status == 0 and Path("turns").read_text() == "010101"
    assert (prompt, generation) == (["300.0", "600.0", "2.00"], ["30.0", "60.0", "2.00"])
    assert 60 < float(memory[1]) - float(memory[0]) < 68 and perplexity[2] == "1.0050"

    Path("lib.so").write_text("")
    status, _, err = command(capsys, *words)
    assert status == 1 and "lib.so: llama-bench did not load it" in err


@pytest.mark.parametrize(
    ("words", "complaint"),
    [(". lib.so", "name a model"), ("bin lib.so model.gguf", "bin/llama-bench: No such file")],
)
def test_what_is_missing_is_named(capsys, words, complaint):
    write_files()
    status, _, err = command(capsys, "bench", "llama", *words.split())
    assert status == 1 and complaint in err and not Path("turns").exists()
