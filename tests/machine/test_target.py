"""Targets and host detection. These need arch.yaml alone, so they cover architectures that were not built."""

import dataclasses
import json
import pickle
import subprocess
import sys

import pytest
import yaml
from llvmlite import binding

from checkouts import ROOT
from tilewright.machine import architectures, host, target
from tilewright.machine.target import Target
from tilewright.support.errors import InputError
from tools.spec import cpus, documents

FACTS = {
    path.parent.name: yaml.safe_load(path.read_text()) for path in sorted((ROOT / "arch").glob("*/arch.yaml"))
}


def write_library(root, facts_by_name):
    for name, facts in facts_by_name.items():
        (root / name).mkdir()
        (source := root / name / "arch.yaml").write_text(yaml.safe_dump(facts, sort_keys=False))
        file = documents.read(source, "arch")
        described = cpus.describe(name, cpus.with_defaults(file.value) | {"cores": {}}, file, [], [])
        (root / name / "target.json").write_text(json.dumps(described))
    return root


@pytest.fixture(scope="module")
def every_architecture(tmp_path_factory):
    return write_library(tmp_path_factory.mktemp("library"), FACTS)


@pytest.fixture(autouse=True)
def clean_environment(every_architecture, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_LIBRARY", str(every_architecture))
    monkeypatch.delenv("TILEWRIGHT_CPU", raising=False)
    target._host_target.cache_clear()


@pytest.mark.parametrize(
    ("cpu", "word"),
    [("x86-64", 0), ("haswell", 0xCC0F), ("znver4", 0xFFF0CC1F), ("sapphirerapids", 0x801C0001FFF0CC0F)],
)
def test_cpu_data_has_irees_bits_and_ours(cpu, word):
    assert Target("x86_64", cpu=cpu).cpu_data == word


@pytest.mark.parametrize("name", FACTS)
def test_each_feature_has_a_bit_of_its_own(name):
    bits = list(FACTS[name]["cpu_data"].values())
    assert len(set(bits)) == len(bits)
    assert all(0 <= bit < 64 for bit in bits)


@pytest.mark.parametrize("name", [name for name in FACTS if FACTS[name]["cpu_data"]])
def test_the_docs_give_every_bit(name):
    bits = sorted((bit, feature) for feature, bit in FACTS[name]["cpu_data"].items())
    row = f"| `{name}` | {', '.join(f'{bit} {feature}' for bit, feature in bits)} |"
    assert row in (ROOT / "docs/targets.md").read_text().splitlines()


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"arch": "AMD64"}, {"arch": "x86_64"}),
        ({"arch": "x86-64", "cpu": "generic"}, {"arch": "x86_64", "cpu": "x86-64"}),
        ({"cpu": "core-avx2"}, {"arch": "x86_64", "cpu": "haswell"}),
        ({"cpu": " Neoverse_V1"}, {"arch": "arm_64", "cpu": "neoverse-v1"}),
        ({"cpu": "cortex-a7"}, {"arch": "arm_32", "cpu": "cortex-a7"}),
        ({"cpu": "cortex-a7", "triple": "arm-linux-gnueabihf"}, {"arch": "arm_32", "cpu": "cortex-a7"}),
        ({"cpu": "sifive-e76"}, {"arch": "riscv_32", "cpu": "sifive-e76", "abi": "ilp32f"}),
        ({"triple": "RISCV64-linux-gnu"}, {"arch": "riscv_64", "triple": "riscv64-unknown-linux-gnu"}),
        ({"triple": "riscv32-unknown-elf"}, {"arch": "riscv_32"}),
        ({"arch": "arm64", "features": "+I8MM, bf16"}, {"arch": "arm_64", "features": ["+bf16", "i8mm"]}),
    ],
)
def test_spellings(given, meant):
    assert Target(**given) == Target(**meant)


