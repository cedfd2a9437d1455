"""WebAssembly: every tile runs in wasmtime."""

import pytest

from checkouts import ROOT
from format_shares import with_shares_of_formats
from tilewright import Target
from tools import harness
from wasm_instance import Instance

TARGET = Target("wasm32")


def batches():
    for batch in harness.batches_of(TARGET):
        name = f"{batch.tiles[0].isa}-{batch.tiles[0].op}"
        yield pytest.param(batch, id=name, marks=() if name == "simd128-mmt4d" else pytest.mark.slow)


@pytest.mark.parametrize("batch", list(batches()))
def test_tiles_run_in_wasmtime(batch, tmp_path):
    batch = with_shares_of_formats(batch, complete=True)
    batch.run_in(Instance(batch.linked.object, tmp_path))
    for instruction in {tile.instruction for tile in batch.tiles} - {None}:
        assert instruction in batch.linked.assembly


def test_simd128_has_f32_and_s8():
    tiles = [tile for batch in harness.batches_of(TARGET) for tile in batch.tiles if tile.isa == "simd128"]
    assert {"f32f32f32", "s8s8s32"} <= {tile.types for tile in tiles}


def test_only_its_own_folders_name_it():
    root = ROOT
    for path in [*root.glob("tools/**/*.py"), *root.glob("templates/*.j2"), *root.glob("ukernels/**/*.[ch]")]:
        assert "simd128" not in path.read_text()
