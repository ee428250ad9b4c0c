"""Single numbers of each element type: rounding, wrapping and exact text.

A real is a Fraction, an integer of any width an int, a bool a bool, and a float of any width a Python float.
"""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import BOOL, FLOAT64, DType

Number = Fraction | int | float | bool


def wrap(value: int, dtype: DType) -> int:
    """`value` reduced into the range of an integer type."""
    if not dtype.is_word:
        return value
    return (value - dtype.lowest) % (1 << dtype.bits) + dtype.lowest


def round_float(value: Number, dtype: DType) -> float:
    """The float of `dtype` nearest to `value`, ties to even, rounded once."""
    if isinstance(value, float) and (dtype is FLOAT64 or value == 0 or not math.isfinite(value)):
        return value
    top, bottom = value.as_integer_ratio()
    top = abs(top)
    exponent = top.bit_length() - bottom.bit_length()
    if top << max(-exponent, 0) < bottom << max(exponent, 0):
        exponent -= 1
    unit = max(exponent, 1 - dtype.max_exponent) - dtype.precision + 1
    top, bottom = top << max(-unit, 0), bottom << max(unit, 0)
    steps, rest = divmod(top, bottom)
    if 2 * rest + steps % 2 > bottom:
        steps += 1
    size = math.inf if steps.bit_length() + unit > dtype.max_exponent + 1 else math.ldexp(steps, unit)
    return -size if value < 0 else size


def coerce(value: Number, dtype: DType) -> Number:
    """What the literal `value` means in `dtype`: floats round and words wrap, but nothing is truncated."""
    if dtype.is_float:
        return round_float(value, dtype)
    if isinstance(value, float) and not math.isfinite(value):
        raise RulewrightError(f"`{value}` is not a value of {dtype}", "use a float domain, such as `in float32`")
    if dtype is BOOL:
        if value not in (0, 1):
            raise RulewrightError(f"`{value}` is not a bool", "write True or False")
        return bool(value)
    if not dtype.is_integral:
        return Fraction(value)
    if value != int(value):
        raise RulewrightError(f"`{value}` is not a whole number, as {dtype} needs", "use a real or float domain")
    return wrap(int(value), dtype)


def exact_text(value: Number) -> str:
    """Text that loses nothing of a number: `1/3`, `-0.0`, `nan`, `True`."""
    return str(value)


def decimal_places(value: Fraction) -> int | None:
    """How many decimal places write `value` exactly, or None if no number of them does."""
    rest, counts = value.denominator, []
    for prime in (2, 5):
        counts.append(0)
        while rest % prime == 0:
            rest //= prime
            counts[-1] += 1
    return max(counts) if rest == 1 else None


def literal_text(value: Number, dtype: DType) -> str:
    """The shortest literal of the rule language that means `value` in `dtype`."""
    if isinstance(value, float):
        return _float_text(value, dtype)
    if isinstance(value, int) or value.denominator == 1:
        return str(value)
    places = decimal_places(value)
    if places is None:
        return f"{value.numerator} / {value.denominator}"
    return str(Decimal(f"{value * 10**places}e-{places}")).lower()


def _float_text(value: float, dtype: DType) -> str:
    if value == 0 or not math.isfinite(value):
        return "0" if str(value) == "0.0" else str(value)
    if value == int(value) and abs(value) < 1e9:
        return str(int(value))
    candidates = (repr(float(f"{value:.{digits}g}")) for digits in range(1, 18))
    return next(text for text in candidates if round_float(Fraction(text), dtype) == value)
