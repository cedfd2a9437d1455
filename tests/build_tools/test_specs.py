"""What a spec or an arch file may say, and what its author is told when it is wrong."""

import json
import re
import shutil
from dataclasses import replace

import jsonschema_rs
import pytest
import yaml

from tools.engine import options, rules
from tools.errors import BuildError
from tools.gen.generate import tile_sources
from tools.paths import ROOT
from tools.spec import documents, specs
from tools.spec.model import Request, Shape
from tools.spec.specs import Catalog

SPEC = "op: mmt4d\narch: x86_64\nisa: avx2\ntypes: f32f32f32\ntiles:\n  - 3x16x1\n  - 3x8x1\n"
ISA = """\
extends: avx2
atoms:
  - types: f32f32f32
    shape: 1x8x1
    multiply: $acc + $lhs * $rhs
"""
TYPES = """\
elements:
  u16: {kind: integer, bits: 16, code: 0xf0, c: uint16_t, numpy: uint16, to: {s32: cast}}
products:
  u16u16s32: {code: 0xf0, query: 0xf0}
"""


def declared(folder, files):
    """The text of each source that a build with these files would generate."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    given = {"arch": "x86_64", "specs": str(folder), "types": "f32f32f32", "out": str(folder / "out")}
    given["isas"] = "mine" if "arch/x86_64/mine.yaml" in files else "avx2,avx512vnni"
    graph = rules.declare(options.Options(given, (), folder))
    return {step.output.name: step.settings for step in graph.steps.values() if step.verb == "generate"}


def complaint(folder, files):
    with pytest.raises(BuildError) as caught:
        declared(folder, files)
    return str(caught.value).replace(f"{folder}/", "")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("tiles:", "tile:", "5: tile: unknown key; did you mean tiles?"),
        ("types: f32f32f32\n", "", "1: types: missing; add it"),
        ("isa: avx2", "isa: avx2\nISA: sse2", "4: isa: repeats the key of line 3; remove one"),
        ("mmt4d", "mmt4", "1: op: 'mmt4' is not valid here; did you mean mmt4d?"),
        ("mmt4d", "padded", "6: op: avx2 has no padded tiles for f32f32f32; use"),
        ("x86_64", "x86_65", "2: arch: x86_65 is not an architecture; did you mean x86_64?"),
        ("avx2", "avx22", "3: isa: avx22 is not an instruction set of x86_64; did you mean avx2?"),
        ("arch: x86_64\n", "", "2: isa: avx2 is not an instruction set of every architecture"),
        (
            "f32f32f32",
            "f32f32f23",
            "4: types: f32f32f23 is not a product that mmt4d takes; did you mean f32f32f32?",
        ),
        ("avx2", "avx512vnni", "4: types: avx512vnni has no atom for f32f32f32; add one to arch/x86_64/"),
        ("3x8x1", "3x12x1", "7: tiles: 3x12x1: 12 is not a multiple of this atom's 8 lanes; use 8 or 16"),
        ("3x8x1", "8x32x1", "7: tiles: 8x32x1: needs 37 registers, and avx2 has 16"),
        ("3x8x1", "3x8x2", "7: tiles: 3x8x2: no f32f32f32 atom of avx2 has this K0; use 1"),
        ("3x8x1", "3X16X1", "7: tiles: 3x16x1 of f32f32f32 is a duplicate of the tile at mine.yaml:6"),
        ("3x8x1", "0x8x1", "7: tiles: '0x8x1' is not valid here; write M0xN0xK0"),
        ("3x8x1", "0x8", "7: tiles: '0x8' is not valid here; write M0xN0xK0"),
        ("3x8x1", "99999999999x8x1", "7: tiles: '99999999999x8x1' is not valid here"),
        ("3x8x1", "", "7: tiles: an empty value is not valid here"),
        ("  - 3x8x1", "\t- 3x8x1", "7: not YAML"),
        ("3x8x1", "[3x8x1", "8: not YAML"),
        ("avx2", "!!python/object/apply:os.getcwd []", "3: isa: the tag"),
        # Text that would reach C, a path or a command.
        ("3x8x1", '"3x8x1\\n#error"', "7: tiles: '3x8x1\\n#error' is not valid here"),
        ("f32f32f32", "'f32f32f32(){} void x'", "4: types: 'f32f32f32(){} void x' is not valid here"),
        ("avx2", "../x86_64/avx2", "3: isa: '../x86_64/avx2' is not valid here"),
        ("x86_64", "$(true)", "2: arch: '$(true)' is not valid here"),
    ],
)
def test_a_fault_in_a_spec_is_named_with_its_line_and_fix(tmp_path, old, new, expected):
    assert complaint(tmp_path, {"mine.yaml": SPEC.replace(old, new)}).startswith(f"mine.yaml:{expected}")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("multiply", "multipy", "5: atoms.multipy: unknown key; did you mean multiply?"),
        ("$rhs", "$rsh", "5: multiply: $rsh stands for nothing here; use $acc, $lhs, $rhs"),
        ("avx2", "mine", "1: extends: mine leads back to this file"),
        ("extends: avx2", "registers: 16", "1: vector_bits: missing"),
        ("atoms:", "registers: many\natoms:", "2: registers: 'many' is not valid here; write a whole number"),
        ("atoms:", "kind: vektor\natoms:", "2: kind: 'vektor' is not valid here; did you mean vector?"),
        ("atoms:", "kind: scalable\natoms:", " lanes: missing; add it"),
        ("atoms:", "features: [avx512ff]\natoms:", "2: features: avx512ff is not a feature"),
        ("atoms:", "features: [gfni]\natoms:", "2: features: gfni has no bit in cpu_data"),
        ("atoms:", "cpu_data: {gfni: 15}\natoms:", "2: cpu_data.gfni: avx2 has bit 15; use a free one"),
        ("atoms:", "flags: [-fplugin=x.so]\natoms:", "2: flags: '-fplugin=x.so' is not valid here"),
        ("atoms:", "include: ['a.h> x <b.h']\natoms:", "2: include: 'a.h> x <b.h' is not valid here"),
    ],
)
def test_a_fault_in_an_instruction_set_is_named_too(tmp_path, old, new, expected):
    files = {"mine.yaml": SPEC.replace("avx2", "mine"), "arch/x86_64/mine.yaml": ISA.replace(old, new)}
    assert complaint(tmp_path, files).startswith(f"arch/x86_64/mine.yaml:{expected}")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("{code: 0xf0", "{code: 1", "4: products.u16u16s32: has the same code as f32f32f32"),
        ("u16u16s32", "u16u17s32", "4: products.u16u17s32: u17 is not an element"),
        ("u16u16s32", "u16u16f32", "4: products.u16u16f32: needs u16 as f32"),
        ("uint16_t", "'int; int'", "2: elements.u16.c: 'int; int' is not valid here"),
        ("  u16:", "  u16;:", "2: elements.u16;: 'u16;' is not valid here"),
    ],
)
def test_a_fault_in_a_type_is_named_too(tmp_path, old, new, expected):
    assert complaint(tmp_path, {"types.yaml": TYPES.replace(old, new)}).startswith(f"types.yaml:{expected}")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("mode: [61, 59]", "mode: 61", "commands.tensor_load.fields.mode: .61. is not valid here"),
        ("[58, 53]", "[53, 58]", "commands: tensor_load: start: write the high bit first"),
        ("buffers: [0]", "buffers: [0, 1, 2]", "buffers: .* give at most 2"),
        (
            "buffers: [0]",
            "buffers: [0]\ninstructions: {flq2: '{0} {1} {x}'}",
            "instructions: flq2: write its",
        ),
        ("multiply: tensor_fma type=0", "# ", "the commands are tensor_load"),
    ],
)
def test_a_fault_in_an_encoding_is_named_too(tmp_path, old, new, expected):
    (isa := tmp_path / "arch/et_soc1/mine.yaml").parent.mkdir(parents=True)
    isa.write_text((ROOT / "arch/et_soc1/tensor.yaml").read_text().replace(old, new, 1))
    (tmp_path / "a.yaml").write_text(
        "{op: padded, arch: et_soc1, isa: mine, types: f32f32f32, tiles: 2x16x16}"
    )
    with pytest.raises(BuildError, match=f"mine.yaml:.*{expected}"):
        catalog = Catalog([tmp_path])
        (group,) = catalog.groups("et_soc1", catalog.specs[-1:])
        next(tile_sources(group)).render()


def tiles_of_own_set(folder, arch, isa, shape):
    (folder / "arch" / arch).mkdir(parents=True)
    (folder / "arch" / arch / "mine.yaml").write_text(isa)
    (folder / "a.yaml").write_text(
        f"{{op: mmt4d, arch: {arch}, isa: mine, types: f32f32f32, tiles: {shape}}}"
    )
    project = Catalog([folder]).project(arch, ["f32f32f32"], ["mine"])
    return project, next(tile_sources(project.groups[-1])).tiles


def test_a_tile_that_needs_a_feature_of_one_abi_is_not_selected_without_it(tmp_path):
    isa = "{features: [f], vector_bits: 32, registers: 32, atoms: [{types: f32f32f32, shape: 1x1x1}]}"
    project, tiles = tiles_of_own_set(tmp_path, "riscv_32", isa, "2x2x1")
    assert project.tile_mask(tiles[0]) & ~project.cpu_mask(specs.tree().architectures["riscv_32"]["cpu_data"])


def test_a_set_of_long_vectors_derives_no_tile_for_shorter_ones(tmp_path):
    isa = "{extends: v, kind: scalable, vector_bits: 512, atoms: [{types: f32f32f32, shape: 1x16x1}]}"
    _, tiles = tiles_of_own_set(tmp_path, "riscv_64", isa, "1x16x1")
    assert {tile.shape.n for tile in tiles} == {16, 32}


def test_a_lhs_of_4_bits_has_packed_tiles_and_no_kernel(tmp_path):
    (tmp_path / "arch/x86_64").mkdir(parents=True)
    (tmp_path / "types.yaml").write_text("products: {s4s8s32: {code: 0xf0, query: 0xf0}}")
    (tmp_path / "arch/x86_64/mine.yaml").write_text(
        "{extends: avx2, atoms: [{types: s4s8s32, shape: 1x8x2}]}"
    )
    (tmp_path / "mine.yaml").write_text("{op: mmt4d, arch: x86_64, isa: mine, types: s4s8s32, tiles: 1x8x2}")
    (source,) = tile_sources(*Catalog([tmp_path]).project("x86_64", ["s4s8s32"]).groups)
    assert [tile.op for tile in source.tiles] == ["mmt4d"]


@pytest.mark.parametrize("name", ["specs", "out", "cache", "clang"])
def test_the_home_of_an_unknown_user_is_refused(name):
    with pytest.raises(BuildError, match="~no-such-user/x: no such user"):
        options.Options({name: "~no-such-user/x"})


STEPS = """\
steps:
  cap:
    operands: [limit]
    defaults: {limit: 30}
    apply: $limit * TW_TANH($x / $limit)
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("apply", "aply", "5: steps.cap.aply: unknown key; did you mean apply?"),
        ("$x", "$y", "5: apply: $y stands for nothing here; use $x, $limit"),
        ("[limit]", "[limit, a, b, c]", "3: steps.cap.operands: give at most 3"),
        ("[limit]", "[limit, X]", "3: steps.cap.operands: x is the step's input"),
        ("{limit:", "{limt:", "4: steps.cap.defaults.limt: limt is not one of its operands"),
        ("30", "nan", "4: steps.cap.defaults.limit: 'nan' is not valid here; write a number, inf or -inf"),
        (
            "30}",
            "0.5}\n    takes: any",
            "4: steps.cap.defaults.limit: the step takes integers, and 0.5 is no",
        ),
        ("cap", "bias", "2: steps.bias: the library has this name too"),
        ("cap", "'a(); b'", "2: steps.a(); b: 'a(); b' is not valid here"),
        ("steps:", "flagged: {}\nsteps:", "1: flagged: the flags are fixed"),
    ],
)
def test_a_fault_in_a_step_is_named_too(tmp_path, old, new, expected):
    assert complaint(tmp_path, {"epilogue.yaml": STEPS.replace(old, new)}).startswith(
        f"epilogue.yaml:{expected}"
    )


