"""Readers for s-expressions: Ruler's lines, egg's macros and cvc5's `(rewrite ...)`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial

from rulewright.errors import RulewrightError
from rulewright.rules.importers.defines import RUST, head_of
from rulewright.rules.importers.tree import Node, Pending, Source, Statement, Tokens, all_of, blank, check_depth, node

COMMENT = r"#(?![bx][0-9a-fA-F])|;|//"
ARROWS = ("==>", "=>", "->", "<=>", "<==>")
MACRO = re.compile(r"\b(?:multi_rewrite|rewrite|rw)!\s*[(\[{]")
CVC5 = re.compile(r"\(\s*(?:candidate-)?rewrite\s")
_TOKEN = re.compile(r"[()]|[^\s()]+")
_RUST_TEXT = r'"(?:[^"\\]|\\.)*"'
_RUST = re.compile(rf"{_RUST_TEXT}|//[^\n]*|/\*.*?(?:\*/|\Z)|'\\?.'|{MACRO.pattern}|[()\[\]{{}}]", re.DOTALL)
_RUST_ARGUMENT = rf"\s*(?:{_RUST_TEXT}(?:\.parse\(\)\.unwrap\(\))?|var\({_RUST_TEXT}\))\s*"
_RUST_CALL = re.compile(rf"([\w:]+)\s*\((?:{_RUST_ARGUMENT},)*(?:{_RUST_ARGUMENT}|\s*)\)\s*,?")
_RUST_TOKEN = re.compile(rf"{_RUST_TEXT}|<=>|=>|\w+|\S", re.DOTALL)


def _expression(tokens: Tokens, depth: int = 0) -> Node:
    place = tokens.place
    check_depth(depth, place)
    if tokens.word in ("", ")", *ARROWS):
        raise tokens.surprise("an expression", "write one such as `(+ ?a ?b)`")
    if (word := tokens.take()) != "(":
        return Node(word, (), place)
    if tokens.word in ("", ")"):
        raise tokens.surprise("an operator", "put it first inside the brackets")
    # An indexed operator of SMT-LIB, such as `(_ extract 3 0)`, is known by its name.
    indexed = _expression(tokens, depth + 1) if tokens.word == "(" else None
    # A sign may be quoted, as it is in the declaration of an egg language.
    head = tokens.take().strip('"') if indexed is None else (indexed.args or (indexed,))[0].head
    args = []
    while tokens.word not in ("", ")", *ARROWS):
        args.append(_expression(tokens, depth + 1))
    tokens.expect(")", remedy=f"close the bracket opened at column {place.column}")
    return node(head, tuple(args), place)


def arrow_line(tokens: Tokens, start: int, expression: Callable[[Tokens], Node], remedy: str) -> Statement:
    """`LEFT ==> RIGHT [if CONDITION]`, with the parts read by `expression`. `remedy` is for a missing arrow."""
    source = tokens.source
    left = expression(tokens)
    arrow = tokens.expect(*ARROWS, remedy=remedy)
    right = expression(tokens)
    guard = expression(tokens) if tokens.word == "if" and tokens.take() else None
    tokens.expect("", remedy="check the brackets, and write one rule a line")
    return Statement(source.excerpt(start, tokens.end), source.place(start), left, right, guard, arrow.startswith("<"))


def ruler_line(source: Source, start: int, end: int) -> Statement:
    tokens = Tokens(source, _TOKEN, start, end)
    return arrow_line(tokens, start, _expression, "write `LEFT ==> RIGHT` or `LEFT <=> RIGHT`")


def ruler(source: Source) -> Iterator[Pending]:
    return (partial(ruler_line, source, start, end) for start, end in source.lines(COMMENT))


def _cvc5_form(source: Source, start: int, end: int) -> Statement:
    tokens = Tokens(source, _TOKEN, start, end)
    remedy = "write `(rewrite LEFT RIGHT)`"
    tokens.expect("(", remedy=remedy)
    tokens.expect("rewrite", "candidate-rewrite", remedy=remedy)
    left, right = _expression(tokens), _expression(tokens)
    tokens.expect(")", remedy=remedy)
    tokens.expect("", remedy="check the brackets, and write one rule a line")
    return Statement(source.excerpt(start, end), source.place(start), left, right, both=True)


def cvc5(source: Source) -> Iterator[Pending]:
    spans: list[tuple[int, int]] = []
    unclosed = 0
    for start, end in source.lines(r";|^\s*#(?![bx])"):
        if unclosed > 0 and not CVC5.match(source.text, start):
            spans[-1] = spans[-1][0], end
        else:
            spans.append((start, end))
            unclosed = 0
        unclosed += source.text.count("(", start, end) - source.text.count(")", start, end)
    return (partial(_cvc5_form, source, start, end) for start, end in spans)


def _pattern(tokens: Tokens) -> Node:
    if len(tokens.word) < 2 or not tokens.word.startswith('"'):
        raise tokens.surprise("a pattern in quotes", 'write `rewrite!("name"; "LEFT" => "RIGHT")`')
    inside = Tokens(tokens.source, _TOKEN, tokens.offset + 1, tokens.offset + len(tokens.word) - 1)
    found = _expression(inside)
    inside.expect("", remedy="check the brackets")
    tokens.take()
    return found


def _condition(tokens: Tokens) -> Node | None:
    """`if f("?x", "text")` as a node, whose meaning the user gives. None for any other Rust."""
    tokens.take()
    place, call = tokens.place, _RUST_CALL.match(tokens.source.text, tokens.offset, tokens.end)
    if not call:
        return None
    is_equation = call[1].endswith("ConditionEqual::parse")
    args, texts = [], []
    while tokens.word and tokens.offset < call.end():
        if tokens.word.startswith('"') and (is_equation or "?" in tokens.word):
            args.append(_pattern(tokens))
        elif (word := tokens.take()).startswith('"'):
            texts.append(word)
    if not args or tokens.word not in ("if", ""):
        return None
    return node("==" if is_equation else RUST + head_of(call[1], texts), tuple(args), place)


def _named_macro(source: Source, start: int, opened: int, end: int | None) -> Statement:
    try:
        return _macro(source, start, opened, end)
    except RulewrightError as error:
        name = re.compile(r'\s*"([^"\n]{1,60})"\s*;').match(source.text, opened)
        problem = f"`{name[1]}`: {error.problem}" if name else error.problem
        raise RulewrightError(problem, error.remedy, error.place) from None


def _macro(source: Source, start: int, opened: int, end: int | None) -> Statement:
    place, remedy = source.place(start), 'write `rewrite!("name"; "LEFT" => "RIGHT")`'
    if end is None:
        raise RulewrightError("the macro is never closed", "add its closing bracket", place)
    text, tokens = source.excerpt(start, end + 1), Tokens(source, _RUST_TOKEN, opened, end)
    if text.startswith("multi_"):
        return Statement(text, place, obstacle="it matches several patterns at once")
    name = tokens.word[1:-1] if tokens.word.startswith('"') else ""
    while tokens.word not in (";", "", "=>", "<=>"):
        tokens.take()
    tokens.expect(";", remedy=remedy)
    if tokens.word and not tokens.word.startswith('"'):
        return Statement(text, place, obstacle="its left side is Rust code")
    left = _pattern(tokens)
    both = tokens.expect("=>", "<=>", remedy=remedy) == "<=>"
    if tokens.word and not tokens.word.startswith('"'):
        return Statement(text, place, obstacle="its right side is Rust code")
    right = _pattern(tokens)
    if tokens.word == ",":
        tokens.take()
    conditions = []
    while tokens.word == "if":
        if (condition := _condition(tokens)) is None:
            return Statement(text, place, obstacle="its condition is Rust code, and not a plain call")
        conditions.append(condition)
    tokens.expect("", remedy=remedy)
    return Statement(text, place, left, right, all_of(conditions), both, name, marks_variables=True)


def egg(source: Source) -> Iterator[Pending]:
    """Every `rewrite!` and `rw!` in Rust source. A file with none holds bare s-expression rules."""
    if not MACRO.search(source.text):
        yield from ruler(source)
        return
    blanked = _RUST.sub(lambda m: blank(m) if m[0].startswith("/") else m[0], source.text)
    # In a Rust string, a backslash at the end of a line only continues it.
    blanked = blanked.replace("\\\n", " \n")
    source = Source(blanked, source.name)
    current, depth = None, 0
    for match in _RUST.finditer(blanked):
        if MACRO.match(match[0]):
            if current:
                yield partial(_named_macro, source, *current.span(), None)
            current, depth = match, 1
        elif current and match[0] in "()[]{}":
            depth += 1 if match[0] in "([{" else -1
            if not depth:
                yield partial(_named_macro, source, *current.span(), match.start())
                current = None
    if current:
        yield partial(_named_macro, source, *current.span(), None)
