"""The inputs at which terms are told apart."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import islice, permutations, product
from typing import Any, TypeAlias

import numpy as np

from rulewright.ir.dtypes import BOOL, INTEGER, REAL, DType
from rulewright.ir.numbers import Number
from rulewright.ir.term import Term
from rulewright_miner.engine.nodes import Mask
from rulewright_miner.scalar.values import column, hash_inputs, is_true, numpy_type, rounded
from rulewright_verify.exhaustive import Lanes, Values, every_input, value_count, wrapped

# One array for each variable.
Samples: TypeAlias = tuple[Values, ...]
# This many samples come first and are ordinary ones, at which most terms are defined.
HEAD = 64
# With no more inputs than this, as three 4-bit words have, all of them are samples.
_EXHAUSTIVE = 4096
# The inputs from which those under a guard are picked.
_POOL = 60_000
# All the renamings of four variables.
_MOST_ORDERS = 24


class _Dice:
    """Arrays of random numbers from a bit generator's raw stream, which NumPy keeps the same in every release."""

    def __init__(self, count: int) -> None:
        self._source, self.count = np.random.PCG64(1), count

    def bits(self) -> Values:
        return self._source.random_raw(self.count)

    def below(self, bound: int) -> Values:
        return ((self.bits() >> np.uint64(8)) % np.uint64(bound)).astype(np.int64)

    def uniform(self, low: float, high: float) -> Values:
        return low + (high - low) * (self.bits() / 2.0**64)

    def pick(self, choices: Sequence[Values]) -> Values:
        return np.asarray(np.choose(self.below(len(choices)), choices))

    def among(self, values: Any) -> Values:
        return np.asarray(values)[self.below(len(values))]


def first_samples(variables: Sequence[Term]) -> Samples:
    """Every input if there are few. Otherwise ordinary values, then special ones and ones related to each other."""
    dtypes = tuple(variable.dtype for variable in variables)
    inputs = math.prod(map(value_count, dtypes))
    if inputs <= _EXHAUSTIVE:
        order = np.argsort(_Dice(int(inputs)).bits())
        return _padded([values[order] for values in every_input(dtypes)])
    dice = _Dice(512 if REAL in dtypes else 2048)
    with np.errstate(all="ignore"):
        plain = [_draw(dice, dtype) for dtype in dtypes]
        samples = []
        for at, (dtype, (ordinary, mixed)) in enumerate(zip(dtypes, plain, strict=True)):
            others = [plain[other][1] for other in range(at) if dtypes[other] is dtype]
            related = [relative for other in others for relative in _relatives(other, dtype)]
            values = np.where(dice.below(4) == 0, dice.pick(related), mixed) if related else mixed
            values[:HEAD] = ordinary[:HEAD]
            samples.append(values)
    return _with_grid(samples, dtypes)


@lru_cache(maxsize=64)
def pool(variables: tuple[Term, ...]) -> Samples:
    """Many inputs, among which a narrow guard finds its own. A variable is often a multiple or a sum of others."""
    dtypes = tuple(variable.dtype for variable in variables)
    if math.prod(map(value_count, dtypes)) <= _EXHAUSTIVE:
        return first_samples(variables)
    dice = _Dice(_POOL)
    with np.errstate(all="ignore"):
        # Where all are small, equations hold by chance.
        are_small = dice.below(3) == 0
        samples = [np.where(are_small, _as(dice.below(9) - 4, dtype), _draw(dice, dtype)[1]) for dtype in dtypes]
        numbers = [at for at, dtype in enumerate(dtypes) if dtype is not BOOL]
        chosen = dice.among([*numbers, *[-1] * (1 + len(numbers))])
        for at, dtype in enumerate(dtypes):
            alike = [values for other, values in enumerate(samples) if other != at and dtypes[other] is dtype]
            if alike and dtype is not BOOL:
                samples[at] = np.where(chosen == at, _related(dice, alike, dtype), samples[at])
    return tuple(samples)


def _related(dice: _Dice, others: Sequence[Values], dtype: DType) -> Values:
    x, y = dice.pick(others), dice.pick(others)
    factor, near = (dice.below(9) - 4).astype(x.dtype), dice.among([0, 0, 0, 1, -1]).astype(x.dtype)
    values = dice.pick([x, -x, x * factor, x * factor, x * y, x + y, x - y]) + near
    return _as(values, dtype)


def _as(values: Values, dtype: DType) -> Values:
    if dtype is BOOL or dtype is INTEGER:
        return values > 0 if dtype is BOOL else values
    return wrapped(values, dtype) if dtype.is_word else rounded(values, dtype)


