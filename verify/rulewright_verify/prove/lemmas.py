"""Facts about sums, products, extremes, `all` and sorts, which the solver would otherwise see only as constants.

A lemma may bring in a new position, its witness. "The maximum of x is x[w]" is true for some w, and the solver is free
to choose w. So adding lemmas never turns formulas that have a model into formulas that have none.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

from rulewright.ir.dtypes import BOOL, REAL
from rulewright.ir.term import Term, literal, walk
from rulewright_verify.prove import logic
from rulewright_verify.prove.binders import sites
from rulewright_verify.prove.elements import is_nan
from rulewright_verify.prove.inverting import Point
from rulewright_verify.prove.logic import (
    ONE,
    TRUE,
    ZERO,
    and_,
    eq,
    ground_terms,
    implies,
    lt,
    ne,
    not_,
    number,
    opened,
    or_,
    same,
    where,
)
from rulewright_verify.prove.matching import Reads, counterparts
from rulewright_verify.prove.merging import count, is_sum, merges
from rulewright_verify.prove.normal import Normalizer
from rulewright_verify.prove.polynomial import Polynomial

# These limits keep a query small enough to solve. Leaving a lemma out can lose a proof, and never makes a false one.
_MAX_FACTS = 1_500
# The most points at which one extreme or `all` is instantiated in a round.
_INSTANCES = 24
# The most single points that are split off one sum.
_POINTS = 4
# The most sums in one Venn diagram, since n of them make 2 ** n regions. A larger group is taken in pairs.
_DOMAINS = 4
# The most pairs that one kind of lemma compares, and the most calls, sums and sorts from which pairs are formed.
_PAIRS = 30
_CALLS = 60
_TOTALS = 40
_SORTS = 12


@dataclass(frozen=True)
class Plan:
    """Which of the costlier lemmas to use.

    `merge` joins the sums of a comparison into one. `points` splits single elements off a sum. `as_written` also takes
    each sum as it stood before the normal form distributed it, since a sum of squares shows its sign only then.
    `paired` does none of that, and only matches folds up point for point, which keeps the query small.
    """

    name: str
    merge: bool = False
    points: bool = False
    as_written: bool = False
    paired: bool = False


PAIRING = Plan("pairing their points", paired=True)
PLANS = (
    Plan("merging sums", merge=True),
    Plan("splitting sums", points=True),
    Plan("the signs of sums as written", points=True, as_written=True),
    Plan("merging and splitting sums", merge=True, points=True, as_written=True),
)


class Lemmas:
    """`facts` holds some formulas in normal form, and the lemmas that each call of `grow` has added about them."""

    def __init__(self, normal: Normalizer, formulas: Sequence[Term], plan: Plan) -> None:
        self.normal, self.fresh, self.plan = normal, normal.fresh, plan
        self.facts: list[Term] = []
        self._contents: list[Term] = []
        self._written: dict[Term, None] = {}
        self._signs: set[tuple[Term, bool]] = set()
        self._done: set[Hashable] = set()
        self._rounds = 0
        for formula in formulas:
            self._state(TRUE, formula)

    def _tidy(self, term: Term) -> Term:
        """The normal form of a term. It is kept, so that the next round adds lemmas about the folds in it."""
        tidy = self.normal.term(term)
        self._contents.append(tidy)
        if self.plan.as_written:
            self._written.update((node, None) for node in ground_terms([term]) if is_sum(node))
        return tidy

    def _state(self, premise: Term, formula: Term) -> None:
        tidy = self._tidy(formula)
        self.facts.append(implies(premise, tidy))
        self._signs.update(_polarities(tidy))

    def _is_new(self, *key: Hashable) -> bool:
        if key in self._done or len(self.facts) > _MAX_FACTS:
            return False
        self._done.add(key)
        return True

    def grow(self) -> bool:
        """Add one round of lemmas, and say whether there were any."""
        before, terms = len(self.facts), ground_terms(self._contents)
        folds = [term for term in terms if term.op == "fold" and term.name != "lane"]
        totals = [f for f in folds if f.name in ("sum", "prod") and not f.dtype.is_float]
        bounds = [f for f in folds if f.name in ("all", "minimum", "maximum")]
        written = list(self._written)
        for folded in bounds:
            self._witness(folded)
        if self.plan.merge:
            self._compare(terms, totals)
        if any(term.op == "log" for term in walk(*self._contents)):
            for folded in totals:
                self._logarithm(folded)
        self._lanes(terms)
        if self.plan.paired:
            for a, b in _twins(totals):
                self._pair(a, b)
        elif totals or written:
            self._split(totals, written, Reads(self.normal, self._contents))
        reads = Reads(self.normal, self._contents)
        for folded in bounds:
            self._instantiate(folded, reads)
        self._rounds += 1
        return len(self.facts) > before

    def _witness(self, folded: Term) -> None:
        """A minimum or maximum equals one of its elements. If an `all` is false, it is false at some point."""
        if (folded.name != "all" or (folded, False) in self._signs) and self._is_new("witness", folded):
            domain, body = opened(folded, self.fresh.positions(logic.arity(folded)))
            if folded.name == "all":
                self._state(not_(folded), and_(domain, not_(body)))
            else:
                self.facts.append(and_(self._tidy(domain), same(folded, self._tidy(body))))

    def _instantiate(self, folded: Term, reads: Reads) -> None:
        """No element exceeds a maximum or is below a minimum, and a true `all` holds at every point.

        This is stated at the points where the formulas read the same arrays, and after the first round at index 0.
        """
        if folded.name == "all" and (folded, True) not in self._signs:
            return
        corner = [(ZERO,) * logic.arity(folded)] if self._rounds and not self.plan.paired else []
        for point in (*reads.points(folded, _INSTANCES, mixed=not self.plan.paired), *corner):
            if self._is_new("instance", folded, point):
                domain, body = opened(folded, point)
                if folded.name == "all":
                    self._state(folded, implies(domain, body))
                else:
                    bounded = same(logic.extreme(folded.name, folded, self._tidy(body)), folded)
                    self.facts.append(implies(self.normal.term(domain), bounded))

    def _pair(self, a: Term, b: Term) -> None:
        """Two sums or products are equal if maps there and back match their points one to one, with equal elements.

        That holds for any two maps, so they are guessed from what each fold reads.
        """
        if not self._is_new("pair", a, b):
            return
        u, v = (self.fresh.positions(logic.arity(folded)) for folded in (a, b))
        for there, back in zip(counterparts(self.normal, a, u, b), counterparts(self.normal, b, v, a), strict=False):
            # Each pair of maps may fail at points of its own.
            p, q = self.fresh.positions(len(u)), self.fresh.positions(len(v))
            image, source = _moved(there, u, p), _moved(back, v, q)
            (in_a, x), (lands_in_b, y) = opened(a, p), opened(b, image)
            forth = implies(in_a, and_(lands_in_b, eq(x, y), *map(eq, _moved(back, v, image), p)))
            onto = implies(opened(b, q)[0], and_(opened(a, source)[0], *map(eq, _moved(there, u, source), q)))
            self._state(ne(a, b), not_(and_(forth, onto)))

    def _logarithm(self, folded: Term) -> None:
        """Either some factor of a product is not positive, or the product is `exp` of the sum of their logarithms."""
        if folded.name == "prod" and folded.dtype is REAL and self._is_new("logarithm", folded):
            point = self.fresh.positions(logic.arity(folded))
            domain, body = opened(folded, point)
            logs = logic.fold("sum", point, domain, logic.call("log", body))
            as_sum = eq(folded, logic.call("exp", logs))
            self._state(TRUE, or_(and_(domain, logic.le(body, number(0, body))), as_sum))

    def _split(self, totals: list[Term], written: list[Term], reads: Reads) -> None:
        """Split each sum or product alone, and also together with the others that have the same body."""
        groups: dict[Hashable, list[Term]] = {}
        for folded in totals:
            groups.setdefault((folded.attrs, folded.args[1]), []).append(folded)
        sets = [[folded] for folded in dict.fromkeys([*totals, *written])]
        for group in groups.values():
            sets += [group] if 1 < len(group) <= _DOMAINS else map(list, list(combinations(group, 2))[:_PAIRS])
        for folded in written:
            if self._is_new("written", folded):
                self.facts.append(eq(folded, self._tidy(folded)))
        for folds in sets:
            points = reads.points(folds[0], _POINTS) if self.plan.points else []
            if self._is_new("regions", *folds, *points):
                self._regions(folds, points)

    def _regions(self, folds: list[Term], points: list[Point]) -> None:
        """Write sums of one body over different ranges in terms of pieces that they share. Products go the same way.

        The pieces are the given points, and what is left of each region of the ranges' Venn diagram. A region's total
        is a new unknown. If that is not 0, the region has a point; for a lone sum, the element there has its sign.
        """
        first = folds[0]
        combine, neutral = (logic.add, number(0, first)) if first.name == "sum" else (logic.mul, number(1, first))
        pieces: dict[Term, list[Term]] = {folded: [] for folded in folds}
        for at, point in enumerate(points):
            value, is_first = self._tidy(opened(first, point)[1]), _is_none_of(point, points[:at])
            for folded in folds:
                pieces[folded].append(where(and_(self.normal.term(opened(folded, point)[0]), is_first), value, neutral))
        for members in filter(any, product((True, False), repeat=len(folds))):
            rest, witness = self.fresh.unknown(first.dtype), self.fresh.positions(logic.arity(first))
            domains = [self.normal.term(opened(folded, witness)[0]) for folded in folds]
            inside = and_(*(d if member else not_(d) for d, member in zip(domains, members, strict=True)))
            like = _resembles(first, self._tidy(opened(first, witness)[1]), rest) if len(folds) == 1 else TRUE
            self.facts.append(or_(eq(rest, neutral), and_(inside, _is_none_of(witness, points), like)))
            for folded, member in zip(folds, members, strict=True):
                pieces[folded] += [rest] if member else []
        self.facts += [eq(folded, combine(*parts)) for folded, parts in pieces.items()]

    def _compare(self, terms: list[Term], totals: list[Term]) -> None:
        """Merge the sums in `a - b`, wherever it may matter whether `a` equals `b`.

        That is so for the sides of a comparison, for like operands of two calls of one function, and for two sums over
        the same arrays. Two such products that differ must differ in some factor.
        """
        pairs = [term.args for term in terms if term.op in ("eq", "lt", "le", "minimum", "maximum")]
        calls = [t for t in terms if t.args and t.op not in ("fold", "add", "mul", "where") and t.dtype is not BOOL]
        like = [
            (a, b) for a, b in combinations(calls[:_CALLS], 2) if (a.op, a.attrs, a.dtype) == (b.op, b.attrs, b.dtype)
        ]
        pairs += [pair for a, b in like[:_PAIRS] for pair in zip(a.args, b.args, strict=False)]
        twins = [(a, b) for a, b in _twins(totals) if logic.arity(a) == logic.arity(b)]
        for a, b in (*pairs, *twins):
            if a.dtype is not b.dtype or a.dtype is BOOL or a.dtype.is_float or "lane" in (a.name, b.name):
                continue
            if "fold" in logic.operators(a) | logic.operators(b) and self._is_new("compare", a, b):
                self._merge(self.normal.polynomial(a) - self.normal.polynomial(b))
                if (a, b) in twins and a.name == "prod":
                    point = self.fresh.positions(logic.arity(a))
                    self._state(ne(a, b), ne(*(where(*opened(f, point), number(1, f)) for f in (a, b))))

    def _merge(self, p: Polynomial) -> None:
        """Write `p` as `sum(s) + rest`, and state two facts about signs.

        If `sum(s)` is not 0, some `s[i]` has its sign. And if the sum has n > 0 points, `p` is the mean of
        `n * s[i] + rest`; so if `p` is not 0, one of those has its sign.
        """
        zero = literal(0, p.dtype)
        for merged in merges(self.normal, p):
            part, summand, rest = merged.part.term(), merged.summand.term(), (p - merged.part).term()
            if len(merged.part.terms) > 1:
                self._has_sign(TRUE, part, summand, TRUE)
            if rest is not zero and merged.extents and not p.dtype.is_word:
                # The two facts may hold at different points, so this one needs a new witness.
                other = dict(zip(merged.point, self.fresh.positions(len(merged.point)), strict=True))
                box = and_(*(logic.within(other[i], n.term()) for i, n in zip(other, merged.extents, strict=True)))
                points = count(merged.extents)
                scaled = logic.add(logic.mul(logic.cast(points, p.dtype), logic.replace(summand, other)), rest)
                self._has_sign(lt(ZERO, points), p.term(), scaled, box)
                self.facts.append(or_(and_(*(lt(ZERO, n.term()) for n in merged.extents)), eq(part, zero)))

    def _has_sign(self, premise: Term, whole: Term, part: Term, inside: Term) -> None:
        """Given `premise`, if `whole` is not 0, then `part` has its sign, at a witness for which `inside` holds."""
        zero, tidy = number(0, whole), self._tidy(part)
        self._contents.append(self.normal.term(eq(part, zero)))
        self.facts.append(implies(and_(premise, ne(whole, zero)), and_(inside, _same_side(tidy, whole))))

    def _lanes(self, terms: list[Term]) -> None:
        """Lemmas about sorts, and about float sums: two of those can differ only if their operands differ."""
        orders = [term for term in terms if term.op == "order"][:_SORTS]
        for order in orders:
            if self._is_new("order", order):
                self._order(order)
            if self._rounds and self._is_new("onto", order.args[0]):
                self._onto(order.args[0])
        for a, b in combinations(orders, 2):
            if self._is_new("orders", a, b):
                self._state(TRUE, _sorted(a, b) if a.args[0] is b.args[0] else self._same_order(a, b))
        opaque = [term for term in terms if term.op == "opaque_at"][:_SORTS]
        for a, b in combinations(opaque, 2):
            if a.attrs == b.attrs and self._is_new("opaque", a, b):
                self._state(not_(same(a, b)), or_(*map(self._differ, a.args, b.args)))

    def _order(self, order: Term) -> None:
        """`order(lane, i)` is the place in the lane from which a stable sort takes its element i.

        That place is inside the lane. If it is not i, two neighbours in the lane are out of order.
        """
        lane, i = order.args
        w = self.fresh.position()
        (here, a), (there, b) = opened(lane, [w]), opened(lane, [logic.add(w, ONE)])
        self._state(TRUE, implies(opened(lane, [i])[0], opened(lane, [order])[0]))
        self._state(ne(order, i), and_(here, there, _before(b, a)))

    def _onto(self, lane: Term) -> None:
        """Every element of a lane ends up somewhere in its sort."""
        for point in Reads(self.normal, self._contents).points(lane, _POINTS):
            source = self.fresh.position()
            comes = eq(logic.node("order", (lane, source), source.dtype), point[0])
            self._state(TRUE, implies(opened(lane, point)[0], and_(opened(lane, [source])[0], comes)))

    def _same_order(self, a: Term, b: Term) -> Term:
        """Two sorts take element i from the same place, unless the lanes differ in length or in the order of a pair."""
        u, v = self.fresh.positions(2)
        (a_u, x_u), (a_v, x_v), (b_u, y_u), (_, y_v) = (opened(o.args[0], [w]) for o in (a, b) for w in (u, v))
        unlike = and_(a_u, a_v, ne(_before(x_u, x_v), _before(y_u, y_v)))
        return or_(ne(a_u, b_u), unlike, ne(a.args[1], b.args[1]), eq(a, b))

    def _differ(self, a: Term, b: Term) -> Term:
        """That two operands differ: two numbers, or two arrays at some point."""
        if a.name != "lane" or a.op != "fold":
            return ne(a, b)
        point = self.fresh.positions(logic.arity(a))
        (inside, x), (_, y) = opened(a, point), opened(b, point)
        return and_(inside, not_(same(x, y)))


def _polarities(formula: Term) -> Iterator[tuple[Term, bool]]:
    """Each `all` in a formula: with True where it is asserted, with False where it is denied, and else with both."""
    pending = [(formula, True)]
    while pending:
        part, sign = pending.pop()
        if part.op in ("and", "or", "not"):
            pending += [(arg, sign != (part.op == "not")) for arg in part.args]
        elif part.op == "fold":
            yield part, sign
        elif "fold" in logic.operators(part):
            yield from ((node, each) for node in ground_terms([part]) if node.op == "fold" for each in (True, False))


def _is_none_of(point: Point, others: Sequence[Point]) -> Term:
    return and_(*(or_(*map(ne, point, other)) for other in others))


def _same_side(part: Term, whole: Term) -> Term:
    """That `part` has the sign of `whole`, which is not 0. Words wrap, so there `part` is only known not to be 0."""
    zero = number(0, whole)
    return ne(part, zero) if whole.dtype.is_word else where(lt(whole, zero), lt(part, zero), lt(zero, part))


def _resembles(folded: Term, element: Term, whole: Term) -> Term:
    """What is true of at least one element, if `whole` is a sum that is not 0 or a product that is not 1."""
    if folded.name == "sum":
        return _same_side(element, whole)
    zero, one = number(0, whole), number(1, whole)
    if whole.dtype.is_word:
        return ne(element, one)
    return and_(
        ne(element, one), implies(lt(whole, zero), lt(element, zero)), implies(eq(whole, zero), eq(element, zero))
    )


def _twins(totals: list[Term]) -> list[tuple[Term, Term]]:
    """The pairs of sums, or of products, over the same arrays."""
    kinds = {f: (f.name, f.dtype, {site[0] for site, _ in sites(f)}) for f in totals[:_TOTALS]}
    return [(a, b) for a, b in combinations(kinds, 2) if kinds[a] == kinds[b]][:_PAIRS]


def _moved(terms: Point, old: Point, new: Point) -> Point:
    return tuple(logic.replace(term, dict(zip(old, new, strict=True))) for term in terms)


def _before(x: Term, y: Term) -> Term:
    """The order of a sort, in which NaN comes last."""
    return or_(lt(x, y), and_(not_(is_nan(x)), is_nan(y))) if x.dtype.is_float else lt(x, y)


def _sorted(a: Term, b: Term) -> Term:
    """Two elements of one sort are in order, and equal ones keep the order that they had in the lane."""
    lane, claims = a.args[0], []
    for first, second in ((a, b), (b, a)):
        x, y = opened(lane, [first])[1], opened(lane, [second])[1]
        ordered = or_(_before(x, y), and_(not_(_before(y, x)), lt(first, second)))
        claims.append(implies(lt(first.args[1], second.args[1]), ordered))
    return implies(and_(opened(lane, a.args[1:])[0], opened(lane, b.args[1:])[0]), and_(*claims))
