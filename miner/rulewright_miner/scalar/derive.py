"""Whether elementwise rules follow from others."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from rulewright.ir.term import Term, order_key, variables
from rulewright.ops.build import apply
from rulewright.rules.rule import Rule, conjunction
from rulewright_miner.engine.nodes import Mask
from rulewright_miner.engine.trees import Directed, Equation, size
from rulewright_miner.scalar.facts import Claim, Confirm, Oracle, Rules
from rulewright_miner.scalar.language import Language, is_shown
from rulewright_miner.scalar.projection import conditions, element, equations, keeps_shape_and_definedness, spellings
from rulewright_miner.scalar.samples import drawn, where_true
from rulewright_miner.scalar.saturate import Limits, saturate

Goal = TypeVar("Goal")
# Rounds of applying every rule, as the manual states for `derives`.
ITERATIONS = 5
# Most goals need little room, and those are tried many at a time. Each pair is the nodes for a goal and the goals.
_ATTEMPTS = ((1_000, 200), (10_000, 20))
# A rule's guard is tried on terms of up to so many operators in all, and proved only if it holds at these samples.
_REACHES, _SAMPLES = (2, 6), 512
# The most guards that are put to the prover at once.
_MOST_CLAIMS = 1024


class _Goal(NamedTuple):
    sides: Directed
    leaves: tuple[Term, ...]
    tests: tuple[Term, ...]


def derive(
    known: Sequence[tuple[Rule, bool]], goals: Sequence[Rule], limits: Limits, keep_calls: bool = False
) -> list[bool]:
    """For each directed goal, whether its elements follow from `known` and it keeps its shape and stays defined.

    Each known rule comes with whether it is proved. With `keep_calls`, a definition is an operator like any other.
    """
    language = Language()
    given = equations(known, language, keep_calls)
    guarded = any(equation.guard for equation in given)
    posed: dict[int, _Goal] = {}
    for at, goal in enumerate(goals):
        left, right = element(goal.left, keep_calls), element(goal.right, keep_calls)
        if left is not None and right is not None and keeps_shape_and_definedness(goal):
            # The e-graph is the same for both directions of an equation.
            first, second = sorted((left, right), key=order_key)
            tests = tuple(filter(None, conditions(goal.guard))) if guarded else ()
            sides = language.tree(first, None), language.tree(second, None)
            posed[at] = _Goal(sides, tuple(variables(first, second, *tests)), tests)
    directed, distinct = [*given, *spellings(language)], list(dict.fromkeys(posed.values()))
    missing = {*unsolved(distinct, directed, language, limits, _one_by_one if guarded else _together)}
    return [at in posed and posed[at] not in missing for at in range(len(goals))]


def _together(goals: Sequence[_Goal], rules: Rules, limits: Limits) -> Mask:
    return saturate([goal.sides for goal in goals], rules, limits)


def _one_by_one(goals: Sequence[_Goal], rules: Rules, limits: Limits) -> list[bool]:
    return [_follows(goal, rules, limits) for goal in goals]


def _follows(goal: _Goal, rules: Rules, limits: Limits) -> bool:
    """Samples tell cheaply which guards seem to hold. Only those that a derivation cannot do without are proved."""
    guard = conjunction([apply("all", test) for test in goal.tests])
    samples = drawn(goal.leaves, where_true(conjunction(goal.tests), goal.leaves), _SAMPLES) if goal.leaves else ()
    inputs = {leaf: values[None] for leaf, values in zip(goal.leaves, samples, strict=True)}

    def joined(reach: int, rounds: int, confirm: Confirm | None = None) -> bool:
        within = limits._replace(iterations=rounds)
        return bool(saturate([goal.sides], rules, within, oracle=Oracle(inputs, reach, confirm))[0])

    def is_true(claim: Claim) -> bool:
        condition, operands = claim
        return is_shown(condition.on([rules.language.term(operand, {}) for operand in operands]), guard)

    # A longer reach can fill the room before a shorter one would.
    for reach in _REACHES:
        if joined(reach, limits.iterations):
            rounds = next(count for count in range(1, limits.iterations + 1) if joined(reach, count))
            if _on_proved_claims(partial(joined, reach, rounds), is_true):
                return True
    return False


def _on_proved_claims(joined: Callable[[Confirm], bool], is_true: Confirm) -> bool:
    """Whether the sides join on proved claims alone. The smallest are proved, once they are seen to be enough."""
    verdicts: dict[Claim, bool] = {}
    asked: dict[Claim, None] = {}

    def granted(hoped: Collection[Claim], claim: Claim) -> bool:
        asked[claim] = None
        return verdicts.get(claim, claim in hoped)

    count = 8
    while not joined(partial(granted, ())):
        claims = sorted((each for each in asked if each not in verdicts), key=lambda each: sum(map(size, each[1])))
        if not claims or count > _MOST_CLAIMS:
            return False
        if count >= len(claims) or joined(partial(granted, {*claims[:count]})):
            verdicts |= {claim: is_true(claim) for claim in claims[:count]}
        count *= 2
    return True


def unsolved(
    goals: Sequence[Goal],
    directed: Sequence[Equation],
    language: Language,
    limits: Limits,
    follow: Callable[[Sequence[Goal], Rules, Limits], Mask | list[bool]],
) -> Sequence[Goal]:
    """The goals whose sides the directed rules do not join. `follow` tries some of them."""
    # A rule that starts from a lone variable fires on every class, and is seldom needed.
    modest = [direction for direction in directed if not isinstance(direction.left, int)]
    choices = [Rules(modest, language), *([Rules(directed, language)] if len(modest) < len(directed) else [])]
    for room, together in (*(attempt for attempt in _ATTEMPTS if attempt[0] < limits.nodes), (limits.nodes, 1)):
        # With guards to decide, a graph that such rules fill takes a minute.
        for rules in choices[: 1 if choices[0].distinct and room > _ATTEMPTS[-1][0] else None]:
            batches = [goals[at : at + together] for at in range(0, len(goals), together)]
            solved = [found for batch in batches for found in follow(batch, rules, Limits.of(limits.iterations, room))]
            goals = [goal for goal, found in zip(goals, solved, strict=True) if not found]
    return goals
