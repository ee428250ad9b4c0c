"""Functions of one real number.

One with no definition is known to the prover only by its properties here, and by any laws in `prove/laws.py`.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from rulewright.ir.term import Term, literal
from rulewright.ops.elementwise import elementwise
from rulewright.ops.notation import Expr, op, where
from rulewright.ops.record import FRACTIONAL, Interval, Op

# Nanoseconds an element. NumPy has quicker, vectorised loops for exponentials and logarithms.
_SLOW, _QUICK = 11.0, 5.0
TWO_OVER_ROOT_PI = "1.128379167095512573896158903121545171688"
_LOG_2 = "0.6931471805599453094172321214581765680755"


def _function(name: str, derivative: str, at: tuple[int, int | Fraction] | None, **fields: Any) -> Op:
    """`at` is the one rational point at which the value is rational, with that value."""
    usual: dict[str, Any] = {
        "on_numbers": dict([at] if at else []).get,
        "cost": _SLOW,
        "partial": "domain" in fields,
        "keeps_zero": at == (0, 0),
        "continuous": True,
        "keeps_nan": True,
    }
    return elementwise(name, 1, FRACTIONAL, derivative=(derivative,), transcendental=True, **usual | fields)


def _root(x: Fraction) -> Fraction | None:
    root = Fraction(math.isqrt(abs(x.numerator)), math.isqrt(x.denominator))
    return root if root * root == x else None


def _log2(x: Fraction) -> int | None:
    is_power = x > 0 and (x.numerator * x.denominator).bit_count() == 1
    return x.numerator.bit_length() - x.denominator.bit_length() if is_power else None


def _arctan2(node: Term, y: Expr, x: Expr) -> Expr:
    pi, slope = op("arccos", literal(-1, node.dtype)), op("arctan", y / x)
    upright = op("sign", y) * pi / 2
    return where(op("gt", x, 0), slope, where(x < 0, where(y < 0, slope - pi, slope + pi), upright))


_UNIT = Interval(-1, 1, closed=True)
# fmt: off
RECORDS = [
    elementwise(
        "sqrt", 1, FRACTIONAL, on_numbers=_root, cost=1.0, derivative=("d / (2 * out)",),
        partial=True, keeps_zero=True, continuous=True, domain=Interval(0, closed=True), increasing=True,
        keeps_sign=True, keeps_nan=True,
    ),
    _function("exp", "d * out", (0, 1), cost=_QUICK, arb="exp", image=Interval(0), increasing=True),
    _function(
        "expm1", "d * exp(x)", (0, 0), definition=lambda node, x: op("exp", x) - 1, cost=_QUICK, onnx="",
        increasing=True, keeps_sign=True,
    ),
    _function("sin", "d * cos(x)", (0, 0), arb="sin", image=Interval(-1, 1, closed=True), odd=True),
    _function("cos", "-(d * sin(x))", (0, 1), arb="cos", image=Interval(-1, 1, closed=True), even=True),
    _function(
        "tanh", "d * (1 - out ** 2)", (0, 0),
        definition=lambda node, x: (op("exp", 2 * x) - 1) / (op("exp", 2 * x) + 1),
        image=Interval(-1, 1), increasing=True, odd=True, keeps_sign=True,
    ),
    _function("log", "d / x", (1, 0), cost=_QUICK, arb="log", domain=Interval(0), increasing=True),
    _function(
        "log1p", "d / (1 + x)", (0, 0), definition=lambda node, x: op("log", 1 + x), cost=_QUICK, onnx="",
        domain=Interval(-1), increasing=True, keeps_sign=True,
    ),
    _function(
        "tan", "d * (1 + out ** 2)", (0, 0), definition=lambda node, x: op("sin", x) / op("cos", x),
        partial=True, odd=True,
    ),
    _function(
        "erf", f"d * ({TWO_OVER_ROOT_PI} * exp(-x ** 2))", (0, 0), numpy="", own_kernel=True, scipy="erf", arb="erf",
        image=Interval(-1, 1), increasing=True, odd=True, keeps_sign=True,
    ),
    _function(
        # Not `1 - out`, which is 0 long before the slope is.
        "sigmoid", "d * (out * sigmoid(-x))", (0, Fraction(1, 2)),
        definition=lambda node, x: op("exp", x) / (1 + op("exp", x)),
        numpy="", own_kernel=True, cost=6.0, scipy="expit", image=Interval(0, 1), increasing=True,
    ),
    _function(
        "softplus", "d * sigmoid(x)", None, definition=lambda node, x: op("log", 1 + op("exp", x)),
        numpy="", own_kernel=True, cost=16.0, image=Interval(0), increasing=True,
    ),
    _function(
        "sinh", "d * cosh(x)", (0, 0), definition=lambda node, x: (op("exp", x) - op("exp", op("neg", x))) / 2,
        hideable=True, increasing=True, odd=True, keeps_sign=True,
    ),
    _function(
        "cosh", "d * sinh(x)", (0, 1), definition=lambda node, x: (op("exp", x) + op("exp", op("neg", x))) / 2,
        hideable=True, image=Interval(1, closed=True), even=True,
    ),
    # An image has whole ends, so those of the angles are wider than they need be.
    _function(
        "arcsin", "d / sqrt((1 - x) * (1 + x))", (0, 0), hideable=True, arb="asin", onnx="Asin", torch="asin",
        domain=_UNIT, image=Interval(-2, 2), increasing=True, odd=True, keeps_sign=True,
    ),
    _function(
        "arccos", "-(d / sqrt((1 - x) * (1 + x)))", (1, 0), hideable=True, arb="acos", onnx="Acos", torch="acos",
        domain=_UNIT, image=Interval(0, 4, closed=True),
    ),
    _function(
        "arctan", "d / (1 + x ** 2)", (0, 0), hideable=True, arb="atan", onnx="Atan", torch="atan",
        image=Interval(-2, 2), increasing=True, odd=True, keeps_sign=True,
    ),
    elementwise(
        # As in NumPy, the angle of the origin is 0.
        "arctan2", 2, FRACTIONAL, definition=_arctan2, on_numbers=lambda y, x: 0 if y == 0 and x > 0 else None,
        derivative=("d * (y / (x ** 2 + y ** 2))", "-(d * (x / (x ** 2 + y ** 2)))"),
        hideable=True, cost=2 * _SLOW, onnx="", torch="atan2", transcendental=True,
    ),
    _function(
        "log2", f"d / ({_LOG_2} * x)", (1, 0), on_numbers=_log2,
        definition=lambda node, x: op("log", x) / op("log", literal(2, node.dtype)),
        hideable=True, cost=_QUICK, onnx="", domain=Interval(0), increasing=True,
    ),
    _function(
        "exp2", f"d * ({_LOG_2} * out)", (0, 1),
        definition=lambda node, x: op("exp", x * op("log", literal(2, node.dtype))),
        hideable=True, cost=_QUICK, onnx="", image=Interval(0), increasing=True,
    ),
    _function(
        # Engines approximate it, so in floats its last bits are as unspecified as those of `exp`.
        "rsqrt", "-(d * (out / (2 * x)))", (1, 1), definition=lambda node, x: op("div", 1, op("sqrt", x)),
        hideable=True, numpy="", own_kernel=True, cost=2.0, onnx="", pytensor="",
        domain=Interval(0), image=Interval(0),
    ),
]
# fmt: on
