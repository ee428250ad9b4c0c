"""Vectors at a known length: what each generic node on vectors gives, from what its operands gave."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

from rulewright.errors import IllFormedError
from rulewright.ir import shapes, vectors
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.sizes import Condition, as_term
from rulewright.ir.term import Term
from rulewright.ops.build import NONE, apply

Entries: TypeAlias = tuple[Term, ...]


class Stretchy(NamedTuple):
    """A vector with no length of its own, such as `where(a, 1, 0)`: its entries at any length."""

    at: Callable[[int], Entries]


Value: TypeAlias = "Term | Entries | Stretchy"
_ON_SETS = {"or": operator.or_, "and": operator.and_, "xor": operator.xor, "sub": operator.sub}


def computed(op: str, *operands: Term) -> Term:
    """An operator on sizes or on conditions."""
    if op == "where" and operands[0].op == "literal" and not any(branch.flaw for branch in operands[1:]):
        return operands[1] if operands[0].value else operands[2]
    return as_number(apply(op, *operands))


def as_number(term: Term) -> Term:
    """A step of arithmetic on whole numbers as its result, if it has one. Any other term as it is."""
    is_known = all(arg.op == "literal" and arg.dtype in (INTEGER, BOOL) for arg in term.args)
    if not (term.args and is_known and term.op in shapes.SIZE_OPS) or term.op in ("pow", *shapes.SIZE_LEAVES):
        return term
    conditions: list[Condition] = []
    value = shapes.read_size(term, lambda condition, _: conditions.append(condition))
    if conditions != [True] or isinstance(value, Term):
        return term
    return as_term(bool(value) if term.dtype is BOOL else int(value))


def numbers(values: Iterable[int]) -> Entries:
    return tuple(as_term(int(value)) for value in values)


class Vectors:
    """`conditions` gathers what must hold of the sizes because of entries that no result keeps."""

    def __init__(self) -> None:
        self.conditions: dict[Term, None] = {}

    def need(self, condition: Condition, problem: str) -> None:
        if condition is False:
            raise IllFormedError(problem)
        if isinstance(condition, Term):
            self.conditions[condition] = None

    def drop(self, entries: Iterable[Term]) -> None:
        """An entry that divides by zero spoils its vector, even if nothing reads it."""
        for entry in entries:
            self.need(not entry.flaw, entry.flaw)
            if entry.args:
                shapes.read_size(entry, self.need)

    def whole(self, size: Term) -> int:
        """The number that an axis comes to."""
        self.need(not size.flaw, size.flaw)
        number = shapes.read_size(size, self.need)
        if not isinstance(number, int):
            raise IllFormedError("an axis depends on a size")
        return int(number)

    def listed(self, value: Value) -> Entries:
        if isinstance(value, Term | Stretchy):
            raise IllFormedError("a vector has no length here")
        return value

    def axes(self, value: Value) -> tuple[int, ...] | None:
        return None if value is NONE else tuple(map(self.whole, self.listed(value)))

    def members(self, value: Value, length: int) -> list[int]:
        """The axes of a set among this many. As anywhere, a negative one counts from the end."""
        return sorted(shapes.positions((0,) * length, self.axes(value), self.need))

    def spread(self, value: Value, length: int) -> Entries:
        """A vector that must have this length, or a number on each axis."""
        if isinstance(value, Stretchy):
            return value.at(length)
        if isinstance(value, Term):
            self.need(value is not NONE, "`None` is not a vector")
            self.drop([value] * (not length))
            return (value,) * length
        self.need(len(value) == length, f"a vector has {len(value)} entries, where {length} are needed")
        return value

    def of(self, node: Term, operands: Sequence[Value]) -> Value:
        result: Value = getattr(self, f"_{node.op}")(node, *operands)
        return result

    def _vector(self, node: Term, *items: Value) -> Value:
        return tuple(entry for item in items for entry in ([item] if isinstance(item, Term) else self.listed(item)))

    def _each(self, node: Term, *operands: Value) -> Value:
        along = operands[len(operands) - len(vectors.by_axis(node)) :]

        def at(length: int) -> Entries:
            columns = [self.spread(operand, length) for operand in along]
            if len(along) < len(operands):
                return self._chosen(operands[0], node.args[0], *columns)
            return tuple(computed(node.name, *row) for row in zip(*columns, strict=True))

        length = _length_among(along)
        return Stretchy(at) if length is None else at(length)

    def _chosen(self, condition: Value, written: Term, taken: Entries, others: Entries) -> Entries:
        """`where` with a set of axes for its condition, or with one condition for all the axes."""
        if written.dtype is BOOL:
            tests = self.spread(condition, len(taken))
        else:
            chosen = self.members(condition, len(taken))
            tests = tuple(as_term(axis in chosen) for axis in range(len(taken)))
        return tuple(computed("where", *row) for row in zip(tests, taken, others, strict=True))

    def _picked(self, node: Term, vector: Value, order: Value) -> Value:
        if node.args[1].dtype is vectors.PERMUTATION:
            spots = [*map(self.whole, self.listed(order))]
            entries = self.spread(vector, len(spots))
        else:
            entries = self.listed(vector)
            spots = self.members(order, len(entries))
            self.drop(entries)
        found = tuple(entries[spot] for spot in spots)
        return numbers(sorted(map(self.whole, found))) if node.dtype is vectors.AXIS_SET else found

    def _inverse(self, node: Term, order: Value) -> Value:
        spots = [*map(self.whole, self.listed(order))]
        return numbers(sorted(range(len(spots)), key=spots.__getitem__))

    def _set(self, value: Value) -> set[int]:
        listed = [*map(self.whole, self.listed(value))]
        self.need(min(listed, default=0) >= 0, "the axes in a set count from 0")
        return set(listed)

    def _combined(self, node: Term, a: Value, b: Value) -> Value:
        return numbers(sorted(_ON_SETS[node.name](self._set(a), self._set(b))))

    def _entry(self, node: Term, vector: Value, axis: Term) -> Value:
        entries, at = self.listed(vector), self.whole(axis)
        self.need(-len(entries) <= at < len(entries), f"there is no axis {at} at rank {len(entries)}")
        self.drop(entries)
        return entries[at]

    def _length(self, node: Term, vector: Value) -> Value:
        self.drop(entries := self.listed(vector))
        return as_term(len(entries))

    def _folded(self, node: Term, vector: Value) -> Value:
        return _joined(node.name, self.listed(vector), as_term(int(node.name == "mul")))

    def _every(self, node: Term, flags: Value) -> Value:
        return _joined("and", self.listed(flags), as_term(True))

    def _same_vector(self, node: Term, u: Value, v: Value) -> Value:
        if any(arg.dtype is vectors.AXIS_SET for arg in node.args):
            return as_term(self._set(u) == self._set(v))
        if type(u) is type(v) is tuple and len(u) != len(v):
            self.drop([*u, *v])
            return as_term(False)
        length = _length_among([u, v])
        if length is None:
            raise IllFormedError("a vector has no length here")
        pairs = zip(self.spread(u, length), self.spread(v, length), strict=True)
        return _joined("and", [computed("eq", a, b) for a, b in pairs], as_term(True))


def _length_among(values: Sequence[Value]) -> int | None:
    return next((len(value) for value in values if not isinstance(value, Term | Stretchy)), None)


def _joined(op: str, entries: Sequence[Term], neutral: Term) -> Term:
    telling = [entry for entry in entries if entry is not neutral]
    return reduce(partial(computed, op), telling) if telling else neutral
