"""Cases on the sign of a divisor, for the divisions that are defined by it, as truncating and Euclidean ones are.

In each case there is one plain quotient by a positive number, and a divisibility is an equation that can be solved.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rulewright.ir.term import Term
from rulewright_verify.prove import logic
from rulewright_verify.prove.logic import FALSE, TRUE, ZERO, eq, ground_terms, lt, neg, rewritten
from rulewright_verify.prove.products import is_quotient

# Each divisor makes three cases of one.
_MOST_DIVISORS = 4
# The signs of `a - b` at which each comparison holds.
_HOLDS_AT = {"lt": (-1,), "le": (-1, 0), "eq": (0,)}


def signed_divisor(formulas: Sequence[Term], done: Collection[Term]) -> Term | None:
    """The innermost divisor that stands under `abs` or a minus sign, and is not `done`. Then dividends under `abs`."""
    quotients = [term.args for term in ground_terms(formulas) if is_quotient(term)]
    signed = [y.args[0] for _, y in quotients if y.op in ("abs", "neg")]
    signed += [x.args[0] for x, _ in quotients if x.op == "abs"]
    return next((each for each in signed if each not in done), None) if len(done) < _MOST_DIVISORS else None


def with_sign(formulas: Sequence[Term], divisor: Term, sign: int) -> list[Term]:
    """The formulas where `divisor` has this sign, and that it has."""
    size = {1: divisor, 0: ZERO, -1: neg(divisor)}[sign]

    def known(term: Term) -> Term:
        if term is divisor and not sign:
            return ZERO
        if term.op == "abs" and term.args[0] in (divisor, size):
            return size
        if term.op in _HOLDS_AT and term.args in ((divisor, ZERO), (ZERO, divisor)):
            return TRUE if (sign if term.args[0] is divisor else -sign) in _HOLDS_AT[term.op] else FALSE
        if is_quotient(term) and term.args[1] is divisor and sign < 0:
            return logic.floordiv(neg(term.args[0]), size)
        return term

    return [*rewritten(formulas, known), lt(ZERO, size) if sign else eq(divisor, ZERO)]
