"""The search for the cheapest way to compute products of matrices and inverses.

An e-graph would spend its budget on the groupings of one long product. This search treats a product as a list of
factors. It tries each rule on each few neighbours, groups what results in the best way, and keeps the best move
until none gains. Every step is the application of a rule, judged like any other.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from functools import reduce
from itertools import chain
from typing import NamedTuple

from rulewright.ir.term import Term
from rulewright.ops.build import make
from rulewright.rewrite.accuracy import Safeguard
from rulewright.rewrite.explore import LARGEST_PROGRAM, is_light
from rulewright.rewrite.factoring import FACTORING, count_choleskys
from rulewright.rewrite.graph import count_uses
from rulewright.rewrite.index import Index
from rulewright.rewrite.opening import ROUTINE, Opening
from rulewright.rewrite.products import Products, Splits
from rulewright.rewrite.result import Step
from rulewright.rewrite.run import Run
from rulewright.rewrite.steps import Steps
from rulewright.rewrite.structure import ORTHONORMAL, is_turned, unturned

_PATTERNED = frozenset({"kron", "block_diag"})
# A rule may take a product apart at a factor with one of these on top, and then gains most on all the rest at once.
_SPLITTING = _PATTERNED | {"add", "sub", "outer"}
# Trying a move takes about this many nanoseconds for each node of the program.
_EFFORT_A_NODE = 150_000
# The search may take as long as this many calls of the program as it stands, and at most this many nanoseconds.
_CALLS_OF_EFFORT, _MOST_EFFORT = 200, 4e8
# A program that is too long for this many tries is only regrouped.
_FEWEST_TRIES = 6
# A move must leave no more than this share of the cost.
_WORTH_A_MOVE = 0.97
# The same for the whole search.
_WORTH_KEEPING = 0.99
# So many moves that look alike are taken to come from a loop.
_FEWEST_TURNS = 3
# Rules that only reorder operands or move a transpose lead nowhere that grouping does not.
_IDLE = re.compile(r".*-(associate|commute|transpose)|transpose-.*|diag-mat(mul|vec)|(matmul|vecmat)-diag")


class _Move(NamedTuple):
    """A step, and the factors that must first be grouped as its left side: so many from the left, then the rest."""

    step: Step
    window: tuple[Term, ...] = ()
    split: int = 0


class _Outcome(NamedTuple):
    """An open program with the steps that led to it, and the finished program with its further steps and its cost.

    `witnesses` is what `Run.witnesses` must be if the finished program is kept.
    """

    state: list[Term]
    moves: list[Step]
    roots: list[Term]
    finishing: list[Step]
    cost: float
    witnesses: int


def has_matrix_algebra(run: Run, nodes: Collection[Term]) -> bool:
    """Whether the search could gain: by an inverse, by structure, or by a product that is another's transpose."""
    if run.exact or run.safeguard is Safeguard.FALLBACK:
        return False
    pairs = set()
    for node in nodes:
        if node.op in FACTORING or node.op in _PATTERNED:
            return True
        if node.op == "matmul" and node.rank == 2:
            a, b = ((unturned(arg), is_turned(arg)) for arg in node.args)
            if ((b[0], not b[1]), (a[0], not a[1])) in pairs:
                return True
            pairs.add((a, b))
    return bool(run.analysis.structures.stated)


def search_products(run: Run, index: Index, roots: list[Term], tidy: Callable[[list[Term]], list[Term]]) -> list[Term]:
    """The cheapest program found. `tidy` applies the rules that gain by themselves."""
    nodes = count_uses(roots, run.cost.operands)
    earlier, before = run.steps, run.cost.total(roots)
    if len(nodes) > LARGEST_PROGRAM or is_light(len(nodes), before):
        return roots
    best = _Search(Steps(run, index, run.watch.levels(roots, nodes)), nodes, tidy).best(roots, before)
    if best.cost >= _WORTH_KEEPING * before:
        run.steps = earlier
        return roots
    run.steps = [*earlier, *dict.fromkeys([*best.moves, *best.finishing])]
    run.witnesses = max(run.witnesses, best.witnesses)
    return best.roots


