"""Real numbers: exact fractions, and where there is none, a ball that is certain to contain the value.

A question that a ball cannot settle, such as whether `exp(log(2))` is below 2, gives UNSURE and never a guess.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from enum import Enum
from fractions import Fraction
from typing import Any, TypeAlias

from flint import arb, fmpq, fmpz

from rulewright.ops import FUNCTIONS, OPS

PRECISION = 512
# Exact powers beyond this many bits are left to a ball.
_EXACT_BITS = 20_000


class Gap(Enum):
    """An element that has no value, or none that the evaluator can vouch for."""

    UNDEFINED = "undefined"
    UNSURE = "unsure"


UNDEFINED, UNSURE = Gap.UNDEFINED, Gap.UNSURE
# A Number, a ball or a Gap. The tables are keyed by type, so each entry knows which it gets.
Element: TypeAlias = Any


def gap_among(elements: Sequence[Element]) -> Gap | None:
    """The gap that these elements leave in whatever is computed from them all."""
    return next((gap for gap in (UNDEFINED, UNSURE) if any(x is gap for x in elements)), None)


def ball(x: Element) -> Any:
    return x if isinstance(x, arb) else arb(fmpq(x.numerator, x.denominator))


def bounds(x: Any) -> tuple[Fraction, Fraction] | None:
    """Exact ends of a ball, or None if they are too large to write down."""
    ends = []
    for end in (x.lower(), x.upper()):
        mantissa, exponent = end.man_exp()
        if abs(exponent) > _EXACT_BITS:
            return None
        ends.append(int(mantissa) * Fraction(2) ** int(exponent))
    return ends[0], ends[1]


def tidy(x: Any) -> Element:
    if not x.is_finite():
        return UNSURE
    ends = bounds(x) if x.is_exact() else None
    return ends[0] if ends else x


def sign(x: Element) -> Element:
    """-1, 0 or 1 as an int, or UNSURE."""
    if x > 0:
        return 1
    if x < 0:
        return -1
    return UNSURE if isinstance(x, arb) else 0


def _arithmetic(exact: Callable[[Any, Any], Any]) -> Callable[[Element, Element], Element]:
    def apply(x: Element, y: Element) -> Element:
        return tidy(exact(ball(x), ball(y))) if isinstance(x, arb) or isinstance(y, arb) else exact(x, y)

    return apply


add, sub, mul, _quotient = map(_arithmetic, (operator.add, operator.sub, operator.mul, operator.truediv))


def div(x: Element, y: Element) -> Element:
    side = sign(y)
    if side is UNSURE:
        return UNSURE
    return _quotient(x, y) if side else UNDEFINED


def order(x: Element, y: Element) -> Element:
    """The sign of `x - y`."""
    difference = sub(x, y)
    return UNSURE if difference is UNSURE else sign(difference)


def stepwise(function: Callable[[Fraction], Any], x: Element) -> Element:
    """A monotone function with steps, such as floor. A ball must lie within one step."""
    if isinstance(x, Gap):
        return x
    if not isinstance(x, arb):
        return function(x)
    ends = bounds(x)
    return function(ends[0]) if ends and str(function(ends[0])) == str(function(ends[1])) else UNSURE


def _whole(function: Callable[[Fraction], int]) -> Callable[[Element], Element]:
    return lambda x: stepwise(lambda exact: Fraction(function(exact)), x)


def _remainder(quotient: Callable[[Element, Element], Element]) -> Callable[[Element, Element], Element]:
    def apply(x: Element, y: Element) -> Element:
        times = quotient(x, y)
        return times if isinstance(times, Gap) else sub(x, mul(y, times))

    return apply


def _floordiv(x: Element, y: Element) -> Element:
    return _whole(math.floor)(div(x, y))


def _tdiv(x: Element, y: Element) -> Element:
    return _whole(math.trunc)(div(x, y))


def _power(x: Element, y: Element) -> Element:
    side = sign(x)
    if isinstance(y, Fraction) and y.denominator == 1:
        if y < 0 and side in (0, UNSURE):
            return UNDEFINED if side == 0 else UNSURE
        if isinstance(x, Fraction) and abs(y) * (max(abs(x.numerator), x.denominator) - 1).bit_length() < _EXACT_BITS:
            return x**y.numerator if abs(y) < _EXACT_BITS else x ** (2 + y.numerator % 2)
        return tidy(ball(x) ** fmpz(y.numerator))
    if side == 1:
        root = _exact_root(x, y.denominator) if isinstance(x, Fraction) and isinstance(y, Fraction) else None
        return tidy(ball(x) ** ball(y)) if root is None else _power(root, Fraction(y.numerator))
    if side == 0:
        return {1: Fraction(0), -1: UNDEFINED}.get(sign(y), UNSURE)
    return UNSURE if side is UNSURE or (isinstance(y, arb) and y.contains_integer()) else UNDEFINED


def _exact_root(x: Fraction, degree: int) -> Fraction | None:
    if degree > 64:
        return x if x == 1 else None
    root = Fraction(int(fmpz(x.numerator).root(degree)), int(fmpz(x.denominator).root(degree)))
    return root if root**degree == x else None


def _smooth(method: str) -> Callable[[Element], Element]:
    return lambda x: tidy(getattr(ball(x), method)())


def _log(x: Element) -> Element:
    if x is UNSURE or (side := sign(x)) is UNSURE:
        return UNSURE
    return tidy(ball(x).log()) if side == 1 else UNDEFINED


def _log2(x: Element) -> Element:
    if isinstance(x, Fraction) and x > 0 and (x.numerator * x.denominator).bit_count() == 1:
        return Fraction(x.numerator.bit_length() - x.denominator.bit_length())
    logarithm = _log(x)
    return logarithm if isinstance(logarithm, Gap) else div(logarithm, _log(Fraction(2)))


def _angle(method: str) -> Callable[[Element], Element]:
    """The inverse of a sine or a cosine."""

    def apply(x: Element) -> Element:
        side = order(abs(x), Fraction(1))
        return {1: UNDEFINED, UNSURE: UNSURE}.get(side) or _smooth(method)(x)

    return apply


def _extreme(exact: Callable[[Any, Any], Any], method: str) -> Callable[[Element, Element], Element]:
    def apply(x: Element, y: Element) -> Element:
        side = order(x, y)
        if side is UNSURE:
            return tidy(getattr(ball(x), method)(ball(y)))
        return x if exact(side, 0) else y

    return apply


def _comparison(test: Callable[[int, int], bool]) -> Callable[[Element, Element], Element]:
    return lambda x, y: UNSURE if (side := order(x, y)) is UNSURE else test(side, 0)


OPERATIONS: dict[str, Callable[..., Element]] = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "div": div,
    "floordiv": _floordiv,
    "tdiv": _tdiv,
    "mod": _remainder(_floordiv),
    "tmod": _remainder(_tdiv),
    "pow": _power,
    "neg": operator.neg,
    "abs": abs,
    "sign": lambda x: UNSURE if (side := sign(x)) is UNSURE else Fraction(side),
    "floor": _whole(math.floor),
    "ceil": _whole(math.ceil),
    "round": _whole(round),
    "sqrt": lambda x: _power(x, Fraction(1, 2)),
    "log": _log,
    "log2": _log2,
    "exp2": lambda x: _power(Fraction(2), x),
    "rsqrt": lambda x: _power(x, Fraction(-1, 2)),
    "arcsin": _angle("asin"),
    "arccos": _angle("acos"),
    "arctan": _smooth("atan"),
    "arctan2": lambda y, x: tidy(arb.atan2(ball(y), ball(x))),
    "log1p": lambda x: _log(add(x, Fraction(1))),
    # No fraction is a pole of `tan`.
    **{name: _smooth(name) for name in FUNCTIONS if name == "tan" or (hasattr(arb, name) and not OPS[name].partial)},
    "sigmoid": lambda x: tidy(1 / (1 + (-ball(x)).exp())),
    "softplus": lambda x: tidy(ball(x).exp().log1p()),
    "minimum": _extreme(operator.le, "min"),
    "maximum": _extreme(operator.ge, "max"),
    **{name: _comparison(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
}


def approximate(x: Element) -> float:
    """The float64 near an element; NaN for a gap."""
    try:
        return math.nan if isinstance(x, Gap) else float(x)
    except OverflowError:
        return math.inf if x > 0 else -math.inf


def element_text(x: Element, digits: int = 12) -> str:
    """An element for people: exact if it is known exactly, else its leading digits and `...`."""
    if isinstance(x, Gap):
        return str(x.value)
    if isinstance(x, arb):
        mantissa, mark, exponent = str(x.mid().str(digits, radius=False)).partition("e")
        return f"{mantissa}...{mark}{exponent}" if sign(x) is not UNSURE else "0.0..."
    if isinstance(x, int | Fraction) and max(abs(x.numerator), x.denominator).bit_length() > 10_000:
        return element_text(ball(x), digits)
    return str(x)
