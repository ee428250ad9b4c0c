"""Constant folding, of literals and of uniform arrays, by the reference evaluator's own arithmetic."""

from __future__ import annotations

import math
import operator
from fractions import Fraction

from rulewright import limits
from rulewright.ir import shapes
from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.numbers import Number, coerce
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term, literal, variables
from rulewright.ops import COMPARISONS, OPS
from rulewright.ops.build import apply
from rulewright.rewrite.graph import ELEMENTWISE, VIEWS, arrays, uniform

UNIFORM_OPS = frozenset({"literal", "broadcast_to", "zeros_like", "ones_like"})
_FIELD = {name: getattr(operator, name) for name in ("add", "sub", "mul", *COMPARISONS)} | {"div": operator.truediv}


def fold(term: Term, exact: bool) -> Term:
    """`term` as a literal or a uniform array if its operands plainly make it one, and otherwise itself.

    With `exact`, only what every machine computes to the same bits.
    """
    if term.op in ("zeros_like", "ones_like"):
        return _without_operand(term)
    if term.op in ("dim", "ndim"):
        return as_term(shapes.read_size(term))
    operands = arrays(term)
    if not operands or operands[0].op not in UNIFORM_OPS or term.flaw:
        return term
    found = [uniform(operand) for operand in operands]
    values = [each.value for each in found if each is not None]
    value = _value(term, values, exact) if len(values) == len(found) else None
    return term if value is None else _filled(term, literal(value, term.dtype))


def is_out_of_range(term: Term) -> bool:
    """Whether this is a float computed from literals that `fold` left, since it overflows or underflows."""
    is_arithmetic = term.op in ("add", "sub", "mul", "div", "cast") and term.dtype.is_float
    return is_arithmetic and term.args[0].op == term.args[-1].op == "literal"


def _filled(term: Term, value: Term) -> Term:
    if term.rank is None:
        return term
    return apply("broadcast_to", value, *term.shape) if term.shape else value


def _without_operand(term: Term) -> Term:
    """Only the shape of the operand matters, so it need not be computed."""
    operand = term.args[0]
    if term.rank is not None and (operand.op != "var" or all(isinstance(dim, int) for dim in term.shape)):
        return _filled(term, literal(term.op == "ones_like", term.dtype))
    alike = (leaf for leaf in variables(operand) if leaf.shape == term.shape and leaf.dtype is term.dtype)
    return apply(term.op, next(alike, operand))


def _value(term: Term, values: list[Number], exact: bool) -> Number | None:
    if term.op in VIEWS or term.op in ("min", "max", "sort"):
        return values[0]
    rounds = term.args[-1].dtype.is_float
    if term.op in ELEMENTWISE:
        # Libraries differ in the last bits of these, and in which of two zeros is the larger.
        loose = OPS[term.op].transcendental or term.op in ("minimum", "maximum", "relu", "clip", "sign", "tdiv")
        return None if rounds and exact and loose else _evaluate(term.op, term, values)
    dims = term.args[0].shape
    if term.op not in ("sum", "mean") or (rounds and exact) or term.args[0].rank is None:
        return None
    reduced = dims if term.attrs.axis is None else [dims[axis] for axis in term.attrs.axis]
    counts = [dim for dim in reduced if isinstance(dim, int) and dim]
    if len(counts) < len(reduced):
        return None
    return values[0] if term.op == "mean" else _evaluate("mul", term, [*values, coerce(math.prod(counts), term.dtype)])


def _evaluate(op: str, term: Term, values: list[Number]) -> Number | None:
    source = term.args[-1].dtype
    if op == "pow" and not source.is_float and abs(int(values[1])) * _bits(values[0]) > limits.CONSTANT_BITS:
        return None
    if op in _FIELD and (op != "div" or values[1]):
        # A double has over twice the precision of the narrower floats, so rounding twice is harmless.
        result: object = coerce(_FIELD[op](*values), term.dtype)
    elif op == "cast" and term.dtype.is_float:
        result = coerce(values[0], term.dtype)
    else:
        result = _by_reference(op, values, source, term.dtype)
    if isinstance(result, float):
        lost = op in ("mul", "div") and all(values) and abs(result) < 2.0 ** (1 - term.dtype.max_exponent)
        return result if math.isfinite(result) and not lost else None
    if isinstance(result, int | Fraction) and _bits(result) <= limits.CONSTANT_BITS // 100:
        return bool(result) if term.dtype is BOOL else result
    return None


def _by_reference(op: str, values: list[Number], source: DType, target: DType) -> object:
    # The evaluator takes longer to import than a typical program takes to rewrite.
    import numpy as np

    from rulewright_verify.reference.scalars import convert, operations

    with np.errstate(all="ignore"):
        return convert(values[0], source, target) if op == "cast" else operations(source)[op](*values)


def _bits(value: Number) -> int:
    return max(part.bit_length() for part in value.as_integer_ratio())
