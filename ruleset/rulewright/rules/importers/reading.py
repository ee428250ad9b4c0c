"""One file of another tool: telling its format, and accounting for every statement in it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from rulewright.errors import Place, RulewrightError, nearest
from rulewright.files import printable, read_text
from rulewright.ir.dtypes import INTEGER, REAL, DType, dtype_named
from rulewright.rules.importers import egglog, halide_source, infix, prefix, rare, scalars, tensors
from rulewright.rules.importers.defines import defined
from rulewright.rules.importers.directions import claim_of, rules_for
from rulewright.rules.importers.domains import domain_for, doubt_about_reals, doubts_about_signs, usual_domain
from rulewright.rules.importers.tree import InexpressibleError, Node, Pending, Source, Statement
from rulewright.rules.importers.vocabulary import DIVISIONS, HALIDE_ONLY, vocabulary
from rulewright.rules.rule import Rule
from rulewright.rules.ruleset import Ruleset, joined
from rulewright.syntax.tokens import SIGNS, plain


def _halide(file: Source) -> Iterator[Pending]:
    return halide_source.halide_source(file) if halide_source.is_source(file) else infix.halide(file)


_READERS: dict[str, Callable[[Source], Iterator[Pending]]] = {
    "ruler": prefix.ruler,
    "egg": prefix.egg,
    "cvc5": prefix.cvc5,
    "halide": _halide,
    "taso": infix.taso,
    "egglog": egglog.egglog,
    "rare": rare.rare,
}
FORMATS = tuple(_READERS)
# These spell their operators as another format does.
_DIALECTS = {"egglog": "egg", "rare": "cvc5"}
_ANY_SORT = "a rule for any sort or any width is imported for one, which its `in` clause names; see `--domain`"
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

    `warnings` name each guess that the file leaves open, and that may have changed what its rules say. `errors` has one
    for each statement that could not be read.
    """

    format: str
    domain: DType
    equations: tuple[Equation, ...]
    repeats: int = 0
    warnings: tuple[str, ...] = ()
    errors: tuple[RulewrightError, ...] = ()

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
        left_out += [f"# line {e.place.line if e.place else 0}: {printable(e.problem)}\n" for e in self.errors]
        heading = ["\n# Not imported:\n"] if left_out else []
        notes = [f"Imported from the {self.format} format.", *(f"Warning: {warning}" for warning in self.warnings)]
        return "".join([self.ruleset.text(notes), *heading, *left_out])


def import_rules(
    path: str | Path,
    *,
    format: str | None = None,
    domain: str | DType | None = None,
    division: str | None = None,
    define: Sequence[str] = (),
    strict: bool = True,
) -> Imported:
    """The rules in another tool's file. The format and the domain are detected unless they are given.

    `division` says how `/` and `%` round integers: `truncate`, `floor` or `euclid`. `define` gives meanings, such as
    `is_not_zero(x) = x != 0`. A statement that cannot be read is an error, or without `strict`, one of the `errors`.
    """
    text, source = read_text(path), str(path)
    return import_text(
        text, source=source, format=format, domain=domain, division=division, define=define, strict=strict
    )


def import_text(
    text: str,
    *,
    source: str = "<rules>",
    format: str | None = None,
    domain: str | DType | None = None,
    division: str | None = None,
    define: Sequence[str] = (),
    strict: bool = True,
) -> Imported:
    """`import_rules` for text. The error, if there is one, names every bad line."""
    for option, given, known in (("format", format, FORMATS), ("division", division, tuple(DIVISIONS))):
        if given is not None and given not in known:
            raise RulewrightError(f"unknown {option} `{given}`", nearest(given, known, f"use {', '.join(known)}"))
    file = Source(plain(text).translate(_TYPOGRAPHY), source)
    chosen = format or _detect(file)
    found, errors = _statements(chosen, file)
    if format is None and chosen == "ruler" and any(_is_halide(n) for s in found for n in s.nodes()):
        chosen = "halide"
    dialect = _DIALECTS.get(chosen, chosen)
    stated = domain or (egglog.literal_domain(file) if chosen == "egglog" and not division else None)
    try:
        dtype = _domain(dialect, found, source, stated, division)
    except RulewrightError as error:
        raise joined([error, *errors]) from None
    distinct: dict[object, Statement] = {}
    for statement in found:
        distinct.setdefault((statement.text, statement.guard, statement.domains), statement)
    reading = _Reading(
        dialect, found, dtype, domain is not None, division, [define] if isinstance(define, str) else define
    )
    equations = tuple(reading.equations(distinct.values(), errors))
    if errors and (strict or not equations):
        raise joined(errors)
    warnings = list(doubts_about_signs(dialect, found, dtype))
    if chosen == "rare":
        warnings += [_ANY_SORT] * (domain is None and any(len(statement.domains) > 1 for statement in found))
    elif stated is None and dtype is REAL and (doubt := doubt_about_reals(dialect, found, file)):
        warnings.append(doubt)
    errors.sort(key=lambda error: error.place or Place(""))
    return Imported(chosen, dtype, equations, len(found) - len(distinct), tuple(warnings), tuple(errors))


def _statements(format: str, file: Source) -> tuple[list[Statement], list[RulewrightError]]:
    found, errors = [], []
    for pending in _READERS[format](file):
        try:
            found.append(pending())
        except RulewrightError as error:
            errors.append(error)
    if not found:
        raise joined(errors or [_empty(file.name)])
    return found, errors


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


class _Reading:
    """How the statements of one file become rules. Each domain that they are meant for has its own vocabulary."""

    def __init__(
        self,
        dialect: str,
        found: Sequence[Statement],
        domain: DType,
        is_given: bool,
        division: str | None,
        defines: Sequence[str],
    ) -> None:
        self.dialect, self.domain, self.is_given = dialect, domain, is_given
        given = defined(defines, domain)
        self.table = cache(lambda dtype: vocabulary(dialect, dtype, found, division) | given)

    def equations(self, statements: Iterable[Statement], errors: list[RulewrightError]) -> Iterator[Equation]:
        for statement in statements:
            equation = Equation(statement.text, statement.place, obstacle=statement.obstacle)
            try:
                if not statement.obstacle:
                    claim = self._claim(statement)
                    equation = replace(equation, claim=claim)
                    equation = replace(equation, rules=rules_for(claim))
                yield equation
            except InexpressibleError as error:
                yield replace(equation, obstacle=error.problem)
            except RulewrightError as error:
                errors.append(error.at(statement.place))

    def _claim(self, statement: Statement) -> Rule:
        domain = domain_for(statement, self.domain, self.is_given)
        if self.dialect == "taso":
            return claim_of(statement, tensors.translate(statement), domain)
        return claim_of(statement, scalars.translate(statement, self.dialect, domain, self.table(domain)), domain)


def _detect(file: Source) -> str:
    if prefix.MACRO.search(file.text):
        return "egg"
    if rare.SIGN.search(file.text):
        return "rare"
    if egglog.SIGN.search(file.text) or file.name.lower().endswith(".egg"):
        return "egglog"
    if halide_source.is_source(file):
        return "halide"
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
