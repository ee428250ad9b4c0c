"""Guessing the point at which a fold reads given elements. Nothing here is trusted: any point gives a true lemma."""

from __future__ import annotations

from collections.abc import Sequence

from rulewright.ir.dtypes import INTEGER
from rulewright.ir.term import Term
from rulewright_verify.prove import logic
from rulewright_verify.prove.logic import ZERO, free, replace, sort_key
from rulewright_verify.prove.normal import Normalizer
from rulewright_verify.prove.polynomial import Monomial, Polynomial, Scale
from rulewright_verify.prove.sums import Range

Point = tuple[Term, ...]
# An index with binders in it, and the value that it should have.
Equation = tuple[Term, Term]


def inverted(normal: Normalizer, span: Range, equations: Sequence[Equation]) -> Point | None:
    """Values of the binders that may satisfy the equations. None if they say nothing of some binder."""
    known: dict[Term, Term] = {}
    pending = [(pattern, value) for pattern, value in equations if logic.is_ground(pattern)]
    links = [c.args[0] for c in span.conditions if c.op == "le" and len(free(c).intersection(span.binders)) > 1]
    while (left := Range(tuple(b for b in span.binders if b not in known), span.conditions)).binders:
        pending = [(pattern, value) for pattern, value in pending if left.touches(pattern)]
        inversion = _Inversion(normal, left)
        if not pending:
            # A binder that indexes nothing takes the greatest value that the others allow.
            limits = (normal.term(replace(link, known)) for link in links if known)
            pending, links = [(limit, ZERO) for limit in limits if inversion.is_upper_limit(limit)], []
        if not pending:
            return None
        pattern, value = min(pending, key=lambda equation: inversion.difficulty(equation[0]))
        found = inversion.renaming(pattern, value) or inversion.step(pattern, value)
        if not found:
            pending.remove((pattern, value))
            continue
        known.update(found)
        pending = [(normal.term(replace(pattern, found)), value) for pattern, value in pending]
        # A quotient's value gives its dividend, unless another equation has the remainder.
        pending += [(q.args[0], logic.mul(q.args[1], n)) for q, n in found.items() if q.op == "floordiv"]
    return tuple(known[binder] for binder in span.binders)


class _Inversion:
    """One step, which finds the value of a binder of `span` or of a quotient."""

    def __init__(self, normal: Normalizer, span: Range) -> None:
        self.normal, self.span = normal, span

    def difficulty(self, pattern: Term) -> tuple[int, int]:
        varying = self.span.varying(self.normal.polynomial(pattern))
        return len(varying.terms), len(free(pattern).intersection(self.span.binders))

    def is_upper_limit(self, limit: Term) -> bool:
        return self.span.varying(self.normal.polynomial(limit)).leading > 0

    def renaming(self, pattern: Term, value: Term) -> dict[Term, Term]:
        """The value may be the pattern itself, with a position in place of its one binder."""
        binder, *others = free(pattern).intersection(self.span.binders)
        for position in () if others else sorted(free(value) - free(pattern), key=sort_key):
            if self.normal.term(replace(pattern, {binder: position})) is value:
                return {binder: position}
        return {}

    def step(self, pattern: Term, value: Term) -> dict[Term, Term]:
        p = self.normal.polynomial(self._unclamped(pattern))
        varying = self.span.varying(p)
        wanted = self.normal.polynomial(value) - (p - varying)
        digits = sorted(varying.ordered(), key=lambda item: (sum(k for _, k in item[0]), abs(item[1])), reverse=True)
        if not digits:
            return {}
        atom, weight = self._factored(*digits[0])
        if atom.op == "floordiv" and len(digits) > 1:
            # A remainder: solve without the wrapping, and wrap the solution.
            modulus = atom.args[1]
            found = self.step((varying - Polynomial(INTEGER, dict(digits[:1]))).term(), wanted.term())
            return {b: logic.sub(v, logic.mul(modulus, logic.floordiv(v, modulus))) for b, v in found.items()}
        if (atom not in self.span.binders and atom.op != "floordiv") or self.span.touches(weight.term()):
            return {}
        if weight.leading < 0:
            weight, wanted = weight.scaled(-1), wanted.scaled(-1)
        whole, rest = wanted.divided(weight)
        digit = logic.add(whole.term(), logic.floordiv(rest.term(), weight.term()) if rest.terms else ZERO)
        if len(digits) > 1 and self._last(self._factored(*digits[1])[0]) != weight.shifted(-1):
            # Windows overlap, so take the last that there is.
            last = self._last(atom)
            digit = logic.extreme("minimum", digit, last.term()) if last else digit
        return {atom: self.normal.term(digit)}

    def _factored(self, monomial: Monomial, scale: Scale) -> tuple[Term, Polynomial]:
        atom = next(atom for atom, _ in monomial if self.span.touches(atom))
        return atom, Polynomial(INTEGER, {monomial: scale}).divided(Polynomial.atom(atom))[0]

    def _last(self, binder: Term) -> Polynomial | None:
        alone = Range((binder,), tuple(c for c in self.span.conditions if free(c) == {binder}))
        ends = self.normal.folds.bounds(alone, binder)
        if not ends:
            return None
        end = ends[1].term()
        # The extent of an extreme is kept above 0, which it is anyway where it matters.
        extents = [arg for arg in end.args if arg is not logic.ONE] if end.op == "maximum" else []
        return self.normal.polynomial(extents[0] if len(extents) == 1 else end).shifted(-1)

    def _unclamped(self, term: Term) -> Term:
        varying = [arg for arg in term.args if self.span.touches(arg)]
        if term.op in ("minimum", "maximum") and len(varying) == 1:
            return self._unclamped(varying[0])
        return logic.remake(term, list(map(self._unclamped, term.args))) if term.op in ("add", "mul") else term
