"""The scalar formulas that the provers work on.

They are rank-0 terms with a few more operators:

    position            a free integer: an index, or a witness
    at(i, j, ...)       an element of the array `name`
    same(a, b)          identity; for floats, `eq` is the IEEE comparison
    inv(x)              1 / x, and 0 at 0
    whole(x)            the floor of a real, as an integer
    scales(c, q, p)     some linear consequences of `p = c * q`
    fold(domain, body)  `name` over all integer points of a finite domain: sum, prod, maximum, minimum or all;
                        a `lane` is not folded, but handed to `order` or `opaque_at` as a function

Every operator is total. Where the rule language has no value, a separate formula says so, and the value is junk.
`add`, `mul`, `and` and `or` take any number of operands, kept sorted, except on floats.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any
from zlib import crc32

from rulewright.ir.dtypes import BOOL, INTEGER, DType
from rulewright.ir.numbers import Number
from rulewright.ir.term import NO_ATTRS, Attrs, Term, find, intern, literal, walk

TRUE, FALSE = literal(True, BOOL), literal(False, BOOL)
ZERO, ONE = literal(0, INTEGER), literal(1, INTEGER)
UNORDERED = frozenset({"add", "mul", "and", "or", "xor", "eq", "same", "minimum", "maximum"})
# Entries in each cache. They keep their terms alive, so they are bounded.
_CACHE = 1 << 16


class TooHardError(Exception):
    """A method does not apply, or its formulas have grown past their limit."""


class Fresh:
    """A source of new positions. Each proof has its own, so that it does not depend on earlier ones."""

    def __init__(self) -> None:
        self._numbers = count()

    def position(self) -> Term:
        return node("position", (), INTEGER, Attrs(data=next(self._numbers)))

    def positions(self, how_many: int) -> tuple[Term, ...]:
        return tuple(self.position() for _ in range(how_many))

    def unknown(self, dtype: DType) -> Term:
        return node("unknown", (), dtype, Attrs(dtype=dtype, data=next(self._numbers)))


def node(op: str, args: Sequence[Term], dtype: DType, attrs: Attrs = NO_ATTRS) -> Term:
    """A node as it stands, but for the order of operands that have none."""
    args = tuple(sorted(args, key=sort_key) if op in UNORDERED else args)
    return find((op, args, attrs)) or intern(op, args, attrs, dtype)


def call(op: str, *args: Term) -> Term:
    return node(op, args, args[0].dtype)


def at(name: str, index: Sequence[Term], dtype: DType) -> Term:
    return node("at", index, dtype, Attrs(name, dtype))


def number(value: Number, like: Term) -> Term:
    return literal(value, like.dtype)


def is_number(term: Term, value: Number) -> bool:
    return term.op == "literal" and term.value == value


@lru_cache(_CACHE)
def _label(op: str, attrs: Attrs) -> int:
    return crc32(f"{op} {attrs.name} {attrs.dtype} {attrs.data}".encode())


def mix(term: Term, parts: Iterable[int]) -> int:
    """A digest of a node from those of its operands. It is the same in every run."""
    return hash((_label(term.op, term.attrs), *(sorted(parts) if term.op in UNORDERED else parts)))


@lru_cache(_CACHE)
def sort_key(term: Term) -> tuple[int, int]:
    """First a digest that is blind to which position is which, so that renaming them seldom changes the order."""
    if term.op in ("position", "bound"):
        return 0, _label(term.op, term.attrs)
    keys = [sort_key(arg) for arg in term.args]
    return mix(term, [key[0] for key in keys]), mix(term, [key[1] for key in keys])


@lru_cache(_CACHE)
def free(term: Term) -> frozenset[Term]:
    """The positions in a term, and the bound variables whose fold lies outside it."""
    if term.op in ("position", "bound"):
        return frozenset([term])
    inside = frozenset().union(*map(free, term.args))
    return inside.difference(_bound(term)) if term.op == "fold" else inside


def is_ground(term: Term) -> bool:
    return all(leaf.op == "position" for leaf in free(term))


def ground_terms(formulas: Sequence[Term]) -> list[Term]:
    """The subterms outside every fold, and the outermost folds."""
    return walk(*formulas, stop=lambda term: term.op == "fold")


@lru_cache(_CACHE)
def operators(term: Term) -> frozenset[str]:
    return frozenset([term.op]).union(*map(operators, term.args))


def is_on_indices(term: Term) -> bool:
    """Whether a term is free of array elements and folds."""
    return operators(term).isdisjoint(("at", "fold", "unknown", "cast"))


def picks_position(test: Term) -> bool:
    """Whether a test in normal form equates a position with another integer, as a scatter's does."""
    if test.op != "eq" or test.args[0].dtype is not INTEGER:
        return False
    summands = _flattened("add", test.args)
    factors = ([factor for factor in _flattened("mul", [part]) if factor.op != "literal"] for part in summands)
    return any(len(rest) == 1 and rest[0].op in ("position", "bound") for rest in factors)


