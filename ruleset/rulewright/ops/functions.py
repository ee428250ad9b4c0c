"""Functions of one real number.

One with no definition is known to the prover only by its properties here, and by any laws in `prove/laws.py`.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from rulewright.ops.elementwise import elementwise
from rulewright.ops.notation import op
from rulewright.ops.record import FRACTIONAL, Interval, Op

# Nanoseconds an element. NumPy has quicker, vectorised loops for exponentials and logarithms.
_SLOW, _QUICK = 11.0, 5.0
TWO_OVER_ROOT_PI = "1.128379167095512573896158903121545171688"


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
]
# fmt: on
