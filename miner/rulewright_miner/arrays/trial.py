"""Trying a pair of terms at chosen shapes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from typing import TypeAlias

import numpy as np

from rulewright.ir.term import Term, size_names, variables, walk
from rulewright_miner.arrays.batch import ILL_FORMED, Batch, Program, all_met, is_polynomial, needs_of
from rulewright_miner.arrays.samples import Assumption, draw, generator
from rulewright_miner.operators import SLIDING

Layout: TypeAlias = tuple[tuple[int, ...], ...]
# Choices of indices that are drawn, so that some meet even a narrow condition.
_DRAWN = 4000
# How many of those are tried, for each index; and in all, for windows, which take longer to run.
_TRIED, _TRIED_WINDOWS = 24, 3
# Large arrays get fewer inputs, of about this many elements in all.
_ELEMENTS = 2000


class Outcome(Enum):
    ILL_FORMED = "the left side does not exist"
    AGREE = "the right side is equal wherever the left is defined"
    DIFFER = "it is not"


def is_implied(condition: Term, conditions: Sequence[Term]) -> bool:
    """Whether a condition on sizes and indices holds, for small numbers, wherever the rest of `conditions` do."""
    rng = generator("implied")
    given = {name.name: rng.integers(-4 * (name.op == "index"), 5, _DRAWN) for name in size_names(*conditions)}
    met = {each: np.broadcast_to(Program(each)({}, given) == 1, _DRAWN) for each in conditions}
    holds = met.pop(condition)
    return bool((holds | ~np.all([*met.values()], axis=0)).all())


class Trial:
    """`left => right` under some conditions. A layout gives a shape to each of `leaves`, whatever its declared rank."""

    def __init__(
        self, left: Term, right: Term, assumptions: Sequence[Assumption] = (), conditions: Sequence[Term] = ()
    ) -> None:
        self.leaves = variables(left, right)
        self._sides = Program(left), Program(right)
        # Polynomials that differ do so nearly everywhere. Other terms may differ only in a corner.
        self._count = 4 if is_polynomial(left) and is_polynomial(right) and not assumptions else 200
        self._left = left
        self._has_windows = any(node.op in SLIDING for node in walk(left, right))
        self._held = {leaf: each for each in assumptions for leaf in variables(each.term)}
        self._joint = [Program(each.term) for each in assumptions if len(variables(each.term)) > 1]
        self._conditions = [Program(condition) for condition in conditions]
        in_shapes = size_names(*self.leaves)
        self._free = [name for name in size_names(left, right, *conditions) if name not in in_shapes]
        self._outcomes: dict[Layout, Outcome] = {}

    def holds(self, layouts: Iterable[Layout]) -> bool:
        """Whether no layout gives a counterexample."""
        return all(self.at(layout) is not Outcome.DIFFER for layout in layouts)

    def agrees(self, layouts: Iterable[Layout]) -> bool:
        """Whether both sides exist and agree at every layout."""
        return all(self.at(layout) is Outcome.AGREE for layout in layouts)

    def at(self, layout: Layout) -> Outcome:
        if layout not in self._outcomes:
            inputs, sizes = dict[str, Batch](), dict[str, int]()
            count = min(self._count, max(8, _ELEMENTS // max([1, *map(math.prod, layout)])))
            for leaf, shape in zip(self.leaves, layout, strict=True):
                if leaf in self._held:
                    inputs[leaf.name] = self._held[leaf].draw(leaf, shape, count)
                else:
                    inputs[leaf.name] = draw(leaf.name, leaf.dtype, shape, count)
                sizes |= {dim.name: n for dim, n in zip(leaf.shape, shape, strict=False) if isinstance(dim, Term)}
            outcome = Outcome.ILL_FORMED
            for given in self._with_indices(sizes):
                if (found := self._compare(inputs, given)) is not Outcome.ILL_FORMED:
                    outcome = found
                if outcome is Outcome.DIFFER:
                    break
            self._outcomes[layout] = outcome
        return self._outcomes[layout]

    def _with_indices(self, sizes: dict[str, int]) -> Iterator[dict[str, int]]:
        if not self._free:
            if all(condition({}, sizes)[0] == 1 for condition in self._conditions):
                yield sizes
            return
        reach = max(sizes.values(), default=3)
        rng = generator(reach)
        # Most within the axis, where slices have something to differ in.
        drawn = {
            name.name: np.where(
                rng.random(_DRAWN) < 0.6,
                rng.integers(0, reach + 1, _DRAWN),
                rng.integers(-reach - 1 if name.op == "index" else 0, 2 * reach + 1, _DRAWN),
            )
            for name in self._free
        }
        met = all_met([*self._conditions, *self._needs(sizes)], {**sizes, **drawn}, _DRAWN)
        rows = dict.fromkeys(map(tuple, np.array(list(drawn.values())).T[met][: 8 * _TRIED].tolist()))
        for row in list(rows)[: _TRIED_WINDOWS if self._has_windows else _TRIED * len(drawn)]:
            yield {**sizes, **dict(zip(drawn, row, strict=True))}

    def _needs(self, sizes: Mapping[str, int]) -> list[Program]:
        """Few draws let a window fit, so the others are dropped before any is tried."""
        if not self._has_windows or any(leaf.rank is None for leaf in self.leaves):
            return []
        return needs_of(self._left) if all(size.name in sizes for size in size_names(*self.leaves)) else []

    def _compare(self, inputs: Mapping[str, Batch], sizes: Mapping[str, int]) -> Outcome:
        try:
            left = self._sides[0](inputs, sizes)
            met = math.prod((condition(inputs, sizes) == 1 for condition in self._joint), start=np.ones(1, bool))
        except ILL_FORMED:
            return Outcome.ILL_FORMED
        try:
            right = self._sides[1](inputs, sizes)
        except (*ILL_FORMED, KeyError):
            return Outcome.DIFFER
        if left.shape[1:] != right.shape[1:]:
            return Outcome.DIFFER
        with np.errstate(all="ignore"):
            equal = ~np.isfinite(left) | (np.abs(left - right) <= 1e-8 * (1 + np.abs(left)))
        return Outcome.AGREE if (equal.all(axis=tuple(range(1, equal.ndim))) | ~met).all() else Outcome.DIFFER
