"""The ways in which NumPy computes a float power, which no proof may take for one function.

With a scalar exponent, NumPy may take `x * x`, `sqrt(x)` or `1 / x`. With an array it takes `pow`, unless the array is
broadcast along the innermost loop. A scalar base goes to the C library. The results differ in their last bits, at
`-inf` and at `-0.0`.
"""

from __future__ import annotations

from collections.abc import Hashable

import msgspec

from rulewright.ir.dtypes import BOOL, FLOAT64, REAL
from rulewright.ir.sizes import is_run
from rulewright.ir.term import Term, literal, variables, walk
from rulewright.ops.build import apply, inline, transform
from rulewright.rules.lock import Entry, over_reals_only
from rulewright.rules.policy import in_type
from rulewright.rules.rule import Rule

# Every way gives 1, `x` and `x * x` for these, when they are written as numbers.
_PLAIN_EXPONENTS = (0, 1, 2)


def _way(node: Term, side: int) -> Hashable:
    """What decides how a float power is computed, or None for any other node."""
    if node.op != "pow" or not node.dtype.is_float:
        return None
    base, exponent = node.args
    if exponent.op == "literal" and exponent.value in _PLAIN_EXPONENTS:
        return None
    if exponent.rank == 0:
        is_array = not all(map(is_run, base.shape))
        return "scalar" if variables(exponent) else "number", is_array or base.shape
    # `full` and `broadcast_to` are one term but two layouts, so the sides may differ where their terms do not.
    may_be_view = any(part.op in ("broadcast_to", "schema") for part in walk(exponent))
    return "array", exponent, base.shape, side if may_be_view else None


def keep_apart(rule: Rule) -> Rule:
    """The rule for a prover: where ways could be confused, each power has the number of its way as a third operand."""
    if not any(node.op == "call" or _way(node, 0) for node in walk(*rule.terms)):
        return rule
    numbers: dict[Hashable, int] = {}
    arrays: list[Term] = []

    def marked(term: Term, side: int) -> Term:
        def change(node: Term) -> Term:
            if node.op == "call" and (body := marked(inline(node), side)) is not inline(node):
                # The branch that is not taken keeps the conditions of the call.
                return apply("where", literal(True, BOOL), body, node)
            if len(node.args) != 2 or (way := _way(node, side)) is None:
                return node
            # A prover could find that a computed array is 2 everywhere, and take `x * x`.
            if node.args[1].rank != 0 and node.args[1].args:
                arrays.append(node)
            return apply("pow", *node.args, literal(numbers.setdefault(way, len(numbers)), node.dtype))

        return transform(term, change)

    terms = [marked(term, side) for side, term in enumerate(rule.terms)]
    return rule if len(numbers) < 2 and not arrays else rule.with_terms(terms)


def could_confuse(rule: Rule) -> bool:
    """Whether a proof of the rule, in its domain or in floats that replace its reals, has to keep ways apart."""
    if not any(node.op in ("pow", "call") for node in walk(*rule.terms)):
        return False
    typed = (in_type(rule, FLOAT64) if rule.domain is REAL else None) or rule
    return keep_apart(typed) is not typed


def trusted(rule: Rule, entry: Entry) -> Entry:
    """A lock's entry, without the claims that may rest on taking two ways for one."""
    if entry.status != "proved" or entry.powers_apart or not could_confuse(rule):
        return entry
    if keep_apart(rule) is not rule:
        why = "its proof did not tell scalar from array exponents"
        return msgspec.structs.replace(entry, status="unknown", scope=why, directions=())
    return msgspec.structs.replace(entry, directions=tuple(map(over_reals_only, entry.directions)))
