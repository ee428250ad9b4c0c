"""Polynomials over formulas, in the reals, the integers or a wrapping type."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from rulewright.ir.dtypes import DType
from rulewright.ir.numbers import wrap
from rulewright.ir.term import Term, literal
from rulewright_verify.prove import logic
from rulewright_verify.prove.logic import TooHardError, sort_key

Scale: TypeAlias = int | Fraction
# Atoms with their powers. Only `exp` has powers that are negative or not whole.
Monomial: TypeAlias = tuple[tuple[Term, Scale], ...]
# Multiplying out can grow exponentially, and past this the normal form gives up.
_MAX_MONOMIALS = 3_000
# A power is written as that many factors.
_MAX_POWER = 256


def indicator(condition: Term, dtype: DType) -> Term:
    """The atom that is 1 where a condition holds and 0 elsewhere. The only negation in one is that of an `eq`."""
    return logic.node("indicator", (condition, literal(1, dtype)), dtype)


@dataclass(frozen=True)
class Polynomial:
    dtype: DType
    terms: dict[Monomial, Scale]

    @staticmethod
    def constant(value: Scale, dtype: DType) -> Polynomial:
        return Polynomial.of([((), value)], dtype)

    @staticmethod
    def atom(term: Term, power: Scale = 1) -> Polynomial:
        return Polynomial(term.dtype, {((term, power),): 1})

    @staticmethod
    def of(items: Iterable[tuple[Monomial, Scale]], dtype: DType) -> Polynomial:
        terms: dict[Monomial, Scale] = {}
        for monomial, scale in items:
            terms[monomial] = terms.get(monomial, 0) + scale
            if len(terms) > _MAX_MONOMIALS:
                raise TooHardError
        if dtype.is_word:
            terms = {monomial: wrap(int(scale), dtype) for monomial, scale in terms.items()}
        return Polynomial(dtype, {monomial: scale for monomial, scale in terms.items() if scale})

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial.of([*self.terms.items(), *other.terms.items()], self.dtype)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other.scaled(-1)

    def __mul__(self, other: Polynomial) -> Polynomial:
        if len(self.terms) * len(other.terms) > 10 * _MAX_MONOMIALS:
            raise TooHardError
        pairs = ((_product(a, b), x * y) for a, x in self.terms.items() for b, y in other.terms.items())
        return Polynomial.of(pairs, self.dtype)

    def __pow__(self, times: int) -> Polynomial:
        return product([self] * times, self.dtype)

    def scaled(self, factor: Scale) -> Polynomial:
        return Polynomial.of(((monomial, scale * factor) for monomial, scale in self.terms.items()), self.dtype)

    def shifted(self, amount: Scale) -> Polynomial:
        return self + Polynomial.constant(amount, self.dtype)

    @property
    def offset(self) -> Scale:
        return self.terms.get((), 0)

    @property
    def is_constant(self) -> bool:
        return not any(self.terms)

    def ordered(self) -> list[tuple[Monomial, Scale]]:
        """The monomials in a fixed order, the constant last."""

        def key(item: tuple[Monomial, Scale]) -> tuple[object, ...]:
            keys = [(sort_key(atom), power) for atom, power in item[0]]
            return not keys, [(k[0], power) for k, power in keys], [k[1] for k, _ in keys]

        return sorted(self.terms.items(), key=key)

    @property
    def leading(self) -> Scale:
        return self.ordered()[0][1] if self.terms else 0

    def linear_in(self, position: Term) -> tuple[Scale, Polynomial] | None:
        """`(c, rest)` if this is `c * position + rest`, with c a non-zero number and no `position` in the rest."""
        alone = ((position, 1),)
        rest = {monomial: scale for monomial, scale in self.terms.items() if monomial != alone}
        if alone not in self.terms or any(position in logic.free(atom) for monomial in rest for atom, _ in monomial):
            return None
        return self.terms[alone], Polynomial(self.dtype, rest)

    def divided(self, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """A quotient and the remainder: the monomials that a one-monomial divisor goes into, and the others."""
        quotient: dict[Monomial, Scale] = {}
        if len(divisor.terms) == 1:
            [(factors, by)] = divisor.terms.items()
            for monomial, scale in self.terms.items():
                powers = dict(monomial)
                if scale % by == 0 and all(powers.get(atom, 0) >= power for atom, power in factors):
                    powers.update((atom, powers[atom] - power) for atom, power in factors)
                    quotient[tuple(item for item in powers.items() if item[1])] = scale // by
        whole = Polynomial(self.dtype, quotient)
        return whole, self - whole * divisor

    @property
    def is_nonnegative(self) -> bool:
        """Whether it is plainly never negative."""
        atoms = (atom for monomial in self.terms for atom, power in monomial if power % 2)
        return not self.dtype.is_word and all(s > 0 for s in self.terms.values()) and all(map(_nonnegative, atoms))

    def term(self) -> Term:
        parts = (monomial_term(monomial, scale, self.dtype) for monomial, scale in self.terms.items())
        return logic.add(literal(0, self.dtype), *parts)


def _nonnegative(term: Term) -> bool:
    if term.op in ("minimum", "add", "mul"):
        return all(map(_nonnegative, term.args))
    if term.op in ("maximum", "inv") or (term.op == "cast" and term.args[0].dtype.kind == "integer"):
        return any(map(_nonnegative, term.args))
    if term.op == "where":
        return all(map(_nonnegative, term.args[1:]))
    return term.op in ("size", "indicator", "exp", "abs") or (term.op == "literal" and term.value >= 0)


def product(factors: Iterable[Polynomial], dtype: DType) -> Polynomial:
    result = Polynomial.constant(1, dtype)
    for factor in factors:
        result = result * factor
    return result


def total(parts: Iterable[Polynomial], dtype: DType) -> Polynomial:
    return Polynomial.of((item for part in parts for item in part.terms.items()), dtype)


def _product(a: Monomial, b: Monomial) -> Monomial:
    if not a or not b:
        return a or b
    powers = dict(a)
    for atom, power in b:
        powers[atom] = 1 if atom.op == "indicator" else powers.get(atom, 0) + power
    for atom in list(powers):
        if atom.op == "inv" and atom.args[0] in powers and atom.args[0].op != "exp":
            # x * inv(x) is 1, except that it is 0 at x = 0. So a pair cancels only if another x or inv(x) remains.
            pairs = min(powers[atom], powers[atom.args[0]])
            pairs -= powers[atom] == powers[atom.args[0]]
            powers[atom] -= pairs
            powers[atom.args[0]] -= pairs
        elif atom.op == "indicator" and atom.args[0].op == "not":
            # A factor x makes the test `x != 0` needless.
            x, y = atom.args[0].args[0].args
            if any(logic.is_number(p, 0) and powers.get(q, 0) > 0 for p, q in ((x, y), (y, x))):
                powers[atom] = 0
    return tuple(sorted((item for item in powers.items() if item[1]), key=lambda item: sort_key(item[0])))


def monomial_term(monomial: Monomial, scale: Scale, dtype: DType) -> Term:
    factors, conditions = [literal(scale, dtype)], []
    for atom, power in monomial:
        if atom.op == "indicator":
            conditions.append(atom.args[0])
        elif atom.op == "exp":
            factors.append(logic.call("exp", logic.mul(literal(power, dtype), atom.args[0])))
        elif power > _MAX_POWER:
            raise TooHardError
        else:
            factors += [atom] * int(power)
    return logic.where(logic.and_(*conditions), logic.mul(*factors), literal(0, dtype))
