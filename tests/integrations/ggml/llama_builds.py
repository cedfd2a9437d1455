"""llama.cpp as `.ci/llama-cpp` builds it, and back ends for it, each exported once in a run."""

import os
from pathlib import Path

import pytest

import exported


def built(part):
    if not (folder := os.environ.get("TILEWRIGHT_LLAMA_CPP")):
        pytest.skip("TILEWRIGHT_LLAMA_CPP does not name a folder that .ci/llama-cpp has filled")
    return Path(folder, part).absolute()


def ggml_source():
    return built("package/vendor/llama.cpp/ggml")


def backend():
    return exported.once("libggml-tilewright.so", "--for", "ggml", "--ggml-source", ggml_source())
