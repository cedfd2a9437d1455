"""What `compile` leaves of the planner, and that it asks nothing of the machine that it runs on."""

import re

import pytest

from checkouts import ROOT
from compiled import source
from tilewright.aot import mlir
from tilewright.aot.interface import Options
from tilewright.aot.module import Module
from tilewright.compiler import jit
from tilewright.library import library_for
from tilewright.machine import architectures, host
from tilewright.machine import target as targets
from tilewright.machine.target import Target
from tilewright.ops import tuning
from tilewright.ops.dense.planning import DensePlanner
from tilewright.ops.operation import Layout, Sizes

LAYER = (ROOT / "examples" / "firmware" / "layer.mlir").read_text()
QUANTIZED = {"steps": ("bias", "scale", "low"), "out_type": "s8"}
slow = pytest.mark.slow


def module_for(text, arch, cpu=None, **options):
    if arch not in architectures.names():
        pytest.skip(f"the library for {arch} is not built")
    return Module(mlir.parse(text), Target(arch, cpu=cpu), Options(**options))


@pytest.mark.parametrize(
    ("text", "arch", "cpu", "options", "most_bytes", "scratch"),
    [
        (LAYER, "riscv_32", None, QUANTIZED, 7776, 0),
        (LAYER, "riscv_32", None, QUANTIZED | {"prepacked": True}, 10492, 0),
        (LAYER, "arm_64", "neoverse-n1", QUANTIZED, 2560, 1088),
        (source(M=16, N=16, K=16), "x86_64", "haswell", {}, 2496, 0),
    ],
    ids=["firmware", "prepacked", "arm", "floats"],
)
def test_the_planner_folds_away_in_a_static_layer(text, arch, cpu, options, most_bytes, scratch):
    module = module_for(text, arch, cpu, **options)
    linked, (only,) = module.link(), module.sources
    assert len(linked.tiles) == 1 and only.most_scratch <= scratch
    # No facts, reasons or helpers, and none of the planner's arithmetic.
    assert not re.findall(r"^@.*", linked.llvm_ir, re.MULTILINE)
    assert linked.llvm_ir.count("\ndefine ") == len(only.interface.symbols)
    assert not re.findall(r"\b[su](?:div|rem)\b|with\.overflow", linked.llvm_ir)
    # Another release of LLVM may allocate registers a little differently.
    assert len(linked.object) <= most_bytes * 1.02


def test_packed_weights_need_no_scratch_for_any_number_of_rows():
    text = source("matmul", "i8 i8 i32", fill=0, N=300, K=512)
    module = module_for(text, "arm_64", "neoverse-n1", prepacked=True, **QUANTIZED)
    assert "#define F_MAX_SCRATCH 0\n" in module.header


def test_a_static_product_that_threads_can_share_keeps_only_the_split():
    module = module_for(source(M=128, N=768, K=768), "x86_64", "haswell")
    (only,) = module.sources
    plan = DensePlanner.of(only.interface.product, module.target).plan(Sizes(128, 768, 768))
    assert module.link().tiles == (plan.choice.kernel.tile.name,)
    assert only.most_scratch == plan.scratch + 64
    assert len(module.link().object) <= 5200


@pytest.mark.parametrize("sizes", [{"M": 70, "N": 300, "K": 1100}, pytest.param({}, marks=slow)], ids=str)
def test_a_named_cpu_gets_the_same_bytes_on_any_host(sizes, monkeypatch, tmp_path):
    def compiled():
        module = module_for(source(**sizes), "x86_64", "haswell")
        return module.link().object, module.header

    expected = compiled()
    here = Target.host()
    product, path = library_for(here).products["f32f32f32"], tmp_path / "tuning.json"
    monkeypatch.setenv("TILEWRIGHT_TUNING", str(path))
    planner = DensePlanner.of(product, here)
    slower = planner.plan(Sizes(70, 300, 1100)).choice._replace(kc=40, nc=48)
    shape = tuning.key(product.name, Layout.ROWS, Layout.ROWS, Sizes(70, 300, 1100))
    tuning.update(path, {}, {shape: slower})
    assert shape in path.read_text()

    real_features = host.features
    monkeypatch.setattr(host, "cpu_name", lambda: here._facts["default_cpu"])
    monkeypatch.setattr(host, "features", lambda probes: dict.fromkeys(real_features(probes), False))
    monkeypatch.setattr(host, "cache_sizes", lambda: (8 << 10, 64 << 10, 1 << 20))
    monkeypatch.setattr(host, "thread_count", lambda: 61)
    monkeypatch.setattr(targets, "_host_target", targets._host_target.__wrapped__)
    # Nor may it run any code of the library here.
    monkeypatch.delattr(jit, "Code")
    assert compiled() == expected
