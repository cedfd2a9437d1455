"""How compiled code asks Linux for the registers that a process must ask for: those of AMX.

The code keeps no state, so each call that would use them asks, and takes another tile on a refusal.
"""

import re
from collections.abc import Iterable

import llvmlite.binding as binding

from tilewright.machine.target import Target

from . import ir

# `i1 ()`: whether the process may use them. The library calls it, and the linker supplies it.
FUNCTION = "tw_has_permission"

_SYSTEM_CALL = "tw_system_call"
_SYSTEM_CALL_DEFINITION = re.compile(rf"^define [^\n]*@{_SYSTEM_CALL}\b.*?^}}$", re.MULTILINE | re.DOTALL)


def features_on_request(target: Target) -> dict[str, list[int]]:
    """Each with the number and the arguments of the system call that asks for it."""
    return target._facts["host"].get("linux_permissions", {})


def is_needed(features: Iterable[str], target: Target) -> bool:
    """Whether a tile with these features has to ask. Other systems switch the registers on unasked."""
    has_any = not features_on_request(target).keys().isdisjoint(features)
    return has_any and binding.get_triple_parts(target.triple).OS == "linux"


def if_refused(target: Target) -> Target:
    """What is left of a target to plan for, when the system says no."""
    return target._without(features_on_request(target))


def ask(body: ir.Body) -> str:
    """Writes the request, and gives an i1: whether it is granted."""
    return body.value(ir.call(body.module.address(FUNCTION)[1:], [], "zeroext i1"))


def definition(target: Target) -> str:
    """A module that defines FUNCTION."""
    module = ir.Module(target)
    body, granted = module.function(f"linkonce_odr zeroext i1 @{FUNCTION}", [], "alwaysinline"), "true"
    if is_needed(requests := features_on_request(target), target):
        (request,) = requests.values()
        code = target._facts["host"]["linux_system_call"]
        module.machine_code(f"internal i64 @{_SYSTEM_CALL}", ["i64"] * len(request), code)
        # A granted request stays granted, so memory(none) lets LLVM merge requests and hoist them.
        status = body.value(f"{ir.call(_SYSTEM_CALL, body.words(request), 'i64')} memory(none) willreturn")
        granted = body.compare("eq", status, 0)
    body.do(f"ret i1 {granted}")
    return str(module)


def asking_through(function: str, linked: str) -> str:
    """Linked IR whose requests go to an outside function that works like libc's `syscall`."""
    rest, count = _SYSTEM_CALL_DEFINITION.subn("", linked)
    if not count:
        return linked
    calling = re.sub(rf"@{_SYSTEM_CALL}[.\d]*\(", f"@{function}(", rest)
    return f"{calling}\ndeclare i64 @{function}(i64, i64, i64) nounwind\n"
