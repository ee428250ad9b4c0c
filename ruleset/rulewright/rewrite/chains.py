"""The best order for a long chain of matrix products, reached one proved rule at a time.

An e-graph needs about n**4 / 24 matches to hold every order of n matrices. Dynamic programming finds the best directly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rulewright.ir.term import Term
from rulewright.ops.build import make
from rulewright.rewrite.cost import CostModel
from rulewright.rewrite.graph import count_uses
from rulewright.rewrite.index import Index
from rulewright.rewrite.run import Run
from rulewright.rewrite.steps import Steps
from rulewright.rewrite.watch import FREE

# The e-graph finds the order of a shorter chain by itself.
_SHORTEST = 4
# Ordering takes cubic time, so a longer chain is left as it is.
_LONGEST = 100
# How many elements of memory traffic take as long as one multiplication and addition.
_TRAFFIC = 10


def order_chains(run: Run, index: Index, roots: list[Term]) -> list[Term]:
    cost = run.cost
    uses = count_uses(roots, cost.operands)
    if sum(node.op == "matmul" for node in uses) < _SHORTEST - 1:
        return roots
    levels = run.watch.levels(roots, uses)

    links = {node for node in uses if is_chain_link(node, cost) and node.shape}
    inner = {arg for node in links for arg in node.args if arg in links and uses[arg] == 1}
    # A product that gives a vector may only stand at an end.
    inner -= {arg for node in links for arg in node.args if arg.rank == 1 and turns(node, arg)}
    done: dict[Term, Term] = {}
    for node in uses:
        operands = cost.operands(node)
        done[node] = cost.rebuild(node, [done[arg] for arg in operands]) if operands else node
        if node in links and node not in inner:
            factors = [done[factor] for factor in factors_of(node, inner.__contains__)]
            if _SHORTEST <= len(factors) <= _LONGEST:
                done[node] = _Chain(run, index, factors, levels.get(node, FREE)).reordered(done[node], node, inner)
    return [done[root] for root in roots]


def is_chain_link(node: Term, cost: CostModel) -> bool:
    """Whether this is a product of dense matrices or vectors."""
    return node.op == "matmul" and all(arg.rank in (1, 2) and cost.storage.stored(arg) is None for arg in node.args)


def turns(product: Term, vector: Term) -> bool:
    """Whether a vector that was made as a column is used as a row, or the other way round."""
    return vector.op == "matmul" and (vector.args[0].rank == 1) != (product.args[0] is vector)


def factors_of(top: Term, is_inner: Callable[[Term], bool]) -> list[Term]:
    """The factors of a product from left to right, looking inside the products that `is_inner` picks."""
    found, stack = [], list(top.args[::-1])
    while stack:
        node = stack.pop()
        if is_inner(node):
            stack += node.args[::-1]
        else:
            found.append(node)
    return found


def edges_of(factors: Sequence[Term], cost: CostModel) -> list[float]:
    """The rows of the first factor, then the columns of each. A vector is a row if it is first, and else a column."""
    first, *rest = factors
    rows = cost.size(first.shape[0]) if first.rank == 2 else 1
    return [rows, cost.size(first.shape[-1]), *(cost.size(each.shape[1]) if each.rank == 2 else 1 for each in rest)]


class _Chain:
    """Trees over the factors are held as the split point of each span."""

    def __init__(self, run: Run, index: Index, factors: Sequence[Term], level: int) -> None:
        self.run, self.factors, self.steps = run, factors, Steps(run, index, level=level)

    def reordered(self, term: Term, original: Term, inner: set[Term]) -> Term:
        taken = len(self.run.steps)
        result = self._regrouped(term, original, inner)
        if result is not term and self._price(result) < 0.99 * self._price(term):
            return result
        del self.run.steps[taken:]
        return term

    def _regrouped(self, term: Term, original: Term, inner: set[Term]) -> Term:
        splits = self._written(original, inner)
        wanted = self._best()
        terms = self._terms(splits)
        spans = [(0, len(self.factors))]
        for start, stop in spans:
            if stop - start > 1:
                if not self._raise(splits, terms, start, stop, wanted[start, stop]):
                    return term
                spans += [(start, wanted[start, stop]), (wanted[start, stop], stop)]
        return self._terms(splits)[0, len(self.factors)]

    def _price(self, term: Term) -> float:
        nodes = count_uses([term], lambda node: () if node in self.factors else node.args)
        return sum(self.run.cost.price(node) for node in nodes if node not in self.factors)

    def _written(self, top: Term, inner: set[Term]) -> dict[tuple[int, int], int]:
        splits = {}
        pending = [(top, 0, len(self.factors))]
        for node, start, stop in pending:
            left, right = node.args
            middle = splits[start, stop] = start + (len(factors_of(left, inner.__contains__)) if left in inner else 1)
            pending += [part for part in ((left, start, middle), (right, middle, stop)) if part[0] in inner]
        return splits

    def _best(self) -> dict[tuple[int, int], int]:
        edges, count = edges_of(self.factors, self.run.cost), len(self.factors)
        least = {(at, at + 1): 0.0 for at in range(count)}
        splits = {}
        for length in range(2, count + 1):
            for i, j in zip(range(count), range(length, count + 1), strict=False):
                m, n = edges[i], edges[j]
                least[i, j], splits[i, j] = min(
                    (least[i, k] + least[k, j] + m * edges[k] * n + _TRAFFIC * ((m + n) * edges[k] + m * n), k)
                    for k in range(i + 1, j)
                )
        return splits

    def _terms(self, splits: dict[tuple[int, int], int]) -> dict[tuple[int, int], Term]:
        terms = {(at, at + 1): factor for at, factor in enumerate(self.factors)}
        for start, stop in sorted(splits, key=lambda span: span[1] - span[0]):
            terms[start, stop] = make("matmul", (terms[start, splits[start, stop]], terms[splits[start, stop], stop]))
        return terms

    def _raise(
        self, splits: dict[tuple[int, int], int], terms: dict[tuple[int, int], Term], start: int, stop: int, at: int
    ) -> bool:
        """Rotate the tree over a span until it splits at `at`."""
        path = [(start, stop)]
        while (middle := splits[path[-1]]) != at:
            path.append((path[-1][0], middle) if at < middle else (middle, path[-1][1]))
        for i, j in reversed(path[:-1]):
            middle = splits[i, j]
            before = make("matmul", (terms[i, middle], terms[middle, j]))
            gone, new = ((i, middle), (at, j)) if at < middle else ((middle, j), (i, at))
            del splits[gone]
            splits[new], splits[i, j] = middle, at
            terms[new] = make("matmul", (terms[new[0], middle], terms[middle, new[1]]))
            terms[i, j] = make("matmul", (terms[i, at], terms[at, j]))
            if not self.steps.to(before, terms[i, j]):
                return False
        return True
