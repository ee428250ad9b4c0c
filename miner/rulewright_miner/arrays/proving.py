"""Gathering the evidence for chosen rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term, size_names, walk
from rulewright.ops import ACCUMULATING
from rulewright.ops.build import apply
from rulewright.rules.lock import Entry
from rulewright.rules.parse import parse_rule
from rulewright.rules.rule import Rule, conjunction, conjuncts
from rulewright.rules.store import LockedRuleset
from rulewright_miner.engine.ledger import Ledger, Proved, Settled, Undecided
from rulewright_miner.jobs import Job
from rulewright_verify.evidence import LOCK_BUDGET, lock_entry
from rulewright_verify.prove import Budget
from rulewright_verify.refute.refuter import QUICK
from rulewright_verify.refute.schemas import refuter_for
from rulewright_verify.repair import suggest

# Enough for nearly every rule. The few that need more are tried again with the lock's whole budget.
_USUAL_BUDGET = Budget(2.0, by_clock=False)
# Seconds after which a worker is taken to hang. The budgets end a proof long before.
_PROOF_TIMEOUT = 150.0


def _entry(rule: Rule) -> Entry:
    # No proof may assume the order of a sum, so looking for one that holds bit for bit is nearly always time lost.
    exact = not any(node.op in ACCUMULATING for node in walk(rule.left, rule.right))
    entry = lock_entry(rule, _USUAL_BUDGET, exact=exact)
    return entry if entry.status in ("proved", "refuted", "vacuous") else lock_entry(rule, LOCK_BUDGET, exact=exact)


def _without_empty_axes(rule: Rule) -> Rule | None:
    """The rule for as few sizes above 0 as will do. A rewriter can decide that, as it cannot `det(A) != 0`."""

    def guarded(names: Sequence[Term]) -> Rule:
        positive = [apply("all", apply("gt", name, as_term(0))) for name in names]
        return replace(rule, guard=conjunction([*conjuncts(rule.guard), *positive]))

    def fails(names: Sequence[Term]) -> bool:
        return any(refuter_for(each, grade=False).run(4 * QUICK) for each in guarded(names).directions())

    needed = [name for name in size_names(*rule.variables) if name.op == "size"]
    if fails(needed):
        return None
    for name in needed.copy():
        rest = [each for each in needed if each is not name]
        needed = needed if not rest or fails(rest) else rest
    return guarded(needed)


def _settle(rule: Rule) -> Settled:
    """The rule with its evidence, or None if it is false."""
    if not rule.functions():
        # The proof must be of the rule that the file will give, and text has fewer spellings of a count than terms do.
        rule = parse_rule(str(rule))
    entry = _entry(rule)
    # It passed the trials, so it fails only at some edge, such as an empty array, which a guard may rule out.
    if entry.status == "refuted" and (mended := _without_empty_axes(rule) or suggest(rule, _USUAL_BUDGET)):
        rule, entry = mended, _entry(mended)
    if entry.status == "proved":
        return Proved(rule, entry, entry.directions[0].gain)
    return None if entry.status in ("refuted", "vacuous") else Undecided(rule, f"{entry.status}: {entry.scope}")


def usable_rules(prior: Sequence[LockedRuleset]) -> tuple[Rule, ...]:
    """The rules that are proved, or have no verdict and are taken to be true."""
    return tuple(rule for each in prior for rule, entry in each.entries() if not entry or entry.status == "proved")


def settle(job: Job, ledger: Ledger, stage: str, rules: Sequence[Rule], notes: Sequence[str] = ()) -> None:
    """Prove `rules` on the workers, and enter them in the ledger. A job that stops meanwhile keeps those done."""
    ledger.pending = [None] * len(rules)

    def heard(at: int, result: Settled) -> None:
        if isinstance(result, Proved) and notes:
            result = replace(result, note=f"{notes[at]}\n{result.note}")
        ledger.pending[at] = result

    job.map(f"prove {stage}", _settle, rules, lost=Undecided, each=heard, timeout=_PROOF_TIMEOUT, may_hang=True)
    ledger.add(ledger.pending)
