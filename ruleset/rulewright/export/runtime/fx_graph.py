"""Rewriting a torch.fx GraphModule, and the rules as fx passes."""

from __future__ import annotations

import copy
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from rulewright.export.runtime.dims import DeclinedError, Shape, Size, unknown_shape
from rulewright.export.runtime.driver import EditableProgram, Step
from rulewright.export.runtime.expr import Expr, constant, unknown
from rulewright.export.runtime.fx_calls import FRESH_CALLS, Memory, call_of, changes_operands, is_view_of_sizes
from rulewright.export.runtime.fx_read import FxReader
from rulewright.export.runtime.fx_types import torch_type_name
from rulewright.export.runtime.fx_write import FxWriter, example_of
from rulewright.export.runtime.patterns import RuleSpec
from rulewright.export.runtime.values import MACHINE_TYPES

_VIEWS = ("reshape", "transpose", "slice", "take", "broadcast_to", "cast")


class _FxProgram(EditableProgram):
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module, self.memory = module, Memory([])
        self.aten = any(isinstance(node.target, torch._ops.OpOverload) for node in module.graph.nodes)
        self.sizes: dict[str, Size] = {}
        self.changed: set[Any] = set()

    def operands(self, value: Any) -> Sequence[Any]:
        return value.all_input_nodes  # type: ignore[no-any-return]

    def readers(self, value: Any) -> list[Any]:
        return [None if user.op == "output" else user for user in value.users]

    def values(self) -> list[Any]:
        self.memory = Memory(self.module.graph.nodes)
        return [node for node in self.module.graph.nodes if node.op.startswith("call_")]

    def _attribute(self, node: Any) -> Any:
        return operator.attrgetter(node.target)(self.module) if node.op == "get_attr" else None

    def declared(self, value: Any) -> tuple[str, Shape]:
        example = self._attribute(value) if value.op == "get_attr" else example_of(value)
        if hasattr(example, "dtype") and hasattr(example, "shape"):
            is_plain = getattr(example, "layout", torch.strided) == torch.strided
            dims = [dim if isinstance(dim, int) else self.sizes.setdefault(str(dim), Size()) for dim in example.shape]
            return torch_type_name(example.dtype) if is_plain else "sparse", tuple(dims)
        is_input = value.op == "placeholder" and not value.args and not value.target.startswith("*")
        is_tensor = is_input and example is None and "type" not in value.meta and value.type in (None, torch.Tensor)
        return f"any#{value.name}" if is_tensor else "", unknown_shape()

    def read(self, value: Any, inputs: list[Any]) -> Expr:
        dtype, shape = self.declared(value)
        if not value.op.startswith("call_"):
            # Tracing stores the tensors that it meets under this name. Parameters and buffers may change.
            is_constant = value.op == "get_attr" and value.target.startswith("_tensor_constant")
            tensor = self._attribute(value) if is_constant and dtype in MACHINE_TYPES else None
            if tensor is None or tensor.requires_grad or tensor.is_meta or self.memory.is_changed(value):
                return unknown(dtype, shape, defined=not self.memory.is_changed(value))
            return constant((tensor.float() if dtype == "bfloat16" else tensor).cpu().numpy(), dtype)
        if changes_operands(value):
            return unknown(dtype, shape, defined=False)
        reader = FxReader(call_of(value), self._operand, dtype, shape)
        try:
            # What was read from memory that changes depends on when it was read.
            if not any(map(self.memory.is_changed, self._read_through(value))):
                return reader.read()
        except (DeclinedError, KeyError, IndexError):
            pass
        return reader.opaque()

    def _read_through(self, value: Any) -> list[Any]:
        """The operands, and for one of several results, those of the call that gave them."""
        nodes = value.all_input_nodes
        is_part = nodes and call_of(value).name in ("getitem", "values")
        return [*nodes, *(nodes[0].all_input_nodes if is_part else ())]

    def _operand(self, node: Any) -> Expr:
        found = self.expr(node)
        return unknown(found.dtype, unknown_shape(), defined=False) if self.memory.is_changed(node) else found

    def replace(self, step: Step) -> list[Any]:
        old, writer = step.root.source, FxWriter(self.module, step, self.aten)
        if old in self.memory.fixed_layout:
            raise DeclinedError("a later operator depends on the strides")
        try:
            with self.module.graph.inserting_before(old):
                result = writer.write(step.result)
                result = writer.call("clone", result) if self._needs_copy(step) else result
        except DeclinedError:
            for node in reversed(writer.new):
                self.module.graph.erase_node(node)
            raise
        if result in writer.new:
            result.meta = old.meta | result.meta
        self.memory.inherit(writer.new, old)
        self.changed.add(result)
        old.replace_all_uses_with(result)
        self._erase(old)
        return writer.new

    def _needs_copy(self, step: Step) -> bool:
        """Whether the result may share memory that the old value did not, where someone can write to it."""
        old, base, overlaps = step.root.source, step.result, False
        while base.source is None and base.value is None and base.fill is None and base.op in _VIEWS:
            base, overlaps = base.args[0], overlaps or base.op == "broadcast_to"
        if not (self.memory.is_changed(old) or self.memory.is_returned(old)):
            return False
        if base.source is None:
            return overlaps or (base.value is not None and base.fill is None)
        if self.memory.group(base.source) == self.memory.group(old):
            return False
        # A change in place would also reach a value that autograd has saved.
        is_spare = call_of(base.source).name in FRESH_CALLS and len(base.source.users) == 1
        return overlaps or not is_spare or self.memory.is_changed(old)

    def _erase(self, first: Any) -> None:
        """Drop a node, and those that only it needed and that do nothing but give a value."""
        pending = [first]
        while pending:
            node = pending.pop()
            operands = node.all_input_nodes
            self.module.graph.erase_node(node)
            pending += [x for x in operands if not x.users and self._is_pure(x)]

    def _is_pure(self, node: Any) -> bool:
        if node.op == "get_attr":
            return True
        known = node in self.exprs and self.exprs[node].op != "input"
        name = call_of(node).name
        has_state = "batch" in name.lower() or "embedding" in name.lower()
        return (known or name in FRESH_CALLS or name == "getitem") and not has_state and not changes_operands(node)

    def finish(self) -> None:
        """`view` fails on some layouts, and a rewrite may have changed them. `reshape` takes any."""
        for node in self.module.graph.nodes:
            if self.changed.intersection(node.all_input_nodes):
                self.changed.add(node)
                name = call_of(node).name
                if name in ("view", "view_as") and is_view_of_sizes(node):
                    node.kwargs = {"shape" if key == "size" else key: given for key, given in node.kwargs.items()}
                    node.target = name.replace("view", "reshape") if node.op == "call_method" else _aten_reshape(name)
        self.module.recompile()


