"""Running both sides of a rule's text in NumPy, on inputs that fit its declarations."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from random import Random
from typing import Any

import ml_dtypes
import numpy as np

from experiments.text import axes
from experiments.text.functions import MOST_ELEMENTS
from experiments.text.reading import Array, Claim, run
from experiments.text.values import BOOL, DOMAIN, REAL, AbstainError, Type, Value, number, stored, typed

# What NumPy raises for an expression that is ill-formed.
_ILL_FORMED = (ValueError, IndexError)
# What Python raises for a number that it cannot compute, or an operator that a type lacks.
_NO_OPINION = (AbstainError, ArithmeticError, TypeError)
_SIZES = (0, 1, 1, 2, 2, 2, 3, 3, 4)
_INDICES = (-4, -2, -1, -1, 0, 1, 1, 2, 3)
# Where counts wrap in 4 and 8 bits. One size in a few inputs is among them.
_LARGE_SIZES = (16, 17, 128, 256, 257)
_LARGE_SHARE = 0.08
# Few random vectors leave a rule well-formed, and some faults show only with three axes or more.
_MORE_FOR_AXES = 8
_RANKS, _SHORT_SIZES = (0, 1, 1, 2, 2, 2, 3, 3, 3, 4), (1, 2, 2, 2, 3, 3)
# Rough reals count as different beyond this.
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Finding:
    """`kind` is `value`, `shape` or `type` for a false rule, and else empty. `agreed` counts the inputs before that."""

    kind: str = ""
    agreed: int = 0
    example: str = ""


def judge(claim: Claim, trials: int, seed: int = 0) -> Finding:
    rng, agreed = Random(seed), 0
    DOMAIN.set(claim.domain)
    if not claim.names.arrays and not claim.names.numbers:
        trials = 1
    if _is_about_axes(claim):
        trials *= _MORE_FOR_AXES
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for _ in range(trials):
            try:
                inputs = _inputs(claim, rng)
                kind = _difference(claim, inputs)
            except _NO_OPINION:
                continue
            if kind:
                return Finding(kind, agreed, ", ".join(f"{name} = {_shown(x)}" for name, x in inputs.items()))
            agreed += 1
    return Finding("", agreed)


def _is_about_axes(claim: Claim) -> bool:
    return any(kind in axes.KINDS for kind in claim.names.numbers.values())


def _difference(claim: Claim, inputs: dict[str, Any]) -> str:
    try:
        if claim.guard and not run(claim.guard, claim.scope, inputs):
            raise AbstainError
        left = run(claim.left, claim.scope, inputs)
    except _ILL_FORMED:
        raise AbstainError from None
    try:
        right = run(claim.right, claim.scope, inputs)
    except _ILL_FORMED:
        return "shape"
    left, right = (
        side if side.type else typed(side, left.type or right.type or claim.domain) for side in (left, right)
    )
    if left.type is not right.type:
        return "type"
    if left.array.shape != right.array.shape:
        return "shape"
    return "" if _are_equal(left, right) else "value"


def _are_equal(left: Value, right: Value) -> bool:
    a, b = left.array, right.array
    if left.rough or right.rough:
        return np.allclose(a.astype(float), b.astype(float), _TOLERANCE, _TOLERANCE)
    if left.type and left.type.kind == "float":
        a, b = a.astype(float), b.astype(float)
        return bool((((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))).all())
    return bool(np.all(a == b))


def _shown(value: Any) -> str:
    return str(tuple(map(_shown, value)) if isinstance(value, tuple) else value.array.tolist())


def _inputs(claim: Claim, rng: Random) -> dict[str, Any]:
    numbers = {name: rng.choice(_INDICES if kind == "index" else _SIZES) for name, kind in claim.names.numbers.items()}
    common = [rng.choice(_SIZES[1:]) for _ in range(rng.choice((0, 1, 1, 2, 3)))]
    if rng.random() < _LARGE_SHARE:
        common = [rng.choice(_LARGE_SIZES)]
        numbers.update({rng.choice(list(numbers)): common[0]} if numbers else {})
    if _is_about_axes(claim):
        common = rng.choices(_SHORT_SIZES if rng.random() < 0.8 else _SIZES, k=rng.choice(_RANKS))
    inputs: dict[str, Any] = {name: number(size, sized=True) for name, size in numbers.items()}
    for name, kind in claim.names.numbers.items():
        if kind == "shape" and rng.random() < 0.5:
            inputs[name] = tuple(number(size, sized=True) for size in reversed(common))
    for name, declared in claim.names.arrays.items():
        shape = _shape(declared, numbers, common, rng)
        inputs[name] = _filled(shape, declared.type or claim.domain, rng)
    widest = max((inputs[name].array.shape for name in claim.names.arrays), key=len, default=())
    kinds = claim.names.numbers.items()
    return inputs | {name: axes.drawn(kind, widest, rng) for name, kind in kinds if kind in axes.KINDS}


def _shape(declared: Array, numbers: dict[str, int], common: list[int], rng: Random) -> list[int]:
    if declared.dims is None:
        if rng.random() < 0.1:
            return [rng.choice((size, size, size + 1)) for size in common]
        if rng.random() < 0.6:
            return common
        return [rng.choice((size, 1)) for size in common[rng.randint(0, len(common)) :]]
    shape: list[int] = []
    for dim in declared.dims:
        shape += common if dim.startswith("*") else [int(numbers.get(dim, dim))]
    return shape


def _filled(shape: list[int], type_: Type, rng: Random) -> Value:
    count = int(np.prod(shape))
    if count > MOST_ELEMENTS:
        raise AbstainError
    pool = rng.choice(_pools(type_))
    # With all elements alike, counts are at their largest and guards are most often met.
    picks = [rng.randrange(len(pool))] * count if rng.random() < 0.2 else rng.choices(range(len(pool)), k=count)
    array = pool[picks].reshape(shape)
    if type_ is REAL and len(shape) == 2 and 1 < shape[0] == shape[1] <= max(_SIZES) and rng.random() < 0.5:
        # Matrices that guards ask for: definite, symmetric, triangular and orthogonal ones.
        eye = np.eye(shape[0], dtype=int)
        array = stored(rng.choice([array @ array.T + eye, array + array.T, np.tril(array), np.roll(eye, 1, 0)]), REAL)
    return Value(array, type_)


@cache
def _pools(type_: Type) -> list[Any]:
    """Sets of elements: small ones, positive ones, and those at the ends of the type."""
    small: list[Any] = [0, 1, -1, 2, -2, 3]
    positive: list[Any] = [1, 2, 3, 5, 7]
    ends: list[Any] = [0, 1, -1, 127, 128, 255, 256, -129]
    if type_.is_word:
        ends = [0, 1, -1, type_.low, type_.high, type_.high // 2 + 1, type_.high - 1]
    elif type_ is REAL:
        small += [Fraction(1, 2), Fraction(-3, 2)]
        positive += [Fraction(1, 3), Fraction(5, 2)]
    elif type_.kind == "float":
        limits = ml_dtypes.finfo(type_.storage)
        small += [0.5, -1.5, -0.0]
        positive = [Random(seed).uniform(0, 9) for seed in range(40)]
        ends = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, float(limits.max), float(limits.smallest_subnormal)]
    elif type_ is BOOL:
        small, positive, ends = [0, 1], [1], [0, 1]
    return [stored(np.array(pool, dtype=object), type_) for pool in (small, positive, ends)]
