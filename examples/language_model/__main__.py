"""Answers a question with a small language model, or measures it beside PyTorch."""

import argparse
import sys
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path

if __name__ == "__main__" and not all(map(find_spec, ("gguf", "torch", "transformers"))):
    sys.exit('error: this needs gguf, torch and transformers: pip install ".[language-model]"')

import torch
from threadpoolctl import threadpool_limits

from .benchmark import benchmark
from .gguf_file import GgufFile
from .runners import (
    ACTIVATIONS,
    MODEL,
    QUESTION,
    WEIGHTS,
    as_prompt,
    from_gguf,
    greedy,
    load,
    on_tilewright,
    shape_of,
)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.language_model", description=__doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face Hub, a folder or a .gguf")
    parser.add_argument("--weights", choices=WEIGHTS, help="their size, then the activations (default: f32)")
    parser.add_argument("--activations", choices=ACTIVATIONS, help="for a .gguf file (default: s8)")
    parser.add_argument("--tokens", type=_positive, default=48, help="the most new tokens")
    parser.add_argument("--threads", type=_positive, default=1)
    parser.add_argument("--benchmark", action="store_true", help="time each kind of weights, and PyTorch")
    parser.add_argument("--turns", type=_positive, default=3, help="the benchmark reports the best")
    arguments = parser.parse_args()
    is_gguf = arguments.model.lower().endswith(".gguf")
    if arguments.weights if is_gguf else arguments.activations:
        parser.error("--activations is for a .gguf file, and --weights for any other model")
    torch.set_num_threads(arguments.threads)
    try:
        if is_gguf:
            model = GgufFile(Path(arguments.model))
            shape, tokenizer = model.shape, model.tokenizer()
        else:
            model, tokenizer = load(arguments.model)
            shape = shape_of(model.config)
        prompt = as_prompt(tokenizer, arguments.question)
        if len(prompt) + arguments.tokens > (most := shape.most_tokens):
            raise ValueError(f"the question and the answer may have {most} tokens between them")
        # Attention is small, and NumPy's threads would spin beside Tilewright's.
        with threadpool_limits(1, "blas"):
            if arguments.benchmark:
                benchmark(model, prompt, arguments.tokens, arguments.threads, arguments.turns)
            else:
                runner = (
                    from_gguf(model, arguments.activations or "s8", arguments.threads)
                    if is_gguf
                    else on_tilewright(model, arguments.weights or "f32", arguments.threads)
                )
                answer = greedy(runner, prompt, arguments.tokens)
                print(tokenizer.decode(list(takewhile(tokenizer.eos_token_id.__ne__, answer))))
    except (OSError, ValueError) as error:
        parser.exit(1, f"{arguments.model}: {error}\n")


if __name__ == "__main__":
    main()