def _aten_reshape(name: str) -> Any:
    return getattr(torch.ops.aten, name.replace("view", "reshape")).default


def _rewrite_in_place(module: Any, rules: Sequence[RuleSpec], cheaper_only: bool) -> bool:
    # `v @ A` ends by squeezing a product in place. Nothing else sees that product, so a view of it is the same.
    squeezes = [node for node in module.graph.nodes if _squeezes_a_product(node)]
    for node in squeezes:
        node.target = torch.ops.aten.squeeze.dim
    program = _FxProgram(module)
    if program.rewrite(rules, cheaper_only):
        program.finish()
        return True
    for node in squeezes:
        node.target = torch.ops.aten.squeeze_.dim
    return False


def _squeezes_a_product(node: Any) -> bool:
    if node.target is not torch.ops.aten.squeeze_.dim:
        return False
    [operand, *_] = node.all_input_nodes
    return operand.target is torch.ops.aten.mm.default and len(operand.users) == 1


class RulePass(PassBase):  # type: ignore[misc]
    """Applies one rule to a GraphModule in place, as fx's PassManager expects."""

    def __init__(self, rule: RuleSpec) -> None:
        self.rule, self.__name__ = rule, rule.name or rule.id

    def call(self, graph_module: Any) -> Any:
        return PassResult(graph_module, _rewrite_in_place(graph_module, [self.rule], cheaper_only=False))


def fx_rules(rules: Sequence[RuleSpec]) -> list[Any]:
    return [RulePass(rule) for rule in rules]


def rewrite_fx(module: Any, rules: Sequence[RuleSpec], cheaper_only: bool) -> Any:
    if not isinstance(module, torch.fx.GraphModule):
        raise TypeError(f"expected a torch.fx.GraphModule, not {type(module).__name__}")
    # The copy shares the caller's parameters and buffers.
    result = copy.deepcopy(module, {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())})
    _rewrite_in_place(result, rules, cheaper_only)
    return result