def test_a_feature_brings_what_it_implies_and_leaves_with_what_it_needs():
    assert {"avx512f", "avx2", "fma", "sse4.2"} <= Target("x86_64", features="+avx512vnni").features
    lesser = Target(cpu="znver4", features="-avx512f").features
    assert "avx2" in lesser
    assert not any(name.startswith("avx512") for name in lesser)
    assert Target("x86_64", features="+avx2,-avx").cpu_data == 0xF
    assert not any(name.startswith("zv") for name in Target("rv32", features="+zvl256b,-zve32x").features)


def test_the_abi_follows_the_features():
    assert Target("riscv_32").library_name == "riscv_32"
    assert Target("riscv_32", features="+zve32f").library_name == "riscv_32-ilp32f"
    assert Target("riscv_32", features="+zve32f", abi="ilp32").library_name == "riscv_32"
    assert "f" in Target("riscv_32", abi="ILP32F").features


@pytest.mark.parametrize(
    ("options", "abi", "units"),
    [
        ({"arch": "arm_m"}, "soft", ""),
        ({"cpu": "cortex-m3"}, "soft", ""),
        ({"cpu": "cortex-m4"}, "soft", "dsp"),
        ({"cpu": "cortex-m4", "abi": "hard"}, "hard", "dsp vfp2sp"),
        ({"cpu": "cortex-m4", "abi": "softfp"}, "softfp", "dsp vfp2sp"),
        ({"cpu": "cortex-m4", "features": "+vfp4d16sp"}, "hard", "dsp vfp2sp"),
        ({"cpu": "cortex-m4", "triple": "thumbv7em-none-eabi"}, "soft", "dsp"),
        ({"cpu": "cortex-m7", "triple": "thumbv7em-none-eabihf"}, "hard", "dsp vfp2sp fp64"),
        ({"cpu": "cortex-m7", "abi": "hard", "features": "-fp64"}, "hard", "dsp vfp2sp"),
        ({"cpu": "cortex-m33"}, "soft", "dsp"),
        ({"cpu": "Cortex-M33", "triple": "arm-none-eabihf"}, "hard", "dsp vfp2sp"),
        ({"cpu": "cortex-m55"}, "hard", "dsp vfp2sp fp64 mve mve.fp"),
        ({"cpu": "cortex-m55", "abi": "soft"}, "soft", "dsp"),
        ({"cpu": "cortex-m55", "features": "-fpregs"}, "soft", "dsp"),
        ({"cpu": "cortex-m55", "features": "-vfp2sp,-fp64"}, "hard", "dsp mve"),
        (
            {"cpu": "cortex-m85", "triple": "thumbv8.1m.main-none-eabi"},
            "softfp",
            "dsp vfp2sp fp64 mve mve.fp",
        ),
    ],
)
def test_the_float_abi_and_the_units_of_a_cortex_m(options, abi, units):
    found = Target(**options)
    assert (found.library_name, found.abi, found.triple.endswith("hf")) == ("arm_m", abi, abi == "hard")
    assert found.features & {"dsp", "vfp2sp", "fp64", "mve", "mve.fp"} == set(units.split())
    assert eval(repr(found)) == found


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arch": "mips"}, "no library for the architecture 'mips'; there are arm_32"),
        ({"cpu": "hasswell"}, "did you mean haswell"),
        ({"arch": "arm_64", "cpu": "haswell"}, "unknown CPU 'haswell' for arm_64"),
        ({"arch": "x86_64", "features": "+avx512vni"}, "did you mean avx512vnni"),
        ({"arch": "x86_64", "cpu": "pentium4"}, "needs 64bit"),
        ({"arch": "x86_64", "features": "-sse"}, "needs sse2"),
        ({"arch": "x86_64", "features": "+soft-float"}, "with soft-float"),
        (
            {"arch": "arm_32", "cpu": "cortex-m4"},
            "cortex-m4 is a CPU of the architecture arm_m, and not of arm_32",
        ),
        ({"arch": "arm_m", "cpu": "cortex-a7"}, "cortex-a7 is a CPU of the architecture arm_32"),
        ({"cpu": "cortex-m0plus"}, "arm_m needs thumb2, which the CPU cortex-m0plus lacks"),
        ({"cpu": "cortex-m3", "abi": "hard"}, "ABI hard needs fpregs"),
        ({"cpu": "cortex-m55", "abi": "soft", "features": "+mve"}, "never uses fpregs.*use hard or softfp"),
        ({"cpu": "cortex-m4", "abi": "hard", "triple": "thumbv7em-none-eabi"}, "must end in eabihf"),
        ({"triple": "thumbv7m-none-elf"}, "must end in eabi or eabihf"),
        ({"arch": "riscv_32", "abi": "lp64"}, "choose from ilp32, ilp32f"),
        ({"cpu": "sifive-e31", "abi": "ilp32f"}, "ABI ilp32f needs f"),
        ({"arch": "riscv_64", "features": "+zcmp"}, "'zcmp' extension is incompatible"),
        ({"arch": "arm_64", "triple": "x86_64-linux-gnu"}, "not one for arm_64"),
        ({"triple": "riscv64-unknown-none-macho"}, "MachO"),
        ({"triple": "aarch64-unknown-linux-coff"}, "LLVM cannot compile"),
        ({"triple": "x86_64-linux-gnux32"}, "32-bit pointers"),
        ({"triple": "x86_64-pc-linus"}, "no system"),
        ({"triple": 'x86_64-linux"\n'}, "is not a triple"),
    ],
)
def test_bad_targets(options, message, capfd):
    with pytest.raises(InputError, match=message):
        Target(**options)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("options", [{"arch": 64}, {"cpu": ["haswell"]}, {"features": [1]}, {"features": 1}])
