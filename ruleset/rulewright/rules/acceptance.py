"""The verdicts short of a proof that a team has accepted. Accepting one passes its checks; the rule stays unused."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from rulewright.errors import RulewrightError, nearest
from rulewright.rules.lock import Entry, Lock

# A false rule is accepted only by its name, so that no blanket acceptance can hide one.
UNDECIDED = ("bounded", "tested", "unknown")


def with_acceptance(entries: Sequence[Entry], old: Lock | None, words: Sequence[str] = ()) -> tuple[Entry, ...]:
    """Mark the entries that `old` accepted just so, and those that one of the `words` selects."""
    known = old.by_id() if old else {}
    return tuple(
        replace(entry, accepted=True) if _is_carried(known.get(entry.id), entry) or _is_chosen(entry, words) else entry
        for entry in entries
    )


def check_words(words: Sequence[str], labels: Sequence[str]) -> None:
    """Refuse a word that is no status, and none of the names and ids in `labels`."""
    for word in words:
        if word in ("refuted", "vacuous") and word not in labels:
            raise RulewrightError(f"cannot accept all {word} rules at once", "give the name or id of each")
        if word not in (choices := [*UNDECIDED, *filter(None, labels)]):
            remedy = nearest(word, choices, f"give a rule's name or id, or one of: {', '.join(UNDECIDED)}")
            raise RulewrightError(f"cannot accept `{word}`", remedy)


def _is_chosen(entry: Entry, words: Sequence[str]) -> bool:
    labels = {entry.id, entry.name} | {entry.status} & set(UNDECIDED)
    return entry.status != "proved" and not labels.isdisjoint(words)


def _is_carried(before: Entry | None, now: Entry) -> bool:
    """A bound is part of its verdict. A count of trials, or a reason, is not."""
    if before is None or not before.accepted or before.status != now.status:
        return False
    return now.status != "bounded" or before.scope == now.scope
