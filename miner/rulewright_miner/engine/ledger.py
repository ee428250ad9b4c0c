"""What a search has settled so far."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from rulewright_miner.findings import Findings, Proved, Undecided
from rulewright_miner.jobs import Job

# None is a candidate that makes no rule.
Settled: TypeAlias = Proved | Undecided | None


class Ledger:
    """Each rule once, in the order of the file. The job is told of every change, so that it can stop at any time."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.findings = Findings()

    def add(self, results: Iterable[Settled] = (), terms: int = 0) -> None:
        """Enter final results, and count the terms that were enumerated."""
        self.findings = self._with(results, terms)
        self._job.keep(self.findings)

    def offer(self, results: Iterable[Settled]) -> None:
        """Have these written too if the job stops now, although the stage that found them is not finished."""
        self._job.keep(self._with(results, 0))

    def _with(self, results: Iterable[Settled], terms: int) -> Findings:
        by_id: dict[str, Proved | Undecided] = {}
        for each in (*self.findings.proved, *self.findings.undecided, *filter(None, results)):
            by_id.setdefault(each.rule.id, each)
        proved = tuple(each for each in by_id.values() if isinstance(each, Proved))
        undecided = tuple(each for each in by_id.values() if isinstance(each, Undecided))
        return Findings(proved, undecided, self.findings.terms + terms)