def test_steps_from_outside_may_replace_the_trees_but_not_each_other(tmp_path):
    saved = "\ufeff" + STEPS.replace("cap", "ReLU").replace("[limit]", "LIMIT").replace("\n", "\r\n\r\n")
    assert (
        "#define TW_STEP_RELU 1  // takes limit\n" in declared(tmp_path, {"Epilogue.YML": saved})["public.h"]
    )
    assert "has this name too" in complaint(tmp_path, {"more/epilogue.yaml": saved})


def test_a_new_step_changes_no_file_that_tiles_include(tmp_path):
    before, after = (declared(tmp_path, {"epilogue.yaml": text}) for text in ("steps: {}", STEPS))
    changed = {name for name in after if after[name] != before[name]}
    assert changed == {"public.h", "step_table.h", "steps_f32.c"} and "TW_STEP_CAP 1000 " in after["public.h"]


def test_a_spec_of_tiles_may_be_called_epilogue(tmp_path):
    assert "3x8x1" in declared(tmp_path, {"epilogue.yaml": SPEC})["avx2_f32f32f32.c"]


def _doubling(form):
    return "a0: &a0 {x: y}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {form.format(f'*a{n}, *a{n}')}\n" for n in range(60)
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (_doubling("[{}]"), "expands to more than 1 MiB"),
        (_doubling("{{<<: [{}]}}"), "expands to more than 1 MiB"),
        ("tiles: &again [*again]", "expands to more than 1 MiB"),
        ("[" * 100 + "]" * 100, "16 levels"),
        ("- " * 100_000, "16 levels"),
        (SPEC + "#" * 300_000, "larger than the limit of 256 KiB"),
        (SPEC + "".join(f"  - {m}x8x1\n" for m in range(4, 900)), "give at most 256"),
        (SPEC.encode() + b"# \xff\n", "save the file as UTF-8"),
        (ISA, "this is an instruction set; move it to arch/"),
        ("just words", "write keys with values"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_huge_or_foreign_file_is_refused(tmp_path, content, expected):
    assert expected in complaint(tmp_path, {"mine.yaml": content})


def test_the_number_of_tiles_is_limited(tmp_path):
    shapes = (", ".join(f"{m}x{8 * n}x1" for m in range(20, 270)) for n in range(1, 42))
    text = "---\n".join(f"{SPEC.partition('tiles')[0]}tiles: [{each}]\n" for each in shapes)
    assert f"more than {specs.MOST_TILES} tiles" in complaint(tmp_path, {"mine.yaml": text})


VARIATIONS = {
    "crlf.yaml": SPEC.replace("\n", "\r\n"),
    "bom.yaml": "\ufeff" + SPEC,
    "utf16.yaml": SPEC.encode("utf-16"),
    "upper.YAML": SPEC.upper(),
    "short.yml": SPEC,
    "quoted.yaml": re.sub(r"(\w+)", r'"\1"', SPEC),
    "json.yaml": json.dumps(yaml.safe_load(SPEC)),
    "spaced.yaml": "---\n# Mine.\n\n" + SPEC.replace("\n", "  \n\n").replace("3x8x1", "3 × 8 × 1") + "---\n",
    "alias.yaml": SPEC.replace("x86_64", "amd64"),
    "anchors.yaml": SPEC.replace("op: mmt4d\n", "<<: &base {op: mmt4d, isa: &set sse2}\n"),
    "deep/in/a/folder.yaml": SPEC.replace("f32f32f32", "[f32f32f32]"),
}


def _requests(folder):
    groups = specs.Catalog([folder]).project("x86_64").groups
    return [(group.name, [(request.op, request.shape) for request in group.requests]) for group in groups]


@pytest.mark.parametrize("name", VARIATIONS)
def test_ordinary_variations_ask_for_the_same_tiles(tmp_path, name):
    content = VARIATIONS[name]
    for path, text in ((tmp_path / "plain/mine.yaml", SPEC), (tmp_path / "varied" / name, content)):
        path.parent.mkdir(parents=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    assert _requests(tmp_path / "varied") == _requests(tmp_path / "plain") != _requests(ROOT / "ukernels")


def test_a_spec_from_outside_may_repeat_a_tile_of_the_tree(tmp_path):
    (tmp_path / "mine.yaml").write_text(SPEC.partition("tiles")[0] + "tiles: 8x8x1")
    assert _requests(tmp_path) == _requests(ROOT / "ukernels")


def test_quoted_numbers_in_an_instruction_set_are_numbers(tmp_path):
    plain = ISA + "    per_cycle: 0.5\nregisters: 12\n"
    texts = [
        declared(tmp_path / name, {"mine.yaml": SPEC.replace("avx2", "mine"), "arch/x86_64/mine.yaml": isa})
        for name, isa in (("plain", plain), ("quoted", re.sub(r": ([\d.]+)\n", r': "\1"\n', plain)))
    ]
    assert texts[0] == texts[1] and "mine_f32f32f32.c" in texts[0]


def test_a_file_name_cannot_leave_its_comment(tmp_path):
    text = declared(tmp_path, {"x\\\n\n#error.yaml": SPEC})["avx2_f32f32f32.c"]
    assert "x____error.yaml" in text and "#error" not in text


def _schema_of(path):
    if path.stem in ("arch", "types", "epilogue", "cores", "machine"):
        return path.stem
    return "isa" if ROOT / "arch" in path.parents else "spec"


def test_an_editor_accepts_the_trees_files_as_they_are():
    """It has only the schemas, and none of the build's leniency."""
    folder = ROOT / "tools/schemas"

    def validator(name):
        schema = json.loads((folder / f"{name}.json").read_text())
        assert jsonschema_rs.meta.is_valid(schema) and documents.schema(name)
        return jsonschema_rs.Draft7Validator(
            schema, retriever=lambda uri: json.loads((folder / uri.rpartition("/")[2]).read_text())
        )

    for path in [*ROOT.glob("arch/**/*.yaml"), *ROOT.glob("ukernels/**/*.yaml")]:
        for document in yaml.safe_load_all(path.read_bytes()):
            assert not list(validator(_schema_of(path)).iter_errors(document)), path
    assert not validator("spec").is_valid(yaml.safe_load(SPEC.replace("3x8x1", "3x8")))


CORES = """\
znver3: {source: measured, l2_kib: 640}
znver1:
  source: guide
  extends: znver3
  blocks: {resident: {kc_bytes: 64}}
"""


def test_a_folder_adds_cores_and_changes_the_trees(tmp_path):
    (tmp_path / "arch/x86_64").mkdir(parents=True)
    (tmp_path / "arch/x86_64/cores.yaml").write_bytes(b"\xef\xbb\xbf" + CORES.replace("\n", "\r\n").encode())
    usual = specs.Catalog().project("x86_64").facts["cores"]["znver3"]
    cores = specs.Catalog([tmp_path]).project("x86_64").facts["cores"]
    assert cores["znver3"] == usual | {"values": usual["values"] | {"l2_kib": 640}}
    assert cores["znver1"]["values"] == cores["znver3"]["values"] | {"blocks.resident.kc_bytes": 64}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("l2_kib", "l2_kb", "1: znver3.l2_kb: l2_kb is not a key of a core; did you mean l2_kib?"),
        ("640", "0", "1: znver3.l2_kib: "),
        ("resident", "residnt", "did you mean blocks.resident.kc_bytes?"),
        ("extends: znver3", "extends: znver9", "4: znver1.extends: znver9 is not a core that comes"),
        ("  source: guide\n", "", "source: missing"),
    ],
)
def test_a_fault_in_a_core_is_placed(tmp_path, old, new, expected):
    message = complaint(tmp_path, {"arch/x86_64/cores.yaml": CORES.replace(old, new)})
    assert message.startswith("arch/x86_64/cores.yaml:") and expected in message