def test_wrong_types(options):
    with pytest.raises(TypeError):
        Target(**options)


def test_a_target_is_a_value():
    original = Target("arm_64", cpu="neoverse-v1", features="-sve")
    assert len({original, pickle.loads(pickle.dumps(original)), eval(repr(original))}) == 1
    assert original != Target("arm_64", cpu="neoverse-v1")
    assert Target("arm_64") != Target("arm_64", portable=True)
    with pytest.raises(dataclasses.FrozenInstanceError):
        original.cpu = "generic"


@pytest.mark.parametrize(
    ("triple", "magic"),
    [
        ("arm-none-eabi", b"\x7fELF"),
        ("arm64-apple-macosx14.0", b"\xcf\xfa\xed\xfe"),
        ("x86_64-w64-mingw32", b"\x64\x86"),
    ],
)
def test_the_triple_sets_the_object_format(triple, magic):
    module = binding.parse_assembly("define void @f() { ret void }")
    assert Target(triple=triple)._machine().emit_object(module).startswith(magic)


def test_a_new_architecture_needs_only_its_facts(tmp_path, monkeypatch):
    facts = {
        "aliases": ["newchip"],
        "pointer_bits": 32,
        "triple": "wasm32-unknown-unknown",
        "object_formats": ["Wasm"],
        "llvm_tables": "wasm",
        "default_cpu": "generic",
        "only_default_cpu": True,
        "own_features": ["vendor"],
        "abis": {"default": {"flags": [], "features": ["vendor"]}},
        "cpu_data": {"simd128": 0, "vendor": 1},
    }
    monkeypatch.setenv("TILEWRIGHT_LIBRARY", str(write_library(tmp_path, {"new": facts})))
    new = Target("newchip", features="+simd128")
    assert (new.arch, new.cpu_data, new.pointer_bits) == ("new", 3, 32)
    assert "vendor" not in new.llvm_features
    assert new._machine().emit_object(binding.parse_assembly("")).startswith(b"\0asm")


