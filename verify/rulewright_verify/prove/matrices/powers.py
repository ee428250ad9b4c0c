"""Functions of scalars as symbols, and the laws of powers and logarithms that determinants call for."""

from __future__ import annotations

import math

from flint import fmpq, fmpz

from rulewright.ir.dtypes import REAL
from rulewright.ir.term import Term, literal
from rulewright.ops.build import apply
from rulewright_verify.prove.logic import TooHardError
from rulewright_verify.prove.matrices import ratios
from rulewright_verify.prove.matrices.ratios import ONE, ZERO, Scalar
from rulewright_verify.prove.matrices.scalars import Fact, Scalars, slot

_X, _Y, _ZERO = slot(0), slot(1), literal(0, REAL)
POWER, LOG, SIZE, EXP = apply("pow", _X, _Y), apply("log", _X), apply("abs", _X), apply("exp", _X)
_LOG_OF_SIZE, _ROOT, _RECIPROCAL = apply("log", SIZE), apply("sqrt", _X), apply("div", literal(1, REAL), _X)
# A constant is split into primes, and a literal power is multiplied out, only up to these.
_LARGEST_FACTORED, _LARGEST_POWER = 10**9, 32


def _implies(premise: Term, conclusion: Term) -> Term:
    return apply("or", apply("not", premise), conclusion)


# Of a base, an exponent and their power, where that is defined.
_SIGNS = (
    _implies(apply("gt", _X, _ZERO), apply("gt", slot(2), _ZERO)),
    apply("eq", apply("eq", slot(2), _ZERO), apply("and", apply("eq", _X, _ZERO), apply("gt", _Y, _ZERO))),
)


