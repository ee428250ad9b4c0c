"""Where rules come from: shipped rulesets, files, and Python."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import KW_ONLY, dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from threading import RLock
from typing import NamedTuple, TypeAlias

from rulewright.errors import Place, RulewrightError, nearest
from rulewright.files import read_text
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.rewrite.sketch import Sketch, sketch_rule, sketch_text
from rulewright.rewrite.use import Use
from rulewright.rules.lock import Direction, Entry, evidence_for, lock_path, read_lock
from rulewright.rules.parse import is_definition, read_rule
from rulewright.rules.policy import in_type
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import Ruleset
from rulewright.rules.store import SHIPPED, LockedRuleset, load, locate
from rulewright.syntax.definitions import Definitions
from rulewright.syntax.tokens import Line, statements

DEFAULTS = ("algebra",)


@dataclass(frozen=True)
class PythonRule:
    """A rule written in Python. Nothing proves it, so it runs only with `unproved=True`.

    It is tried on nodes whose operator is in `ops` (on all, if that is empty) and that pass `condition`. `body`
    returns a replacement of the same shape and type, or None. Each step that it makes reports `effect`.
    """

    name: str
    ops: Collection[str]
    body: Callable[[Term], Term | None]
    _: KW_ONLY
    condition: Callable[[Term], bool] | None = None
    effect: str = "updated"

    def __post_init__(self) -> None:
        object.__setattr__(self, "ops", (self.ops,) if isinstance(self.ops, str) else tuple(self.ops))
        for op in self.ops:
            if op not in OPS:
                problem = f"the rule `{self.name}` targets `{op}`, which is not an operator"
                raise RulewrightError(problem, nearest(op, OPS, "use a name such as `add` or `matmul`"))


Source: TypeAlias = "str | Path | Ruleset | LockedRuleset | Rule | PythonRule"


class Directed(NamedTuple):
    rule: Rule
    evidence: Direction | None
    reversible: bool


class Offer:
    """One direction of a rule, parsed and typed only when a node calls for it.

    A `keen` rule is applied even where it neither gains nor loses: the caller picked it, and it has a direction.
    """

    def __init__(self, name: str, ruleset: str, sketch: Sketch, read: Callable[[], Directed], keen: bool) -> None:
        self.name, self.ruleset, self.sketch, self.keen = name, ruleset, sketch, keen
        self._read = read
        self._uses: dict[tuple[DType, frozenset[str]], Use | None] = {}

    @cached_property
    def directed(self) -> Directed:
        return self._read()

    def use(self, dtype: DType, commuted: frozenset[str]) -> Use | None:
        if (dtype, commuted) not in self._uses:
            rule, evidence, reversible = self.directed
            typed = in_type(rule, dtype)
            usable = typed is not None and not typed.left.flaw and typed.left.dtype is typed.right.dtype
            self._uses[dtype, commuted] = (
                Use(rule, evidence, typed, dtype, reversible=reversible, commuted=commuted)
                if typed and usable
                else None
            )
        return self._uses[dtype, commuted]


def offers(source: Source, unproved: bool) -> list[Offer | PythonRule]:
    """The rules of one source, in order. Unless `unproved`, a rule of the caller's with no proof is an error."""
    if isinstance(source, PythonRule):
        if not unproved:
            raise RulewrightError(f"the Python rule `{source.name}` has no proof", "pass unproved=True to apply it")
        return [source]
    if isinstance(source, str | Path):
        path = locate(source)
        if path.parent == SHIPPED:
            return list(_shipped(path))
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
    fix = "correct or remove it" if entry else f"run `rulewright lock {path or 'FILE'}`"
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
def _shipped(path: Path) -> tuple[Offer, ...]:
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
