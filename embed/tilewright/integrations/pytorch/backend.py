"""The two ways in, and the order of the passes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram, ModuleCallEntry
from torch.export.graph_signature import InputKind
from torch.fx import Graph, GraphModule, Node

from . import binding, joining, layouts, nodes, tidying
from .matching import Left, Matcher
from .options import Options
from .report import Report


def _rewrite(graph: Graph, weights: set[Node], options: Options) -> None:
    report, matcher = Report(), Matcher(weights, options.storage)
    tidying.tidy(graph)
    left = set()
    for node in list(graph.nodes):
        try:
            if not node._erased and (layer := matcher.take(node)):
                report.taken[layer] += 1
        except Left as reason:
            report.left[nodes.name_of(node), str(reason)] += 1
            left.add(node)
    for node in graph.nodes:
        is_call = node.op.startswith("call") and isinstance(nodes.traced(node), torch.Tensor | tuple)
        if is_call and node not in left and not nodes.is_ours(node):
            report.others[nodes.name_of(node) or getattr(node.target, "__name__", str(node.target))] += 1
    layouts.restore_strides(graph)
    joining.join_projections(graph)
    report.publish(options.report)


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="tilewright", options=...)` calls for each graph."""
    if mode not in (None, "default"):
        raise ValueError(f"tilewright has no mode {mode!r}; leave it out")
    inputs = zip(module.graph.find_nodes(op="placeholder"), example_inputs, strict=True)
    # Dynamo tags a module's parameters and buffers.
    weights = {
        node
        for node, value in inputs
        if isinstance(value, torch.nn.Parameter)
        or "_dynamo_static_input_type" in node.meta.get("tensor_dict", ())
    }
    _rewrite(module.graph, weights | set(module.graph.find_nodes(op="get_attr")), Options.of(options or {}))
    binding.bind(module.graph)
    module.recompile()
    return module.forward


def convert(program: ExportedProgram, **options: Any) -> ExportedProgram:
    """A copy of an exported program, whose layers are our operators. The two share their weights."""
    chosen = Options.of(options)
    if not isinstance(program, ExportedProgram):
        raise TypeError(f"convert takes what torch.export.export returns, not a {type(program).__name__}")
    graph, signature = copy.deepcopy(program.graph), copy.deepcopy(program.graph_signature)
    inputs = list(zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True))
    # A copy of a graph renames the nodes that are called after Python's builtins, such as `input`.
    for node, original in zip(graph.nodes, program.graph.nodes, strict=True):
        node.name = original.name
    module = GraphModule(program.graph_module, graph)
    module.meta.update(program.graph_module.meta)
    # The signatures of inner modules name nodes that may be fused away.
    root, *inner = program.module_call_graph
    calls = [copy.copy(root), *(ModuleCallEntry(each.fqn) for each in inner)]
    with module._set_replace_hook(signature.get_replace_hook()):
        _rewrite(graph, {node for node, spec in inputs if spec.kind != InputKind.USER_INPUT}, chosen)
    module.recompile()
    return ExportedProgram(
        module,
        graph,
        signature,
        program.state_dict,
        program.range_constraints,
        calls,
        program.example_inputs,
        program.constants,
        verifiers=program.verifiers,
    )
