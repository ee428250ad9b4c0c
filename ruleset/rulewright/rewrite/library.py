"""Where rules come from: shipped rulesets, files, and Python."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from threading import RLock
from typing import TypeAlias

import msgspec

from rulewright.errors import Place, RulewrightError
from rulewright.files import read_text
from rulewright.rewrite.offers import DEFAULTS, Directed, Offer, PythonRule, own_name
from rulewright.rewrite.sketch import Sketch, sketch_rule
from rulewright.rules.lock import Entry, evidence_for, lock_path, read_lock
from rulewright.rules.parse import is_definition, read_rule
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import Ruleset
from rulewright.rules.store import SHIPPED, LockedRuleset, is_shipped, load, locate
from rulewright.syntax.definitions import Definitions
from rulewright.syntax.tokens import Line, statements

Source: TypeAlias = "str | Path | Ruleset | LockedRuleset | Rule | PythonRule"
# A rule's name and the sketch of each direction, by a digest of its text. A rule that has been edited is thus parsed.
_Sketched: TypeAlias = dict[str, tuple[str, list[Sketch]]]


def offers(source: Source, unproved: bool) -> list[Offer | PythonRule]:
    """The rules of one source, in order. Unless `unproved`, a rule of the caller's with no proof is an error."""
    if isinstance(source, PythonRule):
        if not unproved:
            raise RulewrightError(f"the Python rule `{source.name}` has no proof", "pass unproved=True to apply it")
        return [source]
    if isinstance(source, str | Path):
        path = locate(source)
        if path.parent == SHIPPED:
            return list(trusted_offers(path))
        source = load(path)
    if isinstance(source, Rule):
        source = Ruleset((source,))
    if isinstance(source, Ruleset):
        source = LockedRuleset(source)
    if not isinstance(source, LockedRuleset):
        remedy = "give the name of a shipped ruleset, a path, a loaded ruleset or a PythonRule"
        raise RulewrightError(f"cannot take rules from {type(source).__name__}", remedy)
    if not unproved and not is_shipped(source.ruleset):
        _insist_on_proofs(source)
    name = own_name(source.ruleset.name, is_shipped(source.ruleset))
    return [offer for rule, entry in source.entries() for offer in _parsed(rule, entry, name)]


def _is_settled(entry: Entry | None) -> bool:
    """A rule whose verdict was accepted is no surprise. Having no proof, it is left unused."""
    return entry is not None and (entry.status == "proved" or entry.accepted)


def _insist_on_proofs(locked: LockedRuleset) -> None:
    lacking = [(rule, entry) for rule, entry in locked.entries() if not _is_settled(entry)]
    if not lacking:
        return
    (rule, entry), path = lacking[0], locked.ruleset.path
    unlocked = "the lock does not cover it" if locked.lock else "there is no lock"
    why = f"it is {entry.status}" if entry else unlocked
    others = f", nor have {len(lacking) - 1} more" if len(lacking) > 1 else ""
    fix = "correct or remove it" if entry and entry.status != "unknown" else f"run `rulewright lock {path or 'FILE'}`"
    raise RulewrightError(
        f"the rule `{rule.name or rule.head()}` has no proof ({why}){others}",
        f"{fix}, or ask for unproved rules with --unproved or unproved=True",
        rule.place or (Place(str(path)) if path else None),
    )


def _directed(rule: Rule, entry: Entry | None, at: int) -> Directed:
    return Directed(rule.directions()[at], evidence_for(entry, at), rule.both)


def _parsed(rule: Rule, entry: Entry | None, ruleset: str) -> Iterator[Offer]:
    keen = not rule.both and ruleset not in DEFAULTS
    for at, direction in enumerate(rule.directions()):
        yield Offer(
            rule.name or rule.head(), ruleset, sketch_rule(direction), partial(_directed, rule, entry, at), keen
        )


@cache
def trusted_offers(path: Path) -> tuple[Offer, ...]:
    """The rules of a file of our own, whose proofs the tests check. Each is parsed when it is first needed."""
    lock = read_lock(lock_path(path))
    entries = lock.by_id() if lock else {}
    known = _read_sketches(path)
    definitions = Definitions()
    parsing = RLock()

    @cache
    def parse(lines: tuple[Line, ...]) -> Rule:
        with parsing:
            return read_rule(lines, definitions)

    def read(lines: tuple[Line, ...], at: int) -> Directed:
        return _directed(parse(lines), entries.get(parse(lines).id), at)

    found: list[Offer] = []
    for lines in _rule_statements(path, definitions):
        if sketched := known.get(_digest(lines)):
            name, sketches = sketched
            keen = len(sketches) == 1 and path.stem not in DEFAULTS
            found += [Offer(name, path.stem, s, partial(read, lines, at), keen) for at, s in enumerate(sketches)]
        else:
            found += _parsed(parse(lines), entries.get(parse(lines).id), path.stem)
    return tuple(found)


def own_rules_files() -> list[Path]:
    """The rules files inside this package. Each has its sketches beside it."""
    return sorted(Path(__file__).resolve().parent.parent.rglob("*.rules"))


def sketches_path(path: Path) -> Path:
    return path.with_suffix(".sketches")


def sketches_text(path: Path) -> bytes:
    """What is kept beside a rules file so that it loads unparsed, in a fortieth of the time."""
    definitions, rows = Definitions(), []
    for lines in _rule_statements(path, definitions):
        rule = read_rule(lines, definitions)
        sketched = rule.name or rule.head(), [sketch_rule(direction) for direction in rule.directions()]
        rows.append(msgspec.json.encode({_digest(lines): sketched})[1:-1])
    return b"{\n" + b",\n".join(rows) + b"\n}\n"


def _read_sketches(path: Path) -> _Sketched:
    if not sketches_path(path).exists():
        return {}
    return msgspec.json.decode(sketches_path(path).read_bytes(), type=_Sketched)


def _digest(lines: Sequence[Line]) -> str:
    return hashlib.blake2b("\n".join(line.text for line in lines).encode(), digest_size=8).hexdigest()


def _rule_statements(path: Path, definitions: Definitions) -> Iterator[tuple[Line, ...]]:
    """The lines of each rule of a file. Its definitions are added to `definitions` on the way."""
    for lines in statements(read_text(path), str(path)):
        if is_definition(lines):
            definitions.add(lines)
        elif not lines[0].text.startswith("ruleset "):
            yield tuple(lines)
