"""Seeded inputs, conditions that inputs can be drawn to meet, and the fingerprints of results."""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from rulewright.ir.dtypes import BOOL, DType
from rulewright.ir.term import Term, variables
from rulewright_miner.arrays.batch import Batch, Program

# The values at which a condition on elements is tried. They are exact in floats, and so are their sums.
_GRID = sorted({sign * size / 32 for size in (0, 1, 3, 7, 12, 16, 23, 32, 45, 64, 83, 96, 160) for sign in (1, -1)})
# Adding and taking away this number rounds to a multiple of 2 ** -30.
_SNAP = 1.5 * 2**22


def generator(*seed: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(repr(seed).encode()))


@lru_cache(maxsize=2048)
def draw(name: str, dtype: DType, shape: tuple[int, ...], count: int, seed: int = 0) -> Batch:
    """`count` samples of one variable. A single one is a large integer, which is enough to tell polynomials apart."""
    rng, each = generator(name, shape, seed), (count, *[1] * len(shape))
    if count == 1:
        return rng.integers(-(2**62), 2**62, (1, *shape)) | 1
    if dtype is BOOL:
        return (rng.random((count, *shape)) < rng.random(each)) * 1.0
    # Signs and scales vary by array as well as by element, since the maximum of mixed values is always large.
    signs = np.where(rng.random(each) < 0.5, rng.choice([-1, 1], (count, *shape)), rng.choice([-1, 1], each))
    values = rng.integers(1, 128, (count, *shape)) / 64 * signs * rng.choice([0.125, 1, 1, 2], each)
    values[::8] = rng.integers(-1, 2, values[::8].shape)
    return np.asarray(np.round(values * 4) if dtype.is_integral else values)


def generic(name: str, shape: tuple[int, ...], count: int, seed: int) -> Batch:
    """Samples at which no quotient or inverse is undefined, so that a term meets those that extend it."""
    rng = generator(name, shape, seed)
    return np.asarray(rng.uniform(0.5, 2, (count, *shape)) * rng.choice([-1, 1], (count, *shape)))


@dataclass(frozen=True)
class Assumption:
    """A condition on elements, and the combinations of elements that meet it, a column for each variable."""

    term: Term
    pool: tuple[tuple[float, ...], ...]

    def draw(self, leaf: Term, shape: tuple[int, ...], count: int, seed: int = 0) -> Batch:
        """Samples of one variable, each from a stretch of the pool. Those of one shape meet the condition together."""
        leaves = variables(self.term)
        rng = generator([each.name for each in leaves], shape, seed)
        low, high = np.sort(rng.integers(len(self.pool), size=(2, count, *[1] * len(shape))), axis=0)
        return np.asarray(np.array(self.pool)[rng.integers(low, high + 1, (count, *shape)), leaves.index(leaf)])


def _grid(dtype: DType) -> Sequence[float]:
    if dtype is BOOL:
        return (0, 1)
    return range(-5, 6) if dtype.is_integral else _GRID


def assumption(term: Term) -> Assumption:
    """The condition `term` with its pool, which is empty if no small numbers meet it."""
    leaves = variables(term)
    rows = np.array(list(itertools.product(*(_grid(leaf.dtype) for leaf in leaves))), float)
    met = Program(term)({leaf.name: rows[:, column] for column, leaf in enumerate(leaves)}, {})
    return Assumption(term, tuple(map(tuple, rows[np.broadcast_to(met == 1, len(rows))].tolist())))


@lru_cache(maxsize=1024)
def _weights(dtype: str, scale: int, shape: tuple[int, ...]) -> NDArray[np.int64]:
    """A random odd number for each element of an array, and one more."""
    count = math.prod(shape) + 1
    return generator((dtype, scale, shape, count)).integers(-(2**62), 2**62, count) | 1


def fingerprints(values: Sequence[Batch], dtype: DType) -> NDArray[np.int64]:
    """One number for each row of `values`, which hold the same terms at several sizes."""
    total = np.zeros(len(values[0]), np.int64)
    for scale, block in enumerate(values):
        flat = block.reshape(len(block), math.prod(block.shape[1:]))
        if flat.dtype.kind == "f":
            with np.errstate(all="ignore"):
                rounded = ((flat + _SNAP) - _SNAP).astype(np.float32)
            flat = np.where(np.isnan(rounded), 1, rounded.view(np.int32)).astype(np.int64)
        weights = _weights(dtype.name, scale, block.shape[1:])
        total += flat @ weights[1:] + weights[0]
    return total
