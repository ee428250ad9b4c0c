"""The normal form of arithmetic and logic: polynomials over atoms.

Each step is an identity of the total operators in `logic`. It holds for all values, junk included, with no hypothesis.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from fractions import Fraction
from math import floor, lcm
from typing import Protocol

from rulewright.ir.dtypes import BOOL, INTEGER, REAL, DType
from rulewright.ir.term import Term, literal
from rulewright_verify.prove import logic
from rulewright_verify.prove.bits import as_conjunctions, in_shift_order
from rulewright_verify.prove.logic import FALSE, TRUE, ZERO, Fresh, call, not_
from rulewright_verify.prove.polynomial import Monomial, Polynomial, Scale, indicator, monomial_term, product, total


class FoldForm(Protocol):
    """What the normal form of scalars needs from that of folds."""

    def inside(self, folded: Term) -> Term: ...
    def polynomial(self, folded: Term) -> Polynomial: ...
    def converted(self, folded: Term, dtype: DType) -> Polynomial: ...


class ScalarForm(ABC):
    """`charge` is told the size of each polynomial that is made, and may raise to stop the work."""

    def __init__(self, fresh: Fresh, charge: Callable[[int], None] = lambda monomials: None) -> None:
        self.fresh, self.charge = fresh, charge
        self._polynomials: dict[Term, Polynomial] = {}
        self._terms: dict[Term, Term] = {}

    @property
    @abstractmethod
    def folds(self) -> FoldForm: ...

    def term(self, term: Term) -> Term:
        if not term.args:
            return term
        if term not in self._terms:
            if term.op == "fold" and (term.name == "lane" or term.dtype is BOOL or term.dtype.is_float):
                self._terms[term] = self.folds.inside(term)
            elif term.dtype is BOOL:
                self._terms[term] = self._formula(term)
            elif term.dtype.is_float:
                self._terms[term] = self._inside(term)
            else:
                self._terms[term] = self.polynomial(term).term()
        return self._terms[term]

    def _inside(self, term: Term) -> Term:
        return logic.remake(term, [self.term(arg) for arg in term.args])

    def _formula(self, term: Term) -> Term:
        if term.op == "not":
            return self.negation(self.term(term.args[0]))
        dtype = term.args[0].dtype
        if term.op not in ("lt", "le", "eq") or dtype is BOOL or dtype.is_float or (dtype.is_word and term.op != "eq"):
            return self._inside(term)
        return self.comparison(term.op, self.polynomial(term.args[0]) - self.polynomial(term.args[1]))

    def negation(self, formula: Term) -> Term:
        if formula.op == "le" and formula.args[0].dtype is INTEGER:
            return self.comparison("lt", self.polynomial(formula.args[1]) - self.polynomial(formula.args[0]))
        return not_(formula)

    def comparison(self, op: str, p: Polynomial) -> Term:
        """`p < 0`, `p <= 0` or `p == 0`."""
        zero = literal(0, p.dtype)
        if p.is_constant:
            return {"lt": logic.lt, "le": logic.le, "eq": logic.eq}[op](p.term(), zero)
        if p.dtype is REAL and (whole := _over_integers(p)) is not None:
            return self.comparison(op, whole[0])
        if op == "eq":
            p = p.scaled(_unit(p))
            is_never_zero = p.offset > 0 and p.is_nonnegative
            return FALSE if is_never_zero else logic.eq(p.term(), zero)
        if p.dtype is INTEGER:
            p = p.shifted(op == "lt")
            if p.scaled(-1).is_nonnegative or p.shifted(-1).is_nonnegative:
                return TRUE if p.scaled(-1).is_nonnegative else FALSE
            return logic.le(p.term(), ZERO)
        if op == "le":
            return not_(self.comparison("lt", p.scaled(-1)))
        return FALSE if p.is_nonnegative else logic.lt(p.scaled(1 / abs(Fraction(p.leading))).term(), zero)

    def indicator(self, formula: Term, dtype: DType) -> Polynomial:
        """1 where a formula in normal form holds, else 0."""
        one = Polynomial.constant(1, dtype)
        if formula.op == "literal":
            return one.scaled(formula is TRUE)
        if formula.op == "and":
            return product((self.indicator(part, dtype) for part in formula.args), dtype)
        if formula.op == "or":
            return one - product((self.indicator(self.negation(part), dtype) for part in formula.args), dtype)
        # Only one of a test and its negation becomes an atom. That is `i == j` for indices, and `x != y` for values.
        test = formula.args[0] if formula.op == "not" else formula
        is_on_values = not logic.is_on_indices(test) and not logic.picks_position(test)
        chosen = not_(test) if test.op == "eq" and is_on_values else test
        if formula is not chosen:
            return one - Polynomial.atom(indicator(chosen, dtype))
        return Polynomial.atom(indicator(formula, dtype))

    def polynomial(self, term: Term) -> Polynomial:
        if term not in self._polynomials:
            self._polynomials[term] = self._polynomial(term)
            self.charge(1 + len(self._polynomials[term].terms))
        return self._polynomials[term]

    def _polynomial(self, term: Term) -> Polynomial:
        dtype, args = term.dtype, term.args
        match term.op:
            case "literal":
                assert not isinstance(term.value, float)
                return Polynomial.constant(term.value, dtype)
            case "add":
                return total(map(self.polynomial, args), dtype)
            case "mul":
                return product(map(self.polynomial, args), dtype)
            case "neg" | "not":
                return self.polynomial(args[0]).scaled(-1).shifted(-(term.op == "not"))
            case "and" | "or" | "xor" if (expanded := as_conjunctions(term, self.term, self.polynomial)) is not None:
                return expanded
            case "whole":
                return self._floor(self.polynomial(args[0]))
            case "where":
                return self._where(term)
            case "fold":
                return self.folds.polynomial(term)
            case "inv":
                return self.inverse(self.polynomial(args[0]))
            case "exp":
                return self.exponential(self.polynomial(args[0]))
            case "abs" if not dtype.is_word:
                return self.absolute(self.polynomial(args[0]))
            case "minimum" | "maximum" if not dtype.is_word:
                return self.extreme(term.op, *map(self.polynomial, args))
            case "shl" if args[0] is not literal(1, dtype):
                return self.polynomial(args[0]) * self.polynomial(call("shl", literal(1, dtype), args[1]))
            case "shl" if args[1].op == "literal":
                return Polynomial.constant(1 << int(args[1].value) if 0 <= args[1].value < dtype.bits else 0, dtype)
            case "shr":
                return Polynomial.atom(in_shift_order(self._inside(term)))
            case "cast" if args[0].dtype is INTEGER:
                return self.converted(self.polynomial(args[0]), dtype)
            case "pow" if logic.is_number(self.term(args[0]), 1):
                return Polynomial.constant(1, dtype)
        atom = self._inside(term)
        return Polynomial.atom(atom) if atom.op == term.op else self.polynomial(atom)

    def _where(self, term: Term) -> Polynomial:
        condition, dtype = self.term(term.args[0]), term.dtype
        if condition.op == "literal":
            return self.polynomial(term.args[1 if condition is TRUE else 2])
        a, b = map(self.polynomial, term.args[1:])
        if dtype is INTEGER and not logic.free(condition) and logic.is_on_indices(term):
            # A choice between sizes, such as a slice's clamped bound, is the same at every index. It stays one atom.
            chosen = logic.where(condition, a.term(), b.term())
            return Polynomial.atom(chosen) if chosen.op == "where" else a
        if condition.op == "le" and logic.is_on_indices(condition):
            return self.indicator(condition, dtype) * a + self.indicator(self.negation(condition), dtype) * b
        return b + self.indicator(condition, dtype) * (a - b)

    def _floor(self, p: Polynomial) -> Polynomial:
        if (found := _over_integers(p)) is not None:
            quotient = logic.floordiv(found[0].term(), literal(found[1], INTEGER))
            return (
                Polynomial.atom(quotient) if quotient.op == "floordiv" and found[1] > 1 else self.polynomial(quotient)
            )
        if p.leading < 0:
            mirrored = self._floor(p.scaled(-1))
            is_whole = self.comparison("eq", self.converted(mirrored, REAL) + p)
            return (self.indicator(is_whole, INTEGER) - mirrored).shifted(-1)
        whole = floor(p.offset)
        return Polynomial.atom(logic.node("whole", (p.shifted(-whole).term(),), INTEGER)).shifted(whole)

    def converted(self, p: Polynomial, dtype: DType) -> Polynomial:
        """An integer polynomial in another ring."""

        def atom(x: Term) -> Polynomial:
            if x.op == "indicator":
                return Polynomial.atom(indicator(x.args[0], dtype))
            if x.op == "fold" and x.name == "sum":
                return self.folds.converted(x, dtype)
            return Polynomial.atom(logic.cast(x, dtype))

        parts = (product((atom(x) ** int(k) for x, k in m), dtype).scaled(scale) for m, scale in p.terms.items())
        return total(parts, dtype)

    def inverse(self, p: Polynomial) -> Polynomial:
        if not p.terms:
            return p
        common = _common_factors(p)
        result = Polynomial.constant(1, REAL)
        for atom, power in common.items():
            if atom.op in ("exp", "indicator"):
                result *= Polynomial.atom(atom, -power if atom.op == "exp" else 1)
            else:
                base = self.polynomial(atom.args[0]) if atom.op == "inv" else Polynomial.atom(call("inv", atom))
                result *= base ** int(power)
        rest = Polynomial(REAL, {_without(m, common): scale for m, scale in p.terms.items()})
        scale = 1 / Fraction(rest.leading)
        result = result.scaled(scale)
        return result if rest.is_constant else result * Polynomial.atom(call("inv", rest.scaled(scale).term()))

    def exponential(self, p: Polynomial) -> Polynomial:
        return product((Polynomial.atom(call("exp", monomial_term(m, 1, REAL)), k) for m, k in p.terms.items()), REAL)

    def absolute(self, p: Polynomial) -> Polynomial:
        for signed in (p, p.scaled(-1)):
            if signed.is_nonnegative:
                return signed
        if len(p.terms) > 1:
            size = Polynomial.atom(call("abs", p.scaled(_unit(p)).term()))
            return size.scaled(max(p.leading, -p.leading)) if p.dtype is REAL else size
        [(monomial, scale)] = p.terms.items()
        factors = (Polynomial.atom(atom, power) for atom, power in monomial)
        sizes = (f if f.is_nonnegative else Polynomial.atom(call("abs", f.term())) for f in factors)
        return product(sizes, p.dtype).scaled(max(scale, -scale))

    def extreme(self, op: str, a: Polynomial, b: Polynomial) -> Polynomial:
        for high, low in ((a, b), (b, a)):
            if (high - low).is_nonnegative:
                return high if op == "maximum" else low
        return Polynomial.atom(call(op, a.term(), b.term()))


def _unit(p: Polynomial) -> Scale:
    """The factor that makes the leading coefficient 1 over the reals, and positive in other types."""
    if p.dtype is REAL:
        return 1 / Fraction(p.leading)
    return -1 if p.leading < 0 else 1


def _common_factors(p: Polynomial) -> dict[Term, int | Fraction]:
    first, *others = (dict(monomial) for monomial in p.terms)
    shared = {atom: min([power, *(other.get(atom, 0) for other in others)]) for atom, power in first.items()}
    return {atom: power for atom, power in shared.items() if power and all(atom in other for other in others)}


def _without(monomial: Monomial, factors: dict[Term, int | Fraction]) -> Monomial:
    return tuple((atom, rest) for atom, power in monomial if (rest := power - factors.get(atom, 0)))


def _over_integers(p: Polynomial) -> tuple[Polynomial, int] | None:
    """A real polynomial whose atoms are all integers, as an integer polynomial and a positive divisor."""
    if not all(atom.op == "cast" and atom.args[0].dtype is INTEGER for m in p.terms for atom, _ in m):
        return None
    factor = lcm(*(Fraction(scale).denominator for scale in p.terms.values()))
    parts = (
        product((Polynomial.atom(atom.args[0], power) for atom, power in m), INTEGER).scaled(int(scale * factor))
        for m, scale in p.terms.items()
    )
    return total(parts, INTEGER), factor
