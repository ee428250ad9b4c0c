"""The terms of a rule that are about positions alone: axes, ranks, sets of axes and permutations."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import combinations
from typing import NamedTuple

from rulewright.ir import shapes, sizes, vectors
from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.sizes import Condition, as_term, both, either, eq, le, lt, negate
from rulewright.ir.term import Dim, Term, walk
from rulewright.ir.vectors import AXIS_SET, PERMUTATION, is_vector
from rulewright.ops.build import apply, replace_nodes
from rulewright_verify.prove.axes.moves import Move, between, to_end
from rulewright_verify.prove.axes.unknowns import Claim, Predicate, Unknowns, iff, implies
from rulewright_verify.prove.logic import TooHardError

_ON_SETS: dict[str, Callable[[Condition, Condition], Condition]] = {
    "or": either,
    "and": both,
    "xor": lambda a, b: negate(iff(a, b)),
    "sub": lambda a, b: both(a, negate(b)),
}

# These read an array's sizes or elements, or a number that the rule leaves open.
_ON_SIZES = {"size", "index", "dim", "indices", "shape_of", "folded", "schema"}
_ON_POSITIONS = frozenset({*shapes.SIZE_OPS, *vectors.GENERIC, "all"} - _ON_SIZES)


class Axes(NamedTuple):
    """Some of `rank` axes. They are `listed` unless a set is among them."""

    holds: Predicate
    listed: list[Dim] | None
    number: Dim
    to_end: Move


class Permutation(NamedTuple):
    """`move` takes `i` to `p[i]`."""

    move: Move
    length: Dim


def is_position(node: Term) -> bool:
    """Whether a node is an axis, a rank, a vector's length or an entry of a permutation."""
    return node.op in ("axis", "ndim", "length") or (node.op == "entry" and node.args[0].dtype is PERMUTATION)


def as_condition(value: Dim | Condition) -> Condition:
    return value if isinstance(value, Term) else bool(value)