EVERY_USUAL_TARGET = """
import sys
from llvmlite import binding
from tilewright.machine import architectures, target, target_trial
from tilewright.support.errors import InputError

facts = architectures.facts_of(sys.argv[1])
edits = [sign + name for name in facts["cpu_data"] for sign in "+-"]
richest = max(facts["cpus"], key=lambda cpu: len(set(facts["cpus"][cpu]) & set(facts["cpu_data"])))
choices = [(cpu, None) for cpu in facts["cpus"]] + [(cpu, edit) for cpu in (None, richest) for edit in edits]
for cpu, features in choices:
    try:
        chosen = target.Target(sys.argv[1], cpu=cpu, features=features)
    except InputError:
        continue
    print(chosen, flush=True)
    chosen._machine().emit_object(binding.parse_assembly(target_trial._FUNCTION))
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", FACTS)
def test_llvm_accepts_every_target_that_is_not_tried_first(name):
    child = subprocess.run([sys.executable, "-c", EVERY_USUAL_TARGET, name], capture_output=True, text=True)
    assert (child.returncode, child.stderr) == (0, ""), child.stdout[-300:]
    assert child.stdout


def test_this_machine():
    this = Target.host()
    assert this is Target.host()
    assert this == Target() == Target(cpu="native")
    assert Target(portable=True).features == Target(this.arch).features
    facts = architectures.facts_of(this.arch)
    if facts["host"].get("ask_llvm"):
        usable = {name for name, has in binding.get_host_cpu_features().items() if has}
        assert usable >= this.features.intersection(facts["cpu_data"])


@pytest.fixture
def pretend(monkeypatch):
    """Stand in for the processor and the operating system."""

    def machine(triple, cpu, *, platform="linux", cpuid=None, hwcaps=None, sysctls=(), permission=0):
        monkeypatch.setattr(host, "triple", lambda: triple)
        monkeypatch.setattr(host, "cpu_name", lambda: cpu)
        monkeypatch.setattr(host.sys, "platform", platform)
        monkeypatch.setattr(binding, "get_host_cpu_features", lambda: cpuid)
        monkeypatch.setattr(host, "_auxiliary_value", lambda entry: hwcaps[entry])
        monkeypatch.setattr(host, "_sysctl", lambda name: int(name.rpartition("FEAT_")[2] in sysctls))
        monkeypatch.setattr(host, "_system_call", lambda *_: permission)

    return machine


X86 = "x86_64-unknown-linux-gnu"


def test_registers_that_the_system_does_not_save_are_not_used(pretend):
    pretend(X86, "znver4", cpuid={"avx512f": False, "avx512vnni": True, "avx2": True})
    assert Target.host().cpu_data == 0xCC1F


@pytest.mark.parametrize(("permission", "amx"), [(0, {"amx-tile", "amx-int8", "amx-bf16"}), (-1, set())])
def test_amx_needs_permission(pretend, permission, amx):
    pretend(X86, "sapphirerapids", cpuid={"amx-tile": True, "amx-int8": True}, permission=permission)
    assert {name for name in Target.host().features if name.startswith("amx")} == amx
    assert "avx512bf16" in Target.host().features


def test_a_cpu_newer_than_llvm_keeps_its_features(pretend):
    pretend(X86, "generic", cpuid={"avx2": True, "from-the-future": True})
    assert (Target.host().cpu, "avx2" in Target.host().features) == ("x86-64", True)


def test_arm_on_linux_with_sve_turned_off(pretend):
    pretend("aarch64-unknown-linux-gnu", "neoverse-v2", hwcaps={16: 1 << 20, 26: 1 << 13})
    assert Target.host().cpu_data == 1 | 1 << 12 | 1 << 13


def test_arm_on_macos_has_sme_without_sve(pretend):
    pretend(
        "arm64-apple-darwin24.0.0", "apple-m4", platform="darwin", sysctls=["FP16", "BF16", "SME", "SME2"]
    )
    assert Target.host().features & {"sme2", "sve", "i8mm"} == {"sme2"}
    assert Target.host()._object_format == "MachO"


def test_a_lesser_cpu_from_the_environment(pretend, monkeypatch):
    pretend(X86, "znver3", cpuid={"invpcid": False})
    monkeypatch.setenv("TILEWRIGHT_CPU", "Haswell")
    assert Target.host().features == Target(cpu="haswell").features - {"invpcid"}
    monkeypatch.setenv("TILEWRIGHT_CPU", "znver4")
    with pytest.raises(InputError, match="TILEWRIGHT_CPU is znver4, but this machine lacks its avx512"):
        Target.host()
    monkeypatch.setenv("TILEWRIGHT_CPU", "haswel")
    with pytest.raises(InputError, match="in TILEWRIGHT_CPU; did you mean haswell"):
        Target.host()
