"""Conditions on a rule's axes, sets of axes, permutations and vectors."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, permutations, product

from rulewright.ir.dtypes import AXIS_SET, BOOL, FLAGS, INDICES, INTEGER, PERMUTATION, DType
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Attrs, Term
from rulewright.ir.vectors import axis_variables
from rulewright.ops.build import apply, make
from rulewright.rules.rule import Rule

# Conditions are made for no more variables of each kind than this, since pairs of them are tried too.
_MOST = 6


def _node(op: str, dtype: DType, *operands: Term | int, name: str = "") -> Term:
    return make(op, tuple(map(as_term, operands)), Attrs(name, dtype))


def _same(u: Term, v: Term | int) -> Term:
    return _node("same_vector", BOOL, u, v)


def _everywhere(op: str, u: Term, v: Term | int) -> Term:
    return _node("every", BOOL, _node("each", FLAGS, u, v, name=op))


def tests(rule: Rule) -> Iterator[Term]:
    leaves = axis_variables(*rule.terms)
    axes, sets, orders, vectors = (
        [leaf for leaf in leaves if leaf.op == op][:_MOST] for op in ("axis", "axis_set", "permutation", "indices")
    )
    arrays = [leaf for leaf in rule.variables if leaf.shape][:_MOST] if leaves else []
    shapes = [_node("shape_of", INDICES, array) for array in arrays]
    yield from _on_axes(axes, arrays, shapes)
    yield from _on_sets(sets, axes)
    yield from _on_orders(orders, axes)
    yield from _on_vectors(vectors, shapes)


def _on_axes(axes: list[Term], arrays: list[Term], shapes: list[Term]) -> Iterator[Term]:
    for a, b in combinations(axes, 2):
        yield from (apply(op, a, b) for op in ("eq", "ne", "lt", "gt", "le", "ge"))
    for a in axes:
        yield from (apply(op, a, 0) for op in ("eq", "gt"))
        for array in arrays:
            yield from (apply(op, a, apply("sub", apply("ndim", array), 1)) for op in ("eq", "lt"))
        lengths = [_node("entry", INTEGER, shape, a) for shape in shapes]
        yield from (apply(op, length, number) for length in lengths for op, number in (("eq", 1), ("gt", 0)))
        yield from (apply("eq", *pair) for pair in combinations(lengths, 2))


def _on_sets(sets: list[Term], axes: list[Term]) -> Iterator[Term]:
    nothing = _node("vector", INDICES)
    yield from (_same(*pair) for pair in combinations(sets, 2))
    for a, b in [*permutations(sets, 2), *product([_node("vector", INDICES, axis) for axis in axes], sets)]:
        yield from (_same(_node("combined", AXIS_SET, a, b, name=op), nothing) for op in ("sub", "and"))


def _on_orders(orders: list[Term], axes: list[Term]) -> Iterator[Term]:
    for p, a, b in product(orders, axes, axes):
        yield apply("eq", _node("entry", INTEGER, p, a), b)
    for p in orders:
        yield from (_same(p, _node("inverse", PERMUTATION, q)) for q in orders)
    for p, q in combinations(orders, 2):
        yield _same(p, q)
        yield _same(_node("picked", PERMUTATION, p, q), _node("picked", PERMUTATION, q, p))


def _on_vectors(vectors: list[Term], shapes: list[Term]) -> Iterator[Term]:
    for v in vectors:
        yield from (_everywhere(op, v, 0) for op in ("ge", "gt", "le"))
        yield from (_same(v, number) for number in (0, 1))
    for u, v in [*combinations(vectors, 2), *product(vectors, shapes)]:
        yield _same(u, v)
        yield from (_everywhere(op, u, v) for op in ("le", "ge"))