class Positions:
    """`need` is told what makes a term well-formed, and `rank_of` gives the rank of an array or a vector's length."""

    def __init__(self, unknowns: Unknowns, need: Callable[[Claim], None], rank_of: Callable[[Term], Dim]) -> None:
        self.unknowns, self.need, self.rank_of = unknowns, need, rank_of
        self._names: dict[Hashable, str] = {}
        self._ranks_with: dict[tuple[str, Dim], Dim] = {}

    def name(self, key: Hashable) -> str:
        return self._names.setdefault(key, str(len(self._names)))

    def is_known(self, term: Term) -> bool:
        """Whether a number, a vector or a condition depends on positions, and on nothing else."""
        parts = walk(term, stop=is_position)
        is_plain = all(
            node.op in _ON_POSITIONS and (node.dtype in (INTEGER, BOOL) or is_vector(node)) for node in parts
        )
        return is_plain and any(is_position(node) or node.op in vectors.WORDS for node in parts)

    def _read(self, term: Term, need: shapes.Need) -> Dim:
        parts = walk(term, stop=is_position)
        leaves = {node: as_term(self._leaf(node)) for node in parts if is_position(node)}
        is_arithmetic = all(
            (node.op in shapes.SIZE_OPS and node.op not in shapes.SIZE_LEAVES) or node in leaves for node in parts
        )
        if not is_arithmetic or any(node.dtype not in (INTEGER, BOOL) for node in parts):
            raise TooHardError
        return shapes.read_size(replace_nodes([term], leaves)[0], need)

    def number(self, term: Term) -> Dim:
        return self._read(term, lambda condition, _: self.need(condition))

    def condition(self, term: Term) -> Condition:
        return as_condition(self._read(term, shapes.ignore))

    def _leaf(self, node: Term) -> Dim:
        if node.op == "axis":
            return sizes.size(f"#axis {node.name}")
        if node.op == "entry":
            order = self.permutation(node.args[0])
            return order.move.forward(self.axis(node.args[1], order.length))
        measured = node.args[0]
        return self.permutation(measured).length if measured.dtype is PERMUTATION else self.rank_of(measured)

    def axis(self, term: Term, rank: Dim) -> Dim:
        """The position of one of `rank` axes. A negative one counts from the end."""
        number = self.number(term)
        self.need(between(sizes.sub(0, rank), number, rank))
        is_plain = term.op == "entry"
        return number if is_plain else sizes.select(lt(number, 0), sizes.add(number, rank), number)

    def permutation(self, term: Term) -> Permutation:
        if term.op == "permutation":
            length = sizes.size(f"#length of {term.name}")
            return Permutation(self.unknowns.order(term.name, length), length)
        if term.op not in ("inverse", "picked"):
            raise TooHardError
        first, *others = map(self.permutation, term.args)
        if term.op == "inverse":
            return Permutation(first.move.inverse(), first.length)
        self.need(eq(first.length, others[0].length))
        return Permutation(others[0].move.then(first.move), first.length)

    def axes(self, items: Sequence[Term], rank: Dim) -> Axes:
        """Distinct axes, given by numbers and sets."""
        items = [item for each in items for item in items_of(each)]
        listed = [self.axis(item, rank) for item in items if not is_vector(item)]
        sets = [self.members(item) for item in items if is_vector(item)]
        for a, b in combinations(listed, 2):
            self.need(negate(eq(a, b)))

        def tests(i: Dim) -> list[Condition]:
            return [either(*(eq(i, axis) for axis in listed)), *(members(i) for members in sets)]

        def holds(i: Dim) -> Condition:
            return either(*tests(i))

        if not sets:
            return Axes(holds, listed, len(listed), to_end(listed, rank))
        self.need(lambda i: implies(holds(i), between(0, i, rank)))
        self.need(lambda i: both(*(negate(both(a, b)) for a, b in combinations(tests(i), 2))))
        name = self.name(frozenset(items))
        count = self.unknowns.count(name, rank)
        self._ranks_with[name, sizes.sub(rank, count)] = rank
        return Axes(holds, None, count, self.unknowns.set_to_end(name, holds, rank))

    def rank_with(self, items: Sequence[Term], rank: Dim) -> Dim:
        """A rank from which taking these axes may leave `rank`. With a set among them, the caller must need that."""
        if not any(map(is_vector, items)):
            return sizes.add(rank, len(items))
        key = self.name(frozenset(items)), rank
        return self._ranks_with.get(key, sizes.size(f"#rank {self.name(key)}"))

    def members(self, term: Term) -> Predicate:
        if term.op == "axis_set":
            return lambda i: self.unknowns.member(term.name, i)
        if term.op == "combined":
            a, b = map(self.members, term.args)
            return lambda i: _ON_SETS[term.name](a(i), b(i))
        if term.op == "picked" and term.dtype is AXIS_SET:
            order = self.permutation(term.args[0])
            source = self.axes(term.args[1:], order.length)
            return lambda i: source.holds(order.move.back(i))
        if term.op != "vector":
            raise TooHardError
        listed = [self.number(item) for item in term.args if not is_vector(item)]
        sets = [self.members(item) for item in term.args if is_vector(item)]
        self.need(both(*(le(0, axis) for axis in listed)))
        return lambda i: either(*(eq(i, axis) for axis in listed), *(members(i) for members in sets))

    def everywhere(self, test: Term) -> Claim:
        """What a true comparison of sets, or of permutations as vectors, says of each position."""
        if any(arg.dtype is AXIS_SET for arg in test.args):
            a, b = map(self.members, test.args)
            return lambda i: iff(a(i), b(i))
        lengths = [self.permutation(node).length for node in _by_axis(test) if node.dtype is PERMUTATION]
        if not lengths:
            raise TooHardError
        self.need(both(*(eq(length, lengths[0]) for length in lengths)))
        columns = [self._entries(arg, lengths[0]) for arg in test.args]

        def claim(i: Dim) -> Condition:
            first, *others = (column(i) for column in columns)
            return implies(between(0, i, lengths[0]), eq(first, others[0]) if others else as_condition(first))

        return claim

    def _entries(self, term: Term, length: Dim) -> Callable[[Dim], Dim]:
        if term.dtype is PERMUTATION:
            return self.permutation(term).move.forward
        if not is_vector(term):
            number = self._read(term, shapes.ignore)
            return lambda i: number
        if term.op != "each":
            raise TooHardError
        columns = [self._entries(arg, length) for arg in vectors.by_axis(term)]
        if len(columns) < len(term.args):
            chooses = self.axes(term.args[:1], length).holds if is_vector(term.args[0]) else None
            columns.insert(0, chooses or self._entries(term.args[0], length))
        return lambda i: shapes.read_size(apply(term.name, *(as_term(column(i)) for column in columns)))


def _by_axis(term: Term) -> list[Term]:
    """The operands that are compared axis by axis, at any depth."""
    parts = vectors.by_axis(term) if term.op == "each" else term.args
    return [leaf for part in parts for leaf in (_by_axis(part) if part.op == "each" else [part])]


def items_of(axis: Term) -> list[Term]:
    """The numbers and sets in a written tuple."""
    return [item for part in axis.args for item in items_of(part)] if axis.op == "vector" else [axis]
