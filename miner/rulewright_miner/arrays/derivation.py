"""What rules about arrays derive."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from rulewright.rewrite.derive import Deriver
from rulewright.rules.rule import Rule, conjunction, conjuncts, disjuncts

# Rounds and nodes. A rule is left out only if it follows well within what `derives` allows, which leaves room for
# the other steps of a derivation that would have used it.
_EASILY = (4, 250)
# For a rule that is so often a step of others that it must not take several steps itself.
_AT_ONCE = (2, 150)
# Most goals fall to a small graph, which spends none of its nodes on what a large one would try first.
_EFFORTS = ((5, 2_000), (5, 20_000))
# Each case of a guard is a derivation of its own.
_MOST_CASES = 16


def derives(known: Sequence[Rule], goals: Sequence[Rule]) -> list[bool]:
    """For each goal, whether the known rules join its sides within five rounds."""
    deriver = Deriver(known)

    def follows(goal: Rule) -> bool:
        return any(deriver.derives(goal, *effort) for effort in _EFFORTS)

    return [all(map(follows, _cases(goal))) for goal in goals]


def _cases(goal: Rule) -> list[Rule]:
    """The goal under each alternative that its guard offers, since an e-graph can assume only what is certain."""
    choices = [disjuncts(part) for part in conjuncts(goal.guard)]
    if not 1 < math.prod(map(len, choices)) <= _MOST_CASES:
        return [goal]
    return [replace(goal, guard=conjunction(chosen)) for chosen in itertools.product(*choices)]


class Known(Deriver):
    """The rules chosen so far."""

    def gives(self, rule: Rule) -> bool:
        return self.derives(rule, *_EASILY)

    def gives_at_once(self, rule: Rule) -> bool:
        return self.derives(rule, *_AT_ONCE)
