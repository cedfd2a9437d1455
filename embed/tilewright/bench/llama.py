"""llama.cpp's own programs, with and without the ggml back end."""

import argparse
import contextlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tilewright.support.errors import InputError
from tilewright.support.report import table

from . import random_llama

_PROMPT, _GENERATED = 512, 64
_POLL_SECONDS = 0.1


class _Finished(NamedTuple):
    out: str
    err: str
    peak_mib: float


def _peak_kib(pid: int) -> int:
    """The rusage of a child would count this process's memory too."""
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1])
    return 0


def _run(program: Path, backend: Path | None, *words: object) -> _Finished:
    variables = {name: value for name, value in os.environ.items() if name != "GGML_BACKEND_PATH"}
    variables |= {"GGML_BACKEND_PATH": str(backend.absolute())} if backend else {}
    command, pipe, peak = [*map(str, (program.absolute(), *words))], subprocess.PIPE, 0
    with subprocess.Popen(
        command,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        text=True,
        errors="replace",
    ) as child:
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                out, err = child.communicate(timeout=_POLL_SECONDS)
                break
            peak = max(peak, _peak_kib(child.pid))
    if child.returncode:
        raise InputError(f"{program} failed: {err.strip().rpartition(chr(10))[2] or child.returncode}")
    return _Finished(out, err, peak / 1024)


def _speeds(folder: Path, backend: Path | None, model: Path, threads: int) -> list[float]:
    """Tokens a second on the prompt and in generation, and the peak of resident memory."""
    sizes = ("-p", _PROMPT, "-n", _GENERATED, "-r", 1, "-t", threads)
    finished = _run(folder / "llama-bench", backend, "-m", model.absolute(), *sizes, "-o", "json")
    prompt, generation = json.loads(finished.out)
    if backend and "Tilewright" not in prompt["backends"]:
        raise InputError(f"{backend}: llama-bench did not load it: {finished.err.partition(chr(10))[0]}")
    return [prompt["avg_ts"], generation["avg_ts"], finished.peak_mib]


def _perplexity(folder: Path, backend: Path | None, model: Path, text: Path, threads: int) -> float:
    words = ("-m", model.absolute(), "-f", text.absolute(), "-t", threads, "-c", _PROMPT)
    # This option, which moves no tensor, makes it read GGML_BACKEND_PATH.
    finished = _run(folder / "llama-perplexity", backend, *words, "-ot", "^$=CPU")
    if backend and "| Tilewright" not in finished.out + finished.err:
        raise InputError(f"{backend}: llama-perplexity did not load it")
    if not (found := re.search(r"Final estimate: PPL = ([\d.]+)", finished.out + finished.err)):
        raise InputError(f"{text}: llama-perplexity gave no figure; it needs {2 * _PROMPT} tokens or more")
    return float(found[1])


def _write_random(folder: Path, path: Path) -> None:
    with tempfile.TemporaryDirectory(prefix=".tilewright-", dir=path.absolute().parent) as name:
        whole, quantized = Path(name, "f16.gguf"), Path(name, "quantized.gguf")
        random_llama.write(whole, random_llama.Shape())
        _run(folder / "llama-quantize", None, whole, quantized, "Q4_K_M")
        quantized.replace(path)


def _rows(arguments: argparse.Namespace, model: Path) -> Iterator[list[object]]:
    folder, backends = arguments.programs, (None, arguments.backend)
    for threads in arguments.threads:
        turns = [[_speeds(folder, each, model, threads) for each in backends] for _ in range(arguments.turns)]
        for place, name in enumerate((f"prompt of {_PROMPT}, tokens/s", "generation, tokens/s", "peak MiB")):
            stock, ours = (max(turn[side][place] for turn in turns) for side in range(2))
            yield [model.name, name, threads, stock, ours, ours / stock if stock else None]
    if arguments.text and model != arguments.random:
        threads = max(arguments.threads)
        stock, ours = (_perplexity(folder, each, model, arguments.text, threads) for each in backends)
        yield [model.name, "perplexity", threads, *(f"{each:.4f}" for each in (stock, ours, ours / stock))]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("programs", type=Path, metavar="BIN", help="the folder that has llama-bench")
    parser.add_argument("backend", type=Path, metavar="LIB", help="from tilewright export --for ggml")
    parser.add_argument("models", type=Path, nargs="*", metavar="MODEL.gguf")
    parser.add_argument(
        "--random",
        type=Path,
        metavar="FILE",
        help="also a Q4_K_M Llama of random weights, 2,048 wide, which is written here unless it exists",
    )
    parser.add_argument("--text", type=Path, metavar="FILE", help="also compare perplexities on this")
    parser.add_argument(
        "--threads", type=positive, nargs="+", default=[1, 2], metavar="N", help="by default 1 2"
    )
    parser.add_argument("--turns", type=positive, default=3, metavar="N", help="runs of each, by default 3")


def run(arguments: argparse.Namespace) -> None:
    folder, random = arguments.programs, arguments.random
    if not (arguments.models or random):
        raise InputError("name a model, or give --random")
    is_new = random and not random.exists()
    needed = [folder / "llama-bench", arguments.backend, *arguments.models]
    needed += [folder / "llama-perplexity", arguments.text] if arguments.text else []
    needed += [folder / "llama-quantize", random.parent] if is_new else []
    if missing := [path for path in needed if not path.exists()]:
        raise InputError(f"{missing[0]}: No such file or directory")
    if is_new:
        _write_random(folder, random)
    rows = [row for model in filter(None, [*arguments.models, random]) for row in _rows(arguments, model)]
    print(f"They took turns, and each figure is the highest of {arguments.turns}.")
    print(table(["model", "measure", "threads", "llama.cpp", "with ours", "ratio"], rows, left=2))
