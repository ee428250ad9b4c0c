"""What an export gives: the text of the file, and what became of each rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import msgspec

from rulewright import __version__
from rulewright.files import printable, readable
from rulewright.ir.term import walk
from rulewright.rules.lock import Direction, evidence_for
from rulewright.rules.policy import Policy
from rulewright.rules.rule import Rule
from rulewright.rules.store import LockedRuleset

Written = TypeVar("Written")


class InexpressibleError(Exception):
    """A target cannot take a rule as it stands. The message says why."""


class Claim(NamedTuple):
    """One direction of a rule. `whole` is the rule as it was written, whose id is the one in the lock."""

    rule: Rule
    whole: Rule
    backward: bool
    evidence: Direction | None
    status: str

    @property
    def label(self) -> str:
        return (self.whole.name or self.whole.head()) + (" (backward)" if self.backward else "")


class LeftOut(NamedTuple):
    claim: Claim
    reason: str

    def __str__(self) -> str:
        return f"{self.claim.label}: {self.reason}"


@dataclass
class Export:
    text: str = ""
    exported: list[Claim] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)

    def each(self, locked: LockedRuleset, write: Callable[[Claim], Written]) -> Iterator[tuple[Claim, Written]]:
        """Each claim that `write` can express, and what it gives. Every claim is entered in the account."""
        for claim in claims_of(locked):
            try:
                written = write(claim)
            except InexpressibleError as reason:
                self.left_out.append(LeftOut(claim, str(reason)))
            else:
                self.exported.append(claim)
                yield claim, written


def claims_of(locked: LockedRuleset) -> Iterator[Claim]:
    for whole, entry in locked.entries():
        for at, rule in enumerate(whole.directions()):
            yield Claim(rule, whole, at == 1, evidence_for(entry, at), entry.status if entry else "unverified")


def check_evidence(claim: Claim, policy: Policy) -> None:
    """Refuse a claim that may not be applied in any type."""
    if claim.status in ("refuted", "vacuous"):
        raise InexpressibleError(f"it is {claim.status}")
    if claim.evidence is None and not policy.unproved:
        raise InexpressibleError(f"it has no proof ({claim.status})")
    if claim.evidence is None and policy.exact and any(node.dtype.is_float for node in walk(*claim.rule.terms)):
        raise InexpressibleError("it has no proof of bit-identical results")


def fields_of(evidence: Direction) -> dict[str, Any]:
    """A lock's evidence as plain data, with the fields that have their defaults too."""
    return msgspec.structs.asdict(evidence) | {"floats": evidence.floats and msgspec.structs.asdict(evidence.floats)}


def name_of(locked: LockedRuleset) -> str:
    ruleset = locked.ruleset
    return ruleset.name or (readable(ruleset.path.stem) if ruleset.path else "")


def comment(marker: str, *lines: str) -> str:
    """Comment lines that nothing in the text can break out of."""
    return "".join(f"{marker} {printable(line)}".rstrip() + "\n" for line in lines)


def banner(locked: LockedRuleset) -> str:
    return (
        f"Ruleset {name_of(locked)} {locked.ruleset.version or '(no version)'}, exported by rulewright {__version__}."
    )
