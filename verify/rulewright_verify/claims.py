"""What the refuter and the provers must agree on about rules with inverses and factors."""

from __future__ import annotations

from dataclasses import replace

from rulewright.ir.term import Term, literal, walk
from rulewright.ops.build import apply
from rulewright.ops.expand import expand
from rulewright.rules.rule import Rule, conjunction, conjuncts

FACTORISATIONS = ("inv", "solve", "cholesky")
# Index formulas say nothing of these, or too little to be of use.
_OPERATORS = frozenset({*FACTORISATIONS, "det", "logabsdet", "spd", "kron"})


def is_about_matrices(left: Term, right: Term, *guard: Term) -> bool:
    """Whether a rule has one of the operators, or an equation of matrix products in its guard."""
    terms = [expand(term, ["call"]) for term in (left, right, *guard)]
    equations = [node for node in walk(*terms[2:]) if node.op == "eq"]
    return any(node.op in _OPERATORS for node in walk(*terms)) or any(node.op == "matmul" for node in walk(*equations))


def succeeds(node: Term) -> Term:
    """The condition under which NumPy raises no error in a factorisation."""
    matrix = node if node.op == "cholesky" else node.args[0]
    return apply("all", apply("ne", apply("det", matrix), literal(0, node.dtype)))


def claimed(rule: Rule) -> Rule:
    """A directed rule, with the guard that the factorisations succeed if its left side is a triangle of their results.

    The zeros of a triangle read nothing, but NumPy raises before it makes them, so there is no result to keep.
    """
    if rule.left.op not in ("tril", "triu") or rule.left.dtype.is_float:
        return rule
    nodes = walk(rule.left, stop=lambda node: node.op == "where")
    conditions = [succeeds(node) for node in nodes if node.op in FACTORISATIONS and not node.dtype.is_float]
    guard = conjunction(list(dict.fromkeys([*conjuncts(rule.guard), *conditions])))
    return replace(rule, guard=guard) if conditions else rule
