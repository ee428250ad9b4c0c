"""The float types in which a rule holds bit for bit, each with the fewest fast-math flags.

Evaluation rules out most sets of flags in a few trials. What is left must be proved, type by type.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import chain, combinations

from rulewright.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS, DType
from rulewright.ir.term import walk
from rulewright.ops import OPS
from rulewright.ops.expand import expand
from rulewright.rules.instances import typical
from rulewright.rules.policy import in_type
from rulewright.rules.rule import Rule
from rulewright_verify.claims import assuming
from rulewright_verify.clock import Clock
from rulewright_verify.decide import guarded_prove
from rulewright_verify.reference import evaluate
from rulewright_verify.refute.refuter import QUICK
from rulewright_verify.refute.schemas import refuter_for
from rulewright_verify.refute.trial import Trial, rule_at
from rulewright_verify.sample import Sample
from rulewright_verify.verdict import InternalError

# Among sets of one size, the milder assumption comes first.
_FLAGS = ("nsz", "nnan", "ninf")
_FLAG_SETS = [frozenset(flags) for count in range(4) for flags in combinations(_FLAGS, count)]
# The share of the budget for one proof: short where it is likely to be found at once or never.
_SHORT_SHARE = 0.06
_LONG_SHARE = 0.3


def in_floats(rule: Rule, dtype: DType) -> Rule:
    """A rule over the reals, with a float type in their place."""
    typed = in_type(rule, dtype)
    assert typed is not None, "every operator on reals takes floats"
    return typed


def exact_types(rule: Rule, clock: Clock) -> dict[str, tuple[str, ...]]:
    """A type is left out if the prover cannot settle its fewest flags, since more would be no true minimum."""
    ladder = _Ladder(rule, clock)
    found = {dtype: ladder.fewest_flags(dtype) for dtype in (FLOAT32, FLOAT64, FLOAT16, BFLOAT16)}
    order = ("nnan", "ninf", "nsz")
    return {t.name: tuple(f for f in order if f in flags) for t in FLOATS if (flags := found[t]) is not None}


class _Ladder:
    """What one type teaches carries over to the next: its counterexamples, and whether the prover gets anywhere."""

    def __init__(self, rule: Rule, clock: Clock) -> None:
        self.rule, self.clock = rule, clock
        self.lessons: list[Sample] = []
        self.stuck = False
        # The order of a sum is not specified, so a rule with one is either proved at once or not at all.
        nodes = walk(*(expand(side, ("call",)) for side in typical(rule).terms[:2]))
        has_sums = any(OPS[node.op].family in ("reduction", "scan") or OPS[node.op].accumulates for node in nodes)
        self.share = _SHORT_SHARE if has_sums else _LONG_SHARE

    def fewest_flags(self, dtype: DType) -> frozenset[str] | None:
        if self.stuck or not self.clock.left:
            return None
        rule = in_floats(self.rule, dtype)
        search = refuter_for(rule, grade=False)
        # For each counterexample, the flags of which any one would excuse it.
        excuses: set[frozenset[str]] = set()
        work = QUICK if dtype is FLOAT32 else QUICK // 4
        self._learn(rule, chain(search.replay(self.lessons, vary=False), search.trials(work)), excuses)
        for flags in _FLAG_SETS:
            if not all(flags & excuse for excuse in excuses):
                continue
            proof = guarded_prove(rule, self.clock.budget(self.share), flags=flags, bounded=False)
            self._learn(rule, search.replay(proof.suspects), excuses)
            if proof.status != "proved" and all(flags & excuse for excuse in excuses):
                self._learn(rule, search.trials(4 * QUICK), excuses)
            stands = all(flags & excuse for excuse in excuses)
            if proof.status == "proved" and not stands:
                raise InternalError(f"`{rule}` was proved under {sorted(flags)}, yet evaluation refutes it")
            if proof.status == "proved" and not _can_be_met(rule, flags):
                continue
            if proof.status == "proved":
                self.share = _LONG_SHARE
                return flags
            if stands:
                self.stuck = dtype is FLOAT32
                return None
        return None

    def _learn(self, rule: Rule, trials: Iterable[Trial], excuses: set[frozenset[str]]) -> None:
        for trial in trials:
            if trial.failed and (excuse := _excuses(rule, trial)) not in excuses:
                excuses.add(excuse)
                self.lessons.append(trial.sample)
            if frozenset() in excuses:
                return


def _can_be_met(rule: Rule, flags: frozenset[str]) -> bool:
    """Whether some input is found to meet the flags. If a literal overflows, none meets `ninf`, and anything holds."""
    if flags <= {"nsz"}:
        return True
    search = refuter_for(assuming(rule, flags), grade=False)
    return any(search.witnessed for _ in search.trials(4 * QUICK))


def _excuses(rule: Rule, trial: Trial) -> frozenset[str]:
    """`nnan` and `ninf` cover every operand and result on the left, and `nsz` the sign of a zero result."""
    if trial.left is None or trial.right is None or not trial.positions:
        return frozenset()
    left = expand(rule_at(rule, trial).left, ("call",))
    evaluate(left, trial.sample.inputs, trial.sample.sizes, trial.known)
    floats = [x for node in walk(left) if node.dtype.is_float for x in trial.known[node].flat if isinstance(x, float)]
    applies = {
        "nnan": any(map(math.isnan, floats)),
        "ninf": any(map(math.isinf, floats)),
        "nsz": all(trial.left.flat[at] == trial.right.flat[at] for at in trial.positions),
    }
    return frozenset(flag for flag, holds in applies.items() if holds)
