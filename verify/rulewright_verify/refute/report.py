"""A failed trial as plain data."""

from __future__ import annotations

from typing import Literal

import numpy as np

from rulewright.ir.dtypes import DType
from rulewright.rules.rule import Rule
from rulewright_verify.counterexample import Counterexample, Value
from rulewright_verify.reference import Array, element_text
from rulewright_verify.refute.script import numpy_script
from rulewright_verify.refute.trial import Trial, rule_at
from rulewright_verify.sample import Sample


def counterexample(rule: Rule, trial: Trial, direction: Literal["forward", "backward"]) -> Counterexample:
    assert trial.result in ("value", "shape", "dtype", "undefined") and trial.left is not None
    position = tuple(map(int, np.unravel_index(trial.positions[0], trial.left.shape))) if trial.positions else None
    digits, sizes = _digits(trial), _sizes(rule, trial.sample)
    script = numpy_script(rule_at(rule, trial), trial)
    if chosen := [f"{leaf.name} = {sizes[leaf.name]}" for leaf in rule.axis_variables]:
        script = f"# The rule with {', '.join(chosen)}\n{script}"
    return Counterexample(
        trial.result,
        direction,
        sizes,
        {leaf.name: _value(trial.sample.inputs[leaf.name], leaf.dtype, digits) for leaf in rule.variables},
        _value(trial.left, rule.left.dtype, digits),
        None if trial.right is None else _value(trial.right, rule.right.dtype, digits),
        trial.problem,
        position,
        script,
    )


def _sizes(rule: Rule, sample: Sample) -> dict[str, int | list[int]]:
    """Each size, index and axis as a number, and each set, permutation and vector as a list."""
    if sample.choice is None:
        return dict(sample.sizes)
    found: dict[str, int | list[int]] = {leaf.name: sample.sizes[leaf.name] for leaf in rule.sizes}
    for leaf in rule.axis_variables:
        value = sample.choice.values[leaf]
        if isinstance(value, int):
            found[leaf.name] = value
        else:
            found[leaf.name] = [entry if isinstance(entry, int) else sample.sizes[entry.name] for entry in value]
    return found


def _value(array: Array, dtype: DType, digits: int) -> Value:
    return Value(dtype.name, array.shape, tuple(element_text(x, digits) for x in array.flat))


def _digits(trial: Trial) -> int:
    """Enough digits to tell two irrational results apart."""
    if trial.left is None or trial.right is None or not trial.positions:
        return 12
    left, right = trial.left.flat[trial.positions[0]], trial.right.flat[trial.positions[0]]
    return next((n for n in (12, 24, 48, 96) if element_text(left, n - 2) != element_text(right, n - 2)), 150)
