"""Measuring whether a rule that is true over the reals can do harm in floats. Nothing here is a proof."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from random import Random

import numpy as np

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import FLOAT32, FLOAT64, DType
from rulewright.ir.term import Term, variables, walk
from rulewright.ops import COMPARISONS
from rulewright.ops.build import apply
from rulewright.ops.expand import expand
from rulewright.ops.formulas import walk_inside
from rulewright.rules.rule import Rule
from rulewright_verify.floats.bounds import UNDERFLOW, UNIT, WRITTEN_OUT, as_floats, error_bound
from rulewright_verify.floats.exact import in_floats
from rulewright_verify.reference import array_of, evaluate, guard_holds
from rulewright_verify.refute.layouts import element_count
from rulewright_verify.refute.refuter import Refuter
from rulewright_verify.refute.steer import Steering
from rulewright_verify.refute.trial import Trial, flat, run_trial
from rulewright_verify.refute.values import Draw
from rulewright_verify.sample import Sample

# The right side may err by this many times the left side's bound, which is loose only by a small factor.
TOLERANCE = 100
# The sizes of inputs that count as ordinary.
SMALLEST, LARGEST = 1e-6, 1e6
# How many hard inputs are tried for rounding.
_ROUNDS = 96
# How many plain inputs have special values put into them.
_BASES = 8
# A rule with large literal sizes is not measured on more elements than this, nor past this much work in all.
_MOST_ELEMENTS = 50_000
_WORK = 100_000
_TESTS = COMPARISONS | {"isnan", "isfinite"}
_SELECTIONS = _TESTS | {"where", "minimum", "maximum", "relu", "clip", "min", "max", "cummin", "cummax"}
_SELECTIONS |= {"sign", "nnz", "sort", "argsort"}


def _inlined(rule: Rule) -> Rule:
    return replace(rule, left=expand(rule.left, ("call",)), right=expand(rule.right, ("call",)))


def rounding_risk(rule: Rule) -> str:
    """Why the right side of a directed rule is unsafe in float32, or nothing if no input showed that.

    The precise result is the left side in float64, whose own error is 2 ** -29 of the bound that it is compared with.
    """
    single, double = in_floats(rule, FLOAT32), in_floats(rule, FLOAT64)
    precise = expand(double.left, WRITTEN_OUT, floats_too=True)
    measured = work = 0
    for sample in _HardInputs(single).samples():
        trial = run_trial(single, sample)
        work += trial.work
        if trial.result == "outside" or not guard_holds(double.guard, sample.inputs, sample.sizes):
            continue
        measured += 1
        if trial.failed and (why := _judge(trial, precise)):
            return why
        if work > _WORK:
            break
    return "" if measured else "no input was found on which to measure it"


def _judge(trial: Trial, precise: Term) -> str:
    if trial.left is None or trial.right is None or not trial.positions:
        return "the shapes or types of the two sides differ in float32"
    known: dict[Term, np.ndarray] = {}
    try:
        truth = as_floats(evaluate(precise, trial.sample.inputs, trial.sample.sizes, known))
    except RulewrightError:
        return ""
    left, right = as_floats(trial.left), as_floats(trial.right)
    # Storing the result is one rounding, whatever the left side does.
    bound = np.maximum(error_bound(precise, known), UNIT * np.abs(truth) + UNDERFLOW)
    sound = np.isfinite(left) & np.isfinite(bound)
    if (sound & ~np.isfinite(right)).any():
        return "in float32 the right side overflows or gives NaN where the left side is finite"
    with np.errstate(all="ignore"):
        if (sound & (np.abs(right - truth) > TOLERANCE * bound)).any():
            return f"in float32 the right side errs by over {TOLERANCE} times the left side's worst-case rounding bound"
    return ""


class _HardInputs:
    """Inputs at magnitudes from 1e-6 to 1e6, many of which nearly cancel."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.search = Refuter(rule, grade=False)
        self.rng = Random(0)
        whole = _inlined(rule)
        sums = [node for node in walk(whole.left, whole.right) if node.op in ("add", "sub") and node.dtype is FLOAT32]
        pairs = [(n.args[0], n.args[1] if n.op == "sub" else apply("neg", n.args[1])) for n in sums if variables(n)]
        self.cancellations = [apply("all", apply("eq", *pair)) for pair in pairs]

    def samples(self) -> Iterator[Sample]:
        for at in range(_ROUNDS):
            shapes, sizes = self.search.layouts.draw(("distinct", "equal", "small")[at % 3])
            if element_count(shapes) <= _MOST_ELEMENTS:
                yield self._sample(shapes, sizes, at)

    def _sample(self, shapes: dict[str, tuple[int, ...]], sizes: dict[str, int], at: int) -> Sample:
        rng = self.rng
        style = ("common", "level", "apart", "cancel", "mixed", "cancel", "level", "apart")[at % 8]
        # Every other pass keeps to the moderate sizes at which a steered operand stays in range.
        common = rng.uniform(-6, 6) if at // 8 % 2 else rng.uniform(-1, 2.5)
        noise = 10 ** rng.uniform(-7, -3)
        inputs = {}
        for leaf in self.search.leaves:
            decade = rng.uniform(-6, 6) if style == "apart" else common
            draw = self._source(leaf.dtype, style, decade, noise, positive=at % 5 == 0)
            inputs[leaf.name] = array_of((draw() for _ in range(math.prod(shapes[leaf.name]))), shapes[leaf.name])
        sample = Sample(inputs, sizes)
        steering = Steering(sample, rng, lambda dtype: self._source(dtype, "common", common, noise, rng.random() < 0.6))
        if style == "cancel" and self.cancellations:
            first = self.cancellations[at // 8 % len(self.cancellations)]
            for goal in [first, *rng.sample(self.cancellations, min(at % 3, len(self.cancellations)))]:
                steering.satisfy(goal, passes=1)
            self._blur(sample, noise)
        if self.rule.guard:
            self.search.matrices.shape(sample, varied=False)
            steering.satisfy(self.rule.guard)
        return sample

    def _source(self, dtype: DType, style: str, decade: float, noise: float, positive: bool) -> Draw:
        rng = self.rng
        if dtype is not FLOAT32:
            return self.search.values.source("small", dtype)
        sign, zeros = 1 if positive else rng.choice((1, 1, -1)), rng.random() < 0.1

        def draw() -> float:
            if style == "level":
                return _in_range(sign * 10**decade * (1 + noise * rng.uniform(-1, 1)))
            size = 10 ** (rng.uniform(-6, 6) if style == "mixed" else decade + rng.uniform(-0.5, 0.5))
            if zeros and rng.random() < 0.4:
                return 0.0
            return _in_range(size if positive or rng.random() < 0.5 else -size)

        return draw

    def _blur(self, sample: Sample, noise: float) -> None:
        """Turn exact cancellation into near cancellation, back within the range."""
        for leaf in self.search.leaves:
            array = sample.inputs[leaf.name]
            if leaf.dtype is FLOAT32:
                blurred = (_in_range(x * (1 + noise * self.rng.uniform(-1, 1))) for x in flat(array))
                sample.inputs[leaf.name] = array_of(blurred, array.shape)


def _in_range(x: float) -> float:
    return float(np.float32(math.copysign(min(LARGEST, max(SMALLEST, abs(x))), x))) if x else x


def special_value_risk(rule: Rule) -> str:
    """Why a directed rule changes a comparison or a selection on NaN or infinity, or nothing if none was seen.

    A NaN or an infinity may vanish with a term that is pruned. It may not change the outcome of a test, outlive a
    test that is dropped, or leak out of a branch that was not taken.
    """
    single = _inlined(in_floats(rule, FLOAT32))
    sides = set(walk(single.left)), set(walk(single.right))
    if not any(map(_selects, walk_inside(single.left, single.right))):
        return ""
    changed = [node for node in sides[0] ^ sides[1] if node.op in _TESTS and node.args[0].dtype.is_float]
    search = Refuter(single, grade=False)
    leaves = [leaf for leaf in search.leaves if leaf.dtype is FLOAT32]
    work = count = 0
    for at in range(8 * _BASES):
        shapes, sizes = search.layouts.draw("small")
        if element_count(shapes) > _MOST_ELEMENTS:
            continue
        base = run_trial(single, search.fill(shapes, sizes, ("sparse", "positive", "small")[at % 3]))
        if base.left is None or not base.left.size or not _is_finite(base, sides[0]):
            continue
        for sample, alone in _injected(base.sample, leaves, search.rng):
            trial = run_trial(single, sample)
            work += trial.work
            if trial.positions and _changes_choice(trial, changed if alone else []):
                return "it changes a comparison or a selection on NaN or infinity"
        count += 1
        if count == _BASES or work > _WORK:
            break
    return ""


def _selects(node: Term) -> bool:
    step = node.name if node.op == "loop" else node.op
    return step in _SELECTIONS or (node.op == "cast" and not node.dtype.is_float)


def _is_finite(trial: Trial, nodes: set[Term]) -> bool:
    arrays = (
        trial.known[node] for node in nodes if node.dtype.is_float and node in trial.known and node.op != "literal"
    )
    return all(isinstance(x, float) and math.isfinite(x) for array in arrays for x in array.flat)


def _injected(base: Sample, leaves: list[Term], rng: Random) -> Iterator[tuple[Sample, bool]]:
    """The sample with a special value in one variable, or infinities in two; and whether it is just one."""
    filled = [leaf.name for leaf in leaves if base.inputs[leaf.name].size]
    changes = [{name: x} for name in filled for x in (math.nan, math.inf, -math.inf)]
    pairs = list(combinations(filled, 2))
    for pair in rng.sample(pairs, min(2, len(pairs))):
        changes += [dict(zip(pair, values, strict=True)) for values in product((math.inf, -math.inf), repeat=2)]
    for change in changes:
        inputs = dict(base.inputs)
        for name, special in change.items():
            array = inputs[name] = inputs[name].copy()
            array.flat[rng.randrange(array.size) if len(change) == 1 else slice(None)] = special
        yield Sample(inputs, base.sizes), len(change) == 1


def _changes_choice(trial: Trial, changed_tests: list[Term]) -> bool:
    assert trial.left is not None and trial.right is not None
    left, right = (as_floats(side).ravel()[trial.positions] for side in (trial.left, trial.right))
    differs = ~np.isclose(left, right, rtol=1e-3, atol=1e-3, equal_nan=True)
    if (differs & (np.isfinite(left) | (np.isinf(left) & ~np.isnan(right)))).any():
        return True
    operands = (as_floats(trial.known[arg]) for test in changed_tests for arg in test.args if arg.op != "literal")
    return bool(differs.any()) and not all(np.isfinite(operand).all() for operand in operands)