class Powers:
    """A symbol stands for a function's value, or for one that depends only on the operands if it has none."""

    def __init__(self, scalars: Scalars) -> None:
        self.scalars = scalars
        self._symbols: dict[tuple[Term, tuple[Scalar, ...]], Scalar] = {}
        self._meanings: dict[Scalar, tuple[Term, tuple[Scalar, ...]]] = {}

    def function(self, expression: Term, *operands: Scalar) -> Scalar:
        """`expression` has a slot for each operand."""
        key = expression, tuple(map(self.scalars.current, operands))
        if key not in self._symbols:
            symbol = self._symbols[key] = self.scalars.fresh()
            self._meanings[symbol] = key
            # The laws below say all that is needed of logarithms, which would only slow the solver down.
            if expression not in (LOG, _LOG_OF_SIZE):
                self.scalars.assume(Fact(apply("eq", slot(len(operands)), expression), (*operands, symbol), True))
        return self._symbols[key]

    def reciprocal(self, x: Scalar) -> Scalar:
        value = self.scalars.reciprocal(x)
        return self.function(_RECIPROCAL, x) if value is None else value

    def power(self, base: Scalar, exponent: Scalar) -> Scalar:
        """With a whole exponent that is a polynomial in sizes, it is a product of powers that cannot be split."""
        base, exponent = self.scalars.current(base), self.scalars.current(exponent)
        top, bottom = ratios.parts(exponent)
        terms = list(ratios.monomials(top))
        is_whole = bottom == ONE and all(k.q == 1 and abs(k) <= _LARGEST_POWER for k, _ in terms)
        if base == ONE:
            return ONE
        if not (is_whole and ratios.symbols_in(top) <= self.scalars.whole.keys()):
            return self.function(POWER, base, exponent)
        is_natural = all(k > 0 and all(self._is_natural(at) for at in numbers) for k, numbers in terms)
        if not (is_natural or self.scalars.is_nonzero(base)):
            return self.function(POWER, base, exponent)
        return math.prod((self._signed(self._by_factors(base, numbers), int(k)) for k, numbers in terms), start=ONE)

    def _is_natural(self, number: int) -> bool:
        return self.scalars.whole[number].args[0].op == "size"

    def _signed(self, x: Scalar, times: int) -> Scalar:
        """A negative power is asked only of a power of what is not zero."""
        if times >= 0:
            return x**times
        self.scalars.assume_nonzero(x)
        flipped = self.scalars.reciprocal(x)
        if flipped is None:
            raise TooHardError
        return flipped**-times

    def _by_factors(self, base: Scalar, numbers: tuple[int, ...]) -> Scalar:
        if not numbers:
            return base
        factors = _factors(base) if base else [(base, 1)]
        return math.prod((self._signed(self._simple(factor, numbers), times) for factor, times in factors), start=ONE)

    def _simple(self, base: Scalar, numbers: tuple[int, ...]) -> Scalar:
        """The power of an irreducible base to a product of sizes."""
        # A number and its square are both odd or both even.
        exponent = math.prod(map(ratios.symbol, dict.fromkeys(numbers) if base == -ONE else numbers), start=ONE)
        expression, operands = self._meanings.get(base, (None, ()))
        if expression is POWER and self._is_product_of_sizes(operands[1]):
            return self.power(operands[0], operands[1] * exponent)
        symbol = self.function(POWER, base, exponent)
        for law in _SIGNS:
            self.scalars.assume(Fact(law, (base, exponent, symbol)))
        if base == -ONE:
            self.scalars.equate(symbol * symbol, ONE)
        return symbol

    def _is_product_of_sizes(self, x: Scalar) -> bool:
        numbers = ratios.symbols_in(x)
        is_natural = all(at in self.scalars.whole and self._is_natural(at) for at in numbers)
        return is_natural and ratios.parts(x)[1] == ONE and [k for k, _ in ratios.monomials(x)] == [ONE]

    def log_of_size(self, x: Scalar) -> Scalar:
        """`log(abs(x))` as a sum over the factors of an `x` that is not zero."""
        factors = [item for item in _factors(self.scalars.current(x)) if item[0] != -ONE]
        return sum((self.function(_LOG_OF_SIZE, factor) * times for factor, times in factors), ZERO)

    def have_one_logarithm(self, a: Scalar, b: Scalar) -> bool:
        if not self._has(LOG) or not self._has(EXP) or not all(self.scalars.has_sign(x, "gt") for x in (a, b)):
            return False
        return not self.scalars.current(self.log_of_size(a) - self.log_of_size(b))

    def _has(self, function: Term) -> bool:
        return any(expression is function for expression, _ in self._symbols)

    def apply_laws(self) -> None:
        """Equal operands give equal values, and what is known by now may let a power or a logarithm be split."""
        scalars = self.scalars
        for (expression, operands), symbol in list(self._symbols.items()):
            if not scalars.has_room:
                return
            key = expression, tuple(map(scalars.current, operands))
            scalars.equate(symbol, self._symbols.setdefault(key, symbol))
            if expression is POWER:
                scalars.equate(symbol, self.power(*operands))
            elif expression is _LOG_OF_SIZE or (expression is LOG and scalars.has_sign(operands[0], "gt")):
                scalars.equate(symbol, self.log_of_size(operands[0]))
            if self._has(LOG) and (value := self._logarithm(expression, operands)) is not None:
                scalars.equate(self.log_of_size(symbol), value)

    def _logarithm(self, expression: Term, operands: tuple[Scalar, ...]) -> Scalar | None:
        """That of the size of a function's value, if it is certainly defined and not zero."""
        if expression is EXP:
            return operands[0]
        if expression is _ROOT and self.scalars.has_sign(operands[0], "gt"):
            return self.log_of_size(operands[0]) * (ONE / 2)
        if expression is SIZE and self.scalars.is_nonzero(operands[0]):
            return self.log_of_size(operands[0])
        if expression is POWER and self._is_product_of_sizes(operands[1]) and self.scalars.is_nonzero(operands[0]):
            return operands[1] * self.log_of_size(operands[0])
        return None


def _factors(x: Scalar) -> list[tuple[Scalar, int]]:
    """-1, primes and irreducible polynomials, with their powers."""
    constant, polynomials = ratios.factored(x)
    found: list[tuple[Scalar, int]] = [(-ONE, 1)] if constant < 0 else []
    for number, sign in ((abs(constant.p), 1), (constant.q, -1)):
        primes = fmpz(number).factor() if number <= _LARGEST_FACTORED else [(number, 1)]
        found += [(fmpq(prime), sign * int(times)) for prime, times in primes]
    return [*found, *polynomials]
