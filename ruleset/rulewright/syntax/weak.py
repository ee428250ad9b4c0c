"""Giving operands one type.

A literal, or a size used as a value, starts with the type WEAK, and so does whatever is computed from such terms
alone. It takes the type of the first typed neighbour that it meets.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import BOOL, INTEGER, REAL, WEAK, DType
from rulewright.ir.formula import formula_in
from rulewright.ir.numbers import Number
from rulewright.ir.shapes import SIZE_OPS, size_nodes
from rulewright.ir.term import Attrs, Term, intern, walk
from rulewright.ops import Op
from rulewright.ops.build import apply, cast, retype, transform
from rulewright.syntax.magnitude import check_size

# The exponent of `square`. It is kept apart from a written 2, which wraps in a type that is too narrow for it.
SQUARING = intern("literal", (), Attrs("square", WEAK, data=Fraction(2)), WEAK)


def weak_number(value: Number) -> Term:
    """An untyped literal: a Fraction, or the float -0.0, inf or nan."""
    return intern("literal", (), Attrs(dtype=WEAK, data=value.hex() if isinstance(value, float) else value), WEAK)


def settle(term: Term, *choices: DType) -> Term:
    """A weak term in the first of these types that can hold it; any other term unchanged."""
    if term.dtype is not WEAK:
        return term
    for dtype in choices[:-1]:
        if dtype is BOOL and mentions_size(term):
            continue
        try:
            return _typed(term, dtype)
        except RulewrightError:
            continue
    return _typed(term, choices[-1])


def _typed(term: Term, dtype: DType) -> Term:
    return retype(term if holds_two(dtype) else multiplied_out(term), WEAK, dtype)


def multiplied_out(term: Term) -> Term:
    """Each `square` that has no type yet as a product, which means the same in every type."""

    def change(node: Term) -> Term:
        is_square = node.op == "pow" and node.args[1] is SQUARING
        return apply("mul", node.args[0], node.args[0]) if is_square else node

    return transform(term, change) if term.dtype is WEAK else term


def holds_two(dtype: DType) -> bool:
    return not dtype.is_word or dtype.highest >= 2


def weak_nodes(term: Term) -> list[Term]:
    """The nodes that take their type together with `term`."""
    nodes = [node for node in walk(term, stop=lambda n: n.dtype is not WEAK) if node.dtype is WEAK]
    inside = [part for node in nodes if node.op == "fromfunction" for part in weak_nodes(formula_in(node).body)]
    return nodes + inside


def mentions_size(term: Term) -> bool:
    """Whether a size is used as a value, or counted by a generator, in the weak part of a term."""
    return any(node.op in ("cast", "generator") for node in weak_nodes(term))


def is_complemented(term: Term) -> bool:
    """Whether `~` is applied in the weak part of a term."""
    return any(node.op == "not" for node in weak_nodes(term))


def unify(op: Op, group: Sequence[Term], domain: DType) -> list[Term]:
    """The operands that must share a type, with literals typed and bools counted as numbers where need be."""
    numbers = [term.dtype for term in group if term.dtype not in (WEAK, BOOL)]
    if numbers:
        return _as(group, numbers[0])
    if any(term.dtype is BOOL for term in group):
        if "bool" in op.accepts:
            settled = [settle(term, BOOL, domain.counting) for term in group]
            if all(term.dtype is BOOL for term in settled):
                return settled
        return _as(group, domain.counting)
    if op.result == "same" and "weak" in op.accepts:
        return list(group)
    # A condition on sizes alone is about unbounded numbers, whatever the domain.
    choices = (INTEGER, REAL) if op.result == "bool" and any(map(mentions_size, group)) else (domain, domain.counting)
    try:
        return _as(group, choices[0])
    except RulewrightError:
        return _as(group, choices[1])


def _as(group: Sequence[Term], dtype: DType) -> list[Term]:
    return [cast(term, dtype) if term.dtype is BOOL else settle(term, dtype) for term in group]


def as_size(term: Term) -> Term:
    """A term that stands in a shape or a slice, as an unbounded integer."""
    term = settle(term, INTEGER)
    nodes = size_nodes(term)
    for node in nodes:
        if node.op == "var":
            remedy = f"declare `{node.name}: index`, or use the size of an axis"
            raise RulewrightError(f"the array `{node.name}` is used as a size", remedy)
    if term.dtype is not INTEGER or any(node.op not in SIZE_OPS for node in nodes):
        raise RulewrightError("this is not a size", "use whole numbers and size names, with + - * // and %")
    check_size(term)
    return term
