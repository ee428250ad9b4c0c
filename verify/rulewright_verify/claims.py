"""What the refuter and the provers must agree on about a rule: what it claims of factors, and under flags."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

from rulewright.ir.term import Term, literal, walk
from rulewright.ops.build import apply
from rulewright.ops.expand import expand
from rulewright.ops.traits import may_be_undefined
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


def assuming(rule: Rule, flags: Collection[str]) -> Rule:
    """`nnan` and `ninf` as a guard on the float operands and results on the left.

    Nothing is assumed of one that may be undefined, as that would make the guard false where the flags still hold.
    """
    unknown = set(flags) - {"nnan", "ninf", "nsz"}
    if unknown:
        raise ValueError(f"unknown fast-math flags: {sorted(unknown)}")
    parts = [rule.guard] if rule.guard else []
    partial: set[Term] = set()
    for node in walk(expand(rule.left, only=["call"])):
        if may_be_undefined(node) or not partial.isdisjoint(node.args):
            partial.add(node)
        elif node.dtype.is_float:
            infinity = literal(math.inf, node.dtype)
            tests = {"nnan": apply("eq", node, node), "ninf": apply("ne", apply("abs", node), infinity)}
            parts += [apply("all", test) for flag, test in tests.items() if flag in flags]
    return replace(rule, guard=conjunction(parts))
