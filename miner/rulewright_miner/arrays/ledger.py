"""What a search has settled so far: the rules with their evidence, and the candidates left undecided."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from rulewright.ir.term import walk
from rulewright.ops import ACCUMULATING
from rulewright.rules.lock import Entry
from rulewright.rules.rule import Rule
from rulewright.rules.store import LockedRuleset
from rulewright_miner.findings import Findings, Proved, Undecided
from rulewright_miner.jobs import Job
from rulewright_verify.evidence import LOCK_BUDGET, lock_entry
from rulewright_verify.prove import Budget
from rulewright_verify.repair import suggest

_USUAL_BUDGET = Budget(2.0, by_clock=False)
Settled = Proved | Undecided | None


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
        return Proved(rule, entry, _gain_note(entry))
    return None if entry.status in ("refuted", "vacuous") else Undecided(rule, f"{entry.status}: {entry.scope}")


def _gain_note(entry: Entry) -> str:
    return entry.directions[0].gain if entry.directions else ""


class Ledger:
    """`known` holds the proved rules of the prior rulesets, then those found here."""

    def __init__(self, job: Job, prior: Sequence[LockedRuleset]) -> None:
        self._job = job
        self.findings = Findings()
        self.known = [rule for each in prior for rule, entry in each.entries() if not entry or entry.status == "proved"]

    def count(self, terms: int) -> None:
        self.findings = replace(self.findings, terms=self.findings.terms + terms)
        self._job.keep(self.findings)

    def settle(self, stage: str, rules: Sequence[Rule], notes: Sequence[str] = ()) -> None:
        """Gather the evidence for `rules` on the workers. A job that stops meanwhile keeps those that are done."""
        before, results = self.findings, dict[int, Settled]()
        listed = {each.rule.id for each in before.proved} | {each.rule.id for each in before.undecided}

        def heard(at: int, result: Settled) -> None:
            if isinstance(result, Proved) and notes:
                result = replace(result, note=f"{notes[at]}\n{result.note}")
            results[at] = result
            fresh = {r.rule.id: r for _, r in sorted(results.items()) if r and r.rule.id not in listed}.values()
            self.findings = replace(
                before,
                proved=(*before.proved, *(each for each in fresh if isinstance(each, Proved))),
                undecided=(*before.undecided, *(each for each in fresh if isinstance(each, Undecided))),
            )
            self._job.keep(self.findings)

        self._job.map(f"prove {stage}", _settle, rules, lost=Undecided, each=heard)
        self.known += [each.rule for each in self.findings.proved[len(before.proved) :]]
