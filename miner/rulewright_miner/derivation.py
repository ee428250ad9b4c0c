"""How much of one ruleset follows from another."""

from __future__ import annotations

from collections.abc import Sequence

from rulewright.rules.rule import Rule
from rulewright.rules.store import LockedRuleset
from rulewright_miner.scalar.derive import ITERATIONS, derive
from rulewright_miner.scalar.projection import covers_scalars, element

# The limit on an e-graph that the manual states for `derives`.
_NODES = 100_000


def derives(known: LockedRuleset, goals: Sequence[Rule], iterations: int = ITERATIONS) -> list[bool]:
    """Whether each goal follows, in every direction that it claims, from the rules of `known`.

    A rule that the lock shows to be false is not used. One with no verdict is taken to be true.
    """
    given = [
        (rule, entry is not None and entry.status == "proved")
        for rule, entry in known.entries()
        if entry is None or entry.status not in ("refuted", "vacuous")
    ]
    directed = list(dict.fromkeys(direction for goal in goals for direction in goal.directions()))
    derived = dict(zip(directed, derive(given, directed, iterations, _NODES), strict=True))
    all_used = all(_is_about_elements(rule) for rule, _ in given)
    rest = [goal for goal in directed if not derived[goal] and not (all_used and _is_about_elements(goal))]
    if rest:
        from rulewright_miner import arrays

        derived.update(zip(rest, arrays.derives([rule for rule, _ in given], rest), strict=True))
    return [all(derived[direction] for direction in goal.directions()) for goal in goals]


def _is_about_elements(rule: Rule) -> bool:
    return covers_scalars(rule) and element(rule.left) is not None and element(rule.right) is not None
