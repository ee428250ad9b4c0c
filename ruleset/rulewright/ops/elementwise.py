"""Operators that work element by element: arithmetic, comparisons, bits and choices."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from rulewright.ir import shapes
from rulewright.ops.notation import op
from rulewright.ops.record import ANY, BITS, FRACTIONAL, INTEGRAL, NUMERIC, Interval, Op, Parameter, X, Y

# NumPy's division with a remainder is not vectorised, so it costs as much as a transcendental function.
_DIVISION_COST = 11.0
# At a tie, each operand of a maximum or minimum gets half of the derivative.
TIE = "where(x == y, 0.5, 1)"


def elementwise(name: str, arity: int, accepts: frozenset[str], **fields: Any) -> Op:
    """A record. Unless it says otherwise, NumPy, torch and PyTensor use our name, and ONNX the same with a capital."""
    usual: dict[str, Any] = {
        "signature": (X, Y)[:arity],
        "numpy": name,
        "torch": name,
        "pytensor": name,
        "onnx": name.capitalize(),
    }
    return Op(name, "elementwise", arity=arity, accepts=accepts, shape_rule=shapes.elementwise, **usual | fields)


def _comparison(name: str, symbol: str, numpy: str, onnx: str, **fields: Any) -> Op:
    on_numbers = getattr(operator, name)
    return elementwise(
        name, 2, ANY, symbol=symbol, result="bool", on_numbers=on_numbers, numpy=numpy, onnx=onnx, **fields
    )


def _bitwise(name: str, symbol: str, on_numbers: Callable[[int, int], int], **fields: Any) -> Op:
    names = {"numpy": f"bitwise_{name}", "torch": f"bitwise_{name}"}
    return elementwise(name, 2, BITS, symbol=symbol, on_numbers=on_numbers, commutative=True, **names, **fields)


def _division(name: str, on_numbers: Callable[[Any, Any], Any], **fields: Any) -> Op:
    def where_defined(x: Any, y: Any) -> Any:
        return on_numbers(x, y) if y else None

    return elementwise(name, 2, NUMERIC, on_numbers=where_defined, cost=_DIVISION_COST, partial=True, **fields)


def _shift(name: str, symbol: str, side: str, move: Callable[[int, int], int]) -> Op:
    return elementwise(
        name,
        2,
        INTEGRAL,
        symbol=symbol,
        # A word is never wider than 64 bits, and an unbounded integer would grow too long to be worth folding.
        on_numbers=lambda x, y: move(x, y) if 0 <= y <= 64 else None,
        numpy=f"{side}_shift",
        onnx="BitShift",
        torch=f"bitwise_{side}_shift",
        pytensor="",
        partial=True,
    )


def _rounding(name: str, on_numbers: Callable[[Any], int], **fields: Any) -> Op:
    return elementwise(name, 1, NUMERIC, on_numbers=on_numbers, keeps_zero=True, flat=True, **fields)


def _extreme(name: str, on_numbers: Callable[[Any, Any], Any], onnx: str, wins: str) -> Op:
    derivative = (f"where(x {wins} y, d * {TIE}, 0)", f"where(y {wins} x, d * {TIE}, 0)")
    return elementwise(
        name, 2, ANY, on_numbers=on_numbers, derivative=derivative, onnx=onnx, commutative=True, continuous=True
    )


def _truncated(x: Any, y: Any) -> int:
    return int(Fraction(x) / y)


def _power(x: Any, y: Any) -> Any:
    is_defined = y >= 0 or (x and isinstance(x, Fraction))
    return x ** int(y) if y == int(y) and is_defined else None


# fmt: off
RECORDS = [
    elementwise(
        "add", 2, NUMERIC, symbol="+", on_numbers=operator.add, derivative=("d", "d"),
        commutative=True, continuous=True, ring=True, linear=True,
    ),
    elementwise(
        "sub", 2, NUMERIC, symbol="-", on_numbers=operator.sub, numpy="subtract", derivative=("d", "-d"),
        continuous=True, ring=True, linear=True,
    ),
    elementwise(
        "mul", 2, NUMERIC, symbol="*", on_numbers=operator.mul, numpy="multiply", cost=0.11,
        derivative=("d * y", "d * x"), commutative=True, continuous=True, ring=True,
    ),
    elementwise(
        "div", 2, FRACTIONAL, symbol="/", on_numbers=lambda x, y: x / y if y else None, numpy="divide", cost=0.3,
        derivative=("d / y", "-(d * (out / y))"), pytensor="true_div", partial=True, continuous=True,
    ),
    _division(
        "floordiv", operator.floordiv, symbol="//", numpy="floor_divide",
        onnx="", torch="floor_divide", pytensor="int_div", flat=True,
    ),
    _division(
        "mod", operator.mod, symbol="%", numpy="remainder", derivative=("d", "-(d * (x // y))"),
        torch="remainder",
    ),
    _division("tdiv", _truncated, numpy="", own_kernel=True, onnx="Div", torch="div", pytensor="", flat=True),
    _division(
        "tmod", lambda x, y: x - y * _truncated(x, y), numpy="fmod", derivative=("d", "-(d * tdiv(x, y))"),
        onnx="Mod", torch="fmod", pytensor="",
    ),
    elementwise(
        "pow", 2, NUMERIC, symbol="**", on_numbers=_power, numpy="power", cost=16.0,
        # The two conditions keep 0 * inf out of the derivatives of x ** 0 and 0 ** y.
        derivative=("d * (y * x ** where(y == 0, 1, y - 1))", "d * (out * log(where(x == 0, 1, x)))"),
        partial=True, transcendental=True, continuous=True,
    ),
    elementwise(
        "neg", 1, NUMERIC, symbol="-", on_numbers=operator.neg, numpy="negative", cost=0.05, derivative=("-d",),
        keeps_zero=True, continuous=True, ring=True, linear=True,
    ),
    _comparison("lt", "<", "less", "Less"),
    _comparison("le", "<=", "less_equal", "LessOrEqual"),
    _comparison("gt", ">", "greater", "Greater"),
    _comparison("ge", ">=", "greater_equal", "GreaterOrEqual"),
    _comparison("eq", "==", "equal", "Equal", commutative=True),
    _comparison("ne", "!=", "not_equal", "", pytensor="neq", commutative=True),
    _bitwise("and", "&", operator.and_, pytensor="and_"),
    _bitwise("or", "|", operator.or_, pytensor="or_"),
    _bitwise("xor", "^", operator.xor),
    elementwise(
        "not", 1, BITS, symbol="~", on_numbers=lambda x: not x if isinstance(x, bool) else ~x,
        numpy="invert", torch="bitwise_not", pytensor="invert",
    ),
    _shift("shl", "<<", "left", operator.lshift),
    _shift("shr", ">>", "right", operator.rshift),
    elementwise(
        "abs", 1, NUMERIC, on_numbers=abs, cost=0.05, derivative=("d * sign(x)",), keeps_zero=True, continuous=True,
    ),
    _rounding("sign", lambda x: (x > 0) - (x < 0), keeps_sign=True, image=Interval(-1, 1, closed=True)),
    _rounding("floor", math.floor),
    _rounding("ceil", math.ceil),
    _rounding("round", round, pytensor="round_half_to_even"),
    elementwise(
        "relu", 1, NUMERIC, definition=lambda node, x: op("maximum", x, 0), exact_definition=True,
        on_numbers=lambda x: max(x, 0), numpy="", own_kernel=True, derivative=("where(x > 0, d, 0)",),
        pytensor="maximum", keeps_zero=True, continuous=True,
    ),
    _extreme("minimum", min, "Min", wins="<="),
    _extreme("maximum", max, "Max", wins=">="),
    elementwise("isnan", 1, frozenset({"float"}), result="bool", onnx="IsNaN"),
    elementwise("isfinite", 1, frozenset({"float"}), result="bool", onnx=""),
    elementwise(
        "where", 3, ANY, signature=(Parameter("condition"), X, Y), picks=(1, None),
        on_numbers=lambda p, x, y: x if p else y, cost=3.0, pytensor="switch", continuous=True,
    ),
    elementwise(
        "clip", 3, ANY, signature=(X, Parameter("lo"), Parameter("hi")),
        definition=lambda node, x, low, high: op("minimum", op("maximum", x, low), high), exact_definition=True,
        on_numbers=lambda x, low, high: min(max(x, low), high), torch="clamp", continuous=True,
    ),
    elementwise(
        "cast", 1, ANY, signature=(X, Parameter("dtype", "other")), result="attrs", numpy="", torch="to",
        partial=True, keeps_zero=True,
    ),
    elementwise("zeros_like", 1, ANY, onnx="ConstantOfShape", continuous=True, flat=True, ring=True),
    elementwise("ones_like", 1, ANY, onnx="ConstantOfShape", continuous=True, flat=True, ring=True),
]
# fmt: on