def _flattened(op: str, parts: Iterable[Term]) -> list[Term]:
    return [piece for part in parts for piece in (part.args if part.op == op else (part,))]


def _connective(op: str, neutral: Term, parts: Iterable[Term]) -> Term:
    kept = dict.fromkeys(part for part in _flattened(op, parts) if part is not neutral)
    if any(part.op == "literal" or (part.op == "not" and part.args[0] in kept) for part in kept):
        return not_(neutral)
    return node(op, list(kept), BOOL) if len(kept) > 1 else next(iter(kept), neutral)


def and_(*parts: Term) -> Term:
    return _connective("and", TRUE, parts)


def or_(*parts: Term) -> Term:
    return _connective("or", FALSE, parts)


def not_(part: Term) -> Term:
    if part.op == "literal":
        return FALSE if part is TRUE else TRUE
    return part.args[0] if part.op == "not" else node("not", (part,), BOOL)


def implies(premise: Term, conclusion: Term) -> Term:
    return or_(not_(premise), conclusion)


def conjuncts(formula: Term) -> list[Term]:
    return [] if formula is TRUE else _flattened("and", [formula])


def where(condition: Term, a: Term, b: Term) -> Term:
    if condition.op == "literal" or a is b:
        return b if condition is FALSE else a
    if a.dtype is BOOL and "literal" in (a.op, b.op):
        if a.op == "literal":
            return or_(condition, b) if a is TRUE else and_(not_(condition), b)
        return implies(condition, a) if b is TRUE else and_(condition, a)
    return node("where", (condition, a, b), a.dtype)


def _ring(op: str, neutral: int, combine: Callable[[Any], Any], parts: Sequence[Term]) -> Term:
    flat = _flattened(op, parts)
    constant = number(combine(part.value for part in flat if part.op == "literal"), parts[0])
    rest = [part for part in flat if part.op != "literal"]
    if not rest or (op == "mul" and constant.value == 0):
        return constant
    rest += [] if constant.value == neutral else [constant]
    return rest[0] if len(rest) == 1 else node(op, rest, constant.dtype)


def add(*parts: Term) -> Term:
    return node("add", parts, parts[0].dtype) if parts[0].dtype.is_float else _ring("add", 0, sum, parts)


def mul(*parts: Term) -> Term:
    return node("mul", parts, parts[0].dtype) if parts[0].dtype.is_float else _ring("mul", 1, math.prod, parts)


def neg(x: Term) -> Term:
    if x.op in ("literal", "neg"):
        return number(-x.value, x) if x.op == "literal" else x.args[0]
    return call("neg", x)


def sub(a: Term, b: Term) -> Term:
    return add(a, neg(b))


def _comparison(op: str, a: Term, b: Term) -> Term:
    if a.op == b.op == "literal" or (a is b and not a.dtype.is_float):
        values = (0, 0) if a.op != "literal" else (a.value, b.value)
        return TRUE if getattr(operator, op)(*values) else FALSE
    return node(op, (a, b), BOOL)


def lt(a: Term, b: Term) -> Term:
    return and_(not_(a), b) if a.dtype is BOOL else _comparison("lt", a, b)


def le(a: Term, b: Term) -> Term:
    return implies(a, b) if a.dtype is BOOL else _comparison("le", a, b)


def eq(a: Term, b: Term) -> Term:
    return _comparison("eq", a, b)


def ne(a: Term, b: Term) -> Term:
    return not_(eq(a, b))


