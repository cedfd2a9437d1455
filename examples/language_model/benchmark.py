"""Tokens a second for each kind of weights, beside PyTorch."""

import time
from typing import Any

import numpy as np

from .gguf_file import GgufFile
from .llama import Llama
from .runners import ACTIVATIONS, WEIGHTS, PyTorch, from_gguf, greedy, next_tokens, on_tilewright


def _rates(runner: Llama | PyTorch, prompt: list[int], count: int) -> tuple[float, float]:
    """Tokens a second: for the prompt up to the first new token, and for the `count` after that."""
    start, tokens = time.perf_counter(), greedy(runner, prompt, count + 1)
    next(tokens)
    prompted = time.perf_counter()
    list(tokens)
    return len(prompt) / (prompted - start), count / (time.perf_counter() - prompted)


def _contenders(model: Any, threads: int) -> dict[str, Llama | PyTorch]:
    """The most exact comes first."""
    if isinstance(model, GgufFile):
        return {f"Tilewright {kind}": from_gguf(model, kind, threads) for kind in ACTIVATIONS}
    ours = {f"Tilewright {weights}": on_tilewright(model, weights, threads) for weights in WEIGHTS}
    return {"PyTorch f32": PyTorch(model), **ours}


def benchmark(model: Any, prompt: list[int], count: int, threads: int, turns: int) -> None:
    runners = _contenders(model, threads)
    (most_exact, reference), *_ = runners.items()
    text = [*prompt, *greedy(reference, prompt, count)]
    choices = {name: next_tokens(runner, text) for name, runner in runners.items()}
    for runner in runners.values():
        _rates(runner, prompt, 1)
    best = np.max([[_rates(each, prompt, count) for each in runners.values()] for _ in range(turns)], axis=0)

    print(f"{len(prompt)} tokens of prompt, then {count} new ones, on {threads} thread(s); tokens a second")
    print(f"{'':20} {'prompt':>8} {'generation':>11} {'same next token':>16}")
    for (name, chosen), (prompting, generating) in zip(choices.items(), best, strict=True):
        agreement = np.mean(chosen == choices[most_exact])
        print(f"{name:20} {prompting:8.0f} {generating:11.1f} {agreement:16.0%}")
