"""Bringing one node to the form that a kernel takes, by a proved rule of the ruleset `kernels`."""

from __future__ import annotations

from functools import cache

from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term
from rulewright.rewrite import Facts
from rulewright.rewrite.graph import uniform
from rulewright.rewrite.index import COMMUTATIVE, Candidate
from rulewright.rewrite.library import trusted_offers
from rulewright.rewrite.run import Run
from rulewright.rewrite.sketch import Slot, pin_of
from rulewright.rewrite.watch import FREE
from rulewright.rules.policy import Policy
from rulewright.rules.store import SHIPPED

# A kernel rounds each step as the node did, so the doubts about moved factors do not apply.
_POLICY = Policy(risky=True)


def restated(node: Term, names: tuple[str, ...]) -> Term | None:
    """What the first of the named rules that applies makes of `node`."""
    for candidate in _candidates(names, node.op, tuple(map(_slot, node.args)), node.dtype):
        for registers in candidate.use.pattern.matches(node):
            if found := Run(Facts(), risky=True).justify(candidate, registers, FREE):
                return found[1]
    return None


def _slot(operand: Term) -> Slot:
    value = uniform(operand)
    return Slot(operand.op, len(operand.shape), None if value is None else pin_of(value.value))


@cache
def _candidates(names: tuple[str, ...], op: str, slots: tuple[Slot, ...], dtype: DType) -> list[Candidate]:
    """Unlike the rewriter's index, this needs no analysis of the program."""
    found = []
    for offer in trusted_offers(SHIPPED / "kernels.rules"):
        fits = offer.name in names and offer.sketch.head == op and offer.sketch.admits(slots)
        if fits and (use := offer.use(dtype, COMMUTATIVE)):
            found.append(Candidate(offer, 0, use, dtype, _POLICY))
    return found
