"""IREE's names for the entry points, as adapters in LLVM IR."""

from tilewright.compiler import ir, permission, signatures
from tilewright.compiler.signatures import Signature
from tilewright.library import Library
from tilewright.machine.target import Target

PREFIX = "iree_uk_"
OPERATIONS = ("mmt4d", "mmt4d_info", "pack", "unpack", "query_tile_sizes_2d", "conv_nchwc", "conv_nchwc_info")
# The operations that once took a pointer to a struct of their arguments, and the places of the arguments
# that the struct did not have yet: the strides of dimension 1.
_NOT_IN_STRUCT: dict[str, tuple[int, ...]] = {"mmt4d": (), "pack": (3, 7), "unpack": (3, 7)}
# IREE keeps the struct form of mmt4d under a name of its own.
NAMES = {PREFIX + operation: operation for operation in OPERATIONS} | {f"{PREFIX}mmt4d_p": "mmt4d"}
_TAKE_CPU_DATA = ("mmt4d", "mmt4d_info", "conv_nchwc", "conv_nchwc_info")
# IREE sets none of the bits of cpu_data from this one up.
_FIRST_OWN_BIT = 56
# On a CPU without it, IREE aborts at the sight of a tile that needs it. It asks for none of their shapes.
_HIDDEN_FEATURE = "sme"


def expected_signature(name: str, declared: Signature, library: Library) -> Signature:
    """The form of `name` that is nearest to how a module declares it."""
    own = signatures.of_symbol(library, f"tw_{NAMES[name]}")
    takes_struct = name.endswith("_p") or (NAMES[name] in _NOT_IN_STRUCT and len(declared.parameters) == 1)
    # IREE's compiler declares a status that nothing reads.
    result = "i32" if (own.result, declared.result) == ("void", "i32") else own.result
    return Signature(result, ("ptr",) if takes_struct else own.parameters)


def _loaded_from_struct(body: ir.Body, address: ir.Value, operation: str) -> list[ir.Value]:
    """Each argument. A stride that the struct lacks is 1."""
    types = body.module.declared(f"tw_{operation}").parameters
    present = [number for number in range(len(types)) if number not in _NOT_IN_STRUCT[operation]]
    struct = f"{{{', '.join(types[number] for number in present)}}}"
    arguments: list[ir.Value] = [1] * len(types)
    for field, number in enumerate(present):
        place = body.value(f"getelementptr inbounds {struct}, ptr {address}, i32 0, i32 {field}")
        arguments[number] = body.value(f"load {types[number]}, ptr {place}")
    return arguments


def _edited_cpu_data(body: ir.Body, given: ir.Value, target: Target) -> str:
    """IREE's cpu_data, with those features of the target that IREE has no bit for."""
    bits = target._facts["cpu_data"]
    # One IREE program runs on any system, so it cannot make a system call to ask for registers.
    features = (_HIDDEN_FEATURE, *permission.features_on_request(target))
    hidden = sum(1 << bits[name] for name in features if name in bits)
    edited, word = body.value("alloca [8 x i64]"), body.value(f"load i64, ptr {given}")
    word = body.value(f"and i64 {word}, {~hidden}")
    word = body.value(f"or i64 {word}, {target.cpu_data >> _FIRST_OWN_BIT << _FIRST_OWN_BIT}")
    body.do(f"store i64 {word}, ptr {edited}")
    return edited


def adapters(forms: dict[str, Signature], target: Target, *, exported: bool = False) -> str:
    """A module that defines each of these names, with its signature, as a call of our entry point."""
    module = ir.Module(target)
    for name, form in forms.items():
        operation = NAMES[name]
        arguments: list[ir.Value] = [f"%p{number}" for number in range(len(form.parameters))]
        parameters = map(ir.typed, form.parameters, arguments)
        body = module.function(f"{form.result} @{name}", parameters, "alwaysinline")
        if form.parameters != module.declared(f"tw_{operation}").parameters:
            arguments = _loaded_from_struct(body, arguments[0], operation)
        if exported and operation in _TAKE_CPU_DATA:
            arguments[-1] = _edited_cpu_data(body, arguments[-1], target)
        result = body.call(f"tw_{operation}", *arguments)
        body.do("ret void" if form.result == "void" else f"ret {form.result} {result or 0}")
    return str(module)
