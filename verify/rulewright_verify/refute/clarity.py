"""How well a counterexample would convince someone who checks it with NumPy."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import FLOAT64, REAL
from rulewright.ir.numbers import round_float
from rulewright.ir.term import Term
from rulewright.ops import OPS
from rulewright.ops.build import retype
from rulewright.rules.rule import Rule
from rulewright_verify.reference import UNDEFINED, Element, approximate, array_of, evaluate
from rulewright_verify.refute.mentions import nodes_of
from rulewright_verify.refute.trial import Trial, flat
from rulewright_verify.sample import flexible

# The highest grade.
CLEAR = 7
# In floats, libraries disagree about the sign of a zero that comes out of these, or out of a sum.
_EXTREMES = frozenset({"minimum", "maximum", "min", "max", "relu", "clip"})
# A relative difference that a reader sees in printed numbers.
_VISIBLE = 1e-4


def clarity(rule: Rule, trial: Trial) -> int:
    """From 0 to CLEAR. It matters most that the difference is plain, then that the arrays have elements."""
    assert trial.left is not None
    filled = all(trial.sample.inputs[leaf.name].size for leaf in flexible(rule.variables))
    defined = trial.left.size > 0 and not any(x is UNDEFINED for x in flat(trial.left))
    return 4 * _is_plain(rule, trial) + 2 * filled + defined


def _is_plain(rule: Rule, trial: Trial) -> bool:
    if trial.result in ("shape", "dtype"):
        return True
    if not shows_in_float64(rule, trial):
        return False
    assert trial.left is not None and trial.right is not None
    pairs: list[tuple[Element, Element]] = [(trial.left.flat[at], trial.right.flat[at]) for at in trial.positions]
    if trial.result == "undefined" or not (rule.left.dtype.is_float or rule.left.dtype is REAL):
        return True
    if rule.left.dtype is REAL:
        return any(not _close(approximate(x), approximate(y), _VISIBLE, 1e-9) for x, y in pairs)
    ops = {node.op for node in nodes_of(replace(rule, guard=None)) if node.op != "fromfunction"}
    if any(OPS[op].transcendental for op in ops):
        margin = 2.0 ** (4 - rule.left.dtype.precision)
        return any(x == y or not _close(x, y, margin, 0) for x, y in pairs)
    is_unsettled = any(op in _EXTREMES or op == "generator" or OPS[op].accumulates for op in ops)
    return not is_unsettled or any(x != y for x, y in pairs)


def _close(x: float, y: float, relative: float, absolute: float) -> bool:
    return math.isclose(x, y, rel_tol=relative, abs_tol=absolute)


@lru_cache(maxsize=64)
def _in_float64(term: Term) -> Term:
    return retype(term, REAL, FLOAT64)


def shows_in_float64(rule: Rule, trial: Trial) -> bool:
    """Whether float64, standing in for the reals, gets both sides right at an element where they differ."""
    sides = _in_float64(rule.left), _in_float64(rule.right)
    if trial.result in ("shape", "dtype") or sides == (rule.left, rule.right):
        return True
    assert trial.left is not None and trial.right is not None
    inputs = dict(trial.sample.inputs)
    for leaf in rule.variables:
        if leaf.dtype is REAL:
            exact = inputs[leaf.name]
            rounded = (x if x is UNDEFINED else round_float(x, FLOAT64) for x in flat(exact))
            inputs[leaf.name] = array_of(rounded, exact.shape)
    try:
        left, right = (evaluate(side, inputs, trial.sample.sizes) for side in sides)
    except RulewrightError:
        return False
    return any(
        _matches(left.flat[at], trial.left.flat[at])
        and _matches(right.flat[at], trial.right.flat[at])
        and not _close(approximate(left.flat[at]), approximate(right.flat[at]), 1e-13, 0)
        for at in trial.positions
    )


def _matches(rounded: Element, exact: Element) -> bool:
    value = approximate(rounded)
    if exact is UNDEFINED:
        return not math.isfinite(value)
    return math.isfinite(value) and _close(value, approximate(exact), 1e-9, 1e-14)
