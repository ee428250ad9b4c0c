"""Constant folding, of literals and of uniform arrays."""

from __future__ import annotations

import math

from rulewright import limits
from rulewright.ir import shapes
from rulewright.ir.dtypes import BFLOAT16, BOOL, DType
from rulewright.ir.numbers import Number, coerce, wrap
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Term, literal, variables
from rulewright.ops import COMPARISONS, OPS, Op
from rulewright.ops.build import apply, stretched
from rulewright.rewrite.graph import ELEMENTWISE, arrays, uniform

UNIFORM_OPS = frozenset({"literal", "broadcast_to", "zeros_like", "ones_like"})
# On these, a double has over twice the precision of the narrower floats, so rounding twice is harmless.
_FIELD = frozenset({"add", "sub", "mul", "div", *COMPARISONS})
# Libraries differ in which of two zeros these give.
_PICKING = frozenset({"minimum", "maximum", "relu", "clip", "sign"})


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
    return term if term.rank is None else stretched(value, term.shape)


def _without_operand(term: Term) -> Term:
    """Only the shape of the operand matters, so it need not be computed."""
    operand = term.args[0]
    if term.rank is not None and (operand.op != "var" or all(isinstance(dim, int) for dim in term.shape)):
        return _filled(term, literal(term.op == "ones_like", term.dtype))
    alike = (leaf for leaf in variables(operand) if leaf.shape == term.shape and leaf.dtype is term.dtype)
    return apply(term.op, next(alike, operand))


def _value(term: Term, values: list[Number], exact: bool) -> Number | None:
    if OPS[term.op].moves and len(values) == 1:
        return values[0]
    rounds = term.args[-1].dtype.is_float
    if term.op in ELEMENTWISE:
        loose = OPS[term.op].transcendental or term.op in _PICKING or term.op == "tdiv"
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
    record = OPS[op]
    if op == "cast":
        result = _converted(values[0], term.dtype)
    elif source.is_float and op not in _FIELD:
        result = _in_floats(record, values, source)
    else:
        result = record.on_numbers(*values) if record.on_numbers else None
    if result is None:
        return None
    value = coerce(result, term.dtype)
    if isinstance(value, float):
        lost = op in ("mul", "div") and all(values) and abs(value) < 2.0 ** (1 - term.dtype.max_exponent)
        return value if math.isfinite(value) and not lost else None
    return value if _bits(value) <= limits.CONSTANT_BITS // 100 else None


def _converted(value: Number, target: DType) -> Number | None:
    if target is BOOL or target.is_float:
        return bool(value) if target is BOOL else value
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, int) or not target.is_integral:
        return value
    # A whole number wraps, but a fraction or a float that is out of range has no value.
    whole = math.trunc(value)
    return whole if wrap(whole, target) == whole else None


def _in_floats(record: Op, values: list[Number], dtype: DType) -> Number | None:
    if record.name in _PICKING and any(str(value) == "-0.0" for value in values):
        return None
    # NumPy takes longer to import than a typical program takes to rewrite.
    import numpy as np

    # NumPy has no bfloat16, and rounds the quotient of `tdiv` in the type that it works in.
    native = np.dtype("float32" if dtype is BFLOAT16 else dtype.name).type
    if dtype is BFLOAT16 and record.name == "tdiv":
        return None
    with np.errstate(all="ignore"):
        result: Number = record.function(*map(native, values)).item()
    return result


def _bits(value: Number) -> int:
    return max(part.bit_length() for part in value.as_integer_ratio())
