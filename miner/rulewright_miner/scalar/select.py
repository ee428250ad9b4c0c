"""Choosing candidates: few equations that between them explain every coincidence in a layer."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from rulewright_miner.engine.explanation import Explanation
from rulewright_miner.engine.nodes import ID, Index, Ints, joined
from rulewright_miner.engine.trees import Condition, Equation, Guard, Tree, holes, renamed, size
from rulewright_miner.jobs import Job
from rulewright_miner.scalar.layer import Layer
from rulewright_miner.scalar.symmetry import are_first

# A layer is dealt out in hands of about this many terms.
_HAND, _MOST_HANDS = 12_000, 64


def usable_directions(equations: Sequence[Equation]) -> list[tuple[int, Equation]]:
    """Each direction with its equation's position. One that starts from a lone variable would match everything."""
    return [
        (at, direction)
        for at, equation in enumerate(equations)
        for direction in equation.directions()
        if not isinstance(direction.left, int)
    ]


def select(layer: Layer, known: Sequence[Equation], false: Collection[Equation], job: Job, name: str) -> list[Equation]:
    """Candidates for what `known` leaves unexplained, the most general first. Those in `false` are passed over.

    A large layer is dealt out by classes. The first hands find the general rules, so the others, which go to the
    workers all at once, have little in common.
    """
    with job.working("select"):
        rows = np.flatnonzero(are_first(layer) & (np.bincount(layer.best)[layer.best] > 1))
        count = min(_MOST_HANDS, len(rows) // _HAND + 1)
        hands = [layer.part(rows[layer.best[rows] % count == at]) for at in range(count)]
    tiers: dict[Equation, int] = {}
    for start, stop in pairwise((0, 1, 4, 16, _MOST_HANDS)):
        task = partial(_choose, [*known, *tiers], false)
        for found in job.map(f"select {name}, from hand {start + 1}", task, hands[start:stop]):
            tiers = tiers | found
    return sorted(tiers, key=tiers.__getitem__)


def _choose(known: Sequence[Equation], false: Collection[Equation], layer: Layer) -> dict[Equation, int]:
    """The candidates of some classes, each with a number that is lower for a more general one."""
    selection = _Selection(layer)
    selection.explain(known)
    chosen: dict[Equation, int] = {}
    while len(selection.open):
        # Matching costs the same for one rule or a few, and pruning removes what a batch has too many of.
        tier = selection.tier
        batch = [equation for equation in selection.take(4 + len(chosen) // 8) if equation not in false]
        selection.explain(batch)
        chosen |= {equation: tier for equation in batch if equation not in chosen}
    return chosen


def shrinking(layer: Layer) -> list[Equation]:
    """For each term of a layer that has no literal and equals a smaller one, that equation; the most general first."""
    selection = _Selection(layer)
    rows = selection.open[layer.terms.literals[selection.open] == 0]
    found = (
        equation_between(layer, row, best, reorient=False)
        for row, best in zip(rows.tolist(), layer.best[rows].tolist(), strict=True)
        if selection.sizes[best] < selection.sizes[row]
    )
    return list(dict.fromkeys(filter(None, found)))


class _Selection:
    """The rows of a layer that are `open`: not yet connected to their best by the rules so far."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self._new = layer, layer.new_nodes()
        every = np.arange(len(layer.best), dtype=ID)
        inner = Index(layer.bank.smallest, layer.old, len(layer.bank.language))
        self._explanation = Explanation(joined(layer.bank.nodes, self._new), inner, layer.best, every)
        self.sizes = np.concatenate([layer.bank.size, np.full(len(self._new.op), layer.size, ID)])
        rows = np.flatnonzero(layer.best != every)
        terms, best = layer.terms, layer.best[rows]
        # The most general have many variables, then few literals, then a constant or small other side.
        variables = np.bitwise_count(terms.variables[rows]).astype(ID)
        other_size = np.where(terms.variables[best] == 0, 0, self.sizes[best])
        self._tier = np.zeros(len(every), np.int64)
        self._tier[rows] = (-variables * 1000 + terms.literals[rows]) * 1000 + other_size
        # The rows of the classes that have an open one.
        self._live: Ints = every
        self.open = rows[np.argsort(self._tier[rows], kind="stable")]

    @property
    def tier(self) -> int:
        return int(self._tier[self.open[0]])

    def explain(self, equations: Sequence[Equation]) -> None:
        layer, explanation = self.layer, self._explanation
        self._live = explanation.in_classes_of(self.open, self._live)
        if directions := [(each.left, each.right) for _, each in usable_directions(equations) if not each.guard]:
            roots = self._new.take(self._live[self._live.searchsorted(layer.old) :] - layer.old)
            _, root, result = explanation.rewrites(layer.bank.language.matcher(directions), roots)
            # A rule that widens cannot be followed back. It settles its root, whose result is settled in turn.
            result = np.where(layer.twin[root] == layer.twin[result], result, layer.best[result])
            explanation.unite(root, result, self._live)
        self.open = self.open[explanation.is_open(self.open)]

    def take(self, count: int) -> list[Equation]:
        """Up to `count` equations of the most general kind, from different classes. Their rows are settled."""
        layer = self.layer
        rows = self.open[: 8 * count]
        rows = rows[self._tier[rows] == self._tier[rows[0]]]
        found: dict[Tree, Equation] = {}
        settled: dict[int, int] = {}
        for row, best in zip(rows.tolist(), layer.best[rows].tolist(), strict=True):
            if best in settled:
                continue
            equation = equation_between(layer, row, best)
            if equation is None or found.setdefault(equation.left, equation) is equation:
                settled[best] = row
            if len(found) == count:
                break
        self._explanation.unite(np.array(list(settled), ID), np.array(list(settled.values()), ID), self._live)
        return list(found.values())


def equation_between(layer: Layer, row: int, best: int, guard: Guard = (), reorient: bool = True) -> Equation | None:
    """The rule between two rows, with its variables in order of use. None if neither side binds the other's.

    With `reorient`, a rule between twins may start from either of them, or run both ways.
    """
    spec, left, right = layer.bank.spec, layer.tree(row), layer.tree(best)
    twins, sorts = reorient and layer.twin[row] == best, [leaf.dtype for leaf in spec.variables]
    first, second, sizes = set(holes(left)), set(holes(right)), (size(left), size(right))
    if twins and (first < second or (first == second and sizes[0] < sizes[1])):
        left, right, first, second = right, left, second, first
    if not second.union(*(condition.holes for condition in guard)) <= first:
        return None
    names: dict[int, int] = {}
    for hole in dict.fromkeys(holes(left)):
        names[hole] = next(n for n, sort in enumerate(sorts) if sort is sorts[hole] and n not in names.values())
    reversible = twins and first == second and min(sizes) > 0 and (spec.is_scalar or sizes[0] == sizes[1])
    guard = tuple(Condition(test, tuple(names[hole] for hole in tested)) for test, tested in guard)
    return Equation(renamed(left, names), renamed(right, names), bool(reversible), guard)
