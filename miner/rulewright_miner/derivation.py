"""How much of one ruleset follows from another."""

from __future__ import annotations

from collections.abc import Sequence

from rulewright.rules.rule import Rule, functions_in
from rulewright.rules.store import LockedRuleset
from rulewright_miner.scalar.derive import ITERATIONS, derive
from rulewright_miner.scalar.projection import covers_scalars, element
from rulewright_miner.scalar.saturate import Limits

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
    derived, rules = dict.fromkeys(directed, False), [rule for rule, _ in given]
    rest = directed
    # A definition is first an operator of its own, and then written out where that gives an elementwise term.
    functions = functions_in(*(term for rule in (*rules, *directed) for term in rule.terms))
    for keep_calls in (True, False) if any(element(each.body) for each in functions) else (True,):
        derived.update(zip(rest, derive(given, rest, Limits.of(iterations, _NODES), keep_calls), strict=True))
        rest = [goal for goal in rest if not derived[goal]]
    if all(map(_is_about_elements, rules)):
        rest = [goal for goal in rest if not _is_about_elements(goal, as_goal=True)]
    if rest:
        from rulewright_miner import arrays

        derived.update(zip(rest, arrays.derives(rules, rest), strict=True))
    return [all(derived[direction] for direction in goal.directions()) for goal in goals]


def _is_about_elements(rule: Rule, as_goal: bool = False) -> bool:
    """That a variable of a goal is a constant matters only to rules that ask for one."""
    sides = all(element(side, keep_calls=True) for side in (rule.left, rule.right))
    return sides and covers_scalars(rule) and (as_goal or not any(leaf.attrs.const for leaf in rule.variables))
