"""onnxscript's side: its `ir.Model`, and the rules as its own `RewriteRule`s."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from onnxscript import ir
from onnxscript.rewriter import pattern

from rulewright.engines.driver import Surroundings, step_at
from rulewright.engines.onnx.drafts import Draft, drafts_in
from rulewright.engines.onnx.reader import OnnxReader
from rulewright.engines.onnx.standard import STANDARD_DOMAINS, Tensor, type_with
from rulewright.engines.onnx.writer import OnnxWriter
from rulewright.engines.rules import Rules
from rulewright.ir.dtypes import FOREIGN, DType

_HISTORY_KEY = "rulewright.history"
# How many nodes are followed to see whether one is still in use.
_FURTHEST_USE = 64


class _IrReader(OnnxReader):
    """It is asked only about the surroundings of one node."""

    def outputs(self) -> Sequence[Any]:
        return ()

    def operands(self, value: Any) -> Sequence[Any]:
        return () if value.producer() is None else value.producer().inputs

    def users(self, value: Any) -> list[Any]:
        found = [output for node in value.consumers() if not _is_dead(node) for output in node.outputs]
        return [*found, None] if value.is_graph_output() else found

    def op_type(self, value: Any) -> str:
        node = value.producer()
        if node is None:
            return "" if value.const_value is None or value.is_graph_input() else "Constant"
        return str(node.op_type) if node.domain in STANDARD_DOMAINS else ""

    def place(self, value: Any) -> tuple[int, int]:
        return value.index(), len(value.producer().outputs)

    def attributes(self, value: Any) -> dict[str, Any]:
        if value.producer() is None:
            return {"value": _tensor(value.const_value)}
        return {name: _attribute(given) for name, given in value.producer().attributes.items()}

    def stated(self, value: Any) -> tuple[DType, Sequence[int | str | None] | None]:
        dtype = type_with(int(value.dtype)) if isinstance(value.type, ir.TensorType) else FOREIGN
        if value.shape is None:
            return dtype, None
        return dtype, [dim if isinstance(dim, int) else dim.value for dim in value.shape]


def _is_dead(node: Any) -> bool:
    """A node that was replaced stays in the graph until the end of the pass, and so do those that only it reads."""
    pending, seen = [node], set[Any]()
    while pending and len(seen) < _FURTHEST_USE:
        seen.add(top := pending.pop())
        if any(output.is_graph_output() for output in top.outputs):
            return False
        pending += [reader for output in top.outputs for reader in output.consumers() if reader not in seen]
    return not pending


def _attribute(given: Any) -> Any:
    """One that refers to a parameter of its function has the value None."""
    return _tensor(given.value) if given.type == ir.AttributeType.TENSOR and not given.is_ref() else given.value


def _tensor(tensor: Any) -> Tensor:
    dtype, array = type_with(int(tensor.dtype)), None
    # With no folder it would be read from the current one, where a file of its name may be another model's.
    has_no_folder = isinstance(tensor, ir.ExternalTensor) and not tensor.base_dir
    if dtype is not FOREIGN and not has_no_folder:
        with suppress(OSError, ValueError):
            array = tensor.numpy()
    return Tensor(dtype, tuple(tensor.shape), array)


class _Matcher(pattern.PatternMatcher):  # type: ignore[misc]
    """Ours in place of the default one, which compares literals within a tolerance and knows one spelling of each."""

    def __init__(self, given: Any, rule: Rules, surroundings: Surroundings) -> None:
        super().__init__(given)
        self.rule, self.surroundings = rule, surroundings

    def match(self, model: Any, graph_or_function: Any, node: Any, **options: Any) -> Any:
        result = pattern.MatchResult()
        if len(node.outputs) != 1 or node.domain not in STANDARD_DOMAINS or node.op_type in ("Constant", "Identity"):
            return result.fail("no rule starts at such a node")
        [value], opset = node.outputs, max(model.opset_imports.get(domain, 0) for domain in STANDARD_DOMAINS)
        reader: Any = self.surroundings.of(value, self.rule, lambda: _IrReader(opset))
        writer = OnnxWriter(opset, reader)
        step = step_at(reader, writer, self.rule, value, value.meta.get(_HISTORY_KEY, ()))
        if step is None:
            return result.fail("the left side does not match, or its conditions are not established")
        self.surroundings.forget()
        result.bind("step", step)
        result.add_node(node)
        result.outputs.append(value)
        return result


def _replacement(op: Any, step: tuple[Any, Sequence[str]], **unused: Any) -> Any:
    new, history = step
    if not isinstance(new, Draft):
        new = Draft("Identity", (new,), {})
    made: dict[Any, Any] = {}
    for draft in drafts_in([new]):
        attributes = draft.plain_attributes(lambda tensor: ir.tensor(tensor.proto()))
        made[draft] = getattr(op, draft.op_type)(*(made.get(x, x) for x in draft.inputs), **attributes)
        made[draft].meta[_HISTORY_KEY] = history
    return made[new]


def rewrite_rules(rules: Rules) -> list[Any]:
    surroundings = Surroundings()
    return [
        pattern.RewriteRule(
            lambda op, x: op.Identity(x),
            _replacement,
            matcher=lambda given, rule=rule: _Matcher(given, rule, surroundings),
            name=name,
            remove_nodes=False,
        )
        for name, rule in rules.each()
    ]


def through_proto(model: Any, change: Callable[[Any], Any]) -> Any:
    """Apply a function of protos to an `ir.Model`."""
    if not isinstance(model, ir.Model):
        raise TypeError(f"expected an onnx.ModelProto or an ir.Model, not {type(model).__name__}")
    result = ir.from_proto(change(ir.to_proto(model)))
    # An external tensor knows its folder, which a proto does not record.
    folders = {(tensor.name, tensor.location): tensor.base_dir for tensor in _external_tensors(model)}
    for tensor in _external_tensors(result):
        tensor.base_dir = folders[tensor.name, tensor.location]
    return result


def _external_tensors(model: Any) -> Iterator[Any]:
    nodes = [node for graph in (model.graph, *model.functions.values()) for node in graph.all_nodes()]
    found = [attribute.value for node in nodes for attribute in node.attributes.values()]
    found += [value.const_value for graph in model.graphs() for value in graph.initializers.values()]
    return (tensor for tensor in found if isinstance(tensor, ir.ExternalTensor))
