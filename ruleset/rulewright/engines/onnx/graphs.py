"""The structure of a GraphProto: its subgraphs, the order of its nodes, and the types of its values."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper, shape_inference

from rulewright.engines.constants import LONGEST_SHAPE
from rulewright.engines.onnx.reader import NO_NAMES
from rulewright.engines.onnx.standard import STANDARD_DOMAINS


def messages_in(root: Any, kind: type) -> Iterator[Any]:
    """Every part of this kind, wherever it stands: in attributes, subgraphs, functions and training graphs too."""
    pending = [root]
    while pending:
        message = pending.pop()
        if isinstance(message, kind):
            yield message
        # To list the fields of a tensor would copy its data.
        for field, value in () if isinstance(message, TensorProto) else message.ListFields():
            if field.message_type is not None:
                pending += [value] if hasattr(value, "ListFields") else value


def subgraphs(node: Any) -> Iterator[Any]:
    """Every graph inside a node, at any depth."""
    for attribute in node.attribute:
        if attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
            yield from messages_in(attribute, onnx.GraphProto)


def captured(node: Any) -> set[str]:
    """The names that the subgraphs of a node use. Some of them are their own."""
    inner = list(subgraphs(node))
    used = {name for graph in inner for part in graph.node for name in part.input}
    return used | {output.name for graph in inner for output in graph.output}


def nodes_run_by(node: Any, functions: Mapping[tuple[str, str], Any]) -> list[Any]:
    """The node, and those in its subgraphs and in the functions that it calls, at any depth."""
    nodes, uncalled = [node], dict(functions)
    for each in nodes:
        nodes += [inner for given in each.attribute for graph in (given.g, *given.graphs) for inner in graph.node]
        if function := uncalled.pop((each.domain, each.op_type), None):
            nodes += function.node
    return nodes


def fixed_names(model: Any) -> set[str]:
    """The names that are used other than as operands in the main graph, and so must stay."""
    graph = model.graph
    names = {value.name for value in graph.output}.union(*map(captured, graph.node))
    names |= {note.tensor_name for note in graph.quantization_annotation}
    names |= {pair.key for part in model.training_info for pair in part.update_binding}
    return names | {name for part in model.training_info for node in part.algorithm.node for name in node.input}


def all_names(graph: Any) -> set[str]:
    """The names of the nodes and values, in subgraphs too."""
    graphs = [graph, *(inner for node in graph.node for inner in subgraphs(node))]
    names = {name for each in graphs for node in each.node for name in (node.name, *node.output)}
    return names | {value.name for each in graphs for value in (*each.input, *each.initializer)}


def in_order(nodes: Sequence[Any]) -> list[Any]:
    """The nodes with operands first, moved as little as can be. Any that lie on a cycle are missing."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    needs = [{makers[name] for name in (*node.input, *captured(node)) if name in makers} for node in nodes]
    waiting = defaultdict(list)
    for at, needed in enumerate(needs):
        for other in needed:
            waiting[other].append(at)
    ready, order = [at for at, needed in enumerate(needs) if not needed], []
    while ready:
        at = heapq.heappop(ready)
        order.append(nodes[at])
        for other in waiting[at]:
            needs[other].remove(at)
            if not needs[other]:
                heapq.heappush(ready, other)
    return order


def set_nodes(graph: Any, nodes: Sequence[Any]) -> None:
    """Give a graph these nodes, some of which may be its own."""
    serialised = [node.SerializeToString() for node in nodes]
    del graph.node[:]
    graph.node.extend(map(onnx.NodeProto.FromString, serialised))


def inferred_types(model: Any, nodes: Sequence[Any], constants: Mapping[str, Any]) -> dict[str, Any]:
    """The TypeProto of each value. What a model says of standard operators may be stale, so that is inferred anew."""
    graph, light = model.graph, onnx.ModelProto(ir_version=max(model.ir_version, 4))
    light.opset_import.extend(model.opset_import)
    light.functions.extend(model.functions)
    light.graph.node.extend(nodes)
    light.graph.input.extend(value for value in graph.input if value.name not in constants)
    for name, tensor in constants.items():
        # Shape inference is given the elements of a vector that may hold sizes.
        is_short = len(tensor.dims) <= 1 and sum(tensor.dims) <= LONGEST_SHAPE
        if is_short and tensor.data_location != TensorProto.EXTERNAL:
            light.graph.initializer.append(tensor)
        elif isinstance(name, str):
            light.graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
    foreign = {name for node in nodes if node.domain not in STANDARD_DOMAINS for name in node.output}
    light.graph.value_info.extend(value for value in (*graph.value_info, *graph.output) if value.name in foreign)
    for value in (*light.graph.input, *light.graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value < 0 or (dim.HasField("dim_param") and dim.dim_param in NO_NAMES):
                dim.Clear()
    with suppress(shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        light = shape_inference.infer_shapes(light, data_prop=True)
    return {value.name: value.type for value in (*light.graph.input, *light.graph.value_info)}
