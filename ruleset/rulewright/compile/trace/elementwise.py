"""Ufuncs and operators as terms, with NumPy's promotions spelled out as casts."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from rulewright.compile.forms import Form, numpy_type, term_type
from rulewright.compile.replay import name_of
from rulewright.compile.trace.state import current
from rulewright.compile.trace.tracer import Tracer, as_tracer
from rulewright.ir.dtypes import BOOL, REAL, DType
from rulewright.ir.term import Term, literal
from rulewright.ops import NAMED
from rulewright.ops.build import apply, cast

OPERATORS: dict[Any, np.ufunc] = {
    **{operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply, operator.truediv: np.divide},
    **{operator.floordiv: np.floor_divide, operator.mod: np.remainder, operator.pow: np.power},
    **{operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor},
    **{operator.lshift: np.left_shift, operator.rshift: np.right_shift, operator.invert: np.invert},
    **{operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater, operator.ge: np.greater_equal},
    **{operator.eq: np.equal, operator.ne: np.not_equal},
    **{operator.neg: np.negative, operator.pos: np.positive, operator.abs: np.absolute},
}
_RECORDS = [op for op in NAMED if op.family == "elementwise"]
# The operator for each ufunc, by the name that the ufunc gives itself.
_NAMED = {
    **{name_of(getattr(np, op.numpy)): op.name for op in _RECORDS if op.numpy},
    **{f"special.{op.scipy}": op.name for op in _RECORDS if op.scipy},
    "fabs": "abs",
    "rint": "round",
}
_ON_BOOLS = {"add": "or", "mul": "and"}
_LOGICAL = {"logical_and": "and", "logical_or": "or", "logical_xor": "xor", "logical_not": "not"}
# IEEE 754 fixes every bit of these, whichever of NumPy's loops computes them.
BIT_EXACT = {
    *("add", "subtract", "multiply", "divide", "negative", "positive", "absolute", "sqrt", "square", "floor", "ceil"),
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isnan", "isfinite", "rint"),
}
# Python's own arithmetic raises where NumPy's gives an infinity, and its integers do not wrap.
_ON_PYTHON_FLOATS = {np.add, np.subtract, np.multiply, np.negative, np.absolute}


def typed(value: Any, dtype: DType) -> Term:
    """An operand converted to `dtype` as NumPy would. What NumPy might refuse raises."""
    if not isinstance(value, Tracer) and type(value) in (bool, int, float):
        with np.errstate(all="ignore"):
            return literal(numpy_type(dtype).type(value).item(), dtype)
    x = as_tracer(value)
    if x.term.dtype is REAL or dtype is REAL or (x.form.kind is int and not dtype.is_float and dtype.name != "int64"):
        raise NotImplementedError
    return converted(x.term, dtype)


def converted(term: Term, dtype: DType) -> Term:
    if term.op == "literal" and term.dtype is not dtype:
        with np.errstate(all="ignore"):
            return literal(np.array(term.value, numpy_type(term.dtype)).astype(numpy_type(dtype)).item(), dtype)
    if term.op == "eye" and dtype is not BOOL:
        return apply("eye", *term.shape, dtype=dtype)
    return truth(term) if dtype is BOOL else cast(term, dtype)


def truth(term: Term) -> Term:
    return term if term.dtype is BOOL else apply("ne", term, literal(0, term.dtype))


def _promotes_as(value: Any) -> Any:
    """What type resolution sees: a Python number adapts to its neighbour."""
    kind = value.form.kind if isinstance(value, Tracer) else type(value)
    return kind if kind in (int, float, complex) else as_tracer(value).form.dtype


def ufunc_term(ufunc: np.ufunc, result: Form, *args: Any, dtype: Any = None) -> Term:
    """The term for a call of an elementwise ufunc whose result has the class and type of `result`."""
    name = name_of(ufunc)
    if result.is_python and not (result.kind is float and (ufunc in _ON_PYTHON_FLOATS or _divides_safely(name, args))):
        raise NotImplementedError
    if name in _LOGICAL:
        return apply(_LOGICAL[name], *(truth(as_tracer(arg).term) for arg in args))
    signature = (*[None] * ufunc.nin, None if dtype is None else np.dtype(dtype))
    loop = ufunc.resolve_dtypes((*map(_promotes_as, args), None), signature=signature)
    if len(set(loop[:-1])) != 1 or loop[-1] != result.dtype:
        raise NotImplementedError
    return _operation(name, *(typed(arg, term_type(loop[0])) for arg in args))


def _divides_safely(name: str, args: tuple[Any, ...]) -> bool:
    return name == "divide" and (current().transformed or not isinstance(args[1], Tracer))


def _operation(name: str, x: Term, *rest: Term) -> Term:
    dtype = x.dtype
    if name in ("positive", "conjugate"):
        return x
    if name == "square":
        return apply("pow", x, literal(2, dtype))
    if name == "reciprocal":
        return apply("div", literal(1, dtype), x)
    if name == "logaddexp" and literal(0, dtype) in (x, *rest):
        return apply("softplus", rest[0] if x is literal(0, dtype) else x)
    op = _NAMED[name]
    if op in ("eq", "ne") and dtype.is_float and x is rest[0]:
        # This is a test for NaN, and must look like one to the rules.
        return apply("isnan", x) if op == "ne" else apply("not", apply("isnan", x))
    if dtype.is_word and op in ("floordiv", "mod", "tmod", "pow"):
        # NumPy gives a value or raises where the language leaves these undefined.
        least = 0 if op == "pow" else 1
        if rest[0].op != "literal" or rest[0].value < least:
            raise NotImplementedError
    return apply(_ON_BOOLS.get(op, op) if dtype is BOOL else op, x, *rest)


def where(dtype: DType, condition: Any, a: Any, b: Any, /) -> Term:
    return apply("where", truth(as_tracer(condition).term), typed(a, dtype), typed(b, dtype))


def clip(dtype: DType, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Term:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = typed(a, dtype)
    if low is not None and high is not None:
        return apply("clip", x, typed(low, dtype), typed(high, dtype))
    return apply("minimum", x, typed(high, dtype)) if low is None else apply("maximum", x, typed(low, dtype))


def rounded(dtype: DType, a: Tracer, decimals: int = 0) -> Term:
    if decimals != 0 or not dtype.is_float:
        raise NotImplementedError
    return apply("round", typed(a, dtype))
