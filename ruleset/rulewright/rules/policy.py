"""The numerics policy: which directed rule may be used on which element type.

The rewriter and the exporters both ask here, so they cannot disagree.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import BOOL, FLOAT16, INTEGER, REAL, DType
from rulewright.ir.numbers import literal_text, round_float
from rulewright.ir.term import Term, variables, walk
from rulewright.ops import COMPARISONS
from rulewright.ops.build import retype
from rulewright.ops.expand import expand
from rulewright.ops.formulas import walk_inside
from rulewright.rules.instances import typical
from rulewright.rules.parse import parse_rule, unbound
from rulewright.rules.rule import Rule
from rulewright.syntax.definitions import Definitions

if TYPE_CHECKING:
    from rulewright.rules.lock import Direction

_TESTS = COMPARISONS | {"isnan", "isfinite", "nnz"}
_GROWING = frozenset(
    {"add", "sub", "mul", "div", "pow", "exp", "matmul", "outer", "sum", "sumsq", "prod", "trace", "loop"}
    | {"conv", "conv_transpose", "avg_pool", "scatter_add", "einsum", "tensordot", "sinh", "cosh", "exp2"}
)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What the caller accepts. By default: proved rules that are not risky, with floats standing in for reals."""

    exact: bool = False
    risky: bool = False
    unproved: bool = False

    def allows(self, rule: Rule, evidence: Direction | None, dtype: DType) -> bool:
        return not self.refusal(rule, evidence, dtype)

    def refusal(self, rule: Rule, evidence: Direction | None, dtype: DType) -> str:
        """Why a directed rule may not be used with `dtype` in place of its domain; empty if it may.

        `evidence` is None for a rule with no proof. Ranks, guards and definedness are left to whoever matches it.
        """
        if missing := unbound(rule):
            return f"a match gives `{missing[0].name}` no value"
        if evidence is None and not self.unproved:
            return "it has no proof"
        if holds_in(rule, evidence, dtype):
            lacks_proof = self.exact and evidence is None and dtype.is_float
            return "it has no proof of bit-identical results" if lacks_proof else ""
        if rule.domain is not REAL or not dtype.is_float:
            return f"it is not proved for {dtype}"
        return self.stand_in_refusal(rule, evidence, dtype)

    def stand_in_refusal(self, rule: Rule, evidence: Direction | None, dtype: DType) -> str:
        """Why floats of `dtype` may not stand in for the reals of a rule; empty if they may."""
        if self.exact:
            return f"it is not proved bit for bit in {dtype}"
        if evidence and evidence.floats and evidence.floats.risky and not self.risky:
            return f"it is risky in floats: {evidence.floats.why}".removesuffix(": ")
        rule = typical(rule)
        # Risk is measured in float32, and says little about a type that ends at 65504.
        if dtype is FLOAT16 and not self.risky and has_new_intermediate(rule):
            return "it is risky in float16, where a new intermediate result could overflow"
        return _nan_hazard(rule, evidence) or _unfit_literal(rule, dtype)


def holds_in(rule: Rule, evidence: Direction | None, dtype: DType) -> bool:
    """Whether the rule holds in `dtype` itself, bit for bit, and not by floats standing in for reals."""
    if dtype is rule.domain or not mentions_domain(rule):
        return True
    if dtype.members:
        return all(holds_in(rule, evidence, member) for member in dtype.members)
    if evidence is None:
        return False
    return dtype.name in evidence.also_in or bool(evidence.floats and evidence.floats.exact.get(dtype.name) == ())


def mentions_domain(rule: Rule) -> bool:
    """False for a rule whose variables all have types of their own, so that its domain plays no part."""
    return any(node.dtype is rule.domain for node in walk(*rule.terms))


def in_type(rule: Rule, dtype: DType) -> Rule | None:
    """A directed rule with `dtype` in place of its domain, or None if it has no meaning there."""
    if dtype is rule.domain or not mentions_domain(rule):
        return rule
    try:
        if rule.domain in (INTEGER, BOOL):
            # Sizes are integers and conditions are bools in every domain. Only the text tells them from the rest.
            text = " ".join([rule.head(), *rule.clauses()[:-1]])
            definitions = Definitions(*dict.fromkeys(function.text for function in rule.functions()))
            return replace(parse_rule(text, dtype, definitions), place=rule.place)
        return replace(rule, domain=dtype).with_terms(retype(term, rule.domain, dtype) for term in rule.terms)
    except RulewrightError:
        return None


def is_test(node: Term) -> bool:
    """Whether a node turns its operands into truth values, so that a NaN goes no further."""
    return node.op in _TESTS or (node.op == "cast" and node.dtype is BOOL)


def has_new_intermediate(rule: Rule) -> bool:
    """Whether the right side of a rule over the reals computes something on its way that could overflow."""
    left, right = (expand(side, ("call",)) for side in (rule.left, rule.right))
    result = right
    while result.op in ("transpose", "reshape", "broadcast_to", "diag", "neg"):
        result = result.args[0]
    growing = {node for node in walk_inside(right) if node.op in _GROWING and node.dtype is REAL and variables(node)}
    return bool(growing - {result, *walk_inside(left)})


def _nan_hazard(rule: Rule, evidence: Direction | None) -> str:
    """Over the reals `x == x` is true and `p * x` selects. In floats, the first is a test and the second leaks."""
    left, right = (expand(side, ("call", "nnz")) for side in (rule.left, rule.right))
    on_left = set(walk_inside(left))
    tests = {_test_key(node) for node in on_left if is_test(node) and node.args[0].dtype is REAL}
    if tests - {_test_key(node) for node in walk_inside(right) if is_test(node)}:
        return "it would change a comparison, which in floats is a test for NaN"
    if not tests and (not any(node.op == "where" for node in on_left) or (evidence and evidence.allows_undefined)):
        return ""
    exposed = set(walk_inside(left, stop=lambda node: is_test(node) or node.op == "where"))
    reached = walk_inside(right, stop=lambda node: is_test(node) or (node.op == "where" and node in on_left))
    if any(node.op == "var" and node.dtype is REAL and node not in exposed for node in reached):
        return "it would let a NaN out of the branch that is not taken"
    return ""


def _test_key(node: Term) -> tuple[str, object]:
    """The same for `x > y` as for `y < x`, and for `x == y` as for `y == x`."""
    if node.op in ("gt", "ge"):
        return {"gt": "lt", "ge": "le"}[node.op], node.args[::-1]
    return node.op, frozenset(node.args) if node.op in ("eq", "ne") else node.args


def _unfit_literal(rule: Rule, dtype: DType) -> str:
    """A number that is matched must be the float as one writes it. One that is produced need only be in range."""
    matched = set(walk_inside(rule.left, *rule.terms[2:]))
    for node in walk_inside(*rule.terms):
        if node.op == "literal" and node.dtype is REAL and (near := round_float(node.value, dtype)) != node.value:
            in_range = near and math.isfinite(near)
            if not in_range or (node in matched and Fraction(literal_text(near, dtype)) != node.value):
                return f"{literal_text(node.value, REAL)} is not a value of {dtype}"
    return ""
