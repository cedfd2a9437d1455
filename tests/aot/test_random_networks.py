"""Random functions of several operations against NumPy.

With TILEWRIGHT_FUZZ_MINUTES=30, it goes on with further seeds for that long.
"""

import itertools
import os
import time
from unittest import mock

import numpy as np
import pytest

from guarded import guarded
from random_networks import RandomNetwork
from tilewright import Target
from tilewright.aot import execute, mlir
from tilewright.aot.graph.primitives import numpy_type


# Small stages are shared among the threads too.
@mock.patch.object(execute, "_TURNS_WORTH_SHARING", 0)
def check(seed):
    network, end = RandomNetwork(seed), ("start", "end")[seed % 2]
    program = execute.Program(mlir.parse(network.text)[0], Target.host())
    inputs = [guarded(each.values.astype(numpy_type(each.element)), at=end) for each in network.arguments]
    results = program(inputs)
    for found, expected in zip(
        results if isinstance(results, tuple) else [results], network.results, strict=True
    ):
        wanted = expected.values.astype(found.dtype)
        np.testing.assert_array_equal(found, wanted, f"seed {seed}:\n{network.text}", strict=True)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 1)) for seed in range(8)]
)
def test_a_few_seeds(seed):
    check(seed)


@pytest.mark.slow
def test_differential_on_further_seeds():
    end = time.monotonic() + 60 * float(os.environ.get("TILEWRIGHT_FUZZ_MINUTES", 0))
    for seed in itertools.count(100):
        check(seed)
        if time.monotonic() > end:
            break
