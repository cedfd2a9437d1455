"""The C header of a compiled file."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from tilewright.machine.target import Target
from tilewright.ops.dense.emitter import BAD_SIZE, DONE, NO_PERMISSION, NO_SCRATCH

from .exports import Exports, returns_size
from .graph.indices import size_text
from .source import Source

if TYPE_CHECKING:
    from .network.source import NetworkSource

_WIDTH = 110
_COMMON = f"""\
#ifndef TILEWRIGHT_STATUS
#define TILEWRIGHT_STATUS
// Nothing has been written unless a function returns TW_DONE.
enum {{ TW_DONE = {DONE}, TW_BAD_SIZE = {BAD_SIZE}, TW_NO_SCRATCH = {NO_SCRATCH} }};
#endif
#define TW_NO_PERMISSION {NO_PERMISSION}"""
_PURPOSES = {
    "_scratch_size": "Bytes of `scratch`, at any alignment: enough for these sizes and for all smaller ones.",
    "_packed_rhs_size": "Bytes of `packed_rhs`, which is fastest on a multiple of 64.",
    "_pack_rhs": "Packs a dense rhs. The layout belongs to this object file: do not store it for another.",
    "_imported_rhs_size": "Bytes of `imported_rhs`, or 0 for sizes that the format cannot have. "
    "It must start on a multiple of 4, and is fastest on one of 64.",
    "_import_rhs": "Rearranges N rows of blocks, as a GGUF file has them, in the same way for every CPU.",
    "": "The whole product, on the calling thread.",
    "_dispatch": "Part `id` of `count`, from 0. The parts can run at once, each with its own `scratch`.",
}
_NETWORK_PURPOSES = {
    "_scratch_size": "Bytes of `scratch` for these sizes, at any alignment, or 0 for sizes that are refused.",
    "": "The whole function, on the calling thread.",
    "_dispatch": "Part `id` of `count` of one stage, both from 0. The parts of a stage can run at once, "
    "and must all end before the next stage starts. They share `scratch`, and each has its `own_scratch`.",
}


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent="// ", subsequent_indent="// ")


def _cpu_data_bits(target: Target) -> Iterator[str]:
    yield "// The bits of cpu_data[0]. Set those that the CPU and the system support; clear the other words."
    for feature, bit in target._facts["cpu_data"].items():
        yield f"#define TW_CPU_{_macro(feature)} (UINT64_C(1) << {bit})"


def _macro(name: str) -> str:
    return re.sub(r"\W", "_", name.upper(), flags=re.ASCII)


def _declarations(interface: Exports, purposes: Mapping[str, str]) -> Iterator[str]:
    for suffix, parameters in interface.exports.items():
        head = f"{'size_t' if returns_size(suffix) else 'int32_t'} {interface.symbol}{suffix}("
        # A tilde keeps each parameter on one line.
        listed = ", ".join((c_type + name).replace(" ", "~") for name, c_type in parameters) or "void"
        wrapped = textwrap.fill(
            f"{listed});", _WIDTH, initial_indent=head, subsequent_indent=" " * 4, break_long_words=False
        )
        yield from ("", *_comment(purposes[suffix]), wrapped.replace("~", " "))


def _network_section(source: "NetworkSource") -> Iterator[str]:
    interface, network = source.interface, source.network
    yield "// Tensors are dense and row-major. A result overlaps no other tensor, and no scratch memory."
    shapes = [each.shape for each in network.buffers] + [each.shape for each in network.results]
    elements = [*(each.element for each in network.arguments), *network.result_elements]
    for name, shape, element in zip(interface.tensor_names, shapes, elements, strict=True):
        yield f"//   {name}{''.join(f'[{size_text(size)}]' for size in shape) or '[1]'} of {element}"
    name = _macro(interface.symbol)
    yield from ("", f"#define {name}_STAGES {len(source.calls)}")
    yield from (
        "// Bytes of `own_scratch`, at any alignment.",
        f"#define {name}_OWN_SCRATCH {source.own_scratch}",
    )
    if source.static_scratch is not None:
        yield from (
            "// Enough `scratch` for any sizes.",
            f"#define {name}_MAX_SCRATCH {source.static_scratch}",
        )
    yield from _declarations(interface, _NETWORK_PURPOSES)


def _section(source: "Source | NetworkSource") -> Iterator[str]:
    return _product_section(source) if isinstance(source, Source) else _network_section(source)


def _product_section(source: Source) -> Iterator[str]:
    interface = source.interface
    function = interface.function
    start = " + acc" if function.fill is None else f" + {function.fill:g}" if function.fill else ""
    steps = "".join(f", then {step}" for step in interface.epilogue.in_words())
    overlap = "may be acc, but overlaps nothing else" if function.fill is None else "overlaps no input"
    yield from _comment(f"{function.op}: result = lhs * rhs{start}{steps}. The result {overlap}.")
    for name, operand in interface.operands.items():
        shape = "".join(f"[{interface.static.get(axis, axis)}]" for axis in operand.axes)
        apart = f", rows {name}_stride elements apart" if interface.has_stride(name) else ""
        if name == "rhs" and interface.weights:
            format, activations, block = interface.weights
            yield f"//   imported_rhs{shape} of {format.name} in blocks of {block}, by lhs as {activations}"
        else:
            yield f"//   {name}{shape} of {interface.element(name).name}{apart}"
    for each in interface.epilogue.parameters:
        axes = (axis for axis in each.axes if axis in interface.axes)
        shape = "".join(f"[{interface.static.get(axis, axis)}]" for axis in axes) or "[1]"
        apart = f", rows {each.name}_stride elements apart" if interface.is_strided(each) else ""
        yield f"//   {each.name}{shape} of {each.element.name}{apart}"
    yield ""
    yield "// Enough `scratch` for any sizes."
    yield f"#define {_macro(interface.symbol)}_MAX_SCRATCH {source.most_scratch}"
    yield from _declarations(interface, _PURPOSES)


def text(sources: "Sequence[Source | NetworkSource]", target: Target) -> str:
    guard = f"TILEWRIGHT_{sources[0].interface.symbol}_H"
    parts = [
        f"// For {target.cpu}, {target.triple}.",
        f"#ifndef {guard}\n#define {guard}",
        "#include <stddef.h>\n#include <stdint.h>",
        _COMMON,
        *(["\n".join(_cpu_data_bits(target))] if target.portable else []),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *("\n".join(_section(source)) for source in sources),
        "#ifdef __cplusplus\n}\n#endif",
        "#endif\n",
    ]
    return "\n\n".join(parts)
