"""Reading and editing the main graph of a ModelProto. All else in it, subgraphs and functions included, stays."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, cast

import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from rulewright.engines.onnx.drafts import Draft, drafts_in
from rulewright.engines.onnx.graphs import (
    all_names,
    captured,
    fixed_names,
    in_order,
    inferred_types,
    nodes_run_by,
    set_nodes,
)
from rulewright.engines.onnx.reader import OnnxReader
from rulewright.engines.onnx.standard import STANDARD_DOMAINS, Tensor, type_with
from rulewright.engines.onnx.writer import OnnxWriter
from rulewright.engines.terms import DeclinedError
from rulewright.ir.dtypes import FOREIGN, DType
from rulewright.ir.term import Term

# Before this version of the format, each initializer is listed among the inputs, and is a constant all the same.
_FREE_INITIALIZERS = 4


class ProtoReader(OnnxReader):
    """It reads a copy of the model, and its values are names. `load` reads an external tensor, or gives None."""

    def __init__(self, model: Any, load: Callable[[Any], Any] = lambda tensor: None) -> None:
        opsets = [entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS]
        super().__init__(max(opsets, default=0))
        self.model, self._load = onnx.ModelProto(), load
        self.model.CopyFrom(model)
        graph = self.model.graph
        self.nodes = in_order(graph.node)
        if len(self.nodes) < len(graph.node):
            raise ValueError("the graph has a cycle")
        # An initializer that is also an input is a default, which the caller may replace.
        self.fed = {value.name for value in graph.input} if model.ir_version >= _FREE_INITIALIZERS else set()
        self.tensors = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in self.fed}
        self.makers = {name: node for node in self.nodes for name in node.output if name}
        self.fixed = fixed_names(model)
        self._functions = {(function.domain, function.name): function for function in model.functions}
        self._operands: dict[str, list[str | None]] = {}
        self._users: dict[str, list[str | None]] = defaultdict(list)
        for node in self.nodes:
            results = [name for name in node.output if name]
            # What a subgraph takes from outside is an operand too.
            taken = sorted(captured(node) & self.makers.keys(), key=repr)
            operands = [name or None for name in (*node.input, *taken)]
            self._operands |= dict.fromkeys(results, operands)
            for name in node.input:
                self._users[name] += results or [None]
        self._types = inferred_types(model, self.nodes, self.tensors)

    def values(self) -> Iterable[str]:
        inputs = [value.name for value in self.model.graph.input if value.name not in self.tensors]
        # A layer that takes the place of several needs the weights of them all.
        return self._operands_first([*inputs, *(name for name in self.tensors if self._users[name]), *self.makers])

    def outputs(self) -> list[str]:
        """A value that nothing uses counts too, since we drop only what our own edits leave unused."""
        return [name for name in self.makers if None in self.users(name) or not self.users(name)]

    def operands(self, value: str) -> list[str | None]:
        return self._operands.get(value, [])

    def users(self, value: str) -> list[str | None]:
        return [*self._users[value], None] if value in self.fixed else self._users[value]

    def op_type(self, value: str) -> str:
        node = self.makers.get(value)
        if node is None:
            return "Constant" if value in self.tensors else ""
        return str(node.op_type) if node.domain in STANDARD_DOMAINS else ""

    def place(self, value: str) -> tuple[int, int]:
        results = list(self.makers[value].output)
        return results.index(value), max(at + 1 for at, name in enumerate(results) if name)

    def inner_op_types(self, value: str) -> list[str]:
        return (
            [node.op_type for node in nodes_run_by(self.makers[value], self._functions)] if value in self.makers else []
        )

    def attributes(self, value: str) -> dict[str, Any]:
        if value not in self.makers:
            return {"value": self._tensor(self.tensors[value])}
        return {given.name: self._attribute(given) for given in self.makers[value].attribute}

    def _attribute(self, given: Any) -> Any:
        if given.type == AttributeProto.UNDEFINED or given.ref_attr_name:
            return None
        if given.type == AttributeProto.TENSOR:
            return self._tensor(given.t)
        if given.type == AttributeProto.STRING:
            return given.s.decode(errors="replace")
        return helper.get_attribute_value(given)

    def _tensor(self, tensor: Any) -> Tensor:
        dtype, array = type_with(tensor.data_type), None
        if dtype is not FOREIGN:
            # The data may have been stripped.
            with suppress(ValueError):
                is_external = tensor.data_location == TensorProto.EXTERNAL
                array = self._load(tensor) if is_external else numpy_helper.to_array(tensor)
        return Tensor(dtype, tuple(tensor.dims), array)

    def stated(self, value: str) -> tuple[DType, Sequence[int | str] | None]:
        if value in self.tensors:
            return type_with(self.tensors[value].data_type), self.tensors[value].dims
        given = self._types.get(value, onnx.TypeProto()).tensor_type
        dims = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in given.shape.dim]
        return type_with(given.elem_type), dims if given.HasField("shape") else None


class ProtoWriter(OnnxWriter):
    """It edits the model that its reader has read."""

    def __init__(self, reader: ProtoReader) -> None:
        super().__init__(reader.opset, reader)
        self._reader, self._graph = reader, reader.model.graph
        self._taken, self._counter = all_names(self._graph), itertools.count()
        # The name of each draft that is in the graph, and of each value that another has taken the place of.
        self._names: dict[Draft | str, str] = {}
        # The new nodes that go before each old one, by its `id`.
        self._added: dict[int, list[Any]] = defaultdict(list)

    def replacement(self, old: str, term: Term) -> Any:
        new = self.value(term)
        beside = [name for user in self._reader.users(old) for name in self._reader.operands(user or "")]
        read = [name for draft in drafts_in([new]) for name in draft.inputs]
        if any(isinstance(name, bytes) for name in (old, new, *beside, *read)):
            raise DeclinedError("protobuf does not write a name that is not UTF-8")
        return new

    def commit(self, replacements: Sequence[tuple[str, Any]]) -> None:
        reader = self._reader
        replaced = [(old, new) for old, new in reversed(replacements) if old in reader.makers]
        for old, new in replaced:
            self._replace(old, new)
        nodes = []
        for node in reader.nodes:
            nodes += [*self._added.get(id(node), ()), node]
        dropped = {self._retire(old) for old, _ in replaced}
        for node in nodes:
            for at, name in enumerate(node.input):
                if name in self._names:
                    node.input[at] = self._name(name)
        nodes, removed = self._without_unused(nodes, dropped)
        set_nodes(self._graph, nodes)
        for entries in (self._graph.initializer, self._graph.value_info, self._graph.input):
            for at in reversed(range(len(entries))):
                if entries[at].name in removed or entries[at].name in self._names:
                    del entries[at]

    def _name(self, value: Any) -> str:
        while value in self._names:
            value = self._names[value]
        return cast(str, value)

    def _fresh(self, op_type: str) -> str:
        return next(name for at in self._counter if (name := f"rewritten_{op_type}_{at}") not in self._taken)

    def _replace(self, old: str, new: Any) -> None:
        """A new node takes the old one's name. A name that must stay passes to another node, or to an Identity."""
        reader = self._reader
        if not isinstance(new, Draft) or new in self._names:
            if old not in reader.fixed:
                self._names[old] = self._name(new)
                return
            if new in reader.makers and reader.op_type(new) and new not in reader.fixed and new not in self._names:
                self._names[new] = reader.makers[new].output[reader.place(new)[0]] = old
                return
            new = Draft("Identity", (new,), {})
        for draft in drafts_in([new]):
            if draft not in self._names:
                self._names[draft] = old if draft is new else self._fresh(draft.op_type)
                self._add(draft, old)

    def _add(self, draft: Draft, old: str) -> None:
        name, attributes = self._names[draft], draft.plain_attributes()
        if draft.op_type == "Constant" and name != old and self._reader.model.ir_version >= _FREE_INITIALIZERS:
            attributes["value"].name = name
            self._graph.initializer.append(attributes["value"])
            return
        node, maker = onnx.NodeProto(name=name), self._reader.makers[old]
        if name == old and len(maker.output) == 1:
            # It keeps the name, the description and the metadata of the node that it replaces.
            node.CopyFrom(maker)
            for field in ("input", "output", "attribute", "domain", "overload"):
                node.ClearField(field)
        node.MergeFrom(helper.make_node(draft.op_type, list(map(self._name, draft.inputs)), [name], **attributes))
        self._added[id(maker)].append(node)

    def _retire(self, old: str) -> str:
        """Give the old node's result a name that nothing uses."""
        outputs, name = self._reader.makers[old].output, self._fresh("unused")
        outputs[list(outputs).index(old)] = name
        return name

    def _without_unused(self, nodes: list[Any], dropped: set[str]) -> tuple[list[Any], set[str]]:
        """The nodes that are still needed, and the values that are gone. `dropped` are those that have lost a use."""
        uses = Counter(name for node in nodes for name in node.input if name) + Counter(self._reader.fixed)
        kept, removed = [], set()
        for node in reversed(nodes):
            is_unused = dropped.intersection(node.output) and not any(uses[name] for name in node.output)
            # An operator that we do not know may do more than give a value.
            if is_unused and node.domain in STANDARD_DOMAINS:
                uses.subtract(filter(None, node.input))
                dropped.update(filter(None, node.input))
                removed.update(node.output)
            else:
                kept.append(node)
        constants = {tensor.name for tensor in self._graph.initializer} - self._reader.fed
        return kept[::-1], removed | {name for name in dropped & constants if not uses[name]}
