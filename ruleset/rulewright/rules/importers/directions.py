"""From a translated statement to rules: an equation is written in the directions that bind its variables."""

from __future__ import annotations

import re
from dataclasses import replace

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term, literal, variables, walk
from rulewright.ops.build import substitute
from rulewright.ops.traits import may_be_undefined
from rulewright.rules.importers.tree import Draft, InexpressibleError, Statement
from rulewright.rules.parse import parse_rule, unbound
from rulewright.rules.rule import Rule
from rulewright.syntax.clauses import split_clauses
from rulewright.syntax.definitions import Definitions
from rulewright.syntax.statement import read_statement
from rulewright.syntax.tokens import outermost, statements, tokenize


def claim_of(statement: Statement, draft: Draft, domain: DType) -> Rule:
    """What the statement says, as one rule whose sides need not bind each other's variables."""
    text = f"{draft.left} => {draft.right}"
    text += f" for {', '.join(draft.declarations.values())}" if draft.declarations else ""
    text += f" if {draft.guard}" if draft.guard else ""
    try:
        definitions = Definitions(*draft.definitions)
        [lines] = statements(text, statement.place.source)
        body, clauses = split_clauses(tokenize(lines))
        [arrow] = outermost(body, "=>")
        sides = [(body[:arrow], statement.place), (body[arrow + 1 :], statement.place)]
        read = read_statement(sides, clauses, definitions, domain)
    except RulewrightError as error:
        raise InexpressibleError(error.problem) from None
    name = re.sub(r"[^\w\-/.]+", "-", statement.name).strip("-")
    return Rule(read.sides[0], read.sides[1], read.guard, domain, name, statement.both, place=statement.place)


def rules_for(claim: Rule) -> tuple[Rule, ...]:
    """Rules that together say what `claim` does."""
    binding = [direction for direction in claim.directions() if not unbound(direction)]
    if claim.left is claim.right:
        binding = binding[:1]
    if len(binding) == 2:
        binding = [claim]
    elif not binding and claim.both and claim.guard is None and not any(map(may_be_undefined, walk(*claim.terms))):
        binding = [_closed(direction) for direction in claim.directions()]
    for direction in binding or claim.directions():
        for leaf in unbound(direction):
            raise InexpressibleError(f"matching the left side leaves `{leaf.name}` without a value")
    try:
        return tuple(replace(parse_rule(_with_definitions(rule)), place=claim.place) for rule in binding)
    except RulewrightError as error:
        raise InexpressibleError(error.problem) from None


def _with_definitions(rule: Rule) -> str:
    return "\n".join([*(function.text for function in rule.functions()), str(rule)])


def _closed(rule: Rule) -> Rule:
    """`f(x, y) = g(x, z)` holds exactly when `f(x, y) = g(x, x)` and `g(x, z) = f(x, x)` both do."""
    shared = [leaf for leaf in variables(rule.left) if leaf in variables(rule.right)]

    def stand_in(leaf: Term) -> Term:
        alike = (other for other in shared if other.dtype is leaf.dtype and other.shape == leaf.shape)
        return next(alike, literal(0, leaf.dtype) if leaf.rank == 0 else leaf)

    free = {leaf: stand_in(leaf) for leaf in variables(rule.right) if leaf not in shared}
    return replace(rule, right=substitute(rule.right, free))
