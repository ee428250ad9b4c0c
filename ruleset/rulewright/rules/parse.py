"""Reading one rule or one expression."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress

from rulewright import limits
from rulewright.errors import Place, RulewrightError
from rulewright.ir.dtypes import REAL, DType, dtype_named
from rulewright.ir.shapes import UnknownRankError
from rulewright.ir.term import Term, size_names, variables, walk
from rulewright.ir.vectors import axis_variables, is_generic
from rulewright.ops.instantiate import Choice, instance_with_conditions
from rulewright.rules.rule import Expression, Rule
from rulewright.syntax.clauses import split_clauses
from rulewright.syntax.definitions import Definitions
from rulewright.syntax.statement import read_statement
from rulewright.syntax.tokens import MARKS, Line, Token, outermost, statements, tokenize

NAME = rf"[\w{MARKS}\-/.]+"
_NAMED = re.compile(rf"\s*({NAME})\s*:")
_DEFINITION = re.compile(r"\s*def\s")


def is_definition(lines: Sequence[Line]) -> bool:
    return bool(_DEFINITION.match(lines[0].text)) and not _NAMED.match(lines[0].text)


def parse_rule(
    text: str, domain: DType | str = REAL, definitions: Definitions | None = None, source: str = "<rule>"
) -> Rule:
    """The rule in `text`, which `def` lines may precede. `domain` applies if it has no `in` clause."""
    lines, definitions = _one_statement(text, source, definitions, "rule")
    return read_rule(lines, definitions, dtype_named(str(domain)))


def parse_expression(
    text: str, domain: DType | str = REAL, definitions: Definitions | None = None, source: str = "<expression>"
) -> Expression:
    """`EXPRESSION [for DECLARATIONS] [if FACTS] [in DOMAIN]`, which `def` lines may precede."""
    lines, definitions = _one_statement(text, source, definitions, "expression")
    return read_expression(lines, definitions, dtype_named(str(domain)))


def _one_statement(text: str, source: str, known: Definitions | None, what: str) -> tuple[list[Line], Definitions]:
    if not isinstance(text, str):
        raise RulewrightError(f"cannot read the {what} from {type(text).__name__}", "give its text")
    found = list(statements(text, source))
    definitions = known if known is not None else Definitions()
    if found and is_definition(found[0]):
        definitions = Definitions(*definitions.texts())
    while found and is_definition(found[0]):
        definitions.add(found.pop(0))
    if not found:
        raise RulewrightError(f"there is no {what} here", "write one", Place(source, 1, 1))
    if len(found) > 1:
        raise RulewrightError(f"there is more than one {what}", "indent a line that continues one", found[1][0].place)
    return found[0], definitions


def read_expression(lines: Sequence[Line], definitions: Definitions, domain: DType = REAL) -> Expression:
    tokens = tokenize(lines)
    body, clauses = split_clauses(tokens)
    for at in outermost(body, "=>", "<=>"):
        raise RulewrightError("this is a rule, not an expression", "give one side only", body[at].place)
    statement = read_statement([(body, lines[0].place)], clauses, definitions, domain)
    term, guard = _plain(statement.sides[0]), statement.guard and _plain(statement.guard)
    if term.flaw:
        problem = f"the expression is ill-formed: {term.flaw}"
        raise RulewrightError(problem, "check the declared shapes", tokens[0].place)
    return Expression(term, guard, statement.domain)


def _plain(term: Term) -> Term:
    """A program at fixed ranks, with no variable for axes, is made of ordinary operators."""
    if is_generic(term) and not axis_variables(term):
        with suppress(UnknownRankError):
            return instance_with_conditions(term, Choice({}, {}))[0]
    return term


def read_rule(lines: Sequence[Line], definitions: Definitions, domain: DType = REAL) -> Rule:
    first = lines[0]
    named = _NAMED.match(first.text)
    if named:
        rest = Line(first.text[named.end() :], first.place._replace(column=first.place.column + named.end()))
        lines = [rest, *lines[1:]]
    tokens = tokenize(lines)
    arrow = _arrow(tokens, first.place)
    body, clauses = split_clauses(tokens)
    if arrow >= len(body):
        raise RulewrightError(
            "a clause stands before the arrow", "put clauses after the right side", tokens[arrow].place
        )
    sides = [(body[:arrow], body[arrow].place), (body[arrow + 1 :], body[arrow].end)]
    statement = read_statement(sides, clauses, definitions, domain)
    left, right = statement.sides
    name, both = named[1] if named else "", body[arrow].text == "<=>"
    rule = Rule(left, right, statement.guard, statement.domain, name, both, statement.assumed, first.place)
    _check_bound(rule, tokens)
    _check_elements(rule, first.place)
    return rule


def _arrow(tokens: Sequence[Token], place: Place) -> int:
    arrows = [at for at, token in enumerate(tokens) if token.text in ("=>", "<=>")]
    if len(arrows) > 1:
        remedy = "write one rule a line, not indented; `>=` is the comparison"
        raise RulewrightError("a rule has one arrow, and this is a second", remedy, tokens[arrows[1]].place)
    if arrows and arrows != outermost(tokens, "=>", "<=>"):
        raise RulewrightError("the arrow is inside brackets", "close them before it", tokens[arrows[0]].place)
    if arrows:
        return arrows[0]
    if tokens and tokens[0].text in ("for", "if", "in"):
        raise RulewrightError("a clause stands alone", "indent the line to continue the rule above", tokens[0].place)
    for at in outermost(tokens, "==", "="):
        remedy = "write `=>` for one direction or `<=>` for both"
        raise RulewrightError(f"`{tokens[at].text}` is not the arrow of a rule", remedy, tokens[at].place)
    raise RulewrightError("the rule has no arrow", "write `LEFT => RIGHT`", tokens[0].place if tokens else place)


def unbound(rule: Rule) -> list[Term]:
    """The variables and sizes of a directed rule that matching its left side would leave without a value."""
    bound = set(_leaves(rule.left))
    return [leaf for leaf in _leaves(*rule.terms) if leaf not in bound]


def _leaves(*terms: Term) -> list[Term]:
    return [*variables(*terms), *size_names(*terms), *axis_variables(*terms)]


def _check_bound(rule: Rule, tokens: Sequence[Token]) -> None:
    """A name on one side alone is likely a slip. One that is declared a size or an index stands for every one."""
    triples = zip(tokens, tokens[1:], tokens[2:], strict=False)
    declared = {name.text for name, colon, kind in triples if colon.text == ":" and kind.text in ("size", "index")}
    for direction, side, other in zip(rule.directions(), ("right", "left"), ("left", "right"), strict=False):
        for leaf in (leaf for leaf in unbound(direction) if leaf.name not in declared):
            on_side = leaf in _leaves(direction.right)
            where = f"on the {side}" if on_side else "in the guard"
            remedy = f"use it on the {other} too" + (", or write `=>`" if side == "left" else ", or remove it")
            place = next((token.place for token in tokens if token.text == leaf.name), tokens[0].place)
            raise RulewrightError(f"`{leaf.name}` appears only {where}", remedy, place)


def _check_elements(rule: Rule, place: Place) -> None:
    for node in walk(*rule.terms):
        if math.prod(dim for dim in node.shape if isinstance(dim, int) and dim) > limits.RULE_ELEMENTS:
            problem = f"an array in the rule has over {limits.RULE_ELEMENTS:.0e} elements"
            raise RulewrightError(problem, "use size names, which stand for every size", place)
