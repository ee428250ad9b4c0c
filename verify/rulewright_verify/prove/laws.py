"""Laws of the functions that the solver does not know, as ground instances for the terms of one query.

A quantified law would be a hazard: stated without its domain, it lets the solver prove anything. Each instance here
carries its own condition, and the tests evaluate them all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import combinations
from math import gcd, lcm

from flint import arb, fmpq

from rulewright.ir.dtypes import BOOL, INTEGER, REAL
from rulewright.ir.term import Term, literal
from rulewright.ops import FUNCTIONS, OPS
from rulewright_verify.prove import logic
from rulewright_verify.prove.elements import Element, absolute, combine, inside, is_defined, is_finite, is_nan, is_whole
from rulewright_verify.prove.logic import (
    TooHardError,
    add,
    and_,
    call,
    eq,
    ground_terms,
    implies,
    le,
    lt,
    mul,
    ne,
    neg,
    not_,
    number,
    or_,
    where,
)
from rulewright_verify.prove.normal import Normalizer
from rulewright_verify.prove.polynomial import Monomial, Polynomial, Scale, monomial_term, total
from rulewright_verify.prove.special import SPECIAL_VALUES, function_laws, power_laws

Facts = Iterator[Term]
_ZERO, _ONE = literal(0, REAL), literal(1, REAL)
# The transcendental functions that are not defined by others.
BASIC_FUNCTIONS = tuple(name for name in FUNCTIONS if not OPS[name].definition)
# The highest power into which `exp(k * x)` is multiplied out, and the most calls of one function that are compared.
_MAX_MULTIPLE = 32
# Laws bring in new terms, which have laws of their own. That stops after so many terms, or so many rounds.
_MAX_TERMS = 400
_ROUNDS = 8
# A function of a constant is bounded to this many binary places, unless the constant is so large that `exp` of it
# would have hundreds of digits.
_PLACES = 40
_LARGEST_CONSTANT = 500


def _same_sign(a: Term, b: Term) -> Term:
    return and_(eq(lt(a, number(0, a)), lt(b, number(0, b))), eq(eq(a, number(0, a)), eq(b, number(0, b))))


def _power(x: Term, y: Term) -> Element:
    return combine("pow", x.dtype, [Element(x), Element(y)])


def _enclosure(term: Term) -> Facts:
    """Close bounds on a function of a constant."""
    x, name, scale = term.args[0], OPS[term.op].arb, 2**_PLACES
    if name and x.op == "literal" and isinstance(x.value, Fraction) and abs(x.value) < _LARGEST_CONSTANT:
        value = getattr(arb(fmpq(x.value.numerator, x.value.denominator)), name)() * scale
        if value.is_finite():
            low, high = (Fraction(int(end.fmpz()), scale) for end in (value.lower().floor(), value.upper().ceil()))
            yield and_(le(literal(low, REAL), term), le(term, literal(high, REAL)))


class Laws:
    def __init__(self, normal: Normalizer) -> None:
        self.normal = normal

    def instances(self, formulas: Sequence[Term]) -> list[Term]:
        facts: dict[Term, None] = dict.fromkeys(self._exponentiated(ground_terms(formulas)))
        seen: dict[Term, None] = {}
        for _ in range(_ROUNDS):
            fresh = [t for t in ground_terms([*formulas, *facts]) if self._law(t) and t not in seen]
            if not fresh or len(seen) > _MAX_TERMS:
                break
            seen.update(dict.fromkeys(fresh))
            for term in fresh:
                facts.update(dict.fromkeys(self._law(term)(self, term)))  # type: ignore[misc]
            facts.update(dict.fromkeys(self._multiples([term for term in seen if term.dtype is REAL])))
        facts.update(dict.fromkeys(self._monotone([term for term in seen if term.dtype is REAL])))
        return [fact for fact in facts if fact is not logic.TRUE]

    def _law(self, term: Term) -> Callable[[Laws, Term], Facts] | None:
        if own := self.LAWS.get(term.dtype.kind, {}).get(term.op):
            return own
        if term.dtype.is_float and (term.op in SPECIAL_VALUES or term.op == "pow"):
            return Laws._special
        if term.dtype.is_float and term.op in OPS and OPS[term.op].keeps_nan:
            return Laws._keeps_nan
        return Laws._from_record if term.dtype is REAL and term.op in FUNCTIONS else None

    def _apply(self, op: str, *args: Term) -> Term:
        return self.normal.term(call(op, *args))

    def _inv(self, term: Term) -> Facts:
        x = term.args[0]
        yield where(eq(x, _ZERO), eq(term, _ZERO), eq(mul(x, term), _ONE))
        yield _same_sign(x, term)

    def _sqrt(self, term: Term) -> Facts:
        x = term.args[0]
        yield implies(le(_ZERO, x), and_(le(_ZERO, term), eq(mul(term, term), x), _same_sign(x, term)))

    def _exp(self, term: Term) -> Facts:
        x = term.args[0]
        yield and_(lt(_ZERO, term), le(add(_ONE, x), term), _same_sign(x, logic.sub(term, _ONE)))
        yield eq(term, self.normal.term(term))
        for monomial, scale in self.normal.polynomial(x).terms.items():
            logs = [atom for atom, power in monomial if atom.op == "log" and power == 1]
            if logs and x is monomial_term(monomial, scale, REAL):
                others = monomial_term(tuple(item for item in monomial if item[0] is not logs[0]), scale, REAL)
                spread = self._apply("exp", mul(others, self._log_of_factors(logs[0].args[0])))
                yield implies(lt(_ZERO, logs[0].args[0]), eq(term, spread))
        yield from _enclosure(term)

    def _log(self, term: Term) -> Facts:
        x, tidy = term.args[0], self.normal.term(term)
        below = logic.sub(x, _ONE)
        known = and_(eq(self._apply("exp", term), x), le(term, below), _same_sign(term, below))
        yield implies(lt(_ZERO, x), and_(known, eq(term, tidy), eq(term, self._log_of_factors(x))))
        yield from _enclosure(term)

    def _log_of_factors(self, x: Term) -> Term:
        """The logarithm of a positive `x` as a sum over the factors that all its monomials share."""
        p = self.normal.polynomial(x)
        powers = [dict(monomial) for monomial in p.terms]
        lowest = {atom: min(other.get(atom, 0) for other in powers) for each in powers for atom in each}
        shared = {atom: power for atom, power in lowest.items() if power and atom.op != "indicator"}
        if not p.terms or p.is_constant or (x.op == "abs" and len(powers) == 1):
            return self._apply("log", x)
        scale = abs(Fraction(p.leading))
        rest = Polynomial(REAL, {})
        for each, factor in zip(powers, p.terms.values(), strict=True):
            part = Polynomial.constant(factor / scale, REAL)
            for atom in {**each, **shared}:
                power = each.get(atom, 0) - shared.get(atom, 0)
                part *= Polynomial.atom(atom, power) if power else Polynomial.constant(1, REAL)
            rest += part
        if scale == 1 and (not shared or (rest.is_constant and x.op not in ("exp", "inv", "sqrt") and x in shared)):
            return self._apply("log", x)
        parts = [mul(literal(power, REAL), self._log_of_size(atom)) for atom, power in shared.items()]
        return add(self._log_of_size(literal(scale, REAL)), self._log_of_size(rest.term()), *parts)

    def _log_of_size(self, x: Term) -> Term:
        if x.op == "exp" or (x.op == "literal" and abs(x.value) == 1):
            return x.args[0] if x.args else _ZERO
        return neg(self._log_of_size(x.args[0])) if x.op == "inv" else self._apply("log", absolute(x))

    def _pow(self, term: Term) -> Facts:
        x, y = term.args
        grown = [self._apply("exp", mul(y, call("log", base))) for base in (x, neg(x))]
        signed = where(is_whole(mul(y, literal(Fraction(1, 2), REAL))), grown[1], neg(grown[1]))
        at_zero = where(eq(y, _ZERO), _ONE, _ZERO)
        yield eq(term, where(lt(_ZERO, x), grown[0], where(eq(x, _ZERO), at_zero, signed)))
        yield from self._small_powers(term)

    def _small_powers(self, term: Term) -> Facts:
        x, y = term.args
        for times in range(3):
            yield implies(eq(y, number(times, y)), eq(term, mul(number(1, x), *[x] * times)))
        p = self.normal.polynomial(y)
        if len(p.terms) > 1:
            last = Polynomial(y.dtype, dict(p.ordered()[-1:]))
            a, b = last.term(), (p - last).term()
            is_defined_at_both = and_(*(_power(x, e).defined for e in (a, b)))
            yield implies(is_defined_at_both, eq(term, mul(call("pow", x, a), call("pow", x, b))))

    def _whole(self, term: Term) -> Facts:
        """Sums and products of whole numbers are whole."""
        x = term.args[0]
        p = self.normal.polynomial(x)
        atoms = list(dict.fromkeys(atom for monomial in p.terms for atom, _ in monomial))
        if x not in atoms and all(s == int(s) for s in p.terms.values()) and all(a.op == "at" for a in atoms):
            yield implies(and_(*map(is_whole, atoms)), and_(is_whole(x), self.normal.term(is_whole(x))))

    def _integer_pow(self, term: Term) -> Facts:
        real = self._apply("pow", *(logic.cast(arg, REAL) for arg in term.args))
        yield implies(le(logic.ZERO, term.args[1]), eq(logic.cast(term, REAL), real))
        yield from self._small_powers(term)

    def _floordiv(self, term: Term) -> Facts:
        """The solver is weak at division by a variable, so it is told what is plain from the polynomials."""
        x, y = term.args
        if y.op != "literal":
            quotient, rest = (p.term() for p in self.normal.polynomial(x).divided(self.normal.polynomial(y)))
            yield implies(logic.within(rest, y), eq(term, quotient))
            if quotient is not logic.ZERO:
                yield implies(ne(y, logic.ZERO), eq(term, add(quotient, logic.floordiv(rest, y))))
            yield implies(lt(logic.ZERO, y), logic.within(logic.sub(x, mul(y, term)), y))
            yield from self._divided_twice(term)

    def _divided_twice(self, term: Term) -> Facts:
        """`(a // b + r) // y` is `(a + r * b) // (b * y)`, which is exact just if both divisions are."""
        x, y = term.args
        for monomial, scale in self.normal.polynomial(x).terms.items():
            inner = monomial_term(monomial, scale, INTEGER)
            if inner.op == "floordiv":
                a, b = inner.args
                whole, both = add(a, mul(logic.sub(x, inner), b)), mul(b, y)
                is_exact = eq(eq(whole, mul(both, term)), and_(eq(a, mul(b, inner)), eq(x, mul(y, term))))
                known = and_(eq(term, logic.floordiv(whole, both)), is_exact)
                yield self.normal.term(implies(and_(lt(logic.ZERO, b), lt(logic.ZERO, y)), known))

    def _bitwise(self, term: Term) -> Facts:
        x, y = term.args
        both, zero = call("and", x, y), logic.ZERO
        if term.op != "and":
            yield eq(term, add(x, y, mul(number(-1 if term.op == "or" else -2, x), both)))
            return
        yield and_(implies(eq(x, y), eq(term, x)), implies(eq(add(x, y), number(-1, x)), eq(term, zero)))
        yield eq(lt(term, zero), and_(lt(x, zero), lt(y, zero)))
        for a, b in ((x, y), (y, x)):
            yield implies(or_(le(zero, a), lt(b, zero)), le(term, a))
            yield implies(eq(a, number(-1, a)), eq(term, b))
            if a.op == "literal" and isinstance(a.value, int) and a.value > 0 and not a.value & (a.value + 1):
                modulus = number(a.value + 1, a)
                yield eq(term, logic.sub(b, mul(modulus, logic.floordiv(b, modulus))))

    def _from_record(self, term: Term) -> Facts:
        """The properties that a function's record claims. Each holds where the function is defined."""
        x, record = term.args[0], OPS[term.op]
        given = is_defined(term.op, x)
        bounded = inside(term, record.image) if record.image else logic.TRUE
        yield implies(given, and_(bounded, _same_sign(x, term) if record.keeps_sign else logic.TRUE))
        if record.odd or record.even:
            mirrored = self._apply(term.op, neg(x))
            yield implies(given, eq(term, neg(mirrored) if record.odd else mirrored))
        if x.op == "literal" and record.on_numbers and (exact := record.on_numbers(x.value)) is not None:
            yield eq(term, literal(exact, REAL))
        yield from _enclosure(term)

    def _circular(self, term: Term) -> Facts:
        x, p = term.args[0], self.normal.polynomial(term.args[0])
        sin, cos = call("sin", x), call("cos", x)
        yield eq(add(mul(sin, sin), mul(cos, cos)), _ONE)
        yield implies(eq(x, _ZERO), and_(eq(sin, _ZERO), eq(cos, _ONE)))
        yield from _enclosure(term)
        if len(p.terms) > 1:
            first = Polynomial(REAL, dict(p.ordered()[:1]))
            yield _angle_sum(x, first.term(), (p - first).term())
        elif p.leading < 0 or x is not p.term():
            sign = literal(-1 if p.leading < 0 else 1, REAL)
            plain = p.scaled(-1 if p.leading < 0 else 1).term()
            yield and_(eq(sin, mul(sign, call("sin", plain))), eq(cos, call("cos", plain)))
        elif x.op == "abs":
            sign = where(lt(x.args[0], _ZERO), neg(_ONE), _ONE)
            yield and_(eq(sin, mul(sign, call("sin", x.args[0]))), eq(cos, call("cos", x.args[0])))

    def _multiples(self, terms: Sequence[Term]) -> Facts:
        """`exp`, `sin` and `cos` of multiples of one monomial, in terms of their greatest common measure."""
        groups: dict[tuple[bool, Monomial], dict[Term, Fraction]] = {}
        for term in terms:
            if term.op in ("exp", "sin", "cos") and len((p := self.normal.polynomial(term.args[0])).terms) == 1:
                [(monomial, scale)] = p.terms.items()
                groups.setdefault((term.op == "exp", monomial), {})[term.args[0]] = Fraction(scale)
        for (is_exp, monomial), scales in groups.items():
            unit = Fraction(
                gcd(*(s.numerator for s in scales.values())), lcm(*(s.denominator for s in scales.values()))
            )
            base = monomial_term(monomial, unit, REAL)
            for x, scale in scales.items():
                times = int(scale / unit)
                if is_exp and times != 1 and abs(times) <= _MAX_MULTIPLE and len(scales) > 1:
                    power = mul(*[call("exp", base)] * abs(times))
                    yield eq(call("exp", x), power) if times > 0 else eq(mul(call("exp", x), power), _ONE)
                elif not is_exp and 1 < times <= _ROUNDS:
                    yield _angle_sum(x, base, monomial_term(monomial, scale - unit, REAL))

    def _monotone(self, terms: Sequence[Term]) -> Facts:
        for op in (name for name in FUNCTIONS if OPS[name].increasing):
            calls = [term for term in terms if term.op == op][:_MAX_MULTIPLE]
            for a, b in combinations(calls, 2):
                (x,), (y,) = a.args, b.args
                ordered = and_(eq(lt(x, y), lt(a, b)), eq(lt(y, x), lt(b, a)))
                yield implies(and_(is_defined(op, x), is_defined(op, y)), ordered)

    def _exponentiated(self, terms: Sequence[Term]) -> Facts:
        """A comparison of logarithms, or of exponents, is also one of the exponentials of its sides."""
        if not any(term.op in ("exp", "log") and term.dtype is REAL for term in terms):
            return
        exponents = {m for t in terms if t.op == "exp" and t.dtype is REAL for m in self._monomials(t.args[0])}
        for term in terms:
            if term.op in ("lt", "le", "eq") and term.args[0].dtype is REAL:
                difference = logic.sub(*term.args)
                monomials = self._monomials(difference)
                has_log = any(atom.op == "log" for monomial in monomials for atom, _ in monomial)
                if len(monomials) > 1 and (has_log or exponents.issuperset(monomials)):
                    yield _same_sign(difference, logic.sub(self._apply("exp", difference), _ONE))

    def _monomials(self, term: Term) -> list[Monomial]:
        return list(self.normal.polynomial(term).terms)

    def _special(self, term: Term) -> Facts:
        return power_laws(term) if term.op == "pow" else function_laws(term)

    def _keeps_nan(self, term: Term) -> Facts:
        yield implies(is_nan(term.args[0]), is_nan(term))

    def _float_product(self, term: Term) -> Facts:
        """Enough of `*` and `/` for a proof that does not look at their digits."""
        x, y = term.args
        zeros = [eq(arg, number(0, arg)) for arg in term.args]
        huge = [logic.node("isinf", (arg,), BOOL) for arg in term.args]
        if term.op == "div":
            zeros[1], huge[1] = huge[1], zeros[1]
        yield eq(is_nan(term), or_(is_nan(x), is_nan(y), and_(zeros[0], huge[1]), and_(huge[0], zeros[1])))
        signs = [logic.node("isnegative", (arg,), BOOL) for arg in (term, x, y)]
        yield or_(is_nan(term), eq(signs[0], ne(signs[1], signs[2])))
        yield or_(is_nan(term), implies(or_(*zeros), eq(term, number(0, x))))
        yield implies(or_(*huge), not_(is_finite(term)))
        yield implies(eq(y, number(1, y)), logic.same(term, x))
        yield implies(eq(x, number(1, x)), logic.same(term, y)) if term.op == "mul" else logic.TRUE
        if term.op == "div":
            yield or_(is_nan(term), implies(eq(x, y), eq(term, number(1, x))))

    def _to_float(self, term: Term) -> Facts:
        x = term.args[0]
        if x.dtype is INTEGER:
            yield and_(not_(is_nan(term)), _same_sign(x, term))

    LAWS: dict[str, dict[str, Callable[[Laws, Term], Facts]]] = {  # noqa: RUF012
        "real": {
            **{"inv": _inv, "sqrt": _sqrt, "exp": _exp, "log": _log, "pow": _pow},
            **{"sin": _circular, "cos": _circular},
        },
        "integer": {
            "whole": _whole,
            "pow": _integer_pow,
            "floordiv": _floordiv,
            **dict.fromkeys(("and", "or", "xor"), _bitwise),
        },
        "float": {"mul": _float_product, "div": _float_product, "cast": _to_float},
    }


