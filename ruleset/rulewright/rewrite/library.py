"""Where rules come from: shipped rulesets, files, and Python."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from threading import RLock
from typing import TypeAlias

from rulewright.errors import Place, RulewrightError
from rulewright.files import read_text
from rulewright.rewrite.offers import DEFAULTS, Directed, Offer, PythonRule
from rulewright.rewrite.sketch import sketch_rule, sketch_text
from rulewright.rules.lock import Entry, evidence_for, lock_path, read_lock
from rulewright.rules.parse import is_definition, read_rule
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import Ruleset
from rulewright.rules.store import SHIPPED, LockedRuleset, load, locate
from rulewright.syntax.definitions import Definitions
from rulewright.syntax.tokens import Line, statements

Source: TypeAlias = "str | Path | Ruleset | LockedRuleset | Rule | PythonRule"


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
    is_shipped = source.ruleset.path is not None and source.ruleset.path.parent == SHIPPED
    if not unproved and not is_shipped:
        _insist_on_proofs(source)
    return [offer for rule, entry in source.entries() for offer in _parsed(rule, entry, source.ruleset.name)]


def _insist_on_proofs(locked: LockedRuleset) -> None:
    lacking = [(rule, entry) for rule, entry in locked.entries() if entry is None or entry.status != "proved"]
    if not lacking:
        return
    (rule, entry), path = lacking[0], locked.ruleset.path
    why = f"it is {entry.status}" if entry else "the lock does not cover it" if locked.lock else "there is no lock"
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
    definitions = Definitions()
    parsing = RLock()

    @cache
    def parse(lines: tuple[Line, ...]) -> Rule:
        with parsing:
            return read_rule(lines, definitions)

    def read(lines: tuple[Line, ...], at: int) -> Directed:
        return _directed(parse(lines), entries.get(parse(lines).id), at)

    found: list[Offer] = []
    for lines in map(tuple, statements(read_text(path), str(path))):
        if is_definition(lines):
            definitions.add(lines)
        elif sketched := sketch_text(" ".join(line.text for line in lines)):
            name, sketches = sketched
            keen = len(sketches) == 1 and path.stem not in DEFAULTS
            found += [Offer(name, path.stem, s, partial(read, lines, at), keen) for at, s in enumerate(sketches)]
        elif not lines[0].text.startswith("ruleset "):
            found += _parsed(parse(lines), entries.get(parse(lines).id), path.stem)
    return tuple(found)
