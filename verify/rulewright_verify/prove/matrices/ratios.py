"""The coefficients of the matrix prover: fractions, and ratios of polynomials in numbered symbols."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from flint import fmpq, fmpq_mpoly_ctx

# FLINT fixes the number of variables in advance, and each one makes every monomial a little larger.
MAX_SYMBOLS = 128
_CONTEXT = fmpq_mpoly_ctx.get(("s", MAX_SYMBOLS), "lex")
_UNIT = _CONTEXT.constant(1)
# An `fmpq`, or else a `Ratio`.
Scalar: TypeAlias = Any
ZERO, ONE = fmpq(0), fmpq(1)


class Ratio:
    """In lowest terms, with a monic `bottom`, and not a constant. `Scalars` divides only by what is not zero."""

    def __init__(self, top: Any, bottom: Any = _UNIT) -> None:
        self.top, self.bottom = top, bottom

    @cached_property
    def _text(self) -> str:
        return f"({self.top})/({self.bottom})"

    @cached_property
    def symbols(self) -> frozenset[int]:
        degrees = zip(self.top.degrees(), self.bottom.degrees(), strict=True)
        return frozenset(at for at, (above, below) in enumerate(degrees) if above or below)

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ratio) and self.top == other.top and self.bottom == other.bottom

    def __neg__(self) -> Ratio:
        return Ratio(-self.top, self.bottom)

    def __add__(self, other: Scalar) -> Scalar:
        if not isinstance(other, Ratio):
            return Ratio(self.top + self.bottom * other, self.bottom)
        if self.bottom == other.bottom:
            return _lowest(self.top + other.top, self.bottom)
        return _lowest(self.top * other.bottom + other.top * self.bottom, self.bottom * other.bottom)

    def __mul__(self, other: Scalar) -> Scalar:
        if not isinstance(other, Ratio):
            return Ratio(self.top * other, self.bottom) if other else ZERO
        return _lowest(self.top * other.top, self.bottom * other.bottom)

    def __sub__(self, other: Scalar) -> Scalar:
        return self + -other

    def __rsub__(self, other: Scalar) -> Scalar:
        return -self + other

    def __pow__(self, times: int) -> Scalar:
        return _lowest(self.top**times, self.bottom**times)

    __radd__, __rmul__ = __add__, __mul__


def _lowest(top: Any, bottom: Any = _UNIT) -> Scalar:
    if top.is_zero():
        return ZERO
    if not bottom.is_one():
        divisor = top.gcd(bottom) * bottom.leading_coefficient()
        top, bottom = top / divisor, bottom / divisor
    return top.leading_coefficient() if top.is_constant() and bottom.is_one() else Ratio(top, bottom)


def symbol(number: int) -> Ratio:
    return Ratio(_CONTEXT.gen(number))


def symbols_in(x: Scalar) -> frozenset[int]:
    return x.symbols if isinstance(x, Ratio) else frozenset()


def parts(x: Scalar) -> tuple[Scalar, Scalar]:
    """The top and the bottom."""
    return (_lowest(x.top), _lowest(x.bottom)) if isinstance(x, Ratio) else (x, ONE)


def flipped(x: Scalar) -> Scalar:
    """`1 / x` as a ratio, which is the number only where `x` is not zero."""
    return _lowest(x.bottom, x.top) if isinstance(x, Ratio) else 1 / x


def divided(polynomial: Scalar, number: int) -> tuple[Scalar, Scalar]:
    """The quotient and the remainder by one symbol."""
    if not isinstance(polynomial, Ratio):
        return ZERO, polynomial
    quotient, rest = divmod(polynomial.top, _CONTEXT.gen(number))
    return _lowest(quotient), _lowest(rest)


def common_factor(a: Scalar, b: Scalar) -> Scalar:
    """The greatest monic polynomial that divides both tops."""
    return _lowest(a.top.gcd(b.top)) if isinstance(a, Ratio) and isinstance(b, Ratio) else ONE


@lru_cache(maxsize=4096)
def factored(x: Scalar) -> tuple[Any, tuple[tuple[Ratio, int], ...]]:
    """A fraction, and irreducible polynomials with their powers, whose product is `x`."""
    if not isinstance(x, Ratio):
        return x, ()
    (above, upper), (below, lower) = x.top.factor(), x.bottom.factor()
    signed = [(Ratio(part), sign * int(times)) for sign, some in ((1, upper), (-1, lower)) for part, times in some]
    return above / below, tuple(signed)


def monomials(polynomial: Scalar) -> Iterator[tuple[Any, tuple[int, ...]]]:
    """Each coefficient with its symbols, which are repeated for their powers."""
    if not isinstance(polynomial, Ratio):
        yield from [(polynomial, ())] if polynomial else []
        return
    for powers, coefficient in polynomial.top.terms():
        yield coefficient, tuple(at for at in sorted(polynomial.symbols) for _ in range(int(powers[at])))
