"""What changed between two versions of a ruleset, and the version bump that it calls for."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Literal

from rulewright.rules.lock import Direction, Entry
from rulewright.rules.rule import Rule
from rulewright.rules.store import LockedRuleset

Bump = Literal["none", "patch", "minor", "major"]
Kind = Literal["removed", "changed", "weakened", "added", "strengthened", "renamed"]
_BUMPS: tuple[Bump, ...] = ("none", "patch", "minor", "major")
# Whoever relied on a rule loses it when it is removed, changed, or no longer proved for their use.
_CALLS_FOR: dict[Kind, Bump] = {
    "removed": "major",
    "changed": "major",
    "weakened": "major",
    "added": "minor",
    "strengthened": "minor",
    "renamed": "patch",
}


@dataclass(frozen=True)
class Change:
    """`weakened` and `strengthened` are about the evidence in the locks; `detail` says what was lost or gained."""

    kind: Kind
    old: Rule | None
    new: Rule | None
    detail: str = ""


@dataclass(frozen=True)
class Difference:
    changes: tuple[Change, ...]
    reordered: bool
    old_version: str
    new_version: str

    @property
    def bump(self) -> Bump:
        least: Bump = "patch" if self.reordered else "none"
        return max([least, *(_CALLS_FOR[change.kind] for change in self.changes)], key=_BUMPS.index)

    @property
    def next_version(self) -> str:
        """The least version that the new ruleset may have; empty if the old one has none."""
        if not self.old_version:
            return ""
        major, minor, patch = _numbers(self.old_version)
        options = {"major": (major + 1, 0, 0), "minor": (major, minor + 1, 0), "patch": (major, minor, patch + 1)}
        return ".".join(map(str, options.get(self.bump, (major, minor, patch))))

    @property
    def version_is_enough(self) -> bool:
        return not self.old_version or _numbers(self.new_version or "0.0.0") >= _numbers(self.next_version)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def diff(old: LockedRuleset, new: LockedRuleset) -> Difference:
    """Rules are paired by what they claim, then by name, then by their two sides. Layout and comments do not count."""
    before, after = dict(enumerate(old.ruleset.rules)), dict(enumerate(new.ruleset.rules))
    keys: tuple[Callable[[Rule], Hashable], ...] = (
        lambda rule: (rule.id, rule.name),
        lambda rule: rule.id,
        lambda rule: rule.name,
        lambda rule: replace(rule, name="", both=False).head(),
    )
    pairs = sorted(pair for key in keys for pair in _take_pairs(before, after, key))
    changes = [Change("removed", rule, None) for rule in before.values()]
    changes += [Change("added", None, rule) for rule in after.values()]
    proofs = [side.lock.by_id() for side in (old, new) if side.lock]
    for old_at, new_at in pairs:
        was, now = old.ruleset.rules[old_at], new.ruleset.rules[new_at]
        if was.id != now.id:
            changes.append(Change("changed", was, now, _what_changed(was, now)))
            continue
        if was.name != now.name:
            changes.append(Change("renamed", was, now))
        if len(proofs) == 2:
            had, has = (claims(entries.get(now.id)) for entries in proofs)
            if had - has:
                changes.append(Change("weakened", was, now, f"no longer {_listed(had - has)}"))
            elif has - had:
                changes.append(Change("strengthened", was, now, f"now {_listed(has - had)}"))
    order = [new_at for _, new_at in pairs]
    changes.sort(key=lambda change: list(_CALLS_FOR).index(change.kind))
    return Difference(tuple(changes), order != sorted(order), old.ruleset.version, new.ruleset.version)


def _take_pairs(
    before: dict[int, Rule], after: dict[int, Rule], key: Callable[[Rule], Hashable]
) -> list[tuple[int, int]]:
    """The positions of rules with equal keys, which leave both tables."""
    waiting: dict[Hashable, list[int]] = {}
    for at in reversed(after):
        waiting.setdefault(key(after[at]), []).append(at)
    waiting.pop("", None)
    pairs = [(at, partners.pop()) for at, rule in before.items() if (partners := waiting.get(key(rule)))]
    for old_at, new_at in pairs:
        del before[old_at], after[new_at]
    return pairs


def _what_changed(old: Rule, new: Rule) -> str:
    if str(old.unnamed) == str(new.unnamed):
        return "a definition that it uses"
    if old.domain is not new.domain:
        return "the domain"
    if replace(old, both=new.both).id == new.id:
        return "the direction"
    if replace(old, guard=None).id == replace(new, guard=None).id:
        return "the guard"
    return "the declarations" if old.unnamed.head() == new.unnamed.head() else "the sides"


def claims(entry: Entry | None) -> set[str]:
    """What an entry vouches for, in words. Any one that is missing makes it weaker."""
    if entry is None or entry.status != "proved":
        return set()
    directions = zip(("", " (backward)"), entry.directions, strict=False)
    return {"proved", *(use + label for label, direction in directions for use in _direction_claims(direction))}


def _direction_claims(direction: Direction) -> list[str]:
    uses = [f"proved in {name}" for name in direction.also_in]
    uses += ["proved for undefined elements"] * direction.allows_undefined
    if direction.floats:
        for name, flags in direction.floats.exact.items():
            uses += [f"exact in {name} under fast-math flags"]
            uses += [f"exact in {name} without {flag}" for flag in ("nnan", "ninf", "nsz") if flag not in flags]
        uses += ["free of the risky mark"] * (not direction.floats.risky)
    return uses


def _listed(uses: set[str]) -> str:
    return "proved" if "proved" in uses else ", ".join(sorted(uses))
