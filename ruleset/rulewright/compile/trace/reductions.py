"""Reductions and scans as terms. Each function takes the result's type, then NumPy's own arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from rulewright.compile.dims import count_along, usual
from rulewright.compile.trace.elementwise import converted, truth, typed
from rulewright.compile.trace.state import current
from rulewright.compile.trace.tracer import Tracer
from rulewright.ir.dtypes import BOOL, FLOAT16, DType
from rulewright.ir.sizes import as_term, product, sub
from rulewright.ir.term import Dim, Term, literal
from rulewright.ops.build import apply, cast

Handler = Callable[..., Term]
_ON_BOOLS = {"sum": "any", "prod": "all", "cumsum": "cummax", "cumprod": "cummin"}


def axes_of(axis: Any) -> tuple[int, ...] | None:
    if axis is None:
        return None
    return tuple(map(operator.index, axis if isinstance(axis, tuple) else (axis,)))


def reduced(op: str, x: Term, axis: Any, keepdims: Any = False) -> Term:
    axes = axes_of(axis)
    if axes == () or not x.shape:
        if op in ("variance", "nnz"):
            raise NotImplementedError
        return x
    return apply(_ON_BOOLS.get(op, op) if x.dtype is BOOL else op, x, axis=axes, keepdims=bool(keepdims))


def _count(x: Term, axis: Any) -> Dim:
    return count_along(x.shape, axes_of(axis))


def _averaged(result: DType, a: Tracer, axis: Any) -> Term:
    """The operand of a mean. NumPy takes float16 means in float32, and warns of empty ones."""
    if result is FLOAT16 or not result.is_float or not _count(a.term, axis):
        raise NotImplementedError
    return typed(a, result)


def total(op: str, default_axis: int | None = None) -> Handler:
    def handler(
        result: DType, a: Tracer, axis: Any = default_axis, dtype: Any = None, *, keepdims: Any = False
    ) -> Term:
        return reduced(op, typed(a, result), axis, keepdims)

    return handler


def extreme(op: str) -> Handler:
    """As `total`, for the functions whose third argument is `out`, not `dtype`."""

    def handler(result: DType, a: Tracer, axis: Any = None, *, keepdims: Any = False) -> Term:
        return reduced(op, typed(a, result), axis, keepdims)

    return handler


def scan(op: str, default_axis: int | None = None) -> Handler:
    def handler(result: DType, a: Tracer, axis: Any = default_axis, dtype: Any = None) -> Term:
        x = typed(a, result)
        if axis is None:
            x, axis = apply("reshape", x, product(x.shape)), 0
        return apply(_ON_BOOLS.get(op, op) if result is BOOL else op, x, axis=operator.index(axis))

    return handler


def mean(result: DType, a: Tracer, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Term:
    return reduced("mean", _averaged(result, a, axis), axis, keepdims)


def average(result: DType, a: Tracer, axis: Any = None, *, keepdims: Any = False) -> Term:
    return mean(result, a, axis, keepdims=keepdims)


def variance(result: DType, a: Tracer, axis: Any = None, *, ddof: int = 0, keepdims: Any = False) -> Term:
    x = _averaged(result, a, axis)
    spread, count = reduced("variance", x, axis, keepdims), _count(x, axis)
    if ddof == 0:
        return spread
    if ddof != 1 or usual(count) < 2:
        raise NotImplementedError
    if isinstance(count, Term):
        return apply("mul", spread, apply("div", cast(count, result), cast(as_term(sub(count, 1)), result)))
    return apply("mul", spread, literal(count / (count - 1), result))


def deviation(result: DType, *args: Any, **kwargs: Any) -> Term:
    return apply("sqrt", variance(result, *args, **kwargs))


def count_nonzero(result: DType, a: Tracer, axis: Any = None, *, keepdims: Any = False) -> Term:
    return reduced("sum", converted(truth(a.term), result), axis, keepdims)


def norm(result: DType, x: Tracer, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Term:
    term = typed(x, result)
    over = len(axes_of(axis) or term.shape)
    if result is FLOAT16 or not term.shape:
        raise NotImplementedError
    if ord is None or (ord, over) in ((2, 1), ("fro", 2)):
        return apply("sqrt", reduced("sumsq", term, axis, keepdims))
    if over != 1:
        raise NotImplementedError
    return reduced({1: "sum", np.inf: "max", -np.inf: "min"}[ord], apply("abs", term), axis, keepdims)


def sort(result: DType, a: Tracer, axis: Any = -1) -> Term:
    return scan("sort")(result, a, axis)


def argsort(result: DType, a: Tracer, axis: int = -1, kind: Any = None, *, stable: Any = None) -> Term:
    """Only the stable order is the language's. NumPy's default breaks ties in another way, and is quicker."""
    if kind not in ("stable", "mergesort") and stable is not True:
        raise NotImplementedError
    return apply("argsort", a.term, axis=operator.index(axis), dtype=result)


def position(op: str) -> Handler:
    def handler(result: DType, a: Tracer, axis: Any = None, *, keepdims: Any = False) -> Term:
        return apply(op, a.term, axis=axes_of(axis), keepdims=bool(keepdims), dtype=result)

    return handler


def softmax(result: DType, x: Tracer, axis: Any = None) -> Term:
    if x.term.dtype is not result:
        # SciPy subtracts the maximum in the operand's own type, in which it may wrap.
        raise NotImplementedError
    grown = apply("exp", apply("sub", x.term, reduced("max", x.term, axis, True)))
    return apply("div", grown, reduced("sum", grown, axis, True))


def logsumexp(result: DType, a: Tracer, axis: Any = None, *, keepdims: Any = False) -> Term:
    """For a derivative it is written out, so that the steps of the function serve that as well."""
    x = typed(a, result)
    if not current().transformed:
        if result is FLOAT16 or not _count(x, axis):
            raise NotImplementedError
        return reduced("logsumexp", x, axis, keepdims)
    top = reduced("max", x, axis, True)
    top = apply("where", apply("isfinite", top), top, literal(0, result))
    logged = apply("log", reduced("sum", apply("exp", apply("sub", x, top)), axis, keepdims))
    return apply("add", logged, top if keepdims else apply("reshape", top, *logged.shape))


def log_softmax(result: DType, x: Tracer, axis: Any = None) -> Term:
    if not current().transformed:
        # SciPy subtracts the maximum first, which keeps the digits of a result near zero.
        raise NotImplementedError
    return apply("sub", typed(x, result), logsumexp(result, x, axis, keepdims=True))
