"""Every tile of the manifest against the reference, natively, emulated or by meaning; and its final code."""

from dataclasses import replace

import pytest

from availability import unless_unavailable
from format_shares import with_shares_of_formats
from tilewright import Target
from tilewright.library import GENERIC, library_for
from tools import harness
from tools.harness import final, loops, machines, table
from tools.harness.values import Rows
from tools.spec import specs

BATCHES = harness.batches()
# One for each instruction set and kind of tile: no further ABI, and no promise of longer vectors.
DISTINCT = [
    batch
    for batch in BATCHES
    if batch.target.library_name == batch.target.arch and not all(tile.derived for tile in batch.tiles)
]
REGENERATE = "run `scons arch=all && python -m tools.harness.table`"


def each(batches):
    return pytest.mark.parametrize("batch", batches, ids=lambda batch: batch.name)


@pytest.mark.slow
@each(BATCHES)
def test_every_tile(batch):
    # A copy, whose compiled code goes away with it.
    batch = with_shares_of_formats(batch)
    if batch.target.library_name != batch.target.arch:
        # A further ABI only passes floats otherwise, and the first has run this same C.
        first = library_for(Target(batch.target.arch)).tiles
        batch = batch.only([x for at, x in enumerate(batch.tiles) if at % 4 == 0 or x.name not in first])
    if not batch.operation.in_use:
        final.inspect(batch)
    unless_unavailable(batch.check)


@pytest.mark.slow
@each([batch for batch in DISTINCT if batch.operation.in_use])
def test_the_final_code_of_a_matmul(batch, capfd):
    types = {batch.tiles[0].types, "f32f32f32", "s8s8s32"}
    final.inspect(batch.only([tile for tile in batch.tiles if tile.types in types]))
    assert capfd.readouterr().err == ""


def atom_of(batch, tile):
    return batch.target.arch, tile.isa, tile.types, tile.atom, tile.instruction


def one_tile_for_each_atom():
    """The tile that compiles soonest, among those that have several rows of atoms if any do."""
    tiles = [(batch, tile) for batch in DISTINCT for tile in batch.tiles if tile.isa != GENERIC]
    # The portable quantised tiles have atoms of their own, which are the same on every architecture.
    portable = harness.batches_of(Target("x86_64"), "tw_quantized_*_generic")
    tiles += [(batch, tile) for batch in portable for tile in batch.tiles]
    tiles.sort(key=lambda pair: (pair[1].op != "mmt4d", pair[1].shape[0] <= pair[1].atom[0], pair[1].shape))
    chosen = {}
    for batch, tile in tiles:
        chosen.setdefault(atom_of(batch, tile), tile)
    for batch in DISTINCT:
        if own := [tile for tile in batch.tiles if chosen.get(atom_of(batch, tile)) == tile]:
            yield batch.only([replace(tile, formats=tile.formats[:1]) for tile in own])


ATOMS = list(one_tile_for_each_atom())


@each(ATOMS)
def test_every_atom(batch):
    if not batch.operation.in_use:
        final.inspect(batch)
    unless_unavailable(batch.check, machines.vector_lengths(batch.target)[0])


@pytest.mark.slow
@each([batch for batch in ATOMS if batch.operation.in_use])
def test_the_final_code_of_an_atom_that_only_matmuls_use(batch):
    """That takes a compile of its own."""
    final.inspect(batch)


@pytest.mark.parametrize("arch", machines.described())
def test_no_atom_is_left_to_the_slow_run(arch):
    tried = {atom_of(batch, tile) for batch in ATOMS for tile in batch.tiles}
    assert tried >= {
        (arch, group.isa.name, group.product.name, atom.shape, atom.instruction)
        for group in specs.tree().project(arch).groups
        for atom in group.isa.atoms
        if group.isa.name != GENERIC and group.product.name in atom.types
    }


def test_the_harness_leaves_out_no_tile():
    for baseline in harness.batch.baselines():
        tried = {tile for batch in harness.batches_of(baseline) for tile in batch.tiles}
        assert tried == set(library_for(baseline).tiles.values())


@pytest.mark.parametrize(
    "name", ["mmt4d_tile_f32f32f32_8x8x1", "matmul_tile_f32f32f32_6x16x1", "quantized_tile_s8u4f32_2x16x4"]
)
def test_a_check_fails_if_one_result_is_off(name, monkeypatch):
    (batch,) = harness.batches(f"tw_{name}_x86_64_avx2")
    batch, read = batch.only([replace(tile, formats=tile.formats[:1]) for tile in batch.tiles]), Rows.read

    def with_one_off(rows):
        found = read(rows)
        found[-1:, -1:] = found[-1:, -1:] * 1.01 + 1
        return found

    monkeypatch.setattr(Rows, "read", with_one_off)
    with pytest.raises(harness.Failure, match=rf"{name}.* 1 of \d+ results are wrong"):
        unless_unavailable(batch.check)


def test_inspection_finds_a_call_a_missing_instruction_and_a_spill(monkeypatch):
    (batch,) = harness.batches("tw_mmt4d_tile_f32f32f32_8x8x1_x86_64_avx2")
    called = harness.Batch(Target("x86_64", features=batch.tiles[0].features, portable=True), batch.tiles)
    with pytest.raises(harness.Failure, match=r"was not inlined"):
        final.inspect(called)
    text = loops.assembly(batch.linked)
    for changed, fault in [
        (text.replace("vfmadd", "vfmsub"), "no loop holds vfmadd231ps"),
        (text.replace("\tvfmadd", "\tvmovups %ymm8, (%rsp) # 32-byte Spill\n\tvfmadd"), "spills"),
    ]:
        monkeypatch.setattr(loops, "assembly", lambda *_, changed=changed: changed)
        with pytest.raises(harness.Failure, match=fault):
            final.inspect(batch)


def test_the_docs_list_every_tile():
    expected = table.tiles_section()
    assert table.PAGE.read_text()[: len(expected)] == expected, REGENERATE


@pytest.mark.slow
def test_the_docs_have_every_inner_loop():
    expected = unless_unavailable(table.loops_section)
    assert table.PAGE.read_text()[-len(expected) :] == expected, REGENERATE
