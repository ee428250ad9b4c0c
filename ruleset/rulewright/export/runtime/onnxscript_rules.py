"""The rules as onnxscript's own `RewriteRule`s."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
from onnxscript import ir
from onnxscript.rewriter import pattern as onnx_pattern

from rulewright.export.runtime.dims import DeclinedError, Shape, Size, unknown_shape
from rulewright.export.runtime.driver import HORIZON, Program, Step
from rulewright.export.runtime.expr import Expr
from rulewright.export.runtime.onnx_proto import STANDARD_DOMAINS, named_size, rewrite_proto
from rulewright.export.runtime.onnx_read import OnnxNode, onnx_constant, onnx_type_name, read_onnx
from rulewright.export.runtime.onnx_write import Draft, draft_onnx
from rulewright.export.runtime.patterns import RuleSpec

_HISTORY_KEY = "rulewright.history"


class _IrProgram(Program):
    """The surroundings of one node of an `ir.Model`. onnxscript makes the changes."""

    def __init__(self, opset: int) -> None:
        super().__init__(HORIZON)
        self.opset = opset
        self.sizes: dict[str, Size] = {}

    def operands(self, value: Any) -> Sequence[Any]:
        return () if value.producer() is None else value.producer().inputs

    def readers(self, value: Any) -> list[Any]:
        found = [output for node in value.consumers() if not _is_dead(node) for output in node.outputs]
        return [*found, None] if value.is_graph_output() else found

    def history(self, value: Any) -> tuple[str, ...]:
        return tuple(value.meta.get(_HISTORY_KEY, ()))

    def declared(self, value: Any) -> tuple[str, Shape]:
        dims = value.shape and [dim if isinstance(dim, int) else dim.value for dim in value.shape]
        shape = unknown_shape() if value.shape is None else tuple(named_size(dim, self.sizes) for dim in dims)
        return onnx_type_name(int(value.dtype or 0) if isinstance(value.type, ir.TensorType) else 0), shape

    def read(self, value: Any, inputs: list[Any]) -> Expr:
        node = value.producer()
        if node is None and value.const_value is not None and not value.is_graph_input():
            return _ir_constant(value.const_value)
        if node is None or node.domain not in STANDARD_DOMAINS or value is not node.outputs[0]:
            raise DeclinedError("it is an input, or comes from an unknown operator")
        if any(given.is_ref() for given in node.attributes.values()):
            raise DeclinedError("an attribute is a parameter of the function")
        attributes = {
            name: _ir_constant(given.value) if given.type == ir.AttributeType.TENSOR else given.value
            for name, given in node.attributes.items()
        }
        return read_onnx(OnnxNode(node.op_type, attributes, inputs, self.opset, *self.declared(value)))


def _is_dead(node: Any) -> bool:
    """A node that was replaced stays in the graph until the end of the pass, and so do those that only it reads."""
    pending, seen = [node], set[Any]()
    while pending and len(seen) < HORIZON:
        seen.add(top := pending.pop())
        if any(output.is_graph_output() for output in top.outputs):
            return False
        pending += [reader for output in top.outputs for reader in output.consumers() if reader not in seen]
    return not pending


def _ir_constant(tensor: Any) -> Expr:
    if isinstance(tensor, ir.ExternalTensor) and not tensor.base_dir:
        raise DeclinedError("its folder is not known, and a file of that name in the current one may be another's")
    try:
        return onnx_constant(tensor.numpy(), onnx_type_name(int(tensor.dtype)))
    except (OSError, ValueError):
        raise DeclinedError("the data is not at hand") from None


class _OnnxscriptMatcher(onnx_pattern.PatternMatcher):  # type: ignore[misc]
    """Ours in place of the default one, which compares literals within a tolerance and knows one spelling of each."""

    def __init__(self, pattern: Any, rule: RuleSpec, last: list[Any]) -> None:
        super().__init__(pattern)
        self.rule, self.last = rule, last

    def match(self, model: Any, graph_or_function: Any, node: Any, **options: Any) -> Any:
        result = onnx_pattern.MatchResult()
        if len(node.outputs) != 1 or node.domain not in STANDARD_DOMAINS or node.op_type == "Constant":
            return result.fail("no rule starts at such a node")
        program = self._surroundings(model, node)
        for step in program.steps([self.rule], node.outputs[0], cheaper_only=False):
            try:
                result.bind("drafts", draft_onnx(step, program.opset))
            except DeclinedError as reason:
                return result.fail(str(reason))
            result.bind("step", step)
            result.add_node(node)
            result.outputs.append(node.outputs[0])
            self.last.clear()
            return result
        return result.fail("the left side does not match, or its conditions are not established")

    def _surroundings(self, model: Any, node: Any) -> _IrProgram:
        """The rules are tried on a node one after another, so it is read once for all, until one comes round again."""
        if not self.last or self.last[0] is not node or self in self.last[2]:
            self.last[:] = node, _IrProgram(max(model.opset_imports.get(name, 0) for name in STANDARD_DOMAINS)), set()
        self.last[2].add(self)
        return self.last[1]  # type: ignore[no-any-return]


def _onnxscript_replacement(op: Any, drafts: list[Draft], step: Step, **unused: Any) -> Any:
    made: list[Any] = []
    history = step.history_after(sum(draft.op_type not in ("Constant", "Identity") for draft in drafts))
    for op_type, inputs, attributes in drafts:
        given = {name: ir.tensor(x) if isinstance(x, onnx.TensorProto) else x for name, x in attributes.items()}
        made.append(getattr(op, op_type)(*(made[x] if isinstance(x, int) else x for x in inputs), **given))
        made[-1].meta[_HISTORY_KEY] = history
    return made[-1]


def onnxscript_rules(rules: Sequence[RuleSpec]) -> list[Any]:
    last: list[Any] = []
    return [
        onnx_pattern.RewriteRule(
            lambda op, x: op.Identity(x),
            _onnxscript_replacement,
            matcher=lambda pattern, rule=rule: _OnnxscriptMatcher(pattern, rule, last),
            name=rule.name or rule.id,
            remove_nodes=False,
        )
        for rule in rules
    ]


def rewrite_onnx(model: Any, rules: Sequence[RuleSpec], cheaper_only: bool) -> Any:
    if isinstance(model, onnx.ModelProto):
        return rewrite_proto(model, rules, cheaper_only)
    if not isinstance(model, ir.Model):
        raise TypeError(f"expected an onnx.ModelProto or an ir.Model, not {type(model).__name__}")
    result = ir.from_proto(rewrite_proto(ir.to_proto(model), rules, cheaper_only))
    for name, value in result.graph.initializers.items():
        # An external tensor knows its folder, which a proto does not record.
        if name in model.graph.initializers:
            value.const_value = model.graph.initializers[name].const_value
    return result
