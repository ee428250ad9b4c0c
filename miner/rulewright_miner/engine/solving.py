"""Asking the prover in the middle of a search."""

from __future__ import annotations

from functools import partial

from rulewright.rules.rule import Rule
from rulewright_verify import workers
from rulewright_verify.exhaustive import prove_exhaustively
from rulewright_verify.prove import Budget, prove

# A proof's budget counts the solver's steps, and z3 does not always count them. This many times the budget is a hang.
_PATIENCE = 30


def is_proved(rule: Rule, budget: Budget) -> bool:
    """Whether a directed rule is proved. The solver runs where it can be stopped: in a worker."""
    if proof := prove_exhaustively(rule):
        return proof.status == "proved"
    if workers.is_worker():
        return _by_solver(budget, rule)
    found = workers.call(partial(_by_solver, budget), rule, timeout=_PATIENCE * max(1, budget.seconds))
    if isinstance(found, workers.Lost) and found.error:
        raise found.error
    return found is True


def _by_solver(budget: Budget, rule: Rule) -> bool:
    return prove(rule, budget, bounded=False).status == "proved"