@pytest.mark.parametrize(
    ("isa", "types", "shape", "expected"),
    [
        ("avx2", "s8s8s32", "4x8x2", "8 is not a multiple of this atom's 16 lanes; use 16"),
        ("avx2", "bf16bf16f32", "4x16x2", "the K0 of a depthwise tile is 1, or for integers 2"),
        ("avx2", "f16f16f16", "4x8x1", "avx2 has no f16f16f16 atom that a depthwise tile can use"),
        ("avx2", "f32f32f32", "8x16x1", "needs 17 registers, and avx2 has 16"),
    ],
)
def test_a_depthwise_tile_that_does_not_fit(isa, types, shape, expected):
    group = next(each for each in specs.tree().project("x86_64").groups if each.name == f"{isa}_{types}")
    with pytest.raises(BuildError, match=re.escape(f"tiles: {shape}: {expected}")):
        list(tile_sources(replace(group, requests=(Request("depthwise", Shape.of(shape)),))))


def test_a_conversion_may_take_several_lines(tmp_path):
    """Packers put it in a macro."""
    facts = "kind: integer\n    bits: 16\n    code: 0xf0\n    c: uint16_t\n    numpy: uint16"
    conversion = "to:\n      s32: |\n        TW_CAST(int32_t,\n                $x)"
    (tmp_path / "types.yaml").write_text(f"elements:\n  u16:\n    {facts}\n    {conversion}\n")
    elements = Catalog([tmp_path]).elements
    converted = elements["u16"].convert(elements["s32"], "x")
    assert "\n" not in converted and converted.split() == ["TW_CAST(int32_t,", "x)"]


@pytest.mark.parametrize(
    ("text", "words"), [("{\n// a comment\n}", "mmt4d.json:2: not JSON"), ("[]", "mmt4d.json:1: a schema is")]
)
def test_an_operations_faulty_schema_is_named(text, words, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tools/schemas", tmp_path / "tools/schemas")
    (tmp_path / "tools/schemas/ops/mmt4d.json").write_text(text)
    assert "mmt4d" in documents.operations()
    monkeypatch.setattr(documents, "ROOT", tmp_path)
    with pytest.raises(BuildError, match=words):
        documents.schema.__wrapped__("spec")
