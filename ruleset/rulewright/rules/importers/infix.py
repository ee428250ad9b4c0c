"""Readers for C-like expressions: Halide's rules and TASO's equations."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rulewright.errors import RulewrightError
from rulewright.rules.importers.prefix import arrow_line, ruler_line
from rulewright.rules.importers.tree import Node, Pending, Source, Statement, Tokens, check_depth, failing, node

_COMMENT = r"#|//"
# How tightly each binary operator binds, as in C.
_LEVELS = {"||": 1, "&&": 2, "==": 3, "!=": 3, "<": 4, "<=": 4, ">": 4, ">=": 4, "+": 5, "-": 5, "*": 6, "/": 6, "%": 6}
# Above every binary operator.
_UNARY = 7
_TOKEN = re.compile(r"<==?>|==?>|->|[<>=!]=|&&|\|\||\w+|\S")
# TASO puts nothing between equations, so a name that ends one runs straight into the next.
_TASO_TOKEN = re.compile(r"input_\d+|I(?:matmul|ewmul)|==|\w+|\S")
# How an s-expression opens: with a bracket, a sign or a word, and a space.
_OPENING = re.compile(r"""\(\s*"?(?:[-+*/%<>=!&|^~]+|\w+)"?(?=[\s(])""")
# What may stand between the openings: names, numbers, closing brackets and the arrow.
_PREFIX_WORD = re.compile(r"[\w.']+|[-+]?[\d./]+|[-<=]=?=?>")


def c_tokens(source: Source, start: int, end: int) -> Tokens:
    return Tokens(source, _TOKEN, start, end)


def is_prefix(line: str) -> bool:
    """Whether a rule is written in s-expressions. An infix one may begin with a bracket too."""
    if re.search(r"\?\w", line):
        return True
    rest, openings = _OPENING.subn(" ", line)
    return openings > 0 and all(map(_PREFIX_WORD.fullmatch, rest.replace(")", " ").split()))


def _operand(tokens: Tokens, depth: int, level: int) -> Node:
    """A name, a call or a bracket. The arguments of a call are read at `level`."""
    place = tokens.place
    check_depth(depth, place)
    if tokens.word == "(" and tokens.take():
        inside = c_expression(tokens, depth + 1, level)
        tokens.expect(")", remedy=f"close the bracket opened at column {place.column}")
        return inside
    if tokens.word in ("-", "!"):
        return node(tokens.take(), (_operand(tokens, depth + 1, level),), place)
    if not re.fullmatch(r"\w+", tokens.word):
        raise tokens.surprise("an expression", "check the operators and brackets")
    name = tokens.take()
    if tokens.word != "(":
        return Node(name, (), place)
    args: list[Node] = []
    while not args or tokens.word == ",":
        tokens.take()
        args.append(c_expression(tokens, depth + 1, level))
    tokens.expect(")", remedy=f"close the bracket of `{name}`")
    return node(name, tuple(args), place)


def c_expression(tokens: Tokens, depth: int = 0, inner: int = 1, least: int = 0) -> Node:
    left = _operand(tokens, depth, inner)
    while (level := _LEVELS.get(tokens.word, 0)) >= max(least, inner):
        place, symbol = tokens.place, tokens.take()
        left = node(symbol, (left, c_expression(tokens, depth + 1, inner, level + 1)), place)
    return left


def _halide_line(source: Source, start: int, end: int) -> Statement:
    tokens = c_tokens(source, start, end)
    statement = arrow_line(tokens, start, c_expression, "write `LEFT ==> RIGHT if CONDITION`")
    left, right = statement.left, statement.right
    # Halide's simplifier calls the two operands of the matched node `a` and `b`.
    if right.head in ("a", "b") and len(left.args) == 2 and right not in left.walk():
        return replace(statement, right=left.args[right.head == "b"])
    return statement


def halide(source: Source) -> Iterator[Pending]:
    """Halide's rules, infix or as s-expressions."""
    for start, end in source.lines(_COMMENT):
        yield partial(ruler_line if is_prefix(source.text[start:end]) else _halide_line, source, start, end)


def _taso_equation(source: Source, start: int, end: int) -> tuple[Statement, int]:
    tokens = Tokens(source, _TASO_TOKEN, start, end)
    left = _operand(tokens, 0, _UNARY)
    tokens.expect("==", remedy="write `LEFT==RIGHT`")
    right = _operand(tokens, 0, _UNARY)
    return Statement(source.excerpt(start, tokens.finished), source.place(start), left, right, both=True), tokens.offset


def taso(source: Source) -> Iterator[Pending]:
    """Equations one after another. After a bad one, reading goes on from the next line."""
    for start, end in source.lines(_COMMENT):
        try:
            while start < end:
                statement, start = _taso_equation(source, start, end)
                yield partial(lambda found: found, statement)
        except RulewrightError as error:
            yield partial(failing, error)
