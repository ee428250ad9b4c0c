"""Whether a rule's guard is established. What is not known is neither true nor false, and the rule does not fire."""

from __future__ import annotations

import itertools
import operator
from fractions import Fraction
from typing import Any

import numpy as np

from rulewright.export.runtime.dims import (
    DeclinedError,
    at_most,
    compatible,
    fits,
    plus,
    ranked,
    same_shape,
    same_size,
    static_shape,
)
from rulewright.export.runtime.expr import COMPARISONS, Expr, axes_of, constant, make
from rulewright.export.runtime.patterns import Binding, RuleSpec, instance, read_pattern, size_in
from rulewright.export.runtime.spans import Span, always
from rulewright.export.runtime.values import as_type, is_float

_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}
_ROUNDING = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
_CONSTANT_REDUCTIONS: dict[str, Any] = {
    "min": np.min,
    "max": np.max,
    "any": np.any,
    "all": np.all,
    "nnz": np.count_nonzero,
}


def guard_is_established(rule: RuleSpec, binding: Binding) -> bool:
    try:
        return rule.guard is None or _Guard(rule, binding).truth(rule.guard) is True
    except DeclinedError:
        return False


class _Guard:
    """Each method raises DeclinedError for what may be undefined or ill-formed, since that makes the whole false."""

    def __init__(self, rule: RuleSpec, binding: Binding) -> None:
        self.rule, self.binding = rule, binding

    def truth(self, condition: Any) -> bool | None:
        op, *operands = condition
        if op == "not":
            inner = self.truth(operands[0])
            return None if inner is None else not inner
        if op in ("and", "or"):
            found = [self.truth(operand) for operand in operands]
            return op == "or" if (op == "or") in found else None if None in found else op == "and"
        if op in COMPARISONS:
            return self._sizes(op, *(size_in(self.binding, size) for size in operands))
        values = [instance(read_pattern(data, self.rule.variables), self.binding, self._build) for data in operands]
        if op == "holds":
            if not values[0].defined and values[0].value is None:
                raise DeclinedError("the guard may be undefined")
            return self._everywhere(values[0])
        shapes = [value.shape for value in values]
        if (fits if op == "fits" else same_shape)(*shapes):
            return True
        return None if None in map(static_shape, shapes) else False

    def _sizes(self, op: str, a: Any, b: Any) -> bool | None:
        below, above, equal = at_most(plus(a, 1), b), at_most(plus(b, 1), a), same_size(a, b)
        known = {"lt": below, "gt": above, "eq": equal, "ne": below or above}
        known |= {"le": equal or at_most(a, b), "ge": equal or at_most(b, a)}
        return True if known[op] else False if known[_OPPOSITES[op]] else None

    def _everywhere(self, test: Expr) -> bool | None:
        if test.value is not None:
            return bool(test.value.all())
        if test.op in ("and", "or"):
            found = [self._everywhere(arg) is True for arg in test.args]
            return (all if test.op == "and" else any)(found) or None
        op, args = test.op, test.args
        if op == "not" and args[0].op in COMPARISONS:
            op, args = _OPPOSITES[args[0].op], args[0].args
        # A float may be NaN or have overflowed, which a rule about its bits has to reckon with.
        if op not in COMPARISONS or (is_float(args[0].dtype) and not self.rule.reals):
            return None
        return always(op, args[0].span, args[1].span) or None

    def _build(self, op: str, *args: Expr, **parts: Any) -> Expr:
        made = make(op, *args, **parts)
        if not _is_well_formed(made):
            raise DeclinedError("the guard may be ill-formed")
        if op in _CONSTANT_REDUCTIONS and (value := args[0].value) is not None and args[0].defined:
            if op in ("min", "max") and not self.rule.reals and np.signbit(value[value == 0]).any():
                raise DeclinedError("NumPy may give either zero")
            found = _CONSTANT_REDUCTIONS[op](value, axis=made.axis, keepdims=made.keepdims)
            return constant(as_type(found, made.dtype), made.dtype)
        if op == "nnz" and args[0].span[:2] == (0, 0):
            made.span = Span(0, 0)
        if self.rule.reals and made.value is not None and is_float(args[-1].dtype):
            if not all(arg.defined for arg in (*args, made)):
                raise DeclinedError("the guard is undefined")
            if is_float(made.dtype) and not _is_exact(made):
                made.value, made.fill, made.span = None, None, _around(made.span)
        return made


def _around(span: Span) -> Span:
    """Room for the error of one rounding in the coarsest type."""
    return Span(span.low - abs(span.low) / 64 - 1e-7, span.high + abs(span.high) / 64 + 1e-7)


def _is_exact(made: Expr) -> bool:
    if made.op not in _ROUNDING:
        return made.op not in ("sqrt", "pow", "cast")
    arrays = np.broadcast_arrays(*(np.asarray(expr.value) for expr in (*made.args, made)))
    rows = set(zip(*(array.ravel().tolist() for array in arrays), strict=True))
    return all(_ROUNDING[made.op](Fraction(x), Fraction(y)) == result for x, y, result in rows)


def _is_well_formed(made: Expr) -> bool:
    shapes = [arg.shape for arg in made.args]
    if made.is_elementwise:
        return all(itertools.starmap(compatible, itertools.combinations(shapes, 2)))
    if made.op in ("min", "max"):
        return all(at_most(1, ranked(shapes[0])[at]) for at in axes_of(made))
    if made.op == "matmul":
        a, b = map(ranked, shapes)
        return bool(a and b) and same_size(a[-1], b[-2:][0]) and compatible(a[:-2], b[:-2])
    if made.op == "broadcast_to":
        return fits(shapes[0], made.shape) and all(at_most(0, dim) for dim in ranked(made.shape))
    if made.op in ("transpose", "sum", "sumsq", "nnz", "any", "all", "mean"):
        return made.axis is None or isinstance(shapes[0], tuple)
    return False
