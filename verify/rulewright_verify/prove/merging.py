"""Several sums as one: a combination of sums is the sum of the same combination of their summands."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rulewright.ir.term import Term
from rulewright_verify.prove import logic
from rulewright_verify.prove.binders import Site, sites
from rulewright_verify.prove.normal import Normalizer
from rulewright_verify.prove.polynomial import Monomial, Polynomial, total
from rulewright_verify.prove.sums import Range


class Merged(NamedTuple):
    """`part` is the sum of `summand` over all values of `point`. If `extents` is known, it is 0 outside that box."""

    part: Polynomial
    summand: Polynomial
    point: tuple[Term, ...]
    extents: tuple[Polynomial, ...] | None


def is_sum(term: Term) -> bool:
    return term.op == "fold" and term.name == "sum" and not term.dtype.is_float


def merges(normal: Normalizer, p: Polynomial) -> Iterator[Merged]:
    """Ways to write some monomials of `p` as one sum, which runs over as many axes as they all share."""
    done: set[Monomial] = set()
    for merged in _along_each_axis(normal, p):
        if not done.issuperset(merged.part.terms):
            done.update(merged.part.terms)
            while (deeper := next(_along_each_axis(normal, merged.summand), None)) and deeper.part == merged.summand:
                extents = merged.extents and deeper.extents and merged.extents + deeper.extents
                square = extents and all(logic.free(n.term()).isdisjoint(merged.point) for n in extents)
                merged = Merged(merged.part, deeper.summand, merged.point + deeper.point, extents if square else None)
            yield merged


def _along_each_axis(normal: Normalizer, p: Polynomial) -> Iterator[Merged]:
    """Binders that index a common array axis, directly or through other sums, are taken to run together."""
    opened = {atom: normal.folds.open(atom) for monomial in p.terms for atom, _ in monomial if is_sum(atom)}
    walks = {
        (atom, binder): sorted({site for site, index in sites(body) if binder in logic.free(index)}) or [("", 0)]
        for atom, (span, body) in opened.items()
        for binder in span.binders
    }
    leader = _leaders(list(walks.values()))
    choices: dict[Monomial, dict[Site, tuple[Term, Term]]] = {monomial: {} for monomial in p.terms}
    for (atom, binder), walked in sorted(walks.items(), key=lambda item: item[1]):
        for monomial, by_axis in choices.items():
            if any(atom is factor for factor, _ in monomial):
                by_axis.setdefault(leader[walked[0]], (atom, binder))
    for axis, _ in Counter(axis for by_axis in choices.values() for axis in by_axis).most_common():
        shared = normal.fresh.position()
        part = {monomial: p.terms[monomial] for monomial, by_axis in choices.items() if axis in by_axis}
        summands, extents = [], []
        for monomial, scale in part.items():
            atom, binder = choices[monomial][axis]
            span, body = opened[atom]
            others = Range(tuple(b for b in span.binders if b is not binder), span.changed({binder: shared}).conditions)
            outside = tuple((a, k - (a is atom)) for a, k in monomial if k - (a is atom))
            inside = normal.folds.sum(others, logic.replace(body, {binder: shared}))
            summands.append(Polynomial(p.dtype, {outside: scale}) * inside)
            extents.append(normal.folds.extent(span, binder))
        box = (extents[0],) if extents[0] and extents.count(extents[0]) == len(extents) else None
        yield Merged(Polynomial(p.dtype, part), total(summands, p.dtype), (shared,), box)


def _leaders(groups: list[list[Site]]) -> dict[Site, Site]:
    leader: dict[Site, Site] = {}
    for group in groups:
        joined = {leader.get(site, site) for site in group}
        first = min(joined)
        leader.update(dict.fromkeys([*group, *(site for site, old in leader.items() if old in joined)], first))
    return leader


def count(extents: tuple[Polynomial, ...]) -> Term:
    return logic.mul(logic.ONE, *(extent.term() for extent in extents))
