"""Making a counterexample small and plain.

This works on samples and not on the random choices behind them, because a solver's models must shrink too.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations

import numpy as np

from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.numbers import Number
from rulewright.ir.sizes import is_run
from rulewright.ir.term import Term
from rulewright.rules.rule import Rule
from rulewright_verify.reference import array_of
from rulewright_verify.refute.clarity import clarity
from rulewright_verify.refute.trial import Trial, bind_shapes, flat, is_past, run_trial, split_shape
from rulewright_verify.refute.values import as_element
from rulewright_verify.sample import Sample

# An axis is labelled by its size name, or by its run and its distance from the run's end.
Label = tuple[Term, int]
# Shrinking may evaluate this many elements, and up to so many more for a counterexample that is large.
_WORK = 30_000
_MOST_WORK = 1_500_000


def shrink(rule: Rule, trial: Trial, deadline: float | None = None) -> Trial:
    """A counterexample of the same kind that is at least as clear, with fewer axes and elements and plainer values."""
    return _Shrinker(rule, trial, deadline).run()


def _plainness(value: Number) -> tuple[int, Number, bool]:
    """Smaller is plainer: few digits, then near zero, then not negative."""
    if isinstance(value, float) and not math.isfinite(value):
        return 4, value != value, value < 0
    negative = value < 0 or str(value) == "-0.0"
    if isinstance(value, float):
        return len(f"{abs(value):.6g}"), abs(math.log(abs(value))) if value else -1, negative
    digits = (abs(value.numerator) * value.denominator**2).bit_length()
    return digits + 2 * (value.denominator > 1), max(value, -value), negative


def _plainer(value: Number, dtype: DType) -> list[Number]:
    if dtype is BOOL:
        return [False] if value else []
    options: list[Number] = [0, 1, -1, 2, -2, 3, -3, 4, 5, 10, Fraction(1, 2), Fraction(-1, 2), -value]
    if isinstance(value, float) and not math.isfinite(value):
        options.append(math.inf)
    elif isinstance(value, float):
        options += [value / 2, *(float(f"{value:.{digits}g}") for digits in (1, 2, 4)), round(value)]
        decades = math.log10(abs(value)) if value else 0
        options += [math.copysign(10.0 ** int(decades * share), value) for share in (0.5, 0.9, 1)]
    else:
        exact = Fraction(value)
        options += [int(exact), int(exact / 10), int(exact / 2), int(exact * 7 / 8), exact - (1 if exact > 0 else -1)]
        options += [exact.limit_denominator(most) for most in (2, 10, 1000)]
    elements = {str(element): element for element in (as_element(option, dtype) for option in options)}
    return sorted((x for x in elements.values() if _plainness(x) < _plainness(value)), key=_plainness)


class _Shrinker:
    def __init__(self, rule: Rule, trial: Trial, deadline: float | None) -> None:
        self.rule, self.best, self.deadline = rule, trial, deadline
        self.leaves, self.names = rule.variables, rule.sizes
        self.grade = clarity(rule, trial)
        self.work = _WORK + min(200 * trial.work, _MOST_WORK)

    def run(self) -> Trial:
        while self._active():
            before = self.best
            while self._active() and any(self._accept(sample) for sample in self._smaller() if self._active()):
                pass
            self._simplify_values()
            if self.best is before:
                break
        return self.best

    def _active(self) -> bool:
        return self.work > 0 and not is_past(self.deadline)

    def _accept(self, sample: Sample) -> bool:
        if not self._active() or bind_shapes(self.leaves, {k: v.shape for k, v in sample.inputs.items()}) is None:
            return False
        trial = run_trial(self.rule, sample)
        self.work -= 4 + trial.work
        if trial.result != self.best.result or (grade := clarity(self.rule, trial)) < self.grade:
            return False
        self.best, self.grade = trial, grade
        return True

    def _labels(self, leaf: Term) -> list[Label | None]:
        labels: list[Label | None] = []
        for dim, part in split_shape(leaf, self.best.sample.inputs[leaf.name].shape) or []:
            labels += [None if isinstance(dim, int) else (dim, len(part) - 1 - at) for at in range(len(part))]
        return labels

    def _smaller(self) -> Iterator[Sample]:
        sample = self.best.sample
        extents: dict[Label, int] = {}
        for leaf in self.leaves:
            pairs = zip(self._labels(leaf), sample.inputs[leaf.name].shape, strict=True)
            extents.update((label, size) for label, size in pairs if label)
        for group in _groups(extents):
            size = max(extents[label] for label in group)
            if size and all(is_run(dim) for dim, _ in group):
                yield from (self._select(group, at) for at in range(min(size, 8)))
            yield from (self._select(group, kept) for kept in _subsets(size))
        for name in self.names:
            value = sample.sizes[name.name]
            if (name, 0) not in extents:
                for nearer in dict.fromkeys((0, 1, 2, int(value / 2), value - (1 if value > 0 else -1), -value)):
                    if (abs(nearer), nearer < 0) < (abs(value), value < 0) and (nearer > 0 or name.op == "index"):
                        yield Sample(sample.inputs, {**sample.sizes, name.name: nearer})

    def _select(self, group: tuple[Label, ...], kept: int | list[int]) -> Sample:
        """Keep some positions along the labelled axes. A single number removes the axes."""
        inputs, sizes = dict(self.best.sample.inputs), dict(self.best.sample.sizes)
        for leaf in self.leaves:
            for axis, label in reversed(list(enumerate(self._labels(leaf)))):
                array = inputs[leaf.name]
                if label not in group or not array.shape[axis]:
                    continue
                if isinstance(kept, int):
                    inputs[leaf.name] = array[(*[slice(None)] * axis, min(kept, array.shape[axis] - 1), ...)]
                elif array.shape[axis] > max(kept):
                    inputs[leaf.name] = np.take(array, kept, axis)
        if not isinstance(kept, int):
            sizes.update((dim.name, len(kept)) for dim, _ in group if not is_run(dim))
        return Sample(inputs, sizes)

    def _simplify_values(self) -> None:
        for leaf in self.leaves:
            self._flatten(leaf)
        for leaf in self.leaves:
            zero = str(as_element(0, leaf.dtype))
            for at in [at for at, x in enumerate(self.best.sample.inputs[leaf.name].flat) if str(x) != zero]:
                if not self._active():
                    return
                now = flat(self.best.sample.inputs[leaf.name])
                self.work -= len(now) // 16
                for value in _plainer(now[at], leaf.dtype):
                    if self._replace(leaf, [*now[:at], value, *now[at + 1 :]]):
                        break

    def _flatten(self, leaf: Term) -> None:
        """Set whole blocks to 0 or 1, the largest first, so that a big array costs few trials."""
        blocks = [(0, self.best.sample.inputs[leaf.name].size)]
        while blocks and self._active():
            start, stop = blocks.pop()
            if stop - start > 1 and not any(self._fill(leaf, start, stop, value) for value in (0, 1)):
                middle = (start + stop) // 2
                blocks += [(start, middle), (middle, stop)]

    def _fill(self, leaf: Term, start: int, stop: int, number: int) -> bool:
        now, value = flat(self.best.sample.inputs[leaf.name]), as_element(number, leaf.dtype)
        kept = {str(as_element(0, leaf.dtype)), str(value)}
        block = [x if str(x) in kept else value for x in now[start:stop]]
        if all(x is y for x, y in zip(block, now[start:stop], strict=True)):
            return number == 0
        return self._replace(leaf, [*now[:start], *block, *now[stop:]]) and number == 0

    def _replace(self, leaf: Term, elements: list[Number]) -> bool:
        sample = self.best.sample
        array = array_of(elements, sample.inputs[leaf.name].shape)
        return self._accept(Sample({**sample.inputs, leaf.name: array}, sample.sizes))


def _groups(extents: dict[Label, int]) -> list[tuple[Label, ...]]:
    """Sets of axes to shrink together, since the rule may need them to stay equal."""
    aligned: dict[int, list[Label]] = {}
    equal: dict[int, list[Label]] = {}
    for label, size in extents.items():
        equal.setdefault(size, []).append(label)
        if is_run(label[0]):
            aligned.setdefault(label[1], []).append(label)
    groups = [*map(tuple, aligned.values()), *map(tuple, equal.values()), *((label,) for label in extents)]
    groups += [pair for labels in equal.values() for pair in combinations(labels[:5], 2)]
    return list(dict.fromkeys(groups))


def _subsets(size: int) -> Iterator[list[int]]:
    """Shorter selections from an axis, none of them empty."""
    if size > 1:
        yield from ([at] for at in range(min(size, 4)))
    if size > 3:
        yield list(range(size // 2, size))
        yield from (list(range(size - (size >> shift))) for shift in range(1, size.bit_length() - 1))
        # A stride may let a rule fail at every second or third length alone.
        yield from (list(range(size - step)) for step in (2, 3))
    if size > 2:
        for dropped in dict.fromkeys((size - 1, *range(min(size, 6)))):
            yield [at for at in range(size) if at != dropped]