def same(a: Term, b: Term) -> Term:
    if not a.dtype.is_float:
        return eq(a, b)
    return TRUE if a is b else node("same", (a, b), BOOL)


def extreme(op: str, a: Term, b: Term) -> Term:
    """`minimum` or `maximum`."""
    if a.dtype is BOOL:
        return and_(a, b) if op == "minimum" else or_(a, b)
    if a is b or (a.op == b.op == "literal" and not a.dtype.is_float):
        return a if a is b or (a.value < b.value) == (op == "minimum") else b
    return call(op, a, b)


def floordiv(a: Term, b: Term) -> Term:
    if a.dtype.is_float:
        # Dividing by 1 still rounds down, and Python's own `//` would work in the wrong precision.
        return call("floordiv", a, b)
    if a.op == b.op == "literal" and b.value:
        return number(a.value // b.value, a)
    return a if is_number(b, 1) else call("floordiv", a, b)


def cast(x: Term, dtype: DType) -> Term:
    """A conversion from an integer or a float, or from a real to a float."""
    if x.dtype is dtype:
        return x
    if x.op == "literal" and (dtype.is_float or x.dtype.is_integral):
        return literal(x.value, dtype)
    return node("cast", (x,), dtype, Attrs(dtype=dtype))


def within(position: Term, extent: Term) -> Term:
    return and_(le(ZERO, position), lt(position, extent))


@lru_cache(_CACHE)
def _level(term: Term) -> int:
    own = term.attrs.data[0] if isinstance(term.attrs.data, tuple) and term.op == "fold" else 0
    return max([own, *map(_level, term.args)])


def _bound(folded: Term) -> list[Term]:
    assert isinstance(folded.attrs.data, tuple)
    level, how_many = folded.attrs.data
    return [node("bound", (), INTEGER, Attrs(data=(level, slot))) for slot in range(how_many)]


def arity(folded: Term) -> int:
    return len(_bound(folded))


def fold(kind: str, binders: Sequence[Term], domain: Term, body: Term) -> Term:
    """Bind positions. They are named after the depth of the folds inside, so equal folds are one term."""
    level = 1 + max(_level(domain), _level(body))
    names = {old: node("bound", (), INTEGER, Attrs(data=(level, slot))) for slot, old in enumerate(binders)}
    parts = (replace(domain, names), replace(body, names))
    return node("fold", parts, body.dtype, Attrs(kind, data=(level, len(binders))))


def opened(folded: Term, point: Sequence[Term]) -> tuple[Term, Term]:
    """The domain and the body of a fold at one point."""
    names = dict(zip(_bound(folded), point, strict=True))
    return replace(folded.args[0], names), replace(folded.args[1], names)


_BUILDERS: dict[str, Callable[..., Term]] = {f.__name__: f for f in (where, add, mul, neg, floordiv, lt, le, eq, same)}
_CONNECTIVES: dict[str, Callable[..., Term]] = {"and": and_, "or": or_, "not": not_}


def remake(term: Term, args: Sequence[Term]) -> Term:
    """A node with other operands, simplified again."""
    if term.op in ("minimum", "maximum"):
        return extreme(term.op, *args)
    if term.op == "cast":
        return cast(args[0], term.dtype)
    builder = _BUILDERS.get(term.op) or (_CONNECTIVES.get(term.op) if term.dtype is BOOL else None)
    return builder(*args) if builder else node(term.op, args, term.dtype, term.attrs)


def replace(term: Term, changes: Mapping[Term, Term]) -> Term:
    """Replace subterms, each of which mentions a position or a bound variable, all at once."""
    marks = frozenset().union(*map(free, changes))
    done = dict(changes)

    def visit(part: Term) -> Term:
        if part not in done:
            done[part] = part if marks.isdisjoint(free(part)) else remake(part, [visit(arg) for arg in part.args])
        return done[part]

    return visit(term)


def rewritten(formulas: Sequence[Term], change: Callable[[Term], Term]) -> list[Term]:
    """The formulas with `change` applied to each subterm, operands first. A fold is a constant, and stays as it is."""
    done: dict[Term, Term] = {}
    for term in ground_terms(formulas):
        args = term.args if term.op == "fold" else tuple(done[arg] for arg in term.args)
        done[term] = change(term if args == term.args else remake(term, args))
    return [done[formula] for formula in formulas]
