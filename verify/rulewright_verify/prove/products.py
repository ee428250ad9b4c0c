"""Products and quotients of integers in linear arithmetic, which the solver decides far more surely.

Products are multiplied out, and each monomial and each quotient by a variable becomes an unknown. What is lost is put
back in part by one lemma: multiplying by `c` keeps the order of `q` and a small number, or reverses it if `c < 0`.
Every model of the formulas gives a model of their translation, so `unsat` carries over.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import combinations, islice

from rulewright.ir.dtypes import BOOL, INTEGER
from rulewright.ir.term import Term, walk
from rulewright_verify.prove import logic
from rulewright_verify.prove.logic import (
    ZERO,
    Fresh,
    and_,
    conjuncts,
    eq,
    ground_terms,
    implies,
    le,
    lt,
    rewritten,
    where,
)
from rulewright_verify.prove.polynomial import Monomial, Polynomial, monomial_term, product, total

# The most polynomials that one factor multiplies. Leaving a lemma out can lose a proof, and never makes a false one.
_MULTIPLES = 80
_ARITHMETIC = ("add", "mul", "neg")


def is_quotient(term: Term) -> bool:
    return term.op == "floordiv" and term.dtype is INTEGER and term.args[1].op != "literal"


def is_nonlinear(term: Term) -> bool:
    is_product = term.op == "mul" and term.dtype is INTEGER and sum(arg.op != "literal" for arg in term.args) > 1
    return is_product or is_quotient(term)


def _degree(monomial: Monomial) -> int:
    return sum(int(power) for _, power in monomial)


def _single(monomial: Monomial) -> Polynomial:
    return Polynomial(INTEGER, {monomial: 1})


class Linearised:
    """`charge` is told of the work, as in the normal form. `meanings` says what each new unknown stands for."""

    def __init__(self, fresh: Fresh, charge: Callable[[int], None]) -> None:
        self.fresh, self.charge = fresh, charge
        self.meanings: dict[Term, Term] = {}
        self._names: dict[Term, Term] = {}
        self._polynomials: dict[Term, Polynomial] = {}

    def translate(self, formulas: Sequence[Term]) -> list[Term]:
        facts = rewritten(formulas, lambda term: self._named(term) if is_quotient(term) else term)
        divisions = [(*term.args, name) for name, term in self.meanings.items()]
        facts += [_division(*division) for division in divisions]
        facts, divisors = self._substituted(facts, [y for _, y, _ in divisions])
        facts = rewritten(facts, self._expanded)
        facts += self._choices(facts)
        facts += self._lemmas(facts, list(map(self._polynomial, rewritten(divisors, self._expanded))))
        return rewritten(facts, self._opaque)

    def _named(self, term: Term) -> Term:
        if term not in self._names:
            self._names[term] = self.fresh.unknown(INTEGER)
            self.meanings[self._names[term]] = term
        return self._names[term]

    def _opaque(self, term: Term) -> Term:
        if not is_nonlinear(term):
            return term
        parts = [ZERO]
        for monomial, scale in self._polynomial(term).terms.items():
            plain = monomial_term(monomial, 1, INTEGER)
            parts.append(logic.mul(logic.number(scale, term), self._named(plain) if _degree(monomial) > 1 else plain))
        return logic.add(*parts)

    def _polynomial(self, term: Term) -> Polynomial:
        """Multiplied out, and no more: the normal form would change the folds that lemmas speak of."""
        if term not in self._polynomials:
            parts = map(self._polynomial, term.args)
            if term.op in _ARITHMETIC:
                p = (product if term.op == "mul" else total)(parts, INTEGER).scaled(-1 if term.op == "neg" else 1)
            else:
                p = Polynomial.constant(int(term.value), INTEGER) if term.op == "literal" else Polynomial.atom(term)
            self._polynomials[term] = p
            self.charge(1)
        return self._polynomials[term]

    def _expanded(self, term: Term) -> Term:
        return self._polynomial(term).term() if term.dtype is INTEGER and term.op in _ARITHMETIC else term

    def _substituted(self, facts: list[Term], others: list[Term]) -> tuple[list[Term], list[Term]]:
        """Each name that an asserted equation fixes is replaced, so that its products are known too."""
        facts, kept = conjuncts(and_(*facts)), []
        while solved := next(filter(None, map(self._solution, facts)), None):
            # The equation stays, since a size is not negative and a fold may mention it.
            kept += [eq(*pair) for pair in solved.items()]
            both = rewritten([*facts, *others], lambda term: self._expanded(solved.get(term, term)))
            facts, others = both[: len(facts)], both[len(facts) :]
        return [*facts, *kept], others

    def _solution(self, fact: Term) -> Mapping[Term, Term]:
        if fact.op == "eq" and fact.args[0].dtype is INTEGER:
            p = self._polynomial(fact.args[0]) - self._polynomial(fact.args[1])
            for monomial, scale in p.ordered():
                if _degree(monomial) == 1 and abs(scale) == 1 and not (name := monomial[0][0]).args:
                    value = (_single(monomial) - p.scaled(scale)).term()
                    if name not in walk(value):
                        return {name: value}
        return {}

    def _monomials(self, facts: Iterable[Term]) -> list[Monomial]:
        """The products in some formulas, and those that are left of them without some factors."""
        products = (term for term in ground_terms(list(facts)) if is_nonlinear(term))
        found = [monomial for term in products for monomial in self._polynomial(term).terms]
        for monomial in found:
            rests = (m for atom, _ in monomial for m in _single(monomial).divided(Polynomial.atom(atom))[0].terms)
            found += [rest for rest in rests if _degree(rest) > 1 and rest not in found]
        return list(dict.fromkeys(found))

    def _choices(self, facts: list[Term]) -> list[Term]:
        """A product with a choice in it is a choice of products."""
        found: dict[Monomial, Term] = {}
        pending = self._monomials(facts)
        while pending and len(found) < _MULTIPLES:
            monomial = pending.pop()
            atom = next((atom for atom, _ in monomial if _as_choice(atom)), None)
            if atom and monomial not in found:
                rest = _single(monomial).divided(Polynomial.atom(atom))[0]
                test, *ways = _as_choice(atom)
                taken = where(test, *((rest * self._polynomial(way)).term() for way in ways))
                found[monomial] = eq(_single(monomial).term(), taken)
                pending += self._monomials([taken])
        return list(found.values())

    def _lemmas(self, facts: list[Term], divisors: list[Polynomial]) -> Iterator[Term]:
        monomials = self._monomials(facts)
        factors = [Polynomial.atom(atom) for monomial in monomials for atom, _ in monomial]
        sums = self._sums(facts)
        for c in {p.term(): p for p in (*factors, *divisors) if not p.is_constant}.values():
            multiples = {}
            is_unit = c in divisors or all(t.op != "position" and t not in self.meanings for t in walk(c.term()))
            for q in islice(self._cofactors(c, monomials, sums, is_unit), 10 * _MULTIPLES):
                q = q.shifted(-q.offset).scaled(-1 if q.shifted(-q.offset).leading < 0 else 1)
                multiples.update({frozenset(q.terms.items()): q} if q.terms else {})
            self.charge(len(multiples))
            for signed in (c, c.scaled(-1)) if self._may_be_negative(c.term()) else (c,):
                for q in islice(multiples.values(), _MULTIPLES):
                    yield logic.node("scales", (signed.term(), q.term(), (signed * q).term()), BOOL)

    def _may_be_negative(self, term: Term) -> bool:
        """A guess: what is made of sizes and positions seldom is."""
        quotients = (self.meanings[node] for node in walk(term) if node in self.meanings)
        return not logic.operators(term).isdisjoint(("at", "index")) or any(map(self._may_be_negative, quotients))

    def _sums(self, facts: list[Term]) -> list[Polynomial]:
        """What the formulas compare with 0, and the indices at which they read."""
        found: dict[Term, None] = {}
        for term in ground_terms(facts):
            if term.op in ("eq", "lt", "le", "minimum", "maximum") and term.args[0].dtype is INTEGER:
                found[logic.sub(*term.args)] = None
            elif term.op == "at":
                found.update(dict.fromkeys(term.args))
        return list(map(self._polynomial, found))

    def _cofactors(
        self, c: Polynomial, monomials: list[Monomial], sums: list[Polynomial], is_unit: bool
    ) -> Iterator[Polynomial]:
        """The polynomials whose product with `c` the formulas have a use for, the likeliest first.

        If `c` is a unit in which others are counted, as a stride or a divisor is, any two counts are compared.
        """
        lead = _single(max(c.terms, key=_degree))
        singles = [q for monomial in monomials if (q := _single(monomial).divided(lead)[0]).terms]
        yield from singles
        known = {monomial for q in singles for monomial in q.terms} | {()}
        yield from (p for p in sums if known.issuperset(p.terms))
        if is_unit:
            parts = (p.divided(lead)[0] for p in sums)
            unique = {frozenset(q.terms.items()): q for p in (*singles, *parts) if (q := p.shifted(-p.offset)).terms}
            yield from unique.values()
            for a, b in combinations(unique.values(), 2):
                yield a - b
                yield from [a + b] if len(a.terms) + len(b.terms) > 2 or min(a.leading, b.leading) < 0 else []


def _as_choice(atom: Term) -> tuple[Term, ...]:
    """A test, the value if it holds and the value if not. Nothing, if this is no choice."""
    if atom.op in ("minimum", "maximum"):
        return (le(*atom.args), *atom.args[:: 1 if atom.op == "minimum" else -1])
    if atom.op == "abs":
        return le(ZERO, *atom.args), *atom.args, logic.neg(*atom.args)
    return atom.args if atom.op == "where" else ()


def _division(x: Term, y: Term, quotient: Term) -> Term:
    rest = logic.sub(x, logic.mul(y, quotient))
    return and_(implies(lt(ZERO, y), logic.within(rest, y)), implies(lt(y, ZERO), and_(lt(y, rest), le(rest, ZERO))))
