"""The conversions of 16-bit floats that stand in where a CPU has no instruction, on every value."""

import ml_dtypes
import numpy as np
import pytest

from availability import skipping_if_unavailable
from tilewright import Target
from tools import harness
from tools.paths import ROOT

SOURCE = """
    #include "convert.h"
    #define EACH(to_t, convert, from_t) \\
      for (int i = 0; i < count; i += 4) TW_STORE(to_t, to + i, convert(TW_LOAD(from_t, 4, from + i)))
    void widen(uint16_t *from, float *to, int count) { EACH(float, TW_HALF_TO_F32, uint16_t); }
    void narrow(float *from, uint16_t *to, int count) { EACH(uint16_t, TW_F32_TO_HALF, float); }"""


@pytest.mark.parametrize(("name", "dtype"), [("F16", np.float16), ("BF16", ml_dtypes.bfloat16)])
@np.errstate(all="ignore")
def test_every_value_and_every_tie(name, dtype):
    halves = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    exact = halves.astype(np.float32)
    ties = exact / 2 + np.roll(exact, 1) / 2
    floats = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), exact * 2])
    widened, narrowed = np.zeros_like(exact), np.zeros(floats.shape, dtype)
    target = Target(Target.host().arch)
    code = harness.compile_c(SOURCE.replace("HALF", name), target, f"-I{ROOT / 'ukernels'}")
    calls = [
        harness.Call("widen", [halves, widened, halves.size]),
        harness.Call("narrow", [floats, narrowed, floats.size]),
    ]
    with skipping_if_unavailable():
        harness.Program(target, code).run(calls)
    for found, expected in [(widened, exact), (narrowed, floats.astype(dtype))]:
        bits = f"u{found.itemsize}"
        assert np.all((found.view(bits) == expected.view(bits)) | (np.isnan(found) & np.isnan(expected)))
