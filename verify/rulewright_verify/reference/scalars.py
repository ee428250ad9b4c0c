"""What each elementwise operator does to single elements, in each type."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from rulewright.ir.dtypes import BFLOAT16, BOOL, REAL, DType
from rulewright.ir.numbers import coerce, round_float, wrap
from rulewright.ops import FUNCTIONS
from rulewright_verify.reference import reals
from rulewright_verify.reference.reals import UNDEFINED, UNSURE, Element, Gap, gap_among

Operation = Callable[..., Element]
_COMPARISONS: dict[str, Operation] = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_BITWISE: dict[str, Operation] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_BOOLS: dict[str, Operation] = {
    **_BITWISE,
    **_COMPARISONS,
    **{"not": operator.not_, "minimum": min, "maximum": max, "mul": operator.and_},
}
# Unbounded integers beyond this many bits are not computed.
_INTEGER_BITS = 200_000


def _tdiv(x: int, y: int) -> int:
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


def _integers(dtype: DType) -> dict[str, Operation]:
    def power(x: int, y: int) -> Element:
        if y < 0:
            return UNDEFINED
        if dtype.is_word:
            return pow(x, y, 1 << dtype.bits)
        return x**y if y * (abs(x) - 1).bit_length() < _INTEGER_BITS or not x else UNSURE

    def shift(move: Operation) -> Operation:
        def apply(x: int, y: int) -> Element:
            if dtype.is_word:
                return move(x, y if 0 <= y < dtype.bits else dtype.bits)
            if y < 0:
                return UNDEFINED
            return UNSURE if y > _INTEGER_BITS else move(x, y)

        return apply

    def dividing(divide: Operation) -> Operation:
        return lambda x, y: divide(x, y) if y else UNDEFINED

    def wrapping(exact: Operation) -> Operation:
        return lambda *xs: result if isinstance(result := exact(*xs), Gap) else wrap(result, dtype)

    table: dict[str, Operation] = {
        **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
        **dict.fromkeys(("floor", "ceil", "round"), operator.pos),
        **_BITWISE,
        "floordiv": dividing(operator.floordiv),
        "mod": dividing(operator.mod),
        "tdiv": dividing(_tdiv),
        "tmod": dividing(lambda x, y: x - y * _tdiv(x, y)),
        "pow": power,
        "not": operator.invert,
        "shl": shift(operator.lshift),
        "shr": shift(operator.rshift),
        "sign": lambda x: (x > 0) - (x < 0),
        "minimum": min,
        "maximum": max,
    }
    return {**{name: wrapping(exact) for name, exact in table.items()}, **_COMPARISONS}


def _float_extreme(pick: Callable[..., Any]) -> Operation:
    return lambda x, y: math.nan if x != x or y != y else pick(x, y, key=lambda v: (v, math.copysign(1, v)))


def _floats(dtype: DType) -> dict[str, Operation]:
    # NumPy has no bfloat16. float32 has over twice its precision, so rounding twice is harmless for + - * / and sqrt.
    native = np.dtype("float32" if dtype is BFLOAT16 else dtype.name).type

    def rounded(function: Callable[..., Any]) -> Operation:
        if dtype is BFLOAT16:
            return lambda *xs: round_float(float(function(*map(native, xs))), dtype)
        return lambda *xs: float(function(*map(native, xs)))

    table: dict[str, Callable[..., Any]] = {
        **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
        **{name: getattr(np, name) for name in ("sign", "floor", "ceil", "sqrt")},
        **{name: getattr(np, name) for name in FUNCTIONS if hasattr(np, name)},
        "div": operator.truediv,
        "floordiv": np.floor_divide,
        "mod": np.remainder,
        "tdiv": lambda x, y: np.trunc(round_float(float(x / y), dtype)),
        "tmod": np.fmod,
        "pow": lambda x, y: x * x if y == 2 else np.power([x], [y])[0],
        "round": np.rint,
        "arctan2": np.arctan2,
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "erf": lambda x: native(math.erf(x)),
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "softplus": lambda x: np.logaddexp(native(0), x),
    }
    return {
        **{name: rounded(function) for name, function in table.items()},
        **_COMPARISONS,
        **{"minimum": _float_extreme(min), "maximum": _float_extreme(max)},
        **{"isnan": math.isnan, "isfinite": math.isfinite},
    }


def _spoiling(function: Operation) -> Operation:
    def apply(*xs: Element) -> Element:
        for x in xs:
            if x.__class__ is Gap:
                return gap_among(xs)
        return function(*xs)

    return apply


def _where(condition: Element, x: Element, y: Element) -> Element:
    if isinstance(condition, Gap):
        return condition
    return x if condition else y


@cache
def operations(dtype: DType) -> dict[str, Operation]:
    """The elementwise operators on operands of one type. A gap in an operand spoils the result."""
    if dtype is REAL or dtype is BOOL:
        table = reals.OPERATIONS if dtype is REAL else _BOOLS
    else:
        table = _floats(dtype) if dtype.is_float else _integers(dtype)
    spoiling = {name: _spoiling(function) for name, function in table.items()}
    zero, low, high = coerce(0, dtype), spoiling["minimum"], spoiling["maximum"]
    return {
        **spoiling,
        "relu": lambda x: high(x, zero),
        "clip": lambda x, lo, hi: low(high(x, lo), hi),
        "where": _where,
        "zeros_like": lambda x: zero,
        "ones_like": lambda x: coerce(1, dtype),
    }


def convert(x: Element, source: DType, target: DType) -> Element:
    """`cast` of one element."""
    if isinstance(x, Gap) or source is target:
        return x
    if target is BOOL:
        return operations(source)["ne"](x, coerce(0, source))
    if target.is_float:
        return reals.stepwise(lambda exact: round_float(exact, target), x)
    if source.is_float and not math.isfinite(x):
        return UNDEFINED
    if target is REAL:
        return Fraction(x)
    if source.is_integral or source is BOOL:
        return wrap(int(x), target)
    whole = reals.stepwise(math.trunc, x)
    return whole if whole is UNSURE or wrap(whole, target) == whole else UNDEFINED


def agree(left: Element, right: Element) -> bool:
    """False only if two elements certainly differ. All NaNs are equal, and -0.0 is not 0.0."""
    if isinstance(left, Gap) or isinstance(right, Gap):
        return left is right or left is UNSURE or right is UNSURE
    if isinstance(left, float):
        return str(left) == str(right)
    return reals.order(left, right) in (0, UNSURE)
