"""What an architecture may say of its machine, its triple and its flags. test_architectures.py runs them."""

import re
import subprocess

import jsonschema_rs
import pytest

from checkouts import ROOT
from tilewright import Target
from tools.engine.toolchain import CLANG
from tools.errors import BuildError
from tools.spec import cpus, documents, machines, specs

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


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"pointer_bits": 64}, "pointer_bits: armv7a-unknown-none-eabihf has pointers of 32 bits"),
        ({"triple": "powerpx-linux"}, "triple: LLVM cannot compile for powerpx-linux"),
        ({"triple": "powerpc-linux"}, "relocation: 32-bit PowerPC links only as `static`"),
    ],
)
def test_an_architecture_must_agree_with_its_triple(change, expected):
    with pytest.raises(BuildError, match=f"arch/mine/arch.yaml: {expected}"):
        cpus.describe("mine", specs.architectures()["arm_32"] | change)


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
