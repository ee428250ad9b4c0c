"""A user's `fromfunction` as an index formula.

Python's subscripts become reads that are in range, and its ranges become boxes that start at 0. A prover does much
better without the case of a negative subscript, so that is left out wherever the ranges and tests around rule it out.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from rulewright.ir import sizes
from rulewright.ir.dtypes import BOOL, INTEGER, DType
from rulewright.ir.formula import bound_name, clauses_of, counter, formula_in, is_size
from rulewright.ir.shapes import SIZE_LEAVES, read_size
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Attrs, Dim, Term, literal, walk
from rulewright.ops import OPS
from rulewright.ops.build import apply, cast, make

_STEPS = {"sum": "add", "prod": "mul", "min": "minimum", "all": "minimum", "max": "maximum", "any": "maximum"}
_OPPOSITE = {"minimum": "maximum", "maximum": "minimum"}
_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "ne": "eq"}
_ARITHMETIC = frozenset({"literal", "add", "sub", "mul", "neg", "floordiv", "mod", "minimum", "maximum", *SIZE_LEAVES})
_TRUE, _FALSE, _ZERO, _ONE = as_term(True), as_term(False), as_term(0), as_term(1)


class _Box(NamedTuple):
    """Counters from `first` on, with their extents, and the test that a point must pass."""

    first: int
    extents: tuple[Term, ...]
    test: Term


def as_index_formula(node: Term) -> Term:
    formula = formula_in(node)
    scope = _Scope(dict(zip(formula.params, node.args, strict=False)), ())
    for level, extent in enumerate(node.shape):
        scope = scope.entering(bound_name(level), counter(level), counter(level), as_term(extent))
    return scope.term(formula.body)


@dataclass(frozen=True)
class _Scope:
    """What each param and bound name stands for, and integers that are known not to be negative."""

    values: Mapping[Term, Term]
    natural: tuple[Dim, ...]

    def entering(self, name: Term, value: Term, position: Term, extent: Term) -> _Scope:
        return replace(self, values={**self.values, name: value}).given(apply("lt", position, extent))

    def given(self, test: Term) -> _Scope:
        return replace(self, natural=(*self.natural, *_naturals(test)))

    def term(self, part: Term) -> Term:
        if part in self.values:
            return make("read", (self.values[part],)) if part.op == "var" else self.values[part]
        if part.op == "element":
            return self._element(self.values[part.args[0]], [*map(self._integer, part.args[1:])])
        if part.op == "generator":
            return self._generator(part)
        if part.op == "where":
            test = self.term(part.args[0])
            taken, other = self.given(test).term(part.args[1]), self.given(apply("not", test)).term(part.args[2])
            return apply("where", test, taken, other)
        return _checked(make(part.op, tuple(map(self.term, part.args)), part.attrs)) if part.args else part

    def _integer(self, part: Term) -> Term:
        return cast(self.term(part), INTEGER)

    def is_natural(self, i: Term) -> bool:
        """Whether an integer is plainly not negative, where it is defined."""
        if i.op in ("mod", "provided"):
            return self.is_natural(i.args[1])
        if i.op in ("add", "mul", "floordiv", "minimum") and all(map(self.is_natural, i.args)):
            return True
        if i.op == "abs" or (i.op == "maximum" and any(map(self.is_natural, i.args))):
            return True
        return _is_arithmetic(i) and any(sizes.le(least, read_size(i)) is True for least in (0, *self.natural))

    def _element(self, array: Term, index: Sequence[Term]) -> Term:
        positions, tests = [], []
        for i, length in zip(index, map(as_term, array.shape), strict=True):
            tests.append(apply("lt", i, length))
            if self.is_natural(i):
                positions.append(i)
            else:
                positions.append(apply("where", apply("lt", i, 0), apply("add", i, length), i))
                tests.append(apply("le", 0, apply("add", i, length)))
        return make("provided", (_all(tests), make("read", (array, *positions))))

    def _generator(self, part: Term) -> Term:
        boxes, scope = self._boxes(part)
        body, step = scope.term(part.args[0]), _STEPS[part.name]
        skipped = _neutral(step, part.dtype)
        if part.name not in ("min", "max"):
            return _nested(step, boxes, body, skipped)
        if skipped is None:
            # The reals have no infinity, but the least of all the values never wins a maximum either.
            untested = [box._replace(test=_TRUE) for box in boxes]
            skipped = make("regardless", (_nested(_OPPOSITE[step], untested, body, None),))
        is_plain = len(boxes) == 1 and boxes[0].test is _TRUE
        has_points = _is_filled(boxes[0]) if is_plain else _nested("maximum", boxes, _TRUE, _FALSE)
        return make("provided", (has_points, _nested(step, boxes, body, skipped)))

    def _boxes(self, generator: Term) -> tuple[list[_Box], _Scope]:
        boxes: list[_Box] = []
        scope = self
        for level, (*bounds, written_test) in clauses_of(generator).items():
            start, stop, step = map(scope._integer, bounds)
            position, count = counter(level), scope._count(start, stop, step)
            offset = position if step is _ONE else apply("mul", step, position)
            value = offset if start is _ZERO else apply("add", start, offset)
            extent = count if scope.is_natural(count) else apply("maximum", count, 0)
            scope = scope.entering(bound_name(level), value, position, count)
            box = _Box(level, (extent,), scope.term(written_test))
            if boxes and _is_beside(extent, boxes[-1]):
                outer = boxes.pop()
                box = box._replace(first=outer.first, extents=(*outer.extents, extent))
            boxes.append(box)
            scope = scope.given(box.test)
        return boxes, scope

    def _count(self, start: Term, stop: Term, step: Term) -> Term:
        """The length of a range, or a negative number for some that are empty."""
        span = stop if start is _ZERO else apply("sub", stop, start)
        if step is _ONE:
            return span
        if self.is_natural(step):
            return _checked(apply("floordiv", apply("add", span, apply("sub", step, 1)), step))
        return apply("sub", 0, _checked(apply("floordiv", apply("sub", 0, span), step)))


def _checked(term: Term) -> Term:
    """In a formula a size counts as defined, so a user's size that may not be has to say when it is."""
    if not (OPS[term.op].partial and is_size(term)):
        return term
    second = read_size(term.args[1])
    test = sizes.le(0, second) if term.op == "pow" else sizes.negate(sizes.eq(second, 0))
    if test is True:
        return term
    return make("provided", (as_term(test), _ZERO if test is False else term))


