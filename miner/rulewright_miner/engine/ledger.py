"""What a search has settled so far."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from rulewright.rules.lock import Entry
from rulewright.rules.rule import Rule


@dataclass(frozen=True)
class Proved:
    """A rule with the lock's entry for it. `note` becomes a comment above the rule.

    A rule that has no name is given one when it is written, and its entry is brought into line.
    """

    rule: Rule
    entry: Entry
    note: str = ""


@dataclass(frozen=True)
class Undecided:
    """A candidate that passed every sample, and was neither proved nor refuted."""

    rule: Rule
    reason: str


# None is a candidate that makes no rule.
Settled: TypeAlias = Proved | Undecided | None


@dataclass
class Ledger:
    """It can be written out whenever the job stops. `terms` counts those enumerated.

    `pending` has the results of a stage that is not finished, which the search may yet withdraw.
    """

    terms: int = 0
    pending: list[Settled] = field(default_factory=list)
    _final: list[Settled] = field(default_factory=list)

    def add(self, results: Iterable[Settled]) -> None:
        """Enter the results of a finished stage, in place of the pending ones."""
        self._final += results
        self.pending = []

    @property
    def proved(self) -> list[Proved]:
        return [each for each in self._distinct() if isinstance(each, Proved)]

    @property
    def undecided(self) -> list[Undecided]:
        return [each for each in self._distinct() if isinstance(each, Undecided)]

    def _distinct(self) -> Iterable[Settled]:
        by_id: dict[str, Settled] = {}
        for each in filter(None, (*self._final, *self.pending)):
            by_id.setdefault(each.rule.id, each)
        return by_id.values()
