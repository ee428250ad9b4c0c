"""A `.rules` file: a name, a version, definitions and rules."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rulewright import limits
from rulewright.errors import Place, RulewrightError
from rulewright.files import read_text
from rulewright.ir.dtypes import REAL, DType
from rulewright.rules.parse import NAME, is_definition, read_rule
from rulewright.rules.rule import Rule, functions_in
from rulewright.syntax.definitions import Definitions
from rulewright.syntax.tokens import Line, statements

VERSION = r"\d{1,9}\.\d{1,9}\.\d{1,9}"
_HEADER = re.compile(rf"\s*ruleset\s+({NAME})\s+v?({VERSION})\s*")
_LINE_WIDTH = 120


@dataclass(frozen=True)
class Ruleset:
    """Rules in order. `definitions` holds the `def` lines; those that the rules use need not be listed."""

    rules: tuple[Rule, ...]
    name: str = ""
    version: str = ""
    definitions: tuple[str, ...] = ()
    path: Path | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return self.text()

    def text(self, preamble: Sequence[str] = (), notes: Mapping[str, str] | None = None) -> str:
        """The file. `preamble` opens it as a comment, and `notes` are comments above rules, by rule id."""
        used = [function.text for function in functions_in(*(term for rule in self.rules for term in rule.terms))]
        blocks = [
            _comment("\n".join(preamble)),
            [f"ruleset {self.name} {self.version or '0.1.0'}"] if self.name else [],
            list(dict.fromkeys([*self.definitions, *used])),
            [
                line
                for rule in self.rules
                for line in (*_comment(notes.get(rule.id, "") if notes else ""), _lines(rule))
            ],
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _comment(text: str) -> list[str]:
    return [f"# {line}".rstrip() for line in text.splitlines()]


def _lines(rule: Rule) -> str:
    head, clauses = rule.head(), " ".join(rule.clauses())
    gap = " " if len(head) + len(clauses) < _LINE_WIDTH else "\n    "
    return head + gap + clauses if clauses else head


def scan_rules(text: str, source: str = "<rules>", domain: DType = REAL) -> tuple[Ruleset, list[RulewrightError]]:
    """The good statements of a file, and an error for each bad one."""
    definitions = Definitions()
    rules: list[Rule] = []
    named: dict[str, Place] = {}
    errors: list[RulewrightError] = []
    name = version = ""
    last_good = -1
    for count, lines in enumerate(statements(text, source)):
        place = lines[0].place
        try:
            if re.match(r"\s*ruleset(\s+\w|\s*$)", lines[0].text):
                name, version = _header(lines, count)
            elif is_definition(lines):
                definitions.add(lines)
            else:
                rule = read_rule(lines, definitions, domain)
                if rule.name and named.setdefault(rule.name, place) != place:
                    problem = f"the name `{rule.name}` is already used on line {named[rule.name].line}"
                    raise RulewrightError(problem, "rename one of the two rules")
                rules.append(rule)
            last_good = count
        except RulewrightError as error:
            errors.append(error.at(place))
            if count - last_good == limits.BAD_LINES:
                problem = f"gave up after {limits.BAD_LINES} bad statements in a row"
                errors.append(RulewrightError(problem, "check that this is a rules file", place))
                break
    return Ruleset(tuple(rules), name, version, definitions.texts()), errors


def _header(lines: Sequence[Line], count: int) -> tuple[str, str]:
    match = _HEADER.fullmatch(" ".join(line.text for line in lines))
    if count:
        raise RulewrightError("the `ruleset` line comes after other statements", "move it to the top")
    if not match:
        raise RulewrightError("cannot read the `ruleset` line", "write it as `ruleset NAME 1.2.0`")
    return match[1], match[2]


def scan_file(path: str | Path, domain: DType = REAL) -> tuple[Ruleset, list[RulewrightError]]:
    """`scan_rules` for a file. One with no rule at all is an error too."""
    found, errors = scan_rules(read_text(path), str(path), domain)
    if not found.rules and not errors:
        errors.append(RulewrightError("the file has no rules", "add one, such as `x * 1 => x`", Place(str(path), 1, 1)))
    return Ruleset(found.rules, found.name, found.version, found.definitions, Path(path)), errors


class BadLinesError(RulewrightError):
    """Several errors in one file, one to a line."""

    def __str__(self) -> str:
        return self.problem


def joined(errors: Sequence[RulewrightError]) -> RulewrightError:
    """One error that names each of these, in the order of their places."""
    first, *others = errors = sorted(errors, key=lambda error: error.place or Place(""))
    return BadLinesError("\n".join(map(str, errors)), first.remedy, first.place) if others else first


def _strict(ruleset: Ruleset, errors: list[RulewrightError]) -> Ruleset:
    if errors:
        raise joined(errors)
    return ruleset


def parse_rules(text: str, source: str = "<rules>", domain: DType = REAL) -> Ruleset:
    """The ruleset in `text`. The error, if there is one, names every bad line."""
    return _strict(*scan_rules(text, source, domain))


def read_rules(path: str | Path, domain: DType = REAL) -> Ruleset:
    """The ruleset in a file. The error, if there is one, names every bad line."""
    return _strict(*scan_file(path, domain))
