"""Dropping the candidates that the other rules derive."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from rulewright.ir.term import Term
from rulewright_miner.engine.nodes import Ints, Mask
from rulewright_miner.engine.trees import Equation, renamed
from rulewright_miner.jobs import Job
from rulewright_miner.scalar.derive import ITERATIONS, unsolved
from rulewright_miner.scalar.facts import Oracle, Rules
from rulewright_miner.scalar.grammar import samples_under
from rulewright_miner.scalar.language import Language
from rulewright_miner.scalar.saturate import Allowed, Limits, saturate
from rulewright_miner.scalar.select import usable_directions

# Tighter than what `derives` allows, since a dropped rule may have helped to drop another.
LIMITS = Limits(iterations=4, nodes=500, matches=50_000)
# Small e-graphs that share one table, so that each NumPy call has enough to do.
_GOALS_AT_ONCE = 100
# Candidates in the first wave of pruning. Later waves grow with the rules that are kept.
_FIRST_WAVE = 300
# A tenth of what `derives` allows. What needs more is seldom derived at all.
_PRIOR_NODES = 10_000
# A guard is tried on terms of this many operators in all, and at this many samples.
_REACH, _SAMPLES = 2, 192


class _Pruner:
    """Asks which equations follow from others. Each has a rank, and a goal may use those ranked below its bound."""

    def __init__(self, equations: Sequence[Equation], language: Language, leaves: tuple[Term, ...]) -> None:
        self.equations, self._language, self._leaves = equations, language, leaves

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    @cached_property
    def _compiled(self) -> tuple[Rules, Ints]:
        directions = usable_directions(self.equations)
        rules = Rules([direction for _, direction in directions], self._language)
        return rules, np.array([at for at, _ in directions], np.intp)

    def derivable(self, task: tuple[Ints, Ints, Ints]) -> Mask:
        goals, bound, rank = task
        blocks = _blocks(len(goals), _GOALS_AT_ONCE)
        return np.concatenate([self._together(goals[block], bound[block], rank) for block in blocks])

    def _together(self, goals: Ints, bound: Ints, rank: Ints) -> Mask:
        rules, owner = self._compiled

        def allowed(goal: Ints, direction: Ints) -> Mask:
            return np.asarray((rank[owner[direction]] < bound[goal]) & (owner[direction] != goals[goal]))

        return _follow([self.equations[at] for at in goals], rules, self._leaves, LIMITS, allowed)


def _follow(
    goals: Sequence[Equation], rules: Rules, leaves: tuple[Term, ...], limits: Limits, allowed: Allowed | None = None
) -> Mask:
    """Guards are judged by samples alone, since a mistake here can only cost a rule."""
    constants = {hole: (rules.language.number(leaf),) for hole, leaf in enumerate(leaves)}
    sides = [(renamed(goal.left, constants), renamed(goal.right, constants)) for goal in goals]
    if not rules.distinct:
        return saturate(sides, rules, limits, allowed)
    columns = zip(*(samples_under(goal.guard, leaves, _SAMPLES) for goal in goals), strict=True)
    inputs = dict(zip(leaves, map(np.stack, columns), strict=True))
    return saturate(sides, rules, limits, allowed, Oracle(inputs, _REACH))


def _blocks(count: int, size: int) -> list[slice]:
    return [slice(at, at + size) for at in range(0, count, size)]


def implied(
    candidates: Sequence[Equation],
    prior: Sequence[Equation],
    language: Language,
    leaves: tuple[Term, ...],
    job: Job,
    name: str,
) -> list[Equation]:
    """The candidates that `prior` alone derives, tried harder than in pruning: nearly as `derives` would."""
    directed = [direction for equation in prior for direction in equation.directions()]
    task = partial(_implied, directed, language, leaves)
    blocks = [candidates[block] for block in _blocks(len(candidates), _GOALS_AT_ONCE)]
    return [each for found in job.map(f"prune {name}, by the prior rules", task, blocks) for each in found]


def _implied(
    directed: Sequence[Equation], language: Language, leaves: tuple[Term, ...], goals: Sequence[Equation]
) -> list[Equation]:
    def follow(some: Sequence[Equation], rules: Rules, limits: Limits) -> Mask:
        return _follow(some, rules, leaves, limits)

    missing = {*unsolved(goals, directed, language, Limits.of(ITERATIONS, _PRIOR_NODES), follow)}
    return [goal for goal in goals if goal not in missing]


def prune(
    candidates: Sequence[Equation],
    known: Sequence[Equation],
    language: Language,
    leaves: tuple[Term, ...],
    job: Job,
    name: str,
) -> list[Equation]:
    """The candidates that do not follow from `known` and from each other. `leaves` stand in for variables.

    All goals of a pass are tried at once. None may lean on one that leans on it, so a goal uses only the rules that
    are sure to stay and the doubtful ones that come before it.
    """

    def underived(step: str, sure: Sequence[Equation], goals: Sequence[Equation], in_order: bool) -> list[Equation]:
        if not goals:
            return []
        pruner = _Pruner([*sure, *goals], language, leaves)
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
