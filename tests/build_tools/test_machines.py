"""What an architecture may say of its machine, its triple and its flags. test_architectures.py runs them."""

import re
import subprocess

import jsonschema_rs
import pytest

from checkouts import ROOT
from tilewright import Target
from tools.engine.toolchain import CLANG
from tools.errors import BuildError
from tools.spec import documents, machines, specs

MACHINE = """\
linux:
  system_call: "svc 0"
  numbers: {read: 3, write: 4, mprotect: 125, exit: 1}
  qemu: qemu-arm -cpu cortex-a7
emulated: [neon]
loads: vld
timing_models: [cortex-a57]
"""


def described(folder, content, arch="arm_32"):
    (path := folder / f"arch/{arch}/machine.yaml").parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode())
    machine = specs.Catalog([folder]).machines[arch]
    machines.check_names(path, Target(arch)._facts)
    return machine


def test_a_folder_replaces_only_the_keys_that_it_has(tmp_path):
    own = specs.tree().machines["arm_32"]
    assert described(tmp_path, "emulated: [vfp4]") == own | {"emulated": ["vfp4"]} != own


def test_line_ends_a_byte_order_mark_and_letter_case_change_nothing(tmp_path):
    variant = "\ufeff\r\n" + MACHINE.replace("\n", "\r\n\r\n").replace("qemu:", "QEMU:").replace("3,", "'3',")
    assert described(tmp_path, variant) == described(tmp_path, MACHINE)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("emulated", "emulates", "5: emulates: unknown key; did you mean emulated?"),
        (", exit: 1", "", "3: linux.numbers: exit: missing"),
        ("read: 3", "read: x", "3: linux.numbers.read: 'x' is not valid here"),
        ("qemu-arm -cpu cortex-a7", "' '", "4: linux.qemu: '' is not valid here; write one command"),
        ("cortex-a7\n", "$cpu\n", "4: linux.qemu: $cpu stands for nothing here; use $bits, $bytes"),
        ("vld", "vld(", "6: loads: not a regular expression"),
        ("[neon]", "[noen]", "5: emulated: noen is not a feature of arm_32; did you mean neon?"),
        ("a57", "a570", "7: timing_models: cortex-a570 is not a CPU of arm_32"),
        ("loads: vld", "scalable: [neon]", "1: vector_bits: missing"),
        ("loads: vld", "models: mine.h", "6: models: there is no mine.h beside this file"),
        ("loads: vld", "models: ../mine.h", "6: models: '../mine.h' is not valid here"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, old, new, expected):
    with pytest.raises(BuildError, match=re.escape(f"arm_32/machine.yaml:{expected}")):
        described(tmp_path, MACHINE.replace(old, new))


def test_a_description_must_say_how_a_program_starts(tmp_path):
    with pytest.raises(BuildError, match=r"machine.yaml:1: say how a program starts, with one of: linux"):
        described(tmp_path, "loads: load", "wasm32")


@pytest.mark.parametrize("arch", specs.tree().machines)
def test_the_trees_files_name_real_features_and_cpus(arch):
    machines.check_names(*specs.tree().machine_files(arch), Target(arch)._facts)


ARCH = """\
aliases: []
pointer_bits: 32
triple: armv7a-unknown-none-eabihf
llvm_tables: arm
default_cpu: generic
abis: {hard: {flags: [], features: [v7], variants: {other: {flags: [], features: [neon]}}}}
cpu_data: {dotprod: 1}
also_implies: {mve.fp: [lob], mve_fp: [dotprod]}
cpu_features: {cortex-a7: [crc]}
"""


def target_json(folder, **files):
    (folder / "arch/mine").mkdir(parents=True)
    for name, text in files.items():
        (folder / f"arch/mine/{name}.yaml").write_text(text)
    return specs.Catalog([folder]).describe("mine")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("32", "64", "2: pointer_bits: armv7a-unknown-none-eabihf has pointers of 32 bits"),
        ("armv7a", "powerpx", "3: triple: LLVM cannot compile for powerpx-"),
        ("armv7a", "powerpc", "3: triple: 32-bit PowerPC links only with `relocation: static`"),
        ("arm\n", "armm\n", "4: llvm_tables: armm is not a table of the toolchain; did you mean arm?"),
        ("generic", "generik", "5: default_cpu: generik is not a CPU that LLVM has; did you mean generic?"),
        ("neon", "noen", "6: abis.hard.variants.other.features: LLVM has no feature 'noen'"),
        ("{dotprod", "{dotprot", "7: cpu_data.dotprot: LLVM has no feature 'dotprot'"),
        ("[lob]", "[lobb]", "8: also_implies.mve.fp: lobb is not a feature that LLVM has; did you mean lob?"),
        ("mve.fp", "mve.f", "8: also_implies.mve.f: mve.f is not a feature that LLVM has"),
        ("a7", "a7x", "9: cpu_features.cortex-a7x: cortex-a7x is not a CPU that LLVM has"),
    ],
)
def test_a_fault_in_an_architecture_is_named_with_its_line(tmp_path, old, new, expected):
    with pytest.raises(BuildError, match=re.escape(f"{tmp_path}/arch/mine/arch.yaml:{expected}")):
        target_json(tmp_path, arch=ARCH.replace(old, new, 1))


def test_a_core_must_be_a_cpu(tmp_path):
    with pytest.raises(BuildError, match=f"{tmp_path}/arch/mine/cores.yaml:2: cortex-q7: .* is not a CPU"):
        target_json(tmp_path, arch=ARCH, cores="cortex-a7: {source: guide}\ncortex-q7: {source: guide}")


def test_a_feature_implies_others_by_either_spelling(tmp_path):
    assert {"lob", "dotprod"} <= set(target_json(tmp_path, arch=ARCH)["implies"]["mve.fp"])


def keys_of(schema):
    inner = [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]
    return {*schema.get("properties", ()), *(key for each in inner for key in keys_of(each))}


def test_the_docs_explain_every_key():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", (ROOT / "docs/atoms.md").read_text()))))
    assert keys_of(documents.schema("machine")) - words == set()


def is_allowed(flag):
    return jsonschema_rs.is_valid(documents.schema("isa")["properties"]["flags"], [flag])


def test_a_flag_can_have_a_value():
    flags = ["-ffp-contract=off", "-fdenormal-fp-math=preserve-sign,ieee", "-fbinutils-version=2.35"]
    assert all(map(is_allowed, [*flags, "-faltivec-src-compat=gcc", "-fmax-type-align=8", "-mabi=elfv2"]))


def test_no_flag_can_name_a_file():
    text = subprocess.check_output([*CLANG, "--help-hidden"], text=True)
    names = re.findall(r"^  (-f[\w-]+)=\S*<\w*(?:file|path|dir)\w*>", text, re.M)
    assert {"-fplugin", "-fpass-plugin", "-fprofile-generate"} <= set(names)
    # Clang's help calls the values of these just values.
    names += ["-ftime-trace", "-fproc-stat-report", "-fsanitize-ignorelist", "-fuse-ld", "-mllvm"]
    flags = [*(f"{name}=x" for name in names), "-ffp-model=/x", "-fbasic-block-sections=list=x"]
    assert [flag for flag in flags if is_allowed(flag)] == []
