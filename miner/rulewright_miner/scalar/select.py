"""Choosing candidates: few equations that between them explain every coincidence in a layer."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from rulewright_miner.jobs import Job
from rulewright_miner.nodes import ID, Index, Ints, Lookup, joined, keys, merge
from rulewright_miner.scalar.language import Equation, Pattern, holes, parts, renamed, size
from rulewright_miner.scalar.layer import Layer
from rulewright_miner.scalar.matcher import ROOT, Matcher


def usable_directions(equations: Sequence[Equation]) -> list[tuple[int, tuple[Pattern, Pattern]]]:
    """Each direction with its equation's position. One that starts from a lone variable would match everything."""
    return [
        (at, direction)
        for at, equation in enumerate(equations)
        for direction in equation.directions()
        if not isinstance(direction[0], int)
    ]


def select(layer: Layer, known: Sequence[Equation], false: Collection[Equation], job: Job) -> list[Equation]:
    """Candidates for what `known` leaves unexplained, the most general first. Those in `false` are passed over."""
    selection = _Selection(layer)
    selection.explain(known)
    chosen: list[Equation] = []
    total = len(selection.open)
    while len(selection.open):
        job.check()
        job.advance(f"select size {layer.size}", total - len(selection.open), total)
        # Matching costs the same for one rule or a few, and pruning removes what a batch has too many of.
        batch = [equation for equation in selection.take(4 + len(chosen) // 8) if equation not in false]
        selection.explain(batch)
        chosen += batch
    return list(dict.fromkeys(chosen))


def shrinking(layer: Layer) -> list[Equation]:
    """For each term of a layer that has no literal and equals a smaller one, that equation; the most general first."""
    selection, sorts = _Selection(layer), [variable.dtype for variable in layer.bank.spec.variables]
    rows = selection.open[layer.terms.literals[selection.open] == 0]
    found = (
        _equation(selection.pattern(row), selection.pattern(best), False, False, sorts)
        for row, best in zip(rows.tolist(), layer.best[rows].tolist(), strict=True)
        if selection.sizes[best] < selection.sizes[row]
    )
    return list(dict.fromkeys(filter(None, found)))


class _Selection:
    """Rows of a layer, in sets that the rules so far connect. A row is `open` until it is connected to its best."""

    def __init__(self, layer: Layer) -> None:
        self.layer, self.new = layer, layer.new_nodes()
        self.parent = np.arange(len(layer.best), dtype=ID)
        self.lookup = Lookup(joined(layer.bank.nodes, self.new))
        self.index = Index(layer.bank.smallest, layer.old, len(layer.bank.language))
        self.sizes = np.concatenate([layer.bank.size, np.full(len(self.new.op), layer.size, ID)])
        rows = np.flatnonzero(layer.best != self.parent)
        terms, best = layer.terms, layer.best[rows]
        ranks = (
            -np.bitwise_count(terms.variables[rows]).astype(ID),
            terms.literals[rows],
            np.where(terms.variables[best] == 0, 0, self.sizes[best]),
        )
        self.tier = np.zeros(len(self.parent), np.int64)
        self.tier[rows] = (ranks[0] * 1000 + ranks[1]) * 1000 + ranks[2]
        self.open = rows[np.argsort(self.tier[rows], kind="stable")]

    def explain(self, equations: Sequence[Equation]) -> None:
        layer = self.layer
        directions = [direction for _, direction in usable_directions(equations)]
        if directions:
            matcher = Matcher(directions, layer.bank.language)
            unsettled = np.zeros(len(self.parent), bool)
            unsettled[layer.best[self.open]] = True
            roots = self.new.take(unsettled[layer.best[layer.old :]])
            first, second = [np.zeros(0, ID)], [np.zeros(0, ID)]
            for matches in matcher.match(roots, np.zeros(len(roots.op), ID), self.index):
                root, result = matches.registers[:, ROOT], matcher.build(matches, self._resolve)
                agree = (layer.best[root] == layer.best[result]) & (root != result)
                root, result = root[agree], result[agree]
                # A rule that widens cannot be followed back. It settles its root, whose result is settled in turn.
                first.append(root)
                second.append(np.where(layer.twin[root] == layer.twin[result], result, layer.best[root]))
            merge(self.parent, np.concatenate(first), np.concatenate(second))
        self.open = self.open[self.parent[self.open] != self.parent[layer.best[self.open]]]

    def _resolve(self, op: Ints, kids: Ints, anchor: Ints) -> Ints:
        return self.lookup.find(keys(op, self.parent[kids]))

    def take(self, count: int) -> list[Equation]:
        """Up to `count` equations of the most general kind, from different classes. Their rows are settled."""
        layer = self.layer
        may_grow, sorts = layer.bank.spec.is_scalar, [variable.dtype for variable in layer.bank.spec.variables]
        rows = self.open[: 8 * count]
        rows = rows[self.tier[rows] == self.tier[rows[0]]]
        found: dict[Pattern, Equation] = {}
        settled: dict[int, int] = {}
        for row, best in zip(rows.tolist(), layer.best[rows].tolist(), strict=True):
            if best in settled:
                continue
            left, right = self.pattern(row), self.pattern(best)
            equation = _equation(left, right, layer.twin[row] == best, may_grow, sorts)
            if equation is None or found.setdefault(equation.left, equation) is equation:
                settled[best] = row
            if len(found) == count:
                break
        merge(self.parent, np.array(list(settled), ID), np.array(list(settled.values()), ID))
        return list(found.values())

    def pattern(self, row: int) -> Pattern:
        return self.layer.bank.pattern(int(self.layer.terms.op[row]), self.layer.terms.kids[row].tolist())


def _equation(left: Pattern, right: Pattern, twins: bool, may_grow: bool, sorts: Sequence[object]) -> Equation | None:
    """The rule between two terms, with its variables in order of use. None if neither side binds the other's."""
    first, second, sizes = holes(left), holes(right), (size(left), size(right))
    if twins and (first < second or (first == second and sizes[0] < sizes[1])):
        left, right, first, second = right, left, second, first
    if not second <= first:
        return None
    names: dict[int, Pattern] = {}
    for part in parts(left):
        if isinstance(part, int) and part not in names:
            names[part] = next(n for n, sort in enumerate(sorts) if sort is sorts[part] and n not in names.values())
    reversible = twins and first == second and min(sizes) > 0 and (may_grow or sizes[0] == sizes[1])
    return Equation(renamed(left, names), renamed(right, names), bool(reversible))
