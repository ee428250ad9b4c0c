"""One file of another tool: telling its format, and accounting for every statement in it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from rulewright.errors import Place, RulewrightError, nearest
from rulewright.files import read_text
from rulewright.ir.dtypes import INTEGER, REAL, DType, dtype_named
from rulewright.rules.importers import infix, prefix, scalars, tensors
from rulewright.rules.importers.directions import claim_of, rules_for
from rulewright.rules.importers.domains import doubt_about_reals, doubts_about_signs, usual_domain
from rulewright.rules.importers.tree import InexpressibleError, Node, Source, Statement
from rulewright.rules.importers.vocabulary import DIVISIONS, HALIDE_ONLY, Vocabulary, vocabulary
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import Ruleset, joined
from rulewright.syntax.tokens import SIGNS, plain

_READERS: dict[str, Callable[[Source], Iterator[prefix.Pending]]] = {
    "ruler": prefix.ruler,
    "egg": prefix.egg,
    "cvc5": prefix.cvc5,
    "halide": infix.halide,
    "taso": infix.taso,
}
FORMATS = tuple(_READERS)
_TYPOGRAPHY = str.maketrans({"\u201c": '"', "\u201d": '"', **SIGNS})
# How much of a line is looked at to tell the format. TASO puts a whole file on one.
_SAMPLE = 100_000


@dataclass(frozen=True)
class Equation:
    """One statement of the file, and the rules that say the same. If there are none, `obstacle` says why.

    `claim` is the statement as it stands. Its sides need not bind each other's variables, so it can be derived but
    not always applied.
    """

    text: str
    place: Place
    claim: Rule | None = None
    rules: tuple[Rule, ...] = ()
    obstacle: str = ""


@dataclass(frozen=True)
class Imported:
    """The distinct statements of a file, in order. `repeats` counts those that were there already, word for word.

    `warnings` name each guess that the file leaves open, and that may have changed what its rules say.
    """

    format: str
    domain: DType
    equations: tuple[Equation, ...]
    repeats: int = 0
    warnings: tuple[str, ...] = ()

    @property
    def skipped(self) -> tuple[Equation, ...]:
        """The statements that the rule language cannot express."""
        return tuple(equation for equation in self.equations if not equation.rules)

    @property
    def ruleset(self) -> Ruleset:
        """The rules. Each has its own name if the file gave one, and is otherwise named by its statement's number."""
        named: dict[str, Rule] = {}
        for number, equation in enumerate(self.equations, 1):
            for rule in equation.rules:
                stem = name = rule.name or f"{self.format}-{number}"
                copies = 1
                while name in named:
                    copies += 1
                    name = f"{stem}.{number}.{copies}" if rule.name else f"{stem}.{copies}"
                named[name] = replace(rule, name=name)
        return Ruleset(tuple(named.values()))

    def text(self) -> str:
        """A `.rules` file. What could not be expressed is listed in a comment at its end."""
        left_out = [f"# line {e.place.line}: {e.obstacle}\n#     {e.text}\n" for e in self.skipped]
        heading = ["\n# Not imported:\n"] if left_out else []
        notes = [f"Imported from the {self.format} format.", *(f"Warning: {warning}" for warning in self.warnings)]
        return "".join([self.ruleset.text(notes), *heading, *left_out])


def import_rules(
    path: str | Path, *, format: str | None = None, domain: str | DType | None = None, division: str | None = None
) -> Imported:
    """The rules in another tool's file. The format and the domain are detected unless they are given.

    `division` says how `/` and `%` round integers: `truncate`, `floor` or `euclid`.
    """
    return import_text(read_text(path), source=str(path), format=format, domain=domain, division=division)


