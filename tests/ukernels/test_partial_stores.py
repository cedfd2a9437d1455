"""TW_STORE_FIRST writes its lanes and no others, also where LLVM folds a narrowing into the store."""

import itertools

import numpy as np

import tilewright as tw
from checkouts import ROOT
from entry_points import Caller
from tilewright.compiler.linker import Linked
from tools.harness import Call, Program

BITS = [(16, 8), (32, 8), (32, 16), (64, 32)]
FUNCTION = """
    word {name}(const int{wide}_t *from, int{narrow}_t *to, word count) {{
      TW_STORE_FIRST(int{narrow}_t, to, TW_CAST(int{narrow}_t, TW_LOAD(int{wide}_t, {lanes}, from)), {count});
      return 0;
    }}"""


def test_narrowed_lanes_with_constant_and_unknown_counts():
    source, calls = '#include "vector.h"\n', []
    for (wide, narrow), lanes, count in itertools.product(BITS, (4, 8, 16), (0, 1, 2, 3)):
        values = np.random.default_rng(lanes).integers(1, 100, lanes).astype(f"i{wide // 8}")
        for written in (count, "count"):
            name = f"store{len(calls)}"
            source += FUNCTION.format(name=name, wide=wide, narrow=narrow, lanes=lanes, count=written)
            calls.append(Call(name, [values, np.full(2 * lanes, -1, f"i{narrow // 8}"), count]))
    target = tw.Target.host()
    bitcode = Caller(target).compiled(source, "-emit-llvm", f"-I{ROOT / 'ukernels'}")
    Program(target, Linked(bitcode, target).object).run(calls)
    for values, found, count in (call.arguments for call in calls):
        assert found.tolist() == [*values[:count], *[-1] * (len(found) - count)]
