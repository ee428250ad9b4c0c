"""Inputs that meet a rule's declarations and guard, drawn by the refuter and judged by the reference evaluator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from rulewright.errors import RulewrightError
from rulewright.ir.dtypes import REAL, DType, dtype_named
from rulewright.rules.parse import parse_rule
from rulewright.rules.rule import Rule
from rulewright_verify.audit.instances import Case, constant_names, machine_type, program_of, stand_in
from rulewright_verify.audit.program import MACHINE_TYPES, reference_inputs
from rulewright_verify.reference import UNDEFINED, UNSURE, Array, approximate
from rulewright_verify.refute.refuter import QUICK
from rulewright_verify.refute.schemas import refuter_for
from rulewright_verify.refute.trial import Trial, flat, rule_at, run_trial
from rulewright_verify.testing.programs import Program, in_steps

_LARGEST_SIZE = 5
# The work of the search for one example, and of that for a rule's first, which stands in when a search fails.
_WORK, _FIRST_WORK = QUICK, 40 * QUICK
# On an input that is kept, NumPy is within this many units in the last place of the exact value.
_ULPS = 4
# Sums and products of larger reals would test rounding and overflow, and not the rule.
_LARGEST_REAL = 100


@dataclass(frozen=True, eq=False)
class Example:
    """Both sides of a rule on one input. `inputs` has the rule's own names, and `expected` is the left side's value."""

    rule: str
    inputs: dict[str, NDArray[Any]]
    left: Program
    right: Program
    expected: NDArray[Any]

    def check(self, result: Any, tolerance: Mapping[str, float]) -> None:
        """Raise AssertionError unless `result` is as expected. A float may be off by the tolerance of its type."""
        slack = tolerance[self.expected.dtype.name] if self.expected.dtype.kind == "f" else 0
        if problem := _difference(np.asarray(result), self.expected, slack):
            raise AssertionError(f"{problem}, in {self.rule}")


def examples(rule: str | Rule, real: str = "float64") -> st.SearchStrategy[Example]:
    """A strategy for inputs on which the rule applies and its left side is defined, from left to right.

    Rules over the reals run in the type `real`, and those over the integers in int64. Drawing raises
    NotImplementedError if no input can be found.
    """
    if real not in ("float16", "float32", "float64"):
        raise RulewrightError(f"the reals cannot run in {real!r}", "give float16, float32 or float64")
    parsed = (parse_rule(rule) if isinstance(rule, str) else rule).directions()[0]
    dtype = dtype_named(real) if parsed.domain is REAL else machine_type(parsed.domain)

    @cache
    def first() -> Example | None:
        return next(_search(parsed, dtype, 0, _LARGEST_SIZE, _FIRST_WORK), None)

    def example(largest: int, seed: int) -> Example:
        if found := first() and (next(_search(parsed, dtype, seed, largest, _WORK), None) or first()):
            return found
        raise NotImplementedError(f"no input in NumPy's types was found for {parsed}")

    return st.tuples(st.integers(1, _LARGEST_SIZE), st.integers(0, 2**32)).map(lambda pair: example(*pair))


def _search(rule: Rule, dtype: DType, seed: int, largest: int, work: int) -> Iterator[Example]:
    """Empty results test little, so they come last. A search starts with plain values, so the seed skips some."""
    empty: list[Trial] = []
    skipped: list[Trial] = []
    for trial in refuter_for(rule, seed=seed, largest=largest, grade=False).trials(work):
        if trial.left is None:
            continue
        if not trial.left.size:
            empty.append(trial)
        elif len(skipped) < seed % 8:
            skipped.append(trial)
        elif found := _example(rule, trial, dtype):
            yield found
    yield from filter(None, (_example(rule, trial, dtype) for trial in chain(skipped, empty)))


def _example(rule: Rule, trial: Trial, dtype: DType) -> Example | None:
    instance = rule_at(rule, trial)
    types = {leaf.name: stand_in(leaf.dtype, rule.domain, dtype) for leaf in instance.variables}
    values = {name: _in_type(trial.sample.inputs[name], types[name]) for name in types}
    inputs = {name: value for name, value in values.items() if value is not None}
    reals = [inputs[leaf.name] for leaf in instance.variables if leaf.dtype is REAL and leaf.name in inputs]
    if len(inputs) < len(values) or not all((abs(value) <= _LARGEST_REAL).all() for value in reals):
        return None
    # Rounding the inputs may have broken the guard.
    exact = trial.sample.inputs | reference_inputs(instance.variables, inputs)
    rounded = run_trial(instance, replace(trial.sample, inputs=exact))
    if rounded.result in ("shape", "dtype", "undefined"):
        given = ", ".join(f"{name} = {value.tolist()}" for name, value in inputs.items())
        raise AssertionError(f"the rule is false ({rounded.result}) at {given or trial.sample.sizes}: {rule}")
    source = program_of(instance, Case(dtype, trial.sample.sizes, inputs, constant_names(instance)))
    if rounded.left is None or rounded.right is None or source is None or source.rewritten is None:
        return None
    left, right = (in_steps(side, source) for side in (source.outputs[0], source.rewritten))
    expected, other = (_in_type(side, source.outputs[0].dtype) for side in (rounded.left, rounded.right))
    if expected is None or other is None or not (_is_stable(left, expected) and _is_stable(right, other)):
        return None
    return Example(str(rule), inputs, left, right, expected)


def _in_type(array: Array, dtype: DType) -> NDArray[Any] | None:
    """None if NumPy lacks the type, or an element has no value in it."""
    elements = flat(array)
    if dtype not in MACHINE_TYPES or any(x is UNDEFINED or x is UNSURE for x in elements):
        return None
    try:
        with np.errstate(over="ignore"):
            numbers = [approximate(x) for x in elements] if dtype.is_float else elements
            return np.array(numbers, dtype.name).reshape(array.shape)
    except OverflowError:
        return None


def _is_stable(program: Program, exact: NDArray[Any]) -> bool:
    """Whether rounding is harmless on this input, so that no engine is blamed for it."""
    slack = _ULPS * float(np.finfo(exact.dtype).eps) if exact.dtype.kind == "f" else 0
    try:
        return not _difference(program.in_numpy(), exact, slack)
    except (ArithmeticError, ValueError):
        return False


def _difference(result: NDArray[Any], expected: NDArray[Any], slack: float) -> str:
    for name, got, wanted in (("shape", result.shape, expected.shape), ("type", result.dtype, expected.dtype)):
        if got != wanted:
            return f"the {name} is {got}, not {wanted}"
    with np.errstate(all="ignore"):
        is_float = expected.dtype.kind == "f"
        agrees = np.isclose(result, expected, slack, slack, equal_nan=True) if is_float else result == expected
    return "" if agrees.all() else f"the result is {result.tolist()}, not {expected.tolist()}"