def _angle_sum(whole: Term, a: Term, b: Term) -> Term:
    sin_a, cos_a, sin_b, cos_b = (call(op, angle) for angle in (a, b) for op in ("sin", "cos"))
    return and_(
        eq(call("sin", whole), add(mul(sin_a, cos_b), mul(cos_a, sin_b))),
        eq(call("cos", whole), logic.sub(mul(cos_a, cos_b), mul(sin_a, sin_b))),
    )


def cleared_denominators(normal: Normalizer, formulas: Sequence[Term]) -> Facts:
    """Each denied equation, in normal form, that is an identity of fractions: it holds where no denominator is 0."""
    for equation in (f.args[0] for f in formulas if f.op == "not" and f.args[0].op == "eq"):
        if equation.args[0].dtype is REAL and "inv" in logic.operators(equation):
            p, denominators = normal.polynomial(logic.sub(*equation.args)), []
            with suppress(TooHardError):
                while inverse := next((atom for monomial in p.terms for atom, _ in monomial if atom.op == "inv"), None):
                    denominators.append(normal.term(ne(inverse.args[0], _ZERO)))
                    p = _times_denominator(p, inverse, normal.polynomial(inverse.args[0]))
                    normal.charge(len(p.terms))
                    if len(denominators) > _MAX_MULTIPLE:
                        raise TooHardError
                if not p.terms:
                    yield implies(and_(*denominators), equation)


def _times_denominator(p: Polynomial, inverse: Term, denominator: Polynomial) -> Polynomial:
    """`p` times the least power of a denominator that cancels its inverse."""
    by_power: dict[int, dict[Monomial, Scale]] = {}
    for monomial, scale in p.terms.items():
        rest = tuple(item for item in monomial if item[0] is not inverse)
        by_power.setdefault(int(dict(monomial).get(inverse, 0)), {})[rest] = scale
    return total((Polynomial(REAL, terms) * denominator ** (max(by_power) - k) for k, terms in by_power.items()), REAL)
