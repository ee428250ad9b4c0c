"""Gathering the evidence for chosen rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rulewright.ir.term import walk
from rulewright.ops import ACCUMULATING
from rulewright.rules.lock import Entry
from rulewright.rules.rule import Rule
from rulewright.rules.store import LockedRuleset
from rulewright_miner.engine.ledger import Ledger, Proved, Settled, Undecided
from rulewright_miner.jobs import Job
from rulewright_verify.evidence import LOCK_BUDGET, lock_entry
from rulewright_verify.prove import Budget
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


def _settle(rule: Rule) -> Settled:
    """The rule with its evidence, or None if it is false."""
    entry = _entry(rule)
    # It passed the trials, so it fails only at some edge, such as an empty array, which a guard may rule out.
    if entry.status == "refuted" and (mended := suggest(rule, LOCK_BUDGET)):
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
