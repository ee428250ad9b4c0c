"""Fitting formulas for indices, and guards on them, to cases."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from rulewright.ir import sizes
from rulewright.ir.sizes import as_term
from rulewright.ir.term import Dim, Term
from rulewright.ops.build import apply
from rulewright_miner.arrays.batch import Program
from rulewright_miner.arrays.cases import Cases
from rulewright_miner.engine.nodes import Ints, Mask

# An index is looked for up to this value.
_HIGHEST = 24
# Cases that are solved for; the first of them that must show a solution; and the fewest that make a formula.
_SOLVED, _PATIENCE, _FEWEST = 36, 24, 8
# The cases at which shapes are compared first.
_LOOKED = 200
# A right side gets this many formulas, each for the cases that those before it left.
_PIECES = 2
# In one case, at most this many choices of indices that give the right shape are evaluated.
_MOST_TRIED = 24
_MOST_CONDITIONS = 5


class _Sum(NamedTuple):
    """Products of names, by their positions, that are added and that are taken away. The empty product is 1."""

    plus: tuple[tuple[int, ...], ...]
    minus: tuple[tuple[int, ...], ...] = ()

    def values(self, rows: Ints) -> Ints:
        total = np.zeros(len(rows), int)
        for sign, parts in ((1, self.plus), (-1, self.minus)):
            for part in parts:
                total += sign * rows[:, part].prod(axis=1)
        return total

    def sides(self, names: Sequence[Term]) -> list[Dim]:
        zero: Dim = 0
        products = ([sizes.product([names[at] for at in part]) for part in parts] for parts in self)
        return [reduce(sizes.add, each, zero) for each in products]


def _sums(count: int, with_products: bool) -> list[_Sum]:
    """The shortest first: up to three names or ones with any signs, and a product of two with one more name."""
    parts: list[tuple[int, ...]] = [(), *zip(range(count))]
    pairs = list(itertools.combinations(range(count), 2)) if with_products else []
    found = [_Sum(())]
    for length in (1, 2, 3):
        for chosen in itertools.combinations(parts, length):
            for taken in (each for size in range(length + 1) for each in itertools.combinations(chosen, size)):
                found.append(_Sum(tuple(part for part in chosen if part not in taken), taken))
        if length > 1:
            found += [_Sum((pair, *more)) for pair in pairs for more in itertools.combinations(parts, length - 2)]
    return found


def fitted_indices(cases: Cases, right: Term, unknown: Sequence[Term]) -> Iterator[dict[Term, Term]]:
    """Formulas for the unknown indices of `right`, under which it often has the value of the cases' term."""
    solved = _solutions(cases, right, unknown)
    if len(solved) < _FEWEST:
        return
    sums, rows = _sums(len(cases.names), with_products=True), cases.rows[list(solved)]
    table, sets = np.array([each.values(rows) for each in sums]), list(solved.values())
    left = np.ones(len(sets), bool)
    for _ in range(_PIECES):
        # Of the formulas that suit one index best, the shortest few are tried with those of the others.
        likely = [_best(table, [{each[at] for each in found} for found in sets], left) for at in range(len(unknown))]
        hits = {
            chosen: left & [tuple(table[list(chosen), case]) in found for case, found in enumerate(sets)]
            for chosen in itertools.product(*likely)
        }
        chosen = max(hits, key=lambda each: hits[each].sum())
        if hits[chosen].sum() < _FEWEST:
            return
        yield {name: as_term(sizes.sub(*sums[at].sides(cases.names))) for name, at in zip(unknown, chosen, strict=True)}
        left &= ~hits[chosen]


def _best(table: Ints, allowed: Sequence[set[int]], counted: Mask) -> list[int]:
    hits = np.zeros(len(table))
    for case in np.flatnonzero(counted).tolist():
        hits += np.isin(table[:, case], list(allowed[case]))
    # A longer formula has to be right more often, since there are more of them to be right by chance.
    return [int(at) for at in np.argsort(np.log2(2 + np.arange(len(table))) / 3 - hits, kind="stable")[:4]]


def _solutions(cases: Cases, right: Term, unknown: Sequence[Term]) -> dict[int, set[tuple[int, ...]]]:
    """For some telling cases, the values of the unknown indices at which `right` has the same value."""
    grid = np.array(list(itertools.product(range(_HIGHEST + 1), repeat=len(unknown))), int)
    looked = cases.ordinary(_LOOKED if unknown else cases.count)
    given = cases.columns(cases.rows[looked].repeat(len(grid), axis=0))
    given |= {name.name: np.tile(column, len(looked)) for name, column in zip(unknown, grid.T, strict=True)}
    rows = cases.alike(right, given).reshape(len(looked), len(grid))
    alike = {case: row for case, row in zip(looked.tolist(), rows, strict=True) if row.any()}
    program, found = Program(right), dict[int, set[tuple[int, ...]]]()
    for count, case in enumerate(cases.telling(list(alike))):
        if len(found) == _SOLVED or count > _PATIENCE * (1 + len(found)) ** 0.5:
            break
        choices = map(tuple, grid[alike[case]][:_MOST_TRIED].tolist())
        names = [name.name for name in unknown]
        if right_ones := {each for each in choices if cases.gives(program, case, dict(zip(names, each, strict=True)))}:
            found[case] = right_ones
    return found


def fitted_guard(names: Sequence[Term], good: list[list[int]], bad: list[list[int]]) -> list[Term] | None:
    """A few comparisons that no `bad` row meets, and many `good` ones do."""
    if len(good) < _FEWEST:
        return None
    if not bad:
        return []
    tests = _sums(len(names), with_products=False)
    keeps, admits = (np.array([each.values(rows) >= 0 for each in tests]) for rows in map(np.array, (good, bad)))
    price = np.log2(2 + np.arange(len(tests)))
    chosen: list[int] = []
    while (inside := admits[chosen].all(axis=0)).any():
        held = keeps[chosen].all(axis=0)
        kept, barred = keeps[:, held].mean(axis=1), 1 - admits[:, inside].mean(axis=1)
        chosen.append(int(np.argmax(kept**8 * np.sqrt(barred) / (8 + price))))
        if len(chosen) > 2 * _MOST_CONDITIONS or 2 * keeps[chosen].all(axis=0).sum() < max(len(good), 2 * _FEWEST):
            return None
    for at in sorted(chosen, reverse=True):
        rest = [each for each in chosen if each != at]
        # The shortest test that does its work takes its place, since a longer one fits the cases by chance.
        needed, held = admits[rest].all(axis=0), keeps[chosen].all(axis=0)
        serves = ~admits[:, needed].any(axis=1) & keeps[:, held].all(axis=1)
        chosen = [*rest, int(np.argmax(serves))] if needed.any() else rest
    return _written([tests[at] for at in sorted(chosen)], names) if len(chosen) <= _MOST_CONDITIONS else None


def _written(tests: Sequence[_Sum], names: Sequence[Term]) -> list[Term]:
    """That each sum is not negative. Two that bound each other are an equation."""
    found = []
    for at, test in enumerate(tests):
        more, less = map(as_term, test.sides(names))
        opposite = _Sum(test.minus, test.plus)
        if opposite not in tests[:at]:
            found.append(apply("eq", more, less) if opposite in tests else apply("le", less, more))
    return found
