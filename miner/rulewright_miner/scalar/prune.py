"""Dropping the candidates that the other rules derive."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from rulewright_miner.engine.matcher import Matcher
from rulewright_miner.engine.nodes import Ints, Mask
from rulewright_miner.engine.trees import Equation, Tree, renamed
from rulewright_miner.jobs import Job
from rulewright_miner.scalar.derive import ITERATIONS, unsolved
from rulewright_miner.scalar.language import Language
from rulewright_miner.scalar.saturate import Limits, saturate
from rulewright_miner.scalar.select import usable_directions

# Tighter than what `derives` allows, since a dropped rule may have helped to drop another.
LIMITS = Limits(iterations=4, nodes=500, matches=50_000)
# Small e-graphs that share one table, so that each NumPy call has enough to do.
_GOALS_AT_ONCE = 100
# Candidates in the first wave of pruning. Later waves grow with the rules that are kept.
_FIRST_WAVE = 300
# A tenth of what `derives` allows. What needs more is seldom derived at all.
_PRIOR_NODES = 10_000


class _Pruner:
    """Asks which equations follow from others. Each has a rank, and a goal may use those ranked below its bound."""

    def __init__(self, equations: Sequence[Equation], language: Language, constants: Sequence[Tree]) -> None:
        self.equations, self._language, self._constants = equations, language, dict(enumerate(constants))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    @cached_property
    def _compiled(self) -> tuple[Matcher, Ints]:
        directions = usable_directions(self.equations)
        matcher = self._language.matcher([direction for _, direction in directions])
        return matcher, np.array([at for at, _ in directions], np.intp)

    def derivable(self, task: tuple[Ints, Ints, Ints]) -> Mask:
        goals, bound, rank = task
        blocks = _blocks(len(goals), _GOALS_AT_ONCE)
        return np.concatenate([self._together(goals[block], bound[block], rank) for block in blocks])

    def _together(self, goals: Ints, bound: Ints, rank: Ints) -> Mask:
        matcher, owner = self._compiled

        def allowed(goal: Ints, direction: Ints) -> Mask:
            return np.asarray((rank[owner[direction]] < bound[goal]) & (owner[direction] != goals[goal]))

        equations = [self.equations[at] for at in goals]
        sides = [(renamed(left, self._constants), renamed(right, self._constants)) for left, right, _ in equations]
        return saturate(sides, matcher, self._language, LIMITS, allowed)


def _blocks(count: int, size: int) -> list[slice]:
    return [slice(at, at + size) for at in range(0, count, size)]


def implied(
    candidates: Sequence[Equation],
    prior: Sequence[Equation],
    language: Language,
    constants: Sequence[Tree],
    job: Job,
    name: str,
) -> list[Equation]:
    """The candidates that `prior` alone derives, tried harder than in pruning: nearly as `derives` would."""
    names = dict(enumerate(constants))
    goals = [(renamed(left, names), renamed(right, names)) for left, right, _ in candidates]
    directions = [direction for equation in prior for direction in equation.directions()]
    task = partial(unsolved, directions=directions, language=language, iterations=ITERATIONS, nodes=_PRIOR_NODES)
    blocks = [goals[block] for block in _blocks(len(goals), _GOALS_AT_ONCE)]
    missing = {goal for found in job.map(f"prune {name}, by the prior rules", task, blocks) for goal in found}
    return [candidate for candidate, goal in zip(candidates, goals, strict=True) if goal not in missing]


def prune(
    candidates: Sequence[Equation],
    known: Sequence[Equation],
    language: Language,
    constants: Sequence[Tree],
    job: Job,
    name: str,
) -> list[Equation]:
    """The candidates that do not follow from `known` and from each other. `constants` stand in for variables.

    All goals of a pass are tried at once. None may lean on one that leans on it, so a goal uses only the rules that
    are sure to stay and the doubtful ones that come before it.
    """

    def underived(step: str, sure: Sequence[Equation], goals: Sequence[Equation], in_order: bool) -> list[Equation]:
        if not goals:
            return []
        pruner = _Pruner([*sure, *goals], language, constants)
        rank = np.maximum(0, np.arange(len(pruner.equations)) - len(sure) + 1)
        rows = np.arange(len(sure), len(rank))
        bound = rank[rows] if in_order else np.full(len(goals), len(rank) + 1)
        # A worker compiles the rules for each task, so the more there are, the more goals it is given.
        blocks = _blocks(len(goals), _GOALS_AT_ONCE * (1 + len(rank) // 4000))
        found = job.map(f"prune {name}, {step}", pruner.derivable, [(rows[b], bound[b], rank) for b in blocks])
        return [goal for goal, derived in zip(goals, np.concatenate(found), strict=True) if not derived]

    kept: list[Equation] = []
    start = 0
    # In waves, so that later goals are not matched against all that was dropped before them.
    while start < len(candidates):
        stop = start + max(_FIRST_WAVE, len(kept))
        kept += underived(f"from candidate {start + 1}", [*known, *kept], candidates[start:stop], in_order=True)
        start = stop
    needed = underived("each from the rest", known, kept, in_order=False)
    staying = {*needed}
    doubtful = underived("forward", [*known, *needed], [each for each in kept if each not in staying], in_order=True)
    staying.update(underived("backward", [*known, *needed], doubtful[::-1], in_order=True))
    return [equation for equation in kept if equation in staying]
