"""Whether elementwise rules follow from others."""

from __future__ import annotations

from collections.abc import Sequence

from rulewright.ir.term import order_key
from rulewright.rules.rule import Rule
from rulewright_miner.engine.trees import Directed
from rulewright_miner.scalar.language import Language
from rulewright_miner.scalar.projection import element, equations, keeps_shape_and_definedness, spellings
from rulewright_miner.scalar.saturate import Limits, saturate

# Rounds of applying every rule, as the manual states for `derives`.
ITERATIONS = 5
# Most goals need little room, and those are tried many at a time. Each pair is the nodes for a goal and the goals.
_ATTEMPTS = ((1_000, 200), (10_000, 20))
# Matching can take long without adding a node, so partial matches have a limit too.
_MATCHES_FOR_A_NODE = 200


def derive(known: Sequence[tuple[Rule, bool]], goals: Sequence[Rule], iterations: int, nodes: int) -> list[bool]:
    """For each directed goal, whether its elements follow from `known` and it keeps its shape and stays defined.

    Each known rule comes with whether it is proved.
    """
    language = Language()
    given = equations(known, language)
    sides: dict[int, Directed] = {}
    for at, goal in enumerate(goals):
        left, right = element(goal.left), element(goal.right)
        if left is not None and right is not None and keeps_shape_and_definedness(goal):
            # The e-graph is the same for both directions of an equation.
            first, second = sorted((left, right), key=order_key)
            sides[at] = language.tree(first, None), language.tree(second, None)
    directions = [(left, right) for left, right, _ in (*given, *spellings(language))]
    missing = unsolved(list(dict.fromkeys(sides.values())), directions, language, iterations, nodes)
    return [at in sides and sides[at] not in missing for at in range(len(goals))]


def unsolved(
    goals: list[Directed], directions: list[Directed], language: Language, iterations: int, nodes: int
) -> set[Directed]:
    """The goals whose sides the directed rules do not join."""
    # A rule that starts from a lone variable fires on every class, and is seldom needed.
    modest = [direction for direction in directions if not isinstance(direction[0], int)]
    matchers = [language.matcher(modest)]
    if modest != directions:
        matchers.append(language.matcher(directions))
    for room, together in (*(attempt for attempt in _ATTEMPTS if attempt[0] < nodes), (nodes, 1)):
        limits = Limits(iterations, room, room * _MATCHES_FOR_A_NODE)
        for matcher in matchers:
            batches = [goals[at : at + together] for at in range(0, len(goals), together)]
            solved = [found for batch in batches for found in saturate(batch, matcher, language, limits)]
            goals = [goal for goal, found in zip(goals, solved, strict=True) if not found]
    return set(goals)
