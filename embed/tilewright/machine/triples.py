"""Checks and completes LLVM's target triples."""

import re

import llvmlite.binding as binding

from tilewright.support.errors import InputError

from . import architectures, host
from .architectures import Facts


def machine_of(triple: str) -> str:
    return triple.strip().lower().partition("-")[0]


def is_host(facts: Facts) -> bool:
    return architectures.answers_to(facts, machine_of(host.triple()))


def triple_of(facts: Facts, abi: str) -> str:
    return facts["abis"][abi].get("triple", facts["output_triple"])


def checked_triple(facts: Facts, given: str) -> str:
    """The triple in its full form, machine-vendor-system[-environment], which is all that LLVM reads."""
    name, text = facts["name"], given.strip().lower()
    if not re.fullmatch(r"\w[\w.]*(-[\w.]+){1,4}", text, re.ASCII):
        raise InputError(f"{given[:60]!r} is not a triple such as {facts['output_triple']}")
    if text == host.triple() and is_host(facts):
        return text
    machine, *rest = text.replace("w64-mingw32", "pc-windows-gnu").split("-")
    own_machine = machine_of(facts["triple"])
    is_own = machine in (own_machine, *facts.get("shared_triples", ()))
    if not is_own and not architectures.answers_to(facts, machine):
        raise InputError(f"the triple {text} is not one for {name}")
    if rest[0] != "unknown" and binding.get_triple_parts(f"{own_machine}-{rest[0]}").Vendor == "unknown":
        rest.insert(0, "unknown")
    if len(rest) == 2 and re.fullmatch(r"elf|eabi(hf)?", rest[1]):
        rest.insert(1, "none")
    triple = "-".join([own_machine, *rest])
    parts = binding.get_triple_parts(triple)
    if len(rest) < 2 or (parts.OS == "unknown" and rest[1] not in ("none", "unknown")):
        raise InputError(f"the triple {text} names no system that LLVM knows; use 'none' for bare metal")
    if parts.ObjectFormat not in facts["object_formats"]:
        raise InputError(f"the triple {text} asks for {parts.ObjectFormat}, which {name} does not have")
    if re.search(r"(x|ilp)32$", parts.Env) and facts["pointer_bits"] != 32:
        raise InputError(f"the triple {text} has 32-bit pointers, and {name} has not")
    return triple
