"""Which arrays must have elements in an input that shows a rule not to be vacuous."""

from __future__ import annotations

from dataclasses import replace

from rulewright.ir.dtypes import BOOL
from rulewright.ir.term import Term
from rulewright.ops.build import full
from rulewright.ops.traits import values_read
from rulewright.rules.rule import Rule, conjunction, conjuncts
from rulewright_verify.prove import Budget, admit
from rulewright_verify.sample import flexible


def fillable(rule: Rule, budget: Budget) -> list[Term]:
    """As many variables as may have elements together, where a guard on sizes alone counts as a declaration."""
    leaves = flexible(rule.variables)
    on_sizes = [part for part in conjuncts(rule.guard) if not values_read(part)]
    if not on_sizes:
        return leaves
    # With an empty left side, an input is admitted only if all the chosen variables have elements. The right side
    # is not looked at, and only brings in the variables.
    guard = conjunction(on_sizes)
    probe = Rule(full((0,), False, BOOL), rule.left, guard, rule.domain)
    share = replace(budget, seconds=budget.seconds / (len(leaves) + 1))
    if admit(probe, share, leaves).status != "none":
        return leaves
    chosen: list[Term] = []
    for leaf in leaves:
        if admit(probe, share, [*chosen, leaf]).status != "none":
            chosen.append(leaf)
    return chosen
