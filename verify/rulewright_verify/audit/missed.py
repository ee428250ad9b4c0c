"""Profitable rules that an engine does not apply."""

from __future__ import annotations

from rulewright.rewrite.analysis import Analysis
from rulewright.rewrite.cost import CostModel
from rulewright.rewrite.facts import Facts, Known
from rulewright.rules.instances import typical
from rulewright.rules.lock import Direction
from rulewright.rules.policy import Policy
from rulewright.rules.rule import Rule
from rulewright_verify.audit.contexts import buried
from rulewright_verify.audit.findings import Finding
from rulewright_verify.audit.instances import machine_type
from rulewright_verify.audit.program import Program
from rulewright_verify.audit.trials import Trials

# A rule is profitable if its right side costs at most this share of its left.
_PROFITABLE = 0.8


def missed(rule: Rule, evidence: Direction | None, instance: Program, trials: Trials) -> Finding | None:
    """A finding if we would apply the rule to this instance, and the engine does nothing as good."""
    right, left = instance.rewritten, trials.run(buried(instance))
    if right is None or left is None or not left.after or not _is_profitable(typical(rule)):
        return None
    if not Policy(unproved=True).allows(rule, evidence, machine_type(rule.domain)):
        return None
    wanted = trials.run(buried(instance.with_outputs(right)))
    if wanted is None or wanted.after is None or wanted.after == left.after:
        return None
    # An engine that shortened the program as far as the rule does has a rewrite of its own for it.
    if len(left.after) < len(left.before) and len(left.after) <= len(wanted.after):
        return None
    symptom = "proved" if evidence else "unproved"
    detail = str(rule) + ("" if evidence else "  # not proved")
    return Finding("missed", symptom, str(instance), detail, rule.name or rule.head(), instance.variation)


def _is_profitable(rule: Rule) -> bool:
    facts = Facts({leaf: Known(const=True) for leaf in rule.variables if leaf.attrs.const})
    model = CostModel(facts, Analysis(facts))
    return model.total([rule.right]) < _PROFITABLE * model.total([rule.left])
