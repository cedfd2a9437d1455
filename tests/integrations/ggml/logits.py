"""Quantises f16.gguf, and saves its logits before and after the back end is loaded."""

import ctypes
import sys

import llama_cpp
import numpy as np

import tilewright.ggml

backend, mix, adapter = sys.argv[1:]
PROMPT, GENERATED = 40, 8


def logits():
    options = {"n_ctx": 64, "n_threads": 2, "n_threads_batch": 2, "logits_all": True}
    model = llama_cpp.Llama("model.gguf", lora_path=adapter or None, **options)
    tokens = np.random.default_rng(0).integers(model.n_vocab(), size=PROMPT + GENERATED).tolist()
    model.eval(tokens[:PROMPT])
    for token in tokens[PROMPT:]:
        model.eval([token])
    return model.scores[: len(tokens)].copy()


parameters = llama_cpp.llama_model_quantize_default_params()
parameters.ftype, parameters.nthread = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{mix}"), 1
assert llama_cpp.llama_model_quantize(b"f16.gguf", b"model.gguf", ctypes.byref(parameters)) == 0
stock = logits()
for _ in range(2):
    tilewright.ggml.load(backend)
np.save("logits.npy", [stock, logits()])
