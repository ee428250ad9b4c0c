"""The numbers that stand for a world's size and indices.

An operator may exist only at some of them: a pad at widths that are not negative, a definition at even lengths, or at
lengths that its window fits twice. So each choice is scored by how well the spec's operators apply under it.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rulewright.errors import RulewrightError
from rulewright.ir import sizes
from rulewright.ir.term import Dim, Term, size_names
from rulewright.ops.build import requirements
from rulewright_miner.arrays.batch import Program, all_met
from rulewright_miner.arrays.samples import generator
from rulewright_miner.engine.nodes import Ints, Mask
from rulewright_miner.operators import Operator, indices_of

SIZE = sizes.size("n")
# Costs are compared where sizes are this many times the last sample's.
_MAGNIFIED = 256
# Adding this to a size keeps its remainder by each number up to 10.
_COMMON_MULTIPLE = 2520
# Lengths are looked for among this many of the shortest.
_MOST_LENGTHS = 16
# A group of indices with more combinations than this is tried at so many of them.
_MOST_ROWS = 20_000


class _Group(NamedTuple):
    """Indices that some operator or condition has together, with what their operators wish for."""

    indices: tuple[Term, ...]
    wishes: list[list[list[Program]]]

    def scores(self, given: Mapping[str, Any]) -> Ints:
        """For each choice, how many wishes it fulfils."""
        scores = np.zeros(np.size(given[SIZE.name]), int)
        for wish in self.wishes:
            scores += np.any([_all_met(way, given) for way in wish], axis=0)
        return scores

    def choices(self, length: int) -> dict[str, Ints]:
        """A column for each name. The indices run from before the axis to well past it."""
        count = len(self.indices)
        if (3 * length + 1) ** count <= _MOST_ROWS:
            columns = np.array(list(itertools.product(range(-length, 2 * length + 1), repeat=count)), int).T
        else:
            rng = generator(length, count)
            columns = rng.integers(0, rng.choice([3, length, 2 * length], (count, _MOST_ROWS)) + 1)
        named = {index.name: column for index, column in zip(self.indices, columns, strict=True)}
        return {SIZE.name: np.full(columns.shape[1], length), **named}


class Scales:
    """`lengths` are the two at which samples are taken, and `score` says how well the operators apply there.

    Each group of indices is chosen by itself, so that one operator's cannot keep another from applying.
    """

    def __init__(self, operators: Sequence[Operator], leaves: Sequence[Term]) -> None:
        choosy = [each for each in operators if each.has_own_conditions or indices_of([each])]
        self._single = [_group(each, leaves) for each in choosy]
        groups = _joined(self._single)
        fixed = {dim for leaf in leaves for dim in leaf.shape if isinstance(dim, int)}
        free = [n for n in range(5 if indices_of(operators) else 2, 100) if n not in fixed]
        tried = free[: _MOST_LENGTHS if any(each.has_own_conditions for each in operators) else 2]
        scores = {n: sum(int(group.scores(group.choices(n)).max()) for group in groups) for n in tried}
        self.lengths = sorted(sorted(scores, key=lambda n: -scores[n])[:2])
        self.score = min(scores[n] for n in self.lengths)

    def under(self, conditions: Sequence[Term] = (), guard: str = "") -> tuple[dict[str, int], ...]:
        """A value for each name at both lengths, and last a large one, for costs. They all meet `conditions`."""
        named = [_Group(tuple(name for name in size_names(each) if name is not SIZE), []) for each in conditions]
        groups, scales = _joined([*self._single, *named]), []
        for length in self.lengths:
            scales.append({SIZE.name: length})
            for group in groups:
                tests = [Program(each) for each in conditions if {*size_names(each)} <= {SIZE, *group.indices}]
                scales[-1] |= _chosen(group, length, tests, guard)
        last, tests = scales[-1], list(map(Program, conditions))
        magnified = {name: value * _MAGNIFIED for name, value in last.items()}
        lengthened = last | {SIZE.name: last[SIZE.name] + _COMMON_MULTIPLE}
        choices = [magnified, *(each for each in (lengthened, last) if _all_met(tests, each).all())]
        return (*scales, max(choices, key=lambda each: sum(int(group.scores(each).max()) for group in groups)))


def _group(operator: Operator, leaves: Sequence[Term]) -> _Group:
    indices = indices_of([operator])
    # A stride or a repeat count of 1 does nothing. Slices start at 1 often enough.
    idle = [[[sizes.as_term(sizes.lt(int(operator.has_own_conditions), index))]] for index in indices]
    return _Group(
        tuple(indices), [[list(map(Program, way)) for way in wish] for wish in _wishes(operator, leaves) + idle]
    )


def _joined(groups: Sequence[_Group]) -> list[_Group]:
    """Groups that share an index, as one."""
    done: list[_Group] = []
    for group in groups:
        parts = [*(each for each in done if {*each.indices} & {*group.indices}), group]
        indices = dict.fromkeys(index for part in parts for index in part.indices)
        done = [each for each in done if not any(each is part for part in parts)]
        done.append(_Group(tuple(indices), [wish for part in parts for wish in part.wishes]))
    return done


def _chosen(group: _Group, length: int, tests: Sequence[Program], guard: str) -> dict[str, int]:
    """Of the indices that score best, those that have least in common and lie within the axis."""
    given = group.choices(length)
    met, scores = _all_met(tests, given), group.scores(given)
    if not met.any():
        raise RulewrightError(f"no small indices meet the guard `{guard}`", "weaken it")
    rows = np.stack(list(given.values()), axis=1)[met & (scores == scores[met].max())]

    def variety(row: list[int]) -> tuple[int, int]:
        return sum(0 < index < length for index in row), len({*row} - {0, length, 2 * length})

    shuffled = generator(length, *(index.name for index in group.indices)).permutation(rows)
    return dict(zip(given, max(shuffled.tolist(), key=variety), strict=True))


def _all_met(tests: Sequence[Program], given: Mapping[str, Any]) -> Mask:
    return all_met(tests, given, np.size(given[SIZE.name]))


def _wishes(operator: Operator, leaves: Sequence[Term]) -> list[list[list[Term]]]:
    """That an operator applies, and applies to its own result, and that each result has a useful shape.

    A wish is a list of the ways to fulfil it, and each way is a list of conditions.
    """
    kinds = {(leaf.dtype, leaf.shape): leaf for leaf in leaves}.values()
    once, twice = [], []
    for first, *rest in itertools.product(kinds, repeat=operator.arity):
        with suppress(RulewrightError):
            if operator.admits([each.shape for each in (first, *rest)]):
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
