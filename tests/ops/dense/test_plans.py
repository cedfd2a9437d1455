"""The planner's choices on four named CPUs, against the table in plans.txt.

After a change that is meant to alter them, run this file as a script, and read the table's diff.
"""

from pathlib import Path

import pytest

import tilewright as tw
from tilewright.library import library_for
from tilewright.machine import architectures
from tilewright.ops import native_matmul
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.operation import Layout, Sizes
from tilewright.support.report import table

TABLE = Path(__file__).with_name("plans.txt")
CPUS = {"znver3": "x86_64", "cascadelake": "x86_64", "sapphirerapids": "x86_64", "neoverse-n1": "arm_64"}
LAYOUTS = {"N": Layout.ROWS, "T": Layout.COLUMNS, "S": Layout.STRIDED, "P": Layout.PANELS}

# By types, the layouts of lhs and rhs, and threads: MxNxK or MxNxKxB.
SHAPES = {
    ("f32f32f32", "NN", 1): """
        1x1x1 4x4x4 8x8x8 8x8x8x10000 8x16x12 13x17x19 16x16x16 32x32x32 48x48x48 64x64x64 100x100x100
        128x128x128 256x256x256 512x512x512 1024x1024x1024 4096x4096x4096 1x256x256 1x768x768 1x4096x4096
        1x49152x576 2x4096x4096 4x1024x1024 5x16384x8192 8x768x768 16x768x768 32x4096x4096 64x768x768
        128x768x768 128x1536x384 128x384x1536 512x3072x768 3136x64x576 12544x64x147 49x2048x512 4096x4096x16
        1x1x1000000 300000x1x3 4096x1x4096 1000x3x1000 1000x8x1000 128x128x64x12""",
    ("f32f32f32", "NT", 1): "8x8x8 1x4096x4096 4x768x768 64x768x768 128x768x768 1024x1024x1024",
    ("f32f32f32", "TN", 1): "8x8x8 100x100x100 4x2048x2048 768x768x128 1024x1024x1024",
    ("f32f32f32", "TT", 1): "32x32x32 512x512x512",
    ("f32f32f32", "SS", 1): "32x32x32 512x512x512",
    ("f32f32f32", "NP", 1): """
        1x768x768 1x4096x4096 3x1000x1000 8x4096x4096 12x768x768 128x768x768 1024x1024x1024""",
    ("f32f32f32", "NN", 4): "32x32x32 128x128x128 1024x1024x1024 1x4096x4096 4096x64x64 64x64x64x100",
    ("f32f32f32", "NN", 64): "4096x4096x4096 128x768x768",
    ("f64f64f64", "NN", 1): "8x8x8 56x9x56 1x2048x2048 128x768x768 1024x1024x1024",
    ("f16f16f32", "NN", 1): "16x16x16 1x4096x4096 128x768x768 1024x1024x1024",
    ("f16f16f32", "NP", 1): "1x4096x4096 128x768x768",
    ("bf16bf16f32", "NN", 1): "16x16x16 1x4096x4096 128x768x768 1024x1024x1024",
    ("bf16bf16bf16", "NN", 1): "64x64x64 512x512x8192",
    ("s8s8s32", "NN", 1): "16x16x15 1x4096x4096 128x768x768 1024x1024x1024",
    ("u8s8s32", "NP", 1): "1x4096x4096 128x768x768",
    ("u8s8s32", "NT", 1): "1x4096x4096 128x768x768",
    ("s16s16s32", "NN", 1): "4x512x512 512x512x512",
    ("s8s4s32", "NP", 1): "1x4096x4096 128x768x768",
}
HEADER = ["product", "tile", "strategy", "packs", "prefetch", "KC", "NC", "item", "items", "threads", "bytes"]


def row(target, types, layouts, threads, shape):
    library = library_for(target)
    listed = library.products[types]
    product = library.products[listed.lhs.name + listed.rhs.name + listed.sum.name]
    sizes = Sizes(*map(int, shape.split("x")))
    planner = DensePlanner.of(product, target, listed.out)
    plan = native_matmul.plan(planner, sizes, *map(LAYOUTS.get, layouts), threads)
    choice, blocks = plan.choice, plan.blocks
    item = map(
        min, (blocks["item_m"], blocks["item_n"], blocks["item_batch"]), (sizes.m, sizes.n, sizes.batch)
    )
    return [
        f"{types} {layouts} {shape} /{threads}",
        choice.kernel.tile.name.removeprefix("tw_").replace("_tile", "").replace(f"_{target.arch}", ""),
        choice.strategy,
        ",".join(side for side in ("lhs", "rhs") if getattr(plan, f"packs_{side}")) or None,
        ",".join(choice.prefetch) or None,
        min(blocks["kc"], sizes.k),
        min(blocks["nc"], sizes.n),
        "x".join(map(str, item)),
        *(plan.items, plan.threads, plan.scratch),
    ]


def section(cpu):
    target = tw.Target(CPUS[cpu], cpu=cpu)
    rows = (row(target, *kind, shape) for kind, shapes in SHAPES.items() for shape in shapes.split())
    return f"# {cpu}\n{table(HEADER, rows)}\n"


@pytest.mark.parametrize("cpu", CPUS)
def test_the_plans_are_those_of_the_table(cpu):
    if CPUS[cpu] not in architectures.names():
        pytest.skip(f"the library for {CPUS[cpu]} is not built")
    pinned = TABLE.read_text().split("\n\n")[list(CPUS).index(cpu)]
    assert [line.split() for line in section(cpu).splitlines()] == [
        line.split() for line in pinned.splitlines()
    ]


if __name__ == "__main__":
    TABLE.write_text("\n".join(map(section, CPUS)))