def where_true(test: Term | None, variables: tuple[Term, ...]) -> Mask:
    """Which inputs of the pool meet a condition, if there is one."""
    samples = pool(variables)
    if test is None:
        return np.ones(samples[0].shape, bool)
    inputs = {leaf: Lanes(values) for leaf, values in zip(variables, samples, strict=True)}
    return np.broadcast_to(is_true(test, inputs), samples[0].shape)


def drawn(variables: tuple[Term, ...], met: Mask, count: int) -> Samples:
    """Exactly `count` of the inputs of the pool that are `met`, as few as possible twice. If none is, any."""
    samples = [values[np.flatnonzero(met)[: 4 * count] if met.any() else slice(count)] for values in pool(variables)]
    first = np.sort(np.unique(hash_inputs(samples, variables), return_index=True)[1])
    return tuple(values[np.resize(first, count)] for values in samples)


def _draw(dice: _Dice, dtype: DType) -> tuple[Values, Values]:
    """Ordinary values of a type, and a mixture with special ones."""
    if dtype is BOOL:
        return dice.below(2) == 0, dice.below(2) == 0
    sign = 1 - 2 * dice.below(2)
    if dtype is INTEGER:
        ordinary = sign * (2 + dice.below(30))
        return ordinary, dice.pick([ordinary, dice.below(7) - 3, dice.below(13) - 6, sign * dice.below(60)])
    if dtype.is_word:
        small, power = dice.below(dtype.bits + 2), 1 << dice.below(dtype.bits)
        wide, near = dice.bits().view(np.int64), dice.below(5) - 2
        special = [wide, wide, small, small, dice.below(4), near, -small, power, sign * power + near, wide << small]
        special += [(1 << dtype.bits - 1 >> dice.below(2) if dtype.bits < 64 else power) + sign * small, wide >> small]
        return wrapped(dice.pick([wide, small + 2, wide >> small]), dtype), wrapped(dice.pick(special), dtype)
    # Small enough for exp(x * y) and exp(x / y) to be finite, and mostly positive, so that logarithms are defined.
    ordinary = dice.pick([dice.uniform(0.1, 3), dice.uniform(0.1, 6), dice.uniform(-3, 0)])
    special = [
        sign * dice.uniform(0, 6),
        sign * dice.uniform(0, 1),
        sign * dice.uniform(0.04, 0.2),
        dice.below(7) - 3.0,
    ]
    special += [dice.among([0, 0, 1, -1, 0.5, -0.5, 0.25, 1.5, 4, -4]), sign * dice.uniform(4, 25)]
    if dtype.is_float:
        info = np.finfo(numpy_type(dtype))
        edges = [0, 0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, info.eps, 1 / info.eps]
        scale = 2.0 ** (dice.below(2 * dtype.max_exponent) - dtype.max_exponent)
        special += [sign * dice.among(edges), sign * dice.among(edges), sign * scale * dice.uniform(1, 2)]
    return rounded(ordinary, dtype), rounded(dice.pick(special), dtype)


def _relatives(values: Values, dtype: DType) -> list[Values]:
    if dtype is BOOL:
        return []
    return [values, *(wrapped(each, dtype) for each in (-values, ~values))] if dtype.is_word else [values, -values]


def _with_grid(samples: list[Values], dtypes: Sequence[DType]) -> Samples:
    """The samples, and every combination of a few small numbers, at which sums and products vanish."""
    small = (0, 1, -1, 2, -2)[: 5 if len(dtypes) < 4 else 3]
    grid = np.array(list(islice(product(small, repeat=len(dtypes)), 256))).T
    extra = [
        wrapped(row, dtype) if dtype.is_word else row.astype(numpy_type(dtype))
        for row, dtype in zip(grid, dtypes, strict=True)
    ]
    return _padded([np.concatenate(pair) for pair in zip(samples, extra, strict=True)])


def _padded(samples: Sequence[Values]) -> Samples:
    """Rows are hashed as 8-byte words, so their length is a multiple of 8."""
    return tuple(np.resize(values, -(-len(values) // 8) * 8) for values in samples)


def renamings(variables: Sequence[Term]) -> list[tuple[int, ...]]:
    """Orders of the variables, by position, that keep each type in its place. The first changes nothing."""
    orders = islice(permutations(range(len(variables))), _MOST_ORDERS)
    return [
        order for order in orders if all(variables[old].dtype is variables[new].dtype for old, new in enumerate(order))
    ]


def extended(samples: Samples, variables: Sequence[Term], inputs: Sequence[Mapping[str, Number]]) -> Samples:
    """The samples and these counterexamples, each under every renaming of the variables."""
    orders = renamings(variables)
    more = [
        column([given.get(variables[order[at]].name, 1) for given in inputs for order in orders], variable.dtype)
        for at, variable in enumerate(variables)
    ]
    return _padded([np.concatenate(pair) for pair in zip(samples, more, strict=True)])
