"""`tw_attention`, called from C through tilewright.h."""

import numpy as np
import pytest

import tilewright as tw
from entry_points import Caller
from tilewright.compiler.linker import Linked
from tilewright.ops.attention.planning import Planner, Sizes
from tools.harness import Call
from tools.harness.attention_reference import reference

pytestmark = pytest.mark.slow

REFUSED = 1
SOURCE = """
    word scratch_size(const tw_attention_sizes *sizes) {
      return tw_attention_scratch_size(sizes, tw_cpu_data);
    }
    word attend(const void *q, const void *k, const void *v, const void *mask, void *out, const word *strides,
                const tw_attention_sizes *sizes, const float *scale, word flags, void *scratch, word size,
                word id, word count) {
      return tw_attention(q, strides, k, strides + 4, v, strides + 8, mask, strides + 12, out, strides + 16,
                          SIZES, scale, FLAGS, scratch, size, id, count, tw_cpu_data);
    }"""


def source(flags, sizes="sizes"):
    return f"#define FLAGS ({flags})\n#define SIZES {sizes}\n{SOURCE}"


class Problem:
    def __init__(self, target, sizes):
        random, (batch, heads, key_heads, value_heads, queries, keys, depth, value_depth) = (
            np.random.default_rng(0),
            sizes,
        )
        shapes = [(heads, queries, depth), (key_heads, keys, depth), (value_heads, keys, value_depth)]
        self.inputs = [random.standard_normal((batch, *shape), np.float32) for shape in shapes]
        self.mask = random.random((batch, heads, queries, keys)) < 0.8
        self.shape, self.word = (batch, heads, queries, value_depth), f"i{target.pointer_bits // 8}"
        self.sizes = np.array(sizes, self.word)

    def call(self, scratch, part=(0, 1), flags=0, sizes=None, has_scale=True):
        """With the result that it writes to."""
        out = np.full(self.shape, np.nan, np.float32)
        arrays = [*self.inputs, self.mask, out]
        strides = np.array([np.array(x.strides) // x.itemsize for x in arrays], self.word)
        sizes = self.sizes if sizes is None else np.array(sizes, self.word)
        room, scale = np.full(scratch, 0xFF, np.uint8), np.float32([0.25]) if has_scale else 0
        return Call("attend", [*arrays, strides, sizes, scale, flags, room, scratch, *part]), out


@pytest.mark.parametrize("arch", [None, "riscv_32"])
def test_the_parts_of_any_count_make_one_result(arch):
    caller = Caller(target := tw.Target(arch))
    program = caller.program(source("TW_F32 | TW_CAUSAL | TW_MASK(TW_U8)"))
    # Short work is not shared, and a fast core needs more of it.
    for sizes in [Sizes(2 if arch else 16, 4, 2, 2, 70, 90, 20, 12), Sizes(3, 2, 2, 1, 1, 9, 20, 12)]:
        problem = Problem(target, sizes)
        (scratch,) = program.run([Call("scratch_size", [problem.sizes])])
        calls, outs = zip(
            *(problem.call(scratch, part) for part in [(0, 1), (0, 3), (1, 3), (2, 3)]), strict=True
        )
        assert program.run(calls) == [0] * 4
        whole, *parts = outs
        assert reference(*problem.inputs, problem.mask, True, 0.25).mistake(whole) is None
        assert (np.isfinite(parts).sum(axis=0) == 1).all()
        assert np.array_equal(np.nansum(parts, axis=0), whole)
        assert sizes.queries == 1 or all(np.isfinite(each).any() for each in parts)
        if arch is None:
            assert np.array_equal(
                tw.attention(*problem.inputs, mask=problem.mask, causal=True, scale=0.25), whole
            )


def test_refusals_write_nothing():
    caller, sizes = Caller(target := tw.Target.host()), Sizes(1, 4, 2, 2, 1, 9, 8, 8)
    program, problem, codes = (
        caller.program(source("flags")),
        Problem(target, sizes),
        caller.library.constants,
    )
    f32, shift = codes["TW_F32"], codes["TW_MASK_SHIFT"]
    bad_sizes = [sizes._replace(keys=-1), sizes._replace(key_heads=3), sizes._replace(value_heads=0)]
    scratch, *others = program.run(
        [Call("scratch_size", [np.array(x, problem.word)]) for x in [sizes, *bad_sizes]]
    )
    assert max(others) < 0 < scratch
    bad_flags = [0, codes["TW_F64"], f32 | codes["TW_ACCUMULATE"], f32 | codes["TW_F16"] << shift]
    calls, outs = zip(
        problem.call(scratch - 1, flags=f32),
        problem.call(scratch, flags=f32, has_scale=False),
        *(problem.call(scratch, part, f32) for part in [(1, 1), (-1, 1), (0, 0)]),
        *(problem.call(scratch, flags=flags) for flags in bad_flags),
        *(problem.call(scratch, flags=f32, sizes=each) for each in bad_sizes),
        problem.call(0, flags=f32, sizes=sizes._replace(queries=0)),
        problem.call(scratch, flags=f32),
        strict=True,
    )
    assert program.run(calls) == [REFUSED] * (len(calls) - 2) + [0, 0]
    assert np.isnan(outs[:-1]).all()
    assert reference(*problem.inputs, scale=0.25).mistake(outs[-1]) is None


def test_constant_sizes_leave_one_tile():
    caller, sizes = Caller(target := tw.Target.host()), Sizes(1, 8, 2, 2, 1, 100, 64, 64)
    text = source("TW_F32", f"&(tw_attention_sizes){{{', '.join(map(str, sizes))}}}")
    linked = Linked(caller.compiled(text, "-emit-llvm"), target, quick=True)
    assert linked.tiles == (Planner.of(target).plan(sizes).tile.name,)