def _is_arithmetic(term: Term) -> bool:
    nodes = walk(term, stop=lambda node: node.op in SIZE_LEAVES or node.op not in _ARITHMETIC)
    return all(node.op in _ARITHMETIC and node.dtype is INTEGER for node in nodes)


def _naturals(test: Term) -> list[Dim]:
    """Integers that are not negative where a test holds."""
    if test.op == "and" or (test.op == "where" and test.args[2] is _FALSE):
        return [*_naturals(test.args[0]), *_naturals(test.args[1])]
    if test.op == "not" and test.args[0].op in _NEGATED:
        return _naturals(make(_NEGATED[test.args[0].op], test.args[0].args))
    if test.op not in ("lt", "le", "gt", "ge", "eq") or not all(map(_is_arithmetic, test.args)):
        return []
    low, high = map(read_size, test.args[::-1] if test.op in ("gt", "ge") else test.args)
    if test.op == "eq":
        return [sizes.sub(high, low), sizes.sub(low, high)]
    return [sizes.sub(sizes.sub(high, low), int(test.op in ("lt", "gt")))]


def _all(tests: Sequence[Term]) -> Term:
    return reduce(lambda a, b: apply("and", a, b), tests) if tests else _TRUE


def _is_total(extent: Term) -> bool:
    nodes = walk(extent, stop=is_size)
    return all(is_size(node) or not (OPS[node.op].partial or OPS[node.op].family == "inner") for node in nodes)


def _is_beside(extent: Term, box: _Box) -> bool:
    """Whether an extent can join the box around it, as one more axis."""
    counters = {counter(box.first + at) for at in range(len(box.extents))}
    return box.test is _TRUE and _is_total(extent) and counters.isdisjoint(walk(extent))


def _is_filled(box: _Box) -> Term:
    return _all([apply("lt", 0, extent) for extent in box.extents])


def _neutral(step: str, dtype: DType) -> Term | None:
    if step in ("add", "mul") or dtype is BOOL:
        return literal(step in ("mul", "minimum"), dtype)
    if dtype.is_float:
        return literal(math.inf if step == "minimum" else -math.inf, dtype)
    if dtype.is_word:
        return literal(dtype.highest if step == "minimum" else dtype.lowest, dtype)
    return None


def _nested(step: str, boxes: Sequence[_Box], body: Term, skipped: Term | None) -> Term:
    """Loops around `body`. `skipped` stands for a point that fails a test, and for an inner extreme of nothing."""
    for box in reversed(boxes):
        if skipped and box.test is not _TRUE:
            body = apply("where", box.test, body, skipped)
        body = make("loop", (body, *box.extents), Attrs(step, data=box.first))
        if skipped and step in _OPPOSITE and box is not boxes[0]:
            body = apply("where", _is_filled(box), body, skipped)
        # A number equals itself wherever it is defined.
        if tests := [apply("eq", extent, extent) for extent in box.extents if not _is_total(extent)]:
            body = make("provided", (_all(tests), body))
    return body
