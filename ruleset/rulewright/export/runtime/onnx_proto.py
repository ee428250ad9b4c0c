"""Rewriting the main graph of a ModelProto. All else in it, subgraphs and functions included, is left as it is."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper, shape_inference

from rulewright.export.runtime.dims import DeclinedError, Dim, Shape, Size, unknown_shape
from rulewright.export.runtime.driver import EditableProgram, Step
from rulewright.export.runtime.expr import Expr, unknown
from rulewright.export.runtime.onnx_read import OnnxNode, onnx_constant, onnx_type_name, read_onnx
from rulewright.export.runtime.onnx_write import draft_onnx
from rulewright.export.runtime.patterns import RuleSpec

STANDARD_DOMAINS = ("", "ai.onnx")
# Names that people give to sizes that they do not know, which two axes may share without being equal.
_NO_NAMES = ("", "?", "None", "-1", "*")


def subgraphs(node: Any) -> Iterator[Any]:
    """Every graph inside a node, at any depth."""
    pending = [node]
    while pending:
        for attribute in pending.pop().attribute:
            for graph in [attribute.g] if attribute.type == AttributeProto.GRAPH else attribute.graphs:
                pending += graph.node
                yield graph


def captured(node: Any) -> set[str]:
    """The names that the subgraphs of a node use. Some of them are their own."""
    inner = list(subgraphs(node))
    used = {name for graph in inner for part in graph.node for name in part.input}
    return used | {output.name for graph in inner for output in graph.output}


def named_size(dim: Any, sizes: dict[str, Size]) -> Dim:
    """A size from its number or its name. A negative number is one more way to say that it is unknown."""
    if isinstance(dim, int):
        return dim if dim >= 0 else Size()
    return Size() if dim is None or dim in _NO_NAMES else sizes.setdefault(dim, Size())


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


@dataclass(eq=False)
class _Slot:
    """A node, and where it sorts among the others."""

    node: Any
    place: tuple[int, ...]


class OnnxProgram(EditableProgram):
    """A copy of a model. Its values are names. `load` reads an external tensor, or gives None."""

    def __init__(self, model: Any, load: Callable[[Any], Any] = lambda tensor: None) -> None:
        super().__init__()
        self.model, self.load = onnx.ModelProto(), load
        self.model.CopyFrom(model)
        graph = self.model.graph
        self.opset = max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=0)
        nodes = in_order(graph.node)
        if len(nodes) < len(graph.node):
            raise ValueError("the graph has a cycle")
        # An initializer that is also an input is a default, which the caller may replace.
        fed = {value.name for value in graph.input} if model.ir_version >= 4 else set()
        self.tensors = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in fed}
        self.makers: dict[str, _Slot] = {}
        self.uses: dict[str, list[_Slot]] = defaultdict(list)
        self.slots = dict.fromkeys(self._add(node, (at,)) for at, node in enumerate(nodes))
        # These names are used where we change nothing, so they must stay.
        self.pinned = {value.name for value in graph.output}.union(*map(captured, nodes))
        self.pinned |= {note.tensor_name for note in graph.quantization_annotation}
        self.pinned |= {pair.key for part in model.training_info for pair in part.update_binding}
        self.pinned |= {name for part in model.training_info for node in part.algorithm.node for name in node.input}
        everything = [graph, *(inner for node in nodes for inner in subgraphs(node))]
        self.names = {name for g in everything for node in g.node for name in (node.name, *node.output)}
        self.names |= {value.name for g in everything for value in (*g.input, *g.initializer)}
        self.removed: set[str] = set()
        self.types, self.sizes, self.counter = self._inferred(nodes), dict[str, Size](), itertools.count()

    def _add(self, node: Any, place: tuple[int, ...]) -> _Slot:
        slot = _Slot(node, place)
        self.makers.update((name, slot) for name in node.output if name)
        for name in node.input:
            self.uses[name].append(slot)
        return slot

    def _inferred(self, nodes: list[Any]) -> dict[str, Any]:
        """The type of each value. What a model says of standard operators may be stale, so that is inferred anew."""
        graph, light = self.model.graph, onnx.ModelProto(ir_version=max(self.model.ir_version, 4))
        light.opset_import.extend(self.model.opset_import)
        light.functions.extend(self.model.functions)
        light.graph.node.extend(nodes)
        light.graph.input.extend(value for value in graph.input if value.name not in self.tensors)
        for name, tensor in self.tensors.items():
            if len(tensor.dims) <= 1 and sum(tensor.dims) <= 64 and tensor.data_location != TensorProto.EXTERNAL:
                light.graph.initializer.append(tensor)
            else:
                light.graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))
        foreign = {name for node in nodes if node.domain not in STANDARD_DOMAINS for name in node.output}
        light.graph.value_info.extend(value for value in (*graph.value_info, *graph.output) if value.name in foreign)
        for dim in (d for v in (*light.graph.input, *light.graph.value_info) for d in v.type.tensor_type.shape.dim):
            if dim.dim_value < 0 or (dim.HasField("dim_param") and dim.dim_param in _NO_NAMES):
                dim.Clear()
        with suppress(shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            light = shape_inference.infer_shapes(light, data_prop=True)
        return {value.name: value.type for value in (*light.graph.input, *light.graph.value_info)}

    def operands(self, value: str) -> list[str | None]:
        return [name or None for name in self.makers[value].node.input] if value in self.makers else []

    def readers(self, value: str) -> list[str | None]:
        found = [name or None for slot in self.uses[value] for name in slot.node.output or [""]]
        return [*found, None] if value in self.pinned else found

    def values(self) -> list[str]:
        return [name for slot in sorted(self.slots, key=lambda slot: slot.place) for name in slot.node.output if name]

    def declared(self, value: str) -> tuple[str, Shape]:
        if value in self.tensors:
            return onnx_type_name(self.tensors[value].data_type), tuple(self.tensors[value].dims)
        given = self.types.get(value, onnx.TypeProto()).tensor_type
        if not given.HasField("shape"):
            return onnx_type_name(given.elem_type), unknown_shape()
        dims = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in given.shape.dim]
        return onnx_type_name(given.elem_type), tuple(named_size(dim, self.sizes) for dim in dims)

    def read(self, value: str, inputs: list[Any]) -> Expr:
        if value in self.tensors:
            return self._tensor(self.tensors[value])
        node = self.makers[value].node if value in self.makers else None
        if node is None or node.domain not in STANDARD_DOMAINS or value != node.output[0]:
            raise DeclinedError("it is an input, or comes from an unknown operator")
        attributes = {
            given.name: self._tensor(given.t) if given.HasField("t") else helper.get_attribute_value(given)
            for given in node.attribute
        }
        return read_onnx(OnnxNode(node.op_type, attributes, inputs, self.opset, *self.declared(value)))

    def _tensor(self, tensor: Any) -> Expr:
        dtype = onnx_type_name(tensor.data_type)
        array = None
        with suppress(ValueError, TypeError, KeyError):  # The data may have been stripped.
            array = self.load(tensor) if tensor.data_location == TensorProto.EXTERNAL else numpy_helper.to_array(tensor)
        if array is not None:
            return onnx_constant(array, dtype)
        found = unknown(dtype, tuple(tensor.dims))
        found.is_constant = True
        return found

    def replace(self, step: Step) -> list[str]:
        name, drafts = step.root.source, draft_onnx(step, self.opset)
        old, new = self.makers[name], list[str]()
        texts = [name, old.node.name, old.node.doc_string, *(x for draft in drafts for x in draft.inputs)]
        if any(isinstance(x, bytes) for x in (*texts, *(x for slot in self.uses[name] for x in slot.node.input))):
            raise DeclinedError("protobuf does not write a name that is not UTF-8")
        if drafts[-1].op_type == "Identity" and len(drafts) == 1 and name not in self.pinned:
            self._redirect(name, drafts[0].inputs[0])
            drafts = []
        for at, (op_type, inputs, attributes) in enumerate(drafts):
            is_last = at == len(drafts) - 1
            new.append(name if is_last else self._fresh(op_type))
            if op_type == "Constant" and not is_last and self.model.ir_version >= 4:
                self.tensors[new[-1]] = tensor = self.model.graph.initializer.add()
                tensor.CopyFrom(attributes["value"])
                tensor.name = new[-1]
                continue
            node = helper.make_node(op_type, [new[x] if isinstance(x, int) else x for x in inputs], [new[-1]])
            node.attribute.extend(helper.make_attribute(key, given) for key, given in attributes.items())
            node.name = old.node.name if is_last else new[-1]
            if is_last:
                node.metadata_props.extend(old.node.metadata_props)
                node.doc_string = old.node.doc_string
            self.slots[self._add(node, (*old.place, at))] = None
        self._remove(old)
        return [value for value in new if value in self.makers]

    def _fresh(self, op_type: str) -> str:
        return next(name for at in self.counter if (name := f"rewritten_{op_type}_{at}") not in self.names)

    def _redirect(self, old: str, new: str) -> None:
        for slot in self.uses.pop(old, []):
            slot.node.input[:] = [new if name == old else name for name in slot.node.input]
            self.uses[new].append(slot)

    def _remove(self, first: _Slot) -> None:
        """Drop a node, and whatever only it needed. An operator that we do not know may do more than give a value."""
        pending = [first]
        while pending:
            slot = pending.pop()
            del self.slots[slot]
            for name in slot.node.output:
                if self.makers.get(name) is slot:
                    self.removed.add(name)
                    del self.makers[name]
            for name in dict.fromkeys(slot.node.input):
                self.uses[name] = [other for other in self.uses[name] if other is not slot]
                maker = self.makers.get(name)
                if maker is None:
                    self.removed.update([name] if name in self.tensors and not self.readers(name) else [])
                elif maker.node.domain in STANDARD_DOMAINS and not any(map(self.readers, maker.node.output)):
                    pending += [] if maker in pending else [maker]

    def finished(self) -> Any:
        """The model with every step made."""
        graph = self.model.graph
        nodes = [slot.node.SerializeToString() for slot in sorted(self.slots, key=lambda slot: slot.place)]
        del graph.node[:]
        graph.node.extend(map(onnx.NodeProto.FromString, nodes))
        for entries in (graph.initializer, graph.value_info, graph.input):
            for at in reversed(range(len(entries))):
                if entries[at].name in self.removed:
                    del entries[at]
        return self.model


def rewrite_proto(model: Any, rules: Sequence[RuleSpec], cheaper_only: bool) -> Any:
    program = OnnxProgram(model)
    return program.finished() if program.rewrite(rules, cheaper_only) else program.model