def import_text(
    text: str,
    *,
    source: str = "<rules>",
    format: str | None = None,
    domain: str | DType | None = None,
    division: str | None = None,
) -> Imported:
    """`import_rules` for text. The error, if there is one, names every bad line."""
    for option, given, known in (("format", format, FORMATS), ("division", division, tuple(DIVISIONS))):
        if given is not None and given not in known:
            raise RulewrightError(f"unknown {option} `{given}`", nearest(given, known, f"use {', '.join(known)}"))
    file = Source(plain(text).translate(_TYPOGRAPHY), source)
    chosen = format or _detect(file)
    errors: list[RulewrightError] = []
    found: list[Statement] = []
    for pending in _READERS[chosen](file):
        try:
            found.append(pending())
        except RulewrightError as error:
            errors.append(error)
    if not found:
        raise joined(errors or [_empty(source)])
    if format is None and chosen == "ruler" and any(_is_halide(n) for s in found for n in s.nodes()):
        chosen = "halide"
    try:
        dtype = _domain(chosen, found, source, domain, division)
    except RulewrightError as error:
        raise joined([error, *errors]) from None
    distinct: dict[str, Statement] = {}
    for statement in found:
        distinct.setdefault(statement.text, statement)
    table = vocabulary(chosen, dtype, found, division)
    equations = tuple(_equations(list(distinct.values()), chosen, dtype, table, errors))
    if errors:
        raise joined(errors)
    warnings = list(doubts_about_signs(chosen, found, dtype))
    if domain is None and dtype is REAL and (doubt := doubt_about_reals(chosen, found, file)):
        warnings.append(doubt)
    return Imported(chosen, dtype, equations, len(found) - len(distinct), tuple(warnings))


def _is_halide(node: Node) -> bool:
    """Whether a node is one of Halide's own operators, or one of its constants `c0`, `c1` and so on."""
    return node.head in HALIDE_ONLY or re.fullmatch(r"c\d", node.head) is not None


def _domain(
    format: str, found: list[Statement], source: str, domain: str | DType | None, division: str | None
) -> DType:
    dtype = dtype_named(domain) if isinstance(domain, str) else domain or usual_domain(format, found, source)
    if division is None:
        return dtype
    if format in ("cvc5", "taso"):
        raise RulewrightError(f"the {format} format has no division to choose", "leave out --division", Place(source))
    if domain is not None and not dtype.is_integral:
        raise RulewrightError(f"--division is for integers, and not {dtype}", "leave out one option", Place(source))
    return INTEGER if dtype is REAL else dtype


def _equations(
    found: list[Statement], format: str, domain: DType, table: Vocabulary, errors: list[RulewrightError]
) -> Iterator[Equation]:
    for statement in found:
        equation = Equation(statement.text, statement.place, obstacle=statement.obstacle)
        try:
            if not statement.obstacle:
                tensor = format == "taso"
                draft = tensors.translate(statement) if tensor else scalars.translate(statement, format, domain, table)
                claim = claim_of(statement, draft, domain)
                equation = replace(equation, claim=claim)
                equation = replace(equation, rules=rules_for(claim))
            yield equation
        except InexpressibleError as error:
            yield replace(equation, obstacle=error.problem)
        except RulewrightError as error:
            errors.append(error.at(statement.place))


def _detect(file: Source) -> str:
    if prefix.MACRO.search(file.text):
        return "egg"
    lines = [file.text[start : min(end, start + _SAMPLE)] for start, end in file.lines(prefix.COMMENT)]
    if not lines:
        raise _empty(file.name)
    if any(prefix.CVC5.match(line) for line in lines):
        return "cvc5"
    if arrows := [line for line in lines if re.search("=>|->", line)]:
        return "ruler" if 2 * sum(map(infix.is_prefix, arrows)) >= len(arrows) else "halide"
    if any("==" in line and re.match(r"\w+\s*(\(|==)", line) for line in lines):
        return "taso"
    remedy = f"give it with --format, as one of: {', '.join(FORMATS)}"
    raise RulewrightError("cannot tell the format of the file", remedy, Place(file.name, 1, 1))


def _empty(source: str) -> RulewrightError:
    return RulewrightError("the file has no rules", "check the path and the format", Place(source, 1, 1))