class _Search:
    def __init__(self, steps: Steps, nodes: Collection[Term], tidy: Callable[[list[Term]], list[Term]]) -> None:
        self._steps, self._run, self._tidy = steps, steps.run, tidy
        self._opening = Opening(steps, nodes)
        self._effort = _EFFORT_A_NODE * len(nodes)

    def best(self, roots: list[Term], cost: float) -> _Outcome:
        self._run.steps = []
        best = self._finished(self._opening.opened(roots))
        tries = int(min(_CALLS_OF_EFFORT * cost, _MOST_EFFORT) / self._effort)
        if self._effort * _FEWEST_TRIES > _MOST_EFFORT:
            return best
        failed: set[Step] = set()
        while tries > 0:
            products = Products(self._steps, best.state, self._opening.is_applied)
            groups = _grouped(move for move in self._moves(products) if move.step not in failed)[:tries]
            tries -= len(groups)
            outcomes = {group: self._tried(best, products, group) for group in groups}
            # What gains nothing now seldom does after another move, and what does gain is tried again.
            idle = (group for group, found in outcomes.items() if found.cost >= _WORTH_A_MOVE * best.cost)
            failed.update(move.step for group in idle for move in group)
            found = min(outcomes.values(), key=lambda outcome: outcome.cost, default=best)
            if found.cost >= _WORTH_A_MOVE * best.cost:
                break
            best = found
        return best

    def _finished(self, state: list[Term]) -> _Outcome:
        run, opening = self._run, self._opening
        moves, declined, run.steps = run.steps, dict(run.declined), []
        factored = opening.by_cholesky(state)
        witnesses = count_choleskys(factored) if opening.has_hoped else 0
        products = Products(self._steps, factored, opening.is_applied)
        grouped = products.regrouped(products.cheapest(opening.may_invert), opening.keeping_explicit)
        roots = self._tidy(opening.closed(opening.mirrored(grouped)))
        run.declined = declined
        return _Outcome(state, moves, roots, run.steps, run.cost.total(roots), witnesses)

    def _tried(self, start: _Outcome, products: Products, moves: tuple[_Move, ...]) -> _Outcome:
        self._run.steps, step = list(start.moves), moves[0].step
        places = ((top, _exposing(factors, move)) for top, factors in products.factors.items() for move in moves)
        exposed = products.regrouped({top: splits for top, splits in places if splits}, self._opening.keeping_explicit)
        outline = _outline(step.before)

        def change(old: Term, new: Term) -> Term:
            if len(moves) > 1 and _outline(old) == outline:
                # Its operands have changed with the turns before it, so the rule is matched again.
                return self._steps.by(new, step.rule)
            if old is step.before:
                self._run.steps.append(step)
                return step.after
            return self._opening.keeping_explicit(old, new)

        done = self._steps.upwards(exposed, change)
        return self._finished(self._opening.opened([done[root] for root in exposed]))

    def _moves(self, products: Products) -> Iterator[_Move]:
        """The moves at the largest matrices come first, in case not all can be tried."""
        sites: list[tuple[Term, tuple[Term, ...], int]] = []
        for node in products.uses:
            operands = map(unturned, self._steps.operands(node))
            is_near = any(x.op in FACTORING or x.op in _PATTERNED or products.is_link(x) for x in operands)
            if (is_near or node.op in FACTORING) and node not in self._steps.sealed and not products.is_link(node):
                sites.append((node, (), 0))
        for factors in products.factors.values():
            for start, split, stop in self._windows(factors):
                site = _product([_product(factors[start:split]), _product(factors[split:stop])])
                sites.append((site, tuple(factors[start:stop]), split - start))
        elements = self._run.cost.elements
        for site, window, split in sorted(sites, key=lambda site: -max(map(elements, site[1] or site[0].args))):
            yield from (_Move(step, window, split) for step in self._steps.options(site, _is_move))

    def _windows(self, factors: list[Term]) -> Iterator[tuple[int, int, int]]:
        """Where the two operands of a left side may start and end, around each factor that a rule could use."""
        count = len(factors)
        for at, factor in enumerate(map(unturned, factors)):
            if factor.op in _SPLITTING:
                found = [(at, at + 1, count), (0, at, at + 1), (at, at + 1, at + 2), (at - 1, at, at + 1)]
            elif factor.op in FACTORING or ORTHONORMAL in self._run.analysis.structures.of(factor):
                found = [(at, at + 1, at + 2), (at - 1, at, at + 1), (at, at + 2, at + 3)]
            else:
                found = []
            yield from ((start, split, stop) for start, split, stop in found if 0 <= start < split < stop <= count)


def _grouped(moves: Iterable[_Move]) -> list[tuple[_Move, ...]]:
    """Each move alone, except that those which every turn of a loop repeats are tried together."""
    alike: dict[Hashable, list[_Move]] = {}
    for move in dict.fromkeys(moves):
        alike.setdefault((move.step.rule, _outline(move.step.before)), []).append(move)
    groups = ([tuple(each)] if len(each) >= _FEWEST_TURNS else zip(each) for each in alike.values())
    return list(chain.from_iterable(groups))


def _outline(term: Term) -> Hashable:
    return term.op, *((arg.op, arg.shape) for arg in term.args)


def _is_move(name: str) -> bool:
    return name not in ROUTINE and not _IDLE.fullmatch(name)


def _product(factors: list[Term]) -> Term:
    return reduce(lambda a, b: make("matmul", (a, b)), factors)


def _exposing(factors: list[Term], move: _Move) -> Splits | None:
    """A grouping of these factors in which the left side of the move appears, if they hold its window."""
    length = len(move.window)
    places = (at for at in range(len(factors)) if length and tuple(factors[at : at + length]) == move.window)
    first = next(places, None)
    if first is None:
        return None

    def splits(start: int, stop: int) -> int | None:
        last = first + length
        if stop <= first or start >= last:
            return None
        if (start, stop) == (first, last):
            return first + move.split
        if start < first:
            return first
        return last if stop > last else stop - 1

    return splits
