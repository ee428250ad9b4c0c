"""Rulesets on disk with their locks: finding, loading and saving them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rulewright.errors import Place, RulewrightError, nearest
from rulewright.files import write_files
from rulewright.rules.behaviour import behaviour
from rulewright.rules.lock import Direction, Entry, Lock, encode_lock, evidence_for, lock_path, read_lock
from rulewright.rules.powers import trusted
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import Ruleset, read_rules
from rulewright.tabular import Tabular

SHIPPED = Path(__file__).parent / "shipped"


@dataclass(frozen=True)
class LockedRuleset(Tabular):
    """A ruleset and its lock, if it has one."""

    ruleset: Ruleset
    lock: Lock | None = None

    _COLUMNS = ("name", "rule", "status", "scope", "domain", "gain", "floats", "also_in", "accepted", "id")
    _BRIEF = ("name", "rule", "status", "gain", "floats")

    def entries(self) -> Iterator[tuple[Rule, Entry | None]]:
        """Each rule with the lock's entry for exactly that rule."""
        by_id = self.lock.by_id() if self.lock else {}
        for rule in self.ruleset.rules:
            entry = by_id.get(rule.id)
            yield rule, entry and trusted(rule, entry)

    def directed(self) -> Iterator[tuple[Rule, Direction | None]]:
        """Each direction of each rule, with its evidence, or None if it is not proved."""
        for rule, entry in self.entries():
            for at, direction in enumerate(rule.directions()):
                yield direction, evidence_for(entry, at)

    def _rows(self) -> list[dict[str, Any]]:
        return [row_of(rule, entry) for rule, entry in self.entries()]

    def _caption(self) -> str:
        return f"{self.ruleset.name or 'rules'} {self.ruleset.version}".strip()


def row_of(rule: Rule, entry: Entry | None = None) -> dict[str, Any]:
    """A rule in a table. The evidence is that of its forward direction."""
    evidence = evidence_for(entry, 0) or Direction()
    return {
        "name": rule.name,
        "rule": str(rule.unnamed),
        "status": entry.status if entry else "not locked",
        "scope": entry.scope if entry else "",
        "domain": rule.domain.name,
        "gain": evidence.gain,
        "floats": behaviour(evidence.floats) if evidence.floats else "",
        "also_in": evidence.also_in,
        "accepted": bool(entry and entry.accepted),
        "id": rule.id,
    }


def is_shipped(ruleset: Ruleset) -> bool:
    return ruleset.path is not None and ruleset.path.parent == SHIPPED


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.rules"))


def locate(file_or_name: str | Path) -> Path:
    """The path of a rules file, or of the shipped ruleset with that name. A file comes first."""
    if os.path.exists(file_or_name) and not os.path.isdir(file_or_name):
        return Path(file_or_name)
    names = shipped_names()
    if str(file_or_name) in names:
        return SHIPPED / f"{file_or_name}.rules"
    remedy = nearest(str(file_or_name), names, f"give a .rules file or one of: {', '.join(names)}")
    raise RulewrightError("there is no such file or shipped ruleset", remedy, Place(str(file_or_name)))


def load(file_or_name: str | Path) -> LockedRuleset:
    """A rules file or a shipped ruleset, with the lock beside it."""
    path = locate(file_or_name)
    return LockedRuleset(read_rules(path), read_lock(lock_path(path)))


def save(
    path: str | Path, ruleset: Ruleset, lock: Lock, preamble: Sequence[str] = (), notes: Mapping[str, str] | None = None
) -> None:
    """Write a ruleset and its lock atomically. A lock that cannot be read is never overwritten."""
    read_lock(lock_path(path))
    write_files({lock_path(path): encode_lock(lock), Path(path): ruleset.text(preamble, notes).encode()})


def save_lock(rules_path: str | Path, lock: Lock) -> None:
    """Write the lock beside a rules file. One that cannot be read is never overwritten."""
    read_lock(lock_path(rules_path))
    write_files({lock_path(rules_path): encode_lock(lock)})
