"""Rewriting a torch.fx GraphModule, and the rules as fx passes."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from rulewright.engines.driver import rewrite_graph
from rulewright.engines.rules import Rules
from rulewright.engines.torch.editing import Editor
from rulewright.engines.torch.reader import TorchReader
from rulewright.rewrite.driver import Driver


def rewrite(module: Any, rules: Rules, cheaper_only: bool) -> Any:
    if not isinstance(module, torch.fx.GraphModule):
        raise TypeError(f"expected a torch.fx.GraphModule, not {type(module).__name__}")
    # The copy shares the caller's parameters and buffers.
    result = copy.deepcopy(module, {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())})
    rewrite_in_place(result, rules.driver, cheaper_only)
    return result


def rewrite_in_place(module: Any, driver: Driver, cheaper_only: bool) -> bool:
    """Whether the module has changed."""
    aten = torch.ops.aten
    # `v @ A` ends by squeezing a product in place. Nothing else sees that product, so a view of it is the same.
    in_place = module.graph.find_nodes(op="call_function", target=aten.squeeze_.dim)
    squeezes = [node for node in in_place if node.args[0].target is aten.mm.default and len(node.args[0].users) == 1]
    for node in squeezes:
        node.target = aten.squeeze.dim
    reader = TorchReader(module.graph)
    if rewrite_graph(reader, lambda: Editor(module, reader), driver, cheaper_only):
        module.recompile()
        return True
    for node in squeezes:
        node.target = aten.squeeze_.dim
    return False


class RulePass(PassBase):  # type: ignore[misc]
    """Applies one rule to a GraphModule in place, as fx's PassManager expects."""

    def __init__(self, name: str, rule: Rules) -> None:
        self.__name__, self.rule = name, rule

    def call(self, graph_module: Any) -> Any:
        return PassResult(graph_module, rewrite_in_place(graph_module, self.rule.driver, cheaper_only=False))


def native_rules(rules: Rules) -> list[Any]:
    return [RulePass(name, rule) for name, rule in rules.each()]
