"""The two ways in, and the order of the passes."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.export import ExportedProgram, ModuleCallEntry
from torch.export.graph_signature import InputKind
from torch.fx import Graph, GraphModule, Node

from . import binding, composites, joining, layouts, nodes, tidying
from .matching import Left, Matcher
from .options import Options
from .report import Report


def _unwritten(graph: Graph, weights: set[Node]) -> set[Node]:
    """A buffer that the graph writes to, such as a cache of keys, must not be quantised or kept packed."""
    writers = (node for node in graph.nodes if nodes.is_in_place(node) or nodes.name_of(node) == "setitem")
    written = {nodes.storage_of(each) for node in writers for each in node.all_input_nodes[:1]} - {None}
    return {each for each in weights if nodes.storage_of(each) not in written}


def _rewrite(graph: Graph, weights: set[Node], options: Options) -> None:
    called = {getattr(node.target, "__name__", "") for node in graph.nodes}
    has_tangents = any(name.endswith("dual_level") for name in called)
    may_autocast = torch.is_autocast_enabled("cpu") or "_enter_autocast" in called
    weights = _unwritten(graph, weights | set(graph.find_nodes(op="get_attr")))
    report, matcher = Report(), Matcher(weights, options.storage, has_tangents, may_autocast)
    tidying.tidy(graph)
    composites.open_composites(graph)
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


def _is_weight(node: Node, value: object) -> bool:
    """Dynamo tags a module's parameters and buffers."""
    return isinstance(value, torch.nn.Parameter) or "_dynamo_static_input_type" in node.meta.get(
        "tensor_dict", ()
    )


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
    chosen, graph = Options.of(options or {}), module.graph
    original: Callable[..., Any] = GraphModule(module, copy.deepcopy(graph)).forward
    inputs = zip(graph.find_nodes(op="placeholder"), example_inputs, strict=True)
    _rewrite(graph, {node for node, value in inputs if _is_weight(node, value)}, chosen)
    if not any(map(nodes.is_ours, graph.nodes)):
        return original
    binding.bind(graph)
    module.recompile()

    def run(*inputs: Any) -> Any:
        # Any input may carry a tangent, and Dynamo does not compile anew for that.
        return (module.forward if forward_ad._current_level < 0 else original)(*inputs)

    return run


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
    _rewrite(graph, {node for node, spec in inputs if spec.kind != InputKind.USER_INPUT}, chosen)
    results: Any = graph.output_node().args[0]
    for result, output in zip(results, signature.output_specs, strict=True):
        if isinstance(result, Node):
            output.arg.name = result.name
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
