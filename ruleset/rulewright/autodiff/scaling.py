"""Values kept as `mantissa * exp(exponent)`, and their arithmetic, which is that of the rules in scaling.rules.

Terms are shifted to one exponent before they are added. The rules hold for any shift, so a whole number is taken:
its derivative is zero at every order.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple

from rulewright.autodiff.algebra import Algebra, constant, is_reciprocal, is_zero
from rulewright.autodiff.arrays import reduced_axes
from rulewright.ir.dtypes import DType
from rulewright.ir.term import Term, literal
from rulewright.ops.build import apply, rebuild
from rulewright.ops.labelled import broadcast
from rulewright.rewrite.library import trusted_offers
from rulewright.rewrite.offers import Offer

RULES = Path(__file__).with_suffix(".rules")
# A constant factor within this ratio of 1 leaves it to the exponents which of two terms is the larger.
_MODEST_FACTOR = 256
# The share of a type's range of exponents that is used. The rest leaves room for factors and long sums.
_USED_RANGE = 0.9
_ALGEBRA = Algebra()


class Scaled(NamedTuple):
    """`weighted` says that the mantissa may be zero, or far from 1."""

    mantissa: Term
    exponent: Term
    weighted: bool = False


def _largest(dtype: DType) -> float:
    return (2 - 2.0 ** (1 - dtype.precision)) * 2.0**dtype.max_exponent


def unscaled(term: Term) -> Scaled:
    if is_zero(term):
        # Zero is zero at any exponent, and at the least one it asks for no shift.
        return Scaled(term, literal(-_largest(term.dtype), term.dtype), weighted=True)
    size = abs(constant(term) or 0)
    return Scaled(term, literal(0, term.dtype), weighted=not 1 / _MODEST_FACTOR <= size <= _MODEST_FACTOR)


@cache
def _rules() -> dict[str, Offer]:
    return {offer.name: offer for offer in trusted_offers(RULES)}


def _right_side(name: str) -> Term:
    rule, evidence, _ = _rules()[name].directed
    assert evidence is not None, f"the lock of {RULES.name} has no proof of `{name}`"
    return rule.right


def _named(operands: Iterable[Scaled]) -> dict[str, Term]:
    """The rules call their first operand `a * exp(x)`, and their second `b * exp(y)`."""
    return dict(zip("axby", (part for each in operands for part in (each.mantissa, each.exponent)), strict=False))


def by_rule(name: str, dtype: DType, *operands: Scaled, **others: Term) -> Scaled:
    """The right side of a rule that gives a scaled value."""
    mantissa, power = _right_side(name).args
    parts = (_ALGEBRA.instantiate(part, _named(operands) | others, dtype) for part in (mantissa, power.args[0]))
    return Scaled(next(parts), next(parts), any(each.weighted for each in operands))


def plain_by_rule(name: str, operand: Scaled, **others: Term) -> Term:
    """The right side of a rule that gives an ordinary value."""
    return _ALGEBRA.instantiate(_right_side(name), _named([operand]) | others, operand.mantissa.dtype)


def multiplied_out(value: Scaled) -> Term:
    if value.weighted:
        # The product may be in range though the exponential is not.
        return plain_by_rule("halves", value)
    return _ALGEBRA.mul(value.mantissa, _ALGEBRA.elementwise("exp", value.exponent))


def logarithm(value: Scaled) -> Term:
    if is_reciprocal(value.mantissa):
        return plain_by_rule("log-reciprocal", value._replace(mantissa=value.mantissa.args[1]))
    return plain_by_rule("log", value)


def shifted(value: Scaled, exponent: Term) -> Scaled:
    return by_rule("shift", exponent.dtype, value, k=exponent)


def _reach(dtype: DType) -> Term:
    """How far an exponent may be from zero."""
    return literal(int(_USED_RANGE * dtype.max_exponent * math.log(2)), dtype)


def _whole(top: Term) -> Term:
    """A shift near `top`. It is finite, so that an exponent of minus infinity stays one and is no NaN."""
    most = _largest(top.dtype)
    return apply("round", apply("clip", top, literal(-most, top.dtype), literal(most, top.dtype)))


def _is_present(value: Scaled) -> Term:
    return apply("gt", apply("abs", value.mantissa), literal(0, value.mantissa.dtype))


def _claim(value: Scaled) -> Term:
    """The least shift that a term asks for. One that is zero must not push the others out of range."""
    if not value.weighted:
        return value.exponent
    lowered = apply("sub", value.exponent, _reach(value.exponent.dtype))
    return apply("where", _is_present(value), value.exponent, lowered)


def common_shift(*terms: Scaled) -> Term:
    return _whole(reduce(lambda a, b: apply("maximum", a, b), map(_claim, terms)))


def added(node: Term, a: Scaled, b: Scaled) -> Scaled:
    if a.exponent is not b.exponent:
        shift = common_shift(a, b)
        a, b = shifted(a, shift), shifted(b, shift)
    total = by_rule(node.op, node.dtype, a, b)
    return total._replace(weighted=total.weighted or node.op == "sub")


def summed(node: Term, terms: Scaled) -> Scaled:
    """A sum or a mean, with one shift for each lane."""
    shape = node.args[0].shape
    shift = _whole(apply("max", broadcast(_claim(terms), shape), axis=reduced_axes(node), keepdims=True))
    total = rebuild(node, [broadcast(shifted(terms, shift).mantissa, shape)])
    return Scaled(total, _ALGEBRA.reshape(shift, node.shape), terms.weighted)


def running(node: Term, terms: Scaled) -> Scaled:
    """A running sum, with one shift for each lane. Its first totals lack the largest term, so that is a least shift."""
    shape, zero = node.shape, literal(0, node.dtype)
    top = apply("max", broadcast(_claim(terms), shape), axis=node.attrs.axis, keepdims=True)
    shift = _whole(apply("sub", top, apply("clip", top, zero, _reach(node.dtype))))
    return Scaled(rebuild(node, [broadcast(shifted(terms, shift).mantissa, shape)]), shift, weighted=True)


def product(node: Term, a: Scaled, b: Scaled) -> Scaled:
    """A matrix product, with one shift for each row of `a` and each column of `b`."""
    left, right = node.args
    inner = -min(len(right.shape), 2)
    a, b = _by_lanes(a, left, -1, other=b), _by_lanes(b, right, inner, other=a)
    # Each shift has an axis of size 1 for the other factor's, which a vector lacks.
    rows, columns = a.exponent, b.exponent
    if rows.shape and len(right.shape) == 1:
        rows = apply("take", rows, 0, axis=-1)
    if columns.shape and len(left.shape) == 1:
        columns = apply("take", columns, 0, axis=inner)
    return Scaled(rebuild(node, [a.mantissa, b.mantissa]), _ALGEBRA.add(rows, columns), weighted=True)


def _by_lanes(factor: Scaled, operand: Term, axis: int, other: Scaled) -> Scaled:
    """A factor of a matrix product, with one exponent for each lane along `axis`.

    Where a lane's largest term could meet a zero the others matter, so it is shifted down only if it must be.
    """
    if constant(factor.exponent) != 0:
        zero = literal(0, operand.dtype)
        top = apply("max", broadcast(factor.exponent, operand.shape), axis=axis, keepdims=True)
        stays = apply("and", apply("gt", top, zero), apply("lt", top, _reach(top.dtype)))
        if constant(other.exponent) == 0:
            is_dense = apply("and", *(apply("all", _is_present(each)) for each in (factor, other)))
            stays = apply("and", stays, apply("not", is_dense))
        factor = shifted(factor, _whole(apply("where", stays, zero, top)))
    return factor._replace(mantissa=broadcast(factor.mantissa, operand.shape))


def moved(node: Term, operands: Sequence[Scaled], others: Sequence[Term]) -> Scaled:
    """An operator that only moves or widens elements does the same to both parts. `others` say where they go."""

    def move(parts: Sequence[Term]) -> Term:
        if len(parts) == 1 and constant(parts[0]) is not None:
            return literal(constant(parts[0]), node.dtype)
        return rebuild(node, [*(broadcast(part, x.shape) for part, x in zip(parts, node.args, strict=False)), *others])

    mantissas, exponents, weighted = zip(*operands, strict=True)
    return Scaled(move(mantissas), move(exponents), any(weighted))
