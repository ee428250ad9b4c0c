"""The `.lock` beside a `.rules` file: the evidence for each rule, by id."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Literal

import msgspec

from rulewright.errors import Place, RulewrightError
from rulewright.files import read_text

FORMAT = 1
_RESTORE = "restore it from version control, or delete it and run `rulewright lock` again"
Status = Literal["proved", "bounded", "tested", "refuted", "vacuous", "unknown"]


class _Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class FloatReport(_Record, frozen=True):
    """What a rule over the reals does to floats.

    `exact` lists the float types in which it is proved bit for bit, each with the fast-math flags that the proof
    needs. With none it is known only over the reals. `risky` is measured, not proved, and `why` gives the finding.
    """

    exact: dict[str, tuple[str, ...]] = {}
    risky: bool = False
    why: str = ""


class Direction(_Record, frozen=True):
    """What is known about one direction of a proved rule, beyond its truth.

    `allows_undefined`: proved to hold even when its variables have undefined elements.
    `also_in`: other types in which it is proved, with every mention of its domain replaced.
    `gain`: the cost before and after, as in `m*k*n -> m*k + k*n`.
    """

    allows_undefined: bool = False
    floats: FloatReport | None = None
    also_in: tuple[str, ...] = ()
    gain: str = ""


def over_reals_only(direction: Direction) -> Direction:
    """The evidence without its claims that floats keep their bits."""
    floats = direction.floats and msgspec.structs.replace(direction.floats, exact={})
    return msgspec.structs.replace(direction, floats=floats)


class Entry(_Record, frozen=True):
    """The verdict on one rule. `directions` runs forward, then backward for `<=>`.

    `powers_apart`: the rule has float powers that NumPy computes in different ways, and its proofs kept them apart.
    `accepted`: it is not proved, and its owners have recorded that this verdict passes their checks.
    """

    id: str
    name: str
    rule: str
    status: Status
    scope: str
    solver: str
    directions: tuple[Direction, ...] = ()
    powers_apart: bool = False
    accepted: bool = False


def evidence_for(entry: Entry | None, direction: int) -> Direction | None:
    """What is known of a rule's forward (0) or backward (1) direction, or None if the rule is not proved."""
    if entry is None or entry.status != "proved":
        return None
    return entry.directions[direction] if direction < len(entry.directions) else Direction()


class Lock(_Record, frozen=True):
    """The evidence for a ruleset. `partial` says why a job stopped early, if it did."""

    ruleset: str
    version: str
    entries: tuple[Entry, ...]
    partial: str = ""

    def by_id(self) -> dict[str, Entry]:
        return {entry.id: entry for entry in self.entries}


class _Envelope(msgspec.Struct):
    format: int
    checksum: str = ""
    lock: object = None


def lock_path(rules_path: str | Path) -> Path:
    path = Path(rules_path)
    return path.with_suffix(".lock") if path.suffix == ".rules" else path.with_name(f"{path.name}.lock")


def _checksum(content: object) -> str:
    # Of the data and not the bytes, so that a change of line endings or indentation is no edit.
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()


def encode_lock(lock: Lock) -> bytes:
    content = msgspec.to_builtins(lock)
    return msgspec.json.format(msgspec.json.encode(_Envelope(FORMAT, _checksum(content), content)), indent=1) + b"\n"


def decode_lock(text: str, source: str) -> Lock:
    try:
        envelope = msgspec.json.decode(text, type=_Envelope)
        if envelope.format > FORMAT:
            problem = f"the lock has format {envelope.format}, and this release reads up to {FORMAT}"
            raise RulewrightError(problem, "upgrade rulewright", Place(source))
        if envelope.format < 1 or envelope.checksum != _checksum(envelope.lock):
            raise RulewrightError("the lock was edited, so its evidence cannot be trusted", _RESTORE, Place(source))
        return msgspec.convert(envelope.lock, Lock)
    except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
        raise RulewrightError(f"the lock is damaged ({error})", _RESTORE, Place(source)) from None


def read_lock(path: str | Path) -> Lock | None:
    """The lock at `path`, or None if there is no such file."""
    if not Path(path).exists():
        return None
    try:
        text = read_text(path)
    except RulewrightError as error:
        # Advice on saving text as UTF-8 would not mend a lock.
        if error.place and error.place.line:
            raise RulewrightError("the lock is damaged (it is not text)", _RESTORE, error.place) from None
        raise
    return decode_lock(text, str(path))
