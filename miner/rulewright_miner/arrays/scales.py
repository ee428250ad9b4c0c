"""The numbers that stand for a world's size and indices.

A defined operator may exist only at some of them, such as even lengths, or lengths that its window fits twice. So each
choice is scored by how well the spec's definitions apply under it.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from rulewright.errors import RulewrightError
from rulewright.ir import sizes
from rulewright.ir.term import Dim, Term
from rulewright.ops.build import requirements
from rulewright_miner.arrays.batch import Program
from rulewright_miner.arrays.samples import generator
from rulewright_miner.engine.nodes import Ints, Mask
from rulewright_miner.operators import Operator

SIZE = sizes.size("n")
# Costs are compared where sizes are this many times the last sample's.
_MAGNIFIED = 256
# Adding this to a size keeps its remainder by each number up to 10.
_COMMON_MULTIPLE = 2520
# Lengths are looked for among this many of the shortest.
_MOST_LENGTHS = 16
# A length is passed over if it gives more combinations of indices than this.
_MOST_ROWS = 200_000


class Scales:
    """`lengths` are the two at which samples are taken, and `score` says how well the definitions apply there."""

    def __init__(self, operators: Sequence[Operator], leaves: Sequence[Term], indices: Sequence[Term]) -> None:
        self._indices = indices
        wishes = [wish for each in operators if each.has_own_conditions for wish in _wishes(each, leaves)]
        if wishes:
            # A stride or a repeat count of 1 does nothing.
            wishes += [[[sizes.as_term(sizes.lt(1, index))]] for index in indices]
        self._wishes = [[list(map(Program, way)) for way in wish] for wish in wishes]
        fixed = {dim for leaf in leaves for dim in leaf.shape if isinstance(dim, int)}
        free = [n for n in range(5 if indices else 2, 100) if n not in fixed]
        longer = [n for n in free[2:_MOST_LENGTHS] if wishes and (3 * n + 1) ** len(indices) <= _MOST_ROWS]
        scores = {n: int(self._scores(self._every_choice(n)).max()) for n in (*free[:2], *longer)}
        self.lengths = sorted(sorted(scores, key=lambda n: -scores[n])[:2])
        self.score = min(scores[n] for n in self.lengths)

    def under(self, conditions: Sequence[Term] = (), guard: str = "") -> tuple[dict[str, int], ...]:
        """A value for each name at both lengths, and last a large one, for costs. They all meet `conditions`."""
        tests = list(map(Program, conditions))
        scales = [self._at_length(length, tests, guard) for length in self.lengths]
        last = scales[-1]
        magnified = {name: value * _MAGNIFIED for name, value in last.items()}
        lengthened = last | {SIZE.name: last[SIZE.name] + _COMMON_MULTIPLE}
        choices = [magnified, *(each for each in (lengthened, last) if _all_met(tests, each).all())]
        return (*scales, max(choices, key=lambda each: int(self._scores(each).max())))

    def _at_length(self, length: int, tests: Sequence[Program], guard: str) -> dict[str, int]:
        """Of the indices that score best, those that have least in common and lie within the axis."""
        given = self._every_choice(length)
        met, scores = _all_met(tests, given), self._scores(given)
        if not met.any():
            raise RulewrightError(f"no small indices meet the guard `{guard}`", "weaken it")
        rows = np.stack(list(given.values()), axis=1)[met & (scores == scores[met].max())]

        def variety(row: list[int]) -> tuple[int, int]:
            return len({*row} - {0, length, 2 * length}), sum(0 < index < length for index in row)

        return dict(zip(given, max(generator(length).permutation(rows).tolist(), key=variety), strict=True))

    def _every_choice(self, length: int) -> dict[str, Ints]:
        """A column for each name. The indices run from before the axis to well past it."""
        spans = [[length], *[range(-length, 2 * length + 1)] * len(self._indices)]
        columns = (grid.ravel() for grid in np.meshgrid(*spans, indexing="ij"))
        return {name.name: column for name, column in zip((SIZE, *self._indices), columns, strict=True)}

    def _scores(self, given: Mapping[str, Any]) -> Ints:
        """For each choice, how many wishes it fulfils."""
        scores = np.zeros(np.size(given[SIZE.name]), int)
        for wish in self._wishes:
            scores += np.any([_all_met(way, given) for way in wish], axis=0)
        return scores


def _all_met(tests: Sequence[Program], given: Mapping[str, Any]) -> Mask:
    met = np.ones(np.size(given[SIZE.name]), bool)
    for test in tests:
        met &= test({}, given) == 1
    return met


def _wishes(operator: Operator, leaves: Sequence[Term]) -> list[list[list[Term]]]:
    """That an operator applies, and applies to its own result, and that each result has a useful shape.

    A wish is a list of the ways to fulfil it, and each way is a list of conditions.
    """
    kinds = {(leaf.dtype, leaf.shape): leaf for leaf in leaves}.values()
    once, twice = [], []
    for first, *rest in itertools.product(kinds, repeat=operator.arity):
        with suppress(RulewrightError):
            once.append(operator.apply(first, *rest))
            twice.append(operator.apply(once[-1], *rest))
    wishes = []
    # An enumeration keeps no axis that is over twice the leaves' length.
    for terms, longest in ((once, sizes.add(SIZE, SIZE)), (twice, None)):
        valid = [term for term in terms if not term.flaw and term.rank is not None]
        wishes.append([requirements(term) for term in valid])
        wishes.append([[*requirements(term), *_useful(term, longest)] for term in valid])
    return [wish for wish in wishes if wish]


def _useful(term: Term, longest: Dim | None) -> list[Term]:
    """With one element or none along an axis, too many terms are equal by accident."""
    tests = [sizes.lt(1, dim) for dim in term.shape]
    if longest is not None:
        tests += [sizes.le(dim, longest) for dim in term.shape]
    return list(map(sizes.as_term, tests))
