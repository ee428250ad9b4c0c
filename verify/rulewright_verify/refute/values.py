"""Elements worth trying: small ones, special ones, those that the rule mentions, and random ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cache
from random import Random

from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.numbers import Number, coerce

Draw = Callable[[], Number]
# The order of the rounds. Its length shares no factor with that of the layouts' rounds, so all pairs come up.
STYLES = (
    "small", "positive", "special", "generic", "mixed", "edge", "special", "wide", "unit", "negative", "edge",
    "generic", "sparse",
)  # fmt: skip
_PLAIN: dict[str, list[Number]] = {
    "ones": [1],
    "zeros": [0],
    "small": [-3, -2, -1, 0, 1, 2, 3],
    "positive": [1, 2, 3, 4, 5, 9],
    "negative": [-1, -2, -3, -4, -5],
    "edge": [0, 0, 1, -1],
    "sparse": [0, 0, 0, 1, 1, -1, 2],
    "unit": [Fraction(top, 8) for top in (1, 2, 3, 4, 5, 6, 7, 0, -2, -4, -7)],
}


def as_element(value: Number, dtype: DType) -> Number:
    """The element of `dtype` nearest to a number. One that is not finite becomes 0 outside the floats."""
    if isinstance(value, float) and not math.isfinite(value) and not dtype.is_float:
        value = 0
    if dtype is BOOL:
        return bool(value)
    return coerce(round(value) if dtype.is_integral else value, dtype)


def spacing(value: Number, dtype: DType) -> Number:
    """The step from a value to a close neighbour: the next one, if the type has such a thing."""
    if not dtype.is_float:
        return 1 if dtype.is_integral or dtype is BOOL else Fraction(1, 1024)
    exponent = math.frexp(value)[1] if value else -math.inf
    return math.ldexp(1, int(max(exponent, 2 - dtype.max_exponent)) - dtype.precision)


@cache
def _plain(style: str, dtype: DType) -> list[Number]:
    if style == "edge" and dtype.is_float:
        return [0.0, 0.0, -0.0, -0.0, 1.0, -1.0, math.nan, math.nan, math.inf, -math.inf]
    return [as_element(value, dtype) for value in _PLAIN[style]]


@cache
def _special(dtype: DType) -> list[Number]:
    values: list[Number] = [0, 0, 1, 2, 3, Fraction(1, 2), Fraction(3, 2), Fraction(5, 2)]
    if dtype.is_float:
        top, tiny = dtype.max_exponent, spacing(0.0, dtype)
        values = [*map(float, values), math.inf, math.nan, tiny, math.ldexp(2 - spacing(1.0, dtype), top)]
        values += [2.0**power for power in (dtype.precision, -dtype.precision, top // 2 + 1, -top // 2 - 9, 1 - top)]
        values += [1 + spacing(1.0, dtype), 0.1, 100.0, 1000.0]
    elif dtype.is_word:
        half = 1 << dtype.bits // 2
        values += [dtype.highest, 1 << dtype.bits - 1, (1 << dtype.bits) // 4, half, half - 1, dtype.bits, 7]
        values += [dtype.bits - 1, (1 << dtype.bits - 1) - 1, 128, 256]
    else:
        values += [10, 100, 128, 256, Fraction(1, 3), Fraction(1, 100), 10**6 if dtype.is_integral else 7]
    return [as_element(sign * value, dtype) for value in values for sign in (1, -1)]


class Values:
    """Draws elements of any type in a named style."""

    def __init__(self, rng: Random, mentioned: Iterable[Number] = ()) -> None:
        self.rng = rng
        self.mentioned = [value for value in mentioned if value not in (0, 1, -1)][:24]
        self._near: dict[DType, list[Number]] = {}

    def source(self, style: str, dtype: DType) -> Draw:
        rng = self.rng
        if style == "uniform":
            value = self.source(rng.choice(("small", "special")), dtype)()
            return lambda: value
        if dtype is BOOL:
            chance = {"positive": 1.0, "ones": 1.0, "negative": 0.0, "zeros": 0.0}.get(style, 0.5)
            return lambda: rng.random() < chance
        if style in _PLAIN:
            return lambda: rng.choice(_plain(style, dtype))
        if style == "special":
            pools = [_special(dtype), _special(dtype), self._near_mentioned(dtype) or _special(dtype)]
            return lambda: rng.choice(rng.choice(pools))
        if style == "mixed":
            sources = [self.source(other, dtype) for other in ("small", "special", "generic", "wide")]
            return lambda: rng.choice(sources)()
        return (lambda: self._generic(dtype)) if style == "generic" else (lambda: self._wide(dtype))

    def any_source(self, dtype: DType) -> Draw:
        return self.source(self.rng.choice(STYLES), dtype)

    def _near_mentioned(self, dtype: DType) -> list[Number]:
        if dtype not in self._near:
            centres = [as_element(value, dtype) for value in self.mentioned]
            self._near[dtype] = [
                as_element(value, dtype)
                for c in centres
                for value in (c, c, -c, c + 1, c - 1, 2 * c, c + spacing(c, dtype), c - spacing(c, dtype))
            ]
        return self._near[dtype]

    def _generic(self, dtype: DType) -> Number:
        """A moderate value, unlikely to satisfy an identity by accident."""
        if dtype.is_float:
            return coerce(self.rng.uniform(-8, 8), dtype)
        top = self.rng.randint(-40, 40)
        return coerce(top, dtype) if dtype.is_integral else Fraction(top, self.rng.choice((1, 4, 8, 10)))

    def _wide(self, dtype: DType) -> Number:
        rng = self.rng
        sign = rng.choice((1, -1))
        if dtype.is_float:
            reach = rng.choice((dtype.precision, dtype.max_exponent))
            return coerce(sign * math.ldexp(1 + rng.random(), rng.randint(-reach, reach)), dtype)
        if dtype.is_integral:
            bits = rng.randint(1, dtype.bits or 12)
            return coerce(sign * rng.choice((rng.getrandbits(bits), (1 << bits) + rng.randint(-1, 1))), dtype)
        return sign * rng.randint(1, 99) * Fraction(10) ** rng.randint(-4, 2)
