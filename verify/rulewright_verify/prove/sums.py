"""The normal form of folds.

A sum ranges over all integer points that pass its conditions, and its body is one connected monomial. Binders that
an equation fixes, or that the body does not use, are gone. The others are shifted so that they index an array plainly.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import permutations
from typing import Any, NamedTuple

from rulewright.ir.dtypes import INTEGER, REAL, DType
from rulewright.ir.term import Term, literal, walk
from rulewright_verify.prove import logic
from rulewright_verify.prove.binders import canonical_order, sites
from rulewright_verify.prove.logic import FALSE, TRUE, ZERO, TooHardError, and_, conjuncts, free, mul, replace, within
from rulewright_verify.prove.polynomial import Monomial, Polynomial, monomial_term, product, total
from rulewright_verify.prove.scalar_form import ScalarForm

# Nested sums are flattened into one range. With more binders than this, ordering them takes too long.
_MAX_BINDERS = 40
# Each test on indices can double the pieces into which a range is cut.
_MAX_CASES = 200
# The sum of i ** k over 0 <= i < n is a polynomial in n. For each k: its denominator, and its coefficients.
_POWER_SUMS = {1: (2, (0, -1, 1)), 2: (6, (0, 1, -3, 2)), 3: (4, (0, 0, 1, -2, 1))}


class Range(NamedTuple):
    """Binders, and the conditions that bound them."""

    binders: tuple[Term, ...]
    conditions: tuple[Term, ...]

    def touches(self, term: Term) -> bool:
        return not free(term).isdisjoint(self.binders)

    def varying(self, p: Polynomial) -> Polynomial:
        """The monomials that mention a binder."""
        return Polynomial(p.dtype, {m: s for m, s in p.terms.items() if any(self.touches(atom) for atom, _ in m)})

    def without(self, *gone: Term) -> Range:
        """The range with these binders, and the conditions on them, left out."""
        kept = tuple(condition for condition in self.conditions if free(condition).isdisjoint(gone))
        return Range(tuple(binder for binder in self.binders if binder not in gone), kept)

    def joined(self, binders: Sequence[Term], domain: Term) -> Range:
        if len(self.binders) + len(binders) > _MAX_BINDERS:
            raise TooHardError
        return Range((*self.binders, *binders), (*self.conditions, *conjuncts(domain)))

    def changed(self, changes: dict[Term, Term]) -> Range:
        return Range(self.binders, tuple(replace(condition, changes) for condition in self.conditions))


NOWHERE = Range((), ())


class Folds:
    """With `apart`, a test in one summand does not cut the range of the others. `parted` says if that ever mattered."""

    def __init__(self, normal: ScalarForm, apart: bool) -> None:
        self.normal, self.apart, self.parted = normal, apart, False

    def open(self, folded: Term, outer: Range = NOWHERE) -> tuple[Range, Term]:
        point = self.normal.fresh.positions(logic.arity(folded))
        domain, body = logic.opened(folded, point)
        return outer.joined(point, domain), body

    def _closed(self, kind: str, span: Range, body: Term) -> Term:
        domain = and_(*span.conditions)
        order = span.binders if kind == "lane" else canonical_order(span.binders, body, domain)
        return logic.fold(kind, order, domain, body)

    def _tidy(self, span: Range) -> Range:
        """The conditions in normal form, less the bounds that another plainly implies."""
        kept = conjuncts(self.normal.term(and_(*span.conditions)))
        bounds = {c: self.normal.polynomial(c.args[0]) for c in kept if c.op == "le" and c.args[1] is ZERO}
        for a, b in permutations(bounds, 2):
            if free(a) == free(b) and a in kept and b in kept:
                if (bounds[a] + bounds[b]).shifted(-1).is_nonnegative:
                    return Range(span.binders, (FALSE,))
                if (bounds[a] - bounds[b]).is_nonnegative:
                    kept.remove(b)
        return Range(span.binders, tuple(kept))

    def inside(self, folded: Term) -> Term:
        """A fold with its domain and its body in normal form, and nothing moved out."""
        span, body = self.open(folded)
        body = self.normal.term(body)
        if body.op == "fold" and body.name == folded.name and body.name in ("minimum", "maximum", "all"):
            span, body = self.open(body, span)
        return TRUE if body is TRUE and folded.name == "all" else self._closed(folded.name, self._tidy(span), body)

    def polynomial(self, folded: Term) -> Polynomial:
        if folded.name in ("minimum", "maximum"):
            return Polynomial.atom(self.inside(folded)) if folded.dtype.is_word else self._extreme(folded)
        cases = self._cases(*self.open(folded), apart=self.apart and folded.name == "sum")
        if folded.name == "sum":
            return total((self.sum(span, body) for span, body in cases), folded.dtype)
        return product((self._product(span, body) for span, body in cases), folded.dtype)

    def converted(self, folded: Term, dtype: DType) -> Polynomial:
        """A sum of integers in another ring."""
        span, body = self.open(folded)
        return self.sum(span, logic.cast(body, dtype))

    def _extreme(self, folded: Term) -> Polynomial:
        """The domain is never empty, so what does not vary moves out, and a minimum is a negated maximum."""
        span, body = self.open(folded)
        sign = 1 if folded.name == "maximum" else -1
        p = self.normal.polynomial(body).scaled(sign)
        varying = span.varying(p)
        if varying.terms:
            body = varying.term()
            if body.op == "fold" and body.name == "maximum":
                span, body = self.open(body, span)
            span = self._tidy(span)
            tied = {b for c in span.conditions if len(own := free(c).intersection(span.binders)) > 1 for b in own}
            span = span.without(*(b for b in span.binders if b not in tied and b not in free(body)))
            p = p - varying + Polynomial.atom(self._closed("maximum", span, body))
        return p.scaled(sign)

    def _cases(self, span: Range, body: Term, apart: bool) -> list[tuple[Range, Term]]:
        """The range cut along each test on indices in the body, however deep it lies."""
        done: list[tuple[Range, Term]] = []
        pending = [(span, body)]
        while pending:
            span, body = pending.pop()
            test = next(self._tests(span, body), None)
            if test is None:
                done.append((span, body))
                continue
            if apart and (summands := self._summands(span, body)):
                self.parted = True
                pending += [(span, summand) for summand in summands]
            else:
                ways = ((TRUE, test), (FALSE, logic.not_(test)))
                pending += [(span.joined((), condition), replace(body, {test: outcome})) for outcome, condition in ways]
            if len(done) + len(pending) > _MAX_CASES:
                raise TooHardError
        return done

    def _summands(self, span: Range, term: Term) -> list[Term]:
        """Two or more terms that add up to this one, parted at a sum that has a test in it. Failing that, none."""
        zero = literal(0, term.dtype)
        if not any(self._tests(span, term)):
            return []
        if term.op == "add":
            return list(term.args)
        if term.op == "where" and zero not in term.args and not span.touches(term.args[0]):
            return [logic.where(term.args[0], term.args[1], zero), logic.where(term.args[0], zero, term.args[2])]
        is_linear = term.op in ("mul", "neg") or (term.op == "where" and zero in term.args)
        for at, arg in enumerate(term.args) if is_linear else ():
            if arg.dtype is term.dtype and (parts := self._summands(span, arg)):
                return [logic.remake(term, (*term.args[:at], part, *term.args[at + 1 :])) for part in parts]
        return []

    def _tests(self, span: Range, body: Term) -> Iterator[Term]:
        for node in walk(body, stop=lambda n: not span.touches(n)):
            if node.op == "where" and span.touches(node):
                for test in conjuncts(node.args[0]):
                    if span.touches(test) and logic.is_on_indices(test) and logic.is_ground(test):
                        yield test

    def sum(self, span: Range, body: Term, shifted: bool = False) -> Polynomial:
        """The sum of any body over a range."""
        span, p = self._tidy(span), self.normal.polynomial(body)
        if FALSE in span.conditions:
            return p.scaled(0)
        return total((self._sum(span, m, p.dtype, shifted).scaled(scale) for m, scale in p.terms.items()), p.dtype)

    def _sum(self, span: Range, monomial: Monomial, dtype: DType, shifted: bool) -> Polynomial:
        outside = Polynomial(dtype, {tuple(item for item in monomial if not span.touches(item[0])): 1})
        for condition in span.conditions:
            if not span.touches(condition):
                outside *= self.normal.indicator(condition, dtype)
        span = Range(span.binders, tuple(filter(span.touches, span.conditions)))
        inside = tuple(item for item in monomial if span.touches(item[0]))
        return outside * self._varying_sum(span, inside, dtype, shifted) if span.binders else outside

    def _varying_sum(self, span: Range, monomial: Monomial, dtype: DType, shifted: bool) -> Polynomial:
        wider, factors = span, [literal(1, dtype)]
        for atom, power in monomial:
            if atom.op == "fold" and atom.name == "sum":
                for _ in range(int(power)):
                    wider, inner = self.open(atom, wider)
                    factors.append(inner)
            elif atom.op == "indicator" and (logic.is_on_indices(atom) or self._picks(span, atom.args[0])):
                wider = wider.joined((), atom.args[0])
            else:
                factors.append(monomial_term(((atom, power),), 1, dtype))
        body = mul(*factors)
        if wider != span:
            return self.sum(wider, body)
        removals = (self._solve, self._count, self._powers, self._exclude, self._on_grid)
        for step in (*removals, self._join_blocks, self._merge_axes, self._split_axis):
            if (result := step(span, body)) is not None:
                return result
        if not shifted and (moved := self._shifted(span, body)) != (span, body):
            return self.sum(*moved, shifted=True)
        parts = _components(span, factors[1:])
        atoms = (self._closed("sum", part, mul(factors[0], *inside)) for part, inside in parts)
        return product(map(Polynomial.atom, atoms), dtype)

    def _picks(self, span: Range, test: Term) -> bool:
        """Whether a test fixes a binder, even if by the elements of an array."""
        return logic.picks_position(test) and any(self._linear(test, binder) for binder in span.binders)

    def _linear(self, condition: Term, binder: Term) -> tuple[int, Polynomial] | None:
        """`(c, rest)` for a condition that compares `c * binder + rest` with 0, where c is 1 or -1."""
        if condition.op not in ("eq", "le") or condition.args[0].dtype is not INTEGER:
            return None
        a, b = map(self.normal.polynomial, condition.args)
        found = (a - b).linear_in(binder)
        return (int(found[0]), found[1]) if found and abs(found[0]) == 1 else None

    def bounds(self, span: Range, binder: Term) -> tuple[Polynomial, Polynomial] | None:
        """The first value of a binder and the one after its last, if its conditions say no more than that."""
        ends: dict[int, Polynomial] = {}
        for condition in span.conditions:
            if binder in free(condition):
                found = self._linear(condition, binder)
                if found is None or condition.op != "le":
                    return None
                sign, rest = found
                end = rest.scaled(-1).shifted(1) if sign > 0 else rest
                ends[sign] = self.normal.extreme("minimum" if sign > 0 else "maximum", ends.get(sign, end), end)
        return (ends[-1], ends[1]) if len(ends) == 2 else None

    def _solve(self, span: Range, body: Term) -> Polynomial | None:
        """Remove a binder that can take only one value; if there is a choice, one that the body does not use."""
        for binder in sorted(span.binders, key=free(body).__contains__):
            found = (self._linear(condition, binder) for condition in span.conditions if condition.op == "eq")
            values = [rest.scaled(-sign) for sign, rest in filter(None, found)]
            limits = list(
                filter(None, (self._linear(c, binder) for c in span.conditions if c.op == "le" and binder in free(c)))
            )
            values += [low for sign, low in limits if sign < 0 and (1, low.scaled(-1)) in limits]
            ends = self.bounds(span, binder)
            values += [ends[0]] if ends and ends[0].shifted(1) == ends[1] else []
            for value in values:
                changes = {binder: value.term()}
                return self.sum(span.changed(changes).without(binder), replace(body, changes))
        return None

    def _count(self, span: Range, body: Term) -> Polynomial | None:
        """Turn a binder that the body does not use into the number of its values."""
        for binder in span.binders:
            if binder not in free(body) and (ends := self.bounds(span, binder)):
                rest, count = span.without(binder), ends[1] - ends[0]
                if rest.touches(count.term()):
                    rest = rest.joined((), logic.lt(ZERO, count.term()))
                else:
                    count = self.normal.extreme("maximum", count, count.scaled(0))
                return self.sum(rest, mul(body, logic.cast(count.term(), body.dtype)))
        return None

    def _powers(self, span: Range, body: Term) -> Polynomial | None:
        """Faulhaber's formula, for a binder that occurs only as its own first, second or third power."""
        factors = body.args if body.op == "mul" else (body,)
        for binder in span.binders if body.dtype in (REAL, INTEGER) else ():
            others = [factor for factor in factors if factor is not logic.cast(binder, body.dtype)]
            power, ends = len(factors) - len(others), self.bounds(span, binder)
            if power in _POWER_SUMS and ends and not any(binder in free(factor) for factor in others):
                divisor, scales = _POWER_SUMS[power]
                below = [total(((n**k).scaled(scale) for k, scale in enumerate(scales)), INTEGER) for n in ends]
                multiple = logic.cast((below[1] - below[0]).term(), body.dtype)
                if body.dtype is REAL:
                    amount = mul(multiple, literal(Fraction(1, divisor), REAL))
                else:
                    amount = logic.floordiv(multiple, literal(divisor, INTEGER))
                is_filled = logic.lt(ends[0].term(), ends[1].term())
                return self.sum(span.without(binder).joined((), is_filled), mul(amount, *others))
        return None

    def _exclude(self, span: Range, body: Term) -> Polynomial | None:
        """A sum where `i != j` is the whole sum less the one where `i == j`."""
        for condition in span.conditions:
            if condition.op == "not" and condition.args[0].op == "eq":
                rest = Range(span.binders, tuple(other for other in span.conditions if other is not condition))
                return self.sum(rest, body) - self.sum(rest.joined((), condition.args[0]), body)
        return None

    def _on_grid(self, span: Range, body: Term) -> Polynomial | None:
        """Where `i + r` must be a multiple of a size d, the sum runs over the quotient. If d is 0, that fixes i."""
        for quotient in (node for node in walk(*span.conditions) if node.op == "floordiv" and logic.is_ground(node)):
            dividend, step = quotient.args
            on_grid = self.normal.term(logic.eq(dividend, mul(step, quotient)))
            if on_grid not in span.conditions or span.touches(step) or step.op == "literal":
                continue
            rest = Range(span.binders, tuple(other for other in span.conditions if other is not on_grid))
            at_zero = self.normal.term(logic.eq(dividend, ZERO))
            for binder in span.binders:
                if (found := self.normal.polynomial(dividend).linear_in(binder)) and abs(found[0]) == 1:
                    value = mul(logic.sub(mul(step, binder), found[1].term()), literal(int(found[0]), INTEGER))
                    changes = {quotient: binder, binder: value}
                    coarse = self._tidy(rest.changed(changes))
                    if self._is_confined(coarse, binder):
                        spaced = self.sum(coarse.joined((), logic.ne(step, ZERO)), replace(body, changes))
                        return spaced + self.sum(rest.joined((), and_(logic.eq(step, ZERO), at_zero)), body)
        return None

    def _is_confined(self, span: Range, binder: Term) -> bool:
        """Whether a binder plainly takes finitely many values, whatever the others do."""
        found = (self._linear(condition, binder) for condition in span.conditions if condition.op == "le")
        return {sign for sign, rest in filter(None, found) if not span.touches(rest.term())} == {-1, 1}

    def extent(self, span: Range, binder: Term) -> Polynomial | None:
        """The n of a binder that runs over `0 <= i < n` whatever the others do. None unless n is never negative."""
        ends = self.bounds(span, binder)
        if ends and not ends[0].terms and ends[1].is_nonnegative:
            own = [condition for condition in span.conditions if binder in free(condition)]
            return ends[1] if all(free(c).intersection(span.binders) == {binder} for c in own) else None
        return None

    def _join_blocks(self, span: Range, body: Term) -> Polynomial | None:
        """If j runs over `i * n <= j < (i + 1) * n` for each i below m, it runs once over `0 <= j < m * n`."""
        for i, j in permutations(span.binders, 2):
            blocks = None if i in free(body) else self.extent(span.without(j), i)
            if blocks and (ends := self.bounds(span, j)) and (length := ends[1] - ends[0]).is_nonnegative:
                start = ends[0] - Polynomial.atom(i) * length
                if not span.touches(start.term()) and not span.touches(length.term()):
                    inside = within(logic.sub(j, start.term()), (blocks * length).term())
                    return self.sum(span.without(i, j).joined([j], inside), body)
        return None

    def _merge_axes(self, span: Range, body: Term) -> Polynomial | None:
        """Two binders that occur only as `i * n + j` become one."""
        flat = [index for _, index in sites(body) if len(free(index).intersection(span.binders)) > 1]
        boxes = {b: n for b in span.binders if any(b in free(i) for i in flat) and (n := self.extent(span, b))}
        for i, j in ((i, j) for i in boxes for j in boxes if i is not j):
            both = self.normal.fresh.position()
            merged = self.normal.term(replace(body, {j: logic.sub(both, mul(i, boxes[j].term()))}))
            if i not in free(merged):
                return self.sum(span.without(i, j).joined([both], within(both, (boxes[i] * boxes[j]).term())), merged)
        return None

    def _split_axis(self, span: Range, body: Term) -> Polynomial | None:
        """A binder over m * n values that is divided by n becomes its quotient and its remainder."""
        for node in walk(body, stop=lambda n: not span.touches(n)):
            if node.op == "floordiv" and node.args[0] in span.binders and not free(node.args[1]):
                (binder, divisor), whole = node.args, self.extent(span, node.args[0])
                inner = self.normal.polynomial(divisor)
                outer, rest = whole.divided(inner) if whole else (inner, inner)
                if whole and not rest.terms and inner.is_nonnegative:
                    i, j = self.normal.fresh.positions(2)
                    split = replace(body, {node: i, binder: logic.add(mul(i, divisor), j)})
                    box = and_(within(i, outer.term()), within(j, divisor))
                    return self.sum(span.without(binder).joined([i, j], box), split)
        return None

    def _shifted(self, span: Range, body: Term) -> tuple[Range, Term]:
        """Each binder changed so that it is the plain index of the first array axis that it walks along."""
        for binder in span.binders:
            anchor = min(self._anchors(span, body, binder), key=lambda found: found[0], default=None)
            if anchor is None or anchor[1] is binder:
                continue
            _, index, step, rest = anchor
            moved = mul(logic.sub(binder, rest), literal(1 if step > 0 else -1, INTEGER))
            stride = literal(abs(step), INTEGER)
            changes = {index: binder, binder: logic.floordiv(moved, stride)}
            on_grid = logic.eq(mul(changes[binder], stride), moved) if abs(step) > 1 else TRUE
            span, body = span.changed(changes).joined((), on_grid), replace(body, changes)
        return span, body

    def _anchors(self, span: Range, body: Term, binder: Term) -> Iterator[tuple[tuple[Any, ...], Term, int, Term]]:
        """Each index of the form `step * binder + rest`, after a key by which the plainest comes first."""
        uses = [(site, index) for site, index in sites(body) if binder in free(index)]
        for site, index in uses:
            if logic.is_ground(index) and (found := self.normal.polynomial(index).linear_in(binder)):
                # If the other binders of an index stay in use elsewhere, this one can absorb them.
                others = free(found[1].term()).intersection(span.binders)
                elsewhere = free(replace(body, {index: ZERO})) if others else others
                if not others or (abs(found[0]) == 1 and binder not in elsewhere and others <= elsewhere):
                    step, rest = int(found[0]), found[1]
                    yield (abs(step), site, rest.offset, step < 0), index, step, rest.term()

    def _product(self, span: Range, body: Term) -> Polynomial:
        span, p = self._tidy(span), self.normal.polynomial(body)
        one = Polynomial.constant(1, p.dtype)
        if FALSE in span.conditions or p == one:
            return one
        if len(p.terms) != 1:
            return self._factor_product(span, p.term())
        [(monomial, scale)] = p.terms.items()
        result = one if scale == 1 else self._factor_product(span, literal(scale, p.dtype))
        for atom, power in monomial:
            if atom.op == "exp":
                result *= self.normal.exponential(self.sum(span, atom.args[0]).scaled(power))
            else:
                result *= self._factor_product(span, monomial_term(((atom, 1),), 1, p.dtype)) ** int(power)
        return result

    def _factor_product(self, span: Range, body: Term) -> Polynomial:
        if body.op == "inv":
            return self.normal.inverse(self._product(span, body.args[0]))
        if body.op == "abs" and not body.dtype.is_word:
            return self.normal.absolute(self._product(span, body.args[0]))
        if not span.touches(body) and not body.dtype.is_word:
            count = self.sum(span, literal(1, INTEGER)).term()
            power = logic.call("pow", body, logic.cast(count, REAL) if body.dtype is REAL else count)
            return self.normal.polynomial(power) if count is not ZERO else Polynomial.constant(1, body.dtype)
        if body.op == "fold" and body.name == "prod":
            return self._product(*self.open(body, span))
        span, body = self._shifted(span, body)
        return Polynomial.atom(self._closed("prod", self._tidy(span), self.normal.term(body)))


def _components(span: Range, factors: list[Term]) -> list[tuple[Range, list[Term]]]:
    """The range and the factors, grouped so that no two groups share a binder."""
    groups = [{binder} for binder in span.binders]
    for term in (*factors, *span.conditions):
        linked = [group for group in groups if not free(term).isdisjoint(group)]
        groups = [group for group in groups if group not in linked] + [set().union(*linked)]
    parts = [span.without(*(binder for binder in span.binders if binder not in group)) for group in groups if group]
    return [(part, list(filter(part.touches, factors))) for part in parts]
