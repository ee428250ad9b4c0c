"""The products of a program as lists of factors, among which an inverse is one like any other, and their regrouping."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from rulewright.ir.term import Term
from rulewright.ops.build import make
from rulewright.rewrite.chains import edges_of, factors_of, is_chain_link, turns
from rulewright.rewrite.graph import count_uses
from rulewright.rewrite.grouping import Grouping, Price, Product
from rulewright.rewrite.steps import Steps
from rulewright.rewrite.structure import DIAGONAL, SYMMETRIC, is_turned, unturned

# Grouping takes cubic time, so a longer product is cut in two.
LONGEST = 16
# For the factors from `start` up to `stop`, where the right operand starts; None if any grouping will do.
Splits: TypeAlias = Callable[[int, int], int | None]
# Far above any real price, yet small enough for prices to show beside it.
_LAST_RESORT = 1e13


class Products:
    """`factors` holds those of each product that something other than a longer product reads."""

    def __init__(self, steps: Steps, roots: Sequence[Term], is_applied: Callable[[Term], bool]) -> None:
        self._steps, self._roots, self._cost, self._is_applied = steps, roots, steps.run.cost, is_applied
        self.uses = count_uses(roots, steps.operands)
        # The products that count as one factor of any longer one.
        self._whole: set[Term] = set()
        lengths: dict[Term, int] = {}
        for node in filter(self.is_link, self.uses):
            vectors = (arg for arg in node.args if arg in lengths and arg.rank == 1)
            self._whole.update(arg for arg in vectors if turns(node, arg))
            for arg in sorted(node.args, key=lambda arg: -lengths.get(arg, 1)):
                lengths[node] = sum(1 if x in self._whole else lengths.get(x, 1) for x in node.args)
                self._whole.update([arg] if lengths[node] > LONGEST and arg in lengths else [])
        self._readers: dict[Term, list[str]] = {root: ["result"] for root in roots}
        for node in self.uses:
            for arg in steps.operands(node):
                if arg in lengths and (node not in lengths or arg in self._whole):
                    self._readers.setdefault(arg, []).append(node.op)
        self.factors = {node: self._flat(node, self._whole) for node in lengths if node in self._readers}

    def is_link(self, node: Term) -> bool:
        return is_chain_link(node, self._cost) and node not in self._steps.sealed

    def _flat(self, top: Term, whole: set[Term]) -> list[Term]:
        return factors_of(top, lambda node: self.is_link(node) and node not in whole)

    def is_diagonal_only(self, top: Term) -> bool:
        return top.rank == 2 and top.shape[0] == top.shape[1] and set(self._readers[top]) <= {"diag", "trace"}

    def cheapest(self, may_invert: bool) -> dict[Term, Splits]:
        """The best grouping of each product. With `may_invert`, a diagonal may be had from a whole inverse."""
        numbers: dict[tuple[Term, bool], int] = {}

        def number(factor: Term, mirrored: bool) -> int:
            has_sides = factor.rank == 2 and SYMMETRIC not in self._cost.analysis.structures.of(factor)
            return numbers.setdefault((unturned(factor), has_sides and is_turned(factor) != mirrored), len(numbers))

        products = {}
        for top, factors in self.factors.items():
            letters, mirrors = (tuple(number(x, mirrored) for x in factors) for mirrored in (False, True))
            only = self.is_diagonal_only(top)
            price = self._pricer(factors, letters, mirrors, only, may_invert)
            products[top] = Product(letters, mirrors, price, only)
        grouping = Grouping(list(products.values()))

        def splits(product: Product) -> Splits:
            return lambda start, stop: grouping.split(product, start, stop)

        return {top: splits(product) for top, product in products.items()}

    def _pricer(
        self, factors: list[Term], letters: Sequence[int], mirrors: Sequence[int], only: bool, may_invert: bool
    ) -> Price:
        cost, count, edges = self._cost, len(factors), edges_of(factors, self._cost)
        inverses = [unturned(x) if self._is_applied(unturned(x)) else None for x in factors]
        shares = [self._share_of_work(factor) for factor in factors]

        def price(start: int, split: int, stop: int) -> float:
            m, k, n = edges[start], edges[split], edges[stop]
            alone = [at for at, length in ((start, split - start), (split, stop - split)) if length == 1]
            applied = [(inverse, n if at == start else m) for at in alone if (inverse := inverses[at])]
            if only and stop - start == count and (may_invert or not applied):
                return cost.of_sizes(m, k, 1, 1.0) + sum(cost.price(inverse) for inverse, _ in applied)
            share = min((shares[at] for at in alone), default=1.0)
            if letters[start:split] == mirrors[split:stop][::-1]:
                share *= 0.6
            if all(inverses[start:stop]):
                # This forms an inverse, and a product with that is less accurate than a solve.
                shunned = _LAST_RESORT * (stop - start < count and not (only and may_invert))
                return shunned + cost.of_sizes(m, k, n, share) + sum(cost.price(x) for x in {x for x, _ in applied})
            if applied:
                return cost.factoring.applying(applied[0][0].args[0], applied[0][1])
            return cost.of_sizes(m, k, n, share)

        return price

    def _share_of_work(self, factor: Term) -> float:
        """How much of the work of a dense product is left, given this factor's zeros."""
        if factor.op == "diag" and factor.rank == 2:
            return 0.0
        has_zeros = self._cost.analysis.structures.of(factor) & DIAGONAL
        return 0.6 if has_zeros and not self._cost.factoring.is_plain(factor) else 1.0

    def regrouped(self, wanted: dict[Term, Splits], change: Callable[[Term, Term], Term]) -> list[Term]:
        """The roots with some products regrouped. Each node then goes through `change`, as in `Steps.upwards`."""
        whole: set[Term] = set()

        def regroup(old: Term, new: Term) -> Term:
            if old in wanted and self.is_link(new) and len(self._flat(new, whole)) == len(self.factors[old]):
                new = self._grouped(new, whole, wanted[old], 0, len(self.factors[old]))
            new = change(old, new)
            whole.update([new] if old in self._whole else [])
            return new

        done = self._steps.upwards(self._roots, regroup)
        return [done[root] for root in self._roots]

    def _length(self, term: Term, whole: set[Term]) -> int:
        return len(self._flat(term, whole)) if self.is_link(term) and term not in whole else 1

    def _grouped(self, term: Term, whole: set[Term], splits: Splits, start: int, stop: int) -> Term:
        """This and the next recurse no deeper than a product is long."""
        if stop - start == 1 or (at := splits(start, stop)) is None:
            return term
        left, right = self._split(term, whole, at - start).args
        at = start + self._length(left, whole)
        if at + self._length(right, whole) != stop:
            # A new part happens to be one that counts as a single factor.
            return _times(left, right)
        return _times(self._grouped(left, whole, splits, start, at), self._grouped(right, whole, splits, at, stop))

    def _split(self, term: Term, whole: set[Term], count: int) -> Term:
        """A product regrouped to have so many factors on its left, as far as the rules allow."""
        left, right = term.args
        length = self._length(left, whole)
        if count < length:
            left = self._split(left, whole, count)
            after = _times(left.args[0], _times(left.args[1], right))
        elif count > length and self._length(right, whole) > count - length:
            right = self._split(right, whole, count - length)
            after = _times(_times(left, right.args[0]), right.args[1])
        else:
            return term
        before = _times(left, right)
        return after if self._steps.to(before, after, _regroups) else before


def _regroups(name: str) -> bool:
    return name.endswith("-associate")


def _times(a: Term, b: Term) -> Term:
    return make("matmul", (a, b))
