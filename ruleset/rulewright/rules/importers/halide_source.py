"""The `rewrite(left, right, condition)` calls of Halide's simplifier, in its C++ source."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import INTEGER, REAL, DType, dtype_named
from rulewright.rules.importers.infix import c_expression, c_tokens
from rulewright.rules.importers.tree import Node, Pending, Source, Statement, all_of, blank, node

CALL = re.compile(r"(?<![\w.])rewrite\s*\(")
_NOT_CODE = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*"|\'\\?.\'|(?m:^[ \t]*#[^\n]*)|IRMatcher::', re.S)
_PUNCTUATION = re.compile(rf"{CALL.pattern}|&&|\|\||[(){{}};]")
# The names that the C++ code has for the operands of the node that it simplifies.
_OPERANDS = re.compile(r"\brewriter\s*\(\s*\w+\s*\(([\w\s,]*)\)")
_VECTORS = re.compile(r"\b(?:broadcast|ramp|slice|transpose|lanes_of|h_[a-z]+)\s*\(")
_OWN_TYPE = re.compile(r"\bcast\s*\(\s*op->type\s*,")
_WORDS = tuple(dtype_named(f"{sign}int{bits}") for sign in ("u", "") for bits in (32, 8, 16, 64))
_FLOATS = (REAL, *map(dtype_named, ("float32", "float64", "float16")))
_TYPES = (INTEGER, *_FLOATS, *_WORDS)
# Where each test of a type holds. Halide's wide signed integers never overflow, so they are `integer`.
# A rule for bools keeps the domain, and its variables are found to be truth values.
_TYPE_TESTS: dict[str, Sequence[DType]] = {
    "may_simplify": _TYPES,
    "is_scalar": _TYPES,
    "is_bool": (INTEGER,),
    "no_overflow": (INTEGER, *_FLOATS),
    "no_overflow_int": (INTEGER,),
    "no_overflow_scalar_int": (INTEGER,),
    "is_float": _FLOATS,
    "is_int": (INTEGER, *_WORDS[4:]),
    "is_uint": _WORDS[:4],
    "is_int_or_uint": (INTEGER, *_WORDS),
}
_TYPE = r"(?:[\w.]|->|\(\))+"
_TYPE_TEST = re.compile(rf"(!?)(?:{_TYPE}\.(\w+)\(\)|(\w+)\({_TYPE}\))")
_USAGE = "write `rewrite(LEFT, RIGHT)` or `rewrite(LEFT, RIGHT, CONDITION)`"
Span = tuple[int, int]


@dataclass
class _Bracket:
    """An open bracket. `given` holds on entering it, and `chain` has the parts of the `&&` that is being read."""

    start: int
    given: list[Span] = field(default_factory=list)
    chain: list[Span] = field(default_factory=list)

    def end_part(self, end: int, restart: int) -> None:
        self.chain.append((self.start, end))
        self.start = restart


def _calls(text: str) -> list[tuple[int, list[list[Span]]]]:
    """Where each call starts, and the conditions on it: what `&&` joins it to, and the `if` of each block around it."""
    stack, calls = [_Bracket(0)], []
    tested: list[Span] = []
    for match in _PUNCTUATION.finditer(text):
        word, top = match[0], stack[-1]
        if word.endswith("("):
            if word != "(":
                calls.append((match.start(), [spans for each in stack for spans in (each.given, each.chain)]))
            stack.append(_Bracket(match.end()))
            continue
        is_if = re.search(r"\bif\s*\(.*\)\s*$", text[top.start : match.start()], re.S) if word == "{" else None
        top.end_part(match.start(), match.end())
        if word == ")" and len(stack) > 1:
            tested = stack.pop().chain
        elif word == "}" and len(stack) > 1:
            stack.pop()
            stack[-1].start, stack[-1].chain = match.end(), []
        elif word != "&&":
            # After `||`, no single part is known to hold.
            top.chain = [(0, 0)] * (word == "||")
        if word == "{":
            stack.append(_Bracket(match.end(), tested if is_if and (0, 0) not in tested else []))
    return calls


def _assumed(guard: Node, holds: bool = True) -> Node:
    """A test of how a term is written, and a failure to prove, say nothing of values. They are taken to pass."""
    if guard.head in ("&&", "||", "!"):
        return node(guard.head, tuple(_assumed(arg, holds != (guard.head == "!")) for arg in guard.args), guard.place)
    if guard.head == "is_const" and len(guard.args) == 2 and holds:
        return node("==", guard.args, guard.place)
    if guard.head == "is_const" or (guard.head == "can_prove" and not holds):
        return Node(str(holds).lower())
    return guard


def _conjuncts(guard: Node) -> Iterator[Node]:
    if guard.head == "&&":
        for arg in guard.args:
            yield from _conjuncts(arg)
    elif guard != Node("true") and guard != Node("!", (Node("false"),)):
        yield guard


def _with(term: Node, operands: Mapping[str, Node]) -> Node:
    if not term.args:
        return operands.get(term.head, term)
    return node(term.head, tuple(_with(arg, operands) for arg in term.args), term.place)


def _type_test(guard: Node) -> str:
    """The text of a condition such as `!is_float(x)`, or nothing for any other."""
    inner = guard.args[0] if guard.head == "!" else guard
    return f"{'!' * (inner is not guard)}{inner.head}(x)" if inner.head in _TYPE_TESTS and len(inner.args) == 1 else ""


def _types(test: str) -> set[DType] | None:
    """The types that pass a test, if it is one of a type."""
    match = _TYPE_TEST.fullmatch(test)
    if not match or (passing := _TYPE_TESTS.get(match[2] or match[3])) is None:
        return None
    if match[1] and (match[2] or match[3]) in ("is_bool", "is_scalar"):
        return set(_TYPES)
    return set(_TYPES) - set(passing) if match[1] else set(passing)


def _arguments_end(text: str, start: int) -> int | None:
    depth = 0
    for match in re.compile(rf"{CALL.pattern}|[();]").finditer(text, start):
        if depth and match[0] not in ("(", ")"):
            break
        depth += -1 if match[0] == ")" else 1
        if not depth:
            return match.end()
    return None


def _obstacle_in(text: str) -> str:
    """Why a call cannot be imported, as far as its text shows; empty if nothing."""
    if _VECTORS.search(text):
        return "it is about vectors"
    if re.search(r"\bOverflow\b", text):
        return "it is about the marker of an overflow"
    member = re.search(r"\w+(?:\.|->)[a-z_]\w*", text)
    return f"it uses the C++ value `{member[0][:40]}`" if member else ""


def _named_operands(source: Source, start: int, left: Node) -> dict[str, Node]:
    """The operands of a left side, by the names that the C++ code has for them at `start`."""
    declared = _OPERANDS.findall(source.text, 0, start)
    names = re.findall(r"\w+", declared[-1]) if declared else ["a", "b"]
    own = {each.head for each in left.walk()}
    return {name: arg for name, arg in zip(names, left.args, strict=False) if name not in own}


def _tests_around(source: Source, start: int, context: Sequence[Sequence[Span]]) -> list[str]:
    """The C++ conditions under which the call at `start` is made, without spaces."""
    spans = (span for spans in context for span in spans if not span[0] <= start < span[1])
    return ["".join(source.text[first:last].split()) for first, last in spans]


def _statement(source: Source, start: int, context: Sequence[Sequence[Span]]) -> Statement:
    place, end = source.place(start), _arguments_end(source.text, start)
    if end is None:
        raise RulewrightError("the call is never closed", "add its closing bracket", place)
    text = source.excerpt(start, end)
    if obstacle := _obstacle_in(text):
        return Statement(text, place, obstacle=obstacle)
    call = c_expression(c_tokens(source, start, end))
    if len(call.args) not in (2, 3):
        raise RulewrightError(f"the call has {len(call.args)} arguments", _USAGE, place)
    left, right, *given = call.args
    right = _with(right, _named_operands(source, start, left))
    conditions = [part for each in given for part in _conjuncts(_assumed(each))]
    types, guards = set(_TYPES), [condition for condition in conditions if not _type_test(condition)]
    for test in (*_tests_around(source, start, context), *filter(None, map(_type_test, conditions))):
        if (passing := _types(test)) is not None:
            types &= passing
        elif test == "denominator_non_zero" and len(left.args) == 2:
            guards.append(node("!=", (left.args[1], Node("0")), place))
        elif test and not CALL.search(test):
            return Statement(text, place, obstacle=f"it stands under the C++ condition `{test[:60]}`")
    name, domains = f"{PurePath(source.name).stem}/{place.line}", tuple(each for each in _TYPES if each in types)
    if not domains:
        return Statement(text, place, obstacle="no type passes the tests around it")
    return Statement(text, place, left, right, all_of(guards), name=name, domains=domains)


def _code_of(source: Source) -> Source:
    """The source without comments and strings, and without casts to the type that the result has anyway."""
    code = _NOT_CODE.sub(blank, source.text)
    return Source(_OWN_TYPE.sub(lambda cast: blank(cast)[:-1] + "(", code), source.name)


def is_source(source: Source) -> bool:
    """Whether this is C++. cvc5's `(rewrite (f x) y)` has no comma."""
    if re.search(r'(?m)^#include ["<]', source.text):
        return True
    return "," in source.text and re.search(rf"{CALL.pattern}[^;\n]*,", _code_of(source).text) is not None


def halide_source(source: Source) -> Iterator[Pending]:
    code = _code_of(source)
    return (partial(_statement, code, start, context) for start, context in _calls(code.text))
