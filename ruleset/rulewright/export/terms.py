"""What every target does to a rule's terms first: writing out definitions, and telling arrays from sizes."""

from __future__ import annotations

from dataclasses import replace

from rulewright.export.result import InexpressibleError
from rulewright.ir.dtypes import INTEGER
from rulewright.ir.formula import is_size
from rulewright.ir.sizes import is_run
from rulewright.ir.term import Term, tree_size, variables, walk
from rulewright.ops.build import apply, requirements
from rulewright.ops.expand import expand
from rulewright.rewrite.graph import arrays, count_uses
from rulewright.rules.parse import unbound
from rulewright.rules.rule import Rule, conjunction

# Patterns are written out as nested tuples, and matched by recursion.
_MOST_OPERATORS, _DEEPEST = 2_000, 60


def array_operands(node: Term) -> tuple[Term, ...]:
    """The operands that are not sizes."""
    if node.op == "cast" and node.args[0].dtype is INTEGER and is_size(node.args[0]):
        return ()
    return arrays(node)


def array_nodes(*roots: Term) -> list[Term]:
    """The nodes that stand for arrays, operands first."""
    return list(count_uses(roots, array_operands))


def check_plain(rule: Rule) -> None:
    if rule.is_schema:
        raise InexpressibleError("it is about any axes, and this format needs them written out")


def check_extent(*terms: Term) -> None:
    depths: dict[Term, int] = {}
    for node in walk(*terms):
        depths[node] = 1 + max((depths[arg] for arg in node.args), default=0)
    if max(depths.values()) > _DEEPEST or max(map(tree_size, terms)) > _MOST_OPERATORS:
        raise InexpressibleError(f"written out, it is over {_DEEPEST} deep or has over {_MOST_OPERATORS} operators")


def inlined(rule: Rule) -> Rule:
    """The rule with its definitions written out. What their declarations demand goes into the guard."""
    if not rule.functions():
        return rule
    left, right, *guard = (expand(term, {"call"}) for term in rule.terms)
    demands = _demands(rule.left, left) + (_demands(rule.guard, guard[0]) if rule.guard else [])
    result = replace(rule, left=left, right=right, guard=conjunction([*guard, *demands]))
    if missing := unbound(result):
        raise InexpressibleError(f"with its definitions written out, the left side does not fix `{missing[0].name}`")
    return result


def _demands(term: Term, written_out: Term) -> list[Term]:
    """The conditions on sizes that a term loses when its definitions are written out."""
    if not any(_demands_shapes(node) for node in walk(term) if node.op == "call"):
        return []
    if any(leaf.rank is None for leaf in variables(term)):
        raise InexpressibleError("a definition declares the shape of an operand whose rank is open")
    implied = set(requirements(written_out))
    return [apply("all", need) for need in requirements(term) if need not in implied]


def _demands_shapes(call: Term) -> bool:
    shapes = [param.shape for param in call.function.params]
    is_open = all(len(shape) == 1 and is_run(shape[0]) and shapes.count(shape) == 1 for shape in shapes)
    return not is_open or any(_demands_shapes(node) for node in walk(call.function.body) if node.op == "call")
