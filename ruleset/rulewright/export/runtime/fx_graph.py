"""Rewriting a torch.fx GraphModule, and the rules as fx passes."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from rulewright.export.runtime.dims import DeclinedError, Shape, Size, unknown_shape
from rulewright.export.runtime.driver import EditableProgram, Step
from rulewright.export.runtime.expr import Expr, constant, unknown
from rulewright.export.runtime.fx_calls import call_of, example_of, is_call
from rulewright.export.runtime.fx_edit import Editor, UnfaithfulError
from rulewright.export.runtime.fx_memory import changed_by
from rulewright.export.runtime.fx_read import FxReader
from rulewright.export.runtime.fx_types import torch_type_name
from rulewright.export.runtime.fx_write import FxWriter
from rulewright.export.runtime.patterns import RuleSpec
from rulewright.export.runtime.values import MACHINE_TYPES


class _FxProgram(EditableProgram):
    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module
        self.editor = Editor(module, lambda node: node in self.exprs and self.exprs[node].op != "input")
        self.sizes: dict[str, Size] = {}
        self.sealed: dict[Expr, Expr] = {}

    def operands(self, value: Any) -> Sequence[Any]:
        return value.all_input_nodes  # type: ignore[no-any-return]

    def readers(self, value: Any) -> list[Any]:
        return [None if user.op == "output" else user for user in value.users]

    def values(self) -> list[Any]:
        self.editor.survey()
        return [node for node in self.module.graph.nodes if node.op.startswith("call_")]

    def declared(self, value: Any) -> tuple[str, Shape]:
        example = example_of(value)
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
            tensor = example_of(value) if is_constant and dtype in MACHINE_TYPES else None
            if tensor is None or tensor.requires_grad or tensor.is_meta or value in self.editor.memory.changed:
                return unknown(dtype, shape, defined=value not in self.editor.memory.changed)
            return constant((tensor.float() if dtype == "bfloat16" else tensor).cpu().numpy(), dtype)
        if changed_by(value):
            return unknown(dtype, shape, defined=False)
        reader = FxReader(call_of(value), partial(self._operand, value), dtype, shape)
        try:
            if self.editor.may_rewrite(value):
                return reader.read()
        except (DeclinedError, KeyError, IndexError):
            pass
        return reader.opaque()

    def _operand(self, user: Any, node: Any) -> Expr:
        found = self.expr(node)
        if node in self.editor.memory.changed:
            return unknown(found.dtype, unknown_shape(), defined=False)
        if is_call(node) and self.editor.crosses(node, user):
            return self.sealed.setdefault(found, replace(unknown(found.dtype, found.shape, found.defined), source=node))
        return found

    def replace(self, step: Step) -> list[Any]:
        old, writer = step.root.source, FxWriter(self.module, step, self.editor.aten)
        try:
            with self.module.graph.inserting_before(old):
                result = writer.write(step.result)
        except DeclinedError:
            self.editor.discard(writer.new)
            raise
        try:
            self.editor.replace(old, result, writer.new)
        except UnfaithfulError:
            raise DeclinedError("more than the values would change") from None
        return writer.new


def _rewrite_in_place(module: Any, rules: Sequence[RuleSpec], cheaper_only: bool) -> bool:
    # `v @ A` ends by squeezing a product in place. Nothing else sees that product, so a view of it is the same.
    squeezes = [node for node in module.graph.nodes if _squeezes_a_product(node)]
    for node in squeezes:
        node.target = torch.ops.aten.squeeze.dim
    program = _FxProgram(module)
    if program.rewrite(rules, cheaper_only):
        program.editor.finish()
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
