"""The meanings that a user gives to predicates and operators of another tool, as in `is_not_zero(x) = x != 0`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import accumulate

from rulewright.errors import Place, RulewrightError
from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.term import literal, variables
from rulewright.rules.importers.vocabulary import Meaning, Vocabulary
from rulewright.rules.parse import parse_expression
from rulewright.syntax.tokens import plain

# Marks the head of a Rust call, which means nothing until it is defined, even if an operator has its name.
RUST = "rust "
_TEXT = r'"[^"]*"'
_PARAMETER = rf"\s*(?:\??[A-Za-z_]\w*|{_TEXT})\s*"
_DEFINE = re.compile(rf"\s*(?:def\s+)?([^\s(]+)\s*\(({_PARAMETER}(?:,{_PARAMETER})*)\)\s*=(?!=)\s*(\S.*)", re.DOTALL)
_NAME = re.compile(r"(?<![\w.])\??([A-Za-z_]\w*)")


def head_of(name: str, texts: Sequence[str]) -> str:
    """The operator for a call of a Rust function. Arguments that are fixed `texts` are part of it."""
    return " ".join([name.rpartition("::")[2], *texts])


def defined(defines: Sequence[str], domain: DType) -> Vocabulary:
    found = dict(_define(plain(text), domain, Place(f"--define {number}")) for number, text in enumerate(defines, 1))
    return found | {(RUST + head, count): meaning for (head, count), meaning in found.items()}


def undefined(head: str, count: int) -> str:
    """Why a Rust call cannot be imported, and the option that would mend that."""
    name, *texts = re.findall(rf"{_TEXT}|\S+", head.removeprefix(RUST))
    parameters = ", ".join([*(f"x{at or ''}" for at in range(count)), *texts])
    return f"its condition is Rust code; give its meaning with --define '{name}({parameters}) = ...'"


def _define(text: str, domain: DType, place: Place) -> tuple[tuple[str, int], Meaning]:
    match = _DEFINE.fullmatch(text)
    words = re.findall(rf"{_TEXT}|\w+", match[2]) if match else []
    names = [word for word in words if not word.startswith('"')]
    if not match or not names or len(set(names)) < len(names):
        raise RulewrightError(f"cannot read `{text[:60]}`", 'write it as "is_not_zero(x) = x != 0"', place)
    body = " ".join(_NAME.sub(r"\1", match[3]).split())
    if min(accumulate((char == "(") - (char == ")") for char in body)) < 0:
        raise RulewrightError("the expression closes a bracket that it has not opened", "remove it", place)
    gives = _kind(body, names, domain, place)
    template = _NAME.sub(lambda name: f"{{{names.index(name[0])}}}" if name[0] in names else name[0], body)
    head = head_of(match[1], [word for word in words if word not in names]).lower()
    return (head, len(names)), Meaning(f"({template})", ("b" if domain is BOOL else "n") * len(names), gives)


def _kind(body: str, names: Sequence[str], domain: DType, place: Place) -> str:
    """Whether the body is a truth value or a number. It must be one expression, of the parameters alone."""
    declared = ", ".join(f"{name}[]" for name in names)
    try:
        term = parse_expression(f"({body}) for {declared}", domain).term
    except RulewrightError as error:
        try:
            # Only a guard may have `and`, `or` and `not`.
            term = parse_expression(f"{names[0]} for {declared} if ({body})", domain).guard or literal(True, BOOL)
        except RulewrightError:
            raise RulewrightError(error.problem, error.remedy, place) from None
    if strangers := [leaf.name for leaf in variables(term) if leaf.name not in names]:
        raise RulewrightError(f"`{strangers[0]}` is not a parameter", "add it, or correct its spelling", place)
    return "b" if term.dtype is BOOL else "n"
