"""Choosing the points at which to look inside a fold: those where the rest of the query reads the same arrays."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice, permutations, product

from rulewright.ir.dtypes import INTEGER
from rulewright.ir.term import Term, literal, walk
from rulewright_verify.prove import logic
from rulewright_verify.prove.binders import Site, sites
from rulewright_verify.prove.inverting import Point, inverted
from rulewright_verify.prove.logic import ZERO, free, is_ground
from rulewright_verify.prove.normal import Normalizer
from rulewright_verify.prove.products import is_nonlinear

# The most orders in which the reads of two folds are matched up.
_ORDERS = 24


class Reads:
    """The array elements that some formulas read."""

    def __init__(self, normal: Normalizer, formulas: Sequence[Term]) -> None:
        self.normal = normal
        self.by_site: dict[Site, dict[Term, None]] = {}
        for site, index in sites(*formulas):
            if is_ground(index):
                self.by_site.setdefault(site, {})[index] = None
        nodes = walk(*formulas)
        self.elements = [node for node in nodes if node.op == "at" and node.args and is_ground(node)]
        self.positions = [node for node in nodes if node.op == "position"]

    def points(self, folded: Term, limit: int, mixed: bool = True) -> list[Point]:
        """First the points at which the body reads an element that is read elsewhere; then mixtures of them."""
        span, body = self.normal.folds.open(folded)
        binders = span.binders
        found: dict[Point, None] = {}
        for pattern in (node for node in walk(body) if node.op == "at" and free(node).issuperset(binders)):
            for element in self.elements:
                if element.name.rstrip("?") == pattern.name.rstrip("?"):
                    pairs = list(zip(pattern.args, element.args, strict=True))
                    if len(found) < limit and (point := inverted(self.normal, span, pairs)):
                        found[point] = None
        if not mixed:
            return list(found)
        patterns = list(sites(body))
        choices = []
        for binder in binders:
            reads = ((p, e) for site, p in patterns if binder in free(p) for e in self.by_site.get(site, ()))
            values = dict.fromkeys(v for p, e in reads for v in self._solved(p, e, binder, binders))
            choices.append(list(values) or [ZERO, *self.positions])
        found.update(dict.fromkeys(islice(product(*choices), limit)))
        return list(found)[:limit]

    def _solved(self, pattern: Term, index: Term, binder: Term, binders: Sequence[Term]) -> list[Term]:
        """The values of a binder at which `pattern` may be `index`."""
        if binder not in free(pattern) or not is_ground(pattern):
            return []
        linear = self.normal.polynomial(pattern).linear_in(binder)
        if linear is None or not free(linear[1].term()).isdisjoint(binders):
            return [index, *self.positions[:4]]
        moved = (self.normal.polynomial(index) - linear[1]).scaled(1 if linear[0] > 0 else -1)
        return [logic.floordiv(moved.term(), literal(abs(int(linear[0])), INTEGER))]


def _reads(body: Term, binders: Sequence[Term]) -> list[Term]:
    found = (node for node in walk(body) if node.op == "at" and is_ground(node) and free(node).intersection(binders))
    return sorted(found, key=lambda node: node.name)


def counterparts(normal: Normalizer, source: Term, point: Point, target: Term) -> list[Point]:
    """Points at which the fold `target` may read all that `source` reads at `point`."""
    span, body = normal.folds.open(target)
    own = normal.fresh.positions(len(point))
    elements, patterns = _reads(logic.opened(source, own)[1], own), _reads(body, span.binders)
    names, moved = [node.name for node in patterns], dict(zip(own, point, strict=True))
    found = []
    for order in islice(permutations(elements), _ORDERS):
        if [node.name for node in order] == names:
            indices = (normal.term(logic.replace(index, moved)) for node in order for index in node.args)
            pairs = list(zip((index for node in patterns for index in node.args), indices, strict=True))
            found.append(inverted(normal, span, pairs))
    return list(dict.fromkeys(filter(None, found)))


def is_rearranged(folded: Term) -> bool:
    """Whether a fold runs in blocks, or reads at an index that has a product, a quotient or several positions."""
    indices = (index for _, index in sites(folded) if index.args and not is_ground(index))
    is_blocked = any(is_nonlinear(node) and not is_ground(node) for node in walk(folded.args[0]))
    return is_blocked or any(
        len(free(i)) > 1 or not logic.operators(i).isdisjoint(("mul", "floordiv")) for i in indices
    )
