"""The numbers, sizes and ranks that a rule mentions. It is likeliest to fail near those."""

from __future__ import annotations

import math

from rulewright import limits
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.formula import formula_in
from rulewright.ir.numbers import Number
from rulewright.ir.term import Term, walk
from rulewright.rules.rule import Rule

# A larger number in a rule is too dear to try as a size.
LARGEST_MENTIONED = 5_000


def nodes_of(rule: Rule) -> list[Term]:
    """The nodes of a rule, of its definitions and of its formulas."""
    nodes = walk(*rule.terms, *(function.body for function in rule.functions()))
    formulas = [formula_in(node).body for node in nodes if node.op == "fromfunction"]
    return nodes + [node for node in walk(*formulas) if node.op != "var"]


def literals(rule: Rule) -> list[Number]:
    """The finite numbers in a rule and its definitions."""
    values = (node.value for node in nodes_of(rule) if node.op == "literal" and node.dtype is not BOOL)
    return list(dict.fromkeys(value for value in values if not isinstance(value, float) or math.isfinite(value)))


def mentioned_sizes(rule: Rule) -> list[int]:
    """The whole numbers at which the rule may start to behave differently."""
    nodes = nodes_of(rule)
    # Once a count becomes a value, a literal of any type may be compared with a size.
    has_counts = any(node.op in ("nnz", "arange", "ones_like", "cast", "broadcast_to") for node in nodes)
    values = [node.value for node in nodes if node.op == "literal" and (node.dtype is INTEGER or has_counts)]
    numbers = {dim for node in nodes if node.op == "var" for dim in node.shape if isinstance(dim, int)}
    numbers.update(abs(int(value)) for value in values if -LARGEST_MENTIONED <= value <= LARGEST_MENTIONED)
    return sorted(number for number in numbers if 1 < number <= LARGEST_MENTIONED)


def mentioned_rank(rule: Rule) -> int:
    """The highest rank that the rule writes, needs for an axis, or compares `ndim` with."""
    nodes = nodes_of(rule)
    ranks = [len(node.shape) for node in nodes]
    ranks += [abs(axis) + 1 for node in nodes for axis in node.attrs.axis or ()]
    if any(node.op == "ndim" for node in nodes):
        ranks += [size for size in mentioned_sizes(rule) if size <= limits.RANK]
    return max(ranks)
